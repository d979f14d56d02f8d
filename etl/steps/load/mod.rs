//! `load`: files, an API or a query into a table.

mod api;
mod format;
mod origin;

use std::path::PathBuf;

use self::origin::Origin;
pub use self::origin::StandardInput;
use crate::base::time::DateOrder;
use crate::base::zone::Zone;
use crate::base::{StepError, text};
use crate::config::declaration::{KeyShape, KeyValue};
use crate::config::values::Named;
use crate::config::{KeyError, Keys, choice_type, declare_keys};
use crate::data::cell::Type;
use crate::data::types::{DecimalMark, ParseOptions};
use crate::db::write::{Mode, Target};
use crate::load::{Commit, Load, Loaded, MAX_REJECTS, REJECTS_TABLE};
use crate::sources::OnChange;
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
        origin::check_present(keys)?;
        let load = read_load(keys)?;
        let on_change = if keys.get(key::mode)?.is_some() { OnChange::Snapshot } else { OnChange::Grown };
        Ok(Self { dir: keys.dir().to_owned(), origin: Origin::read(keys, &load, on_change, stdin)?, load })
    }

    pub async fn load(&self, context: &Context, commit: Commit<'_>) -> Result<Loaded, StepError> {
        let mut database = context.database().await?;
        let loaded = async {
            // An earlier attempt may have committed, and its input be gone since.
            if let Commit::With(receipt) = commit
                && let Some(earlier) = receipt.find(&mut database).await?
            {
                return Ok(earlier);
            }
            let source = self.origin.gather(&self.dir, &self.load, context, &mut database).await?;
            self.load.run(&*source, &mut database, context.data_dir(), commit).await
        };
        let loaded = loaded.await;
        database.close().await;
        loaded.inspect(|loaded| report(context, loaded))
    }
}

fn read_load(keys: &mut Keys) -> Result<Load, KeyError> {
    let target = target(keys)?;
    let columns = keys.get(key::columns)?.map_or_else(Vec::new, |columns| columns.0);
    let select = keys.get(key::select)?.unwrap_or_default();
    let rename = keys.get(key::rename)?.map_or_else(Vec::new, |rename| rename.0);
    let max_rejects = keys.get(key::max_rejects)?;
    if max_rejects > MAX_REJECTS {
        return Err(
            keys.error(key::max_rejects.name, format!("no more than {MAX_REJECTS} rows can be kept; use that or less"))
        );
    }
    Ok(Load { target, columns, select, rename, options: options(keys)?, max_rejects })
}

fn target(keys: &mut Keys) -> Result<Target, KeyError> {
    let table: String = keys.get(key::into)?;
    if table.trim().is_empty() || table.to_lowercase().starts_with("_etld_") || table.contains("{{") {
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
    Ok(ParseOptions {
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
        self.load(context, Commit::With(context.receipt())).await.map(drop)
    }

    fn default_retries(&self) -> u32 {
        super::SAFE_RETRIES
    }
}

fn report(context: &Context, Loaded { written, rejects, remarks, .. }: &Loaded) {
    context.set_rows(written.rows() + rejects.count);
    let others = [
        (written.changed, "changed"),
        (written.unchanged, "unchanged"),
        (written.repeated, "repeated"),
        (rejects.count, "rejected"),
    ];
    let counts = [(written.new, "new")].into_iter().chain(others.into_iter().filter(|&(count, _)| count > 0));
    let counts: Vec<_> = counts.map(|(count, what)| format!("{} {what}", text::number(count))).collect();
    context.set_breakdown(counts.join(", "));
    if !written.added.is_empty() {
        context.note(format!("added {}: {}", text::count(written.added.len(), "column"), written.added.join(", ")));
    }
    if rejects.count > 0 {
        let count = text::count(rejects.count, "bad row");
        context.warn(format!("{count} kept in {REJECTS_TABLE}, starting with {}", rejects.first));
    }
    remarks.iter().for_each(|remark| context.note(remark));
}
