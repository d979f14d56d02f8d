//! `load`: a file, or the new files of a folder, into a table.

mod format;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::config::{KeyError, Keys};
use crate::load::{
    DateOrder, Files, Format, Load, Loaded, MAX_REJECTS, Mark, Mode, REJECTS_TABLE, Spelling, Target, Type,
};
use crate::step::{Context, Step, StepError};
use crate::template::Template;
use crate::words;

const DEFAULT_SETTLE: Duration = Duration::from_secs(1);

struct LoadStep {
    dir: PathBuf,
    from: Template,
    settle: Duration,
    format: Arc<dyn Format>,
    load: Load,
}

pub fn build(keys: &mut Keys) -> Result<Box<dyn Step>, KeyError> {
    let from = keys.required("from")?;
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
    let load = Load { target, columns, select, rename, spelling: spelling(keys)?, max_rejects };
    let settle = keys.duration("settle")?.unwrap_or(DEFAULT_SETTLE);
    Ok(Box::new(LoadStep { dir: keys.dir().to_owned(), from, settle, format: format::read(keys)?, load }))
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
    let zone = keys.optional::<String>("timezone")?.map(|zone| {
        zone.parse()
            .map_err(|_| keys.error("timezone", format!("`{zone}` is not known; write one like \"Europe/Madrid\"")))
    });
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
        let suggestion = words::suggest(typed, choices.iter().map(|&(name, _)| name));
        keys.error(key, format!("`{typed}` is not known; {suggestion}"))
    })
}

#[async_trait::async_trait]
impl Step for LoadStep {
    async fn run(&self, context: &Context) -> Result<(), StepError> {
        let mut database = context.database().await?;
        let loaded = async {
            // An earlier attempt may have committed, and its files be gone since.
            if let Some(earlier) = context.receipt().find(&mut database).await? {
                return Ok(earlier);
            }
            let files = Files::gather(&self.dir, &context.render(&self.from), self.settle, self.format.clone()).await?;
            let loaded = self.load.run(&files, &mut database, context.receipt()).await?;
            files.waiting.iter().for_each(|name| context.note(format!("{name} is still being written, and waits")));
            Ok::<_, StepError>(loaded)
        };
        let loaded = loaded.await;
        database.close().await;
        report(context, &loaded?);
        Ok(())
    }

    fn default_retries(&self) -> u32 {
        super::SAFE_RETRIES
    }
}

fn report(context: &Context, Loaded { written, rejects, remarks }: &Loaded) {
    context.set_rows(written.rows() + rejects.count);
    let others = [
        (written.changed, "changed"),
        (written.unchanged, "unchanged"),
        (written.repeated, "repeated"),
        (rejects.count, "rejected"),
    ];
    let counts = [(written.new, "new")].into_iter().chain(others.into_iter().filter(|&(count, _)| count > 0));
    let counts: Vec<_> = counts.map(|(count, what)| format!("{} {what}", words::number(count))).collect();
    context.set_breakdown(counts.join(", "));
    if !written.added.is_empty() {
        context.note(format!("added {}: {}", words::count(written.added.len(), "column"), written.added.join(", ")));
    }
    if rejects.count > 0 {
        let count = words::count(rejects.count, "bad row");
        context.warn(format!("{count} kept in {REJECTS_TABLE}, starting with {}", rejects.first));
    }
    remarks.iter().for_each(|remark| context.note(remark));
}
