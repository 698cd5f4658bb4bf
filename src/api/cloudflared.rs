//! Cloudflared: connectors in pods of their own, outside the edge pod.

use super::{LocalRef, ValueFrom, condition::Condition};
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

/// cloudflared in pods of its own.
#[skip_serializing_none]
#[derive(CustomResource, JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[kube(derive = "PartialEq")]
#[kube(
    group = "cloudflare.unmango.dev",
    version = "v1alpha1",
    kind = "Cloudflared",
    plural = "cloudflareds"
)]
#[kube(
    namespaced,
    status = "CloudflaredStatus",
    category = "cloudflare",
    doc = "cloudflared in pods of its own."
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
#[kube(printcolumn(name = "Kind", type_ = "string", json_path = ".status.kind"))]
#[kube(printcolumn(name = "Tunnel", type_ = "string", json_path = ".status.tunnelId"))]
#[kube(printcolumn(
    name = "Age",
    type_ = "date",
    json_path = ".metadata.creationTimestamp"
))]
#[serde(rename_all = "camelCase")]
pub struct CloudflaredSpec {
    /// `DaemonSet` (the default) or `Deployment`.
    pub kind: Option<WorkloadKind>,
    /// For a Deployment.
    #[schemars(range(min = 0))]
    pub replicas: Option<i32>,
    /// The tag of Cloudflare's image. By default, the one that edgepod is tested with.
    pub version: Option<String>,
    /// A pod template. Its container named `cloudflared` is laid over edgepod's.
    #[serde(default)]
    #[schemars(schema_with = "super::any_object")]
    pub template: Option<serde_json::Value>,
    /// The tunnel to run. With none, cloudflared runs its hello-world.
    pub config: Option<CloudflaredConfig>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum WorkloadKind {
    #[default]
    DaemonSet,
    Deployment,
}

#[skip_serializing_none]
#[derive(KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[x_kube(validation = Rule::new("!(has(self.tunnelRef) && has(self.tunnelId))").message("set tunnelRef or tunnelId, not both"))]
#[serde(rename_all = "camelCase")]
pub struct CloudflaredConfig {
    /// A CloudflareTunnel in this namespace.
    pub tunnel_ref: Option<LocalRef>,
    /// A tunnel that no CloudflareTunnel describes. Its token is read from Cloudflare.
    #[schemars(
        length(max = 36),
        regex(pattern = "^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$")
    )]
    pub tunnel_id: Option<String>,
    /// The account of `tunnelId`. By default it is found from the token.
    #[schemars(length(max = 32))]
    pub account_id: Option<String>,
    /// A whole cloudflared configuration file.
    pub value_from: Option<ValueFrom>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CloudflaredStatus {
    pub observed_generation: Option<i64>,
    pub kind: Option<String>,
    pub tunnel_id: Option<String>,
    pub ready_pods: Option<i32>,
    #[serde(default)]
    pub conditions: Vec<Condition>,
}
