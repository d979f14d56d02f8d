//! The proxy variables, which every HTTP client obeys as curl does: `HTTPS_PROXY` or `HTTP_PROXY` by the
//! request's scheme, else `ALL_PROXY`, and none for a host in `NO_PROXY`.
//!
//! reqwest reads them. It passes over a value that it cannot use in silence, so etld says so.

const VARIABLES: [&str; 3] = ["ALL_PROXY", "HTTPS_PROXY", "HTTP_PROXY"];
const SCHEMES: [&str; 6] = ["http", "https", "socks4", "socks4a", "socks5", "socks5h"];

/// A line of the form `problem; fix` for each variable that is set and has no effect.
pub fn problems() -> Vec<String> {
    let problem = |name: &str| {
        let read = |name: String| Some((std::env::var(&name).ok()?, name));
        let (value, name) = read(name.to_owned()).or_else(|| read(name.to_lowercase()))?;
        // The value is not quoted, as a password in a malformed URL could not be masked.
        (!value.is_empty() && !is_usable(&value)).then(|| {
            format!("{name} is not a proxy's address, so it is ignored; write socks5h://host:port or http://host:port")
        })
    };
    VARIABLES.into_iter().filter_map(problem).collect()
}

fn is_usable(address: &str) -> bool {
    let (scheme, rest) = address.split_once("://").unwrap_or(("http", address));
    SCHEMES.contains(&scheme) && !rest.contains(' ') && url::Url::parse(&format!("http://{rest}")).is_ok()
}
