//! What has changed from one model to the next. A proxy that has the old model is sent only this.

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
    /// The new model without its listeners, endpoints and certificates.
    outline: Model,
    /// Every listener of the new model, changed or not.
    listeners: BTreeMap<String, ListenerDifference>,
    endpoints: Edits<ServicePort, Vec<SocketAddr>>,
    certificates: Edits<String, Arc<Certificates>>,
}

#[derive(Serialize, Deserialize)]
struct ListenerDifference {
    /// The new listener without its routes and logins.
    outline: Listener,
    routes: Edits<Source, Vec<Route>>,
    logins: Edits<Host, Arc<Guard>>,
}

impl Difference {
    pub fn between(old: &Model, new: &Model) -> Self {
        let outline = Model {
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
            let difference = ListenerDifference::between(old.listeners.get(name), listener);
            listeners.insert(name.clone(), difference);
        }
        Self {
            outline,
            listeners,
            endpoints: edits(&old.endpoints, &new.endpoints),
            certificates: edits(&old.certificates, &new.certificates),
        }
    }

    /// Returns the new model, given the old one.
    pub fn apply_to(&self, old: &Model) -> Model {
        let mut new = self.outline.clone();
        new.endpoints = edited(old.endpoints.clone(), &self.endpoints);
        new.certificates = edited(old.certificates.clone(), &self.certificates);
        for (name, difference) in &self.listeners {
            let listener = difference.apply_to(old.listeners.get(name));
            new.listeners.insert(name.clone(), listener);
        }
        new
    }
}

/// A listener that is new has no `old`. Its outline stands in, since that has no routes or logins.
impl ListenerDifference {
    fn between(old: Option<&Listener>, new: &Listener) -> Self {
        let outline = Listener {
            source: new.source.clone(),
            origin: new.origin.clone(),
            reserved: new.reserved.clone(),
            logins: BTreeMap::new(),
            routes: Vec::new(),
            chains: new.chains.clone(),
            port: new.port,
        };
        let old = old.unwrap_or(&outline);
        Self {
            routes: edits(&routes_by_source(old), &routes_by_source(new)),
            logins: edits(&old.logins, &new.logins),
            outline,
        }
    }

    fn apply_to(&self, old: Option<&Listener>) -> Listener {
        let old = old.unwrap_or(&self.outline);
        let routes = edited(routes_by_source(old), &self.routes);
        Listener {
            routes: routes.into_values().flatten().collect(),
            logins: edited(old.logins.clone(), &self.logins),
            ..self.outline.clone()
        }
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
