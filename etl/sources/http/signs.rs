//! Finds what a reply says about further pages, by the names that widely used APIs give it.
//!
//! All of this is guesswork, so it only reports. `paging.rs` decides how far each sign is believed.

use url::Url;

use super::headers::LINK_PATH;
use super::request::{HEADER_PREFIX, PAGE_PARAMETERS, is_named, is_position};
use crate::formats::envelope::{Envelope, EnvelopeField, FieldKind, StatedTotal, TotalName, is_one_of, plain};

/// Flags that are true while there are more pages, and flags that are true on the last.
const MORE_FLAGS: &str = "more hasmore hasnext hasnextpage hasmorepages hasmoreresults hasmoreitems hasmoredata \
    hasmorerecords moreresult moreresults morerecords moreavailable moreresultsavailable moreitemsincollection istruncated \
    exceededtransferlimit";
const LAST_FLAGS: &str = "islast islastpage lastpage endofstream endofrecords";
/// The same, under names that may be about something else, such as a job.
const VAGUE_MORE_FLAGS: &str = "truncated next";
const VAGUE_LAST_FLAGS: &str = "last done";

const PAGE_COUNTS: &str = "totalpages lastpage pagecount numpages nbpages numberofpages totalpagecount pagestotal";
/// What may follow `next` in the name of a link or a token, in any number and order.
const AFTER_NEXT: &str = "page url uri link href path token cursor offset records results marker mark continuation key \
    starting start index after number num id max batch skip str";
/// Tokens that are there only while there are more pages.
const TOKENS: &str = "continuation continuationtoken continue resumptiontoken paginationtoken lastevaluatedkey locator";
/// Tokens that some APIs give on the last page too, or that may repeat the request.
const VAGUE_TOKENS: &str = "after aftercursor afterkey searchafter endcursor cursor scrollid marker bookmark pagetoken";
/// Words in the name of a link that does not lead on.
const OTHER_LINKS: &str =
    "self first prev last current this before back canonical delta sync refresh alternate download export";
/// Parameters that do not choose a page.
const VIEW_PARAMETERS: &str =
    "limit size pagesize perpage pagelimit count top rows maxresults format sort order orderby";

/// A flag such as `has_more`.
pub struct MoreFlag {
    pub path: String,
    pub says_more: bool,
    /// Its name can only be about paging.
    pub is_explicit: bool,
}

/// A filled link or token for the next page.
#[derive(Clone)]
pub struct PagePointer {
    pub path: String,
    pub is_url: bool,
    /// Its name says that a further page exists.
    pub is_explicit: bool,
}

pub struct PagingSigns {
    pub flag: Option<MoreFlag>,
    pub pointer: Option<PagePointer>,
    /// A field for the next page is there and is empty, as in `"next": null`.
    pub has_empty_pointer: bool,
    /// A flag such as `first: false` says so.
    pub has_earlier_page: bool,
    /// The path and the value of the number of pages.
    pub page_count: Option<(String, u64)>,
    /// The number that the reply gives its own page.
    pub page_number: Option<u64>,
    pub total: Option<StatedTotal>,
}

impl PagingSigns {
    /// `url` is where the reply came from, and `parameters` are those of the user's request.
    pub fn read(envelope: &Envelope, url: &Url, parameters: &[(String, String)]) -> Self {
        let fields = || envelope.fields.iter().filter(|field| field.kind != FieldKind::Json);
        // A field that only repeats a parameter, as `"count": 100` after `?count=100`, tells nothing.
        let is_echo = |field: &EnvelopeField| {
            parameters.iter().any(|(name, value)| *value == field.text && is_named(name, field.name()))
        };
        // The fields of a lone record are data, unless their names can only be about paging.
        let is_sign = |is_explicit: bool| is_explicit || !envelope.is_record;

        let flags =
            fields().filter_map(|field| Some((field, flag(field)?))).filter(|(_, flag)| is_sign(flag.is_explicit));
        let flag = flags.min_by_key(|(field, flag)| (!flag.is_explicit, field.paging_names().len(), !flag.says_more));
        let pointers = fields().filter(|field| !is_echo(field)).filter_map(|field| pointer(field, envelope, url));
        let pointers = pointers.filter(|pointer| is_sign(pointer.is_explicit));
        let page_number = number_named(envelope, PAGE_PARAMETERS).or_else(|| number_named(envelope, "number"));
        // A bare `pages` may be those of a book, unless it stands among other facts of paging.
        let bare_pages =
            number_named(envelope, "pages").filter(|(field, _)| page_number.is_some() || field.names.len() > 1);
        let page_count = number_named(envelope, PAGE_COUNTS).or(bare_pages).filter(|_| !envelope.is_record);
        Self {
            flag: flag.map(|(_, flag)| flag),
            pointer: pointers.min_by_key(|pointer| (!pointer.is_explicit, !pointer.is_url, pointer.path != LINK_PATH)),
            has_empty_pointer: fields().any(is_empty_pointer),
            has_earlier_page: fields().any(|field| match field.paging_names() {
                [name] if is_one_of(name, "first isfirst isfirstpage firstpage") => field.text == "false",
                [name] => is_one_of(name, "hasprev hasprevious hasprevpage haspreviouspage") && field.text == "true",
                _ => false,
            }),
            page_count: page_count.map(|(field, count)| (field.path.clone(), count)),
            page_number: page_number.map(|(_, number)| number),
            total: envelope
                .stated_total()
                .filter(|total| total.name != TotalName::Count || !envelope.field(&total.path).is_some_and(is_echo)),
        }
    }
}

/// Gives the item `{"rel": "next", "href": …}` of a list such as `links` the path `links.next`.
/// Its index would not do in a setting, as it changes when a `prev` link joins the list.
pub fn name_listed_links(envelope: &mut Envelope) {
    let relations = envelope.fields.iter().filter(|field| is_one_of(field.name(), "rel relation"));
    let named = relations.filter(|field| field.text.eq_ignore_ascii_case("next")).filter_map(|relation| {
        let (item, _) = relation.path.rsplit_once('.')?;
        let (list, _) = item.rsplit_once('.')?;
        let target = ["href", "url", "uri", "link"].iter().find_map(|key| envelope.field(&format!("{item}.{key}")))?;
        let mut names = relation.names[..relation.names.len().saturating_sub(2)].to_vec();
        names.push("next".to_owned());
        Some(EnvelopeField { path: format!("{list}.next"), names, ..target.clone() })
    });
    let named: Vec<EnvelopeField> = named.collect();
    envelope.fields.extend(named);
}

/// The field that a path in `paginate` names: one of the body, else a header in any letter case.
pub fn field_at<'a>(envelope: &'a Envelope, path: &str) -> Option<&'a EnvelopeField> {
    let is_header =
        |field: &&EnvelopeField| field.path.starts_with(HEADER_PREFIX) && field.path.eq_ignore_ascii_case(path);
    envelope.field(path).or_else(|| envelope.fields.iter().find(is_header))
}

/// A filled field that `path`, which the reply lacks, is probably a slip for.
pub fn meant_instead_of(envelope: &Envelope, path: &str) -> Option<PagePointer> {
    let own_name = plain(path.rsplit('.').next().unwrap_or_default());
    let is_near = |field: &EnvelopeField| {
        // Two edits would turn any short name into another.
        let edits = if path.len() > 5 { 2 } else { 1 };
        strsim::damerau_levenshtein(&plain(&field.path), &plain(path)) <= edits
            || field.paging_names() == [own_name.as_str()]
    };
    let mut candidates = envelope.fields.iter().filter(|field| leads_on(field) && !field.is_in_array());
    let field = candidates.find(|field| is_near(field) && !is_other_link(field))?;
    Some(PagePointer { path: field.path.clone(), is_url: is_url(field), is_explicit: false })
}

/// The first field at envelope level with one of `names` and a whole number, and that number.
pub fn number_named<'a>(envelope: &'a Envelope, names: &str) -> Option<(&'a EnvelopeField, u64)> {
    envelope.fields.iter().find_map(|field| match field.paging_names() {
        [name] if is_one_of(name, names) => Some((field, field.text.parse().ok()?)),
        _ => None,
    })
}

/// Whether `link` asks for nothing that `current` did not, apart from naming the first page outright.
pub fn may_be_same_page(current: &Url, link: &Url) -> bool {
    link.path() == current.path() && new_parameters(current, link).is_empty()
}

/// The parameters of `link` that may choose another page than `current`.
fn new_parameters(current: &Url, link: &Url) -> Vec<(String, String)> {
    let is_new = |(name, value): &(String, String)| {
        let is_first_page =
            is_position(name, value) && (value == "0" || (value == "1" && is_named(name, PAGE_PARAMETERS)));
        let before = current.query_pairs().find(|(known, _)| known == name);
        !is_named(name, VIEW_PARAMETERS) && before.map_or(!is_first_page, |(_, known)| known != *value)
    };
    link.query_pairs().into_owned().filter(is_new).collect()
}

fn flag(field: &EnvelopeField) -> Option<MoreFlag> {
    let name = field.name();
    let is_explicit = is_one_of(name, MORE_FLAGS) || is_one_of(name, LAST_FLAGS);
    // A number in `last_page` or `more` is a count, while one in `has_more` is a flag.
    let takes_numbers = name.starts_with("has") || name.starts_with("is");
    let is_set = match field.text.to_ascii_lowercase().as_str() {
        "true" => true,
        "false" => false,
        digit @ ("0" | "1") if takes_numbers => digit == "1",
        _ => return None,
    };
    let says_more = if is_one_of(name, MORE_FLAGS) || is_one_of(name, VAGUE_MORE_FLAGS) {
        is_set
    } else if is_one_of(name, LAST_FLAGS) || is_one_of(name, VAGUE_LAST_FLAGS) {
        !is_set
    } else {
        return None;
    };
    // A flag inside some other object may be about another list. It can raise a doubt, and never settles one.
    let is_at_envelope_level = field.paging_names().len() == 1;
    let counts = is_at_envelope_level || (is_explicit && says_more && !field.is_in_array());
    counts.then(|| MoreFlag { path: field.path.clone(), says_more, is_explicit: is_explicit && is_at_envelope_level })
}

fn pointer(field: &EnvelopeField, envelope: &Envelope, url: &Url) -> Option<PagePointer> {
    if !leads_on(field) {
        return None;
    }
    let names = field.paging_names();
    let joined = names.concat();
    if is_url(field) {
        let link = url.join(&field.text).ok().filter(|link| link != url && !field.is_in_array())?;
        let is_explicit = joined.rfind("next").is_some_and(|at| is_next_name(&joined[at..]));
        return (is_explicit || is_unnamed_next_link(field, url, &link)).then(|| PagePointer {
            path: field.path.clone(),
            is_url: true,
            is_explicit,
        });
    }
    // These tokens are whole objects or arrays, of which `field` is one part.
    if names.len() > 1 && is_one_of(&names[0], "lastevaluatedkey afterkey searchafter") {
        let path = field.path.rsplitn(names.len(), '.').last()?.to_owned();
        return Some(PagePointer { path, is_url: false, is_explicit: names[0] == "lastevaluatedkey" });
    }
    let is_explicit = is_next_name(&joined) || is_one_of(&joined, TOKENS);
    // Facebook's `cursors` mark both ends of every page, the last included.
    let marks_page_end = field
        .path
        .strip_suffix("cursors.after")
        .is_some_and(|parent| envelope.field(&format!("{parent}cursors.before")).is_some_and(leads_on));
    // Airtable calls its token `offset`.
    let is_vague = is_one_of(&joined, VAGUE_TOKENS) || (joined == "offset" && field.text.parse::<u64>().is_err());
    (is_explicit || (is_vague && !marks_page_end)).then(|| PagePointer {
        path: field.path.clone(),
        is_url: false,
        is_explicit,
    })
}

fn is_empty_pointer(field: &EnvelopeField) -> bool {
    !leads_on(field) && field.text != "true" && is_next_name(&field.paging_names().concat())
}

/// Whether a URL under a name that tells nothing is the same request with another page chosen.
fn is_unnamed_next_link(field: &EnvelopeField, current: &Url, link: &Url) -> bool {
    if link.path() != current.path() || is_other_link(field) {
        return false;
    }
    let new = new_parameters(current, link);
    // A bare `href` or `url` is mostly the request itself, with its defaults spelled out.
    if is_one_of(&field.paging_names().concat(), "href url uri link request requesturl query contentlocation") {
        return new.iter().any(|(name, value)| is_position(name, value));
    }
    !new.is_empty()
}

fn is_other_link(field: &EnvelopeField) -> bool {
    OTHER_LINKS.split_ascii_whitespace().any(|word| field.names.iter().any(|name| name.contains(word)))
}

/// True of `nextpagetoken`, and not of `nextbillingdate`.
fn is_next_name(name: &str) -> bool {
    fn is_made_of_words(rest: &str) -> bool {
        rest.is_empty()
            || AFTER_NEXT.split_ascii_whitespace().any(|word| rest.strip_prefix(word).is_some_and(is_made_of_words))
    }
    // Alone, these are as likely the next invoice's.
    let is_serial = is_one_of(name, "nextid nextnumber nextnum");
    name.len() < 64 && !is_serial && name.strip_prefix("next").is_some_and(is_made_of_words)
}

/// Whether a field holds something that could be a link or a token. Many APIs end with 0 or -1.
fn leads_on(field: &EnvelopeField) -> bool {
    matches!(field.kind, FieldKind::Text | FieldKind::Number) && !matches!(field.text.as_str(), "" | "0" | "-1")
}

fn is_url(field: &EnvelopeField) -> bool {
    let text = &field.text;
    // A token in base64 may start with a slash.
    let is_token_by_name = field.name().ends_with("token") || field.name().ends_with("cursor");
    field.path == LINK_PATH
        || text.starts_with("http://")
        || text.starts_with("https://")
        || (text.contains('?') && text.contains('='))
        || (text.starts_with('/') && !is_token_by_name)
}
