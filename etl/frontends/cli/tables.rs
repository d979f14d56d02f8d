//! `etld tables`.

use clap::Args;

use super::{Invocation, print, print_json};
use crate::base::message::table::{self, Align};
use crate::base::{clock, text};
use crate::engine::operations::Result;
use crate::engine::operations::data::{self, LoadView, TableView};

#[derive(Args)]
pub struct TablesArgs {
    /// sqlite:PATH or postgres://… [default: the config's, else data/etl.db]
    #[arg(long, value_name = "URL")]
    database: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl TablesArgs {
    pub(super) async fn execute(self, invocation: &Invocation) -> Result<()> {
        let tables = data::tables(&invocation.database(self.database.as_deref())?).await?;
        if self.json {
            print_json(&tables);
        } else if tables.is_empty() {
            print("There are no tables yet.");
        } else {
            let header = ["TABLE", "ROWS", "SIZE", "LAST LOAD", "BY", "CURSOR"].map(String::from).to_vec();
            let rows: Vec<_> = [header].into_iter().chain(tables.iter().flat_map(lines)).collect();
            print(table::layout(&rows, &[Align::Left, Align::Right, Align::Right]));
        }
        Ok(())
    }
}

/// A line for each step that loads into the table. `etld load` gets one for its latest source only.
fn lines(table: &TableView) -> Vec<Vec<String>> {
    let mut own = vec![table.name.clone(), text::number(table.rows), indicatif::DecimalBytes(table.bytes).to_string()];
    let mut lines = Vec::<Vec<String>>::new();
    for load in &table.loads {
        if lines.iter().all(|line| line[4] != load.by) {
            let rest = [load.last_load.map(clock::readable).unwrap_or_default(), load.by.clone(), cursor(load)];
            lines.push([std::mem::replace(&mut own, vec![String::new(); 3]), rest.to_vec()].concat());
        }
    }
    if lines.is_empty() { vec![[own, vec![String::new(); 3]].concat()] } else { lines }
}

fn cursor(load: &LoadView) -> String {
    let mut items = load.cursors.iter().map(|(item, value)| format!("{item}: {value}"));
    match (load.cursor.clone().or_else(|| items.next()), items.len()) {
        (Some(first), 0) => first,
        (Some(first), more) => format!("{first}, and {more} more in --json"),
        (None, _) => String::new(),
    }
}
