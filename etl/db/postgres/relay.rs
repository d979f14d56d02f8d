//! Lends a session that is already logged in to sqlx, which can only open connections by address.
//!
//! sqlx connects to a socket of this process, is greeted as the server greeted etld, and from then on
//! a task passes the bytes on in both directions.

use std::net::Shutdown;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use sqlx::postgres::{PgConnection, PgSslMode};
use sqlx::{ConnectOptions, Connection};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Notify;
use tokio::task::JoinHandle;

use super::login;
use super::parameters::ConnectParameters;
use super::wire::{self, Transport};
use crate::db::{DatabaseError, Result};

const BUFFER_BYTES: usize = 32 << 10;
const AUTHENTICATION_OK: &[u8] = b"R\0\0\0\x08\0\0\0\0";

pub struct RelayedConnection {
    connection: PgConnection,
    relay: Relay,
    /// See [`login::Login::announced_pid`].
    pub(super) announced_pid: Option<i32>,
}

struct Relay {
    /// It gives its two ends back if it is told to `pause`. `None` while they are lent out.
    task: Option<JoinHandle<Option<RelayEnds>>>,
    pause: Arc<Notify>,
    /// The socket to the server, only to shut it down. That call is the same for TCP.
    socket: std::os::unix::net::UnixStream,
}

/// The two ends of a relay.
pub struct RelayEnds {
    client: UnixStream,
    pub server: Box<dyn Transport>,
}

impl RelayedConnection {
    pub(super) async fn open(parameters: &ConnectParameters) -> Result<Self> {
        let login = login::log_in(parameters).await?;
        // An abstract socket needs no writable folder, and leaves no file behind.
        let folder = format!("\0etld-{}", uuid::Uuid::new_v4());
        let listener = UnixListener::bind(format!("{folder}/.s.PGSQL.{}", parameters.options.get_port()))?;
        let options =
            parameters.options.clone().socket(folder).ssl_mode(PgSslMode::Disable).disable_statement_logging();
        let connect = async { options.connect().await.map_err(DatabaseError::from) };
        let (connection, client) = tokio::try_join!(connect, greet_own_client(listener, &login.greeting))?;
        let relay = Relay { task: None, pause: Arc::default(), socket: login.socket.into() };
        let mut relayed = Self { connection, relay, announced_pid: login.announced_pid };
        relayed.return_session(RelayEnds { client, server: login.stream });
        Ok(relayed)
    }

    /// Takes the session from sqlx, to speak to the server directly. If it is not returned, the connection is over.
    pub async fn take_session(&mut self) -> Result<RelayEnds> {
        // After this, sqlx has nothing left to send or to read.
        self.connection.ping().await?;
        self.relay.pause.notify_one();
        let session = match self.relay.task.take() {
            Some(task) => task.await.ok().flatten(),
            None => None,
        };
        session.ok_or_else(|| DatabaseError::transient("the server closed the connection"))
    }

    pub fn return_session(&mut self, session: RelayEnds) {
        self.relay.task = Some(tokio::spawn(pass_both_ways(session, self.relay.pause.clone())));
    }

    /// Returns once the server has been told.
    pub async fn close(mut self) -> sqlx::Result<()> {
        self.connection.close().await?;
        if let Some(task) = &mut self.relay.task {
            let _ = task.await;
        }
        Ok(())
    }
}

impl Deref for RelayedConnection {
    type Target = PgConnection;

    fn deref(&self) -> &PgConnection {
        &self.connection
    }
}

impl DerefMut for RelayedConnection {
    fn deref_mut(&mut self) -> &mut PgConnection {
        &mut self.connection
    }
}

impl Drop for Relay {
    /// Dropping a connection must roll it back and free its locks, even if the task never runs again.
    fn drop(&mut self) {
        let _ = self.socket.shutdown(Shutdown::Both);
        self.task.iter().for_each(JoinHandle::abort);
    }
}

async fn greet_own_client(listener: UnixListener, greeting: &[u8]) -> Result<UnixStream> {
    loop {
        let (mut client, _) = listener.accept().await?;
        // Any process can reach an abstract socket, and none but this one may have the session.
        if client.peer_cred()?.pid() == Some(std::process::id() as i32) {
            let _startup_packet = wire::receive_body(&mut client).await?;
            client.write_all(&[AUTHENTICATION_OK, greeting].concat()).await?;
            return Ok(client);
        }
    }
}

/// Ends when either side has closed, or else returns the session at a `pause`.
async fn pass_both_ways(mut session: RelayEnds, pause: Arc<Notify>) -> Option<RelayEnds> {
    let (from_client, to_client) = session.client.split();
    let (from_server, to_server) = tokio::io::split(&mut session.server);
    tokio::select! {
        // After a failed write the other direction goes on, as the server may have said why it hung up.
        Ok(()) = pass(from_client, to_server) => return None,
        outcome = pass(from_server, to_client) => {
            if let Err(error) = outcome {
                tracing::debug!("a connection to PostgreSQL broke: {error}");
            }
            return None;
        }
        () = pause.notified() => {}
    }
    Some(session)
}

async fn pass(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> std::io::Result<()> {
    let mut buffer = Vec::with_capacity(BUFFER_BYTES);
    while from.read_buf(&mut buffer).await? > 0 {
        to.write_all(&buffer).await?;
        to.flush().await?;
        buffer.clear();
    }
    to.shutdown().await
}
