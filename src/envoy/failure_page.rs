//! What a visitor is told when Envoy has no answer from a backend to give.
//!
//! It names the hop that failed and an id to quote, and no Service, pod or address. Nothing in it
//! comes from the visitor.

use super::cluster::INVALID_BACKEND;
use super::proto::{inline, text_value};
use super::{headers, matcher};
use crate::model::Origin;
use envoy_types::pb::envoy::config::accesslog::v3::{
    AccessLogFilter, AndFilter, ComparisonFilter, HeaderFilter, OrFilter, ResponseFlagFilter,
    StatusCodeFilter, access_log_filter::FilterSpecifier,
};
use envoy_types::pb::envoy::config::core::v3::{
    HeaderValueOption, RuntimeUInt32, SubstitutionFormatString, substitution_format_string::Format,
};
use envoy_types::pb::envoy::config::route::v3::{
    HeaderMatcher, Route, RouteAction,
    header_matcher::HeaderMatchSpecifier,
    route::Action,
    route_action::{ClusterNotFoundResponseCode, ClusterSpecifier},
};
use envoy_types::pb::envoy::extensions::filters::network::http_connection_manager::v3::{
    LocalReplyConfig, ResponseMapper,
};
use envoy_types::pb::envoy::r#type::matcher::v3::string_matcher::MatchPattern;
use envoy_types::pb::google::protobuf::Struct;

/// A response has this header if the TLS handshake with its backend failed.
const TLS_HEADER: &str = "edgepod-error";
const TLS_FAILED: &str = "The TLS handshake with the app failed.";

#[derive(Clone, Copy)]
enum Hop {
    Proxy,
    App,
}

struct Failure {
    /// Envoy's response flags for it.
    flags: &'static [&'static str],
    /// With none, the flags alone decide.
    status: Option<u32>,
    hop: Hop,
    /// Programs may rely on it.
    code: &'static str,
    message: &'static str,
}

/// The first that fits is shown.
const FAILURES: [Failure; 7] = [
    Failure {
        flags: &["NR", "NC"],
        status: Some(404),
        hop: Hop::Proxy,
        code: "no_route",
        message: "Nothing is published at this address. Check its spelling.",
    },
    Failure {
        flags: &["OM", "UO"],
        status: None,
        hop: Hop::Proxy,
        code: "overloaded",
        message: "The proxy is short of memory. Try again in a minute.",
    },
    Failure {
        flags: &["UH", "NC"],
        status: None,
        hop: Hop::App,
        code: "unavailable",
        message: "The app is not running, or is not set up right. Try again later.",
    },
    Failure {
        flags: &["UT", "SI"],
        status: Some(504),
        hop: Hop::App,
        code: "timed_out",
        message: "The app took too long to answer. Try again.",
    },
    Failure {
        flags: &["UPE"],
        status: None,
        hop: Hop::App,
        code: "invalid_answer",
        message: "The app's answer was not valid HTTP, or its headers were too large.",
    },
    Failure {
        flags: &["UC", "UR", "LR"],
        status: None,
        hop: Hop::App,
        code: "closed",
        message: "The app closed the connection before it answered. It may have got the request.",
    },
    Failure {
        flags: &["UF"],
        status: None,
        hop: Hop::App,
        code: "unreachable",
        message: "The proxy could not connect to the app. Try again later.",
    },
];

impl Hop {
    fn name(self) -> &'static str {
        match self {
            Self::Proxy => "proxy",
            Self::App => "app",
        }
    }
}

pub fn replies(origin: &Origin) -> LocalReplyConfig {
    let mut mappers = Vec::new();
    for failure in &FAILURES {
        let for_programs = all(vec![has_happened(failure), wants_json()]);
        mappers.push(mapper(for_programs, json(failure, origin)));
        mappers.push(mapper(has_happened(failure), page(failure, origin)));
    }
    LocalReplyConfig {
        mappers,
        body_format: None,
    }
}

/// Makes a route that only answers with a bare error show the page too. So a path that is withheld
/// looks the same as one that does not exist.
pub fn show_for_bare_error(route: &mut Route) {
    let Some(Action::DirectResponse(answer)) = &route.action else {
        return;
    };
    let status = match (answer.status, &answer.body) {
        (404, None) => ClusterNotFoundResponseCode::NotFound,
        (500, None) => ClusterNotFoundResponseCode::InternalServerError,
        (503, None) => ClusterNotFoundResponseCode::ServiceUnavailable,
        _ => return,
    };
    route.action = Some(Action::Route(RouteAction {
        cluster_specifier: Some(ClusterSpecifier::Cluster(INVALID_BACKEND.into())),
        cluster_not_found_response_code: status.into(),
        ..Default::default()
    }));
}

/// No flag tells a failed handshake from a refusal, and Envoy's own words for it can name the
/// backend. An expression can tell, but loading one slows Envoy's start, so only a route table with
/// a TLS backend has it.
pub fn note_of_failed_handshake() -> HeaderValueOption {
    let has_failed = "upstream.transport_failure_reason.startsWith('TLS')";
    let note = format!("%CEL({has_failed} ? '{TLS_FAILED}' : '')%");
    headers::set(TLS_HEADER, &note)
}

/// The name and the format of the id by which the request is found in the logs.
fn request_id(origin: &Origin) -> (&'static str, &'static str) {
    if origin.is_fed_by_cloudflared() {
        ("ray", "%REQ(cf-ray):64%")
    } else {
        ("request", "%STREAM_ID%")
    }
}

fn json(failure: &Failure, origin: &Origin) -> SubstitutionFormatString {
    let detail = format!("%RESP({TLS_HEADER})%");
    let fields = [
        ("status", "%RESPONSE_CODE%"),
        ("hop", failure.hop.name()),
        ("error", failure.code),
        ("message", failure.message),
        ("detail", &detail),
        request_id(origin),
    ];
    let fields = fields.map(|(name, format)| (name.into(), text_value(format)));
    SubstitutionFormatString {
        format: Some(Format::JsonFormat(Struct {
            fields: fields.into(),
        })),
        omit_empty_values: true,
        ..Default::default()
    }
}

fn page(failure: &Failure, origin: &Origin) -> SubstitutionFormatString {
    let hops = match (origin.is_fed_by_cloudflared(), failure.hop) {
        (true, Hop::Proxy) => "You → Cloudflare → <mark>the site's proxy ✗</mark> → the app",
        (true, Hop::App) => "You → Cloudflare → the site's proxy → <mark>the app ✗</mark>",
        (false, Hop::Proxy) => "You → <mark>the site's proxy ✗</mark> → the app",
        (false, Hop::App) => "You → the site's proxy → <mark>the app ✗</mark>",
    };
    let (id_name, id) = request_id(origin);
    let message = failure.message;
    let text = format!(
        "<!doctype html>
<html lang=en><meta name=viewport content='width=device-width'><title>Error %RESPONSE_CODE%</title>
<body style='font:1.1rem/1.5 system-ui;max-width:36rem;margin:15vh auto;padding:1rem'>
<h1>Error %RESPONSE_CODE%</h1>
<p>{hops}
<p>{message} %RESP({TLS_HEADER})%
<p>If it lasts, give the site's owner this {id_name} id: <code>{id}</code>
"
    );
    SubstitutionFormatString {
        format: inline(&text).map(Format::TextFormatSource),
        content_type: "text/html; charset=utf-8".into(),
        omit_empty_values: true,
        ..Default::default()
    }
}

fn mapper(condition: AccessLogFilter, body: SubstitutionFormatString) -> ResponseMapper {
    ResponseMapper {
        filter: Some(condition),
        body_format_override: Some(body),
        ..Default::default()
    }
}

fn has_happened(failure: &Failure) -> AccessLogFilter {
    let flags = failure.flags.iter().map(ToString::to_string).collect();
    let has_flag = filter(FilterSpecifier::ResponseFlagFilter(ResponseFlagFilter {
        flags,
    }));
    match failure.status {
        Some(status) => all(vec![has_flag, has_status(status)]),
        None => has_flag,
    }
}

fn has_status(status: u32) -> AccessLogFilter {
    let is_equal = ComparisonFilter {
        value: Some(RuntimeUInt32 {
            default_value: status,
            ..Default::default()
        }),
        ..Default::default()
    };
    filter(FilterSpecifier::StatusCodeFilter(StatusCodeFilter {
        comparison: Some(is_equal),
    }))
}

/// A gRPC client gets the body as its error's message, where a page would be of no use.
fn wants_json() -> AccessLogFilter {
    let filters = vec![
        header_contains("accept", "json"),
        header_contains("content-type", "grpc"),
    ];
    filter(FilterSpecifier::OrFilter(OrFilter { filters }))
}

fn header_contains(name: &str, part: &str) -> AccessLogFilter {
    let contains = matcher::pattern(MatchPattern::Contains(part.into()));
    let header = HeaderMatcher {
        name: name.into(),
        header_match_specifier: Some(HeaderMatchSpecifier::StringMatch(contains)),
        ..Default::default()
    };
    filter(FilterSpecifier::HeaderFilter(HeaderFilter {
        header: Some(header),
    }))
}

fn all(filters: Vec<AccessLogFilter>) -> AccessLogFilter {
    filter(FilterSpecifier::AndFilter(AndFilter { filters }))
}

fn filter(specifier: FilterSpecifier) -> AccessLogFilter {
    AccessLogFilter {
        filter_specifier: Some(specifier),
    }
}
