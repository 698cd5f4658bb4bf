//! The annotations of HAProxy, Contour, Kong and NGINX Inc's controller, and those of ingress-nginx
//! on what is no Ingress.
//!
//! Lists of addresses are honoured. All else is reported, and closes its object if it guards. These
//! controllers also take guards from a backend's Service, so those count too.

use super::nginx::names::{self, Prefix};
use super::ranges;
use super::waivers::Waivers;
use crate::model::fault::ForeignFault;
use crate::model::policy::{AddressList, Demand};
use crate::model::route::Action;
use crate::model::{Fault, Key, Kind, Source};
use crate::translate::annotations::bounded;
use crate::translate::read::offer::{Content, Offer};
use crate::translate::read::reader::Reader;
use crate::translate::snapshot::{Metadata, Snapshot};
use kube::api::ObjectMeta;
use std::sync::Arc;

/// Each domain stands for its subdomains too.
pub const CONTROLLERS: [(&str, &str); 10] = [
    ("haproxy.org", "HAProxy"),
    ("haproxy.com", "HAProxy"),
    ("haproxy-ingress.github.io", "HAProxy Ingress"),
    ("projectcontour.io", "Contour"),
    ("contour.heptio.com", "Contour"),
    ("konghq.com", "Kong"),
    ("nginx.org", "NGINX Inc"),
    ("nginx.com", "NGINX Inc"),
    ("appprotect.f5.com", "NGINX Inc"),
    ("appprotectdos.f5.com", "NGINX Inc"),
];

const ALLOW_LISTS: [&str; 4] = [
    "allow-list",
    "whitelist",
    "allowlist-source-range",
    "whitelist-source-range",
];
const DENY_LISTS: [&str; 3] = ["deny-list", "blacklist", "denylist-source-range"];

/// These name plugins and configuration that may guard, or narrow what a rule matches. A minion has
/// the guards of its master.
const GUARDS: [&str; 13] = [
    "plugin",
    "policies",
    "protect",
    "configuration.konghq.com",
    "konghq.com/override",
    "konghq.com/methods",
    "konghq.com/headers",
    "konghq.com/snis",
    "/cr-",
    "/route-acl",
    "/client-c",
    "-match",
    "/mergeable-ingress-type",
];

/// An annotation of another controller.
struct Foreign<'a> {
    name: &'a str,
    value: &'a str,
    controller: &'static str,
}

pub(super) fn apply(reader: &mut Reader, offer: &mut Offer) {
    // cloudflared serves a hand-written rule, and the rescue path must never close.
    if matches!(offer.by.source.kind, Kind::CloudflareTunnel | Kind::EdgePod) {
        return;
    }
    let snapshot = reader.snapshot;
    let by = offer.by.clone();
    for object in by.objects() {
        // An Ingress that a Service follows is served by its own controller.
        if object.kind == Kind::Ingress && *object != by.source {
            continue;
        }
        for annotation in foreign(object.kind, snapshot.metadata(object)) {
            let waivers = Waivers::of(snapshot, object);
            if let Some(demand) = annotation.read(reader, &waivers, offer.is_stream()) {
                offer.demand(&demand);
            }
        }
    }
    guard_backends(reader, offer);
}

/// Whether the object has an annotation that guards it.
pub(super) fn guards(snapshot: &Snapshot, object: &Source) -> bool {
    let mut annotations = foreign(object.kind, snapshot.metadata(object));
    annotations.any(|annotation| {
        annotation.guards() && !Waivers::of(snapshot, object).covers(annotation.name)
    })
}

fn guard_backends(reader: &mut Reader, offer: &mut Offer) {
    let by = offer.by.clone();
    match &mut offer.content {
        Content::Http(http) => {
            for rule in &mut http.rules {
                let Action::Forward(forward) = &rule.action else {
                    continue;
                };
                let upstreams = forward.destinations.iter().flat_map(|to| &to.upstream);
                let services = upstreams.map(|upstream| upstream.target.named_service());
                let demands = demands_of_backends(reader, &by.source, services, false);
                if !demands.is_empty() {
                    Arc::make_mut(rule).policy_mut().demands.extend(demands);
                }
            }
        }
        Content::Stream(chain) => {
            let services = chain
                .upstreams()
                .map(|upstream| upstream.target.named_service());
            for demand in demands_of_backends(reader, &by.source, services, true) {
                offer.demand(&demand);
            }
        }
        Content::HandWritten(_) | Content::Withheld => {}
    }
}

/// What cannot be honoured is reported on `user`, and either it or the Service can waive it.
fn demands_of_backends(
    reader: &mut Reader,
    user: &Source,
    services: impl Iterator<Item = Key>,
    is_stream: bool,
) -> Vec<Arc<Demand>> {
    let snapshot = reader.snapshot;
    let mut demands = Vec::new();
    for key in services {
        let metadata = snapshot.services.get(&key).map(|service| &service.metadata);
        for annotation in foreign(Kind::Service, metadata) {
            let service = key.of(Kind::Service);
            let Foreign { name, value, .. } = annotation;
            // Charts put their annotations on every object, and ingress-nginx read no Service's.
            let users_value = snapshot
                .metadata(user)
                .and_then(|user| user.annotation(name));
            let is_copy = users_value == Some(value) || name.starts_with(names::PREFIX);
            let waivers = Waivers::of(snapshot, user);
            let is_waived = waivers.covers(name) || Waivers::of(snapshot, &service).covers(name);
            if is_copy || is_waived || !annotation.guards() {
                continue;
            }
            match annotation.demand(is_stream) {
                Ok(demand) => demands.push(demand),
                Err(fault) => demands.extend(waivers.close(reader, name, fault.within(service))),
            }
        }
    }
    demands
}

fn foreign(kind: Kind, metadata: Option<&ObjectMeta>) -> impl Iterator<Item = Foreign<'_>> {
    let annotations = metadata.and_then(|metadata| metadata.annotations.as_ref());
    let annotations = annotations.into_iter().flatten();
    annotations.filter_map(move |(name, value)| {
        Some(Foreign {
            name,
            value,
            controller: controller_of(kind, name)?,
        })
    })
}

fn controller_of(kind: Kind, name: &str) -> Option<&'static str> {
    let domain = name.split('/').next()?;
    let mut controllers = CONTROLLERS.iter();
    let lies_in = crate::model::hostname::lies_in;
    if let Some((_, controller)) = controllers.find(|(theirs, _)| lies_in(domain, theirs)) {
        // Contour's way to name the class asks for nothing.
        return (!name.ends_with("/ingress.class")).then_some(controller);
    }
    if kind == Kind::Ingress {
        return None;
    }
    names::split(name).map(|(prefix, _)| match prefix {
        Prefix::Old => "an ingress controller",
        Prefix::Nginx | Prefix::Misspelt => "ingress-nginx",
    })
}

impl Foreign<'_> {
    fn read(&self, reader: &mut Reader, waivers: &Waivers, is_stream: bool) -> Option<Arc<Demand>> {
        if waivers.covers(self.name) {
            return None;
        }
        match self.demand(is_stream) {
            Ok(demand) => Some(demand),
            Err(fault) if self.guards() => waivers.close(reader, self.name, fault),
            Err(fault) => {
                waivers.warn(reader, self.name, fault);
                None
            }
        }
    }

    fn short_name(&self) -> &str {
        self.name.rsplit('/').next().unwrap_or_default()
    }

    fn guards(&self) -> bool {
        // These values turn a feature off. NGINX Inc's `master` is no guard either: only a minion
        // takes guards from another Ingress.
        if matches!(self.value.trim(), "false" | "False" | "off" | "master") {
            return false;
        }
        names::may_guard(self.short_name()) || GUARDS.iter().any(|part| self.name.contains(part))
    }

    fn demand(&self, is_stream: bool) -> Result<Arc<Demand>, Fault> {
        let in_annotation = |fault: Fault| fault.within(format!("annotation {}", self.name));
        let is_allow_list = ALLOW_LISTS.contains(&self.short_name());
        if !is_allow_list && !DENY_LISTS.contains(&self.short_name()) {
            let controller = self.controller;
            let fault = ForeignFault::OtherController { controller };
            return Err(in_annotation(fault.into()));
        }
        if is_stream {
            let why = "a stream's addresses cannot be checked; put it behind Cloudflare Access";
            return Err(in_annotation(ForeignFault::Unsupported { why }.into()));
        }

        let entries = bounded(self.name, self.value)?.split([',', '\n']);
        let ranges = ranges::parse(entries).map_err(|fault| in_annotation(fault.into()))?;
        let mut list = AddressList::default();
        if is_allow_list {
            list.allow = ranges;
        } else {
            list.deny = ranges;
        }
        Ok(Arc::new(Demand::Addresses(list)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_may_guard_is_told_from_what_only_tunes() {
        let cases = [
            ("haproxy.org/auth-type", "basic-auth", Some(true)),
            ("haproxy.org/backend-config-snippet", "x", Some(true)),
            ("haproxy.com/timeout-server", "5s", Some(false)),
            ("haproxy-ingress.github.io/oauth", "x", Some(true)),
            ("haproxy-ingress.github.io/config-backend", "x", Some(true)),
            ("haproxy-ingress.github.io/waf", "off", Some(false)),
            ("projectcontour.io/response-timeout", "5s", Some(false)),
            ("projectcontour.io/ingress.class", "contour", None),
            ("konghq.com/plugins", "key", Some(true)),
            ("plugins.konghq.com", "key", Some(true)),
            ("configuration.konghq.com", "x", Some(true)),
            ("konghq.com/strip-path", "true", Some(false)),
            ("nginx.com/jwt-key", "key", Some(true)),
            ("nginx.org/mergeable-ingress-type", "minion", Some(true)),
            ("nginx.ingress.kubernetes.io/satisfy", "any", Some(false)),
            ("nginx.ingress.kubernetes.io/auth-url", "x", Some(true)),
            ("traefik.ingress.kubernetes.io/router.tls", "true", None),
            ("nothaproxy.org/auth-type", "x", None),
        ];
        for (name, value, expected) in cases {
            let guards = controller_of(Kind::HTTPRoute, name).map(|controller| {
                let annotation = Foreign {
                    name,
                    value,
                    controller,
                };
                annotation.guards()
            });
            assert_eq!(guards, expected, "{name}");
        }
    }
}
