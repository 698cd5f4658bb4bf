//! How a tunnel's proxy pods are shaped, should it have any, and what they serve to Gateways'
//! Services.

use super::entrances::Entrances;
use super::ports::scattered;
use crate::api::cloudflared::WorkloadKind;
use crate::api::gateway_config::GatewayConfigSpec;
use crate::api::parse;
use crate::api::tunnel::{CloudflareTunnel, TunnelConfig};
use crate::model::fault::ConnectorFault;
use crate::model::upstream::is_node_local;
use crate::model::{Kind, Listener, Origin};
use crate::translate::overlay::overlay;
use crate::translate::read::gateway_service::Exposure;
use crate::translate::read::section::Entrance;
use k8s_openapi::api::core::v1::PodTemplateSpec;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

/// A proxy listens here on its pod's address, clear of privileged, origin and ephemeral ports.
const POD_PORTS: RangeInclusive<u16> = 22_000..=29_999;

/// These fields of the container named `cloudflared` would replace edgepod itself.
const FIXED_FIELDS: [&str; 6] = [
    "image",
    "command",
    "args",
    "livenessProbe",
    "readinessProbe",
    "startupProbe",
];

#[derive(Clone, Default, PartialEq)]
pub struct ProxyShape {
    /// The tunnel is to have proxies whatever the install's policy.
    pub dedicated: bool,
    /// A hand-written rule leads to the node's loopback or reads its files, which no proxy can.
    pub needs_node: bool,
    pub replicas: Option<i32>,
    pub service_type: Option<String>,
    /// This is laid over the pod template.
    pub template: Value,
    pub gateways: Vec<Exposure>,
    /// One listener for each port of each Gateway's Service.
    pub listeners: BTreeMap<String, Listener>,
    /// The fields that were written and cannot apply.
    pub ignored: Vec<&'static str>,
}

impl ProxyShape {
    pub(super) fn new(tunnel: &CloudflareTunnel, config: Option<&GatewayConfigSpec>) -> Self {
        let envoy = config
            .and_then(|config| config.envoy.clone())
            .unwrap_or_default();
        let cloudflared = tunnel.spec.cloudflared.as_ref();
        let template = cloudflared.and_then(|cloudflared| cloudflared.template.clone());
        let cloudflared = template.unwrap_or_default().spec;
        let mut shape = Self {
            dedicated: config.is_some_and(|config| config.dedicated == Some(true)),
            needs_node: tunnel.spec.config.as_ref().is_some_and(needs_node),
            replicas: envoy.replicas.or(cloudflared.replicas),
            service_type: envoy.service_type,
            template: json!({}),
            ..Self::default()
        };
        if envoy.image.is_some() {
            shape.ignored.push("envoy.image");
        }
        if cloudflared.version.is_some() {
            shape.ignored.push("cloudflared's version");
        }
        if cloudflared.kind == Some(WorkloadKind::DaemonSet) {
            shape.ignored.push("cloudflared's kind: DaemonSet");
        }
        if cloudflared.config.is_some() {
            shape.ignored.push("cloudflared's config");
        }
        if let Some(template) = cloudflared.template {
            shape.take_template(template);
        }
        if let Some(resources) = envoy.resources {
            let container = json!({"name": "edgepod", "resources": resources});
            overlay(
                &mut shape.template,
                &json!({"spec": {"containers": [container]}}),
            );
        }
        shape
    }

    /// One container runs cloudflared and Envoy, so the user's `cloudflared` container stands for it.
    fn take_template(&mut self, mut template: Value) {
        if parse::value::<PodTemplateSpec>(&template).is_err() {
            self.ignored
                .push("cloudflared's template, which is not a pod template");
            return;
        }
        let containers = template.pointer_mut("/spec/containers");
        for container in containers
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
        {
            if container["name"] != "cloudflared" {
                continue;
            }
            let Some(fields) = container.as_object_mut() else {
                continue;
            };
            fields.insert("name".into(), "edgepod".into());
            for field in FIXED_FIELDS {
                if fields.remove(field).is_some() {
                    self.ignored.push(field);
                }
            }
        }
        self.template = template;
    }

    pub(super) fn serve_gateways(&mut self, mut gateways: Vec<Exposure>, entrances: &Entrances) {
        choose_targets(&mut gateways);
        for Exposure { gateway, ports, .. } in &mut gateways {
            for port in ports {
                let origin = if port.udp {
                    Origin::PodUdp(port.target)
                } else {
                    Origin::Pod(port.target)
                };
                let listener = Listener {
                    chains: std::mem::take(&mut port.chains),
                    port: Some(port.number),
                    ..Listener::new(gateway.of(Kind::Gateway), origin)
                };
                let entrance = Entrance::GatewayService {
                    gateway: gateway.clone(),
                    port: port.port_number(),
                };
                let name = format!("{gateway}:{}", port.port_number());
                self.listeners
                    .insert(name, entrances.fill(&entrance, listener));
            }
        }
        self.dedicated |= gateways.iter().any(|gateway| gateway.needs_proxies);
        self.gateways = gateways;
    }

    pub(super) fn fault(&self) -> Option<ConnectorFault> {
        if self.ignored.is_empty() {
            return None;
        }
        let fields = self.ignored.clone();
        Some(ConnectorFault::FieldNotApplied { fields })
    }
}

/// Gives each port of each Service a port of the pod. One for which none is left is dropped.
fn choose_targets(gateways: &mut [Exposure]) {
    gateways.sort_by(|a, b| a.gateway.cmp(&b.gateway));
    let mut taken = BTreeSet::new();
    // A port that a Service already leads to stays, whoever comes later.
    for port in gateways.iter_mut().flat_map(|gateway| &mut gateway.ports) {
        if !POD_PORTS.contains(&port.target) || !taken.insert(port.target) {
            port.target = 0;
        }
    }
    for Exposure { gateway, ports, .. } in gateways {
        for port in ports.iter_mut().filter(|port| port.target == 0) {
            let seed = [gateway.to_string(), port.port_number().to_string()];
            let mut candidates = scattered(POD_PORTS, &[&seed[0], &seed[1]]);
            port.target = candidates.find(|target| taken.insert(*target)).unwrap_or(0);
        }
        ports.retain(|port| port.target != 0);
    }
}

fn needs_node(config: &TunnelConfig) -> bool {
    let of_rules = config.ingress.iter().map(|rule| &rule.origin_request);
    let mut origins = of_rules.chain([&config.origin_request]).flatten();
    let reads_file =
        origins.any(|origin| origin.ca_pool.as_ref().is_some_and(|path| !path.is_empty()));
    reads_file
        || config
            .ingress
            .iter()
            .any(|rule| is_on_node(rule.service.trim()))
}

fn is_on_node(service: &str) -> bool {
    if service.starts_with("unix") {
        return true;
    }
    let Ok(url) = url::Url::parse(service) else {
        return false;
    };
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(is_node_local)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rules_that_lead_into_the_node_are_found() {
        let cases = [
            ("ssh://localhost:22", true),
            ("http://127.0.0.1:80", true),
            ("tcp://[::1]:1", true),
            ("unix:/run/a.sock", true),
            ("http://10.0.0.1", false),
            ("http_status:404", false),
            ("ssh://nas.home:22", false),
        ];
        for (service, expected) in cases {
            let config = serde_json::from_value(json!({"ingress": [{"service": service}]}));
            assert_eq!(needs_node(&config.unwrap()), expected, "{service}");
        }
    }
}
