//! Clusters that backends share. A cluster costs Envoy some 20 KiB, and a large install's backends mostly have one
//! endpoint and need no settings. So those are put together, each endpoint marked with its backends' names, and a route
//! asks for a name. With no endpoint of that name it answers 503; there is no falling back to another.

use super::{NEVER, cluster, socket_address, tls::Store};
use crate::model::upstream::{ServicePort, Transport};
use crate::model::{Model, fingerprint, route::Rule};
use envoy_types::pb::envoy::config::cluster::v3::{Cluster, cluster as kind};
use envoy_types::pb::envoy::config::core::v3::Metadata;
use envoy_types::pb::envoy::config::endpoint::v3::ClusterLoadAssignment;
use envoy_types::pb::envoy::config::route::v3 as route;
use envoy_types::pb::google::protobuf::{ListValue, Struct, Value, value::Kind};
use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::sync::OnceLock;

/// Below this many, the saving is not worth a new route table whenever a backend gains its second endpoint.
const WORTHWHILE: usize = 100;
/// Envoy goes through a whole cluster when one of its endpoints changes.
const CLUSTERS: u64 = 16;
const KEY: &str = "backend";

#[derive(Default)]
pub struct Sharing {
    members: HashMap<ServicePort, Member>,
    /// Envoy has the routes that go with this.
    is_served: OnceLock<()>,
}

struct Member {
    address: Option<SocketAddr>,
    /// Otherwise only older routes ask for it. Endpoints are sent before routes, so it stays until those are gone.
    is_current: bool,
}

/// The names of the backends at each address.
pub type Endpoints = BTreeMap<SocketAddr, Vec<String>>;

impl Sharing {
    pub fn new(model: &Model, previous: &Self) -> Self {
        let addresses = |target: &ServicePort| model.endpoints.get(target).map(Vec::as_slice);
        let routes = model.listeners.values().flat_map(|listener| &listener.routes);
        let plain = routes.filter_map(|route| plain_backend(&route.rule));
        let member = |target: &ServicePort| match addresses(target).unwrap_or_default() {
            one @ ([] | [_]) => Some((target.clone(), Member { address: one.first().copied(), is_current: true })),
            _ => None,
        };
        let mut members: HashMap<_, _> = plain.filter_map(member).collect();
        // Once begun it goes on a while longer, or one backend could move all the others back and forth.
        let has_begun = previous.members.values().any(|member| member.is_current);
        if members.len() < if has_begun { WORTHWHILE / 2 } else { WORTHWHILE } {
            members = HashMap::new();
        }
        for (target, old) in
            previous.members.iter().filter(|(_, old)| old.is_current || previous.is_served.get().is_none())
        {
            let address = || addresses(target).map_or(old.address, |now| now.first().copied());
            members.entry(target.clone()).or_insert_with(|| Member { address: address(), is_current: false });
        }
        Self { members, is_served: OnceLock::new() }
    }

    pub fn mark_served(&self) {
        self.is_served.get_or_init(|| ());
    }

    /// `None` unless the rule leads to a shared cluster.
    pub fn backend_of<'a>(&self, rule: &'a Rule) -> Option<&'a ServicePort> {
        plain_backend(rule).filter(|target| self.members.get(target).is_some_and(|member| member.is_current))
    }

    /// By the name of each cluster.
    pub fn endpoints(&self) -> BTreeMap<String, Endpoints> {
        let mut clusters: BTreeMap<_, Endpoints> = BTreeMap::new();
        for (target, member) in &self.members {
            let endpoints = clusters.entry(cluster_name(target)).or_default();
            member.address.into_iter().for_each(|it| endpoints.entry(it).or_default().push(target.clone().into()));
        }
        clusters.values_mut().flat_map(BTreeMap::values_mut).for_each(|names| names.sort());
        clusters
    }
}

fn plain_backend(rule: &Rule) -> Option<&ServicePort> {
    rule.sole_upstream().filter(|upstream| upstream.transport == Transport::default()).map(|upstream| &upstream.target)
}

fn cluster_name(target: &ServicePort) -> String {
    format!("shared-{}", fingerprint(target) % CLUSTERS)
}

pub fn cluster(name: &str, store: &Store) -> Cluster {
    let selector = kind::lb_subset_config::LbSubsetSelector {
        keys: vec![KEY.into()],
        single_host_per_subset: true,
        ..Default::default()
    };
    Cluster {
        lb_subset_config: Some(kind::LbSubsetConfig {
            subset_selectors: vec![selector],
            list_as_any: true,
            ..Default::default()
        }),
        // Envoy would put off a change of names alone for a second, and the route that needs it is sent at once.
        common_lb_config: Some(kind::CommonLbConfig { update_merge_window: NEVER, ..Default::default() }),
        ..cluster::build(name, &Transport::default(), store)
    }
}

pub fn assignment(name: &str, endpoints: &Endpoints) -> ClusterLoadAssignment {
    let mut assignment = cluster::assignment(name, endpoints.keys().copied().map(socket_address));
    let hosts = assignment.endpoints.iter_mut().flat_map(|locality| &mut locality.lb_endpoints);
    for (host, names) in hosts.zip(endpoints.values()) {
        let values = names.iter().map(|name| Value { kind: Some(Kind::StringValue(name.clone())) }).collect();
        host.metadata = Some(mark(Kind::ListValue(ListValue { values })));
    }
    assignment
}

pub fn lead_to(target: &ServicePort, route: &mut route::Route) {
    if let Some(route::route::Action::Route(action)) = &mut route.action {
        action.cluster_specifier = Some(route::route_action::ClusterSpecifier::Cluster(cluster_name(target)));
        action.metadata_match = Some(mark(Kind::StringValue(target.clone().into())));
    }
}

fn mark(value: Kind) -> Metadata {
    let fields = [(KEY.into(), Value { kind: Some(value) })].into();
    Metadata { filter_metadata: [("envoy.lb".into(), Struct { fields })].into(), ..Default::default() }
}
