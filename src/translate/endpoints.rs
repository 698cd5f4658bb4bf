//! The short way from a change of EndpointSlices to the model, which passes the stages by.
//!
//! The stages know only whether a backend resolves and whether it is down. While both stay as they
//! were, a translation would change nothing but the model's addresses.

use super::inputs::Inputs;
use super::read::backends::{Backends, Endpoints};
use super::read::directory::Directory;
use crate::model::Key;
use std::collections::BTreeSet;

/// Brings `known` up to date with new slices of these Services. Returns false, and leaves it as it
/// was, if more than its addresses may change.
pub fn update(
    known: &mut Endpoints,
    services: &BTreeSet<Key>,
    inputs: Inputs,
    directory: &Directory,
) -> bool {
    if !known.follows_any(services) {
        return true;
    }
    let mut backends = Backends::new(inputs, directory);
    for (backend, state) in &known.states {
        if backends.state(backend) != *state {
            return false;
        }
    }
    known.addresses = backends.finish().addresses;
    true
}

#[cfg(test)]
mod tests {
    use crate::translate::incremental::{Extent, Incremental};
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
                let mut cluster = cluster(from);
                let settings = &cluster.settings;
                let mut incremental = Incremental::default();
                incremental.translate(&cluster.snapshot, settings);
                cluster.snapshot.endpoint_slices = self::cluster(to).snapshot.endpoint_slices;
                let (followed, extent) = incremental.translate(&cluster.snapshot, settings);

                let is_due = from == to || UP.contains(&from) && UP.contains(&to);
                assert_eq!(extent == Extent::Nothing, is_due, "{from:?} to {to:?}");
                assert!(followed == translate(&cluster.snapshot, settings));
            }
        }
    }
}
