//! `sync`: mirrors the tables of another database.

use crate::base::template::Template;
use crate::base::{SourceLocation, StepError, redact, text};
use crate::config::values::EnvAddress;
use crate::config::{self, KeyError, Keys, choice_type, declare_keys, key_type};
use crate::data::TableName;
use crate::db::Keeps;
use crate::load::Commit;
use crate::load::sync::{MaxDeletes, Mirror, NamePattern, Selection, SyncRun, Synced, TargetNames};
use crate::step::{Context, Step, StepKind};

pub const KIND: StepKind = StepKind { name: "sync", build, keys: &[key::ALL] };

declare_keys! {
    mod key {
        /// The database to mirror: postgres://…, mysql://… or sqlite:PATH
        from: EnvAddress;
        /// Names or patterns, as in "order_*". Default: all
        tables: Option<Patterns>;
        /// Tables and columns to leave out, as in "users.password_hash"
        exclude: Option<Patterns>;
        /// The name of each mirror, as in "raw_{{ table }}". Default: the source's
        into: Option<TargetNames>;
        /// "keep" leaves a deleted row, and sets its _deleted_at
        deletes: Keeps = "mirror";
        /// The share of a table that one run may delete. "100%" also lets one be emptied
        max_deletes: MaxDeletes = "50%";
        /// The tables whose every version is kept in NAME_history
        history: Option<Patterns>;
    }
}

choice_type!(Keeps, [("mirror", Keeps::Nothing), ("keep", Keeps::DeletedRows)]);

/// An array of patterns, or a string that lists them with commas, as on the command line.
#[derive(Default)]
struct Patterns(Vec<NamePattern>);
key_type!(Patterns, {"type": ["string", "array"], "items": {"type": "string"}}, |value| {
    let written: Vec<String> = match value.as_str() {
        Some(list) => list.split(',').map(str::to_owned).collect(),
        None => config::deserialize(value)?,
    };
    written.iter().map(|pattern| NamePattern::parse(pattern.trim())).collect::<Result<_, _>>().map(Self)
});

key_type!(MaxDeletes, {"type": "string", "pattern": "% *$"}, |value| {
    let written = config::as_text(value);
    match written.trim().strip_suffix('%').and_then(|number| number.trim().parse().ok()) {
        Some(percent @ 0.0..=100.0) => Ok(Self { percent }),
        _ => Err(format!("{written} is not a share; write one from \"0%\" to \"100%\"")),
    }
});

key_type!(TargetNames, {"type": "string"}, |value| {
    let template = Template::parse(&config::deserialize::<String>(value)?, &["table"])?;
    match TableName::parse(template.render(&|_| Self::PLACEHOLDER.to_owned()).trim()) {
        name if name.table.is_empty() || name.table.to_lowercase().starts_with("_etld_") => {
            Err("needs a name like \"raw_{{ table }}\", that does not start with _etld_".to_owned())
        }
        name => Ok(Self(name)),
    }
});

pub struct SyncStep(Mirror);

fn build(keys: &mut Keys) -> Result<Box<dyn Step>, KeyError> {
    Ok(Box::new(SyncStep::read(keys)?))
}

impl SyncStep {
    pub fn read(keys: &mut Keys) -> Result<Self, KeyError> {
        let EnvAddress(url) = keys.get(key::from)?;
        redact::register_url_passwords(&url);
        let tables = keys.get(key::tables)?;
        if tables.as_ref().is_some_and(|tables| tables.0.is_empty()) {
            return Err(keys.error(key::tables.name, "is empty; list at least one, or remove it to take all"));
        }
        Ok(Self(Mirror {
            from: SourceLocation::parse(&url, keys.dir()).map_err(|cause| keys.error(key::from.name, cause))?,
            selection: Selection {
                tables: tables.unwrap_or_default().0,
                exclude: keys.get(key::exclude)?.unwrap_or_default().0,
                history: keys.get(key::history)?.unwrap_or_default().0,
            },
            into: keys.get(key::into)?,
            keeps: keys.get(key::deletes)?,
            max_deletes: keys.get(key::max_deletes)?,
        }))
    }

    /// Syncs into the context's database, and reports to the context.
    pub async fn sync(&self, context: &Context, commit: Commit<'_>) -> Result<Synced, StepError> {
        let run = SyncRun { target: &context.setup().database, scratch_dir: context.data_dir(), commit };
        let mut database = context.database_for_bulk().await?;
        let synced = self.0.sync(&run, &mut database).await;
        // After an error, this rolls back.
        database.close().await;
        synced.inspect(|synced| report(context, synced))
    }
}

#[async_trait::async_trait]
impl Step for SyncStep {
    async fn run(&self, context: &Context) -> Result<(), StepError> {
        self.sync(context, Commit::With(context.receipt())).await.map(drop)
    }

    fn default_retries(&self) -> u32 {
        super::SAFE_RETRIES
    }
}

fn report(context: &Context, synced: &Synced) {
    let total = synced.total();
    context.set_rows(total.rows);
    let changes = total.changes().unwrap_or_else(|| "no change".to_owned());
    context.set_breakdown(format!("{}; {changes}", text::count(synced.tables.len(), "table")));
    synced.warnings.iter().for_each(|warning| context.warn(warning));
    synced.all_notes().for_each(|note| context.note(note));
}
