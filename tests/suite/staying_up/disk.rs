//! A full disk fails what does not fit, and leaves the ledger its room.

use std::process::Command;

use super::{count_messages, pipeline, wait_for_health};
use crate::support::config::{daily, sql, step};
use crate::support::daemon::{start_at, travel};
use crate::support::disk::Mounted;
use crate::support::{Sandbox, assert_contains};

fn mount_data(sandbox: &Sandbox, megabytes: u32) -> Mounted {
    let size = format!("size={megabytes}m");
    Mounted::by(Command::new("mount").args(["-t", "tmpfs", "-o", &size, "tmpfs"]), sandbox.path("data"))
}

#[test]
#[ignore = "needs root"]
fn a_load_whose_checkpoint_would_fill_the_disk_fails_and_gives_the_room_back() {
    let load = daily(&step("load", "load", "from = 'big.csv'\ninto = 't'\nsettle = '0s'"));
    let sandbox = Sandbox::new(&(load + &pipeline("other", "true")));
    sandbox.write("big.csv", "n,text\n".to_owned() + &format!("1,{}\n", "x".repeat(1000)).repeat(13_000));
    let _disk = mount_data(&sandbox, 22);
    let daemon = start_at(&sandbox, "2030-01-01T12:00:00Z");
    travel(&sandbox, &daemon, "2030-01-02T00:05:00Z");
    assert_contains(&sandbox.telegram.wait_for_message("daily failed").text, "the disk is full: committing this needs");
    sandbox.write("big.csv", "n,text\n1,x\n");
    travel(&sandbox, &daemon, "2030-01-03T00:05:00Z");
    assert!(sandbox.wait_for_runs(4)[2..].iter().all(|run| run.status == "ok"));
    assert_eq!(count_messages(&sandbox, "cannot write"), 0);
    wait_for_health(&sandbox, 0, "healthy");
}

#[test]
#[ignore = "needs root"]
fn a_command_that_fills_the_disk_is_alerted_and_pipelines_go_on_running() {
    let fill = pipeline("fill", "seq 5000; cat /dev/zero >> data/filler");
    let sandbox = Sandbox::new(&(fill + &pipeline("other", "true")));
    let _disk = mount_data(&sandbox, 12);
    let daemon = start_at(&sandbox, "2030-01-01T12:00:00Z");
    for (day, runs) in [(2, 2), (3, 4)] {
        travel(&sandbox, &daemon, &format!("2030-01-0{day}T00:05:00Z"));
        sandbox.wait_for_runs(runs);
    }
    sandbox.telegram.wait_for_message("etld's disk is full");
    wait_for_health(&sandbox, 1, "the disk is full");
    assert!(sandbox.history().iter().all(|run| (run.status == "ok") == (run.pipeline == "other")));

    std::fs::remove_file(sandbox.path("data/filler")).unwrap();
    travel(&sandbox, &daemon, "2030-01-03T00:06:00Z");
    sandbox.telegram.wait_for_message("disk has room again");
    wait_for_health(&sandbox, 0, "healthy");
    assert_eq!(count_messages(&sandbox, "etld's disk is full"), 1);
}

#[test]
#[ignore = "needs root"]
fn an_attachment_that_does_not_fit_is_named_and_does_not_hold_the_run() {
    let rows = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 3000) SELECT hex(zeroblob(500)) AS x FROM n";
    let sandbox = Sandbox::new(&daily(&(sql("big", "report", rows) + "attach = true\ntable = false")));
    let _disk = mount_data(&sandbox, 2);
    sandbox.etld(&["run"]).expect_code(0).expect_stdout("is not sent, as it could not be stored");
    assert_eq!(count_messages(&sandbox, "its ledger"), 0);
}
