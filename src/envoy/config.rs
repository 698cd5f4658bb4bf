//! All of Envoy's resources for one model.
//!
//! Each resource is versioned by a fingerprint of its `inputs`, and is encoded only when that has
//! changed. So the inputs must hold everything that the resource is made from, apart from the
//! parts of the [`Machine`] that never change.

use super::cluster::{self, WeightedGroup};
use super::hosts::{self, EncodedHosts};
use super::policy::affinity::{self, Balancing};
use super::policy::rate_limit;
use super::policy::script::{self, Script};
use super::shared::{self, Sharing};
use super::table::Table;
use super::{Machine, access, failover, gate, hoarding, listener, route, table, tls, uploads};
use crate::model::chain::Chain;
use crate::model::upstream::{Transport, Upstream};
use crate::model::{Listener, Model, Origin, fingerprint};
use envoy_types::pb::envoy::config::cluster::v3::cluster::LbPolicy;
use envoy_types::pb::google::protobuf::Any;
use envoy_types::util::pack_any;
use foldhash::HashMapExt;
use std::collections::{BTreeMap, HashSet};
use std::hash::Hash;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Where an invalid backend's share of datagrams goes: a port of the proxy pod's own on which
/// nothing listens.
const DISCARD: &[SocketAddr] = &[SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 9)];

#[derive(Clone)]
pub struct Resource {
    /// The fingerprint of what it was made from. The bytes would not do, since equal messages can
    /// encode differently.
    pub version: u64,
    pub body: Arc<Any>,
}

/// The resources of one type, by name.
pub type Resources = BTreeMap<String, Resource>;

#[derive(Default)]
pub struct Config {
    pub clusters: Resources,
    pub endpoints: Resources,
    pub listeners: Resources,
    pub routes: Resources,
    /// No listener names these tables. Envoy asks for one only while an old chain drains.
    pub retired_routes: Resources,
    pub secrets: Resources,
    pub filters: Resources,
    pub sharing: Sharing,
    hosts: EncodedHosts,
}

impl Config {
    /// Encodes only what differs from `previous`.
    pub fn build(model: &Model, previous: &Self, machine: &Machine) -> Self {
        let mut builder = Builder::new(model, previous, machine);
        for (upstream, balancing) in builder.unshared_upstreams() {
            builder.add_backend(upstream, balancing);
        }
        for (name, listener) in &model.listeners {
            if let Origin::PodUdp(_) = listener.origin {
                builder.add_udp_listener(name, listener);
            } else {
                builder.add_tcp_listener(name, listener);
                builder.add_route_tables(name, listener);
                builder.add_secrets(listener);
            }
        }
        builder.add_access_filter();
        builder.add_gate_cluster();
        builder.add_shared_clusters();
        builder.finish()
    }
}

/// The resources of one type, while they are being made.
struct Draft<'a> {
    previous: &'a Resources,
    resources: Resources,
}

impl<'a> Draft<'a> {
    fn after(previous: &'a Resources) -> Self {
        Self {
            previous,
            resources: Resources::new(),
        }
    }

    fn was_made_from(&self, name: &str, inputs: &impl Hash) -> bool {
        let previous = self.previous.get(name);
        previous.is_some_and(|previous| previous.version == fingerprint(inputs))
    }

    /// Calls `make` only if `inputs` differ from those of the previous resource of this name.
    fn add<Message: prost::Name>(
        &mut self,
        name: &str,
        inputs: &impl Hash,
        make: impl FnOnce() -> Message,
    ) {
        self.add_packed(name, inputs, || pack_any(make()));
    }

    fn add_packed(&mut self, name: &str, inputs: &impl Hash, make: impl FnOnce() -> Any) {
        let version = fingerprint(inputs);
        let resource = match self.previous.get(name) {
            Some(previous) if previous.version == version => previous.clone(),
            _ => Resource {
                version,
                body: Arc::new(make()),
            },
        };
        self.resources.insert(name.into(), resource);
    }
}

struct Builder<'a> {
    model: &'a Model,
    machine: &'a Machine,
    store: tls::Store<'a>,
    sharing: Sharing,
    backend_buffer: u32,
    /// The clusters that have a twin for uploads.
    twinned: HashSet<String>,
    previous_hosts: &'a EncodedHosts,
    hosts: EncodedHosts,
    clusters: Draft<'a>,
    endpoints: Draft<'a>,
    listeners: Draft<'a>,
    routes: Draft<'a>,
    retired_routes: Draft<'a>,
    secrets: Draft<'a>,
    filters: Draft<'a>,
}

impl<'a> Builder<'a> {
    fn new(model: &'a Model, previous: &'a Config, machine: &'a Machine) -> Self {
        Self {
            model,
            machine,
            store: tls::Store {
                certificates: &model.certificates,
                ca_bundle: &machine.ca_bundle,
            },
            sharing: Sharing::new(model, &previous.sharing, Instant::now()),
            backend_buffer: hoarding::backend_buffer(model, machine),
            twinned: HashSet::new(),
            previous_hosts: &previous.hosts,
            hosts: EncodedHosts::with_capacity(previous.hosts.len()),
            clusters: Draft::after(&previous.clusters),
            endpoints: Draft::after(&previous.endpoints),
            listeners: Draft::after(&previous.listeners),
            routes: Draft::after(&previous.routes),
            retired_routes: Draft::after(&previous.retired_routes),
            secrets: Draft::after(&previous.secrets),
            filters: Draft::after(&previous.filters),
        }
    }

    fn finish(self) -> Config {
        Config {
            clusters: self.clusters.resources,
            endpoints: self.endpoints.resources,
            listeners: self.listeners.resources,
            routes: self.routes.resources,
            retired_routes: self.retired_routes.resources,
            secrets: self.secrets.resources,
            filters: self.filters.resources,
            sharing: self.sharing,
            hosts: self.hosts,
        }
    }

    /// Envoy's UDP proxy takes one cluster. So the listener gets a cluster of its own name, and the
    /// weights of its backends go on that cluster's endpoints.
    fn add_udp_listener(&mut self, name: &str, listener: &Listener) {
        let mut groups = Vec::new();
        for chain in &listener.chains {
            for share in chain.stream.iter().flatten() {
                let addresses = match &share.upstream {
                    Some(upstream) => addresses(self.model, upstream),
                    None => DISCARD,
                };
                let weight = share.weight;
                groups.push(WeightedGroup { weight, addresses });
            }
        }
        let origin = &listener.origin;
        self.listeners
            .add(name, origin, || listener::udp(name, origin, self.machine));
        self.clusters.add(name, &name, || {
            cluster::build(name, &Transport::default(), &self.store)
        });
        self.endpoints
            .add(name, &groups, || cluster::weighted_endpoints(name, &groups));
    }

    fn add_tcp_listener(&mut self, name: &str, listener: &Listener) {
        let logs_requests = self.model.logs_requests;
        let inputs = (&listener.origin, &listener.chains, logs_requests);
        self.listeners.add(name, &inputs, || {
            listener::tcp(name, listener, logs_requests, self.machine)
        });
    }

    fn add_route_tables(&mut self, name: &str, listener: &Listener) {
        for table in table::split(name, listener, self.model) {
            self.add_route_table(&table);
            self.add_policy_filters(&table);
        }
        // When the last coalescing host asks for a client certificate, the connections that are open
        // must not keep its old routes.
        let coalesced = table::coalesced_name(name);
        if !listener.chains.is_empty() && !listener.chains.iter().any(Chain::coalesces) {
            self.retired_routes
                .add(&coalesced, &(), || route::retired(&coalesced));
        }
    }

    fn add_route_table(&mut self, table: &Table) {
        let mut encoder = hosts::Encoder {
            machine: self.machine,
            sharing: &self.sharing,
            twinned: &self.twinned,
            previous: self.previous_hosts,
            encoded: &mut self.hosts,
        };
        let mut versions = Vec::new();
        for (host, served) in &table.hosts {
            let upstreams = served.routes.iter().flat_map(|route| route.upstreams());
            let has_twins: Vec<bool> = upstreams
                .map(|upstream| {
                    !self.twinned.is_empty() && needs_twin_for_uploads(self.model, upstream)
                })
                .collect();
            versions.push(encoder.add(&table.frame, host, served, &has_twins));
        }
        let inputs = (&table.frame, &versions, &table.misdirected);
        self.routes
            .add_packed(&table.frame.table_name, &inputs, || {
                encoder.join(table, &versions)
            });
    }

    fn add_policy_filters(&mut self, table: &Table) {
        let origin = table.frame.origin;
        let name = rate_limit::name(&table.frame.table_name);
        let limits = rate_limit::limits(table);
        self.filters.add(&name, &(&limits, origin), || {
            rate_limit::settings(&name, &limits, origin)
        });

        // Filters are sent before routes, so the routes that Envoy has may still need the script.
        let name = script::name(&table.frame.table_name);
        let script = if self.filters.was_made_from(&name, &Script::Loaded) {
            Script::Loaded
        } else {
            Script::for_table(table)
        };
        self.filters
            .add(&name, &script, || script::settings(&name, script));
    }

    fn add_secrets(&mut self, listener: &Listener) {
        for name in listener.chains.iter().flat_map(Chain::certificates) {
            let content = self.store.get(name);
            self.secrets.add(name, &content, || self.store.secret(name));
        }
    }

    fn add_access_filter(&mut self) {
        // Only an HTTP listener asks for the filter, and a push waits until all it has is asked for.
        if self.routes.resources.is_empty() {
            return;
        }
        let guards = access::guards(self.model);
        self.filters
            .add(access::FILTER, &guards, || access::settings(&guards));
    }

    fn add_gate_cluster(&mut self) {
        if gate::is_asked(self.model) {
            let socket = &self.machine.gate_socket;
            self.clusters
                .add(gate::CLUSTER, socket, || gate::cluster(socket));
        }
    }

    /// The backends that need a cluster of their own. A UDP listener has one for all of its backends.
    fn unshared_upstreams(&self) -> HashSet<(&'a Upstream, Balancing)> {
        let in_turn = |upstream| (upstream, Balancing::InTurn);
        let by_hash = |upstream| (upstream, Balancing::ByHash);
        let mut upstreams = HashSet::new();
        for listener in self.model.listeners.values() {
            if let Origin::PodUdp(_) = listener.origin {
                continue;
            }
            for route in &listener.routes {
                if self.sharing.shared_backend(&route.rule).is_none() {
                    upstreams.extend(route.upstreams().map(in_turn));
                    upstreams.extend(affinity::hashed_upstreams(&route.rule).map(by_hash));
                }
            }
            let of_chains = listener.chains.iter().flat_map(Chain::upstreams);
            upstreams.extend(of_chains.map(in_turn));
        }
        upstreams
    }

    fn add_backend(&mut self, upstream: &Upstream, balancing: Balancing) {
        let name = balancing.cluster_name(upstream);
        let silence = Some(self.machine.backend_silence);
        self.add_cluster(&name, upstream, balancing, silence);
        if needs_twin_for_uploads(self.model, upstream) {
            self.add_cluster(&uploads::cluster_name(&name), upstream, balancing, None);
            self.twinned.insert(name);
        }
    }

    fn add_cluster(
        &mut self,
        name: &str,
        upstream: &Upstream,
        balancing: Balancing,
        silence: Option<Duration>,
    ) {
        let transport = &upstream.transport;
        let addresses = addresses(self.model, upstream);
        let can_fail_over = can_fail_over(self.model, upstream);
        let certificates: Vec<_> = upstream
            .certificates()
            .map(|name| self.store.get(name))
            .collect();

        let inputs = (upstream, &certificates, can_fail_over, self.backend_buffer);
        self.clusters.add(name, &inputs, || {
            let mut cluster = cluster::build(name, transport, &self.store);
            if balancing == Balancing::ByHash {
                cluster.set_lb_policy(LbPolicy::RingHash);
            }
            if can_fail_over {
                failover::set_dead_endpoints_aside(&mut cluster, transport, silence);
            }
            hoarding::limit_backend(&mut cluster, self.backend_buffer, self.machine);
            cluster
        });

        let mut hung = addresses.to_vec();
        hung.retain(|address| self.machine.hung_endpoints.contains(address));
        // A cluster that has changed is not used until it is sent its endpoints again.
        let inputs = (addresses, &hung, &certificates, self.backend_buffer);
        self.endpoints
            .add(name, &inputs, || cluster::endpoints(name, addresses, &hung));
    }

    fn add_shared_clusters(&mut self) {
        for (name, endpoints) in &self.sharing.endpoints() {
            self.clusters.add(name, &self.backend_buffer, || {
                let mut cluster = shared::cluster(name, &self.store);
                hoarding::limit_backend(&mut cluster, self.backend_buffer, self.machine);
                cluster
            });
            let inputs = (endpoints, self.backend_buffer);
            self.endpoints
                .add(name, &inputs, || shared::assignment(name, endpoints));
        }
    }
}

fn needs_twin_for_uploads(model: &Model, upstream: &Upstream) -> bool {
    uploads::can_stall_connection(&upstream.transport) && can_fail_over(model, upstream)
}

fn can_fail_over(model: &Model, upstream: &Upstream) -> bool {
    addresses(model, upstream).len() > 1
}

fn addresses<'a>(model: &'a Model, upstream: &Upstream) -> &'a [SocketAddr] {
    match model.endpoints.get(&upstream.target) {
        Some(addresses) => addresses,
        None => &[],
    }
}
