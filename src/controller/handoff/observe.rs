//! Gathers what the hand-off's state machine decides from.

use super::proof::Prover;
use crate::api::edge_pod::{Policy, Stage};
use crate::controller::context::Context;
use crate::controller::settings::Settings;
use crate::controller::view::View;
use crate::handoff::CONTROLLER;
use crate::handoff::machine::{Observation, Obstacle, TunnelObservation};
use crate::nodes::spread;
use crate::translate::Snapshot;
use crate::translate::plan::tunnel::TunnelPlan;

pub async fn observe(
    context: &Context<'_>,
    prover: &mut Prover<'_>,
    view: &View,
    policy: Policy,
) -> Observation {
    let settings = context.settings;
    let snapshot = &view.snapshot;
    let auto = policy == Policy::Auto;
    let mut tunnels = Vec::new();
    for (key, plan) in &view.translation.tunnels {
        if !view.whole.connectors.contains_key(&key.to_string()) {
            continue;
        }
        let hearsay = context.hub.hearsay(key);
        let proven = if view.handoff.stage(key) == Some(Stage::Proving) {
            prover.prove(snapshot, key, &hearsay, policy).await
        } else {
            Err("to be made".into())
        };
        let wanted = (auto || plan.proxy.dedicated) && !settings.translation.is_rescue(key);
        let obstacle = if wanted {
            obstacle(settings, snapshot, plan)
        } else {
            None
        };
        tunnels.push(TunnelObservation {
            key: key.clone(),
            wanted,
            proven,
            lost: hearsay.lost,
            is_served: hearsay.serving > 0,
            awaits_uplink: hearsay.awaits_uplink,
            was_connected: hearsay.was_connected,
            connectors: hearsay.connector_ids,
            obstacle,
            local_connector: context.local_connector(key).into(),
        });
    }
    Observation {
        auto,
        network_healthy_for: context.hub.network_healthy_for(),
        settle: settings.handoff.settle,
        controller_available: is_controller_available(settings, snapshot),
        tunnels,
        now: jiff::Timestamp::now().as_second(),
    }
}

fn obstacle(settings: &Settings, snapshot: &Snapshot, plan: &TunnelPlan) -> Option<Obstacle> {
    if plan.proxy.needs_node {
        return Some(Obstacle::NeedsNode);
    }
    // A Gateway's Service leads only to its dedicated proxies, so those stay until they are evicted.
    if plan.proxy.dedicated {
        return None;
    }
    let edge = snapshot.edge_deployments.get(&settings.install())?;
    let pod = spread::normal_pod(edge);
    spread::has_no_node(&pod, &plan.proxy.template, snapshot).then_some(Obstacle::NoNode)
}

fn is_controller_available(settings: &Settings, snapshot: &Snapshot) -> bool {
    let key = settings.translation.own(CONTROLLER);
    let deployment = snapshot.deployments.get(&key);
    let status = deployment.and_then(|deployment| deployment.status.as_ref());
    status.is_some_and(|status| status.available_replicas > Some(0))
}
