//! The fields of XLA's `DebugOptions` that ask for other behaviour. `XLA_FLAGS` sets them.
//!
//! The other fields tune, dump or time XLA, or allow it to round and flush more loosely than the program says.

use std::collections::BTreeMap;

use pjrt_core::Result;
use prost::Message;

use crate::convert::refuse_any;

#[derive(Message)]
pub(super) struct DebugOptions {
    #[prost(string, repeated, tag = "127")]
    pub gpu_ptx_file: Vec<String>,
    #[prost(bool, tag = "148")]
    pub gpu_deterministic_ops: bool,
    #[prost(string, repeated, tag = "150")]
    pub gpu_llvm_ir_file: Vec<String>,
    #[prost(bool, tag = "245")]
    pub gpu_mock_custom_calls: bool,
    #[prost(bool, tag = "297")]
    pub gpu_exclude_nondeterministic_ops: bool,
    #[prost(int32, tag = "403")]
    pub detect_unstable_reductions: i32,
    #[prost(int32, tag = "426")]
    pub gpu_detect_nan: i32,
    #[prost(int32, tag = "428")]
    pub gpu_detect_inf: i32,
    #[prost(int32, tag = "432")]
    pub detect_unstable_reductions_post_optimizations: i32,
    #[prost(bool, tag = "441")]
    pub gpu_default_to_alg_dot_bf16_bf16_f32: bool,
    #[prost(string, repeated, tag = "537")]
    pub gpu_hlo_custom_call_allowlist: Vec<String>,
    #[prost(bool, tag = "548")]
    pub cpu_mock_custom_calls: bool,
    #[prost(bool, tag = "589")]
    pub gpu_unsupported_explicit_bf16_default: bool,
}

impl DebugOptions {
    /// Adds the options that a backend honours to `settings`, and refuses those that none does. A setting overrides
    /// the field of its name.
    pub fn apply(&self, settings: &mut BTreeMap<String, String>, is_cpu: bool) -> Result<()> {
        for (name, is_on) in [
            ("xla_gpu_deterministic_ops", self.gpu_deterministic_ops),
            ("xla_gpu_exclude_nondeterministic_ops", self.gpu_exclude_nondeterministic_ops),
        ] {
            if is_on {
                settings.entry(name.to_owned()).or_insert_with(|| true.to_string());
            }
        }

        let unsupported = [
            ("xla_cpu_mock_custom_calls", self.cpu_mock_custom_calls),
            ("xla_detect_unstable_reductions", self.detect_unstable_reductions != 0),
            (
                "xla_detect_unstable_reductions_post_optimizations",
                self.detect_unstable_reductions_post_optimizations != 0,
            ),
            ("xla_gpu_default_to_alg_dot_bf16_bf16_f32", self.gpu_default_to_alg_dot_bf16_bf16_f32),
            ("xla_gpu_detect_inf", self.gpu_detect_inf != 0),
            ("xla_gpu_detect_nan", self.gpu_detect_nan != 0),
            ("xla_gpu_hlo_custom_call_allowlist", !self.gpu_hlo_custom_call_allowlist.is_empty()),
            ("xla_gpu_llvm_ir_file", !self.gpu_llvm_ir_file.is_empty()),
            ("xla_gpu_mock_custom_calls", self.gpu_mock_custom_calls),
            ("xla_gpu_ptx_file", !self.gpu_ptx_file.is_empty()),
            ("xla_gpu_unsupported_explicit_bf16_default", self.gpu_unsupported_explicit_bf16_default),
        ];
        // XLA, too, reads only the options of the kind of device that it compiles for.
        let other_device = if is_cpu { "xla_gpu_" } else { "xla_cpu_" };
        let is_off = |text: &String| ["", "0", "false", "False", "DETECTION_MODE_NONE"].contains(&text.as_str());
        refuse_any(unsupported.map(|(name, field)| {
            let is_on = settings.get(name).map_or(field, |text| !is_off(text));
            (name, is_on && !name.starts_with(other_device))
        }))
    }
}
