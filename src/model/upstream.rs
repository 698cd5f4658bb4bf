//! A backend, and how to talk to it.

use super::{Key, fingerprint};
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// One port of a Service. As text, `namespace/name:port`, and then `/udp` if it is not TCP.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct ServicePort {
    pub service: Key,
    pub port: u16,
    pub udp: bool,
}

impl ServicePort {
    /// A host that is no Service, as an object in `namespace` names it.
    pub fn external(namespace: &str, host: &str, port: u16) -> Self {
        Self { service: Key::new(namespace, &format!("@{host}")), port, udp: false }
    }

    pub fn external_host(&self) -> Option<&str> {
        self.service.name.strip_prefix('@')
    }
}

impl From<ServicePort> for String {
    fn from(target: ServicePort) -> Self {
        format!("{}:{}{}", target.service, target.port, if target.udp { "/udp" } else { "" })
    }
}

impl TryFrom<String> for ServicePort {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let parse = || {
            let (namespace, rest) = text.split_once('/')?;
            let (name, port) = rest.rsplit_once(':')?;
            let (port, udp) = port.strip_suffix("/udp").map_or((port, false), |port| (port, true));
            Some(Self { service: Key::new(namespace, name), port: port.parse().ok()?, udp })
        };
        parse().ok_or("expected namespace/name:port")
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Upstream {
    pub target: ServicePort,
    pub transport: Transport,
}

impl Upstream {
    /// Routes that talk to a backend in the same way share this name, and so its connections.
    pub fn name(&self) -> String {
        let target = String::from(self.target.clone());
        if self.transport == Transport::default() {
            target
        } else {
            format!("{target}~{:x}", fingerprint(&self.transport))
        }
    }

    /// Whether the last good version of an object in `namespace` may go on dialling it. What may need a ReferenceGrant
    /// is known to have one only while it is among the present version's upstreams.
    pub fn may_be_held<'a>(&self, namespace: &str, mut present: impl Iterator<Item = &'a Self>) -> bool {
        let has_identity = |it: &Self| it.transport.tls.as_ref().is_some_and(|tls| tls.identity.is_some());
        (*self.target.service.namespace == *namespace && !has_identity(self))
            || present.any(|it| it.target.service == self.target.service && (has_identity(it) || !has_identity(self)))
    }

    pub fn certificates(&self) -> impl Iterator<Item = &String> {
        self.transport.tls.iter().flat_map(|tls| tls.roots.iter().chain(&tls.identity))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Transport {
    pub http2: bool,
    /// It carries a stream, not HTTP.
    pub raw: bool,
    pub tls: Option<Tls>,
    pub connect_timeout: Option<Duration>,
    pub tcp_keepalive: Option<Duration>,
    pub idle_timeout: Option<Duration>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Tls {
    /// By default, the request's host.
    pub server_name: Option<String>,
    /// Checks the certificate against the roots, and against `names` or else the server name.
    pub verify: bool,
    /// By default, the system's.
    pub roots: Option<String>,
    pub names: Vec<SubjectName>,
    /// The client certificate.
    pub identity: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum SubjectName {
    Dns(String),
    Uri(String),
}
