//! The JSON Schema for editors agrees with the code that reads the config.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::support::Sandbox;
use crate::support::config::{command, daily};
use crate::support::sandbox::repository;

/// A step for each way that a reader can go.
const STEPS: &str = r#"
[daemon]
[telegram]
[journal]
[channel]
tg = { type = "telegram", chat = 1 }
mail = { type = "email", url = "smtp://a.invalid", from = "a@a.invalid", to = "b@a.invalid" }
[[pipeline]]
name = "all"
step = [
  { name = "a", kind = "command", run = "true" },
  { name = "a", kind = "sql", sql = "DELETE FROM t" },
  { name = "a", kind = "report", sql = "SELECT 1" },
  { name = "a", kind = "check", table = "t", fresh = { column = "c", within = "1d" } },
  { name = "a", kind = "import_bars", from = "a" },
  { name = "a", kind = "portfolio" },
  { name = "a", kind = "sync", from = "sqlite:a.db" },
  { name = "a", kind = "export", table = "t", to = "a.csv" },
  { name = "a", kind = "bars", symbols = "A" },
  { name = "a", kind = "bars", symbols = "A", provider = "alpaca" },
  { name = "a", kind = "load", into = "t", from = "a.csv" },
  { name = "a", kind = "load", into = "t", from = "sqlite:a.db", query = "SELECT 1", cursor = { column = "c", start = 0 } },
  { name = "a", kind = "load", into = "t", from = "http://a.invalid", auth = { bearer = "b" }, paginate = { page = "p" } },
  { name = "a", kind = "load", into = "t", from = "http://a.invalid", auth = { user = "u", password = "p" }, paginate = { offset = "o" } },
  { name = "a", kind = "load", into = "t", from = "http://a.invalid", auth = { token_url = "http://a.invalid", client_id = "i", client_secret = "s" }, paginate = { after = "id", param = "p" } },
]
"#;

/// So unlike any key or choice that etld answers with all that it knows.
const NONSENSE: &str = "zzzzzzzzzzzzzzzzzzzz";

fn schema() -> Value {
    Sandbox::new("").etld(&["schema"]).expect_code(0).json()
}

/// Gives a function that says what the schema has against a config.
pub fn checker() -> impl Fn(&str) -> Result<(), String> {
    let (mut schemas, mut compiler) = (boon::Schemas::new(), boon::Compiler::new());
    compiler.add_resource("urn:etld", schema()).unwrap();
    let index = compiler.compile("urn:etld", &mut schemas).unwrap();
    move |config| {
        schemas
            .validate(&to_json(config.parse::<toml::Table>().unwrap().into()), index)
            .map_err(|error| format!("{error:#}"))
    }
}

/// As an editor does it, with a date as a string.
fn to_json(value: toml::Value) -> Value {
    match value {
        toml::Value::Datetime(moment) => moment.to_string().into(),
        toml::Value::Array(items) => items.into_iter().map(to_json).collect(),
        toml::Value::Table(table) => table.into_iter().map(|(key, value)| (key, to_json(value))).collect(),
        other => serde_json::to_value(other).unwrap(),
    }
}

/// Every object in `value`, with its JSON pointer.
fn objects<'a>(value: &'a Value, pointer: &str) -> Vec<(String, &'a Value)> {
    let below = |name: &dyn std::fmt::Display, inner| objects(inner, &format!("{pointer}/{name}"));
    match value {
        Value::Array(items) => items.iter().enumerate().flat_map(|(index, item)| below(&index, item)).collect(),
        Value::Object(table) => {
            let inner = table.iter().flat_map(|(key, item)| below(key, item));
            [(pointer.to_owned(), value)].into_iter().chain(inner).collect()
        }
        _ => Vec::new(),
    }
}

/// The properties of each of the schema's tables, by its title.
fn tables(schema: &Value) -> BTreeMap<&str, &serde_json::Map<String, Value>> {
    let objects = objects(schema, "").into_iter();
    objects.filter_map(|(_, table)| Some((table["title"].as_str()?, table["properties"].as_object()?))).collect()
}

#[test]
fn the_schema_has_exactly_the_keys_and_choices_that_the_readers_know() {
    let sandbox = Sandbox::new("").with_env("APCA_API_KEY_ID", "invented").with_env("APCA_API_SECRET_KEY", "invented");
    let known = |config: &Value, pointer: &str, key: &str| -> BTreeSet<String> {
        let mut config = config.clone();
        config.pointer_mut(pointer).unwrap()[key] = NONSENSE.into();
        sandbox.write_config(&toml::to_string(&config).unwrap());
        let error = sandbox.etld(&["validate"]).expect_code(2).stderr;
        let (_, known) = error.split_once("use one of: ").unwrap_or_else(|| panic!("{error}"));
        known.trim_end().split(", ").map(String::from).collect()
    };
    let (schema, all) = (schema(), to_json(STEPS.parse::<toml::Table>().unwrap().into()));
    let tables = tables(&schema);

    let mut asked = BTreeMap::<String, BTreeSet<String>>::new();
    let mut tried = BTreeSet::new();
    for step in all["pipeline"][0]["step"].as_array().unwrap() {
        let mut config = all.clone();
        config["pipeline"][0]["step"] = json!([step]);
        for (pointer, table) in objects(&config, "") {
            let name = pointer.rsplit('/').find(|part| *part != "0").filter(|name| !name.is_empty());
            let is_channel = pointer.starts_with("/channel/");
            let title =
                table["kind"].as_str().or(if is_channel { Some("channel") } else { name }).unwrap_or("etld.toml");
            // The keys of `[channel]` itself are names that the user chooses.
            if pointer == "/channel" || (asked.contains_key(title) && !pointer.contains("/step/") && !is_channel) {
                continue;
            }
            asked.entry(title.to_owned()).or_default().extend(known(&config, &pointer, NONSENSE));
            for (key, shape) in tables[title].iter().filter(|(key, _)| asked[title].contains(*key)) {
                if let Some(choices) = shape.get("enum").filter(|_| tried.insert((title.to_owned(), key))) {
                    assert_eq!(
                        known(&config, &pointer, key),
                        serde_json::from_value(choices.clone()).unwrap(),
                        "{key}"
                    );
                }
            }
        }
        assert!(known(&config, "/pipeline/0/step/0", "kind").iter().all(|kind| tables.contains_key(&**kind)));
    }
    let offered = tables.iter().map(|(title, keys)| (title.to_string(), keys.keys().cloned().collect()));
    assert_eq!(asked, offered.collect());
}

#[test]
fn the_schema_gives_the_defaults() {
    let schema = schema();
    let tables = tables(&schema);
    assert_eq!(tables["daemon"]["stop_grace"]["default"], "8s");
    assert_eq!(tables["pipeline"]["schedule"]["default"], "5 0 * * *");
    assert_eq!(tables["load"]["max_rejects"]["default"], 0);
}

#[test]
fn the_examples_and_templates_satisfy_the_schema_and_mistakes_do_not() {
    let (check, sandbox) = (checker(), Sandbox::new(""));
    check(STEPS).unwrap();
    check(&std::fs::read_to_string(repository().join("examples/demo/etld.toml")).unwrap()).unwrap();
    for template in ["script", "api", "sync", "backup", "demo", "equities", "journal"] {
        sandbox.etld(&["init", template, "--template", template]).expect_code(0);
        check(&sandbox.read(&format!("{template}/etld.toml"))).unwrap();
    }
    for mistake in ["retrys = 1", "retries = '1'", "timeout = '30'", "on_failure = 'go'", "into = 't'"] {
        assert!(check(&daily(&(command("a", "true") + mistake))).is_err(), "{mistake}");
    }
}

#[test]
fn a_kind_of_your_own_is_in_the_schema_with_any_keys() {
    let schema: Value = Sandbox::new("").with_faulty_steps().etld(&["schema"]).json();
    assert!(objects(&schema, "").iter().any(|(_, table)| table["additionalProperties"] == true));
}
