//! One request from outside, as a visitor would make it: DNS, TLS, and a GET.

use crate::inspection::Target;
use crate::inspection::answer::{self, NO_ORIGIN, Reply};
use hyper_rustls::ConfigBuilderExt;
use itertools::Itertools;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

const HTTPS_PORT: u16 = 443;
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// How glibc, musl and macOS say that a name has no address, as against that no resolver answers.
const NO_SUCH_NAME: [&str; 3] = ["not known", "No address associated", "does not resolve"];

pub struct Visitor {
    tls: TlsConnector,
    /// The address that the user has named in the place of DNS.
    edge: Option<SocketAddr>,
}

#[derive(Clone)]
pub struct Visit {
    /// The address that the name led to. There is none if the user gave one.
    pub resolved: Option<SocketAddr>,
    pub reach: Reach,
}

/// How far the visit got.
#[derive(Clone)]
pub enum Reach {
    NoSuchName,
    NoResolver(String),
    NoConnection(String),
    NoHandshake(String),
    /// No request was to be sent.
    Handshake,
    Request(Reply),
}

impl Visit {
    pub fn reply(&self) -> Option<&Reply> {
        match &self.reach {
            Reach::Request(reply) => Some(reply),
            _ => None,
        }
    }

    /// Whether it ended as it would with no connector, or with no uplink.
    pub fn has_failed(&self) -> bool {
        match &self.reach {
            Reach::Request(Reply::Answered(answer)) => {
                answer.failure.is_none() && matches!(answer.status, 502 | NO_ORIGIN)
            }
            Reach::Request(_) | Reach::NoResolver(_) | Reach::NoConnection(_) => true,
            Reach::NoSuchName | Reach::NoHandshake(_) | Reach::Handshake => false,
        }
    }
}

impl Visitor {
    /// It trusts the system's roots, or those that `SSL_CERT_FILE` names.
    pub fn new(edge: Option<SocketAddr>) -> anyhow::Result<Self> {
        let config = ClientConfig::builder_with_provider(crate::tls::provider())
            .with_safe_default_protocol_versions()?
            .with_native_roots()?
            .with_no_client_auth();
        let tls = Arc::new(config).into();
        Ok(Self { tls, edge })
    }

    pub async fn visit(&self, target: &Target) -> Visit {
        let addresses = match self.edge {
            Some(edge) => Ok(vec![edge]),
            None => look_up(target.host.as_str()).await,
        };
        match addresses {
            Ok(addresses) => Visit {
                resolved: addresses.first().copied().filter(|_| self.edge.is_none()),
                reach: self.call(&addresses, target).await,
            },
            Err(reach) => Visit {
                resolved: None,
                reach,
            },
        }
    }

    async fn call(&self, addresses: &[SocketAddr], target: &Target) -> Reach {
        let handshake = async {
            let name = ServerName::try_from(target.host.to_string()).map_err(io::Error::other)?;
            let stream = TcpStream::connect(addresses).await?;
            self.tls.connect(name, stream).await
        };
        let places = addresses.iter().join(", ");
        match (timeout(CONNECT_TIMEOUT, handshake).await, &target.path) {
            (Ok(Ok(stream)), Some(path)) => {
                Reach::Request(answer::get(stream, &target.host, path).await)
            }
            (Ok(Ok(_)), None) => Reach::Handshake,
            (Ok(Err(error)), _) if error.kind() == io::ErrorKind::InvalidData => {
                Reach::NoHandshake(error.to_string())
            }
            (Ok(Err(error)), _) => Reach::NoConnection(format!("{places}: {}", error.kind())),
            (Err(_), _) => Reach::NoConnection(format!("{places}: no answer")),
        }
    }
}

async fn look_up(host: &str) -> Result<Vec<SocketAddr>, Reach> {
    match timeout(LOOKUP_TIMEOUT, lookup_host((host, HTTPS_PORT))).await {
        Ok(Ok(addresses)) => Ok(addresses.collect()),
        Ok(Err(error)) => {
            let why = error.to_string();
            if NO_SUCH_NAME.iter().any(|words| why.contains(words)) {
                return Err(Reach::NoSuchName);
            }
            Err(Reach::NoResolver(why))
        }
        Err(_) => Err(Reach::NoResolver("no answer in time".into())),
    }
}
