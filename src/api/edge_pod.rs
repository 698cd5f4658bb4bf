//! EdgePod, the one object that holds the state of an install as a whole.

use super::condition::Condition;
use crate::model::{Key, Source, child::Child};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The reason of Ready in an install that has a tunnel token and no API token.
pub const TUNNEL_TOKEN_ONLY: &str = "TunnelTokenOnly";

// The types of its conditions, beside Ready.
pub const DELETIONS_HELD: &str = "DeletionsHeld";
pub const CONTROL_READY: &str = "ControlReady";
pub const LAN_READY: &str = "LanReady";
pub const MESH_READY: &str = "MeshReady";

const MAX_REJECTION_MESSAGE: usize = 1024;

/// edgepod makes this object and reports on it.
#[derive(CustomResource, JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "cloudflare.unmango.dev",
    version = "v1alpha1",
    kind = "EdgePod",
    namespaced
)]
#[kube(
    status = "EdgePodStatus",
    doc = "The state of an edgepod install as a whole."
)]
#[kube(printcolumn(
    name = "Ready",
    type_ = "string",
    json_path = ".status.conditions[?(@.type=='Ready')].status"
))]
#[kube(printcolumn(
    name = "Reason",
    type_ = "string",
    json_path = ".status.conditions[?(@.type=='Ready')].reason"
))]
#[kube(printcolumn(name = "Owner", type_ = "string", json_path = ".status.ownerId"))]
#[kube(printcolumn(name = "Phase", type_ = "string", json_path = ".status.handoff.phase"))]
#[kube(printcolumn(
    name = "Waiting for",
    type_ = "string",
    json_path = ".status.handoff.waitingFor"
))]
#[kube(printcolumn(
    name = "Age",
    type_ = "date",
    json_path = ".metadata.creationTimestamp"
))]
pub struct EdgePodSpec {
    /// Overrides the install's hand-off policy. `edgepod handoff` sets it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub handoff: Option<Policy>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[value(rename_all = "PascalCase")]
pub enum Policy {
    Never,
    Auto,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EdgePodStatus {
    pub observed_generation: Option<i64>,
    /// The id in the marks on this install's objects at Cloudflare.
    pub owner_id: Option<String>,
    /// Zones that may hold this install's records. A zone is listed before the first write to it.
    #[serde(default)]
    pub zones: Vec<String>,
    pub handoff: Option<Handoff>,
    /// The node that the rescue path's SSH leads to.
    pub ssh_node: Option<String>,
    /// The settings that bear on routing, as JSON, so that `edgepod status` sees what the controller sees.
    pub settings: Option<String>,
    /// The first objects that Envoy has refused, which only a running Envoy can tell.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rejected: Vec<Rejection>,
    /// Envoy and each cloudflared, in the pod that leads and in the proxies. Those in trouble come first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<Child>,
    #[serde(default)]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Rejection {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub message: String,
}

impl Rejection {
    pub fn new(Source { kind, key }: &Source, message: &str) -> Self {
        Self {
            kind: kind.name().into(),
            namespace: key.namespace.to_string(),
            name: key.name.to_string(),
            message: message[..message.floor_char_boundary(MAX_REJECTION_MESSAGE)].into(),
        }
    }

    /// The object that was refused, or `None` if its kind is of a later release.
    pub fn source(&self) -> Option<Source> {
        let kind = self.kind.parse().ok()?;
        Some(Key::new(&self.namespace, &self.name).of(kind))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Handoff {
    /// The generation whose `spec.handoff` this follows.
    pub observed_generation: i64,
    pub phase: Phase,
    pub waiting_for: String,
    /// The tunnels that have proxies. The edge pod alone serves the others.
    pub tunnels: Vec<Placement>,
    /// Recent fall-backs. Each doubles the time for which the network must be healthy.
    pub fall_backs: i32,
    /// When the last one began, in Unix seconds.
    pub fell_back_at: i64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    #[default]
    Edge,
    WaitingForNetwork,
    Proving,
    Draining,
    HandedOff,
    Returning,
    FallingBack,
    FallenBack,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Placement {
    pub namespace: String,
    pub name: String,
    pub stage: Stage,
    /// In a fall-back, the connectors that Cloudflare is to drop.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub connectors: Vec<String>,
}

/// The edge pod serves a tunnel in every stage but `Proxy`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Stage {
    Proving,
    Proxy,
    Returning,
    FallingBack,
}

impl Placement {
    pub fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }
}

impl Handoff {
    /// How far a tunnel has been handed off, or `None` if it has no proxies.
    pub fn stage(&self, tunnel: &Key) -> Option<Stage> {
        let placement = self.tunnels.iter().find(|placement| {
            placement.namespace == *tunnel.namespace && placement.name == *tunnel.name
        })?;
        Some(placement.stage)
    }
}
