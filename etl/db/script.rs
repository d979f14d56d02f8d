//! Splits the user's SQL into statements and finds its `:name` parameters, leaving alone whatever
//! is inside quotes, comments, `$$` bodies and trigger bodies.

use super::sqlite;
use super::tokens::{self, Token, next_token};
use crate::base::text;
use crate::data::Value;

/// Words after which a value is due, so that a `?` there is a parameter and not PostgreSQL's operator.
const BEFORE_A_VALUE: [&str; 20] = [
    "=", "<", ">", "(", ",", "+", "-", "*", "/", "select", "where", "and", "or", "not", "is", "like", "between",
    "then", "else", "limit",
];
/// What may come before a parenthesis in a query that has no effect: keywords, types and common functions.
const HARMLESS_CALLS: &str = "select from join on using where and or not in exists as over filter values by when then \
    else union all any with materialized count sum avg min max total coalesce nullif cast round abs length lower \
    upper trim substr substring replace date datetime strftime now date_trunc extract to_char group_concat \
    string_agg array_agg row_number rank lag lead numeric decimal varchar";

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

impl Script {
    /// Refuses a parameter that is not one of `known`, which SQLite would take for NULL.
    pub fn parse(source: &str, known: &[&str]) -> Result<Self, String> {
        let mut statements = Vec::new();
        let mut current = Statement::default();
        let mut nesting = Nesting::default();
        let mut at = 0;
        let mut line = 1;
        let mut is_value_due = false;
        while at < source.len() {
            let (token, length) = next_token(source, at).map_err(|cause| format!("line {line}: {cause}"))?;
            let text = &source[at..at + length];
            match token {
                Token::Blank if current.pieces.is_empty() => {}
                Token::Semicolon if !nesting.is_open() => {
                    statements.push(std::mem::take(&mut current));
                    nesting = Nesting::default();
                }
                Token::Other if text == "?" && is_value_due => {
                    return Err(format!("line {line}: ? has no value; name a run's value like :run_date"));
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
            if !matches!(token, Token::Blank) {
                is_value_due = BEFORE_A_VALUE.iter().any(|word| word.eq_ignore_ascii_case(text));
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

    /// Whether all that it does is give rows, unless a function that it calls has an effect.
    pub fn is_query(&self) -> bool {
        let writes = |word: &String| matches!(word.as_str(), "into" | "insert" | "update" | "delete" | "merge");
        matches!(self.verb(), "select" | "with" | "values" | "table") && !self.words().iter().any(writes)
    }

    /// Whether it may call a function that has an effect, such as `setval` or one of the user's.
    pub fn may_call_procedure(&self) -> bool {
        let is_name = |word: &str| word.starts_with(|first: char| first.is_alphabetic() || "_\"".contains(first));
        let is_harmless = |word: &str| HARMLESS_CALLS.split(' ').any(|known| known == word);
        self.words().array_windows().any(|[word, next]| next == "(" && is_name(word) && !is_harmless(word))
    }

    /// Whether it ends in a LIMIT, and so may give only the first of the rows that it selects.
    pub fn has_limit(&self) -> bool {
        self.words().iter().rev().take_while(|word| *word != ")").any(|word| word == "limit" || word == "fetch")
    }

    /// The number after the outermost `LIMIT`.
    pub fn row_limit(&self) -> Option<u64> {
        let words = self.words();
        let limit = words.iter().rposition(|word| word == "limit").filter(|_| self.has_limit())?;
        words.get(limit + 1)?.parse().ok()
    }

    fn words(&self) -> Vec<String> {
        tokens::words(&self.fill(|_, _| "0".to_owned()))
    }

    /// A query that counts the rows which this one would give if it asked for `IS NULL` where it asks for
    /// `> :name`, and in which `column_sql` is NULL. `None` if it compares `name` in any other way.
    pub fn count_of_nulls(&self, name: &str, column_sql: &str) -> Option<Self> {
        let mut count = Self { pieces: vec![format!("SELECT count(*) FROM ({}", self.pieces[0])], ..Self::default() };
        for (parameter, after) in self.names.iter().zip(&self.pieces[1..]) {
            if parameter != name {
                count.names.push(parameter.clone());
                count.pieces.push(after.clone());
                continue;
            }
            let before = count.pieces.pop()?;
            let operand = before.trim_end().trim_end_matches('=').strip_suffix('>')?;
            let after =
                after.strip_prefix("::").map_or(after.as_str(), |cast| cast.trim_start_matches(char::is_alphanumeric));
            count.pieces.push(format!("{operand} IS NULL{after}"));
        }
        count.pieces.last_mut()?.push_str(&format!("\n) q WHERE q.{column_sql} IS NULL"));
        (count.names.len() < self.names.len()).then_some(count)
    }

    /// Whether it starts or ends a transaction; going back to a savepoint does neither.
    pub fn controls_transaction(&self) -> bool {
        matches!(self.verb(), "begin" | "start" | "commit" | "end" | "rollback" | "abort")
            && !self.opening.iter().any(|word| word == "to")
    }

    pub(super) fn with_bound_values(&self, value_of: &dyn Fn(&str) -> Value) -> (String, Vec<Value>) {
        let values: Vec<Value> = self.names.iter().map(|name| value_of(name)).collect();
        (self.fill(|index, _| sqlite::placeholder(index + 1, &values[index])), values)
    }

    /// As MySQL takes them.
    pub(super) fn with_unnumbered_values(&self, value_of: &dyn Fn(&str) -> Value) -> (String, Vec<Value>) {
        (self.fill(|_, _| "?".to_owned()), self.names.iter().map(|name| value_of(name)).collect())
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
