//! The address in an Ingress's status.

use super::reporter::Reporter;
use super::service::is_our_load_balancer;
use crate::model::Kind;
use crate::translate::read::Findings;
use crate::translate::read::ingress::class::{class_of, is_ours};
use k8s_openapi::api::networking::v1::{
    IngressLoadBalancerIngress, IngressLoadBalancerStatus, IngressStatus,
};
use std::collections::BTreeSet;

pub fn write(reporter: &mut Reporter, findings: &Findings) {
    let inputs = reporter.inputs;
    let snapshot = inputs.snapshot;
    let all_tunnels = snapshot.tunnels.keys();
    let ours: BTreeSet<_> = all_tunnels
        .filter_map(|tunnel| inputs.address_of(tunnel))
        .collect();
    // Another controller copies its Service's address to its Ingresses, and would write it again.
    let mut services = findings.services.services.iter();
    let lends_address = services.any(|service| is_our_load_balancer(service.object));

    for (key, ingress) in snapshot.ingresses.iter() {
        let old = ingress.status.clone().unwrap_or_default();
        let before = old.load_balancer.clone().unwrap_or_default();
        let before = before.ingress.unwrap_or_default();
        let mut addresses = Vec::new();
        if let Some(tunnel) = findings.ingresses.get(key) {
            addresses.extend(inputs.address_of(tunnel).map(address));
        } else if lends_address && !class_of(snapshot, ingress).is_some_and(is_ours) {
            continue;
        } else {
            // An Ingress that has left our class loses our address and keeps anyone else's.
            addresses.clone_from(&before);
            addresses.retain(|shown| {
                !shown
                    .hostname
                    .as_ref()
                    .is_some_and(|name| ours.contains(name))
            });
        }
        if addresses != before {
            let new = IngressStatus {
                load_balancer: Some(IngressLoadBalancerStatus {
                    ingress: Some(addresses),
                }),
            };
            reporter.write_status(&key.of(Kind::Ingress), &ingress.metadata, &old, &new);
        }
    }
}

fn address(hostname: String) -> IngressLoadBalancerIngress {
    IngressLoadBalancerIngress {
        hostname: Some(hostname),
        ..IngressLoadBalancerIngress::default()
    }
}
