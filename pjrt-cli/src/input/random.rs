//! Random arguments that are the same on every machine.

use pjrt_core::{ElementKind, Error, Result, Shape};
use pjrt_stablehlo::number::FloatFormat;

use super::StridedArray;

/// Floats are uniform from -1 to 1. Integers are small and not negative, since they are often indices or counts.
pub(super) fn array(shape: &Shape, seed: u64, position: usize) -> Result<StridedArray> {
    let part = shape.element().real();
    let mut bytes = Vec::new();
    bytes
        .try_reserve_exact(shape.host_bytes())
        .map_err(|_| Error::resource_exhausted(format!("there is no memory for {shape}")))?;
    let mut state = split_mix(&mut { seed }) ^ split_mix(&mut !(position as u64));
    while bytes.len() < shape.host_bytes() {
        let random = split_mix(&mut state);
        let bits = match FloatFormat::of(part) {
            Some(format) if format.signed => format.encode(random as i64 as f64 / i64::MAX as f64),
            Some(format) => format.encode(random as f64 / u64::MAX as f64),
            None if part.kind() == ElementKind::Boolean => random % 2,
            None => random % (1 << (part.bits() - 1).min(3)),
        };
        bytes.extend(&bits.to_le_bytes()[..part.host_bytes()]);
    }
    Ok(StridedArray::row_major(shape, bytes))
}

fn split_mix(state: &mut u64) -> u64 {
    *state = state.wrapping_add(0x9E37_79B9_7F4A_7C15);
    let mixed = (*state ^ *state >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
    mixed ^ mixed >> 31
}
