//! Turns a message into the text that one channel takes, within its limit. Whole lines are chosen
//! first and escaped one by one, so a cut never lands inside a tag or an entity.

use std::cmp::Reverse;

use super::{Block, Message, Style, Weight};
use crate::base::text;

/// One long line must leave room for the others.
const LINE_LIMIT: usize = 600;
const INDENT: &str = "   ";
/// Kept free for the last line, which says how much was cut, and for what encloses the whole body.
const CUT_NOTE_ROOM: usize = 120;
/// Put after a character that would otherwise start markup or a mention.
const ZERO_WIDTH_SPACE: char = '\u{200b}';

/// How a channel wants its text.
#[derive(Clone, Copy, Debug)]
pub struct TextFormat {
    pub markup: Markup,
    /// The longest text, with its markup counted.
    pub limit: usize,
    pub unit: LengthUnit,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Markup {
    Plain,
    Html,
    /// Slack's and Discord's markdown: the headline in bold, and the rest in a code block, where text is literal.
    Slack,
    Discord,
}

#[derive(Clone, Copy, Debug)]
pub enum LengthUnit {
    Utf16,
    Bytes,
}

struct Rendered {
    text: String,
    lines_cut: usize,
}

impl Message {
    pub fn render(&self, format: TextFormat) -> String {
        self.fit(format, LINE_LIMIT).text
    }

    /// Whether [`render`](Self::render) keeps every line.
    pub fn fits(&self, format: TextFormat) -> bool {
        self.fit(format, LINE_LIMIT).lines_cut == 0
    }

    /// The whole message, for a terminal or a log.
    pub fn to_text(&self) -> String {
        self.fit(TextFormat { markup: Markup::Plain, limit: usize::MAX, unit: LengthUnit::Bytes }, usize::MAX).text
    }

    fn fit(&self, format: TextFormat, line_limit: usize) -> Rendered {
        let markup = format.markup;
        let headline = format.shorten(&self.headline, line_limit, Markup::escape_in_headline);
        let mut text = markup.bold(&headline);
        let kept = self.choose_lines(format, line_limit, format.limit - format.length(&text) - CUT_NOTE_ROOM);
        let all_lines: usize = self.blocks.iter().map(|block| block.text.lines().count()).sum();
        let lines_cut = all_lines - kept.iter().map(Vec::len).sum::<usize>();

        let mut body = String::new();
        for (block, lines) in self.blocks.iter().zip(kept).filter(|(_, lines)| !lines.is_empty()) {
            let (open, close) = markup.around_block(block.style);
            let gap = if body.is_empty() || block.style == Style::Paragraph { "\n\n" } else { "\n" };
            body.extend([gap, open, &lines.join("\n"), close]);
        }
        if lines_cut > 0 {
            let more = self.more.as_ref().map(|more| format!("; see {more}")).unwrap_or_default();
            let note = format!("✂ {} cut{more}", text::count(lines_cut, "line"));
            body.extend(["\n", &format.shorten(&note, CUT_NOTE_ROOM - 50, Markup::escape)]);
        }
        match markup {
            Markup::Slack | Markup::Discord if !body.is_empty() => {
                text += &format!("\n```\n{}\n```", body.trim_start_matches('\n'))
            }
            _ => text += &body,
        }
        Rendered { text, lines_cut }
    }

    /// The lines of each block that fit into `room`, escaped. The heaviest blocks choose first.
    fn choose_lines(&self, format: TextFormat, line_limit: usize, mut room: usize) -> Vec<Vec<String>> {
        let mut by_weight: Vec<usize> = (0..self.blocks.len()).collect();
        by_weight.sort_by_key(|index| Reverse(self.blocks[*index].weight));
        let mut kept = vec![Vec::new(); self.blocks.len()];
        // Once a line is cut, nothing that weighs less may take its place.
        let mut min_weight = Weight::Routine;
        for index in by_weight {
            let block = &self.blocks[index];
            if block.weight >= min_weight {
                kept[index] = format.lines_that_fit(block, line_limit, &mut room);
            }
            if kept[index].len() < block.text.lines().count() {
                min_weight = min_weight.max(block.weight);
            }
        }
        kept
    }
}

impl TextFormat {
    /// One line of text, such as a caption, escaped as a headline is.
    pub fn caption(self, line: &str) -> String {
        self.shorten(line, LINE_LIMIT, Markup::escape_in_headline)
    }

    fn length(self, text: &str) -> usize {
        match self.unit {
            LengthUnit::Utf16 => text.encode_utf16().count(),
            LengthUnit::Bytes => text.len(),
        }
    }

    /// The block's lines that fit into `room`, escaped, which are then taken off `room`.
    fn lines_that_fit(self, block: &Block, line_limit: usize, room: &mut usize) -> Vec<String> {
        let (open, close) = self.markup.around_block(block.style);
        let indent = if matches!(block.style, Style::Detail | Style::Tail) { INDENT } else { "" };
        let mut lines: Vec<&str> = block.text.lines().collect();
        if block.style == Style::Tail {
            lines.reverse();
        }
        // The tags and the gap before the block are charged to its first line.
        let mut overhead = open.len() + close.len() + 1;
        let mut kept = Vec::new();
        for line in lines {
            let mut line = format!("{indent}{}", self.shorten(line, line_limit, Markup::escape));
            if self.markup == Markup::Html && block.style != Style::Monospace {
                line = without_mentions(&line);
            }
            let Some(left) = room.checked_sub(self.length(&line) + 1 + overhead) else { break };
            *room = left;
            overhead = 0;
            kept.push(line);
        }
        if block.style == Style::Tail {
            kept.reverse();
        }
        kept
    }

    /// `line` escaped, up to `limit` and a note of what is left out.
    fn shorten(self, line: &str, limit: usize, escape: fn(Markup, char, &mut String)) -> String {
        let mut text = String::new();
        let mut used = 0;
        for (at, character) in line.char_indices() {
            let before = text.len();
            escape(self.markup, character, &mut text);
            used += self.length(&text[before..]);
            if used > limit {
                return format!("{}… ({} more characters)", &text[..before], text::number(line[at..].chars().count()));
            }
        }
        text
    }
}

/// Telegram notifies the user of each `@name` in a text, unless it is set as code.
fn without_mentions(html: &str) -> String {
    let is_mention = |word: &str| {
        let is_start =
            |at: usize| !word[..at].ends_with(char::is_alphanumeric) && word[at + 1..].starts_with(char::is_alphabetic);
        word.match_indices('@').any(|(at, _)| is_start(at))
    };
    let words =
        html.split(' ').map(|word| if is_mention(word) { format!("<code>{word}</code>") } else { word.to_owned() });
    words.collect::<Vec<_>>().join(" ")
}

impl Markup {
    /// Appends a character of the body, so that it can be nothing but text.
    fn escape(self, character: char, text: &mut String) {
        match (self, character) {
            (Self::Html | Self::Slack, '<') => text.push_str("&lt;"),
            (Self::Html | Self::Slack, '>') => text.push_str("&gt;"),
            (Self::Html | Self::Slack, '&') => text.push_str("&amp;"),
            // Three backticks in a row would end the code block.
            (Self::Slack | Self::Discord, '`' | '@') => text.extend([character, ZERO_WIDTH_SPACE]),
            _ => text.push(character),
        }
    }

    /// The same for the headline, which stands outside the code block.
    fn escape_in_headline(self, character: char, text: &mut String) {
        match (self, character) {
            (Self::Slack | Self::Discord, '\n' | '\r') => text.push(' '),
            (Self::Discord, '\\' | '*' | '_' | '~' | '|' | '`' | '<' | '[') => text.extend(['\\', character]),
            // Slack has no escape for these, so a character that looks alike stands in.
            (Self::Slack, '*') => text.push('∗'),
            (Self::Slack, '~') => text.push('∼'),
            (Self::Slack, '`') => text.push('\''),
            _ => self.escape(character, text),
        }
    }

    fn bold(self, escaped: &str) -> String {
        match self {
            Self::Plain => escaped.to_owned(),
            Self::Html => format!("<b>{escaped}</b>"),
            Self::Slack => format!("*{escaped}*"),
            Self::Discord => format!("**{escaped}**"),
        }
    }

    fn around_block(self, style: Style) -> (&'static str, &'static str) {
        match (self, style) {
            (Self::Html, Style::Monospace) => ("<pre>", "</pre>"),
            _ => ("", ""),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::super::Severity;
    use super::*;

    fn telegram(markup: Markup) -> TextFormat {
        TextFormat { markup, limit: 4000, unit: LengthUnit::Utf16 }
    }

    fn awkward_text(longest: usize) -> impl Strategy<Value = String> {
        let pieces = prop::sample::select(vec![
            "<",
            "&",
            ">",
            "😀",
            "a",
            "é",
            " ",
            "</pre>",
            "&amp;",
            "\n",
            "word",
            "```",
            "@everyone",
        ]);
        prop::collection::vec(pieces, 0..longest).prop_map(|pieces| pieces.concat())
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_message_fits_is_valid_html_and_names_its_failure(
            successes in 0..400usize, table in awkward_text(2000), error in awkward_text(6000), headline in awkward_text(900),
        ) {
            let mut message = Message::new(Severity::Failure, headline);
            for step in 0..successes {
                message.push(Weight::Routine, Style::Line, format!("✅ step{step}  1 row"));
            }
            message.push(Weight::Notable, Style::Monospace, table);
            message.push(Weight::Failure, Style::Line, "❌ last  exited with code 1");
            message.push(Weight::Evidence, Style::Tail, error);
            let discord = TextFormat { limit: 2000, ..telegram(Markup::Discord) };
            let in_bytes = TextFormat { unit: LengthUnit::Bytes, ..telegram(Markup::Plain) };
            for format in [discord, telegram(Markup::Slack)] {
                let text = message.render(format);
                prop_assert_eq!(text.matches("```").count(), 2);
                prop_assert!(!text.contains("@everyone"));
            }
            for format in [telegram(Markup::Html), telegram(Markup::Plain), telegram(Markup::Slack), discord, in_bytes] {
                let text = message.render(format);
                prop_assert!(format.length(&text) <= format.limit);
                prop_assert!(text.contains("❌ last  exited with code 1"));
            }
            let html = message.render(telegram(Markup::Html));
            prop_assert_eq!(html.matches("<pre>").count(), html.matches("</pre>").count());
            let markup = ["<b>", "</b>", "<pre>", "</pre>", "<code>", "</code>", "&lt;", "&gt;", "&amp;"];
            let bare = markup.iter().fold(html, |text, known| text.replace(known, ""));
            prop_assert!(!bare.contains(['<', '>', '&']));
        }
    }

    #[test]
    fn output_is_cut_from_the_top_and_the_cut_is_counted() {
        let mut message = Message::new(Severity::Failure, "failed");
        message.push(Weight::Routine, Style::Line, "fine");
        let output: Vec<String> = (1..=1000).map(|line| format!("line {line}")).collect();
        message.push(Weight::Evidence, Style::Tail, output.join("\n"));
        let text = message.render(telegram(Markup::Plain));
        let shown = text.matches("   line").count();
        assert!(text.ends_with(&format!("   line 1000\n✂ {} lines cut", 1001 - shown)), "{text}");
    }
}
