//! What the test suite can make go wrong. Without the `faults` feature all of it does nothing.

use std::io::Write;

use chrono::TimeDelta;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

fn test_variable(name: &str) -> Option<String> {
    if cfg!(feature = "faults") { std::env::var(name).ok() } else { None }
}

/// `ETLD_TEST_CLOCK` names a file that holds seconds to add to the wall clock.
pub fn clock_offset() -> TimeDelta {
    let seconds =
        test_variable("ETLD_TEST_CLOCK").and_then(|path| std::fs::read_to_string(path).ok()?.trim().parse().ok());
    TimeDelta::seconds(seconds.unwrap_or(0))
}

/// With `ETLD_TEST_CRASH=N:FILE`, the process that passes the Nth crash point is killed there.
/// FILE gets a line for each point passed, by any process.
pub fn crash_point(name: &str) {
    let Some(setting) = test_variable("ETLD_TEST_CRASH") else { return };
    let (crash_at, path) = setting.split_once(':').expect("ETLD_TEST_CRASH is N:FILE");
    let mut file = std::fs::File::options().create(true).append(true).open(path).expect("a writable FILE");
    file.lock().and_then(|()| writeln!(file, "{name}")).expect("a writable FILE");
    let passed = std::fs::read_to_string(path).expect("a readable FILE").lines().count();
    if crash_at.parse() == Ok(passed) {
        let _ = kill(Pid::this(), Signal::SIGKILL);
    }
}

/// With `ETLD_TEST_PANIC=NAME:FILE`, the task of that name panics once after FILE is made.
pub fn panic_point(name: &str) {
    if let Some(setting) = test_variable("ETLD_TEST_PANIC")
        && let Some((task, path)) = setting.split_once(':')
        && task == name
        && std::fs::remove_file(path).is_ok()
    {
        panic!("a test asked for this");
    }
}
