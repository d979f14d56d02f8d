//! Pieces of `etld.toml`, for tests that are not about how a config is written.

/// A pipeline `daily` with the default schedule, 00:05 UTC. `rest` holds further keys, then steps.
pub fn daily(rest: &str) -> String {
    format!("[[pipeline]]\nname = \"daily\"\n{rest}\n")
}

/// A `command` step. Further keys may be appended.
pub fn command(name: &str, script: &str) -> String {
    format!("[[pipeline.step]]\nname = \"{name}\"\nkind = \"command\"\nrun = '''{script} '''\n")
}
