//! Which of a listener's routes takes a request, worked out as Envoy does. `edgepod explain` prints
//! it, and `doctor` learns from it what to expect.

use super::hostname::Host;
use super::lineup::{Step, lineup};
use super::matcher::{PathMatch, TextMatch};
use super::route::Route;
use super::{Listener, pattern};
use itertools::Itertools;
use percent_encoding::percent_decode_str;
use std::collections::HashSet;
use url::Url;

pub struct Request {
    pub host: Host,
    pub is_secure: bool,
    pub method: String,
    /// It is normalised, as by Envoy.
    pub path: String,
    pub query: Option<String>,
    /// The names are in lower case.
    pub headers: Vec<(String, String)>,
}

/// Why a route does not take a request.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Miss {
    #[error("its wildcard stands for one label")]
    Labels,
    #[error("it is only for {0}")]
    Host(Host),
    #[error("it is only for plain HTTP")]
    Scheme,
    #[error("the path differs")]
    Path,
    #[error("the method differs")]
    Method,
    #[error("the header {0} is missing or differs")]
    Header(String),
    #[error("the query parameter {0} is missing or differs")]
    Query(String),
    #[error("the request is not gRPC")]
    Grpc,
}

impl Request {
    /// A GET with no headers.
    pub fn to(url: &Url) -> anyhow::Result<Self> {
        Ok(Self {
            host: Host::parse(url.host_str())?,
            is_secure: url.scheme() == "https",
            method: "GET".into(),
            path: unescape_unreserved(url.path()),
            query: url.query().map(String::from),
            headers: Vec::new(),
        })
    }

    /// Envoy joins the values of a repeated header.
    fn header(&self, name: &str) -> Option<String> {
        match (name, &self.query) {
            (":path", Some(query)) => return Some(format!("{}?{query}", self.path)),
            (":path", None) => return Some(self.path.clone()),
            ("host" | ":authority", _) => return Some(self.host.to_string()),
            _ => {}
        }
        let named = self.headers.iter().filter(|(given, _)| given == name);
        let mut values = named.map(|(_, value)| value).peekable();
        values.peek()?;
        Some(values.join(","))
    }

    /// Envoy looks only at a parameter's first value, and does not decode it.
    fn parameter(&self, name: &str) -> Option<&str> {
        let pairs = self.query.as_deref()?.split('&');
        let mut pairs = pairs.map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        let (_, value) = pairs.find(|(given, _)| *given == name)?;
        Some(value)
    }
}

/// `%61` is another spelling of `a`, but `%2F` is none of `/`.
fn unescape_unreserved(path: &str) -> String {
    let mut pieces = path.split('%');
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let escape = format!("%{}", piece.get(..2).unwrap_or_default());
        match percent_decode_str(&escape).next() {
            Some(byte) if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) => {
                plain.push(byte.into());
                plain += &piece[2..];
            }
            _ => plain += &format!("%{piece}"),
        }
    }
    plain
}

/// Envoy picks the narrowest hostname that covers the request's, and tries only its routes.
pub fn virtual_host(listener: &Listener, host: &Host) -> Option<Host> {
    let covering: HashSet<&Host> = listener.hosts().filter(|name| name.covers(host)).collect();
    host.and_wider().find(|name| covering.contains(name))
}

/// What a request for this host is tried against, in order.
pub fn steps<'a>(listener: &'a Listener, host: &Host) -> Vec<Step<'a>> {
    let Some(name) = virtual_host(listener, host) else {
        return Vec::new();
    };
    let routes = listener.routes.iter().filter(|route| route.host == name);
    let login = listener.logins.get(&name).map(AsRef::as_ref);
    lineup(login, &Vec::from_iter(routes))
}

/// A route that takes only a share of the requests counts as taking this one.
pub fn miss(route: &Route, request: &Request) -> Option<Miss> {
    let matcher = &route.rule.matcher;
    let one_label_wider = request.host.wider().next();
    if route.one_label && !route.host.is_any() && one_label_wider.as_ref() != Some(&route.host) {
        return Some(Miss::Labels);
    }
    if let Some(host) = &matcher.only_host
        && !host.covers(&request.host)
    {
        return Some(Miss::Host(host.clone()));
    }
    if route.plain_only && request.is_secure {
        return Some(Miss::Scheme);
    }
    let within = PathMatch::segments(matcher.within.as_deref().unwrap_or_default());
    if !has_path(&matcher.path, &request.path) || !has_path(&within, &request.path) {
        return Some(Miss::Path);
    }
    if matcher
        .method
        .iter()
        .any(|method| *method != request.method)
    {
        return Some(Miss::Method);
    }
    for (name, wanted) in &matcher.headers {
        if !has_text(wanted, request.header(&name.to_lowercase()).as_deref()) {
            return Some(Miss::Header(name.clone()));
        }
    }
    for (name, wanted) in &matcher.query {
        if !has_text(wanted, request.parameter(name)) {
            return Some(Miss::Query(name.clone()));
        }
    }
    let media_type = request.header("content-type").unwrap_or_default();
    if matcher.grpc.is_some() && !media_type.starts_with("application/grpc") {
        return Some(Miss::Grpc);
    }
    None
}

fn has_path(wanted: &PathMatch, path: &str) -> bool {
    match wanted {
        PathMatch::Regex(pattern) => matches_whole(pattern, path),
        _ => wanted.may_cover(&PathMatch::Exact(path.into())),
    }
}

fn has_text(wanted: &TextMatch, text: Option<&str>) -> bool {
    text.is_some_and(|text| match wanted {
        TextMatch::Exact(exact) => exact == text,
        TextMatch::Regex(pattern) => matches_whole(pattern, text),
    })
}

fn matches_whole(pattern: &str, text: &str) -> bool {
    let regex = pattern::compile(&format!("^(?:{pattern})$"));
    regex.is_ok_and(|regex| regex.is_match(text.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_normalised_as_envoy_does() {
        for (written, expected) in [
            ("/a/../%61dmin", "/admin"),
            ("/a/%2e%2e/b", "/b"),
            ("/a%2Fb", "/a%2Fb"),
            ("/100%", "/100%"),
            ("/%zz%4", "/%zz%4"),
        ] {
            let url = Url::parse(&format!("https://a.example.com{written}")).unwrap();
            assert_eq!(Request::to(&url).unwrap().path, expected);
        }
    }
}
