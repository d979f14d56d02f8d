//! The names of the months in English, Portuguese, Spanish, German, French, Italian and Dutch.

/// In lower case and without accents. A name may be cut short to three letters or more.
const NAMES: [&[&str]; 12] = [
    &["january", "janeiro", "enero", "janner", "janvier", "gennaio", "januari"],
    &["february", "fevereiro", "febrero", "fevrier", "febbraio", "februari"],
    &["march", "marco", "marzo", "marz", "maerz", "mrz", "mars", "maart", "mrt"],
    &["april", "abril", "avril", "aprile"],
    &["mayo", "maio", "maggio", "mei"],
    &["june", "junho", "junio", "juin", "giugno"],
    &["july", "julho", "julio", "juillet", "luglio"],
    &["augustus", "agosto", "aout"],
    &["september", "setembro", "septiembre", "setiembre", "septembre", "settembre"],
    &["october", "outubro", "octubre", "oktober", "octobre", "ottobre"],
    &["november", "novembro", "noviembre", "novembre"],
    &["december", "dezembro", "diciembre", "dezember", "decembre", "dicembre"],
];
const LONGEST: usize = 10;

/// The month's number, from 1.
pub fn month_named(word: &str) -> Option<u32> {
    let (mut letters, mut length) = ([0; LONGEST], 0);
    for letter in word.chars() {
        *letters.get_mut(length)? = match letter {
            'é' | 'É' => b'e',
            'ç' | 'Ç' => b'c',
            'ä' | 'Ä' => b'a',
            'û' | 'Û' => b'u',
            _ => u8::try_from(letter).ok()?.to_ascii_lowercase(),
        };
        length += 1;
    }
    // French for both June and July.
    if length < 3 || letters[..length] == *b"jui" {
        return None;
    }
    let is_named = |names: &&[&str]| names.iter().any(|name| name.as_bytes().starts_with(&letters[..length]));
    NAMES.iter().position(is_named).map(|month| month as u32 + 1)
}
