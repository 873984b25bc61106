//! One test of one rule, and the ways in which it can end early.

use std::fmt;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use crate::{Context, settings};

const CONTRACT: &str = include_str!("../contract.md");

/// What a case, or a step of one, returns.
pub type Verdict<T = ()> = Result<T, Stop>;

/// Why a case did not pass. `?` turns an unexpected error of the runtime into a failure.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum Stop {
    /// The subject broke the rule; this is what was seen.
    Failed(String),
    /// The case does not apply to the subject, for this reason.
    Skipped(String),
}

impl Stop {
    /// A failure that says what was seen, and where.
    #[track_caller]
    pub fn failed(seen: impl fmt::Display) -> Self {
        let at = Location::caller();
        let file = at.file().rsplit_once("src/").map_or(at.file(), |(_, file)| file);
        Self::Failed(format!("{seen} ({file}:{})", at.line()))
    }

    /// A skip with its reason.
    pub fn skipped(reason: impl fmt::Display) -> Self {
        Self::Skipped(reason.to_string())
    }

    /// Says what a failed case was doing.
    #[must_use]
    pub fn during(self, activity: impl fmt::Display) -> Self {
        match self {
            Self::Failed(seen) => Self::Failed(format!("{activity}: {seen}")),
            skipped => skipped,
        }
    }
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Failed(text) | Self::Skipped(text)) = self;
        f.write_str(text)
    }
}

impl From<pjrt_core::Error> for Stop {
    #[track_caller]
    fn from(error: pjrt_core::Error) -> Self {
        Self::failed(format_args!("unexpected {:?} error: {error}", error.code()))
    }
}

/// Fails the case with a formatted message unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($seen:tt)+) => {
        if !$condition {
            return ::std::result::Result::Err($crate::Stop::failed(::std::format_args!($($seen)+)));
        }
    };
}

type Body = dyn Fn(&Context) -> Verdict + Send + Sync;

/// A test of one rule of the contract.
#[derive(Clone)]
pub struct Case {
    name: String,
    rule: String,
    is_ours: bool,
    extra_time: Duration,
    pub(crate) body: Arc<Body>,
}

impl Case {
    /// `name` starts with the rule's id and an underscore, as in `h1_source_may_change_after_the_call`.
    pub fn new(name: impl Into<String>, body: impl Fn(&Context) -> Verdict + Send + Sync + 'static) -> Self {
        let name = name.into();
        let rule = name.split('_').next().unwrap_or_default().to_ascii_uppercase();
        Self { name, rule, is_ours: false, extra_time: Duration::ZERO, body: Arc::new(body) }
    }

    /// Marks the case as testing a clause that the contract marks as ours, which another PJRT runtime may not obey.
    #[must_use]
    pub fn ours(self) -> Self {
        Self { is_ours: true, ..self }
    }

    /// Lengthens the time limit.
    #[must_use]
    pub fn with_extra_time(self, extra_time: Duration) -> Self {
        Self { extra_time, ..self }
    }

    /// Its name, unique in the suite.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The id of its rule, such as `H1`.
    pub fn rule(&self) -> &str {
        &self.rule
    }

    /// The letter of its rule's group, such as `H`.
    pub fn group(&self) -> &str {
        self.rule.trim_end_matches(|c: char| c.is_ascii_digit())
    }

    /// Whether it tests a clause that the contract marks as ours.
    pub fn is_ours(&self) -> bool {
        self.is_ours
    }

    /// How long it may run before it fails.
    pub(crate) fn time_limit(&self) -> Duration {
        settings::patience().saturating_mul(4).saturating_add(self.extra_time)
    }

    /// Whether `pattern` is its group (`H`), its rule (`H1`), `ours` for a case so marked, or else part of its name.
    pub fn matches(&self, pattern: &str) -> bool {
        let mut characters = pattern.chars();
        let is_id =
            characters.next().is_some_and(|c| c.is_ascii_alphabetic()) && characters.all(|c| c.is_ascii_digit());
        match pattern {
            "ours" => self.is_ours,
            _ if is_id => pattern.eq_ignore_ascii_case(self.group()) || pattern.eq_ignore_ascii_case(&self.rule),
            _ => self.name.contains(pattern),
        }
    }

    /// The words of its rule, if the contract has that rule.
    pub(crate) fn rule_text(&self) -> Option<&'static str> {
        rules().find(|(id, _)| *id == self.rule).map(|(_, text)| text)
    }

    pub(crate) fn group_title(&self) -> &'static str {
        let heading = format!("## {}. ", self.group());
        CONTRACT.lines().find_map(|line| line.strip_prefix(&heading)).unwrap_or_default()
    }
}

impl fmt::Debug for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

/// The id and words of each rule.
pub(crate) fn rules() -> impl Iterator<Item = (&'static str, &'static str)> {
    CONTRACT.lines().filter_map(|line| line.strip_prefix("- **")?.split_once("** "))
}
