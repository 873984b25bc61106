//! Places a kernel's tiles in scratch memory, reusing that of dead ones so that all stay in the cache.

use super::program::{Home, TileProgram};

pub fn lay_out(program: &mut TileProgram) {
    // The first and last instruction that uses each slot. What enters an inner loop lives to its end.
    let (mut lives, mut now) = (vec![None; program.slots.len()], 0);
    for phase in &program.phases {
        for (instructions, is_loop) in [(&phase.once, false), (&phase.inner, true)] {
            let (start, end) = (now, now + instructions.len());
            for instruction in instructions {
                for slot in instruction.slots() {
                    let (first, last) = lives[slot].get_or_insert((now, now));
                    *last = if is_loop && *first < start { end - 1 } else { now };
                }
                now += 1;
            }
        }
    }
    let events = lives
        .iter()
        .enumerate()
        .filter_map(|(slot, life)| life.map(|(first, last)| [(first, false, slot), (last, true, slot)]));
    let mut events: Vec<_> = events.flatten().collect();
    events.sort_unstable();

    let mut free = Vec::<(usize, usize)>::new();
    for (_, is_end, slot) in events {
        let Home::Scratch { offset, bytes } = &mut program.slots[slot].home else { continue };
        if is_end {
            free.push((*offset, *bytes));
        } else if let Some(index) = free.iter().rposition(|block| block.1 == *bytes) {
            *offset = free.remove(index).0;
        } else {
            *offset = program.tile_bytes;
            program.tile_bytes += bytes.next_multiple_of(64);
        }
    }
}
