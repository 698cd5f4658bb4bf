//! CloudflareAccessPolicy: who may reach the hostnames of an object, through Cloudflare Access.

use super::condition::Condition;
use crate::model::path_set::PathSet;
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use std::collections::BTreeMap;

/// Whole segments that Cloudflare and Envoy read alike: no wildcard, escape, parameter or `..`.
const PATH: &str = r"^(/\.*[-A-Za-z0-9_~@:+=,][-A-Za-z0-9_~@:+=,.]*)+/?$";

/// Puts the hostnames of its targets behind Cloudflare Access.
#[skip_serializing_none]
#[derive(CustomResource, KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[x_kube(validation = Rule::new("has(self.allow) != has(self.application)").message("give either allow, or an application that exists"))]
#[x_kube(validation = Rule::new("!has(self.application) || !(has(self.loginFrom) || has(self.sessionDuration))").message("set loginFrom and sessionDuration in the application itself"))]
#[kube(
    group = "cloudflare.unmango.dev",
    version = "v1alpha1",
    kind = "CloudflareAccessPolicy",
    namespaced,
    derive = "PartialEq"
)]
#[kube(
    plural = "cloudflareaccesspolicies",
    status = "AccessStatus",
    shortname = "cfap",
    category = "cloudflare"
)]
#[kube(doc = "Who may reach the hostnames of an Ingress, a route, a listener or a Service.")]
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
#[kube(printcolumn(
    name = "Age",
    type_ = "date",
    json_path = ".metadata.creationTimestamp"
))]
#[serde(rename_all = "camelCase")]
pub struct AccessSpec {
    /// Objects in this namespace.
    #[schemars(length(min = 1, max = 16))]
    pub target_refs: Vec<TargetRef>,
    /// Who is let in by the applications that edgepod makes.
    pub allow: Option<Allow>,
    /// An application that you have made. edgepod verifies its tokens, and needs no API token.
    pub application: Option<Application>,
    /// Where people may log in from. By default, anywhere.
    pub login_from: Option<LoginFrom>,
    /// Guards only these paths and those below them, such as `/admin`. By default, all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 20), inner(length(max = 200), regex(pattern = PATH)))]
    pub paths: Vec<String>,
    /// These paths and those below them need no login, such as `/api/webhooks`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 20), inner(length(max = 200), regex(pattern = PATH)))]
    pub bypass: Vec<String>,
    /// How long a login lasts, such as `30m`. By default `24h`.
    #[schemars(regex(pattern = "^([0-9]{1,4}[hms]){1,3}$"))]
    pub session_duration: Option<String>,
    /// Also serves the hostnames on the LAN path and at a Gateway's Service, where no one has to log in.
    pub allow_lan: Option<bool>,
}

impl AccessSpec {
    /// Whether it says who may come in, beside an application that decides that by itself. The API
    /// server refuses this, but a file may have it.
    pub fn is_contradictory(&self) -> bool {
        let shapes_login =
            self.allow.is_some() || self.login_from.is_some() || self.session_duration.is_some();
        self.application.is_some() && shapes_login
    }

    pub fn guarded_paths(&self) -> PathSet {
        PathSet::new(&self.paths, &self.bypass)
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TargetRef {
    /// Not needed: the kind decides.
    pub group: Option<String>,
    /// `CloudflareTunnel` is only for the rescue tunnel.
    #[schemars(extend("enum" = ["Ingress", "HTTPRoute", "GRPCRoute", "TLSRoute", "TCPRoute", "UDPRoute", "Gateway", "ListenerSet", "Service", "TunnelBinding", "CloudflareTunnel"]))]
    pub kind: String,
    pub name: String,
    /// One listener of a Gateway or a ListenerSet. By default, all.
    pub section_name: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Application {
    /// Such as `myteam.cloudflareaccess.com`.
    #[schemars(
        length(max = 100),
        regex(pattern = r"^[a-z0-9-]+\.cloudflareaccess\.com$")
    )]
    pub team_domain: String,
    /// The application's AUD tag.
    #[schemars(regex(pattern = "^[0-9a-f]{32,128}$"))]
    pub audience: String,
}

/// Whoever matches any entry is let in.
#[derive(KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[x_kube(validation = Rule::new("[self.?emails, self.?emailDomains, self.?groups, self.?serviceTokens, self.?addresses].exists(it, it.orValue([]).size() > 0)").message("list at least one email, domain, group, service token or address"))]
#[serde(rename_all = "camelCase")]
pub struct Allow {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 200), inner(regex(pattern = r"^[^@\s]+@[^@\s]+$")))]
    pub emails: Vec<String>,
    /// Such as `example.com`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 200), inner(regex(pattern = r"^[^@\s]+$")))]
    pub email_domains: Vec<String>,
    /// The ids of Access groups.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 200))]
    pub groups: Vec<String>,
    /// The ids of service tokens, which are not their client ids.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 50))]
    pub service_tokens: Vec<String>,
    /// Public addresses or ranges, such as `203.0.113.0/24`. Their visitors need not log in.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 200), inner(length(max = 64)))]
    pub addresses: Vec<String>,
}

/// A person must match one entry of either list. It does not bind service tokens or `allow.addresses`.
#[derive(KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[x_kube(validation = Rule::new("[self.?countries, self.?addresses].exists(it, it.orValue([]).size() > 0)").message("list at least one country or address"))]
pub struct LoginFrom {
    /// Codes of ISO 3166, such as `GB`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 250), inner(regex(pattern = "^[A-Za-z]{2}$")))]
    pub countries: Vec<String>,
    /// Public addresses or ranges, such as `203.0.113.0/24`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 200), inner(length(max = 64)))]
    pub addresses: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AccessStatus {
    pub observed_generation: Option<i64>,
    #[serde(flatten)]
    pub memory: AccessMemory,
    #[serde(default)]
    pub conditions: Vec<Condition>,
}

// Every pod verifies tokens by these fields, even while Cloudflare's API is away.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AccessMemory {
    /// Where this policy may have applications.
    pub account_id: Option<String>,
    pub team_domain: Option<String>,
    /// The team's public keys, as a JWKS.
    pub keys: Option<String>,
    /// The audience of each hostname's application.
    #[serde(default)]
    pub applications: BTreeMap<String, String>,
}

impl AccessMemory {
    pub fn has_audience(&self, audience: &str) -> bool {
        self.applications.values().any(|known| known == audience)
    }
}
