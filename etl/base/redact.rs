//! Keeps secrets out of logs, the ledger and messages.
//!
//! A secret is a value that was registered, or the password in any URL. Text is scrubbed before it
//! is cut, because half a secret can no longer be recognised.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::{PoisonError, RwLock};

use super::template::percent_encode;

const MASK: &str = "***";
/// Masking shorter values, such as `1` or `true`, would garble every line.
const MIN_SECRET_BYTES: usize = 5;
/// A shorter value of a parameter like `sort_key` is more likely a word than a secret.
pub const SHORTEST_PARAMETER: usize = 12;
/// How far past a cut a secret that starts before it is still recognised.
pub const LOOKAHEAD_BYTES: usize = 4096;

static SECRETS: RwLock<Vec<String>> = RwLock::new(Vec::new());

/// Marks a value as secret, also as it is spelled in a URL or in JSON.
pub fn register(secret: &str) {
    let mut secrets = SECRETS.write().unwrap_or_else(PoisonError::into_inner);
    // Output is scrubbed a line at a time, so each line of a secret must be recognised on its own.
    for line in secret.lines().map(str::trim) {
        let json = serde_json::Value::from(line).to_string();
        for spelling in [line, &percent_encode(line), &json[1..json.len() - 1]] {
            if line.len() >= MIN_SECRET_BYTES && !secrets.iter().any(|known| known == spelling) {
                secrets.push(spelling.to_owned());
            }
        }
    }
}

/// Marks the passwords of the URLs in `text` as secret wherever else they show up.
pub fn register_url_passwords(text: &str) {
    for password in url_passwords(text).map(|span| &text[span]) {
        let decoded = percent_encoding::percent_decode_str(password).decode_utf8_lossy();
        // A short value of a parameter such as `sort_key=name` is likely an ordinary word.
        let is_word = text.contains(&format!("={password}"))
            && !text.contains(&format!("password={password}"))
            && password.len() < SHORTEST_PARAMETER;
        // So is a password that the text repeats, as in `postgres://postgres:postgres@…`.
        let is_repeated = text.matches(password).count() != 1;
        if !is_word && !is_repeated {
            register(password);
            register(&decoded);
        }
    }
}

/// Registers the values of variables named like keys, and passwords in the others.
pub fn register_environment() {
    for (name, value) in std::env::vars_os() {
        let value = value.to_string_lossy();
        if is_secret_name(&name.to_string_lossy()) {
            register(&value);
        }
        register_url_passwords(&value);
        // A connection string that is no URL, as in `host=db password=…`.
        let pairs = value.split([' ', ';']).filter_map(|pair| pair.split_once('='));
        pairs
            .filter(|(name, _)| ["password", "pwd"].contains(&name.to_lowercase().as_str()))
            .for_each(|(_, password)| register(password.trim_matches('\'')));
    }
}

/// Whether a variable, header or parameter is named like a key.
pub fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let words: Vec<&str> = name.split(['_', '-']).collect();
    let names_a_place = matches!(words.last(), Some(&("FILE" | "PATH" | "DIR" | "SOCK")));
    let secret_word = |word: &&str| {
        let endings = ["KEY", "KEYS", "TOKEN", "SECRET", "PASSWORD", "PASSWD", "PASSPHRASE"];
        let whole = ["PASS", "AUTH", "AUTHORIZATION", "COOKIE", "CREDENTIAL", "CREDENTIALS", "PAT", "PW", "WEBHOOK"];
        endings.iter().any(|ending| word.ends_with(ending)) || whole.contains(word)
    };
    !names_a_place && (words.iter().any(secret_word) || name.ends_with("_PWD"))
}

pub fn scrub(text: &str) -> Cow<'_, str> {
    scrub_start(text, text.len())
}

/// The first `limit` bytes of `text`, scrubbed. A secret that crosses the limit is masked too.
pub fn scrub_start(text: &str, limit: usize) -> Cow<'_, str> {
    let limit = text.floor_char_boundary(limit);
    let mut spans: Vec<Range<usize>> = url_passwords(text).collect();
    for secret in SECRETS.read().unwrap_or_else(PoisonError::into_inner).iter() {
        if text.contains(secret.as_str()) {
            spans.extend(text.match_indices(secret.as_str()).map(|(at, found)| at..at + found.len()));
        }
    }
    if spans.is_empty() {
        return Cow::Borrowed(&text[..limit]);
    }
    spans.sort_by_key(|span| span.start);
    let mut clean = String::new();
    let mut copied = 0;
    for span in spans.into_iter().take_while(|span| span.start < limit) {
        if span.start >= copied {
            clean.push_str(&text[copied..span.start]);
            clean.push_str(MASK);
        }
        copied = copied.max(span.end);
    }
    clean.push_str(&text[copied.min(limit)..limit]);
    Cow::Owned(clean)
}

/// `text`, scrubbed and then cut to about `limit` bytes, saying how much is left out.
pub fn excerpt(text: &str, limit: usize) -> String {
    let start = scrub_start(text, limit);
    match text[text.floor_char_boundary(limit)..].chars().count() {
        0 => start.into_owned(),
        cut => format!("{start}… ({cut} more characters)"),
    }
}

/// Where the URLs in `text` have a password, or the value of a parameter that is named like a key.
fn url_passwords(text: &str) -> impl Iterator<Item = Range<usize>> {
    memchr::memmem::find_iter(text.as_bytes(), "://").flat_map(|scheme_end| {
        let start = scheme_end + 3;
        let url = text[start..].split([' ', '\n', '\t', '"']).next().unwrap_or_default();
        let url = url.split("://").next().unwrap_or_default();
        let spans = password_in_authority(url).into_iter().chain(secrets_in_query(url));
        // `{{ env.PASSWORD }}` only names a secret, so it stays readable.
        let spans = spans.filter(move |span| !span.is_empty() && !url[span.clone()].starts_with("{{"));
        spans.map(move |span| start + span.start..start + span.end)
    })
}

/// `url` starts after its `://`.
fn password_in_authority(url: &str) -> Option<Range<usize>> {
    let end = url.split('/').next()?.rfind('@')?;
    Some(url[..end].find(':')? + 1..end)
}

fn secrets_in_query(url: &str) -> impl Iterator<Item = Range<usize>> {
    let mut next_pair = url.find('?').map_or(url.len(), |mark| mark + 1);
    url[next_pair..].split('&').filter_map(move |pair| {
        let pair_start = next_pair;
        next_pair += pair.len() + 1;
        let (name, value) = pair.split_once('=')?;
        // In a sentence, a URL may have punctuation right after it.
        let value = value.trim_end_matches([')', '\'', ',', '>']);
        let start = pair_start + name.len() + 1;
        is_secret_name(name).then(|| start..start + value.len())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_masked_in_each_spelling_and_across_a_cut() {
        register("hunter/two\"2");
        assert_eq!(scrub(r#"a hunter/two"2 b hunter%2Ftwo%222 c hunter/two\"2"#), "a *** b *** c ***");
        assert_eq!(excerpt("key hunter/two\"2 end", 8), "key ***… (12 more characters)");
    }

    #[test]
    fn a_password_in_any_url_is_masked() {
        assert_eq!(scrub("to postgres://ana:p@ss@db:5432/x"), "to postgres://ana:***@db:5432/x");
        assert_eq!(scrub("postgres://db/x?password=abc&a=1"), "postgres://db/x?password=***&a=1");
        assert_eq!(scrub("(https://h/v1?a=1&apikey=abc)"), "(https://h/v1?a=1&apikey=***)");
        assert_eq!(scrub("http://db:5432/a@b"), "http://db:5432/a@b");
    }

    #[test]
    fn variables_are_secret_by_name() {
        for name in ["API_KEY", "APIKEY", "PGPASSWORD", "APCA_API_KEY_ID", "db_pass", "MYSQL_PWD"] {
            assert!(is_secret_name(name), "{name}");
        }
        for name in ["PWD", "PATH", "KEYBOARD", "TELEGRAM_BOT_TOKEN_FILE", "SSH_AUTH_SOCK"] {
            assert!(!is_secret_name(name), "{name}");
        }
    }
}
