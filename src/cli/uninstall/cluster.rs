//! The part of an uninstall that happens in the cluster: stopping what runs, and releasing objects.

use crate::api::condition::PENDING;
use crate::api::names::{LEDGER_PREFIX, TENANT_ROLE, TUNNEL_ID_LABEL, UNINSTALLED};
use crate::cli::survey::Survey;
use crate::cluster::describe;
use crate::cluster::write::{self, Handle};
use crate::controller::remove_workloads;
use crate::model::{Kind, Source};
use crate::translate::plan::cloudflared::{CloudflaredPlan, Runs};
use crate::translate::write::{Write, finalizer_of};
use crate::translate::{Metadata, Snapshot, Store};
use anyhow::{Context, bail};
use kube::api::ObjectMeta;
use serde_json::json;
use std::time::Duration;

/// A running controller gets this many polls to say that it has stopped.
const POLLS: u32 = 10;
const POLL_INTERVAL: Duration = Duration::from_millis(500);

pub async fn has_edge_deployment(survey: &Survey) -> anyhow::Result<bool> {
    let key = survey.settings.install();
    let deployment = Handle::new(&survey.kube, "apps/v1", "Deployment", &key);
    Ok(deployment.get().await?.is_some())
}

/// Tells the controller to change nothing more. Returns whether one answered.
pub async fn stop_controller(install: &Handle) -> anyhow::Result<bool> {
    if install.get().await?.is_none() {
        return Ok(false);
    }
    let annotate = json!({"metadata": {"annotations": {UNINSTALLED: "true"}}});
    install.patch(&annotate).await?;
    for _ in 0..POLLS {
        tokio::time::sleep(POLL_INTERVAL).await;
        if let Some(object) = install.get().await?
            && object.data["status"]["conditions"][0]["reason"] == "Uninstalled"
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Removes the pods of each Cloudflared whose tunnel is not retained.
pub async fn stop_connectors(survey: &Survey) -> anyhow::Result<()> {
    let translation = &survey.view.translation;
    for (key, cloudflared) in &translation.cloudflareds {
        let Some(id) = tunnel_id(cloudflared) else {
            continue;
        };
        let tunnel_goes = translation
            .tunnels
            .values()
            .any(|plan| plan.object.id() == Some(id) && !plan.object.retains());
        if tunnel_goes {
            remove_workloads(&survey.kube, &survey.view.snapshot, key)
                .await
                .with_context(|| format!("cannot stop Cloudflared {key}"))?;
        }
    }
    Ok(())
}

/// The tunnel that a Cloudflared's pods are connected to.
fn tunnel_id(cloudflared: &CloudflaredPlan) -> Option<&str> {
    match &cloudflared.runs {
        Runs::Tunnel { id, .. } => Some(id),
        // While it waits for its tunnel, its pods run the one in its status.
        Runs::Unchanged(fault) if fault.reason() == PENDING => {
            cloudflared.object.status.as_ref()?.tunnel_id.as_deref()
        }
        _ => None,
    }
}

/// Clears edgepod's finalizers, and deletes the Secrets and RoleBindings that nothing else would.
pub async fn release_objects(survey: &Survey) -> anyhow::Result<()> {
    let kube = &survey.kube;
    let snapshot = &survey.view.snapshot;

    let writes = finalizer_removals(snapshot);
    let failures = write::perform_all(kube, &writes).await;
    if let Some((write, error)) = failures.first() {
        bail!(
            "cannot clear the finalizer of {}: {}; run this command again",
            write.target,
            describe(error)
        );
    }

    for (key, secret) in snapshot.secrets.iter() {
        if is_uninstalled_with_edgepod(&secret.metadata) {
            Handle::new(kube, "v1", "Secret", key).delete(None).await?;
        }
    }
    for key in snapshot.role_bindings.keys() {
        if &*key.name == TENANT_ROLE {
            let binding = Handle::new(kube, "rbac.authorization.k8s.io/v1", "RoleBinding", key);
            binding.delete(None).await?;
        }
    }
    Ok(())
}

fn finalizer_removals(snapshot: &Snapshot) -> Vec<Write> {
    let objects = [
        sources(&snapshot.tunnels, Kind::CloudflareTunnel),
        sources(&snapshot.cloudflareds, Kind::Cloudflared),
        sources(&snapshot.dns_records, Kind::DnsRecord),
        sources(&snapshot.load_balancers, Kind::CloudflareLoadBalancer),
        sources(&snapshot.access_policies, Kind::CloudflareAccessPolicy),
    ];
    let mut writes = Vec::new();
    for object in objects.iter().flatten() {
        if let Some(metadata) = snapshot.metadata(object)
            && let Some(finalizer) = finalizer_of(object.kind)
            && let Some(write) = Write::finalizer(object, metadata, finalizer, false)
        {
            writes.push(write);
        }
    }
    writes
}

fn sources<T>(store: &Store<T>, kind: Kind) -> Vec<Source> {
    store.keys().map(|key| key.of(kind)).collect()
}

/// Picks, among the Secrets that edgepod made, those that an uninstall deletes. The certificate of
/// a hand-off belongs to the chart's release, and goes with that.
fn is_uninstalled_with_edgepod(secret: &ObjectMeta) -> bool {
    let name = secret.key().name;
    secret.label(TUNNEL_ID_LABEL).is_some()
        || name.starts_with(LEDGER_PREFIX)
        || *name == *crate::model::membership::SECRET
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_and_the_ledger_go_and_the_control_certificate_stays() {
        let cases = [
            (
                json!({"name": "tunnel-1f", "labels": {TUNNEL_ID_LABEL: "id"}}),
                true,
            ),
            (json!({"name": "edgepod-ledger-0"}), true),
            (json!({"name": "edgepod-ledger-12"}), true),
            (json!({"name": "edgepod-mesh"}), true),
            (json!({"name": "edgepod-control"}), false),
        ];
        for (metadata, goes) in cases {
            let secret: ObjectMeta = serde_json::from_value(metadata).unwrap();
            assert_eq!(
                is_uninstalled_with_edgepod(&secret),
                goes,
                "{:?}",
                secret.name
            );
        }
    }
}
