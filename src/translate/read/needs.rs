//! What objects need besides their hostnames: tunnels, ports and certificates.

use super::gateway_service::Exposure;
use crate::api::TemplateMetadata;
use crate::api::tunnel::{ConfigSource, NetworkRoute, TunnelDns, TunnelSpec};
use crate::model::chain::{Certificates, ServerTls};
use crate::model::hostname::Host;
use crate::model::{Key, Source};
use crate::translate::certificates::Reference;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

#[derive(Default)]
pub struct Needs {
    /// The LAN's certificate for each hostname that has none of its own.
    pub default_certificate: Option<Rc<ServerTls>>,
    /// Something is to be served on the default tunnel, so it must exist and be connected.
    pub default_tunnel: bool,
    /// The tunnels that some object wants to lead to Envoy.
    pub envoy_tunnels: BTreeSet<Key>,
    pub generated_tunnels: Vec<GeneratedTunnel>,
    /// Generated tunnels that stay as they are, since their parent cannot say what it wants.
    pub kept_tunnels: BTreeSet<Key>,
    /// The CloudflareGatewayConfig of each tunnel that has one.
    pub gateway_configs: BTreeMap<Key, Key>,
    /// The Services of Gateways, by the tunnel whose proxies stand behind them.
    pub exposures: BTreeMap<Key, Vec<Exposure>>,
    /// The routes that lead WARP clients to Services, by tunnel.
    pub private_routes: BTreeMap<Key, Vec<NetworkRoute>>,
    /// The node's UDP ports, each with the Gateway or ListenerSet that has it.
    pub udp_ports: BTreeMap<u16, Source>,
    /// The certificates that can be used, by their names in the model.
    pub certificates: BTreeMap<String, Arc<Certificates>>,
    /// The objects that must be read for certificates.
    pub references: BTreeSet<Reference>,
    /// Hostnames of objects that cannot be served now, for a missing class or a slip. They keep
    /// their owner and their record, so that uninstalling the chart or a typo loses neither.
    pub dormant: BTreeMap<Host, BTreeSet<Source>>,
    /// The load balancers that people have written, by hostname.
    pub pools: BTreeMap<Host, Vec<Pool>>,
    /// The node that the rescue path's SSH leads to.
    pub ssh_node: Option<String>,
}

/// The tunnel of its own that an Ingress or a Gateway asks for.
pub struct GeneratedTunnel {
    pub key: Key,
    pub parent: Source,
    pub metadata: TemplateMetadata,
    pub spec: TunnelSpec,
}

pub struct Pool {
    pub balancer: Key,
    /// The tunnels that it lists.
    pub tunnels: Vec<Key>,
}

impl Needs {
    pub fn keep_dormant(&mut self, host: Host, object: &Source) {
        self.dormant.entry(host).or_default().insert(object.clone());
    }
}

/// A tunnel whose rules show in Cloudflare's dashboard and whose hostnames find their own zones.
pub fn usual_tunnel(name: String) -> TunnelSpec {
    let dns = TunnelDns {
        discover_zones: Some(true),
        ..TunnelDns::default()
    };
    TunnelSpec {
        name: Some(name),
        config_source: Some(ConfigSource::Cloudflare),
        dns: Some(dns),
        ..TunnelSpec::default()
    }
}
