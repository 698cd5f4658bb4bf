//! CloudflareTunnel: a tunnel at Cloudflare, with its rules, private routes and DNS records.

use super::{TemplateMetadata, ValueFrom, cloudflared::CloudflaredSpec, condition::Condition};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use std::collections::BTreeMap;

/// A tunnel at Cloudflare, with its rules, private network routes and DNS records.
#[skip_serializing_none]
#[derive(CustomResource, KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "cloudflare.unmango.dev",
    version = "v1alpha1",
    kind = "CloudflareTunnel",
    namespaced,
    derive = "PartialEq"
)]
#[kube(
    status = "TunnelStatus",
    shortname = "cft",
    category = "cloudflare",
    doc = "A tunnel at Cloudflare."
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
#[kube(printcolumn(name = "Id", type_ = "string", json_path = ".status.id"))]
#[kube(printcolumn(
    name = "Connections",
    type_ = "integer",
    json_path = ".status.connections"
))]
#[kube(printcolumn(
    name = "Records",
    type_ = "integer",
    json_path = ".status.dnsRecordsReady"
))]
#[kube(printcolumn(
    name = "Age",
    type_ = "date",
    json_path = ".metadata.creationTimestamp"
))]
#[x_kube(validation = Rule::new(
    "has(self.tunnelId) == has(oldSelf.tunnelId) && (!has(self.tunnelId) || self.tunnelId == oldSelf.tunnelId)"
).message("tunnelId cannot be added, changed or removed: make a new CloudflareTunnel"))]
#[serde(rename_all = "camelCase")]
pub struct TunnelSpec {
    /// The account. By default it is found from the token.
    #[schemars(length(max = 32))]
    pub account_id: Option<String>,
    /// The name at Cloudflare. By default, this object's.
    #[schemars(length(max = 253))]
    pub name: Option<String>,
    /// Adopts the tunnel with this id instead of making one. An adopted tunnel is never deleted.
    #[schemars(
        length(max = 36),
        regex(pattern = "^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$")
    )]
    pub tunnel_id: Option<String>,
    /// `Retain` leaves the tunnel, its routes and its DNS records at Cloudflare when this object is deleted.
    pub deletion_policy: Option<DeletionPolicy>,
    /// Where connectors read the rules: `local` (the default), a file, or `cloudflare`.
    pub config_source: Option<ConfigSource>,
    /// The tunnel's secret: base64 of 32 bytes or more. By default, a random one.
    pub tunnel_secret: Option<TunnelSecret>,
    /// The Cloudflared that runs this tunnel.
    pub cloudflared: Option<TunnelCloudflared>,
    /// Hand-written rules. They come before generated ones.
    pub config: Option<TunnelConfig>,
    /// Gives each hostname of the tunnel a DnsRecord.
    pub dns: Option<TunnelDns>,
    /// Private network routes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub routes: Vec<NetworkRoute>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum DeletionPolicy {
    Delete,
    Retain,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ConfigSource {
    Local,
    Cloudflare,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(!deny_unknown_fields, extend("minProperties" = 1, "maxProperties" = 1))]
pub struct TunnelSecret {
    pub value: Option<String>,
    pub value_from: Option<ValueFrom>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(!deny_unknown_fields)]
pub struct TunnelCloudflared {
    /// Cloudflareds with these labels, and no tunnel of their own, run this tunnel.
    pub selector: Option<LabelSelector>,
    /// The Cloudflared to make when the selector finds none.
    pub template: Option<CloudflaredTemplate>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CloudflaredTemplate {
    pub metadata: TemplateMetadata,
    pub spec: CloudflaredSpec,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TunnelConfig {
    /// The first rule that matches wins. A final 404 is added unless the last rule matches everything.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ingress: Vec<IngressRule>,
    /// Defaults for every rule.
    pub origin_request: Option<OriginRequest>,
    /// Gives each Gateway of this tunnel a Service, and routes its address privately to WARP clients.
    pub warp_routing: Option<WarpRouting>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WarpRouting {
    pub enable: Option<bool>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct IngressRule {
    pub hostname: Option<String>,
    /// A URL without a path, `unix:PATH`, `http_status:CODE`, `hello_world` or `bastion`.
    pub service: String,
    /// An unanchored regular expression.
    pub path: Option<String>,
    pub origin_request: Option<OriginRequest>,
    /// Overrides the tunnel's `dns`, field by field.
    pub dns: Option<TunnelDns>,
}

/// How cloudflared dials a service. Times are in seconds.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OriginRequest {
    pub access: Option<OriginAccess>,
    pub ca_pool: Option<String>,
    pub http_host_header: Option<String>,
    pub origin_server_name: Option<String>,
    #[serde(rename = "matchSNItoHost")]
    pub match_sni_to_host: Option<bool>,
    #[schemars(regex(pattern = "^(socks)?$"))]
    pub proxy_type: Option<String>,
    #[schemars(range(min = 0))]
    pub connect_timeout: Option<i32>,
    #[schemars(range(min = 0))]
    pub tls_timeout: Option<i32>,
    #[schemars(range(min = 0))]
    pub tcp_keep_alive: Option<i32>,
    #[schemars(range(min = 0))]
    pub keep_alive_timeout: Option<i32>,
    #[schemars(range(min = 0))]
    pub keep_alive_connections: Option<i32>,
    pub disable_chunked_encoding: Option<bool>,
    /// An older spelling of `disableChunkedEncoding`.
    pub diable_chunked_encoding: Option<bool>,
    pub http2_origin: Option<bool>,
    pub no_happy_eyeballs: Option<bool>,
    pub no_tls_verify: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct OriginAccess {
    pub aud_tag: Vec<String>,
    pub team_name: String,
    pub required: bool,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TunnelDns {
    /// The zone of the records.
    #[schemars(length(max = 32))]
    pub zone_id: Option<String>,
    /// Without `zoneId`: finds each hostname's zone among those that the token sees.
    pub discover_zones: Option<bool>,
    /// True by default. A tunnel is reached only through a proxied record.
    pub proxied: Option<bool>,
    pub ttl: Option<i32>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NetworkRoute {
    /// An address range such as `10.0.0.0/24`.
    pub network: String,
    pub comment: Option<String>,
    /// By default, the account's default virtual network.
    pub virtual_network_id: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TunnelStatus {
    pub observed_generation: Option<i64>,
    #[serde(flatten)]
    pub memory: TunnelMemory,
    #[serde(flatten)]
    pub seen: TunnelSeen,
    /// The loopback ports on which cloudflared finds Envoy.
    pub origin_ports: Option<BTreeMap<String, i32>>,
    /// Where each hostname must be led in Cloudflare's dashboard, and is not yet.
    pub rules_to_enter: Option<BTreeMap<String, String>>,
    pub dns_records: Option<i32>,
    pub dns_records_ready: Option<i32>,
    #[serde(default)]
    pub conditions: Vec<Condition>,
}

// What must outlive a crash. Each field is stored before the call that depends on it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TunnelMemory {
    pub id: Option<String>,
    pub account_tag: Option<String>,
    /// The name under which a tunnel may have been made whose id is not yet known.
    pub pending_name: Option<String>,
    /// The tunnel was there first, and is never deleted.
    pub adopted: Option<bool>,
    /// A digest of the token by which the tunnel came, if it can so run without Cloudflare's API.
    pub given_token: Option<String>,
    /// Digests of the rules that edgepod wrote, which tell them from someone else's.
    pub written_rules: Option<Vec<String>>,
    /// None of those rules was hand-written.
    pub only_generated_rules: Option<bool>,
    /// The tunnel may have private network routes that edgepod made.
    pub has_routes: Option<bool>,
    pub rotation: Option<Rotation>,
}

/// A change of the tunnel's secret, after which some connectors are still to be evicted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rotation {
    /// When a connector was first seen with the new secret, in seconds since 1970.
    pub replaced_at: Option<i64>,
    /// The ids of those that connected with the old secret.
    pub old_connectors: Vec<String>,
}

// What Cloudflare last said.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TunnelSeen {
    pub name: Option<String>,
    pub created_at: Option<String>,
    pub conns_active_at: Option<String>,
    pub conns_inactive_at: Option<String>,
    /// Connectors that are connected.
    pub instances: Option<i32>,
    /// Their connections to the edge.
    pub connections: Option<i32>,
    pub remote_config: Option<bool>,
    /// `inactive`, `healthy`, `degraded` or `down`.
    pub status: Option<String>,
    pub r#type: Option<String>,
}

impl TunnelSpec {
    /// Whether the tunnel's Gateways are routed privately to WARP clients.
    pub fn routes_warp(&self) -> bool {
        let config = self.config.as_ref();
        let routing = config.and_then(|config| config.warp_routing.as_ref());
        routing.is_some_and(|routing| routing.enable == Some(true))
    }
}

impl CloudflareTunnel {
    /// The tunnel's id at Cloudflare, once it is known.
    pub fn id(&self) -> Option<&str> {
        self.status.as_ref()?.memory.id.as_deref()
    }

    /// Whether the tunnel came by its token.
    pub fn is_given(&self) -> bool {
        let status = self.status.as_ref();
        status.is_some_and(|status| status.memory.is_given())
    }

    /// Whether the tunnel and its records stay at Cloudflare when this object is deleted.
    pub fn outlives_object(&self) -> bool {
        self.retains() || self.is_given()
    }

    /// Whether the spec asks to keep the tunnel when this object is deleted.
    pub fn retains(&self) -> bool {
        self.spec.deletion_policy == Some(DeletionPolicy::Retain)
    }
}

impl TunnelSeen {
    /// The connections or, where Cloudflare's API has not counted those, the connectors.
    pub fn live(&self) -> i32 {
        self.connections.or(self.instances).unwrap_or(0)
    }
}

impl TunnelMemory {
    pub fn is_given(&self) -> bool {
        self.given_token.is_some()
    }

    /// Whether there can be anything at Cloudflare to clean up.
    pub fn may_exist(&self) -> bool {
        self.id.is_some() || self.pending_name.is_some()
    }
}
