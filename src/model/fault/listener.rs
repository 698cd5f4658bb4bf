//! What can be wrong with a Gateway's listener, or with a route's attachment to one.

use crate::model::annotations::{LAN, PUBLISH_HTTPS};
use crate::model::hostname::Host;
use crate::model::source::{Kind, Source};

const TURN_ON_WARP: &str =
    "config.warpRouting.enable in its CloudflareTunnel, or use the LAN path (chart: lan.enabled)";

#[derive(Clone, Debug, thiserror::Error, strum::IntoStaticStr)]
pub enum ListenerFault {
    #[strum(serialize = "UnsupportedValue")]
    #[error("filters are not supported, so it serves nothing; remove them")]
    HasFilters,

    #[strum(serialize = "UnsupportedProtocol")]
    #[error("{written} is not known; use HTTP, HTTPS, TLS, TCP or UDP")]
    UnknownProtocol { written: String },

    #[strum(serialize = "UnsupportedProtocol")]
    #[error(
        "no client certificate passes through Cloudflare; for WARP clients, set {TURN_ON_WARP}"
    )]
    ClientCertificateUnreachable,

    #[strum(serialize = "UnsupportedProtocol")]
    #[error(
        "Cloudflare ends the visitor's TLS, so no client reaches HTTPS here; give the Gateway the \
         annotation {PUBLISH_HTTPS}: \"true\", or set publishHttps in the class's \
         CloudflareGatewayConfig, or, for WARP clients, {TURN_ON_WARP}"
    )]
    HttpsUnreachable,

    #[strum(serialize = "UnsupportedProtocol")]
    #[error("its Gateway is LAN-only, and the LAN path is off; set --lan (chart: lan.enabled)")]
    InternalWithoutLan,

    #[error(
        "HTTPS listener {listener} of {gateway} is not published, so {effect}; give the Gateway the \
         annotation {PUBLISH_HTTPS}: \"true\", or {LAN}: only if it is internal"
    )]
    HttpsNotPublished {
        listener: Box<str>,
        gateway: Source,
        effect: Unpublished,
    },

    #[strum(serialize = "Invalid")]
    #[error("it has no usable certificate, so it serves only the tunnel, which needs none")]
    OnlyOnTunnel,

    #[strum(serialize = "UnsupportedProtocol")]
    #[error(
        "no client reaches TCP without a hostname; give one in annotation {annotation}, or, for \
         WARP clients, set config.warpRouting.enable in its CloudflareTunnel"
    )]
    TcpUnreachable { annotation: String },

    #[strum(serialize = "UnsupportedProtocol")]
    #[error("only WARP clients reach UDP; set {TURN_ON_WARP}")]
    UdpUnreachable,

    #[strum(serialize = "UnsupportedProtocol")]
    #[error(
        "on the node, UDP may have ports {first} to {last} (chart: lan.udpPorts); for any other, \
         set lan in the class's CloudflareGatewayConfig"
    )]
    UdpPortOutOfRange { first: u16, last: u16 },

    #[strum(serialize = "InvalidCertificateRef")]
    #[error("it has no certificate; add tls.certificateRefs")]
    NoCertificate,

    #[error("listener {other} of {parent} has another protocol on port {port}; move one of them")]
    ProtocolConflict {
        other: String,
        parent: Source,
        port: i32,
    },

    #[error("listener {other} of {parent} has the same hostname on port {port}; change either")]
    HostnameConflict {
        other: String,
        parent: Source,
        port: i32,
    },

    #[error("{asked} is not supported here; allow only {carried}{hint}")]
    InvalidRouteKinds {
        asked: String,
        carried: String,
        hint: KindHint,
    },

    #[error("the listener is not valid")]
    Invalid,

    #[strum(serialize = "NoMatchingParent")]
    #[error("{set} is not allowed by {gateway}; widen its allowedListeners")]
    ParentNotAllowed { set: Source, gateway: Source },

    #[error("{parent} has no listener with that sectionName and port; correct parentRefs")]
    NoMatchingParent { parent: Source },

    #[error("no listener of {parent} admits {}s from namespace {namespace}; {cure}", kind.name())]
    NotAllowedByListeners {
        parent: Source,
        kind: Kind,
        namespace: Box<str>,
        cure: Box<str>,
    },

    #[error("no listener of {parent} covers any of this route's hostnames")]
    NoMatchingListenerHostname { parent: Source },
}

/// What comes of an HTTPS listener that is not published. It continues a sentence.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Unpublished {
    #[error("its routes get no visitor from the internet")]
    Listener,
    #[error("visitors from the internet do not reach this route at {0}")]
    Unreached(Host),
    #[error("the HTTP listener redirects visitors of {0} in a loop")]
    Loops(Host),
}

/// What would make a listener carry a kind of route that it does not. It continues a sentence.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum KindHint {
    #[error("")]
    Nothing,
    #[error(", or, since only WARP clients reach gRPC, set {TURN_ON_WARP}")]
    GrpcNeedsWarp,
}
