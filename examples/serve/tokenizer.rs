//! BERT's WordPiece, for a vocabulary without capitals or accents.

use std::collections::HashMap;

use unicode_normalization::UnicodeNormalization;
use unicode_properties::{GeneralCategory, GeneralCategoryGroup, UnicodeGeneralCategory};

/// A longer word is one unknown token.
const MOST_WORD_LETTERS: usize = 100;

pub struct Tokenizer {
    /// The pieces that start a word.
    starts: HashMap<String, i32>,
    /// The pieces that continue one, without their `##`.
    continuations: HashMap<String, i32>,
    longest_piece: usize,
    first: i32,
    last: i32,
    unknown: i32,
}

impl Tokenizer {
    /// From the text of `vocab.txt`, which has one piece on each line.
    pub fn new(vocabulary: &str) -> Result<Self, String> {
        let mut starts = HashMap::with_capacity(vocabulary.lines().count());
        let mut continuations = HashMap::new();
        for (id, piece) in (0..).zip(vocabulary.lines()) {
            match piece.strip_prefix("##") {
                Some(rest) => continuations.insert(rest.to_owned(), id),
                None => starts.insert(piece.to_owned(), id),
            };
        }
        let special = |name: &str| starts.get(name).copied().ok_or_else(|| format!("the vocabulary has no {name}"));
        Ok(Self {
            first: special("[CLS]")?,
            last: special("[SEP]")?,
            unknown: special("[UNK]")?,
            longest_piece: vocabulary.lines().map(str::len).max().unwrap_or(0),
            starts,
            continuations,
        })
    }

    /// At most `most_tokens` ids, with the two that mark the ends. The rest of a longer text is ignored.
    pub fn encode(&self, text: &str, most_tokens: usize) -> Vec<i32> {
        let mut ids = vec![self.first];
        let mut word = String::new();
        for letter in text.nfd().filter(|&letter| !is_ignored(letter)).flat_map(char::to_lowercase) {
            if ids.len() >= most_tokens {
                break;
            }
            let stands_alone = is_punctuation(letter) || is_ideograph(letter);
            if stands_alone || letter.is_whitespace() {
                self.finish_word(&mut word, &mut ids);
            }
            if !letter.is_whitespace() {
                word.push(letter);
            }
            if stands_alone {
                self.finish_word(&mut word, &mut ids);
            }
        }
        self.finish_word(&mut word, &mut ids);
        ids.truncate(most_tokens - 1);
        ids.push(self.last);
        ids
    }

    fn finish_word(&self, word: &mut String, ids: &mut Vec<i32>) {
        ids.extend(self.pieces(word).unwrap_or_else(|| vec![self.unknown]));
        word.clear();
    }

    /// Takes the longest piece each time.
    fn pieces(&self, word: &str) -> Option<Vec<i32>> {
        if word.chars().nth(MOST_WORD_LETTERS).is_some() {
            return None;
        }
        let mut ids = Vec::new();
        let mut rest = word;
        while !rest.is_empty() {
            let pieces = if ids.is_empty() { &self.starts } else { &self.continuations };
            let mut ends = (1..=rest.len().min(self.longest_piece)).rev();
            let (end, id) = ends.find_map(|end| Some((end, *pieces.get(rest.get(..end)?)?)))?;
            ids.push(id);
            rest = &rest[end..];
        }
        Some(ids)
    }
}

/// Control characters, and the accents that decomposing has split off.
fn is_ignored(letter: char) -> bool {
    if letter.is_ascii() {
        return letter.is_ascii_control() && !matches!(letter, '\t' | '\n' | '\r');
    }
    letter == char::REPLACEMENT_CHARACTER
        || letter.general_category_group() == GeneralCategoryGroup::Other
        || letter.general_category() == GeneralCategory::NonspacingMark
}

fn is_punctuation(letter: char) -> bool {
    if letter.is_ascii() {
        return letter.is_ascii_punctuation();
    }
    letter.general_category_group() == GeneralCategoryGroup::Punctuation
}

/// The CJK ideographs, which are written without spaces.
fn is_ideograph(letter: char) -> bool {
    matches!(
        u32::from(letter),
        0x3400..=0x4dbf | 0x4e00..=0x9fff | 0xf900..=0xfaff | 0x20000..=0x2a6df | 0x2a700..=0x2ceaf | 0x2f800..=0x2fa1f
    )
}

#[cfg(test)]
mod tests {
    use super::Tokenizer;

    #[test]
    fn words_are_split_folded_and_cut_short() {
        let tokenizer = Tokenizer::new("[UNK]\n[CLS]\n[SEP]\nca\ncafe\n##s\n,\n日").unwrap();
        assert_eq!(tokenizer.encode(" CAFÉS,ca\u{200b}s\t日日 cab", 99), [1, 4, 5, 6, 3, 5, 7, 7, 0, 2]);
        assert_eq!(tokenizer.encode("cafes cafes", 5), [1, 4, 5, 4, 2]);
        assert_eq!(tokenizer.encode("", 5), [1, 2]);
    }
}
