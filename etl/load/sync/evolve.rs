//! Gives a mirror the columns that its source has now, and destroys no data for that.
//!
//! A column that the source dropped stays, with its last values. One that changed type changes here too, and
//! unless the new type holds all of the old one, its old values are first copied to a column of their own.

use std::collections::BTreeMap;

use super::outcome::Telling;
use crate::base::clock::Timestamp;
use crate::base::text;
use crate::db::{Column, ColumnTypes, Database, Keeps, MirrorColumn, MirrorTable, SourceTable};
use crate::formats::error::{Result, refuse};

/// A source's table under the names and types that it has in the target.
pub struct MirrorShape {
    pub columns: Vec<MirrorColumn>,
    /// Places in `columns`.
    pub key: Vec<usize>,
    /// The places by which a stored row is matched with the source's.
    pub match_by: Vec<usize>,
    /// The mirror's primary key.
    pub primary_key: Vec<String>,
}

impl MirrorShape {
    pub fn of(source: &SourceTable, keeps: Keeps, database: &Database) -> Result<Self> {
        let dialect = database.dialect();
        let columns = source.columns.iter().map(|column| MirrorColumn {
            name: MirrorTable::column_name(database, &column.name),
            declared: column.types.declared(dialect).to_owned(),
        });
        let columns: Vec<_> = columns.collect();
        let mut names: Vec<_> =
            columns.iter().chain(&keeps.columns(dialect)).map(|column| dialect.fold_case(&column.name)).collect();
        names.sort();
        if let Some([name, _]) = names.array_windows().find(|[name, next]| name == next) {
            refuse!("it would have two columns called {name}; leave the source's out with `exclude`");
        }
        let place = |name: &String| source.columns.iter().position(|column| column.name == *name);
        let key: Vec<usize> = source.key.iter().filter_map(place).collect();
        // A table of history has a key many times.
        let primary_key = key.iter().filter(|_| keeps != Keeps::Versions).map(|&at| columns[at].name.clone()).collect();
        Ok(Self { columns, match_by: key.clone(), key, primary_key })
    }
}

pub struct Evolution<'a, 'b> {
    pub mirror: &'a mut MirrorTable,
    pub source: &'a SourceTable,
    /// The source's columns that `exclude` names.
    pub excluded: &'a [String],
    pub keeps: Keeps,
    /// The source's types by the mirror's column, as of the last run. They are brought up to date.
    pub known: &'a mut BTreeMap<String, ColumnTypes>,
    pub now: Timestamp,
    pub telling: &'a mut Telling<'b>,
}

impl Evolution<'_, '_> {
    /// The table may be left without its primary key, which is then added once its rows are right.
    pub async fn run(mut self, database: &mut Database, shape: &mut MirrorShape) -> Result<()> {
        let own_columns = self.keeps.columns(database.dialect());
        if self.mirror.table.exists() {
            self.change_table(database, shape).await?;
        } else {
            self.mirror.create(database, &[&shape.columns[..], &own_columns].concat(), &shape.primary_key).await?;
        }
        for column in &own_columns {
            if self.stored(database, &column.name).is_none() {
                self.mirror.add_column(database, column).await?;
            }
        }
        self.tell_of_names_and_stand_ins(shape);
        for (column, source) in shape.columns.iter().zip(&self.source.columns) {
            self.known.retain(|name, _| !database.dialect().is_same_name(name, &column.name));
            self.known.insert(column.name.clone(), source.types.clone());
        }
        self.tell_of_columns_left_behind(database, shape);
        Ok(())
    }

    fn stored(&self, database: &Database, name: &str) -> Option<&Column> {
        self.mirror.table.columns.iter().find(|column| database.dialect().is_same_name(&column.name, name))
    }

    async fn change_table(&mut self, database: &mut Database, shape: &mut MirrorShape) -> Result<()> {
        let (dialect, table, old_key) = (database.dialect(), self.mirror.table.name.clone(), self.mirror.key.clone());
        if !old_key.is_empty() && !self.mirror.has_key(dialect, &shape.primary_key) {
            self.mirror.set_key(database, &[]).await?;
        }
        // The places of the columns whose stored values still say which row is which.
        let (mut steady, mut added) = (Vec::new(), Vec::new());
        for (place, (column, source)) in shape.columns.iter().zip(&self.source.columns).enumerate() {
            let Some(stored) = self.stored(database, &column.name).map(|stored| stored.declared.clone()) else {
                self.mirror.add_column(database, column).await?;
                added.push(column.name.as_str());
                continue;
            };
            let known = self.known.iter().find(|(name, _)| dialect.is_same_name(name, &column.name));
            // If it has another type than it was given, the column is the user's work. And one that had been dropped
            // holds the only copy of its values.
            let was_dropped = self.telling.told_before.contains_key(&format!("dropped {}", column.name));
            let known = known
                .map(|(_, types)| types.clone())
                .filter(|known| known.declared(dialect).eq_ignore_ascii_case(&stored) && !was_dropped);
            let is_widened = known.as_ref().is_some_and(|known| source.types.holds_all_of(known));
            if known.as_ref() != Some(&source.types) {
                let change = Retyping {
                    column,
                    stored,
                    from: known.map(|known| known.source),
                    to: &source.types.source,
                    is_widened,
                };
                self.retype(database, change).await?;
            }
            if is_widened || (shape.key.contains(&place) && self.mirror.has_values_in(database, &column.name).await?) {
                steady.push(place);
            }
        }
        if !added.is_empty() {
            self.telling.synced.note(format!(
                "{table}: added {}: {}",
                text::count(added.len(), "column"),
                added.join(", ")
            ));
        }
        // A table of history ends and begins versions, for which rows need not be paired.
        if steady.len() < shape.columns.len() && self.keeps != Keeps::Versions {
            let place =
                |name: &String| shape.columns.iter().position(|column| dialect.is_same_name(&column.name, name));
            let old_key: Vec<usize> = old_key.iter().map(place).collect::<Option<_>>().unwrap_or_default();
            let is_usable = |key: &Vec<usize>| !key.is_empty() && key.iter().all(|place| steady.contains(place));
            shape.match_by = [shape.key.clone(), old_key].into_iter().find(is_usable).unwrap_or(steady);
        }
        Ok(())
    }

    async fn retype(&mut self, database: &mut Database, change: Retyping<'_>) -> Result<()> {
        let Retyping { column, stored, from, to, is_widened } = change;
        let (table, name) = (self.mirror.table.name.clone(), &column.name);
        let line = match from {
            Some(from) if from == to => {
                format!("{table}.{name} is now {}, to hold the source's values", column.declared)
            }
            Some(from) => format!("{table}.{name} changed from {} to {} at the source", spelled(&from), spelled(to)),
            None => format!("{table}.{name} did not mirror the source's column of that name, and now does"),
        };
        if !is_widened && self.mirror.has_values_in(database, name).await? {
            let copy = MirrorColumn { name: self.name_for_copy(database, name), declared: stored.clone() };
            self.mirror.copy_column(database, name, &copy).await?;
            self.telling.synced.warn(format!("{line}; its old values are kept in {}", copy.name));
        } else {
            self.telling.synced.note(line);
        }
        if !stored.eq_ignore_ascii_case(&column.declared) {
            let may_clear = !is_widened;
            if may_clear && self.mirror.key.iter().any(|key| database.dialect().is_same_name(key, name)) {
                self.mirror.set_key(database, &[]).await?;
            }
            self.mirror.change_type(database, column, may_clear).await?;
        }
        Ok(())
    }

    fn name_for_copy(&self, database: &Database, column: &str) -> String {
        let dated = format!("{column}_until_{}", self.now.format("%Y%m%d"));
        let names = (1..).map(|number| if number == 1 { dated.clone() } else { format!("{dated}_{number}") });
        let mut names = names.map(|name| MirrorTable::column_name(database, &name));
        names.find(|name| self.stored(database, name).is_none()).expect("there is no end of names")
    }

    /// Said once, when a column arrives.
    fn tell_of_names_and_stand_ins(&mut self, shape: &MirrorShape) {
        let (table, mut stand_ins) = (&self.mirror.table.name, Vec::new());
        for (column, source) in shape.columns.iter().zip(&self.source.columns) {
            if self.known.contains_key(&column.name) || self.keeps == Keeps::Versions {
                continue;
            }
            if column.name != source.name {
                self.telling.synced.note(format!("{table}: the column {} is called {} here", source.name, column.name));
            }
            if source.is_stand_in {
                stand_ins.push(format!("{} ({})", column.name, source.types.source));
            }
        }
        if !stand_ins.is_empty() {
            self.telling
                .synced
                .note(format!("{table}: text stands in for the source's own type of {}", text::few(&stand_ins)));
        }
    }

    fn tell_of_columns_left_behind(&mut self, database: &Database, shape: &MirrorShape) {
        let left: Vec<String> = self
            .known
            .keys()
            .filter(|name| shape.columns.iter().all(|column| column.name != **name))
            .cloned()
            .collect();
        for name in left {
            let table = &self.mirror.table.name;
            if self.stored(database, &name).is_none() {
                self.known.remove(&name);
            } else if self.excluded.iter().any(|excluded| MirrorTable::column_name(database, excluded) == name) {
                let line = format!("{table}.{name} is excluded, but still holds its earlier values; drop the column");
                self.telling.lasting(format!("excluded {name}"), 1, line);
            } else if self.keeps != Keeps::Versions {
                let line =
                    format!("{table}.{name} is gone from the source, and keeps its last values until you drop it");
                self.telling.lasting(format!("dropped {name}"), 1, line);
            }
        }
    }
}

struct Retyping<'a> {
    column: &'a MirrorColumn,
    /// The type that the mirror's column has.
    stored: String,
    /// The source's earlier type, if the mirror's column was made for that.
    from: Option<String>,
    to: &'a str,
    is_widened: bool,
}

/// A SQLite column may have no type, and a MySQL enum spells out all its values.
fn spelled(declared: &str) -> String {
    if declared.is_empty() { "no type".to_owned() } else { crate::base::redact::excerpt(declared, 60) }
}
