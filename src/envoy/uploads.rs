//! Lets an app pause for as long as it likes in reading an upload.
//!
//! `failover` has the kernel close a connection on which an endpoint takes no data, and to the kernel
//! an app that does not read is no different from a dead machine. A small request fits the app's
//! socket whether it reads or not. Any other goes by a twin of its route to a twin of its cluster,
//! whose connections have no such limit.

use super::matcher;
use crate::model::matcher::TextMatch;
use crate::model::upstream::Transport;
use envoy_types::pb::envoy::config::route::v3::{
    HeaderMatcher, Route, RouteConfiguration, header_matcher::HeaderMatchSpecifier, route::Action,
    route_action::ClusterSpecifier,
};
use envoy_types::pb::envoy::r#type::v3::Int64Range;
use std::collections::HashSet;

/// This is half of the window that Linux opens for a new connection.
const SMALL_BODY_BYTES: i64 = 32 << 10;

/// Over HTTP/2 an app holds back one stream, and goes on reading its connection.
pub fn can_stall_connection(transport: &Transport) -> bool {
    !transport.raw && !transport.http2
}

pub fn cluster_name(original: &str) -> String {
    format!("{original}~uploads")
}

/// Puts a twin before each route that leads to one of the `twinned` clusters.
pub fn add_routes(table: &mut RouteConfiguration, twinned: &HashSet<String>) {
    if twinned.is_empty() {
        return;
    }
    for host in &mut table.virtual_hosts {
        for route in std::mem::take(&mut host.routes) {
            host.routes.extend(twin(&route, twinned));
            host.routes.push(route);
        }
    }
}

fn twin(route: &Route, twinned: &HashSet<String>) -> Option<Route> {
    let mut twin = route.clone();
    let mut names = cluster_names(&mut twin);
    names.retain(|name| twinned.contains(*name));
    if names.is_empty() {
        return None;
    }
    for name in names {
        *name = cluster_name(name);
    }
    let matching = twin.r#match.as_mut()?;
    // A share of requests is drawn once for each request, so the twin takes of the same share.
    matching.headers.extend(is_upload());
    Some(twin)
}

fn cluster_names(route: &mut Route) -> Vec<&mut String> {
    let Some(Action::Route(forwarding)) = &mut route.action else {
        return Vec::new();
    };
    match &mut forwarding.cluster_specifier {
        Some(ClusterSpecifier::Cluster(name)) => vec![name],
        Some(ClusterSpecifier::WeightedClusters(split)) => {
            let shares = split.clusters.iter_mut();
            shares.map(|share| &mut share.name).collect()
        }
        _ => Vec::new(),
    }
}

/// A body of unknown length counts as large. Envoy drops `Transfer-Encoding` before it looks for a
/// route, so only the method says that there is such a body.
fn is_upload() -> [HeaderMatcher; 2] {
    let small = Int64Range {
        start: 0,
        end: SMALL_BODY_BYTES + 1,
    };
    let is_not_small = HeaderMatcher {
        name: "content-length".into(),
        header_match_specifier: Some(HeaderMatchSpecifier::RangeMatch(small)),
        invert_match: true,
        treat_missing_header_as_empty: true,
    };
    let with_body = TextMatch::Regex("POST|PUT|PATCH".into());
    [matcher::header(":method", &with_body), is_not_small]
}
