//! Everything that a translation may know.
//!
//! ```text
//! Kubernetes ─▶ cluster/watch ─┐
//!                              ├─▶ fill.rs ─▶ Snapshot ─▶ translate
//! manifests ──▶ check, tests ──┘
//! ```
//!
//! To read another kind, add a line to `collections` below. It is then watched, and read from
//! manifests. The chart's role must allow the watch.

mod fill;
mod metadata;
mod store;
#[cfg(test)]
mod tests;

pub use metadata::Metadata;
pub use store::{Store, changed_keys, keys_in, objects_in};

use super::certificates::Readings;
use crate::api::access_policy::CloudflareAccessPolicy;
use crate::api::cloudflared::Cloudflared;
use crate::api::collection::{Collection, Need, Scope};
use crate::api::dns_record::DnsRecord;
use crate::api::edge_pod::{EdgePod, Handoff};
use crate::api::endpoint_slice::EndpointSlice;
use crate::api::gateway_config::CloudflareGatewayConfig;
use crate::api::load_balancer::CloudflareLoadBalancer;
use crate::api::node::{Node, Pod};
use crate::api::route_policy::RoutePolicy;
use crate::api::traefik::{Middleware, OldMiddleware};
use crate::api::tunnel::CloudflareTunnel;
use crate::api::tunnel_binding::TunnelBinding;
use crate::api::{envoy_gateway, gateway, names};
use crate::model::edge_news::{EdgeNews, NoUdp, Refusal, RulesInForce};
use crate::model::{Connector, Key, Kind, Source, Verdicts, dns::Zone};
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::core::v1::{Namespace, Secret, Service};
use k8s_openapi::api::networking::v1::{Ingress, IngressClass};
use k8s_openapi::api::rbac::v1::RoleBinding;
use kube::api::ObjectMeta;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::{Arc, LazyLock};
use store::{AnyStore, declare_snapshot};

/// What each ExternalName resolves to.
pub type Lookups = BTreeMap<String, Result<Vec<IpAddr>, String>>;

declare_snapshot! {
    // Each line reads `field: Type [Scope, Need]`, and declares `pub field: Store<Type>`.
    collections {
        namespaces: Namespace [Everywhere, Required],
        services: Service [Everywhere, Required],
        endpoint_slices: EndpointSlice [Everywhere, Required],
        ingress_classes: IngressClass [Everywhere, Required],
        ingresses: Ingress [Everywhere, Required],

        gateway_classes: gateway::GatewayClass [Everywhere, IfInstalled],
        gateways: gateway::Gateway [Everywhere, IfInstalled],
        http_routes: gateway::HttpRoute [Everywhere, IfInstalled],
        grpc_routes: gateway::GrpcRoute [Everywhere, IfInstalled],
        tls_routes: gateway::TlsRoute [Everywhere, IfInstalled],
        tcp_routes: gateway::TcpRoute [Everywhere, IfInstalled],
        udp_routes: gateway::UdpRoute [Everywhere, IfInstalled],
        listener_sets: gateway::ListenerSet [Everywhere, IfInstalled],
        backend_tls_policies: gateway::BackendTlsPolicy [Everywhere, IfInstalled],
        reference_grants: gateway::ReferenceGrant [Everywhere, IfInstalled],

        middlewares: Middleware [Everywhere, IfAvailable],
        old_middlewares: OldMiddleware [Everywhere, IfAvailable],

        security_policies: envoy_gateway::SecurityPolicy [Everywhere, IfInstalled],
        client_traffic_policies: envoy_gateway::ClientTrafficPolicy [Everywhere, IfInstalled],
        backend_traffic_policies: envoy_gateway::BackendTrafficPolicy [Everywhere, IfInstalled],
        envoy_extension_policies: envoy_gateway::EnvoyExtensionPolicy [Everywhere, IfInstalled],

        gateway_configs: CloudflareGatewayConfig [Everywhere, Required],
        tunnels: CloudflareTunnel [Everywhere, Required],
        cloudflareds: Cloudflared [Everywhere, Required],
        dns_records: DnsRecord [Everywhere, Required],
        tunnel_bindings: TunnelBinding [Everywhere, IfInstalled],
        load_balancers: CloudflareLoadBalancer [Everywhere, IfInstalled],
        access_policies: CloudflareAccessPolicy [Everywhere, IfInstalled],
        route_policies: RoutePolicy [Everywhere, IfInstalled],
        installs: EdgePod [OwnNamespace, Required],

        secrets: Secret [ManagedInOwnNamespace, Required],
        deployments: Deployment [Managed, Required],
        daemon_sets: DaemonSet [Managed, Required],
        role_bindings: RoleBinding [Managed, Required],
        /// The chart's Deployment.
        edge_deployments: Deployment [Install, Required],
        /// The pods of the chart's Deployment, and the spare's.
        edge_pods: Pod [EdgePods, IfPermitted],
        nodes: Node [Everywhere, IfPermitted],
    }

    other_fields {
        /// Objects whose newest version cannot be read, with their UIDs.
        pub unreadable: BTreeMap<Source, Option<String>>,
        pub gateway_api_installed: bool,
        /// The kinds that edgepod cannot do without, and whose CRDs have been deleted.
        pub lost_crds: BTreeSet<String>,
        /// The connectors of the last model, which know their tokens even if a Secret is lost.
        pub running: BTreeMap<String, Connector>,
        /// What the edge has told the connectors of each tunnel that came by its token.
        pub edge_news: BTreeMap<String, EdgeNews>,
        pub lookups: Arc<Lookups>,
        /// The certificates that the last translation asked for.
        pub readings: Arc<Readings>,
        /// Gateways' Services that the API server would not take, and why.
        pub refused_services: BTreeMap<Key, String>,
        /// `None` until Cloudflare has answered.
        pub zones: Option<Arc<Vec<Zone>>>,
        pub verdicts: Verdicts,
        /// The host and port at which this pod reaches the API server.
        pub api_server: Option<(String, u16)>,
        /// The address of this pod's node, if the pod is on the host network.
        pub node_ip: Option<IpAddr>,
    }
}

/// A route of any kind.
pub struct RouteView<'a> {
    pub source: Source,
    pub metadata: &'a ObjectMeta,
    pub spec: &'a gateway::RouteSpec,
    pub status: Option<&'a gateway::RouteStatus>,
}

impl Snapshot {
    /// The Service whose endpoints are the API servers. Its EndpointSlice has the same name.
    pub fn api_service() -> Key {
        Key::new("default", "kubernetes")
    }

    /// The routes of all five kinds.
    pub fn routes(&self) -> impl Iterator<Item = RouteView<'_>> {
        macro_rules! views {
            ($store:expr, $kind:expr) => {
                $store.iter().map(|(key, route)| RouteView {
                    source: key.of($kind),
                    metadata: &route.metadata,
                    spec: &route.spec.route,
                    status: route.status.as_ref(),
                })
            };
        }
        views!(self.http_routes, Kind::HTTPRoute)
            .chain(views!(self.grpc_routes, Kind::GRPCRoute))
            .chain(views!(self.tls_routes, Kind::TLSRoute))
            .chain(views!(self.tcp_routes, Kind::TCPRoute))
            .chain(views!(self.udp_routes, Kind::UDPRoute))
    }

    /// One of Traefik's Middlewares. Where both API groups have it, the newer group's counts.
    pub fn middleware(&self, key: &Key) -> Option<&Middleware> {
        match self.middlewares.get(key) {
            Some(middleware) => Some(middleware),
            None => Some(&self.old_middlewares.get(key)?.middleware),
        }
    }

    /// The pods of the chart's Deployment that have a node and are not leaving it.
    pub fn chart_pods(&self) -> impl Iterator<Item = &Pod> {
        self.edge_pods
            .values()
            .map(Arc::as_ref)
            .filter(|pod| pod.metadata.label(names::COMPONENT) == Some("edge"))
            .filter(|pod| !pod.spec.node_name.is_empty() && !pod.metadata.is_terminating())
    }

    /// The state of the hand-off, as the EdgePod in edgepod's namespace records it.
    pub fn handoff(&self, namespace: &str) -> Handoff {
        let install = self.installs.get(&Key::new(namespace, names::INSTALL));
        install
            .and_then(|install| install.status.as_ref()?.handoff.clone())
            .unwrap_or_default()
    }

    /// An object's UID, which is known even if the object cannot be read.
    pub fn uid(&self, source: &Source) -> Option<&str> {
        match self.metadata(source) {
            Some(metadata) => metadata.uid.as_deref(),
            None => self.unreadable.get(source)?.as_deref(),
        }
    }

    pub fn is_in_terminating_namespace(&self, key: &Key) -> bool {
        self.namespaces
            .get(&Key::new("", &key.namespace))
            .is_some_and(|namespace| namespace.metadata.is_terminating())
    }

    pub fn metadata(&self, source: &Source) -> Option<&ObjectMeta> {
        let collection = Self::collections()
            .iter()
            .find(|collection| collection.kind == Some(source.kind))?;
        self.metadata_in(collection, &source.key)
    }

    /// Whose rules the tunnel's connectors follow. Returns `None` until one of them has said.
    pub fn rules_in_force(&self, tunnel: &Key) -> Option<&RulesInForce> {
        self.edge_news.get(&tunnel.to_string())?.rules.as_ref()
    }

    /// Why the edge turns the tunnel's newest token away, if it does.
    pub fn edge_refusal(&self, tunnel: &Key) -> Option<Refusal> {
        self.edge_news.get(&tunnel.to_string())?.refusal
    }

    pub fn why_no_udp(&self, tunnel: &Key) -> Option<NoUdp> {
        self.edge_news.get(&tunnel.to_string())?.no_udp
    }
}
