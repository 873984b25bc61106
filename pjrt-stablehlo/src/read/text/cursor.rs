//! Tokens. There is no separate lexer: the parser asks for the token that it expects.

use std::borrow::Cow;

use pjrt_core::Error;

use crate::fault::{Fault, Located, invalid};
use crate::ir::Location;

/// A position in the text, always at the start of a token or at the end. A copy of it marks a place.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'a> {
    text: &'a str,
    offset: usize,
    /// Where the last token ended, before any space and comments.
    last_end: usize,
    line: u32,
    line_start: usize,
}

fn continues_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b'$')
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut cursor = Self { text, offset: 0, last_end: 0, line: 1, line_start: 0 };
        cursor.advance(0);
        cursor
    }

    pub fn rest(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.offset..]
    }

    /// The next byte, or 0 at the end.
    pub fn peek(&self) -> u8 {
        self.text.as_bytes().get(self.offset).copied().unwrap_or(0)
    }

    pub fn at_end(&self) -> bool {
        self.offset == self.text.len()
    }

    /// Moves over `length` bytes without a line break, then over space and comments.
    pub fn advance(&mut self, length: usize) {
        self.offset += length;
        self.last_end = self.offset;
        loop {
            match self.peek() {
                b' ' | b'\t' | b'\r' => self.offset += 1,
                b'\n' => {
                    self.offset += 1;
                    self.line += 1;
                    self.line_start = self.offset;
                }
                b'/' if self.rest().starts_with(b"//") => self.offset += self.span(0, |byte| !b"\r\n".contains(&byte)),
                _ => return,
            }
        }
    }

    /// The length of the first `skip` bytes and the run of matching ones after them.
    pub fn span(&self, skip: usize, matches: impl Fn(u8) -> bool) -> usize {
        let rest = self.rest();
        rest[skip..].iter().position(|&byte| !matches(byte)).map_or(rest.len(), |length| skip + length)
    }

    /// Takes `length` bytes, which must end at a character's end.
    pub fn take(&mut self, length: usize) -> &'a str {
        let token = &self.text[self.offset..self.offset + length];
        self.advance(length);
        token
    }

    /// The tokens from `start` to here, of which there must be one.
    pub fn since(&self, start: &Self) -> &'a str {
        &self.text[start.offset..self.last_end]
    }

    #[inline]
    pub fn eat(&mut self, token: &str) -> bool {
        let found = self.rest().starts_with(token.as_bytes());
        if found {
            self.advance(token.len());
        }
        found
    }

    #[inline]
    pub fn expect(&mut self, token: &str) -> Located<()> {
        if self.eat(token) { Ok(()) } else { Err(self.expected_token(token)) }
    }

    pub fn eat_word(&mut self, word: &str) -> bool {
        !self.rest().get(word.len()).is_some_and(|&byte| continues_word(byte)) && self.eat(word)
    }

    pub fn expect_word(&mut self, word: &str) -> Located<()> {
        if self.eat_word(word) { Ok(()) } else { Err(self.expected_token(word)) }
    }

    /// `word =`.
    pub fn expect_key(&mut self, word: &str) -> Located<()> {
        self.expect_word(word)?;
        self.expect("=")
    }

    pub fn at_word(&self) -> bool {
        self.peek().is_ascii_alphabetic() || self.peek() == b'_'
    }

    /// A bare identifier, called `what` if it is missing.
    pub fn word(&mut self, what: &str) -> Located<&'a str> {
        if self.at_word() { Ok(self.take(self.span(1, continues_word))) } else { Err(self.expected(what)) }
    }

    /// A name such as `%x` or `#loc1`, with its sigil.
    pub fn prefixed(&mut self, sigil: u8, what: &str) -> Located<&'a str> {
        let length = if self.peek() == sigil { self.span(1, |byte| continues_word(byte) || byte == b'-') } else { 0 };
        if length > 1 { Ok(self.take(length)) } else { Err(self.expected(what)) }
    }

    /// A decimal number without a sign.
    pub fn size(&mut self) -> Located<usize> {
        let start = *self;
        match self.take(self.span(0, |byte| byte.is_ascii_digit())) {
            "" => Err(start.expected("a number")),
            digits => digits.parse().map_err(|_| start.fault(invalid!("the number overflows"))),
        }
    }

    /// The text of a decimal or hexadecimal number, with any sign, fraction and exponent.
    pub fn number(&mut self) -> Located<&'a str> {
        let rest = self.rest();
        let sign = usize::from(self.peek() == b'-');
        let digits = |from| self.span(from, |byte| byte.is_ascii_digit());
        if rest[sign..].starts_with(b"0x") {
            return Ok(self.take(self.span(sign + 2, |byte| byte.is_ascii_hexdigit())));
        }
        let mut end = digits(sign);
        if end == sign {
            return Err(self.expected("a number"));
        }
        if rest.get(end) == Some(&b'.') {
            end = digits(end + 1);
        }
        match rest[end..] {
            [b'e' | b'E', b'0'..=b'9', ..] | [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => end = digits(end + 2),
            _ => {}
        }
        Ok(self.take(end))
    }

    /// What stands between quotes, with its escapes as written.
    pub fn raw_string(&mut self) -> Located<&'a str> {
        if self.peek() != b'"' {
            return Err(self.expected("a string"));
        }
        let mut end = 1;
        loop {
            let rest = &self.rest()[end..];
            end += memchr::memchr3(b'"', b'\\', b'\n', rest).unwrap_or(rest.len());
            match self.rest()[end..] {
                [b'"', ..] => return Ok(&self.take(end + 1)[1..end]),
                [b'\\', escaped, ..] if escaped != b'\n' => end += 2,
                _ => return Err(self.fault(invalid!("the string has no closing quote"))),
            }
        }
    }

    pub fn string(&mut self) -> Located<Vec<u8>> {
        let start = *self;
        unescape(self.raw_string()?.as_bytes()).ok_or_else(|| start.fault(invalid!("the string has an unknown escape")))
    }

    /// A bare identifier or a string.
    pub fn name(&mut self, what: &str) -> Located<Cow<'a, str>> {
        if self.peek() != b'"' {
            return self.word(what).map(Cow::Borrowed);
        }
        let start = *self;
        String::from_utf8(self.string()?).map(Cow::Owned).map_err(|_| start.fault(invalid!("the name is not UTF-8")))
    }

    /// `@name`, without the `@`.
    pub fn symbol(&mut self) -> Located<String> {
        self.expect("@")?;
        Ok(self.name("a symbol")?.into_owned())
    }

    /// Moves from an opening bracket of any kind past the one that closes it.
    pub fn skip_group(&mut self) -> Located<()> {
        let start = *self;
        let mut closers = Vec::new();
        loop {
            match self.peek() {
                b'(' => closers.push(b')'),
                opener @ (b'[' | b'{' | b'<') => closers.push(opener + 2),
                _ if closers.is_empty() => return Err(self.expected("an opening bracket")),
                _ if self.at_end() => return Err(start.fault(invalid!("this bracket is never closed"))),
                b'"' => {
                    self.raw_string()?;
                    continue;
                }
                b'-' if self.eat("->") => continue,
                closer @ (b')' | b']' | b'}' | b'>') if closers.last() != Some(&closer) => {
                    return Err(self.fault(invalid!("this bracket does not match the last one opened")));
                }
                b')' | b']' | b'}' | b'>' => drop(closers.pop()),
                _ => {
                    self.advance(self.span(1, |byte| continues_word(byte) || !byte.is_ascii()));
                    continue;
                }
            }
            self.advance(1);
            if closers.is_empty() {
                return Ok(());
            }
        }
    }

    /// The text of such a group.
    pub fn group(&mut self) -> Located<&'a str> {
        let start = *self;
        self.skip_group().map(|()| self.since(&start))
    }

    /// Moves over `loc(…)`, if that is next.
    pub fn skip_location(&mut self) -> Located<()> {
        if self.peek() == b'l' && self.eat_word("loc") { self.skip_group() } else { Ok(()) }
    }

    /// Moves to the next byte outside comments that is one of `stops`, or to the end.
    pub fn skip_to(&mut self, stops: [u8; 2]) {
        while !self.at_end() && !stops.contains(&self.peek()) {
            self.advance(self.span(1, |byte| !stops.contains(&byte) && byte != b'\n' && byte != b'/'));
        }
    }

    /// The place, without a file name.
    pub fn location(&self) -> Location {
        Location { line: self.line, column: (self.offset - self.line_start) as u32 + 1, ..Location::default() }
    }

    #[cold]
    pub fn fault(&self, error: Error) -> Box<Fault> {
        Fault::new(error, &self.location())
    }

    #[cold]
    fn expected_token(&self, token: &str) -> Box<Fault> {
        self.expected(&format!("`{token}`"))
    }

    #[cold]
    pub fn expected(&self, what: &str) -> Box<Fault> {
        if self.at_end() {
            return self.fault(invalid!("expected {what}, but the program ends"));
        }
        let length = if b"%@#!^".contains(&self.peek()) || continues_word(self.peek()) {
            self.span(1, continues_word)
        } else {
            0
        };
        let found: String = self.text[self.offset..].chars().take(length.clamp(1, 40)).collect();
        let found = if found == "\"" { "a string".to_owned() } else { format!("`{}`", found.escape_debug()) };
        self.fault(invalid!("expected {what}, but found {found}"))
    }
}

fn unescape(mut raw: &[u8]) -> Option<Vec<u8>> {
    let mut bytes = Vec::with_capacity(raw.len());
    loop {
        let (byte, length) = match *raw {
            [] => return Some(bytes),
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', byte @ (b'"' | b'\\'), ..] => (byte, 2),
            [b'\\', high, low, ..] => ((char::from(high).to_digit(16)? << 4 | char::from(low).to_digit(16)?) as u8, 3),
            [b'\\', ..] => return None,
            [byte, ..] => (byte, 1),
        };
        bytes.push(byte);
        raw = &raw[length..];
    }
}
