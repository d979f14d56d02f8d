//! Reads and writes the messages of PostgreSQL's protocol, as far as logging in and `scan` need them.

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::db::{DatabaseError, Result};

/// No message of a login comes near this. Another kind of server may seem to announce one that does.
const MAX_MESSAGE_BYTES: usize = 64 << 10;

/// A TCP or Unix socket, with or without TLS.
pub trait Transport: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Transport for T {}

/// `body` behind its tag, which the first message of a connection lacks, and its length.
pub fn frame(tag: Option<u8>, body: &[u8]) -> Vec<u8> {
    [tag.as_slice(), &(body.len() as u32 + 4).to_be_bytes(), body].concat()
}

pub async fn send(stream: &mut impl Transport, tag: Option<u8>, body: &[u8]) -> Result<()> {
    stream.write_all(&frame(tag, body)).await?;
    Ok(stream.flush().await?)
}

/// The tag and body of the server's next message. Notices are passed over, and a refusal is an error.
pub async fn receive(stream: &mut impl Transport) -> Result<(u8, Vec<u8>)> {
    loop {
        let tag = stream.read_u8().await?;
        let body = receive_body(stream).await?;
        match tag {
            b'E' => return Err(refusal(&body)),
            b'N' => {}
            _ => return Ok((tag, body)),
        }
    }
}

pub async fn receive_body(stream: &mut impl Transport) -> Result<Vec<u8>> {
    let length = (stream.read_u32().await? as usize).checked_sub(4).filter(|&length| length <= MAX_MESSAGE_BYTES);
    let mut body = vec![0; length.ok_or_else(not_postgres)?];
    stream.read_exact(&mut body).await?;
    Ok(body)
}

pub fn not_postgres() -> DatabaseError {
    DatabaseError::transient("the server does not answer as PostgreSQL does")
}

/// Each field of an error is a letter and then its text.
pub fn refusal(body: &[u8]) -> DatabaseError {
    let text = String::from_utf8_lossy(body);
    let field = |letter| text.split('\0').find_map(|field| field.strip_prefix(letter));
    let (code, message) = (field('C').unwrap_or_default(), field('M').unwrap_or_default());
    DatabaseError::from_postgres(code, message, [field('D'), field('H')])
}
