//! `load` from HTTP, from another database and from a pipe, and the command `etld load`.

use std::process::Stdio;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::support::config::{daily, step};
use crate::support::http::{Reply, Request, Server};
use crate::support::{Backend, Sandbox, assert_contains, assert_lacks};

pub fn project(backend: Backend, url: &str, keys: &str) -> Sandbox {
    Sandbox::on(backend, &daily(&step("load", "load", &format!("from = '{url}'\ninto = 't'\nretries = 0\n{keys}"))))
}

pub fn api(handler: impl Fn(&Request) -> Value + Send + Sync + 'static) -> Server {
    Server::start(move |request| Reply::json(200, &handler(request)))
}

/// A server whose one reply the test replaces.
pub fn changing(first: Value) -> (Server, impl Fn(Value)) {
    let content = Arc::new(Mutex::new(first));
    let served = content.clone();
    (api(move |_| served.lock().unwrap().clone()), move |next| *content.lock().unwrap() = next)
}

/// Records with the ids from `first` on, two at most, out of five.
pub fn two_from(first: u64) -> Vec<Value> {
    (first..=5).take(2).map(|id| json!({"id": id})).collect()
}

pub fn number(request: &Request, name: &str) -> u64 {
    request.param(name).map_or(0, |value| value.parse().unwrap())
}

#[track_caller]
pub fn loads_five(server: &Server, keys: &str) {
    let sandbox = project(Backend::Sqlite, &format!("{}/items?size=2", server.url()), keys);
    sandbox.etld(&["run"]).expect_code(0);
    assert_eq!(sandbox.query("SELECT id FROM t ORDER BY id"), ["1", "2", "3", "4", "5"]);
}

#[track_caller]
pub fn fails(server: &Server, keys: &str, cause: &str) {
    let sandbox = project(Backend::Sqlite, &server.url(), keys);
    let run = sandbox.run();
    assert_eq!(run.status, "failed", "{run:?}");
    assert_contains(run.step("load").message(), cause);
    assert!(!sandbox.database.tables().contains(&"t".to_owned()));
}

#[test]
fn credentials_go_to_their_own_origin_only_and_reach_no_log() {
    let other = api(
        |request| json!({"data": two_from(number(request, "at")), "next": (number(request, "at") == 3).then_some("/?at=5")}),
    );
    let elsewhere = other.url();
    let own = Server::start(move |request| match &*request.path {
        "/items" => Reply::text(302, "").header("Location", "/moved"),
        "/moved" => Reply::json(200, &json!({"data": two_from(1), "next": "/last"})),
        _ => Reply::text(307, "").header("Location", format!("{elsewhere}/?at=3")),
    });
    let keys = "records = 'data'\npaginate = { next = 'next' }\nauth = { bearer = 'first-secret' }\nheaders = { X-Api-Key = 'second-secret' }";
    loads_five(&own, keys);
    for request in own.requests() {
        assert_eq!(
            (request.header("authorization"), request.header("x-api-key")),
            (Some("Bearer first-secret"), Some("second-secret"))
        );
    }
    assert_lacks(&format!("{:?}", other.requests()).to_lowercase(), "secret");
    assert_lacks(&format!("{:?}", other.requests()).to_lowercase(), "referer");

    let echo = Server::start(|request| Reply::text(400, format!("{:?} {:?}", request.query, request.headers)));
    let sandbox = project(Backend::Sqlite, &format!("{}/?apikey=third-long-secret", echo.url()), keys);
    let output = sandbox.etld(&["run"]).expect_stdout("Bearer ***");
    assert_lacks(&(output.stdout + &output.stderr + &sandbox.ledger.dump()), "-secret");
}

#[test]
fn basic_and_oauth2_credentials_are_sent_and_a_token_that_runs_out_is_replaced() {
    let basic = api(|request| {
        json!(if request.header("authorization") == Some("Basic YW5hOnAmc3N3b3Jk") {
            two_from(number(request, "skip") + 1)
        } else {
            vec![]
        })
    });
    loads_five(&basic, "paginate = { offset = 'skip' }\nauth = { user = 'ana', password = 'p&ssword' }");

    let issued = AtomicUsize::new(0);
    let server = Server::start(move |request| {
        if request.path == "/token" {
            assert_eq!(request.body, b"grant_type=client_credentials&scope=read+all");
            assert_eq!(request.header("authorization"), Some("Basic YXBwOnMlMjZjcmV0"));
            return Reply::json(
                200,
                &json!({"access_token": format!("token-{}", issued.fetch_add(1, Ordering::SeqCst))}),
            );
        }
        let valid = format!("Bearer token-{}", number(request, "skip").min(2) / 2);
        if request.header("authorization") == Some(&valid) {
            Reply::json(200, &json!(two_from(number(request, "skip") + 1)))
        } else {
            Reply::text(401, "")
        }
    });
    let auth = format!(
        "token_url = '{}/token', client_id = 'app', client_secret = 's&cret', scope = 'read all'",
        server.url()
    );
    loads_five(&server, &format!("paginate = {{ offset = 'skip' }}\nauth = {{ {auth} }}"));
}

#[test]
fn pages_share_their_types_and_a_bad_row_names_its_page() {
    let server = Server::start(|request| match number(request, "p") {
        1 => Reply::text(200, "day,n\n01/02/2026,1\n"),
        2 => Reply::text(200, "n,day,late\n1.5,31/01/2026,x\n"),
        3 => Reply::text(200, "day,n\n30/01/2026,oops\n"),
        _ => Reply::text(204, ""),
    });
    fails(&server, "paginate = { page = 'p' }\ncolumns = { n = 'float' }", "page 3 line 2, column n: \"oops\"");
    let sandbox = project(Backend::Sqlite, &server.url(), "paginate = { page = 'p' }\nmax_rejects = 1");
    sandbox.run();
    assert_eq!(sandbox.query("SELECT day, n * 2, late FROM t ORDER BY day"), ["2026-01-31|3|x", "2026-02-01|2|NULL"]);
}

#[test]
fn with_no_key_a_url_never_doubles_rows_unless_each_load_is_said_to_be_new() {
    let (server, serve) = changing(json!({"at": 1, "data": [{"n": 1}]}));
    let (sandbox, snapshots) = (
        project(Backend::Sqlite, &server.url(), "records = 'data'"),
        project(Backend::Sqlite, &server.url(), "records = 'data'\nmode = 'append'"),
    );
    let both = || (sandbox.run().status, snapshots.run().status);
    both();
    serve(json!({"at": 2, "data": [{"n": 1}]}));
    assert_eq!(both(), ("no_data".into(), "no_data".into()));
    serve(json!({"at": 3, "data": [{"n": 1}, {"n": 2}]}));
    assert_eq!(sandbox.run().status, "ok");
    serve(json!({"at": 4, "data": [{"n": 3}]}));
    assert_eq!(both(), ("failed".into(), "ok".into()));
    assert_eq!(sandbox.query("SELECT n FROM t ORDER BY n"), ["1", "2"]);
    assert_eq!(snapshots.query("SELECT n FROM t ORDER BY n"), ["1", "3"]);
}

#[test]
fn a_cursor_that_could_double_or_drop_rows_is_refused() {
    for (keys, cause) in [
        ("cursor = { column = 'd', start = '2027-01-01', look_back = '1d' }", "set a `key`"),
        ("cursor = { column = 'd', start = 0 }\nmode = 'replace'", "would drop every earlier row"),
        ("cursor = { column = 'd', start = 0, look_back = '1d' }\nkey = 'id'", "a count for numbers"),
    ] {
        project(Backend::Sqlite, "http://127.0.0.1/", keys).etld(&["validate"]).expect_code(2).expect_stderr(cause);
    }
    fails(
        &api(|_| json!([{"id": 1, "day": "2027-01-01"}])),
        "key = 'id'\ncursor = { column = 'dya', start = 2027-01-01 }",
        "no such column",
    );
}

on_both_databases! {
    fn each_item_has_its_request_its_column_and_its_own_cursor_with_a_look_back(backend) {
        let server = api(|request| match &*request.path {
            "/A%2FB" => json!([{"day": "2027-01-10", "n": 1}]),
            _ => json!([{"day": "2027-01-20", "n": number(request, "run")}]),
        });
        let keys = "each = '{{ env.LIST }}'\neach_column = 'symbol'\nkey = ['symbol', 'day']\ncursor = { column = 'day', start = 2027-01-09, look_back = '3d' }";
        let url = server.url() + "/{{ item }}?since={{ cursor }}&run={{ run_id }}";
        let sandbox = project(backend, &url, keys).with_env("LIST", "A/B, NA");
        sandbox.run();
        sandbox.etld(&["run"]).expect_stdout("2 rows (0 new, 1 changed, 1 unchanged)");
        sandbox.query("DROP TABLE t");
        sandbox.run();
        let asked: Vec<String> = server.requests().iter().map(|request| request.param("since").unwrap()[8..].to_owned()).collect();
        assert_eq!(asked, ["09", "09", "09", "17", "09", "09"]);
        assert_eq!(sandbox.query("SELECT symbol, day, n FROM t ORDER BY day"), ["A/B|2027-01-10|1", "NA|2027-01-20|3"]);
    }

    fn with_no_key_rows_at_the_cursor_are_neither_doubled_nor_dropped_and_a_failure_does_not_move_it(backend) {
        let row = |day: u8, n: Value| json!({"day": format!("2027-01-0{day}"), "n": n});
        let (server, serve) = changing(json!([row(1, json!(1)), row(2, json!(2))]));
        let sandbox = project(backend, &(server.url() + "/?since={{ cursor }}"), "cursor = { column = 'day', start = '2027-01-01' }");
        sandbox.run();
        assert_eq!(sandbox.run().status, "no_data");
        serve(json!([row(2, json!(2)), row(9, json!("oops"))]));
        assert_eq!(sandbox.run().status, "failed");
        serve(json!([row(2, json!(3)), row(2, json!(2)), row(2, json!(2))]));
        sandbox.run();
        assert_eq!(server.requests()[3].param("since"), Some("2027-01-02"));
        assert_eq!(sandbox.run().status, "no_data");
        assert_eq!(sandbox.query("SELECT n FROM t ORDER BY n"), ["1", "2", "2", "3"]);
    }

    fn a_query_on_another_database_keeps_its_types_and_follows_its_cursor(backend) {
        let source = Sandbox::on(backend, "");
        source.write("data/.keep", "");
        source.query("CREATE TABLE orders (id BIGINT, code TEXT, seen TIMESTAMP, price DOUBLE PRECISION);
                      INSERT INTO orders VALUES (9007199254740993, '007', '2027-01-01 10:00:00', 0.1), (2, '12', '2027-01-02 10:00:00', NULL)");
        for target in [Backend::Sqlite, backend] {
            source.query("DELETE FROM orders WHERE id = 3");
            let keys = "query = 'SELECT * FROM orders WHERE seen >= :cursor'\ncursor = { column = 'seen', start = '2020-01-01' }";
            let sandbox = project(target, &source.database.url(), keys);
            assert_eq!(sandbox.run().step("load").rows, Some(2));
            source.query("INSERT INTO orders VALUES (3, 'a|b:c', '2027-01-02 10:00:00', 2.5)");
            assert_eq!(sandbox.run().step("load").rows, Some(1));
            let expected = ["2|12|2027-01-02 10:00:00|NULL", "3|a|b:c|2027-01-02 10:00:00|2.5", "9007199254740993|007|2027-01-01 10:00:00|0.1"];
            assert_eq!(sandbox.query("SELECT * FROM t ORDER BY id"), expected);
        }
        assert_eq!(project(Backend::Sqlite, &source.database.url(), "query = 'DELETE FROM orders RETURNING id'").run().status, "failed");
        assert_eq!(source.query("SELECT count(*) FROM orders"), ["3"]);
    }

    fn the_command_loads_a_file_or_a_pipe_and_a_dry_run_writes_nothing(backend) {
        let sandbox = Sandbox::on(backend, "");
        std::fs::remove_file(sandbox.path("etld.toml")).unwrap();
        sandbox.write("in.csv", "Id;Day\n1;01/02/2026\n");
        let url = sandbox.database.url();
        let load = |source: &'static str, more: &[&'static str]| [&["load", source, "--into", "t", "--key", "id", "--database", &url], more].concat();
        sandbox.etld(&load("in.csv", &["--dry-run"])).expect_code(1).expect_stderr("date_order").expect_stderr("--set KEY=VALUE");
        sandbox.etld(&load("in.csv", &["--dry-run", "--set", "date_order=dmy"])).expect_stdout("columns: id integer, day date");
        assert!(!sandbox.path("data").exists());
        sandbox.etld(&load("in.csv", &["--set", "date_order=dmy"])).expect_code(0).expect_stdout("t: 1 row (1 new)");
        sandbox.etld(&load("in.csv", &["--set", "date_order=dmy"])).expect_code(0).expect_stdout("no data: nothing new");
        sandbox.etld(&load("in.csv", &["--set", "dateorder=dmy"])).expect_code(2).expect_stderr("did you mean `date_order`?");

        let mut producer = std::process::Command::new("printf").arg("id,day\\n2,2026-03-04\\n").stdout(Stdio::piped()).spawn().unwrap();
        let piped = sandbox.spawn(sandbox.command(&[], &load("-", &["--json"])).stdin(producer.stdout.take().unwrap())).wait();
        assert!(producer.wait().unwrap().success());
        assert_eq!(piped.json::<Value>()["new"], 1);
        assert_eq!(sandbox.query("SELECT * FROM t ORDER BY id"), ["1|2026-02-01", "2|2026-03-04"]);
    }
}
