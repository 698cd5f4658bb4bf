//! edgepod and its peers, and how each peer is set up.

use super::stage::{host, pod, route};
use edgepod_lab::Lab;
use edgepod_lab::process::tool;
use serde_json::{Value, json};
use std::net::SocketAddr;
use std::process::Command;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Contender {
    Edgepod,
    /// Traefik and cloudflared.
    Traefik,
    /// Envoy and cloudflared, each with a file and nothing to ask.
    Static,
    /// cloudflared, with an app in the place of a proxy.
    Alone,
}

impl Contender {
    /// Where the contender's proxy listens.
    pub fn listener(self) -> SocketAddr {
        let port = match self {
            Self::Edgepod => 17610,
            Self::Traefik | Self::Static | Self::Alone => 8000,
        };
        SocketAddr::from(([127, 0, 0, 1], port))
    }

    /// A route whose record leads to the contender's tunnel.
    pub fn public_route(self) -> &'static str {
        match self {
            Self::Edgepod => "app-0",
            Self::Traefik | Self::Static | Self::Alone => "app-1",
        }
    }
}

/// Makes the tunnel that the peers share. Returns the command that runs its connector.
pub fn cloudflared(lab: &Lab) -> Command {
    let service = format!("http://{}", Contender::Traefik.listener());
    let host = host(Contender::Traefik.public_route());
    lab.plain_tunnel(&host, json!([{"service": service}]))
}

/// `file` is what it serves beside the Ingresses.
pub fn traefik(lab: &Lab, file: Option<&Value>) -> Command {
    let listener = Contender::Traefik.listener();
    let mut command = Command::new(tool("traefik"));
    command
        .env_clear()
        .env("KUBECONFIG", lab.cluster.kubeconfig())
        .arg("--global.checkNewVersion=false")
        .arg("--providers.providersThrottleDuration=0s")
        .arg("--providers.kubernetesingress.ingressclass=cloudflare")
        .arg(format!("--entrypoints.web.address={listener}"));
    if let Some(content) = file {
        let path = lab.path("traefik.yaml");
        std::fs::write(&path, content.to_string()).unwrap();
        command.arg("--providers.file.filename").arg(path);
    }
    command
}

pub fn static_envoy(lab: &Lab, routes: usize) -> Command {
    let path = lab.path("static.json");
    std::fs::write(&path, static_configuration(routes).to_string()).unwrap();
    let mut command = Command::new(tool("envoy"));
    command
        .env_clear()
        .arg("--disable-hot-restart")
        .args(["--concurrency", "2"])
        .args(["--log-level", "warn"])
        .arg("-c")
        .arg(path);
    command
}

/// What a person would write by hand: a virtual host and a cluster for each route, and Envoy's
/// defaults.
fn static_configuration(routes: usize) -> Value {
    let mut virtual_hosts = Vec::new();
    let mut clusters = Vec::new();
    for number in 0..routes {
        let name = route(number);
        virtual_hosts.push(json!({
            "name": name,
            "domains": [host(&name)],
            "routes": [{"match": {"prefix": "/"}, "route": {"cluster": name}}],
        }));
        let endpoint = json!({"endpoint": {"address": socket_address(pod(number))}});
        clusters.push(json!({
            "name": name,
            "load_assignment": {"cluster_name": name, "endpoints": [{"lb_endpoints": [endpoint]}]},
        }));
    }

    let filter_type = |name: &str| format!("type.googleapis.com/envoy.extensions.filters.{name}");
    let router = json!({"@type": filter_type("http.router.v3.Router")});
    let http = json!({
        "@type": filter_type("network.http_connection_manager.v3.HttpConnectionManager"),
        "stat_prefix": "http",
        "route_config": {"virtual_hosts": virtual_hosts},
        "http_filters": [{"name": "router", "typed_config": router}],
    });
    let listener = json!({
        "address": socket_address(Contender::Static.listener()),
        "filter_chains": [{"filters": [{"name": "http", "typed_config": http}]}],
    });
    json!({"static_resources": {"listeners": [listener], "clusters": clusters}})
}

fn socket_address(address: SocketAddr) -> Value {
    json!({"socket_address": {"address": address.ip(), "port_value": address.port()}})
}
