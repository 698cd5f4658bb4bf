//! What a listener does with a connection, where that is not plain HTTP.

use super::{Secret, hostname::Host, upstream::Upstream};
use serde::{Deserialize, Serialize};

/// The connections that ask for one TLS server name, or all of a listener's.
#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub struct Chain {
    pub server_name: Host,
    pub tls: Option<ServerTls>,
    /// Where the bytes go. If this is `None`, they are HTTP for the listener's routes.
    pub stream: Option<Vec<Share>>,
}

/// Certificates are named, not held, so that a rotation changes no listener.
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
pub struct ServerTls {
    pub identities: Vec<String>,
    pub clients: Option<ClientCheck>,
    /// A connection may also carry requests for the hosts of the listener's other such chains.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub coalesces: bool,
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub struct ClientCheck {
    pub roots: String,
    /// If not, a client with no certificate, or a bad one, is let in too.
    pub required: bool,
    /// How many certificates may stand between the client's and a root.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_intermediates: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub struct Share {
    /// With none, this share of the connections is closed.
    pub upstream: Option<Upstream>,
    pub weight: u32,
}

/// A chain with its key, or roots to trust, in PEM.
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
pub struct Certificates {
    pub pem: String,
    pub key: Option<Secret>,
}

impl Chain {
    pub fn closed(server_name: Host) -> Self {
        Self {
            server_name,
            tls: None,
            stream: Some(Vec::new()),
        }
    }

    /// It ends TLS for the listener's routes.
    pub fn https(server_name: Host, tls: ServerTls) -> Self {
        Self {
            server_name,
            tls: Some(tls),
            stream: None,
        }
    }

    /// It takes every connection. With no backend, it closes them.
    pub fn to_one_backend(upstream: Option<Upstream>) -> Self {
        Self {
            server_name: Host::any(),
            tls: None,
            stream: Some(vec![Share {
                upstream,
                weight: 1,
            }]),
        }
    }

    /// Whether its connections may also carry requests for other chains' hosts. A chain that checks
    /// clients never does, since the check holds for its own host alone.
    pub fn coalesces(&self) -> bool {
        let tls = self.tls.as_ref();
        tls.is_some_and(|tls| tls.coalesces && tls.clients.is_none())
    }

    pub fn client_check(&self) -> Option<&ClientCheck> {
        self.tls.as_ref()?.clients.as_ref()
    }

    pub fn is_closed(&self) -> bool {
        self.stream.as_ref().is_some_and(Vec::is_empty)
    }

    pub fn upstreams(&self) -> impl Iterator<Item = &Upstream> {
        self.stream
            .iter()
            .flatten()
            .filter_map(|share| share.upstream.as_ref())
    }

    pub fn upstreams_mut(&mut self) -> Vec<&mut Upstream> {
        let shares = self.stream.iter_mut().flatten();
        shares.filter_map(|share| share.upstream.as_mut()).collect()
    }

    /// The names of the certificates that it shows to clients or checks them against.
    pub fn certificates(&self) -> impl Iterator<Item = &String> {
        self.tls.iter().flat_map(|tls| {
            tls.identities
                .iter()
                .chain(tls.clients.iter().map(|check| &check.roots))
        })
    }
}
