//! What can be wrong with a Service that is in a Consul mesh, or with edgepod's place in that mesh.

use crate::model::Key;
use std::sync::Arc;

#[derive(Clone, Debug, thiserror::Error, strum::IntoStaticStr)]
pub enum MeshFault {
    #[strum(serialize = "RefNotPermitted")]
    #[error("Service {service} is not dialled: its annotation {annotation} {problem}")]
    InvalidMark {
        service: Key,
        annotation: String,
        problem: &'static str,
    },

    #[strum(serialize = "RefNotPermitted")]
    #[error(
        "Service {service} is in a Consul mesh that edgepod has not joined; set the chart's \
         consul.address"
    )]
    NotJoined { service: Key },

    #[strum(serialize = "RefNotPermitted")]
    #[error(
        "namespace {namespace} may not dial the Consul service {name}; an admin can list it in the \
         chart's consul.allow"
    )]
    NotAllowed { namespace: Arc<str>, name: String },

    #[strum(serialize = "RefNotPermitted")]
    #[error(
        "Service {service} is in the mesh, and this would pass its sidecars by; name the Service \
         itself as the backend, at a TCP port"
    )]
    PastSidecar { service: Key },

    #[strum(serialize = "RefNotPermitted")]
    #[error(
        "Service {service} is in the mesh, which brings its own TLS, and no second one can go \
         inside that; remove the backend's TLS settings"
    )]
    TlsInsideMesh { service: Key },

    #[strum(serialize = "BackendNotFound")]
    #[error(
        "Service {service} is in the mesh, and edgepod has no certificate from Consul yet; see the \
         EdgePod's condition MeshReady"
    )]
    NoCertificate { service: Key },

    #[error(
        "Consul's intentions do not let {source_name} dial {name}, so its sidecars refuse; run \
         `consul intention create {source_name} {name}`, or change the one that denies"
    )]
    IntentionDenies { source_name: String, name: String },

    #[strum(serialize = "ConsulUnavailable")]
    #[error("{why}; {consequence}")]
    Unavailable { why: String, consequence: String },

    #[strum(serialize = "Pending")]
    #[error("waiting for Consul's first answer")]
    Joining,
}
