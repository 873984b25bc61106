//! Kernels and their helpers as whole programs for NVRTC. A large executable has several, which compile in parallel.

use std::ops::Range;

use super::elementary;
use super::source::{Definition, Source};

/// About a tenth of a second for NVRTC, of which a third is the same for any program. Programs are cut by their text
/// alone, so that the cubin cache serves every machine.
const PROGRAM_BYTES: usize = 32 << 10;

pub(crate) struct Program {
    pub text: String,
    /// The numbers of its kernels.
    pub kernels: Range<usize>,
}

pub(super) fn programs(source: &Source) -> Vec<Program> {
    let mut programs = Vec::new();
    let mut first = 0;
    let mut text = String::new();
    for (index, kernel) in source.kernels.iter().enumerate() {
        text += &kernel.text;
        if text.len() >= PROGRAM_BYTES || index + 1 == source.kernels.len() {
            programs.push(Program {
                text: complete(std::mem::take(&mut text), &source.helpers),
                kernels: first..index + 1,
            });
            first = index + 1;
        }
    }
    programs
}

/// Puts in front of `text` whatever it uses. Each list has a definition before its users, so it is read backwards.
fn complete(mut text: String, helpers: &[Definition]) -> String {
    for helper in helpers.iter().rev() {
        if text.contains(&helper.name) {
            text.insert_str(0, &helper.text);
        }
    }
    text.insert_str(0, &elementary::definitions(&text));
    for helper in include_str!("helpers.cuh").rsplit("\n\n") {
        let name = helper.split_once("HELPER ").and_then(|(_, rest)| rest.split([' ', '(']).nth(1));
        if name.is_some_and(|name| text.contains(&format!("{name}("))) {
            text.insert_str(0, &format!("\n{}\n", helper.trim_end()));
        }
    }
    include_str!("prelude.cuh").to_owned() + &text
}
