//! Refuses a text with too many ops without parsing it, which would take seconds and gigabytes.

use crate::fault::{Fault, Located};
use crate::ir::Location;
use crate::limits::{self, MAX_OPS};

/// Counts the lines on which an op surely starts. The parser counts those of any other layout.
pub(super) fn check(text: &[u8]) -> Located<()> {
    const SHORTEST_LINE: usize = "call @f():()->()".len();
    if text.len() < MAX_OPS * SHORTEST_LINE {
        return Ok(());
    }
    let starts = std::iter::once(0).chain(memchr::memchr_iter(b'\n', text).map(|end| end + 1));
    match starts.enumerate().filter(|&(_, start)| starts_with_op(&text[start..])).nth(MAX_OPS) {
        Some((index, _)) => {
            Err(Fault::new(limits::too_many_ops(), &Location { file: None, line: index as u32 + 1, column: 1 }))
        }
        None => Ok(()),
    }
}

fn starts_with_op(text: &[u8]) -> bool {
    const NAMES: [&str; 6] = ["stablehlo.", "\"stablehlo.", "chlo.", "func.call ", "call ", "return"];
    let mut text = after(text, |byte| matches!(byte, b' ' | b'\t'));
    if text.starts_with(b"%") {
        text = after(text, |byte| byte.is_ascii_alphanumeric() || matches!(byte, b'%' | b'_' | b':' | b',' | b' '));
        text = after(text, |byte| matches!(byte, b'=' | b' '));
    }
    NAMES.iter().any(|name| text.starts_with(name.as_bytes()))
}

fn after(text: &[u8], is_skipped: impl Fn(u8) -> bool) -> &[u8] {
    &text[text.iter().take_while(|&&byte| is_skipped(byte)).count()..]
}
