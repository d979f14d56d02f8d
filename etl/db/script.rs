//! Splits the user's SQL into statements and finds its `:name` parameters, leaving alone whatever
//! is inside quotes, comments, `$$` bodies and trigger bodies.

use crate::base::text;
use crate::data::Value;

#[derive(Clone, Debug, PartialEq)]
pub struct Script(pub Vec<Statement>);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Statement {
    /// Where it starts in the script, from 1.
    pub line: usize,
    /// The SQL around the parameters: one piece more than there are `names`.
    pieces: Vec<String>,
    names: Vec<String>,
    /// The first few keywords, in lower case.
    opening: Vec<String>,
}

enum Token<'a> {
    Blank,
    Word(&'a str),
    Parameter(&'a str),
    Semicolon,
    Other,
}

impl Script {
    /// Refuses a parameter that is not one of `known`, which SQLite would take for NULL.
    pub fn parse(source: &str, known: &[&str]) -> Result<Self, String> {
        let mut statements = Vec::new();
        let mut current = Statement::default();
        let mut nesting = Nesting::default();
        let mut at = 0;
        let mut line = 1;
        while at < source.len() {
            let (token, length) = next_token(source, at).map_err(|cause| format!("line {line}: {cause}"))?;
            let text = &source[at..at + length];
            match token {
                Token::Blank if current.pieces.is_empty() => {}
                Token::Semicolon if !nesting.is_open() => {
                    statements.push(std::mem::take(&mut current));
                    nesting = Nesting::default();
                }
                Token::Parameter(name) if !known.contains(&name) => {
                    return Err(format!(
                        "line {line}: :{name} has no value; {}",
                        text::suggest(name, known.iter().copied())
                    ));
                }
                Token::Parameter(name) => {
                    current.append("", line);
                    current.names.push(name.to_owned());
                    current.pieces.push(String::new());
                }
                _ => {
                    current.append(text, line);
                    nesting.advance(&token, &mut current.opening);
                }
            }
            at += length;
            line += text.matches('\n').count();
        }
        statements.push(current);
        statements.retain(|statement| !statement.pieces.is_empty());
        Ok(Self(statements))
    }
}

impl Statement {
    /// The first keyword, in lower case.
    pub fn verb(&self) -> &str {
        self.opening.first().map_or("", String::as_str)
    }

    pub fn changes_rows(&self) -> bool {
        matches!(self.verb(), "insert" | "update" | "delete" | "replace" | "merge" | "with")
    }

    /// Whether it starts or ends a transaction; going back to a savepoint does neither.
    pub fn controls_transaction(&self) -> bool {
        matches!(self.verb(), "begin" | "start" | "commit" | "end" | "rollback" | "abort")
            && !self.opening.iter().any(|word| word == "to")
    }

    pub(super) fn with_bound_values(&self, value_of: &dyn Fn(&str) -> Value) -> (String, Vec<Value>) {
        (self.fill(|index, _| format!("${}", index + 1)), self.names.iter().map(|name| value_of(name)).collect())
    }

    pub fn with_literal_values(&self, value_of: &dyn Fn(&str) -> Value) -> String {
        self.fill(|_, name| super::postgres::literal(&value_of(name)))
    }

    fn fill(&self, parameter: impl Fn(usize, &str) -> String) -> String {
        let mut sql = self.pieces[0].clone();
        for (index, (name, after)) in self.names.iter().zip(&self.pieces[1..]).enumerate() {
            sql.extend([&parameter(index, name), after].map(String::as_str));
        }
        sql
    }

    fn append(&mut self, text: &str, line: usize) {
        match self.pieces.last_mut() {
            Some(piece) => piece.push_str(text),
            None => {
                self.pieces.push(text.to_owned());
                self.line = line;
            }
        }
    }
}

/// Tracks parentheses, and the `BEGIN … ; END` of a trigger or routine. A semicolon inside either ends no statement.
#[derive(Default)]
struct Nesting {
    in_body: bool,
    after_semicolon: bool,
    parentheses: i32,
}

impl Nesting {
    fn is_open(&self) -> bool {
        self.in_body || self.parentheses > 0
    }

    /// Also collects the statement's first keywords in `opening`, which tell whether a BEGIN opens a body.
    fn advance(&mut self, token: &Token, opening: &mut Vec<String>) {
        match token {
            Token::Blank => return,
            Token::Word("(") => self.parentheses += 1,
            Token::Word(")") => self.parentheses -= 1,
            Token::Word(word) => {
                let word = word.to_ascii_lowercase();
                let defines = |what: &str| {
                    opening.first().is_some_and(|verb| verb == "create") && opening.iter().any(|word| word == what)
                };
                match word.as_str() {
                    "begin" if defines("trigger") || defines("function") || defines("procedure") => self.in_body = true,
                    // The END of a CASE never follows a semicolon.
                    "end" if self.after_semicolon => self.in_body = false,
                    _ if opening.len() < 4 => opening.push(word),
                    _ => {}
                }
            }
            _ => {}
        }
        self.after_semicolon = matches!(token, Token::Semicolon);
    }
}

fn is_word_part(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

fn word_length(text: &str) -> usize {
    text.find(|character| !is_word_part(character)).unwrap_or(text.len())
}

/// The token that starts at `at`, and its length in bytes.
fn next_token(source: &str, at: usize) -> Result<(Token<'_>, usize), String> {
    let rest = &source[at..];
    let length_through = |start: usize, closer: &str| {
        let end =
            rest[start..].find(closer).ok_or_else(|| format!("{} is never closed; add {closer}", &rest[..start]))?;
        Ok::<_, String>(start + end + closer.len())
    };
    let first = rest.chars().next().unwrap_or_default();
    let after = &rest[first.len_utf8()..];
    let follows_value = source[..at].ends_with(|last: char| is_word_part(last) || last == ']' || last == ')');
    Ok(match first {
        ';' => (Token::Semicolon, 1),
        '(' | ')' => (Token::Word(&rest[..1]), 1),
        '-' if after.starts_with('-') => (Token::Blank, rest.find('\n').unwrap_or(rest.len())),
        '/' if after.starts_with('*') => (Token::Blank, length_through(2, "*/")?),
        // `'it''s'` is read as two strings in a row, which covers the same text.
        '\'' | '"' | '`' => (Token::Other, length_through(1, &rest[..1])?),
        'e' | 'E' if after.starts_with('\'') => (Token::Other, escape_string_length(rest)?),
        '$' if !follows_value && after[word_length(after)..].starts_with('$') => {
            let tag = &rest[..word_length(after) + 2];
            (Token::Other, length_through(tag.len(), tag)?)
        }
        '$' if !follows_value && word_length(after) > 0 => {
            return Err(format!("{} has no value; name a run's value like :run_date", &rest[..=word_length(after)]));
        }
        ':' if after.starts_with(':') => (Token::Other, 2),
        // After a value, a colon is an array slice.
        ':' if !follows_value && after.starts_with(char::is_alphabetic) => {
            (Token::Parameter(&after[..word_length(after)]), word_length(after) + 1)
        }
        _ if is_word_part(first) => (Token::Word(&rest[..word_length(rest)]), word_length(rest)),
        _ if first.is_whitespace() => (Token::Blank, first.len_utf8()),
        _ => (Token::Other, first.len_utf8()),
    })
}

/// The length of PostgreSQL's `E'…'`, where a backslash escapes a quote.
fn escape_string_length(text: &str) -> Result<usize, String> {
    let mut bytes = text.bytes().enumerate().skip(2).peekable();
    while let Some((at, byte)) = bytes.next() {
        match byte {
            b'\\' => drop(bytes.next()),
            b'\'' if bytes.next_if(|(_, next)| *next == b'\'').is_none() => return Ok(at + 1),
            _ => {}
        }
    }
    Err("E' is never closed; add '".to_owned())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn split(source: &str) -> Vec<String> {
        let script = Script::parse(source, &["day"]).unwrap();
        script.0.iter().map(|statement| statement.with_bound_values(&|_| Value::Null).0).collect()
    }

    #[test]
    fn a_trigger_body_is_one_statement() {
        let trigger =
            "CREATE TRIGGER t AFTER INSERT ON a BEGIN UPDATE b SET x = CASE WHEN 1 THEN 2 END; DELETE FROM c; END";
        assert_eq!(split(&format!("{trigger}; SELECT :day;; -- done")), [trigger, "SELECT $1"]);
    }

    #[test]
    fn a_mistake_names_its_line() {
        let error = |source| Script::parse(source, &["day"]).unwrap_err();
        assert_eq!(error("SELECT 1;\nSELECT :days"), "line 2: :days has no value; did you mean `day`?");
        assert_eq!(error("\n\nSELECT 'open"), "line 3: ' is never closed; add '");
        assert!(error("SELECT $1").contains("$1 has no value"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Default::default() })]

        #[test]
        fn statements_come_back_whole_whatever_their_quotes_hold(
            statements in prop::collection::vec(prop::collection::vec((0..9usize, "[a-z;:é (-]{0,8}"), 0..6), 1..5),
        ) {
            let spell = |(kind, inside): &(usize, String)| match kind {
                0 => format!("'{inside}''{inside}'"),
                1 => format!("\"{inside}\""),
                2 => format!("/* {inside} ' */"),
                3 => format!("--{inside}'\n"),
                4 => format!("$q${inside}$$'$q$"),
                5 => format!("E'{inside}''\\';'"),
                6 => "x::text".to_owned(),
                7 => "a[1:n]".to_owned(),
                _ => ":day".to_owned(),
            };
            let written: Vec<String> = statements.iter().map(|parts| parts.iter().fold("SELECT".into(), |sql, part| format!("{sql} {}", spell(part)))).collect();
            let script = Script::parse(&written.join(";\n"), &["day"]).unwrap();
            let read: Vec<String> = script.0.iter().map(|statement| statement.fill(|_, name| format!(":{name}"))).collect();
            prop_assert_eq!(read, written);
            for (statement, parts) in script.0.iter().zip(&statements) {
                prop_assert_eq!(statement.names.len(), parts.iter().filter(|(kind, _)| *kind == 8).count());
            }
        }

        #[test]
        fn no_text_makes_the_splitter_panic(source in "[a-zE'\"$:;\\\\/*é \n()-]{0,40}") {
            if let Err(cause) = Script::parse(&source, &[]) {
                prop_assert!(cause.starts_with("line "));
            }
        }
    }
}
