//! The check on a table of invented series: each kind of fault, and sound series that look like one.

use chrono::{Days, NaiveDate};

use super::check;
use crate::apps::equities::{Bar, Doubt, EventKind, MarketEvent, Quotes, whole_currency};

/// A series in short. Each word is a bar, `CLOSE[vVOLUME][aADJUSTED][*TIMES]`, or else an event on the next
/// bar's day, `split=RATIO` or `paid=AMOUNT`. The volume is 100 unless it is given.
fn series(currency: &str, words: &str) -> Quotes {
    let (whole, parts) = whole_currency(currency);
    let mut quotes = Quotes { currency: Some(whole.into()), is_quoted_in_minor_unit: parts > 1.0, ..Quotes::default() };
    let date = |place: usize| NaiveDate::from_ymd_opt(2030, 1, 1).unwrap() + Days::new(place as u64);
    for word in words.split(' ') {
        if let Some((kind, value)) = word.split_once('=') {
            let kind = if kind == "split" { EventKind::Split } else { EventKind::Dividend };
            quotes.events.extend(MarketEvent::new(date(quotes.bars.len()), kind, value.parse().unwrap()));
            continue;
        }
        let number = |text: &str| text.split(['v', 'a', '*']).next().unwrap().parse::<f64>().unwrap();
        let part = |mark: char| word.split_once(mark).map(|(_, rest)| number(rest));
        for _ in 0..part('*').unwrap_or(1.0) as usize {
            let close = number(word);
            let adjusted = part('a').or(Some(close));
            quotes.bars.push(Bar::new(
                date(quotes.bars.len()),
                [Some(close); 3],
                close,
                adjusted,
                part('v').unwrap_or(100.0),
            ));
        }
    }
    quotes
}

/// Spells `words` with `*TIMES` for a repeat.
fn in_short(words: impl Iterator<Item = String>) -> String {
    let words: Vec<String> = words.collect();
    let spell = |same: &[String]| if same.len() == 1 { same[0].clone() } else { format!("{}*{}", same[0], same.len()) };
    words.chunk_by(|a, b| a == b).map(spell).collect::<Vec<_>>().join(" ")
}

#[test]
fn plain_errors_are_mended_doubtful_bars_are_marked_and_real_moves_are_left_alone() {
    // In the result, `!` follows a mended close and `?` a doubtful one.
    let cases = [
        ("a day in pounds", "GBp", "7*3 0.07 7", "7*3 7! 7", "unit"),
        ("the last day in pounds", "GBp", "7*3 0.071", "7*3 7.1!", "unit"),
        ("pounds for good", "GBp", "7*5 0.07*90", "7*5 7!*90", "unit"),
        ("the first day in pounds", "GBp", "0.07 7*3", "7! 7*3", "unit"),
        ("a day too high", "GBp", "7*3 700", "7*3 7!", "unit"),
        ("pence at last", "GBp", "0.07*9 7*5", "7!*9 7*5", "unit"),
        ("the currency became pounds", "GBP", "700*9 7", "7!*9 7", "unit"),
        ("only the traded level counts", "GBp", "0.02v0*4 2 2v0 0.02v0*4", "2!*4 2*2 2!*4", "unit*2"),
        ("a block, with a real move at its start", "USD", "5*4 400*2 4*3", "5*4 4!*2 4*3", "unit"),
        ("not adjusted", "USD", "80*3 split=4 21 20", "20!*3 21 20", "split"),
        ("adjusted twice", "USD", "0.1*3 split=200 20", "20!*3 20", "split"),
        ("adjusted for the last days only", "USD", "80*3 20*2 split=4 20", "20!*3 20*3", "split"),
        (
            "adjusted here and there",
            "USD",
            "1*2 12v9 1 12v9*2 split=0.08333333333333333 12v9",
            "12!*2 12 12! 12*3",
            "split*2",
        ),
        ("an old price on the day, with no trade", "USD", "30*3 split=0.1 3v0", "30*3 30!", "split"),
        ("a filler before the split", "USD", "1*3 1.25v0 split=0.025 39", "40!*3 50! 39", "split"),
        ("a split of 100 is no unit", "USD", "0.05*9 split=0.01 5", "5!*9 5", "split"),
        ("a split that is off by a fifth", "USD", "80*3 split=4 25", "80*3 25?", "doubtful"),
        ("a factor of 50", "USD", "700*3 14", "700*3 14?", "doubtful"),
        ("a block that comes back", "USD", "9*3 180*8 9", "9*3 180?*8 9", "doubtful"),
        ("a level that holds", "USD", "600*3 30v2000*6", "600*3 30? 30*5", "doubtful break"),
        ("a fall after a day that was as busy", "USD", "40*5 40v900 2v5000", "40*6 2?", "doubtful"),
        ("a spike with no trade", "USD", "9*3 27v0 9", "9*3 27? 9", "doubtful"),
        ("a crash on the day of a reverse split", "USD", "20*3 split=0.5 10v2000", "20*3 10?", "doubtful"),
        ("a split that is reported twice", "USD", "20 split=4 20*7 split=4 20", "20*9", "event"),
        ("no price", "USD", "5 0 5", "5*2", "no price"),
        ("a crash", "USD", "50*3 20*2", "50*3 20*2", ""),
        ("a collapse that the trading bears out", "USD", "50*3 4v9000 3", "50*3 4 3", ""),
        ("a takeover", "USD", "2*3 13v5000", "2*3 13", ""),
        ("a split that is adjusted", "USD", "20*3 split=4 19", "20*3 19", ""),
        ("a crash long after a split", "USD", "20 split=2 20*15 10", "20*16 10", ""),
        ("a crash with heavy trading soon after a split", "USD", "20 split=2 20*3 10v900", "20*4 10", ""),
        ("a special dividend beside a split", "USD", "40*3 paid=20 split=0.5 20", "40*3 20", ""),
        ("a jump among days with no trade", "AUD", "5v0*3 12v0", "5*3 12?", "doubtful"),
        ("a dividend of nearly everything", "USD", "40*3 paid=36 4", "40*3 4", ""),
        ("a bad day on a small bonus issue", "USD", "21*3 split=1.05 20", "21*3 20", ""),
    ];
    for (name, currency, words, closes, kinds) in cases {
        let mut quotes = series(currency, words);
        let findings = check(&mut quotes);
        let mark = |bar: &Bar| bar.provider_close.map_or(bar.doubt.map_or("", |_| "?"), |_| "!");
        assert_eq!(in_short(quotes.bars.iter().map(|bar| format!("{}{}", bar.close, mark(bar)))), closes, "{name}");
        assert_eq!(in_short(findings.iter().map(|finding| finding.kind.name().to_owned())), kinds, "{name}");
    }
}

#[test]
fn dividends_and_adjusted_closes_must_agree_with_the_prices() {
    let cases = [
        ("sound", "10a9.5*2 paid=0.5 9.6", "9.5*2 9.6", "0.5"),
        ("a large one", "10a6*2 paid=4 6", "6*3", "4"),
        ("a large one, dated a day early", "10*2 paid=4 10 6", "10*3 6", "4"),
        ("in pence", "10a9.95*2 paid=5 10", "9.95*2 10", "0.05"),
        ("in pence, and adjusted so", "10a5*2 paid=5 10", "9.95*2 10", "0.05"),
        ("adjusted below zero", "10a-40*2 paid=50 9.5", "9.5*3", "0.5"),
        ("100 times the habit", "10a9.2 paid=0.008 10a9.2*2 paid=0.8 10", "9.992*3 10", "0.008*2"),
        ("100 times what it was adjusted by", "10a9.994*2 paid=0.6 10", "9.994*2 10", "0.006"),
        ("a right one, adjusted by a hundredth", "10a9.994*2 paid=0.6 9.4", "9.994*2 9.4", "0.6"),
        ("one that the price does not show", "10a8.8*2 paid=1.2 10", "10*3", "1.2"),
        ("twice", "10 paid=0.1 10 paid=0.1 10", "10*3", "0.1"),
        ("one adjusted close astray", "10 10a1000 10", "10*3", ""),
        ("the last one astray", "10*2 10a0.1", "10*3", ""),
        ("one missing", "10a9.9 10a0 10a9.9 paid=0.1 10", "9.9*3 10", "0.1"),
    ];
    for (name, words, adjusted, dividends) in cases {
        let mut quotes = series("GBp", words);
        check(&mut quotes);
        assert_eq!(in_short(quotes.bars.iter().map(|bar| bar.adj_close.to_string())), adjusted, "{name}");
        assert_eq!(in_short(quotes.events.iter().map(|event| event.value.to_string())), dividends, "{name}");
    }
}

#[test]
fn one_cell_in_the_wrong_unit_leaves_the_others_of_its_bar_as_they_are() {
    let mut quotes = series("GBp", "7*4");
    quotes.bars[1].close = 0.07;
    quotes.bars[2].high = Some(700.0);
    check(&mut quotes);
    let mut expected = series("GBp", "7*4").bars;
    expected[1].provider_close = Some(0.07);
    assert_eq!(quotes.bars, expected);
}

#[test]
fn a_collapse_to_a_hundredth_that_was_traded_through_is_not_mended_away() {
    let mut quotes = series("USD", "5*3 0.05v5000");
    (quotes.bars[3].open, quotes.bars[3].high) = (Some(5.0), Some(5.1));
    let written = quotes.bars[3];
    check(&mut quotes);
    assert_eq!(quotes.bars[3], Bar { doubt: Some(Doubt::Jump), ..written });
}

#[test]
fn a_special_dividend_in_dollars_stands_though_the_price_holds_up() {
    let mut quotes = series("USD", "21 paid=0.02 21 paid=0.03 21 paid=0.9 21");
    check(&mut quotes);
    assert_eq!(quotes.events[2].value, 0.9);
}
