//! The `auth` setting, as an Authorization header.

use base64::Engine;
use reqwest::Method;
use reqwest::header::{ACCEPT, AUTHORIZATION, HeaderValue};
use url::Url;
use url::form_urlencoded::{Serializer, byte_serialize};

use crate::base::http::{FetchError, Fetcher, Request, label};
use crate::base::{StepError, redact};
use crate::formats::error::{Result, refuse};

pub enum Auth {
    Bearer(String),
    Basic {
        user: String,
        password: String,
    },
    /// OAuth2's client credentials grant.
    Client {
        token_url: Url,
        id: String,
        secret: String,
        extra: Vec<(&'static str, String)>,
    },
}

impl Auth {
    /// For OAuth2, each call gets a new token.
    pub async fn header(&self, fetcher: &Fetcher) -> Result<HeaderValue> {
        let (token_url, id, secret, extra) = match self {
            Self::Bearer(token) => return credential("Bearer", token),
            Self::Basic { user, password } => return basic(user, password),
            Self::Client { token_url, id, secret, extra } => (token_url, id, secret, extra),
        };
        let form =
            Serializer::new(String::new()).append_pair("grant_type", "client_credentials").extend_pairs(extra).finish();
        let mut request = Request {
            method: Method::POST,
            body: Some(("application/x-www-form-urlencoded", form)),
            ..Request::get(token_url.clone())
        };
        // RFC 6749 has both halves form-encoded first.
        let [id, secret] = [id, secret].map(|text| byte_serialize(text.as_bytes()).collect::<String>());
        request
            .headers
            .extend([(AUTHORIZATION, basic(&id, &secret)?), (ACCEPT, HeaderValue::from_static("application/json"))]);
        let response = fetcher.send(&request).await?;
        if !response.status().is_success() {
            return Err(FetchError::refused(response).await.into());
        }
        let reply = crate::base::http::read_limited(response, 1 << 20).await?;
        match serde_json::from_slice::<serde_json::Value>(&reply).unwrap_or_default()["access_token"].as_str() {
            Some(token) => credential("Bearer", token),
            None => refuse!("{} gave no access_token", label(token_url)),
        }
    }
}

fn basic(user: &str, password: &str) -> Result<HeaderValue> {
    redact::register(password);
    credential("Basic", &base64::engine::general_purpose::STANDARD.encode(format!("{user}:{password}")))
}

fn credential(scheme: &str, secret: &str) -> Result<HeaderValue> {
    redact::register(secret);
    let value = HeaderValue::try_from(format!("{scheme} {}", secret.trim()));
    value.map_err(|_| StepError::Abort("the token in `auth` has a character that a header cannot hold".into()))
}
