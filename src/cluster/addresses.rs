//! Where an API server may be, for a pod on the host network of a node that runs none.
//!
//! The kubelet that started the pod is connected to one, and the pod can see that connection. Once
//! the pod is in, the cluster lists the others. These are only places to try: each must still show
//! the cluster's certificate.

use crate::translate::Snapshot;
use procfs::net::TcpState;
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

/// The usual port, then those of k0s's local balancer, of minikube and many HAProxy set-ups, and of
/// MicroK8s.
pub const API_PORTS: [u16; 4] = [6443, 7443, 8443, 16443];
/// Any process on the node can open connections, and each address costs an attempt.
const MAX_PEERS: usize = 8;
const FILE: &str = "api-servers.json";

/// The addresses with one of these ports to which the node has a connection open, in the order of
/// the ports.
pub fn peers_of_node(ports: &[u16]) -> Vec<SocketAddr> {
    let connected = connected_peers();
    let mut peers = Vec::new();
    for &port in ports {
        peers.extend(connected.iter().filter(|peer| peer.port() == port));
    }
    peers.truncate(MAX_PEERS);
    peers
}

fn connected_peers() -> BTreeSet<SocketAddr> {
    let mut sockets = procfs::net::tcp().unwrap_or_default();
    // A kernel with no IPv6 has no second table.
    sockets.extend(procfs::net::tcp6().unwrap_or_default());

    let mut peers = BTreeSet::new();
    for socket in sockets {
        if socket.state == TcpState::Established {
            let peer = socket.remote_address;
            peers.insert(SocketAddr::new(peer.ip().to_canonical(), peer.port()));
        }
    }
    peers
}

/// The API servers that the cluster last listed. A file keeps them for a container that restarts.
#[derive(Default)]
pub struct Remembered {
    file: Option<PathBuf>,
    addresses: RefCell<Vec<SocketAddr>>,
}

impl Remembered {
    /// Starts from the folder's file, if that can be read.
    pub fn in_folder(folder: &Path) -> Self {
        let file = folder.join(FILE);
        let bytes = fs::read(&file).unwrap_or_default();
        let saved = serde_json::from_slice(&bytes).unwrap_or_default();
        Self {
            file: Some(file),
            addresses: RefCell::new(saved),
        }
    }

    pub fn addresses(&self) -> Vec<SocketAddr> {
        self.addresses.borrow().clone()
    }

    pub fn learn(&self, snapshot: &Snapshot) {
        let listed = api_servers(snapshot);
        // An API server takes itself off the list as it stops, and is likely to come back at the
        // same address. So an empty list is not believed.
        if listed.is_empty() || listed == *self.addresses.borrow() {
            return;
        }
        self.save(&listed);
        self.addresses.replace(listed);
    }

    fn save(&self, addresses: &[SocketAddr]) {
        let Some(file) = &self.file else {
            return;
        };
        if let Err(error) = fs::write(file, serde_json::json!(addresses).to_string()) {
            let file = file.display();
            tracing::warn!("cannot save the API servers' addresses in {file}: {error}");
        }
    }
}

/// The endpoints of the API servers' Service.
fn api_servers(snapshot: &Snapshot) -> Vec<SocketAddr> {
    let Some(slice) = snapshot.endpoint_slices.get(&Snapshot::api_service()) else {
        return Vec::new();
    };
    let mut ports = slice.ports.iter();
    let Some(port) = ports.find_map(|port| u16::try_from(port.port?).ok()) else {
        return Vec::new();
    };
    slice
        .endpoints
        .iter()
        .filter_map(|endpoint| endpoint.addresses.first()?.parse().ok())
        .map(|ip| SocketAddr::new(ip, port))
        .collect()
}
