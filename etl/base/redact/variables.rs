//! Picks the secrets out of a variable's value, so that each is masked even when it is printed on its own.

use std::path::Path;

use serde_json::Value;

use super::names::{self, SHORTEST_PARAMETER};
use super::{shapes, urls};

/// A variable with one of these in its name, or in its URL, holds an address that anyone could post to.
const WEBHOOK_WORDS: [&str; 7] = ["HOOK", "SLACK", "DISCORD", "HEARTBEAT", "HEALTHCHECK", "PING_", "NTFY"];

pub fn secrets_in(name: &str, value: &str) -> Vec<String> {
    let mut secrets = Vec::new();
    // `GOOGLE_APPLICATION_CREDENTIALS` only says where the secret is.
    if names::is_secret(name, value) && !(value.starts_with('/') && Path::new(value).is_file()) {
        secrets.push(value.to_owned());
        // The token of `Bearer TOKEN`, the password of `user:password`, or each key of a list.
        let parts = value.split([' ', ',', ';', ':']).filter(|part| names::could_be_key(part));
        secrets.extend(parts.map(str::to_owned));
    }
    match serde_json::from_str(value) {
        Ok(json @ (Value::Object(_) | Value::Array(_))) => secrets.extend(secrets_in_json("", &json)),
        _ => {
            secrets.extend(secrets_by_shape(value));
            secrets.extend(connection_passwords(value).map(str::to_owned));
            secrets.extend(secrets_in_url_paths(name, value));
        }
    }
    // A key that is squeezed into one line has `\n` for its line breaks.
    let lines: Vec<String> =
        secrets.iter().filter(|secret| secret.contains("\\n")).map(|secret| secret.replace("\\n", "\n")).collect();
    secrets.extend(lines);
    secrets
}

fn secrets_in_json(field: &str, json: &Value) -> Vec<String> {
    match json {
        Value::String(value) => secrets_in(field, value),
        Value::Array(items) => items.iter().flat_map(|item| secrets_in_json(field, item)).collect(),
        Value::Object(fields) => fields.iter().flat_map(|(field, value)| secrets_in_json(field, value)).collect(),
        _ => Vec::new(),
    }
}

fn secrets_by_shape(value: &str) -> Vec<String> {
    let mut spans = Vec::new();
    shapes::find(value, &mut spans);
    let mut secrets = Vec::new();
    for span in spans {
        let (before, secret) = (&value[..span.start], &value[span]);
        // A short one is an ordinary word if the value repeats it, as `postgres://postgres:postgres@…` does,
        // and is likely one in a parameter such as `?key=name`. Either is still masked where it stands.
        let is_repeated = value.matches(secret).count() > 1;
        let is_parameter = before.contains('?') && before.ends_with('=') && !before.ends_with("password=");
        if secret.len() >= SHORTEST_PARAMETER || !(is_repeated || is_parameter) {
            secrets.push(secret.to_owned());
            secrets.push(percent_encoding::percent_decode_str(secret).decode_utf8_lossy().into_owned());
        }
    }
    secrets
}

/// The passwords of a connection string such as `host=db password=…`. Unlike in a step's output, one
/// that starts with `$` or `<` is no placeholder here.
pub fn connection_passwords(value: &str) -> impl Iterator<Item = &str> {
    let pairs = value.split([' ', ';']).filter_map(|pair| pair.split_once('='));
    let passwords = pairs.filter(|(name, _)| ["password", "pwd"].contains(&name.to_lowercase().as_str()));
    passwords.map(|(_, password)| password.trim_matches('\''))
}

/// The token that ends a webhook's address, whoever hosts it.
fn secrets_in_url_paths(name: &str, value: &str) -> Vec<String> {
    let token = |url: urls::FoundUrl| {
        let about = format!("{name} {}", url.text).to_ascii_uppercase();
        let (_host, path) = url.text.split('?').next()?.trim_end_matches('/').split_once('/')?;
        let last = path.rsplit('/').next()?;
        let is_words = last.chars().all(|c| c.is_ascii_lowercase() || c == '_') || last.contains('.');
        let is_webhook = WEBHOOK_WORDS.iter().any(|word| about.contains(word));
        (is_webhook && last.len() >= SHORTEST_PARAMETER && !is_words).then(|| last.to_owned())
    };
    urls::all(value).filter_map(token).collect()
}
