//! The parser of MLIR text, in the pretty and the generic form: one pass of recursive descent.

mod attributes;
mod constants;
mod convolution;
mod cursor;
mod module;
mod names;
mod numbers;
mod pretty;
mod pretty_regions;
mod regions;
mod shardy;
mod types;

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::syntax::{Budget, Program};
use super::types::TypeId;
use crate::fault::{Fault, Located, invalid};
use crate::ir::{Attribute, Location, Rules};
use crate::limits::{self, MAX_SYNTAX_DEPTH};
use cursor::Cursor;
pub use shardy::Meshes;

pub(super) fn parse<'a>(source: &'a [u8], source_name: Option<&str>, rules: Rules) -> Located<Program<'a>> {
    let file = source_name.map(Arc::from);
    let parsed = as_text(source).and_then(|text| {
        let mut parser = Parser::new(text, file.clone(), rules);
        parser.file().map(|()| parser.program)
    });
    parsed.map_err(|mut fault| {
        fault.location.file = file;
        fault
    })
}

/// The attribute that `text` spells, or else `text` as a string.
pub(super) fn attribute(text: &str) -> Attribute {
    let mut parser = Parser::new(text, None, Rules::Current);
    let parsed = parser.attribute().ok().filter(|_| parser.at.at_end());
    parsed.unwrap_or_else(|| Attribute::String(text.into()))
}

fn as_text(source: &[u8]) -> Located<&str> {
    std::str::from_utf8(source).map_err(|error| {
        let lines = source[..error.valid_up_to()].split(|&byte| byte == b'\n');
        let (line, column) = lines.fold((0, 0), |(count, _), line| (count + 1, line.len() as u32 + 1));
        Fault::new(
            invalid!("the program is neither UTF-8 text nor MLIR bytecode"),
            &Location { line, column, ..Location::default() },
        )
    })
}

struct Parser<'a> {
    at: Cursor<'a>,
    file: Option<Arc<str>>,
    program: Program<'a>,
    depth: usize,
    names: names::Names<'a>,
    /// Tensor types by their spelling, since a program repeats a few of them on every line.
    spellings: FxHashMap<&'a [u8], TypeId>,
    type_aliases: FxHashMap<&'a str, TypeId>,
    /// Where each alias's value is written. It is parsed again at each use.
    attribute_aliases: FxHashMap<&'a str, Cursor<'a>>,
    resources: Option<constants::Resources<'a>>,
    budget: Budget,
    /// Whether the attribute being read is within a `backend_config`.
    keeps_types: bool,
}

impl<'a> Parser<'a> {
    fn new(text: &'a str, file: Option<Arc<str>>, rules: Rules) -> Self {
        Self {
            at: Cursor::new(text),
            file,
            keeps_types: false,
            program: Program::new(rules),
            depth: 0,
            names: names::Names::default(),
            spellings: FxHashMap::default(),
            type_aliases: FxHashMap::default(),
            attribute_aliases: FxHashMap::default(),
            resources: None,
            budget: Budget::new(text.len().saturating_mul(4).saturating_add(1 << 20)),
        }
    }

    fn location(&self) -> Location {
        Location { file: self.file.clone(), ..self.at.location() }
    }

    /// Every recursion goes through here, which bounds the stack.
    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Located<T>) -> Located<T> {
        if self.depth > MAX_SYNTAX_DEPTH {
            return Err(self.at.fault(limits::too_deep()));
        }
        self.depth += 1;
        let parsed = parse(self);
        self.depth -= 1;
        parsed
    }

    /// Parses items with commas between them, from `open` to `close`.
    fn each(&mut self, open: &str, close: &str, mut item: impl FnMut(&mut Self) -> Located<()>) -> Located<()> {
        self.at.expect(open)?;
        if self.at.eat(close) {
            return Ok(());
        }
        loop {
            item(self)?;
            if !self.at.eat(",") {
                return if self.at.eat(close) { Ok(()) } else { Err(self.at.expected(&format!("`,` or `{close}`"))) };
            }
        }
    }

    fn list<T>(&mut self, open: &str, close: &str, mut item: impl FnMut(&mut Self) -> Located<T>) -> Located<Vec<T>> {
        let mut items = Vec::new();
        self.each(open, close, |parser| item(parser).map(|item| items.push(item)))?;
        Ok(items)
    }
}
