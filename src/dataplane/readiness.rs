//! Whether the pod is ready, and what `/readyz` says while it is not.

use super::DataPlane;
use crate::model::Fault;
use crate::telemetry::health::Readiness;
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

/// How long a new pod waits for every tunnel before it is ready, and so lets its predecessor go.
const FIRST_CONNECTIONS: Duration = Duration::from_secs(45);

/// The connectors that must be connected for the pod to be ready.
#[derive(Clone, Copy, PartialEq)]
enum Awaited {
    /// At the start, all of them count.
    All,
    /// Later only the default tunnel's does, or one tenant's broken tunnel would make the pod
    /// unready.
    Required,
}

/// Keeps `readiness` current. Never returns.
pub async fn track(
    plane: &DataPlane,
    readiness: &watch::Sender<Readiness>,
    stop: &CancellationToken,
) {
    let mut accepted = plane.accepted.subscribe();
    let mut envoy = plane.envoy.subscribe();
    let mut connectors = plane.connectors.subscribe();
    let mut edge_news = plane.edge_news.subscribe();
    let mut hindrance = plane.hindrance.subscribe();
    let mut awaited = Awaited::All;
    let end_of_start = Instant::now() + FIRST_CONNECTIONS;
    loop {
        let verdict = if stop.is_cancelled() {
            Err("draining".into())
        } else {
            judge(plane, awaited)
        };
        if verdict.is_ok() {
            awaited = Awaited::Required;
        }
        readiness.send_modify(|readiness| *readiness = verdict);
        tokio::select! {
            _ = accepted.changed() => {}
            _ = envoy.changed() => {}
            _ = connectors.changed() => {}
            _ = edge_news.changed() => {}
            _ = hindrance.changed() => {}
            () = sleep_until(end_of_start), if awaited == Awaited::All => {
                awaited = Awaited::Required;
            }
            () = stop.cancelled(), if !stop.is_cancelled() => {}
        }
    }
}

fn judge(plane: &DataPlane, awaited: Awaited) -> Readiness {
    let envoy = plane.envoy.borrow().clone();
    if !envoy.serving
        && let Some(diagnosis) = envoy.diagnosis
    {
        return Err(diagnosis.into());
    }
    let Some(model) = plane.accepted.borrow().clone() else {
        return Err(waiting_for(plane, "the first configuration"));
    };
    // A missing tunnel is named first, because it needs someone to act and a starting Envoy does not.
    if let Some(tunnel) = &model.required_connector
        && !model.connectors.contains_key(tunnel)
    {
        return Err(waiting_for_tunnel(plane, tunnel));
    }
    if !model.standby && !envoy.serving {
        return Err(why_no_envoy(plane));
    }
    if awaited == Awaited::All {
        for tunnel in model.connectors.keys() {
            judge_connector(plane, tunnel)?;
        }
    }
    match &model.required_connector {
        Some(tunnel) => judge_connector(plane, tunnel),
        None => Ok(()),
    }
}

fn why_no_envoy(plane: &DataPlane) -> String {
    let children = plane.roster.borrow();
    let envoy = children.iter().find(|child| child.is_envoy());
    match envoy.and_then(|envoy| envoy.last_error.as_ref()) {
        Some(error) => format!("Envoy is not serving yet; last time, {error}"),
        None => "Envoy is not serving yet".into(),
    }
}

fn judge_connector(plane: &DataPlane, tunnel: &str) -> Readiness {
    let Some(is_connected) = plane.connectors.borrow().get(tunnel).copied() else {
        return Err(waiting_for_tunnel(plane, tunnel));
    };
    if is_connected {
        return Ok(());
    }
    match refusal(plane, tunnel) {
        Some(fault) => Err(fault.message()),
        None => Err(format!(
            "cloudflared of tunnel {tunnel} is not connected to Cloudflare's edge"
        )),
    }
}

fn refusal(plane: &DataPlane, tunnel: &str) -> Option<Fault> {
    let refusal = plane.edge_news.borrow().get(tunnel)?.refusal?;
    let model = plane.accepted.borrow().clone()?;
    Some(refusal.fault(&model.connectors.get(tunnel)?.tunnel_id()?))
}

fn waiting_for_tunnel(plane: &DataPlane, tunnel: &str) -> String {
    waiting_for(plane, &format!("CloudflareTunnel {tunnel}"))
}

/// A known hindrance is the cause of the wait, so it is said instead.
fn waiting_for(plane: &DataPlane, what: &str) -> String {
    match &*plane.hindrance.borrow() {
        Some(hindrance) => hindrance.clone(),
        None => format!("waiting for {what}"),
    }
}
