//! What a listener does with a connection, where that is not plain HTTP.

use super::{Secret, hostname::Host, upstream::Upstream};
use serde::{Deserialize, Serialize};

/// The connections that ask for one TLS server name, or all of a listener's.
#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub struct Chain {
    pub server_name: Host,
    pub tls: Option<ServerTls>,
    /// Where the bytes go. With none, they are HTTP for the listener's routes.
    pub stream: Option<Vec<Share>>,
}

/// Certificates are named, not held, so that a rotation changes no listener.
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
pub struct ServerTls {
    pub identities: Vec<String>,
    pub clients: Option<ClientCheck>,
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub struct ClientCheck {
    pub roots: String,
    /// If not, a client with no certificate, or a bad one, is let in too.
    pub required: bool,
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub struct Share {
    /// With none, this share of the connections is closed.
    pub upstream: Option<Upstream>,
    pub weight: u32,
}

/// In PEM: a chain with its key, or roots to trust.
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
pub struct Certificates {
    pub pem: String,
    pub key: Option<Secret>,
}

impl Chain {
    pub fn closed(server_name: Host) -> Self {
        Self { server_name, tls: None, stream: Some(Vec::new()) }
    }

    /// An earlier version of a chain, of a listener in `namespace`, closed unless `now` still has the right to it.
    pub fn held_under(&self, namespace: &str, now: &[Self]) -> Self {
        let closed = Self::closed(self.server_name.clone());
        let same = now.iter().find(|it| it.server_name == self.server_name && **it != closed);
        let is_allowed = |same: &Self| self.upstreams().all(|it| it.may_be_held(namespace, same.upstreams()));
        if same.is_some_and(is_allowed) { self.clone() } else { closed }
    }

    pub fn upstreams(&self) -> impl Iterator<Item = &Upstream> {
        self.stream.iter().flatten().filter_map(|share| share.upstream.as_ref())
    }

    /// Those that it shows to clients or checks them against.
    pub fn certificates(&self) -> impl Iterator<Item = &String> {
        self.tls.iter().flat_map(|tls| tls.identities.iter().chain(tls.clients.iter().map(|check| &check.roots)))
    }
}
