//! The keys of a `load` step that reads from a URL.

use std::sync::Arc;
use std::time::Duration;

use reqwest::Method;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;
use url::Url;

use crate::base::http::Fetcher;
use crate::base::template::{RUN_NAMES, Template};
use crate::base::{StepError, redact};
use crate::config::{self, ConfigTable, KeyError, Keys};
use crate::formats::Format;
use crate::sources::{Auth, Call, Cursors, Fetched, OnChange, Paginate, Web};
use crate::step::Context;

pub struct Api {
    url: Template,
    method: Method,
    headers: Vec<(HeaderName, Template)>,
    body: Option<Value>,
    /// What the placeholders in `body` may name.
    names: Vec<&'static str>,
    auth: Option<Auth>,
    paginate: Paginate,
    items: Vec<String>,
    item_column: Option<String>,
    gap: Duration,
    silence: Duration,
    format: Arc<dyn Format>,
}

impl Api {
    pub fn read(keys: &mut Keys, has_cursor: bool) -> Result<Self, KeyError> {
        let items = keys.words("each")?;
        let names =
            [&RUN_NAMES[..], if has_cursor { &["cursor"] } else { &[] }, if items.is_some() { &["item"] } else { &[] }]
                .concat();
        let url =
            Template::parse(&keys.required::<String>("from")?, &names).map_err(|cause| keys.error("from", cause))?;
        Url::parse(&url.render_url(&|_| "0".to_owned()))
            .map_err(|error| keys.error("from", format!("is not a valid URL: {error}")))?;

        let body = keys.raw("body").cloned();
        if let Some(body) = &body {
            fill(body, &names, &|_| String::new()).map_err(|cause| keys.error("body", cause))?;
        }
        let usual = if body.is_some() { Method::POST } else { Method::GET };
        let method = super::choice(keys, "method", &[("GET", &Method::GET), ("POST", &Method::POST)])?
            .map_or(usual, Method::clone);
        let item_column = keys.optional("each_column")?;
        if item_column.is_some() && items.is_none() {
            return Err(keys.missing("each"));
        }
        Ok(Self {
            url,
            method,
            headers: read_headers(keys, &names)?,
            body,
            names,
            auth: keys.table("auth", read_auth)?,
            paginate: read_paginate(keys)?,
            items: items.unwrap_or_else(|| vec![String::new()]),
            item_column,
            gap: keys.rate("rate")?.unwrap_or_default(),
            silence: config::at_least(keys, "read_timeout", Duration::from_millis(1))?
                .unwrap_or(Duration::from_secs(60)),
            format: super::format::read(keys)?,
        })
    }

    pub async fn fetch(
        &self,
        context: &Context,
        cursors: Option<Cursors>,
        on_change: OnChange,
    ) -> Result<Fetched, StepError> {
        let calls = self.items.iter().map(|item| {
            let value_of = |name: &str| match name {
                "item" => item.clone(),
                "cursor" => cursors.as_ref().map(|cursors| cursors.value(item)).unwrap_or_default(),
                _ => context.value(name).to_string(),
            };
            self.call(item, &value_of).map_err(StepError::Abort)
        });
        let calls = calls.collect::<Result<_, _>>()?;
        let (fetcher, format) = (Fetcher::new(self.gap, self.silence)?, self.format.clone());
        let web = Web {
            fetcher,
            auth: self.auth.as_ref(),
            paginate: &self.paginate,
            format,
            item_column: self.item_column.clone(),
        };
        web.fetch(calls, context.data_dir(), cursors, on_change).await
    }

    fn call(&self, item: &str, value_of: &dyn Fn(&str) -> String) -> Result<Call, String> {
        // Percent-encoding cannot keep these from moving up the URL's path.
        if matches!(item, "." | "..") {
            return Err(format!("`{item}` cannot be an item of `each`"));
        }
        let url = Url::parse(&self.url.render_url(value_of))
            .map_err(|error| format!("`from` is not a valid URL: {error}"))?;
        let mut headers = HeaderMap::new();
        for (name, template) in &self.headers {
            let value = HeaderValue::try_from(template.render(value_of).trim());
            headers.insert(
                name,
                value
                    .map_err(|_| format!("the value of the header {name} has a character that a header cannot hold"))?,
            );
        }
        let body = match &self.body {
            Some(Value::String(form)) => Some(
                Template::parse(form, &self.names)?
                    .render_with(value_of, |_, value| crate::base::template::percent_encode(&value))
                    .into(),
            ),
            Some(json) => Some(fill(json, &self.names, value_of)?),
            None => None,
        };
        Ok(Call { item: item.to_owned(), method: self.method.clone(), url, headers, body })
    }
}

/// Fills in the placeholders of each string in a JSON value, where they can only be text.
fn fill(value: &Value, names: &[&str], value_of: &dyn Fn(&str) -> String) -> Result<Value, String> {
    Ok(match value {
        Value::String(text) => Template::parse(text, names)?.render(value_of).into(),
        Value::Array(items) => items.iter().map(|item| fill(item, names, value_of)).collect::<Result<_, _>>()?,
        Value::Object(table) => {
            let filled = table.iter().map(|(key, value)| {
                let filled = fill(value, names, value_of)?;
                filled
                    .as_str()
                    .filter(|text| redact::is_secret_name(key) && text.len() >= redact::SHORTEST_PARAMETER)
                    .into_iter()
                    .for_each(redact::register);
                Ok((key.clone(), filled))
            });
            filled.collect::<Result<ConfigTable, String>>()?.into()
        }
        other => other.clone(),
    })
}

fn read_headers(keys: &mut Keys, names: &[&str]) -> Result<Vec<(HeaderName, Template)>, KeyError> {
    let written: std::collections::BTreeMap<String, String> = keys.optional("headers")?.unwrap_or_default();
    let read = |(name, value): (String, String)| {
        let template = Template::parse(&value, names).map_err(|cause| keys.error("headers", cause))?;
        if redact::is_secret_name(&name) {
            // Without its scheme, as in `Bearer …`.
            template.render(&|_| String::new()).split_whitespace().last().into_iter().for_each(redact::register);
        }
        Ok((
            HeaderName::try_from(&name)
                .map_err(|_| keys.error("headers", format!("`{name}` cannot be a header's name")))?,
            template,
        ))
    };
    written.into_iter().map(read).collect()
}

fn read_auth(keys: &mut Keys) -> Result<Auth, KeyError> {
    let required = |keys: &mut Keys, key| keys.text(key)?.ok_or_else(|| keys.missing(key));
    let secret = |keys: &mut Keys, key| required(keys, key).inspect(|secret| redact::register(secret));
    if keys.raw("bearer").is_some() {
        return Ok(Auth::Bearer(secret(keys, "bearer")?));
    }
    if let Some(user) = keys.text("user")? {
        return Ok(Auth::Basic { user, password: secret(keys, "password")? });
    }
    let Some(token_url) = keys.url("token_url")? else {
        return Err(keys.error(
            "auth",
            "needs `bearer`, or `user` and `password`, or `token_url`, `client_id` and `client_secret`",
        ));
    };
    let mut extra = Vec::new();
    for key in ["scope", "audience"] {
        extra.extend(keys.text(key)?.map(|value| (key, value)));
    }
    Ok(Auth::Client { token_url, id: required(keys, "client_id")?, secret: secret(keys, "client_secret")?, extra })
}

fn read_paginate(keys: &mut Keys) -> Result<Paginate, KeyError> {
    const FORMS: &str = "write \"link\", false, or a table with one of `page`, `offset`, `next`, `cursor` and `after`";
    match keys.raw("paginate") {
        None => return Ok(Paginate::Unset),
        Some(Value::Bool(false)) => return Ok(Paginate::Off),
        Some(Value::String(word)) if word.eq_ignore_ascii_case("link") => return Ok(Paginate::LinkHeader),
        Some(Value::Object(_)) => {}
        Some(_) => return Err(keys.error("paginate", FORMS)),
    }
    let read = |keys: &mut Keys| {
        Ok(if let Some(parameter) = keys.optional("page")? {
            Paginate::Page { parameter, start: keys.optional("start")?.unwrap_or(1) }
        } else if let Some(parameter) = keys.optional("offset")? {
            Paginate::Offset { parameter, start: keys.optional("start")?.unwrap_or(0) }
        } else if let Some(path) = keys.optional("next")? {
            Paginate::Next(path)
        } else if let Some(path) = keys.optional("cursor")? {
            Paginate::Token { path, parameter: keys.required("param")? }
        } else if let Some(column) = keys.optional("after")? {
            Paginate::After { column, parameter: keys.required("param")? }
        } else {
            return Err(keys.error("paginate", FORMS));
        })
    };
    Ok(keys.table("paginate", read)?.unwrap_or(Paginate::Unset))
}
