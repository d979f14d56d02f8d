//! Completes a plan with each column's type, and with how each input's cells are read as that. Pure.

use std::collections::BTreeMap;

use super::naming::absent;
use super::plan::{InputMapping, Plan, Planner};
use super::spellings::{Speller, TypedColumn};
use super::survey::Survey;
use super::typing::Evidence;
use super::units;
use crate::base::text;
use crate::data::cell::Type;
use crate::data::names::pair;
use crate::data::types::{Basis, DecimalMark, Family, Needs, Profile, Slips, TextCause, Unit};
use crate::db::Limit;
use crate::formats::error::{Result, quote};

/// One column's profile in each input, with its decimal mark there.
type Readings<'a> = Vec<(&'a Profile, Option<DecimalMark>)>;

impl Planner<'_> {
    pub fn plan(&self, surveys: &[Survey]) -> Result<Plan> {
        let (mut plan, names) = self.place(surveys)?;
        self.settle_types(&mut plan, surveys, &names)?;
        self.settle_units(&mut plan, surveys)?;
        Ok(plan)
    }

    /// `names` are all the columns that the table will have.
    fn settle_types(&self, plan: &mut Plan, surveys: &[Survey], names: &[String]) -> Result<()> {
        let evidence = self.gather_evidence(plan, surveys, names)?;
        let readings = self.settle_spellings(plan, surveys, &evidence)?;
        self.tell_of_guesses(plan, &evidence, &readings);
        let mut bases = Vec::new();
        for (place, (field, readings)) in plan.fields.iter_mut().zip(readings).enumerate() {
            let typing = evidence[place].settle(Needs::of(readings), self.dialect);
            (field.kind, field.exact, field.widens) = (typing.kind, typing.exact, typing.widens);
            plan.remedies.extend(
                typing.denied.map(|kind| (place, (kind, self.dialect.sql_to_retype(self.table, &field.name, kind)))),
            );
            bases.push(typing.basis);
        }
        for mapping in plan.inputs.iter_mut().flat_map(|input| &mut input.columns) {
            let (field, evidence) = (&plan.fields[mapping.field], &evidence[mapping.field]);
            (mapping.reader.kind, mapping.reader.basis) = (field.kind, bases[mapping.field]);
            mapping.required |= mapping.is_key;
            // A value of the column's very type fits it, however it is spelled.
            let is_same_type = |stored: &str| {
                evidence.declared.as_ref().is_some_and(|declared| declared.exact.as_deref() == Some(stored))
            };
            if let Some(stored) = evidence.stored.filter(|stored| !field.widens && !is_same_type(&stored.declared)) {
                mapping.limit = evidence.setting.map_or(stored.limit, |setting| stored.limit.waived(setting));
            }
            // A column with a limit is of the user's own making.
            mapping.is_unsure_key = mapping.is_key
                && matches!((field.kind, mapping.limit), (Some(Type::Float | Type::Decimal), Limit::None))
                && !evidence.setting.is_some_and(Type::is_number);
        }
        Ok(())
    }

    /// Returns, by field, each input's profile with its decimal mark.
    fn settle_spellings<'s>(
        &self,
        plan: &mut Plan,
        surveys: &'s [Survey],
        evidence: &[Evidence<'_>],
    ) -> Result<Vec<Readings<'s>>> {
        let typed_columns = |input: &InputMapping| -> Vec<TypedColumn> {
            let typed = input.columns.iter().filter_map(|mapping| {
                let (kind, basis) = evidence[mapping.field].first_choice();
                Some((mapping.column?, kind.unwrap_or(Type::Text), basis))
            });
            typed.collect()
        };
        let mut speller =
            Speller::new(&self.load.options, self.spellings.clone(), self.other_spellings.to_vec(), self.reset_command);
        for (survey, input) in surveys.iter().zip(&plan.inputs) {
            speller.learn(survey, &typed_columns(input))?;
        }
        let mut readings = vec![Vec::new(); plan.fields.len()];
        for (survey, input) in surveys.iter().zip(&mut plan.inputs) {
            let spellings = speller.settle(survey, &typed_columns(input));
            let present = input.columns.iter_mut().filter_map(|mapping| Some((mapping.column?, mapping)));
            for ((column, mapping), spelling) in present.zip(spellings) {
                (mapping.reader.mark, mapping.reader.order) = (spelling.mark, spelling.order);
                readings[mapping.field].push((&survey.profiles[column], spelling.mark));
            }
        }
        plan.notes.extend(speller.notes());
        plan.spellings = speller.known;
        Ok(readings)
    }

    /// Says why a new column is text, and what is assumed of its dates.
    fn tell_of_guesses(&self, plan: &mut Plan, evidence: &[Evidence<'_>], readings: &[Readings<'_>]) {
        let (mut texts, mut short_years) = (Vec::new(), Vec::new());
        for ((field, evidence), readings) in plan.fields.iter().zip(evidence).zip(readings) {
            let (kind, basis) = evidence.first_choice();
            let cause = evidence.family.as_ref().and_then(|family| family.text_cause.as_ref());
            texts.extend(cause.filter(|_| basis == Basis::Inferred).map(|cause| match cause {
                TextCause::OddValue(value) => format!("{} is text, as it has {}", field.name, quote(value)),
                TextCause::MixedUnits(first, second) => {
                    format!(
                        "{} is text, as it mixes {} and {}",
                        field.name,
                        first.name(),
                        second.map_or("plain numbers", Unit::name)
                    )
                }
            }));
            let has_short_years =
                kind.is_some_and(Type::is_time) && readings.iter().any(|(profile, _)| profile.has_short_years());
            short_years.extend((has_short_years && evidence.stored.is_none()).then_some(&field.name));
        }
        plan.rests_on_shares = !texts.is_empty();
        plan.notes.extend(texts);
        if !short_years.is_empty() && self.load.options.latest_year.is_none() {
            plan.notes.push(format!("read the two-digit years of {} as 1969 or later", text::few(&short_years)));
        }
        let has_times = evidence.iter().any(|evidence| evidence.first_choice().0.is_none_or(Type::is_time));
        if !self.load.options.date_formats.is_empty() && !has_times {
            plan.warnings
                .push("`date_format` fits no column; correct it, or list the column as a date in `columns`".to_owned());
        }
    }

    fn settle_units(&self, plan: &mut Plan, surveys: &[Survey]) -> Result<()> {
        let sources = sources_by_field(plan, surveys);
        let (mut units, mut new) = (vec![None; plan.fields.len()], BTreeMap::<&str, Vec<&String>>::new());
        for (place, field) in
            plan.fields.iter().enumerate().filter(|(_, field)| field.kind.is_some_and(Type::is_number))
        {
            let inputs: Vec<_> =
                sources[place].iter().map(|&(survey, column)| (&*survey.name, &survey.profiles[column])).collect();
            // With no earlier rows left, there is none to disagree with.
            let has_earlier_rows = !self.table.is_empty;
            let remembered =
                self.headers.get(&field.name).and_then(|column| column.unit.as_deref()).filter(|_| has_earlier_rows);
            let name = units::settle(&field.name, &inputs, remembered, self.reset_command)?;
            units[place] = name.and_then(Unit::named);
            if let Some(unit) = units[place].filter(|unit| remembered != Some(unit.name())) {
                new.entry(unit.name()).or_default().push(&field.name);
            }
            plan.units.extend(name.map(|name| (place, name.to_owned())));
        }
        for (unit, columns) in new {
            plan.notes.push(match text::few(&columns) {
                columns if unit == Unit::PERCENT.name() => format!("read {columns} as fractions, so 5% is 0.05"),
                columns => format!("read {columns} as amounts in {unit}"),
            });
        }
        plan.inputs
            .iter_mut()
            .flat_map(|input| &mut input.columns)
            .for_each(|mapping| mapping.reader.unit = units[mapping.field]);
        Ok(())
    }

    fn gather_evidence(&self, plan: &Plan, surveys: &[Survey], names: &[String]) -> Result<Vec<Evidence<'_>>> {
        let listed: Vec<_> = self.load.columns.iter().map(|(name, _)| self.dialect.column_name(name)).collect();
        let mut settings = BTreeMap::new();
        for ((name, kind), place) in self.load.columns.iter().zip(pair(&listed, names)) {
            match place {
                Some(place) => settings.insert(&names[place], *kind),
                None => return absent("columns", name, "the input", names.iter().map(String::as_str)),
            };
        }
        let slips = if self.load.max_rejects > 0 { Slips::All } else { Slips::Rare };
        let evidence = plan.fields.iter().zip(sources_by_field(plan, surveys)).map(|(field, sources)| {
            let columns =
                || sources.iter().map(|&(survey, column)| (&survey.profiles[column], &survey.declared_types[column]));
            let profiles = || columns().map(|(profile, _)| profile);
            // Words such as NA are text only if the whole column has nothing else.
            let only_words = plan.is_final && profiles().any(Profile::has_cells);
            let text = Family { kind: Type::Text, text_cause: None };
            // An input with neither a type nor a value for the column has no say.
            let mut types = columns()
                .filter(|(profile, declared)| declared.is_some() || profile.has_cells())
                .map(|(_, declared)| declared);
            let first = types.next().cloned().flatten();
            Evidence {
                stored: self.table.column(&field.name),
                is_key: plan.target.key.contains(&field.name) || self.table.is_in_a_key(&field.name),
                holds_long_integers: self.long_integers.contains(&field.name),
                setting: settings.get(&field.name).copied(),
                declared: types.fold(first, |agreed, other| match (agreed?, other.as_ref()?) {
                    (agreed, other) if agreed == *other => Some(agreed),
                    (agreed, other) => (agreed.kind == other.kind).then(|| agreed.kind.into()),
                }),
                family: match Family::of(&profiles().collect::<Vec<_>>(), slips) {
                    // A bank's sort code.
                    Some(_) if field.name.contains("code") && profiles().any(Profile::has_only_dashed_pairs) => {
                        Some(text)
                    }
                    // Version 1.10 is not version 1.1.
                    Some(Family { kind: Type::Float, .. })
                        if field.name.split('_').any(|word| word == "version" || word == "versions")
                            && self.table.column(&field.name).is_none_or(|stored| stored.kind.is_none()) =>
                    {
                        Some(text)
                    }
                    family => family.or(only_words.then_some(text)),
                },
            }
        });
        Ok(evidence.collect())
    }
}

/// By field, each input that has it, with its column there.
fn sources_by_field<'s>(plan: &Plan, surveys: &'s [Survey]) -> Vec<Vec<(&'s Survey, usize)>> {
    let mut sources = vec![Vec::new(); plan.fields.len()];
    for (survey, input) in surveys.iter().zip(&plan.inputs) {
        for mapping in &input.columns {
            sources[mapping.field].extend(mapping.column.map(|column| (survey, column)));
        }
    }
    sources
}
