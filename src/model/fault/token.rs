//! What can be wrong with a tunnel token that a user gives, and what must then be done by hand.

use crate::model::hostname::Host;
use std::path::PathBuf;

#[derive(Clone, Debug, thiserror::Error, strum::IntoStaticStr)]
pub enum TokenFault {
    #[error(
        "there is no tunnel token: set TUNNEL_TOKEN, or put it in the file that --tunnel-token-file names"
    )]
    NoTunnelToken,

    #[strum(serialize = "NoTunnelToken")]
    #[error("cannot read the tunnel token in {}: {why}; let edgepod's user read it", path.display())]
    UnreadableTunnelToken { path: PathBuf, why: String },

    #[strum(serialize = "NoApiToken")]
    #[error("cannot read the API token in {}: {why}; let edgepod's user read it", path.display())]
    UnreadableApiToken { path: PathBuf, why: String },

    #[strum(serialize = "InvalidTunnelToken")]
    #[error(
        "the tunnel token is malformed or cut short; copy all of it again, on one line. It begins \
         with eyJ"
    )]
    MalformedTunnelToken,

    #[strum(serialize = "InvalidTunnelToken")]
    #[error("the tunnel token has other words before it; give only the part that begins with eyJ")]
    WordsAroundTunnelToken,

    #[strum(serialize = "InvalidTunnelToken")]
    #[error("the tunnel token is a tunnel's id; give the token, which begins with eyJ")]
    IdAsTunnelToken,

    #[strum(serialize = "InvalidTunnelToken")]
    #[error(
        "the tunnel token looks like an API token; give that as CLOUDFLARE_API_TOKEN. A tunnel \
         token begins with eyJ"
    )]
    ApiTokenAsTunnelToken,

    #[strum(serialize = "InvalidApiToken")]
    #[error("the API token is a tunnel token; give it as TUNNEL_TOKEN, which needs no API token")]
    TunnelTokenAsApiToken,

    #[error(
        "the tunnel token is for tunnel {id}, which Cloudflare no longer has; unless it was made \
         only moments ago, make another and give its token"
    )]
    TunnelDeleted { id: String },

    #[strum(serialize = "InvalidTunnelToken")]
    #[error(
        "Cloudflare refuses the token of tunnel {id}, which has been rotated; give the present one"
    )]
    TunnelTokenRotated { id: String },

    #[error(
        "the tunnel token is for tunnel {given}, and is not used, since this object has tunnel \
         {present}; remove the token, or delete this object to change tunnels"
    )]
    AnotherTunnel { given: String, present: String },

    #[error("the site has no node {node}; correct the name, or enroll it with --domain")]
    NodeNotEnrolled { node: String },

    #[strum(serialize = "NoApiToken")]
    #[error("a tunnel token is not enough for {what}; add an API token, or do without")]
    NeedsApiToken { what: &'static str },

    #[error("with no API token, edgepod can neither make nor see this record; it must be {record}")]
    RecordByHand { record: String },

    #[error(
        "Cloudflare's dashboard has this tunnel's rules, which override edgepod's; there, lead \
         {host} to {target}"
    )]
    RuleByHand { host: Host, target: String },

    #[strum(serialize = "RuleByHand")]
    #[error(
        "{host} is closed, since the dashboard's rule for {rule:?} leads to its port without its \
         Access audience; correct or remove that rule"
    )]
    RuleWithoutAudience { host: Host, rule: String },
}
