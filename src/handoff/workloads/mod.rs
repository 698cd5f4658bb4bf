//! The objects of a hand-off: the canary, the controller, the proxies and their Services.
//!
//! Their pods are made from the edge pod's own template, so that they follow the chart.

mod objects;
mod template;

pub use objects::{control_secret, control_service, gateway_service};

use super::{CANARY, CONTROLLER, proxy_name};
use crate::model::Key;
use crate::translate::overlay::overlay;
use crate::translate::plan::tunnel::TunnelPlan;
use objects::{CONTROL_LABEL, add_gateway_metadata, budget, deployment, service_account};
use serde_json::{Value, json};
use std::net::SocketAddr;
use template::{remove_fields, retain_items};

/// A Deployment, and the objects that go when it goes.
pub struct Workload {
    pub deployment: Value,
    pub dependents: Vec<Value>,
}

/// What all the workloads are made from.
pub struct Maker<'a> {
    /// The namespace of the install.
    pub namespace: &'a str,
    /// The spec that all the pods start from.
    pub pod: Value,
    /// The address of the control Service.
    pub control: SocketAddr,
    /// The certificate that clients of the control Service trust, in PEM.
    pub certificate: &'a str,
}

impl Maker<'_> {
    pub fn canary(&self) -> Workload {
        let key = Key::new(self.namespace, CANARY);
        let mut template = self.client_template(&key, "canary");
        let container = &mut template["spec"]["containers"][0];
        let unneeded = [
            "startupProbe",
            "livenessProbe",
            "readinessProbe",
            "resources",
        ];
        remove_fields(container, &unneeded);
        Workload {
            deployment: deployment(&key, "canary", template, Some(1)),
            dependents: vec![service_account(&key, "canary")],
        }
    }

    pub fn controller(&self, replicas: Option<i32>) -> Workload {
        let key = Key::new(self.namespace, CONTROLLER);
        let mut template = self.normal_template("controller");
        template["metadata"]["labels"][CONTROL_LABEL] = "true".into();
        // The controller is not told its node. The node's loopback is not this pod's, and the
        // node's address would hide a broken Service network.
        let variables = &mut template["spec"]["containers"][0]["env"];
        retain_items(variables, |variable| variable["name"] != "EDGEPOD_NODE_IP");
        Workload {
            deployment: deployment(&key, "controller", template, replicas),
            dependents: vec![budget(&key, "controller", &json!(1))],
        }
    }

    /// `has_no_node` says that every node that these proxies fit is out of service.
    pub fn proxy(&self, tunnel: &Key, plan: &TunnelPlan, has_no_node: bool) -> Workload {
        let key = proxy_name(tunnel);
        let proxies = &plan.proxy;
        let mut template = self.client_template(&key, "proxy");
        overlay(&mut template, &proxies.template);
        // Dedicated proxies do not make way for the edge pod, so their budget would hold up the
        // last drain for ever.
        let max_unavailable = if proxies.dedicated && has_no_node {
            json!("100%")
        } else {
            json!(1)
        };
        let mut workload = Workload {
            deployment: deployment(&key, "proxy", template, proxies.replicas),
            dependents: vec![
                service_account(&key, "proxy"),
                budget(&key, "proxy", &max_unavailable),
            ],
        };

        for gateway in proxies
            .gateways
            .iter()
            .filter(|gateway| gateway.owns_proxies)
        {
            add_gateway_metadata(&mut workload.deployment, gateway);
            add_gateway_metadata(&mut workload.deployment["spec"]["template"], gateway);
            for dependent in &mut workload.dependents {
                add_gateway_metadata(dependent, gateway);
            }
        }
        workload
    }
}
