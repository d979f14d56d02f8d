//! Tells a blood-pressure reading, as people type one, from other text. It never guesses.

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use regex_lite::Regex;

const SYSTOLIC: RangeInclusive<i64> = 60..=280;
const DIASTOLIC: RangeInclusive<i64> = 30..=180;
const PULSE: RangeInclusive<i64> = 25..=230;
/// The least by which the systolic pressure is above the diastolic.
const LEAST_DIFFERENCE: i64 = 10;

#[derive(Clone, Debug, PartialEq)]
pub struct Reading {
    pub systolic: i64,
    pub diastolic: i64,
    pub pulse: Option<i64>,
    pub note: Option<String>,
}

#[derive(Debug, PartialEq)]
pub enum Parsed {
    Reading(Reading),
    /// It looks like a reading and cannot be taken as one, for this reason.
    Unsure(&'static str),
    Other,
}

macro_rules! patterns {
    ($($name:ident = $pattern:literal;)*) => {$(
        static $name: LazyLock<Regex> = LazyLock::new(|| Regex::new(concat!("(?is)", $pattern)).expect("a valid pattern"));
    )*};
}

patterns! {
    LABEL = r"^(?:blood pressure|pressure|press(?:ã|Ã|a)o(?: arterial)?|bp|pa)[\s:=]*(\d.*)";
    PAIR = r"^(\d{1,2}[.,]\d\b|\d{1,6})(\s*(?:/|\\|x|×|por|over)\s*|\s+)(\d{1,2}[.,]\d\b|\d{1,6})(?:\s*mm\s?hg)?(.*)";
    AND_A_HALF = r"\b(\d{1,2}) e meio\b";
    LABELLED_PULSE = r"(?:\b(?:pulse|pulso|pul|pulsa(?:ção|cao)|batimentos|heart rate|bpm)(?: was| is| of| de)?|^[\s,;]*(?:hr|fc|p))[\s:=]*(\d{1,6})(?:\s*bpm)?\b|\b(\d{1,6})\s*(?:bpm|batimentos|de pulso)\b";
    THIRD_NUMBER = r"^[\s,;/x-]+(\d{1,6})";
    END_OF_PHRASE = r"^(?:\s*$|[.,;](?:\s|$))";
    OTHER_UNIT = r"^\s*(?:min|mins|minutes?|minutos?|h|hs|hrs?|hours?|horas?|am|pm|mg|mcg|g|kg|km|ml|%)(?:$|[^a-z])|^:\d";
    CIRCUMSTANCE = r"^\s*(?:after|before|at|while|sitting|standing|lying|resting|left|right|morning|evening|depois|antes|ap(?:ó|o)s|em jejum|ao acordar|de manh|sentad|deitad|bra(?:ç|c)o)";
    ANY_READING = r"\b\d{2,3}\s*(?:/|x|por|over)\s*\d{2,3}\b(?:$|[^/])|\b\d{1,2} por \d{1,2}\b";
    ANY_READING_IN_CENTIMETRES = r"\b\d{2}\s*[/x]\s*\d\b";
    MENTION = r"\b(?:pressure|press(?:ã|Ã|a)o|bp|sys|systolic)\b.*\d";
}

pub fn parse(text: &str) -> Parsed {
    let text = &*AND_A_HALF.replace_all(text.trim(), "$1,5");
    let after_label = LABEL.captures(text).map(|found| found.get(1).map_or("", |rest| rest.as_str()));
    let body = after_label.unwrap_or(text);
    let has_label = after_label.is_some();
    if let Some(candidate) = Candidate::read(body, has_label) {
        return candidate.classify();
    }
    let only_numbers = body.starts_with(|c: char| c.is_ascii_digit()) && !body.contains(char::is_alphabetic);
    if ANY_READING.is_match(body) || MENTION.is_match(body) {
        Parsed::Unsure("I only take a reading from the start of a message")
    } else if has_label || only_numbers {
        Parsed::Unsure("a reading needs two numbers, with a slash between them")
    } else {
        Parsed::Other
    }
}

/// A message that starts with two numbers, and so may be a reading.
struct Candidate<'a> {
    /// The two numbers, as typed.
    upper: f64,
    lower: f64,
    has_leading_zero: bool,
    /// Whether more than a space stands between them.
    has_separator: bool,
    /// Whether a label, a labelled pulse or "por" shows that a reading is meant.
    is_marked: bool,
    /// All that follows the two numbers. It is split into `pulse` and `note`.
    rest: &'a str,
    pulse: Option<i64>,
    note: String,
}

impl<'a> Candidate<'a> {
    fn read(body: &'a str, has_label: bool) -> Option<Self> {
        let (_, [upper, separator, lower, rest]) = PAIR.captures(body)?.extract();
        let separator = separator.trim().to_lowercase();
        let number = |digits: &str| digits.replace(',', ".").parse().unwrap_or(0.0);
        let (pulse, note) = split_pulse(rest);
        Some(Self {
            upper: number(upper),
            lower: number(lower),
            has_leading_zero: upper.starts_with('0') || lower.starts_with('0'),
            has_separator: !separator.is_empty(),
            is_marked: has_label || LABELLED_PULSE.is_match(rest) || separator == "por",
            rest,
            pulse,
            note,
        })
    }

    fn classify(self) -> Parsed {
        // Such as "1/2 apple" and "3x10 squats".
        if !self.is_plausible() && !self.is_marked && self.has_words() && self.upper < 50.0 {
            return Parsed::Other;
        }
        let doubt =
            self.doubt_about_numbers().or_else(|| self.doubt_about_rest()).or_else(|| self.doubt_about_intent());
        if let Some(reason) = doubt {
            return Parsed::Unsure(reason);
        }
        let [systolic, diastolic] = self.millimetres();
        let note = if self.note.is_empty() { None } else { Some(self.note) };
        Parsed::Reading(Reading { systolic, diastolic, pulse: self.pulse, note })
    }

    /// In Brazil a reading is given in centimetres of mercury, as in "12 por 8".
    fn is_in_centimetres(&self) -> bool {
        self.upper < 30.0 && self.lower < 20.0
    }

    fn millimetres(&self) -> [i64; 2] {
        let scale = if self.is_in_centimetres() { 10.0 } else { 1.0 };
        [self.upper, self.lower].map(|value| (value * scale).round() as i64)
    }

    fn is_plausible(&self) -> bool {
        let [systolic, diastolic] = self.millimetres();
        SYSTOLIC.contains(&systolic) && DIASTOLIC.contains(&diastolic) && systolic - diastolic >= LEAST_DIFFERENCE
    }

    fn has_words(&self) -> bool {
        self.note.contains(char::is_alphabetic)
    }

    fn doubt_about_numbers(&self) -> Option<&'static str> {
        let [systolic, diastolic] = self.millimetres();
        if self.has_leading_zero || (self.is_in_centimetres() && self.rest.starts_with('/')) {
            Some("that could be a date")
        } else if !self.is_in_centimetres() && (self.upper.fract() != 0.0 || self.lower.fract() != 0.0) {
            Some("a reading has whole numbers")
        } else if diastolic > systolic && SYSTOLIC.contains(&diastolic) {
            Some("the first number should be the higher one")
        } else if !self.is_plausible() {
            Some("those numbers are outside what I take for a reading")
        } else {
            None
        }
    }

    fn doubt_about_rest(&self) -> Option<&'static str> {
        let Self { rest, pulse, note, .. } = self;
        // A colon makes the number a time of day.
        let has_stray_number = !self.has_words() && note.contains(|c: char| c.is_ascii_digit()) && !note.contains(':');
        if rest.starts_with(char::is_alphanumeric) && pulse.is_none() {
            Some("the second number runs into the text after it")
        } else if OTHER_UNIT.is_match(rest) {
            Some("that could be a dose or another measure")
        } else if pulse.is_none() && after_third_number(rest).is_some_and(|after| !OTHER_UNIT.is_match(after)) {
            Some("the third number may not be a pulse")
        } else if ANY_READING.is_match(note) || ANY_READING_IN_CENTIMETRES.is_match(note) || has_stray_number {
            Some("there are more numbers than one reading has")
        } else if pulse.is_some_and(|pulse| !PULSE.contains(&pulse)) {
            Some("the third number is outside what I take for a pulse")
        } else {
            None
        }
    }

    /// For numbers that would make a good reading, but may not be meant as one.
    fn doubt_about_intent(&self) -> Option<&'static str> {
        if self.is_marked {
            None
        } else if !self.has_separator && (self.is_in_centimetres() || self.has_words()) {
            Some("with no slash, those numbers could be something else")
        } else if self.is_in_centimetres() && self.has_words() && !CIRCUMSTANCE.is_match(&self.note) {
            Some("that could be a date, or something else")
        } else {
            None
        }
    }
}

fn after_third_number(rest: &str) -> Option<&str> {
    THIRD_NUMBER.find(rest).map(|number| &rest[number.end()..])
}

/// The pulse in what follows the two numbers, and the rest of it.
fn split_pulse(rest: &str) -> (Option<i64>, String) {
    // A bare number is a pulse only if it stands alone: not in "30 min after lunch", "36,5" or "110 glucose".
    let stands_alone = |after: &str| END_OF_PHRASE.is_match(after) || CIRCUMSTANCE.is_match(after);
    let mut found = LABELLED_PULSE.captures(rest);
    if found.is_none() && after_third_number(rest).is_some_and(stands_alone) {
        found = THIRD_NUMBER.captures(rest);
    }
    let pulse = found.as_ref().and_then(|found| found.get(1).or(found.get(2))?.as_str().parse().ok());
    let span = found.and_then(|found| found.get(0)).map_or(0..0, |whole| whole.range());
    let around = [&rest[..span.start], &rest[span.end..]]
        .map(|part| part.trim_matches(|c: char| c.is_whitespace() || ",;-".contains(c)));
    (pulse, around.join(" ").trim().trim_start_matches(['.', ' ']).to_owned())
}

impl std::fmt::Display for Reading {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}/{}", self.systolic, self.diastolic)?;
        self.pulse.map_or(Ok(()), |pulse| write!(formatter, ", pulse {pulse}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn readings_are_read_as_people_type_them() {
        let cases = [
            ("120/80", "120/80", ""),
            ("120x80 72", "120/80, pulse 72", ""),
            ("120 80", "120/80", ""),
            (" 120 80 72 ", "120/80, pulse 72", ""),
            ("120 / 80 / 72", "120/80, pulse 72", ""),
            ("bp 118/76 pulse 64 after a walk", "118/76, pulse 64", "after a walk"),
            ("BP: 118 over 76 mmHg, after a walk, 64 bpm", "118/76, pulse 64", "after a walk"),
            ("12 por 8", "120/80", ""),
            ("12/8", "120/80", ""),
            ("12X8", "120/80", ""),
            ("Pressão 12,5 por 8 pulso 70 em jejum", "125/80, pulse 70", "em jejum"),
            ("130/85 30 min after coffee", "130/85", "30 min after coffee"),
            ("130/85, 72. Tired", "130/85, pulse 72", "Tired"),
            ("130/85 07:30", "130/85", "07:30"),
            ("12 por 8 e meio", "120/85", ""),
            ("12/8 depois da caminhada", "120/80", "depois da caminhada"),
            ("120/80 72 after a walk", "120/80, pulse 72", "after a walk"),
            ("120/80 batimentos 72", "120/80, pulse 72", ""),
            ("120/80 after 1 hr 30 min walk", "120/80", "after 1 hr 30 min walk"),
        ];
        for (text, numbers, note) in cases {
            let Parsed::Reading(reading) = parse(text) else { panic!("{text}: {:?}", parse(text)) };
            assert_eq!((&*reading.to_string(), reading.note.as_deref().unwrap_or_default()), (numbers, note), "{text}");
        }
    }

    #[test]
    fn what_is_implausible_or_ambiguous_gets_a_question() {
        let unsure = [
            "80/120",
            "120/8",
            "12/80",
            "1200/80",
            "400/90",
            "120/119",
            "120/80 900",
            "120/80 130/85",
            "120/80 72 65",
            "12/08",
            "12/8/26",
            "12 8",
            "120",
            "bp 120",
            "12080",
            "120-80",
            "120/80.5",
            "100 50 push-ups",
            "10x5 squats",
            "this morning 120/80",
            "120/80kg",
            "25/12 natal",
            "12/8 dentist",
            "100/50 mg losartana",
            "120/80 36,5 temp",
            "120/80 110 glicose",
            "12/8 e 13/9",
            "minha pressão deu 14/9",
            "sys 120 dia 80",
        ];
        for text in unsure {
            assert!(matches!(parse(text), Parsed::Unsure(_)), "{text}: {:?}", parse(text));
        }
    }

    #[test]
    fn other_text_is_left_alone() {
        for text in
            ["slept badly", "2 eggs and toast", "1/2 apple", "3x10 squats", "pasta 200 g", "dentist on 12/8", "😀", ""]
        {
            assert_eq!(parse(text), Parsed::Other, "{text}");
        }
    }
}
