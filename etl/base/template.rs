//! `{{ name }}` in config strings: a run's values and `env.NAME`. There is no logic, so a value
//! can never be taken for anything but text.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::text;

/// What a step's strings may name besides `env.NAME`.
pub const RUN_NAMES: [&str; 8] =
    ["pipeline", "run_id", "run_date", "previous_date", "slot", "previous_slot", "last_success", "data_dir"];

/// A config string with `{{ placeholders }}`, checked when the config is read.
#[derive(Clone, Debug, PartialEq, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct Template(Vec<Piece>);

#[derive(Clone, Debug, PartialEq)]
enum Piece {
    Text(String),
    Variable(String),
    Name(String),
}

impl TryFrom<String> for Template {
    type Error = String;

    fn try_from(source: String) -> Result<Self, String> {
        Self::parse(&source, &RUN_NAMES)
    }
}

impl Template {
    /// Braces around anything but a name, as in JSON or `{{.State}}`, are plain text.
    pub(crate) fn parse(source: &str, names: &[&str]) -> Result<Self, String> {
        let mut pieces = Vec::new();
        let mut copied = 0;
        for (span, name) in placeholders(source) {
            pieces.push(Piece::Text(source[copied..span.start].to_owned()));
            copied = span.end;
            pieces.push(match name.strip_prefix("env.") {
                Some(variable) if std::env::var(variable).is_ok() => Piece::Variable(variable.to_owned()),
                Some(variable) => {
                    return Err(format!(
                        "the variable {variable} is not set; set it in the environment (.env, with Docker Compose)"
                    ));
                }
                None if names.contains(&name) => Piece::Name(name.to_owned()),
                None => {
                    let variable = format!("env.{}", name.to_uppercase());
                    let choices = names.iter().copied().chain([variable.as_str()]);
                    return Err(format!("{{{{ {name} }}}} has no value here; {}", text::suggest(name, choices)));
                }
            });
        }
        pieces.push(Piece::Text(source[copied..].to_owned()));
        Ok(Self(pieces))
    }

    /// Fills in values, passing each through `escape` with the text that precedes it.
    pub(crate) fn render_with(
        &self,
        value_of: &dyn Fn(&str) -> String,
        escape: impl Fn(&str, String) -> String,
    ) -> String {
        let mut text = String::new();
        for piece in &self.0 {
            let addition = match piece {
                Piece::Text(literal) => literal.clone(),
                Piece::Variable(name) => escape(&text, std::env::var(name).unwrap_or_default()),
                Piece::Name(name) => escape(&text, value_of(name)),
            };
            text.push_str(&addition);
        }
        text
    }

    pub(crate) fn render(&self, value_of: &dyn Fn(&str) -> String) -> String {
        self.render_with(value_of, |_, value| value)
    }

    /// Percent-encodes the values in a URL's credentials, path and query. One that supplies the
    /// URL's start or its host is left as it is.
    pub(crate) fn render_url(&self, value_of: &dyn Fn(&str) -> String) -> String {
        let literals = self.0.iter().filter_map(|piece| match piece {
            Piece::Text(text) => Some(text.as_str()),
            _ => None,
        });
        let literals: String = literals.collect();
        let authority = literals.split_once("://").and_then(|(_, rest)| rest.split(['/', '?']).next());
        let has_credentials = authority.is_some_and(|authority| authority.contains('@'));
        self.render_with(value_of, |before, value| match before.split_once("://") {
            Some((_, rest)) if rest.contains(['/', '?']) || (has_credentials && !rest.contains('@')) => {
                percent_encode(&value)
            }
            _ => value,
        })
    }
}

/// The first placeholder in `source` that etld has a value for.
pub fn first_known_placeholder(source: &str) -> Option<&str> {
    placeholders(source).map(|(_, name)| name).find(|name| name.starts_with("env.") || RUN_NAMES.contains(name))
}

fn placeholders(source: &str) -> impl Iterator<Item = (std::ops::Range<usize>, &str)> {
    source.match_indices("}}").filter_map(|(close, _)| {
        let is_name_part = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '.';
        let inside = source[..close].trim_end();
        let before = inside.trim_end_matches(is_name_part);
        let name = &inside[before.len()..];
        let open = before.trim_end().strip_suffix("{{")?.len();
        name.starts_with(char::is_alphabetic).then_some((open..close + 2, name))
    })
}

pub fn percent_encode(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    utf8_percent_encode(text, RESERVED).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url(source: &str, value: &str) -> String {
        Template::parse(source, &["x"]).unwrap().render_url(&|_| value.to_owned())
    }

    #[test]
    fn a_value_stays_text_in_a_url_unless_it_says_where_the_url_leads() {
        assert_eq!(url("https://h/{{x}}?q={{ x }}", "a/b&c"), "https://h/a%2Fb%26c?q=a%2Fb%26c");
        assert_eq!(url("postgres://u:{{ x }}@h/db", "p@/s"), "postgres://u:p%40%2Fs@h/db");
        assert_eq!(url("{{ x }}/path", "http://h:1/v2"), "http://h:1/v2/path");
        assert_eq!(url("http://{{ x }}/path", "h:1"), "http://h:1/path");
    }

    #[test]
    fn other_braces_are_text_and_a_misspelt_name_is_an_error() {
        assert_eq!(url(r#"{"a":{"b":{{x}}}} {{.State}}"#, "1"), r#"{"a":{"b":1}} {{.State}}"#);
        let error = Template::try_from("{{ rundate }}".to_owned()).unwrap_err();
        assert!(error.ends_with("did you mean `run_date`?"), "{error}");
    }
}
