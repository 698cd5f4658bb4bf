//! Whether each tunnel has a connector at Cloudflare's edge, and none but this cluster's.

use super::account::Account;
use crate::api::edge_pod::Stage;
use crate::cloudflare::{Client, probe};
use crate::controller::View;
use crate::handoff::proxy_name;
use crate::model::fault::{DiagnosisFault, WayOut};
use crate::model::{Fault, Key, Kind};
use crate::translate::plan::tunnel::TunnelPlan;
use crate::translate::{Snapshot, unready};
use k8s_openapi::api::apps::v1::Deployment;

/// Two checks that share one reading of each tunnel's connectors. Each keeps its first fault.
pub struct Findings {
    pub way_out: Result<(), Fault>,
    pub only_ours: Result<(), Fault>,
}

pub async fn check(account: &Account<'_>) -> Findings {
    let mut way_out = Ok(());
    let mut only_ours = Ok(());
    for (tunnel, plan) in account.tunnels() {
        // The connectors of any other tunnel are not edgepod's own pods.
        if !plan.role.leads_to_envoy() {
            continue;
        }
        let connected = match list_connectors(account.client, plan).await {
            Ok(connected) => connected,
            Err(fault) => {
                if way_out.is_ok() {
                    way_out = Err(fault);
                }
                continue;
            }
        };
        if connected.is_empty() && way_out.is_ok() {
            way_out = Err(why_unconnected(account.view, tunnel, plan));
        }
        let expected = most_connectors(account.view, tunnel);
        if connected.len() > expected && only_ours.is_ok() {
            only_ours = Err(Fault::from(DiagnosisFault::ForeignConnector {
                tunnel: tunnel.clone(),
                connected,
                expected,
            }));
        }
    }
    Findings { way_out, only_ours }
}

/// A tunnel that has not been made yet has none.
async fn list_connectors(client: &Client, plan: &TunnelPlan) -> Result<Vec<String>, Fault> {
    if let Some(status) = &plan.object.status
        && let Some(account) = &status.memory.account_tag
        && let Some(id) = &status.memory.id
    {
        let listed = probe::connectors(client, account, id).await;
        return listed.map_err(|error| error.fault());
    }
    Ok(Vec::new())
}

/// How many of this cluster's pods may be connected to the tunnel.
fn most_connectors(view: &View, tunnel: &Key) -> usize {
    let proxies = match view.snapshot.deployments.get(&proxy_name(tunnel)) {
        Some(deployment) => replicas(deployment),
        None => 0,
    };
    if view.handoff.stage(tunnel) == Some(Stage::Proxy) {
        proxies
    } else {
        proxies + most_edge_pods(&view.snapshot)
    }
}

/// A pod that is being replaced is no longer counted by its Deployment, and may still be connected.
fn most_edge_pods(snapshot: &Snapshot) -> usize {
    let deployments = snapshot.edge_deployments.values();
    let counted: usize = deployments.map(|deployment| replicas(deployment)).sum();
    counted.max(snapshot.edge_pods.len()).max(1)
}

fn replicas(deployment: &Deployment) -> usize {
    let status = deployment.status.as_ref();
    status.and_then(|status| status.replicas).unwrap_or(1) as usize
}

fn why_unconnected(view: &View, tunnel: &Key, plan: &TunnelPlan) -> Fault {
    // Where no cloudflared is even to be started, the network is not the cause.
    let should_run = view.whole.connectors.contains_key(&tunnel.to_string());
    if !should_run
        && let Some(status) = &plan.object.status
        && let Some(fault) = unready(&status.conditions)
    {
        return DiagnosisFault::on_object(&tunnel.of(Kind::CloudflareTunnel), fault);
    }
    let way_out = WayOut::Untried;
    let tunnel = tunnel.clone();
    DiagnosisFault::EdgeUnreachable { tunnel, way_out }.into()
}
