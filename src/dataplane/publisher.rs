//! Gets each model into Envoy. Envoy refuses a resource whole and does not say whose part was wrong, so the
//! culprit is found by halving the changes, and is then held at its last good version while the rest go on.

use super::DataPlane;
use crate::envoy::Config;
use crate::model::{Kind, Model, Source, Verdicts};
use crate::supervisor::connectors::Wanted;
use crate::telemetry::metrics;
use crate::xds;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

/// A listener is refused for the state of the node, such as a taken port, so it is tried again.
const LISTENER_RETRY: Duration = Duration::from_secs(3);
const SYSTEM_CA_BUNDLE: &str = "/etc/ssl/certs/ca-certificates.crt";

struct Publisher<'a> {
    server: &'a xds::Server,
    ca_bundle: PathBuf,
    accepted: Arc<Model>,
    last_pushed: Arc<Config>,
    /// The fingerprint of each refused part, and Envoy's complaint.
    rejected: BTreeMap<Source, (u64, String)>,
}

pub async fn run(plane: &DataPlane, server: &xds::Server, connectors: &watch::Sender<Wanted>) {
    let ca_bundle = std::env::var_os("SSL_CERT_FILE").map_or_else(|| SYSTEM_CA_BUNDLE.into(), PathBuf::from);
    let mut publisher = Publisher {
        server,
        ca_bundle,
        accepted: Arc::default(),
        last_pushed: Arc::default(),
        rejected: BTreeMap::new(),
    };
    let (mut models, mut envoy) = (plane.desired.subscribe(), plane.envoy.subscribe());
    loop {
        let Some(desired) = models.borrow_and_update().clone() else {
            models.changed().await.ok();
            continue;
        };
        let started = Instant::now();
        replace(&plane.needs_envoy, !desired.standby);
        // An Envoy that is down must come back to the newest model, not to the one it missed.
        let outdated = async {
            models.changed().await.ok();
            models.mark_changed();
            envoy.wait_for(|envoy| envoy.pid.is_none()).await.ok();
        };
        tokio::select! {
            () = publisher.publish(&desired) => {}
            () = outdated => continue,
        }
        let accepted = &publisher.accepted;
        metrics::pushed(started.elapsed(), accepted.listeners.values().map(|listener| listener.routes.len()).sum());
        replace(&plane.verdicts, publisher.verdicts());
        replace(connectors, accepted.connectors.clone());
        plane.accepted.send_replace(Some(accepted.clone()));
        tokio::select! {
            _ = models.changed() => {}
            () = server.refused() => sleep(Duration::from_secs(1)).await,
            () = sleep(LISTENER_RETRY), if publisher.rejected.keys().any(is_listener) => publisher.rejected.retain(|source, _| !is_listener(source)),
        }
    }
}

fn replace<T: PartialEq>(channel: &watch::Sender<T>, value: T) {
    if *channel.borrow() != value {
        channel.send_replace(value);
    }
}

fn is_listener(source: &Source) -> bool {
    matches!(source.kind, Kind::CloudflareTunnel | Kind::Gateway)
}

impl Publisher<'_> {
    async fn publish(&mut self, desired: &Arc<Model>) {
        if !self.rejected.is_empty() {
            let parts = parts(desired);
            self.rejected.retain(|source, (fingerprint, _)| parts.get(source) == Some(fingerprint));
        }
        loop {
            let held: BTreeSet<_> = self.rejected.keys().cloned().collect();
            let Err(complaint) = self.attempt(desired, &held).await else { return };
            let before = parts(&self.accepted);
            let changed = parts(&self.compose(desired, &held))
                .into_iter()
                .filter(|(source, part)| before.get(source) != Some(part));
            let mut suspects: Vec<_> =
                changed.map(|(source, _)| source).filter(|source| !held.contains(source)).collect();
            // A route can be tried only once its listener is there.
            suspects.sort_by_key(|source| !is_listener(source));
            if let Some((culprit, complaint)) = self.find_culprit(desired, held, &suspects).await {
                let fingerprint = parts(desired).get(&culprit).copied().unwrap_or_default();
                self.rejected.insert(culprit, (fingerprint, complaint));
            } else if suspects.is_empty() {
                tracing::error!(complaint, "Envoy refuses what it once accepted; trying each part again");
                if std::mem::take(&mut self.accepted).listeners.is_empty() {
                    sleep(LISTENER_RETRY).await;
                }
            }
        }
    }

    async fn find_culprit(
        &mut self,
        desired: &Arc<Model>,
        mut held: BTreeSet<Source>,
        mut suspects: &[Source],
    ) -> Option<(Source, String)> {
        while !suspects.is_empty() {
            let (tried, rest) = suspects.split_at(suspects.len().div_ceil(2));
            let trial = held.iter().chain(rest).cloned().collect();
            match (self.attempt(desired, &trial).await, tried) {
                (Ok(()), _) => suspects = rest,
                (Err(complaint), [culprit]) => return Some((culprit.clone(), complaint)),
                (Err(_), _) => (suspects, held) = (tried, trial),
            }
        }
        None
    }

    async fn attempt(&mut self, desired: &Arc<Model>, held: &BTreeSet<Source>) -> Result<(), String> {
        let model = self.compose(desired, held);
        self.last_pushed = Arc::new(Config::build(&model, &self.last_pushed, &self.ca_bundle));
        if model.standby {
            self.server.withdraw();
        } else {
            self.server.push(self.last_pushed.clone()).await?;
        }
        self.accepted = model;
        Ok(())
    }

    /// `desired`, with the parts of `held` as they were last accepted.
    fn compose(&self, desired: &Arc<Model>, held: &BTreeSet<Source>) -> Arc<Model> {
        if held.is_empty() {
            return desired.clone();
        }
        let mut model = Model::clone(desired);
        model.listeners.retain(|name, listener| {
            listener.routes.retain(|route| !held.contains(&route.rule.source));
            let Some(before) = self.accepted.listeners.get(name) else { return !held.contains(&listener.source) };
            if held.contains(&listener.source) {
                listener.origin = before.origin.clone();
            }
            for route in before.routes.iter().filter(|route| held.contains(&route.rule.source)) {
                for target in route.upstreams().map(|upstream| &upstream.target) {
                    model
                        .endpoints
                        .entry(target.clone())
                        .or_insert_with(|| self.accepted.endpoints.get(target).cloned().unwrap_or_default());
                }
                listener.routes.push(route.clone());
            }
            true
        });
        // With no listener of ours on its port, a connector would hand visitors to whoever holds that port.
        model.connectors.retain(|name, _| {
            model.listeners.get(name).map(|it| &it.origin) == desired.listeners.get(name).map(|it| &it.origin)
        });
        Arc::new(model)
    }

    fn verdicts(&self) -> Verdicts {
        let routes = self.accepted.listeners.values().flat_map(|listener| &listener.routes);
        let held =
            routes.filter(|route| self.rejected.contains_key(&route.rule.source)).flat_map(|route| route.upstreams());
        Verdicts {
            rejected: self
                .rejected
                .iter()
                .map(|(source, (_, complaint))| (source.clone(), complaint.clone()))
                .collect(),
            held: held.map(|upstream| upstream.target.clone()).collect(),
        }
    }
}

/// A fingerprint of what each object puts into the model.
fn parts(model: &Model) -> BTreeMap<Source, u64> {
    let mut parts: BTreeMap<&Source, DefaultHasher> = BTreeMap::new();
    for (name, listener) in &model.listeners {
        listener.origin.hash(parts.entry(&listener.source).or_default());
        listener.routes.iter().for_each(|route| (name, route).hash(parts.entry(&route.rule.source).or_default()));
    }
    parts.into_iter().map(|(source, hasher)| (source.clone(), hasher.finish())).collect()
}
