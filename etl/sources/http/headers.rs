//! Spells a reply's headers as fields of an envelope, so that one set of rules reads the signs in both.

use reqwest::header::{CONTENT_RANGE, HeaderMap, LINK};

use super::request::HEADER_PREFIX;
use crate::formats::envelope::{EnvelopeField, FieldKind, is_one_of, plain};

/// The path of the field that stands for the `Link` header's `rel="next"`.
pub const LINK_PATH: &str = "the Link header";

pub fn header_fields(headers: &HeaderMap) -> Vec<EnvelopeField> {
    let mut fields = Vec::new();
    if let Some((target, has_results)) = next_link(headers) {
        // Sentry always gives a next link, and says beside it whether anything is there.
        fields.extend(has_results.map(|more| field(LINK_PATH, "hasmore", &more.to_string())));
        if has_results != Some(false) {
            fields.push(field(LINK_PATH, "nextlink", &target));
        }
    }
    fields.extend(range_total(headers).map(|total| field("header.content-range", "totalcount", &total.to_string())));
    for (name, value) in headers.iter().filter(|(name, _)| *name != LINK) {
        let path = format!("{HEADER_PREFIX}{name}");
        let text = String::from_utf8_lossy(value.as_bytes());
        if name == "x-pagination"
            && let Ok(serde_json::Value::Object(members)) = serde_json::from_str(&text)
        {
            let as_field = |(key, value): (&String, &serde_json::Value)| {
                field(&format!("{path}.{key}"), &plain(key), &crate::config::as_text(value))
            };
            fields.extend(members.iter().map(as_field));
            continue;
        }
        // `X-WP-TotalPages` and `X-Pagination-Total-Pages` both become `totalpages`.
        let words = name.as_str().split('-').skip_while(|word| is_one_of(word, "x wp ms api pagination paging sforce"));
        let own_name = plain(&words.collect::<String>());
        // In a header, a total is never a sum of money.
        fields.push(field(&path, if own_name == "total" { "totalcount" } else { &own_name }, &text));
    }
    fields
}

/// The number of records in `Content-Range: items 0-24/319`.
pub fn range_total(headers: &HeaderMap) -> Option<u64> {
    let (range, total) = headers.get(CONTENT_RANGE)?.to_str().ok()?.rsplit_once('/')?;
    if range.to_ascii_lowercase().starts_with("bytes") { None } else { total.trim().parse().ok() }
}

fn field(path: &str, name: &str, text: &str) -> EnvelopeField {
    let (kind, text) = match text.trim() {
        "null" => (FieldKind::Null, ""),
        flag @ ("true" | "false") => (FieldKind::Boolean, flag),
        text => (FieldKind::Text, text),
    };
    EnvelopeField {
        path: path.to_owned(),
        names: vec![name.to_owned()],
        kind,
        text: text.to_owned(),
        is_of_outer_list: false,
    }
}

/// The target of `Link: <…>; rel="next"` among any others, and what its `results` parameter says.
fn next_link(headers: &HeaderMap) -> Option<(String, Option<bool>)> {
    let values = headers.get_all(LINK).iter().filter_map(|value| str::from_utf8(value.as_bytes()).ok());
    values.flat_map(|value| value.split('<').skip(1)).find_map(|link| {
        let (target, parameters) = link.split_once('>')?;
        let parameter = |wanted: &str| {
            let mut pairs = parameters.split([';', ',']).filter_map(|parameter| parameter.split_once('='));
            let (_, value) = pairs.find(|(name, _)| name.trim().eq_ignore_ascii_case(wanted))?;
            Some(value.trim().trim_matches(['"', '\'']).to_ascii_lowercase())
        };
        is_one_of("next", &parameter("rel")?)
            .then(|| (target.to_owned(), parameter("results").and_then(|results| results.parse().ok())))
    })
}
