//! Answers the server's request for a password.
//!
//! With channel binding, the answer also covers the server's certificate. A machine in the middle,
//! which has to show another, can then not pass it on.

use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, SCRAM_SHA_256_PLUS, ScramSha256};

use super::certificate;
use super::parameters::{BindingMode, ConnectParameters};
use super::wire::{self, Transport};
use crate::db::{DatabaseError, Result};

// The codes of the server's authentication messages.
const ACCEPTED: u32 = 0;
const CLEARTEXT: u32 = 3;
const MD5: u32 = 5;
const SASL: u32 = 10;
const SASL_CONTINUE: u32 = 11;
const SASL_FINAL: u32 = 12;

/// `server_certificate` is `None` on a connection without TLS.
pub async fn authenticate(
    stream: &mut impl Transport,
    parameters: &ConnectParameters,
    server_certificate: Option<&[u8]>,
) -> Result<()> {
    let must_bind = parameters.channel_binding == BindingMode::Require;
    if must_bind && server_certificate.is_none() {
        return Err(cannot_bind("the connection has no TLS"));
    }
    let (method, request) = next_request(stream).await?;
    match method {
        SASL => scram(stream, parameters, server_certificate, &request).await?,
        _ if must_bind => return Err(cannot_bind("the server does not ask for a SCRAM password")),
        ACCEPTED => return Ok(()),
        CLEARTEXT => reply(stream, format!("{}\0", parameters.password).as_bytes()).await?,
        MD5 => {
            let salt = *request.first_chunk().ok_or_else(wire::not_postgres)?;
            let hash = md5_hash(parameters.options.get_username().as_bytes(), parameters.password.as_bytes(), salt);
            reply(stream, format!("{hash}\0").as_bytes()).await?;
        }
        _ => return Err(unknown_method()),
    }
    expect(stream, ACCEPTED).await.map(drop)
}

async fn scram(
    stream: &mut impl Transport,
    parameters: &ConnectParameters,
    server_certificate: Option<&[u8]>,
    mechanisms: &[u8],
) -> Result<()> {
    let (mechanism, binding) = choose_mechanism(mechanisms, parameters.channel_binding, server_certificate)?;
    let mut exchange = ScramSha256::new(parameters.password.as_bytes(), binding);
    let length = (exchange.message().len() as u32).to_be_bytes();
    reply(stream, &[mechanism.as_bytes(), &[0], &length, exchange.message()].concat()).await?;
    let failed =
        |error| DatabaseError::permanent(format!("the server did not prove that it knows the password: {error}"));
    exchange.update(&expect(stream, SASL_CONTINUE).await?).map_err(failed)?;
    reply(stream, exchange.message()).await?;
    exchange.finish(&expect(stream, SASL_FINAL).await?).map_err(failed)
}

fn choose_mechanism(
    mechanisms: &[u8],
    mode: BindingMode,
    server_certificate: Option<&[u8]>,
) -> Result<(&'static str, ChannelBinding)> {
    let is_offered = |name: &str| mechanisms.split(|&byte| byte == 0).any(|offered| offered == name.as_bytes());
    let hash = server_certificate.filter(|_| mode != BindingMode::Disable).and_then(certificate::binding_hash);
    match hash {
        Some(hash) if is_offered(SCRAM_SHA_256_PLUS) => {
            Ok((SCRAM_SHA_256_PLUS, ChannelBinding::tls_server_end_point(hash)))
        }
        Some(_) if mode == BindingMode::Require => Err(cannot_bind("the server does not offer it")),
        None if mode == BindingMode::Require => Err(cannot_bind("the server's certificate is not signed with SHA-2")),
        _ if !is_offered(SCRAM_SHA_256) => Err(unknown_method()),
        // Says that etld could have bound, so that a server whose offer was removed on the way notices.
        Some(_) => Ok((SCRAM_SHA_256, ChannelBinding::unrequested())),
        None => Ok((SCRAM_SHA_256, ChannelBinding::unsupported())),
    }
}

/// The code and the rest of the server's next authentication message.
async fn next_request(stream: &mut impl Transport) -> Result<(u32, Vec<u8>)> {
    let (tag, body) = wire::receive(stream).await?;
    let (code, rest) = body.split_first_chunk().filter(|_| tag == b'R').ok_or_else(wire::not_postgres)?;
    Ok((u32::from_be_bytes(*code), rest.to_vec()))
}

async fn expect(stream: &mut impl Transport, expected: u32) -> Result<Vec<u8>> {
    let (code, rest) = next_request(stream).await?;
    if code == expected { Ok(rest) } else { Err(wire::not_postgres()) }
}

async fn reply(stream: &mut impl Transport, body: &[u8]) -> Result<()> {
    wire::send(stream, Some(b'p'), body).await
}

fn cannot_bind(reason: &str) -> DatabaseError {
    DatabaseError::permanent(format!("channel_binding=require cannot be met: {reason}"))
        .with_remedy("connect over TLS to a server that asks for scram-sha-256, or set channel_binding=prefer")
}

fn unknown_method() -> DatabaseError {
    DatabaseError::permanent("the server asks for a way to log in that etld lacks, such as GSSAPI or OAuth")
        .with_remedy("give this role a password or a client certificate in pg_hba.conf")
}
