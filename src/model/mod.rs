//! What a data plane serves, free of Kubernetes and Envoy types.

pub mod annotations;
pub mod chain;
pub mod child;
pub mod difference;
pub mod dns;
pub mod edge_news;
pub mod fault;
pub mod hostname;
pub mod lineup;
pub mod matcher;
pub mod membership;
pub mod path_set;
pub mod pattern;
pub mod policy;
pub mod range;
pub mod record_data;
pub mod route;
pub mod rule_list;
pub mod rules;
mod secret;
mod source;
pub mod text;
pub mod trace;
mod tunnel_token;
pub mod upstream;
pub mod weight;

pub use fault::{DRY_RUN, Fault};
pub use secret::Secret;
pub use source::{Key, Kind, Source};
pub use tunnel_token::TunnelToken;

use chain::{Certificates, Chain};
use route::{Guard, Route};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use upstream::{ServicePort, Upstream};

/// The names of the rescue path's ports start with this. They are stored in its tunnel's status.
pub const RESCUE_PORT: &str = "rescue:";

#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Model {
    /// A tunnel's HTTP listener has the tunnel's `namespace/name`. Its others have that, `#` and more.
    pub listeners: BTreeMap<String, Listener>,
    pub endpoints: BTreeMap<ServicePort, Vec<SocketAddr>>,
    pub certificates: BTreeMap<String, Arc<Certificates>>,
    /// Under the name of the listener that each one feeds.
    pub connectors: BTreeMap<String, Connector>,
    /// The connector without which the pod is not ready.
    pub required_connector: Option<String>,
    /// There is nothing to serve here, so not even Envoy runs.
    pub standby: bool,
    pub logs_requests: bool,
}

// With this, two `Arc`s of one model are equal without a look inside.
impl Eq for Model {}

impl Model {
    /// The policy of each route that has one.
    pub fn policies(&self) -> impl Iterator<Item = &policy::Policy> {
        let listeners = self.listeners.values();
        let routes = listeners.flat_map(|listener| &listener.routes);
        routes.filter_map(|route| route.rule.policy.as_deref())
    }

    /// The objects with a regular expression that Envoy would refuse, and why.
    pub fn refused_patterns(&self) -> BTreeMap<Source, String> {
        let mut patterns = BTreeSet::new();
        for route in self
            .listeners
            .values()
            .flat_map(|listener| &listener.routes)
        {
            let rule = &route.rule;
            patterns.extend(rule.patterns().map(|text| (&rule.source, text)));
        }
        let mut refused = BTreeMap::new();
        for (source, text) in patterns {
            if let Err(why) = pattern::check(text) {
                refused.insert(source.clone(), why);
            }
        }
        refused
    }

    /// Whether the required tunnel was served `before`, and has no listener now. That is so for a
    /// moment while its object is made again.
    pub fn has_lost_required_tunnel(&self, before: &Self) -> bool {
        self.required_connector.as_ref().is_some_and(|tunnel| {
            before.connectors.contains_key(tunnel) && !self.listeners.contains_key(tunnel)
        })
    }

    /// Gives each connector whose own rules are invalid the rules that it had `before`.
    pub fn keep_last_good_rules(&mut self, before: &Self) {
        for (name, connector) in self
            .connectors
            .iter_mut()
            .filter(|(_, connector)| connector.provisional)
        {
            if let Some(last) = before.connectors.get(name) {
                connector.rules = last.rules.clone();
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub struct Listener {
    pub source: Source,
    pub origin: Origin,
    /// Hosts that must not fall to a wider pattern even while they have no route.
    pub reserved: BTreeSet<hostname::Host>,
    /// The login that a host demands on the guard's paths, whichever route takes the request. It
    /// replaces the `guard` of that host's routes. A wildcard's login does not reach a narrower
    /// host that this listener names.
    #[serde(default)]
    pub logins: BTreeMap<hostname::Host, Arc<Guard>>,
    /// Grouped by source. A route's rank, not its place here, decides precedence.
    pub routes: Vec<Route>,
    /// With none, it speaks plain HTTP.
    #[serde(default)]
    pub chains: Vec<Chain>,
    /// The port that clients dial, where that is not Cloudflare's.
    #[serde(default)]
    pub port: Option<u16>,
}

impl Listener {
    pub fn new(source: Source, origin: Origin) -> Self {
        Self {
            source,
            origin,
            reserved: BTreeSet::new(),
            logins: BTreeMap::new(),
            routes: Vec::new(),
            chains: Vec::new(),
            port: None,
        }
    }

    /// The hostnames that have a virtual host. One may come more than once.
    pub fn hosts(&self) -> impl Iterator<Item = &hostname::Host> {
        let routed = self.routes.iter().map(|route| &route.host);
        routed.chain(&self.reserved).chain(self.logins.keys())
    }

    pub fn upstreams(&self) -> impl Iterator<Item = &Upstream> {
        self.routes
            .iter()
            .flat_map(Route::upstreams)
            .chain(self.chains.iter().flat_map(Chain::upstreams))
    }

    pub fn certificates(&self) -> impl Iterator<Item = &String> {
        self.chains
            .iter()
            .flat_map(Chain::certificates)
            .chain(self.upstreams().flat_map(Upstream::certificates))
    }
}

/// The tunnel that feeds the listener of this name.
pub fn tunnel_of(listener: &str) -> &str {
    listener
        .split_once('#')
        .map_or(listener, |(tunnel, _)| tunnel)
}

/// Who a listener is for. Each has limits of its own, so that none can crowd the others out.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Clients {
    Rescue,
    Tunnel,
    /// Those of the LAN path, and of a Gateway's own Service.
    Lan,
}

impl Clients {
    pub fn of(listener_name: &str, listener: &Listener) -> Self {
        let (_, port_name) = listener_name.split_once('#').unwrap_or_default();
        if !listener.origin.is_fed_by_cloudflared() {
            Self::Lan
        } else if port_name.starts_with(RESCUE_PORT) {
            Self::Rescue
        } else {
            Self::Tunnel
        }
    }
}

/// Where cloudflared finds Envoy.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Origin {
    Loopback(u16),
    Socket(PathBuf),
    /// Every address of a proxy pod or, on the LAN path, of the node. cloudflared does not feed it, so its clients' headers are not believed.
    Pod(u16),
    PodUdp(u16),
}

impl Origin {
    pub fn is_fed_by_cloudflared(&self) -> bool {
        !matches!(self, Self::Pod(_) | Self::PodUdp(_))
    }

    /// As the `service` of a tunnel rule.
    pub fn service(&self) -> String {
        match self {
            Self::Loopback(port) | Self::Pod(port) | Self::PodUdp(port) => {
                format!("http://127.0.0.1:{port}")
            }
            Self::Socket(path) => format!("unix:{}", path.display()),
        }
    }
}

/// One cloudflared.
#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub struct Connector {
    pub token: Secret,
    pub rules: rules::Rules,
    /// Cloudflare sends this tunnel's rules, so a change of them needs no new process.
    pub remote: bool,
    /// The tunnel's own rules are invalid. These stand in only where no good ones are known.
    pub provisional: bool,
    /// The tunnel came by its token, so what the edge tells the connector is asked for.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_given: bool,
}

impl Connector {
    pub fn tunnel_id(&self) -> Option<String> {
        Some(TunnelToken::parse(&self.token).ok()?.id)
    }
}

/// What Envoy refused, and what is still served in its place.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Verdicts {
    pub rejected: BTreeMap<Source, String>,
    /// Backends of the last good routes. Their endpoints must go on being followed.
    pub held: BTreeSet<ServicePort>,
}

/// Tells values apart within one process. Never store it: see [`digest`].
pub fn fingerprint(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// The first `length` hex digits of the SHA-256 of `parts`. Names and owner marks depend on it never changing.
pub fn digest(parts: &[&str], length: usize) -> String {
    let hash = ring::digest::digest(&ring::digest::SHA256, parts.join("\0").as_bytes());
    let mut digits = hex::encode(hash);
    digits.truncate(length);
    digits
}
