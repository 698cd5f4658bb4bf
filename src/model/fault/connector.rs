//! What can be wrong with the choice of a tunnel, or with who runs its connectors.

use crate::model::source::Key;

#[derive(Clone, Debug, thiserror::Error, strum::IntoStaticStr)]
pub enum ConnectorFault {
    #[error(
        "UDP is off: QUIC does not reach Cloudflare, so the tunnel runs over HTTP/2; let UDP out to \
         port 7844, and it goes back by itself"
    )]
    QuicBlocked,

    #[error(
        "UDP is off: the tunnel runs over HTTP/2; unset TUNNEL_TRANSPORT_PROTOCOL to have QUIC"
    )]
    Http2Chosen,

    #[error("CloudflareTunnel {tunnel} does not exist; make it, or name the tunnel \"default\"")]
    TunnelNotFound { tunnel: Key },

    #[strum(serialize = "RefNotPermitted")]
    #[error(
        "CloudflareTunnel {tunnel} is in another namespace; annotate it with \
         cloudflare.unmango.dev/shared=true"
    )]
    TunnelNotShared { tunnel: Key },

    #[strum(serialize = "NameConflict")]
    #[error(
        "it needs a CloudflareTunnel named {tunnel}, but one exists that is not its own; rename \
         either"
    )]
    TunnelNameTaken { tunnel: Key },

    #[error("CloudflareTunnel {first} already describes this tunnel; use that one")]
    TunnelInUse { first: Key },

    #[strum(serialize = "NotPermitted")]
    #[error(
        "config and routes are left out: this tunnel runs in the edge pod, where only namespace \
         {trusted} may have them; put them in a tunnel of their own, with spec.cloudflared"
    )]
    RulesInEdgePod { trusted: String },

    #[error("route {written:?} is not a range such as 10.0.0.0/24")]
    InvalidRoute { written: String },

    #[error(
        "these cannot apply to a proxy pod, which runs edgepod's own image: {}; remove them",
        fields.join(", ")
    )]
    FieldNotApplied { fields: Vec<&'static str> },

    #[strum(serialize = "NotPermitted")]
    #[error("tunnelId belongs to CloudflareTunnel {tunnel}; run it from that namespace")]
    TunnelIdOfAnother { tunnel: Key },

    #[strum(serialize = "NameConflict")]
    #[error(
        "Cloudflared {cloudflared} exists and is not this tunnel's; set \
         cloudflared.template.metadata.name"
    )]
    CloudflaredNameTaken { cloudflared: Key },

    #[error(
        "CloudflareTunnel {tunnel} leads to Envoy, and edgepod runs its connectors; a bare one \
         would fail its share of requests, so delete this Cloudflared"
    )]
    TunnelFeedsEnvoy { tunnel: Key },
}
