//! Words the `paginate` setting that would follow a reply to its further pages.
//!
//! A reply shows where its link or token is, but not which parameter takes it back. That is taken
//! from the user's request if it has a likely one, and else from what such APIs usually call it.

use super::headers::LINK_PATH;
use super::request::{
    HEADER_PREFIX, OFFSET_PARAMETERS, PAGE_PARAMETERS, Paginate, START_PARAMETERS, is_named, is_position,
};
use super::signs::{PagePointer, PagingSigns, number_named};
use crate::base::redact;
use crate::formats::envelope::{Envelope, plain};

const TOKEN_PARAMETERS: &str =
    "cursor after pagetoken nexttoken startcursor continuation continuationtoken marker scrollid";

pub struct PagingAdvice<'a> {
    pub paginate: &'a Paginate,
    pub envelope: &'a Envelope,
    pub signs: &'a PagingSigns,
    /// Those of the user's request.
    pub parameters: &'a [(String, String)],
}

impl PagingAdvice<'_> {
    /// `try paginate = …`, which follows `pointer` if there is one, and else counts pages or rows.
    pub fn words(&self, pointer: Option<&PagePointer>) -> String {
        let setting = match pointer {
            Some(pointer) if pointer.path == LINK_PATH => "\"link\"".to_owned(),
            Some(pointer) if pointer.is_url => format!("{{ next = {:?} }}", pointer.path),
            Some(pointer) => {
                format!("{{ cursor = {:?}, param = {:?} }}", pointer.path, self.token_parameter(&pointer.path))
            }
            None => self.numbered(),
        };
        let has_parameter = pointer.is_none_or(|pointer| !pointer.is_url);
        let caveat = match self.signs.page_number {
            _ if !has_parameter => "",
            None if setting == "{ page = \"page\" }" => {
                " (the API's manual has the parameter's name; add start = 0 if it counts pages from 0)"
            }
            _ => " (the API's manual has the parameter's name)",
        };
        let off = if *self.paginate == Paginate::Unset { ", or paginate = false for the first page only" } else { "" };
        format!("try paginate = {}{caveat}{off}", redact::excerpt(&setting, 300))
    }

    fn token_parameter(&self, path: &str) -> String {
        if let Paginate::Token { parameter, .. } = self.paginate {
            return parameter.clone();
        }
        if let Some((name, _)) = self.parameters.iter().find(|(name, _)| is_named(name, TOKEN_PARAMETERS)) {
            return name.clone();
        }
        let key = path.rsplit('.').next().unwrap_or_default();
        let key = if path.starts_with(HEADER_PREFIX) {
            key.trim_start_matches("x-").replace('-', "_")
        } else {
            key.to_owned()
        };
        let usual = match plain(&key).as_str() {
            "mscontinuation" => path,
            "lastevaluatedkey" => "ExclusiveStartKey",
            "nextcontinuationtoken" => "continuation-token",
            "endcursor" if self.parameters.iter().any(|(name, _)| name == "query") => "variables.after",
            "endcursor" | "afterkey" => "after",
            "next" | "aftercursor" => "cursor",
            "sforcelocator" => "locator",
            "nexttoken" => &key,
            // `next_cursor` goes back as `cursor`, and `nextPageToken` as `pageToken`.
            _ => {
                let rest = key.strip_prefix("next").or(key.strip_prefix("Next")).unwrap_or(&key);
                let mut letters = rest.trim_start_matches(['_', '-']).chars();
                return letters.next().into_iter().flat_map(char::to_lowercase).chain(letters).collect();
            }
        };
        usual.to_owned()
    }

    fn numbered(&self) -> String {
        let setting = |kind: &str, parameter: &str, start: Option<u64>| match (kind, start) {
            ("page", Some(start @ 0)) | ("offset", Some(start @ 1)) => {
                format!("{{ {kind} = {parameter:?}, start = {start} }}")
            }
            _ => format!("{{ {kind} = {parameter:?} }}"),
        };
        if let Some((name, value)) = self.parameters.iter().find(|(name, value)| is_position(name, value)) {
            return setting(if is_named(name, PAGE_PARAMETERS) { "page" } else { "offset" }, name, value.parse().ok());
        }
        if self.signs.page_count.is_some() || self.signs.page_number.is_some() {
            return setting("page", "page", self.signs.page_number);
        }
        let offset = number_named(self.envelope, OFFSET_PARAMETERS).or(number_named(self.envelope, START_PARAMETERS));
        if let Some((field, start)) = offset.filter(|(_, start)| *start <= 1) {
            return setting("offset", field.path.rsplit('.').next().unwrap_or_default(), Some(start));
        }
        let has = |path: &str| self.envelope.field(path).is_some();
        if has("exceededTransferLimit") {
            setting("offset", "resultOffset", None)
        } else if has("@odata.count") {
            setting("offset", "$skip", None)
        } else if has("header.content-range")
            || self.parameters.iter().any(|(name, _)| name == "limit") && !has("object")
        {
            setting("offset", "offset", None)
        } else if has("has_more") && has("object") {
            // Stripe's lists, and those of the APIs that copy them.
            "{ after = \"id\", param = \"starting_after\" }".to_owned()
        } else {
            setting("page", "page", None)
        }
    }
}
