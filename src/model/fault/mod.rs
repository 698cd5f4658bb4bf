//! Faults: things that a user can put right.
//!
//! Each subject has an enum in a file of its own. A variant holds the facts, and its two attributes
//! say how the fault reads:
//!
//! ```text
//! #[strum(serialize = "BackendNotFound")]                  the reason of a condition or an Event
//! #[error("Service {service} does not exist; create it")]  the cause, a semicolon, and the cure
//! NoService { service: Key },
//! ```
//!
//! Reasons are part of the released interface. A variant with no `strum` attribute is its own
//! reason.

mod access;
mod annotation;
mod backend;
mod balancer;
mod cloudflare;
mod cluster;
mod connector;
mod controller;
mod diagnosis;
mod dns;
mod foreign;
mod gateway;
mod handoff;
mod ingress;
mod listener;
mod mesh;
mod ownership;
mod parent;
mod password;
mod path;
mod policy;
mod route_policy;
mod service;
mod serving;
mod token;
mod traefik;
mod tunnel;

pub use access::AccessFault;
pub use annotation::AnnotationFault;
pub use backend::BackendFault;
pub use balancer::BalancerFault;
pub use cloudflare::{CloudflareFault, ForeignRecord};
pub use cluster::ClusterFault;
pub use connector::ConnectorFault;
pub use controller::ControllerFault;
pub use diagnosis::{
    DiagnosisFault, NoPodToken, NoSpare, NotOurs, POD_SECURITY_LABEL, UnreadyPod, WayOut,
};
pub use dns::DnsFault;
pub use foreign::ForeignFault;
pub use gateway::GatewayFault;
pub use handoff::HandoffFault;
pub use ingress::IngressFault;
pub use listener::{KindHint, ListenerFault, Unpublished};
pub use mesh::MeshFault;
pub use ownership::OwnershipFault;
pub use parent::ParentFault;
pub use password::{HashFlaw, PasswordFault};
pub use path::{PathFault, Trouble};
pub use policy::PolicyFault;
pub use route_policy::RoutePolicyFault;
pub use service::{NoPrivateRoute, ServiceFault};
pub use serving::ServingFault;
pub use token::TokenFault;
pub use traefik::TraefikFault;
pub use tunnel::TunnelFault;

use crate::model::hostname::{Host, InvalidHostname};
use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};

/// The reason of a false condition that will turn true by itself. It raises no Event.
pub const PENDING: &str = "Pending";
/// The reason of a record that edgepod, with only a tunnel token, can neither make nor see.
pub const RECORD_BY_HAND: &str = "RecordByHand";
/// The reason of a fault that is only a change which `--dry-run` holds back.
pub const DRY_RUN: &str = "DryRun";

/// Two faults are equal when they read the same, so a fault equals its stored copy.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Fault {
    #[error(transparent)]
    Access(#[from] AccessFault),
    #[error(transparent)]
    Annotation(#[from] AnnotationFault),
    #[error(transparent)]
    Backend(#[from] BackendFault),
    #[error(transparent)]
    Balancer(#[from] BalancerFault),
    #[error(transparent)]
    Cloudflare(#[from] CloudflareFault),
    #[error(transparent)]
    Cluster(#[from] ClusterFault),
    #[error(transparent)]
    Connector(#[from] ConnectorFault),
    #[error(transparent)]
    Controller(#[from] ControllerFault),
    #[error(transparent)]
    Diagnosis(#[from] DiagnosisFault),
    #[error(transparent)]
    Dns(#[from] DnsFault),
    #[error(transparent)]
    Foreign(#[from] ForeignFault),
    #[error(transparent)]
    Gateway(#[from] GatewayFault),
    #[error(transparent)]
    Handoff(#[from] HandoffFault),
    #[error(transparent)]
    Ingress(#[from] IngressFault),
    #[error(transparent)]
    Listener(#[from] ListenerFault),
    #[error(transparent)]
    Mesh(#[from] MeshFault),
    #[error(transparent)]
    Ownership(#[from] OwnershipFault),
    #[error(transparent)]
    Parent(#[from] ParentFault),
    #[error(transparent)]
    Password(#[from] PasswordFault),
    #[error(transparent)]
    Path(#[from] PathFault),
    #[error(transparent)]
    Policy(#[from] PolicyFault),
    #[error(transparent)]
    RoutePolicy(#[from] RoutePolicyFault),
    #[error(transparent)]
    Service(#[from] ServiceFault),
    #[error(transparent)]
    Serving(#[from] ServingFault),
    #[error(transparent)]
    Token(#[from] TokenFault),
    #[error(transparent)]
    Traefik(#[from] TraefikFault),
    #[error(transparent)]
    Tunnel(#[from] TunnelFault),
    #[error(transparent)]
    Hostname(#[from] InvalidHostname),
    #[error("--dry-run: edgepod would {action}")]
    DryRun { action: String },
    #[error("waiting for {what}")]
    Waiting { what: String },
    /// It waits for nothing that a user could hasten.
    #[error("")]
    Pending,
    #[error("{context}: {fault}")]
    Within { context: String, fault: Box<Fault> },
    #[error("{fault}")]
    Restated {
        reason: &'static str,
        fault: Box<Fault>,
    },
    /// A fault that was read back from a condition, which keeps only its words.
    #[error("{message}")]
    Stored { reason: String, message: String },
}

impl Fault {
    pub fn dry_run(action: impl fmt::Display) -> Self {
        Self::DryRun {
            action: action.to_string(),
        }
    }

    pub fn stored(reason: &str, message: &str) -> Self {
        Self::Stored {
            reason: reason.into(),
            message: message.into(),
        }
    }

    pub fn waiting(what: String) -> Self {
        Self::Waiting { what }
    }

    /// The same fault, said of a part of its object or of another object.
    pub fn within(self, context: impl fmt::Display) -> Self {
        Self::Within {
            context: context.to_string(),
            fault: Box::new(self),
        }
    }

    /// The same words, under the reason that the Gateway API prescribes for some condition.
    pub fn restated(self, reason: &'static str) -> Self {
        Self::Restated {
            reason,
            fault: Box::new(self),
        }
    }

    /// Whether it will pass by itself.
    pub fn is_pending(&self) -> bool {
        self.reason() == PENDING
    }

    /// One word in CamelCase, for a condition or an Event.
    pub fn reason(&self) -> &str {
        match self {
            Self::Access(fault) => fault.into(),
            Self::Annotation(fault) => fault.into(),
            Self::Backend(fault) => fault.reason(),
            Self::Balancer(fault) => fault.into(),
            Self::Cloudflare(fault) => fault.into(),
            Self::Cluster(fault) => fault.into(),
            Self::Connector(fault) => fault.into(),
            Self::Controller(fault) => fault.reason(),
            Self::Diagnosis(fault) => fault.reason(),
            Self::Dns(fault) => fault.into(),
            Self::Foreign(fault) => fault.into(),
            Self::Gateway(fault) => fault.into(),
            Self::Handoff(fault) => fault.into(),
            Self::Ingress(fault) => fault.into(),
            Self::Listener(fault) => fault.into(),
            Self::Mesh(fault) => fault.into(),
            Self::Ownership(fault) => fault.into(),
            Self::Parent(fault) => fault.into(),
            Self::Password(fault) => fault.into(),
            Self::Path(fault) => fault.reason(),
            Self::Policy(fault) => fault.into(),
            Self::RoutePolicy(fault) => fault.into(),
            Self::Service(fault) => fault.into(),
            Self::Serving(fault) => fault.into(),
            Self::Token(fault) => fault.into(),
            Self::Traefik(fault) => fault.into(),
            Self::Tunnel(fault) => fault.into(),
            Self::Hostname(_) => "InvalidHostname",
            Self::DryRun { .. } => DRY_RUN,
            Self::Waiting { .. } | Self::Pending => PENDING,
            Self::Within { fault, .. } => fault.reason(),
            Self::Restated { reason, .. } => reason,
            Self::Stored { reason, .. } => reason,
        }
    }

    /// The one hostname that the fault is about. A fault with none is about its whole object.
    pub fn host(&self) -> Option<&Host> {
        match self {
            Self::Access(fault) => fault.host(),
            Self::Ownership(fault) => Some(fault.host()),
            _ => None,
        }
    }

    /// The cause and the cure.
    pub fn message(&self) -> String {
        self.to_string()
    }
}

impl Ord for Fault {
    fn cmp(&self, other: &Self) -> Ordering {
        let by_reason = self.reason().cmp(other.reason());
        by_reason.then_with(|| self.message().cmp(&other.message()))
    }
}

impl PartialOrd for Fault {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Fault {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Fault {}

impl Hash for Fault {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.reason().hash(hasher);
        self.message().hash(hasher);
    }
}
