//! E-mail through an SMTP server. A message's headline is its subject, and a file is a mail of its own.

use std::net::IpAddr;
use std::time::Duration;

use lettre::message::header::ContentType;
use lettre::message::{Mailbox, MessageBuilder, MultiPart, SinglePart};
use lettre::transport::smtp::authentication::Credentials;
use lettre::transport::smtp::client::{Certificate, Tls, TlsParameters};
use lettre::transport::smtp::{self, AsyncSmtpTransport};
use lettre::{AsyncTransport, Tokio1Executor};
use percent_encoding::percent_decode_str;
use url::Url;

use super::{Channel, RateLimit, Refusal, UPLOAD_TIMEOUT};
use crate::base::message::{Attachment, LengthUnit, Markup, Message, TextFormat};
use crate::base::{redact, text};

const TIMEOUT: Duration = Duration::from_secs(60);

pub struct Email {
    pub server: Url,
    pub from: Mailbox,
    pub to: Vec<Mailbox>,
}

#[async_trait::async_trait(?Send)]
impl Channel for Email {
    fn format(&self) -> TextFormat {
        // With its HTML twin this stays under the 102 KB past which Gmail hides the rest.
        TextFormat { markup: Markup::Html, limit: 40_000, unit: LengthUnit::Bytes }
    }

    fn rate_limit(&self) -> RateLimit {
        // Microsoft 365, the strictest of the large providers, takes 30 a minute.
        RateLimit { key: self.server.to_string(), burst: 5, interval: Duration::from_millis(2500) }
    }

    async fn send(&self, message: &Message) -> Result<(), Refusal> {
        let plain = message.render(TextFormat { markup: Markup::Plain, ..self.format() });
        // Tables need a font of fixed width, which only HTML can ask for.
        let html = format!("<div style=\"white-space: pre-wrap\">{}</div>", message.render(self.format()));
        self.deliver(&message.headline, MultiPart::alternative_plain_html(plain, html), TIMEOUT).await
    }

    fn takes_files(&self) -> bool {
        true
    }

    async fn send_file(&self, file: &Attachment) -> Result<(), Refusal> {
        let media_type = match file.name.rsplit('.').next() {
            Some("png") => "image/png",
            Some("csv") => "text/csv; charset=utf-8",
            _ => "application/octet-stream",
        };
        let media_type = ContentType::parse(media_type).expect("a valid media type");
        let attached = lettre::message::Attachment::new(one_line(&file.name)).body(file.bytes.clone(), media_type);
        let body = MultiPart::mixed().singlepart(SinglePart::plain(file.caption.clone())).singlepart(attached);
        self.deliver(&format!("📎 {} · {}", file.caption, file.name), body, UPLOAD_TIMEOUT).await
    }
}

impl Email {
    async fn deliver(&self, subject: &str, body: MultiPart, timeout: Duration) -> Result<(), Refusal> {
        // Some servers refuse a mail with no Message-ID.
        let id = format!("<{}@{}>", uuid::Uuid::new_v4(), self.from.email.domain());
        let mail = MessageBuilder::new().message_id(Some(id)).from(self.from.clone()).subject(one_line(subject));
        let mail = self.to.iter().cloned().fold(mail, MessageBuilder::to).multipart(body);
        let mail = mail.map_err(|error| Refusal::Content(format!("the mail cannot be built: {error}")))?;
        let transport = self.transport().map_err(|error| self.classify(&error))?;
        match tokio::time::timeout(timeout, transport.send(mail)).await {
            Ok(sent) => sent.map(drop).map_err(|error| self.classify(&error)),
            Err(_) => Err(Refusal::Transient(format!("{} gave no answer in time", self.host()))),
        }
    }

    fn host(&self) -> &str {
        self.server.host_str().unwrap_or_default().trim_matches(['[', ']'])
    }

    fn transport(&self) -> Result<AsyncSmtpTransport<Tokio1Executor>, smtp::Error> {
        let is_implicit_tls = self.server.scheme() == "smtps";
        let signs_in = !self.server.username().is_empty();
        let is_local =
            self.host() == "localhost" || self.host().parse().is_ok_and(|address: IpAddr| address.is_loopback());
        let tls = if is_implicit_tls {
            Tls::Wrapper(self.tls_parameters()?)
        } else if self.server.query() == Some("tls=off") {
            Tls::None
        } else if signs_in && !is_local {
            // A password never crosses a network in the clear.
            Tls::Required(self.tls_parameters()?)
        } else {
            Tls::Opportunistic(self.tls_parameters()?)
        };
        let usual_port = match (is_implicit_tls, signs_in) {
            (true, _) => smtp::SUBMISSIONS_PORT,
            (false, true) => smtp::SUBMISSION_PORT,
            (false, false) => smtp::SMTP_PORT,
        };
        let port = self.server.port().unwrap_or(usual_port);
        // "Dangerous" only in that it starts with no TLS, which is set here.
        let mut builder = AsyncSmtpTransport::<Tokio1Executor>::builder_dangerous(self.host()).port(port).tls(tls);
        if signs_in {
            let decode = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
            let password = decode(self.server.password().unwrap_or_default());
            builder = builder.credentials(Credentials::new(decode(self.server.username()), password));
        }
        Ok(builder.build())
    }

    /// Trusts the system's roots and the bundled ones, as HTTP does.
    fn tls_parameters(&self) -> Result<TlsParameters, smtp::Error> {
        let bundled = webpki_root_certs::TLS_SERVER_ROOT_CERTS
            .iter()
            .filter_map(|root| Certificate::from_der(root.to_vec()).ok());
        bundled
            .fold(TlsParameters::builder(self.host().to_owned()), |builder, root| builder.add_root_certificate(root))
            .build()
    }

    fn classify(&self, error: &smtp::Error) -> Refusal {
        let cause = format!("{}: {}", self.host(), redact::excerpt(&text::causes(error), 300));
        match error.status().map(u16::from) {
            // Too large, or taken for spam.
            Some(552 | 554) => Refusal::Content(cause),
            Some(530 | 534 | 535) => {
                Refusal::Blocked { cause, fix: "check the user and password in the channel's `url`" }
            }
            Some(500..) => Refusal::Blocked {
                cause,
                fix: "check the channel's `from` and `to`, and that this user may send as `from`",
            },
            // lettre reports a certificate that it does not trust as a failure of the connection.
            None if error.is_client() || error.is_tls() || cause.contains("certificate") => Refusal::Blocked {
                cause,
                fix: "use smtps:// for port 465 and smtp:// for 587; for a server with no valid certificate on a network that you trust, add ?tls=off",
            },
            _ => Refusal::Transient(cause),
        }
    }
}

/// A line break in a header's value would start another header.
fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}
