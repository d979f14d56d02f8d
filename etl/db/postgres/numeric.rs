//! PostgreSQL's `numeric` in binary: four 16-bit words, and then its digits in groups of four.
//!
//! The words are the number of groups, the power of 10,000 that the first one counts, the sign, and the
//! decimal places to show. The server stores no group of zeros at either end, and none is written here, so
//! a number has the same bytes on its way in and out.

use crate::data::decimal::Decimal;

const NEGATIVE: u16 = 0x4000;
const SPECIALS: [(u16, &str); 3] = [(0xc000, "NaN"), (0xd000, "Infinity"), (0xf000, "-Infinity")];
const MOST_PLACES: i32 = 0x3fff;

/// Appends the number that `text` spells. `None`, with nothing appended, if it spells none that fits.
pub fn encode(text: &str, out: &mut Vec<u8>) -> Option<()> {
    let mut put = |word: u16| out.extend_from_slice(&word.to_be_bytes());
    let Some(number) = Decimal::parse(text) else {
        // Rust spells an infinite float `inf`.
        let is_spelled = |name: &str| text.len() >= 3 && name.to_lowercase().starts_with(&text.to_lowercase());
        let &(sign, _) = SPECIALS.iter().find(|(_, name)| is_spelled(name))?;
        // The server shows this scale for an infinity, though it means nothing.
        [0, 0, sign, if text == "NaN" { 0 } else { 32 }].into_iter().for_each(put);
        return Some(());
    };
    let group = |weight: i32| (0..4).rev().fold(0, |sum, at| sum * 10 + u16::from(number.digit(weight * 4 + at)));
    let mut weights = (-number.places()).div_euclid(4)..=(number.whole_digits() - 1).div_euclid(4);
    let (count, first) = match weights.clone().rfind(|&weight| group(weight) != 0) {
        Some(first) => (first + 1 - weights.find(|&weight| group(weight) != 0)?, first),
        None => (0, 0),
    };
    if number.places() > MOST_PLACES || i16::try_from(first).is_err() || i16::try_from(count).is_err() {
        return None;
    }
    let sign = if number.is_negative && count > 0 { NEGATIVE } else { 0 };
    [count as u16, first as u16, sign, number.places() as u16].into_iter().for_each(&mut put);
    (0..count).for_each(|at| put(group(first - at)));
    Some(())
}

/// Appends the number as the server would spell it. `None` if `bytes` are too few.
pub fn decode(bytes: &[u8], out: &mut String) -> Option<()> {
    let [_, weight, sign, places] = bytes.as_chunks::<2>().0.first_chunk()?.map(u16::from_be_bytes);
    if let Some((_, name)) = SPECIALS.iter().find(|&&(special, _)| special == sign) {
        out.push_str(name);
        return Some(());
    }
    let (groups, first) = (bytes[8..].as_chunks::<2>().0, i32::from(weight as i16));
    let group = |weight: i32| groups.get((first - weight) as usize).copied().map_or(0, u16::from_be_bytes);
    let push_four = |out: &mut String, group: u16| {
        out.extend([group / 1000, group / 100, group / 10, group].map(|digits| char::from(b'0' + (digits % 10) as u8)));
    };
    if sign == NEGATIVE {
        out.push('-');
    }
    out.push_str(itoa::Buffer::new().format(group(first.max(0))));
    (0..first).rev().for_each(|weight| push_four(out, group(weight)));
    if places > 0 {
        out.push('.');
        let end = out.len() + usize::from(places);
        (1..=i32::from(places.div_ceil(4))).for_each(|below| push_four(out, group(-below)));
        out.truncate(end);
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_comes_back_with_every_digit() {
        let same = ["0", "0.00", "-1", "10000", "12345678.9000", "0.00001234", "-0.5", "NaN", "-Infinity"];
        let respelled = [("1.5e3", "1500"), ("-0.0", "0.0"), ("12e-6", "0.000012"), ("007", "7"), ("inf", "Infinity")];
        for (text, expected) in same.map(|text| (text, text)).into_iter().chain(respelled) {
            let (mut bytes, mut back) = (Vec::new(), String::new());
            encode(text, &mut bytes).and_then(|()| decode(&bytes, &mut back)).unwrap();
            assert_eq!(back, expected);
        }
    }
}
