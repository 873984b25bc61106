//! From CUDA C to a shared library for the host.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use super::cache;
use crate::{control, driver};

/// What C++ leaves undefined traps, since a GPU would do something else.
const FLAGS: &str = "-x c++ - -std=c++17 -O1 -pipe -w -shared -fPIC -fvisibility=hidden -fno-exceptions -nostdlib \
    -fno-asynchronous-unwind-tables -fno-stack-protector -fno-math-errno -ffp-contract=off -fno-strict-aliasing \
    -fsanitize=shift-exponent,signed-integer-overflow,integer-divide-by-zero,float-cast-overflow,bounds,alignment \
    -fsanitize-undefined-trap-on-error -lm -lgcc";

/// Each piece of inline PTX, and C++ that does the same. A NaN that they make is the canonical one.
const TWINS: &[(&str, &str)] = &[
    (r#"asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x));"#, "y = (float)__builtin_bit_cast(Half, x);"),
    (
        r#"asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x));"#,
        "y = x != x ? 0x7fff : __builtin_bit_cast(unsigned short, (Half)x);",
    ),
    (
        r#"asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(y) : "f"(x));"#,
        "y = x != x ? 0x7fff : (bits(x) >> 16) + ((bits(x) & 0xffff) + (bits(x) >> 16 & 1) > 0x8000);",
    ),
    (
        r#"asm("max.NaN.f32 %0, %1, %2;" : "=f"(y) : "f"(a), "f"(b));"#,
        "y = a != a || b != b ? as_f32(0x7fffffff) : a > b || (a == b && bits(a) < bits(b)) ? a : b;",
    ),
    (
        r#"asm("min.NaN.f32 %0, %1, %2;" : "=f"(y) : "f"(a), "f"(b));"#,
        "y = a != a || b != b ? as_f32(0x7fffffff) : a < b || (a == b && bits(a) > bits(b)) ? a : b;",
    ),
    (
        r#"asm volatile("red.add.noftz.f16 [%0], %1;" : : "l"(at), "h"(x) : "memory");"#,
        "*at = to_f16(from_f16(*at) + from_f16(x));",
    ),
    (
        r#"asm volatile("red.add.noftz.bf16 [%0], %1;" : : "l"(at), "h"(x) : "memory");"#,
        "*at = to_bf16(from_bf16(*at) + from_bf16(x));",
    ),
];

const KERNEL_START: &str = "extern \"C\" __global__ void __launch_bounds__(";

/// Every parameter takes eight bytes.
#[derive(PartialEq, Eq)]
pub enum Parameter {
    Read,
    Written,
    Number,
}

pub struct Declaration {
    pub name: String,
    pub most_threads: u32,
    pub parameters: Vec<Parameter>,
    /// Whether its threads wait for each other.
    pub cooperates: bool,
}

pub fn declarations(source: &str) -> Vec<Declaration> {
    let read = |text: &str| {
        let (most_threads, rest) = text.split_once(") ")?;
        let (name, rest) = rest.split_once('(')?;
        let (parameters, body) = rest.split_once(')')?;
        let parameter = |text: &str| match (text.contains('*'), text.starts_with("const ")) {
            (true, true) => Some(Parameter::Read),
            (true, false) => Some(Parameter::Written),
            (false, _) => text.starts_with("u64 ").then_some(Parameter::Number),
        };
        Some(Declaration {
            name: name.to_owned(),
            most_threads: most_threads.parse().ok()?,
            parameters: parameters.split_terminator(", ").map(parameter).collect::<Option<_>>()?,
            cooperates: body.contains("__syncthreads") || body.contains("__shfl"),
        })
    };
    let kernels = source.split(KERNEL_START).skip(1);
    kernels.map(|text| read(text).unwrap_or_else(|| violation!("cannot read the kernel `{text:.200}`"))).collect()
}

pub fn compile(source: &str, declarations: &[Declaration]) -> PathBuf {
    let mut text = format!("#define __CUDA_ARCH__ {}0\n{}", driver::architecture(), include_str!("host.hpp"));
    if source.contains("atomic") {
        text += include_str!("atomics.hpp");
    }
    text += &TWINS.iter().fold(source.to_owned(), |source, (ptx, twin)| source.replace(ptx, twin));
    for Declaration { name, parameters, .. } in declarations {
        let arguments: Vec<_> = (0..parameters.len()).map(|index| format!("Argument{{values[{index}]}}")).collect();
        text += &format!("ENTRY(run_{name}) {{ self = thread; {name}({}); }}\n", arguments.join(", "));
    }
    cache::file(&[FLAGS, &text], "so", |output| {
        let compiler = control::setting::<String>("CXX").unwrap_or_else(|| "g++".to_owned());
        let run = || {
            let mut command = Command::new(&compiler);
            command.args(FLAGS.split_whitespace()).arg("-o").arg(output).stdin(Stdio::piped());
            let mut child = command.spawn()?;
            child.stdin.take().expect("it is piped").write_all(text.as_bytes())?;
            child.wait()
        };
        let status = run().unwrap_or_else(|error| violation!("cannot run `{compiler}`: {error}"));
        require!(status.success(), "`{compiler}` rejected a program");
    })
}
