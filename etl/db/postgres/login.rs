//! Opens a session: the socket, TLS as `sslmode` says, the start-up packet and authentication.

use std::os::fd::{AsFd, OwnedFd};

use sqlx::postgres::PgSslMode;
use tokio::io::AsyncReadExt;
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsConnector;

use super::parameters::ConnectParameters;
use super::wire::{self, Transport};
use super::{authentication, tls};
use crate::db::{DatabaseError, Result};

const PROTOCOL_3_0: u32 = 3 << 16;
const TLS_REQUEST: u32 = (1234 << 16) | 5679;
/// The SQLSTATE with which `pg_hba.conf` turns a connection away. A wrong password has another.
const NOT_AUTHORIZED: &str = "28000";

/// A session that is ready for its first query.
pub struct Login {
    pub stream: Box<dyn Transport>,
    /// A second handle to the socket under `stream`.
    pub socket: OwnedFd,
    /// What the server sent after authentication, up to its "ready for query".
    pub greeting: Vec<u8>,
    /// The server process, by the greeting's word. A pooler makes one up.
    pub announced_pid: Option<i32>,
}

/// A connection on which nothing has been said yet about who logs in.
struct Link {
    stream: Box<dyn Transport>,
    socket: OwnedFd,
    /// The server's, if the link is encrypted.
    certificate: Option<Vec<u8>>,
}

pub async fn log_in(parameters: &ConnectParameters) -> Result<Login> {
    if let Some(path) = parameters.socket_path() {
        return start(plain_link(UnixStream::connect(path).await?)?, parameters).await;
    }
    let mut socket = dial(parameters).await?;
    match parameters.sslmode {
        PgSslMode::Disable => start(plain_link(socket)?, parameters).await,
        PgSslMode::Allow => match start(plain_link(socket)?, parameters).await {
            Err(refusal) if refusal.sqlstate() == Some(NOT_AUTHORIZED) => {
                let mut socket = dial(parameters).await?;
                if !offers_tls(&mut socket).await? {
                    return Err(refusal);
                }
                require_tls(socket, parameters).await
            }
            outcome => outcome,
        },
        PgSslMode::Prefer if offers_tls(&mut socket).await? => prefer_tls(socket, parameters).await,
        PgSslMode::Prefer => start(plain_link(socket)?, parameters).await,
        _ if offers_tls(&mut socket).await? => require_tls(socket, parameters).await,
        _ => Err(DatabaseError::permanent("the server does not offer TLS, which sslmode requires")
            .with_remedy("set ssl = on in the server's configuration, or take sslmode out of the URL")),
    }
}

async fn require_tls(socket: TcpStream, parameters: &ConnectParameters) -> Result<Login> {
    start(encrypted_link(tls::connector(parameters)?, socket, parameters.host()).await?, parameters).await
}

/// Tries again without TLS if the handshake fails, or if `pg_hba.conf` admits only plain connections.
async fn prefer_tls(socket: TcpStream, parameters: &ConnectParameters) -> Result<Login> {
    // A file that cannot be read is a mistake to report, and no reason to go without TLS.
    let connector = tls::connector(parameters)?;
    let failure = match encrypted_link(connector, socket, parameters.host()).await {
        Ok(link) => match start(link, parameters).await {
            Err(refusal) if refusal.sqlstate() == Some(NOT_AUTHORIZED) => refusal,
            outcome => return outcome,
        },
        Err(failure) => failure,
    };
    match start(plain_link(dial(parameters).await?)?, parameters).await {
        Ok(login) => {
            tracing::warn!("connected to PostgreSQL without TLS, as sslmode=prefer allows: {failure}");
            Ok(login)
        }
        Err(second) if second.headline() == failure.headline() => Err(failure),
        Err(second) => Err(failure.with_detail(format!("without TLS: {}", second.headline()))),
    }
}

async fn dial(parameters: &ConnectParameters) -> Result<TcpStream> {
    let host = parameters.hostaddr.as_deref().unwrap_or(parameters.host());
    let socket = TcpStream::connect((host, parameters.options.get_port())).await?;
    socket.set_nodelay(true)?;
    Ok(socket)
}

async fn offers_tls(socket: &mut TcpStream) -> Result<bool> {
    wire::send(socket, None, &TLS_REQUEST.to_be_bytes()).await?;
    match socket.read_u8().await? {
        b'S' => Ok(true),
        b'N' => Ok(false),
        _ => Err(wire::not_postgres()),
    }
}

fn plain_link(stream: impl Transport + AsFd + 'static) -> Result<Link> {
    Ok(Link { socket: stream.as_fd().try_clone_to_owned()?, stream: Box::new(stream), certificate: None })
}

async fn encrypted_link(connector: TlsConnector, stream: TcpStream, host: &str) -> Result<Link> {
    let socket = stream.as_fd().try_clone_to_owned()?;
    let stream = tls::handshake(connector, stream, host).await?;
    let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first).map(|der| der.to_vec());
    Ok(Link { stream: Box::new(stream), socket, certificate })
}

async fn start(link: Link, parameters: &ConnectParameters) -> Result<Login> {
    let Link { mut stream, socket, certificate } = link;
    let mut packet = PROTOCOL_3_0.to_be_bytes().to_vec();
    for (name, value) in parameters.startup_settings() {
        packet.extend(format!("{name}\0{value}\0").bytes());
    }
    packet.push(0);
    wire::send(&mut stream, None, &packet).await?;
    authentication::authenticate(&mut stream, parameters, certificate.as_deref()).await?;

    let mut login = Login { stream, socket, greeting: Vec::new(), announced_pid: None };
    loop {
        let (tag, body) = wire::receive(&mut login.stream).await?;
        login.greeting.extend(wire::frame(Some(tag), &body));
        match tag {
            b'K' => login.announced_pid = body.first_chunk().copied().map(i32::from_be_bytes),
            b'Z' => return Ok(login),
            _ => {}
        }
    }
}
