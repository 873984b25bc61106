//! Finding the name that was probably meant.

/// Comparing two names takes time in the product of their lengths.
const LONGEST_COMPARED: usize = 256;

/// The candidate that is the fewest edits away. One that differs only by a prefix counts as nearest of all.
pub(crate) fn nearest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let end = |text: &'_ str| text[text.ceil_char_boundary(text.len().saturating_sub(LONGEST_COMPARED))..].to_owned();
    let has_prefix = |long: &str, short: &str| long.strip_suffix(short).is_some_and(|rest| rest.ends_with(['.', '/']));
    candidates.into_iter().min_by_key(|&candidate| {
        let differs_by_prefix = has_prefix(name, candidate) || has_prefix(candidate, name);
        (!differs_by_prefix, strsim::levenshtein(&end(name), &end(candidate)))
    })
}

/// The end of a message, such as "; the nearest name is `b`", if there is a candidate.
pub(crate) fn hint<'a>(name: &str, place: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    nearest(name, candidates).map_or_else(String::new, |nearest| format!("; the nearest name {place} is `{nearest}`"))
}
