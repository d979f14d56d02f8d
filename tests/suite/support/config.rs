//! Pieces of `etld.toml`, for tests that are not about how a config is written.

/// A pipeline `daily` with the default schedule, 00:05 UTC. `rest` holds further keys, then steps.
pub fn daily(rest: &str) -> String {
    format!("[[pipeline]]\nname = \"daily\"\n{rest}\n")
}

/// A `command` step. Further keys may be appended.
pub fn command(name: &str, script: &str) -> String {
    format!("[[pipeline.step]]\nname = \"{name}\"\nkind = \"command\"\nrun = '''{script} '''\n")
}

/// A step of any other kind, with its keys.
pub fn step(name: &str, kind: &str, keys: &str) -> String {
    format!("[[pipeline.step]]\nname = \"{name}\"\nkind = \"{kind}\"\n{keys}\n")
}

/// A step whose `sql` key is `sql`.
pub fn sql(name: &str, kind: &str, sql: &str) -> String {
    step(name, kind, &format!("sql = '''{sql} '''"))
}
