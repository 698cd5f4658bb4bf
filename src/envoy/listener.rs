//! The listener that one tunnel's cloudflared feeds. It holds no route, so a route change never replaces it.

use super::{NEVER, flag, from_ads, number, private_socket, socket_address};
use crate::model::Origin;
use envoy_types::pb::envoy::config::listener::v3::{Filter, FilterChain, Listener, filter};
use envoy_types::pb::envoy::extensions::filters::http::router::v3::Router;
use envoy_types::pb::envoy::extensions::filters::network::http_connection_manager::v3::{
    HttpConnectionManager, HttpFilter, Rds, http_connection_manager as manager, http_filter,
};
use envoy_types::util::pack_any;
use std::net::Ipv4Addr;

/// Cloudflare lets 128 KiB of headers through.
const MAX_HEADERS_KIB: u32 = 128;

pub fn build(name: &str, origin: &Origin) -> Listener {
    let router = Router { suppress_envoy_headers: true, dynamic_stats: flag(false), ..Default::default() };
    let manager = HttpConnectionManager {
        stat_prefix: "http".into(),
        route_specifier: Some(manager::RouteSpecifier::Rds(Rds {
            config_source: from_ads(),
            route_config_name: name.into(),
        })),
        http_filters: vec![HttpFilter {
            name: "router".into(),
            config_type: Some(http_filter::ConfigType::TypedConfig(pack_any(router))),
            ..Default::default()
        }],
        upgrade_configs: vec![manager::UpgradeConfig { upgrade_type: "websocket".into(), ..Default::default() }],
        stream_idle_timeout: NEVER,
        normalize_path: flag(true),
        strip_trailing_host_dot: true,
        max_request_headers_kb: number(MAX_HEADERS_KIB),
        // Every request counts as external, so Envoy's control headers are dropped. One trusted hop keeps the
        // X-Forwarded-Proto that Cloudflare set.
        use_remote_address: flag(true),
        xff_num_trusted_hops: origin.is_fed_by_cloudflared().into(),
        skip_xff_append: true,
        server_header_transformation: manager::ServerHeaderTransformation::PassThrough.into(),
        ..Default::default()
    };
    let filter = Filter { name: "http".into(), config_type: Some(filter::ConfigType::TypedConfig(pack_any(manager))) };
    Listener {
        name: name.into(),
        address: match origin {
            Origin::Loopback(port) => socket_address((Ipv4Addr::LOCALHOST, *port).into()),
            Origin::Pod(port) => socket_address((Ipv4Addr::UNSPECIFIED, *port).into()),
            Origin::Socket(path) => private_socket(path),
        },
        filter_chains: vec![FilterChain { filters: vec![filter], ..Default::default() }],
        ..Default::default()
    }
}
