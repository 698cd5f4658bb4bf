//! What a route does with the requests that it matches.

use super::dialled::{Dialled, HTTP_PORT, HTTPS_PORT};
use super::headers::Edits;
use super::proto::{NEVER, duration, flag, number, per_million};
use super::{cluster, matcher, retry};
use crate::model::matcher::{Matcher, PathMatch};
use crate::model::route::{
    Action, Cors, Destination, Forward, HeaderEdits, PathEdit, Redirect, Rule,
};
use crate::model::upstream::Upstream;
use envoy_types::pb::envoy::config::route::v3::{
    self as envoy,
    redirect_action::{PathRewriteSpecifier, RedirectResponseCode, SchemeRewriteSpecifier},
    route::Action as EnvoyAction,
    route_action::{
        ClusterNotFoundResponseCode, ClusterSpecifier, HostRewriteSpecifier, RequestMirrorPolicy,
    },
    weighted_cluster::ClusterWeight,
};
use envoy_types::pb::envoy::extensions::filters::http::cors::v3::CorsPolicy;
use envoy_types::pb::envoy::r#type::matcher::v3::RegexMatchAndSubstitute;
use envoy_types::util::pack_any;
use std::collections::HashMap;

pub const CORS_FILTER: &str = "envoy.filters.http.cors";

/// The rule as a route that does not say yet which requests it takes.
pub fn route(rule: &Rule, dialled: Option<Dialled>) -> envoy::Route {
    let action = match &rule.action {
        Action::Forward(forward) => EnvoyAction::Route(forwarding(forward, &rule.matcher)),
        Action::Redirect(redirect) => {
            EnvoyAction::Redirect(redirection(redirect, &rule.matcher.path, dialled))
        }
        Action::Respond(status) => respond(*status),
    };
    let mut filter_configs = HashMap::new();
    if let Some(cors) = &rule.cors {
        filter_configs.insert(CORS_FILTER.into(), pack_any(cors_policy(cors)));
    }
    if let Action::Forward(forward) = &rule.action {
        retry::spare_slow_backend(forward, &mut filter_configs);
    }
    let request = Edits::new(&rule.edits.request);
    let response = Edits::new(&rule.edits.response);
    envoy::Route {
        action: Some(action),
        typed_per_filter_config: filter_configs,
        request_headers_to_add: request.add,
        request_headers_to_remove: request.remove,
        response_headers_to_add: response.add,
        response_headers_to_remove: response.remove,
        ..Default::default()
    }
}

pub fn respond(status: u16) -> EnvoyAction {
    EnvoyAction::DirectResponse(envoy::DirectResponseAction {
        status: status.into(),
        ..Default::default()
    })
}

fn cors_policy(cors: &Cors) -> CorsPolicy {
    CorsPolicy {
        allow_origin_string_match: cors.origins.iter().map(matcher::text).collect(),
        allow_methods: cors.methods.join(", "),
        allow_headers: cors.headers.join(", "),
        expose_headers: cors.exposed.join(", "),
        max_age: cors.max_age.to_string(),
        allow_credentials: flag(cors.credentials),
        forward_not_matching_preflights: flag(false),
        ..Default::default()
    }
}

fn forwarding(forward: &Forward, matcher: &Matcher) -> envoy::RouteAction {
    let for_invalid_backend = if matcher.grpc.is_some() {
        ClusterNotFoundResponseCode::ServiceUnavailable
    } else {
        ClusterNotFoundResponseCode::InternalServerError
    };
    let mirrors = forward.mirrors.iter();
    let new_host = forward.host.clone();
    let new_path = forward.path.as_ref();
    envoy::RouteAction {
        cluster_specifier: Some(clusters(&forward.destinations)),
        cluster_not_found_response_code: for_invalid_backend.into(),
        timeout: forward.timeout.map_or(NEVER, duration),
        retry_policy: Some(retry::policy(forward)),
        request_mirror_policies: mirrors
            .map(|(upstream, share)| mirror(upstream, *share))
            .collect(),
        host_rewrite_specifier: new_host.map(HostRewriteSpecifier::HostRewriteLiteral),
        regex_rewrite: new_path.map(|edit| path_rewrite(edit, &matcher.path)),
        ..Default::default()
    }
}

fn clusters(destinations: &[Destination]) -> ClusterSpecifier {
    if let [only] = destinations
        && let Some(upstream) = &only.upstream
        && only.edits == HeaderEdits::default()
    {
        return ClusterSpecifier::Cluster(upstream.name());
    }
    ClusterSpecifier::WeightedClusters(envoy::WeightedCluster {
        clusters: destinations.iter().map(weighted_cluster).collect(),
        ..Default::default()
    })
}

fn weighted_cluster(destination: &Destination) -> ClusterWeight {
    let request = Edits::new(&destination.edits.request);
    let response = Edits::new(&destination.edits.response);
    ClusterWeight {
        name: cluster::name(destination.upstream.as_ref()),
        weight: number(destination.weight),
        request_headers_to_add: request.add,
        request_headers_to_remove: request.remove,
        response_headers_to_add: response.add,
        response_headers_to_remove: response.remove,
        ..Default::default()
    }
}

fn mirror(upstream: &Upstream, share: u32) -> RequestMirrorPolicy {
    RequestMirrorPolicy {
        cluster: upstream.name(),
        runtime_fraction: per_million(share),
        disable_shadow_host_suffix_append: true,
        ..Default::default()
    }
}

pub fn redirection(
    redirect: &Redirect,
    matched: &PathMatch,
    dialled: Option<Dialled>,
) -> envoy::RedirectAction {
    let code = match redirect.status {
        301 => RedirectResponseCode::MovedPermanently,
        303 => RedirectResponseCode::SeeOther,
        307 => RedirectResponseCode::TemporaryRedirect,
        308 => RedirectResponseCode::PermanentRedirect,
        _ => RedirectResponseCode::Found,
    };
    let scheme = redirect.scheme.clone();
    let port = redirect_port(redirect, dialled);
    let path_edit = redirect.path.as_ref();
    let path = path_edit.map(|edit| path_rewrite(edit, matched));
    envoy::RedirectAction {
        response_code: code.into(),
        scheme_rewrite_specifier: scheme.map(SchemeRewriteSpecifier::SchemeRedirect),
        host_redirect: redirect.host.clone().unwrap_or_default(),
        port_redirect: port.unwrap_or_default().into(),
        path_rewrite_specifier: path.map(PathRewriteSpecifier::RegexRewrite),
        ..Default::default()
    }
}

/// The port to write in the location. With none, Envoy keeps the request's unless the host changes.
fn redirect_port(redirect: &Redirect, dialled: Option<Dialled>) -> Option<u16> {
    let new_scheme_port = match redirect.scheme.as_deref() {
        Some("https") => Some(HTTPS_PORT),
        Some(_) => Some(HTTP_PORT),
        None => None,
    };
    let Some(dialled) = dialled else {
        // Through a tunnel the request has no port, and may have either scheme.
        let port = redirect.port?;
        let is_implied = match new_scheme_port {
            Some(implied) => port == implied,
            None => port == HTTP_PORT || port == HTTPS_PORT,
        };
        return if is_implied { None } else { Some(port) };
    };

    let old_scheme_port = if dialled.is_secure {
        HTTPS_PORT
    } else {
        HTTP_PORT
    };
    let port = redirect.port.or(new_scheme_port).unwrap_or(dialled.port);
    let is_implied = port == new_scheme_port.unwrap_or(old_scheme_port);
    let old_port_would_stay = redirect.host.is_none() && dialled.port != old_scheme_port;
    if is_implied && !old_port_would_stay {
        None
    } else {
        Some(port)
    }
}

fn path_rewrite(edit: &PathEdit, matched: &PathMatch) -> RegexMatchAndSubstitute {
    let prefix = match matched {
        PathMatch::Segments(prefix) => regex_syntax::escape(prefix),
        _ => String::new(),
    };
    match edit {
        PathEdit::Whole(path) => substitution("^.*$", path),
        // Stripping the whole path must still leave a slash, and never two.
        PathEdit::Prefix(new) if new.is_empty() => substitution(&format!("^{prefix}/*"), "/"),
        PathEdit::Prefix(new) => substitution(&format!("^{prefix}"), new),
    }
}

fn substitution(pattern: &str, literal: &str) -> RegexMatchAndSubstitute {
    RegexMatchAndSubstitute {
        pattern: Some(matcher::regex(pattern)),
        substitution: literal.replace('\\', r"\\"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redirect_names_a_port_only_where_the_location_needs_one() {
        let tunnel = None;
        let plain = |port| {
            let is_secure = false;
            Some(Dialled { port, is_secure })
        };
        let redirect = |scheme: Option<&str>, host: Option<&str>, port| Redirect {
            status: 302,
            scheme: scheme.map(String::from),
            host: host.map(String::from),
            port,
            path: None,
        };
        let https = Some("https");
        let elsewhere = Some("example.org");
        for (dialled, redirect, expected) in [
            (tunnel, redirect(https, None, None), None),
            (tunnel, redirect(https, None, Some(443)), None),
            (tunnel, redirect(https, None, Some(80)), Some(80)),
            (tunnel, redirect(None, None, Some(80)), None),
            (tunnel, redirect(None, None, Some(8443)), Some(8443)),
            (plain(80), redirect(https, None, None), None),
            (plain(8080), redirect(https, None, None), Some(443)),
            (plain(8080), redirect(https, elsewhere, None), None),
            (plain(8080), redirect(None, elsewhere, None), Some(8080)),
        ] {
            let port = redirect_port(&redirect, dialled);
            assert_eq!(port, expected, "{dialled:?} {redirect:?}");
        }
    }
}
