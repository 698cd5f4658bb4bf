//! The limit on a request's body. Envoy counts the bytes as they pass, and holds none back.

use super::{chain_filter, narrowed, set_chain};
use crate::envoy::upgrades;
use crate::model::Origin;
use crate::model::policy::Policy;
use envoy_types::pb::envoy::config::route::v3::Route;
use envoy_types::pb::envoy::extensions::filters::http::body_size_limit::v3::BodySizeLimit;
use envoy_types::pb::envoy::extensions::filters::network::http_connection_manager::v3::HttpFilter;
use envoy_types::pb::google::protobuf::UInt64Value;
use envoy_types::util::pack_any;

const FILTER: &str = "body_limit";

pub fn filter() -> HttpFilter {
    chain_filter(FILTER)
}

/// The filter would count a WebSocket's messages as its body, so a twin without it takes those. That
/// is no way round, since Envoy sends nothing after the headers until the backend has switched.
pub(super) fn routes(policy: &Policy, mut route: Route, origin: &Origin) -> Vec<Route> {
    let Some(bytes) = policy.max_body else {
        return vec![route];
    };
    let unlimited = narrowed(&route, upgrades::is_asked(origin));

    // Envoy has no limit of zero.
    let value = bytes.max(1);
    let limit = BodySizeLimit {
        max_request_bytes: Some(UInt64Value { value }),
    };
    set_chain(&mut route, FILTER, vec![pack_any(limit)]);
    vec![unlimited, route]
}
