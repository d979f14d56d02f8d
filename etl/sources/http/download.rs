//! Fetches one page into the spool, and reads it once for all that paging needs to know of it.

use std::io;
use std::path::Path;

use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue};
use reqwest::{Response, StatusCode};

use super::Web;
use super::auth::Auth;
use super::headers::{header_fields, range_total};
use super::paging::PageReply;
use super::repeats::PageRecords;
use super::request::Paginate;
use super::signs::{PagingSigns, name_listed_links};
use crate::base::http::{FetchError, ReplyBody, Request};
use crate::base::progress::{self, Ticker};
use crate::base::{StepError, text};
use crate::data::names::pair;
use crate::formats::Records;
use crate::formats::envelope::Envelope;
use crate::formats::error::{Result, unreadable};
use crate::sources::spool::{Page, Spool};

/// A server's answer to the request for a page.
pub enum PageAnswer {
    /// The page is `None` for a 204.
    Data(Option<Page>, Box<PageReply>),
    /// A bad status, or a body with no data in it. It is a failure, unless it is how the server says "past the end".
    NoData(StatusCode, StepError),
}

pub struct Download<'a> {
    web: &'a Web<'a>,
    spool: Spool,
    authorization: Option<HeaderValue>,
    ticker: Ticker,
    bytes: u64,
    /// How many bodies are in the spool.
    saved: usize,
}

/// One request's answer, and whether its body may have been cut off without a trace.
struct PageAttempt {
    answer: Result<PageAnswer>,
    may_be_cut_off: bool,
}

#[derive(PartialEq)]
enum FetchPurpose {
    Load,
    /// The page is fetched a second time, to see whether its records are the same.
    Compare,
}

struct SavedBody {
    page: Page,
    /// It has no framing and no final line end.
    has_open_end: bool,
}

/// What was read of a body, as far as reading got.
#[derive(Default)]
struct BodyContent {
    records: PageRecords,
    last_value: Option<String>,
    envelope: Envelope,
    is_error_reply: bool,
}

impl<'a> Download<'a> {
    pub fn new(web: &'a Web<'a>, folder: &Path) -> Result<Self> {
        Ok(Self { web, spool: Spool::new(folder)?, authorization: None, ticker: Ticker::start(), bytes: 0, saved: 0 })
    }

    /// `name` is what messages call the source, and `parameters` are those of the user's request.
    pub async fn page(&mut self, request: &Request, name: &str, parameters: &[(String, String)]) -> Result<PageAnswer> {
        let first = self.attempt(request, name, parameters, FetchPurpose::Load).await?;
        if !first.may_be_cut_off {
            return first.answer;
        }
        // A connection is unlikely to break twice at the same byte.
        let second = self.attempt(request, name, parameters, FetchPurpose::Compare).await?;
        let outcome = |attempt: &PageAttempt| match &attempt.answer {
            Ok(PageAnswer::Data(_, reply)) => Ok(reply.records.content),
            Ok(PageAnswer::NoData(_, error)) | Err(error) => Err(error.clone()),
        };
        if outcome(&first) != outcome(&second) {
            return Err(StepError::Retryable(format!(
                "{name} may be cut off: its reply has no length and no final line end, and was different when asked for again"
            )));
        }
        first.answer
    }

    /// Stands for the bytes of `pages`, and then of `items`.
    pub fn digest<'p>(mut self, mut pages: impl ExactSizeIterator<Item = &'p Page>, items: &str) -> Result<String> {
        // The spool has hashed all that it holds, which saves reading it again if nothing was discarded.
        if pages.len() == self.saved {
            self.spool.write(items.as_bytes())?;
            return Ok(self.spool.digest());
        }
        let mut hasher = blake3::Hasher::new();
        let hashed = pages.try_for_each(|page| io::copy(&mut page.reader(), &mut hasher).map(drop));
        hashed.map_err(|error| unreadable("the download", error))?;
        Ok(hasher.update(items.as_bytes()).finalize().to_string())
    }

    async fn attempt(
        &mut self,
        request: &Request,
        name: &str,
        parameters: &[(String, String)],
        purpose: FetchPurpose,
    ) -> Result<PageAttempt> {
        let response = self.send(request.clone()).await?;
        let status = response.status();
        let no_data = |error| Ok(PageAttempt { answer: Ok(PageAnswer::NoData(status, error)), may_be_cut_off: false });
        // A part is not the whole, unless paging or a count will show what is missing.
        let is_unchecked_part = status == StatusCode::PARTIAL_CONTENT
            && *self.web.paginate == Paginate::Unset
            && range_total(response.headers()).is_none();
        if !status.is_success() || is_unchecked_part {
            return no_data(FetchError::refused(response).await.into());
        }
        if status == StatusCode::ACCEPTED {
            return no_data(StepError::Retryable(format!("{name} answered 202, so its data is not ready yet")));
        }
        let url = response.url().clone();
        let mut headers = Envelope::default();
        headers.fields = header_fields(response.headers());

        let mut content = BodyContent::default();
        let mut page = None;
        let mut may_be_cut_off = false;
        if status != StatusCode::NO_CONTENT {
            let body = self.save(response, name).await?;
            if body.page.is_empty() {
                return no_data(StepError::Retryable(format!("{name} answered with an empty body")));
            }
            let needs_every_record = self.web.paginate.is_paged()
                || body.has_open_end
                || purpose == FetchPurpose::Compare
                || headers.stated_total().is_some();
            let answer = match self.read(&body.page, needs_every_record, &mut content) {
                Ok(()) => None,
                // Records beside the error show that this page is not past the end.
                Err(error)
                    if content.is_error_reply && content.envelope.surrounds_records() && content.records.count > 0 =>
                {
                    return Err(StepError::Retryable(error.to_string()));
                }
                // The server may well have recovered by the next attempt.
                Err(error) if content.is_error_reply => return no_data(StepError::Retryable(error.to_string())),
                Err(error) if content.records.count == 0 => Some(Ok(PageAnswer::NoData(status, error))),
                Err(error) => Some(Err(error)),
            };
            if let Some(answer) = answer {
                return Ok(PageAttempt { answer, may_be_cut_off: body.has_open_end });
            }
            // One JSON document shows by its closing bracket that it is whole.
            may_be_cut_off = body.has_open_end && content.envelope.documents != 1;
            page = Some(body.page);
        }
        let BodyContent { records, last_value, mut envelope, .. } = content;
        name_listed_links(&mut envelope);
        envelope.fields.extend(headers.fields);
        let signs = PagingSigns::read(&envelope, &url, parameters);
        let reply = Box::new(PageReply { url, envelope, signs, records, last_value });
        Ok(PageAttempt { answer: Ok(PageAnswer::Data(page, reply)), may_be_cut_off })
    }

    /// The reply, whatever its status. An OAuth2 token that has run out is replaced once.
    async fn send(&mut self, mut request: Request) -> Result<Response> {
        let Web { auth, fetcher, .. } = self.web;
        loop {
            let is_fresh = self.authorization.is_none();
            if is_fresh && let Some(auth) = auth {
                self.authorization = Some(auth.header(fetcher).await?);
            }
            if let Some(value) = &self.authorization {
                request.headers.insert(AUTHORIZATION, value.clone());
            }
            let response = fetcher.send(&request).await?;
            if response.status() != StatusCode::UNAUTHORIZED || is_fresh || !matches!(auth, Some(Auth::Client { .. })) {
                return Ok(response);
            }
            self.authorization = None;
        }
    }

    async fn save(&mut self, response: Response, name: &str) -> Result<SavedBody> {
        let media_type = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).map(str::to_owned);
        let end = self.bytes + response.content_length().unwrap_or(0);
        let mut body = ReplyBody::new(response);
        let mut last_byte = None;
        self.saved += 1;
        while let Some(chunk) = body.chunk().await? {
            self.spool.write(&chunk)?;
            self.bytes += chunk.len() as u64;
            last_byte = chunk.last().copied().or(last_byte);
            progress::reached(self.bytes, end.max(self.bytes));
            self.ticker
                .say(|| format!("{} in {}", indicatif::DecimalBytes(self.bytes), text::count(self.saved, "page")));
        }
        let has_open_end = !body.is_framed() && !matches!(last_byte, Some(b'\n' | b'\r'));
        Ok(SavedBody { page: self.spool.seal(name.to_owned(), media_type)?, has_open_end })
    }

    fn read(&self, page: &Page, needs_every_record: bool, content: &mut BodyContent) -> Result<()> {
        let stream = page.stream();
        let mut records = self.web.format.decode(&stream)?;
        records.keep_in_envelope(self.web.paginate.path().unwrap_or_default());
        let read = self.read_records(&mut *records, needs_every_record, content);
        content.is_error_reply = records.is_error_reply();
        content.envelope = records.envelope().cloned().unwrap_or_default();
        read
    }

    fn read_records(
        &self,
        records: &mut dyn Records,
        needs_every_record: bool,
        content: &mut BodyContent,
    ) -> Result<()> {
        let has_envelope = records.envelope().is_some_and(Envelope::surrounds_records);
        // The place of the column that `after` names, and how many columns there were when it was looked up.
        let mut after_column = None;
        let mut known_columns = 0;
        while records.advance()? {
            if !needs_every_record {
                content.records.count += 1;
                // A second record shows that this is no error message, and nothing else is asked of a plain download.
                if content.records.count == 2 && !has_envelope {
                    break;
                }
                continue;
            }
            content.records.add(records, &self.web.key);
            if let Paginate::After { column, .. } = self.web.paginate {
                if known_columns != records.columns().len() {
                    known_columns = records.columns().len();
                    after_column = pair(&[column], records.columns())[0];
                }
                let value = after_column.map(|column| records.cell(column).to_string());
                content.last_value = value.filter(|value| !value.is_empty());
            }
        }
        Ok(())
    }
}
