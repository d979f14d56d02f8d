//! Turns a header as people write it into a column name, and finds it among others.

use std::collections::{HashMap, HashSet};

/// `Adj. Close` becomes `adj_close`, so that SQL needs no quotes and case never matters.
pub fn tidy(header: &str) -> String {
    let spelled = header.to_lowercase().replace('%', " pct ").replace('#', " num ");
    let is_gap = |c: char| c.is_whitespace() || c == '\u{feff}' || (c.is_ascii() && !c.is_ascii_alphanumeric());
    let words: Vec<_> = spelled.split(is_gap).filter(|word| !word.is_empty()).collect();
    words.join("_")
}

/// The same for `Adj Close`, `adj_close` and `AdjClose`.
fn fold(name: &str) -> String {
    tidy(name).replace('_', "")
}

/// For each of `wanted`, its place in `among`. Closer spellings pair first; none pairs twice.
pub fn pair(wanted: &[impl AsRef<str>], among: &[impl AsRef<str>]) -> Vec<Option<usize>> {
    let mut places = vec![None; wanted.len()];
    let mut taken = vec![false; among.len()];
    for spell in [str::to_owned, tidy, fold] {
        let mut free: HashMap<_, _> = (0..among.len())
            .rev()
            .filter(|&place| !taken[place])
            .map(|place| (spell(among[place].as_ref()), place))
            .collect();
        for (name, place) in wanted.iter().zip(&mut places).filter(|(_, place)| place.is_none()) {
            *place = free.remove(&spell(name.as_ref()));
            if let Some(place) = *place {
                taken[place] = true;
            }
        }
    }
    places
}

/// For where a name can stand only once, as in a JSON object: one that comes again gets a number.
pub fn unique(columns: &[String]) -> Vec<String> {
    let mut taken: HashSet<String> = columns.iter().cloned().collect();
    let mut seen = HashSet::new();
    let name = |column: &String| match seen.insert(column.clone()) {
        true => column.clone(),
        false => (2..)
            .map(|number| format!("{column}_{number}"))
            .find(|name| taken.insert(name.clone()))
            .expect("a free name"),
    };
    columns.iter().map(name).collect()
}
