//! The kinds that edgepod defines, what it reads of others, and the names it answers to.
//!
//! The CRDs are generated from these types, and their doc comments become the descriptions in the
//! schemas. A note for readers of the code is therefore a plain `//` comment.

#![allow(
    clippy::duplicated_attributes,
    reason = "printer columns of one type look like duplicates"
)]

pub mod access_policy;
pub mod cloudflared;
pub mod collection;
pub mod condition;
pub mod dns_record;
pub mod edge_pod;
pub mod endpoint_slice;
pub mod envoy_gateway;
pub mod gateway;
pub mod gateway_config;
pub mod lenient;
pub mod load_balancer;
pub mod names;
pub mod node;
pub mod parse;
pub mod route_policy;
pub mod traefik;
pub mod tunnel;
pub mod tunnel_binding;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSON, JSONSchemaProps,
};
use kube::CustomResourceExt;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Every CRD of the group, as the chart installs them.
pub fn crds() -> Vec<CustomResourceDefinition> {
    vec![
        with_optional_spec(cloudflared::Cloudflared::crd()),
        gateway_config::CloudflareGatewayConfig::crd(),
        with_optional_spec(tunnel::CloudflareTunnel::crd()),
        dns_record::DnsRecord::crd(),
        with_optional_spec(edge_pod::EdgePod::crd()),
        load_balancer::CloudflareLoadBalancer::crd(),
        tunnel_binding::crd(),
        access_policy::CloudflareAccessPolicy::crd(),
        route_policy::RoutePolicy::crd(),
    ]
}

/// Lets a manifest leave the spec out, for a kind that has no required field.
fn with_optional_spec(mut crd: CustomResourceDefinition) -> CustomResourceDefinition {
    for schema in schemas(&mut crd) {
        let fields = schema.properties.get_or_insert_default();
        if let Some(spec) = fields.get_mut("spec") {
            spec.default = Some(JSON(serde_json::json!({})));
        }
    }
    crd
}

/// The schema of each of a CRD's versions.
fn schemas(crd: &mut CustomResourceDefinition) -> impl Iterator<Item = &mut JSONSchemaProps> {
    let versions = crd.spec.versions.iter_mut();
    versions.filter_map(|version| version.schema.as_mut()?.open_api_v3_schema.as_mut())
}

/// An object in the same namespace.
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct LocalRef {
    pub name: String,
}

/// One key of a Secret or of a ConfigMap in the same namespace.
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("minProperties" = 1, "maxProperties" = 1))]
pub struct ValueFrom {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_key_ref: Option<KeyRef>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config_map_key_ref: Option<KeyRef>,
}

#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct KeyRef {
    pub name: String,
    pub key: String,
    /// Accepted for compatibility. A missing value is always reported.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub optional: Option<bool>,
}

/// Metadata for an object that is made from a template.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TemplateMetadata {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}

/// The schema of a field that Kubernetes validates later, in the object made from it.
fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}
