//! Seeded mutation of valid input, for the readers' tests and for that of the loader of executables.
//!
//! `PJRT_FUZZ_SECONDS` runs each test for that long instead of for a fixed number of mutants, and `PJRT_FUZZ_SEED`
//! chooses other mutants.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use pjrt_core::{ErrorCode, Result};

/// Tokens that sit on the edge of some check.
const TOKENS: [&str; 34] = [
    "0",
    "1",
    "2",
    "-1",
    "63",
    "64",
    "65",
    "2147483648",
    "4294967296",
    "9223372036854775807",
    "-9223372036854775808",
    "18446744073709551615",
    "1e999",
    "0x",
    "?",
    "*",
    "i1",
    "ui4",
    "f8E8M0FNU",
    "f64",
    "complex<f32>",
    "tensor<0xf32>",
    "tuple<>",
    "!stablehlo.token",
    "[]",
    "{}",
    "()",
    "dense<>",
    "\"",
    "\\",
    "é",
    "//",
    "%arg0",
    "@main",
];

/// Has `accept` judge `quick_bytes` of mutants. It may refuse each, but without a panic or an internal error.
pub fn run(
    seeds: &[Vec<u8>],
    quick_bytes: usize,
    mutate: impl Fn(&mut Random, &mut Vec<u8>, &[u8]),
    accept: impl Fn(&[u8]) -> Result<()>,
) {
    let setting = |name| std::env::var(name).ok().map(|value: String| value.parse::<u64>().expect(name));
    let deadline = setting("PJRT_FUZZ_SECONDS").map(|seconds| Instant::now() + Duration::from_secs(seconds));
    let mut random = Random(setting("PJRT_FUZZ_SEED").unwrap_or(0));
    let (mut bytes, mut accepted, mut refused) = (0, 0, 0);
    while deadline.map_or(bytes < quick_bytes, |deadline| Instant::now() < deadline) {
        let mut mutant = seeds[random.below(seeds.len())].clone();
        for _ in 0..[1, 1, 2, 4][random.below(4)] {
            let other = &seeds[random.below(seeds.len())];
            mutate(&mut random, &mut mutant, other);
        }
        bytes += mutant.len() + 1000;
        match catch_unwind(AssertUnwindSafe(|| accept(&mutant))) {
            Ok(Ok(())) => accepted += 1,
            Ok(Err(error)) if matches!(error.code(), ErrorCode::InvalidArgument | ErrorCode::Unimplemented) => {
                refused += 1
            }
            outcome => {
                let path = format!("{}/mutant-{:x}", env!("CARGO_TARGET_TMPDIR"), random.0);
                std::fs::write(&path, mutant).unwrap();
                panic!("the mutant in {path} gave {outcome:?}");
            }
        }
    }
    println!("{accepted} mutants accepted, {refused} refused");
    assert!(refused > 0);
}

/// `other` is a text to borrow from.
pub fn change_text(random: &mut Random, mutant: &mut Vec<u8>, other: &[u8]) {
    match random.below(10) {
        0 => change_bytes(random, mutant),
        1 => {
            let line = run_around(random, other, |byte| byte != b'\n');
            let at = run_around(random, mutant, |byte| byte != b'\n').start;
            mutant.splice(at..at, other[line].iter().copied().chain([b'\n']));
        }
        2 | 3 => {
            let at = word(random, mutant);
            mutant.splice(at, TOKENS[random.below(TOKENS.len())].bytes());
        }
        4 | 5 => {
            let (at, with) = (word(random, mutant), word(random, other));
            mutant.splice(at, other[with].iter().copied());
        }
        6 | 7 => {
            let at = number(random, mutant);
            mutant.splice(at, TOKENS[random.below(12)].bytes());
        }
        // Changing a number everywhere keeps the types consistent, so the mutant gets as far as the verifier.
        _ => {
            let at = number(random, mutant);
            if let (Ok(text), Ok(from)) = (str::from_utf8(mutant), str::from_utf8(&mutant[at])) {
                let to = TOKENS[random.below(12)];
                *mutant = text.replace(&format!("{from}x"), &format!("{to}x")).into_bytes();
            }
        }
    }
}

pub fn change_bytes(random: &mut Random, bytes: &mut Vec<u8>) {
    let start = random.below(bytes.len());
    let end = bytes.len().min(start + 1 + random.below(9));
    match random.below(5) {
        0 => bytes.truncate(start),
        1 => drop(bytes.drain(start..end)),
        2 => drop(bytes.splice(start..start, bytes[start..end].to_vec())),
        3 => bytes[start..end].fill([0, 0xff][random.below(2)]),
        _ => bytes[start..end].iter_mut().take(1).for_each(|byte| *byte ^= 1 << random.below(8)),
    }
}

/// The first run of matching bytes that reaches past a random place.
fn run_around(random: &mut Random, text: &[u8], matches: impl Fn(u8) -> bool) -> std::ops::Range<usize> {
    let find = |from: usize, wanted| (from..text.len()).find(|&at| matches(text[at]) == wanted).unwrap_or(text.len());
    let within = find(random.below(text.len()), true);
    text[..within].iter().rposition(|&byte| !matches(byte)).map_or(0, |before| before + 1)..find(within, false)
}

fn word(random: &mut Random, text: &[u8]) -> std::ops::Range<usize> {
    run_around(random, text, |byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

fn number(random: &mut Random, text: &[u8]) -> std::ops::Range<usize> {
    run_around(random, text, |byte| byte.is_ascii_digit())
}

/// SplitMix64.
pub struct Random(u64);

impl Random {
    /// Gives 0 if `bound` is.
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        ((mixed ^ mixed >> 31) % bound.max(1) as u64) as usize
    }
}
