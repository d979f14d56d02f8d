//! What the manual shows works, and what it points to is there.

use std::fs;
use std::path::{Path, PathBuf};

use regex_lite::Regex;

use crate::support::Sandbox;
use crate::support::config::{command, daily};
use crate::support::sandbox::repository;

fn pages() -> impl Iterator<Item = (PathBuf, String)> {
    let find = |pattern| glob::glob(&format!("{}/{pattern}", repository().display())).unwrap();
    ["*.md", "docs/*.md"].into_iter().flat_map(find).map(Result::unwrap).map(|path| (path.clone(), read(&path)))
}

fn read(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

/// The first group of each match.
fn matches(pattern: &str, text: &str) -> Vec<String> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found[1].to_owned()).collect()
}

fn prose(page: &str) -> String {
    page.split("```").step_by(2).collect()
}

#[test]
fn every_config_example_is_valid() {
    let (check, mut seen) = (crate::schema::checker(), 0);
    for (path, page) in pages() {
        for example in matches("(?s)```toml\n(.*?)```", &page) {
            // An example may leave out the pipeline around its steps, or the steps.
            let config = match (example.contains("[[pipeline]]"), example.contains("[[pipeline.step]]")) {
                (true, true) => example,
                (true, false) => example + &command("a", "true"),
                (false, true) => example.replacen("[[pipeline.step]]", &daily("[[pipeline.step]]"), 1),
                (false, false) => example + &daily(&command("a", "true")),
            };
            let mut sandbox = Sandbox::new(&config);
            for name in matches(r"env\.(\w+)", &config) {
                let scheme = if name.contains("DATABASE") || name.contains("LEDGER") { "postgres" } else { "https" };
                let value = if name.ends_with("URL") { format!("{scheme}://a.invalid/a") } else { "invented".into() };
                sandbox = sandbox.with_env(&name, value);
            }
            let output = sandbox.etld(&["validate"]);
            assert_eq!(output.code, 0, "{}:\n{config}\n{}", path.display(), output.stderr);
            assert_eq!(check(&config), Ok(()), "{}", path.display());
            seen += 1;
        }
    }
    assert!(seen >= 10, "{seen}");
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &String| {
        heading.to_lowercase().replace(|c: char| !c.is_alphanumeric() && !" -_".contains(c), "").replace(' ', "-")
    };
    let mut seen = 0;
    for (path, page) in pages() {
        for link in matches(r#"(?:\]\(|src=")([^)"]+)"#, &prose(&page)).iter().filter(|link| !link.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            assert!(target.exists(), "{}: {link}", path.display());
            if !heading.is_empty() {
                let headings = matches("(?m)^#+ (.*)", &prose(&read(&target)));
                assert!(headings.iter().map(anchor).any(|anchor| anchor == heading), "{}: {link}", path.display());
            }
            seen += 1;
        }
    }
    assert!(seen >= 30, "{seen}");
}

#[test]
fn every_test_that_a_guarantee_names_exists() {
    let last_cells = matches(r"(?m)\| ([^|]*) \|$", &read(&repository().join("docs/guarantees.md")));
    let tests = matches("`([^`]+)`", &last_cells.concat());
    assert!(tests.len() >= 20, "{tests:?}");
    for test in tests {
        let file_of = |module: &str| repository().join(format!("tests/suite/{}.rs", module.replace("::", "/")));
        let is_function = |(module, function)| read(&file_of(module)).contains(&format!("fn {function}("));
        assert!(file_of(&test).exists() || test.rsplit_once("::").is_some_and(is_function), "{test}");
    }
}
