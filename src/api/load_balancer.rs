//! CloudflareLoadBalancer: this cluster's part in a hostname that several clusters serve.

use super::condition::Condition;
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use std::collections::BTreeMap;

/// The greatest weight of a cluster or a tunnel, and a tunnel's default.
pub const FULL_WEIGHT: u8 = 100;

/// This cluster's part in a load balancer at Cloudflare. `steering` and `sessionAffinity` are shared by all clusters.
#[skip_serializing_none]
#[derive(CustomResource, KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "cloudflare.unmango.dev",
    version = "v1alpha1",
    kind = "CloudflareLoadBalancer",
    namespaced,
    derive = "PartialEq"
)]
#[kube(status = "BalancerStatus", shortname = "cflb", category = "cloudflare")]
#[kube(doc = "One hostname, served by the tunnels of several clusters.")]
#[kube(printcolumn(name = "Hostname", type_ = "string", json_path = ".spec.hostname"))]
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
#[kube(printcolumn(name = "Healthy", type_ = "string", json_path = ".status.healthyPools"))]
#[kube(printcolumn(
    name = "Age",
    type_ = "date",
    json_path = ".metadata.creationTimestamp"
))]
#[x_kube(validation = Rule::new("self.hostname == oldSelf.hostname").message("hostname cannot be changed: make a new CloudflareLoadBalancer"))]
#[serde(rename_all = "camelCase")]
pub struct BalancerSpec {
    /// An Ingress, a route or a Service must serve it.
    #[schemars(length(min = 1, max = 254))]
    pub hostname: String,
    /// By default, the tunnels that serve the hostname.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 20))]
    pub tunnels: Vec<WeightedTunnel>,
    /// This cluster's share. 0 drains it. By default the sum of its tunnels' weights, up to 100.
    #[schemars(range(max = 100))]
    pub weight: Option<u8>,
    pub monitor: Option<Monitor>,
    pub steering: Option<Steering>,
    pub session_affinity: Option<Affinity>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WeightedTunnel {
    /// That of a CloudflareTunnel. `default` is the default tunnel, unless this namespace has one of that name.
    pub name: String,
    pub namespace: Option<String>,
    /// By default, 100.
    #[schemars(range(max = 100))]
    pub weight: Option<u8>,
}

/// How Cloudflare checks this cluster, by HTTPS through each tunnel.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Monitor {
    /// By default, `/`.
    #[schemars(regex(pattern = "^/[!-~]*$"), length(max = 1024))]
    pub path: Option<String>,
    /// By default, `GET`.
    #[schemars(regex(pattern = "^(GET|HEAD)$"))]
    pub method: Option<String>,
    /// A status such as `401`, or a class. By default `2xx`, after following redirects.
    #[schemars(regex(pattern = "^[1-5](xx|[0-9]{2})$"))]
    pub expected_codes: Option<String>,
    #[schemars(length(max = 1024))]
    pub expected_body: Option<String>,
    /// By default, 60. The plan sets the least.
    #[schemars(range(min = 5, max = 3600))]
    pub interval_seconds: Option<u16>,
    /// By default, 5.
    #[schemars(range(min = 1, max = 10))]
    pub timeout_seconds: Option<u8>,
    /// By default, 2.
    #[schemars(range(max = 5))]
    pub retries: Option<u8>,
    /// Where the checks come from, such as ENAM. By default a new pool has WEU, and an existing one keeps what it has. The plan sets how many.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 14), inner(regex(pattern = "^[A-Z_]{2,11}$")))]
    pub regions: Vec<String>,
}

/// Clusters are named by their `clusterName`.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Steering {
    /// By default `Geo` with regions or countries, `Failover` with an order, and else `Weighted`.
    pub policy: Option<SteeringPolicy>,
    /// The failover order. Clusters that are not named come after, as they joined.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub order: Vec<String>,
    /// Clusters in failover order, for each of Cloudflare's regions, such as WEU or ENAM.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub regions: BTreeMap<String, Vec<String>>,
    /// The same for each country, such as DE. It goes before the region.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub countries: BTreeMap<String, Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum SteeringPolicy {
    Weighted,
    Failover,
    Geo,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Affinity {
    #[default]
    None,
    Cookie,
    IPCookie,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BalancerStatus {
    pub observed_generation: Option<i64>,
    #[serde(flatten)]
    pub memory: BalancerMemory,
    /// Every pool of the load balancer, in failover order.
    #[serde(default)]
    pub pools: Vec<PoolStatus>,
    /// Such as `2/3`.
    pub healthy_pools: Option<String>,
    #[serde(default)]
    pub conditions: Vec<Condition>,
}

// What must outlive a crash. Each field is stored before the call that depends on it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BalancerMemory {
    /// Where this cluster may have a pool and a monitor.
    pub account_id: Option<String>,
    pub zone_id: Option<String>,
    /// This cluster has been in the load balancer, so it may make it again.
    pub joined: Option<bool>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PoolStatus {
    pub name: String,
    /// Absent for a pool that a person added.
    pub cluster: Option<String>,
    pub enabled: bool,
    /// `Healthy`, `Unhealthy` or `Unknown`.
    pub health: String,
}
