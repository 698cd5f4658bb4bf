//! What a move has to say that the translation cannot know.

use super::obstacle::Obstacle;
use crate::api::names::{ACCESS, LAN, PUBLISH_HTTPS};
use crate::check::Id;
use crate::model::Key;
use crate::model::hostname::Host;
use std::collections::BTreeMap;

#[derive(Clone, Debug, PartialEq, thiserror::Error, strum::IntoStaticStr)]
pub enum Remark {
    #[error("--from does not name its class")]
    OtherClass,

    #[error("it is on no Gateway that was read and is edgepod's")]
    OtherGateway,

    #[error("cert-manager made it for one challenge; change the class in the Issuer's solver")]
    Solver,

    #[error("only networking.k8s.io/v1 is read; convert it with `kubectl convert`")]
    OldIngress,

    #[error("it cannot be read: {why}")]
    Unreadable { why: String },

    #[error("{manager} would undo the change; make it in what {manager} applies")]
    Managed { manager: String },

    #[error("it gets {LAN}: only; to put it on the internet, add --public {gateway}")]
    Internal { gateway: Key },

    #[error("it gets {LAN}: only, for --internal")]
    MarkedInternal,

    #[error("it gets {PUBLISH_HTTPS}: \"true\"")]
    Public,

    #[error(
        "no IngressRoute names a certificate, so its HTTPS listener serves only the tunnel; for the \
         LAN, add tls.certificateRefs"
    )]
    NoCertificate,

    #[error("{field} is removed, since it is the old controller's")]
    FieldRemoved { field: &'static str },

    #[error("it becomes HTTPRoute {names}, and Traefik goes on serving it until you delete it")]
    Converted { names: String },

    #[error("HTTPRoute {names} was made from it, and is left as it is")]
    AlreadyConverted { names: String },

    #[error("{rule}: {obstacle}. Its requests get 500, so that no other rule takes them")]
    RuleClosed { rule: String, obstacle: Obstacle },

    #[error("{rule}: {obstacle}. It is left out")]
    RuleLeftOut { rule: String, obstacle: Obstacle },

    #[error("it is not converted; write a {instead}, with a listener for it on a Gateway")]
    NotHttp { instead: &'static str },

    #[error("{what} is not carried over")]
    SettingLost { what: String },

    #[error(
        "the certificate of Service {service} is not verified; set backend.tls in the RoutePolicy"
    )]
    UnverifiedBackend { service: String },

    #[error("{prefix} now matches whole segments, so {prefix}/x and not {prefix}x")]
    WholeSegments { prefix: String },

    #[error(
        "an Ingress and an IngressRoute share {host}, and edgepod can serve only one of them, which \
         would take what the other guards. So it gets {ACCESS}: required, which closes it; write \
         both as one kind"
    )]
    SharedHost { host: Host },

    #[error(
        "{name:?} sounds internal, and it would be on the internet; to keep it off, add \
         --internal {name}"
    )]
    SoundsInternal { name: String },

    #[error(
        "{host} allows only private addresses, and a visitor from the internet has a public one, so \
         all get 403; if that is meant, give it {LAN}: only"
    )]
    PrivateRanges { host: Host },

    #[error(
        "Traefik chose HTTPS for port {port} of Service {service} by its name or number, and edgepod \
         speaks HTTP there; give that port appProtocol: https"
    )]
    ImpliedHttps { service: Key, port: u16 },

    #[error(
        "{policy} names it, and edgepod does not read that kind; if it guards, write a RoutePolicy"
    )]
    ForeignPolicy { policy: String },

    #[error(
        "{object} sets {setting} for all of its controller's routes, and edgepod does not read it; \
         if it guards, write a RoutePolicy"
    )]
    GlobalSetting { object: String, setting: String },

    #[error("cannot read {what}, so the report takes it to be missing: {why}")]
    NotRead { what: String, why: String },

    #[error("nothing that was read has {name:?}, which {flag} names")]
    UnusedName { flag: &'static str, name: String },

    #[error("the LAN path is taken to be off; if the chart has lan.enabled, add --lan")]
    LanIsOff,
}

/// How much a remark weighs in its object's verdict.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Weight {
    Note,
    /// The object is left alone.
    Stays,
    Change,
    /// The object may be served in a way that was not meant.
    Warning,
    /// Something that is served now would not be, or could not be judged.
    Loss,
}

impl Remark {
    pub fn weight(&self) -> Weight {
        match self {
            Self::Managed { .. }
            | Self::Internal { .. }
            | Self::MarkedInternal
            | Self::Public
            | Self::NoCertificate
            | Self::Converted { .. }
            | Self::AlreadyConverted { .. }
            | Self::WholeSegments { .. }
            | Self::LanIsOff => Weight::Note,
            Self::OtherClass | Self::OtherGateway | Self::Solver => Weight::Stays,
            Self::FieldRemoved { .. }
            | Self::SettingLost { .. }
            | Self::UnverifiedBackend { .. } => Weight::Change,
            Self::SoundsInternal { .. }
            | Self::PrivateRanges { .. }
            | Self::ImpliedHttps { .. }
            | Self::ForeignPolicy { .. }
            | Self::GlobalSetting { .. }
            | Self::UnusedName { .. } => Weight::Warning,
            Self::OldIngress
            | Self::Unreadable { .. }
            | Self::RuleClosed { .. }
            | Self::RuleLeftOut { .. }
            | Self::NotHttp { .. }
            | Self::SharedHost { .. }
            | Self::NotRead { .. } => Weight::Loss,
        }
    }
}

#[derive(Default)]
pub struct Remarks {
    pub by_object: BTreeMap<Id, Vec<Remark>>,
    /// Those about the move as a whole.
    pub general: Vec<Remark>,
}

impl Remarks {
    pub fn add(&mut self, object: &Id, remark: Remark) {
        let remarks = self.by_object.entry(object.clone()).or_default();
        if !remarks.contains(&remark) {
            remarks.push(remark);
        }
    }
}
