//! What the translation is told by flags, and not by objects.

use crate::api::access_policy::Allow;
use crate::api::names::{DEFAULT_TUNNEL, RESCUE};
use crate::api::tunnel::CloudflareTunnel;
use crate::model::fault::MeshFault;
use crate::model::hostname::Host;
use crate::model::{Key, digest};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;

const MAX_LABEL_LENGTH: usize = 63;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Settings {
    /// edgepod's own namespace. Only objects in it may reach into the node.
    pub namespace: String,
    pub owner_id: String,
    pub origin_ports: RangeInclusive<u16>,
    /// A folder for unix sockets that take the place of the loopback ports.
    pub origin_sockets: Option<PathBuf>,
    pub tunnel_per_ingress: bool,
    /// Ingresses of other namespaces may add paths to a hostname that a namespace owns.
    #[serde(default = "shares_hosts_by_default")]
    pub shares_hosts: bool,
    /// The GatewayClass to make once its CRD is there, with its CloudflareGatewayConfig.
    pub gateway_class: Option<(String, Option<Key>)>,
    /// Services of type LoadBalancer that name no class are ours too.
    pub claim_classless: bool,
    pub service_domain: Option<String>,
    /// Our Services of type LoadBalancer get a Cloudflare load balancer unless they say otherwise.
    pub balance_services: bool,
    pub rescue: Option<Rescue>,
    pub lan: Option<Lan>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mesh: Option<Mesh>,
    pub logs_requests: bool,
}

/// Settings that an earlier release stored lack the field, and that release shared hostnames.
fn shares_hosts_by_default() -> bool {
    true
}

/// The LAN path serves the hostnames of every tunnel on two ports of the node's own addresses.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Lan {
    pub http_port: u16,
    pub https_port: u16,
    /// A UDP listener has its own port on the node, so it may have only one of these.
    pub udp_ports: RangeInclusive<u16>,
    /// The Secret in edgepod's namespace for each hostname that has none of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default_certificate: Option<String>,
}

/// The Consul mesh that edgepod joins.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Mesh {
    /// The URL of an agent or a server.
    pub address: String,
    /// The name of the service that edgepod is there, by which intentions know it.
    pub service: String,
    /// The Secret in edgepod's namespace with the ACL token, and the CA of the address.
    pub secret: Option<String>,
    /// Pairs of a namespace and a Consul service that it may dial.
    pub allowed: BTreeSet<(String, String)>,
}

/// The rescue path leads to the API server and one node's SSH, on a tunnel that stays in the edge
/// pod.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rescue {
    pub api_hostname: Option<Host>,
    pub ssh_hostname: Option<Host>,
    pub ssh_port: u16,
    pub ssh_node: Option<String>,
    /// Who may come in. If it has no entry, a person writes the policy.
    pub allow: Allow,
}

impl Mesh {
    /// Fails unless an admin has listed the Consul service for the namespace.
    pub(super) fn permit(&self, namespace: &Arc<str>, name: &str) -> Result<(), MeshFault> {
        if self.allowed.contains(&(namespace.to_string(), name.into())) {
            return Ok(());
        }
        Err(MeshFault::NotAllowed {
            namespace: namespace.clone(),
            name: name.into(),
        })
    }
}

impl Settings {
    /// The key of an object in edgepod's own namespace.
    pub fn own(&self, name: &str) -> Key {
        Key::new(&self.namespace, name)
    }

    pub fn default_tunnel(&self) -> Key {
        self.own(DEFAULT_TUNNEL)
    }

    /// Whether a deleted object is made again, and then finds the same tunnel at Cloudflare.
    pub fn makes_again(&self, key: &Key, tunnel: &CloudflareTunnel) -> bool {
        *key == self.default_tunnel() && tunnel.outlives_object()
    }

    /// Whether this is the rescue tunnel, which is never handed off.
    pub fn is_rescue(&self, tunnel: &Key) -> bool {
        self.rescue.is_some() && *tunnel == self.own(RESCUE)
    }

    /// Whether the object is in edgepod's own namespace, where only the cluster's admin writes.
    pub(super) fn trusts(&self, object: &Key) -> bool {
        *object.namespace == self.namespace
    }

    /// The hostname of a Service that names none.
    pub(super) fn default_hostname(&self, service: &Key) -> Option<String> {
        let domain = self.service_domain.as_ref()?;
        let label = format!("{}-{}", service.name, service.namespace);
        if label.len() <= MAX_LABEL_LENGTH {
            return Some(format!("{label}.{domain}"));
        }
        let start = &label[..label.floor_char_boundary(54)];
        let suffix = digest(&[&service.to_string()], 8);
        Some(format!("{start}-{suffix}.{domain}"))
    }
}
