//! The Gateway API: classes, Gateways with HTTP listeners, and HTTPRoutes.

mod attach;
mod class;
mod filters;
mod listener;
mod rules;
mod status;

pub use status::write_statuses;

use super::annotations::{DnsChoice, Publish};
use super::sites::{Claim, Site};
use super::{Metadata, Pass, tunnel};
use crate::api::gateway::{Gateway, HttpRoute};
use crate::model::{Fault, Key, Kind, hostname::Host};
use class::Tunnels;
use listener::ListenerState;
use std::collections::{BTreeMap, BTreeSet};

/// What has been decided, waiting to be written as statuses.
pub struct Decisions<'a> {
    gateways: BTreeMap<Key, GatewayState<'a>>,
    routes: Vec<attach::RouteState<'a>>,
}

struct GatewayState<'a> {
    object: &'a Gateway,
    tunnel: Result<Key, Fault>,
    dns: DnsChoice,
    listeners: Vec<ListenerState<'a>>,
}

pub fn translate<'a>(pass: &mut Pass<'a>) -> Decisions<'a> {
    let snapshot = pass.snapshot;
    let classes = class::translate(pass);
    let mut gateways = BTreeMap::new();
    let mut undecided = BTreeSet::new();
    for (key, gateway) in snapshot.gateways.iter() {
        let class = Key::new("", &gateway.spec.gateway_class_name);
        let state = classes.get(&class).map(|tunnels| gateway_state(pass, key, gateway, tunnels));
        if state.as_ref().map_or(!snapshot.gateway_classes.contains_key(&class), |state| state.tunnel.is_err()) {
            undecided.insert(key);
            pass.wanted_children.insert(own_tunnel(key).of(Kind::CloudflareTunnel));
            let hostnames = gateway.spec.listeners.iter().map(|listener| listener.hostname.as_deref());
            pass.undecided_hosts.extend(hostnames.flat_map(Host::parse));
        }
        let tunnel = state.as_ref().and_then(|state| state.tunnel.clone().ok());
        pass.configs.extend(tunnel.zip(class::config_key(pass, &class)));
        gateways.extend(state.map(|state| (key.clone(), state)));
    }
    let mut routes = Vec::new();
    for (key, route) in snapshot.http_routes.iter() {
        if parents(key, route).any(|parent| undecided.contains(&parent)) {
            pass.undecided_hosts.extend(route.spec.hostnames.iter().flat_map(|hostname| Host::parse(Some(hostname))));
        }
        routes.push(attach::route(pass, &mut gateways, key, route));
    }
    for (key, gateway) in &mut gateways {
        add_sites(pass, key, gateway);
    }
    Decisions { gateways, routes }
}

fn parents<'a>(key: &'a Key, route: &'a HttpRoute) -> impl Iterator<Item = Key> + 'a {
    route.spec.parent_refs.iter().filter_map(|parent| attach::gateway_of(key, parent))
}

fn own_tunnel(gateway: &Key) -> Key {
    Key::new(&gateway.namespace, &format!("{}-gateway", gateway.name))
}

fn gateway_state<'a>(
    pass: &mut Pass,
    key: &Key,
    object: &'a Gateway,
    tunnels: &Result<Tunnels, Fault>,
) -> GatewayState<'a> {
    let source = key.of(Kind::Gateway);
    let has_parameters = object.spec.infrastructure.as_ref().is_some_and(|it| it.parameters_ref.is_some());
    let tunnel = match tunnels {
        _ if has_parameters => {
            Err(class::invalid("infrastructure.parametersRef is not supported; set parametersRef on the GatewayClass"))
        }
        Err(fault) => Err(class::invalid(format!("its GatewayClass is not accepted: {fault}"))),
        Ok(Tunnels::Shared(tunnel)) => {
            pass.feeding.insert(tunnel.clone());
            Ok(tunnel.clone())
        }
        Ok(Tunnels::Each(template)) => {
            let (target, mut spec) = (own_tunnel(key), template.spec.clone());
            // Names are unique in an account, so a template's name is only a prefix.
            spec.name = Some(match &spec.name {
                Some(prefix) => format!("{prefix}.{}.{}", key.namespace, key.name),
                None => tunnel::generated_name(pass.settings, &target),
            });
            tunnel::want_for(pass, &source, target.of(Kind::CloudflareTunnel), &template.metadata, &spec)
        }
    };
    let listeners =
        object.spec.listeners.iter().map(|listener| ListenerState::new(listener, &object.spec.listeners)).collect();
    GatewayState { object, tunnel, dns: pass.dns_choice(&source, &object.metadata), listeners }
}

fn add_sites(pass: &mut Pass, key: &Key, gateway: &mut GatewayState) {
    let Ok(tunnel) = &gateway.tunnel else { return };
    for listener in gateway.listeners.iter_mut().filter(|listener| listener.refusal.is_none()) {
        let mut claims = std::mem::take(&mut listener.claims);
        if !listener.host.is_any() {
            let mut dns = gateway.dns.clone();
            // A wildcard listener publishes only its routes' hostnames.
            if listener.host.wildcard_suffix().is_some() {
                dns.publish = Publish::No;
            }
            claims.push(Claim {
                host: listener.host.clone(),
                source: key.of(Kind::Gateway),
                created: gateway.object.metadata.created(),
                one_label: false,
                rules: Vec::new(),
                dns,
                placeholder: true,
            });
        }
        pass.sites.push(Site { tunnel: tunnel.clone(), gateway: Some((key.clone(), listener.spec.port)), claims });
    }
}
