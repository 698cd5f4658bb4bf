//! The edge pod's way to Cloudflare's API, which `doctor` borrows when its caller gives none.

use crate::api::edge_pod::TUNNEL_TOKEN_ONLY;
use crate::cluster::describe;
use crate::model::fault::{DiagnosisFault, NoPodToken};
use crate::model::{Fault, Key, Secret};
use crate::translate::{Snapshot, unready};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{self as core, PodSpec};
use kube::{Api, Client};

/// The API's address in the edge pod, if the chart sets one.
pub fn pods_api_url(snapshot: &Snapshot) -> Option<String> {
    let deployment = snapshot.edge_deployments.values().next()?;
    let variables = pod_spec(deployment)?.containers.first()?.env.as_ref()?;
    let variable = variables
        .iter()
        .find(|variable| variable.name == "EDGEPOD_API_URL")?;
    variable.value.clone()
}

/// The API token that the edge pod is given.
pub async fn pods_token(kube: &Client, snapshot: &Snapshot) -> Result<Secret, NoPodToken> {
    let Some((key, deployment)) = snapshot.edge_deployments.iter().next() else {
        return Err(NoPodToken::NoDeployment);
    };
    let Some((name, entry)) = token_reference(deployment) else {
        let deployment = key.clone();
        return Err(NoPodToken::NoSecretNamed { deployment });
    };

    let secret = Key::new(&key.namespace, name);
    let secrets = Api::<core::Secret>::namespaced(kube.clone(), &key.namespace);
    let found = match secrets.get_opt(name).await {
        Ok(found) => found,
        Err(error) => {
            let why = describe(&error);
            return Err(NoPodToken::Unreadable { secret, why });
        }
    };
    match found.and_then(|found| token_in(&found, entry)) {
        Some(token) => Ok(token),
        None => Err(NoPodToken::Missing {
            secret,
            entry: entry.into(),
        }),
    }
}

/// Whether the edge pod says that it runs on a tunnel token alone.
pub fn is_tunnel_token_only(snapshot: &Snapshot) -> bool {
    let statuses = snapshot
        .installs
        .values()
        .filter_map(|install| install.status.as_ref());
    let mut conditions = statuses.flat_map(|status| &status.conditions);
    conditions.any(|condition| condition.reason == TUNNEL_TOKEN_ONLY)
}

/// Checks the tunnel token by what the edge pod reports. Returns `None` if it was given none.
pub fn tunnel_token_works(snapshot: &Snapshot) -> Option<Result<(), Fault>> {
    for install in snapshot.installs.values() {
        if let Some(status) = &install.status
            && let Some(fault) = unready(&status.conditions)
            && fault.reason().ends_with("TunnelToken")
        {
            return Some(Err(fault));
        }
    }
    let tunnel = snapshot.tunnels.values().find(|tunnel| tunnel.is_given())?;
    match unready(&tunnel.status.as_ref()?.conditions) {
        Some(fault) => Some(Err(fault)),
        None => Some(Ok(())),
    }
}

/// Checks what the pod reports of its token, since the one that was tried may be the caller's own.
pub fn works_in_pod(snapshot: &Snapshot) -> Result<(), Fault> {
    for install in snapshot.installs.values() {
        if let Some(status) = &install.status
            && let Some(fault) = unready(&status.conditions)
            && (fault.reason().ends_with("ApiToken") || fault.reason() == "Uninstalled")
        {
            let fault = Box::new(fault);
            return Err(DiagnosisFault::InPod { fault }.into());
        }
    }
    Ok(())
}

fn pod_spec(deployment: &Deployment) -> Option<&PodSpec> {
    deployment.spec.as_ref()?.template.spec.as_ref()
}

/// The name of the Secret that the pod mounts as its token, and the key in it.
fn token_reference(deployment: &Deployment) -> Option<(&str, &str)> {
    let volumes = pod_spec(deployment)?.volumes.as_ref()?;
    let volume = volumes.iter().find(|volume| volume.name == "token")?;
    let secret = volume.secret.as_ref()?;
    let item = secret.items.as_ref()?.first()?;
    Some((secret.secret_name.as_deref()?, &item.key))
}

fn token_in(secret: &core::Secret, entry: &str) -> Option<Secret> {
    let bytes = secret.data.as_ref()?.get(entry)?;
    Secret::from_file(&bytes.0)
}
