//! A log that is not read loses lines and stops nothing. One that is read slowly loses none.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use super::pipeline;
use crate::support::config::{command, daily};
use crate::support::process::{Signal, send};
use crate::support::{Sandbox, wait_for};

const LINES: usize = 20_000;

fn chatty(settings: &str) -> Sandbox {
    let step = command("a", &format!("seq -f 'line %.0f' {LINES}"));
    Sandbox::new(&format!("{settings}\n{}", daily(&format!("run_on_first_start = true\n{step}"))))
}

fn start_with_piped_log(sandbox: &Sandbox, command: &str) -> Child {
    sandbox.command(&[], &[command]).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap()
}

#[test]
fn a_log_that_nobody_reads_holds_up_no_run_no_restart_and_no_stop() {
    let sandbox = chatty("[daemon]\nrestart_delay = '0s'");
    let mut supervisor = start_with_piped_log(&sandbox, "daemon");
    let pid = supervisor.id() as i32;
    sandbox.telegram.wait_for_message("daily ok");

    let daemon = sandbox.processes().into_iter().find(|entry| entry.parent == pid).unwrap();
    send(daemon.pid, Signal::SIGKILL);
    sandbox.telegram.wait_for_message("restarted");

    send(pid, Signal::SIGTERM);
    assert!(wait_for("the stop", || supervisor.try_wait().unwrap()).success());
    supervisor.wait().unwrap();
}

#[test]
fn the_lines_that_a_stuck_log_lost_are_counted_when_it_is_read_again() {
    let sandbox = chatty("");
    let mut supervisor = start_with_piped_log(&sandbox, "daemon");
    sandbox.telegram.wait_for_message("daily ok");
    let mut log = BufReader::new(supervisor.stderr.take().unwrap()).lines().map(Result::unwrap);
    let mut kept = 0;
    let gap = log
        .by_ref()
        .inspect(|line| kept += usize::from(line.contains("] line ")))
        .find(|line| line.contains("dropped") || line.contains("daily ok"));
    let dropped: usize =
        gap.unwrap().split("dropped ").nth(1).unwrap().split(' ').next().unwrap().replace(',', "").parse().unwrap();
    assert!((LINES..LINES + 20).contains(&(kept + dropped)), "{kept} kept, {dropped} dropped");

    send(supervisor.id() as i32, Signal::SIGTERM);
    assert!(log.last().unwrap().ends_with("INFO stopped"));
    supervisor.wait().unwrap();
}

#[test]
fn a_slow_reader_gets_every_line_in_order() {
    let sandbox = Sandbox::new(&pipeline("daily", &format!("seq -f 'line %.0f' {LINES}")));
    let mut run = start_with_piped_log(&sandbox, "run");
    let mut numbers = Vec::new();
    for line in BufReader::new(run.stderr.take().unwrap()).lines().map(Result::unwrap) {
        numbers.extend(line.split_once("] line ").map(|(_, number)| number.parse::<usize>().unwrap()));
        // This is the slowness under test, and no wait for anything.
        std::thread::sleep(std::time::Duration::from_micros(50));
    }
    assert!(run.wait().unwrap().success());
    assert!(numbers.into_iter().eq(1..=LINES));
}

#[test]
fn a_stuck_log_file_stops_nothing_and_costs_the_console_no_line() {
    let sandbox = chatty("[daemon]\nlog_file = 'stuck'");
    sandbox.write("data/.keep", "");
    nix::unistd::mkfifo(&sandbox.path("data/stuck"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    let mut daemon = sandbox.start_daemon();
    sandbox.telegram.wait_for_message("daily ok");
    assert_eq!(daemon.stop().expect_code(0).stderr.matches("] line ").count(), LINES);
}
