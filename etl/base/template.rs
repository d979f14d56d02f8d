//! `{{ name }}` in config strings: a run's values and `env.NAME`. There is no logic, so a value
//! can never be taken for anything but text. The one filter spells a date: `{{ run_date | date('%Y%m%d') }}`.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::{text, time};

/// The names whose values are dates or times.
const TIME_NAMES: [&str; 6] = ["run_date", "previous_date", "slot", "previous_slot", "last_success", "cursor"];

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
    /// A name, and the strftime format to spell its time in.
    Time(String, String),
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
        for (span, name, filter) in placeholders(source, names) {
            pieces.push(Piece::Text(source[copied..span.start].to_owned()));
            copied = span.end;
            pieces.push(match name.strip_prefix("env.") {
                _ if !filter.is_empty() && (names.contains(&name) || name.starts_with("env.")) => {
                    Piece::Time(name.to_owned(), date_format(name, filter)?.to_owned())
                }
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
                Piece::Time(name, format) => {
                    let value = value_of(name);
                    escape(&text, time::parse(&value, None).and_then(|time| time.format(format)).unwrap_or(value))
                }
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

/// The format in a `filter` such as `| date('%Y%m%d')`.
fn date_format<'a>(name: &str, filter: &'a str) -> Result<&'a str, String> {
    let argument = filter
        .strip_prefix('|')
        .and_then(|call| call.trim().strip_prefix("date")?.trim().strip_prefix('(')?.strip_suffix(')'));
    let unquoted = |quote: char| argument?.trim().strip_prefix(quote)?.strip_suffix(quote);
    match unquoted('\'').or(unquoted('"')) {
        None => Err(format!(
            "{{{{ {name} {filter} }}}} cannot be filled in; the only filter is date, as in {{{{ run_date | date('%Y%m%d') }}}}"
        )),
        Some(_) if !TIME_NAMES.contains(&name) => Err(format!("{name} is not a date, and so takes no date filter")),
        Some(format) if !format.contains('%') || !time::is_format(format) => {
            Err(format!("'{format}' is not a date format; write one with strftime's codes, like '%Y%m%d'"))
        }
        Some(format) => Ok(format),
    }
}

/// The first placeholder in `source` that etld has a value for, as a run's own or one of `names`.
pub fn first_known_placeholder<'a>(source: &'a str, names: &[&str]) -> Option<&'a str> {
    placeholders(source, names).map(|(_, name, _)| name).find(|name| is_known(name, names))
}

fn is_known(name: &str, names: &[&str]) -> bool {
    name.starts_with("env.") || RUN_NAMES.contains(&name) || names.contains(&name)
}

/// Each placeholder's place, its name, and what follows the name. Something follows only a name that is known, or in
/// a date filter: `{{ json . }}` is another program's.
fn placeholders<'a>(
    source: &'a str,
    names: &[&str],
) -> impl Iterator<Item = (std::ops::Range<usize>, &'a str, &'a str)> {
    source.match_indices("}}").filter_map(move |(close, _)| {
        let open = source[..close].rfind("{{")?;
        let inside = source[open + 2..close].trim();
        let is_name_part = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '.';
        let (name, rest) = inside.split_at(inside.find(|c| !is_name_part(c)).unwrap_or(inside.len()));
        let is_ours = rest.is_empty()
            || is_known(name, names)
            || RUN_NAMES.iter().any(|known| name.starts_with(&format!("{known}.")))
            || rest.replace(' ', "").starts_with("|date(");
        (name.starts_with(char::is_alphabetic) && is_ours && !rest.contains('}')).then_some((
            open..close + 2,
            name,
            rest.trim(),
        ))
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
    fn a_date_takes_another_spelling_and_anything_else_after_a_name_is_an_error() {
        let spell = |source: &str, value: &str| {
            Template::try_from(source.to_owned()).map(|template| template.render(&|_| value.to_owned()))
        };
        assert_eq!(spell("a_{{ run_date | date('%Y%m%d') }}*", "2027-01-31").unwrap(), "a_20270131*");
        assert_eq!(
            spell(r#"{{slot|date("%d/%m %H:%M %s")}}"#, "2027-01-31T00:05:00Z").unwrap(),
            "31/01 00:05 1801353900"
        );
        for mistake in [
            "run_date | upper",
            "run_date - 1",
            "run_date.strftime('%Y')",
            "run_id | date('%Y')",
            "run_date | date('YYYY')",
            "day | date('%Y')",
        ] {
            assert!(spell(&format!("{{{{ {mistake} }}}}"), "").is_err(), "{mistake}");
        }
        assert_eq!(spell("{{ json . }}", "").unwrap(), "{{ json . }}");
    }

    #[test]
    fn other_braces_are_text_and_a_misspelt_name_is_an_error() {
        assert_eq!(url(r#"{"a":{"b":{{x}}}} {{.State}}"#, "1"), r#"{"a":{"b":1}} {{.State}}"#);
        let error = Template::try_from("{{ rundate }}".to_owned()).unwrap_err();
        assert!(error.ends_with("did you mean `run_date`?"), "{error}");
    }
}
