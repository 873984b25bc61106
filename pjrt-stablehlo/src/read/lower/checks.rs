//! Checks of the attributes that the verifier never sees, because the IR drops them or keeps them by name.

use pjrt_core::{Result, Shape};

use super::fields::Fields;
use super::{Draft, Lowering, known_attributes};
use crate::fault::{Fault, ensure, invalid};
use crate::ir::{Attribute, CollectiveKind, CustomCall, OpKind, ValueId, channel_type};

/// The `api_version` of XLA's typed foreign function interface, which is the last.
const TYPED_FFI: i64 = 4;

impl Lowering<'_> {
    /// `op` has become `kind`.
    pub(super) fn check_attributes(&mut self, kind: &OpKind, op: &Draft) -> Result<()> {
        let fields = Fields(&op.attributes);
        match kind {
            // Only the compiler knows these ops and their attributes, and it refuses what it does not know.
            OpKind::Other { .. } => return Ok(()),
            OpKind::CustomCall(call) => return self.check_custom_call(call, op),
            OpKind::Check(_) if op.name == "custom_call" => return Ok(()),
            OpKind::HostTransfer(transfer) => {
                let direction =
                    if transfer.is_send { channel_type::DEVICE_TO_HOST } else { channel_type::HOST_TO_DEVICE };
                check_channel_type(fields, direction, "with")?;
                self.check_host_transfer(op)?;
            }
            OpKind::Collective(collective)
                if matches!(collective.kind, CollectiveKind::Send | CollectiveKind::Recv) =>
            {
                check_channel_type(fields, channel_type::DEVICE_TO_DEVICE, "without")?;
            }
            _ => {}
        }
        if let Err(error) = known_attributes::check(op.dialect, op.name, &op.attributes) {
            let error = error.context(format_args!("{}.{}", op.dialect, op.name));
            self.unknown_attribute.get_or_insert(Fault::new(error, &op.location));
        }
        Ok(())
    }

    fn check_host_transfer(&self, op: &Draft) -> Result<()> {
        for (role, values) in [("operand", &op.operands), ("result", &op.results)] {
            (0..values.len()).try_for_each(|index| self.shape(role, values, index).map(drop))?;
        }
        for name in ["infeed_config", "outfeed_config"] {
            ensure!(matches!(op.attributes.get(name), None | Some(Attribute::String(_))), "`{name}` must be a string");
        }
        let arrays = &op.results[..op.results.len().saturating_sub(1)];
        self.check_layouts(Fields(&op.attributes), "layout", arrays)
    }

    fn check_custom_call(&self, call: &CustomCall, op: &Draft) -> Result<()> {
        let fields = Fields(&call.attributes);
        let version = fields.optional_integer("api_version")?.unwrap_or(1);
        ensure!((0..=TYPED_FFI).contains(&version), "`api_version` must be from 0 to {TYPED_FFI}, but is {version}");
        match fields.0.get("backend_config") {
            None => {}
            Some(Attribute::String(_)) if version != TYPED_FFI => {}
            Some(Attribute::Dictionary(_)) if version == TYPED_FFI => {}
            Some(_) => {
                return Err(invalid!("`backend_config` must be a string, or with `api_version = 4` a dictionary"));
            }
        }
        ensure!(
            matches!(fields.0.get("mhlo.backend_config"), None | Some(Attribute::Dictionary(_))),
            "`mhlo.backend_config` must be a dictionary"
        );
        fields.items("output_operand_aliases")?;
        self.check_layouts(fields, "operand_layouts", &op.operands)?;
        self.check_layouts(fields, "result_layouts", &op.results)
    }

    /// Checks that a list of layouts is empty, as in bytecode that has none, or orders the dimensions of each array.
    fn check_layouts(&self, fields: Fields, name: &str, values: &[ValueId]) -> Result<()> {
        let layouts = fields.items(name)?;
        if layouts.is_empty() {
            return Ok(());
        }
        let shapes: Vec<&Shape> = values.iter().flat_map(|&value| self.function.type_of(value).leaves()).collect();
        ensure!(
            layouts.len() == shapes.len(),
            "`{name}` must have {} entries, but has {}",
            shapes.len(),
            layouts.len()
        );
        for (layout, shape) in layouts.iter().zip(shapes) {
            let mut order = layout.as_integers().ok_or_else(|| invalid!("`{name}` must hold lists of integers"))?;
            order.sort_unstable();
            // StableHLO's own tests give a scalar the layout `[0]`.
            let is_valid = order.iter().copied().eq(0..shape.rank() as i64) || shape.rank() == 0 && order == [0];
            ensure!(is_valid, "`{name}` must name each dimension of {shape} once");
        }
        Ok(())
    }
}

/// `having` says whether the op is "with" or "without" `is_host_transfer`.
fn check_channel_type(fields: Fields, expected: i64, having: &str) -> Result<()> {
    let Some(Attribute::Record { fields, .. }) = fields.0.get("channel_handle") else { return Ok(()) };
    let found = Fields(fields).optional_integer("type")?.unwrap_or(channel_type::NONE);
    ensure!(
        found == expected,
        "{having} `is_host_transfer`, the `type` of `channel_handle` must be {expected}, but is {found}"
    );
    Ok(())
}
