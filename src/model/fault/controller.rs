//! What can be wrong with something that a reconciler runs or keeps.

use super::Fault;
use crate::model::{Key, Source};
use itertools::Itertools;
use std::path::PathBuf;

#[derive(Clone, Debug, thiserror::Error, strum::IntoStaticStr)]
pub enum ControllerFault {
    #[strum(serialize = "NotInstalled")]
    #[error(
        "no edgepod of this release has run in namespace {namespace}; install or upgrade it, or name its namespace with --namespace"
    )]
    NeverRan { namespace: String },

    #[strum(serialize = "NotInstalled")]
    #[error("edgepod's other pods need the chart's Deployment and ClusterRole: {why}")]
    NoChart { why: String },

    #[error(
        "`edgepod uninstall` has stopped this install; remove the annotation {annotation} to start it again"
    )]
    Uninstalled { annotation: &'static str },

    #[error("there is no Cloudflare API token: set CLOUDFLARE_API_TOKEN or --api-token-file")]
    NoApiToken,

    #[strum(serialize = "NoApiToken")]
    #[error(
        "there is no Cloudflare API token: {} is missing or empty; put the token there. In the \
         chart's pod it comes from the Secret that cloudflare.auth.apiTokenRef names",
        path.display()
    )]
    NoApiTokenFile { path: PathBuf },

    #[strum(serialize = "Pending")]
    #[error("waiting for Cloudflare's first answer")]
    AwaitingCloudflare,

    #[strum(serialize = "RefusedByKubernetes")]
    #[error("cannot write {target}: {why}")]
    WriteRefused { target: Source, why: String },

    #[strum(serialize = "Pending")]
    #[error("the tunnel is not at Cloudflare")]
    TunnelAbsent,

    /// Another object describes the same tunnel. The translation reports that, so this says nothing.
    #[strum(serialize = "Pending")]
    #[error("")]
    TunnelIsDuplicate,

    #[strum(serialize = "WrongAccount")]
    #[error("the tunnel is in account {account} and cannot move; make a new CloudflareTunnel")]
    TunnelCannotMove { account: String },

    #[strum(serialize = "Pending")]
    #[error("waiting for cloudflared to connect")]
    AwaitingConnector,

    #[strum(serialize = "Pending")]
    #[error("{ready} of {records} records are ready")]
    AwaitingRecords { ready: i32, records: i32 },

    #[strum(serialize = "Pending")]
    #[error("waiting for its connectors and DNS records to go")]
    AwaitingDependents,

    #[strum(serialize = "DeletionsHeld")]
    #[error(
        "it serves on while the deletion of its records is held; to undo, set spec.deletionPolicy \
         to Retain. To go ahead, see the EdgePod's condition DeletionsHeld"
    )]
    TunnelDeletionHeld,

    #[strum(serialize = "Pending")]
    #[error("waiting for the pods of {kind} {workload}")]
    AwaitingPods { kind: &'static str, workload: Key },

    #[strum(serialize = "NameConflict")]
    #[error("{kind} {object} exists and is not this Cloudflared's; rename either")]
    NotThisCloudflareds { kind: String, object: Key },

    #[strum(serialize = "NameConflict")]
    #[error("one of that name exists that edgepod did not make; rename either")]
    ForeignService,

    /// The certificate that proxies are to trust could not be made.
    #[error("{why}")]
    NoCertificate { why: String },

    #[error(
        "the proxies are gone, or cannot reach Cloudflare or their backends; the edge pod takes the traffic back"
    )]
    FallingBack,

    /// Faults that share one condition, which takes the reason of the first.
    #[error("{}", .0.iter().join(". "))]
    Several(Vec<Fault>),
}

impl ControllerFault {
    pub fn reason(&self) -> &str {
        if let Self::Several(faults) = self
            && let Some(first) = faults.first()
        {
            return first.reason();
        }
        self.into()
    }
}
