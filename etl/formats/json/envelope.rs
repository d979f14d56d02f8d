//! What a JSON document says round its records: a status, a total, the way to the next page.
//!
//! The walk offers every scalar that it passes. Only so many are kept, so that a document of any
//! size is read in bounded memory; those that may be a sign have room of their own.

use super::scan::Kind;

/// The room at each depth for ordinary fields, and for those that may be a sign. Each depth has its
/// own, so that a long list beside the records cannot crowd out the fields above it.
const ORDINARY_BYTES: usize = 32 << 10;
const SIGN_BYTES: usize = 512 << 10;
/// Deeper fields share the room of the last depth.
const DEPTHS: usize = 8;
/// Roughly what a kept field takes besides its text.
const FIELD_BYTES: usize = 64;

/// The name of every sign of an error, a count or a further page has one of these in it.
const SIGN_STEMS: &str = "next more total count page paging pagination cursor token link href url rel after contin scroll \
    marker bookmark key offset skip start last done end trunc limit found hits match filtered err exception fault \
    stat success succeed ok ack outcome code cod result response message msg detail reason type object";

/// Objects that hold facts about the reply as a whole, besides any named like `paging` or `meta`.
const PAGING_HOLDERS: &str = "header response result results resultinfo resultset info odata attr links link cursor \
    cursors navigation nav responseheader";

/// Names that can only mean the number of all the records.
const TOTAL_NAMES: &str = "totalcount totalresults totalrecords totalitems totalelements totalentries totalrows totalhits \
    totaldocs totalobjects totalfeatures totalrecordcount totalresultcount totalitemcount totalrowcount \
    totalsetsize filtercount totalnumberofrecords hydratotalitems counttotal numfound nbhits numbermatched recordsfiltered";
const COUNT_NAMES: &str = "count resultcount resultscount recordcount itemcount rowcount numresults";

#[derive(Clone, Copy, PartialEq)]
pub enum FieldKind {
    Null,
    Boolean,
    Number,
    Text,
    /// A whole object or array, which is kept only at the path that was asked for.
    Json,
}

#[derive(Clone)]
pub struct EnvelopeField {
    /// Dotted, with an array's items by index: `links.0.href`.
    pub path: String,
    /// The parts of `path` from where it leaves the path to the records, each in its [`plain`] spelling.
    pub names: Vec<String>,
    pub kind: FieldKind,
    /// A string's characters, or anything else as it is written. Empty for null.
    pub text: String,
    /// The records are in one item of an array and this is outside that item, so it does not count them.
    pub is_of_outer_list: bool,
}

/// How surely a name means the number of all the records, from the most to the least.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum TotalName {
    Unambiguous,
    /// Such as `total`, which may be a sum of money or of bytes.
    Total,
    /// Such as `count`, which is as often the size of one page.
    Count,
}

#[derive(Clone)]
pub struct StatedTotal {
    pub path: String,
    pub name: TotalName,
    pub records: u64,
}

#[derive(Clone, Default)]
pub struct Envelope {
    pub fields: Vec<EnvelopeField>,
    /// How many documents the input has had. The fields are those of the last.
    pub documents: u64,
    /// The document is itself the one record, so its fields are mostly data.
    pub is_record: bool,
    records_path: String,
    /// The path of a field that is kept whatever room is left.
    pub(super) wanted: String,
    ordinary_bytes: [usize; DEPTHS],
    sign_bytes: [usize; DEPTHS],
}

impl Envelope {
    pub(super) fn round(records_path: &str) -> Self {
        Self { records_path: records_path.to_owned(), ..Self::default() }
    }

    pub(super) fn start_document(&mut self) {
        self.documents += 1;
        self.fields.clear();
        self.ordinary_bytes.fill(0);
        self.sign_bytes.fill(0);
    }

    /// Keeps the value `json` at `path`, if there is room for it.
    pub(super) fn offer(&mut self, path: &str, depth: usize, kind: Kind, json: &[u8]) {
        let depth = depth.min(DEPTHS - 1);
        let bytes = path.len() + json.len() + FIELD_BYTES;
        if self.ordinary_bytes[depth] + bytes <= ORDINARY_BYTES {
            self.ordinary_bytes[depth] += bytes;
        } else if self.sign_bytes[depth] + bytes <= SIGN_BYTES && may_be_sign(path, json) {
            self.sign_bytes[depth] += bytes;
        } else if path != self.wanted || self.field(path).is_some() {
            return;
        }
        let written = String::from_utf8_lossy(json);
        let (kind, text) = match kind {
            Kind::Null => (FieldKind::Null, String::new()),
            Kind::True | Kind::False => (FieldKind::Boolean, written.into_owned()),
            Kind::Whole | Kind::Fraction | Kind::Word => (FieldKind::Number, written.into_owned()),
            Kind::String | Kind::Escaped => {
                (FieldKind::Text, serde_json::from_str(&written).unwrap_or_else(|_| written.into_owned()))
            }
            Kind::Array | Kind::Object => (FieldKind::Json, written.into_owned()),
        };
        let (names, is_of_outer_list) = place_of(path, &self.records_path);
        self.fields.push(EnvelopeField { path: path.to_owned(), names, kind, text, is_of_outer_list });
    }

    pub(super) fn move_records_to(&mut self, path: &str) {
        path.clone_into(&mut self.records_path);
        for field in &mut self.fields {
            (field.names, field.is_of_outer_list) = place_of(&field.path, path);
        }
    }

    /// Whether the records are inside an object, which may say more after them.
    pub fn surrounds_records(&self) -> bool {
        !self.records_path.is_empty()
    }

    pub fn field(&self, path: &str) -> Option<&EnvelopeField> {
        self.fields.iter().find(|field| field.path == path)
    }

    /// The count of all the records, under the surest name that has one.
    pub fn stated_total(&self) -> Option<StatedTotal> {
        if self.is_record || self.documents > 1 {
            return None;
        }
        // As in `total_orders` beside `orders`.
        let named_for_records = format!("total{}", plain(self.records_path.rsplit('.').next().unwrap_or_default()));
        // Elasticsearch stops counting at some number, and then says "gte".
        let is_lower_bound = self.fields.iter().any(|field| field.name() == "relation" && field.text == "gte");
        let totals = self.fields.iter().filter(|field| !field.is_of_outer_list).filter_map(|field| {
            let name = match field.paging_names() {
                [name] if is_one_of(name, TOTAL_NAMES) || field.names == ["odata", "count"] => TotalName::Unambiguous,
                [total, value] if total == "total" && value == "value" && field.path.contains("hits.") => {
                    (!is_lower_bound).then_some(TotalName::Unambiguous)?
                }
                [name] if is_one_of(name, "total totalsize") || *name == named_for_records => TotalName::Total,
                [name] if is_one_of(name, COUNT_NAMES) => TotalName::Count,
                _ => return None,
            };
            Some(StatedTotal { path: field.path.clone(), name, records: field.text.parse().ok()? })
        });
        totals.min_by_key(|total| total.name)
    }
}

impl EnvelopeField {
    /// The last of `names`.
    pub fn name(&self) -> &str {
        self.names.last().map_or("", String::as_str)
    }

    /// `names` without the objects at their start that only hold facts about the reply.
    /// One name is left for a field at envelope level.
    pub fn names_below(&self, is_holder: impl Fn(&str) -> bool) -> &[String] {
        let parents = &self.names[..self.names.len().saturating_sub(1)];
        &self.names[parents.iter().take_while(|name| is_holder(name)).count()..]
    }

    /// The same, for the objects that hold counts and paging.
    pub fn paging_names(&self) -> &[String] {
        self.names_below(|name| name.starts_with("pag") || name.contains("meta") || is_one_of(name, PAGING_HOLDERS))
    }

    pub fn is_in_array(&self) -> bool {
        self.names.iter().any(|name| is_index(name))
    }
}

/// The same for `next_page`, `nextPage` and `Next-Page`.
pub fn plain(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// `words` are parted by spaces.
pub fn is_one_of(word: &str, words: &str) -> bool {
    words.split_ascii_whitespace().any(|known| known == word)
}

/// The `names` and `is_of_outer_list` of the field at `path`.
fn place_of(path: &str, records_path: &str) -> (Vec<String>, bool) {
    let parts: Vec<&str> = path.split('.').collect();
    let to_records: Vec<&str> = records_path.split('.').collect();
    let shared = match (&to_records[..], &parts[..]) {
        // A document of the form `[{"total": 9}, [records]]`.
        (["1"], ["0", _, ..]) => 1,
        _ => parts[..parts.len() - 1].iter().zip(&to_records).take_while(|(own, other)| own == other).count(),
    };
    (
        parts[shared..].iter().map(|part| plain(part)).collect(),
        to_records.iter().skip(shared).any(|part| is_index(part)),
    )
}

fn is_index(part: &str) -> bool {
    !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit())
}

fn may_be_sign(path: &str, json: &[u8]) -> bool {
    let key = path.rsplit('.').next().unwrap_or_default();
    // No sign has a digit in its name, while the keys that come in thousands mostly do.
    if !is_index(key) && key.contains(|c: char| c.is_ascii_digit()) {
        return false;
    }
    let path = path.to_ascii_lowercase();
    json.contains(&b'?') || SIGN_STEMS.split_ascii_whitespace().any(|stem| path.contains(stem))
}
