//! What one HTTP reply may be: an error with status 200, a request to wait, packed, in a charset, or cut off.

use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::json;

use super::{BY_PAGE, DATA, page, with_page};
use crate::load_sources::{api, fails, loads_five, number, project, two_from};
use crate::support::config::{daily, step};
use crate::support::http::{Reply, Server};
use crate::support::{Backend, Sandbox, assert_contains};

const FIVE: &str = "id\n1\n2\n3\n4\n5";

/// Gives the replies in turn, and the last from then on.
fn in_turn(replies: Vec<Reply>) -> Server {
    let asked = AtomicUsize::new(0);
    Server::start(move |_| replies[asked.fetch_add(1, Ordering::SeqCst).min(replies.len() - 1)].clone())
}

#[test]
fn what_is_not_data_is_a_failure_even_with_status_200() {
    fails(&Server::start(|_| Reply::new(200, "text/html", "<!DOCTYPE html><p>Sign in</p>")), "", "HTML");
    fails(&api(|_| json!({"error": "quota exceeded", "data": []})), "records = 'data'", "quota exceeded");
    fails(
        &api(|_| json!({"data": [], "status": "REQUEST_DENIED", "error_message": "bad key"})),
        "records = 'data'",
        "bad key",
    );
    fails(
        &api(|_| json!({"data": [], "status": {"error_code": 1002, "error_message": "no key"}})),
        "records = 'data'",
        "no key",
    );
    fails(&api(|_| json!({"message": "bad key"})), "records = 'data'", "bad key");
    fails(&Server::start(|_| Reply::text(200, "")), "", "empty body");
    fails(&Server::start(|_| Reply::text(403, "no such plan")), "", "answered 403 Forbidden: no such plan");
    assert_eq!(project(Backend::Sqlite, &api(|_| json!([])).url(), "").run().status, "no_data");
}

#[test]
fn a_download_that_is_cut_off_or_stalls_or_fails_on_a_later_page_loads_nothing() {
    fails(
        &Server::start(|_| Reply::text(200, "id\n1\n2\n3\n").cut_off_after(5)),
        "",
        "end of file before message length",
    );
    fails(&Server::start(|_| Reply::text(200, "id\n1\n2\n3\n").stall_after(5)), "read_timeout = '2s'", "timed out");
    let second_fails =
        Server::start(
            |request| if number(request, "p") == 1 { Reply::text(200, "id\n1\n") } else { Reply::text(404, "") },
        );
    fails(&second_fails, "paginate = { page = 'p' }", "404");
}

#[test]
fn retry_after_and_the_rate_cap_are_kept_to() {
    let arrivals = Arc::new(Mutex::new(Vec::new()));
    let noted = arrivals.clone();
    let server = Server::start(move |request| {
        let mut arrivals = noted.lock().unwrap();
        arrivals.push(Instant::now());
        match arrivals.len() {
            1 => Reply::text(429, "").header("Retry-After", 1),
            3 => Reply::text(502, ""),
            _ => Reply::json(200, &json!(two_from(number(request, "skip") + 1))),
        }
    });
    loads_five(&server, "paginate = { offset = 'skip' }\nrate = '4/s'");
    let arrivals = arrivals.lock().unwrap();
    assert!(arrivals[1] - arrivals[0] >= Duration::from_secs(1));
    assert!(arrivals[5] - arrivals[0] >= Duration::from_secs(2));
    fails(&Server::start(|_| Reply::text(503, "").header("Retry-After", 86_400)), "", "too long to wait");
}

#[test]
fn an_error_reply_fails_a_later_page_and_a_file_alike_in_the_servers_own_words() {
    for reply in [
        json!({"Response": "Error", "Message": "slow down", "data": []}),
        json!({"data": [{"id": 3}], "errors": [{"path": ["orders"], "message": "slow down"}]}),
        json!({"stat": "fail", "message": "slow down", "data": [{"id": 3}]}),
        json!({"meta": {"code": 429, "detail": "slow down"}, "data": []}),
        json!({"header": {"success": false, "msg": "slow down"}, "data": []}),
        json!({"errcode": 45009, "errmsg": "slow down"}),
    ] {
        let file = project(Backend::Sqlite, "a.json", &format!("{DATA}settle = '0s'"));
        file.write("a.json", reply.to_string());
        let server = api(move |request| if page(request) == 1 { with_page(1, json!({})) } else { reply.clone() });
        for sandbox in [file, project(Backend::Sqlite, &server.url(), BY_PAGE)] {
            let run = sandbox.run();
            assert_eq!(run.status, "failed");
            assert_contains(run.step("load").message(), "reports an error");
            assert_contains(run.step("load").message(), "\"slow down\"");
        }
    }
}

#[test]
fn an_error_reply_is_tried_again_and_can_be_said_to_be_data() {
    let server = in_turn(vec![Reply::json(200, &json!([{"error": "busy"}])), Reply::text(200, FIVE)]);
    let keys = format!("from = '{}'\ninto = 't'\nretries = 1\nretry_delay = '1s'", server.url());
    let run = Sandbox::new(&daily(&step("load", "load", &keys))).run();
    assert_eq!((run.step("load").attempts, run.step("load").rows), (2, Some(5)));

    let failed_jobs = api(|request| with_page(page(request), json!({"status": "failed"})));
    fails(&failed_jobs, BY_PAGE, "set check_errors = false");
    loads_five(&failed_jobs, &format!("{BY_PAGE}check_errors = false"));
}

#[test]
fn a_403_that_is_a_rate_limit_is_waited_out() {
    let used_up = Reply::text(403, "").header("X-RateLimit-Remaining", 0).header("X-RateLimit-Reset", 1_700_000_000);
    loads_five(&in_turn(vec![Reply::text(403, "").header("Retry-After", 0), used_up, Reply::text(200, FIVE)]), "");
}

#[test]
fn every_member_of_a_gzip_stream_is_read_and_one_that_is_cut_off_fails() {
    let member = |text: &str| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
        encoder.write_all(text.as_bytes()).unwrap();
        encoder.finish().unwrap()
    };
    let members = [member("id\n1\n"), member(&format!("2\n{}3\n", "\n".repeat(200_000))), member("4\n5\n")];
    let packed = |status, bytes: &[u8]| in_turn(vec![Reply::text(status, bytes).header("Content-Encoding", "gzip")]);
    let whole = members.concat();
    let server = packed(200, &whole);
    loads_five(&server, "");
    assert_eq!(server.requests()[0].header("accept-encoding"), Some("gzip"));
    for length in [members[0].len() + 4, members[0].len() + 30, whole.len() - 3] {
        fails(&packed(200, &whole[..length]), "", "gzip that is cut off");
    }
    fails(&packed(400, &member("bad symbol")), "", "bad symbol");
}

#[test]
fn the_encoding_is_that_of_the_mark_else_the_setting_else_the_declared_charset() {
    for (charset, keys, bytes) in [
        ("ISO-8859-1", "", &b"id,town\n1,Z\xfcrich\n"[..]),
        ("ISO-8859-1", "encoding = 'utf-8'", "id,town\n1,Zürich\n".as_bytes()),
        ("ISO-8859-1", "encoding = 'koi8-r'", "\u{feff}id,town\n1,Zürich\n".as_bytes()),
        ("no-such", "", "id,town\n1,Zürich\n".as_bytes()),
    ] {
        let server = in_turn(vec![Reply::new(200, &format!("text/csv; charset={charset}"), bytes)]);
        let sandbox = project(Backend::Sqlite, &server.url(), keys);
        sandbox.etld(&["run"]).expect_code(0);
        assert_eq!(sandbox.query("SELECT id, town FROM t"), ["1|Zürich"]);
    }
}

#[test]
fn a_reply_with_no_length_and_no_final_line_end_must_come_the_same_twice() {
    let unframed = |bodies: &[&str]| in_turn(bodies.iter().map(|body| Reply::text(200, *body).unframed()).collect());
    fails(&unframed(&["id\n1\n12", "id\n1\n12345\n6\n"]), "", "may be cut off");
    let document = r#"[{"id":1},{"id":2},{"id":3},{"id":4},{"id":5}]"#;
    let ended = format!("{FIVE}\n");
    for (server, requests) in [(unframed(&[FIVE, &ended]), 2), (unframed(&[&ended]), 1), (unframed(&[document]), 1)] {
        loads_five(&server, "");
        assert_eq!(server.requests().len(), requests);
    }
}
