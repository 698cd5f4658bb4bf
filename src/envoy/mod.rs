//! From the model to Envoy's resources. No I/O.

mod action;
pub mod bootstrap;
mod cluster;
mod listener;
mod route;

use crate::model::{Model, fingerprint, upstream::Upstream};
use envoy_types::pb::envoy::config::core::v3 as core;
use envoy_types::pb::google::protobuf::{Any, BoolValue, Duration, UInt32Value};
use envoy_types::util::pack_any;
use std::collections::{BTreeMap, HashSet};
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

#[derive(Clone)]
pub struct Resource {
    /// The fingerprint of what it was made from. Equal messages can encode to different bytes.
    pub version: u64,
    pub body: Arc<Any>,
}

pub type Resources = BTreeMap<String, Resource>;

#[derive(Default)]
pub struct Config {
    pub clusters: Resources,
    pub endpoints: Resources,
    pub listeners: Resources,
    pub routes: Resources,
}

impl Config {
    /// Encodes only what differs from `previous`.
    pub fn build(model: &Model, previous: &Self, ca_bundle: &Path) -> Self {
        let mut config = Self::default();
        let mut upstreams: HashSet<&Upstream> = HashSet::new();
        for (name, listener) in &model.listeners {
            add(&mut config.listeners, &previous.listeners, name, &listener.origin, || {
                pack_any(listener::build(name, &listener.origin))
            });
            let hosts = (&listener.reserved, &listener.routes);
            add(&mut config.routes, &previous.routes, name, &hosts, || pack_any(route::configuration(name, listener)));
            upstreams.extend(listener.routes.iter().flat_map(|route| route.upstreams()));
        }
        for upstream in upstreams {
            let name = upstream.name();
            let addresses = model.endpoints.get(&upstream.target).map_or(&[][..], Vec::as_slice);
            add(&mut config.clusters, &previous.clusters, &name, upstream, || {
                pack_any(cluster::build(&name, &upstream.transport, ca_bundle))
            });
            add(&mut config.endpoints, &previous.endpoints, &name, &addresses, || {
                pack_any(cluster::endpoints(&name, addresses))
            });
        }
        config
    }
}

fn add(
    resources: &mut Resources,
    previous: &Resources,
    name: &str,
    from: &impl std::hash::Hash,
    encode: impl FnOnce() -> Any,
) {
    let version = fingerprint(from);
    let kept = previous.get(name).filter(|resource| resource.version == version).cloned();
    resources.insert(name.into(), kept.unwrap_or_else(|| Resource { version, body: Arc::new(encode()) }));
}

/// Waits for ever: starting on half a configuration would answer 404 for real routes.
fn from_ads() -> Option<core::ConfigSource> {
    Some(core::ConfigSource {
        config_source_specifier: Some(core::config_source::ConfigSourceSpecifier::Ads(core::AggregatedConfigSource {})),
        resource_api_version: core::ApiVersion::V3.into(),
        initial_fetch_timeout: NEVER,
        ..Default::default()
    })
}

fn socket_address(address: SocketAddr) -> Option<core::Address> {
    let socket = core::SocketAddress {
        address: address.ip().to_string(),
        port_specifier: Some(core::socket_address::PortSpecifier::PortValue(address.port().into())),
        ..Default::default()
    };
    Some(core::Address { address: Some(core::address::Address::SocketAddress(socket)) })
}

fn private_socket(path: &Path) -> Option<core::Address> {
    let pipe = core::Pipe { path: path.display().to_string(), mode: 0o600 };
    Some(core::Address { address: Some(core::address::Address::Pipe(pipe)) })
}

/// Turns a timeout off.
const NEVER: Option<Duration> = Some(Duration { seconds: 0, nanos: 0 });

fn duration(time: std::time::Duration) -> Option<Duration> {
    Some(Duration { seconds: time.as_secs() as i64, nanos: time.subsec_nanos() as i32 })
}

fn seconds(count: u64) -> Option<Duration> {
    duration(std::time::Duration::from_secs(count))
}

fn number(value: u32) -> Option<UInt32Value> {
    Some(UInt32Value { value })
}

fn flag(value: bool) -> Option<BoolValue> {
    Some(BoolValue { value })
}
