//! Whatever the spelling, a column is read exactly or refused.

use chrono::NaiveDate;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::data::cell::{Cell, Type};

fn reader(cells: &[String], comma_likely: bool) -> Reader {
    let (mut profile, options) = (Profile::default(), ParseOptions::default());
    cells.iter().for_each(|cell| profile.add(Cell::Untyped(cell), &options, &mut String::new()));
    let family = Family::of(&[&profile], Slips::Rare).map_or(Type::Text, |family| family.kind);
    let own = profile.spelling(family, Basis::Inferred);
    let mut locale = FileLocale::new(Some(if comma_likely { b';' } else { b',' }));
    locale.learn(&profile, own);
    let mark = own.mark.or(locale.mark(&profile).map(|(mark, _)| mark));
    let order = own.order.or(locale.order(&profile).map(|(order, _)| order));
    let kind = Some(Needs::of([(&profile, mark)]).narrowest(family));
    Reader { kind, basis: Basis::Inferred, mark, order, unit: profile.unit() }
}

fn read_with(reader: Reader, cells: &[String]) -> Result<Vec<String>, CastError> {
    let read = |cell: &String| {
        Ok(reader.read(Cell::Untyped(cell), &ParseOptions::default(), &mut Scratch::default())?.to_string())
    };
    cells.iter().map(read).collect()
}

fn read(cells: &[String], comma_likely: bool) -> Result<Vec<String>, CastError> {
    read_with(reader(cells, comma_likely), cells)
}

#[test]
fn spellings_give_their_values() {
    let cases = [
        ("007|12", "007|12"),
        ("12345678901234567890|1", "12345678901234567890|1"),
        ("+34600111222|5", "+34600111222|5"),
        ("9007199254740993|0.5", "9007199254740993|0.5"),
        ("0.30000000000000004|1e3", "0.30000000000000004|1000.0"),
        ("1'234.5|12,34,567|−2", "1234.5|1234567.0|-2.0"),
        ("1.2.10|1.2.11", "1.2.10|1.2.11"),
        ("$9.50|-$7.25|$-1|($1,200.00)|$ -|3", "9.5|-7.25|-1.0|-1200.0|0.0|3.0"),
        ("R$ 1.234,56|-R$ 5|BRL 2", "1234.56|-5.0|2.0"),
        ("12,50 €|1.000,00 EUR|3,00- €", "12.5|1000.0|-3.0"),
        ("$1,644|$20", "1644|20"),
        ("1.5%|-12 %|+0.07%|0", "0.015|-0.12|0.0007|0.0"),
        ("120.00|(42.10)|42.10-|(0.00)", "120.0|-42.1|-42.1|0.0"),
        ("$5|€5", "$5|€5"),
        ("5%|5", "5%|5"),
        ("(1)|(2)", "(1)|(2)"),
        ("USD100|USD200", "USD100|USD200"),
        ("1.200.000|500.000|12", "1200000|500000|12"),
        ("1|NA|-|3", "1|||3"),
        ("NA|n/a", "NA|n/a"),
        ("1.5|2|-Inf", "1.5|2.0|-inf"),
        ("0.010713949999999999|100", "0.01071395|100.0"),
        ("1|16a|8", "1|16a|8"),
        ("9/17/24|10/2/99", "2024-09-17|1999-10-02"),
        ("25/03/26|01/04/26", "2026-03-25|2026-04-01"),
        ("99-12-31|00-01-02", "1999-12-31|2000-01-02"),
        ("28-May-24|03JUN24", "2024-05-28|2024-06-03"),
        ("02.03.2026|05.03.26", "2026-03-02|2026-03-05"),
        (
            "15-fev-2025|1 de março de 2025|3. März 2025|1er août 2025|5 dic. 2025|2 juil. 2025",
            "2025-02-15|2025-03-01|2025-03-03|2025-08-01|2025-12-05|2025-07-02",
        ),
        ("Jan 31, 2026 at 4:05\u{202f}PM", "2026-01-31 16:05:00"),
        ("TRUE|false", "true|false"),
        ("Sat, 31 Jan 2026|January 2nd, 2026|3-Sept-2026", "2026-01-31|2026-01-02|2026-09-03"),
        ("1/31/2026 12:05 AM|2/1/2026", "2026-01-31 00:05:00|2026-02-01 00:00:00"),
        ("2026-01-31T23:00:00.25-05:30|2026-01-31 01:00Z", "2026-02-01T04:30:00.250Z|2026-01-31T01:00:00Z"),
        ("2026-01-31T01:00:00.123456789Z", "2026-01-31T01:00:00.123456789Z"),
    ];
    for (written, expected) in cases {
        let cells: Vec<_> = written.split('|').map(str::to_owned).collect();
        assert_eq!(read(&cells, false).map(|values| values.join("|")), Ok(expected.to_owned()));
    }
}

fn spell(units: i64, places: u32, group: &str, mark: char) -> String {
    let (whole, fraction) = (units.abs() / 10i64.pow(places), units.abs() % 10i64.pow(places));
    let whole = format!("{}{}", if units < 0 { "-" } else { "" }, crate::base::text::number(whole).replace(',', group));
    if places == 0 { whole } else { format!("{whole}{mark}{fraction:0width$}", width = places as usize) }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), cases: 1000, failure_persistence: None, ..Default::default() })]

    #[test]
    fn numbers_are_read_exactly_or_a_setting_is_asked_for(
        units in prop::collection::vec(prop_oneof![-999_999..999_999i64, -99_999_999_999_999..99_999_999_999_999i64], 1..5),
        places in 0..5u32,
        (group, mark) in prop::sample::select(vec![("", '.'), (",", '.'), ("'", '.'), ("", ','), (".", ','), ("\u{a0}", ',')]),
    ) {
        let cells: Vec<_> = units.iter().map(|&units| spell(units, places, group, mark)).collect();
        match read(&cells, mark == ',') {
            Ok(values) => for (value, &units) in values.iter().zip(&units) {
                prop_assert_eq!(value.parse::<f64>(), spell(units, places, "", '.').parse::<f64>());
            },
            Err(cast_error) => prop_assert!(matches!(cast_error, CastError::UnsureMark | CastError::UnsureGroups) && places % 3 == 0),
        }
    }

    #[test]
    fn dates_are_read_exactly_or_a_setting_is_asked_for(
        days in prop::collection::vec(690_000..760_000, 1..4),
        format in prop::sample::select(vec!["%F", "%Y/%m/%d", "%d/%m/%Y", "%-m/%-d/%Y", "%d.%m.%Y", "%d %b %Y", "%B %-d, %Y"]),
    ) {
        let dates: Vec<_> = days.iter().flat_map(|&days| NaiveDate::from_num_days_from_ce_opt(days)).collect();
        let cells: Vec<_> = dates.iter().map(|date| date.format(format).to_string()).collect();
        match read(&cells, false) {
            Ok(values) => prop_assert_eq!(values, dates.iter().map(NaiveDate::to_string).collect::<Vec<_>>()),
            Err(cast_error) => prop_assert!(cast_error == CastError::UnsureOrder && dates.iter().all(|date| chrono::Datelike::day(date) <= 12)),
        }
    }

    #[test]
    fn strings_of_digits_keep_every_digit(cells in prop::collection::vec("[0-9]{1,24}", 1..5)) {
        prop_assert_eq!(read(&cells, false), Ok(cells));
    }

    #[test]
    fn every_float_comes_back_as_itself(floats in prop::collection::vec(prop::num::f64::NORMAL, 1..4)) {
        let cells: Vec<_> = floats.iter().map(|float| format!("{float:?}")).collect();
        prop_assert_eq!(reader(&cells, false).kind, Some(Type::Float));
        prop_assert_eq!(read(&cells, false), Ok(cells));
    }

    #[test]
    fn a_sample_that_reads_the_whole_column_agrees_with_a_full_survey(
        cells in prop::collection::vec("0?[1-9]{1,3}([.,][0-9]{2,3})?|[1-9]{17,20}|[12]?[1-9]/[12]?[1-9]/2026( 10:30Z?)?", 2..4),
        comma_likely: bool,
    ) {
        let sampled = reader(&cells[..1], comma_likely);
        if sampled.kind != Some(Type::Text) && let Ok(values) = read_with(sampled, &cells) {
            prop_assert_eq!(read(&cells, comma_likely), Ok(values));
        }
    }

    #[test]
    fn a_lone_value_fits_the_type_inferred_from_it(cell in "[0-9 .,:/eETZ+é−-]{0,14}(Jan|pm|sept)?[0-9 :é]{0,6}") {
        let cast_error = read(&[cell], false).err();
        prop_assert!(cast_error.is_none_or(CastError::needs_setting), "{cast_error:?}");
    }
}
