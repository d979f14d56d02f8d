//! Keeps secrets out of logs, the ledger and messages.
//!
//! A secret is *known* if it was registered or found in a variable, and is otherwise told by its *shape*
//! in the text. [`scrub`] masks both, in any spelling. Rows that are shown to the user get only the
//! cautious [`scrub_data`], and what etld stores or exports for the user is never masked at all.
//! Text is scrubbed before it is cut, because half a secret can no longer be recognised.

pub mod identity;
mod names;
mod shapes;
mod spans;
mod spellings;
#[cfg(test)]
mod tests;
mod urls;
mod variables;

use std::borrow::Cow;
use std::sync::{PoisonError, RwLock};

use memchr::memmem::Finder;

use self::names::MIN_SECRET_BYTES;
use self::spans::{Span, mask};

pub use names::{SHORTEST_PARAMETER, is_secret_name};
pub use shapes::PrivateKeyLines;
pub use spans::MASK;

/// How far past a cut a secret that starts before it is still recognised.
pub const LOOKAHEAD_BYTES: usize = 4096;

static KNOWN: RwLock<Vec<Finder<'static>>> = RwLock::new(Vec::new());

/// Marks a value as secret.
pub fn register(secret: &str) {
    identity::leave_out(secret);
    add_known(secret);
}

/// Marks the secrets in the value of a variable, header or parameter, be it by its name or by its shape.
pub fn register_variable(name: &str, value: &str) {
    if is_secret_name(name) {
        identity::leave_out(value);
    }
    variables::secrets_in(name, value).iter().for_each(|secret| add_known(secret));
}

/// Marks the credentials of the URLs in `text` as secret wherever else they show up.
pub fn register_url_passwords(text: &str) {
    identity::leave_out_url_passwords(text);
    register_variable("", text);
}

pub fn register_environment() {
    for (name, value) in std::env::vars_os() {
        let value = value.to_string_lossy();
        identity::leave_out_connection_passwords(&value);
        register_variable(&name.to_string_lossy(), &value);
    }
}

/// Whether a variable's value is a secret, or has one in it.
pub fn holds_secret(name: &str, value: &str) -> bool {
    !variables::secrets_in(name, value).is_empty() || scrub(value) != value
}

fn add_known(secret: &str) {
    let mut known = KNOWN.write().unwrap_or_else(PoisonError::into_inner);
    // Output is scrubbed a line at a time, so each line of a secret must be recognised on its own.
    let lines = secret.lines().map(str::trim).filter(|line| !shapes::is_pem_boundary(line));
    for line in lines.filter(|line| line.len() >= MIN_SECRET_BYTES) {
        // A form writes a space as a plus sign.
        for spelling in [line, &line.replace(' ', "+")] {
            if !known.iter().any(|known| known.needle() == spelling.as_bytes()) {
                known.push(Finder::new(spelling).into_owned());
            }
        }
    }
}

fn find_known(text: &str, found: &mut Vec<Span>) {
    for secret in KNOWN.read().unwrap_or_else(PoisonError::into_inner).iter() {
        let length = secret.needle().len();
        if length <= text.len() {
            found.extend(secret.find_iter(text.as_bytes()).map(|start| start..start + length));
        }
    }
}

pub fn scrub(text: &str) -> Cow<'_, str> {
    scrub_start(text, text.len())
}

/// The first `limit` bytes of `text`, scrubbed. A secret that crosses the limit is masked too.
pub fn scrub_start(text: &str, limit: usize) -> Cow<'_, str> {
    let find = |text: &str, found: &mut Vec<Span>| {
        find_known(text, found);
        shapes::find(text, found);
    };
    mask(text, spellings::find_in_each(text, find), limit)
}

/// `text`, scrubbed and then cut to about `limit` bytes, saying how much is left out.
pub fn excerpt(text: &str, limit: usize) -> String {
    let start = scrub_start(text, limit);
    match text[text.floor_char_boundary(limit)..].chars().count() {
        0 => start.into_owned(),
        cut => format!("{start}… ({cut} more characters)"),
    }
}

/// For the user's own rows, where a wrong guess would falsify them. It masks only a URL's password, and a
/// known secret that is not part of a longer word or number. The result is borrowed if nothing was masked.
pub fn scrub_data(text: &str) -> Cow<'_, str> {
    let find = |text: &str, found: &mut Vec<Span>| {
        let joins =
            |at: usize| text[..at].ends_with(char::is_alphanumeric) && text[at..].starts_with(char::is_alphanumeric);
        let mut known = Vec::new();
        find_known(text, &mut known);
        // Nothing else could have a long random secret in it, so that one is masked even in `/bot123:TOKEN`.
        let is_whole =
            |span: &Span| names::looks_random(&text[span.clone()]) || !(joins(span.start) || joins(span.end));
        found.extend(known.into_iter().filter(is_whole));
        found.extend(urls::all(text).filter_map(|url| url.password()));
    };
    mask(text, spellings::find_in_each(text, find), text.len())
}
