//! Instructions as text: what the decoder reads, and what an operand is meant to be.

use iced_x86::{Decoder, DecoderOptions, Instruction, OpKind, Register};

use crate::vector_jit::x86::assembler::Operand;

const GENERAL: [&str; 16] =
    ["rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15"];

/// All instructions of code that starts at address 0, such as `mov rax 8[rbx+16]; ret`. A memory operand begins with
/// its bytes.
pub fn decode(code: &[u8]) -> String {
    let mut decoder = Decoder::new(64, code, DecoderOptions::NONE);
    Vec::from_iter(decoder.iter().map(|instruction| text_of(&instruction))).join("; ")
}

fn text_of(instruction: &Instruction) -> String {
    let mut text = format!("{:?}", instruction.mnemonic());
    for index in 0..instruction.op_count() {
        text += &match instruction.op_kind(index) {
            OpKind::Register => format!(" {:?}", instruction.op_register(index)),
            OpKind::Memory => format!(" {}[{}]", memory_bytes(instruction), address(instruction)),
            OpKind::NearBranch64 => format!(" @{}", instruction.near_branch64()),
            _ => format!(" {}", instruction.immediate(index) as i64),
        };
    }
    if instruction.op_mask() != Register::None {
        text += &format!(" {{{:?}}}", instruction.op_mask());
    }
    if instruction.zeroing_masking() {
        text += " {z}";
    }
    assert!(!instruction.is_broadcast() && !instruction.suppress_all_exceptions(), "{text}");
    text.to_lowercase()
}

fn memory_bytes(instruction: &Instruction) -> usize {
    instruction.memory_size().size()
}

fn address(instruction: &Instruction) -> String {
    let displacement = instruction.memory_displacement64() as i64;
    match (instruction.memory_base(), instruction.memory_index()) {
        (Register::RIP, Register::None) => format!("@{displacement}"),
        (base, Register::None) => format!("{base:?}{displacement:+}"),
        (base, index) => format!("{base:?}+{index:?}*{}{displacement:+}", instruction.memory_index_scale()),
    }
}

pub fn general(number: u8) -> &'static str {
    GENERAL[usize::from(number)]
}

/// An operand in memory, or a general register.
pub fn operand_text(operand: Operand, bytes: usize) -> String {
    match operand {
        Operand::Register(number) => general(number).to_owned(),
        Operand::Code(position) => format!("{bytes}[@{position}]"),
        Operand::Memory { base, scale: None, displacement } => format!("{bytes}[{}{displacement:+}]", general(base)),
        Operand::Memory { base, scale: Some(scale), displacement } => {
            format!("{bytes}[{}+rcx*{scale}{displacement:+}]", general(base))
        }
    }
}

/// Every base, with every scale, and displacements on both sides of what fits in a byte.
pub fn every_address() -> Vec<Operand> {
    let mut all = vec![Operand::Code(0)];
    for base in 0..16 {
        for scale in [None, Some(1), Some(2), Some(4), Some(8)] {
            for displacement in [0, 1, 64, 127, 128, -128, -129, i32::MAX, i32::MIN] {
                all.push(Operand::Memory { base, scale, displacement });
            }
        }
    }
    all
}
