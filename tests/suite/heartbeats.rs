//! Each dead-man's switch is told of a failure in its own protocol.

use crate::support::Sandbox;
use crate::support::config::{command, daily};
use crate::support::http::{Reply, Request, Server};

fn project(url: &str) -> Sandbox {
    Sandbox::new(&daily(&format!("heartbeat_url = '{url}'\n{}", command("a", "test ! -e broken"))))
}

/// The queries that reach `path`, when a run succeeds and the next one fails. No other path exists.
fn pings(path: &'static str, query: &str) -> Vec<String> {
    let service = Server::start(move |request| Reply::text(if request.path == path { 200 } else { 404 }, ""));
    let sandbox = project(&format!("{}{path}{query}", service.url()));
    sandbox.etld(&["run"]).expect_code(0);
    sandbox.write("broken", "");
    sandbox.etld(&["run"]).expect_code(1);
    let describe = |request: Request| {
        assert_eq!(request.path, path);
        request.query.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join("&")
    };
    service.requests().into_iter().map(describe).collect()
}

#[test]
fn uptime_kuma_hears_of_a_failure_and_of_no_start() {
    let pings = pings("/api/push/invented", "?status=up&msg=OK&ping=");
    assert_eq!(pings, ["msg=OK&ping=&status=up", "ping=&status=down&msg=failed"]);
}

#[test]
fn cronitor_hears_of_each_start_and_end() {
    let states = ["run", "complete", "run", "fail"].map(|state| format!("env=home&state={state}"));
    assert_eq!(pings("/p/invented/daily", "?state=complete&env=home"), states);
}

#[test]
fn doctor_says_whether_a_failure_would_arrive_and_pings_nothing() {
    let service = Server::start(|_| Reply::text(404, ""));
    let doctor = |server: &Server, path: &str| project(&format!("{}{path}", server.url())).etld(&["doctor"]);
    doctor(&service, "/api/push/invented").expect_stdout("is told of failures as Uptime Kuma expects");
    doctor(&service, "/checks/invented").expect_stdout("a service without those loses a failure");
    assert!(service.requests().iter().all(|request| request.path == "/"));
    doctor(&Server::start(|_| Reply::hang_up()), "/api/push/invented").expect_code(1).expect_stdout("does not answer");
}
