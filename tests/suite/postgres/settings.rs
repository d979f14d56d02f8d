//! A session has the time zone, date order and search path that psql's would, and etld still reads it rightly.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::servers::Postgres;
use super::{project, psql};
use crate::support::config::{daily, sql, step};
use crate::support::database::Database;
use crate::support::{Backend, Sandbox, assert_contains};

/// Its answer does not depend on how dates are written out.
const PROBE: &str = "SELECT concat_ws(' ', to_char('2026-03-01 01:30Z'::timestamptz::date, 'MM-DD'), \
                     to_char('01/02/2026'::date, 'Mon'), current_setting('TimeZone'), current_schemas(false)) AS answer";

#[test]
#[ignore = "needs PostgreSQL's server programs"]
fn sql_gives_what_psql_gives_wherever_the_settings_are_made() {
    let server = Postgres::start("timezone = 'America/Sao_Paulo'\ndatestyle = 'SQL, DMY'");
    server.admin("CREATE SCHEMA other; CREATE TABLE public.seen (answer TEXT); CREATE ROLE ana LOGIN");
    server.admin("GRANT ALL ON SCHEMA public, other TO ana; GRANT ALL ON seen TO ana");
    let url = server.url("ana", "postgres");
    let check = |url: &str, variables: &[(&str, &str)], expected: &str| {
        assert_eq!(psql(url, variables, PROBE).unwrap(), expected);
        let sandbox = project(url, &format!("DELETE FROM public.seen; INSERT INTO public.seen {PROBE}"));
        let sandbox = variables.iter().fold(sandbox, |sandbox, (name, value)| sandbox.with_env(name, value));
        sandbox.etld(&["run"]).expect_code(0);
        assert_eq!(server.admin("SELECT answer FROM seen"), [expected]);
    };
    check(&url, &[], "02-28 Feb America/Sao_Paulo {public}");
    server.admin("ALTER DATABASE postgres SET timezone = 'Asia/Tokyo'; ALTER DATABASE postgres SET datestyle = 'MDY'");
    check(&url, &[], "03-01 Jan Asia/Tokyo {public}");
    server.admin("ALTER ROLE ana SET datestyle = 'German'; ALTER ROLE ana SET search_path = other, public");
    check(&url, &[], "03-01 Feb Asia/Tokyo {other,public}");
    let options = "options=-c%20timezone%3DAmerica/Lima%20-c%20search_path%3Dpublic";
    check(&format!("{url}?{options}"), &[], "02-28 Feb America/Lima {public}");
    let variables = [("PGTZ", "Europe/Berlin"), ("PGDATESTYLE", "Postgres, MDY")];
    check(&url, &variables, "03-01 Jan Europe/Berlin {other,public}");
    let socket = format!("postgres://ana@localhost:{}/postgres?host={}", server.port, server.folder.path("").display());
    check(&socket, &[], "03-01 Feb Asia/Tokyo {other,public}");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_stale_time_that_sql_wrote_in_a_zone_ahead_of_utc_is_not_fresh() {
    let write = sql("write", "sql", "CREATE TABLE t AS SELECT (now() - interval '8 hours')::timestamp AS at");
    let check = step("fresh", "check", "table = 't'\nfresh = { column = 'at', within = '2h' }");
    let sandbox = Sandbox::on(Backend::Postgres, &daily(&(write + &check))).with_env("PGTZ", "Asia/Tokyo");
    sandbox.etld(&["run"]).expect_code(1).expect_stdout("t is stale");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn loads_cursors_checks_reports_and_the_ledger_are_right_in_any_zone_and_date_style() {
    let sandbox = Sandbox::on(Backend::Postgres, "");
    for database in [&sandbox.database, &sandbox.ledger] {
        let Database::Postgres(name) = database else { unreachable!() };
        for setting in ["timezone = 'America/Sao_Paulo'", "datestyle = 'SQL, DMY'", "extra_float_digits = 0"] {
            database.query(&format!("ALTER DATABASE {name} SET {setting}"));
        }
    }
    // In 1900 the zone's offset had seconds.
    sandbox.query(
        "CREATE TABLE events (at TIMESTAMPTZ, day DATE, plain TIMESTAMP, share FLOAT8); INSERT INTO events VALUES \
         ('1900-01-02 00:00Z', '1900-01-02', '1900-01-02 03:04', 0.1::float8 + 0.2), \
         ('2026-03-01 01:30Z', '2026-03-01', '2026-03-01 01:30', 1)",
    );
    let copy = format!(
        "from = {:?}\nquery = 'SELECT *, at::date AS local_day FROM events WHERE at > :cursor'\ninto = 'copy'\n\
         cursor = {{ column = 'at', start = '1800-01-01T00:00:00Z' }}",
        sandbox.database.url()
    );
    sandbox.write_config(&daily(
        &[
            step("copy", "load", &copy),
            step("fresh", "check", "table = 'copy'\nfresh = { column = 'at', within = '1h' }"),
            sql("same", "check", "SELECT 1 WHERE '01/02/2026'::date <> '2026-02-01' OR :slot::date <> '2026-02-28'"),
            sql("show", "report", "SELECT max(at)::date AS day FROM copy"),
        ]
        .concat(),
    ));
    sandbox.set_clock("2026-03-01T02:00:00Z");
    assert_eq!(sandbox.run().status, "ok");
    sandbox.query("INSERT INTO events VALUES ('2026-03-01 01:45Z', '2026-01-03', '2026-01-03 00:00', 2)");
    assert_eq!(sandbox.run().status, "ok");

    assert_eq!(
        sandbox.query("SELECT * FROM copy ORDER BY at"),
        [
            "1900-01-02 00:00:00+00|1900-01-02|1900-01-02 03:04:00|0.30000000000000004|1900-01-01",
            "2026-03-01 01:30:00+00|2026-03-01|2026-03-01 01:30:00|1|2026-02-28",
            "2026-03-01 01:45:00+00|2026-01-03|2026-01-03 00:00:00|2|2026-02-28",
        ]
    );
    assert_contains(&sandbox.telegram.transcript(), "2026-02-28");
    assert_eq!(sandbox.history().len(), 2);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_server_that_refuses_the_connection_check_is_still_used() {
    let database = Database::fresh_postgres();
    let mut url = url::Url::parse(&database.url()).unwrap();
    let server = format!("{}:{}", url.host_str().unwrap(), url.port().unwrap_or(5432));
    let (listener, refusals) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(AtomicUsize::new(0)));
    url.set_host(Some("127.0.0.1")).unwrap();
    url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
    url.set_query(Some("sslmode=disable"));
    let count = refusals.clone();
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let (server, count) = (TcpStream::connect(&server).unwrap(), count.clone());
            let (mut from_server, mut to_client) = (server.try_clone().unwrap(), client.try_clone().unwrap());
            std::thread::spawn(move || std::io::copy(&mut from_server, &mut to_client));
            std::thread::spawn(move || spoil_the_interval(client, server, &count));
        }
    });

    project(url.as_str(), "CREATE TABLE made AS SELECT current_setting('lock_timeout')").etld(&["run"]).expect_code(0);
    assert_eq!(database.query("SELECT * FROM made"), ["30min"]);
    assert!(refusals.load(Ordering::SeqCst) > 0);
}

/// Makes the interval negative on its way. Any server refuses that, with the code that one on Windows gives.
fn spoil_the_interval(mut client: TcpStream, mut server: TcpStream, count: &AtomicUsize) {
    const SETTING: &[u8] = b"client_connection_check_interval', '";
    let mut buffer = [0; 8192];
    while let Ok(length @ 1..) = client.read(&mut buffer) {
        if let Some(start) = memchr::memmem::find(&buffer[..length], SETTING) {
            buffer[start + SETTING.len()..][..2].copy_from_slice(b"-1");
            count.fetch_add(1, Ordering::SeqCst);
        }
        server.write_all(&buffer[..length]).unwrap();
    }
    let _ = server.shutdown(Shutdown::Both);
}
