//! The words by which a row says that it is a total, or that there are no rows.

use super::split::Row;

const TOTAL_WORDS: &str = "total totals totale totales totais totaal totaux totalt totali sum soma suma somme summe summa \
    gesamt gesamtsumme gesamtbetrag";
const SUBTOTAL_WORDS: &str = "subtotal subtotals sub-total sous-total zwischensumme";
/// Words for other figures that close a table.
const SUMMARY_WORDS: &str = "all average mean median count balance saldo solde kontostand endsaldo média media promedio \
    moyenne mittelwert";
const NONE_WORDS: &str = "no nothing keine nenhum nenhuma sem sin aucun aucune nessun geen";
/// A label is in one of a row's first cells.
const LABEL_CELLS: usize = 3;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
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
        let labels = row.iter().filter(|text| !text.is_empty()).take(LABEL_CELLS).filter_map(Self::of_cell);
        labels.reduce(|best, other| if other > best { other } else { best })
    }

    fn of_cell(text: &str) -> Option<Self> {
        let words = || text.split([' ', ':']).filter(|word| !word.is_empty()).take(6);
        let has = |list: &str| words().any(|word| is_among(list, word));
        if !text.starts_with(char::is_alphabetic) {
            None
        } else if has(SUBTOTAL_WORDS) {
            Some(Self::Subtotal)
        } else if !has(TOTAL_WORDS) {
            has(SUMMARY_WORDS).then_some(Self::Summary)
        } else if words().all(|word| is_among(TOTAL_WORDS, word) || word.eq_ignore_ascii_case("grand")) {
            Some(Self::BareTotal)
        } else {
            Some(if text.split_once(": ").is_some_and(|(word, _)| is_among(TOTAL_WORDS, word)) {
                Self::TotalOf
            } else {
                Self::WithTotal
            })
        }
    }

    /// Whether one of the row's first cells starts or ends as the commonest labels do. Most rows fail this quickly.
    #[inline]
    pub fn may_be_in(row: &Row) -> bool {
        let lower = |bytes: &[u8; 3]| bytes.map(|byte| byte | 0x20);
        (0..LABEL_CELLS).map(|field| row.get(field).as_bytes()).any(|text| {
            let is_start = |start| {
                matches!(
                    &start,
                    b"tot" | b"sum" | b"som" | b"sou" | b"sub" | b"ges" | b"zwi" | b"ave" | b"mea" | b"all" | b"sal"
                )
            };
            text.first_chunk().map(lower).is_some_and(is_start)
                || text.last_chunk().map(lower).is_some_and(|end| matches!(&end, b"tal" | b"nce"))
        })
    }
}

fn is_among(list: &str, word: &str) -> bool {
    list.split_ascii_whitespace().any(|known| known.eq_ignore_ascii_case(word))
}

/// Whether `text` is such as `No transactions found`.
pub fn says_there_is_none(text: &str) -> bool {
    text.split_once(' ').is_some_and(|(first, _)| is_among(NONE_WORDS, first))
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
