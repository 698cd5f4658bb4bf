//! The filter that asks the gate about a request, and the cluster that leads there.
//!
//! A route tells the gate only the key of its checks, so Envoy holds no password and no secret.

use super::proto::{private_socket, seconds};
use super::{cluster, protocol};
use crate::model::policy::Checks;
use crate::model::{Model, Origin};
use envoy_types::pb::envoy::config::cluster::v3::Cluster;
use envoy_types::pb::envoy::config::core::v3::{
    ApiVersion, GrpcService,
    grpc_service::{EnvoyGrpc, TargetSpecifier},
};
use envoy_types::pb::envoy::extensions::filters::http::ext_authz::v3::{
    BufferSettings, CheckSettings, ExtAuthz, ExtAuthzPerRoute, ext_authz::Services,
    ext_authz_per_route::Override,
};
use envoy_types::pb::envoy::extensions::filters::network::http_connection_manager::v3::{
    HttpFilter, http_filter::ConfigType,
};
use envoy_types::pb::envoy::r#type::v3::{HttpStatus, StatusCode};
use envoy_types::pb::google::protobuf::Any;
use envoy_types::util::pack_any;
use std::collections::HashMap;
use std::path::Path;

const FILTER: &str = "gate";
/// No backend's cluster has this name, since theirs have a slash.
pub const CLUSTER: &str = "gate";
/// The entry of a route's context that has the key of its checks.
pub const KEY: &str = "checks";
/// A route's context has this entry if Cloudflare states the visitor's address.
pub const BEHIND_CLOUDFLARE: &str = "behind_cloudflare";
/// It is longer than the gate waits for an auth service, so that the gate can say what went wrong.
const TIMEOUT_SECONDS: u64 = 30;

/// The filter's place in a listener. It never clears the route, so no header that the gate sets can
/// lead a request to a route with other demands.
pub fn filter() -> HttpFilter {
    let target = TargetSpecifier::EnvoyGrpc(EnvoyGrpc {
        cluster_name: CLUSTER.into(),
        ..Default::default()
    });
    let service = GrpcService {
        target_specifier: Some(target),
        timeout: seconds(TIMEOUT_SECONDS),
        ..Default::default()
    };
    let settings = ExtAuthz {
        services: Some(Services::GrpcService(service)),
        transport_api_version: ApiVersion::V3.into(),
        status_on_error: Some(HttpStatus {
            code: StatusCode::ServiceUnavailable.into(),
        }),
        // Only the filter can say that a body comes as bytes. Each route has its own limit, or none.
        with_request_body: Some(whole_body(1)),
        encode_raw_headers: true,
        validate_mutations: true,
        ..Default::default()
    };
    HttpFilter {
        name: FILTER.into(),
        config_type: Some(ConfigType::TypedConfig(pack_any(settings))),
        disabled: true,
        ..Default::default()
    }
}

/// Turns the filter on, in the `typed_per_filter_config` of a route.
pub fn demand(checks: &Checks, origin: &Origin, filter_configs: &mut HashMap<String, Any>) {
    let mut settings = CheckSettings::default();
    let limits = checks.demands.iter();
    match limits.filter_map(|demand| demand.body_limit()).max() {
        Some(limit) => settings.with_request_body = Some(whole_body(limit)),
        None => settings.disable_request_body_buffering = true,
    }
    let context = &mut settings.context_extensions;
    context.insert(KEY.into(), checks.key());
    if origin.is_fed_by_cloudflared() {
        context.insert(BEHIND_CLOUDFLARE.into(), "true".into());
    }
    let config = ExtAuthzPerRoute {
        r#override: Some(Override::CheckSettings(settings)),
    };
    filter_configs.insert(FILTER.into(), pack_any(config));
}

/// Envoy answers a longer body with 413. One that is as long as its own limit counts as longer.
fn whole_body(limit: u16) -> BufferSettings {
    BufferSettings {
        max_request_bytes: u32::from(limit) + 1,
        allow_partial_message: false,
        pack_as_bytes: true,
    }
}

pub(super) fn is_asked(model: &Model) -> bool {
    model.policies().any(|policy| policy.checks().is_some())
}

pub(super) fn cluster(socket: &Path) -> Cluster {
    let endpoint = cluster::endpoint_at(private_socket(socket));
    Cluster {
        name: CLUSTER.into(),
        connect_timeout: seconds(5),
        // With a limit, one slow auth service could close every guarded route.
        circuit_breakers: Some(cluster::no_limits()),
        load_assignment: Some(cluster::assignment(CLUSTER, vec![endpoint])),
        typed_extension_protocol_options: protocol::with_edgepod(),
        ..Default::default()
    }
}
