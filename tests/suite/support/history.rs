//! The shape of `history --json` and `run --json`.

use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
pub struct Run {
    pub id: i64,
    pub pipeline: String,
    pub slot: Option<String>,
    pub run_date: String,
    pub status: String,
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Step {
    pub name: String,
    pub status: String,
    pub attempts: u32,
    pub rows: Option<u64>,
    pub message: Option<String>,
}

impl Run {
    #[track_caller]
    pub fn step(&self, name: &str) -> &Step {
        let step = self.steps.iter().find(|step| step.name == name);
        step.unwrap_or_else(|| panic!("no step {name} in {self:#?}"))
    }

    /// Each step's status, in order.
    pub fn statuses(&self) -> Vec<&str> {
        self.steps.iter().map(|step| &*step.status).collect()
    }

    /// Whether it started and has ended, which a missed slot never did.
    pub fn has_ended(&self) -> bool {
        !matches!(&*self.status, "running" | "missed")
    }
}

impl Step {
    pub fn message(&self) -> &str {
        self.message.as_deref().unwrap_or_default()
    }
}
