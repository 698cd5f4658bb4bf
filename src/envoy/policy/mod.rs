//! Envoy's side of the parts of a policy that shape traffic.
//!
//! ```text
//! rate limit ─▶ body limit ─▶ shaping ─▶ (CORS, the gate) ─▶ script ─▶ router
//! ```
//!
//! These four filters are off until a route turns them on. The body limit and shaping are lists of
//! filters that each route brings for itself. The rate limit and the script are resources of their
//! own, one pair for each route table, so that they outlast a new version of the table. Shaping
//! only takes notes on a request, and compresses its response.
//!
//! What a filter cannot tell apart, a twin of the route does: a copy with a narrower match, just
//! before it. [`Rule::weight`](crate::model::route::Rule::weight) counts the twins.

pub mod affinity;
mod body_limit;
mod compression;
mod error_pages;
mod https;
pub mod rate_limit;
mod retries;
mod rewrite;
pub mod script;
mod variables;

use super::headers;
use super::proto::{duration, from_ads, inline, number};
use super::table::{Frame, Table};
use crate::model::policy::{Answer, Policy};
use crate::model::route::Rule;
use envoy_types::pb::envoy::config::core::v3::{ExtensionConfigSource, TypedExtensionConfig};
use envoy_types::pb::envoy::config::route::v3::{
    DirectResponseAction, HeaderMatcher, Route, RouteAction, route::Action,
    route_action::HostRewriteSpecifier,
};
use envoy_types::pb::envoy::extensions::filters::http::filter_chain::v3::{
    FilterChain, FilterChainConfig, FilterChainConfigPerRoute,
};
use envoy_types::pb::envoy::extensions::filters::network::http_connection_manager::v3::{
    HttpFilter, http_filter::ConfigType,
};
use envoy_types::pb::google::protobuf::{Any, UInt32Value};
use envoy_types::util::pack_any;
use script::Wishes;
use variables::Variables;

pub use body_limit::filter as body_limit_filter;

/// The namespace of the metadata that the filters and the route pass to each other.
pub const METADATA: &str = "policy";
const SHAPING_FILTER: &str = "shaping";

pub fn shaping_filter() -> HttpFilter {
    chain_filter(SHAPING_FILTER)
}

/// Applies the rule's policy to its route, and returns that after its twins. The route must have all
/// of its guards by now, since the twins copy them.
pub fn routes(rule: &Rule, mut route: Route, frame: &Frame) -> Vec<Route> {
    let Some(policy) = &rule.policy else {
        return vec![route];
    };
    let mut routes = https::redirects(policy, &route, frame);

    rate_limit::apply(rule, policy, &mut route, frame);
    shape(rule, policy, &mut route, frame);
    let mut twins = affinity::twins(rule, policy, &route);
    twins.push(route);
    for twin in twins {
        routes.extend(body_limit::routes(policy, twin, frame.origin));
    }
    routes
}

/// Encodes what happens to a request that passes, and to its response.
fn shape(rule: &Rule, policy: &Policy, route: &mut Route, frame: &Frame) {
    let mut variables = Variables::new(rule, frame.origin);
    let mut wishes = Wishes::about_logging(policy);

    if let Some(answer) = &policy.answer {
        answer_with(answer, route, &mut variables);
    }
    for (name, template) in &policy.request_headers {
        // Envoy skips a value that comes out empty, which would leave the visitor's own.
        route.request_headers_to_remove.push(name.clone());
        let header = headers::set(name, &variables.format(template));
        route.request_headers_to_add.push(header);
    }
    for (name, template) in &policy.response_headers {
        let header = headers::set(name, &variables.format(template));
        route.response_headers_to_add.push(header);
    }

    let mut steps = Vec::new();
    if let Some(forwarding) = forwarding(route) {
        if let Some(host) = &policy.host {
            let host = HostRewriteSpecifier::HostRewrite(variables.format(host));
            forwarding.host_rewrite_specifier = Some(host);
        }
        forwarding.idle_timeout = policy.idle_timeout.and_then(duration);
        wishes.idempotent_retry_on = retries::apply(rule, policy, forwarding);
        steps = rewrite::steps(policy, forwarding);
    }
    wishes.affinity = affinity::apply(rule, policy, route, frame.origin);
    wishes.error_pages = error_pages::wishes(rule, policy);

    let mut filters = compression::filters(policy);
    filters.extend(rewrite::filters(variables.captures(), &steps));
    if !policy.response_headers.is_empty() {
        filters.extend(variables.early_notes());
    }
    set_chain(route, SHAPING_FILTER, filters);

    wishes.rewrite_steps = steps;
    wishes.variables = variables.into_wishes();
    script::ask(&wishes, route, frame);
}

fn answer_with(answer: &Answer, route: &mut Route, variables: &mut Variables) {
    let body = answer.body.as_deref().filter(|body| !body.is_empty());
    route.action = Some(Action::DirectResponse(DirectResponseAction {
        status: answer.status.into(),
        body: body.and_then(inline),
        ..Default::default()
    }));
    // Envoy gives a redirect the request's own URL as its location, which would be a loop.
    route.response_headers_to_remove.push("location".into());
    if let Some(location) = &answer.location {
        let header = headers::set("location", &variables.format(location));
        route.response_headers_to_add.push(header);
    }
}

/// Envoy refuses a table with an answer of over 4 KiB, unless the table allows for it.
pub fn longest_answer(table: &Table) -> Option<UInt32Value> {
    let answers = table.policies().filter_map(|policy| policy.answer.as_ref());
    let bodies = answers.filter_map(|answer| answer.body.as_ref());
    number(bodies.map(String::len).max()?.max(1) as u32)
}

fn forwarding(route: &mut Route) -> Option<&mut RouteAction> {
    match &mut route.action {
        Some(Action::Route(forwarding)) => Some(forwarding),
        _ => None,
    }
}

/// A copy of the route, for those of its requests that also have this header.
fn narrowed(route: &Route, header: HeaderMatcher) -> Route {
    let mut twin = route.clone();
    twin.r#match.get_or_insert_default().headers.push(header);
    twin
}

/// A place in the listener for filters that a route brings.
fn chain_filter(name: &str) -> HttpFilter {
    let empty = pack_any(FilterChainConfig::default());
    HttpFilter {
        name: name.into(),
        config_type: Some(ConfigType::TypedConfig(empty)),
        disabled: true,
        ..Default::default()
    }
}

/// Has the route run these filters at the place of that name.
fn set_chain(route: &mut Route, place: &str, filters: Vec<Any>) {
    if filters.is_empty() {
        return;
    }
    let mut chain = FilterChain::default();
    for (position, filter) in filters.into_iter().enumerate() {
        chain.filters.push(TypedExtensionConfig {
            name: format!("{place}.{position}"),
            typed_config: Some(filter),
        });
    }
    let config = pack_any(FilterChainConfigPerRoute {
        filter_chain: Some(chain),
    });
    route.typed_per_filter_config.insert(place.into(), config);
}

/// A filter whose settings are the resource of that name.
fn discovered_filter<Settings: prost::Name>(name: String) -> HttpFilter {
    let source = ExtensionConfigSource {
        config_source: from_ads(),
        type_urls: vec![Settings::type_url()],
        ..Default::default()
    };
    HttpFilter {
        name,
        config_type: Some(ConfigType::ConfigDiscovery(source)),
        disabled: true,
        ..Default::default()
    }
}
