//! The short way from a change of EndpointSlices to the model, which passes the stages by.
//!
//! The stages know only whether a backend resolves and whether it is down. While both stay as they
//! were, a translation would change nothing but the model's addresses.

use super::read::backends::{Backends, State};
use super::{Settings, Snapshot};
use crate::model::upstream::ServicePort;
use std::collections::BTreeMap;
use std::net::SocketAddr;

type Addresses = BTreeMap<ServicePort, Vec<SocketAddr>>;

/// `known` was translated from `before`, and `after` differs from that only in its EndpointSlices.
/// Returns the addresses that `after` would be translated to, or `None` if more than they may change.
pub fn refresh(
    known: &Addresses,
    before: &Snapshot,
    after: &Snapshot,
    settings: &Settings,
) -> Option<Addresses> {
    // The model lists a mesh's sidecars under ports that their Services do not have.
    if settings.mesh.is_some() {
        return None;
    }
    let mut old = Backends::new(before, settings);
    let mut new = Backends::new(after, settings);
    for (backend, addresses) in known {
        let state = new.state(backend);
        let stays_up = !addresses.is_empty() && state == State::Up;
        if !stays_up && state != old.state(backend) {
            return None;
        }
    }
    Some(new.finish().addresses)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::translate::small_cluster::SmallCluster;
    use crate::translate::translate;
    use serde_json::json;

    /// The endpoints of the Service `app`, each ready or not. With `None` it has no slice.
    type Slice = Option<&'static [(&'static str, bool)]>;

    const UP: [Slice; 3] = [
        Some(&[("10.0.0.1", true)]),
        Some(&[("10.0.0.1", false), ("10.0.0.2", true)]),
        Some(&[("10.0.0.2", true), ("10.0.0.3", true)]),
    ];
    const NOT_UP: [Slice; 4] = [
        None,
        Some(&[("10.0.0.1", false)]),
        Some(&[("127.0.0.1", true)]),
        Some(&[("127.0.0.2", true)]),
    ];

    /// One Ingress names the Service, one reaches it by an alias, and one has no Service.
    fn cluster(slice: Slice) -> SmallCluster {
        let mut cluster = SmallCluster::new();
        let ports = json!([{"port": 80}]);
        let alias = json!({"type": "ExternalName", "externalName": "app.shop.svc"});
        for (namespace, spec) in [("shop", json!({"ports": ports})), ("alias", alias)] {
            let metadata = json!({"namespace": namespace, "name": "app"});
            cluster.add(json!({"kind": "Service", "metadata": metadata, "spec": spec}));
        }
        for namespace in ["shop", "alias", "missing"] {
            cluster.add_ingress(namespace, json!({}));
        }
        if let Some(endpoints) = slice {
            let endpoint =
                |(ip, ready): &_| json!({"addresses": [ip], "conditions": {"ready": ready}});
            let labels = json!({"kubernetes.io/service-name": "app"});
            cluster.add(json!({
                "kind": "EndpointSlice",
                "metadata": {"namespace": "shop", "name": "app", "labels": labels},
                "addressType": "IPv4",
                "ports": ports,
                "endpoints": Vec::from_iter(endpoints.iter().map(endpoint)),
            }));
        }
        cluster
    }

    #[test]
    fn the_short_way_is_taken_while_a_backend_stays_up_and_ends_where_a_translation_would() {
        for from in UP.into_iter().chain(NOT_UP) {
            for to in UP.into_iter().chain(NOT_UP) {
                let (before, after) = (cluster(from), cluster(to));
                let settings = &before.settings;
                let mut followed = translate(&before.snapshot, settings);
                let known = &followed.model.endpoints;
                let refreshed = refresh(known, &before.snapshot, &after.snapshot, settings);

                let is_due = from == to || UP.contains(&from) && UP.contains(&to);
                assert_eq!(refreshed.is_some(), is_due, "{from:?} to {to:?}");
                if let Some(addresses) = refreshed {
                    followed.model.endpoints = addresses;
                    let fresh = translate(&after.snapshot, settings);
                    assert_eq!(followed.model, fresh.model);
                    assert_eq!(followed.faults, fresh.faults);
                }
            }
        }
    }
}
