//! Telegram, sources and heartbeats go through the proxy that the environment names.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use crate::support::config::{command, daily, step};
use crate::support::http::{Reply, Server};
use crate::support::{Sandbox, assert_contains, assert_lacks};

/// A SOCKS5 proxy that wants the user `ana`, and takes every host for this machine.
struct SocksProxy {
    url: String,
    /// The names that it was asked to resolve, each with its port.
    asked: Arc<Mutex<Vec<String>>>,
}

impl SocksProxy {
    fn start() -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let url = format!("socks5h://ana:invented-password@{}", listener.local_addr().unwrap());
        let proxy = Self { url, asked: Arc::default() };
        let asked = proxy.asked.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let asked = asked.clone();
                thread::spawn(move || relay(client, &asked));
            }
        });
        proxy
    }

    fn was_asked_for(&self, url: &str) -> bool {
        self.asked.lock().unwrap().iter().any(|address| url.ends_with(address))
    }
}

/// RFC 1928, with the log-in of RFC 1929.
fn relay(mut client: TcpStream, asked: &Mutex<Vec<String>>) -> io::Result<()> {
    fn fixed<const N: usize>(client: &mut TcpStream) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        client.read_exact(&mut bytes).map(|()| bytes)
    }
    fn counted(client: &mut TcpStream) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; fixed::<1>(client)?[0].into()];
        client.read_exact(&mut bytes).map(|()| bytes)
    }
    assert_eq!(fixed(&mut client)?, [5]);
    assert!(counted(&mut client)?.contains(&2), "it offers to log in");
    client.write_all(&[5, 2])?;
    assert_eq!(fixed(&mut client)?, [1]);
    assert_eq!((counted(&mut client)?, counted(&mut client)?), (b"ana".into(), b"invented-password".into()));
    client.write_all(&[1, 0])?;
    assert_eq!(fixed(&mut client)?, [5, 1, 0, 3], "it asks to connect to a name");
    let (host, port) = (counted(&mut client)?, u16::from_be_bytes(fixed(&mut client)?));
    asked.lock().unwrap().push(format!("{}:{port}", String::from_utf8_lossy(&host)));
    let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;
    let (mut from_client, mut to_server) = (client.try_clone()?, server.try_clone()?);
    thread::spawn(move || io::copy(&mut from_client, &mut to_server));
    io::copy(&mut server, &mut client).map(drop)
}

fn by_name(url: &str) -> String {
    url.replace("127.0.0.1", "localhost")
}

#[test]
fn a_socks_proxy_carries_telegram_a_source_and_a_heartbeat_but_no_host_in_no_proxy() {
    let proxy = SocksProxy::start();
    let [source, heartbeat, nearby] = [(); 3].map(|()| Server::start(|_| Reply::text(200, "id,n\n1,2\n")));
    let load =
        |name: &str, url: &str| step(name, "load", &format!("from = '{url}/a.csv'\ninto = '{name}'\nkey = 'id'"));
    let steps = load("far", &by_name(&source.url())) + &load("near", &nearby.url());
    let sandbox = Sandbox::new(&daily(&format!("heartbeat_url = '{}'\n{steps}", by_name(&heartbeat.url()))));
    let telegram = sandbox.telegram.url();
    let sandbox = sandbox
        .with_env("TELEGRAM_API_URL", by_name(&telegram))
        .with_env("ALL_PROXY", &proxy.url)
        .with_env("NO_PROXY", "127.0.0.1");
    assert_lacks(&sandbox.etld(&["run"]).expect_code(0).stderr, "WARN");
    sandbox.telegram.wait_for_message("✅ daily");
    for url in [telegram, source.url(), heartbeat.url()] {
        assert!(proxy.was_asked_for(&by_name(&url)), "{url}");
    }
    assert!(!proxy.was_asked_for(&nearby.url()) && !nearby.requests().is_empty());
}

#[test]
fn https_proxy_is_asked_for_a_tunnel_to_telegram() {
    let proxy = Server::start(|_| Reply::text(403, ""));
    let sandbox = Sandbox::new(&daily(&command("a", "true")));
    let telegram = sandbox.telegram.url().replace("http://", "");
    let sandbox =
        sandbox.with_env("TELEGRAM_API_URL", format!("https://{telegram}")).with_env("HTTPS_PROXY", proxy.url());
    sandbox.etld(&["doctor"]).expect_code(1).expect_stdout("proxy");
    let request = &proxy.requests()[0];
    assert_eq!((&*request.method, &request.path), ("CONNECT", &telegram));
}

#[test]
fn a_proxy_variable_that_has_no_effect_is_named_at_start_up_and_by_doctor() {
    let sandbox = Sandbox::new(&daily(&command("a", "true"))).with_env("all_proxy", "socks://127.0.0.1:1");
    assert_contains(&sandbox.etld(&["run"]).expect_code(0).stderr, "all_proxy is not a proxy's address");
    sandbox.etld(&["doctor"]).expect_code(1).expect_stdout("write socks5h://host:port");
}
