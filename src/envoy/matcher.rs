//! Which requests a route takes.

use super::proto::per_million;
use crate::model::matcher::{PathMatch, TextMatch};
use crate::model::route::Route;
use envoy_types::pb::envoy::config::route::v3::{
    HeaderMatcher, QueryParameterMatcher, RouteMatch,
    header_matcher::HeaderMatchSpecifier,
    query_parameter_matcher::QueryParameterMatchSpecifier,
    route_match::{GrpcRouteMatchOptions, PathSpecifier},
};
use envoy_types::pb::envoy::r#type::matcher::v3::{
    RegexMatcher, StringMatcher, string_matcher::MatchPattern,
};

pub fn for_route(route: &Route) -> RouteMatch {
    let matcher = &route.rule.matcher;
    let query = matcher.query.iter();
    RouteMatch {
        path_specifier: Some(path(&matcher.path)),
        headers: headers(route),
        query_parameters: query.map(|(name, value)| parameter(name, value)).collect(),
        grpc: matcher.grpc.and(Some(GrpcRouteMatchOptions {})),
        runtime_fraction: matcher.lots.and_then(per_million),
        ..Default::default()
    }
}

pub fn every_request() -> RouteMatch {
    RouteMatch {
        path_specifier: Some(path(&PathMatch::Fallback)),
        ..Default::default()
    }
}

fn path(path: &PathMatch) -> PathSpecifier {
    match path {
        PathMatch::Exact(path) => PathSpecifier::Path(path.clone()),
        PathMatch::Regex(pattern) => PathSpecifier::SafeRegex(regex(pattern)),
        PathMatch::StartsWith(prefix) => PathSpecifier::Prefix(prefix.clone()),
        PathMatch::Segments(prefix) if !prefix.is_empty() => {
            PathSpecifier::PathSeparatedPrefix(prefix.clone())
        }
        PathMatch::Segments(_) | PathMatch::Fallback => PathSpecifier::Prefix("/".into()),
    }
}

/// Envoy matches the host, the method and the scheme as headers too.
fn headers(route: &Route) -> Vec<HeaderMatcher> {
    let matcher = &route.rule.matcher;
    let mut headers = Vec::new();
    // The wildcard of a virtual host stands for any number of labels.
    if route.one_label
        && let Some(suffix) = route.host.wildcard_suffix()
    {
        let one_label = format!(r"(?i)[^.]+{}(:\d+)?", regex_syntax::escape(suffix));
        headers.push(header(":authority", &TextMatch::Regex(one_label)));
    }
    if let Some(host) = &matcher.only_host {
        let name = regex_syntax::escape(host.as_str()).replace(r"\*", ".+");
        let authority = format!(r"(?i){name}\.?(:\d*)?");
        headers.push(header(":authority", &TextMatch::Regex(authority)));
    }
    if let Some(method) = &matcher.method {
        headers.push(header(":method", &TextMatch::Exact(method.clone())));
    }
    if let Some(prefix) = &matcher.within {
        let below = format!(r"{}(?:[/?]\C*)?", regex_syntax::escape(prefix));
        headers.push(header(":path", &TextMatch::Regex(below)));
    }
    if route.plain_only {
        let plain = TextMatch::Exact("http".into());
        headers.push(header("x-forwarded-proto", &plain));
    }
    for (name, value) in &matcher.headers {
        headers.push(header(name, value));
    }
    headers
}

pub fn header(name: &str, value: &TextMatch) -> HeaderMatcher {
    HeaderMatcher {
        name: name.into(),
        header_match_specifier: Some(HeaderMatchSpecifier::StringMatch(text(value))),
        ..Default::default()
    }
}

fn parameter(name: &str, value: &TextMatch) -> QueryParameterMatcher {
    let specifier = QueryParameterMatchSpecifier::StringMatch(text(value));
    QueryParameterMatcher {
        name: name.into(),
        query_parameter_match_specifier: Some(specifier),
    }
}

pub fn text(text: &TextMatch) -> StringMatcher {
    pattern(match text {
        TextMatch::Exact(text) => MatchPattern::Exact(text.clone()),
        TextMatch::Regex(expression) => MatchPattern::SafeRegex(regex(expression)),
    })
}

pub fn pattern(pattern: MatchPattern) -> StringMatcher {
    StringMatcher {
        match_pattern: Some(pattern),
        ..Default::default()
    }
}

pub fn regex(expression: &str) -> RegexMatcher {
    RegexMatcher {
        regex: expression.into(),
        ..Default::default()
    }
}
