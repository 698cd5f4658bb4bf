//! What can be wrong with a backend, or another object that a route refers to.

use super::{Fault, MeshFault};
use crate::model::upstream::ServicePort;
use crate::model::{Key, Kind};
use std::net::IpAddr;
use std::sync::Arc;

/// A variant with a `reason` field takes its reason from there, because the Gateway API gives the
/// same mistake a different reason in each place where a certificate can be named.
#[derive(Clone, Debug, thiserror::Error, strum::IntoStaticStr)]
pub enum BackendFault {
    #[strum(serialize = "BackendNotFound")]
    #[error("Service {service} does not exist; make it, or correct the name")]
    NoService { service: Key },

    #[strum(serialize = "BackendNotFound")]
    #[error("Service {service} has no {wanted}; it has [{}]", .listed.join(", "))]
    NoPort {
        service: Key,
        wanted: String,
        listed: Vec<String>,
    },

    #[strum(serialize = "BackendNotFound")]
    #[error("{} leads to {name}, which does not resolve on the node: {error}", describe(.target))]
    LookupFailed {
        target: ServicePort,
        name: String,
        error: String,
    },

    #[strum(serialize = "RefNotPermitted")]
    #[error(
        "{} leads to {address}, which is local to the node; \
         only a Service in namespace {trusted_namespace} may",
        describe(.target)
    )]
    NodeLocal {
        target: ServicePort,
        address: IpAddr,
        trusted_namespace: String,
    },

    #[strum(serialize = "InvalidKind")]
    #[error("backend {name} is a {kind}; name a Service of the core group")]
    NotAService { name: String, kind: String },

    #[strum(serialize = "RefNotPermitted")]
    #[error(
        "{kind} {target} is in another namespace; \
         add a ReferenceGrant there for {}{} from {from_namespace}",
        .from_kind.name(),
        if .from_kind.name().ends_with('s') { "es" } else { "s" }
    )]
    NoGrant {
        kind: String,
        target: Key,
        from_kind: Kind,
        from_namespace: Arc<str>,
    },

    #[strum(serialize = "Pending")]
    #[error("waiting to read {kind} {key}")]
    CertificateNotRead { kind: &'static str, key: Key },

    #[error("{problem}")]
    UnusableCertificate { reason: String, problem: String },

    #[error("certificate {name} must be a Secret of the core group")]
    CertificateNotASecret { reason: String, name: String },

    #[error("{kind} {name} cannot hold a CA; name a ConfigMap, a Secret or a ClusterTrustBundle")]
    UnknownCaKind {
        reason: String,
        kind: String,
        name: String,
    },

    #[strum(serialize = "NoValidCACertificate")]
    #[error("it names no CA certificate; add one")]
    NoCaNamed,

    #[strum(serialize = "NoValidCACertificate")]
    #[error("{cause}")]
    NoUsableCa { cause: Box<Fault> },

    #[error(transparent)]
    Mesh(#[from] MeshFault),
}

impl BackendFault {
    pub(super) fn reason(&self) -> &str {
        match self {
            Self::UnusableCertificate { reason, .. }
            | Self::CertificateNotASecret { reason, .. }
            | Self::UnknownCaKind { reason, .. } => reason,
            Self::Mesh(fault) => fault.into(),
            other => other.into(),
        }
    }
}

fn describe(target: &ServicePort) -> String {
    match target.external_host() {
        Some(_) => "the target".into(),
        None => format!("Service {}", target.named_service()),
    }
}
