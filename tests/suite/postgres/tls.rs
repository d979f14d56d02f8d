//! Each TLS setting admits and refuses the servers that it does in psql, which is asked too.

use std::fs;

use super::servers::Postgres;
use super::{printed, project, psql};
use crate::support::assert_contains;
use crate::support::config::{daily, step};

/// `self` and `v1` are made as in PostgreSQL's manual, and name their host only in the subject.
const MAKE_CERTIFICATES: &str = r#"
    key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
    openssl req -x509 $key -subj /CN=root -keyout root.key -out root.crt
    openssl req -x509 $key -subj /CN=stranger -keyout stranger.key -out stranger.crt
    openssl req -x509 -newkey rsa:2048 -nodes -sha384 -subj /CN=localhost -keyout self.key -out self.crt
    issue() {
        name=$1 subject=$2; shift 2
        openssl req -new $key -subj "/CN=$subject" -keyout $name.key |
            openssl x509 -req -CA root.crt -CAkey root.key -CAcreateserial -out $name.crt "$@"
    }
    echo subjectAltName=DNS:localhost > names
    issue v3 127.0.0.9 -extfile names
    issue client holder -extfile names
    # OpenSSL 3.2 and later make version 1 only when asked.
    openssl req -new $key -subj /CN=localhost -keyout v1.key -out v1.csr
    openssl req -x509v1 -in v1.csr -CA root.crt -CAkey root.key -config /dev/null -out v1.crt ||
        openssl x509 -req -in v1.csr -CA root.crt -CAkey root.key -out v1.crt
    openssl x509 -in v1.crt -text | grep -q 'Version: 1'
    openssl req -new $key -subj /CN=localhost -keyout old.key | openssl x509 -req -signkey old.key -days -1 -out old.crt
    chmod 600 *.key
"#;
const RULES: &str = "
    host      all postgres 127.0.0.1/32 trust
    host      all ana      127.0.0.1/32 scram-sha-256
    host      all clear    127.0.0.1/32 password
    hostssl   all holder   127.0.0.1/32 cert
    hostssl   all secure   127.0.0.1/32 trust
    hostnossl all plain    127.0.0.1/32 trust
";
const IS_ENCRYPTED: &str = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()";

#[derive(Clone, Copy)]
enum Outcome {
    Encrypted,
    Plain,
    /// With this in etld's message.
    Refused(&'static str),
}
use Outcome::{Encrypted, Plain, Refused};

struct TlsServer(Postgres);

impl TlsServer {
    /// It has no TLS until `serve` is called.
    fn start() -> Self {
        let mut server = Postgres::start("");
        server.folder.shell(MAKE_CERTIFICATES);
        server.admin("CREATE TABLE seen (ssl BOOLEAN)");
        for role in ["ana", "clear", "holder", "secure", "plain"] {
            server.admin(&format!("CREATE ROLE {role} LOGIN SUPERUSER PASSWORD 'open sesame'"));
        }
        fs::write(server.folder.path("data/pg_hba.conf"), RULES).unwrap();
        server.restart("");
        Self(server)
    }

    fn serve(&mut self, name: &str, settings: &str) {
        let files =
            format!("ssl_cert_file = '../{name}.crt'\nssl_key_file = '../{name}.key'\nssl_ca_file = '../root.crt'");
        self.0.restart(&format!("ssl = on\n{files}\n{settings}"));
    }

    /// `login` is `USER@HOST`. In `query`, `./` stands for the folder of the certificates.
    fn url(&self, login: &str, query: &str) -> String {
        let query = query.replace("./", &self.0.folder.path("").display().to_string());
        let login = if login.contains(':') { login.to_owned() } else { login.replace('@', ":open%20sesame@") };
        format!("postgres://{login}:{}/postgres?hostaddr=127.0.0.1&{query}", self.0.port)
    }

    #[track_caller]
    fn expect_of_etld(&self, url: &str, variables: &[(&str, &str)], expected: Outcome) {
        let sandbox = project(url, &format!("DELETE FROM seen; INSERT INTO seen {IS_ENCRYPTED}"));
        let sandbox = variables.iter().fold(sandbox, |sandbox, (name, value)| sandbox.with_env(name, value));
        let output = sandbox.etld(&["run"]);
        assert_eq!(output.code != 0, matches!(expected, Refused(_)), "{url}: {}", printed(&output));
        match expected {
            Refused(part) => assert_contains(&printed(&output), part),
            Encrypted => assert_eq!(self.0.admin("SELECT * FROM seen"), ["t"], "{url}"),
            Plain => assert_eq!(self.0.admin("SELECT * FROM seen"), ["f"], "{url}"),
        }
    }

    #[track_caller]
    fn expect_of_both(&self, login: &str, query: &str, expected: Outcome) {
        let url = self.url(login, query);
        match (psql(&url, &[], IS_ENCRYPTED).as_deref(), expected) {
            (Ok("t"), Encrypted) | (Ok("f"), Plain) | (Err(_), Refused(_)) => {}
            (answer, _) => panic!("psql says {answer:?} to {url}"),
        }
        self.expect_of_etld(&url, &[], expected);
    }
}

#[test]
#[ignore = "needs PostgreSQL's server programs, and openssl"]
fn modes_roots_and_channel_binding_are_as_in_psql() {
    let mut server = TlsServer::start();
    server.expect_of_both("ana@localhost", "", Plain);
    server.expect_of_both("ana@localhost", "sslmode=require", Refused("does not offer TLS"));
    server.expect_of_both("ana@localhost", "channel_binding=require", Refused("has no TLS"));
    server.expect_of_etld(&server.url("ana@localhost", ""), &[("PGCHANNELBINDING", "require")], Refused("has no TLS"));

    server.serve("v3", "");
    for (login, query, expected) in [
        ("ana@localhost", "", Encrypted),
        ("ana:wrong@localhost", "", Refused("password authentication failed")),
        ("clear@localhost", "sslmode=disable", Plain),
        ("plain@localhost", "", Plain),
        ("secure@localhost", "sslmode=allow", Encrypted),
        ("ana@localhost", "sslmode=require&sslrootcert=./root.crt", Encrypted),
        ("ana@localhost", "sslmode=require&sslrootcert=./stranger.crt", Refused("no trusted root")),
        ("ana@localhost", "sslrootcert=./stranger.crt", Plain),
        ("ana@localhost", "sslmode=verify-full", Refused("set sslrootcert")),
        ("ana@localhost", "sslmode=verify-full&sslrootcert=./root.crt", Encrypted),
        ("ana@127.0.0.1", "sslmode=verify-full&sslrootcert=./root.crt", Refused("another host")),
        ("ana@127.0.0.1", "sslmode=verify-ca&sslrootcert=./root.crt", Encrypted),
        ("ana@localhost", "sslmode=require&channel_binding=require", Encrypted),
        ("ana@localhost", "channel_binding=disable", Encrypted),
        ("ana@localhost", "channel_binding=required", Refused("disable, prefer or require")),
        ("clear@localhost", "channel_binding=require", Refused("SCRAM")),
        ("secure@localhost", "channel_binding=require", Refused("SCRAM")),
        ("holder@localhost", "sslmode=require", Refused("client certificate")),
    ] {
        server.expect_of_both(login, query, expected);
    }

    // psql knows `system` only from version 16 on, and takes no key that belongs to another user.
    let (root, system) = (server.0.folder.path("root.crt"), server.url("ana@localhost", "sslrootcert=system"));
    let as_system = [("SSL_CERT_FILE", root.to_str().unwrap())];
    server.expect_of_etld(&system, &as_system, Encrypted);
    server.expect_of_etld(&system, &[], Refused("no trusted root"));
    server.expect_of_etld(&format!("{system}&sslmode=require"), &as_system, Refused("set sslmode=verify-full"));
    server.expect_of_etld(&server.url("holder@localhost", "sslcert=./client.crt&sslkey=./client.key"), &[], Encrypted);
    // A named root is the only one, and a misspelt name does not switch the check off.
    let named = |file| server.url("ana@localhost", &format!("sslmode=require&sslrootcert=./{file}"));
    server.expect_of_etld(&named("stranger.crt"), &as_system, Refused("no trusted root"));
    server.expect_of_etld(&named("missing.crt"), &[], Refused("cannot use sslrootcert"));
    server.expect_of_etld(&server.url("ana@localhost", "sslrootcert=./missing.crt"), &[], Refused("cannot use"));

    // Many times what the sockets hold, in both directions.
    let url = server.url("ana@localhost", "sslmode=require");
    let query = "SELECT n, repeat(md5(n::text), 100) AS filler FROM generate_series(1, 3000) n";
    let sandbox = project(&url, "");
    sandbox.write_config(&daily(&step("copy", "load", &format!("from = {url:?}\nquery = {query:?}\ninto = 'copy'"))));
    sandbox.etld(&["run"]).expect_code(0);
    assert_eq!(server.0.admin(&format!("SELECT count(*) FROM copy NATURAL JOIN ({query}) source")), ["3000"]);
}

#[test]
#[ignore = "needs PostgreSQL's server programs, and openssl"]
fn the_certificates_of_the_manual_work_or_the_remedy_is_named() {
    let mut server = TlsServer::start();
    for settings in ["", "ssl_max_protocol_version = 'TLSv1.2'"] {
        server.serve("v1", settings);
        server.expect_of_both("ana@localhost", "channel_binding=require", Encrypted);
    }
    let verified = server.url("ana@localhost", "sslmode=verify-full&sslrootcert=./root.crt");
    server.expect_of_etld(&verified, &[], Refused("issue it again as X.509 version 3"));

    server.serve("self", "");
    server.expect_of_both(
        "ana@localhost",
        "sslmode=verify-full&sslrootcert=./self.crt&channel_binding=require",
        Encrypted,
    );
    server.expect_of_both("ana@127.0.0.1", "sslmode=verify-full&sslrootcert=./self.crt", Refused("another host"));
    server.expect_of_both("ana@localhost", "sslmode=require&sslrootcert=./root.crt", Refused("if it is self-signed"));

    server.serve("old", "");
    server.expect_of_both("ana@localhost", "sslmode=require&sslrootcert=./old.crt", Refused("renew"));
}
