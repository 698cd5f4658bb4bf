//! EdgePod.

use super::condition::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const DELETIONS_HELD: &str = "DeletionsHeld";

/// edgepod makes this object and reports on it. It has no settings.
#[derive(CustomResource, JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[kube(group = "cloudflare.unmango.dev", version = "v1alpha1", kind = "EdgePod", namespaced)]
#[kube(status = "EdgePodStatus", doc = "The state of an edgepod install as a whole.")]
#[kube(printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type=='Ready')].status"))]
#[kube(printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[?(@.type=='Ready')].reason"))]
#[kube(printcolumn(name = "Owner", type_ = "string", json_path = ".status.ownerId"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
pub struct EdgePodSpec {}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EdgePodStatus {
    pub observed_generation: Option<i64>,
    /// The id in the marks on this install's objects at Cloudflare.
    pub owner_id: Option<String>,
    /// Zones that may hold this install's records. A zone is listed before the first write to it.
    #[serde(default)]
    pub zones: Vec<String>,
    #[serde(default)]
    pub conditions: Vec<Condition>,
}
