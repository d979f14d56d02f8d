//! What is left out of a request before it is stored as the identity of a load's source.
//!
//! With its secrets left out, a source stays the same when one of them is rotated. These rules are those
//! by which release 0.1.0 masked, and must not follow the masking as it improves: a source whose
//! identity changes is taken for a new one, and an append would load its rows again.

use std::borrow::Cow;
use std::sync::{Mutex, PoisonError};

use super::names::{MIN_SECRET_BYTES, SHORTEST_PARAMETER, is_secret_name};
use super::spans::{Span, mask};
use super::{urls, variables};
use crate::base::template::percent_encode;

static LEFT_OUT: Mutex<Vec<String>> = Mutex::new(Vec::new());

pub fn without_secrets(request: &str) -> Cow<'_, str> {
    let mut spans: Vec<Span> = url_passwords(request).collect();
    for value in LEFT_OUT.lock().unwrap_or_else(PoisonError::into_inner).iter() {
        spans.extend(request.match_indices(value.as_str()).map(|(at, found)| at..at + found.len()));
    }
    mask(request, spans, request.len())
}

pub(super) fn leave_out(value: &str) {
    let mut left_out = LEFT_OUT.lock().unwrap_or_else(PoisonError::into_inner);
    for line in value.lines().map(str::trim).filter(|line| line.len() >= MIN_SECRET_BYTES) {
        let json = serde_json::Value::from(line).to_string();
        for spelling in [line, &percent_encode(line), &json[1..json.len() - 1]] {
            if !left_out.iter().any(|known| known == spelling) {
                left_out.push(spelling.to_owned());
            }
        }
    }
}

pub(super) fn leave_out_url_passwords(text: &str) {
    for password in url_passwords(text).map(|span| &text[span]) {
        let is_word = text.contains(&format!("={password}"))
            && !text.contains(&format!("password={password}"))
            && password.len() < SHORTEST_PARAMETER;
        if !is_word && text.matches(password).count() == 1 {
            leave_out(password);
            leave_out(&percent_encoding::percent_decode_str(password).decode_utf8_lossy());
        }
    }
}

/// For a URL, or a connection string such as `host=db password=…`.
pub(super) fn leave_out_connection_passwords(value: &str) {
    leave_out_url_passwords(value);
    variables::connection_passwords(value).for_each(leave_out);
}

fn url_passwords(text: &str) -> impl Iterator<Item = Span> {
    urls::all(text).flat_map(|url| {
        let keys = url.parameters().filter(|(name, _)| is_secret_name(name)).map(|(_, value)| value);
        url.password().into_iter().chain(keys)
    })
}
