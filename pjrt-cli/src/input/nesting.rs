//! The brackets and separators of a literal, as people type them and as Python and NumPy print them.

use pjrt_core::{Error, Result, Shape};

/// One bracket for each dimension, one around a complex number, and the `array(…)` around all.
const MAX_DEPTH: usize = Shape::MAX_RANK + 2;
/// What the `repr` of a NumPy or JAX array may have after its values.
const KEYWORDS: [&str; 3] = ["dtype", "shape", "weak_type"];

#[derive(Debug)]
pub(super) enum Item<'a> {
    /// A value, or the real part of one.
    Word(&'a str),
    /// Items in square brackets.
    List(Vec<Item<'a>>),
    /// Items in round brackets: a list, or the parts of a complex number.
    Tuple(Vec<Item<'a>>),
}

/// The items of `text`, which has no brackets around them all.
pub(super) fn parse(text: &str) -> Result<Vec<Item<'_>>> {
    Parser { rest: text, depth: 0 }.items(None)
}

struct Parser<'a> {
    rest: &'a str,
    depth: usize,
}

fn ends_word(letter: char) -> bool {
    letter.is_whitespace() || "[](),".contains(letter)
}

fn first_word(text: &str) -> &str {
    &text[..text.find(ends_word).unwrap_or(text.len())]
}

impl<'a> Parser<'a> {
    fn take(&mut self, mark: char) -> bool {
        self.rest = self.rest.trim_start();
        let after = self.rest.strip_prefix(mark);
        self.rest = after.unwrap_or(self.rest);
        after.is_some()
    }

    fn unexpected(&self, expected: &str) -> Error {
        let shown: String = self.rest.chars().take(20).collect();
        let found = if shown.is_empty() { "the end".to_owned() } else { format!("`{shown}`") };
        Error::invalid_argument(format!("expected {expected}, but found {found}"))
    }

    fn at_end(&mut self, closing: Option<char>) -> bool {
        match closing {
            Some(closing) => self.take(closing),
            None => self.rest.trim_start().is_empty(),
        }
    }

    /// Items that commas separate, or else spaces. A mixture is refused, since `1,5 2,5` may be two numbers.
    fn items(&mut self, closing: Option<char>) -> Result<Vec<Item<'a>>> {
        let mut items = Vec::new();
        let mut uses_commas = None;
        while !self.at_end(closing) {
            if !items.is_empty() {
                let has_comma = self.take(',');
                if has_comma && self.at_end(closing) {
                    break;
                }
                if let Some(closing) = closing.filter(|_| self.rest.is_empty() || self.rest.starts_with([']', ')'])) {
                    return Err(self.unexpected(&format!("`{closing}`")));
                }
                if *uses_commas.get_or_insert(has_comma) != has_comma {
                    return Err(self.unexpected("only commas or only spaces between the values"));
                }
            }
            items.push(self.item()?);
        }
        Ok(items)
    }

    fn item(&mut self) -> Result<Item<'a>> {
        if self.depth > MAX_DEPTH {
            return Err(Error::invalid_argument(format!("the brackets are nested more than {MAX_DEPTH} deep")));
        }
        self.depth += 1;
        let item = if self.take('[') {
            Item::List(self.items(Some(']'))?)
        } else if self.take('(') {
            Item::Tuple(self.items(Some(')'))?)
        } else {
            self.word_or_call()?
        };
        self.depth -= 1;
        Ok(item)
    }

    fn word_or_call(&mut self) -> Result<Item<'a>> {
        let start = self.rest;
        let word = first_word(start);
        if word.is_empty() {
            return Err(self.unexpected("a value"));
        }
        if word == "..." {
            return Err(Error::invalid_argument("`...` stands for values that were not printed; use a .npy file"));
        }
        self.rest = &start[word.len()..];
        let is_constructor = word == "array" || word == "Array" || word.starts_with("np.");
        if is_constructor && self.rest.starts_with('(') {
            return self.argument();
        }
        // NumPy aligns complex numbers with spaces between their parts, as in `1.  +2.j`.
        let after_spaces = self.rest.trim_start_matches(' ');
        let next = first_word(after_spaces);
        if !word.ends_with('j') && next.starts_with(['+', '-']) && next.ends_with('j') {
            self.rest = &after_spaces[next.len()..];
        }
        Ok(Item::Word(&start[..start.len() - self.rest.len()]))
    }

    /// The values in a `repr` such as `array([1., 2.], dtype=float32)` or `np.float32(1.0)`.
    fn argument(&mut self) -> Result<Item<'a>> {
        self.take('(');
        let values = self.item()?;
        while self.take(',') {
            self.rest = self.rest.trim_start();
            let Some((_, value)) = self.rest.split_once('=').filter(|(name, _)| KEYWORDS.contains(name)) else {
                return Err(self.unexpected("`)`"));
            };
            self.rest = value;
            self.item()?;
        }
        if self.take(')') { Ok(values) } else { Err(self.unexpected("`)`")) }
    }
}
