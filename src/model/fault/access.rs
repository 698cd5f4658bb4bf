//! What can be wrong with a login with Cloudflare Access.

use crate::model::hostname::Host;
use crate::model::source::{Key, Source};

#[derive(Clone, Debug, thiserror::Error, strum::IntoStaticStr)]
pub enum AccessFault {
    #[strum(serialize = "AccessRequired")]
    #[error("{host} is closed until a CloudflareAccessPolicy names {object}; make one")]
    NoPolicy { host: Host, object: Source },

    #[strum(serialize = "AccessNotReady")]
    #[error(
        "{host} is closed, since CloudflareAccessPolicy {policy} cannot guard it; see that object"
    )]
    PolicyCannotGuard { host: Host, policy: Key },

    #[strum(serialize = "AccessNotReady")]
    #[error(
        "{host} is closed, since its port has hostnames that the same policy does not guard; \
         name the Gateway in the policy, or use another port"
    )]
    MixedPort { host: Host },

    #[strum(serialize = "AccessNotReady")]
    #[error(
        "its paths at {host} are closed, since they lie under a rule of {owner} that waits for a \
         login; see that object"
    )]
    OwnerIsClosed { host: Host, owner: Source },

    #[strum(serialize = "AccessNotReady")]
    #[error(
        "{host} is closed, since it is a stream and its CloudflareAccessPolicy has paths; give it \
         a policy without"
    )]
    StreamWithPaths { host: Host },

    #[strum(serialize = "InvalidAddress")]
    #[error(
        "{written:?} is no address or range, so it lets no one in; write it as 203.0.113.7 or \
         203.0.113.0/24"
    )]
    InvalidAddress { written: String },

    #[strum(serialize = "Invalid")]
    #[error(
        "what it names is closed, since allow, loginFrom and sessionDuration cannot apply to an \
         application that edgepod did not make; remove them, or application"
    )]
    AllowBesideApplication,

    #[strum(serialize = "AccessNotEnforced")]
    #[error(
        "its rule for host {host} also answers at hostnames that {service} has for others, where \
         neither Access nor the annotation lan holds for it; give it a host of its own"
    )]
    AnswersElsewhere { host: Host, service: Source },

    #[strum(serialize = "HostnameConflict")]
    #[error(
        "CloudflareAccessPolicy {first} has {host}, so what this one names there is closed; \
         keep one policy for a hostname"
    )]
    SecondPolicy { host: Host, first: Key },

    #[strum(serialize = "RefNotPermitted")]
    #[error(
        "{host} belongs to {owner}, so what this policy names there is closed; use another hostname"
    )]
    NotTheOwner { host: Host, owner: Source },

    #[strum(serialize = "NoHostname")]
    #[error("a rule with no hostname cannot be guarded, so it is closed; give it one")]
    RuleWithoutHostname,

    #[strum(serialize = "NoHostname")]
    #[error("edgepod publishes no hostname for its targets; check their class, and sectionName")]
    NothingToGuard,

    #[strum(serialize = "NoHostname")]
    #[error(
        "edgepod serves no hostname for {target}, so it is not guarded; check its class, or take \
         it out of targetRefs"
    )]
    TargetNotServed { target: Source },

    #[strum(serialize = "TargetNotFound")]
    #[error("{target} does not exist; make it, or correct targetRefs")]
    NoTarget { target: Source },

    #[strum(serialize = "TargetNotFound")]
    #[error("{target} has no listener {name:?}, so it guards nothing there; correct sectionName")]
    NoListener { target: Source, name: String },
}

impl AccessFault {
    /// The hostname that is closed, for the faults that leave an object's other hostnames alone.
    pub fn host(&self) -> Option<&Host> {
        match self {
            Self::NoPolicy { host, .. }
            | Self::PolicyCannotGuard { host, .. }
            | Self::MixedPort { host }
            | Self::StreamWithPaths { host }
            | Self::OwnerIsClosed { host, .. } => Some(host),
            _ => None,
        }
    }
}
