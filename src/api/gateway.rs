//! The fields of the Gateway API that edgepod reads. Enumerations are strings, so that a value from a
//! newer release is reported on its object instead of breaking the watch.

use super::condition::Condition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

pub const GROUP: &str = "gateway.networking.k8s.io";

/// Declares a struct whose absent fields take their defaults.
macro_rules! shape {
    ($($(#[$attribute:meta])* $name:ident { $($field:ident: $type:ty),* $(,)? })*) => {$(
        #[skip_serializing_none]
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        $(#[$attribute])*
        #[serde(rename_all = "camelCase", default)]
        pub struct $name { $(pub $field: $type),* }
    )*};
}

shape! {
    #[derive(CustomResource)]
    #[kube(group = "gateway.networking.k8s.io", version = "v1", kind = "GatewayClass", plural = "gatewayclasses")]
    #[kube(status = "GatewayClassStatus", schema = "disabled")]
    GatewayClassSpec { controller_name: String, parameters_ref: Option<ParametersRef> }
    ParametersRef { group: String, kind: String, name: String, namespace: Option<String> }
    GatewayClassStatus { conditions: Vec<Condition> }

    #[derive(CustomResource)]
    #[kube(group = "gateway.networking.k8s.io", version = "v1", kind = "Gateway", namespaced)]
    #[kube(status = "GatewayStatus", schema = "disabled")]
    GatewaySpec {
        gateway_class_name: String,
        listeners: Vec<Listener>,
        addresses: Vec<Address>,
        infrastructure: Option<Infrastructure>,
    }
    Infrastructure { parameters_ref: Option<ParametersRef> }
    Listener { name: String, hostname: Option<String>, port: i32, protocol: String, allowed_routes: AllowedRoutes }
    AllowedRoutes { namespaces: RouteNamespaces, kinds: Vec<GroupKind> }
    RouteNamespaces { from: Option<String>, selector: Option<LabelSelector> }
    GroupKind { group: Option<String>, kind: String }
    Address { r#type: Option<String>, value: String }
    GatewayStatus { addresses: Vec<Address>, conditions: Vec<Condition>, listeners: Vec<ListenerStatus> }
    ListenerStatus { name: String, supported_kinds: Vec<GroupKind>, attached_routes: i32, conditions: Vec<Condition> }

    #[derive(CustomResource)]
    #[kube(group = "gateway.networking.k8s.io", version = "v1", kind = "HTTPRoute", root = "HttpRoute", namespaced)]
    #[kube(status = "RouteStatus", schema = "disabled")]
    HttpRouteSpec { parent_refs: Vec<ParentRef>, hostnames: Vec<String>, rules: Vec<HttpRule> }
    ParentRef {
        group: Option<String>,
        kind: Option<String>,
        namespace: Option<String>,
        name: String,
        section_name: Option<String>,
        port: Option<i32>,
    }
    HttpRule { matches: Vec<HttpMatch>, filters: Vec<Filter>, backend_refs: Vec<BackendRef>, timeouts: Option<Timeouts> }
    HttpMatch { path: Option<PathMatch>, headers: Vec<NamedMatch>, query_params: Vec<NamedMatch>, method: Option<String> }
    PathMatch { r#type: Option<String>, value: Option<String> }
    NamedMatch { r#type: Option<String>, name: String, value: String }
    Timeouts { request: Option<String>, backend_request: Option<String> }
    BackendRef {
        group: Option<String>,
        kind: Option<String>,
        namespace: Option<String>,
        name: String,
        port: Option<i32>,
        weight: Option<i32>,
        filters: Vec<Filter>,
    }
    Filter {
        r#type: String,
        request_header_modifier: Option<HeaderModifier>,
        response_header_modifier: Option<HeaderModifier>,
        request_redirect: Option<Redirect>,
        url_rewrite: Option<Rewrite>,
    }
    HeaderModifier { set: Vec<Header>, add: Vec<Header>, remove: Vec<String> }
    Header { name: String, value: String }
    Redirect {
        scheme: Option<String>,
        hostname: Option<String>,
        path: Option<PathModifier>,
        port: Option<i32>,
        status_code: Option<i32>,
    }
    Rewrite { hostname: Option<String>, path: Option<PathModifier> }
    PathModifier { r#type: String, replace_full_path: Option<String>, replace_prefix_match: Option<String> }
    RouteStatus { parents: Vec<ParentStatus> }
    ParentStatus { parent_ref: ParentRef, controller_name: String, conditions: Vec<Condition> }

    // v1beta1 is the one version that every release of the CRDs serves.
    #[derive(CustomResource)]
    #[kube(group = "gateway.networking.k8s.io", version = "v1beta1", kind = "ReferenceGrant", namespaced)]
    #[kube(schema = "disabled")]
    ReferenceGrantSpec { from: Vec<GrantFrom>, to: Vec<GrantTo> }
    GrantFrom { group: String, kind: String, namespace: String }
    GrantTo { group: String, kind: String, name: Option<String> }
}
