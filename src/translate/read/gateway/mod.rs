//! The Gateway API: classes, Gateways, ListenerSets, routes and BackendTLSPolicies.
//!
//! Routes of every kind are first attached to listeners. Then each Gateway makes its listeners'
//! offers at its three entrances: `on_tunnel`, `on_lan` and `at_service`.

pub mod at_service;
pub mod attach;
mod backend;
pub mod class;
mod duration;
mod external_auth;
pub(super) mod filters;
pub mod listener;
mod matches;
mod offers;
mod on_lan;
mod on_tunnel;
mod parents;
pub mod policy;
mod rules;
mod sessions;
pub mod state;
mod unpublished;

use super::reader::Reader;
use crate::api::gateway::{Gateway, Listener, ListenerSet};
use crate::api::names;
use crate::model::hostname::Host;
use crate::model::{Key, Kind, Source};
use crate::translate::naming::gateway_tunnel;
use crate::translate::snapshot::{Metadata, RouteView, Snapshot};
use class::Class;
use kube::api::ObjectMeta;
use parents::{gateway_of, parent_of};
use state::GatewayState;
use std::collections::BTreeMap;

/// What was found of our own objects, for their statuses.
#[derive(Default)]
pub struct Gateways<'a> {
    pub classes: BTreeMap<Key, Class<'a>>,
    pub gateways: BTreeMap<Key, GatewayState<'a>>,
    pub routes: Vec<attach::RouteState<'a>>,
    pub tls_policies: policy::Policies,
}

/// How many routes each listener has, by its Gateway or ListenerSet and its name.
pub type AttachedRoutes = BTreeMap<(Source, String), usize>;

impl Gateways<'_> {
    pub fn attached_routes(&self) -> AttachedRoutes {
        let gateways = self.gateways.values();
        let listeners = gateways.flat_map(|gateway| &gateway.listeners);
        listeners
            .map(|listener| (listener.identity(), listener.routes.len()))
            .collect()
    }
}

/// The Gateways that may be ours and cannot be served, since their class is missing or they can have
/// no tunnel. Each comes with its listeners' hostnames.
type Dormant<'a> = BTreeMap<&'a Key, Vec<Host>>;

pub(super) fn read<'a>(reader: &mut Reader<'a>) -> Gateways<'a> {
    let mut found = Gateways {
        classes: read_classes(reader),
        ..Gateways::default()
    };
    let dormant = read_gateways(reader, &mut found);
    for route in reader.snapshot.routes() {
        keep_dormant_route(reader, &route, &dormant);
        let state = attach::route(reader, &mut found.gateways, &mut found.tls_policies, route);
        found.routes.push(state);
    }

    // The older Gateway gets a UDP port of the node that two ask for.
    let mut oldest_first: Vec<_> = found.gateways.values().collect();
    oldest_first.sort_by_key(|gateway| gateway.object.metadata.created());
    for gateway in oldest_first {
        if let Ok(tunnel) = &gateway.tunnel {
            at_service::offer(reader, gateway, tunnel);
            on_lan::offer(reader, gateway, tunnel);
            on_tunnel::offer(reader, gateway, tunnel);
        }
    }
    unpublished::report(reader, &mut found.gateways);
    found
}

fn read_classes<'a>(reader: &mut Reader<'a>) -> BTreeMap<Key, Class<'a>> {
    // The class that edgepod is to make may not be there yet.
    if matches!(reader.settings.gateway_class, Some((_, None))) {
        reader.needs.default_tunnel = true;
    }
    let mut classes = BTreeMap::new();
    for (key, object) in reader.snapshot.gateway_classes.iter() {
        if object.spec.controller_name != names::GATEWAY_CONTROLLER {
            continue;
        }
        if object.spec.parameters_ref.is_none() {
            reader.needs.default_tunnel = true;
        }
        classes.insert(key.clone(), Class::read(reader.inputs(), object));
    }
    classes
}

fn read_gateways<'a>(reader: &mut Reader<'a>, found: &mut Gateways<'a>) -> Dormant<'a> {
    let snapshot = reader.snapshot;
    let mut sets_by_gateway = sets_by_gateway(snapshot);
    let mut dormant = Dormant::new();
    for (key, object) in snapshot.gateways.iter() {
        let class_key = Key::new("", &object.spec.gateway_class_name);
        let sets = sets_by_gateway.remove(key).unwrap_or_default();
        if let Some(class) = found.classes.get(&class_key) {
            let state = GatewayState::read(reader, object, class, &sets);
            let tunnel = state.tunnel.clone();
            found.gateways.insert(key.clone(), state);
            if let Ok(tunnel) = tunnel {
                if let Some(config) = class.config.clone() {
                    reader.needs.gateway_configs.insert(tunnel, config);
                }
                continue;
            }
        } else if snapshot.gateway_classes.contains_key(&class_key) {
            continue;
        }
        dormant.insert(key, keep_dormant_gateway(reader, key, object, &sets));
    }
    dormant
}

fn sets_by_gateway(snapshot: &Snapshot) -> BTreeMap<Key, Vec<&ListenerSet>> {
    let mut sets: BTreeMap<Key, Vec<&ListenerSet>> = BTreeMap::new();
    for (key, set) in snapshot.listener_sets.iter() {
        if let Some(gateway) = gateway_of(snapshot, &key.of(Kind::ListenerSet)) {
            sets.entry(gateway).or_default().push(set);
        }
    }
    sets
}

/// Returns the hostnames of its listeners.
fn keep_dormant_gateway(
    reader: &mut Reader,
    key: &Key,
    gateway: &Gateway,
    sets: &[&ListenerSet],
) -> Vec<Host> {
    reader.needs.kept_tunnels.insert(gateway_tunnel(key));
    let source = key.of(Kind::Gateway);
    let mut hosts =
        keep_dormant_listeners(reader, &source, &gateway.metadata, &gateway.spec.listeners);
    for set in sets {
        let source = set.metadata.key().of(Kind::ListenerSet);
        hosts.extend(keep_dormant_listeners(
            reader,
            &source,
            &set.metadata,
            &set.spec.listeners,
        ));
    }
    hosts
}

fn keep_dormant_listeners(
    reader: &mut Reader,
    parent: &Source,
    metadata: &ObjectMeta,
    listeners: &[Listener],
) -> Vec<Host> {
    let mut hosts = Vec::new();
    for spec in listeners {
        let annotated = metadata.annotation(&listener::tcp_annotation(spec));
        if let Ok(host) = Host::parse(spec.hostname.as_deref().or(annotated)) {
            reader.needs.keep_dormant(host.clone(), parent);
            hosts.push(host);
        }
    }
    hosts
}

/// A route keeps the hostnames that it names, and those that its listeners would give it.
fn keep_dormant_route(reader: &mut Reader, route: &RouteView, dormant: &Dormant) {
    for written in &route.spec.parent_refs {
        let parent = parent_of(&route.source.key, written);
        let gateway = parent.and_then(|parent| gateway_of(reader.snapshot, &parent));
        let Some(of_listeners) = gateway.and_then(|gateway| dormant.get(&gateway)) else {
            continue;
        };
        let texts = route.spec.hostnames.iter();
        let named: Vec<_> = texts
            .filter_map(|text| Host::parse(Some(text)).ok())
            .collect();
        let is_covered =
            |host: &&Host| named.is_empty() || named.iter().any(|wider| wider.covers(host));
        for host in of_listeners.iter().filter(is_covered).chain(&named) {
            reader.needs.keep_dormant(host.clone(), &route.source);
        }
    }
}
