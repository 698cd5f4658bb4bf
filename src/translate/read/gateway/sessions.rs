//! Reads a rule's `sessionPersistence` into an affinity. Older releases of the Gateway API have other
//! names for its fields, and both are read.

use super::backend::Dialer;
use super::duration;
use super::filters::header_name;
use crate::api::gateway::{RouteRule, SessionPersistence};
use crate::model::fault::GatewayFault;
use crate::model::policy::{Affinity, CookieAffinity};
use crate::model::{Fault, digest};
use crate::translate::read::policies::waivers::Waivers;

const FIELD: &str = "sessionPersistence";

/// `index` is the rule's place in its route, and `outcomes` is into how many parts it is split.
pub fn affinity(
    dialer: &mut Dialer,
    rule: &RouteRule,
    index: usize,
    outcomes: usize,
) -> Option<Affinity> {
    let written = rule.session_persistence.as_deref()?;
    let waivers = Waivers::of(dialer.reader.snapshot, dialer.route);
    // Each rule has sessions of its own.
    let rule_name = rule.name.clone().unwrap_or_else(|| index.to_string());
    let unique = digest(&[&dialer.route.to_string(), &rule_name], 10);
    let affinity = match read(written, &format!("session-{unique}")) {
        Ok(affinity) => affinity,
        Err(cause) => {
            waivers.warn(dialer.reader, FIELD, Fault::from(cause).within(FIELD));
            return None;
        }
    };
    for (field, why) in unhonoured(written, &affinity, outcomes) {
        let cause = GatewayFault::SessionPersistence { field, why };
        waivers.warn(dialer.reader, field, cause.into());
    }
    Some(affinity)
}

fn read(written: &SessionPersistence, default_name: &str) -> Result<Affinity, GatewayFault> {
    let name_from = |name: &Option<String>| {
        let name = name.as_deref().or(written.session_name.as_deref());
        name.unwrap_or(default_name).to_owned()
    };
    match written.r#type.as_deref().unwrap_or("Cookie") {
        "Cookie" => {}
        "Header" => {
            let name = header_name(&name_from(&written.header.name))?;
            return Ok(Affinity::Header(name));
        }
        other => {
            let written = other.into();
            return Err(GatewayFault::UnknownSessionType { written });
        }
    }

    let cookie = &written.cookie;
    let name = name_from(&cookie.name);
    let path = cookie.path.clone().unwrap_or_else(|| "/".into());
    // A cookie's name is made of the same characters as a header's.
    let is_path = path
        .bytes()
        .all(|byte| byte.is_ascii_graphic() && byte != b';');
    if http::HeaderName::try_from(&name).is_err() || !is_path {
        return Err(GatewayFault::InvalidCookie { name, path });
    }
    let lifetime = cookie.lifetime_type.as_ref();
    let lifetime = lifetime.or(written.cookie_config.lifetime_type.as_ref());
    let max_age = match lifetime.map(String::as_str) {
        Some("Permanent") => duration::parse(written.absolute_timeout.as_deref())?,
        _ => None,
    };
    Ok(Affinity::Cookie(CookieAffinity {
        name,
        path: Some(path),
        max_age,
        ..CookieAffinity::default()
    }))
}

/// The fields that the affinity leaves out, each with its reason and cure.
fn unhonoured(
    written: &SessionPersistence,
    affinity: &Affinity,
    outcomes: usize,
) -> Vec<(&'static str, &'static str)> {
    let mut fields = Vec::new();
    let expires = matches!(affinity, Affinity::Cookie(cookie) if cookie.max_age.is_some());
    if written.absolute_timeout.is_some() && !expires {
        let why = "only a cookie can expire; set its lifetimeType to Permanent";
        fields.push(("absoluteTimeout", why));
    }
    if written.idle_timeout.is_some() {
        fields.push(("idleTimeout", "no record of sessions is kept; remove it"));
    }
    if outcomes > 1 {
        let why = "their filters make each a rule of its own; move those filters to the rule";
        fields.push(("backendRefs", why));
    }
    fields
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;

    #[test]
    fn both_spellings_of_the_fields_are_read() {
        let cookie = |name: &str, path: &str, seconds: Option<u64>| {
            Some(Affinity::Cookie(CookieAffinity {
                name: name.into(),
                path: Some(path.into()),
                max_age: seconds.map(Duration::from_secs),
                ..CookieAffinity::default()
            }))
        };
        let header = |name: &str| Some(Affinity::Header(name.into()));
        let cases = [
            ("{}", cookie("made", "/", None)),
            ("{cookie: {name: a, path: /b}}", cookie("a", "/b", None)),
            ("{absoluteTimeout: 1m}", cookie("made", "/", None)),
            (
                "{absoluteTimeout: 1m, cookie: {lifetimeType: Permanent}}",
                cookie("made", "/", Some(60)),
            ),
            (
                "{sessionName: a, absoluteTimeout: 1m, cookieConfig: {lifetimeType: Permanent}}",
                cookie("a", "/", Some(60)),
            ),
            ("{type: Header, header: {name: X-A}}", header("x-a")),
            ("{type: Header, sessionName: X-A}", header("x-a")),
            ("{type: Url}", None),
            ("{cookie: {name: 'a b'}}", None),
            ("{cookie: {path: '/; Secure'}}", None),
        ];
        for (yaml, expected) in cases {
            let written = serde_saphyr::from_str(yaml).unwrap();
            assert_eq!(read(&written, "made").ok(), expected, "{yaml}");
        }
    }
}
