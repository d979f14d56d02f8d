//! Settles each column's decimal mark and date order, and remembers them for the next input of the same layout. Pure.
//!
//! A setting decides. Otherwise the column's own values do, then that column in the step's other inputs, then the
//! input's other columns, and last custom. Two inputs of one layout that disagree stop the load, as some of that step's
//! inputs could then be read either way.

use std::collections::BTreeMap;

use super::survey::Survey;
use crate::base::text;
use crate::base::time::DateOrder;
use crate::data::cell::Type;
use crate::data::names::tidy;
use crate::data::types::{Basis, DecimalMark, FileLocale, Ground, ParseOptions, Spelling};
use crate::formats::error::{Result, refuse};

/// A step whose inputs have more layouts than this has no habits to speak of.
const MAX_LAYOUTS: usize = 50;

/// By an input's layout, and by header.
pub type Spellings = BTreeMap<String, BTreeMap<String, Spelling>>;

/// A column of an input, and the type that it is to be read as.
pub type TypedColumn = (usize, Type, Basis);

pub struct Speller<'a> {
    options: &'a ParseOptions,
    /// What the step's earlier inputs showed, and then this load's.
    pub known: Spellings,
    /// What the other sources of `etld load` showed. It may be contradicted.
    hints: Vec<&'a Spellings>,
    reset_command: &'a str,
    /// The headers of the columns for which something was assumed, by what that is.
    assumed: BTreeMap<String, Vec<String>>,
}

/// Stands for an input's separator and headers, in any order. It is stored, so it must not change.
fn layout_of(survey: &Survey) -> String {
    let mut names: Vec<String> =
        survey.headers.iter().filter(|_| !survey.is_nested).map(|header| tidy(header)).collect();
    names.retain(|name| !name.is_empty());
    names.sort();
    let spelled = format!("{} {}", survey.delimiter.unwrap_or(0), names.join(" "));
    blake3::hash(spelled.as_bytes()).to_hex()[..12].to_owned()
}

fn key_of(survey: &Survey, column: usize) -> String {
    let name = tidy(&survey.headers[column]);
    let earlier =
        survey.headers[..column].iter().filter(|other| other.eq_ignore_ascii_case(&survey.headers[column])).count();
    if earlier > 0 { format!("{name} {earlier}") } else { name }
}

impl<'a> Speller<'a> {
    pub fn new(options: &'a ParseOptions, known: Spellings, hints: Vec<&'a Spellings>, reset_command: &'a str) -> Self {
        Self { options, known, hints, reset_command, assumed: BTreeMap::new() }
    }

    fn own_spelling(&self, survey: &Survey, (column, kind, basis): TypedColumn) -> Spelling {
        let Spelling { mark, order } = survey.profiles[column].spelling(kind, basis);
        Spelling {
            mark: mark.filter(|_| self.options.decimal.is_none()),
            order: order.filter(|_| self.options.date_order.is_none()),
        }
    }

    /// Takes in what an input's own values show. Call it for every input before `settle`.
    pub fn learn(&mut self, survey: &Survey, columns: &[TypedColumn]) -> Result<()> {
        let layout = layout_of(survey);
        for &column in columns.iter().filter(|(_, kind, _)| *kind != Type::Text) {
            let own = self.own_spelling(survey, column);
            let earlier = self.remember(&layout, key_of(survey, column.0), own);
            let conflict =
                differing(own.mark, earlier.mark, name_mark).or(differing(own.order, earlier.order, name_order));
            if let Some((now, before)) = conflict {
                refuse!(
                    "{} has {now} in {}, where this step's other input with that header has {before}; give each kind of input \
                     its own step, or if the source has changed for good, run `{} --keep` once the old kind is gone",
                    survey.name,
                    survey.headers[column.0],
                    self.reset_command
                );
            }
        }
        Ok(())
    }

    /// Returns what was known before.
    fn remember(&mut self, layout: &str, key: String, spelling: Spelling) -> Spelling {
        if spelling == Spelling::default() || (self.known.len() >= MAX_LAYOUTS && !self.known.contains_key(layout)) {
            return Spelling::default();
        }
        let known = self.known.entry(layout.to_owned()).or_default().entry(key).or_default();
        std::mem::replace(known, known.or(spelling))
    }

    fn recall(&self, layout: &str, key: &str) -> Spelling {
        let find = |spellings: &Spellings| {
            spellings.get(layout).and_then(|columns| columns.get(key)).copied().unwrap_or_default()
        };
        let (known, hints) = (find(&self.known), || self.hints.iter().map(|spellings| find(spellings)));
        Spelling {
            mark: known.mark.or_else(|| unanimous(hints().filter_map(|hint| hint.mark))),
            order: known.order.or_else(|| unanimous(hints().filter_map(|hint| hint.order))),
        }
    }

    /// The spelling of each of `columns`.
    pub fn settle(&mut self, survey: &Survey, columns: &[TypedColumn]) -> Vec<Spelling> {
        let (layout, mut locale) = (layout_of(survey), FileLocale::new(survey.delimiter));
        let mut shown = Vec::new();
        for &column in columns {
            let (own, recalled) = (self.own_spelling(survey, column), self.recall(&layout, &key_of(survey, column.0)));
            locale.learn(&survey.profiles[column.0], own.or(recalled));
            shown.push((own, recalled));
        }
        let settle = |(&(column, kind, _), (own, recalled)): (&TypedColumn, (Spelling, Spelling))| {
            let profile = &survey.profiles[column];
            let (mark, order) = (self.options.decimal.or(own.mark), self.options.date_order.or(own.order));
            let other_mark = recalled.mark.map(|mark| (mark, Ground::OtherFiles)).or_else(|| locale.mark(profile));
            let other_order = recalled.order.map(|order| (order, Ground::OtherFiles)).or_else(|| locale.order(profile));
            let assumed_mark = other_mark.filter(|_| mark.is_none() && kind.is_number() && profile.needs_mark());
            let assumed_order = other_order.filter(|_| order.is_none() && kind.is_time() && profile.needs_order());
            // That 1.234 has a point like the numbers round it goes without saying.
            let is_obvious = |&(mark, ground): &(DecimalMark, Ground)| {
                mark == DecimalMark::Point && ground != Ground::Custom && !profile.has_unsure_comma()
            };
            let assumptions = [
                assumed_mark.filter(|assumed| !is_obvious(assumed)).map(|(mark, ground)| (name_mark(mark), ground)),
                assumed_order.map(|(order, ground)| (name_order(order), ground)),
            ];
            for (what, ground) in assumptions.into_iter().flatten() {
                let headers = self.assumed.entry(format!("with {what}, {}", name_ground(ground))).or_default();
                headers.extend(Some(survey.headers[column].clone()).filter(|header| !headers.contains(header)));
            }
            // Rows are stored on this assumption, so a later input that disproves it must be noticed.
            let assumed = Spelling { mark: assumed_mark.unzip().0, order: assumed_order.unzip().0 };
            self.remember(&layout, key_of(survey, column), assumed);
            Spelling { mark: mark.or(other_mark.unzip().0), order: order.or(other_order.unzip().0) }
        };
        columns.iter().zip(shown).map(settle).collect()
    }

    pub fn notes(&self) -> impl Iterator<Item = String> {
        self.assumed.iter().map(|(what, headers)| format!("read {} {what}", text::few(headers)))
    }
}

fn differing<T: Copy + PartialEq>(
    now: Option<T>,
    before: Option<T>,
    name: fn(T) -> &'static str,
) -> Option<(&'static str, &'static str)> {
    now.zip(before).filter(|(now, before)| now != before).map(|(now, before)| (name(now), name(before)))
}

fn unanimous<T: PartialEq>(mut choices: impl Iterator<Item = T>) -> Option<T> {
    choices.next().filter(|first| choices.all(|other| other == *first))
}

fn name_mark(mark: DecimalMark) -> &'static str {
    match mark {
        DecimalMark::Point => "a decimal point",
        DecimalMark::Comma => "a decimal comma",
    }
}

fn name_order(order: DateOrder) -> &'static str {
    match order {
        DateOrder::Dmy => "the day first",
        DateOrder::Mdy => "the month first",
        DateOrder::Ymd => "the year first",
    }
}

fn name_ground(ground: Ground) -> &'static str {
    match ground {
        Ground::OtherFiles => "as in other input with that header",
        Ground::OtherColumns => "as in the other columns",
        Ground::Custom => "as is usual",
    }
}
