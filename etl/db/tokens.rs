//! Cuts SQL of either dialect into tokens, so that nothing inside quotes or comments is taken for syntax.

use std::ops::Range;

pub enum Token<'a> {
    Blank,
    Word(&'a str),
    Parameter(&'a str),
    Semicolon,
    Other,
}

/// Where each item of the first list in parentheses lies, as the columns of a `CREATE TABLE` do.
pub fn first_list(sql: &str) -> Result<Vec<Range<usize>>, String> {
    let (mut items, mut depth, mut start, mut at) = (Vec::new(), 0, 0, 0);
    while at < sql.len() {
        let end = at + next_token(sql, at)?.1;
        match (&sql[at..end], depth) {
            ("(", 0) => (depth, start) = (1, end),
            ("(", _) => depth += 1,
            (",", 1) => items.push(std::mem::replace(&mut start, end)..at),
            (")", 1) => {
                items.push(start..at);
                break;
            }
            (")", _) => depth -= 1,
            _ => {}
        }
        at = end;
    }
    Ok(items)
}

/// The tokens of `sql` as they are written, in lower case, without spaces and comments.
pub fn words(sql: &str) -> Vec<String> {
    let (mut words, mut at) = (Vec::new(), 0);
    while at < sql.len()
        && let Ok((token, length)) = next_token(sql, at)
    {
        if !matches!(token, Token::Blank) {
            words.push(sql[at..at + length].to_lowercase());
        }
        at += length;
    }
    words
}

fn is_word_part(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

fn word_length(text: &str) -> usize {
    text.find(|character| !is_word_part(character)).unwrap_or(text.len())
}

/// The token that starts at `at`, and its length in bytes.
pub fn next_token(source: &str, at: usize) -> Result<(Token<'_>, usize), String> {
    let rest = &source[at..];
    let length_through = |start: usize, closer: &str| {
        let end =
            rest[start..].find(closer).ok_or_else(|| format!("{} is never closed; add {closer}", &rest[..start]))?;
        Ok::<_, String>(start + end + closer.len())
    };
    let first = rest.chars().next().unwrap_or_default();
    let after = &rest[first.len_utf8()..];
    let follows_value = source[..at].ends_with(|last: char| is_word_part(last) || last == ']' || last == ')');
    Ok(match first {
        ';' => (Token::Semicolon, 1),
        '(' | ')' => (Token::Word(&rest[..1]), 1),
        '-' if after.starts_with('-') => (Token::Blank, rest.find('\n').unwrap_or(rest.len())),
        '/' if after.starts_with('*') => (Token::Blank, length_through(2, "*/")?),
        // `'it''s'` is read as two strings in a row, which covers the same text.
        '\'' | '"' | '`' => (Token::Other, length_through(1, &rest[..1])?),
        'e' | 'E' if after.starts_with('\'') => (Token::Other, escape_string_length(rest)?),
        '$' if !follows_value && after[word_length(after)..].starts_with('$') => {
            let tag = &rest[..word_length(after) + 2];
            (Token::Other, length_through(tag.len(), tag)?)
        }
        '$' if !follows_value && word_length(after) > 0 => {
            return Err(format!("{} has no value; name a run's value like :run_date", &rest[..=word_length(after)]));
        }
        ':' if after.starts_with(':') => (Token::Other, 2),
        // After a value, a colon is an array slice.
        ':' if !follows_value && after.starts_with(char::is_alphabetic) => {
            (Token::Parameter(&after[..word_length(after)]), word_length(after) + 1)
        }
        _ if is_word_part(first) => (Token::Word(&rest[..word_length(rest)]), word_length(rest)),
        _ if first.is_whitespace() => (Token::Blank, first.len_utf8()),
        _ => (Token::Other, first.len_utf8()),
    })
}

/// The length of PostgreSQL's `E'…'`, where a backslash escapes a quote.
fn escape_string_length(text: &str) -> Result<usize, String> {
    let mut bytes = text.bytes().enumerate().skip(2).peekable();
    while let Some((at, byte)) = bytes.next() {
        match byte {
            b'\\' => drop(bytes.next()),
            b'\'' if bytes.next_if(|(_, next)| *next == b'\'').is_none() => return Ok(at + 1),
            _ => {}
        }
    }
    Err("E' is never closed; add '".to_owned())
}
