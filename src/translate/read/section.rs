//! Where an offer is made: at which entrance, and beside which other offers.

use crate::model::chain::ServerTls;
use crate::model::hostname::Host;
use crate::model::{Key, Source};
use std::fmt;
use std::rc::Rc;

/// A way in.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::EnumDiscriminants)]
#[strum_discriminants(name(EntranceKind), derive(PartialOrd, Ord))]
pub enum Entrance {
    Tunnel(Key),
    LanHttp,
    LanHttps,
    LanUdp(u16),
    GatewayService { gateway: Key, port: PortNumber },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum PortNumber {
    Tcp(u16),
    Udp(u16),
}

impl fmt::Display for PortNumber {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tcp(number) => write!(formatter, "{number}"),
            Self::Udp(number) => write!(formatter, "{number}/udp"),
        }
    }
}

impl Entrance {
    /// Whether visitors come through Cloudflare, which is the only place where they can log in.
    pub fn is_public(&self) -> bool {
        matches!(self, Self::Tunnel(_))
    }

    /// Whether it belongs to one Gateway alone, so that no one else can ask for a hostname there.
    pub fn is_exclusive(&self) -> bool {
        matches!(self, Self::GatewayService { .. })
    }
}

/// Objects that serve a hostname together. On one tunnel, a hostname goes to one group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Group {
    Ingresses,
    Gateway(Key),
    /// One Service, one TunnelBinding, or the hand-written rules of one tunnel.
    Object(Source),
    /// One of the rescue path's streams, by its scheme.
    Rescue(&'static str),
}

/// This text is stored, in the `served-by` annotation of a DnsRecord.
impl fmt::Display for Group {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Ingresses => formatter.write_str("Ingress"),
            Self::Gateway(gateway) => gateway.fmt(formatter),
            Self::Object(source) => source.fmt(formatter),
            Self::Rescue(scheme) => write!(formatter, "rescue {scheme}"),
        }
    }
}

/// The part of a group that answers at one entrance: a tunnel's Ingresses, one listener of a
/// Gateway, or one port for streams. Its offers share hostnames, and inherit its wildcards' rules.
#[derive(Debug)]
pub struct Section {
    /// It tells sections apart within one translation.
    pub id: usize,
    pub entrance: Entrance,
    /// The tunnel of its group. A section has one even at another entrance.
    pub tunnel: Key,
    pub group: Group,
    pub sharing: Sharing,
    pub rank: ListenerRank,
    /// It is an HTTP or HTTPS listener of a Gateway that has the annotation `lan: only`.
    pub is_internal: bool,
    /// The listener's certificate, which serves all of its hostnames.
    pub certificate: Option<ServerTls>,
    /// The certificate of a hostname whose owner brings none.
    pub default_certificate: Option<Rc<ServerTls>>,
    /// The port that `cloudflared access` reaches, if the section is one.
    pub stream_port: Option<StreamPort>,
}

/// How rules of several namespaces for one hostname fit together.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sharing {
    /// Anyone may add paths, unless a setting forbids it, and the owner wins ties.
    ByPath,
    /// The group has itself chosen whom it admits, and its own precedence decides.
    ByInvitation,
}

/// Orders the listeners of one Gateway that have the same hostname. The lowest serves it.
#[derive(Clone, Copy, Debug, Default)]
pub struct ListenerRank {
    /// The Gateway's own listeners have 0, and each later ListenerSet's have more.
    pub seniority: usize,
    pub port: PortRank,
}

/// A tunnel carries no port, so the protocol's usual port goes first, and then the lowest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum PortRank {
    #[default]
    Usual,
    Other(i32),
}

#[derive(Debug)]
pub struct StreamPort {
    /// The name under which the port is recorded in the tunnel's status.
    pub name: String,
    /// The scheme of the tunnel rules that lead to it.
    pub scheme: &'static str,
    /// The object that is told if Envoy cannot listen.
    pub source: Source,
    /// The server names that it tells apart. Each is closed until an offer serves it.
    pub server_names: Vec<Host>,
}
