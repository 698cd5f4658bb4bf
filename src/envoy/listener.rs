//! Listeners: where each one binds, and what it does with a connection or a datagram.

use super::proto::{NEVER, number, private_socket, socket_address};
use super::{Machine, cluster, hoarding, http, table, tls};
use crate::model::chain::{Chain, Share};
use crate::model::{self, Origin};
use envoy_types::pb::envoy::config::core::v3::socket_address::Protocol;
use envoy_types::pb::envoy::config::listener::v3::{
    AdditionalAddress, Filter, FilterChain, FilterChainMatch, Listener, ListenerFilter, filter,
    listener_filter,
};
use envoy_types::pb::envoy::extensions::filters::listener::tls_inspector::v3::TlsInspector;
use envoy_types::pb::envoy::extensions::filters::network::tcp_proxy::v3::{
    TcpProxy,
    tcp_proxy::{ClusterSpecifier, WeightedCluster, weighted_cluster::ClusterWeight},
};
use envoy_types::pb::envoy::extensions::filters::udp::udp_proxy::v3::{
    self as udp, UdpProxyConfig, udp_proxy_config::RouteSpecifier,
};
use envoy_types::pb::google::protobuf::Any;
use envoy_types::pb::xds::core::v3::TypedExtensionConfig;
use envoy_types::pb::xds::r#type::matcher::v3::{Matcher, matcher};
use envoy_types::util::pack_any;
use std::net::{Ipv4Addr, Ipv6Addr};

const CONNECT_ATTEMPTS: u32 = 3;

/// A listener for HTTP, for streams, or for both under different server names.
pub fn tcp(
    name: &str,
    listener: &model::Listener,
    logs_requests: bool,
    machine: &Machine,
) -> Listener {
    let http_filter = |chain: Option<&Chain>| {
        let table_name = table::name(name, chain);
        let mut manager = http::connection_manager(table_name, &listener.origin, logs_requests);
        let tally_log = machine.tally_pipe.as_deref().map(super::tally::log);
        manager.access_log.extend(tally_log);
        network_filter("http", pack_any(manager))
    };

    let mut encoded = bound(name, &listener.origin, machine);
    if listener.chains.is_empty() {
        encoded.filter_chains.push(FilterChain {
            filters: vec![http_filter(None)],
            ..Default::default()
        });
    }
    for chain in &listener.chains {
        let filter = match &chain.stream {
            Some(shares) => network_filter("tcp", pack_any(tcp_proxy(shares))),
            None => http_filter(Some(chain)),
        };
        encoded.filter_chains.push(filter_chain(chain, filter));
    }
    // The inspector waits for the client to speak first, which one of SSH or MySQL may never do.
    if listener.chains.iter().any(expects_tls) {
        let inspector = listener_filter("tls_inspector", pack_any(TlsInspector::default()));
        encoded.listener_filters.push(inspector);
    }
    hoarding::limit_clients(&mut encoded, listener, machine);
    encoded
}

/// A listener that sends every datagram to the cluster of its own name.
pub fn udp(name: &str, origin: &Origin, machine: &Machine) -> Listener {
    let route = TypedExtensionConfig {
        name: "route".into(),
        typed_config: Some(pack_any(udp::Route {
            cluster: name.into(),
        })),
    };
    let always = matcher::OnMatch {
        on_match: Some(matcher::on_match::OnMatch::Action(route)),
        ..Default::default()
    };
    let matcher = Matcher {
        on_no_match: Some(always.into()),
        ..Default::default()
    };
    let proxy = UdpProxyConfig {
        stat_prefix: "udp".into(),
        route_specifier: Some(RouteSpecifier::Matcher(matcher)),
        ..Default::default()
    };
    Listener {
        listener_filters: vec![listener_filter("udp_proxy", pack_any(proxy))],
        ..bound(name, origin, machine)
    }
}

/// A listener with only its name and its addresses.
fn bound(name: &str, origin: &Origin, machine: &Machine) -> Listener {
    let mut listener = Listener {
        name: name.into(),
        ..Default::default()
    };
    match origin {
        Origin::Loopback(port) => {
            listener.address = socket_address((Ipv4Addr::LOCALHOST, *port).into(), Protocol::Tcp);
        }
        Origin::Socket(path) => listener.address = private_socket(path),
        Origin::Pod(port) => bind_everywhere(&mut listener, *port, Protocol::Tcp, machine),
        Origin::PodUdp(port) => bind_everywhere(&mut listener, *port, Protocol::Udp, machine),
    }
    listener
}

fn bind_everywhere(listener: &mut Listener, port: u16, protocol: Protocol, machine: &Machine) {
    listener.address = socket_address((Ipv4Addr::UNSPECIFIED, port).into(), protocol);
    if machine.listens_on_ipv6 {
        listener.additional_addresses.push(AdditionalAddress {
            address: socket_address((Ipv6Addr::UNSPECIFIED, port).into(), protocol),
            ..Default::default()
        });
    }
}

/// Whether the chain ends TLS, or is chosen by the server name in it.
fn expects_tls(chain: &Chain) -> bool {
    chain.tls.is_some() || !chain.server_name.is_any()
}

fn filter_chain(chain: &Chain, filter: Filter) -> FilterChain {
    let mut encoded = FilterChain {
        filters: vec![filter],
        transport_socket: tls::server(chain),
        ..Default::default()
    };
    if !chain.server_name.is_any() {
        encoded.filter_chain_match = Some(FilterChainMatch {
            server_names: vec![chain.server_name.to_string()],
            ..Default::default()
        });
    }
    encoded
}

fn tcp_proxy(shares: &[Share]) -> TcpProxy {
    let clusters = if shares.is_empty() {
        ClusterSpecifier::Cluster(cluster::INVALID_BACKEND.into())
    } else {
        ClusterSpecifier::WeightedClusters(WeightedCluster {
            clusters: shares.iter().map(weighted_cluster).collect(),
        })
    };
    TcpProxy {
        stat_prefix: "tcp".into(),
        cluster_specifier: Some(clusters),
        idle_timeout: NEVER,
        max_connect_attempts: number(CONNECT_ATTEMPTS),
        ..Default::default()
    }
}

fn weighted_cluster(share: &Share) -> ClusterWeight {
    ClusterWeight {
        name: cluster::name(share.upstream.as_ref()),
        weight: share.weight,
        ..Default::default()
    }
}

fn network_filter(name: &str, config: Any) -> Filter {
    Filter {
        name: name.into(),
        config_type: Some(filter::ConfigType::TypedConfig(config)),
    }
}

fn listener_filter(name: &str, config: Any) -> ListenerFilter {
    ListenerFilter {
        name: name.into(),
        config_type: Some(listener_filter::ConfigType::TypedConfig(config)),
        ..Default::default()
    }
}
