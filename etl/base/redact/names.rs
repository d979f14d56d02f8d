//! Tells a secret from a setting, by its name and the look of its value.

/// Masking shorter values would garble every line.
pub const MIN_SECRET_BYTES: usize = 5;
/// A shorter value of a parameter like `sort_key` is more likely a word than a secret.
pub const SHORTEST_PARAMETER: usize = 12;
/// No word or number has this many letters and digits in a row, of both kinds.
const RANDOM_RUN: usize = 16;

const SWITCHES: [&str; 8] = ["true", "false", "none", "null", "enabled", "disabled", "required", "optional"];
/// As in `USE_AUTH` and `MAX_KEYS`.
const SETTING_FIRST_WORDS: &str = "ALLOW DISABLE ENABLE MAX MIN NUM REQUIRE SKIP USE";
/// As in `TOKEN_TTL`: the value is about the secret.
const SETTING_LAST_WORDS: &str = "AGE ALGORITHM AUDIENCE BACKEND COLUMN COLUMNS COUNT DAYS DISABLED DOMAIN EMAIL ENABLED \
    ENDPOINT EXPIRATION EXPIRES EXPIRY FIELD FORMAT HEADER HOST HOURS INTERVAL ISSUER LENGTH LIFETIME LIMIT LOGIN MECHANISM \
    METHOD MINUTES MODE MS NAME POLICY PORT PREFIX PROVIDER REALM REGION REQUIRED SCHEME SCOPE SCOPES SECONDS SERVER SIZE \
    SOURCE STRATEGY SYMBOL TIMEOUT TTL TYPE URI URL USER USERNAME VERSION";
/// As in `SORT_KEY`: a key that opens nothing.
const DATA_KEYS: &str = "BLOB CACHE CURSOR DEDUP FILE FOREIGN GROUP HASH JOIN MERGE OBJECT PARTITION PRIMARY PROJECT ROUTING S3 \
    SHARD SORT SPACE UNIQUE";
/// Ordinary words that end as `APIKEY` does.
const NOT_KEYS: &str = "DONKEY HOCKEY HOTKEY JOCKEY MONKEY TURKEY TURNKEY WHISKEY";

/// Whether a variable, header or parameter is named like a key. [`is_secret`] has the last word.
///
/// What loads have stored depends on this list; see `identity.rs`.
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

/// Whether `value` is a secret as a whole: it is named like one, and is no mere setting.
pub fn is_secret(name: &str, value: &str) -> bool {
    // `API_TOKENS` is a list of them, and `MAX_TOKENS` a number.
    let is_list =
        name.strip_suffix(['S', 's']).is_some_and(is_secret_name) && !is_secret_name(name) && could_be_key(value);
    is_list || (is_secret_name(name) && !is_setting(&name.to_ascii_uppercase(), value.trim()))
}

fn is_setting(name: &str, value: &str) -> bool {
    if SWITCHES.iter().any(|switch| value.eq_ignore_ascii_case(switch)) {
        return true;
    }
    let is_in = |list: &str, word: &str| list.split(' ').any(|listed| listed == word);
    let words: Vec<&str> = name.split(['_', '-']).collect();
    let is_plain_words = value.chars().all(|c| c.is_ascii_alphabetic() || "_,./ ".contains(c));
    let is_amount = value.parse::<f64>().is_ok() || humantime::parse_duration(value).is_ok();
    match words[..] {
        // Whoever has such an address can use it.
        [.., "WEBHOOK" | "SECRET", "URL" | "URI" | "ENDPOINT"] => false,
        [.., "URL" | "URI" | "ENDPOINT"] => true,
        _ if looks_random(value) => false,
        // Not just a name, but `Basic …` or `user:password`.
        [.., "HEADER" | "LOGIN" | "USER"] if value.contains([' ', ':', '=']) => false,
        [.., last] if is_in(SETTING_LAST_WORDS, last) => true,
        [first, ..] if is_in(SETTING_FIRST_WORDS, first) && is_amount => true,
        _ if words.iter().all(|word| is_in(NOT_KEYS, word) || !is_secret_name(word)) && !name.ends_with("_PWD") => true,
        [.., kind, "KEY" | "KEYS"] if is_in(DATA_KEYS, kind) => is_plain_words,
        // As in `TOKEN_REFRESH_AFTER=86400`. A password may well be a number, and a token is no short one.
        [.., last] => is_amount && value.len() < SHORTEST_PARAMETER && !is_password_name(name) && !is_secret_name(last),
        [] => false,
    }
}

/// Whether the name is that of something which a person may have chosen, so that it can look like any word.
pub fn is_password_name(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    ["PASS", "PW", "SECRET"].iter().any(|word| name.contains(word))
}

/// Whether `text`, which its place or name makes suspect, is too long and too mixed for a word or a number.
pub fn could_be_key(text: &str) -> bool {
    text.len() >= SHORTEST_PARAMETER
        && text.contains(|c: char| c.is_ascii_digit())
        && text.contains(char::is_alphabetic)
}

/// Whether `text` has a stretch that a machine made up, as a token has.
pub fn looks_random(text: &str) -> bool {
    text.as_bytes().split(|byte| !byte.is_ascii_alphanumeric()).any(|run| {
        run.len() >= RANDOM_RUN && run.iter().any(u8::is_ascii_digit) && run.iter().any(u8::is_ascii_alphabetic)
    })
}
