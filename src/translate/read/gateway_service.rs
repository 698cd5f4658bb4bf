//! A Gateway's Service: it stands before the proxies of the Gateway's tunnel, and has every
//! listener on its own port.

use super::section::PortNumber;
use crate::api::names;
use crate::api::tunnel::NetworkRoute;
use crate::model::Key;
use crate::model::chain::Chain;
use crate::translate::snapshot::{Metadata, Snapshot};
use std::collections::BTreeMap;
use std::net::IpAddr;

#[derive(Clone, PartialEq)]
pub struct Exposure {
    pub gateway: Key,
    pub service: Key,
    /// Its address is routed to WARP clients.
    pub warp: bool,
    /// Clients rely on its address, so it keeps its Service while proxies come and go.
    pub needs_proxies: bool,
    pub cluster_ip: Option<IpAddr>,
    /// The proxies serve no other Gateway, so they too get its labels and annotations.
    pub owns_proxies: bool,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub ports: Vec<Port>,
}

#[derive(Clone, PartialEq)]
pub struct Port {
    pub name: String,
    pub number: u16,
    pub udp: bool,
    /// The pod's port behind it, or 0 until one is chosen.
    pub target: u16,
    /// The server names that it tells apart. A stream's is closed until an offer serves it.
    pub chains: Vec<Chain>,
}

impl Port {
    pub fn port_number(&self) -> PortNumber {
        if self.udp {
            PortNumber::Udp(self.number)
        } else {
            PortNumber::Tcp(self.number)
        }
    }
}

impl Exposure {
    /// The route that leads WARP clients to the Service.
    pub fn route(&self, snapshot: &Snapshot) -> Option<NetworkRoute> {
        if !self.warp {
            return None;
        }
        Some(NetworkRoute {
            network: cluster_ip(snapshot, &self.service)?.to_string(),
            comment: Some(format!("Gateway {}", self.gateway)),
            virtual_network_id: None,
        })
    }
}

/// The cluster IP of a Service, if edgepod made it.
pub fn cluster_ip(snapshot: &Snapshot, service: &Key) -> Option<IpAddr> {
    let service = snapshot.services.get(service)?;
    if service.metadata.label(names::MANAGED_BY) != Some(names::MANAGER) {
        return None;
    }
    service.spec.as_ref()?.cluster_ip.as_ref()?.parse().ok()
}
