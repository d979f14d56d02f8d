//! `load`: files, an API or a query into a table.

mod api;
mod format;
mod origin;

use std::path::PathBuf;

use self::origin::Origin;
use crate::base::{StepError, text};
use crate::config::{KeyError, Keys};
use crate::data::cell::Type;
use crate::data::types::{DateOrder, Mark, Spelling};
use crate::db::write::{Mode, Target};
use crate::load::{Commit, Load, Loaded, MAX_REJECTS, REJECTS_TABLE};
use crate::step::{Context, Step};

pub struct LoadStep {
    dir: PathBuf,
    origin: Origin,
    load: Load,
}

pub fn build(keys: &mut Keys) -> Result<Box<dyn Step>, KeyError> {
    Ok(Box::new(LoadStep::read(keys, false)?))
}

impl LoadStep {
    pub fn read(keys: &mut Keys, has_pipe: bool) -> Result<Self, KeyError> {
        keys.required::<String>("from")?;
        let load = read_load(keys)?;
        Ok(Self { dir: keys.dir().to_owned(), origin: Origin::read(keys, &load, has_pipe)?, load })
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
    let mut columns = Vec::new();
    for (name, kind) in pairs(keys, "columns")? {
        columns.push((name, choose(keys, "columns", &kind, &Type::NAMES)?));
    }
    let (select, rename) = (keys.list("select")?.unwrap_or_default(), pairs(keys, "rename")?);
    let max_rejects = keys.optional("max_rejects")?.unwrap_or(0);
    if max_rejects > MAX_REJECTS {
        return Err(keys.error("max_rejects", format!("no more than {MAX_REJECTS} rows can be kept; use that or less")));
    }
    Ok(Load { target, columns, select, rename, spelling: spelling(keys)?, max_rejects })
}

fn target(keys: &mut Keys) -> Result<Target, KeyError> {
    let table: String = keys.required("into")?;
    if table.trim().is_empty() || table.to_lowercase().starts_with("_etld_") || table.contains("{{") {
        return Err(keys.error("into", "needs a table's name, with no placeholder, that does not start with _etld_"));
    }
    let key: Vec<String> = keys.list("key")?.unwrap_or_default();
    if let Some(twice) = key.iter().find(|name| key.iter().filter(|other| other == name).count() > 1) {
        return Err(keys.error("key", format!("lists `{twice}` twice; remove one")));
    }
    let mode = keys.optional("mode")?.unwrap_or(if key.is_empty() { Mode::Append } else { Mode::Upsert });
    if mode == Mode::Upsert && key.is_empty() {
        return Err(keys.error("mode", "an upsert needs a key; add one, as in key = [\"id\"]"));
    }
    Ok(Target { table, key, mode })
}

fn spelling(keys: &mut Keys) -> Result<Spelling, KeyError> {
    let zone = keys
        .optional::<String>("timezone")?
        .map(|zone| crate::base::schedule::parse_zone(&zone).map_err(|cause| keys.error("timezone", cause)));
    Ok(Spelling {
        timezone: zone.transpose()?,
        decimal: choice(keys, "decimal", &[(".", Mark::Point), (",", Mark::Comma)])?,
        date_order: choice(keys, "date_order", &DateOrder::NAMES)?,
        nulls: keys.list("nulls")?.unwrap_or_default(),
    })
}

/// A table of strings, in the order written.
fn pairs(keys: &mut Keys, key: &'static str) -> Result<Vec<(String, String)>, KeyError> {
    let table: serde_json::Map<_, _> = keys.optional(key)?.unwrap_or_default();
    let pair = |(name, value): (String, serde_json::Value)| match value.as_str() {
        Some(text) if text.contains(char::is_alphanumeric) => Ok((name, text.to_owned())),
        _ => Err(keys.error(key, format!("`{name}` needs a word in quotes, and quotes of its own if it has a dot"))),
    };
    table.into_iter().map(pair).collect()
}

fn choice<T: Copy>(keys: &mut Keys, key: &'static str, choices: &[(&str, T)]) -> Result<Option<T>, KeyError> {
    keys.optional::<String>(key)?.map(|typed| choose(keys, key, &typed, choices)).transpose()
}

fn choose<T: Copy>(keys: &Keys, key: &str, typed: &str, choices: &[(&str, T)]) -> Result<T, KeyError> {
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(typed));
    found.map(|&(_, choice)| choice).ok_or_else(|| {
        let suggestion = text::suggest(typed, choices.iter().map(|&(name, _)| name));
        keys.error(key, format!("`{typed}` is not known; {suggestion}"))
    })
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
