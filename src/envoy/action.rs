//! What a route does with the requests that it matches.

use super::{NEVER, duration, number, route::regex};
use crate::model::route::{Action, Destination, Forward, HeaderEdit, HeaderEdits, PathEdit, PathMatch, Redirect, Rule};
use envoy_types::pb::envoy::config::core::v3::{
    HeaderValue, HeaderValueOption, header_value_option::HeaderAppendAction,
};
use envoy_types::pb::envoy::config::route::v3::{
    self as route, redirect_action, route::Action as Does, route_action, weighted_cluster,
};
use envoy_types::pb::envoy::r#type::matcher::v3::RegexMatchAndSubstitute;

/// No cluster has this name, so Envoy answers its share with the route's not-found status.
const INVALID_BACKEND: &str = "invalid";
/// Only failures from before the backend saw the request, so any method is safe to repeat.
const RETRY_ON: &str = "connect-failure,refused-stream,reset-before-request";

pub fn route(rule: &Rule) -> route::Route {
    let action = match &rule.action {
        Action::Forward(forward) => Does::Route(forwarding(forward, &rule.matcher.path)),
        Action::Redirect(redirect) => Does::Redirect(redirection(redirect, &rule.matcher.path)),
        Action::Respond(status) => {
            Does::DirectResponse(route::DirectResponseAction { status: (*status).into(), ..Default::default() })
        }
    };
    let (request_headers_to_add, request_headers_to_remove) = edits(&rule.edits.request);
    let (response_headers_to_add, response_headers_to_remove) = edits(&rule.edits.response);
    route::Route {
        action: Some(action),
        request_headers_to_add,
        request_headers_to_remove,
        response_headers_to_add,
        response_headers_to_remove,
        ..Default::default()
    }
}

fn forwarding(forward: &Forward, matched: &PathMatch) -> route::RouteAction {
    let clusters = match forward.destinations.as_slice() {
        [Destination { upstream: Some(upstream), edits, .. }] if *edits == HeaderEdits::default() => {
            route_action::ClusterSpecifier::Cluster(upstream.name())
        }
        several => route_action::ClusterSpecifier::WeightedClusters(route::WeightedCluster {
            clusters: several.iter().map(share).collect(),
            ..Default::default()
        }),
    };
    let per_try_timeout = forward.attempt_timeout.and_then(duration);
    route::RouteAction {
        cluster_specifier: Some(clusters),
        cluster_not_found_response_code: route_action::ClusterNotFoundResponseCode::InternalServerError.into(),
        timeout: forward.timeout.and_then(duration).or(NEVER),
        retry_policy: Some(route::RetryPolicy {
            retry_on: RETRY_ON.into(),
            num_retries: number(2),
            per_try_timeout,
            ..Default::default()
        }),
        host_rewrite_specifier: forward.host.clone().map(route_action::HostRewriteSpecifier::HostRewriteLiteral),
        regex_rewrite: forward.path.as_ref().map(|edit| substitution(edit, matched)),
        ..Default::default()
    }
}

fn share(destination: &Destination) -> weighted_cluster::ClusterWeight {
    let (request_headers_to_add, request_headers_to_remove) = edits(&destination.edits.request);
    let (response_headers_to_add, response_headers_to_remove) = edits(&destination.edits.response);
    weighted_cluster::ClusterWeight {
        name: destination.upstream.as_ref().map_or_else(|| INVALID_BACKEND.into(), |upstream| upstream.name()),
        weight: number(destination.weight),
        request_headers_to_add,
        request_headers_to_remove,
        response_headers_to_add,
        response_headers_to_remove,
        ..Default::default()
    }
}

fn redirection(redirect: &Redirect, matched: &PathMatch) -> route::RedirectAction {
    use redirect_action::RedirectResponseCode as Code;
    let code = match redirect.status {
        301 => Code::MovedPermanently,
        303 => Code::SeeOther,
        307 => Code::TemporaryRedirect,
        308 => Code::PermanentRedirect,
        _ => Code::Found,
    };
    let is_implied =
        |port: &u16| matches!((redirect.scheme.as_deref(), port), (Some("http"), 80) | (Some("https"), 443));
    route::RedirectAction {
        response_code: code.into(),
        scheme_rewrite_specifier: redirect.scheme.clone().map(redirect_action::SchemeRewriteSpecifier::SchemeRedirect),
        host_redirect: redirect.host.clone().unwrap_or_default(),
        port_redirect: redirect.port.filter(|port| !is_implied(port)).unwrap_or_default().into(),
        path_rewrite_specifier: redirect
            .path
            .as_ref()
            .map(|edit| redirect_action::PathRewriteSpecifier::RegexRewrite(substitution(edit, matched))),
        ..Default::default()
    }
}

fn substitution(edit: &PathEdit, matched: &PathMatch) -> RegexMatchAndSubstitute {
    let prefix = if let PathMatch::Segments(prefix) = matched { regex_syntax::escape(prefix) } else { String::new() };
    let (pattern, text) = match edit {
        PathEdit::Whole(path) => ("^.*$".into(), path.as_str()),
        // Stripping the whole path must still leave a slash, and never two.
        PathEdit::Prefix(new) if new.is_empty() => (format!("^{prefix}/*"), "/"),
        PathEdit::Prefix(new) => (format!("^{prefix}"), new.as_str()),
    };
    RegexMatchAndSubstitute { pattern: Some(regex(&pattern)), substitution: text.replace('\\', r"\\") }
}

fn edits(edits: &[HeaderEdit]) -> (Vec<HeaderValueOption>, Vec<String>) {
    let (mut added, mut removed) = (Vec::new(), Vec::new());
    // Envoy reads a header value as a format string.
    let literal = |text: &str| text.replace('%', "%%");
    for edit in edits {
        match edit {
            HeaderEdit::Set(name, text) => {
                added.push(header(name, literal(text), HeaderAppendAction::OverwriteIfExistsOrAdd))
            }
            HeaderEdit::Add(name, text) => {
                added.push(header(name, literal(text), HeaderAppendAction::AppendIfExistsOrAdd))
            }
            HeaderEdit::Remove(name) => removed.push(name.clone()),
        }
    }
    (added, removed)
}

pub fn header(name: &str, format: String, action: HeaderAppendAction) -> HeaderValueOption {
    let header = HeaderValue { key: name.into(), value: format, ..Default::default() };
    HeaderValueOption { header: Some(header), append_action: action.into(), ..Default::default() }
}
