//! Secrets that nobody has registered, told by how they are written or by what stands beside them.
//!
//! Every line of a step's output comes through here, so each search is one pass that allocates
//! nothing until it has a candidate.

use super::names::{self, SHORTEST_PARAMETER};
use super::spans::{MASK, Span};
use super::urls::{self, FoundUrl};

/// After each of these, the rest of a URL's path lets anyone post.
const WEBHOOKS: [&str; 9] = [
    "hooks.slack.com/",
    "discord.com/api/webhooks/",
    "discordapp.com/api/webhooks/",
    ".webhook.office.com/",
    "hooks.zapier.com/",
    "api.telegram.org/bot",
    "hc-ping.com/",
    "cronitor.link/",
    "/api/push/",
];
/// How the tokens of GitHub, GitLab, Slack, Stripe, AWS, Google and others begin.
const TOKEN_PREFIXES: &str = "ghp_ gho_ ghs_ ghu_ ghr_ github_pat_ glpat- xoxb- xoxp- xoxa- xoxs- xapp- sk_live_ sk_test_ \
    rk_live_ whsec_ sk-ant- sk-proj- AKIA AIza ya29. GOCSPX- shpat_ dop_v1_ pypi-AgE";
/// The same, but a word of something else may begin so too. `eyJ` is a JSON Web Token's.
const COMMON_TOKEN_PREFIXES: [&str; 5] = ["sk-", "hf_", "npm_", "SG.", "eyJ"];
const SHORTEST_TOKEN: usize = 20;
const SHORTEST_WEBHOOK_PATH: usize = 6;
/// The last letters of the names that `assigned_secret` looks at, which spares it nearly every `=` and `:`.
const NAME_ENDINGS: [&str; 10] = ["key", "kie", "ken", "ret", "ord", "pwd", "swd", "ase", "ion", "ure"];
const SCHEMES: [&str; 3] = ["Bearer ", "Basic ", "Token "];
const PEM_LABEL_END: &str = "PRIVATE KEY-----";

pub fn find(text: &str, found: &mut Vec<Span>) {
    urls::all(text).for_each(|url| find_in_url(text, url, found));
    for at in memchr::memchr3_iter(b'=', b':', b'@', text.as_bytes()) {
        found.extend(if text.as_bytes()[at] == b'@' { mysql_password(text, at) } else { assigned_secret(text, at) });
    }
    memchr::memmem::find_iter(text.as_bytes(), " -").for_each(|at| found.extend(option_secret(text, at + 1)));
    find_tokens(text, found);
    find_private_keys(text, found);
}

fn find_in_url(text: &str, url: FoundUrl, found: &mut Vec<Span>) {
    found.extend(url.password());
    if let Some(user_info) = url.user_info() {
        // A token in the user's place, as in `https://TOKEN@host`, a Sentry DSN, or `https://TOKEN:x-oauth-basic@host`.
        let (user, password) = user_info.split_once(':').unwrap_or((user_info, ""));
        let is_http = text[..url.start].ends_with("http://") || text[..url.start].ends_with("https://");
        if names::looks_random(user) || (is_http && password.is_empty() && user.len() >= SHORTEST_PARAMETER) {
            found.extend(url.span(0..user.len()));
        }
    }
    for (name, value) in url.parameters() {
        let is_signature = name == "sig" || name.to_ascii_lowercase().ends_with("signature");
        if is_signature || names::is_secret(name, &text[value.clone()]) {
            found.push(value);
        }
    }
    let path = urls::without_punctuation(url.text.split(['?', '\\']).next().unwrap_or_default());
    if let Some(webhook) = WEBHOOKS.into_iter().find(|webhook| path.contains(webhook))
        && let Some((_, secret)) = path.split_once(webhook)
        && secret.len() >= SHORTEST_WEBHOOK_PATH
    {
        found.extend(url.span(path.len() - secret.len()..path.len()));
    }
}

/// The password of `user:password@tcp(host)/database`, as Go's driver for MySQL writes it. `at` is the `@`.
fn mysql_password(text: &str, at: usize) -> Option<Span> {
    if !["@tcp(", "@unix("].iter().any(|network| text[at..].starts_with(network)) {
        return None;
    }
    let word = text[..at].rsplit([' ', '\t', '\n', '"']).next()?;
    let (_, password) = word.rsplit("://").next()?.split_once(':')?;
    is_literal(password).then(|| at - password.len()..at)
}

/// The value in `Password=…`, `AccountKey=…`, `"client_secret": "…"` or `Authorization: Bearer …`.
/// `at` is the `=` or the `:`.
fn assigned_secret(text: &str, at: usize) -> Option<Span> {
    let before = text[..at].trim_end_matches(['"', '\'', ' ']);
    let ending = before.as_bytes().last_chunk::<3>()?;
    if !NAME_ENDINGS.iter().any(|known| known.as_bytes().eq_ignore_ascii_case(ending)) {
        return None;
    }
    let name = before.rsplit(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '-').next()?;
    let value = value_from(text, at + 1);
    let is_quoted = text[..value.start].ends_with(['"', '\'']);
    // `password: is too short` is a sentence, and `password = other.password` is code.
    let is_assignment = is_quoted || (text.as_bytes()[at] == b'=' && before.len() == at && value.start == at + 1);
    let (name, written) = (name.to_ascii_lowercase(), &text[value.clone()]);
    let is_secret = match name.as_str() {
        "pwd" => is_assignment && !written.starts_with('/'),
        "accountkey" | "sharedaccesskey" | "sharedaccesssignature" => is_assignment,
        "cookie" | "set-cookie" if written.contains('=') => {
            let line = text[value.start..].split(['\n', '"', '\'']).next()?;
            return Some(value.start..value.start + line.trim_end_matches('\\').len());
        }
        "authorization" if SCHEMES.iter().any(|scheme| text[..value.start].ends_with(scheme)) => true,
        _ if !names::is_secret(&name, written) => false,
        _ if names::is_password_name(&name) && is_assignment => true,
        // These name a row or a page more often than they open anything.
        "key" | "token" => false,
        // A hyphen shows a header, as in `X-Api-Key: …`.
        _ => names::looks_random(written) || ((is_assignment || name.contains('-')) && names::could_be_key(written)),
    };
    (is_secret && is_literal(written)).then_some(value)
}

/// The value in `--password …`, `--api-key …` or curl's `-u user:…`, as `set -x` shows them. `at` is the first `-`.
fn option_secret(text: &str, at: usize) -> Option<Span> {
    let option = text[at..].split(|c: char| !c.is_ascii_alphanumeric() && c != '-').next()?;
    let after = at + option.len();
    let is_login = ["-u", "--user"].contains(&option) && text[..at].rsplit('\n').next()?.contains("curl ");
    if !text[after..].starts_with(' ') || !(is_login || names::is_secret_name(option)) {
        return None;
    }
    let mut value = value_from(text, after);
    if is_login {
        value.start += text[value.clone()].find(':')? + 1;
    }
    let written = &text[value.clone()];
    // In `--password is required`, the next word is none.
    let is_word = written.chars().all(|c| c.is_ascii_lowercase() || "-,.".contains(c));
    let is_password = names::is_password_name(option) && !is_word;
    let is_secret = is_login || (names::is_secret(option, written) && (is_password || names::could_be_key(written)));
    (is_secret && is_literal(written)).then_some(value)
}

/// The value that starts at or just after `from`, without its quotes or a scheme such as `Bearer`.
fn value_from(text: &str, from: usize) -> Span {
    let rest = text[from..].trim_start_matches(' ');
    let quote = rest.chars().next().filter(|first| ['"', '\''].contains(first));
    let rest = &rest[quote.map_or(0, char::len_utf8)..];
    let rest = SCHEMES.iter().find_map(|scheme| rest.strip_prefix(scheme)).unwrap_or(rest);
    let mut is_escaped = false;
    let is_end = |c: char| match quote {
        Some(quote) => {
            let is_closing = c == quote && !is_escaped;
            is_escaped = c == '\\' && !is_escaped;
            is_closing || c == '\n'
        }
        None => c.is_whitespace() || ";&\"'`".contains(c),
    };
    let start = text.len() - rest.len();
    let value = &rest[..rest.find(is_end).unwrap_or(rest.len())];
    // In JSON, a backslash at the end belongs to the quote after it.
    start..start + value.trim_end_matches('\\').len()
}

/// Whether a value is given, and not just named, as by `$PASSWORD`, `{{ env.PASSWORD }}` or `:password`.
fn is_literal(value: &str) -> bool {
    let is_variable = value.strip_prefix('$').is_some_and(|name| {
        name.starts_with(['{', '(']) || name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_')
    });
    !value.is_empty()
        && !is_variable
        && ![MASK, "{{", ":", "=", "?", "%s", "<", "…"].iter().any(|mark| value.starts_with(mark))
}

fn find_tokens(text: &str, found: &mut Vec<Span>) {
    let mut start = 0;
    for word in text.as_bytes().split(|byte| !byte.is_ascii_alphanumeric() && !matches!(byte, b'_' | b'-' | b'.')) {
        if word.len() >= SHORTEST_TOKEN {
            let token = text[start..start + word.len()].trim_end_matches('.');
            // As in `123456789:AA…`.
            let is_telegram_token = || {
                let follows_id =
                    text[..start].strip_suffix(':').is_some_and(|id| id.ends_with(|c: char| c.is_ascii_digit()));
                token.len() == 35 && token.starts_with("AA") && follows_id
            };
            if TOKEN_PREFIXES.split(' ').any(|prefix| token.starts_with(prefix))
                || (COMMON_TOKEN_PREFIXES.iter().any(|prefix| token.starts_with(prefix)) && names::looks_random(token))
                || is_telegram_token()
            {
                found.push(start..start + token.len());
            }
        }
        start += word.len() + 1;
    }
}

/// What follows `-----BEGIN … PRIVATE KEY-----`, up to the line that ends the key.
fn find_private_keys(text: &str, found: &mut Vec<Span>) {
    if !text.contains(PEM_LABEL_END) {
        return;
    }
    for (at, label_end) in text.match_indices(PEM_LABEL_END) {
        let start = at + label_end.len();
        // A key that was cut short ends with the string that it is in.
        let rest = text[start..].split(['"', '\'']).next().unwrap_or_default();
        let end = start + rest.find("-----END").unwrap_or(rest.trim_end_matches('\\').len());
        let is_beginning = text[..at].rsplit("-----").next().is_some_and(|label| label.starts_with("BEGIN"));
        if is_beginning && names::looks_random(&text[start..end]) {
            found.push(start..end);
        }
    }
}

pub fn is_pem_boundary(line: &str) -> bool {
    let label = line.strip_prefix("-----").and_then(|line| line.strip_suffix("-----"));
    label.is_some_and(|label| !label.contains('-'))
}

/// Follows a private key that is printed a line at a time, where no line but the first shows what it is.
#[derive(Default)]
pub struct PrivateKeyLines {
    is_inside_key: bool,
}

impl PrivateKeyLines {
    /// Takes the next line, and says whether it is a part of a key.
    pub fn is_secret(&mut self, line: &str) -> bool {
        let line = line.trim();
        if self.is_inside_key {
            // An encrypted key has headers and an empty line first.
            let is_header = line.is_empty() || line.starts_with("Proc-Type:") || line.starts_with("DEK-Info:");
            let is_base64 = line.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(&byte));
            if is_header || is_base64 {
                return !is_header;
            }
        }
        self.is_inside_key = line.ends_with(PEM_LABEL_END) && !line.contains("-----END");
        false
    }
}
