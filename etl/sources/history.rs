//! Remembers which files a table has had, in the same transaction as their rows.

use std::collections::HashSet;
use std::path::Path;

use crate::data::Value;
use crate::db::Database;
use crate::db::write::{Mode, Target};
use crate::formats::error::Result;

const TABLE: &str = "_etld_files";
const COLUMNS: &str = "target TEXT NOT NULL, serial BIGINT NOT NULL, path TEXT NOT NULL, digest TEXT NOT NULL, \
                       stamp TEXT NOT NULL, recipe TEXT NOT NULL, bytes BIGINT NOT NULL, records BIGINT NOT NULL, \
                       PRIMARY KEY (target, serial)";
/// How many of a table's latest memos stay even when their file is gone or has changed.
const KEPT: usize = 20_000;

/// One version of a file that was loaded.
#[derive(Clone, Debug)]
pub struct Memo {
    pub path: String,
    /// Stands for its bytes.
    pub digest: String,
    /// Stands for its records, as in a `Tally`. Empty where a key keeps rows from doubling.
    pub content: String,
    /// Differs whenever the content may, so that an untouched file need not be read.
    pub stamp: String,
    pub bytes: u64,
    pub records: u64,
}

pub struct History {
    pub mode: Mode,
    pub has_key: bool,
    /// Files found to hold what was loaded before, remembered so as not to be read each time.
    pub copies: Vec<Memo>,
    /// Oldest first.
    pub memos: Vec<Memo>,
    serials: Vec<i64>,
    target: Value,
    recipe: String,
}

impl History {
    /// `recipe` stands for the settings that shape rows. Under another one, a file is loaded
    /// again, except by an append, which would double its rows. `name` is the table's identity.
    pub async fn read(
        database: &mut Database,
        target: &Target,
        name: &str,
        recipe: String,
        table_exists: bool,
    ) -> Result<Self> {
        let (mode, has_key) = (target.mode, !target.key.is_empty());
        let mut history = Self {
            mode,
            has_key,
            copies: Vec::new(),
            memos: Vec::new(),
            serials: Vec::new(),
            target: name.into(),
            recipe,
        };
        database.ensure_table(TABLE, COLUMNS).await?;
        if !table_exists {
            history.forget(database).await?;
            super::Cursors::forget(database, &history.target).await?;
        }
        let sql = format!(
            "SELECT serial, path, digest, stamp, bytes, records, recipe FROM {TABLE} WHERE target = $1 ORDER BY serial"
        );
        for row in database.query(&sql, std::slice::from_ref(&history.target)).await? {
            let (text, number) = (|at: usize| row[at].to_string(), |at: usize| row[at].as_integer().unwrap_or(0));
            if target.mode == Mode::Append || text(6) == history.recipe {
                let (bytes, records) = (number(4) as u64, number(5) as u64);
                let mut digest = text(2);
                let content = digest.split_off(digest.find(' ').unwrap_or(digest.len())).trim().to_owned();
                history.memos.push(Memo { path: text(1), digest, content, stamp: text(3), bytes, records });
                history.serials.push(number(0));
            }
        }
        Ok(history)
    }

    async fn forget(&self, database: &mut Database) -> Result<()> {
        database.execute(&format!("DELETE FROM {TABLE} WHERE target = $1"), std::slice::from_ref(&self.target)).await?;
        Ok(())
    }

    /// Adds what this load read. After a replace, that is all the table has had.
    pub async fn record(&self, database: &mut Database, loaded: Vec<Memo>) -> Result<()> {
        match self.mode {
            Mode::Replace => self.forget(database).await?,
            _ => self.prune(database).await?,
        }
        let sql = format!(
            "INSERT INTO {TABLE} VALUES ($1, (SELECT coalesce(max(serial), 0) + 1 FROM {TABLE} WHERE target = $1), \
             $2, $3, $4, $5, $6, $7)"
        );
        for Memo { path, digest, content, stamp, bytes, records } in self.copies.iter().cloned().chain(loaded) {
            let texts = [path, format!("{digest} {content}"), stamp, self.recipe.clone()].map(Value::Text);
            let numbers = [bytes, records].map(|number| Value::Integer(number as i64));
            let row: Vec<_> = [self.target.clone()].into_iter().chain(texts).chain(numbers).collect();
            database.execute(&sql, &row).await?;
        }
        Ok(())
    }

    /// Never forgets the latest version of a file that is still there: it would load again.
    async fn prune(&self, database: &mut Database) -> Result<()> {
        let sql = format!("DELETE FROM {TABLE} WHERE target = $1 AND serial = $2");
        let mut seen = HashSet::new();
        for (age, (memo, &serial)) in self.memos.iter().zip(&self.serials).rev().enumerate() {
            let is_latest = seen.insert(&memo.path);
            if age >= KEPT && !(is_latest && Path::new(&memo.path).exists()) {
                database.execute(&sql, &[self.target.clone(), serial.into()]).await?;
            }
        }
        Ok(())
    }
}
