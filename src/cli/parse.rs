//! The values that flags take. Each error says what to write.

use crate::model::Key;
use crate::model::hostname::{Host, normalise};
use http::Uri;
use std::ops::RangeInclusive;
use std::time::Duration;
use url::Url;

pub fn api_url(text: &str) -> Result<Url, &'static str> {
    match Url::parse(text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") && url.query().is_none() => Ok(url),
        _ => Err("write a URL such as https://api.cloudflare.com/client/v4"),
    }
}

/// The scheme may be left out.
pub fn api_server(text: &str) -> Result<Uri, &'static str> {
    let parsed = if text.contains("://") {
        text.parse::<Uri>()
    } else {
        format!("https://{text}").parse()
    };
    match parsed {
        Ok(url) if url.scheme_str() == Some("https") => Ok(url),
        _ => Err("write https://HOST:PORT; a token is never sent without TLS"),
    }
}

pub fn cluster_name(text: &str) -> Result<String, &'static str> {
    let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
    if (1..=32).contains(&text.len()) && text.bytes().all(is_allowed) {
        Ok(text.into())
    } else {
        Err("write 1 to 32 lower-case letters, digits and hyphens")
    }
}

pub fn object_key(text: &str) -> Result<Key, &'static str> {
    match text.split('/').collect::<Vec<_>>()[..] {
        [namespace, name] if !namespace.is_empty() && !name.is_empty() => {
            Ok(Key::new(namespace, name))
        }
        _ => Err("write NAMESPACE/NAME, such as network/external"),
    }
}

/// A DNS name that is no wildcard.
pub fn domain(text: &str) -> Result<String, &'static str> {
    match normalise(text) {
        Ok(name) if !name.starts_with('*') => Ok(name),
        _ => Err("write a domain such as example.com"),
    }
}

/// A hostname that is no wildcard.
pub fn host(text: &str) -> Result<Host, &'static str> {
    match Host::parse(Some(text)) {
        Ok(host) if host.wildcard_suffix().is_none() => Ok(host),
        _ => Err("write a hostname such as api.example.com"),
    }
}

/// A hostname that can have a record. It may be a wildcard.
pub fn public_host(text: &str) -> Result<Host, &'static str> {
    match Host::parse(Some(text)) {
        Ok(host) if !host.is_any() => Ok(host),
        _ => Err("write a hostname such as app.example.com or *.example.com"),
    }
}

/// An absolute path that needs no quoting anywhere.
pub fn plain_path(text: &str) -> Result<String, &'static str> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"/-_.".contains(&byte);
    if text.starts_with('/') && text.len() > 1 && text.bytes().all(is_allowed) {
        Ok(text.trim_end_matches('/').into())
    } else {
        Err("write an absolute path of letters, digits, dots, hyphens and underscores")
    }
}

/// `NAME=VALUE`.
pub fn variable(text: &str) -> Result<(String, String), &'static str> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
    match text.split_once('=') {
        Some((name, value))
            if !name.is_empty()
                && name.bytes().all(is_allowed)
                && !value.contains(char::is_control) =>
        {
            Ok((name.into(), value.into()))
        }
        _ => Err("write NAME=VALUE, on one line"),
    }
}

/// `FIRST-LAST`, or one port alone.
pub fn port_range(text: &str) -> Result<RangeInclusive<u16>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.parse(), last.parse()) {
        (Ok(first), Ok(last)) if 0 < first && first <= last => Ok(first..=last),
        _ => Err("write two ports, the lower first, such as 17610-17999"),
    }
}

/// Makes a parser of times such as `30s` or `2m`, which must lie within `seconds`.
pub fn time(seconds: RangeInclusive<u64>) -> impl Fn(&str) -> Result<Duration, String> + Clone {
    move |text| match humantime::parse_duration(text) {
        Ok(time) if seconds.contains(&time.as_secs()) => Ok(time),
        _ => Err(format!(
            "write a time from {}s to {}s, such as 30s or 2m",
            seconds.start(),
            seconds.end()
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_api_server_is_reached_only_over_tls() {
        let cases = [
            ("10.0.0.1:6443", true),
            ("https://10.0.0.1:6443", true),
            ("http://10.0.0.1:6443", false),
            ("", false),
        ];
        for (text, is_valid) in cases {
            assert_eq!(api_server(text).is_ok(), is_valid, "{text:?}");
        }
    }

    #[test]
    fn a_host_is_one_name() {
        assert_eq!(
            host("API.example.com.").unwrap().as_str(),
            "api.example.com"
        );
        for text in ["", " ", "*", "*.example.com", "https://example.com"] {
            assert!(host(text).is_err(), "{text:?}");
            assert!(domain(text).is_err(), "{text:?}");
        }
    }

    #[test]
    fn a_port_range_rises_from_above_zero() {
        let cases = [
            ("17610-17999", Some(17610..=17999)),
            ("80", Some(80..=80)),
            ("90-80", None),
            ("0-80", None),
            ("80-65536", None),
            ("80-", None),
        ];
        for (text, expected) in cases {
            assert_eq!(port_range(text).ok(), expected, "{text:?}");
        }
    }

    #[test]
    fn a_time_lies_within_its_bounds() {
        let cases = [
            ("1s", Some(1)),
            ("3m", Some(180)),
            ("500ms", None),
            ("181s", None),
            ("30", None),
        ];
        for (text, seconds) in cases {
            let expected = seconds.map(Duration::from_secs);
            assert_eq!(time(1..=180)(text).ok(), expected, "{text:?}");
        }
    }
}
