//! The shape of the source under `etl/`: its layers, no circles, and a core that knows no application.

mod source;

use std::collections::{BTreeMap, BTreeSet};

use self::source::{Reference, Source};
use crate::support::sandbox::repository;

/// From the top. Each may use only those before it; `lib.rs` and `main.rs` come after them all.
const LAYERS: [&str; 14] = [
    "base",
    "config",
    "data",
    "db",
    "formats",
    "sources",
    "load",
    "step",
    "steps",
    "ledger",
    "notify",
    "engine",
    "frontends",
    "apps",
];

fn etld() -> Source {
    let root = repository().join("etl");
    let paths = glob::glob(&format!("{}/**/*.rs", glob::Pattern::escape(root.to_str().unwrap()))).unwrap();
    let read = |path: std::path::PathBuf| {
        (path.strip_prefix(&root).unwrap().display().to_string(), std::fs::read_to_string(&path).unwrap())
    };
    let files: Vec<(String, String)> = paths.map(Result::unwrap).map(read).collect();
    Source::new(files.iter().map(|(name, text)| (name.as_str(), text.as_str())))
}

/// The place of a file's top folder in `LAYERS`. Any other file comes last.
fn layer(file: &str) -> usize {
    LAYERS.iter().position(|folder| file.starts_with(&format!("{folder}/"))).unwrap_or(LAYERS.len())
}

/// The references that pass through a file which `is_forbidden` to the one that they are written in.
fn forbidden_uses(source: &Source, is_forbidden: impl Fn(&str, &str) -> bool) -> BTreeSet<String> {
    let describe = |Reference { from, path, trail }| {
        trail.iter().find(|to| is_forbidden(from, to)).map(|to| format!("{from} uses {path}, of {to}"))
    };
    source.references().filter_map(describe).collect()
}

fn uses_of_later_layers(source: &Source) -> BTreeSet<String> {
    forbidden_uses(source, |from, to| layer(to) > layer(from))
}

#[track_caller]
fn assert_none(violations: impl IntoIterator<Item = String>) {
    let violations: Vec<String> = violations.into_iter().collect();
    assert!(violations.is_empty(), "\n{}\n", violations.join("\n"));
}

#[test]
fn each_folder_uses_only_those_above_it() {
    assert_none(uses_of_later_layers(&etld()));
}

#[test]
fn every_file_is_in_one_of_the_layers() {
    let outside: Vec<String> = etld().0.into_keys().filter(|file| layer(file) == LAYERS.len()).collect();
    assert_eq!(outside, ["lib.rs", "main.rs"]);
}

/// A file may use what the `mod.rs` of its own folder, or of a folder around that, defines.
#[test]
fn no_files_use_each_other_in_a_circle() {
    assert_none(
        etld().circles().iter().map(|(files, uses)| format!("{files:?} is a circle:\n  {}", uses.join("\n  "))),
    );
}

#[test]
fn only_apps_and_lib_name_an_application() {
    let names_one = |token: &str| {
        let of_sqlite = ["journal_mode", "journal_size_limit", "safe journal", "\"-journal\""];
        let text = of_sqlite.iter().fold(token.to_lowercase(), |text, phrase| text.replace(phrase, ""));
        // A chart has bars too, so that word counts only as a kind's name in a string, or in a type's name.
        ["journal", "equities", "yahoo", "alpaca", "\"bars\"", "\"bars\\\"", "`bars`"]
            .iter()
            .any(|name| text.contains(name))
            || token.starts_with("Bars")
    };
    let source = etld();
    let core = source.0.iter().filter(|(name, _)| !name.starts_with("apps/") && *name != "lib.rs");
    assert_none(core.flat_map(|(name, file)| {
        file.tokens.iter().filter(|token| names_one(token)).map(move |token| format!("{name} has {token}"))
    }));
}

#[test]
fn the_applications_do_not_use_each_other() {
    let application = |file: &str| Some(file.strip_prefix("apps/")?.split_once('/')?.0.to_owned());
    let is_another = |from: &str, to: &str| application(from).zip(application(to)).is_some_and(|(from, to)| from != to);
    assert_none(forbidden_uses(&etld(), is_another));
}

#[test]
fn no_type_name_is_defined_twice() {
    let source = etld();
    let mut definitions: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for (path, file) in &source.0 {
        for name in file.types.iter().filter(|name| *name != "Result") {
            definitions.entry(name).or_default().push(path);
        }
    }
    let repeated = definitions.iter().filter(|(_, files)| files.len() > 1);
    assert_none(repeated.map(|(name, files)| format!("{name} is defined in {}", files.join(" and "))));
}

#[test]
fn the_checker_finds_a_planted_use_of_a_later_layer_and_a_planted_circle() {
    let source = Source::new([
        ("lib.rs", "mod base; mod db;"),
        ("base/mod.rs", "mod clock;"),
        ("base/clock.rs", "use crate::{db::{self as storage}}; fn now() { format!(\"{}\", storage::open()); }"),
        ("db/mod.rs", "mod a; mod b; mod c; pub use a::A as Renamed; pub fn open() { c::run() }"),
        ("db/a.rs", "use super::b; pub struct A(b::B);"),
        ("db/b.rs", "pub struct B(Box<crate::db::Renamed>);"),
        ("db/c.rs", "pub fn run() { super::open() }"),
    ]);
    assert_eq!(Vec::from_iter(uses_of_later_layers(&source)), ["base/clock.rs uses storage::open, of db/mod.rs"]);
    assert_eq!(Vec::from_iter(source.circles().into_keys()), [["db/a.rs", "db/b.rs"]]);
    assert_eq!(source.0["db/a.rs"].types, ["A"]);
}
