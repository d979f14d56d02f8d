//! Reads the few fields of an X.509 certificate that rustls does not show, or shows only for version 3.
//!
//! The commands in PostgreSQL's manual make certificates of version 1, and ones that name their host
//! only in the subject.

use aws_lc_rs::digest::{self, Algorithm, SHA256, SHA384, SHA512};
use chrono::NaiveDateTime;

const VERSION_TAG: u8 = 0xa0;
const UTC_TIME_TAG: u8 = 0x17;
/// The object identifier 2.5.4.3.
const COMMON_NAME: &[u8] = b"\x55\x04\x03";

/// The hash that channel binding takes of a certificate, by an object identifier in its signature's
/// algorithm. RFC 5929 puts SHA-256 in the place of SHA-1.
static BINDING_HASHES: [(&[u8], &Algorithm); 11] = [
    // RSA with SHA-1, SHA-256, SHA-384 and SHA-512.
    (b"\x2a\x86\x48\x86\xf7\x0d\x01\x01\x05", &SHA256),
    (b"\x2a\x86\x48\x86\xf7\x0d\x01\x01\x0b", &SHA256),
    (b"\x2a\x86\x48\x86\xf7\x0d\x01\x01\x0c", &SHA384),
    (b"\x2a\x86\x48\x86\xf7\x0d\x01\x01\x0d", &SHA512),
    // ECDSA with the same.
    (b"\x2a\x86\x48\xce\x3d\x04\x01", &SHA256),
    (b"\x2a\x86\x48\xce\x3d\x04\x03\x02", &SHA256),
    (b"\x2a\x86\x48\xce\x3d\x04\x03\x03", &SHA384),
    (b"\x2a\x86\x48\xce\x3d\x04\x03\x04", &SHA512),
    // The hashes alone, as the parameters of RSA-PSS name them.
    (b"\x60\x86\x48\x01\x65\x03\x04\x02\x01", &SHA256),
    (b"\x60\x86\x48\x01\x65\x03\x04\x02\x02", &SHA384),
    (b"\x60\x86\x48\x01\x65\x03\x04\x02\x03", &SHA512),
];

pub struct CertificateFields<'a> {
    pub is_version_1: bool,
    pub is_self_issued: bool,
    /// In seconds since 1970.
    pub validity: std::ops::RangeInclusive<i64>,
    pub common_name: Option<&'a str>,
    /// The whole SubjectPublicKeyInfo.
    pub public_key: &'a [u8],
    signature_algorithm: &'a [u8],
}

impl<'a> CertificateFields<'a> {
    pub fn parse(der: &'a [u8]) -> Option<Self> {
        let signed_part = elements(elements(der).next()?.content).next()?;
        let mut fields = elements(signed_part.content).peekable();
        let is_version_1 = fields.next_if(|field| field.tag == VERSION_TAG).is_none();
        let mut next = || fields.next();
        let [_serial, algorithm, issuer, validity, subject, key] =
            [next()?, next()?, next()?, next()?, next()?, next()?];
        let mut times = elements(validity.content).map(seconds);
        Some(Self {
            is_version_1,
            is_self_issued: issuer.content == subject.content,
            validity: times.next()??..=times.next()??,
            common_name: common_name(subject.content),
            public_key: key.whole,
            signature_algorithm: algorithm.content,
        })
    }
}

/// The certificate's `tls-server-end-point` value, if its kind of signature has one.
pub fn binding_hash(der: &[u8]) -> Option<Vec<u8>> {
    let algorithm = CertificateFields::parse(der)?.signature_algorithm;
    let (_, hash) = BINDING_HASHES.iter().find(|(id, _)| memchr::memmem::find(algorithm, id).is_some())?;
    Some(digest::digest(hash, der).as_ref().to_vec())
}

/// One value in the DER encoding.
struct DerElement<'a> {
    tag: u8,
    content: &'a [u8],
    whole: &'a [u8],
}

/// The values that follow each other in `bytes`, up to the first that is cut short.
fn elements(mut bytes: &[u8]) -> impl Iterator<Item = DerElement<'_>> {
    std::iter::from_fn(move || {
        let (&[tag, first], rest) = bytes.split_first_chunk()?;
        let (length, rest) = match first {
            0..=0x7f => (usize::from(first), rest),
            0x81..=0x83 => {
                let (digits, rest) = rest.split_at_checked(usize::from(first - 0x80))?;
                (digits.iter().fold(0, |length, &digit| (length << 8) | usize::from(digit)), rest)
            }
            _ => return None,
        };
        let (content, after) = rest.split_at_checked(length)?;
        let whole = &bytes[..bytes.len() - after.len()];
        bytes = after;
        Some(DerElement { tag, content, whole })
    })
}

fn seconds(time: DerElement<'_>) -> Option<i64> {
    let text = str::from_utf8(time.content).ok()?;
    let century = match time.tag {
        UTC_TIME_TAG if text < "50" => "20",
        UTC_TIME_TAG => "19",
        _ => "",
    };
    Some(NaiveDateTime::parse_from_str(&format!("{century}{text}"), "%Y%m%d%H%M%SZ").ok()?.and_utc().timestamp())
}

/// A name is a list of sets of attributes, each an identifier and a value.
fn common_name(name: &[u8]) -> Option<&str> {
    elements(name).flat_map(|set| elements(set.content)).find_map(|attribute| {
        let mut parts = elements(attribute.content);
        parts.next().filter(|id| id.content == COMMON_NAME)?;
        str::from_utf8(parts.next()?.content).ok()
    })
}
