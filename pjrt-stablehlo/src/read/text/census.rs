//! Refuses a text with too many ops without parsing it, which would take seconds and gigabytes.
//!
//! It only looks at tokens, so it may miss an op or a call. The parser and the verifier count again.

use rustc_hash::FxHashMap;

use super::tokens::{Token, Tokens};
use crate::fault::{Fault, Located};
use crate::ir::Location;
use crate::limits::{self, MAX_NESTING, MAX_OPS};

/// A shorter text is parsed in a few tens of milliseconds, whatever it holds.
const LEAST_BYTES: usize = 1 << 20;
/// The parser knows no other dialect's pretty form.
const DIALECTS: [&[u8]; 5] = [b"stablehlo.", b"func.", b"chlo.", b"sdy.", b"check."];

/// Offsets fit 32 bits, since a program's size is limited.
type Offset = u32;

#[derive(Default)]
struct Census<'a> {
    symbols: FxHashMap<&'a [u8], u32>,
    /// For each symbol, the function that it names.
    definitions: Vec<Option<u32>>,
    functions: Vec<Function>,
    /// The callee's symbol and its place, for the calls of one function after another.
    calls: Vec<(u32, Offset)>,
}

struct Function {
    /// Without returns, as the verifier counts.
    ops: u32,
    first_call: u32,
    is_named: bool,
    inlined_ops: Option<u32>,
}

/// What a symbol would be if it came next.
#[derive(Clone, Copy, PartialEq)]
enum Awaited {
    Nothing,
    Name,
    Callee,
}

pub(super) fn check(text: &[u8]) -> Located<()> {
    if text.len() < LEAST_BYTES {
        return Ok(());
    }
    let counted = Census::take(text).and_then(|mut census| {
        (0..census.functions.len()).try_for_each(|function| census.inlined_ops(function, 0).map(drop))
    });
    counted.map_err(|offset| {
        let before = &text[..offset as usize];
        let line = memchr::memchr_iter(b'\n', before).count() as u32 + 1;
        let column = (before.len() - memchr::memrchr(b'\n', before).map_or(0, |end| end + 1)) as u32 + 1;
        Fault::new(limits::too_many_ops(), &Location { file: None, line, column })
    })
}

impl<'a> Census<'a> {
    /// Fails with the place of the first op past the limit.
    fn take(text: &'a [u8]) -> Result<Self, Offset> {
        let (mut census, mut tokens) = (Self::default(), Tokens::new(text));
        let (mut awaited, mut written) = (Awaited::Nothing, 0);
        while let Some((offset, token)) = tokens.next() {
            // Nonsense must not fill memory before the parser can refuse it.
            if census.calls.len().max(census.functions.len()) > MAX_OPS {
                break;
            }
            let (name, is_op) = match token {
                Token::Symbol(name) if awaited == Awaited::Callee => {
                    let symbol = census.symbol(name);
                    census.calls.push((symbol, offset as Offset));
                    continue;
                }
                Token::Symbol(name) | Token::String(name) if awaited == Awaited::Name => {
                    census.name_function(name);
                    awaited = Awaited::Nothing;
                    continue;
                }
                Token::Symbol(_) => continue,
                Token::Word(b"private" | b"public" | b"nested") => continue,
                // An attribute's key may look like an op.
                Token::Word(name) => (name, is_op_name(name) && !matches!(tokens.peek(), [b'=' | b',', _])),
                Token::String(name) => (name, matches!(tokens.peek(), [b'(', b'%' | b')'])),
            };
            awaited = match name {
                b"func.func" if is_op => {
                    let first_call = census.calls.len() as u32;
                    census.functions.push(Function { ops: 0, first_call, is_named: false, inlined_ops: None });
                    awaited = if matches!(token, Token::Word(_)) { Awaited::Name } else { Awaited::Nothing };
                    continue;
                }
                b"sym_name" => Awaited::Name,
                b"call" | b"func.call" | b"callee" | b"decomposition" | b"called_computations" => Awaited::Callee,
                _ => Awaited::Nothing,
            };
            if let Some(function) = census.functions.last_mut().filter(|_| is_op) {
                function.ops += u32::from(!name.ends_with(b"return"));
                written += 1;
                if written > MAX_OPS {
                    return Err(offset as Offset);
                }
            }
        }
        Ok(census)
    }

    fn symbol(&mut self, name: &'a [u8]) -> u32 {
        *self.symbols.entry(name).or_insert_with(|| {
            self.definitions.push(None);
            self.definitions.len() as u32 - 1
        })
    }

    fn name_function(&mut self, name: &'a [u8]) {
        if let Some(function) = self.functions.last_mut().filter(|function| !function.is_named) {
            function.is_named = true;
            let symbol = self.symbol(name);
            self.definitions[symbol as usize] = Some(self.functions.len() as u32 - 1);
        }
    }

    /// Fails with the place of the call that passes the limit. Recursion and deep nesting are left to the verifier.
    fn inlined_ops(&mut self, function: usize, level: usize) -> Result<u32, Offset> {
        let Function { ops: mut total, first_call, inlined_ops, .. } = self.functions[function];
        if inlined_ops.is_some() || level > MAX_NESTING {
            return Ok(inlined_ops.unwrap_or(0));
        }
        self.functions[function].inlined_ops = Some(0);
        let end = self.functions.get(function + 1).map_or(self.calls.len(), |next| next.first_call as usize);
        for call in first_call as usize..end {
            let (symbol, offset) = self.calls[call];
            if let Some(callee) = self.definitions[symbol as usize] {
                total += self.inlined_ops(callee as usize, level + 1)?;
            }
            if total as usize > MAX_OPS {
                return Err(offset);
            }
        }
        self.functions[function].inlined_ops = Some(total);
        Ok(total)
    }
}

fn is_op_name(word: &[u8]) -> bool {
    matches!(word, b"call" | b"return") || DIALECTS.iter().any(|dialect| word.starts_with(dialect))
}
