//! Takes one line of a crontab apart, by the rules of crontab(5).

use crate::base::schedule::cron_needs_both_days;

const WEEKDAYS: [&str; 7] = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"];

pub enum Line<'a> {
    Blank,
    Comment,
    Variable {
        name: &'a str,
        value: &'a str,
    },
    /// `rest` is the command, after the user if the file has that column.
    Job {
        schedule: String,
        rest: &'a str,
    },
}

impl<'a> Line<'a> {
    pub fn parse(line: &'a str) -> Self {
        if line.is_empty() {
            return Self::Blank;
        }
        if line.starts_with('#') {
            return Self::Comment;
        }
        if let Some((name, value)) = line.split_once('=')
            && let name = unquote(name.trim())
            && !name.is_empty()
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        {
            return Self::Variable { name, value: unquote(value.trim()) };
        }
        let field_count = if line.starts_with('@') { 1 } else { 5 };
        let mut fields = Vec::new();
        let mut rest = line;
        for _ in 0..field_count {
            let (field, after) = first_word(rest);
            fields.push(field);
            rest = after;
        }
        Self::Job { schedule: schedule(&fields), rest }
    }
}

pub fn first_word(text: &str) -> (&str, &str) {
    text.split_once(char::is_whitespace).map_or((text, ""), |(word, rest)| (word, rest.trim_start()))
}

/// Whether the word after five fields is a sixth, such as `*`, `2030`, `MON-FRI` or `5L`, and no command.
pub fn is_schedule_field(word: &str) -> bool {
    let word = word.to_lowercase();
    let mut parts = word.split(['*', '/', ',', '-', '?', '#']);
    // A path such as `/sun` is made of the same parts.
    let is_path = word.starts_with('/') && word.contains(char::is_alphabetic);
    !is_path
        && parts.all(|part| {
            let part = part.strip_suffix('l').unwrap_or(part);
            WEEKDAYS.contains(&part) || part.chars().all(|c| c.is_ascii_digit())
        })
}

fn unquote(text: &str) -> &str {
    ['"', '\''].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote)).unwrap_or(text)
}

fn schedule(fields: &[&str]) -> String {
    match *fields {
        [nickname] => nickname.to_lowercase(),
        [minute, hour, day, month, weekday] if cron_needs_both_days(day, weekday) => {
            format!("{minute} {hour} {day} {month} +{weekday}")
        }
        _ => fields.join(" "),
    }
}

/// The shell script that does what cron does with `command`, where a bare `%` starts its input and then breaks lines.
pub fn script(command: &str) -> Result<String, &'static str> {
    let mut parts = Vec::new();
    let mut part = String::new();
    let mut characters = command.chars();
    while let Some(character) = characters.next() {
        match character {
            '%' => parts.push(std::mem::take(&mut part)),
            '\\' => match characters.next() {
                Some('%') => part.push('%'),
                // As Debian's cron does in the command, though not in its input.
                Some('\\') if parts.is_empty() => part.push('\\'),
                other => part.extend(['\\'].into_iter().chain(other)),
            },
            _ => part.push(character),
        }
    }
    if parts.is_empty() {
        return Ok(part);
    }
    if !part.is_empty() {
        parts.push(part);
    }
    let command = parts.remove(0);
    let count = |mark| command.matches(mark).count();
    // As in `date +%F`, or a % inside brackets or quotes.
    if command.ends_with('+')
        || count('(') > count(')')
        || ['"', '\'', '`'].into_iter().any(|quote| count(quote) % 2 == 1)
    {
        return Err("cron would cut the command at its first %, which cannot be what was meant; write each as \\%");
    }
    let input: String = parts.iter().map(|line| format!("{line}\n")).collect();
    // No line of the input has a %, so none can be taken for the `%END` of the here-document.
    Ok(format!("exec <<'%END'\n{input}%END\n{command}"))
}
