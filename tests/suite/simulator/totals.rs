//! Counts what the histories did, so that a set which proves little fails too.

use std::collections::BTreeSet;
use std::fmt;

use super::driver::Intervention;
use super::model::Warning;
use super::setup::Setup;
use super::source::Event;

const DISAGREEMENTS_IN_FULL: usize = 5;

/// A run is that of one step on one day.
#[derive(Default)]
pub struct Totals {
    pub histories: usize,
    pub runs: usize,
    pub runs_that_changed_rows: usize,
    pub expected_failures: usize,
    pub expected_warnings: usize,
    /// The names of set-ups' features, events, interventions and warnings.
    pub occurred: BTreeSet<String>,
    pub disagreements: Vec<Disagreement>,
}

/// The first day on which etld and the model differ. It ends its history.
pub struct Disagreement {
    pub seed: u64,
    pub problems: Vec<String>,
    /// The set-up, and each day so far.
    pub story: String,
}

impl Totals {
    pub fn assert_no_disagreement(&self) {
        let mut disagreements: Vec<_> = self.disagreements.iter().collect();
        disagreements.sort_by_key(|disagreement| disagreement.seed);
        for (index, Disagreement { seed, problems, story }) in disagreements.iter().enumerate() {
            if index < DISAGREEMENTS_IN_FULL {
                println!("\nETLD_TEST_SEED={seed}\n{story}  {}\n", problems.join("\n  "));
            } else {
                println!("ETLD_TEST_SEED={seed}: {}", problems[0]);
            }
        }
        let (count, histories) = (disagreements.len(), self.histories);
        assert!(count == 0, "etld and the model disagree in {count} of {histories} histories");
    }

    pub fn assert_most_runs_changed_rows(&self) {
        assert!(
            self.runs_that_changed_rows * 100 >= self.runs * 60,
            "too few runs ended well and changed rows: {self}"
        );
    }

    pub fn assert_everything_occurred(&self) {
        let missing = self.never_occurred();
        assert!(missing.is_empty(), "no history had {missing:?}");
    }

    fn never_occurred(&self) -> Vec<String> {
        let mut wanted: BTreeSet<String> = Setup::all_features().collect();
        wanted.extend(Event::CHANGES.iter().chain(&Event::MISHAPS).map(|event| format!("{event:?}")));
        wanted.extend(Intervention::ALL.map(|intervention| format!("{intervention:?}")));
        wanted.extend(Warning::ALL.map(|(warning, _)| format!("warning {warning:?}")));
        wanted.difference(&self.occurred).cloned().collect()
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { histories, runs, runs_that_changed_rows, expected_failures, expected_warnings, .. } = self;
        write!(
            formatter,
            "{histories} histories, {runs} runs, {runs_that_changed_rows} that ended well and changed rows, \
             {expected_failures} expected failures, {expected_warnings} expected warnings, {} disagreements; \
             never occurred: {:?}",
            self.disagreements.len(),
            self.never_occurred()
        )
    }
}
