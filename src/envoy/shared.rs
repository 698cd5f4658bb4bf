//! Clusters that backends share.
//!
//! A cluster costs Envoy some 20 KiB, and a large install's backends mostly have one endpoint and
//! need no settings. So those are put together, each endpoint marked with its backends' names, and a
//! route asks for a name. With no endpoint of that name it answers 503, and never falls back to
//! another.

use super::proto::{NEVER, text_value};
use super::tls::Store;
use super::{cluster, protocol, retry};
use crate::model::route::Rule;
use crate::model::upstream::{ServicePort, Transport};
use crate::model::{Model, fingerprint};
use envoy_types::pb::envoy::config::cluster::v3::{
    Cluster,
    cluster::{CommonLbConfig, LbSubsetConfig, lb_subset_config::LbSubsetSelector},
};
use envoy_types::pb::envoy::config::core::v3::Metadata;
use envoy_types::pb::envoy::config::endpoint::v3::{ClusterLoadAssignment, LbEndpoint};
use envoy_types::pb::envoy::config::route::v3::{
    Route, route::Action, route_action::ClusterSpecifier,
};
use envoy_types::pb::google::protobuf::{ListValue, Struct, Value, value::Kind};
use foldhash::HashMap;
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// Below this many backends, the saving is not worth a new route table whenever one of them gains
/// its second endpoint.
const WORTHWHILE: usize = 100;
/// There are several, because Envoy goes through a whole cluster when one of its endpoints changes.
const CLUSTERS: u64 = 16;
/// A retry asks for its route's cluster by name. So a backend that has lost an endpoint is not
/// moved, and one that has moved is not removed, before the first change after this time.
const GRACE: Duration = Duration::from_secs(60);
/// The key of an endpoint's metadata under which its backends are named.
const BACKEND_KEY: &str = "backend";

/// Which backends share clusters. Each configuration has one, made from that of the one before.
#[derive(Default)]
pub struct Sharing {
    members: HashMap<ServicePort, Member>,
    /// The backends that keep clusters of their own, for the number of their endpoints.
    spread: HashMap<ServicePort, Spread>,
    /// Envoy has the routes that go with this.
    is_served: AtomicBool,
}

struct Member {
    address: Option<SocketAddr>,
    /// When it left. Since then only older routes, and the retries of their requests, ask for it.
    left: Option<Instant>,
}

impl Member {
    fn is_current(&self) -> bool {
        self.left.is_none()
    }
}

/// When a backend has had several endpoints.
#[derive(Clone, Copy)]
enum Spread {
    Now,
    Until(Instant),
}

/// The addresses of each backend.
type Addresses = BTreeMap<ServicePort, Vec<SocketAddr>>;

/// The backends of one cluster, each after its address, in order.
pub type Endpoints<'a> = Vec<(SocketAddr, &'a ServicePort)>;

impl Sharing {
    pub fn new(model: &Model, previous: &Self, now: Instant) -> Self {
        let listeners = model.listeners.values();
        let routes = listeners.flat_map(|listener| &listener.routes);
        let candidates = routes.filter_map(|route| plain_backend(&route.rule));
        previous.next(candidates, &model.endpoints, now)
    }

    fn next<'a>(
        &self,
        candidates: impl Iterator<Item = &'a ServicePort>,
        addresses: &Addresses,
        now: Instant,
    ) -> Self {
        let mut next = Self::default();
        next.members.reserve(self.members.len());
        for backend in candidates {
            let addresses = addresses.get(backend).map_or(&[][..], Vec::as_slice);
            if let Some(spread) = self.spread_after(backend, addresses, now) {
                next.spread.insert(backend.clone(), spread);
            } else {
                let member = Member {
                    address: addresses.first().copied(),
                    left: None,
                };
                next.members.insert(backend.clone(), member);
            }
        }
        if next.members.len() < self.fewest_members() {
            next.members = HashMap::default();
        }
        next.keep_leavers(self, addresses, now);
        next
    }

    /// Whether the backend has several endpoints, or had within the grace period.
    fn spread_after(
        &self,
        backend: &ServicePort,
        addresses: &[SocketAddr],
        now: Instant,
    ) -> Option<Spread> {
        if addresses.len() > 1 {
            return Some(Spread::Now);
        }
        match *self.spread.get(backend)? {
            Spread::Now => Some(Spread::Until(now)),
            Spread::Until(end) if now - end < GRACE => Some(Spread::Until(end)),
            Spread::Until(_) => None,
        }
    }

    /// Sharing that has begun goes on with fewer members, or one backend could move all the others
    /// back and forth.
    fn fewest_members(&self) -> usize {
        if self.members.values().any(Member::is_current) {
            WORTHWHILE / 2
        } else {
            WORTHWHILE
        }
    }

    /// Keeps the names of former members for the grace period. Endpoints are sent before routes, so
    /// a name also stays until Envoy has routes without it.
    fn keep_leavers(&mut self, previous: &Self, addresses: &Addresses, now: Instant) {
        let was_served = previous.is_served.load(Ordering::Relaxed);
        for (backend, member) in &previous.members {
            let left = member.left.unwrap_or(now);
            let has_expired = was_served && now - left >= GRACE;
            if has_expired || self.members.contains_key(backend) {
                continue;
            }
            let address = match addresses.get(backend) {
                Some(addresses) => addresses.first().copied(),
                None => member.address,
            };
            let left = Some(left);
            self.members
                .insert(backend.clone(), Member { address, left });
        }
    }

    /// Notes that Envoy has accepted the routes that go with this.
    pub fn mark_served(&self) {
        self.is_served.store(true, Ordering::Relaxed);
    }

    /// The rule's backend, if the rule is to reach it through a shared cluster.
    pub fn shared_backend<'a>(&self, rule: &'a Rule) -> Option<&'a ServicePort> {
        let backend = plain_backend(rule)?;
        let member = self.members.get(backend)?;
        member.is_current().then_some(backend)
    }

    /// The endpoints of each shared cluster, by its name.
    pub fn endpoints(&self) -> BTreeMap<String, Endpoints<'_>> {
        let mut by_number: BTreeMap<u64, Endpoints> = BTreeMap::new();
        for (backend, member) in &self.members {
            let endpoints = by_number.entry(cluster_number(backend)).or_default();
            endpoints.extend(member.address.map(|address| (address, backend)));
        }
        let mut clusters = BTreeMap::new();
        for (number, mut endpoints) in by_number {
            // The members come in no fixed order, which must not change a resource's version.
            endpoints.sort();
            clusters.insert(cluster_name(number), endpoints);
        }
        clusters
    }
}

/// The rule's backend, if that is its only one and needs no settings.
fn plain_backend(rule: &Rule) -> Option<&ServicePort> {
    let upstream = rule.sole_upstream()?;
    let is_plain = upstream.transport == Transport::default() && retry::has_usual_policy(rule);
    is_plain.then_some(&upstream.target)
}

fn cluster_number(backend: &ServicePort) -> u64 {
    fingerprint(backend) % CLUSTERS
}

fn cluster_name(number: u64) -> String {
    format!("shared-{number}")
}

pub fn cluster(name: &str, store: &Store) -> Cluster {
    let selector = LbSubsetSelector {
        keys: vec![BACKEND_KEY.into()],
        single_host_per_subset: true,
        ..Default::default()
    };
    Cluster {
        lb_subset_config: Some(LbSubsetConfig {
            subset_selectors: vec![selector],
            list_as_any: true,
            ..Default::default()
        }),
        // Envoy would put off a change of names alone for a second, and the route that needs the
        // change is sent at once.
        common_lb_config: Some(CommonLbConfig {
            update_merge_window: NEVER,
            ..Default::default()
        }),
        // A policy in each route would make a table a quarter dearer to build.
        typed_extension_protocol_options: protocol::with_shared_backends(retry::usual_policy()),
        ..cluster::build(name, &Transport::default(), store)
    }
}

pub fn assignment(name: &str, endpoints: &Endpoints) -> ClusterLoadAssignment {
    let mut marked = Vec::new();
    for at_one_address in endpoints.chunk_by(|(one, _), (other, _)| one == other) {
        let (address, _) = at_one_address[0];
        let backends = at_one_address.iter().map(|(_, backend)| (*backend).clone());
        let values = backends
            .map(|backend| text_value(String::from(backend)))
            .collect();
        let names = Value {
            kind: Some(Kind::ListValue(ListValue { values })),
        };
        marked.push(LbEndpoint {
            metadata: Some(backend_metadata(names)),
            ..cluster::endpoint(address)
        });
    }
    cluster::assignment(name, marked)
}

/// Points a forwarding route at the backend's endpoint in its shared cluster.
pub fn lead_to(backend: &ServicePort, route: &mut Route) {
    let name = String::from(backend.clone());
    if let Some(Action::Route(action)) = &mut route.action {
        let cluster = cluster_name(cluster_number(backend));
        action.cluster_specifier = Some(ClusterSpecifier::Cluster(cluster));
        action.metadata_match = Some(backend_metadata(text_value(&name)));
        action.retry_policy = None;
    }
    // The request log cannot tell the backend from the cluster, so it reads the route's name.
    route.name = name;
}

fn backend_metadata(value: Value) -> Metadata {
    let fields = [(BACKEND_KEY.into(), value)].into();
    Metadata {
        filter_metadata: [("envoy.lb".into(), Struct { fields })].into(),
        ..Default::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rolling_update_leaves_both_of_a_backends_names_until_its_retries_are_over() {
        let old = SocketAddr::from(([10, 0, 0, 1], 80));
        let new = SocketAddr::from(([10, 0, 0, 2], 80));
        let backend = |number| ServicePort::try_from(format!("a/b{number}:80")).unwrap();
        let mut addresses: Addresses = (0..=WORTHWHILE)
            .map(|number| (backend(number), vec![old]))
            .collect();
        let updated = backend(0);
        let start = Instant::now();
        let mut sharing = Sharing::default();

        // Returns where the backend's shared name leads, and whether routes use that name.
        let mut step = |seconds, pods: &[SocketAddr]| {
            addresses.insert(updated.clone(), pods.to_vec());
            let now = start + Duration::from_secs(seconds);
            sharing = sharing.next(addresses.keys(), &addresses, now);
            sharing.mark_served();
            let member = sharing.members.get(&updated)?;
            Some((member.address.unwrap(), member.is_current()))
        };
        assert_eq!(step(0, &[old]), Some((old, true)));
        assert_eq!(step(1000, &[old, new]), Some((old, false)));
        assert_eq!(step(1010, &[new]), Some((new, false)));
        assert_eq!(step(1065, &[new]), None);
        assert_eq!(step(1070, &[new]), Some((new, true)));
        assert_eq!(step(2000, &[old, new]), Some((old, false)));
        assert_eq!(step(9000, &[old]), None);
    }
}
