//! Checks the server's certificate, and accepts the plain ones that OpenSSL does and rustls would not.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, RootCertStore, SignatureScheme};

use super::certificate::CertificateFields;

type Checked<T> = Result<T, rustls::Error>;

#[derive(Debug)]
pub struct ServerVerifier {
    /// `None` if any certificate will do.
    pub roots: Option<Vec<CertificateDer<'static>>>,
    pub checks_name: bool,
    pub algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for ServerVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Checked<ServerCertVerified> {
        let Some(roots) = &self.roots else { return Ok(ServerCertVerified::assertion()) };
        let fields = fields_of(certificate)?;
        if fields.is_self_issued && roots.contains(certificate) {
            // It has no chain to follow, and rustls would refuse a root in a server's place.
            if !fields.validity.contains(&(now.as_secs() as i64)) {
                return Err(CertificateError::Expired.into());
            }
        } else {
            let mut store = RootCertStore::empty();
            store.add_parsable_certificates(roots.iter().cloned());
            let followed = ParsedCertificate::try_from(certificate).and_then(|parsed| {
                verify_server_cert_signed_by_trust_anchor(&parsed, &store, intermediates, now, self.algorithms.all)
            });
            // Whatever else rustls holds against a self-signed certificate, the cure is to name it as the root.
            followed
                .map_err(|fault| if fields.is_self_issued { CertificateError::UnknownIssuer.into() } else { fault })?;
        }
        if self.checks_name {
            check_name(certificate, &fields, host)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    // The handshake's signature is checked against the bare key, which a certificate of any version has.
    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        let key = SubjectPublicKeyInfoDer::from(fields_of(certificate)?.public_key);
        let key = webpki::RawPublicKeyEntity::try_from(&key).map_err(|_| CertificateError::BadEncoding)?;
        let of_scheme = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let mut candidates = of_scheme.flat_map(|(_, algorithms)| *algorithms);
        if candidates.any(|algorithm| key.verify_signature(*algorithm, message, signed.signature()).is_ok()) {
            Ok(HandshakeSignatureValid::assertion())
        } else {
            Err(CertificateError::BadSignature.into())
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        let key = SubjectPublicKeyInfoDer::from(fields_of(certificate)?.public_key);
        verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn fields_of<'a>(certificate: &'a CertificateDer<'_>) -> Checked<CertificateFields<'a>> {
    Ok(CertificateFields::parse(certificate).ok_or(CertificateError::BadEncoding)?)
}

/// The subject's common name counts only in a certificate that has no alternative names.
fn check_name(certificate: &CertificateDer<'_>, fields: &CertificateFields<'_>, host: &ServerName<'_>) -> Checked<()> {
    if !fields.is_version_1 {
        match verify_server_name(&ParsedCertificate::try_from(certificate)?, host) {
            Err(rustls::Error::InvalidCertificate(CertificateError::NotValidForNameContext { presented, .. }))
                if presented.is_empty() => {}
            outcome => return outcome,
        }
    }
    let host = host.to_str();
    let wildcard = host.split_once('.').map(|(_, domain)| format!("*.{domain}"));
    let mut spellings = std::iter::once(host.as_ref()).chain(wildcard.as_deref());
    match fields.common_name {
        Some(name) if spellings.any(|spelling| spelling.eq_ignore_ascii_case(name)) => Ok(()),
        _ => Err(CertificateError::NotValidForName.into()),
    }
}
