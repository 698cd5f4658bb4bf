//! One JSON line for each request. The query is left out, since it often holds secrets.

use super::policy::{METADATA, script::IS_LOGGED};
use super::proto::{flag, text_value};
use crate::model::Origin;
use envoy_types::pb::envoy::config::accesslog::v3::{
    AccessLog, AccessLogFilter, MetadataFilter, access_log::ConfigType,
    access_log_filter::FilterSpecifier,
};
use envoy_types::pb::envoy::config::core::v3::{
    SubstitutionFormatString, substitution_format_string::Format,
};
use envoy_types::pb::envoy::extensions::access_loggers::stream::v3::{
    StdoutAccessLog, stdout_access_log::AccessLogFormat,
};
use envoy_types::pb::envoy::r#type::matcher::v3::{
    MetadataMatcher, ValueMatcher,
    metadata_matcher::{PathSegment, path_segment::Segment},
    value_matcher::MatchPattern,
};
use envoy_types::pb::google::protobuf::Struct;
use envoy_types::util::pack_any;

/// Names of the line's fields, each with Envoy's format string for its value.
type Fields = &'static [(&'static str, &'static str)];

const COMMON_FIELDS: Fields = &[
    ("message", "request"),
    ("timestamp", "%START_TIME%"),
    ("method", "%REQ(:method):32%"),
    ("host", "%REQ(x-forwarded-host?:authority):256%"),
    ("path", "%PATH(NQ:ORIG_OR_PATH):1024%"),
    ("status", "%RESPONSE_CODE%"),
    ("flags", "%RESPONSE_FLAGS%"),
    ("milliseconds", "%DURATION%"),
    ("received", "%BYTES_RECEIVED%"),
    ("sent", "%BYTES_SENT%"),
    // A route has a name only if its cluster is shared.
    (
        "backend",
        r#"%COALESCE({"operators":["ROUTE_NAME","UPSTREAM_CLUSTER_RAW"]})%"#,
    ),
    ("endpoint", "%UPSTREAM_HOST%"),
    ("failure", "%UPSTREAM_TRANSPORT_FAILURE_REASON%"),
];

const TUNNEL_FIELDS: Fields = &[
    ("way", "tunnel"),
    ("client", "%REQ(cf-connecting-ip):64%"),
    ("ray", "%REQ(cf-ray):64%"),
];

const LAN_FIELDS: Fields = &[
    ("way", "lan"),
    ("client", "%DOWNSTREAM_DIRECT_REMOTE_ADDRESS_WITHOUT_PORT%"),
    ("request", "%STREAM_ID%"),
];

pub fn build(origin: &Origin) -> AccessLog {
    let entrance_fields = if origin.is_fed_by_cloudflared() {
        TUNNEL_FIELDS
    } else {
        LAN_FIELDS
    };
    let mut line = Struct::default();
    for &(name, format) in COMMON_FIELDS.iter().chain(entrance_fields) {
        line.fields.insert(name.into(), text_value(format));
    }
    let format = SubstitutionFormatString {
        format: Some(Format::JsonFormat(line)),
        ..Default::default()
    };
    let logger = StdoutAccessLog {
        access_log_format: Some(AccessLogFormat::LogFormat(format)),
    };
    AccessLog {
        name: "stdout".into(),
        config_type: Some(ConfigType::TypedConfig(pack_any(logger))),
        filter: Some(unless_unlogged()),
    }
}

fn unless_unlogged() -> AccessLogFilter {
    let is_logged = MetadataMatcher {
        filter: METADATA.into(),
        path: vec![PathSegment {
            segment: Some(Segment::Key(IS_LOGGED.into())),
        }],
        value: Some(ValueMatcher {
            match_pattern: Some(MatchPattern::BoolMatch(true)),
        }),
        invert: false,
    };
    AccessLogFilter {
        filter_specifier: Some(FilterSpecifier::MetadataFilter(MetadataFilter {
            matcher: Some(is_logged),
            match_if_key_not_found: flag(true),
        })),
    }
}
