//! Writes an executable's generated code to files, for a disassembler.

use std::fs;
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use pjrt_compiler::plan::Plan;
use pjrt_core::{Error, Result};

use crate::code::CodeBuilder;
use crate::labels::{self, Label};

/// The most characters of a program's name that go into that of its folder.
const LONGEST_NAME: usize = 64;

/// Makes a folder in `root` with one file for each function, and `plan.txt`, which says what step each is for.
pub fn write(root: &Path, plan: &Plan, labels: &[Label], code: &CodeBuilder) -> Result<()> {
    write_files(&root.join(folder_name(plan)), plan, labels, code).map_err(|error| {
        let root = root.display();
        Error::failed_precondition(format!("option `cpu_dump` (PJRT_CPU_DUMP): cannot write to `{root}`: {error}"))
    })
}

/// Differs for each compilation, also among the processes that run at once.
fn folder_name(plan: &Plan) -> String {
    static DUMPS: AtomicUsize = AtomicUsize::new(0);
    // A program's name is any text, such as `../x`.
    let plain = |letter: char| if letter.is_ascii_alphanumeric() { letter } else { '_' };
    let name: String = plan.name.chars().take(LONGEST_NAME).map(plain).collect();
    format!("{}-{}-{name}", std::process::id(), DUMPS.fetch_add(1, Ordering::Relaxed))
}

fn file_name(function: usize) -> String {
    format!("{function}.bin")
}

fn write_files(folder: &Path, plan: &Plan, labels: &[Label], code: &CodeBuilder) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    for function in 0..code.function_count() {
        fs::write(folder.join(file_name(function)), code.instructions(function))?;
    }
    let with_files = |label: &Label| {
        let mut line = label.engine_line();
        for function in label.functions.clone() {
            line += &format!(", {}", file_name(function));
        }
        line
    };
    fs::write(folder.join("plan.txt"), labels::plan_text(plan, labels, with_files))
}
