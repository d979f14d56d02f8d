//! E-mail against Mailpit, and ntfy against its own server. Each test starts its own on loopback.

use std::net::{TcpListener, TcpStream};
use std::process::Command;

use serde_json::Value;

use super::{FAILS, awkward_failure, stock_report};
use crate::support::config::{command, daily};
use crate::support::process::Process;
use crate::support::{Sandbox, assert_contains, assert_lacks, wait_until};

fn free_address() -> String {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string()
}

fn start_server(sandbox: &Sandbox, address: &str, command_line: &str) -> Process {
    let mut words = command_line.split_whitespace();
    let server = sandbox.spawn(Command::new(words.next().unwrap()).args(words).current_dir(sandbox.path("")));
    wait_until("the server to listen", || TcpStream::connect(address).is_ok());
    server
}

fn get(url: &str) -> String {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { reqwest::get(url).await?.error_for_status()?.text().await }).unwrap()
}

struct Mailpit {
    smtp: String,
    api: String,
    _server: Process,
}

impl Mailpit {
    /// It takes the user `ana` with the password `p@ss/word-1`.
    fn start(sandbox: &Sandbox, options: &str) -> Self {
        let (smtp, api) = (free_address(), free_address());
        sandbox.write("users", "ana:p@ss/word-1\n");
        let flags = "--disable-version-check --smtp-disable-rdns --smtp-auth-file users --database mail.db";
        let server = start_server(sandbox, &api, &format!("mailpit --smtp {smtp} --listen {api} {flags} {options}"));
        wait_until("the mail server to listen", || TcpStream::connect(&smtp).is_ok());
        Self { smtp, api, _server: server }
    }

    fn config(&self, scheme: &str, password: &str) -> String {
        let port = self.smtp.rsplit(':').next().unwrap();
        format!(
            "[channel.mail]\ntype = 'email'\nurl = '{scheme}://ana:{password}@localhost:{port}'\n\
             from = 'etld <etld@example.com>'\nto = ['ana@example.com', 'bo@example.com']\n"
        )
    }

    /// Oldest first.
    fn mails(&self) -> Vec<Value> {
        let json =
            |path: &str| serde_json::from_str::<Value>(&get(&format!("http://{}/api/v1/{path}", self.api))).unwrap();
        let listed = json("messages")["messages"].as_array().unwrap().clone();
        listed.iter().rev().map(|mail| json(&format!("message/{}", mail["ID"].as_str().unwrap()))).collect()
    }
}

const PASSWORD: &str = "p%40ss%2Fword-1";

#[test]
#[ignore = "needs Mailpit"]
fn a_mail_has_the_headline_as_its_subject_and_no_text_adds_a_header() {
    let sandbox = Sandbox::new("");
    let mailpit = Mailpit::start(&sandbox, "--smtp-auth-allow-insecure");
    let steps = stock_report("title = \"Stock\\r\\nBcc: eve@example.invalid\"") + &command("a", FAILS);
    let pipeline = daily(&format!("send_to = 'mail'\n{steps}"));
    sandbox.write_config(&(mailpit.config("smtp", PASSWORD) + &pipeline));
    awkward_failure(&sandbox);
    sandbox.etld(&["run"]).expect_code(1);

    let [summary, file] = &mailpit.mails()[..] else { panic!("{:#?}", mailpit.mails()) };
    assert!(summary["Subject"].as_str().unwrap().starts_with("❌ daily failed at a · "), "{summary}");
    ["<b> é😀", "rope"].iter().for_each(|part| assert_contains(summary["Text"].as_str().unwrap(), part));
    assert_contains(summary["HTML"].as_str().unwrap(), "&lt;b&gt; é😀");
    assert_contains(file["Attachments"][0]["FileName"].as_str().unwrap(), "stock-");
    for mail in [summary, file] {
        assert_eq!(mail["To"].as_array().unwrap().len(), 2);
        assert!(mail["Bcc"].as_array().is_none_or(Vec::is_empty), "{mail}");
    }

    sandbox.write_config(&(mailpit.config("smtp", "wrong-password") + &pipeline));
    let report = sandbox.etld(&["doctor"]).expect_code(1).expect_stdout("Fix: check the user and password").stdout;
    assert_lacks(&report, "wrong-password");
}

#[test]
#[ignore = "needs Mailpit and openssl"]
fn mail_goes_over_tls_and_only_to_a_server_that_is_trusted() {
    for (scheme, option) in [("smtp", "--smtp-require-starttls"), ("smtps", "--smtp-require-tls")] {
        let sandbox = Sandbox::new("");
        let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem \
                       -subj /CN=localhost -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE";
        let made = Command::new("openssl").args(request.split_whitespace()).current_dir(sandbox.path("")).output();
        assert!(made.unwrap().status.success());
        let mailpit = Mailpit::start(&sandbox, &format!("--smtp-tls-cert cert.pem --smtp-tls-key key.pem {option}"));
        sandbox.write_config(&(mailpit.config(scheme, PASSWORD) + &daily(&command("a", "true"))));

        sandbox.etld(&["doctor"]).expect_code(1).expect_stdout("certificate");
        assert!(mailpit.mails().is_empty());
        let root = sandbox.path("cert.pem").display().to_string();
        let sandbox = sandbox.with_env("SSL_CERT_FILE", root);
        sandbox.etld(&["doctor"]).expect_code(0);
        assert_eq!(mailpit.mails().len(), 1);
    }
}

#[test]
#[ignore = "needs ntfy"]
fn ntfy_takes_a_long_failure_as_one_message_of_high_priority() {
    let (sandbox, address) = (Sandbox::new(""), free_address());
    sandbox.write("ntfy.yml", "");
    let _server = start_server(&sandbox, &address, &format!("ntfy serve -c ntfy.yml --listen-http {address}"));
    let channel = format!("[channel.phone]\ntype = 'ntfy'\nurl = 'http://{address}/etld'\n");
    sandbox.write_config(&(channel + &daily(&format!("send_to = 'phone'\n{}", command("a", FAILS)))));
    awkward_failure(&sandbox);
    sandbox.etld(&["run"]).expect_code(1);

    let published: Value = serde_json::from_str(&get(&format!("http://{address}/etld/json?poll=1"))).unwrap();
    let text = published["message"].as_str().unwrap();
    assert!(text.starts_with("❌ daily failed at a") && text.contains("<b> é😀") && text.len() > 3000, "{text}");
    assert_eq!(published["priority"], 4);
}
