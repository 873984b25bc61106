//! The names that JAX writes into a module for its parameters and results, such as `params['blocks'][10].w`.

/// The argument's name and then each key, if the text has that form.
pub(super) fn parse(text: &str) -> Option<Vec<String>> {
    let mut keys = Vec::new();
    let (root, mut rest) = split_word(text);
    keys.push(root.to_owned());
    while !rest.is_empty() {
        let key;
        if let Some(attribute) = rest.strip_prefix('.') {
            let (word, after) = split_word(attribute);
            key = word.to_owned();
            rest = after;
        } else {
            let inside = rest.strip_prefix('[')?;
            (key, rest) = match inside.chars().next()? {
                quote @ ('\'' | '"') => quoted(&inside[1..], quote)?,
                _ => {
                    let (index, after) = inside.split_once(']')?;
                    // The child of a node that has no keys of its own.
                    let position = index.strip_prefix("<flat index ").and_then(|index| index.strip_suffix('>'));
                    (position.unwrap_or(index).to_owned(), after)
                }
            };
        }
        keys.push(key);
    }
    Some(keys)
}

fn split_word(text: &str) -> (&str, &str) {
    text.split_at(text.find(['.', '[']).unwrap_or(text.len()))
}

/// The rest of a Python string that `quote` opened, and what follows the bracket after it.
fn quoted(text: &str, quote: char) -> Option<(String, &str)> {
    let mut key = String::new();
    let mut letters = text.chars();
    loop {
        match letters.next()? {
            '\\' => key.push(letters.next().filter(|escaped| matches!(escaped, '\\' | '\'' | '"'))?),
            letter if letter == quote => return Some((key, letters.as_str().strip_prefix(']')?)),
            letter => key.push(letter),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn every_kind_of_key() {
        let keys = parse(r#"p['a.b]'][10].w["it's"][<flat index 2>]['\\']"#).unwrap();
        assert_eq!(keys, ["p", "a.b]", "10", "w", "it's", "2", "\\"]);
        assert_eq!(parse("x").unwrap(), ["x"]);
        assert_eq!(parse("p['open"), None);
    }
}
