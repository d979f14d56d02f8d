//! The words by which a row says that it is a total, or that there are no rows.

use super::split::Row;

/// A label is in one of a row's first cells.
pub const LABEL_CELLS: usize = 3;
const LONGEST_WORD: usize = 13;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Label {
    /// Such as `Average` or `Closing balance`.
    Summary,
    /// Such as `Total Energies` or `North Total`, which may be a name.
    WithTotal,
    /// Such as `Total` or `Grand total:`.
    BareTotal,
    /// Such as `Total: Search`.
    TotalOf,
    Subtotal,
}

impl Label {
    /// The plainest among a row's first cells.
    pub fn of(row: &Row) -> Option<Self> {
        row.cells().take(LABEL_CELLS).filter_map(Self::of_cell).max()
    }

    fn of_cell(text: &str) -> Option<Self> {
        let words = || text.split([' ', ':']).filter(|word| !word.is_empty()).take(6);
        let is_total = |word: &str| Self::of_word(word.as_bytes()) == Some(Self::BareTotal);
        let plainest = words().filter_map(|word| Self::of_word(word.as_bytes())).max();
        match plainest.filter(|_| text.starts_with(char::is_alphabetic))? {
            Self::BareTotal if words().all(|word| is_total(word) || word.eq_ignore_ascii_case("grand")) => {
                Some(Self::BareTotal)
            }
            Self::BareTotal if text.split_once(": ").is_some_and(|(word, _)| is_total(word)) => Some(Self::TotalOf),
            Self::BareTotal => Some(Self::WithTotal),
            other => Some(other),
        }
    }

    fn of_word(word: &[u8]) -> Option<Self> {
        let mut lower = [0; LONGEST_WORD];
        let lower = lower.get_mut(..word.len())?;
        lower.iter_mut().zip(word).for_each(|(lower, byte)| *lower = byte.to_ascii_lowercase());
        match &*lower {
            b"total" | b"totals" | b"totale" | b"totales" | b"totais" | b"totaal" | b"totaux" | b"totalt"
            | b"totali" => Some(Self::BareTotal),
            b"sum" | b"soma" | b"suma" | b"somme" | b"summe" | b"summa" | b"gesamt" | b"gesamtsumme"
            | b"gesamtbetrag" => Some(Self::BareTotal),
            b"insgesamt" | b"razem" | b"celkem" | b"toplam" => Some(Self::BareTotal),
            b"subtotal" | b"subtotals" | b"sub-total" | b"sous-total" | b"zwischensumme" => Some(Self::Subtotal),
            b"all" | b"average" | b"mean" | b"median" | b"count" | b"promedio" | b"moyenne" | b"mittelwert" => {
                Some(Self::Summary)
            }
            b"balance" | b"solde" | b"kontostand" => Some(Self::Summary),
            // As in Anfangssaldo or eindsaldo.
            [.., b's', b'a', b'l', b'd', b'o'] => Some(Self::Summary),
            _ => None,
        }
    }

    /// Whether a cell starts with one of the commonest labels, or ends in one. Most fail at their first or last letters.
    #[inline]
    pub fn may_be_in(text: &str) -> bool {
        let text = text.as_bytes();
        let (&[a, b, c, ..], &[.., x, y, z]) = (text, text) else { return false };
        let is_label = |word: Option<&[u8]>| word.and_then(Self::of_word).is_some();
        let words = || text.split(|byte| matches!(byte, b' ' | b':'));
        let start = [a | 0x20, b | 0x20, c | 0x20];
        (matches!(
            &start,
            b"tot" | b"sum" | b"som" | b"sou" | b"sub" | b"ges" | b"zwi" | b"ave" | b"mea" | b"all" | b"sal"
        ) && is_label(words().next()))
            || (matches!(&start, b"ins" | b"raz" | b"cel" | b"top") && is_label(Some(text)))
            || (matches!(&[x | 0x20, y | 0x20, z | 0x20], b"tal" | b"nce") && is_label(words().next_back()))
    }
}

/// Whether `text` is such as `No transactions found`.
pub fn says_there_is_none(text: &str) -> bool {
    const WORDS: [&str; 11] =
        ["no", "nothing", "keine", "nenhum", "nenhuma", "sem", "sin", "aucun", "aucune", "nessun", "geen"];
    text.split_once(' ').is_some_and(|(first, _)| WORDS.iter().any(|word| word.eq_ignore_ascii_case(first)))
}

/// The count in a note such as `(3 rows)` or `Total records: 3`.
pub fn stated_count(note: &Row) -> Option<u64> {
    let text = note.iter().collect::<Vec<_>>().join(" ").to_lowercase();
    let words: Vec<&str> = text.split([' ', '(', ')', ':']).filter(|word| !word.is_empty()).collect();
    let is_filler =
        |word: &&str| matches!(*word, "total" | "number" | "of" | "count" | "affected" | "selected." | "exported");
    match words.into_iter().filter(|word| !is_filler(word)).collect::<Vec<_>>()[..] {
        [count, "row" | "rows" | "record" | "records"] | ["row" | "rows" | "record" | "records", count] => {
            count.parse().ok()
        }
        _ => None,
    }
}
