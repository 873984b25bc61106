//! Gathering commands that need no word from the host into groups, each of which a CUDA graph can replay.

use std::collections::HashSet;

use pjrt_compiler::plan::Place;

use super::{Argument, Command, Group, Work};

/// A graph of fewer launches than this is no faster than they are.
const FEWEST_LAUNCHES: u64 = 3;
const MOST_LAUNCHES: u64 = 2048;
/// A longer loop replays a graph of some of its iterations.
const MOST_LAUNCHES_OF_A_LOOP: u64 = 256;

/// The same commands in groups, and the number of groups.
pub(super) fn group(commands: Vec<Command>) -> (Vec<Command>, usize) {
    let mut groups = 0;
    (gather(commands, &mut groups), groups)
}

/// How many launches the commands make, unless that depends on the data.
pub(super) fn launches(commands: &[Command]) -> Option<u64> {
    commands.iter().try_fold(0u64, |sum, command| {
        Some(sum.saturating_add(match command {
            Command::Launch(_) | Command::Gemm(_) => 1,
            Command::Work(Work { commands, .. }) | Command::Group(Group { commands, .. }) => launches(commands)?,
            Command::Repeat { count, body } => count.saturating_mul(launches(body)?),
            Command::While { .. } | Command::Case { .. } | Command::Effect(_) => return None,
        }))
    })
}

fn gather(commands: Vec<Command>, groups: &mut usize) -> Vec<Command> {
    let (mut gathered, mut open, mut size) = (Vec::new(), Vec::new(), 0);
    for command in commands {
        let own_size = launches(std::slice::from_ref(&command)).filter(|&size| size <= MOST_LAUNCHES_OF_A_LOOP);
        if own_size.is_none_or(|own_size| size + own_size > MOST_LAUNCHES) {
            gathered.extend(close(std::mem::take(&mut open), groups));
            size = 0;
        }
        size += own_size.unwrap_or(0);
        match command {
            command if own_size.is_some() => open.push(command),
            Command::Repeat { count, body } => {
                let together = launches(&body).map_or(0, |size| MOST_LAUNCHES_OF_A_LOOP / 2 / size);
                if together < 2 {
                    gathered.push(Command::Repeat { count, body: gather(body, groups) });
                    continue;
                }
                let several = close(vec![Command::Repeat { count: together, body: body.clone() }], groups);
                gathered.push(Command::Repeat { count: count / together, body: several });
                open.push(Command::Repeat { count: count % together, body });
            }
            Command::While { condition, flag, body } => {
                gathered.push(Command::While {
                    condition: gather(condition, groups),
                    flag,
                    body: gather(body, groups),
                });
            }
            Command::Case { selector, branches } => {
                let branches = branches.into_iter().map(|branch| gather(branch, groups)).collect();
                gathered.push(Command::Case { selector, branches });
            }
            other => gathered.push(other),
        }
    }
    gathered.extend(close(open, groups));
    gathered
}

fn close(commands: Vec<Command>, groups: &mut usize) -> Vec<Command> {
    if launches(&commands).is_none_or(|size| size < FEWEST_LAUNCHES) {
        return commands;
    }
    let mut places = HashSet::new();
    add_places(&commands, &mut places);
    *groups += 1;
    vec![Command::Group(Group { index: *groups - 1, places: places.into_iter().collect(), commands })]
}

fn add_places(commands: &[Command], places: &mut HashSet<Place>) {
    for command in commands {
        let own = match command {
            Command::Launch(launch) => launch.arguments.iter().filter_map(Argument::place).collect(),
            Command::Gemm(gemm) => gemm.places(),
            Command::Repeat { body, .. } | Command::Work(Work { commands: body, .. }) => {
                add_places(body, places);
                continue;
            }
            _ => unreachable!("a group holds only launches and counted loops"),
        };
        // Constants never move, and the arena moves as a whole.
        places.extend(own.into_iter().filter_map(|place| match place {
            Place::Constant(_) => None,
            Place::Arena(_) | Place::Ids => Some(Place::Arena(0)),
            other => Some(other),
        }));
    }
}
