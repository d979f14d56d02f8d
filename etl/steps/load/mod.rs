//! `load`: files, an API or a query into a table.

mod api;
mod format;
mod identity;
mod origin;

use std::path::PathBuf;

use self::origin::Origin;
pub use self::origin::StandardInput;
use crate::base::time::{self, DateOrder};
use crate::base::zone::Zone;
use crate::base::{StepError, clock, text};
use crate::config::declaration::{KeyShape, KeyValue};
use crate::config::values::Named;
use crate::config::{KeyError, Keys, choice_type, declare_keys};
use crate::data::TableName;
use crate::data::cell::Type;
use crate::data::types::{DecimalMark, ParseOptions};
use crate::db::{Database, Mode, Target};
use crate::load::{Commit, Identity, Load, LoadRun, Loaded, MAX_REJECTS, Owner, REJECTS_TABLE};
use crate::sources::SourceKind;
use crate::step::{Context, Step, StepKind};

pub const KIND: StepKind =
    StepKind { name: "load", build, keys: &[origin::key::ALL, key::ALL, format::key::ALL, api::key::ALL] };

declare_keys! {
    mod key {
        /// The table. It is made if it is missing
        into: String;
        /// The columns that identify a row
        key: Option<Vec<String>>;
        /// Default: upsert with a key, else append
        mode: Option<Mode>;
        /// Upsert: a JSON record sets only the keys that it has
        partial: bool = false;
        /// Replace: a file or an API with no rows empties the table
        allow_empty: bool = false;
        /// Types of columns. Default: inferred
        columns: Option<ByColumn<Type>>;
        /// New names of columns
        rename: Option<ByColumn<String>>;
        /// The columns to load. Default: all
        select: Option<Vec<String>>;
        /// How many bad rows to set aside before the load fails
        max_rejects: u64 = 0;
        /// Words that mean no value
        nulls: Option<Vec<String>>;
        /// The decimal mark. Default: from the values
        decimal: Option<DecimalMark>;
        /// Default: from the values
        date_order: Option<DateOrder>;
        /// Other spellings of dates, with strftime's codes, as in "%Y%m%d"
        date_format: Option<Vec<String>>;
        /// A two-digit year lies in the hundred years that end with this one
        latest_year: Option<u64>;
        /// The zone of times that have no offset
        timezone: Option<Zone>;
    }
}

choice_type!(Mode);
choice_type!(Type, Type::NAMES);
choice_type!(DateOrder, DateOrder::NAMES);
choice_type!(DecimalMark, [(".", DecimalMark::Point), (",", DecimalMark::Comma)]);

pub struct LoadStep {
    dir: PathBuf,
    origin: Origin,
    load: Load,
}

fn build(keys: &mut Keys) -> Result<Box<dyn Step>, KeyError> {
    Ok(Box::new(LoadStep::read(keys, StandardInput::Absent)?))
}

impl LoadStep {
    pub fn read(keys: &mut Keys, stdin: StandardInput) -> Result<Self, KeyError> {
        let written = keys.rest();
        origin::check_present(keys)?;
        identity::check_no_placeholders(keys, &written)?;
        let mut load = read_load(keys)?;
        let origin = Origin::read(keys, &mut load, stdin)?;
        load.identity = identity::read(&written);
        Ok(Self { dir: keys.dir().to_owned(), origin, load })
    }

    pub fn target(&self) -> &Target {
        &self.load.target
    }

    /// Loads into `database`, and reports to `context`. It closes the database.
    pub async fn load(
        &self,
        context: &Context,
        mut database: Database,
        commit: Commit<'_>,
    ) -> Result<Loaded, StepError> {
        let loaded = self.load_once(context, &mut database, commit).await;
        database.close().await;
        let loaded = loaded?;
        report(context, &loaded);
        loaded.no_data.clone().map_or(Ok(loaded), |reason| Err(StepError::NoData(reason)))
    }

    async fn load_once(
        &self,
        context: &Context,
        database: &mut Database,
        commit: Commit<'_>,
    ) -> Result<Loaded, StepError> {
        let mut owner = self.load.identity.command_owner();
        if let Commit::With(receipt) = commit {
            // An earlier attempt may have committed, and its input be gone since.
            if let Some(earlier) = receipt.find(database).await? {
                return Ok(earlier);
            }
            owner = Owner { pipeline: receipt.pipeline.clone(), step: context.step_name().to_owned() };
        }
        let sharing = context.setup().sharing;
        let run = LoadRun {
            owner,
            slot: context.slot(),
            dir: &self.dir,
            scratch_dir: context.data_dir(),
            has_namesake: sharing.has_namesake,
            shares_input: sharing.shares_input,
        };
        let recalled = self.load.recall(&run, database).await?;
        let listing = self.origin.list(&self.dir, &self.load, &recalled, context).await?;
        self.load.run(&run, recalled, &listing, database, commit).await
    }
}

/// What depends on the source is left for `Origin::read` to fill in.
fn read_load(keys: &mut Keys) -> Result<Load, KeyError> {
    let target = target(keys)?;
    let max_rejects = keys.get(key::max_rejects)?;
    if max_rejects > MAX_REJECTS {
        return Err(
            keys.error(key::max_rejects.name, format!("no more than {MAX_REJECTS} rows can be kept; use that or less"))
        );
    }
    let is_partial = keys.get(key::partial)?;
    if is_partial && target.mode != Mode::Upsert {
        return Err(keys.error(key::partial.name, "is for an upsert; set a `key`, and no other `mode`"));
    }
    let allows_empty = keys.get(key::allow_empty)?;
    if allows_empty && target.mode != Mode::Replace {
        return Err(keys.error(key::allow_empty.name, "is for mode = \"replace\"; no other mode empties a table"));
    }
    Ok(Load {
        identity: Identity::default(),
        source_kind: SourceKind::Files,
        cursor: None,
        item_column: None,
        target,
        columns: keys.get(key::columns)?.map_or_else(Vec::new, |columns| columns.0),
        select: keys.get(key::select)?.unwrap_or_default(),
        rename: keys.get(key::rename)?.map_or_else(Vec::new, |rename| rename.0),
        options: options(keys)?,
        max_rejects,
        is_partial,
        allows_empty,
        is_each_input_new: keys.get(key::mode)?.is_some(),
    })
}

fn target(keys: &mut Keys) -> Result<Target, KeyError> {
    let table = TableName::parse(keys.get(key::into)?.trim());
    if table.table.is_empty() || table.table.to_lowercase().starts_with("_etld_") || table.sql().contains("{{") {
        return Err(
            keys.error(key::into.name, "needs a table's name, with no placeholder, that does not start with _etld_")
        );
    }
    let key: Vec<String> = keys.get(key::key)?.unwrap_or_default();
    if let Some(twice) = key.iter().find(|name| key.iter().filter(|other| other == name).count() > 1) {
        return Err(keys.error(key::key.name, format!("lists `{twice}` twice; remove one")));
    }
    let mode = keys.get(key::mode)?.unwrap_or(if key.is_empty() { Mode::Append } else { Mode::Upsert });
    if mode == Mode::Upsert && key.is_empty() {
        return Err(keys.error(key::mode.name, "an upsert needs a key; add one, as in key = [\"id\"]"));
    }
    Ok(Target { table, key, mode })
}

fn options(keys: &mut Keys) -> Result<ParseOptions, KeyError> {
    let date_formats = keys.get(key::date_format)?.unwrap_or_default();
    if let Some(format) = date_formats.iter().find(|format| !time::is_date_format(format)) {
        let cause = format!("`{format}` does not spell a date; use strftime's codes, as in \"%d/%m/%Y %H:%M\"");
        return Err(keys.error(key::date_format.name, cause));
    }
    let latest_year = keys.get(key::latest_year)?;
    if latest_year.is_some_and(|year| !(1000..=9999).contains(&year)) {
        return Err(keys.error(key::latest_year.name, "needs a year of four digits"));
    }
    Ok(ParseOptions {
        date_formats,
        latest_year: latest_year.map(|year| year as i32),
        horizon: clock::now().date_naive().checked_add_months(chrono::Months::new(10 * 12)),
        timezone: keys.get(key::timezone)?,
        decimal: keys.get(key::decimal)?,
        date_order: keys.get(key::date_order)?,
        nulls: keys.get(key::nulls)?.unwrap_or_default(),
    })
}

/// A word for each of some columns, in the order written.
struct ByColumn<T>(Vec<(String, T)>);

impl<T: KeyShape> KeyShape for ByColumn<T> {
    fn schema() -> serde_json::Value {
        Named::<T>::schema()
    }
}

impl<T: KeyValue> KeyValue for ByColumn<T> {
    fn read(keys: &Keys, key: &str, value: &serde_json::Value) -> Result<Self, KeyError> {
        // TOML reads `a.b = "text"` as a table under `a`, which is rarely what was meant.
        let is_word = |word: &serde_json::Value| word.as_str().is_some_and(|word| word.contains(char::is_alphanumeric));
        if let Some((name, _)) = value.as_object().into_iter().flatten().find(|(_, word)| !is_word(word)) {
            return Err(
                keys.error(key, format!("`{name}` needs a word in quotes, and quotes of its own if it has a dot"))
            );
        }
        Ok(Self(Named::read(keys, key, value)?.0))
    }
}

#[async_trait::async_trait]
impl Step for LoadStep {
    async fn run(&self, context: &Context) -> Result<(), StepError> {
        self.load(context, context.database_for_bulk().await?, Commit::With(context.receipt())).await.map(drop)
    }

    fn default_retries(&self) -> u32 {
        super::SAFE_RETRIES
    }
}

fn report(context: &Context, Loaded { written, rejects, notes, warnings, no_data, .. }: &Loaded) {
    if no_data.is_none() {
        context.set_rows(written.rows() + rejects.count);
        let others = [
            (written.changed, "changed"),
            (written.unchanged, "unchanged"),
            (written.repeated, "repeated"),
            (written.ignored, "ignored by the table"),
            (rejects.count, "rejected"),
        ];
        let counts = [(written.new, "new")].into_iter().chain(others.into_iter().filter(|&(count, _)| count > 0));
        let counts: Vec<_> = counts.map(|(count, what)| format!("{} {what}", text::number(count))).collect();
        context.set_breakdown(counts.join(", "));
    }
    if !written.added.is_empty() {
        context.note(format!("added {}: {}", text::count(written.added.len(), "column"), written.added.join(", ")));
    }
    if rejects.count > 0 {
        let count = text::count(rejects.count, "bad row");
        context.warn(format!("{count} kept in {REJECTS_TABLE}, starting with {}", rejects.first));
    }
    notes.iter().for_each(|note| context.note(note));
    warnings.iter().for_each(|warning| context.warn(warning));
}
