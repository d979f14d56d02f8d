//! Prometheus metrics, and that there is no port without them.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::support::config::{command, daily};
use crate::support::daemon::{start_at, travel};
use crate::support::telegram::Failure;
use crate::support::{Sandbox, assert_contains};

fn listening_sockets(sandbox: &Sandbox) -> usize {
    let tables =
        ["tcp", "tcp6"].map(|table| std::fs::read_to_string(format!("/proc/net/{table}")).unwrap_or_default()).concat();
    let rows = tables.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let listening: Vec<String> = rows.filter(|row| row[3] == "0A").map(|row| format!("socket:[{}]", row[9])).collect();
    let descriptors = sandbox
        .processes()
        .into_iter()
        .flat_map(|entry| std::fs::read_dir(format!("/proc/{}/fd", entry.pid)).unwrap().flatten());
    descriptors
        .filter_map(|link| std::fs::read_link(link.path()).ok())
        .filter(|target| listening.contains(&target.display().to_string()))
        .count()
}

on_both_databases! {
    fn a_port_opens_only_when_metrics_are_asked_for_and_they_follow_the_ledger(backend) {
        let steps = daily(&command("a", "echo ::rows 12"));
        let sandbox = Sandbox::on(backend, &steps);
        sandbox.telegram.begin_outage(Failure::BadGateway);
        let daemon = start_at(&sandbox, "2030-01-01T12:00:00Z");
        travel(&sandbox, &daemon, "2030-01-02T00:05:00Z");
        sandbox.wait_for_runs(1);
        assert_eq!(listening_sockets(&sandbox), 0);

        sandbox.write_config(&format!("[daemon]\nmetrics = '127.0.0.1:0'\n{steps}"));
        daemon.wait_for_log("/metrics");
        assert_eq!(listening_sockets(&sandbox), 1);
        sandbox.set_clock("2030-01-02T00:07:30Z");
        let log = daemon.log();
        let address = log.split("metrics are at http://").nth(1).unwrap().split('/').next().unwrap();
        let _silent = TcpStream::connect(address).unwrap();
        let (mut stream, mut reply) = (TcpStream::connect(address).unwrap(), String::new());
        stream.write_all(b"GET /metrics HTTP/1.1\r\nHost: etld\r\n\r\n").unwrap();
        stream.read_to_string(&mut reply).unwrap();
        for line in [
            "etld_last_success_timestamp_seconds{pipeline=\"daily\"} 1893542700\n",
            "etld_last_run_rows{pipeline=\"daily\",step=\"a\"} 12\n",
            "etld_last_run_duration_seconds{pipeline=\"daily\"} ",
            "etld_outbox_messages 1\n",
            "etld_outbox_age_seconds 1",
        ] {
            assert_contains(&reply, line);
        }
    }
}
