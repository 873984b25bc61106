//! The suite's bookkeeping: which rules have cases, and how skips, gaps and failures are reported.

use std::collections::BTreeSet;

use libtest_mimic::{Failed, Trial};
use pjrt_conformance::{Case, Outcome, Stop, Subject, Summary};
use pjrt_core::backend::create_client;
use serde_json::json;

use crate::{expect, interpreter};

const CONTRACT: &str = include_str!("../../contract.md");

/// A bare client, with cases that end in known ways.
fn subject() -> Subject {
    Subject::client("bare", |options| create_client(interpreter::backend(options)?, options)).with_cases([
        Case::new("h1_always_passes", |_| Ok(())),
        Case::new("h1_always_fails", |_| Err(Stop::failed("a planted failure"))),
        Case::new("h1_always_panics", |_| std::panic::resume_unwind(Box::new("a planted panic"))),
    ])
}

pub fn serve_child() {
    subject().serve_child();
}

pub fn trials() -> Vec<Trial> {
    macro_rules! trials {
        ($($test:ident,)*) => { vec![$(Trial::test(concat!("reporting::", stringify!($test)), $test)),*] };
    }
    trials![
        every_rule_has_a_case_and_every_case_a_rule,
        cases_are_ours_only_where_the_contract_says,
        filters_match_groups_rules_and_names,
        bare_client_skips_only_what_needs_the_probe,
        failure_shows_the_rule_and_what_was_seen,
        gaps_are_skipped_and_reported_when_they_pass,
        absent_subject_is_skipped,
    ]
}

fn rules() -> impl Iterator<Item = (&'static str, &'static str)> {
    CONTRACT.lines().filter_map(|line| line.strip_prefix("- **")?.split_once("** "))
}

fn suite() -> Vec<Case> {
    Subject::backend("interpreter", interpreter::backend).cases()
}

fn every_rule_has_a_case_and_every_case_a_rule() -> Result<(), Failed> {
    let cases = suite();
    let tested: BTreeSet<_> = cases.iter().map(Case::rule).collect();
    assert_eq!(tested, rules().map(|(id, _)| id).collect());
    assert_eq!(cases.iter().map(Case::name).collect::<BTreeSet<_>>().len(), cases.len(), "a name is repeated");
    Ok(())
}

fn cases_are_ours_only_where_the_contract_says() -> Result<(), Failed> {
    let has_our_clause = |case: &&Case| rules().any(|(id, text)| id == case.rule() && text.contains("[ours]"));
    let cases = suite();
    let unfounded: Vec<_> = cases.iter().filter(|case| case.is_ours() && !has_our_clause(case)).collect();
    assert!(unfounded.is_empty(), "{unfounded:?}");
    Ok(())
}

fn filters_match_groups_rules_and_names() -> Result<(), Failed> {
    let case = Case::new("h10_scalars", |_| Ok(()));
    let matches = ["H", "h10", "scal", "H1", "S", "ours"].map(|pattern| case.matches(pattern));
    assert_eq!(matches, [true, true, true, false, false, false]);
    assert!(case.ours().matches("ours"));
    Ok(())
}

fn bare_client_skips_only_what_needs_the_probe() -> Result<(), Failed> {
    expect(&subject(), "l1_random_operations_match_the_model", Outcome::Passed, "")?;
    expect(&subject(), "l1_random_operations_survive_each_fault", Outcome::Skipped, "bare client").map(drop)
}

fn failure_shows_the_rule_and_what_was_seen() -> Result<(), Failed> {
    let failed = expect(&subject(), "h1_always_fails", Outcome::Failed, "a planted failure")?;
    let fields = json!({"rule": "H1", "case": "h1_always_fails", "outcome": "failed", "detail": failed.detail()});
    assert_eq!(json!(failed), fields);
    let panicked = expect(&subject(), "h1_always_panics", Outcome::Failed, "a planted panic")?;
    let passed = expect(&subject(), "h1_always_passes", Outcome::Passed, "")?;
    let summary = Summary(&[failed, panicked, passed]).to_string();
    assert!(summary.contains("rule H1: `ImmutableOnlyDuringCall`") && summary.contains("seen: a planted failure"));
    let group = summary.lines().find(|line| line.starts_with("H ")).ok_or("the table has no row for H")?;
    assert_eq!(group.split_whitespace().collect::<Vec<_>>(), ["H", "Host-buffer", "semantics", "1", "2", "0"]);
    Ok(())
}

fn gaps_are_skipped_and_reported_when_they_pass() -> Result<(), Failed> {
    let (lacking, failing) = (subject().lacks("always", "no room"), subject().fails("always", "a known fault"));
    expect(&lacking, "h1_always_fails", Outcome::Skipped, "no room")?;
    expect(&lacking, "h1_always_passes", Outcome::Passed, "though declared as a gap")?;
    expect(&failing, "h1_always_fails", Outcome::Skipped, "a known fault")?;
    expect(&failing, "h1_always_passes", Outcome::Failed, "though declared as a gap")?;
    assert!(lacking.check().is_ok() && subject().lacks("Q9", "a typing error").check().is_err());
    Ok(())
}

fn absent_subject_is_skipped() -> Result<(), Failed> {
    expect(&subject().absent("no device"), "h1_always_passes", Outcome::Skipped, "no device").map(drop)
}
