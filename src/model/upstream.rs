//! A backend, and how to talk to it.

use super::{Key, fingerprint};
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// One port of a Service. As text, `namespace/name:port`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct ServicePort {
    pub service: Key,
    pub port: u16,
}

impl From<ServicePort> for String {
    fn from(target: ServicePort) -> Self {
        format!("{}:{}", target.service, target.port)
    }
}

impl TryFrom<String> for ServicePort {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let parse = || {
            let (namespace, rest) = text.split_once('/')?;
            let (name, port) = rest.split_once(':')?;
            Some(Self { service: Key::new(namespace, name), port: port.parse().ok()? })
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
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Transport {
    pub http2: bool,
    pub tls: Option<Tls>,
    pub connect_timeout: Option<Duration>,
    pub tcp_keepalive: Option<Duration>,
    pub idle_timeout: Option<Duration>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Tls {
    /// By default, the request's host.
    pub server_name: Option<String>,
    /// Checks the certificate against the system's roots and the server name.
    pub verify: bool,
}
