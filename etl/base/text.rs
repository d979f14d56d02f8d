//! Numbers, times and errors as people write them.

use std::time::Duration;

/// `1234567` as `1,234,567`.
pub fn number(value: impl ToString) -> String {
    let text = value.to_string();
    let start = usize::from(text.starts_with(['-', '+']));
    let end = text[start..].find(|c: char| !c.is_ascii_digit()).map_or(text.len(), |at| start + at);
    let mut grouped = String::new();
    for (at, character) in text.char_indices() {
        if at > start && at < end && (end - at) % 3 == 0 {
            grouped.push(',');
        }
        grouped.push(character);
    }
    grouped
}

/// `1 row`, `2,515 rows`.
pub fn count(amount: impl ToString, noun: &str) -> String {
    let amount = number(amount);
    let plural = if amount == "1" { "" } else { "s" };
    format!("{amount} {noun}{plural}")
}

pub fn duration(length: Duration) -> String {
    let two_units = |large: u64, large_unit: &str, small: u64, small_unit: &str| match small {
        0 => format!("{large} {large_unit}"),
        _ => format!("{large} {large_unit} {small} {small_unit}"),
    };
    match length.as_secs() {
        0 => format!("{} ms", length.as_millis()),
        1..10 => format!("{} s", (length.as_secs_f64() * 10.0).round() / 10.0),
        seconds @ 10..60 => format!("{seconds} s"),
        seconds @ 60..3600 => two_units(seconds / 60, "min", seconds % 60, "s"),
        seconds @ 3600..172_800 => two_units(seconds / 3600, "h", seconds / 60 % 60, "min"),
        seconds => count(seconds / 86_400, "day"),
    }
}

/// The first few of a list, as in `a, b, c, d and 5 more`.
pub fn few(items: &[impl AsRef<str>]) -> String {
    first_of(items, 4)
}

/// The same with up to `most` items.
pub fn first_of(items: &[impl AsRef<str>], most: usize) -> String {
    let shown: Vec<&str> = items.iter().take(most).map(AsRef::as_ref).collect();
    let more = if items.len() > most { format!(" and {} more", number(items.len() - most)) } else { String::new() };
    shown.join(", ") + &more
}

/// An error with its causes, leaving out a cause that the text already holds.
pub fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

/// The candidate that `typed` is most likely a misspelling of.
pub fn closest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    let scored = candidates.into_iter().map(|known| (strsim::jaro_winkler(&typed, &known.to_lowercase()), known));
    scored.filter(|(score, _)| *score > 0.82).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, known)| known)
}

/// Advice for an unknown name: the choice that was likely meant, or else a list of them all.
pub fn suggest<'a>(typed: &str, choices: impl IntoIterator<Item = &'a str>) -> String {
    let choices: Vec<&str> = choices.into_iter().collect();
    match closest(typed, choices.iter().copied()) {
        Some(likely) => format!("did you mean `{likely}`?"),
        None => format!("use one of: {}", choices.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_and_durations_read_as_people_write_them() {
        assert_eq!([number(-1_234_567), number(999), number("1234.5678")], ["-1,234,567", "999", "1,234.5678"]);
        let spelled = [40, 3_140, 41_000, 125_000, 7_200_000, 260_000_000].map(Duration::from_millis).map(duration);
        assert_eq!(spelled, ["40 ms", "3.1 s", "41 s", "2 min 5 s", "2 h", "3 days"]);
    }
}
