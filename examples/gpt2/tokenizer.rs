//! GPT-2's byte-pair encoding.

use std::collections::HashMap;
use std::path::Path;

use unicode_properties::{GeneralCategoryGroup, UnicodeGeneralCategory};

use crate::Result;
use crate::files::{about, read_json};

pub struct Tokenizer {
    ids: HashMap<Vec<u8>, i32>,
    texts: HashMap<i32, Vec<u8>>,
    /// The pairs that merge, the lowest rank first.
    ranks: HashMap<(Vec<u8>, Vec<u8>), usize>,
}

impl Tokenizer {
    pub fn load(folder: &Path) -> Result<Self> {
        // The files spell a printable byte as its own code point, and number the others from 256.
        let (printable, others): (Vec<u8>, Vec<u8>) =
            (0..=255).partition(|byte| matches!(byte, 33..=126 | 161..=172 | 174..));
        let byte_of: HashMap<u32, u8> =
            printable.into_iter().map(|b| (b.into(), b)).chain((256..).zip(others)).collect();
        let bytes = |spelt: &str| -> Vec<u8> { spelt.chars().flat_map(|c| byte_of.get(&c.into()).copied()).collect() };

        let vocabulary: HashMap<String, i32> = read_json(&folder.join("vocab.json"))?;
        let path = folder.join("merges.txt");
        let merges = std::fs::read_to_string(&path).map_err(about(&path))?;
        let pairs = merges.lines().filter(|line| !line.starts_with("#version")).flat_map(|line| line.split_once(' '));
        Ok(Self {
            ids: vocabulary.iter().map(|(spelt, &id)| (bytes(spelt), id)).collect(),
            texts: vocabulary.iter().map(|(spelt, &id)| (id, bytes(spelt))).collect(),
            ranks: pairs.map(|(left, right)| (bytes(left), bytes(right))).zip(0..).collect(),
        })
    }

    pub fn encode(&self, text: &str) -> Result<Vec<i32>> {
        let id =
            |piece: Vec<u8>| self.ids.get(&piece).copied().ok_or_else(|| format!("no token spells {piece:?}").into());
        words(text).flat_map(|word| self.merge(word)).map(id).collect()
    }

    pub fn decode(&self, id: i32) -> &[u8] {
        self.texts.get(&id).map_or(&[], Vec::as_slice)
    }

    fn merge(&self, word: &str) -> Vec<Vec<u8>> {
        let mut pieces: Vec<Vec<u8>> = word.bytes().map(|byte| vec![byte]).collect();
        let rank = |(at, pair): (usize, &[Vec<u8>])| Some((self.ranks.get(&(pair[0].clone(), pair[1].clone()))?, at));
        while let Some((_, at)) = pieces.windows(2).enumerate().filter_map(rank).min() {
            let right = pieces.remove(at + 1);
            pieces[at].extend(right);
        }
        pieces
    }
}

/// Splits into contractions, runs of one class of character with a space before them, and other white space.
fn words(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let word;
        (word, text) = text.split_at(word_length(text)?);
        Some(word)
    })
}

fn word_length(text: &str) -> Option<usize> {
    if let Some(contraction) = ["'s", "'t", "'re", "'ve", "'m", "'ll", "'d"].into_iter().find(|c| text.starts_with(c)) {
        return Some(contraction.len());
    }
    let class = |c: char| {
        let group = c.general_category_group();
        (c.is_whitespace(), group == GeneralCategoryGroup::Letter, group == GeneralCategoryGroup::Number)
    };
    let body = text.strip_prefix(' ').filter(|rest| rest.starts_with(|c: char| !c.is_whitespace())).unwrap_or(text);
    let first = body.chars().next()?;
    let end = text.len() - body.trim_start_matches(|c| class(c) == class(first)).len();
    // White space leaves its last character to go with what follows.
    let last = text[..end].char_indices().next_back()?.0;
    Some(if first.is_whitespace() && end < text.len() && last > 0 { last } else { end })
}

#[test]
fn text_splits_into_words() {
    let split: Vec<&str> = words("We'll  pay £42,\n\nnaïve 'x'  ").collect();
    assert_eq!(split, ["We", "'ll", " ", " pay", " £", "42", ",", "\n", "\n", "naïve", " '", "x", "'", "  "]);
}
