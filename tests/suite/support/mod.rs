//! What the tests share: a sandbox for the binary, and fakes for the services it calls.

#[macro_use]
pub mod database;
#[macro_use]
pub mod daemon;
#[macro_use]
pub mod source;
pub mod channels;
pub mod config;
pub mod disk;
pub mod history;
pub mod http;
pub mod process;
pub mod sandbox;
pub mod telegram;

use std::time::{Duration, Instant};

pub use database::Backend;
pub use sandbox::Sandbox;

/// Generous, because only a failing test waits this long and the machine may be busy.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Polls until `probe` gives a value, or gives `None` once `patience` has run out.
pub fn poll<T>(patience: Duration, mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let started = Instant::now();
    loop {
        let found = probe();
        if found.is_some() || started.elapsed() > patience {
            return found;
        }
        // Quick at first, then gentle: a probe may start a process.
        let pause = started.elapsed() / 10;
        std::thread::sleep(pause.clamp(Duration::from_millis(5), Duration::from_millis(250)));
    }
}

/// Waits for `probe` to give a value, and fails the test with `what` at the deadline.
#[track_caller]
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    match poll(PATIENCE, probe) {
        Some(found) => found,
        None => panic!("waited {PATIENCE:?} in vain for {what}"),
    }
}

/// Waits for `condition` to hold, and fails the test with `what` at the deadline.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{}", tail(text));
}

#[track_caller]
pub fn assert_lacks(text: &str, part: &str) {
    assert!(!text.contains(part), "{part:?} is in:\n{}", tail(text));
}

/// As much of the end of `text` as is worth printing with a failure.
pub fn tail(text: &str) -> &str {
    &text[text.floor_char_boundary(text.len().saturating_sub(8_000))..]
}
