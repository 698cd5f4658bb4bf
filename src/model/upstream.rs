//! A backend, and how to talk to it.

use super::{Key, fingerprint};
use serde::{Deserialize, Serialize};
use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

/// Amazon's instance metadata service, which is not link-local over IPv6.
const EC2_METADATA: Ipv6Addr = Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254);

/// This follows the name of a Service that is dialled at its cluster IP. No Service's name has an `@`.
const AT_CLUSTER_IP: &str = "@cluster-ip";

/// One port of a Service. Its text is `namespace/name:port`, with `/udp` after that if it is not TCP.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct ServicePort {
    pub service: Key,
    pub port: u16,
    pub udp: bool,
}

impl ServicePort {
    /// A host that is no Service, as an object in `namespace` names it. Its name starts with `@`,
    /// which no Service's can.
    pub fn external(namespace: &str, host: &str, port: u16) -> Self {
        Self {
            service: Key::new(namespace, &format!("@{host}")),
            port,
            udp: false,
        }
    }

    pub fn external_host(&self) -> Option<&str> {
        self.service.name.strip_prefix('@')
    }

    /// The same port, dialled at the Service's cluster IP and not at its endpoints.
    pub fn at_cluster_ip(self) -> Self {
        let name = format!("{}{AT_CLUSTER_IP}", self.service.name);
        Self {
            service: Key::new(&self.service.namespace, &name),
            ..self
        }
    }

    pub fn is_at_cluster_ip(&self) -> bool {
        self.external_host().is_none() && self.service.name.ends_with(AT_CLUSTER_IP)
    }

    /// The Service that the object has named, however it is dialled. Its guards and its name count.
    pub fn named_service(&self) -> Key {
        match self.service.name.strip_suffix(AT_CLUSTER_IP) {
            Some(name) if self.is_at_cluster_ip() => Key::new(&self.service.namespace, name),
            _ => self.service.clone(),
        }
    }

    /// As a user has written it.
    pub fn title(&self) -> String {
        match self.external_host() {
            Some(host) => format!("{host}:{}", self.port),
            None => format!("{}:{}", self.named_service(), self.port),
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let without_udp = text.strip_suffix("/udp");
        let (namespace, rest) = without_udp.unwrap_or(text).split_once('/')?;
        let (name, port) = rest.rsplit_once(':')?;
        Some(Self {
            service: Key::new(namespace, name),
            port: port.parse().ok()?,
            udp: without_udp.is_some(),
        })
    }
}

impl From<ServicePort> for String {
    fn from(target: ServicePort) -> Self {
        let protocol = if target.udp { "/udp" } else { "" };
        format!("{}:{}{protocol}", target.service, target.port)
    }
}

impl TryFrom<String> for ServicePort {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::parse(&text).ok_or("expected namespace/name:port")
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

    /// Whether the backend is shown a client certificate.
    pub fn has_identity(&self) -> bool {
        let tls = self.transport.tls.as_ref();
        tls.is_some_and(|tls| tls.identity.is_some())
    }

    /// Whether being allowed this upstream shows that any ReferenceGrant that `earlier` needed is
    /// still there.
    pub fn vouches_for(&self, earlier: &Self) -> bool {
        self.target.service == earlier.target.service
            && (self.has_identity() || !earlier.has_identity())
    }

    /// The roots and the client certificate that the upstream refers to.
    pub fn certificates(&self) -> impl Iterator<Item = &String> {
        let tls = self.transport.tls.iter();
        tls.flat_map(|tls| tls.roots.iter().chain(&tls.identity))
    }
}

/// How to talk to a backend.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Transport {
    pub http2: bool,
    /// The connection carries a stream, not HTTP.
    pub raw: bool,
    pub tls: Option<Tls>,
    pub connect_timeout: Option<Duration>,
    pub tcp_keepalive: Option<Duration>,
    pub idle_timeout: Option<Duration>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Tls {
    /// The name to ask for, which by default is the request's host.
    pub server_name: Option<String>,
    /// Whether the backend's certificate is checked against the roots, and against `names` or else
    /// the server name.
    pub verify: bool,
    /// The roots to trust, which by default are the system's.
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

impl Transport {
    /// For a request that holds no secret.
    pub fn with_any_certificate(&self) -> Self {
        let mut lenient = self.clone();
        if let Some(tls) = &mut lenient.tls {
            tls.verify = false;
        }
        lenient
    }
}

/// Whether an address leads to the node itself, or to what only the node should reach.
pub fn is_node_local(ip: IpAddr) -> bool {
    match ip.to_canonical() {
        IpAddr::V4(ip) => ip.is_loopback() || ip.is_link_local() || ip.octets()[0] == 0,
        IpAddr::V6(ip) => {
            ip.is_loopback()
                || ip.is_unspecified()
                || ip.is_unicast_link_local()
                || ip == EC2_METADATA
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{ServicePort, is_node_local};

    #[test]
    fn every_spelling_of_the_node_is_local() {
        for local in [
            "127.0.0.1",
            "127.9.9.9",
            "0.0.0.0",
            "169.254.169.254",
            "::1",
            "::",
            "fe80::1",
            "::ffff:127.0.0.1",
            "fd00:ec2::254",
        ] {
            assert!(is_node_local(local.parse().unwrap()), "{local}");
        }
        for other in ["10.0.0.1", "192.0.2.10", "fd00::1", "::ffff:10.0.0.1"] {
            assert!(!is_node_local(other.parse().unwrap()), "{other}");
        }
    }

    #[test]
    fn a_port_reads_as_it_is_written() {
        for text in ["apps/web:80", "apps/dns:53/udp", "apps/@2001:db8::1:443"] {
            assert_eq!(String::from(ServicePort::parse(text).unwrap()), text);
        }
        for text in [
            "web:80",
            "web:53/udp",
            "apps/web",
            "apps/web:http",
            "apps/web:80/tcp",
        ] {
            assert_eq!(ServicePort::parse(text), None, "{text}");
        }
    }
}
