//! What came of a case, for people and as JSON.

use std::fmt;

use serde::ser::SerializeStruct;

use crate::Case;

/// How a case ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    /// The subject obeys the rule.
    Passed,
    /// It broke the rule, crashed or hung.
    Failed,
    /// The case does not apply, or failed within a declared gap.
    Skipped,
}

/// The result of one case. It serialises as `{"rule", "case", "outcome", "detail"}`.
#[derive(Clone, Debug)]
pub struct Report {
    case: Case,
    outcome: Outcome,
    detail: String,
}

impl Report {
    pub(crate) fn new(case: &Case, outcome: Outcome, detail: impl fmt::Display) -> Self {
        Self { case: case.clone(), outcome, detail: detail.to_string() }
    }

    /// The case that ran.
    pub fn case(&self) -> &Case {
        &self.case
    }

    /// How it ended.
    pub fn outcome(&self) -> Outcome {
        self.outcome
    }

    /// What a failure saw, or why the case was skipped. For a pass it is empty, unless a gap was declared.
    pub fn detail(&self) -> &str {
        &self.detail
    }
}

impl serde::Serialize for Report {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("Report", 4)?;
        fields.serialize_field("rule", self.case.rule())?;
        fields.serialize_field("case", self.case.name())?;
        fields.serialize_field("outcome", &self.outcome)?;
        fields.serialize_field("detail", &self.detail)?;
        fields.end()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, detail) = (self.case.name(), &self.detail);
        match self.outcome {
            Outcome::Passed if detail.is_empty() => write!(f, "passed {name}"),
            Outcome::Passed => write!(f, "{name} {detail}"),
            Outcome::Skipped => write!(f, "skipped {name}: {detail}"),
            Outcome::Failed => {
                writeln!(f, "FAILED {name}{}", if self.case.is_ours() { " [ours]" } else { "" })?;
                if let Some(text) = self.case.rule_text() {
                    writeln!(f, "  rule {}: {}", self.case.rule(), text.replace("**", ""))?;
                }
                write!(f, "  seen: {}", detail.replace('\n', "\n        "))
            }
        }
    }
}

/// Prints every report that has a detail, failures last, and then a table by group.
#[derive(Clone, Copy, Debug)]
pub struct Summary<'a>(pub &'a [Report]);

impl fmt::Display for Summary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for outcome in [Outcome::Skipped, Outcome::Passed, Outcome::Failed] {
            let noted = self.0.iter().filter(|report| report.outcome == outcome && !report.detail.is_empty());
            let lines: Vec<_> = noted.map(Report::to_string).collect();
            if !lines.is_empty() {
                writeln!(f, "{}\n", lines.join("\n"))?;
            }
        }
        writeln!(f, "{:<36} passed  failed  skipped", "group")?;
        let mut groups = Vec::new();
        for case in self.0.iter().map(Report::case) {
            if !groups.contains(&case.group()) {
                groups.push(case.group());
                let members = self.0.iter().filter(|report| report.case.group() == case.group());
                row(f, &format!("{}  {}", case.group(), case.group_title()), members)?;
            }
        }
        row(f, "all", self.0.iter())
    }
}

fn row<'a>(f: &mut fmt::Formatter<'_>, title: &str, reports: impl Iterator<Item = &'a Report> + Clone) -> fmt::Result {
    let [passed, failed, skipped] = [Outcome::Passed, Outcome::Failed, Outcome::Skipped]
        .map(|outcome| reports.clone().filter(|report| report.outcome == outcome).count());
    writeln!(f, "{title:<36} {passed:>6}  {failed:>6}  {skipped:>7}")
}
