//! What can keep an object from being served: a limit, a port, or Envoy's refusal.

use crate::model::hostname::Host;
use crate::model::source::{Key, Source};

#[derive(Clone, Debug, thiserror::Error, strum::IntoStaticStr)]
pub enum ServingFault {
    #[strum(serialize = "OverLimit")]
    #[error(
        "it is not served: with it, tunnel {tunnel} would have over {limit} hostnames; use a \
         wildcard, or another tunnel"
    )]
    TooManyHostnames { tunnel: Key, limit: usize },

    #[strum(serialize = "OverLimit")]
    #[error(
        "it is not served: with it, edgepod would have {routes} routes, and serves {limit}; use \
         fewer paths or smaller regular expressions, above all under a wildcard, whose rules count \
         once for each hostname that it covers"
    )]
    TooManyRoutes { routes: usize, limit: usize },

    #[error(
        "{stream} is not published: a namespace may have {ports} TCP and TLS ports, with \
         {hostnames} hostnames; use fewer, or a wildcard"
    )]
    TooManyStreams {
        stream: String,
        ports: usize,
        hostnames: usize,
    },

    #[strum(serialize = "NoLanPath")]
    #[error("it is LAN-only, and the LAN path is off; set --lan (chart: lan.enabled)")]
    LanIsOff,

    #[strum(serialize = "NoLanPath")]
    #[error(
        "it is LAN-only, and the node's LAN ports carry no TCP or TLS stream; use a Gateway whose \
         class has `lan: true`"
    )]
    NoStreamOnLan,

    #[error(
        "{host} has no HTTPS on the LAN: its entry in spec.tls names no Secret; add a secretName, \
         or set --lan-default-certificate (chart: lan.defaultCertificate)"
    )]
    NoLanCertificate { host: Host },

    #[strum(serialize = "PortUnavailable")]
    #[error("{by} has UDP port {port} of the node; use another")]
    UdpPortTaken { port: u16, by: Source },

    #[error("all of ports {first}-{last} are in use; widen --origin-ports (chart: ports.origins)")]
    NoFreePort { first: u16, last: u16 },

    #[strum(serialize = "ListenerFailed")]
    #[error(
        "Envoy cannot listen for this tunnel: {complaint}; free the port, or move --origin-ports \
         (chart: ports.origins)"
    )]
    OriginPortFailed { complaint: String },

    #[strum(serialize = "ListenerFailed")]
    #[error(
        "Envoy cannot listen for the LAN: {complaint}; free the port, or move lan.httpPort or \
         lan.httpsPort"
    )]
    LanPortFailed { complaint: String },

    #[error(
        "Envoy cannot take this object, so its last good version, if any, is still served: \
         {complaint}"
    )]
    RejectedByEnvoy { complaint: String },

    #[error(
        "edgepod cannot read this object and ignores it as it stands; it holds a number out of \
         range, or is nested over 100 levels deep"
    )]
    Unreadable,

    #[strum(serialize = "NodeNotFound")]
    #[error(
        "SSH is closed, since no node {node:?} with an address is known; set --rescue-ssh-node \
         (chart: rescue.sshNode) to a name from `kubectl get nodes`"
    )]
    NoSshNode { node: String },

    #[strum(serialize = "NameConflict")]
    #[error("the rescue path needs this name; give this object another")]
    RescueNameTaken,
}
