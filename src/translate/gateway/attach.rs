//! Attaching a route to the listeners that it names.

use super::{GatewayState, rules};
use crate::api::gateway::{GROUP, HttpRoute, ParentRef};
use crate::model::{Fault, Key, Kind, Source, hostname::Host};
use crate::translate::annotations::DnsChoice;
use crate::translate::{Metadata, Pass, sites::Claim};
use std::collections::{BTreeMap, BTreeSet};

pub struct RouteState<'a> {
    pub source: Source,
    pub object: &'a HttpRoute,
    /// The parents that are our Gateways, each with why it refused the route.
    pub parents: Vec<(&'a ParentRef, Option<Fault>)>,
    pub rules: rules::Rules,
}

pub fn gateway_of(route: &Key, parent: &ParentRef) -> Option<Key> {
    let is_gateway =
        parent.group.as_deref().unwrap_or(GROUP) == GROUP && parent.kind.as_deref().unwrap_or("Gateway") == "Gateway";
    is_gateway.then(|| Key::new(parent.namespace.as_deref().unwrap_or(&route.namespace), &parent.name))
}

pub fn route<'a>(
    pass: &mut Pass,
    gateways: &mut BTreeMap<Key, GatewayState>,
    key: &Key,
    object: &'a HttpRoute,
) -> RouteState<'a> {
    let mut state =
        RouteState { source: key.of(Kind::HTTPRoute), object, parents: Vec::new(), rules: rules::Rules::default() };
    if !super::parents(key, object).any(|parent| gateways.contains_key(&parent)) {
        return state;
    }
    state.rules = rules::translate(pass, &state.source, object);
    let dns = pass.dns_choice(&state.source, &object.metadata);
    for parent in &object.spec.parent_refs {
        let Some(gateway) = gateway_of(key, parent).and_then(|gateway| gateways.get_mut(&gateway)) else { continue };
        let refusal = attach(pass, gateway, parent, &state, &dns).err();
        state.parents.push((parent, refusal));
    }
    state
}

fn attach(
    pass: &Pass,
    gateway: &mut GatewayState,
    parent: &ParentRef,
    route: &RouteState,
    dns: &DnsChoice,
) -> Result<(), Fault> {
    let (name, key) = (gateway.object.metadata.key(), &route.source.key);
    let hostnames = match route.object.spec.hostnames.as_slice() {
        [] => BTreeSet::from([Host::any()]),
        written => written
            .iter()
            .map(|text| Host::parse(Some(text)))
            .collect::<Result<_, _>>()
            .map_err(|fault| Fault::new("UnsupportedValue", fault.message))?,
    };
    let siblings: Vec<_> =
        gateway.listeners.iter().filter(|it| it.refusal.is_none()).map(|it| (it.spec.port, it.host.clone())).collect();
    let dns = DnsChoice {
        publish: dns.publish.min(gateway.dns.publish),
        takeover: dns.takeover.clone().or(gateway.dns.takeover.clone()),
    };
    let (mut named, mut admitted, mut attached) = (false, false, false);
    for listener in &mut gateway.listeners {
        let spec = listener.spec;
        if parent.section_name.as_ref().is_some_and(|name| *name != spec.name)
            || parent.port.is_some_and(|port| port != spec.port)
        {
            continue;
        }
        named = true;
        if !listener.admits(pass.snapshot, &name, key) {
            continue;
        }
        admitted = true;
        let hosts: BTreeSet<_> = hostnames.iter().filter_map(|host| host.intersect(&listener.host)).collect();
        attached |= !hosts.is_empty();
        if hosts.is_empty() || !listener.attached.insert(key.clone()) {
            continue;
        }
        // A request belongs to the narrowest listener that covers it, and to no other.
        let narrower = |host: &Host| {
            siblings.iter().any(|(port, other)| {
                *port == spec.port && other.covers(host) && other.specificity() > listener.host.specificity()
            })
        };
        let claims: Vec<_> = hosts.into_iter().filter(|host| !narrower(host)).collect();
        listener.claims.extend(claims.into_iter().map(|host| Claim {
            host,
            source: route.source.clone(),
            created: route.object.metadata.created(),
            one_label: false,
            rules: route.rules.rules.clone(),
            dns: dns.clone(),
            placeholder: false,
        }));
    }
    match (named, admitted, attached) {
        (false, ..) => Err(Fault::new(
            "NoMatchingParent",
            format!("Gateway {name} has no listener with that sectionName and port; correct parentRefs"),
        )),
        (_, false, _) => Err(Fault::new(
            "NotAllowedByListeners",
            format!(
                "no HTTP listener of Gateway {name} admits HTTPRoutes from namespace {}; widen its allowedRoutes",
                key.namespace
            ),
        )),
        (.., false) => Err(Fault::new(
            "NoMatchingListenerHostname",
            format!("no listener of Gateway {name} covers any of this route's hostnames"),
        )),
        _ => Ok(()),
    }
}
