//! The file tests of the rewrites. Each rewrite has `NAME.mlir`, whose cases are separated by `// -----`.
//!
//! | Line in a case | Meaning |
//! |---|---|
//! | `// applies: cpu cuda` | The targets whose plan the rewrite changes, or `none` for a near miss |
//! | `// rounding: 8` | The error allowed, in epsilons of the largest result. Without it, results are exact. |
//! | `// tile_bytes: 256` | That client option, so that small arrays are tiled |
//!
//! `NAME.snap` has the graphs and plans for both targets. `UPDATE_EXPECT=1` writes it again.

mod case;
mod results;

use case::{Case, TARGETS};
use libtest_mimic::{Arguments, Failed, Trial};
use pjrt_compiler::Rewrite;

type Test = fn(Rewrite) -> Result<(), Failed>;

fn main() {
    let tests: [(&str, Test); 3] = [("snapshot", snapshot), ("applies", applies), ("results", results::check)];
    let mut trials = Vec::new();
    for &rewrite in Rewrite::ALL {
        for (name, test) in tests {
            trials.push(Trial::test(format!("{rewrite}::{name}"), move || test(rewrite)));
        }
    }
    trials.push(Trial::test("the_docs_list_each_rewrite", the_docs_list_each_rewrite));
    trials.push(Trial::test("an_unknown_name_is_refused", an_unknown_name_is_refused));
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}

fn snapshot(rewrite: Rewrite) -> Result<(), Failed> {
    let mut text = String::new();
    for case in Case::all(rewrite)? {
        let [cpu, cuda] = TARGETS.map(|target| case.explain(target, None));
        let (cpu, cuda) = (cpu?, cuda?);
        text += &format!("==== {}\n", case.title());
        if cpu.graph == cuda.graph {
            text += &format!("-- graph\n{}", cpu.graph);
        } else {
            text += &format!("-- graph for cpu\n{}-- graph for cuda\n{}", cpu.graph, cuda.graph);
        }
        if cpu.steps == cuda.steps {
            text += &format!("-- steps\n{}", cpu.steps);
        } else {
            text += &format!("-- steps for cpu\n{}-- steps for cuda\n{}", cpu.steps, cuda.steps);
        }
    }
    expect_test::expect_file![format!("{rewrite}.snap")].assert_eq(&text);
    Ok(())
}

fn applies(rewrite: Rewrite) -> Result<(), Failed> {
    let cases = Case::all(rewrite)?;
    if cases.iter().all(|case| case.targets.is_empty()) {
        return Err("no case shows the rewrite".into());
    }
    for case in cases {
        for target in TARGETS {
            let changes = case.explain(target, None)? != case.explain(target, Some(rewrite.name()))?;
            if changes != case.targets.contains(&target) {
                let verb = if changes { "changes" } else { "does not change" };
                return Err(format!("the rewrite {verb} the plan for {target} of: {}", case.title()).into());
            }
        }
    }
    Ok(())
}

fn the_docs_list_each_rewrite() -> Result<(), Failed> {
    let page = include_str!("../../../docs/rewrites.md");
    match Rewrite::ALL.iter().find(|rewrite| !page.contains(&format!("\n| `{rewrite}` "))) {
        Some(missing) => Err(format!("docs/rewrites.md has no row for `{missing}`").into()),
        None => Ok(()),
    }
}

fn an_unknown_name_is_refused() -> Result<(), Failed> {
    let options = pjrt_core::ClientOptions::new().with("disable_rewrites", "halo, hallo");
    let error = pjrt_cpu::client(&options).map(drop).expect_err("a misspelt name");
    assert!(error.to_string().contains("there is no rewrite `hallo`"), "{error}");
    Ok(())
}
