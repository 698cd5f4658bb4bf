//! What has changed from one model to the next. A proxy that has the one is sent only this.

use super::chain::Certificates;
use super::hostname::Host;
use super::route::{Guard, Route};
use super::upstream::ServicePort;
use super::{Listener, Model, Source};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

/// The new value under each key that has changed, or `None` where the key has gone.
type Edits<K, V> = Vec<(K, Option<V>)>;

#[derive(Serialize, Deserialize)]
pub struct Difference {
    /// The new model without the parts that grow with a cluster, which the other fields have.
    outline: Model,
    listeners: BTreeMap<String, ListenerEdits>,
    endpoints: Edits<ServicePort, Vec<SocketAddr>>,
    certificates: Edits<String, Arc<Certificates>>,
}

#[derive(Serialize, Deserialize)]
struct ListenerEdits {
    routes: Edits<Source, Vec<Route>>,
    logins: Edits<Host, Arc<Guard>>,
}

impl Difference {
    pub fn between(old: &Model, new: &Model) -> Self {
        let mut outline = Model {
            listeners: BTreeMap::new(),
            endpoints: BTreeMap::new(),
            certificates: BTreeMap::new(),
            connectors: new.connectors.clone(),
            required_connector: new.required_connector.clone(),
            standby: new.standby,
            logs_requests: new.logs_requests,
        };
        let mut listeners = BTreeMap::new();
        for (name, listener) in &new.listeners {
            let empty = outline_of(listener);
            let before = old.listeners.get(name).unwrap_or(&empty);
            let edits = ListenerEdits {
                routes: edits(&routes_by_source(before), &routes_by_source(listener)),
                logins: edits(&before.logins, &listener.logins),
            };
            listeners.insert(name.clone(), edits);
            outline.listeners.insert(name.clone(), empty);
        }
        Self {
            outline,
            listeners,
            endpoints: edits(&old.endpoints, &new.endpoints),
            certificates: edits(&old.certificates, &new.certificates),
        }
    }

    /// Makes the new model of the old one.
    pub fn apply_to(&self, old: &Model) -> Model {
        let mut new = self.outline.clone();
        new.endpoints = edited(old.endpoints.clone(), &self.endpoints);
        new.certificates = edited(old.certificates.clone(), &self.certificates);
        for (name, edits) in &self.listeners {
            let Some(listener) = new.listeners.get_mut(name) else {
                continue;
            };
            let before = old.listeners.get(name).unwrap_or(listener);
            let routes = edited(routes_by_source(before), &edits.routes);
            listener.logins = edited(before.logins.clone(), &edits.logins);
            listener.routes = routes.into_values().flatten().collect();
        }
        new
    }
}

fn outline_of(listener: &Listener) -> Listener {
    Listener {
        source: listener.source.clone(),
        origin: listener.origin.clone(),
        reserved: listener.reserved.clone(),
        logins: BTreeMap::new(),
        routes: Vec::new(),
        chains: listener.chains.clone(),
        port: listener.port,
    }
}

fn routes_by_source(listener: &Listener) -> BTreeMap<Source, Vec<Route>> {
    let mut by_source: BTreeMap<Source, Vec<Route>> = BTreeMap::new();
    for route in &listener.routes {
        let of_source = by_source.entry(route.rule.source.clone()).or_default();
        of_source.push(route.clone());
    }
    by_source
}

fn edits<K, V>(old: &BTreeMap<K, V>, new: &BTreeMap<K, V>) -> Edits<K, V>
where
    K: Ord + Clone,
    V: PartialEq + Clone,
{
    let mut edits = Edits::new();
    for (key, value) in new {
        if old.get(key) != Some(value) {
            edits.push((key.clone(), Some(value.clone())));
        }
    }
    for key in old.keys() {
        if !new.contains_key(key) {
            edits.push((key.clone(), None));
        }
    }
    edits
}

fn edited<K: Ord + Clone, V: Clone>(
    mut map: BTreeMap<K, V>,
    edits: &Edits<K, V>,
) -> BTreeMap<K, V> {
    for (key, value) in edits {
        match value {
            Some(value) => map.insert(key.clone(), value.clone()),
            None => map.remove(key),
        };
    }
    map
}
