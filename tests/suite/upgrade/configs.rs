//! The configs and the Rust step that release 0.1.0 gave its users to copy still work.

use std::fs;
use std::path::Path;

use super::installation::{copy_folder, fixture};
use crate::support::Sandbox;

/// The test is that this compiles.
#[path = "../../fixtures/format-1/custom_step.rs"]
#[expect(dead_code, reason = "it is a program of its own, and nothing here calls its `main`")]
mod custom_step;

#[test]
fn every_example_and_template_of_the_first_release_is_still_valid() {
    let projects: Vec<_> = fs::read_dir(fixture("configs")).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert_eq!(projects.len(), 16);
    for project in projects {
        let sandbox = Sandbox::new("")
            .with_env("API_URL", "https://a.invalid/a")
            .with_env("DATABASE_URL", "postgres://a.invalid/a")
            .with_env("SHOP_PASSWORD", "invented")
            .with_env("SHOP_TOKEN", "invented")
            .with_env("TICKERS", "ANVILS,BEACON");
        copy_folder(&sandbox, &project, Path::new(""));
        let output = sandbox.etld(&["validate"]);
        assert_eq!(output.code, 0, "{}:\n{}", project.display(), output.stderr);
    }
}
