//! Traefik's annotations on the Service behind a rule of an Ingress.

use super::annotations::{self, Place, Written};
use super::follow;
use super::walk::Walk;
use crate::model::policy::{Affinity, CookieAffinity};
use crate::model::route::{Action, Forward, Rule};
use crate::model::upstream::Transport;
use crate::model::{Fault, Key, digest, hostname};
use crate::translate::snapshot::Snapshot;
use std::time::Duration;

const STICKY: &str = "service.sticky.cookie";

/// The rule's Services that have annotations of Traefik's, each with those.
pub fn annotated_behind<'a>(snapshot: &'a Snapshot, rule: &Rule) -> Vec<(Key, Vec<Written<'a>>)> {
    let Action::Forward(forward) = &rule.action else {
        return Vec::new();
    };
    let mut annotated = Vec::new();
    for upstream in forward.destinations.iter().flat_map(|to| &to.upstream) {
        let key = upstream.target.named_service();
        let service = snapshot.services.get(&key);
        let written = service.map(|service| annotations::written(&service.metadata));
        if let Some(written) = written.filter(|written| !written.is_empty()) {
            annotated.push((key, written));
        }
    }
    annotated
}

pub fn read(walk: &mut Walk, service: &Key, written: &[Written], rule: &mut Rule) {
    let Action::Forward(forward) = &mut rule.action else {
        return;
    };
    let mut sticky = Sticky::new(service);
    let describe = |fault: Fault| fault.within(format!("Service {service}"));
    let honour = |walk: &mut Walk, annotation: &Written| {
        match annotation.name.as_str() {
            "service.middlewares" => follow::list(walk, &service.namespace, annotation.list()?),
            "service.serversscheme" => set_scheme(forward, service, annotation)?,
            "service.passhostheader" if !annotation.flag()? => {
                forward.host = Some(own_name(walk.reader.snapshot, service));
            }
            name if name.starts_with(STICKY) => sticky.set(annotation)?,
            _ => {}
        }
        Ok(())
    };
    annotations::read(walk, written, Some(Place::Service), describe, honour);
    if sticky.is_on == Some(true) {
        walk.stack.policy.affinity = Some(Affinity::Cookie(sticky.cookie));
    }
}

fn set_scheme(forward: &mut Forward, service: &Key, annotation: &Written) -> Result<(), Fault> {
    let set: fn(&mut Transport) = match annotation.value.to_ascii_lowercase().as_str() {
        "http" => |transport| transport.tls = None,
        "https" => |transport| transport.tls = Some(transport.tls.take().unwrap_or_default()),
        "h2c" => |transport| {
            transport.tls = None;
            transport.http2 = true;
        },
        _ => return Err(annotation.invalid("write http, https or h2c")),
    };
    for destination in &mut forward.destinations {
        if let Some(upstream) = &mut destination.upstream
            && upstream.target.named_service() == *service
        {
            set(&mut upstream.transport);
        }
    }
    Ok(())
}

/// Traefik sends the address that it dials. That matters where it is an external name.
fn own_name(snapshot: &Snapshot, service: &Key) -> String {
    let object = snapshot.services.get(service);
    let external = object.and_then(|object| object.spec.as_ref()?.external_name.as_ref());
    match external {
        Some(name) => name.trim_end_matches('.').into(),
        None => format!("{}.{}.svc", service.name, service.namespace),
    }
}

struct Sticky {
    /// Any of the cookie's settings turns it on, unless its own annotation has said otherwise.
    is_on: Option<bool>,
    cookie: CookieAffinity,
}

impl Sticky {
    fn new(service: &Key) -> Self {
        let cookie = CookieAffinity {
            name: format!("_{}", digest(&[&service.to_string()], 6)),
            path: Some("/".into()),
            ..CookieAffinity::default()
        };
        Self {
            is_on: None,
            cookie,
        }
    }

    fn set(&mut self, annotation: &Written) -> Result<(), Fault> {
        self.is_on.get_or_insert(true);
        let value = annotation.value;
        let cookie = &mut self.cookie;
        match annotation.name.trim_start_matches(STICKY) {
            "" => self.is_on = Some(annotation.flag()?),
            ".secure" => cookie.is_secure = annotation.flag()?,
            ".name" if http::HeaderName::try_from(value).is_ok() => cookie.name = value.into(),
            ".name" => return Err(annotation.invalid("write letters, digits, - and _")),
            ".path" if is_cookie_path(value) => cookie.path = Some(value.into()),
            ".path" => return Err(annotation.invalid("write a path such as /app")),
            ".domain" => {
                let domain = hostname::normalise(value.trim_start_matches('.'));
                cookie.domain = Some(domain.map_err(|_| annotation.invalid("write a domain"))?);
            }
            ".samesite" => cookie.same_site = Some(same_site(annotation)?.into()),
            ".maxage" => match value.parse::<u32>() {
                Ok(0) => {}
                Ok(seconds) => cookie.max_age = Some(Duration::from_secs(seconds.into())),
                Err(_) => return Err(annotation.invalid("write a number of seconds")),
            },
            _ => {}
        }
        Ok(())
    }
}

fn is_cookie_path(path: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_graphic() && byte != b';';
    path.starts_with('/') && path.bytes().all(is_allowed)
}

fn same_site(annotation: &Written) -> Result<&'static str, Fault> {
    let mut choices = ["None", "Lax", "Strict"].into_iter();
    let chosen = choices.find(|choice| choice.eq_ignore_ascii_case(annotation.value));
    chosen.ok_or_else(|| annotation.invalid("write none, lax or strict"))
}
