//! Mutants of serialised executables must be loaded or refused. Most get a right checksum and length, so that they
//! reach the reader of the header, the verifier and the compiler.

use pjrt_core::{ClientOptions, CompileOptions, ErrorCode, Program};
use pjrt_differential::Trial;
use xxhash_rust::xxh3::xxh3_128;

use crate::Outcome;
use crate::mutants::{self, Random};

const QUICK_BYTES: usize = 8 << 20;
/// The magic and the version come before it.
const LENGTH: std::ops::Range<usize> = 12..20;

pub fn mutants_are_loaded_or_refused() -> Outcome {
    let client = pjrt_cpu::client(&ClientOptions::new())?;
    let choices =
        [CompileOptions::portable(), CompileOptions::for_device(&client.devices()[0]), CompileOptions::replicated(1)];
    let serialised = |seed: u64| {
        let text = Trial::generate(seed).module().to_string();
        client.compile(Program::mlir(&text), &choices[seed as usize % choices.len()])?.serialize()
    };
    let seeds = (0..300).map(serialised).collect::<pjrt_core::Result<Vec<_>>>()?;
    mutants::run(&seeds, QUICK_BYTES, change, |mutant| match client.deserialize_executable(mutant, None) {
        // The program may now need more memory or other devices than there are.
        Err(error) if matches!(error.code(), ErrorCode::ResourceExhausted | ErrorCode::NotFound) => Ok(()),
        loaded => loaded.map(drop),
    });
    Ok(())
}

fn change(random: &mut Random, mutant: &mut Vec<u8>, other: &[u8]) {
    let (Some([mut header, mut code]), Some([other_header, other_code])) = (parts(mutant), parts(other)) else {
        return mutants::change_bytes(random, mutant);
    };
    let choice = random.below(8);
    match choice {
        0 | 1 => mutants::change_text(random, &mut header, &other_header),
        2 | 3 => {}
        _ => mutants::change_text(random, &mut code, &other_code),
    }
    *mutant = [&mutant[..LENGTH.start], &(header.len() as u64).to_le_bytes(), &header, &code].concat();
    if choice == 2 {
        let mut front: Vec<u8> = mutant.drain(..LENGTH.end).collect();
        mutants::change_bytes(random, &mut front);
        mutant.splice(..0, front);
    }
    mutant.extend(xxh3_128(mutant).to_le_bytes());
    if choice == 3 {
        mutants::change_bytes(random, mutant);
    }
}

/// The header and the program.
fn parts(bytes: &[u8]) -> Option<[Vec<u8>; 2]> {
    let length = u64::from_le_bytes(bytes.get(LENGTH)?.try_into().ok()?);
    let (header, code) = bytes[LENGTH.end..].split_last_chunk::<16>()?.0.split_at_checked(length as usize)?;
    Some([header.to_vec(), code.to_vec()])
}
