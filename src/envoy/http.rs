//! How a listener speaks HTTP. It only names its route table, so a change of routes never replaces
//! a listener.

use super::action::CORS_FILTER;
use super::proto::{NEVER, flag, from_ads, number, seconds};
use super::{
    access, addresses, failure_page, gate, headers, hoarding, policy, protocol, request_log, retry,
    upgrades,
};
use crate::model::Origin;
use envoy_types::pb::envoy::extensions::filters::http::{cors::v3::Cors, router::v3::Router};
use envoy_types::pb::envoy::extensions::filters::network::http_connection_manager::v3::{
    HttpConnectionManager, HttpFilter, Rds,
    http_connection_manager::{RouteSpecifier, ServerHeaderTransformation},
    http_filter::ConfigType,
};
use envoy_types::util::pack_any;

pub fn connection_manager(
    table_name: String,
    origin: &Origin,
    logs_requests: bool,
) -> HttpConnectionManager {
    let http_filters = vec![
        access::filter(),
        addresses::filter(),
        policy::rate_limit::filter(&table_name),
        policy::body_limit_filter(),
        policy::shaping_filter(),
        cors_filter(),
        gate::filter(),
        retry::filter(),
        policy::script::filter(&table_name),
        router_filter(),
    ];
    let (common_options, http1_options) = if origin.is_fed_by_cloudflared() {
        protocol::with_cloudflared()
    } else {
        protocol::with_lan_clients()
    };
    let mut manager = HttpConnectionManager {
        stat_prefix: "http".into(),
        route_specifier: Some(RouteSpecifier::Rds(Rds {
            config_source: from_ads(),
            route_config_name: table_name,
        })),
        http_filters,
        upgrade_configs: upgrades::configs(origin),
        common_http_protocol_options: Some(common_options),
        http_protocol_options: Some(http1_options),
        http2_protocol_options: Some(protocol::http2_with_clients()),
        local_reply_config: Some(failure_page::replies(origin)),
        early_header_mutation_extensions: vec![headers::remove_forgeries(origin)],
        stream_idle_timeout: NEVER,
        stream_flush_timeout: seconds(hoarding::STALL_SECONDS),
        normalize_path: flag(true),
        strip_trailing_host_dot: true,
        max_request_headers_kb: number(protocol::MAX_HEADERS_KIB),
        // Every request counts as external, so Envoy's control headers are dropped.
        use_remote_address: flag(true),
        skip_xff_append: true,
        server_header_transformation: ServerHeaderTransformation::PassThrough.into(),
        ..Default::default()
    };
    if origin.is_fed_by_cloudflared() {
        // One trusted hop keeps the X-Forwarded-Proto that Cloudflare set.
        manager.xff_num_trusted_hops = 1;
    } else {
        // cloudflared has a request's headers whole before it sends any, so it needs no such timer.
        manager.request_headers_timeout = seconds(hoarding::GREETING_SECONDS);
    }
    if logs_requests {
        manager.access_log = vec![request_log::build(origin)];
    }
    manager
}

/// A route with a CORS policy turns this filter on. The other routes do not pay for it.
fn cors_filter() -> HttpFilter {
    HttpFilter {
        name: CORS_FILTER.into(),
        config_type: Some(ConfigType::TypedConfig(pack_any(Cors {}))),
        disabled: true,
        ..Default::default()
    }
}

fn router_filter() -> HttpFilter {
    let router = Router {
        suppress_envoy_headers: true,
        dynamic_stats: flag(false),
        ..Default::default()
    };
    HttpFilter {
        name: "router".into(),
        config_type: Some(ConfigType::TypedConfig(pack_any(router))),
        ..Default::default()
    }
}
