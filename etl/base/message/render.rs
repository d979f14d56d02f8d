//! Fits a message into Telegram's limit. Whole lines are chosen first and escaped afterwards, so a
//! cut never lands inside a tag or an entity.

use std::cmp::Reverse;

use super::{Block, Message, Style, Weight};
use crate::base::text;

/// In UTF-16 units and with the markup counted, which is stricter than Telegram on both points.
const LIMIT: usize = 4000;
/// One long line must leave room for the others.
const LINE_LIMIT: usize = 600;
const INDENT: &str = "   ";
/// Kept free for the last line, which says how much was cut.
const CUT_NOTE_ROOM: usize = 120;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Markup {
    Html,
    Plain,
}

impl Message {
    /// Text for one `sendMessage`.
    pub fn render(&self, markup: Markup) -> String {
        self.fit(markup, LIMIT, LINE_LIMIT)
    }

    /// The whole message, for a terminal or a log.
    pub fn to_text(&self) -> String {
        self.fit(Markup::Plain, usize::MAX, usize::MAX)
    }

    fn fit(&self, markup: Markup, limit: usize, line_limit: usize) -> String {
        let headline = shorten(&self.headline, markup, line_limit);
        let mut text = if markup == Markup::Html { format!("<b>{headline}</b>") } else { headline };
        let mut room = limit - utf16_len(&text) - CUT_NOTE_ROOM;

        let mut by_weight: Vec<usize> = (0..self.blocks.len()).collect();
        by_weight.sort_by_key(|index| Reverse(self.blocks[*index].weight));
        let mut kept = vec![Vec::new(); self.blocks.len()];
        let mut cut = 0;
        // Once a line is cut, nothing that weighs less may take its place.
        let mut min_weight = Weight::Routine;
        for index in by_weight {
            let block = &self.blocks[index];
            if block.weight >= min_weight {
                kept[index] = lines_that_fit(block, markup, line_limit, &mut room);
            }
            let left_out = block.text.lines().count() - kept[index].len();
            if left_out > 0 {
                cut += left_out;
                min_weight = min_weight.max(block.weight);
            }
        }

        let shown = self.blocks.iter().zip(kept).filter(|(_, lines)| !lines.is_empty());
        for (position, (block, lines)) in shown.enumerate() {
            let (open, close) = enclosing_tags(block.style, markup);
            let gap = if position == 0 || block.style == Style::Paragraph { "\n\n" } else { "\n" };
            text.extend([gap, open, &lines.join("\n"), close]);
        }
        if cut > 0 {
            let more = self.more.as_ref().map(|more| format!("; see {more}")).unwrap_or_default();
            text.push('\n');
            text.push_str(&shorten(&format!("✂ {} cut{more}", text::count(cut, "line")), markup, CUT_NOTE_ROOM - 40));
        }
        text
    }
}

fn enclosing_tags(style: Style, markup: Markup) -> (&'static str, &'static str) {
    match (style, markup) {
        (Style::Monospace, Markup::Html) => ("<pre>", "</pre>"),
        _ => ("", ""),
    }
}

/// The block's lines that fit into `room`, escaped, which are then taken off `room`.
fn lines_that_fit(block: &Block, markup: Markup, line_limit: usize, room: &mut usize) -> Vec<String> {
    let (open, close) = enclosing_tags(block.style, markup);
    let indent = if matches!(block.style, Style::Detail | Style::Tail) { INDENT } else { "" };
    let mut lines: Vec<&str> = block.text.lines().collect();
    if block.style == Style::Tail {
        lines.reverse();
    }
    // The tags and the gap before the block are charged to its first line.
    let mut overhead = open.len() + close.len() + 1;
    let mut kept = Vec::new();
    for line in lines {
        let line = format!("{indent}{}", shorten(line, markup, line_limit));
        let Some(left) = room.checked_sub(utf16_len(&line) + 1 + overhead) else { break };
        *room = left;
        overhead = 0;
        kept.push(line);
    }
    if block.style == Style::Tail {
        kept.reverse();
    }
    kept
}

/// `line` escaped, up to `limit` UTF-16 units and a note of what is left out.
fn shorten(line: &str, markup: Markup, limit: usize) -> String {
    let mut text = String::new();
    let mut used = 0;
    for (at, character) in line.char_indices() {
        let mut buffer = [0; 4];
        let escaped = match (character, markup) {
            ('<', Markup::Html) => "&lt;",
            ('>', Markup::Html) => "&gt;",
            ('&', Markup::Html) => "&amp;",
            _ => character.encode_utf8(&mut buffer),
        };
        used += utf16_len(escaped);
        if used > limit {
            return format!("{text}… ({} more characters)", text::number(line[at..].chars().count()));
        }
        text.push_str(escaped);
    }
    text
}

fn utf16_len(text: &str) -> usize {
    text.encode_utf16().count()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn awkward_text(longest: usize) -> impl Strategy<Value = String> {
        let pieces = prop::sample::select(vec!["<", "&", ">", "😀", "a", "é", " ", "</pre>", "&amp;", "\n", "word"]);
        prop::collection::vec(pieces, 0..longest).prop_map(|pieces| pieces.concat())
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_message_fits_is_valid_html_and_names_its_failure(
            successes in 0..400usize, table in awkward_text(2000), error in awkward_text(6000), headline in awkward_text(900),
        ) {
            let mut message = Message::new(Weight::Failure, headline);
            for step in 0..successes {
                message.push(Weight::Routine, Style::Line, format!("✅ step{step}  1 row"));
            }
            message.push(Weight::Notable, Style::Monospace, table);
            message.push(Weight::Failure, Style::Line, "❌ last  exited with code 1");
            message.push(Weight::Evidence, Style::Tail, error);
            for markup in [Markup::Html, Markup::Plain] {
                let text = message.render(markup);
                prop_assert!(utf16_len(&text) <= LIMIT);
                prop_assert!(text.contains("❌ last  exited with code 1"));
            }
            let html = message.render(Markup::Html);
            prop_assert_eq!(html.matches("<pre>").count(), html.matches("</pre>").count());
            let markup = ["<b>", "</b>", "<pre>", "</pre>", "&lt;", "&gt;", "&amp;"];
            let bare = markup.iter().fold(html, |text, known| text.replace(known, ""));
            prop_assert!(!bare.contains(['<', '>', '&']));
        }
    }

    #[test]
    fn output_is_cut_from_the_top_and_the_cut_is_counted() {
        let mut message = Message::new(Weight::Failure, "failed");
        message.push(Weight::Routine, Style::Line, "fine");
        let output: Vec<String> = (1..=1000).map(|line| format!("line {line}")).collect();
        message.push(Weight::Evidence, Style::Tail, output.join("\n"));
        let text = message.render(Markup::Plain);
        let shown = text.matches("   line").count();
        assert!(text.ends_with(&format!("   line 1000\n✂ {} lines cut", 1001 - shown)), "{text}");
    }
}
