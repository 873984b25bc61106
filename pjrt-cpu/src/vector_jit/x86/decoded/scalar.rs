//! The instructions on general registers, and the jumps.

use super::text::{decode, every_address, general, operand_text};
use crate::vector_jit::x86::assembler::{Assembler, Condition, Operand, RAX, Scalar};

fn assembled(write: impl FnOnce(&mut Assembler)) -> String {
    let mut assembler = Assembler::default();
    write(&mut assembler);
    decode(&assembler.bytes)
}

fn every_operand() -> Vec<Operand> {
    (0..16).map(Operand::Register).chain(every_address()).collect()
}

#[test]
fn instructions_on_a_register_and_an_operand() {
    for operand in every_operand() {
        let other = operand_text(operand, 8);
        for register in 0..16 {
            let own = general(register);
            let scalar = |instruction| assembled(|code| code.scalar(instruction, register, operand));
            assert_eq!(scalar(Scalar::Load), format!("mov {own} {other}"));
            assert_eq!(scalar(Scalar::Store), format!("mov {other} {own}"));
            assert_eq!(scalar(Scalar::Add), format!("add {own} {other}"));
            assert_eq!(scalar(Scalar::AddTo), format!("add {other} {own}"));
            assert_eq!(scalar(Scalar::Test), format!("test {other} {own}"));
            assert_eq!(assembled(|code| code.multiply(register, operand)), format!("imul {own} {other}"));
            if !matches!(operand, Operand::Register(_)) {
                let byte = operand_text(operand, 1);
                assert_eq!(assembled(|code| code.load_byte(register, operand)), format!("movzx {own} {byte}"));
                assert_eq!(scalar(Scalar::LoadSignedWord), format!("movsxd {own} {}", operand_text(operand, 4)));
            }
        }
    }
    for address in every_address() {
        assert_eq!(assembled(|code| code.prefetch(address)), format!("prefetcht1 {}", operand_text(address, 1)));
    }
}

#[test]
fn immediates_of_every_size() {
    let short = [2, -1, 127, 128, -128, -129, i32::MAX.into(), i32::MIN.into()];
    let long = [1 << 31, -(1 << 31) - 1, i64::MIN];
    for operand in every_operand() {
        let out = operand_text(operand, 8);
        assert_eq!(assembled(|code| code.add(operand, 0)), "");
        for value in short {
            assert_eq!(assembled(|code| code.set(operand, value)), format!("mov {out} {value}"));
            assert_eq!(assembled(|code| code.add(operand, value)), format!("add {out} {value}"));
        }
        for value in long {
            let store = if operand == Operand::Register(RAX) { String::new() } else { format!("; mov {out} rax") };
            assert_eq!(assembled(|code| code.set(operand, value)), format!("mov rax {value}{store}"));
            assert_eq!(assembled(|code| code.add(operand, value)), format!("mov rax {value}; add {out} rax"));
        }
    }
    for register in 1..16 {
        let own = general(register);
        assert_eq!(assembled(|code| code.scale(register, 1)), "");
        for factor in short {
            assert_eq!(assembled(|code| code.scale(register, factor)), format!("imul {own} {own} {factor}"));
        }
        for factor in long {
            assert_eq!(assembled(|code| code.scale(register, factor)), format!("mov rax {factor}; imul {own} rax"));
        }
    }
}

#[test]
fn calls_and_jumps() {
    for register in 0..16 {
        let text = assembled(|code| {
            code.push(register);
            code.call(register);
            code.pop(register);
        });
        assert_eq!(text, format!("push {0}; call {0}; pop {0}", general(register)));
    }
    let text = assembled(|code| {
        let forwards = code.jump_if(Condition::Zero);
        code.clear_upper_halves();
        let backwards = code.jump_if(Condition::NotZero);
        code.aim(backwards, forwards);
        code.aim(forwards, backwards);
        code.leave();
    });
    assert_eq!(text, "je @15; vzeroupper; jne @6; ret");
}
