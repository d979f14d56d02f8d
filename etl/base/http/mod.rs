//! The rules that every HTTP client in etld follows.

mod body;
mod fetch;
pub mod proxy;

use std::time::Duration;

use reqwest::redirect::Policy;
use reqwest::{Certificate, Client, ClientBuilder};

pub use body::{ReplyBody, read_limited};
pub use fetch::{FetchError, Fetcher, Request, label, retry_after};

use super::text;

const MAX_REDIRECTS: usize = 10;

/// A client with timeouts, which sends no referer and follows redirects only within one origin.
/// It goes through the [`proxy`] that the environment names.
pub fn builder() -> ClientBuilder {
    // Bundled roots let the binary work in an image that has no certificates of its own.
    let roots = webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().filter_map(|root| Certificate::from_der(root).ok());
    // reqwest would forward a header such as X-Api-Key to wherever a redirect points.
    let same_origin = Policy::custom(|attempt| match attempt.previous() {
        [first, rest @ ..] if rest.len() < MAX_REDIRECTS && first.origin() == attempt.url().origin() => {
            attempt.follow()
        }
        _ => attempt.stop(),
    });
    Client::builder()
        .user_agent(concat!("etld/", env!("CARGO_PKG_VERSION")))
        .tls_certs_merge(roots)
        .connect_timeout(Duration::from_secs(15))
        .read_timeout(Duration::from_secs(60))
        .referer(false)
        .redirect(same_origin)
}

/// What went wrong, without the URL, which may hold a secret.
pub fn describe(error: reqwest::Error) -> String {
    text::causes(&error.without_url())
}
