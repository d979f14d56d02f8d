//! The `paginate` setting, and the request for one page: an item's call with the way to that page put in.

use reqwest::Method;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;
use url::Url;

use crate::base::http::Request;
use crate::config::as_text;
use crate::formats::envelope::{is_one_of, plain};
use crate::formats::error::{Result, refuse};

/// What a path or a parameter in `paginate` starts with to name a header.
pub const HEADER_PREFIX: &str = "header.";

/// The usual names of parameters, in their plain spelling.
pub const PAGE_PARAMETERS: &str = "page p pagenumber pagenum pageno pageindex currentpage";
pub const OFFSET_PARAMETERS: &str = "offset skip pageoffset resultoffset startat startindex";
/// These take an offset in some APIs, and a time in others.
pub const START_PARAMETERS: &str = "start from";

#[derive(Clone, PartialEq)]
pub enum Paginate {
    /// Not set: a reply that points to more is refused.
    Unset,
    /// The first page is all that is wanted.
    Off,
    Page {
        parameter: String,
        start: u64,
    },
    Offset {
        parameter: String,
        start: u64,
    },
    LinkHeader,
    /// The path of the next page's URL.
    Next(String),
    /// The path of a token, which is sent back in `parameter`.
    Token {
        path: String,
        parameter: String,
    },
    /// The column whose last value is sent back in `parameter`.
    After {
        column: String,
        parameter: String,
    },
}

impl Paginate {
    pub(super) fn is_paged(&self) -> bool {
        !matches!(self, Self::Unset | Self::Off)
    }

    /// Where a reply holds the next page's link or token.
    pub(super) fn path(&self) -> Option<&str> {
        match self {
            Self::Next(path) | Self::Token { path, .. } => Some(path),
            _ => None,
        }
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum NextPage {
    Url(Url),
    Parameter(String, Value),
}

/// The request for one item's first page, with its placeholders filled in.
pub struct Call {
    pub item: String,
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    /// An object is sent as JSON, and a string as it is.
    pub body: Option<Value>,
}

impl Call {
    pub(super) fn request(&self, next: Option<&NextPage>) -> Result<Request> {
        let mut url = self.url.clone();
        let mut body = self.body.clone();
        let mut headers = self.headers.clone();
        match next {
            Some(NextPage::Url(next)) => url = next.clone(),
            Some(NextPage::Parameter(name, value)) => {
                let is_in_body = body.as_mut().is_some_and(|body| put_in_body(body, name, value));
                match name.strip_prefix(HEADER_PREFIX) {
                    _ if is_in_body => {}
                    Some(header) => put_in_header(&mut headers, header, value)?,
                    None => put_in_query(&mut url, name, value),
                }
            }
            None => {}
        }
        let body = body.map(|body| match body {
            Value::String(text) => ("application/x-www-form-urlencoded", text),
            json => ("application/json", json.to_string()),
        });
        Ok(Request { method: self.method.clone(), url, trusted: self.url.origin(), headers, body })
    }

    /// The parameters that the user wrote, with their values: the JSON body's by dotted path, and the query's.
    pub(super) fn parameters(&self) -> Vec<(String, String)> {
        fn flatten(prefix: &str, table: &Value, found: &mut Vec<(String, String)>) {
            for (key, value) in table.as_object().into_iter().flatten() {
                match value {
                    Value::Object(_) => flatten(&format!("{prefix}{key}."), value, found),
                    _ => found.push((format!("{prefix}{key}"), as_text(value))),
                }
            }
        }
        let mut found = Vec::new();
        self.body.iter().for_each(|body| flatten("", body, &mut found));
        found.extend(self.url.query_pairs().into_owned());
        found
    }
}

/// Whether the last part of a parameter's dotted path is one of `names`.
pub fn is_named(parameter: &str, names: &str) -> bool {
    is_one_of(&plain(parameter.rsplit('.').next().unwrap_or_default()), names)
}

/// Whether a parameter asks for rows by their position, which shifts when an earlier row comes or goes.
pub fn is_position(parameter: &str, value: &str) -> bool {
    // Too small for a Unix time or a date such as 20260131.
    let is_small_number = value.parse::<u64>().is_ok_and(|number| number < 10_000_000);
    is_small_number
        && [PAGE_PARAMETERS, OFFSET_PARAMETERS, START_PARAMETERS].iter().any(|names| is_named(parameter, names))
}

/// Puts the value in a JSON body that has a key for it, and says whether it did.
fn put_in_body(body: &mut Value, name: &str, value: &Value) -> bool {
    if let Some(slot) = body.pointer_mut(&format!("/{}", name.replace('.', "/"))) {
        // A token is read as text, and goes back as a number where the body has one.
        let number = if slot.is_number() { as_text(value).parse().ok().map(Value::Number) } else { None };
        *slot = number.unwrap_or_else(|| value.clone());
        return true;
    }
    // These need no key to be there, since no first value could be written for them: a GraphQL variable, which
    // starts as null, and a token that is an object or an array.
    match body {
        Value::Object(table) if let Some(variable) = name.strip_prefix("variables.") => {
            let variables = table.entry("variables").or_insert_with(|| serde_json::json!({})).as_object_mut();
            variables.map(|variables| variables.insert(variable.to_owned(), value.clone())).is_some()
        }
        Value::Object(table) if value.is_object() || value.is_array() => {
            table.insert(name.to_owned(), value.clone());
            true
        }
        _ => false,
    }
}

fn put_in_header(headers: &mut HeaderMap, name: &str, value: &Value) -> Result<()> {
    let (Ok(header), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(as_text(value))) else {
        refuse!(
            "the next page cannot be asked for in the header `{name}`: it has a character that a header cannot hold"
        )
    };
    headers.insert(header, value);
    Ok(())
}

/// The other parameters keep their spelling, which a signature may cover.
fn put_in_query(url: &mut Url, name: &str, value: &Value) {
    let is_other = |pair: &&str| url::form_urlencoded::parse(pair.as_bytes()).all(|(key, _)| key != name);
    let others: Vec<&str> = url.query().unwrap_or_default().split('&').filter(is_other).collect();
    url.set_query(Some(&others.join("&")));
    url.query_pairs_mut().append_pair(name, &as_text(value));
}
