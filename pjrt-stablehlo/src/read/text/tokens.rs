//! A quick scan for the words, strings and symbols of a text, which makes no sense of them and never fails.

#[derive(Clone, Copy)]
pub(super) enum Token<'a> {
    Word(&'a [u8]),
    /// Without its quotes.
    String(&'a [u8]),
    /// Without its `@` and any quotes.
    Symbol(&'a [u8]),
}

#[derive(Clone, Copy, PartialEq)]
enum Class {
    Skipped,
    Letter,
    /// Continues a word, but does not start one.
    Digit,
    /// Starts a string, a comment, or a name that is not a word.
    Sigil,
}

static CLASSES: [Class; 256] = {
    let (mut classes, mut byte) = ([Class::Skipped; 256], 0);
    while byte < classes.len() {
        classes[byte] = match byte as u8 {
            b'a'..=b'z' | b'A'..=b'Z' | b'_' => Class::Letter,
            b'0'..=b'9' | b'.' | b'$' => Class::Digit,
            b'%' | b'#' | b'!' | b'^' | b'"' | b'@' | b'/' => Class::Sigil,
            _ => Class::Skipped,
        };
        byte += 1;
    }
    classes
};

pub(super) struct Tokens<'a> {
    text: &'a [u8],
    offset: usize,
}

impl<'a> Tokens<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Self { text, offset: 0 }
    }

    /// The next two bytes that are not space, with 0 for the end.
    #[inline]
    pub fn peek(&self) -> [u8; 2] {
        let first = self.end_of(self.offset, |byte| byte.is_ascii_whitespace());
        [self.byte(first), self.byte(self.end_of(first + 1, |byte| byte.is_ascii_whitespace()))]
    }

    #[inline]
    fn byte(&self, offset: usize) -> u8 {
        if offset < self.text.len() { self.text[offset] } else { 0 }
    }

    #[inline]
    fn end_of(&self, mut offset: usize, matches: impl Fn(u8) -> bool) -> usize {
        while offset < self.text.len() && matches(self.text[offset]) {
            offset += 1;
        }
        offset
    }

    #[inline]
    fn word(&mut self, start: usize) -> &'a [u8] {
        self.offset = self.end_of(start, |byte| matches!(CLASSES[usize::from(byte)], Class::Letter | Class::Digit));
        &self.text[start..self.offset]
    }

    /// `start` follows the opening quote.
    fn string(&mut self, start: usize) -> &'a [u8] {
        let mut end = start;
        loop {
            let rest = &self.text[end..];
            end += memchr::memchr2(b'"', b'\\', rest).unwrap_or(rest.len());
            if self.byte(end) != b'\\' {
                self.offset = end + 1;
                return &self.text[start..end];
            }
            end = self.text.len().min(end + 2);
        }
    }
}

impl<'a> Iterator for Tokens<'a> {
    /// With its offset.
    type Item = (usize, Token<'a>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let start =
                self.end_of(self.offset, |byte| matches!(CLASSES[usize::from(byte)], Class::Skipped | Class::Digit));
            let byte = *self.text.get(start)?;
            match (byte, self.byte(start + 1)) {
                (b'"', _) => return Some((start, Token::String(self.string(start + 1)))),
                (b'@', b'"') => return Some((start, Token::Symbol(self.string(start + 2)))),
                (b'@', _) => return Some((start, Token::Symbol(self.word(start + 1)))),
                (b'/', b'/') => self.offset = self.end_of(start, |byte| byte != b'\n' && byte != b'\r'),
                _ if CLASSES[usize::from(byte)] == Class::Letter => {
                    return Some((start, Token::Word(self.word(start))));
                }
                _ => _ = self.word(start + 1),
            }
        }
    }
}
