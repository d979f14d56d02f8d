//! An HTTP API as a source. Every page is downloaded whole, and checked, before anything is written.
//!
//! `download` fetches a page, `signs` reads what it says of further ones, `paging` chooses the next,
//! and `verdict` decides whether the finished walk got every row.

mod advice;
mod auth;
mod download;
mod headers;
mod paging;
mod repeats;
mod request;
mod signs;
mod totals;
mod verdict;

use std::path::Path;
use std::sync::Arc;

use reqwest::StatusCode;
use serde_json::Value;

pub use auth::Auth;
pub use request::{Call, Paginate};

use self::download::{Download, PageAnswer};
use self::paging::Pager;
use self::verdict::{AcceptedWalk, FinishedWalk};
use super::pages::{FetchedPage, Pages};
use super::{Listing, SourceKind};
use crate::base::http::{Fetcher, label};
use crate::base::{StepError, text};
use crate::formats::Format;
use crate::formats::error::Result;

/// How many notes are given one by one, where many items of `each` have one. The same goes for warnings.
const MAX_LINES: usize = 5;

pub struct Web<'a> {
    pub fetcher: Fetcher,
    pub auth: Option<&'a Auth>,
    pub paginate: &'a Paginate,
    pub format: Arc<dyn Format>,
    pub item_column: Option<String>,
    /// The key's columns, under the source's names. Those that the records lack are passed over.
    pub key: Vec<String>,
    /// Whether a count that the source states is compared with the records.
    pub check_total: bool,
}

impl Web<'_> {
    pub async fn fetch(self, calls: Vec<Call>, folder: &Path) -> Result<Listing> {
        let mut download = Download::new(&self, folder)?;
        let mut pages = Vec::new();
        let mut notes = Vec::new();
        let mut warnings = Vec::new();
        let mut empty_items = Vec::new();
        let mut stated_count = (!calls.is_empty()).then_some(0);
        for call in &calls {
            let for_item =
                |line: String| if call.item.is_empty() { line } else { format!("for {}: {line}", call.item) };
            let (item_pages, accepted) = self.fetch_item(call, &mut download).await.map_err(|error| match error {
                StepError::Abort(cause) => StepError::Abort(for_item(cause)),
                StepError::Retryable(cause) => StepError::Retryable(for_item(cause)),
                other => other,
            })?;
            pages.extend(item_pages);
            empty_items.extend(accepted.is_empty.then(|| call.item.clone()));
            notes.extend(accepted.notes.into_iter().map(for_item));
            warnings.extend(accepted.warnings.into_iter().map(for_item));
            stated_count = stated_count.zip(accepted.stated_count).map(|(sum, count)| sum + count);
        }
        let name = match calls.as_slice() {
            [only] => label(&only.url),
            _ => calls.first().map(|call| call.url.origin().ascii_serialization()).unwrap_or_default(),
        };
        let request: String =
            calls.iter().map(|call| format!("{} {:?}\n", call.url, call.body.as_ref().map(Value::to_string))).collect();
        // Items that go into a column are part of the content, and so of its digest.
        let items: String = match self.item_column {
            Some(_) => calls.iter().map(|call| call.item.as_str()).collect(),
            None => String::new(),
        };
        let digest = download.digest(pages.iter().map(|fetched| &fetched.page), &items)?;
        let (notes, warnings) = (shorten(notes, "more note"), shorten(warnings, "more warning"));
        let pages = Pages { name, pages, digest, format: self.format, item_column: self.item_column };
        Ok(Listing { stated_count, empty_items, notes, warnings, ..pages.into_listing(SourceKind::Url, &request) })
    }

    /// Walks through one item's pages until a walk is accepted.
    async fn fetch_item(&self, call: &Call, download: &mut Download<'_>) -> Result<(Vec<FetchedPage>, AcceptedWalk)> {
        let name = label(&call.url);
        let parameters = call.parameters();
        let mut earlier = Vec::new();
        loop {
            let mut pager = Pager::new(&name, self.paginate, &parameters, self.check_total);
            let mut pages = Vec::new();
            loop {
                let request = call.request(pager.next.as_ref())?;
                let (page, reply) = match download.page(&request, &name, &parameters).await? {
                    PageAnswer::Data(_, reply) if pager.is_past_the_end(&reply)? => break,
                    PageAnswer::Data(page, reply) => (page, reply),
                    PageAnswer::NoData(status, _) if means_past_the_end(status, &pager) => break,
                    PageAnswer::NoData(_, error) => return Err(error),
                };
                let goes_on = pager.turn(&reply)?;
                let number = if self.paginate.is_paged() { format!("page {}", pager.pages) } else { String::new() };
                let place = format!("{} {number}", call.item).trim().to_owned();
                pages.extend(page.map(|page| FetchedPage { page, place, item: call.item.clone() }));
                if !goes_on {
                    break;
                }
            }
            let walk = FinishedWalk {
                records: pager.records,
                repeats: pager.repeat_finder.repeats,
                total: pager.counts.range(),
                is_positional: pager.is_positional,
                may_have_page_zero: matches!(self.paginate, Paginate::Page { start: 1, .. }),
            };
            if let Some(mut accepted) = verdict::judge(&name, &walk, &earlier, !self.key.is_empty())? {
                accepted.warnings.extend(pager.warning);
                return Ok((pages, accepted));
            }
            tracing::info!("{name} may have changed while its pages were read; walking them again");
            earlier.push(walk);
        }
    }
}

/// Whether an answer without data confirms that the page before it was the last.
fn means_past_the_end(status: StatusCode, pager: &Pager) -> bool {
    // These say nothing of the page that was asked for.
    let is_about_server_or_client = status.is_server_error()
        || matches!(status, StatusCode::UNAUTHORIZED | StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS);
    if is_about_server_or_client { pager.is_sure_of_end() } else { pager.expects_end() }
}

fn shorten(mut lines: Vec<String>, noun: &str) -> Vec<String> {
    if lines.len() > MAX_LINES + 1 {
        let rest = lines.split_off(MAX_LINES);
        rest.iter().for_each(|line| tracing::info!("{line}"));
        lines.push(format!("and {} in the log", text::count(rest.len(), noun)));
    }
    lines
}
