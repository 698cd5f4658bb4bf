//! What Envoy takes as HTTP, from clients and from backends.
//!
//! Its defaults are stricter than cloudflared and nginx are, and an app that works behind those must
//! work here. `tests/integration/differential` holds the three against each other.

use super::proto::{duration, number, seconds};
use crate::model::upstream::Transport;
use envoy_types::pb::envoy::config::core::v3::{
    Http1ProtocolOptions, Http2ProtocolOptions, HttpProtocolOptions as CommonOptions,
    TypedExtensionConfig, UpstreamHttpProtocolOptions,
    http1_protocol_options::{
        HeaderKeyFormat,
        header_key_format::{HeaderFormat, ProperCaseWords},
    },
};
use envoy_types::pb::envoy::config::route::v3::RetryPolicy;
use envoy_types::pb::envoy::extensions::http::header_formatters::preserve_case::v3::{
    PreserveCaseFormatterConfig, preserve_case_formatter_config::FormatterTypeOnEnvoyHeaders,
};
use envoy_types::pb::envoy::extensions::upstreams::http::v3::{
    HttpProtocolOptions,
    http_protocol_options::{
        ExplicitHttpConfig, UpstreamProtocolOptions, explicit_http_config::ProtocolConfig,
    },
};
use envoy_types::pb::google::protobuf::Any;
use envoy_types::util::pack_any;
use prost::Name;
use std::collections::HashMap;
use std::time::Duration;

/// Cloudflare lets 128 KiB of headers through in either direction, and then adds its own.
pub const MAX_HEADERS_KIB: u32 = 136;
const MAX_HEADER_COUNT: u32 = 2000;
/// cloudflared has the same. A backend that is no longer used then costs no connection.
const BACKEND_IDLE_TIMEOUT: Duration = Duration::from_secs(90);
/// nginx has the same. It also ends a connection on which nothing was ever sent.
const LAN_IDLE_SECONDS: u64 = 75;
/// It is longer than cloudflared's, so that Envoy never closes a connection that is being reused.
const TUNNEL_IDLE_SECONDS: u64 = 3600;
/// The `Host` of an HTTP/1.0 request that has none. Only a rule for all hosts takes it.
const NO_HOST: &str = "unnamed.invalid";

const MAX_CLIENT_STREAMS: u32 = 128;
/// A peer can make Envoy hold this much for each HTTP/2 stream. It lets one stream fill a gigabit
/// link at a round trip of 2 ms.
const STREAM_WINDOW: u32 = 256 << 10;
const CONNECTION_WINDOW: u32 = 1 << 20;

pub fn with_cloudflared() -> (CommonOptions, Http1ProtocolOptions) {
    (with_clients(TUNNEL_IDLE_SECONDS), http1())
}

pub fn with_lan_clients() -> (CommonOptions, Http1ProtocolOptions) {
    let http1 = Http1ProtocolOptions {
        header_key_format: Some(names_as_they_came()),
        accept_http_10: true,
        default_host_for_http_10: NO_HOST.into(),
        ignore_http_11_upgrade: vec![super::upgrades::all_others()],
        ..http1()
    };
    (with_clients(LAN_IDLE_SECONDS), http1)
}

fn with_clients(idle_seconds: u64) -> CommonOptions {
    CommonOptions {
        idle_timeout: seconds(idle_seconds),
        max_headers_count: number(MAX_HEADER_COUNT),
        ..Default::default()
    }
}

pub fn http2_with_clients() -> Http2ProtocolOptions {
    Http2ProtocolOptions {
        max_concurrent_streams: number(MAX_CLIENT_STREAMS),
        ..http2()
    }
}

/// A cluster's `typed_extension_protocol_options`.
pub fn with_backend(transport: &Transport) -> HashMap<String, Any> {
    by_type_name(backend_options(transport))
}

/// The same for a shared cluster. Its policy of retries replaces that of any route.
pub fn with_shared_backends(retries: RetryPolicy) -> HashMap<String, Any> {
    by_type_name(HttpProtocolOptions {
        retry_policy: Some(retries),
        ..backend_options(&Transport::default())
    })
}

fn backend_options(transport: &Transport) -> HttpProtocolOptions {
    let version = if transport.http2 {
        ProtocolConfig::Http2ProtocolOptions(http2())
    } else {
        ProtocolConfig::HttpProtocolOptions(Http1ProtocolOptions {
            header_key_format: Some(names_with_capitals()),
            // An answer that has both a length and chunks is read by its chunks, as RFC 9112 says.
            allow_chunked_length: true,
            ..http1()
        })
    };
    let mut options = speaking(version);
    options.common_http_protocol_options = Some(CommonOptions {
        idle_timeout: duration(transport.idle_timeout.unwrap_or(BACKEND_IDLE_TIMEOUT)),
        max_headers_count: number(MAX_HEADER_COUNT),
        max_response_headers_kb: number(MAX_HEADERS_KIB),
        ..Default::default()
    });
    // With no server name of its own, a backend is asked for the request's host.
    if let Some(tls) = &transport.tls
        && tls.server_name.is_none()
    {
        options.upstream_http_protocol_options = Some(UpstreamHttpProtocolOptions {
            auto_sni: true,
            ..Default::default()
        });
    }
    options
}

/// The same for a cluster that leads to one of edgepod's own gRPC servers.
pub fn with_edgepod() -> HashMap<String, Any> {
    let grpc = ProtocolConfig::Http2ProtocolOptions(Http2ProtocolOptions::default());
    by_type_name(speaking(grpc))
}

fn speaking(version: ProtocolConfig) -> HttpProtocolOptions {
    let explicit = ExplicitHttpConfig {
        protocol_config: Some(version),
    };
    HttpProtocolOptions {
        upstream_protocol_options: Some(UpstreamProtocolOptions::ExplicitHttpConfig(explicit)),
        ..Default::default()
    }
}

fn by_type_name(options: HttpProtocolOptions) -> HashMap<String, Any> {
    HashMap::from([(HttpProtocolOptions::full_name(), pack_any(options))])
}

fn http1() -> Http1ProtocolOptions {
    Http1ProtocolOptions {
        enable_trailers: true,
        allow_custom_methods: true,
        ..Default::default()
    }
}

fn http2() -> Http2ProtocolOptions {
    Http2ProtocolOptions {
        initial_stream_window_size: number(STREAM_WINDOW),
        initial_connection_window_size: number(CONNECTION_WINDOW),
        max_header_field_size_kb: number(MAX_HEADERS_KIB),
        ..Default::default()
    }
}

/// Some devices know a header only as browsers and cloudflared write it.
fn names_with_capitals() -> HeaderKeyFormat {
    HeaderKeyFormat {
        header_format: Some(HeaderFormat::ProperCaseWords(ProperCaseWords {})),
    }
}

/// A request that came this way keeps its own spelling, whatever its backend's cluster says.
fn names_as_they_came() -> HeaderKeyFormat {
    let settings = PreserveCaseFormatterConfig {
        formatter_type_on_envoy_headers: FormatterTypeOnEnvoyHeaders::ProperCase.into(),
        ..Default::default()
    };
    let formatter = TypedExtensionConfig {
        name: "preserve_case".into(),
        typed_config: Some(pack_any(settings)),
    };
    HeaderKeyFormat {
        header_format: Some(HeaderFormat::StatefulFormatter(formatter)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clusters_options_are_under_the_name_that_envoy_looks_for() {
        let options = with_backend(&Transport::default());
        assert!(options.contains_key("envoy.extensions.upstreams.http.v3.HttpProtocolOptions"));
    }
}
