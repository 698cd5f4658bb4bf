//! The little that is read of Nodes and of edgepod's own Pods. Whole, they are large.

use k8s_openapi::api::core::v1 as core;
use kube::{Resource, api::ObjectMeta};
use serde::{Deserialize, Serialize};
use std::net::IpAddr;

const NOT_READY: &str = "node.kubernetes.io/not-ready";
const UNREACHABLE: &str = "node.kubernetes.io/unreachable";

#[derive(Resource, Clone, Debug, Default, Serialize, Deserialize)]
#[resource(inherit = core::Node)]
#[serde(default)]
pub struct Node {
    pub metadata: ObjectMeta,
    pub spec: NodeSpec,
    pub status: NodeStatus,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeSpec {
    pub unschedulable: bool,
    pub taints: Vec<core::Taint>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeStatus {
    pub addresses: Vec<core::NodeAddress>,
    pub images: Vec<core::ContainerImage>,
}

impl Node {
    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    /// Whether the kubelet has gone silent. A node that only lacks a CNI is NotReady too, so that
    /// condition cannot tell.
    pub fn is_unreachable(&self) -> bool {
        self.has_taint(UNREACHABLE)
    }

    /// Whether the kubelet is alive and says that the node is not ready, as it does until there is
    /// a CNI.
    pub fn says_not_ready(&self) -> bool {
        self.has_taint(NOT_READY) && !self.is_unreachable()
    }

    fn has_taint(&self, key: &str) -> bool {
        self.spec.taints.iter().any(|taint| taint.key == key)
    }

    /// The node's internal addresses, and then its external ones.
    pub fn ips(&self) -> Vec<IpAddr> {
        let mut ips = Vec::new();
        for wanted in ["InternalIP", "ExternalIP"] {
            for address in &self.status.addresses {
                if address.type_ == wanted
                    && let Ok(ip) = address.address.parse()
                {
                    ips.push(ip);
                }
            }
        }
        ips
    }
}

#[derive(Resource, Clone, Debug, Default, Serialize, Deserialize)]
#[resource(inherit = core::Pod)]
#[serde(default)]
pub struct Pod {
    pub metadata: ObjectMeta,
    pub spec: PodSpec,
    pub status: PodStatus,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    /// Empty until the pod is scheduled.
    pub node_name: String,
    pub service_account_name: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    pub conditions: Vec<core::PodCondition>,
    pub container_statuses: Vec<core::ContainerStatus>,
}

impl Pod {
    pub fn is_running(&self) -> bool {
        let containers = self.status.container_statuses.iter();
        let mut states = containers.filter_map(|container| container.state.as_ref());
        states.any(|state| state.running.is_some())
    }

    pub fn is_ready(&self) -> bool {
        self.status
            .conditions
            .iter()
            .any(|condition| condition.type_ == "Ready" && condition.status == "True")
    }
}
