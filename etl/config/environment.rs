//! Reads the variables that etld takes its settings from.

/// A variable's value. An empty one counts as unset, as that is what Compose passes for a blank line.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}
