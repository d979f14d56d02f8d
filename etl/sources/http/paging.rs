//! From one page's reply to the request for the next, and whether it is safe to stop.

use std::collections::HashSet;

use reqwest::header::{HeaderMap, LINK};
use url::Url;

use super::envelope::Envelope;
use crate::base::text;
use crate::formats::error::{Result, refuse};

pub const MAX_PAGES: u64 = 100_000;

/// The `paginate` setting.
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

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum NextPage {
    Url(Url),
    Parameter(String, serde_json::Value),
}

/// What paging needs to know of a reply.
pub struct PageReply {
    pub url: Url,
    pub link: Option<String>,
    pub envelope: Envelope,
    pub records: u64,
    /// Stands for its records.
    pub content: u64,
    pub last_value: Option<String>,
}

pub struct Pager<'a> {
    paginate: &'a Paginate,
    pub pages: u64,
    records: u64,
    turns: HashSet<NextPage>,
    last_content: Option<u64>,
}

impl<'a> Pager<'a> {
    pub fn new(paginate: &'a Paginate) -> Self {
        Self { paginate, pages: 0, records: 0, turns: HashSet::new(), last_content: None }
    }

    pub fn first(&self) -> Option<NextPage> {
        match self.paginate {
            Paginate::Page { parameter, start } | Paginate::Offset { parameter, start } => {
                Some(NextPage::Parameter(parameter.clone(), (*start).into()))
            }
            _ => None,
        }
    }

    /// The way to the next page, or `None` at the end.
    pub fn next(&mut self, name: &str, seen: &PageReply) -> Result<Option<NextPage>> {
        (self.pages, self.records) = (self.pages + 1, self.records + seen.records);
        if seen.records > 0 && self.last_content.replace(seen.content) == Some(seen.content) {
            refuse!("{name} gave the same records again as page {}; check the names in `paginate`", self.pages);
        }
        let skipped = if let Paginate::Page { start, .. } = self.paginate { start.saturating_sub(1) } else { 0 };
        let stated = seen.envelope.has_more(self.pages + skipped);
        let pointed = seen.link.as_ref().map(|_| ("the Link header", true)).or(seen.envelope.next());
        let more = stated.or(pointed);
        // An empty page is the end only if nothing says otherwise.
        let goes_on = more.map_or(seen.records > 0, |(_, more)| more);
        let link = |link: Option<String>| match link.map(|link| seen.url.join(&link)) {
            Some(Ok(url)) if matches!(url.scheme(), "http" | "https") => Ok(Some(NextPage::Url(url))),
            Some(_) => refuse!("{name} gave a next link that is not an HTTP URL"),
            None => Ok(None),
        };
        let send = |parameter: &String, value: serde_json::Value| NextPage::Parameter(parameter.clone(), value);
        let turn = match self.paginate {
            Paginate::Off => return Ok(None),
            Paginate::Unset => None,
            Paginate::LinkHeader => link(seen.link.clone())?,
            Paginate::Next(path) => link(seen.envelope.text(path))?,
            Paginate::Page { parameter, start } => goes_on.then(|| send(parameter, (start + self.pages).into())),
            Paginate::Offset { parameter, start } => goes_on.then(|| send(parameter, (start + self.records).into())),
            Paginate::Token { path, parameter } => seen
                .envelope
                .text(path)
                .filter(|_| stated.is_none_or(|(_, more)| more))
                .map(|token| send(parameter, token.into())),
            Paginate::After { column, .. } if seen.records > 0 && seen.last_value.is_none() => {
                refuse!("the last record of {name} has no {column}, which `paginate` names")
            }
            Paginate::After { parameter, .. } => {
                seen.last_value.clone().filter(|_| goes_on).map(|value| send(parameter, value.into()))
            }
        };
        // A total can drift while many pages are read, so it counts only against stopping at the first.
        let misspelt = match self.paginate {
            Paginate::Next(path) | Paginate::Token { path, .. } => seen.envelope.instead_of(path),
            _ => None,
        };
        let doubt = misspelt.or(seen.envelope.larger_total()).filter(|_| self.pages == 1).map(|sign| (sign, true));
        match (turn, more.or(doubt)) {
            (None, Some((sign, true))) => {
                refuse!("{name} has more pages, going by {sign}; {}", advice(self.paginate, seen))
            }
            (None, _) => Ok(None),
            (Some(turn), _) if !self.turns.insert(turn.clone()) => {
                refuse!("{name} leads back to a page that it gave already, after page {}", self.pages)
            }
            (Some(_), _) if self.pages >= MAX_PAGES => {
                refuse!("{name} has more than the limit of {} pages; ask for larger ones", text::number(MAX_PAGES))
            }
            (turn, _) => Ok(turn),
        }
    }
}

fn advice(paginate: &Paginate, seen: &PageReply) -> String {
    let path = seen.envelope.next().filter(|(_, filled)| *filled).map(|(path, _)| path);
    let setting = match path {
        _ if seen.link.is_some() => "\"link\"".to_owned(),
        Some(path)
            if seen.envelope.text(path).is_some_and(|text| text.starts_with(['/', '?']) || text.contains("://")) =>
        {
            format!("{{ next = \"{path}\" }}")
        }
        Some(path) => format!("{{ cursor = \"{path}\", param = \"…\" }}"),
        None => "{ page = \"page\" }".to_owned(),
    };
    let off = if *paginate == Paginate::Unset { ", or paginate = false for the first page only" } else { "" };
    format!("try paginate = {setting}{off}")
}

/// The target of `Link: <…>; rel="next"`, among any others.
pub fn next_link(headers: &HeaderMap) -> Option<String> {
    let values = headers.get_all(LINK).iter().filter_map(|value| str::from_utf8(value.as_bytes()).ok());
    values.flat_map(|value| value.split('<').skip(1)).find_map(|link| {
        let (target, parameters) = link.split_once('>')?;
        let relations = parameters
            .split([';', ','])
            .filter_map(|parameter| parameter.split_once('='))
            .find(|(name, _)| name.trim().eq_ignore_ascii_case("rel"))?
            .1;
        relations.split(['"', ' ']).any(|relation| relation.eq_ignore_ascii_case("next")).then(|| target.to_owned())
    })
}
