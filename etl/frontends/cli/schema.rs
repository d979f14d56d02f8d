//! `etld schema`: a JSON Schema of `etld.toml`, with which an editor completes and checks keys.
//!
//! It knows keys and their types; how they combine is for `etld validate` to judge.
//! `tests/suite/schema.rs` compares its keys and choices with those that the config's readers ask for.

use serde_json::{Value, json};

use crate::config::ConfigTable;
use crate::data::cell::Type;
use crate::data::types::DateOrder;
use crate::formats::Syntax;
use crate::step::Registry;

/// A name, the shape of its value, and what it means.
type Key = (&'static str, Value, &'static str);

pub(super) fn of(registry: &Registry) -> Value {
    let keys = vec![
        ("data_dir", text(), "Folder for the databases and your own files. Default: data"),
        ("database", text(), "Your data: sqlite:PATH or postgres://…. Default: <data_dir>/etl.db"),
        ("ledger", text(), "etld's record of runs and messages. Default: <data_dir>/ledger.db"),
        ("daemon", daemon(), "How the daemon stops, restarts and keeps house"),
        ("telegram", telegram(), "The bot. Its token and chat come from the environment"),
        ("journal", table("journal", &[], vec![timezone()]), "Switches the health journal on"),
        ("pipeline", array(pipeline(registry)), "Steps that run on a schedule"),
    ];
    let mut schema = table("etld.toml", &[], keys);
    // Editors' TOML support has the best chance with this draft.
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema
}

fn daemon() -> Value {
    let keys = vec![
        ("stop_grace", duration(), "Time from SIGTERM to exit. Default: 8s"),
        ("restart_delay", duration(), "Wait after a crash of the daemon. Default: 10s"),
        ("watchdog", duration(), "A daemon that is silent this long is restarted. Default: 2m"),
        ("heartbeat_url", text(), "Pinged every minute while etld is healthy"),
        ("metrics", text(), "Serve Prometheus metrics at this address, such as 0.0.0.0:9464"),
        ("log_file", text(), "Also log to this file, relative to data_dir"),
        ("keep_runs", count(), "Runs kept in each pipeline's history. Default: 1000"),
        ("keep_output", count(), "Runs per pipeline whose step output is kept. Default: 30"),
    ];
    table("daemon", &[], keys)
}

fn telegram() -> Value {
    let keys = vec![
        ("commands", flag(), "Take commands from the chat. Default: false"),
        ("allowed_users", list(json!({"type": "integer"})), "The ids of the users who are heard in a group chat"),
        ("rotate_client", duration(), "How often the HTTP client is rebuilt. Default: 12h"),
    ];
    table("telegram", &[], keys)
}

fn pipeline(registry: &Registry) -> Value {
    let steps: Vec<Value> = registry.names().map(step).collect();
    let keys = vec![
        name(),
        ("schedule", text(), "crontab's five fields, six with seconds first, @daily, or manual. Default: 5 0 * * *"),
        timezone(),
        ("catch_up", choice(["latest", "all", "none"]), "Which slots run after downtime. Default: latest"),
        ("run_on_first_start", flag(), "Also run once when a daemon first sees this pipeline"),
        ("notify", choice(["always", "failures", "digest"]), "Default: always, or digest if it fires more than daily"),
        ("parallel", count(), "How many steps may run at once. Default: 1"),
        ("heartbeat_url", text(), "Pinged at each run's start and end"),
        ("step", array(json!({"oneOf": steps})), "The steps, in order"),
    ];
    table("pipeline", &["name", "step"], keys)
}

fn step(kind: &'static str) -> Value {
    let mut keys = vec![
        name(),
        ("kind", json!({"const": kind}), "What the step does"),
        ("needs", list(text()), "Earlier steps that must end first. Default: the step above"),
        ("timeout", duration(), "For each attempt. Default: 1h"),
        ("retries", count(), "Further attempts. Default: 0 for command, 3 for most other kinds"),
        ("retry_delay", duration(), "The first wait between attempts, which then doubles"),
        ("on_no_data", choice(["continue", "stop", "abort"]), "Default: continue"),
        ("on_failure", choice(["abort", "continue"]), "Whether what needs this step is skipped. Default: abort"),
    ];
    let (required, own): (&[&str], _) = match kind {
        "bars" => (&["symbols"], bars()),
        "check" => (&[], [sql(), check()].concat()),
        "command" => (&["run"], command()),
        "load" => (&["from", "into"], [load(), format(), source()].concat()),
        "report" => (&[], [sql(), report()].concat()),
        "sql" => (&[], sql()),
        _ => (&[], Vec::new()),
    };
    let is_custom = own.is_empty();
    keys.extend(own);
    let mut step = table(kind, &[&["name", "kind"], required].concat(), keys);
    step["additionalProperties"] = is_custom.into();
    step
}

fn command() -> Vec<Key> {
    vec![
        ("run", list(text()), "A string runs in bash; an array is executed directly. Exit code 99 means no data"),
        ("env", json!({"type": "object"}), "More variables"),
        ("dir", text(), "The working folder. Default: the config file's"),
        ("produces", text(), "A file that must be new and not empty afterwards"),
    ]
}

fn sql() -> Vec<Key> {
    vec![("sql", text(), "SQL, which may use :run_date and the like"), ("file", text(), "A file with the SQL")]
}

fn check() -> Vec<Key> {
    let fresh = vec![
        ("column", text(), "A column of dates or times"),
        ("within", duration(), "How old its newest value may be"),
        ("weekdays", flag(), "Saturdays and Sundays do not count"),
    ];
    vec![
        ("table", text(), "The table to check, in place of SQL"),
        ("min_rows", count(), "The fewest rows that it may have"),
        ("max_rows", count(), "The most rows that it may have"),
        ("never_shrinks", flag(), "It may not have fewer rows than at the last run"),
        ("fresh", table("fresh", &["column", "within"], fresh), "Its newest row must be recent"),
        ("warn", flag(), "A violation is a warning, and the run goes on"),
    ]
}

fn report() -> Vec<Key> {
    vec![
        ("title", text(), "Default: the step's name"),
        ("chart", choice(["line", "bar"]), "Sends a picture"),
        ("attach", flag(), "Sends every row as a CSV file"),
        ("table", flag(), "Shows the first 30 rows. Default: true, unless there is a chart"),
    ]
}

fn bars() -> Vec<Key> {
    vec![
        ("symbols", words(), "Tickers, such as AAPL, PETR4.SA"),
        ("provider", choice(["yahoo", "alpaca"]), "Default: yahoo"),
        ("into", text(), "The table. Default: bars"),
        ("start", text(), "The date from which history is fetched. Default: two years back"),
        rate(),
        ("base_url", text(), "Default: the provider's"),
        ("user_agent", text(), "Yahoo only"),
        ("feed", text(), "Alpaca only. Default: sip"),
    ]
}

fn load() -> Vec<Key> {
    vec![
        ("from", text(), "A file, a pattern, a URL or another database"),
        ("into", text(), "The table. It is made if it is missing"),
        ("key", list(text()), "The columns that identify a row"),
        ("mode", choice(["append", "upsert", "replace"]), "Default: upsert with a key, else append"),
        ("columns", map(choice(Type::NAMES.map(|(name, _)| name))), "Types of columns. Default: inferred"),
        ("rename", map(text()), "New names of columns"),
        ("select", list(text()), "The columns to load. Default: all"),
        ("max_rejects", count(), "How many bad rows to set aside before the load fails. Default: 0"),
        ("nulls", list(text()), "Words that mean no value"),
        ("decimal", choice([".", ","]), "The decimal mark. Default: from the values"),
        ("date_order", choice(DateOrder::NAMES.map(|(name, _)| name)), "Default: from the values"),
        ("timezone", text(), "The zone of times that have no offset"),
    ]
}

fn format() -> Vec<Key> {
    vec![
        ("format", choice(Syntax::NAMES.map(|(name, _)| name)), "Default: from the file"),
        ("records", text(), "JSON: the dotted path to the array"),
        ("sheet", text(), "xlsx: the sheet's name"),
        ("member", text(), "zip: a name or pattern that matches one file"),
        ("encoding", text(), "Such as windows-1252. Default: UTF-8"),
        ("delimiter", text(), "CSV: one character. Default: from the file"),
        ("header_line", count(), "CSV and xlsx: the line number of the header"),
        ("names", list(text()), "The column names of a file with no header"),
    ]
}

fn source() -> Vec<Key> {
    let cursor = vec![
        ("column", text(), "The column whose highest value is remembered"),
        ("start", json!({"type": ["string", "number"]}), "The value to begin at"),
        ("look_back", json!({"anyOf": [duration(), count()]}), "How far back to ask again, for late changes"),
    ];
    let auth = vec![
        ("bearer", text(), "A token"),
        ("user", text(), "For HTTP Basic"),
        ("password", text(), "For HTTP Basic"),
        ("token_url", text(), "For OAuth2's client credentials"),
        ("client_id", text(), "For OAuth2"),
        ("client_secret", text(), "For OAuth2"),
        ("scope", text(), "For OAuth2; optional"),
        ("audience", text(), "For OAuth2; optional"),
    ];
    let paginate = vec![
        ("page", text(), "The parameter that takes a page's number"),
        ("offset", text(), "The parameter that takes the number of records so far"),
        ("start", count(), "The first page or offset"),
        ("next", text(), "The path of the next page's URL in a reply"),
        ("cursor", text(), "The path of the next page's token in a reply"),
        ("after", text(), "The column whose last value asks for the next page"),
        ("param", text(), "The parameter that takes the value of cursor or after"),
    ];
    let paginate = json!({"anyOf": [table("paginate", &[], paginate), {"const": "link"}, {"const": false}]});
    vec![
        ("settle", duration(), "Files: how long one must be unchanged before it is read. Default: 1s"),
        ("query", text(), "A database: the SELECT whose rows are loaded"),
        ("cursor", table("cursor", &["column", "start"], cursor), "Loads only what is new"),
        ("method", choice(["GET", "POST"]), "Default: POST with a body, else GET"),
        ("body", json!({}), "A table is sent as JSON, and a string as a form"),
        ("headers", map(text()), "Headers of each request"),
        ("auth", table("auth", &[], auth), "How to sign in"),
        ("paginate", paginate, "How to ask for the next page"),
        ("each", words(), "One request for each of these, as {{ item }}"),
        ("each_column", text(), "A column that gets each row's item"),
        rate(),
        ("read_timeout", duration(), "How long the server may be silent. Default: 60s"),
    ]
}

fn name() -> Key {
    ("name", text(), "Letters, digits, _, - and .")
}

fn timezone() -> Key {
    ("timezone", text(), "An IANA name, such as America/Sao_Paulo. Default: UTC")
}

fn rate() -> Key {
    ("rate", text(), "A cap on requests, such as 5/s or 100/10m")
}

fn table(title: &str, required: &[&str], keys: Vec<Key>) -> Value {
    let describe = |(name, mut shape, meaning): Key| {
        shape["description"] = meaning.into();
        (name.to_owned(), shape)
    };
    let properties: ConfigTable = keys.into_iter().map(describe).collect();
    json!({"title": title, "type": "object", "required": required, "additionalProperties": false, "properties": properties})
}

fn text() -> Value {
    json!({"type": "string"})
}

fn flag() -> Value {
    json!({"type": "boolean"})
}

fn count() -> Value {
    json!({"type": "integer", "minimum": 0})
}

fn duration() -> Value {
    json!({"type": "string", "pattern": "[0-9] *[A-Za-zµ]", "examples": ["30s", "5m", "1h 30m"]})
}

fn choice<const N: usize>(choices: [&str; N]) -> Value {
    json!({"enum": choices.as_slice()})
}

fn array(item: Value) -> Value {
    json!({"type": "array", "items": item})
}

/// One value, or an array of them.
fn list(item: Value) -> Value {
    json!({"anyOf": [item, array(item.clone())]})
}

fn words() -> Value {
    json!({"type": ["string", "array"]})
}

fn map(value: Value) -> Value {
    json!({"type": "object", "additionalProperties": value})
}
