//! A small HTTP/1.1 server on the loopback address that can misbehave on request.

use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    /// Still percent-encoded, without the query.
    pub path: String,
    pub query: Vec<(String, String)>,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
    /// Counts from 0; requests that share a number shared a connection.
    pub connection: usize,
    pub peer: IpAddr,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.headers.iter();
        let (_, value) = headers.find(|(key, _)| key.eq_ignore_ascii_case(name))?;
        Some(value)
    }

    pub fn param(&self, name: &str) -> Option<&str> {
        let (_, value) = self.query.iter().find(|(key, _)| key == name)?;
        Some(value)
    }
}

#[derive(Clone, Debug)]
pub struct Reply {
    pub status: u16,
    headers: Vec<(String, String)>,
    body: Vec<u8>,
    delivery: Delivery,
}

#[derive(Clone, Copy, Debug)]
enum Delivery {
    Whole,
    Stall,
    HangUp,
    CutOffAfter(usize),
    StallAfter(usize),
    Unframed,
}

impl Reply {
    pub fn new(status: u16, content_type: &str, body: impl Into<Vec<u8>>) -> Self {
        Self {
            status,
            headers: vec![("Content-Type".into(), content_type.into())],
            body: body.into(),
            delivery: Delivery::Whole,
        }
    }

    pub fn text(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self::new(status, "text/plain", body)
    }

    pub fn json(status: u16, body: &serde_json::Value) -> Self {
        Self::new(status, "application/json", body.to_string())
    }

    /// Says nothing, and keeps the connection open until the client gives up.
    pub fn stall() -> Self {
        Self::text(0, "").delivered(Delivery::Stall)
    }

    /// Closes the connection without a word.
    pub fn hang_up() -> Self {
        Self::text(0, "").delivered(Delivery::HangUp)
    }

    pub fn header(mut self, name: &str, value: impl ToString) -> Self {
        self.headers.push((name.into(), value.to_string()));
        self
    }

    /// Promises the whole body, sends `bytes` of it and closes the connection.
    pub fn cut_off_after(self, bytes: usize) -> Self {
        self.delivered(Delivery::CutOffAfter(bytes))
    }

    /// Promises the whole body, sends `bytes` of it and falls silent.
    pub fn stall_after(self, bytes: usize) -> Self {
        self.delivered(Delivery::StallAfter(bytes))
    }

    /// Gives no length, and ends the body by closing the connection.
    pub fn unframed(self) -> Self {
        self.delivered(Delivery::Unframed)
    }

    fn delivered(self, delivery: Delivery) -> Self {
        Self { delivery, ..self }
    }

    /// Returns whether the connection can take another request.
    fn send(&self, stream: &mut TcpStream) -> io::Result<bool> {
        match self.delivery {
            Delivery::Whole | Delivery::Unframed => self.write(stream, self.body.len())?,
            Delivery::CutOffAfter(bytes) | Delivery::StallAfter(bytes) => {
                self.write(stream, bytes)?;
            }
            Delivery::Stall | Delivery::HangUp => {}
        }
        if matches!(self.delivery, Delivery::Stall | Delivery::StallAfter(_)) {
            io::copy(stream, &mut io::sink())?;
        }
        Ok(matches!(self.delivery, Delivery::Whole))
    }

    fn write(&self, stream: &mut TcpStream, body_bytes: usize) -> io::Result<()> {
        let mut head = format!("HTTP/1.1 {} \r\n", self.status);
        for (name, value) in &self.headers {
            head += &format!("{name}: {value}\r\n");
        }
        head += &match self.delivery {
            Delivery::Unframed => "Connection: close\r\n\r\n".to_owned(),
            _ => format!("Content-Length: {}\r\n\r\n", self.body.len()),
        };
        stream.write_all(head.as_bytes())?;
        stream.write_all(&self.body[..body_bytes])
    }
}

type Handler = dyn Fn(&Request) -> Reply + Send + Sync;

struct Shared {
    handler: Box<Handler>,
    requests: Mutex<Vec<Request>>,
    stopped: AtomicBool,
}

/// Serves each connection on a thread of its own, so a handler may block. Stops when dropped.
pub struct Server {
    address: SocketAddr,
    shared: Arc<Shared>,
}

impl Server {
    pub fn start(handler: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        Self::start_on(Ipv4Addr::LOCALHOST.into(), handler)
    }

    /// For containers, which reach this machine at their network's gateway.
    pub fn start_on(address: IpAddr, handler: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind((address, 0)).unwrap();
        let server = Self {
            address: listener.local_addr().unwrap(),
            shared: Arc::new(Shared {
                handler: Box::new(handler),
                requests: Mutex::default(),
                stopped: AtomicBool::new(false),
            }),
        };
        let shared = Arc::clone(&server.shared);
        thread::spawn(move || {
            for (connection, stream) in listener.incoming().flatten().enumerate() {
                if shared.stopped.load(Ordering::SeqCst) {
                    break;
                }
                let shared = Arc::clone(&shared);
                thread::spawn(move || serve(stream, connection, &shared));
            }
        });
        server
    }

    /// With no trailing slash.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Every request so far, oldest first.
    pub fn requests(&self) -> Vec<Request> {
        self.shared.requests.lock().unwrap().clone()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.shared.stopped.store(true, Ordering::SeqCst);
        // Wakes the thread that is blocked in `accept`.
        let _ = TcpStream::connect(self.address);
    }
}

fn serve(mut stream: TcpStream, connection: usize, shared: &Shared) -> io::Result<()> {
    stream.set_nodelay(true)?;
    loop {
        let request = read_request(&mut stream, connection)?;
        shared.requests.lock().unwrap().push(request.clone());
        let reusable = (shared.handler)(&request).send(&mut stream)?;
        let closing = request.header("Connection");
        if !reusable || closing.is_some_and(|value| value.eq_ignore_ascii_case("close")) {
            return Ok(());
        }
    }
}

fn read_request(stream: &mut TcpStream, connection: usize) -> io::Result<Request> {
    let mut received = Vec::new();
    let mut request = loop {
        let mut chunk = [0; 4096];
        match stream.read(&mut chunk)? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            count => received.extend(&chunk[..count]),
        }
        if let Some(request) = parse_head(&received, connection, stream.peer_addr()?.ip()) {
            break request;
        }
    };
    assert_eq!(request.header("Transfer-Encoding"), None);
    let length = request.header("Content-Length");
    let already_read = request.body.len();
    request.body.resize(length.map_or(0, |text| text.parse().unwrap()), 0);
    stream.read_exact(&mut request.body[already_read..])?;
    Ok(request)
}

fn parse_head(received: &[u8], connection: usize, peer: IpAddr) -> Option<Request> {
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut head = httparse::Request::new(&mut headers);
    let httparse::Status::Complete(length) = head.parse(received).expect("valid HTTP") else {
        return None;
    };
    let target = head.path?;
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Some(Request {
        method: head.method?.into(),
        path: path.into(),
        query: decode_form(query.as_bytes()),
        headers: (head.headers.iter()).map(|header| (header.name.into(), text(header.value))).collect(),
        body: received[length..].to_vec(),
        connection,
        peer,
    })
}

pub fn decode_form(form: &[u8]) -> Vec<(String, String)> {
    url::form_urlencoded::parse(form).into_owned().collect()
}
