//! One cluster for each backend, and its endpoints.

use super::proto::{duration, from_ads, number, socket_address};
use super::protocol;
use super::tls::Store;
use crate::model::upstream::{Transport, Upstream};
use envoy_types::pb::envoy::config::cluster::v3::{
    CircuitBreakers, Cluster, UpstreamConnectionOptions,
    circuit_breakers::Thresholds,
    cluster::{ClusterDiscoveryType, DiscoveryType, EdsClusterConfig},
};
use envoy_types::pb::envoy::config::core::v3::{self as core, socket_address::Protocol};
use envoy_types::pb::envoy::config::endpoint::v3::{
    ClusterLoadAssignment, Endpoint, LbEndpoint, LocalityLbEndpoints, lb_endpoint::HostIdentifier,
};
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

/// No cluster has this name. So Envoy closes a connection that is sent to it, and answers a request
/// with the route's status for a cluster that is not found.
pub const INVALID_BACKEND: &str = "invalid";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A quiet connection is given up after 25 s with no sign of life.
const KEEPALIVE: Keepalive = Keepalive {
    idle: Duration::from_secs(10),
    seconds_between_probes: 3,
    probes: 5,
};
/// What the weights of a cluster's endpoints add up to, give or take rounding.
const TOTAL_WEIGHT: u64 = 1_000_000;

/// The cluster for a share of traffic, whose backend may be invalid.
pub fn name(upstream: Option<&Upstream>) -> String {
    match upstream {
        Some(upstream) => upstream.name(),
        None => INVALID_BACKEND.into(),
    }
}

pub fn build(name: &str, transport: &Transport, store: &Store) -> Cluster {
    let mut cluster = Cluster {
        name: name.into(),
        cluster_discovery_type: Some(ClusterDiscoveryType::Type(DiscoveryType::Eds.into())),
        eds_cluster_config: Some(EdsClusterConfig {
            eds_config: from_ads(),
            ..Default::default()
        }),
        connect_timeout: duration(transport.connect_timeout.unwrap_or(CONNECT_TIMEOUT)),
        circuit_breakers: Some(no_limits()),
        transport_socket: store.client(transport),
        upstream_connection_options: Some(KEEPALIVE.options(transport)),
        ..Default::default()
    };
    if !transport.raw {
        cluster.typed_extension_protocol_options = protocol::with_backend(transport);
    }
    cluster
}

/// How the kernel probes a connection that is quiet.
pub struct Keepalive {
    /// A backend's own setting replaces this.
    pub idle: Duration,
    pub seconds_between_probes: u32,
    pub probes: u32,
}

impl Keepalive {
    pub fn options(&self, transport: &Transport) -> UpstreamConnectionOptions {
        let idle = transport.tcp_keepalive.unwrap_or(self.idle);
        UpstreamConnectionOptions {
            tcp_keepalive: Some(core::TcpKeepalive {
                keepalive_time: number(idle.as_secs() as u32),
                keepalive_interval: number(self.seconds_between_probes),
                keepalive_probes: number(self.probes),
            }),
            ..Default::default()
        }
    }
}

/// Envoy's default of 1,024 would turn away the 1,025th WebSocket.
pub fn no_limits() -> CircuitBreakers {
    CircuitBreakers {
        thresholds: vec![unlimited_thresholds()],
        ..Default::default()
    }
}

pub fn unlimited_thresholds() -> Thresholds {
    let unlimited = number(u32::MAX);
    Thresholds {
        max_connections: unlimited,
        max_pending_requests: unlimited,
        max_requests: unlimited,
        max_retries: unlimited,
        ..Default::default()
    }
}

/// The `hung` ones get no requests, unless there is no other.
pub fn endpoints(
    name: &str,
    addresses: &[SocketAddr],
    hung: &[SocketAddr],
) -> ClusterLoadAssignment {
    let mut endpoints = Vec::new();
    for address in addresses {
        let mut endpoint = endpoint(*address);
        if hung.contains(address) && hung.len() < addresses.len() {
            endpoint.set_health_status(core::HealthStatus::Unhealthy);
        }
        endpoints.push(endpoint);
    }
    assignment(name, endpoints)
}

/// The addresses of one backend, in a cluster that has several backends.
#[derive(Hash)]
pub struct WeightedGroup<'a> {
    pub weight: u32,
    pub addresses: &'a [SocketAddr],
}

pub fn weighted_endpoints(name: &str, groups: &[WeightedGroup]) -> ClusterLoadAssignment {
    let mut endpoints = Vec::new();
    for (address, weight) in weights_by_address(groups) {
        endpoints.push(LbEndpoint {
            load_balancing_weight: number(weight as u32),
            ..endpoint(address)
        });
    }
    assignment(name, endpoints)
}

/// Gives each group its weight's share, however many addresses it has.
fn weights_by_address(groups: &[WeightedGroup]) -> BTreeMap<SocketAddr, u64> {
    let total: u64 = groups.iter().map(|group| u64::from(group.weight)).sum();
    let mut weights = BTreeMap::new();
    for group in groups {
        let divisor = total * group.addresses.len() as u64;
        let each = u64::from(group.weight) * TOTAL_WEIGHT / divisor.max(1);
        for address in group.addresses {
            // Envoy refuses a weight of zero.
            *weights.entry(*address).or_default() += each.max(1);
        }
    }
    weights
}

/// The protocol is Envoy's default, which its UDP proxy takes too.
pub fn endpoint(address: SocketAddr) -> LbEndpoint {
    endpoint_at(socket_address(address, Protocol::Tcp))
}

pub fn endpoint_at(address: Option<core::Address>) -> LbEndpoint {
    let endpoint = Endpoint {
        address,
        ..Default::default()
    };
    LbEndpoint {
        host_identifier: Some(HostIdentifier::Endpoint(endpoint)),
        ..Default::default()
    }
}

pub fn assignment(name: &str, endpoints: Vec<LbEndpoint>) -> ClusterLoadAssignment {
    let locality = LocalityLbEndpoints {
        lb_endpoints: endpoints,
        ..Default::default()
    };
    ClusterLoadAssignment {
        cluster_name: name.into(),
        endpoints: vec![locality],
        ..Default::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backend_gets_its_share_however_many_addresses_it_has() {
        let pods = [1, 2, 3].map(|last| SocketAddr::from(([10, 0, 0, last], 53)));
        for (backend_weights, expected) in [
            ([1, 1], [500_000, 250_000, 250_000]),
            ([1, 4], [200_000, 400_000, 400_000]),
            ([0, 0], [1, 1, 1]),
        ] {
            let groups = [
                WeightedGroup {
                    weight: backend_weights[0],
                    addresses: &pods[..1],
                },
                WeightedGroup {
                    weight: backend_weights[1],
                    addresses: &pods[1..],
                },
            ];
            let weights: Vec<_> = weights_by_address(&groups).into_values().collect();
            assert_eq!(weights, expected);
        }
    }

    #[test]
    fn a_hung_endpoint_is_set_aside_unless_all_are() {
        let pods = [1, 2].map(|last| SocketAddr::from(([10, 0, 0, last], 80)));
        for (hung, expected) in [(0, [false, false]), (1, [true, false]), (2, [false, false])] {
            let assignment = endpoints("app", &pods, &pods[..hung]);
            let encoded = assignment.endpoints[0].lb_endpoints.iter();
            let is_aside = encoded.map(|pod| pod.health_status() == core::HealthStatus::Unhealthy);
            assert!(is_aside.eq(expected), "{hung}");
        }
    }
}
