//! Short ways to fill the fields that many of Envoy's messages have.

#![allow(
    clippy::unnecessary_wraps,
    reason = "every field that holds a message is an Option"
)]

use envoy_types::pb::envoy::config::core::v3::{
    self as core, config_source::ConfigSourceSpecifier, data_source::Specifier,
    socket_address::PortSpecifier, socket_address::Protocol,
};
use envoy_types::pb::envoy::r#type::v3::{FractionalPercent, fractional_percent::DenominatorType};
use envoy_types::pb::google::protobuf::{self, BoolValue, UInt32Value, Value, value::Kind};
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

/// Turns a timeout off.
pub const NEVER: Option<protobuf::Duration> = Some(protobuf::Duration {
    seconds: 0,
    nanos: 0,
});

pub fn duration(time: Duration) -> Option<protobuf::Duration> {
    Some(protobuf::Duration {
        seconds: time.as_secs() as i64,
        nanos: time.subsec_nanos() as i32,
    })
}

pub fn seconds(count: u64) -> Option<protobuf::Duration> {
    duration(Duration::from_secs(count))
}

pub fn number(value: u32) -> Option<UInt32Value> {
    Some(UInt32Value { value })
}

pub fn flag(value: bool) -> Option<BoolValue> {
    Some(BoolValue { value })
}

pub fn per_million(count: u32) -> Option<core::RuntimeFractionalPercent> {
    let share = FractionalPercent {
        numerator: count,
        denominator: DenominatorType::Million.into(),
    };
    Some(core::RuntimeFractionalPercent {
        default_value: Some(share),
        ..Default::default()
    })
}

pub fn text_value(text: impl Into<String>) -> Value {
    Value {
        kind: Some(Kind::StringValue(text.into())),
    }
}

pub fn inline(text: &str) -> Option<core::DataSource> {
    Some(core::DataSource {
        specifier: Some(Specifier::InlineString(text.into())),
        ..Default::default()
    })
}

pub fn file(path: &Path) -> Option<core::DataSource> {
    Some(core::DataSource {
        specifier: Some(Specifier::Filename(path.display().to_string())),
        ..Default::default()
    })
}

/// Has Envoy ask edgepod for a resource. Envoy waits for it for ever, because starting on half a
/// configuration would answer 404 for real routes.
pub fn from_ads() -> Option<core::ConfigSource> {
    Some(core::ConfigSource {
        config_source_specifier: Some(ConfigSourceSpecifier::Ads(core::AggregatedConfigSource {})),
        resource_api_version: core::ApiVersion::V3.into(),
        initial_fetch_timeout: NEVER,
        ..Default::default()
    })
}

pub fn socket_address(address: SocketAddr, protocol: Protocol) -> Option<core::Address> {
    let socket = core::SocketAddress {
        protocol: protocol.into(),
        address: address.ip().to_string(),
        port_specifier: Some(PortSpecifier::PortValue(address.port().into())),
        ..Default::default()
    };
    Some(core::Address {
        address: Some(core::address::Address::SocketAddress(socket)),
    })
}

pub fn socket_option(level: i32, name: i32, value: i64) -> core::SocketOption {
    core::SocketOption {
        level: level.into(),
        name: name.into(),
        value: Some(core::socket_option::Value::IntValue(value)),
        ..Default::default()
    }
}

/// A Unix socket that only its owner may open.
pub fn private_socket(path: &Path) -> Option<core::Address> {
    let pipe = core::Pipe {
        path: path.display().to_string(),
        mode: 0o600,
    };
    Some(core::Address {
        address: Some(core::address::Address::Pipe(pipe)),
    })
}
