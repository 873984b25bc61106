//! The attributes of a call of LAPACK or cuSOLVER.

use pjrt_core::{Error, Result, Shape};
use pjrt_stablehlo::ir::{Attribute, CustomCall};

/// The entries of a call's `backend_config` that have not been read yet.
pub struct Settings<'a>(Vec<&'a (String, Attribute)>);

impl<'a> Settings<'a> {
    pub fn of(call: &'a CustomCall) -> Self {
        let mut entries = Vec::new();
        for name in ["mhlo.backend_config", "backend_config"] {
            if let Some(Attribute::Dictionary(dictionary)) = call.attributes.get(name) {
                entries.extend(&dictionary.0);
            }
        }
        Self(entries)
    }

    pub fn take(&mut self, name: &str) -> Option<&'a Attribute> {
        let position = self.0.iter().position(|entry| entry.0 == name)?;
        Some(&self.0.remove(position).1)
    }

    pub fn flag(&mut self, name: &str) -> Result<bool> {
        match self.take(name) {
            Some(&Attribute::Bool(value)) => Ok(value),
            _ => Err(expected(name, "true or false")),
        }
    }

    pub fn count(&mut self, name: &str) -> Result<usize> {
        match self.take(name).and_then(Attribute::as_integer) {
            Some(value) if value >= 0 => Ok(value as usize),
            _ => Err(expected(name, "an integer that is not negative")),
        }
    }

    /// One of `letters`, given by its ASCII code.
    pub fn letter(&mut self, name: &str, letters: &str) -> Result<char> {
        let code = self.count(name).ok();
        let letter = letters.chars().find(|&letter| Some(letter as usize) == code);
        letter.ok_or_else(|| expected(name, &format!("the ASCII code of one of the letters {letters}")))
    }

    /// Refuses whatever nobody has asked for.
    pub fn finish(self) -> Result<()> {
        match self.0.first() {
            Some((name, _)) => Err(Error::unimplemented(format!("the setting `{name}` is not supported"))),
            None => Ok(()),
        }
    }
}

fn expected(name: &str, what: &str) -> Error {
    Error::invalid_argument(format!("expected `{name}` in the `backend_config` to be {what}"))
}

/// Checks `operand_layouts` or `result_layouts`. The real routine sees only memory, so with any other layout the call
/// would mean something else. Arrays of `column_major_rank` must be column-major, and all others row-major.
pub fn check_layouts(call: &CustomCall, name: &str, shapes: &[&Shape], column_major_rank: Option<usize>) -> Result<()> {
    for (i, shape) in shapes.iter().enumerate() {
        let row_major: Vec<i64> = (0..shape.rank() as i64).rev().collect();
        let given = match call.attributes.get(name) {
            None => Some(row_major.clone()),
            Some(Attribute::Array(layouts)) if layouts.len() == shapes.len() => layouts[i].as_integers(),
            Some(_) => None,
        };
        let mut wanted = row_major;
        if Some(shape.rank()) == column_major_rank {
            wanted.swap(0, 1);
        }
        if given.as_ref() != Some(&wanted) {
            return Err(Error::invalid_argument(format!("expected entry {i} of `{name}` to be {wanted:?}")));
        }
    }
    Ok(())
}

/// The TPU's `Eigh` has the text `lower,sort,sweeps,tolerance`. Its values are always sorted and at full precision here.
pub fn is_lower_in_text(call: &CustomCall) -> Result<bool> {
    if let Some(Attribute::String(bytes)) = call.attributes.get("backend_config") {
        let text = String::from_utf8_lossy(bytes);
        let flags: Vec<u8> = text.split(',').take(2).map_while(|flag| flag.trim().parse().ok()).collect();
        if let [lower, _] = flags[..] {
            return Ok(lower != 0);
        }
    }
    Err(Error::invalid_argument("expected a `backend_config` of the form `lower,sort,…`, as in `1,1,100,1e-6`"))
}
