//! Reads a query's rows straight from the server's socket, in binary.
//!
//! sqlx allocates for each row, and asks for every column in one format. Here a row is a slice of one buffer.

use std::io::ErrorKind;
use std::time::Duration;

use bytes::BytesMut;
use postgres_protocol::IsNull;
use postgres_protocol::message::frontend;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::binary::{self, WireType};
use super::wire::{self, Transport};
use crate::base::StepError;
use crate::data::cell::Cell;
use crate::data::sink::{RowSink, TakeRow};
use crate::db::{Backend, Database, DatabaseError};

const READ_BYTES: usize = 256 << 10;
/// The server sends rows in pieces of this size. Waking this thread for each would cost both sides more than the
/// rows do, so a reader that has caught up lets a few gather.
const SERVER_SEND_BYTES: usize = 8 << 10;
const GATHER_TIME: Duration = Duration::from_micros(400);
/// A message's tag and length.
const FRAME_BYTES: usize = 5;
const TEXT_FORMAT: i16 = 0;
const BINARY_FORMAT: i16 = 1;

type Result<T> = std::result::Result<T, StepError>;

/// Gives `sink` every row. A type that has no cell of its own comes as the text that the server spells.
pub async fn scan(database: &mut Database, sql: &str, sink: &mut dyn RowSink) -> Result<()> {
    let Backend::Postgres(connection) = &mut database.backend else { unreachable!("the caller chose by backend") };
    let mut session = connection.take_session().await?;
    let columns = prepare(&mut session.server, sql).await?;
    let formats = columns.iter().map(|(_, wire)| if wire.is_some() { BINARY_FORMAT } else { TEXT_FORMAT }).collect();
    let mut room = String::new();
    let take = |mut fields: &[u8]| {
        for (place, (name, wire)) in columns.iter().enumerate() {
            let field = fields.split_off(..binary::length_of_first(fields)).ok_or_else(wire::not_postgres)?;
            let cell = match field.split_at(binary::NULL.len()) {
                (length, _) if length == binary::NULL => Cell::Null,
                (_, value) => binary::decode(value, wire.unwrap_or(WireType::Text), &mut room).ok_or_else(|| {
                    StepError::Abort(format!("{name} has a time past the year 262,000, etld's limit"))
                })?,
            };
            sink.cell(place, cell)?;
        }
        sink.end_row()
    };
    fetch(&mut session.server, formats, take).await?;
    connection.return_session(session);
    Ok(())
}

/// Gives `take` the fields of every row, as binary COPY has them.
pub async fn scan_encoded(database: &mut Database, sql: &str, take: TakeRow<'_>) -> Result<()> {
    let Backend::Postgres(connection) = &mut database.backend else { unreachable!("the caller chose by backend") };
    let mut session = connection.take_session().await?;
    prepare(&mut session.server, sql).await?;
    fetch(&mut session.server, vec![BINARY_FORMAT], take).await?;
    connection.return_session(session);
    Ok(())
}

/// Makes `sql` the unnamed statement, and returns its columns.
async fn prepare(server: &mut impl Transport, sql: &str) -> Result<Vec<(String, Option<WireType>)>> {
    let mut request = BytesMut::new();
    frontend::parse("", sql, [], &mut request).map_err(DatabaseError::from)?;
    frontend::describe(b'S', "", &mut request).map_err(DatabaseError::from)?;
    let mut columns = Vec::new();
    let read_description = |mut fields: &[u8]| {
        // After its name, a column has 18 bytes, of which the seventh to the tenth are its type.
        while let Some(end) = memchr::memchr(0, fields) {
            let (facts, rest) = fields[end + 1..].split_first_chunk::<18>().ok_or_else(wire::not_postgres)?;
            let oid = u32::from_be_bytes([facts[6], facts[7], facts[8], facts[9]]);
            columns.push((String::from_utf8_lossy(&fields[..end]).into_owned(), WireType::of_oid(oid)));
            fields = rest;
        }
        Ok(())
    };
    exchange(server, request, b'T', read_description).await?;
    Ok(columns)
}

/// Runs the unnamed statement. A single format counts for every column.
async fn fetch(server: &mut impl Transport, formats: Vec<i16>, take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let mut request = BytesMut::new();
    let no_parameters: [(); 0] = [];
    frontend::bind("", "", [], no_parameters, |(), _| Ok(IsNull::Yes), formats, &mut request)
        .map_err(|_| StepError::Abort("the query has too many columns".to_owned()))?;
    frontend::execute("", 0, &mut request).map_err(DatabaseError::from)?;
    exchange(server, request, b'D', take).await
}

/// Sends `request`, and reads until the server is ready again. `take` gets each message that has the tag
/// `wanted`, after its count of fields.
async fn exchange(
    server: &mut impl Transport,
    mut request: BytesMut,
    wanted: u8,
    mut take: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    frontend::sync(&mut request);
    server.write_all(&request).await.map_err(DatabaseError::from)?;
    server.flush().await.map_err(DatabaseError::from)?;
    let mut buffer = Vec::new();
    loop {
        buffer.reserve(READ_BYTES);
        let received = match server.read_buf(&mut buffer).await {
            Ok(received @ 1..) => received,
            Err(error) if error.kind() != ErrorKind::UnexpectedEof => return Err(DatabaseError::from(error).into()),
            _ => return Err(DatabaseError::transient("the server closed the connection").into()),
        };
        let mut unread = &buffer[..];
        while let Some(&[tag, length @ ..]) = unread.first_chunk::<FRAME_BYTES>()
            && let Some(message) = unread.split_off(..1 + u32::from_be_bytes(length) as usize)
        {
            let body = message.get(FRAME_BYTES..).ok_or_else(wire::not_postgres)?;
            match tag {
                _ if tag == wanted => take(body.get(size_of::<i16>()..).ok_or_else(wire::not_postgres)?)?,
                b'E' => return Err(wire::refusal(body).into()),
                b'Z' => return Ok(()),
                _ => {}
            }
        }
        buffer.drain(..buffer.len() - unread.len());
        if (SERVER_SEND_BYTES..READ_BYTES / 4).contains(&received) {
            // Tokio's timer cannot wait for less than a millisecond.
            std::thread::sleep(GATHER_TIME);
        }
    }
}
