//! The operations, and how they are drawn.

use std::fmt;

use pjrt_core::{ExecutionMode, HostBufferSemantics, Promise};
use proptest::prelude::*;
use proptest::sample::select;

use crate::kit::{SEMANTICS, poison, programs, transfers};
use crate::probe::{Hold, Reported};

/// Each operation may make a gate, and a set of gates is a `u128`.
pub const LONGEST: usize = 120;

/// Picks one of whatever exists when the operation runs, so that any list of operations is a valid scenario.
pub type Choice = u8;

#[derive(Clone, Copy, Debug)]
pub enum Operation {
    Upload { semantics: HostBufferSemantics, is_aligned: bool, memory: Choice },
    View { is_mutable: bool },
    ErrorBuffer { memory: Choice },
    Gated { memory: Choice, ending: Ending },
    ControlDependency { buffer: Choice, ending: Ending },
    EndGate(Choice),
    Copy { buffer: Choice, memory: Choice },
    Execute(Execution),
    AllReduce { arguments: [Choice; 2], keeps_arguments: bool, stopper: Option<Stopper> },
    StopLaunch(Choice),
    Reference(Choice),
    Download(Choice),
    Watch(Choice),
    Await(Choice),
    DropFuture(Choice),
    Delete(Choice),
    DropBuffer(Choice),
    DropExecutable(Routine),
    DropCollective,
    DropClient,
    Hold(Hold),
    ReleaseOne(Choice, Reported),
    ReleaseAll,
}

#[derive(Clone, Copy, Debug)]
pub struct Execution {
    pub routine: Routine,
    pub arguments: [Choice; 2],
    /// Whether the first argument is listed as non-donatable.
    pub keeps_first: bool,
    pub stopper: Option<Stopper>,
    pub mode: ExecutionMode,
    /// How the host answers, if the routine asks it.
    pub answer: Ending,
    /// Whether that answer is a gate, which leaves the launch waiting in the middle of its program.
    pub answers_later: bool,
}

/// How a launch can be stopped.
#[derive(Clone, Copy, Debug)]
pub enum Stopper {
    Id,
    Handle,
    /// So many microseconds after the call.
    Deadline(u8),
}

/// How a gate ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Succeeds,
    Fails,
    IsDropped,
}

impl Ending {
    pub fn resolve(self, promise: Promise) {
        match self {
            Self::Succeeds => promise.resolve(Ok(())),
            Self::Fails => promise.resolve(Err(poison("gate's"))),
            Self::IsDropped => {}
        }
    }
}

/// A program of two vectors, whose first result is their sum.
#[derive(Clone, Copy, Debug)]
pub enum Routine {
    Add,
    AddInPlace,
    AddInPlaceAndCopy,
    StepInPlace,
    /// Its first argument goes to the host and back.
    Exchange,
}

impl Routine {
    pub const ALL: [Self; 5] =
        [Self::Add, Self::AddInPlace, Self::AddInPlaceAndCopy, Self::StepInPlace, Self::Exchange];

    pub fn text(self) -> String {
        match self {
            Self::Add => programs::add(),
            Self::AddInPlace => programs::add_in_place(),
            Self::AddInPlaceAndCopy => programs::add_in_place_and_copy(),
            Self::StepInPlace => programs::step_in_place(),
            Self::Exchange => transfers::exchange(),
        }
    }

    /// Which arguments are aliased to a result.
    pub fn aliased(self) -> [bool; 2] {
        [!matches!(self, Self::Add), matches!(self, Self::StepInPlace)]
    }

    /// The argument that the second result repeats, if there is one.
    pub fn repeated(self) -> Option<usize> {
        match self {
            Self::Add | Self::AddInPlace | Self::Exchange => None,
            Self::AddInPlaceAndCopy => Some(1),
            Self::StepInPlace => Some(0),
        }
    }
}

/// The options of a scenario's client.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Setup {
    pub has_pool: bool,
    pub runs_inline: bool,
}

#[derive(Clone, Debug)]
pub struct Scenario {
    pub setup: Setup,
    /// Whether it has the only handles of its client and executables, so that dropping them destroys them.
    pub is_last_user: bool,
    pub operations: Vec<Operation>,
}

impl Scenario {
    pub fn strategy(longest: usize) -> impl Strategy<Value = Self> {
        let operations = prop::collection::vec(operation(), 1..=longest.min(LONGEST));
        (any::<(bool, bool)>(), prop::bool::weighted(0.1), operations).prop_map(
            |((has_pool, runs_inline), is_last_user, operations)| Self {
                setup: Setup { has_pool, runs_inline },
                is_last_user,
                operations,
            },
        )
    }
}

fn operation() -> impl Strategy<Value = Operation> {
    use Operation::*;
    let (choice, flag, rarely) = (any::<Choice>, any::<bool>, || prop::bool::weighted(0.15));
    let ending = || prop_oneof![8 => Just(Ending::Succeeds), 1 => Just(Ending::Fails), 1 => Just(Ending::IsDropped)];
    let stopper = || {
        let any =
            prop_oneof![2 => Just(Stopper::Id), 2 => Just(Stopper::Handle), 1 => choice().prop_map(Stopper::Deadline)];
        prop::option::weighted(0.2, any)
    };
    let routine = || select(&Routine::ALL[..]);
    let mode = select(&[ExecutionMode::Automatic, ExecutionMode::Synchronous, ExecutionMode::Asynchronous][..]);
    prop_oneof![
        48 => (select(&SEMANTICS[..]), flag(), choice())
            .prop_map(|(semantics, is_aligned, memory)| Upload { semantics, is_aligned, memory }),
        12 => flag().prop_map(|is_mutable| View { is_mutable }),
        2 => choice().prop_map(|memory| ErrorBuffer { memory }),
        20 => (choice(), ending()).prop_map(|(memory, ending)| Gated { memory, ending }),
        8 => (choice(), ending()).prop_map(|(buffer, ending)| ControlDependency { buffer, ending }),
        24 => choice().prop_map(EndGate),
        28 => (choice(), choice()).prop_map(|(buffer, memory)| Copy { buffer, memory }),
        80 => (routine(), [choice(), choice()], (rarely(), stopper()), mode, ending(), flag())
            .prop_map(|(routine, arguments, (keeps_first, stopper), mode, answer, answers_later)| {
                Execute(Execution { routine, arguments, keeps_first, stopper, mode, answer, answers_later })
            }),
        48 => ([choice(), choice()], flag(), stopper())
            .prop_map(|(arguments, keeps_arguments, stopper)| AllReduce { arguments, keeps_arguments, stopper }),
        12 => choice().prop_map(StopLaunch),
        16 => choice().prop_map(Reference),
        32 => choice().prop_map(Download),
        12 => choice().prop_map(Watch),
        36 => choice().prop_map(Await),
        12 => choice().prop_map(DropFuture),
        16 => choice().prop_map(Delete),
        32 => choice().prop_map(DropBuffer),
        2 => routine().prop_map(DropExecutable),
        1 => Just(DropCollective),
        1 => Just(DropClient),
        10 => select(&[self::Hold::Pending, self::Hold::OnStream][..]).prop_map(Hold),
        18 => choice().prop_map(|choice| ReleaseOne(choice, Reported::Now)),
        8 => choice().prop_map(|choice| ReleaseOne(choice, Reported::Late)),
        8 => Just(ReleaseAll),
    ]
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}{}:", self.setup, if self.is_last_user { " as its last user" } else { "" })?;
        self.operations.iter().enumerate().try_for_each(|(step, operation)| write!(f, "\n{step:3} {operation:?}"))
    }
}
