//! Tells a repeat of a message from a different one.
//!
//! Two messages are the same if their subject and their causes are, but for the words that differ
//! from run to run whatever is wrong: times, durations, sizes and ids. Any other number counts, so
//! `HTTP 503` is not `HTTP 401`, and `shard 1` is not `shard 2`.

use std::sync::LazyLock;

use regex_lite::{Captures, Regex};

use super::{Message, Weight};

/// After one of these words a number is an id or a counter.
const BEFORE_ID: [&str; 13] =
    ["attempt", "id", "job", "pid", "process", "req", "request", "retry", "run", "session", "thread", "trace", "try"];
/// After one of these a number says what kind of error it is.
const BEFORE_CODE: [&str; 10] =
    ["answered", "code", "errno", "error", "exit", "http", "response", "returned", "signal", "status"];
/// With one of these a number is a measurement or a time.
const UNITS: [&str; 36] = [
    "ns",
    "us",
    "µs",
    "ms",
    "s",
    "sec",
    "second",
    "millisecond",
    "m",
    "min",
    "minute",
    "h",
    "hour",
    "day",
    "b",
    "byte",
    "kb",
    "kib",
    "mb",
    "mib",
    "gb",
    "gib",
    "row",
    "new",
    "changed",
    "unchanged",
    "repeated",
    "rejected",
    "attempt",
    "am",
    "pm",
    "utc",
    "z",
    "%",
    "character",
    "line",
];
const DAYS_AND_MONTHS: [&str; 19] = [
    "mon", "tue", "wed", "thu", "fri", "sat", "sun", "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep",
    "oct", "nov", "dec",
];

#[derive(Clone, Debug, PartialEq)]
pub struct MessageIdentity {
    /// The same for a message and its true repeats.
    pub exact: String,
    /// The same for messages that differ only in numbers other than error codes.
    pub family: String,
    /// The lines that have such numbers, which tell this message from the rest of its family.
    pub telling_lines: Vec<String>,
}

impl Message {
    pub fn identity(&self) -> MessageIdentity {
        let mut exact = blake3::Hasher::new();
        exact.update(format!("{:?} {}", self.severity, self.subject).as_bytes());
        let mut family = exact.clone();
        let mut telling_lines = Vec::new();
        let causes = self.blocks.iter().filter(|block| (Weight::Warning..=Weight::Failure).contains(&block.weight));
        for line in causes.flat_map(|block| block.text.lines()) {
            let mut has_number = false;
            for (word, role) in classify(line) {
                if role != WordRole::Volatile {
                    exact.update(word.as_bytes()).update(b" ");
                }
                match role {
                    WordRole::Fixed => _ = family.update(word.as_bytes()).update(b" "),
                    WordRole::Number => has_number = true,
                    WordRole::Volatile => {}
                }
            }
            if has_number {
                telling_lines.push(line.to_owned());
            }
        }
        let digest = |hasher: blake3::Hasher| hasher.finalize().to_hex()[..16].to_owned();
        MessageIdentity { exact: digest(exact), family: digest(family), telling_lines }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum WordRole {
    /// Text, or an error's code.
    Fixed,
    /// Any other number that may tell one fault from another.
    Number,
    /// It differs from run to run.
    Volatile,
}

/// The line's words in lower case, each with its role.
fn classify(line: &str) -> Vec<(String, WordRole)> {
    let pieces = line.split(|c: char| c.is_whitespace() || "=()[]{}\"'/_".contains(c));
    let trimmed = pieces.map(|piece| piece.trim_matches(|c: char| !c.is_alphanumeric() && c != '%').to_lowercase());
    let words: Vec<String> = trimmed.filter(|word| !word.is_empty()).collect();
    let word_at = |index: usize| words.get(index).map_or("", String::as_str);
    let with_role = |index: usize| {
        let word = word_at(index);
        match role_of(word_at(index.wrapping_sub(1)), word, word_at(index + 1)) {
            WordRole::Number => without_times_and_ids(word),
            role => (word.to_owned(), role),
        }
    };
    (0..words.len()).map(with_role).collect()
}

fn role_of(before: &str, word: &str, after: &str) -> WordRole {
    if !has_digit(word) {
        // The unit goes with its number: one run takes `900 ms`, and the next `1.2 s`.
        let is_volatile = DAYS_AND_MONTHS.contains(&word) || (has_digit(before) && is_unit(word));
        return if is_volatile { WordRole::Volatile } else { WordRole::Fixed };
    }
    if BEFORE_CODE.contains(&before) && word.len() <= 5 {
        return WordRole::Fixed;
    }
    let is_in_date = DAYS_AND_MONTHS.contains(&before) || DAYS_AND_MONTHS.contains(&after);
    let is_measurement =
        is_unit(after) || is_unit(word.trim_start_matches(|c: char| c.is_ascii_digit() || ".,".contains(c)));
    if BEFORE_ID.contains(&before) || is_in_date || is_measurement { WordRole::Volatile } else { WordRole::Number }
}

fn has_digit(word: &str) -> bool {
    word.contains(|c: char| c.is_ascii_digit())
}

fn is_unit(word: &str) -> bool {
    UNITS.contains(&word) || word.strip_suffix('s').is_some_and(|singular| UNITS.contains(&singular))
}

/// What is left of a word with digits once its times and ids are taken out. Of `orders-2027-01-02.csv` that
/// is the file's name, which tells it from `customers-2027-01-02.csv`.
fn without_times_and_ids(word: &str) -> (String, WordRole) {
    static TIME_OR_ID: LazyLock<Regex> = LazyLock::new(|| {
        let uuid = "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}";
        let time = r"\d?\d:[0-5]\d(:\d\d([.,]\d+)?)?(z|[+-]\d\d:?\d\d)?\b";
        let date = r"\d{4}-\d\d-\d\dt?|\b20\d\d[01]\d[0-3]\d(t?\d{6}z?)?\b";
        let unix_time = r"\b1\d{9}(\d{3})*(\.\d+)?\b";
        let hexadecimal = r"(?<hexadecimal>\b[0-9a-f]{8,}\b)";
        Regex::new(&[uuid, date, time, unix_time, hexadecimal].join("|")).expect("a valid pattern")
    });
    // Digits alone are not known to be an id: they may be the number of the invoice that is at fault.
    let keep_plain_number = |found: &Captures| {
        let digits = found.name("hexadecimal").filter(|run| !run.as_str().contains(char::is_alphabetic));
        digits.map_or("", |digits| digits.as_str()).to_owned()
    };
    let rest = TIME_OR_ID.replace_all(word, keep_plain_number).into_owned();
    let role = match (has_digit(&rest), rest.contains(char::is_alphabetic)) {
        (true, _) => WordRole::Number,
        (false, true) => WordRole::Fixed,
        (false, false) => WordRole::Volatile,
    };
    (rest, role)
}

#[cfg(test)]
mod tests {
    use super::super::{Severity, Style};
    use super::*;

    fn failing_with(output: &str) -> MessageIdentity {
        let mut message = Message::new(Severity::Failure, "daily failed at fetch");
        message.push(Weight::Evidence, Style::Tail, output);
        message.identity()
    }

    #[test]
    fn times_durations_sizes_and_ids_do_not_make_a_failure_new() {
        let repeats = [
            ("2027-01-02T00:05:00Z timed out after 30001 ms", "2027-01-03T10:15:07.5Z timed out after 31.2 s"),
            ("Sat Jan  2 00:05:00 UTC 2027 refused", "Sun Feb 14 11:00:09 UTC 2027 refused"),
            ("at 1798848300 in tmp-5f2c9a1e/20270102.csv", "at 1798848360 in tmp-77aa4c1d/20270103.csv"),
            ("request 7 was refused (pid=412)", "request 8 was refused (pid=9001)"),
            ("trace_id=5f2c9a1e-77aa-4c1d-9d0e-3b1f22c4a901", "trace_id=0a0b0c0d-1111-4222-8333-444455556666"),
            ("✅ a  1 row (1 new) · 3 ms", "✅ a  1,510 rows (0 new, 4 changed) · 1 min 2 s"),
            ("disk is 91% full; prices-2027-01-02.csv is late", "disk is 92% full; prices-2027-01-03.csv is late"),
        ];
        for (first, second) in repeats {
            assert_eq!(failing_with(first).exact, failing_with(second).exact, "{first}");
        }
    }

    #[test]
    fn other_words_and_error_codes_make_it_another_kind_of_failure() {
        let different = [
            ("HTTP 503", "HTTP 401"),
            ("exited with code 1", "exited with code 22"),
            ("curl: The requested URL returned error: 503", "curl: The requested URL returned error: 401"),
            ("cannot parse orders-2027-01-02.csv", "cannot parse customers-2027-01-02.csv"),
            ("cannot parse orders-20270102.csv", "cannot parse payroll-20270102.csv"),
            ("2027-01-02T01:00:00Z,ERROR,timeout", "2027-01-02T01:01:00Z,FATAL,expired"),
            ("no such table\nDone.", "disk full\nDone."),
        ];
        for (first, second) in different {
            assert_ne!(failing_with(first).family, failing_with(second).family, "{first}");
        }
    }

    #[test]
    fn any_other_number_makes_it_another_of_the_same_family() {
        for (first, second) in [
            ("shard 1 is empty", "shard 2 is empty"),
            ("got 0x80070005", "got 0x8007000e"),
            ("invoice 48211937", "invoice 48211938"),
            ("10.0.0.1:5432 is down", "10.0.0.2:5432 is down"),
        ] {
            let (one, other) = (failing_with(first), failing_with(second));
            assert!(one.exact != other.exact && one.family == other.family, "{first}");
            assert_eq!(one.telling_lines, [first]);
        }
    }
}
