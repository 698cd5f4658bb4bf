//! The fields of the Gateway API that edgepod reads. Enumerations are strings, so that a value from a
//! newer release is reported on its object instead of breaking the watch.

use super::condition::Condition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use std::collections::BTreeMap;

pub const GROUP: &str = "gateway.networking.k8s.io";

/// Declares a struct whose absent fields take their defaults.
macro_rules! shape {
    ($($(#[$attribute:meta])* $name:ident { $($(#[$on_field:meta])* $field:ident: $type:ty),* $(,)? })*) => {$(
        #[skip_serializing_none]
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        $(#[$attribute])*
        #[serde(rename_all = "camelCase", default)]
        pub struct $name { $($(#[$on_field])* pub $field: $type),* }
    )*};
}

shape! {
    #[derive(CustomResource)]
    #[kube(group = "gateway.networking.k8s.io", version = "v1", kind = "GatewayClass", plural = "gatewayclasses")]
    #[kube(status = "GatewayClassStatus", schema = "disabled")]
    GatewayClassSpec { controller_name: String, parameters_ref: Option<ParametersRef> }
    ParametersRef { group: String, kind: String, name: String, namespace: Option<String> }
    GatewayClassStatus { conditions: Vec<Condition>, supported_features: Vec<serde_json::Value> }

    #[derive(CustomResource)]
    #[kube(group = "gateway.networking.k8s.io", version = "v1", kind = "Gateway", namespaced)]
    #[kube(status = "GatewayStatus", schema = "disabled")]
    GatewaySpec {
        gateway_class_name: String,
        listeners: Vec<Listener>,
        addresses: Vec<Address>,
        infrastructure: Infrastructure,
        allowed_listeners: Option<Allowed>,
        tls: GatewayTls,
    }
    Infrastructure {
        labels: BTreeMap<String, String>,
        annotations: BTreeMap<String, String>,
        parameters_ref: Option<ParametersRef>,
    }
    Listener {
        name: String,
        hostname: Option<String>,
        port: i32,
        protocol: String,
        tls: ListenerTls,
        allowed_routes: Allowed,
        filters: ListenerFilters,
    }
    ListenerTls { mode: Option<String>, certificate_refs: Vec<ObjectRef> }
    ListenerFilters { requests: Vec<Filter> }
    Allowed { namespaces: Namespaces, kinds: Vec<GroupKind> }
    Namespaces { from: Option<String>, selector: Option<LabelSelector> }
    GroupKind { group: Option<String>, kind: String }
    ObjectRef { group: String, kind: Option<String>, namespace: Option<String>, name: String }
    GatewayTls { backend: BackendTls, frontend: FrontendTls }
    BackendTls { client_certificate_ref: Option<ObjectRef> }
    FrontendTls { default: PortTls, per_port: Vec<PerPort> }
    PerPort { port: i32, tls: PortTls }
    PortTls { validation: Option<ClientValidation> }
    ClientValidation { ca_certificate_refs: Vec<ObjectRef>, mode: Option<String> }
    Address { r#type: Option<String>, value: String, routability: Option<String> }
    GatewayStatus {
        addresses: Vec<Address>,
        conditions: Vec<Condition>,
        listeners: Vec<ListenerStatus>,
        attached_listener_sets: Option<i32>,
    }
    ListenerStatus { name: String, supported_kinds: Vec<GroupKind>, attached_routes: i32, conditions: Vec<Condition> }

    #[derive(CustomResource)]
    #[kube(group = "gateway.networking.k8s.io", version = "v1", kind = "ListenerSet", namespaced)]
    #[kube(status = "ListenerSetStatus", schema = "disabled")]
    ListenerSetSpec { parent_ref: ParentRef, listeners: Vec<Listener> }
    ListenerSetStatus { conditions: Vec<Condition>, listeners: Vec<ListenerStatus> }

    /// The fields of all five kinds of route.
    RouteSpec { parent_refs: Vec<ParentRef>, hostnames: Vec<String>, rules: Vec<RouteRule> }
    ParentRef {
        group: Option<String>,
        kind: Option<String>,
        namespace: Option<String>,
        name: String,
        section_name: Option<String>,
        port: Option<i32>,
    }
    RouteRule {
        matches: Vec<Match>,
        filters: Vec<Filter>,
        backend_refs: Vec<BackendRef>,
        timeouts: Timeouts,
        retry: Option<Retry>,
        session_persistence: Option<serde_json::Value>,
    }
    Match { path: Option<PathMatch>, headers: Vec<NamedMatch>, query_params: Vec<NamedMatch>, method: Option<Method> }
    PathMatch { r#type: Option<String>, value: Option<String> }
    NamedMatch { r#type: Option<String>, name: String, value: String }
    GrpcMethod { r#type: Option<String>, service: String, method: String }
    Timeouts { request: Option<String>, backend_request: Option<String> }
    Retry { attempts: Option<i64>, backoff: Option<String>, codes: Vec<u32> }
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
        request_redirect: Option<Box<Redirect>>,
        url_rewrite: Option<Box<Rewrite>>,
        request_mirror: Option<Box<Mirror>>,
        cors: Option<Box<Cors>>,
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
    Mirror { backend_ref: BackendRef, percent: Option<u32>, fraction: Option<Fraction> }
    Fraction { numerator: u32, denominator: Option<u32> }
    Cors {
        allow_origins: Vec<String>,
        allow_credentials: bool,
        allow_methods: Vec<String>,
        allow_headers: Vec<String>,
        expose_headers: Vec<String>,
        max_age: Option<i32>,
    }
    RouteStatus { parents: Vec<ParentStatus> }
    ParentStatus { parent_ref: ParentRef, controller_name: String, conditions: Vec<Condition> }

    #[derive(CustomResource)]
    #[kube(group = "gateway.networking.k8s.io", version = "v1", kind = "BackendTLSPolicy", root = "BackendTlsPolicy")]
    #[kube(plural = "backendtlspolicies", namespaced, status = "PolicyStatus", schema = "disabled")]
    BackendTlsPolicySpec { target_refs: Vec<PolicyTarget>, validation: BackendValidation }
    PolicyTarget { group: String, kind: String, name: String, section_name: Option<String> }
    SubjectAltName { r#type: String, hostname: Option<String>, uri: Option<String> }
    BackendValidation {
        hostname: String,
        ca_certificate_refs: Vec<ObjectRef>,
        #[serde(rename = "wellKnownCACertificates")]
        well_known: Option<String>,
        subject_alt_names: Vec<SubjectAltName>,
    }
    PolicyStatus { ancestors: Vec<AncestorStatus> }
    AncestorStatus { ancestor_ref: ParentRef, controller_name: String, conditions: Vec<Condition> }

    // v1beta1 is the one version that every release of the CRDs serves.
    #[derive(CustomResource)]
    #[kube(group = "gateway.networking.k8s.io", version = "v1beta1", kind = "ReferenceGrant", namespaced)]
    #[kube(schema = "disabled")]
    ReferenceGrantSpec { from: Vec<GrantFrom>, to: Vec<GrantTo> }
    GrantFrom { group: String, kind: String, namespace: String }
    GrantTo { group: String, kind: String, name: Option<String> }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Method {
    Http(String),
    Grpc(GrpcMethod),
}

macro_rules! routes {
    ($($spec:ident $kind:literal $root:literal)*) => {shape! {$(
        #[derive(CustomResource)]
        #[kube(group = "gateway.networking.k8s.io", version = "v1", kind = $kind, root = $root, namespaced)]
        #[kube(status = "RouteStatus", schema = "disabled")]
        #[serde(transparent)]
        $spec { route: RouteSpec }
    )*}};
}

routes! {
    HttpRouteSpec "HTTPRoute" "HttpRoute"
    GrpcRouteSpec "GRPCRoute" "GrpcRoute"
    TlsRouteSpec "TLSRoute" "TlsRoute"
    TcpRouteSpec "TCPRoute" "TcpRoute"
    UdpRouteSpec "UDPRoute" "UdpRoute"
}
