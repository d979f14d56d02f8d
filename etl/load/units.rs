//! Settles a number column's unit: a currency, per cent, or none. Pure.
//!
//! The unit is not stored with the number, so a column must keep to one.

use crate::data::types::{Profile, Unit};
use crate::formats::error::{Result, refuse};

/// What is remembered of a column whose numbers have had no unit.
const NONE: &str = "";

/// The name of the column's unit, to be remembered. `inputs` are each input's name, with its profile of the column.
pub fn settle<'a>(
    column: &str,
    inputs: &[(&str, &Profile)],
    remembered: Option<&'a str>,
    reset_command: &str,
) -> Result<Option<&'a str>> {
    let mut name = remembered;
    for &(input, profile) in inputs {
        let own = profile.unit().map(Unit::name).or(profile.has_bare_numbers().then_some(NONE));
        let is_percent = |name| name == Unit::PERCENT.name();
        name = match (name, own) {
            (Some(before), Some(own)) if before == own => name,
            // An amount may lack its currency.
            (Some(NONE), Some(currency)) | (Some(currency), Some(NONE)) if !is_percent(currency) => Some(currency),
            (Some(before), Some(own)) => {
                let [own, before] = [own, before]
                    .map(|name| if name == NONE { "plain numbers".to_owned() } else { format!("amounts in {name}") });
                refuse!(
                    "{input} has {own} in {column}, where this step's other input has {before}; load it into another table, \
                     or if both belong in one column, run `{reset_command} --keep` once the old kind is gone"
                )
            }
            (before, own) => before.or(own),
        };
    }
    Ok(name)
}
