//! Lives through histories side by side in one project, and holds each day's `etld run` to the model.
//!
//! Each history has its own table, sources and steps, and draws only on its own seed, so it replays alone.

use std::collections::BTreeSet;
use std::sync::Mutex;

use fastrand::Rng;

use super::api::{self, Api};
use super::model::{Expected, Model, Row, Warning};
use super::setup::{Engine, Setup, Via, chance, has_postgres, pick};
use super::source::{Event, Offer, Source};
use super::store::{self, Store};
use super::totals::{Disagreement, Totals};
use super::{files, query};
use crate::support::config::{daily, step};
use crate::support::database::Database;
use crate::support::history::{Run, Step};
use crate::support::{Backend, Sandbox};

const MOST_DAYS: u32 = 10;

/// What the user does on a day, before the run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Intervention {
    SkipsRun,
    EmptiesTable,
    DropsTable,
}

impl Intervention {
    pub const ALL: [Self; 3] = [Self::SkipsRun, Self::EmptiesTable, Self::DropsTable];
}

pub fn run_histories(backend: Backend, seeds: &[u64], totals: &Mutex<Totals>) {
    let mut project = Project::new(backend);
    let mut histories: Vec<_> = seeds.iter().map(|seed| History::new(*seed)).collect();
    totals.lock().unwrap().histories += histories.len();
    for day in 1..=MOST_DAYS {
        histories.retain(|history| day <= history.days && !history.has_disagreed);
        let steps: String = histories.iter_mut().map(|history| history.begin_day(day, &mut project)).collect();
        if steps.is_empty() {
            continue;
        }
        let (run, log) = project.run(&steps);
        for history in histories.iter_mut().filter(|history| !history.offers.is_empty()) {
            let table = project.destination.rows(&history.table());
            history.check(&run, &log, &table, &mut totals.lock().unwrap());
        }
        if std::env::var_os("ETLD_TEST_SEED").is_some() {
            histories[0].print_day(day, &steps, &log);
        }
    }
}

/// The sandbox, and the places that its steps load from.
struct Project {
    destination: Store,
    api: Api,
    sqlite_source: (Store, Database),
    postgres_source: Option<(Store, Database)>,
    sandbox: Sandbox,
}

impl Project {
    fn new(backend: Backend) -> Self {
        // Each step is a process of its own, in which setting up TLS would take longer than the load.
        let mut sandbox = Sandbox::on(backend, "").without_telegram().with_env("PGSSLMODE", "disable");
        if let Some(binary) = std::env::var_os("ETLD_TEST_BINARY") {
            sandbox = sandbox.with_program(std::fs::canonicalize(binary).expect("ETLD_TEST_BINARY should name a file"));
        }
        let open = |database| (Store::open(&database), database);
        Self {
            destination: Store::open(&sandbox.database),
            api: Api::start(),
            sqlite_source: open(Database::Sqlite(sandbox.path("source.db"))),
            postgres_source: has_postgres().then(|| open(Database::fresh_postgres())),
            sandbox,
        }
    }

    /// Puts an offer where etld finds it, and returns the keys that lead a step there.
    fn publish(&mut self, name: &str, setup: &Setup, offer: &Offer) -> String {
        match setup.via {
            Via::Files(format) => {
                files::publish(&self.sandbox.path(name), format, offer);
                files::step_keys(name, format)
            }
            Via::Api(paging) => {
                self.api.publish(name, setup, paging, offer);
                self.api.step_keys(name, setup, paging)
            }
            Via::Query(engine) => {
                let (store, database) = match engine {
                    Engine::Sqlite => &mut self.sqlite_source,
                    Engine::Postgres => self.postgres_source.as_mut().unwrap(),
                };
                store.execute(&query::statements(name, offer));
                query::step_keys(name, setup, &database.url())
            }
        }
    }

    /// Returns the run and its log.
    fn run(&self, steps: &str) -> (Run, String) {
        // The ledger is not under test, and is quickest on SQLite.
        let databases = format!("database = '{}'\nledger = 'sqlite:data/ledger.db'\n", self.sandbox.database.url());
        self.sandbox.write("etld.toml", databases + &daily(steps));
        let output = self.sandbox.etld(&["run", "--json", "--no-notify"]);
        (output.run(), output.stderr)
    }
}

struct History {
    seed: u64,
    rng: Rng,
    setup: Setup,
    days: u32,
    /// One for each step.
    sources: Vec<Source>,
    /// Today's, for each step; none if the run is skipped.
    offers: Vec<Offer>,
    model: Model,
    story: String,
    occurred: Vec<String>,
    has_disagreed: bool,
}

impl History {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let setup = Setup::random(&mut rng);
        // The second step has the lower ids, which a shared cursor would hide.
        let id_ranges: &[i64] = if setup.two_steps { &[1000, 0] } else { &[0] };
        Self {
            seed,
            setup,
            days: rng.u32(5..=MOST_DAYS),
            sources: id_ranges.iter().map(|ids_above| Source::new(rng.fork(), setup, *ids_above)).collect(),
            offers: Vec::new(),
            model: Model::new(setup),
            story: format!("{setup:?}\n"),
            occurred: setup.features(),
            has_disagreed: false,
            rng,
        }
    }

    fn table(&self) -> String {
        format!("t{}", self.seed)
    }

    /// Also the name of the step's folder, path or source table.
    fn step_name(&self, index: usize) -> String {
        format!("s{}_{index}", self.seed)
    }

    /// Changes and publishes the sources, and returns the steps to run today.
    fn begin_day(&mut self, day: u32, project: &mut Project) -> String {
        let intervention = self.intervene(&mut project.destination);
        let is_run = intervention != Some(Intervention::SkipsRun);
        self.offers = self.sources.iter_mut().map(|source| source.next_day(is_run)).collect();

        let events: Vec<_> = self.offers.iter().map(|offer| &offer.events).collect();
        let user = intervention.map(|intervention| format!("{intervention:?}"));
        self.story += &format!("day {day}: {events:?} {}\n", user.as_deref().unwrap_or_default());
        self.occurred.extend(events.into_iter().flatten().map(|event| format!("{event:?}")).chain(user));
        if !is_run {
            self.offers.clear();
        }

        let step_for = |(index, offer)| {
            let name = self.step_name(index);
            let keys = project.publish(&name, &self.setup, offer) + &self.setup.step_keys();
            step(&name, "load", &format!("{keys}into = '{}'\nretries = 0\non_failure = 'continue'", self.table()))
        };
        self.offers.iter().enumerate().map(step_for).collect()
    }

    fn intervene(&mut self, destination: &mut Store) -> Option<Intervention> {
        let intervention = chance(&mut self.rng, 20).then(|| {
            let [skips, empties, drops] = Intervention::ALL;
            pick(&mut self.rng, &[skips, skips, skips, empties, drops])
        })?;
        match intervention {
            Intervention::SkipsRun => {}
            _ if self.model.rows().is_empty() => return None,
            Intervention::EmptiesTable => {
                destination.execute(&format!("DELETE FROM {}", self.table()));
                self.model.empty_table();
            }
            Intervention::DropsTable => {
                destination.execute(&format!("DROP TABLE {}", self.table()));
                self.model.drop_table();
            }
        }
        Some(intervention)
    }

    fn check(&mut self, run: &Run, log: &str, table: &[Row], totals: &mut Totals) {
        let mut problems = Vec::new();
        for (index, offer) in self.offers.iter().enumerate() {
            let step = run.step(&self.step_name(index));
            let expected = self.model.run(index, offer);
            problems.extend(wrong_ending(step, &expected));

            let mut given = BTreeSet::new();
            for text in warnings_of(&step.name, log) {
                match Warning::of(text).filter(|warning| expected.allowed.contains(warning)) {
                    Some(warning) => given.extend([warning]),
                    None => problems.push(format!("unexpected warning: {text}")),
                }
            }
            problems.extend(expected.required.difference(&given).map(|warning| format!("no warning {warning:?}")));
            for warning in given.iter().filter(|_| expected.failure.is_none()) {
                self.model.note_warning(index, *warning);
                self.occurred.push(format!("warning {warning:?}"));
            }

            totals.runs += 1;
            totals.runs_that_changed_rows += usize::from(step.status == "ok" && expected.changes_rows);
            totals.expected_failures += usize::from(step.status == "failed" && expected.failure.is_some());
            totals.expected_warnings += given.len();
        }
        problems.extend(store::differences(table, &self.model.rows()));

        totals.occurred.extend(self.occurred.drain(..));
        if !problems.is_empty() {
            self.has_disagreed = true;
            totals.disagreements.push(Disagreement { seed: self.seed, problems, story: self.story.clone() });
        }
    }

    fn print_day(&self, day: u32, steps: &str, log: &str) {
        println!("--- day {day}\n{steps}");
        for offer in &self.offers {
            println!("{:?}, in pages of {}", offer.events, offer.page_size);
            for input in &offer.inputs {
                input.records.iter().for_each(|record| println!("{}: {}", input.name, serde_json::json!(record)));
            }
        }
        println!("{log}");
    }
}

fn wrong_ending(step: &Step, expected: &Expected) -> Option<String> {
    let is_right = match (expected.failure, step.status.as_str()) {
        (Some(fault), "failed") => signs_of(fault).iter().any(|sign| step.message().contains(sign)),
        (None, "ok") => true,
        (None, "no_data") => !expected.changes_rows,
        _ => false,
    };
    let wanted = expected.failure.map_or("success".into(), |fault| format!("a failure for {fault:?}"));
    (!is_right).then(|| format!("expected {wanted}, but the step is {}: {}", step.status, step.message()))
}

/// A failure is for the right reason if its message has one of these.
fn signs_of(fault: Event) -> &'static [&'static str] {
    match fault {
        Event::ErrorReply => &[api::ERROR_MESSAGE],
        Event::PagesEndEarly => &["total"],
        _ => &["cut off", "broke off", "end of file"],
    }
}

/// Only the log says which step warned. Warnings about a step's habits belong to the run, and so are left out.
fn warnings_of<'a>(step: &str, log: &'a str) -> Vec<&'a str> {
    let end_of_prefix = format!(" {step}] ");
    let warnings = log.lines().filter(|line| line.contains(" WARN ["));
    warnings.filter_map(|line| Some(line.split_once(&end_of_prefix)?.1)).collect()
}
