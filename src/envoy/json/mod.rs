//! Envoy's resources in Envoy's own JSON, for people to read.
//!
//! Protobuf reflection would do this, but it needs descriptors. envoy-types exports none, and a build
//! script could find the file in its sources only through `cargo metadata`, which fails offline
//! unless the dev-dependencies have been downloaded too. So the names of the fields are taken from
//! the one place that has them, a message's `Debug` text. `debug` parses that, and this file applies
//! protobuf's JSON mapping. The tests have Envoy validate the result.

mod debug;

use super::{Config, Resources};
use debug::{Field, Node};
use envoy_types::pb::envoy::config::{cluster, core, endpoint, listener, route};
use envoy_types::pb::envoy::extensions::common::matching::v3::ExtensionWithMatcher;
use envoy_types::pb::envoy::extensions::filters::listener::tls_inspector;
use envoy_types::pb::envoy::extensions::filters::{http, network, udp};
use envoy_types::pb::envoy::extensions::http::early_header_mutation::header_mutation;
use envoy_types::pb::envoy::extensions::http::header_formatters::preserve_case::v3::PreserveCaseFormatterConfig;
use envoy_types::pb::envoy::extensions::{
    access_loggers::stream, transport_sockets::tls, upstreams,
};
use envoy_types::pb::google::protobuf::Any;
use serde_json::{Map, Value, json};
use std::fmt::Debug;

/// Gives the `Debug` text of a packed message, if that is of the function's type.
type Printer = fn(&Any) -> Option<String>;

/// Every type with fields that is packed into an `Any`. One that is missing here is shown empty.
const PRINTERS: &[Printer] = &[
    print::<listener::v3::Listener>,
    print::<route::v3::RouteConfiguration>,
    print::<cluster::v3::Cluster>,
    print::<endpoint::v3::ClusterLoadAssignment>,
    print::<core::v3::TypedExtensionConfig>,
    print::<http::jwt_authn::v3::JwtAuthentication>,
    print::<http::jwt_authn::v3::PerRouteConfig>,
    print::<http::ext_authz::v3::ExtAuthz>,
    print::<http::ext_authz::v3::ExtAuthzPerRoute>,
    print::<http::rbac::v3::RbacPerRoute>,
    print::<envoy_types::pb::envoy::config::rbac::v3::Action>,
    print::<envoy_types::pb::envoy::extensions::matching::input_matchers::ip::v3::Ip>,
    print::<envoy_types::pb::envoy::r#type::matcher::v3::HttpRequestHeaderMatchInput>,
    print::<stream::v3::StdoutAccessLog>,
    print::<tls::v3::Secret>,
    print::<tls::v3::UpstreamTlsContext>,
    print::<tls::v3::DownstreamTlsContext>,
    print::<upstreams::http::v3::HttpProtocolOptions>,
    print::<network::http_connection_manager::v3::HttpConnectionManager>,
    print::<network::tcp_proxy::v3::TcpProxy>,
    print::<header_mutation::v3::HeaderMutation>,
    print::<http::router::v3::Router>,
    print::<http::cors::v3::CorsPolicy>,
    print::<route::v3::FilterConfig>,
    print::<http::body_size_limit::v3::BodySizeLimit>,
    print::<http::compressor::v3::Compressor>,
    print::<http::filter_chain::v3::FilterChainConfigPerRoute>,
    print::<http::header_mutation::v3::HeaderMutation>,
    print::<http::header_to_metadata::v3::Config>,
    print::<http::local_ratelimit::v3::LocalRateLimit>,
    print::<http::lua::v3::Lua>,
    print::<http::lua::v3::LuaPerRoute>,
    print::<ExtensionWithMatcher>,
    print::<PreserveCaseFormatterConfig>,
    print::<tls_inspector::v3::TlsInspector>,
    print::<udp::udp_proxy::v3::UdpProxyConfig>,
    print::<udp::udp_proxy::v3::Route>,
];

fn print<Message: prost::Name + Default + Debug>(packed: &Any) -> Option<String> {
    if packed.type_url != Message::type_url() {
        return None;
    }
    let message = Message::decode(packed.value.as_slice()).ok()?;
    Some(format!("{message:?}"))
}

/// All of the configuration, with its private keys left out.
pub fn render(config: &Config) -> Value {
    json!({
        "listeners": list(&config.listeners),
        "routes": list(&config.routes),
        "clusters": list(&config.clusters),
        "endpoints": list(&config.endpoints),
        "secrets": list(&config.secrets),
        "filters": list(&config.filters),
    })
}

fn list(resources: &Resources) -> Value {
    let resources = resources.values();
    resources.map(|resource| unpack(&resource.body)).collect()
}

fn unpack(packed: &Any) -> Value {
    let mut message = match PRINTERS.iter().find_map(|print| print(packed)) {
        Some(text) => convert(debug::parse(&text)),
        None => json!({}),
    };
    if !packed.type_url.is_empty() {
        message["@type"] = packed.type_url.as_str().into();
    }
    message
}

fn convert(node: Node) -> Value {
    match node {
        Node::Text(text) => text.into(),
        Node::Word(word) => scalar(word),
        Node::List(items) => items.into_iter().map(convert).collect(),
        Node::Map(entries) => object(entries).into(),
        Node::Struct(name, fields) => message(name, object(fields)),
        Node::Variant(_, content) => convert(*content),
    }
}

fn scalar(word: &str) -> Value {
    match word {
        // The second is the default of several enums, each of which spells it in its own way.
        "None" | "Unspecified" => Value::Null,
        // A message with no fields is printed as its name alone, just as a value of an enum is.
        "AggregatedConfigSource"
        | "GrpcRouteMatchOptions"
        | "ProperCaseWords"
        | "RemoteAddress" => json!({}),
        // The generated name of this value has lost the spelling of the original.
        "TlSv13" => "TLSv1_3".into(),
        _ => match word.parse() {
            Ok(number_or_bool) => number_or_bool,
            Err(_) => snake_case(word).to_uppercase().into(),
        },
    }
}

/// Leaves out the fields that are not set.
fn object(fields: Vec<Field>) -> Map<String, Value> {
    let mut object = Map::new();
    for field in fields {
        match field.value {
            Node::Variant("Some", content) => {
                // A oneof appears under the name of the member that is set.
                let name = match &*content {
                    Node::Variant(member, _) => snake_case(member),
                    _ => field.name,
                };
                object.insert(name, convert(*content));
            }
            plain => {
                let value = convert(plain);
                if !is_default(&value) {
                    object.insert(field.name, value);
                }
            }
        }
    }
    object
}

fn is_default(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(flag) => !flag,
        Value::Number(number) => number.as_u64() == Some(0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
    }
}

/// Protobuf's well-known types have forms of their own. Any other message is an object.
fn message(name: &str, mut fields: Map<String, Value>) -> Value {
    match name {
        "BoolValue" => fields.remove("value").unwrap_or(json!(false)),
        "UInt32Value" | "UInt64Value" => fields.remove("value").unwrap_or(json!(0)),
        "Struct" | "Value" | "ListValue" => fields.into_values().next().unwrap_or_default(),
        "Duration" => duration(&fields),
        // The values of this enum alone are in CamelCase.
        "HttpStatus" => json!({"code": fields.get("code").and_then(Value::as_str).map(camel_case)}),
        "Any" => unpack(&any(&fields)),
        _ => {
            if let Some(key) = fields.get_mut("private_key") {
                *key = json!({"inline_string": "[redacted]"});
            }
            fields.into()
        }
    }
}

/// A duration is shown in seconds, to the millisecond.
fn duration(fields: &Map<String, Value>) -> Value {
    let number = |name| fields.get(name).and_then(Value::as_u64).unwrap_or(0);
    let milliseconds = number("nanos") / 1_000_000;
    let seconds = number("seconds") as f64 + milliseconds as f64 / 1000.0;
    format!("{seconds}s").into()
}

fn any(fields: &Map<String, Value>) -> Any {
    let mut packed = Any::default();
    if let Some(Value::String(type_url)) = fields.get("type_url") {
        packed.type_url.clone_from(type_url);
    }
    if let Some(Value::Array(bytes)) = fields.get("value") {
        let as_byte = |number: &Value| u8::try_from(number.as_u64()?).ok();
        packed.value = bytes.iter().filter_map(as_byte).collect();
    }
    packed
}

fn camel_case(capitals: &str) -> String {
    let words = capitals
        .split('_')
        .filter_map(|word| word.split_at_checked(1));
    let words = words.map(|(first, rest)| first.to_owned() + &rest.to_lowercase());
    words.collect()
}

fn snake_case(camel_case: &str) -> String {
    let mut name = String::new();
    for letter in camel_case.chars() {
        if letter.is_ascii_uppercase() && !name.is_empty() {
            name.push('_');
        }
        name.push(letter.to_ascii_lowercase());
    }
    name
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn debug_text_becomes_protobuf_json() {
        for (text, expected) in [
            (r#"M { a: "", b: 0, c: [], d: None, e: {} }"#, json!({})),
            ("M { r#type: PassThrough }", json!({"type": "PASS_THROUGH"})),
            ("M { port: Some(PortValue(0)) }", json!({"port_value": 0})),
            (
                "M { on: Some(BoolValue { value: false }) }",
                json!({"on": false}),
            ),
            ("Duration { seconds: 1, nanos: 500000000 }", json!("1.5s")),
            (
                r#"M { private_key: Some(DataSource { text: "secret" }) }"#,
                json!({"private_key": {"inline_string": "[redacted]"}}),
            ),
        ] {
            assert_eq!(convert(debug::parse(text)), expected, "{text}");
        }
    }
}
