//! Tells a blood-pressure reading, as people type one, from other text. It never guesses.

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use regex_lite::Regex;

const SYSTOLIC: RangeInclusive<i64> = 60..=280;
const DIASTOLIC: RangeInclusive<i64> = 30..=180;
const PULSE: RangeInclusive<i64> = 25..=230;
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
    HALF = r"\b(\d{1,2}) e meio\b";
    LABELLED_PULSE = r"(?:\b(?:pulse|pulso|pul|pulsa(?:ção|cao)|batimentos|heart rate|bpm)(?: was| is| of| de)?|^[\s,;]*(?:hr|fc|p))[\s:=]*(\d{1,6})(?:\s*bpm)?\b|\b(\d{1,6})\s*(?:bpm|batimentos|de pulso)\b";
    THIRD_NUMBER = r"^[\s,;/x-]+(\d{1,6})";
    PAUSE = r"^(?:\s*$|[.,;](?:\s|$))";
    MEASURE = r"^\s*(?:min|mins|minutes?|minutos?|h|hs|hrs?|hours?|horas?|am|pm|mg|mcg|g|kg|km|ml|%)(?:$|[^a-z])|^:\d";
    CIRCUMSTANCE = r"^\s*(?:after|before|at|while|sitting|standing|lying|resting|left|right|morning|evening|depois|antes|ap(?:ó|o)s|em jejum|ao acordar|de manh|sentad|deitad|bra(?:ç|c)o)";
    ANOTHER = r"\b\d{2,3}\s*(?:/|x|por|over)\s*\d{2,3}\b(?:$|[^/])|\b\d{1,2} por \d{1,2}\b";
    ANOTHER_IN_CENTIMETRES = r"\b\d{2}\s*[/x]\s*\d\b";
    MENTION = r"\b(?:pressure|press(?:ã|Ã|a)o|bp|sys|systolic)\b.*\d";
}

pub fn parse(text: &str) -> Parsed {
    let text = &*HALF.replace_all(text.trim(), "$1,5");
    let labelled = LABEL.captures(text).map(|found| found.get(1).map_or("", |rest| rest.as_str()));
    let body = labelled.unwrap_or(text);
    let Some(pair) = PAIR.captures(body) else {
        let only_numbers = body.starts_with(|c: char| c.is_ascii_digit()) && !body.contains(char::is_alphabetic);
        return match () {
            () if ANOTHER.is_match(body) || MENTION.is_match(body) => {
                Parsed::Unsure("I only take a reading from the start of a message")
            }
            () if labelled.is_some() || only_numbers => {
                Parsed::Unsure("a reading needs two numbers, with a slash between them")
            }
            () => Parsed::Other,
        };
    };
    let (upper, gap, lower, rest) = (&pair[1], pair[2].trim().to_lowercase(), &pair[3], &pair[4]);
    let (pulse, note) = split_pulse(rest);
    let is_marked = labelled.is_some() || LABELLED_PULSE.is_match(rest) || gap == "por";
    let [upper_value, lower_value] =
        [upper, lower].map(|digits| digits.replace(',', ".").parse::<f64>().unwrap_or(0.0));
    // In Brazil a reading is given in centimetres of mercury.
    let scale = if upper_value < 30.0 && lower_value < 20.0 { 10.0 } else { 1.0 };
    let [systolic, diastolic] = [upper_value, lower_value].map(|value| (value * scale).round() as i64);
    let is_possible =
        SYSTOLIC.contains(&systolic) && DIASTOLIC.contains(&diastolic) && systolic - diastolic >= LEAST_DIFFERENCE;
    let has_words = note.contains(char::is_alphabetic);

    Parsed::Unsure(match () {
        // Such as "1/2 apple" and "3x10 squats".
        () if !is_possible && !is_marked && has_words && upper_value < 50.0 => return Parsed::Other,
        () if lower.starts_with('0') || upper.starts_with('0') || (scale > 1.0 && rest.starts_with('/')) => {
            "that could be a date"
        }
        () if scale == 1.0 && (upper_value.fract(), lower_value.fract()) != (0.0, 0.0) => "a reading has whole numbers",
        () if !is_possible && diastolic > systolic && SYSTOLIC.contains(&diastolic) => {
            "the first number should be the higher one"
        }
        () if !is_possible => "those numbers are outside what I take for a reading",
        () if rest.starts_with(|c: char| c.is_alphanumeric()) && pulse.is_none() => {
            "the second number runs into the text after it"
        }
        () if MEASURE.is_match(rest) => "that could be a dose or another measure",
        () if pulse.is_none() && after_third_number(rest).is_some_and(|after| !MEASURE.is_match(after)) => {
            "the third number may not be a pulse"
        }
        () if ANOTHER.is_match(&note)
            || ANOTHER_IN_CENTIMETRES.is_match(&note)
            || (!has_words && note.contains(|c: char| c.is_ascii_digit()) && !note.contains(':')) =>
        {
            "there are more numbers than one reading has"
        }
        () if pulse.is_some_and(|pulse| !PULSE.contains(&pulse)) => {
            "the third number is outside what I take for a pulse"
        }
        () if !is_marked && gap.is_empty() && (scale > 1.0 || has_words) => {
            "with no slash, those numbers could be something else"
        }
        () if !is_marked && scale > 1.0 && has_words && !CIRCUMSTANCE.is_match(&note) => {
            "that could be a date, or something else"
        }
        () => {
            return Parsed::Reading(Reading {
                systolic,
                diastolic,
                pulse,
                note: Some(note).filter(|note| !note.is_empty()),
            });
        }
    })
}

fn after_third_number(rest: &str) -> Option<&str> {
    THIRD_NUMBER.find(rest).map(|number| &rest[number.end()..])
}

/// The pulse in what follows the two numbers, and the rest of it.
fn split_pulse(rest: &str) -> (Option<i64>, String) {
    // Not in "30 min after lunch", "36,5" or "110 glucose".
    let stands_alone = |after: &str| PAUSE.is_match(after) || CIRCUMSTANCE.is_match(after);
    let bare = || THIRD_NUMBER.captures(rest).filter(|_| after_third_number(rest).is_some_and(stands_alone));
    let found = LABELLED_PULSE.captures(rest).or_else(bare);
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
