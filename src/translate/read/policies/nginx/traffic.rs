//! The annotations that shape traffic: redirects, headers, CORS, limits, retries and affinity.

use super::effects::{Edit, Effects};
use super::values::{self, expected};
use super::variables::{self, Text};
use super::written::Written;
use crate::model::matcher::{PathMatch, TextMatch};
use crate::model::policy::{Affinity, Answer, CookieAffinity, RateLimit, Retries};
use crate::model::route::{Cors, Rule};
use crate::model::{Fault, Source, hostname};
use crate::translate::read::reader::Reader;
use std::sync::Arc;
use std::time::Duration;

const CORS_METHODS: &str = "GET, PUT, POST, DELETE, PATCH, OPTIONS";
const CORS_HEADERS: &str = "DNT,Keep-Alive,User-Agent,X-Requested-With,If-Modified-Since,\
                            Cache-Control,Content-Type,Range,Authorization";
const CORS_MAX_AGE_SECONDS: i32 = 1_728_000;
const BURST_MULTIPLIER: u32 = 5;
const USUAL_TRIES: u32 = 3;
const MAX_TRIES: u32 = 10;
/// How long nginx waits for a response when only the other direction's limit is written.
const USUAL_READ_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Traffic {
    pub effects: Effects,
    pub cors: Option<Arc<Cors>>,
    rate_limits: Vec<RateLimit>,
    retries: Option<Retries>,
    affinity: Option<Affinity>,
    is_unlogged: bool,
}

impl Traffic {
    pub fn read(reader: &mut Reader, written: &mut Written) -> Self {
        let by_hash = written.read(reader, "upstream-hash-by", variables::template);
        let by_cookie = cookie_affinity(reader, written).map(Affinity::Cookie);
        Self {
            effects: effects(reader, written),
            cors: cors(reader, written).map(Arc::new),
            rate_limits: rate_limits(reader, written),
            retries: retries(reader, written),
            affinity: by_cookie.or(by_hash.map(Affinity::Hash)),
            is_unlogged: written.read(reader, "enable-access-log", values::flag) == Some(false),
        }
    }

    /// Applies all but its `effects`.
    pub fn apply(&self, rule: &mut Rule) {
        let mut affinity = self.affinity.clone();
        if let Some(Affinity::Cookie(cookie)) = &mut affinity {
            let matched = &rule.matcher.path;
            cookie.path.get_or_insert_with(|| cookie_path(matched));
        }
        rule.cors.clone_from(&self.cors);
        let policy = rule.policy_mut();
        policy.rate_limits.clone_from(&self.rate_limits);
        policy.retries.clone_from(&self.retries);
        policy.affinity = affinity;
        policy.is_unlogged = self.is_unlogged;
    }
}

fn effects(reader: &mut Reader, written: &mut Written) -> Effects {
    let mut effects = Effects::default();
    let temporal = redirect(reader, written, "temporal-redirect", 302);
    let permanent = redirect(reader, written, "permanent-redirect", 301);
    effects.answer = temporal.or(permanent);
    effects.max_body = written.read(reader, "proxy-body-size", values::size);

    written.read(reader, "upstream-vhost", |host| effects.set_host(host));
    let prefix = "x-forwarded-prefix";
    let prefix = written.read(reader, prefix, |value| Edit::set(prefix, value));
    effects.request.extend(prefix);
    let listed = written.follow(reader, "custom-headers", listed_headers);
    effects.response.extend(listed.into_iter().flatten());

    let read_timeout = written.read(reader, "proxy-read-timeout", values::time);
    let send_timeout = written.read(reader, "proxy-send-timeout", values::time);
    if read_timeout.is_some() || send_timeout.is_some() {
        effects.allow_silence(read_timeout.unwrap_or(USUAL_READ_TIMEOUT));
        effects.allow_silence(send_timeout.unwrap_or_default());
    }
    effects
}

fn redirect(reader: &mut Reader, written: &mut Written, name: &str, usual: u16) -> Option<Answer> {
    let status = written.read(reader, &format!("{name}-code"), values::redirect_status);
    Some(Answer {
        status: status.unwrap_or(usual),
        location: Some(written.read(reader, name, variables::location)?),
        body: None,
    })
}

/// A `$` in these values is text.
fn listed_headers(reader: &mut Reader, from: &Source, text: &str) -> Result<Vec<Edit>, Fault> {
    let mut edits = Vec::new();
    for (name, value) in values::listed_headers(reader, from, text)? {
        edits.push(match value.as_str() {
            "" => Edit::Remove(name),
            value => Edit::Set(name, Text::fixed(value)?),
        });
    }
    Ok(edits)
}

fn cors(reader: &mut Reader, written: &mut Written) -> Option<Cors> {
    if !written.read(reader, "enable-cors", values::flag)? {
        return None;
    }
    let any_origin = TextMatch::Exact("*".into());
    // A list that cannot be read must not fall back to every origin.
    let origins = match written.text("cors-allow-origin") {
        Some(_) => written.read(reader, "cors-allow-origin", |text| {
            values::list(text).map(origin).collect()
        })?,
        None => vec![any_origin.clone()],
    };
    let mut tokens = |name, usual| {
        let listed = written.read(reader, name, values::tokens);
        listed.unwrap_or_else(|| values::list(usual).map(String::from).collect())
    };
    let methods = tokens("cors-allow-methods", CORS_METHODS);
    let headers = tokens("cors-allow-headers", CORS_HEADERS);
    let exposed = tokens("cors-expose-headers", "");
    let max_age = written.read(reader, "cors-max-age", |text| {
        text.parse().map_err(|_| expected("a number of seconds"))
    });
    let credentials = match written.text("cors-allow-credentials") {
        Some(_) => written.read(reader, "cors-allow-credentials", values::flag) == Some(true),
        None => true,
    };
    Some(Cors {
        // nginx answers `*`, to which browsers send no credentials. Envoy names the origin, so
        // every site could read a visitor's answers if they were allowed.
        credentials: credentials && !origins.contains(&any_origin),
        origins,
        methods,
        headers,
        exposed,
        max_age: max_age.unwrap_or(CORS_MAX_AGE_SECONDS),
    })
}

/// A `*` in the host stands for one label.
fn origin(written: &str) -> Result<TextMatch, Fault> {
    const MAX_BYTES: usize = 300;

    let origin = written.to_ascii_lowercase();
    let is_origin_byte = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:*[]+".contains(&byte);
    let is_part = |part: &str| !part.is_empty() && part.bytes().all(is_origin_byte);
    let parts = origin.split_once("://");
    let is_origin = parts.is_some_and(|(scheme, host)| is_part(scheme) && is_part(host));
    if !matches!(written, "*" | "null") && (!is_origin || origin.len() > MAX_BYTES) {
        return Err(expected("* or origins such as https://app.example.com"));
    }
    Ok(match origin.split_once("://*") {
        Some((scheme, domain)) => {
            let [scheme, domain] = [scheme, domain].map(regex_syntax::escape);
            TextMatch::Regex(format!("{scheme}://[a-z0-9-]+{domain}"))
        }
        None => TextMatch::Exact(origin),
    })
}

fn rate_limits(reader: &mut Reader, written: &mut Written) -> Vec<RateLimit> {
    let multiplier = written.read(reader, "limit-burst-multiplier", values::number);
    let multiplier = multiplier.filter(|multiplier| *multiplier > 0);
    let multiplier = multiplier.unwrap_or(BURST_MULTIPLIER);
    let mut limits = Vec::new();
    for (name, seconds) in [("limit-rps", 1), ("limit-rpm", 60)] {
        if let Some(requests @ 1..) = written.read(reader, name, values::number) {
            limits.push(RateLimit {
                requests,
                period: Duration::from_secs(seconds),
                // nginx's burst is on top of the request that is due.
                burst: requests.saturating_mul(multiplier).saturating_add(1),
            });
        }
    }
    limits
}

fn retries(reader: &mut Reader, written: &mut Written) -> Option<Retries> {
    let listed = written.read(reader, "proxy-next-upstream", retry_conditions);
    let tries = written.read(reader, "proxy-next-upstream-tries", values::number);
    if listed.is_none() && tries.is_none() {
        return None;
    }
    let tries = match tries.unwrap_or(USUAL_TRIES) {
        _ if written.text("proxy-next-upstream") == Some("off") => 1,
        0 => MAX_TRIES,
        tries => tries.min(MAX_TRIES),
    };
    Some(Retries {
        count: tries - 1,
        ..listed.unwrap_or_default()
    })
}

fn retry_conditions(text: &str) -> Result<Retries, Fault> {
    let mut retries = Retries::default();
    for condition in text.split_whitespace() {
        match (condition, condition.strip_prefix("http_").map(str::parse)) {
            ("error" | "timeout" | "invalid_header" | "off", _) => {}
            ("non_idempotent", _) => retries.repeats_any_method = true,
            (_, Some(Ok(status @ 400..=599))) => retries.statuses.push(status),
            _ => return Err(expected("conditions such as error timeout http_503")),
        }
    }
    Ok(retries)
}

fn cookie_affinity(reader: &mut Reader, written: &mut Written) -> Option<CookieAffinity> {
    written.read(reader, "affinity", |text| match text {
        "cookie" => Ok(()),
        _ => Err(expected("cookie")),
    })?;
    let name = written.read(reader, "session-cookie-name", values::token);
    let path = written.read(reader, "session-cookie-path", |path| {
        if !is_cookie_path(path) {
            return Err(expected("a path that begins with /, and has no ; or space"));
        }
        Ok(path.into())
    });
    let domain = written.read(reader, "session-cookie-domain", |domain| {
        Ok(hostname::normalise(domain.trim_start_matches('.'))?)
    });
    let same_site = written.read(reader, "session-cookie-samesite", |text| {
        let mut known = ["None", "Lax", "Strict"].into_iter();
        let found = known.find(|known| known.eq_ignore_ascii_case(text));
        found.ok_or_else(|| expected("None, Lax or Strict"))
    });
    let is_secure = written.read(reader, "session-cookie-secure", values::flag);
    let max_age = written.read(reader, "session-cookie-max-age", values::time);
    let expires = written.read(reader, "session-cookie-expires", values::time);
    Some(CookieAffinity {
        name: name.unwrap_or_else(|| "INGRESSCOOKIE".into()),
        path,
        domain,
        same_site: same_site.map(String::from),
        // Browsers drop a cookie for all sites that is not secure.
        is_secure: is_secure == Some(true) || same_site == Some("None"),
        max_age: max_age.or(expires),
        ignores_split: false,
    })
}

fn is_cookie_path(path: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_graphic() && byte != b';';
    path.starts_with('/') && path.bytes().all(is_allowed)
}

fn cookie_path(matched: &PathMatch) -> String {
    match matched {
        PathMatch::Exact(path) | PathMatch::Segments(path) if is_cookie_path(path) => path.clone(),
        _ => "/".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_origin_has_one_label() {
        let exact = |origin: &str| Some(TextMatch::Exact(origin.into()));
        let pattern = r"https://[a-z0-9-]+\.a\.test:8443";
        let cases = [
            ("*", exact("*")),
            ("HTTPS://A.test", exact("https://a.test")),
            (
                "https://*.a.test:8443",
                Some(TextMatch::Regex(pattern.into())),
            ),
            ("https://a.test/", None),
            ("$http_origin", None),
        ];
        for (written, expected) in cases {
            assert_eq!(origin(written).ok(), expected, "{written}");
        }
    }
}
