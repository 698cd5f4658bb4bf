//! One listener of a Gateway: whether it is accepted, and which routes it admits.

use crate::api::gateway::{GROUP, GroupKind, Listener};
use crate::model::{Fault, Key, Kind, hostname::Host};
use crate::translate::{Snapshot, sites::Claim};
use kube::core::{Selector, SelectorExt};
use std::collections::BTreeSet;

pub struct ListenerState<'a> {
    pub spec: &'a Listener,
    pub host: Host,
    pub refusal: Option<Fault>,
    pub conflicted: bool,
    pub attached: BTreeSet<Key>,
    pub claims: Vec<Claim>,
}

impl<'a> ListenerState<'a> {
    pub fn new(spec: &'a Listener, siblings: &[Listener]) -> Self {
        let host = Host::parse(spec.hostname.as_deref());
        let conflicted = siblings.iter().any(|other| {
            other.port == spec.port
                && other.protocol != spec.protocol
                && other.protocol != "UDP"
                && spec.protocol != "UDP"
        });
        let refusal = if spec.protocol != "HTTP" {
            let cure = "Cloudflare ends the visitor's TLS and the tunnel delivers HTTP, so use an HTTP listener";
            Some(Fault::new(
                "UnsupportedProtocol",
                format!("listener {}: no client can reach {} here; {cure}", spec.name, spec.protocol),
            ))
        } else if conflicted {
            Some(Fault::new(
                "ProtocolConflict",
                format!("listener {}: another protocol uses port {}; move one of them", spec.name, spec.port),
            ))
        } else {
            host.clone().err()
        };
        Self {
            spec,
            host: host.unwrap_or_else(|_| Host::any()),
            refusal,
            conflicted,
            attached: BTreeSet::new(),
            claims: Vec::new(),
        }
    }

    pub fn supported_kinds(&self) -> Vec<GroupKind> {
        let asked = &self.spec.allowed_routes.kinds;
        let supported = self.spec.protocol == "HTTP" && (asked.is_empty() || asked.iter().any(is_http_route));
        supported
            .then(|| GroupKind { group: Some(GROUP.into()), kind: Kind::HTTPRoute.name().into() })
            .into_iter()
            .collect()
    }

    pub fn invalid_kinds(&self) -> Option<Fault> {
        let kind = self.spec.allowed_routes.kinds.iter().find(|kind| !is_http_route(kind))?;
        Some(Fault::new(
            "InvalidRouteKinds",
            format!("listener {}: {} is not supported; allow only HTTPRoute", self.spec.name, kind.kind),
        ))
    }

    pub fn admits(&self, snapshot: &Snapshot, gateway: &Key, route: &Key) -> bool {
        let namespaces = &self.spec.allowed_routes.namespaces;
        let selected = || {
            let selector = Selector::try_from(namespaces.selector.clone()?).ok()?;
            Some(selector.matches(snapshot.namespaces.get(&Key::new("", &route.namespace))?.metadata.labels.as_ref()?))
        };
        !self.supported_kinds().is_empty()
            && match namespaces.from.as_deref().unwrap_or("Same") {
                "All" => true,
                "Same" => gateway.namespace == route.namespace,
                "Selector" => selected().unwrap_or(false),
                _ => false,
            }
    }
}

fn is_http_route(kind: &GroupKind) -> bool {
    kind.group.as_deref().unwrap_or(GROUP) == GROUP && kind.kind == Kind::HTTPRoute.name()
}
