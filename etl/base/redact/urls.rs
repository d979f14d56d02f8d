//! Finds the URLs in a text, and their parts. It must take what no URL parser would, such as an `@` in a password.

use super::spans::Span;

/// A URL, from after its `://`. The spans that it gives are those of the text around it.
#[derive(Clone, Copy)]
pub struct FoundUrl<'a> {
    pub start: usize,
    pub text: &'a str,
}

pub fn all(text: &str) -> impl Iterator<Item = FoundUrl<'_>> {
    let colons = memchr::memchr_iter(b':', text.as_bytes());
    colons.filter(|colon| text[*colon..].starts_with("://")).map(|colon| {
        let start = colon + 3;
        let rest = &text[start..];
        let rest = &rest[..rest.find("://").unwrap_or(rest.len())];
        FoundUrl { start, text: rest.split([' ', '\n', '\t', '"']).next().unwrap_or_default() }
    })
}

impl<'a> FoundUrl<'a> {
    /// What stands before the host's `@`.
    pub fn user_info(self) -> Option<&'a str> {
        Some(self.text.split('/').next()?.rsplit_once('@')?.0)
    }

    pub fn password(self) -> Option<Span> {
        let user_info = self.user_info()?;
        self.span(user_info.find(':')? + 1..user_info.len())
    }

    /// The name of each parameter, and the place of its value.
    pub fn parameters(self) -> impl Iterator<Item = (&'a str, Span)> {
        let mut next_pair = self.text.find('?').map_or(self.text.len(), |mark| mark + 1);
        self.text[next_pair..].split('&').filter_map(move |pair| {
            let pair_start = next_pair;
            next_pair += pair.len() + 1;
            let (name, value) = pair.split_once('=')?;
            let start = pair_start + name.len() + 1;
            Some((name, self.span(start..start + without_punctuation(value).len())?))
        })
    }

    /// Where a part of this URL is in the text. `{{ env.PASSWORD }}` only names a secret, so it has no span.
    pub fn span(self, part: Span) -> Option<Span> {
        let is_value = !part.is_empty() && !self.text[part.clone()].starts_with("{{");
        is_value.then(|| self.start + part.start..self.start + part.end)
    }
}

/// In a sentence, a URL may have punctuation right after it.
pub fn without_punctuation(end_of_url: &str) -> &str {
    end_of_url.trim_end_matches([')', '\'', ',', '>'])
}
