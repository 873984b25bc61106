//! Each mutant of a valid program must be refused, or else print as text that reads back the same.

use crate::mutants::{self, Random};
use crate::{bytecode, printed, syntax};

crate::trials!(mutants_of_text_are_read_or_refused, mutants_of_bytecode_are_read_or_refused);

const QUICK_BYTES: usize = 40 << 20;

fn mutants_of_text_are_read_or_refused() {
    text(&[syntax::PRETTY, syntax::GENERIC, bytecode::TEXT].map(|text| text.as_bytes().to_vec()));
}

fn mutants_of_bytecode_are_read_or_refused() {
    bytecode(&bytecode::VERSIONS.map(bytecode::assemble));
}

pub fn text(seeds: &[Vec<u8>]) {
    mutants::run(seeds, QUICK_BYTES, mutants::change_text, |mutant| printed(mutant).map(drop));
}

pub fn bytecode(seeds: &[Vec<u8>]) {
    mutants::run(seeds, QUICK_BYTES, change_bytecode, |mutant| printed(mutant).map(drop));
}

fn change_bytecode(random: &mut Random, mutant: &mut Vec<u8>, _: &[u8]) {
    let at = random.below(mutant.len());
    match (random.below(4), mutant.get_mut(at)) {
        // Another small number, which keeps the lengths of all sections right.
        (0, Some(byte)) => *byte = byte.wrapping_add([2, 254, 4, 252][random.below(4)]),
        (1 | 2, Some(byte)) => *byte = random.below(128) as u8 | 1,
        _ => mutants::change_bytes(random, mutant),
    }
}
