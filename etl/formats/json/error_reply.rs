//! Tells a server's report of a failure from data, in a download and in a saved file alike.
//!
//! Many servers fail with status 200 and an empty or partial list. Loading that would end paging
//! early or empty a table, so any sign fails the load. Only fields about the reply as a whole count.

use super::envelope::{Envelope, EnvelopeField, FieldKind, is_one_of, plain};
use crate::base::redact;

/// Objects whose fields are about the reply as a whole.
const HOLDERS: &str = "meta metadata status header head responseheader responsestatus response result";
/// Fields that are filled only when something went wrong, and what they may hold when nothing did.
const ERROR_NAMES: &str = "error errors err errormessage errormessages errormsg errmsg errorcode errcode errno errorid \
    errordescription errortext errordetail errordetails errorinfo errorname errortype errorreason exception fault \
    haserror haserrors iserror";
const NO_ERROR: &str = "null false none nil na ok okay success successful succeeded noerror noerrors 200";
const SUCCESS_NAMES: &str = "success ok issuccess successful succeeded";
const STATUS_NAMES: &str = "status response result stat ack outcome statuscode resultcode responsecode responsestatus";
const FAILURES: &str = "err fail failure notok nok ko false fatal unauthorized forbidden badrequest invalidrequest \
    overquerylimit overdailylimit ratelimited throttled requestnotprocessed";
const CODE_NAMES: &str = "code cod status statuscode httpstatus httpcode responsecode resultcode";
/// Where a server explains itself.
const MESSAGE_NAMES: &str = "message msg retmsg errormessage errormsg errmsg errordescription statusmessage description detail \
    reason info error result";
const THROTTLING: [&str; 3] = ["toomany", "throttl", "ratelimitexceeded"];
/// The keys that go with a complaint in an object that is sent in place of data.
const TRIMMINGS: &str = "code status statuscode success ok type title requestid documentationurl";

/// What the document says went wrong, in the server's own words.
pub fn reported_failure(envelope: &Envelope, has_records: bool) -> Option<String> {
    // With no records, a code that is not that of success is believed if it is explained.
    let is_explained = !has_records && envelope.fields.iter().any(is_message);
    let signs =
        envelope.fields.iter().filter(|field| is_sign(field, has_records) || (is_explained && is_odd_code(field)));
    // A sign that is itself a message says the most, as `errors.0.message` does beside `errors.0.path.0`.
    let sign = signs.min_by_key(|field| !is_message(field))?;
    let said = format!("{} is {}", redact::excerpt(&sign.path, 80), spell(sign));
    let explanation = envelope.fields.iter().find(|field| field.path != sign.path && is_message(field));
    Some(match explanation {
        Some(field) => format!("{said}, and {} is {}", redact::excerpt(&field.path, 80), spell(field)),
        None => said,
    })
}

pub fn reports_success(envelope: &Envelope) -> bool {
    envelope
        .fields
        .iter()
        .any(|field| matches!(&field.names[..], [name] if is_one_of(name, SUCCESS_NAMES)) && field.text == "true")
}

/// Whether an object with these dotted paths has only the keys of an error message.
pub fn has_only_error_keys<'a>(paths: impl Iterator<Item = &'a str>) -> bool {
    let keys: Vec<String> = paths.filter_map(|path| path.split('.').next()).map(plain).collect();
    let complains = |key: &String| key.starts_with("error") || is_one_of(key, "message detail");
    keys.iter().any(complains) && keys.iter().all(|key| complains(key) || is_one_of(key, TRIMMINGS))
}

fn is_sign(field: &EnvelopeField, has_records: bool) -> bool {
    let value = || plain(&field.text);
    match field.names_below(|name| is_one_of(name, HOLDERS)) {
        _ if field.kind == FieldKind::Json => false,
        [name, ..] if is_one_of(name, ERROR_NAMES) => !means_no_error(&value()),
        [name] if is_one_of(name, SUCCESS_NAMES) => is_one_of(&value(), "false 0 no"),
        [name] if is_one_of(name, STATUS_NAMES) && means_failure(&value()) => true,
        [name] if name == "message" => value() == "notok",
        [name] if is_one_of(name, "incompleteresults timedout") => value() == "true",
        // Beside records, these may as well describe the data.
        _ if has_records => false,
        [name] if is_one_of(name, "type object s") => value() == "error",
        [name] if is_one_of(name, CODE_NAMES) => field.text.parse().is_ok_and(|code: u16| (400..600).contains(&code)),
        [name] if is_one_of(name, MESSAGE_NAMES) => THROTTLING.iter().any(|words| value().contains(words)),
        _ => false,
    }
}

fn is_odd_code(field: &EnvelopeField) -> bool {
    // Success is 0, 1, a 2xx status, or a 1 or a 2 with zeros.
    let is_odd =
        |code: i64| !matches!(code, 0 | 200..300) && !matches!(code.to_string().trim_end_matches('0'), "1" | "2");
    matches!(field.names_below(|name| is_one_of(name, HOLDERS)), [name] if is_one_of(name, "code retcode resultcode"))
        && field.text.parse().is_ok_and(is_odd)
}

fn means_no_error(value: &str) -> bool {
    value.bytes().all(|byte| byte == b'0') || is_one_of(value, NO_ERROR)
}

fn means_failure(value: &str) -> bool {
    let has_bad_word =
        value.starts_with("error") || ["error", "failed", "denied"].iter().any(|end| value.ends_with(end));
    (has_bad_word && !means_no_error(value)) || is_one_of(value, FAILURES)
}

fn is_message(field: &EnvelopeField) -> bool {
    let is_about_reply = match field.names_below(|name| is_one_of(name, HOLDERS)) {
        [first, _, ..] => is_one_of(first, ERROR_NAMES),
        _ => true,
    };
    is_about_reply
        && field.kind == FieldKind::Text
        && is_one_of(field.name(), MESSAGE_NAMES)
        && !means_no_error(&plain(&field.text))
}

fn spell(field: &EnvelopeField) -> String {
    let text = redact::excerpt(&field.text, 300);
    if field.kind == FieldKind::Text { format!("{text:?}") } else { text }
}
