//! From one page's reply to the request for the next, and whether it is safe to stop.
//!
//! The setting is followed, and a guessed sign never ends paging by itself: a reply that seems to be
//! the last is put to the test with one more request. A sign that there is more, where the setting
//! leads nowhere, fails the load.

use std::collections::HashSet;

use serde_json::Value;
use url::Url;

use super::advice::PagingAdvice;
use super::headers::LINK_PATH;
use super::repeats::{PageRecords, RepeatFinder};
use super::request::{NextPage, OFFSET_PARAMETERS, PAGE_PARAMETERS, Paginate, is_named, is_position};
use super::signs::{PagePointer, PagingSigns, field_at, may_be_same_page, meant_instead_of};
use super::totals::StatedCounts;
use crate::base::{redact, text};
use crate::formats::envelope::{Envelope, FieldKind, TotalName};
use crate::formats::error::{Result, refuse};

const MAX_PAGES: u64 = 100_000;
const MAX_EMPTY_PAGES_IN_A_ROW: u64 = 200;

/// What paging needs to know of a reply.
pub struct PageReply {
    pub url: Url,
    /// With the headers among its fields.
    pub envelope: Envelope,
    pub signs: PagingSigns,
    pub records: PageRecords,
    /// The last record's value in the column that `after` names.
    pub last_value: Option<String>,
}

/// The ways in which a reply can say that it is the last.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum EndSign {
    /// Such as `has_more: false`.
    ExplicitFlag,
    /// Such as `done: true`, after it was false on an earlier page.
    VagueFlag,
    PageCount,
    TotalReached,
    /// The next link or token is empty, or is gone.
    NoPointer,
    /// The next link or token seems to be that of the page itself.
    SamePage,
}

/// One walk through the pages of one item.
pub struct Pager<'a> {
    name: &'a str,
    paginate: &'a Paginate,
    /// Those of the user's request.
    parameters: &'a [(String, String)],
    check_total: bool,
    /// What to ask for now; `None` for the user's request as it is.
    pub next: Option<NextPage>,
    pub pages: u64,
    pub records: u64,
    pub counts: StatedCounts,
    pub repeat_finder: RepeatFinder,
    /// Pages are asked for by number or offset, so rows can shift from one to another.
    pub is_positional: bool,
    pub warning: Option<String>,
    asked: HashSet<NextPage>,
    /// The hashes of each page that had records: of its content, and of its identities.
    page_hashes: Vec<(u64, u64)>,
    empty_pages_in_a_row: u64,
    /// How the latest reply said that it was the last.
    end_signs: Vec<EndSign>,
    /// Signs of the end that records have come after, and so mean something else in this API.
    disproved: HashSet<EndSign>,
    had_more_flag: bool,
    had_pointer: bool,
}

impl<'a> Pager<'a> {
    pub fn new(name: &'a str, paginate: &'a Paginate, parameters: &'a [(String, String)], check_total: bool) -> Self {
        let next = match paginate {
            Paginate::Page { parameter, start } | Paginate::Offset { parameter, start } => {
                Some(NextPage::Parameter(parameter.clone(), (*start).into()))
            }
            _ => None,
        };
        Self {
            name,
            paginate,
            parameters,
            check_total,
            is_positional: next.is_some(),
            next,
            pages: 0,
            records: 0,
            counts: StatedCounts::default(),
            repeat_finder: RepeatFinder::default(),
            warning: None,
            asked: HashSet::new(),
            page_hashes: Vec::new(),
            empty_pages_in_a_row: 0,
            end_signs: Vec::new(),
            disproved: HashSet::new(),
            had_more_flag: false,
            had_pointer: false,
        }
    }

    /// Whether the latest reply said that it was the last, so that a refusal of the next request is the end.
    pub fn expects_end(&self) -> bool {
        !self.end_signs.is_empty()
    }

    /// Whether it said so beyond doubt, so that even a server's failure on the next request is the end.
    pub fn is_sure_of_end(&self) -> bool {
        self.said(EndSign::ExplicitFlag) || (self.said(EndSign::TotalReached) && self.counts.is_proven())
    }

    /// Whether `reply` is an earlier page again, which is how some servers answer past the end.
    /// Where no end was in sight, the server does not understand the request, and that is refused.
    pub fn is_past_the_end(&self, reply: &PageReply) -> Result<bool> {
        let PageRecords { count, content, identities, .. } = reply.records;
        if count == 0 {
            return Ok(false);
        }
        if self.expects_end() {
            return Ok(self.page_hashes.iter().any(|page| page.0 == content || page.1 == identities));
        }
        let is_same = |page: Option<&(u64, u64)>| page.is_some_and(|page| page.0 == content);
        let is_repeat = is_same(self.page_hashes.last()) || (count > 1 && is_same(self.page_hashes.first()));
        // A whole page of new rows at the top pushes the same records into the next page.
        let totals = reply.signs.total.as_ref().zip(self.counts.latest());
        let was_pushed = totals.is_some_and(|(now, before)| now.records.checked_sub(before) == Some(count));
        if is_repeat && !was_pushed {
            refuse!(
                "{} gave the same records again as page {}; check the names in `paginate`",
                self.name,
                self.pages + 1
            );
        }
        Ok(false)
    }

    /// Takes in a page, and returns whether there is another to ask for.
    pub fn turn(&mut self, reply: &PageReply) -> Result<bool> {
        self.count(reply);
        if *self.paginate == Paginate::Off {
            return Ok(false);
        }
        if self.pages == 1 && matches!(self.paginate, Paginate::Page { start: 1, .. }) && reply.signs.has_earlier_page {
            refuse!("{} says that page 1 is not its first; add start = 0 to `paginate`", self.name);
        }
        self.read_end_signs(reply);
        let Some(next) = self.follow_setting(reply)? else {
            return self.check_nothing_is_left(reply).map(|()| false);
        };
        if self.is_end_corroborated(reply) || !self.is_worth_asking(&next, reply)? {
            return Ok(false);
        }
        if self.empty_pages_in_a_row >= MAX_EMPTY_PAGES_IN_A_ROW {
            let gave = format!("{} gave {MAX_EMPTY_PAGES_IN_A_ROW} empty pages in a row", self.name);
            if explicit_flag(reply) == Some(true) {
                refuse!("{gave}, and still says that there are more; narrow the request");
            }
            self.warning = Some(format!("{gave}, each leading to another; no more were asked for"));
            return Ok(false);
        }
        if self.pages >= MAX_PAGES {
            refuse!("{} has more than the limit of {} pages; ask for larger ones", self.name, text::number(MAX_PAGES));
        }
        self.is_positional |= match &next {
            NextPage::Url(url) => {
                url.path().contains("/page/") || url.query_pairs().any(|(name, value)| is_position(&name, &value))
            }
            NextPage::Parameter(name, value) => value.as_str().is_some_and(|value| is_position(name, value)),
        };
        self.asked.insert(next.clone());
        self.next = Some(next);
        Ok(true)
    }

    fn count(&mut self, reply: &PageReply) {
        let records = &reply.records;
        self.pages += 1;
        self.records += records.count;
        if records.count == 0 {
            self.empty_pages_in_a_row += 1;
        } else {
            self.empty_pages_in_a_row = 0;
            self.disproved.extend(&self.end_signs);
            self.page_hashes.push((records.content, records.identities));
        }
        if self.paginate.is_paged() {
            self.repeat_finder.add(records);
        }
        if self.check_total && *self.paginate != Paginate::Off && !self.starts_midway() {
            self.counts.add(reply.signs.total.as_ref(), records.count);
        }
    }

    /// Whether the user has asked to skip the first rows, so that the source's counts do not apply.
    fn starts_midway(&self) -> bool {
        match self.paginate {
            Paginate::Page { start, .. } | Paginate::Offset { start, .. } => *start > 1,
            Paginate::Unset => false,
            _ => self.parameters.iter().any(|(name, value)| {
                let is_position = is_named(name, PAGE_PARAMETERS) || is_named(name, OFFSET_PARAMETERS);
                is_position && value.parse::<u64>().is_ok_and(|position| position > 1)
            }),
        }
    }

    /// Whether the stated number of pages is more than were read.
    fn has_pages_left(&self, reply: &PageReply) -> Option<bool> {
        let (_, stated) = reply.signs.page_count.as_ref()?;
        let read = match self.paginate {
            Paginate::Page { start, .. } => self.pages + start.saturating_sub(1),
            _ if self.starts_midway() => reply.signs.page_number?,
            _ => self.pages,
        };
        Some(*stated > read)
    }

    fn read_end_signs(&mut self, reply: &PageReply) {
        let PagingSigns { flag, pointer, has_empty_pointer, .. } = &reply.signs;
        let has_pointer = pointer.as_ref().is_some_and(|pointer| pointer.is_explicit);
        let pages_left = self.has_pages_left(reply);
        let flag_says_more = flag.as_ref().map(|flag| flag.says_more);
        let signs = [
            (EndSign::ExplicitFlag, explicit_flag(reply) == Some(false)),
            (EndSign::VagueFlag, flag_says_more == Some(false) && self.had_more_flag),
            (EndSign::PageCount, pages_left == Some(false)),
            // Repeated rows make up the number without being all the rows.
            (EndSign::TotalReached, self.counts.is_reached() && self.repeat_finder.repeats.count == 0),
            (EndSign::NoPointer, !has_pointer && (*has_empty_pointer || self.had_pointer) && pages_left != Some(true)),
        ];
        self.end_signs.clear();
        if explicit_flag(reply) != Some(true) {
            signs.into_iter().filter(|(_, is_given)| *is_given).for_each(|(sign, _)| self.note_end_sign(sign));
        }
        self.had_more_flag |= flag_says_more == Some(true);
        self.had_pointer |= has_pointer;
    }

    fn note_end_sign(&mut self, sign: EndSign) {
        if !self.disproved.contains(&sign) {
            self.end_signs.push(sign);
        }
    }

    fn said(&self, sign: EndSign) -> bool {
        self.end_signs.contains(&sign)
    }

    /// Where the setting leads from this reply, if anywhere.
    fn follow_setting(&self, reply: &PageReply) -> Result<Option<NextPage>> {
        let name = self.name;
        let has_records = reply.records.count > 0;
        let send = |parameter: &String, value: Value| NextPage::Parameter(parameter.clone(), value);
        let link_at = |path: &str| {
            let mut fields =
                reply.envelope.fields.iter().filter(|field| field.path == path).chain(field_at(&reply.envelope, path));
            let link = fields.find(|field| field.kind == FieldKind::Text && !field.text.is_empty());
            match link.map(|link| reply.url.join(&link.text)) {
                Some(Ok(url)) if matches!(url.scheme(), "http" | "https") => Ok(Some(NextPage::Url(url))),
                Some(_) => refuse!("{name} gave a next link that is not an HTTP URL"),
                None => Ok(None),
            }
        };
        Ok(match self.paginate {
            Paginate::Unset | Paginate::Off => None,
            Paginate::LinkHeader => link_at(LINK_PATH)?,
            Paginate::Next(path) => link_at(path)?,
            Paginate::Token { path, parameter } => token_at(&reply.envelope, path).map(|token| send(parameter, token)),
            Paginate::Page { parameter, start } => {
                let says_more = explicit_flag(reply) == Some(true)
                    || self.has_pages_left(reply) == Some(true)
                    || reply.signs.pointer.as_ref().is_some_and(|pointer| pointer.is_explicit);
                (has_records || says_more).then(|| send(parameter, start.saturating_add(self.pages).into()))
            }
            Paginate::Offset { parameter, start } => {
                has_records.then(|| send(parameter, start.saturating_add(self.records).into()))
            }
            Paginate::After { column, .. } if has_records && reply.last_value.is_none() => {
                refuse!("the last record of {name} has no {column}, which `paginate` names")
            }
            Paginate::After { parameter, .. } => reply.last_value.clone().map(|value| send(parameter, value.into())),
        })
    }

    /// Whether two things agree that this page is the last, which saves asking for another.
    fn is_end_corroborated(&self, reply: &PageReply) -> bool {
        let by_flag = self.said(EndSign::ExplicitFlag);
        let by_total = self.said(EndSign::TotalReached);
        if reply.records.count == 0 {
            return explicit_flag(reply) == Some(false) || by_total || self.said(EndSign::PageCount);
        }
        // A total may be stale, so it does not outweigh a link or a token that the server has filled in.
        let server_leads_on = self.paginate.path().is_some() || *self.paginate == Paginate::LinkHeader;
        (by_flag && (by_total || (self.had_more_flag && !self.counts.is_short())))
            || (by_total && self.counts.is_proven() && !server_leads_on)
    }

    /// Whether `next` may bring anything new, given that it may lead to a page that was read already.
    fn is_worth_asking(&mut self, next: &NextPage, reply: &PageReply) -> Result<bool> {
        let is_same = self.next.as_ref() == Some(next) || *next == NextPage::Url(reply.url.clone());
        if !is_same && self.asked.contains(next) {
            if self.expects_end() {
                return Ok(false);
            }
            refuse!("{} leads back to a page that it gave already, after page {}", self.name, self.pages);
        }
        if explicit_flag(reply) == Some(true) || self.has_pages_left(reply) == Some(true) {
            return Ok(true);
        }
        // A scroll keeps one token for all its pages, so the same token is tried again while it brings records.
        let (may_scroll, looks_like_end) = match next {
            NextPage::Url(url) => (self.counts.is_short(), may_be_same_page(&reply.url, url)),
            NextPage::Parameter(_, token) => (true, token == "0" || token == "-1"),
        };
        if is_same || looks_like_end {
            self.note_end_sign(EndSign::SamePage);
        }
        Ok(!is_same || (may_scroll && reply.records.count > 0))
    }

    /// Where the setting leads nowhere: refuses a reply that shows that there is more.
    fn check_nothing_is_left(&self, reply: &PageReply) -> Result<()> {
        let PageReply { envelope, signs, .. } = reply;
        let has_named_field = self.paginate.path().is_some_and(|path| {
            field_at(envelope, path).is_some_and(|field| field.kind == FieldKind::Null || field.text.is_empty())
        });
        // Nothing has shown yet that the setting fits this API, so that even a vague sign counts.
        let is_untried = self.pages == 1 && !self.is_positional && !has_named_field;
        let misspelt =
            if is_untried { self.paginate.path().and_then(|path| meant_instead_of(envelope, path)) } else { None };
        let pointer = signs
            .pointer
            .as_ref()
            .filter(|pointer| pointer.is_explicit)
            .or(misspelt.as_ref())
            .or(signs.pointer.as_ref());

        let has_ended = self.said(EndSign::ExplicitFlag) || self.said(EndSign::PageCount);
        let is_reached = self.said(EndSign::TotalReached);
        let flag = signs.flag.as_ref().filter(|flag| flag.says_more);
        let mut is_count = false;
        let sign = if let Some(flag) = flag.filter(|flag| flag.is_explicit) {
            &flag.path
        } else if has_ended {
            return Ok(());
        } else if let Some(pointer) = pointer.filter(|pointer| self.is_left_behind(pointer, reply, is_untried)) {
            &pointer.path
        } else if is_reached {
            return Ok(());
        } else if let Some(flag) = flag.filter(|_| is_untried) {
            &flag.path
        } else if let Some((path, _)) = &signs.page_count
            && self.has_pages_left(reply) == Some(true)
            && (self.check_total || is_untried)
        {
            is_count = !is_untried;
            path
        } else if let Some(total) = &signs.total
            && is_untried
            && self.counts.is_short()
        {
            is_count = true;
            &total.path
        } else {
            return Ok(());
        };
        let advice =
            PagingAdvice { paginate: self.paginate, envelope, signs, parameters: self.parameters }.words(pointer);
        let if_rough = if is_count { ", or check_total = false if that count is not to be trusted" } else { "" };
        refuse!("{} has more pages, going by {}; {advice}{if_rough}", self.name, redact::excerpt(sign, 80))
    }

    /// Whether a link or token that the setting does not follow is reason to think that rows are missing.
    fn is_left_behind(&self, pointer: &PagePointer, reply: &PageReply, is_untried: bool) -> bool {
        let has_records = reply.records.count > 0;
        if self.said(EndSign::TotalReached) {
            // A bare `total` may be that of the page, so it does not outweigh a link named `next`.
            let is_bare = reply.signs.total.as_ref().is_some_and(|total| total.name != TotalName::Unambiguous);
            return self.pages == 1 && is_bare && pointer.is_url && pointer.is_explicit;
        }
        match self.paginate {
            Paginate::Page { .. } | Paginate::Offset { .. } | Paginate::After { .. } => false,
            _ if !pointer.is_explicit => is_untried && has_records,
            // Once the setting has led somewhere, a token beside it may be one that is always filled.
            _ => self.pages == 1 || (pointer.is_url && has_records),
        }
    }
}

/// What a flag that can only be about paging says: whether there is more.
fn explicit_flag(reply: &PageReply) -> Option<bool> {
    reply.signs.flag.as_ref().filter(|flag| flag.is_explicit).map(|flag| flag.says_more)
}

fn token_at(envelope: &Envelope, path: &str) -> Option<Value> {
    let field = field_at(envelope, path)?;
    match field.kind {
        FieldKind::Null | FieldKind::Boolean => None,
        FieldKind::Text | FieldKind::Number => (!field.text.is_empty()).then(|| field.text.as_str().into()),
        FieldKind::Json => {
            let token: Value = serde_json::from_str(&field.text).ok()?;
            (token != serde_json::json!({}) && token != serde_json::json!([])).then_some(token)
        }
    }
}
