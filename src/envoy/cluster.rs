//! One cluster for each backend, and its endpoints.

use super::{duration, from_ads, number, socket_address};
use crate::model::upstream::{Tls, Transport};
use envoy_types::pb::envoy::config::cluster::v3::{self as cluster, Cluster, cluster as kind};
use envoy_types::pb::envoy::config::core::v3 as core;
use envoy_types::pb::envoy::config::endpoint::v3::{self as endpoint, ClusterLoadAssignment};
use envoy_types::pb::envoy::extensions::transport_sockets::tls::v3 as tls;
use envoy_types::pb::envoy::extensions::upstreams::http::v3::{HttpProtocolOptions, http_protocol_options as options};
use envoy_types::pb::google::protobuf::Any;
use envoy_types::util::pack_any;
use std::collections::HashMap;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub fn build(name: &str, transport: &Transport, ca_bundle: &Path) -> Cluster {
    // Envoy's default of 1,024 would turn away the 1,025th WebSocket.
    let unlimited = number(u32::MAX);
    let thresholds = cluster::circuit_breakers::Thresholds {
        max_connections: unlimited,
        max_pending_requests: unlimited,
        max_requests: unlimited,
        max_retries: unlimited,
        ..Default::default()
    };
    let plain = !transport.http2 && transport.tls.is_none() && transport.idle_timeout.is_none();
    Cluster {
        name: name.into(),
        cluster_discovery_type: Some(kind::ClusterDiscoveryType::Type(kind::DiscoveryType::Eds.into())),
        eds_cluster_config: Some(kind::EdsClusterConfig { eds_config: from_ads(), ..Default::default() }),
        connect_timeout: duration(transport.connect_timeout.unwrap_or(CONNECT_TIMEOUT)),
        circuit_breakers: Some(cluster::CircuitBreakers { thresholds: vec![thresholds], ..Default::default() }),
        typed_extension_protocol_options: if plain {
            HashMap::new()
        } else {
            protocol(transport.http2, transport.idle_timeout, transport.tls.as_ref())
        },
        transport_socket: transport.tls.as_ref().map(|tls| tls_socket(tls, transport.http2, ca_bundle)),
        upstream_connection_options: transport.tcp_keepalive.map(|idle| cluster::UpstreamConnectionOptions {
            tcp_keepalive: Some(core::TcpKeepalive {
                keepalive_time: number(idle.as_secs() as u32),
                ..Default::default()
            }),
            ..Default::default()
        }),
        ..Default::default()
    }
}

pub fn protocol(http2: bool, idle_timeout: Option<Duration>, tls: Option<&Tls>) -> HashMap<String, Any> {
    use options::explicit_http_config::ProtocolConfig;
    let version = if http2 {
        ProtocolConfig::Http2ProtocolOptions(Default::default())
    } else {
        ProtocolConfig::HttpProtocolOptions(Default::default())
    };
    let explicit = options::ExplicitHttpConfig { protocol_config: Some(version) };
    let name_from_host = tls.is_some_and(|tls| tls.server_name.is_none());
    let options = HttpProtocolOptions {
        upstream_protocol_options: Some(options::UpstreamProtocolOptions::ExplicitHttpConfig(explicit)),
        common_http_protocol_options: idle_timeout
            .map(|idle| core::HttpProtocolOptions { idle_timeout: duration(idle), ..Default::default() }),
        upstream_http_protocol_options: name_from_host
            .then(|| core::UpstreamHttpProtocolOptions { auto_sni: true, ..Default::default() }),
        ..Default::default()
    };
    HashMap::from([("envoy.extensions.upstreams.http.v3.HttpProtocolOptions".into(), pack_any(options))])
}

fn tls_socket(settings: &Tls, http2: bool, ca_bundle: &Path) -> core::TransportSocket {
    let roots = core::DataSource {
        specifier: Some(core::data_source::Specifier::Filename(ca_bundle.display().to_string())),
        ..Default::default()
    };
    let validation = tls::CertificateValidationContext { trusted_ca: Some(roots), ..Default::default() };
    let common = tls::CommonTlsContext {
        alpn_protocols: vec![if http2 { "h2" } else { "http/1.1" }.into()],
        // As a client, Envoy stops at TLS 1.2 unless told.
        tls_params: Some(tls::TlsParameters {
            tls_maximum_protocol_version: tls::tls_parameters::TlsProtocol::TlSv13.into(),
            ..Default::default()
        }),
        validation_context_type: settings
            .verify
            .then_some(tls::common_tls_context::ValidationContextType::ValidationContext(validation)),
        ..Default::default()
    };
    let context = tls::UpstreamTlsContext {
        common_tls_context: Some(common),
        sni: settings.server_name.clone().unwrap_or_default(),
        auto_sni_san_validation: settings.verify,
        ..Default::default()
    };
    core::TransportSocket {
        name: "tls".into(),
        config_type: Some(core::transport_socket::ConfigType::TypedConfig(pack_any(context))),
    }
}

pub fn endpoints(name: &str, addresses: &[SocketAddr]) -> ClusterLoadAssignment {
    assignment(name, addresses.iter().copied().map(socket_address))
}

pub fn assignment(name: &str, addresses: impl IntoIterator<Item = Option<core::Address>>) -> ClusterLoadAssignment {
    let host = |address| endpoint::LbEndpoint {
        host_identifier: Some(endpoint::lb_endpoint::HostIdentifier::Endpoint(endpoint::Endpoint {
            address,
            ..Default::default()
        })),
        ..Default::default()
    };
    let hosts =
        endpoint::LocalityLbEndpoints { lb_endpoints: addresses.into_iter().map(host).collect(), ..Default::default() };
    ClusterLoadAssignment { cluster_name: name.into(), endpoints: vec![hosts], ..Default::default() }
}
