//! Reads one match of an HTTPRoute's or a GRPCRoute's rule into the model's [`Matcher`].

use crate::api::gateway::{self, GrpcMethod, Match, Method, NamedMatch};
use crate::model::Kind;
use crate::model::fault::GatewayFault;
use crate::model::matcher::{Matcher, PathMatch, TextMatch};
use crate::model::pattern::unanchored;

/// A regular expression for one whole segment of a path.
const ANY_SEGMENT: &str = "[^/]+";

pub fn matcher(kind: Kind, written: &Match) -> Result<Matcher, GatewayFault> {
    let headers = named_matches(&written.headers, str::to_ascii_lowercase)?;
    let method = match &written.method {
        Some(Method::Grpc(method)) => return grpc_matcher(method, headers),
        _ if kind == Kind::GRPCRoute => return grpc_matcher(&GrpcMethod::default(), headers),
        Some(Method::Http(method)) => Some(method.clone()),
        None => None,
    };
    Ok(Matcher {
        path: http_path(written.path.clone().unwrap_or_default())?,
        method,
        headers,
        query: named_matches(&written.query_params, str::to_owned)?,
        ..Matcher::default()
    })
}

/// The match itself, or if it is invalid, one that takes at least what it can have been meant to.
pub fn widest_matcher(kind: Kind, written: &Match) -> Matcher {
    if let Ok(matcher) = matcher(kind, written) {
        return matcher;
    }
    let path_alone = Match {
        path: written.path.clone(),
        method: written.method.clone(),
        ..Match::default()
    };
    if let Ok(matcher) = matcher(kind, &path_alone) {
        return matcher;
    }
    let value = written.path.as_ref().and_then(|path| path.value.as_deref());
    let is_literal = |letter: &char| letter.is_ascii_alphanumeric() || "/-_".contains(*letter);
    let literal = value.unwrap_or_default().chars().take_while(is_literal);
    let literal: String = literal.collect();
    let prefix = format!("/{}", literal.trim_matches('/'));
    Matcher::for_path(PathMatch::StartsWith(prefix))
}

fn http_path(written: gateway::PathMatch) -> Result<PathMatch, GatewayFault> {
    let value = written.value.unwrap_or_else(|| "/".into());
    match written.r#type.as_deref().unwrap_or("PathPrefix") {
        "PathPrefix" => Ok(PathMatch::segments(&value)),
        "Exact" => Ok(PathMatch::Exact(value)),
        "RegularExpression" => Ok(PathMatch::Regex(value)),
        other => Err(GatewayFault::UnknownPathType {
            written: other.into(),
        }),
    }
}

fn grpc_matcher(
    written: &GrpcMethod,
    headers: Vec<(String, TextMatch)>,
) -> Result<Matcher, GatewayFault> {
    Ok(Matcher {
        path: grpc_path(written)?,
        headers,
        grpc: Some((written.service.len(), written.method.len())),
        ..Matcher::default()
    })
}

/// The path of a gRPC call is `/service/method`. A part that is left empty matches anything.
fn grpc_path(written: &GrpcMethod) -> Result<PathMatch, GatewayFault> {
    let service = written.service.as_str();
    let method = written.method.as_str();
    if service.is_empty() && method.is_empty() {
        return Ok(PathMatch::segments("/"));
    }
    match written.r#type.as_deref().unwrap_or("Exact") {
        "Exact" if method.is_empty() => Ok(PathMatch::StartsWith(format!("/{service}/"))),
        "Exact" if service.is_empty() => {
            let method = regex_syntax::escape(method);
            Ok(PathMatch::Regex(format!("/{ANY_SEGMENT}/{method}")))
        }
        "Exact" => Ok(PathMatch::Exact(format!("/{service}/{method}"))),
        "RegularExpression" => {
            let service = segment_pattern(service);
            let method = segment_pattern(method);
            Ok(PathMatch::Regex(format!("/{service}/{method}")))
        }
        other => Err(GatewayFault::UnknownMatchType {
            written: other.into(),
        }),
    }
}

/// Makes a pattern for a service or a method fit to stand inside the pattern for a whole path.
fn segment_pattern(pattern: &str) -> String {
    if pattern.is_empty() {
        ANY_SEGMENT.into()
    } else {
        format!("(?:{})", unanchored(pattern))
    }
}

/// Reads matches on headers or on query parameters. Of two matches on one name, only the first
/// counts.
fn named_matches(
    written: &[NamedMatch],
    normalise_name: fn(&str) -> String,
) -> Result<Vec<(String, TextMatch)>, GatewayFault> {
    let mut matches: Vec<(String, TextMatch)> = Vec::new();
    for entry in written {
        let name = normalise_name(&entry.name);
        let value = text_match(entry)?;
        let is_repeat = matches.iter().any(|(earlier, _)| *earlier == name);
        if !is_repeat {
            matches.push((name, value));
        }
    }
    Ok(matches)
}

fn text_match(written: &NamedMatch) -> Result<TextMatch, GatewayFault> {
    match written.r#type.as_deref().unwrap_or("Exact") {
        "Exact" => Ok(TextMatch::Exact(written.value.clone())),
        "RegularExpression" => Ok(TextMatch::Regex(written.value.clone())),
        other => Err(GatewayFault::UnknownMatchType {
            written: other.into(),
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(kind: Kind, yaml: &str) -> Result<Matcher, GatewayFault> {
        matcher(kind, &serde_saphyr::from_str(yaml).unwrap())
    }

    #[test]
    fn an_http_path_is_a_prefix_unless_it_says_otherwise() {
        let cases = [
            ("{}", PathMatch::Segments(String::new())),
            ("path: {value: /a/}", PathMatch::Segments("/a".into())),
            (
                "path: {type: Exact, value: /a/}",
                PathMatch::Exact("/a/".into()),
            ),
            (
                "path: {type: RegularExpression, value: /a.*}",
                PathMatch::Regex("/a.*".into()),
            ),
        ];
        for (yaml, expected) in cases {
            let matcher = read(Kind::HTTPRoute, yaml).unwrap();
            assert_eq!(matcher.path, expected, "{yaml}");
            assert_eq!(matcher.grpc, None, "{yaml}");
        }
    }

    #[test]
    fn a_grpc_method_becomes_a_path() {
        let cases = [
            ("{}", PathMatch::Segments(String::new())),
            (
                "method: {service: a.B}",
                PathMatch::StartsWith("/a.B/".into()),
            ),
            (
                "method: {method: Get}",
                PathMatch::Regex("/[^/]+/Get".into()),
            ),
            (
                "method: {service: a.B, method: Get}",
                PathMatch::Exact("/a.B/Get".into()),
            ),
            (
                "method: {type: RegularExpression, service: a|b}",
                PathMatch::Regex("/(?:a|b)/[^/]+".into()),
            ),
        ];
        for (yaml, expected) in cases {
            let matcher = read(Kind::GRPCRoute, yaml).unwrap();
            assert_eq!(matcher.path, expected, "{yaml}");
            assert!(matcher.grpc.is_some(), "{yaml}");
        }
    }

    #[test]
    fn the_first_match_on_a_name_counts_and_only_headers_ignore_case() {
        let yaml = "{headers: [{name: A, value: first}, {name: a, value: second}], \
                     queryParams: [{name: A, value: first}, {name: a, value: second}]}";
        let matcher = read(Kind::HTTPRoute, yaml).unwrap();
        let exact = |name: &str, value: &str| (name.to_owned(), TextMatch::Exact(value.into()));
        assert_eq!(matcher.headers, [exact("a", "first")]);
        assert_eq!(matcher.query, [exact("A", "first"), exact("a", "second")]);
    }

    #[test]
    fn an_unknown_type_is_refused() {
        let cases = [
            ("path: {type: Glob}", "path type Glob is not known"),
            ("headers: [{type: Glob}]", "match type Glob is not known"),
            (
                "method: {type: Glob, service: a}",
                "match type Glob is not known",
            ),
        ];
        for (yaml, expected) in cases {
            let fault = read(Kind::HTTPRoute, yaml).unwrap_err();
            assert_eq!(fault.to_string(), expected);
        }
    }
}
