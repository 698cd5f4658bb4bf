//! Whether the cluster lets edgepod run, and whether it does.

use super::{PORT_REASONS, pods, unanswered};
use crate::api::names::{GROUP, INSTALL};
use crate::cluster::has_code;
use crate::model::fault::{DiagnosisFault, POD_SECURITY_LABEL};
use crate::model::{Fault, Key};
use crate::translate::{Metadata, Snapshot};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, Client};
use std::time::Duration;

/// Longer than a leader takes between two renewals of its Lease.
const RENEWAL: Duration = Duration::from_secs(4);

const LONG_UNLED: SignedDuration = SignedDuration::from_secs(30);

/// Checks that the API server serves each of edgepod's kinds.
pub async fn crds(kube: &Client) -> Result<(), Fault> {
    let version = format!("{GROUP}/v1alpha1");
    let served = match kube.list_api_group_resources(&version).await {
        Ok(list) => list.resources,
        Err(error) if has_code(&error, 404) => Vec::new(),
        Err(error) => return Err(unanswered(&error)),
    };
    for crd in crate::api::crds() {
        let names = crd.spec.names;
        if !served.iter().any(|resource| resource.name == names.plural) {
            return Err(DiagnosisFault::MissingCrd { kind: names.kind }.into());
        }
    }
    Ok(())
}

/// Checks that edgepod's namespace admits a pod on the host network.
pub fn pod_security(snapshot: &Snapshot, namespace: &str) -> Result<(), Fault> {
    let object = snapshot.namespaces.get(&Key::new("", namespace));
    let is_admitted = match object.and_then(|object| object.metadata.label(POD_SECURITY_LABEL)) {
        Some(level) => level == "privileged",
        // A cluster's default level shows only in what it refuses.
        None => !edge_pod_was_refused(snapshot),
    };
    if is_admitted {
        return Ok(());
    }
    let namespace = namespace.into();
    Err(DiagnosisFault::PodSecurity { namespace }.into())
}

fn edge_pod_was_refused(snapshot: &Snapshot) -> bool {
    let deployments = snapshot.edge_deployments.values();
    let conditions = deployments
        .filter_map(|deployment| deployment.status.as_ref()?.conditions.as_ref())
        .flatten();
    conditions
        .filter_map(|condition| condition.message.as_ref())
        .any(|message| message.contains("violates PodSecurity"))
}

/// Checks that some edgepod leads.
pub async fn controller(kube: &Client, snapshot: &Snapshot, namespace: &str) -> Result<(), Fault> {
    if lease_is_renewed(kube, namespace).await? {
        return Ok(());
    }
    let namespace = namespace.into();
    let fault = match pods::first_unready(kube, snapshot).await {
        Some(pod) => DiagnosisFault::NoLeaderForUnreadyPod {
            namespace,
            pod: Box::new(pod),
        },
        None => DiagnosisFault::NoLeader { namespace },
    };
    Err(fault.into())
}

/// Whether a leader has been seen lately, by one reading and this machine's clock. `None` if the Lease
/// cannot be read.
pub async fn seems_led(kube: &Client, namespace: &str) -> Option<bool> {
    let renewal = last_renewal(kube, namespace).await.ok()?;
    Some(renewal.is_some_and(|time| Timestamp::now().duration_since(time) < LONG_UNLED))
}

async fn lease_is_renewed(kube: &Client, namespace: &str) -> Result<bool, Fault> {
    let first = last_renewal(kube, namespace).await?;
    if let Some(time) = first
        && Timestamp::now().duration_since(time).unsigned_abs() < RENEWAL
    {
        return Ok(true);
    }
    // This machine's clock may be wrong, so only a Lease that stands still counts as given up.
    tokio::time::sleep(RENEWAL).await;
    let second = last_renewal(kube, namespace).await?;
    Ok(second.is_some() && second != first)
}

/// When the leader last renewed the Lease, or `None` if there is no leader.
async fn last_renewal(kube: &Client, namespace: &str) -> Result<Option<Timestamp>, Fault> {
    let leases = Api::<Lease>::namespaced(kube.clone(), namespace);
    let lease = leases
        .get_opt(INSTALL)
        .await
        .map_err(|error| unanswered(&error))?;
    match lease.and_then(|lease| lease.spec) {
        Some(spec) if spec.holder_identity.is_some() => Ok(spec.renew_time.map(|time| time.0)),
        _ => Ok(None),
    }
}

/// Checks that neither a tunnel nor the install reports a port that it could not open.
pub fn ports(snapshot: &Snapshot) -> Result<(), Fault> {
    let tunnel_conditions = snapshot
        .tunnels
        .values()
        .filter_map(|tunnel| tunnel.status.as_ref())
        .flat_map(|status| &status.conditions);
    let install_conditions = snapshot
        .installs
        .values()
        .filter_map(|install| install.status.as_ref())
        .flat_map(|status| &status.conditions);
    for condition in tunnel_conditions.chain(install_conditions) {
        if PORT_REASONS.contains(&condition.reason.as_str()) {
            return Err(Fault::stored(&condition.reason, &condition.message));
        }
    }
    Ok(())
}
