//! `cargo xtask imports`: fails if files of a crate import each other in a circle.
//!
//! A file imports another if it names an item that the other defines, in a `use` or in any other path, directly or
//! through re-exports. A re-export is itself an import. Modules under `#[cfg(test)]` are left out.

mod modules;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::Path;
use std::process::ExitCode;

use modules::{Imports, Modules};

use crate::{Result, process};

/// The folders of the crates that must have no circle.
const CRATES: &[&str] = &["pjrt-compiler", "pjrt-cpu"];

/// A type that contains itself needs one import that closes a circle: here the importing file and the imported one.
/// A plan has steps, and the step that runs blocks has a plan for each.
const RECURSIVE_TYPES: &[[&str; 2]] = &[["plan/library/block_loop.rs", "plan/whole.rs"]];

pub fn test() -> Result {
    CRATES.iter().try_for_each(|folder| check(folder))
}

pub fn run(folders: &[String]) -> Result<ExitCode> {
    if folders.is_empty() {
        test()?;
    }
    for folder in folders {
        check(folder)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn check(folder: &str) -> Result {
    let source = process::root().join(folder).join("src");
    let read = |file: &Path| std::fs::read_to_string(source.join(file)).ok();
    let mut imports = Modules::read(&read).map_err(|error| format!("{}: {error}", source.display()))?.imports();
    for [importer, imported] in RECURSIVE_TYPES {
        if let Some(own) = imports.get_mut(Path::new(importer)) {
            own.remove(Path::new(imported));
        }
    }
    let circles = circles(&imports);
    for circle in &circles {
        eprintln!("a circle in {folder}/src:");
        for pair in circle.windows(2) {
            let names = Vec::from_iter(imports[pair[0]][pair[1]].iter().map(String::as_str));
            eprintln!("  {} imports {} from {}", pair[0].display(), names.join(", "), pair[1].display());
        }
    }
    if !circles.is_empty() {
        return Err(format!("files of {folder} import each other in a circle").into());
    }
    eprintln!("{folder}: {} files, no circle", imports.len());
    Ok(())
}

/// Short circles, each of which ends with its first file. Every file that is in any circle is in one of these.
fn circles(imports: &Imports) -> Vec<Vec<&Path>> {
    let mut circles = Vec::new();
    let mut reported = BTreeSet::new();
    for file in imports.keys() {
        if !reported.contains(file.as_path())
            && let Some(circle) = shortest_circle(imports, file)
        {
            reported.extend(circle.iter().copied());
            circles.push(circle);
        }
    }
    circles
}

fn shortest_circle<'a>(imports: &'a Imports, start: &'a Path) -> Option<Vec<&'a Path>> {
    let mut importer = BTreeMap::<&Path, &Path>::new();
    let mut queue = VecDeque::from([start]);
    while !importer.contains_key(start) {
        let file = queue.pop_front()?;
        for imported in imports[file].keys() {
            if !importer.contains_key(imported.as_path()) {
                importer.insert(imported, file);
                queue.push_back(imported);
            }
        }
    }
    let mut circle = vec![start, importer[start]];
    while circle[circle.len() - 1] != start {
        circle.push(importer[circle[circle.len() - 1]]);
    }
    circle.reverse();
    Some(circle)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The circles of a crate with these files, each as its files' names.
    fn circles_in(files: &[(&str, &str)]) -> Vec<String> {
        let read = |path: &Path| files.iter().find(|file| Path::new(file.0) == path).map(|file| file.1.to_owned());
        let imports = Modules::read(&read).unwrap().imports();
        let names = |circle: &Vec<&Path>| Vec::from_iter(circle.iter().map(|file| file.to_str().unwrap())).join(" ");
        circles(&imports).iter().map(names).collect()
    }

    #[test]
    fn every_way_to_name_an_item_is_an_import() {
        let root = ("lib.rs", "mod a; mod b; pub use a::A as Exported;");
        let a = ("a.rs", "use crate::b::B; pub struct A(B);");
        for b in [
            "use crate::a::A;",
            "use super::{a::{A as Renamed}};",
            "use crate::Exported;",
            "use crate::a::*;",
            "use crate::a::{self as other}; fn f(_: other::A) {}",
            "fn f() { crate::a::A::new(); }",
            "fn f() { use crate::a::A; }",
            "fn f() { assert!(matches!(x, super::a::A(_))); }",
            "mod inner { use super::super::a::A; }",
        ] {
            let b = format!("pub struct B; {b}");
            assert_eq!(circles_in(&[root, a, ("b.rs", &b)]), ["a.rs b.rs a.rs"], "{b}");
        }
        for b in ["use other::a::A;", "use smallvec::smallvec;", "#[cfg(test)] mod tests { use crate::a::A; }"] {
            let b = format!("pub struct B; {b}");
            assert_eq!(circles_in(&[root, a, ("b.rs", &b)]), [""; 0], "{b}");
        }
    }

    #[test]
    fn a_child_may_import_through_its_parent_but_not_from_it() {
        let root = ("lib.rs", "mod m;");
        let parent = ("m/mod.rs", "mod run; mod types; pub use run::run; pub use types::Shared; pub struct Own;");
        let types = ("m/types.rs", "pub struct Shared;");
        assert_eq!(circles_in(&[root, parent, types, ("m/run.rs", "use super::Shared; pub fn run() {}")]), [""; 0]);
        assert_eq!(
            circles_in(&[root, parent, types, ("m/run.rs", "use super::Own; pub fn run() {}")]),
            ["m/mod.rs m/run.rs m/mod.rs"]
        );
    }

    #[test]
    fn a_circle_may_be_long() {
        let files = [
            ("lib.rs", "mod a; mod b; mod c;"),
            ("a.rs", "pub fn f() { crate::b::f() }"),
            ("b.rs", "pub fn f() { crate::c::f() }"),
            ("c.rs", "pub fn f() { crate::a::f() }"),
        ];
        assert_eq!(circles_in(&files), ["a.rs b.rs c.rs a.rs"]);
    }
}
