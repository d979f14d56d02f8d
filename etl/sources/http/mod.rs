//! An HTTP API as a source. Every page is downloaded whole before anything is written.

mod auth;
mod envelope;
mod paging;

use std::path::Path;
use std::sync::Arc;

use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Method, Response, StatusCode};
use serde_json::Value;
use url::Url;

pub use auth::Auth;
pub use paging::Paginate;

use self::envelope::Envelope;
use self::paging::{NextPage, PageReply, Pager};
use super::chain::{FetchedPage, Pages, fingerprint};
use super::cursor::Cursors;
use super::fetched::{Fetched, OnChange};
use super::spool::{Page, Spool};
use crate::base::http::{FetchError, Fetcher, Request, label};
use crate::base::progress::{self, Ticker};
use crate::base::{StepError, text};
use crate::data::names::pair;
use crate::formats::Format;
use crate::formats::error::Result;

/// The request for one item's first page, with its placeholders filled in.
pub struct Call {
    pub item: String,
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    /// An object is sent as JSON, and a string as it is.
    pub body: Option<Value>,
}

pub struct Web<'a> {
    pub fetcher: Fetcher,
    pub auth: Option<&'a Auth>,
    pub paginate: &'a Paginate,
    pub format: Arc<dyn Format>,
    pub item_column: Option<String>,
}

struct Download {
    spool: Spool,
    links: Vec<FetchedPage>,
    authorization: Option<HeaderValue>,
    ticker: Ticker,
    bytes: u64,
}

impl Web<'_> {
    pub async fn fetch(
        self,
        calls: Vec<Call>,
        folder: &Path,
        cursors: Option<Cursors>,
        on_change: OnChange,
    ) -> Result<Fetched> {
        let mut download = Download {
            spool: Spool::new(folder)?,
            links: Vec::new(),
            authorization: None,
            ticker: Ticker::start(),
            bytes: 0,
        };
        for call in &calls {
            self.fetch_pages(call, &mut download).await.map_err(|error| match error {
                StepError::Abort(cause) if !call.item.is_empty() => {
                    StepError::Abort(format!("for {}: {cause}", call.item))
                }
                StepError::Retryable(cause) if !call.item.is_empty() => {
                    StepError::Retryable(format!("for {}: {cause}", call.item))
                }
                other => other,
            })?;
        }
        let name = match calls.as_slice() {
            [only] => label(&only.url),
            _ => calls.first().map(|call| call.url.origin().ascii_serialization()).unwrap_or_default(),
        };
        let asked: String =
            calls.iter().map(|call| format!("{} {:?}\n", call.url, call.body.as_ref().map(Value::to_string))).collect();
        // The items are part of the content, and so of its digest.
        let mut items = calls.iter().filter(|_| self.item_column.is_some()).map(|call| call.item.as_str());
        items.try_for_each(|item| download.spool.write(item.as_bytes()))?;
        let pages = Pages { name, links: download.links, format: self.format, item_column: self.item_column, cursors };
        Fetched::new(pages, &asked, download.spool.digest(), on_change)
    }

    async fn fetch_pages(&self, call: &Call, download: &mut Download) -> Result<()> {
        let mut pager = Pager::new(self.paginate);
        let mut turn = pager.first();
        loop {
            let response = self.send(call.request(turn.as_ref()), &mut download.authorization).await?;
            let (url, link, no_content) = (
                response.url().clone(),
                paging::next_link(response.headers()),
                response.status() == StatusCode::NO_CONTENT,
            );
            let name = label(&call.url);
            let page = download.save(response, &name).await?;
            if page.is_empty() && !no_content {
                return Err(StepError::Retryable(format!("{name} answered with an empty body")));
            }
            let mut seen = PageReply {
                url,
                link,
                envelope: Envelope::read(page.reader()),
                records: 0,
                content: 0,
                last_value: None,
            };
            if let Some(complaint) = seen.envelope.error() {
                return Err(StepError::Retryable(format!("{name} answered with an error: {complaint}")));
            }
            let is_paged = !matches!(self.paginate, Paginate::Unset | Paginate::Off);
            if is_paged && !no_content {
                self.count(&page, &mut seen)?;
            }
            turn = pager.next(&name, &seen)?;
            let number = if is_paged { format!("page {}", pager.pages) } else { String::new() };
            let place = format!("{} {number}", call.item).trim().to_owned();
            download.links.extend((!no_content).then(|| FetchedPage { page, place, item: call.item.clone() }));
            if turn.is_none() {
                return Ok(());
            }
        }
    }

    /// The reply, if it is a good one. An OAuth2 token that has run out is replaced once.
    async fn send(&self, mut request: Request, authorization: &mut Option<HeaderValue>) -> Result<Response> {
        loop {
            let is_fresh = authorization.is_none();
            if let Some(auth) = self.auth.filter(|_| is_fresh) {
                *authorization = Some(auth.header(&self.fetcher).await?);
            }
            if let Some(value) = authorization {
                request.headers.insert(AUTHORIZATION, value.clone());
            }
            let response = self.fetcher.send(&request).await?;
            match response.status() {
                StatusCode::UNAUTHORIZED if !is_fresh && matches!(self.auth, Some(Auth::Client { .. })) => {
                    *authorization = None
                }
                status
                    if status.is_success()
                        && (status != StatusCode::PARTIAL_CONTENT || *self.paginate != Paginate::Unset) =>
                {
                    return Ok(response);
                }
                _ => return Err(FetchError::refused(response).await.into()),
            }
        }
    }

    fn count(&self, page: &Page, seen: &mut PageReply) -> Result<()> {
        let stream = page.stream();
        let mut records = self.format.decode(&stream)?;
        while records.advance()? {
            seen.records += 1;
            // The first few tell one page from another.
            if seen.records <= 20 {
                seen.content = seen.content.rotate_left(1) ^ fingerprint(&*records);
            }
            if let Paginate::After { column, .. } = self.paginate {
                seen.last_value = pair(&[column], records.columns())[0]
                    .map(|column| records.cell(column).to_string())
                    .filter(|value| !value.is_empty());
            }
        }
        Ok(())
    }
}

impl Download {
    async fn save(&mut self, mut response: Response, name: &str) -> Result<Page> {
        let media_type = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).map(str::to_owned);
        let end = self.bytes + response.content_length().unwrap_or(0);
        while let Some(chunk) = response.chunk().await.map_err(|error| FetchError::broken(response.url(), error))? {
            self.spool.write(&chunk)?;
            self.bytes += chunk.len() as u64;
            progress::reached(self.bytes, end.max(self.bytes));
            self.ticker.say(|| {
                format!("{} in {}", indicatif::DecimalBytes(self.bytes), text::count(self.links.len() + 1, "page"))
            });
        }
        self.spool.seal(name.to_owned(), media_type)
    }
}

impl Call {
    /// A paging parameter goes into the JSON body if that has a key for it, and else into the query.
    fn request(&self, turn: Option<&NextPage>) -> Request {
        let (mut url, mut body) = (self.url.clone(), self.body.clone());
        match turn {
            Some(NextPage::Url(next)) => url = next.clone(),
            Some(NextPage::Parameter(name, value)) => match body
                .as_mut()
                .and_then(|body| body.pointer_mut(&format!("/{}", name.replace('.', "/"))))
            {
                Some(slot) => *slot = value.clone(),
                None => {
                    let is_other =
                        |pair: &&str| url::form_urlencoded::parse(pair.as_bytes()).all(|(key, _)| key != name.as_str());
                    let others: Vec<&str> = self.url.query().unwrap_or_default().split('&').filter(is_other).collect();
                    url.set_query(Some(&others.join("&")));
                    url.query_pairs_mut().append_pair(name, &crate::config::as_text(value));
                }
            },
            None => {}
        }
        let body = body.map(|body| match body {
            Value::String(text) => ("application/x-www-form-urlencoded", text),
            json => ("application/json", json.to_string()),
        });
        Request { method: self.method.clone(), url, trusted: self.url.origin(), headers: self.headers.clone(), body }
    }
}
