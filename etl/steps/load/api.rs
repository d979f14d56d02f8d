//! The keys of a `load` step that reads from a URL.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use reqwest::Method;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;
use url::Url;

use crate::base::http::Fetcher;
use crate::base::template::{RUN_NAMES, Template};
use crate::base::{StepError, redact};
use crate::config::declaration::{Key, KeyShape};
use crate::config::values::{AtLeast, EnvText, Named, Rate, Words};
use crate::config::{ConfigTable, KeyError, Keys, choice_type, declare_keys};
use crate::formats::Format;
use crate::load::Load;
use crate::sources::{Auth, Call, Listing, Paginate, Web};
use crate::step::Context;

declare_keys! {
    pub mod key {
        /// Default: POST with a body, else GET
        method: Option<Method>;
        /// A table is sent as JSON, and a string as a form
        body: Option<Value>;
        /// Headers of each request
        headers: Option<Named<String>>;
        /// How to sign in
        auth: Option<auth_key::InlineTable>;
        /// How to ask for the next page
        paginate: Option<PaginateForms>;
        /// Whether fewer rows than the source states fail the load
        check_total: bool = true;
        /// One request for each of these, as {{ item }}
        each: Option<Words>;
        /// A column that gets each row's item
        each_column: Option<String>;
        /// A cap on requests, such as 5/s or 100/10m
        rate: Option<Rate>;
        /// How long the server may be silent
        read_timeout: AtLeast<1> = "60s";
    }
}

declare_keys! {
    mod auth_key {
        /// A token
        bearer: Option<EnvText>;
        /// For HTTP Basic
        user: Option<EnvText>;
        /// For HTTP Basic
        password: Option<EnvText>;
        /// For OAuth2's client credentials
        token_url: Option<Url>;
        /// For OAuth2
        client_id: Option<EnvText>;
        /// For OAuth2
        client_secret: Option<EnvText>;
        /// For OAuth2; optional
        scope: Option<EnvText>;
        /// For OAuth2; optional
        audience: Option<EnvText>;
    }
}

declare_keys! {
    mod paginate_key {
        /// The parameter that takes a page's number
        page: Option<String>;
        /// The parameter that takes the number of records so far
        offset: Option<String>;
        /// The first page or offset
        start: Option<u64>;
        /// The path of the next page's URL in a reply, or header.NAME
        next: Option<String>;
        /// The path of the next page's token in a reply, or header.NAME
        cursor: Option<String>;
        /// The column whose last value asks for the next page
        after: Option<String>;
        /// The parameter that takes the value of cursor or after, or header.NAME
        param: Option<String>;
    }
}

choice_type!(Method, [("GET", Method::GET), ("POST", Method::POST)]);

/// What `paginate` may be, which `read_paginate` tells apart.
struct PaginateForms;

impl KeyShape for PaginateForms {
    fn schema() -> Value {
        let mut table = paginate_key::InlineTable::schema();
        table["title"] = key::paginate.name.into();
        serde_json::json!({"anyOf": [table, {"const": "link"}, {"const": false}]})
    }
}

pub struct Api {
    url: Template,
    method: Method,
    headers: Vec<(HeaderName, Template)>,
    body: Option<Value>,
    /// What the placeholders in `body` may name.
    names: Vec<&'static str>,
    auth: Option<Auth>,
    paginate: Paginate,
    check_total: bool,
    /// The key's columns, under the source's names.
    key: Vec<String>,
    items: Vec<String>,
    pub item_column: Option<String>,
    gap: Duration,
    silence: Duration,
    format: Arc<dyn Format>,
}

impl Api {
    /// `read_url` reads `from`, given the names that its placeholders may have.
    pub fn read(
        keys: &mut Keys,
        load: &Load,
        read_url: impl FnOnce(&Keys, &[&str]) -> Result<Template, KeyError>,
    ) -> Result<Self, KeyError> {
        let items = keys.get(key::each)?.map(|each| each.0);
        let names = [
            &RUN_NAMES[..],
            if load.cursor.is_some() { &["cursor"] } else { &[] },
            if items.is_some() { &["item"] } else { &[] },
        ]
        .concat();
        let url = read_url(keys, &names)?;
        let body = keys.get(key::body)?;
        if let Some(body) = &body {
            fill(body, &names, &|_| String::new()).map_err(|cause| keys.error(key::body.name, cause))?;
        }
        let usual = if body.is_some() { Method::POST } else { Method::GET };
        let method = keys.get(key::method)?.unwrap_or(usual);
        let item_column = keys.get(key::each_column)?;
        if item_column.is_some() && items.is_none() {
            return Err(keys.missing(key::each.name));
        }
        Ok(Self {
            url,
            method,
            headers: read_headers(keys, &names)?,
            body,
            names,
            auth: keys.get_table(key::auth, read_auth)?,
            paginate: read_paginate(keys)?,
            check_total: keys.get(key::check_total)?,
            key: load.target.key.iter().map(|column| load.header_of(column).to_owned()).collect(),
            items: items.unwrap_or_else(|| vec![String::new()]),
            item_column,
            gap: keys.get(key::rate)?.map_or(Duration::ZERO, |rate| rate.gap),
            silence: keys.get(key::read_timeout)?.0,
            format: super::format::read(keys, load)?,
        })
    }

    pub fn reads_first_page_only(&self) -> bool {
        self.paginate == Paginate::Off
    }

    /// `cursor_of` gives an item's `{{ cursor }}`.
    pub async fn fetch(
        &self,
        context: &Context,
        cursor_of: &(dyn Fn(&str) -> String + Sync),
    ) -> Result<Listing, StepError> {
        let calls = self.items.iter().map(|item| {
            let value_of = |name: &str| match name {
                "item" => item.clone(),
                "cursor" => cursor_of(item),
                _ => context.value(name).to_string(),
            };
            self.call(item, &value_of).map_err(StepError::Abort)
        });
        let calls = calls.collect::<Result<_, _>>()?;
        let web = Web {
            fetcher: Fetcher::new(self.gap, self.silence)?,
            auth: self.auth.as_ref(),
            paginate: &self.paginate,
            format: self.format.clone(),
            item_column: self.item_column.clone(),
            key: self.key.clone(),
            check_total: self.check_total,
        };
        web.fetch(calls, context.data_dir()).await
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
                    .for_each(|text| redact::register_variable(key, text));
                Ok((key.clone(), filled))
            });
            filled.collect::<Result<ConfigTable, String>>()?.into()
        }
        other => other.clone(),
    })
}

fn read_headers(keys: &mut Keys, names: &[&str]) -> Result<Vec<(HeaderName, Template)>, KeyError> {
    let written: BTreeMap<String, String> = keys.get(key::headers)?.into_iter().flat_map(|headers| headers.0).collect();
    let read = |(name, value): (String, String)| {
        let template = Template::parse(&value, names).map_err(|cause| keys.error(key::headers.name, cause))?;
        if redact::is_secret_name(&name) {
            // Without its scheme, as in `Bearer …`.
            let value = template.render(&|_| String::new());
            redact::register_variable(&name, value.split_whitespace().last().unwrap_or_default());
        }
        Ok((
            HeaderName::try_from(&name)
                .map_err(|_| keys.error(key::headers.name, format!("`{name}` cannot be a header's name")))?,
            template,
        ))
    };
    written.into_iter().map(read).collect()
}

fn read_auth(keys: &mut Keys) -> Result<Auth, KeyError> {
    let secret = |keys: &mut Keys, key: Key<Option<EnvText>>| {
        let EnvText(secret) = keys.require(key)?;
        redact::register(&secret);
        Ok(secret)
    };
    if keys.raw(auth_key::bearer.name).is_some() {
        return Ok(Auth::Bearer(secret(keys, auth_key::bearer)?));
    }
    if let Some(EnvText(user)) = keys.get(auth_key::user)? {
        return Ok(Auth::Basic { user, password: secret(keys, auth_key::password)? });
    }
    let Some(token_url) = keys.get(auth_key::token_url)? else {
        let forms = "needs `bearer`, or `user` and `password`, or `token_url`, `client_id` and `client_secret`";
        return Err(keys.error(key::auth.name, forms));
    };
    let mut extra = Vec::new();
    for key in [auth_key::scope, auth_key::audience] {
        let name = key.name;
        extra.extend(keys.get(key)?.map(|value| (name, value.0)));
    }
    let id = keys.require(auth_key::client_id)?.0;
    Ok(Auth::Client { token_url, id, secret: secret(keys, auth_key::client_secret)?, extra })
}

fn read_paginate(keys: &mut Keys) -> Result<Paginate, KeyError> {
    const FORMS: &str = "write \"link\", false, or a table with one of `page`, `offset`, `next`, `cursor` and `after`";
    match keys.raw(key::paginate.name) {
        None => return Ok(Paginate::Unset),
        Some(Value::Bool(false)) => return Ok(Paginate::Off),
        Some(Value::String(word)) if word.eq_ignore_ascii_case("link") => return Ok(Paginate::LinkHeader),
        Some(Value::Object(_)) => {}
        Some(_) => return Err(keys.error(key::paginate.name, FORMS)),
    }
    let read = |keys: &mut Keys| {
        Ok(if let Some(parameter) = keys.get(paginate_key::page)? {
            Paginate::Page { parameter, start: keys.get(paginate_key::start)?.unwrap_or(1) }
        } else if let Some(parameter) = keys.get(paginate_key::offset)? {
            Paginate::Offset { parameter, start: keys.get(paginate_key::start)?.unwrap_or(0) }
        } else if let Some(path) = keys.get(paginate_key::next)? {
            Paginate::Next(path)
        } else if let Some(path) = keys.get(paginate_key::cursor)? {
            Paginate::Token { path, parameter: keys.require(paginate_key::param)? }
        } else if let Some(column) = keys.get(paginate_key::after)? {
            Paginate::After { column, parameter: keys.require(paginate_key::param)? }
        } else {
            return Err(keys.error(key::paginate.name, FORMS));
        })
    };
    Ok(keys.table(key::paginate.name, read)?.unwrap_or(Paginate::Unset))
}
