//! The next state of the hand-off, from the stored state and what can be observed.
//!
//! Each tunnel has a [`Stage`] of its own, or none while the edge pod alone serves it:
//!
//! ```text
//! none ─▶ Proving ─▶ Proxy
//!  ▲         └─────────┴─┬─▶ Returning     it is no longer wanted in proxies, or cannot be in them
//!  │                     └─▶ FallingBack   its proxies are lost; back to Proving if they serve again first
//!  └── once the edge pod is connected ─┘
//! ```
//!
//! The [`Phase`] sums up the stages for users. The machine does no I/O and has no memory, so a
//! crash at any step loses nothing.

use crate::api::edge_pod::{Handoff, Phase, Placement, Stage};
use crate::model::Key;
use std::collections::BTreeSet;
use std::time::Duration;

/// Fall-backs that are this many seconds apart do not count as flapping.
const FORGIVEN_AFTER: i64 = 3600;
/// How often fall-backs may double the time for which the network must be healthy.
const MAX_DOUBLINGS: i32 = 6;

/// What the leader observes before a step.
pub struct Observation {
    /// Every tunnel is to be handed off, and the controller with them.
    pub auto: bool,
    /// For how long a normal pod has reached both the API server and this pod.
    pub network_healthy_for: Option<Duration>,
    /// For how long the network must be healthy before a first hand-off.
    pub settle: Duration,
    pub controller_available: bool,
    pub tunnels: Vec<TunnelObservation>,
    /// The time in Unix seconds.
    pub now: i64,
}

pub struct TunnelObservation {
    pub key: Key,
    /// Whether the tunnel is to be served by proxies.
    pub wanted: bool,
    /// `Err` says what the tunnel's proxies lack.
    pub proven: Result<(), String>,
    /// No proxy has been heard serving for too long.
    pub lost: bool,
    /// A proxy serves now.
    pub is_served: bool,
    /// The proxies lack only an uplink. The edge pod has none either, and so would do no better.
    pub awaits_uplink: bool,
    /// A proxy was once connected, and may be yet.
    pub was_connected: bool,
    /// The ids of the proxies' connectors.
    pub connectors: Vec<String>,
    pub obstacle: Option<Obstacle>,
    pub local_connector: LocalConnector,
}

/// Why a tunnel that is wanted in proxies stays in the edge pod, or returns to it.
#[derive(Clone, Copy, PartialEq)]
pub enum Obstacle {
    /// The tunnel has rules that work only on the node.
    NeedsNode,
    /// Every node that its proxies fit is cordoned, dead or without the image.
    NoNode,
}

/// The state of this pod's own cloudflared for a tunnel.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LocalConnector {
    Absent,
    /// It is connecting, or draining.
    Unconnected,
    Connected,
}

/// Reads a tunnel's entry in the supervisor's `States`.
impl From<Option<bool>> for LocalConnector {
    fn from(connected: Option<bool>) -> Self {
        match connected {
            None => Self::Absent,
            Some(false) => Self::Unconnected,
            Some(true) => Self::Connected,
        }
    }
}

/// How the pod network stands against what a hand-off needs.
#[derive(Clone, Copy)]
enum Network {
    /// No normal pod is reporting.
    Unheard,
    /// It works, but has not yet done so for as long as is `needed`.
    Settling {
        needed: Duration,
    },
    Settled {
        needed: Duration,
    },
}

pub fn next(old: &Handoff, observed: &Observation) -> Handoff {
    let mut new = Handoff {
        tunnels: Vec::new(),
        waiting_for: String::new(),
        ..old.clone()
    };
    if observed.now - old.fell_back_at > FORGIVEN_AFTER {
        new.fall_backs = 0;
        new.fell_back_at = 0;
    }

    let network = judge_network(&new, observed);
    for tunnel in &observed.tunnels {
        let stage = next_stage(old.stage(&tunnel.key), tunnel, network, observed);
        if new.waiting_for.is_empty()
            && let Some(awaited) = waiting_for(stage, tunnel, network)
        {
            new.waiting_for = awaited;
        }
        if let Some(stage) = stage {
            new.tunnels.push(placement(old, tunnel, stage));
        }
    }

    new.phase = phase(old.phase, &new, observed);
    if new.phase == Phase::FallingBack && old.phase != Phase::FallingBack {
        new.fall_backs = new.fall_backs.saturating_add(1);
        new.fell_back_at = observed.now;
    }
    new
}

/// Each recent fall-back doubles the time that is needed, and only time since the last one counts.
fn judge_network(handoff: &Handoff, observed: &Observation) -> Network {
    let Some(healthy_for) = observed.network_healthy_for else {
        return Network::Unheard;
    };
    let doublings = handoff.fall_backs.clamp(0, MAX_DOUBLINGS) as u32;
    let needed = observed.settle * 2_u32.pow(doublings);
    let since_fall_back = Duration::from_secs((observed.now - handoff.fell_back_at).max(0) as u64);
    if healthy_for.min(since_fall_back) >= needed {
        Network::Settled { needed }
    } else {
        Network::Settling { needed }
    }
}

fn next_stage(
    current: Option<Stage>,
    tunnel: &TunnelObservation,
    network: Network,
    observed: &Observation,
) -> Option<Stage> {
    let belongs_in_proxies = tunnel.wanted && tunnel.obstacle.is_none();
    let is_settled = matches!(network, Network::Settled { .. });
    let edge_pod_serves = tunnel.local_connector == LocalConnector::Connected;
    let awaits_controller = observed.auto && !observed.controller_available;
    let is_lost = tunnel.lost && !tunnel.awaits_uplink;
    match current {
        None if belongs_in_proxies && is_settled => Some(Stage::Proving),
        None => None,
        Some(Stage::FallingBack) if tunnel.is_served && belongs_in_proxies => Some(Stage::Proving),
        Some(Stage::FallingBack) if tunnel.awaits_uplink => current,
        Some(Stage::Returning | Stage::FallingBack) if edge_pod_serves => None,
        Some(Stage::Returning | Stage::FallingBack) => current,
        Some(Stage::Proxy) if is_lost => Some(Stage::FallingBack),
        Some(Stage::Proving) if is_lost && tunnel.was_connected => Some(Stage::FallingBack),
        Some(Stage::Proving | Stage::Proxy) if !belongs_in_proxies => Some(Stage::Returning),
        Some(Stage::Proving) if tunnel.proven.is_ok() && !awaits_controller => Some(Stage::Proxy),
        Some(Stage::Proving | Stage::Proxy) => current,
    }
}

/// What keeps a tunnel in `stage`, in words that follow "waiting for".
fn waiting_for(
    stage: Option<Stage>,
    tunnel: &TunnelObservation,
    network: Network,
) -> Option<String> {
    let key = &tunnel.key;
    match stage {
        None if tunnel.wanted => Some(waiting_to_begin(tunnel, network)),
        None => None,
        Some(Stage::Proving) => match &tunnel.proven {
            Err(lack) => Some(format!("the proxies of {key} {lack}")),
            Ok(()) => Some("the controller's Deployment to be available".into()),
        },
        Some(Stage::Proxy) if tunnel.local_connector == LocalConnector::Absent => None,
        Some(Stage::Proxy) => Some(format!("the edge pod's requests on {key} to finish")),
        Some(Stage::Returning | Stage::FallingBack) => {
            Some(format!("the edge pod to connect to {key}"))
        }
    }
}

/// What keeps a tunnel that is wanted in proxies from getting any.
fn waiting_to_begin(tunnel: &TunnelObservation, network: Network) -> String {
    let key = &tunnel.key;
    match (tunnel.obstacle, network) {
        (Some(Obstacle::NoNode), _) => {
            format!("a node that is not cordoned, and that the proxies of {key} may run on")
        }
        (Some(Obstacle::NeedsNode), _) => format!(
            "{key} to have no rule that leads to the node's loopback or files; move those to \
             another tunnel"
        ),
        (None, Network::Unheard) => {
            "a normal pod to run, and to reach the API server and the edge pod".into()
        }
        (None, Network::Settling { needed } | Network::Settled { needed }) => {
            format!("the pod network to stay healthy for {} s", needed.as_secs())
        }
    }
}

/// A fall-back keeps the id of every connector that it has heard of, for Cloudflare to drop.
fn placement(old: &Handoff, tunnel: &TunnelObservation, stage: Stage) -> Placement {
    let mut connectors = BTreeSet::new();
    if stage == Stage::FallingBack {
        connectors.extend(&tunnel.connectors);
        for stored in &old.tunnels {
            if stored.key() == tunnel.key {
                connectors.extend(&stored.connectors);
            }
        }
    }
    Placement {
        namespace: tunnel.key.namespace.to_string(),
        name: tunnel.key.name.to_string(),
        stage,
        connectors: connectors.into_iter().cloned().collect(),
    }
}

fn phase(old: Phase, new: &Handoff, observed: &Observation) -> Phase {
    let any_in = |stage| new.tunnels.iter().any(|tunnel| tunnel.stage == stage);
    let any_waits_to_begin = observed
        .tunnels
        .iter()
        .any(|tunnel| tunnel.wanted && new.stage(&tunnel.key).is_none());
    let may_be_handed_off = observed.auto && any_in(Stage::Proxy);

    if any_in(Stage::FallingBack) {
        Phase::FallingBack
    } else if any_in(Stage::Returning) {
        Phase::Returning
    } else if may_be_handed_off && old == Phase::HandedOff {
        // A tunnel that is added later goes through its stages without moving the lead.
        Phase::HandedOff
    } else if any_in(Stage::Proving) {
        Phase::Proving
    } else if any_waits_to_begin && matches!(old, Phase::FallingBack | Phase::FallenBack) {
        Phase::FallenBack
    } else if any_waits_to_begin {
        Phase::WaitingForNetwork
    } else if !new.waiting_for.is_empty() {
        Phase::Draining
    } else if may_be_handed_off {
        Phase::HandedOff
    } else {
        Phase::Edge
    }
}

#[cfg(test)]
mod tests;
