//! Syncs a source that changes over many days, while someone also meddles with the mirror.
//!
//! After each run the mirror, its counts, its kept rows and its history must be what a model of a few lines gives.
//! Or the run is one that `max_deletes` must stop, and then nothing has changed.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::Value;

use super::number_in;
use crate::support::source::Source;
use crate::support::{Backend, Sandbox};

/// For each pair of a source and a target.
const QUICK_SET: u64 = 6;
const DAYS: usize = 7;

/// With so few values, rows often return to an earlier state, and a table with no key has duplicates.
const VALUES: [&str; 5] = ["NULL", "''", "'a'", "'A'", "'é '"];

/// By row number, the SQL for its values outside the key.
type Rows = BTreeMap<u32, Vec<&'static str>>;

struct History<'a> {
    random: Rng,
    source: &'a Source,
    sandbox: &'a Sandbox,
    table: String,
    /// The definitions of the key's columns, and their names. Both are empty for a table with no key.
    key: (&'static str, &'static str),
    keeps_deleted: bool,
    columns: Vec<String>,
    rows: Rows,
}

impl History<'_> {
    fn key_values(&self, number: u32) -> Vec<String> {
        match self.key.1 {
            "" => Vec::new(),
            "id" => vec![number.to_string()],
            "code" => vec![format!("'{:x}'", number.wrapping_mul(2_654_435_761))],
            _ => vec![format!("'k{}'", number % 7), number.to_string()],
        }
    }

    fn names(&self) -> String {
        [self.key.1]
            .into_iter()
            .filter(|key| !key.is_empty())
            .chain(self.columns.iter().map(String::as_str))
            .collect::<Vec<_>>()
            .join(", ")
    }

    fn values(&self, number: u32, row: &[&str]) -> Vec<String> {
        self.key_values(number).into_iter().chain(row.iter().map(|&value| value.to_owned())).collect()
    }

    /// As a query gives them, sorted.
    fn lines(&self) -> Vec<String> {
        let mut lines: Vec<_> =
            self.rows.iter().map(|(&number, row)| self.values(number, row).join("|").replace('\'', "")).collect();
        lines.sort();
        lines
    }

    fn select(&self, from: &str) -> Vec<String> {
        let mut lines = self.sandbox.query(&format!("SELECT {} FROM {from}", self.names()));
        lines.sort();
        lines
    }

    /// Changes the model, and writes the source again from it, in an order of the day's choosing.
    fn work_a_day(&mut self) {
        let Self { random, rows, columns, table, .. } = self;
        let mut sql = format!("DELETE FROM {table};");
        if random.u8(..5) == 0 {
            columns.push(format!("c{}", columns.len()));
            rows.values_mut().for_each(|row| row.push("NULL"));
            sql += &format!("ALTER TABLE {table} ADD COLUMN c{} VARCHAR(9);", columns.len() - 1);
        }
        match random.u8(..12) {
            0 => rows.clear(),
            1 => rows.retain(|_, _| random.u8(..4) == 0),
            _ => rows.retain(|_, _| random.u8(..10) > 0),
        }
        for _ in 0..*random.choice(&[0, 3, 40, 300]).unwrap() {
            rows.insert(random.u32(..200), columns.iter().map(|_| *random.choice(&VALUES).unwrap()).collect());
        }
        let mut values: Vec<_> =
            self.rows.iter().map(|(&number, row)| format!("({})", self.values(number, row).join(", "))).collect();
        if self.random.bool() {
            self.random.shuffle(&mut values);
        }
        if !values.is_empty() {
            sql += &format!("INSERT INTO {} ({}) VALUES {}", self.table, self.names(), values.join(", "));
        }
        self.source.query(&sql);
    }

    fn meddle(&mut self) {
        let (table, value) = (&self.table, self.random.choice(VALUES).unwrap());
        let live = if self.keeps_deleted { "_deleted_at IS NULL" } else { "1 = 1" };
        self.sandbox.query(&match self.random.u8(..5) {
            0 => format!("UPDATE {table} SET c0 = 'meddled' WHERE c0 = {value} AND {live}"),
            1 => format!("DELETE FROM {table} WHERE c0 = {value} AND {live}"),
            _ => return,
        });
    }

    fn identity<'a>(&self, line: &'a str) -> Vec<&'a str> {
        line.split('|').take(if self.key.1.is_empty() { usize::MAX } else { self.key_values(0).len() }).collect()
    }

    /// The new, changed and deleted rows that take `before` to `after`.
    fn difference(&self, before: &[String], after: &[String]) -> [usize; 3] {
        let (mut gone, mut come) = (before.to_vec(), Vec::new());
        for line in after {
            match gone.iter().position(|old| old == line) {
                Some(place) => drop(gone.swap_remove(place)),
                None => come.push(line),
            }
        }
        let changed =
            come.iter().filter(|line| gone.iter().any(|old| self.identity(old) == self.identity(line))).count();
        [come.len() - changed, changed, gone.len() - changed]
    }

    fn sync(&self, more: &[&str]) -> Option<Value> {
        let (url, history) = (self.source.url(), format!("history={}", self.table));
        let deletes = if self.keeps_deleted { "deletes=keep" } else { "deletes=mirror" };
        let arguments = ["sync", &url, "--tables", &self.table, "--set", &history, "--set", deletes, "--json"];
        let output = self.sandbox.etld(&[&arguments, more].concat());
        assert!(output.code == 0 || output.stderr.contains("max_deletes"), "{}", output.stderr);
        (output.code == 0).then(|| output.json())
    }

    /// Returns how many rows its runs wrote.
    fn run(mut self) -> usize {
        let table = self.table.clone();
        let live = if self.keeps_deleted { format!("{table} WHERE _deleted_at IS NULL") } else { table.clone() };
        let key = if self.key.1.is_empty() {
            String::new()
        } else {
            format!(", {}, PRIMARY KEY ({})", self.key.0, self.key.1)
        };
        self.source.query(&format!("CREATE TABLE {table} (c0 VARCHAR(9){key})"));
        self.sync(&[]).unwrap();
        let (mut versions, mut ever, mut written) = (0, Vec::<String>::new(), 0);
        for _ in 0..DAYS {
            self.meddle();
            let (width, yesterday, before) = (self.columns.len(), self.lines(), self.select(&live));
            self.work_a_day();
            let has_new_column = self.columns.len() > width;
            let padded = |lines: Vec<String>| {
                lines.into_iter().map(|line| line + if has_new_column { "|NULL" } else { "" }).collect::<Vec<_>>()
            };
            let (yesterday, stored, today) = (padded(yesterday), padded(before.clone()), self.lines());
            let [new, changed, deleted] = self.difference(&stored, &today);
            let lost = if self.key.1.is_empty() { deleted.saturating_sub(new) } else { deleted };
            let must_stop = !stored.is_empty() && (today.is_empty() || (stored.len() > 100 && lost * 2 > stored.len()));

            let mut told = self.sync(&[]);
            assert_eq!(told.is_none(), must_stop, "{table}");
            if must_stop {
                assert_eq!(
                    self.sandbox.query(&format!("SELECT count(*) FROM {live}")),
                    [before.len().to_string()],
                    "{table}"
                );
                told = self.sync(&["--set", "max_deletes=100%"]);
            }
            let told = told.unwrap();
            assert_eq!(told["warnings"], Value::Array(Vec::new()), "{table}");
            assert_eq!(self.select(&live), today, "{table}");
            // On the day of a new column, rows with no key are paired by their other columns.
            if !(has_new_column && self.key.1.is_empty()) {
                assert_eq!(
                    ["new", "changed", "deleted"].map(|count| told[count].as_u64().unwrap() as usize),
                    [new, changed, deleted],
                    "{table}"
                );
            }
            written += new + changed + deleted;

            let [new, changed, _] = self.difference(&yesterday, &today);
            versions += new + changed;
            assert_eq!(self.select(&format!("{table}_history WHERE _valid_to IS NULL")), today, "{table}");
            assert_eq!(self.select(&format!("{table}_history")).len(), versions, "{table}");
            if self.keeps_deleted && !self.key.1.is_empty() {
                // Every key that was there before this run is there still, and only once.
                ever.retain(|key| yesterday.iter().all(|line| self.identity(line).join("|") != *key));
                ever.extend(stored.iter().chain(&today).map(|line| self.identity(line).join("|")));
                ever.sort();
                ever.dedup();
                let mut keys: Vec<_> = self.select(&table).iter().map(|line| self.identity(line).join("|")).collect();
                keys.sort();
                assert_eq!(keys, ever, "{table}");
            }
        }
        written
    }
}

from_each_source! {
    fn after_every_sync_the_mirror_equals_the_model(engine, backend) {
        let count = number_in("ETLD_TEST_HISTORIES").map_or(QUICK_SET, |all| all.div_ceil(8));
        let first = count * (2 * engine as u64 + u64::from(backend == Backend::Postgres));
        let seeds = number_in("ETLD_TEST_SEED").map_or(first..first + count, |seed| seed..seed + 1);
        let mut written = 0;
        for seed in seeds {
            let (source, mut sandbox) = (Source::new(engine, "SELECT 1"), Sandbox::on(backend, ""));
            if let Ok(binary) = std::env::var("ETLD_TEST_BINARY") {
                sandbox = sandbox.with_program(binary);
            }
            let keys = [("", ""), ("id BIGINT", "id"), ("code VARCHAR(9)", "code"), ("part VARCHAR(9), id INT", "part, id")];
            let mut random = Rng::with_seed(seed);
            let history = History {
                key: keys[seed as usize % keys.len()],
                keeps_deleted: random.bool(),
                random,
                source: &source,
                sandbox: &sandbox,
                // A failure names the table, and so the seed.
                table: format!("seed_{seed}"),
                columns: vec!["c0".to_owned()],
                rows: Rows::new(),
            };
            written += history.run();
        }
        assert!(written > 100, "only {written} rows were written");
    }
}
