//! The TLS handshake, and libpq's rules for which server to trust.
//!
//! A root certificate that the user gives is always checked against, whatever the `sslmode`.
//! `verify-full` also checks the host's name.

use std::path::PathBuf;
use std::sync::Arc;

use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CertificateError, ClientConfig};
use sqlx::postgres::PgSslMode;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::parameters::{ConnectParameters, SYSTEM_ROOTS};
use super::verifier::ServerVerifier;
use crate::db::{DatabaseError, Result};

/// Reads the files that the parameters name.
pub fn connector(parameters: &ConnectParameters) -> Result<TlsConnector> {
    let provider = Arc::new(aws_lc_rs::default_provider());
    let verifier = ServerVerifier {
        roots: trusted_roots(parameters)?,
        checks_name: matches!(parameters.sslmode, PgSslMode::VerifyFull),
        algorithms: provider.signature_verification_algorithms,
    };
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .expect("the default provider has the default versions")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let config = match client_identity(parameters)? {
        Some(identity) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity))),
        None => builder.with_no_client_auth(),
    };
    Ok(TlsConnector::from(Arc::new(config)))
}

pub async fn handshake(connector: TlsConnector, socket: TcpStream, name: &str) -> Result<TlsStream<TcpStream>> {
    let name =
        ServerName::try_from(name.to_owned()).map_err(|error| DatabaseError::permanent(format!("{name}: {error}")))?;
    connector.connect(name, socket).await.map_err(explain)
}

/// `None` if any certificate will do.
fn trusted_roots(parameters: &ConnectParameters) -> Result<Option<Vec<CertificateDer<'static>>>> {
    let public_roots = || {
        let bundled = webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().cloned();
        bundled.chain(rustls_native_certs::load_native_certs().certs).collect()
    };
    match parameters.sslrootcert.as_deref() {
        Some(SYSTEM_ROOTS) => Ok(Some(public_roots())),
        Some(file) => read_certificates("sslrootcert", file).map(Some),
        None => {
            let own = default_file("root.crt").map(|file| read_certificates("sslrootcert", &file)).transpose()?;
            let must_verify = matches!(parameters.sslmode, PgSslMode::VerifyCa | PgSslMode::VerifyFull);
            Ok(if must_verify { Some([own.unwrap_or_default(), public_roots()].concat()) } else { own })
        }
    }
}

fn client_identity(parameters: &ConnectParameters) -> Result<Option<CertifiedKey>> {
    let Some(certificate) = parameters.sslcert.clone().or_else(|| default_file("postgresql.crt")) else {
        return Ok(None);
    };
    let key = parameters.sslkey.clone().or_else(|| default_file("postgresql.key")).ok_or_else(|| {
        DatabaseError::permanent("the client certificate has no key").with_remedy("name its file with sslkey")
    })?;
    let key = PrivateKeyDer::from_pem_slice(&read_pem("sslkey", &key)?).map_err(|error| unusable("sslkey", error))?;
    let key = aws_lc_rs::sign::any_supported_type(&key).map_err(|error| unusable("sslkey", error))?;
    Ok(Some(CertifiedKey::new(read_certificates("sslcert", &certificate)?, key)))
}

/// The path of a file in `~/.postgresql`, if it is there.
fn default_file(name: &str) -> Option<String> {
    let path = PathBuf::from(std::env::var_os("HOME")?).join(".postgresql").join(name);
    path.exists().then(|| path.display().to_string())
}

fn read_certificates(setting: &str, source: &str) -> Result<Vec<CertificateDer<'static>>> {
    let pem = read_pem(setting, source)?;
    match CertificateDer::pem_slice_iter(&pem).collect::<std::result::Result<Vec<_>, _>>() {
        Ok(certificates) if certificates.is_empty() => Err(unusable(setting, "it holds no certificate")),
        read => read.map_err(|error| unusable(setting, error)),
    }
}

/// `source` is a file's path, or the PEM text itself.
fn read_pem(setting: &str, source: &str) -> Result<Vec<u8>> {
    if source.contains("-----BEGIN") {
        return Ok(source.into());
    }
    std::fs::read(source).map_err(|error| unusable(setting, format_args!("{source}: {error}")))
}

fn unusable(setting: &str, cause: impl std::fmt::Display) -> DatabaseError {
    DatabaseError::permanent(format!("cannot use {setting}: {cause}"))
        .with_remedy("name a readable file in PEM format, with no passphrase")
}

/// Adds the remedy to a failed handshake.
fn explain(error: std::io::Error) -> DatabaseError {
    use CertificateError::{BadSignature, NotValidForName, NotValidForNameContext, Other, UnknownIssuer};
    let Some(rustls::Error::InvalidCertificate(fault)) = error.get_ref().and_then(|cause| cause.downcast_ref()) else {
        return DatabaseError::from(error).during("the TLS handshake failed");
    };
    let (cause, remedy) = match fault {
        UnknownIssuer | BadSignature => (
            "no trusted root has signed it".to_owned(),
            "set sslrootcert to the file of the root that signed it, or of the certificate itself if it is self-signed",
        ),
        NotValidForName | NotValidForNameContext { .. } => (
            "it is for another host".to_owned(),
            "connect by a name that the certificate has, or set sslmode=verify-ca",
        ),
        Other(cause) => (
            cause.to_string(),
            "issue it again as X.509 version 3, with a subjectAltName and without CA:TRUE (openssl x509 -req -extfile)",
        ),
        _ => (fault.to_string(), "renew the certificate, and check this machine's clock"),
    };
    DatabaseError::permanent(format!("the server's certificate is refused: {cause}")).with_remedy(remedy)
}
