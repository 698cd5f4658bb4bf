//! Gets each model into Envoy.
//!
//! Envoy refuses a resource whole and does not say whose part was wrong. So the culprit is found by
//! halving the objects that have changed, and is held at its last good version while the rest go on.

use super::DataPlane;
use super::bindings::Bindings;
use super::rejections::{Rejections, fingerprints};
use crate::channel::update;
use crate::envoy::{Config, Machine};
use crate::gate::Gate;
use crate::model::{Model, Source};
use crate::supervisor::connectors::Wanted;
use crate::supervisor::envoy;
use crate::telemetry::metrics;
use crate::translate::serve::last_good::{self, Held, Hold};
use crate::xds;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

/// How often a listener that could not bind is tried again.
const BIND_RETRY: Duration = Duration::from_secs(3);
/// The pause after a new Envoy has refused what the last one took.
const AFTER_RESTART: Duration = Duration::from_secs(1);
/// The pause after Envoy has refused a push in which no object is left to blame.
const AFTER_BLAMELESS_REFUSAL: Duration = Duration::from_secs(3);

/// Publishes each desired model, and passes what Envoy accepted on to `connectors`. Never returns.
pub async fn run(
    plane: &DataPlane,
    server: &xds::Server,
    connectors: &watch::Sender<Wanted>,
    machine: Machine,
) {
    let gate = Gate::new(machine.clone(), plane.envoy.subscribe());
    let mut publisher = Publisher::new(server, gate, machine);
    let mut models = plane.desired.subscribe();
    let mut envoy = plane.envoy.subscribe();
    let mut hung = plane.hung_endpoints.subscribe();
    loop {
        let Some(desired) = models.borrow_and_update().clone() else {
            models.changed().await.ok();
            continue;
        };
        let started = Instant::now();
        publisher.machine.hung_endpoints = hung.borrow_and_update().clone();
        update(&plane.needs_envoy, !desired.standby);
        tokio::select! {
            () = publisher.publish(&desired) => {}
            () = overtaken_while_envoy_is_down(&mut models, &mut envoy) => continue,
        }
        metrics::pushed(started.elapsed(), count_routes(&publisher.accepted));
        publisher.announce(plane, connectors);

        tokio::select! {
            _ = models.changed() => {}
            _ = hung.changed() => {}
            () = server.refused() => sleep(AFTER_RESTART).await,
            () = sleep(BIND_RETRY), if publisher.rejections.has_bind_failure() => {
                publisher.rejections.forget_bind_failures();
            }
        }
    }
}

/// An Envoy that is down must come back to the newest model, not to the one that it missed.
async fn overtaken_while_envoy_is_down(
    models: &mut watch::Receiver<Option<Arc<Model>>>,
    envoy: &mut watch::Receiver<envoy::State>,
) {
    models.changed().await.ok();
    // If the push ends first, the newer model must still count as unseen.
    models.mark_changed();
    envoy.wait_for(|envoy| envoy.pid.is_none()).await.ok();
}

fn count_routes(model: &Model) -> usize {
    let listeners = model.listeners.values();
    listeners.map(|listener| listener.routes.len()).sum()
}

struct Publisher<'a> {
    server: &'a xds::Server,
    gate: Gate,
    machine: Machine,
    /// The last model that Envoy took whole. Last good versions come from it.
    accepted: Arc<Model>,
    /// The next configuration encodes only what differs from this one.
    last_pushed: Arc<Config>,
    bindings: Bindings,
    rejections: Rejections,
}

struct Culprit {
    source: Source,
    complaint: String,
}

impl<'a> Publisher<'a> {
    fn new(server: &'a xds::Server, gate: Gate, machine: Machine) -> Self {
        Self {
            server,
            gate,
            machine,
            accepted: Arc::default(),
            last_pushed: Arc::default(),
            bindings: Bindings::default(),
            rejections: Rejections::default(),
        }
    }

    /// Returns once Envoy serves all of `desired` that it will take.
    async fn publish(&mut self, desired: &Arc<Model>) {
        self.rejections.review(desired);
        loop {
            let held = self.rejections.held();
            let too_heavy = last_good::too_heavy_to_keep(&self.accepted, &held);
            self.rejections.note_too_heavy(&too_heavy);
            let Err(complaint) = self.attempt(desired, &held).await else {
                return;
            };
            let suspects = self.suspects(desired, &held);
            if suspects.is_empty() {
                self.start_afresh(&complaint).await;
            } else if let Some(culprit) = self.find_culprit(desired, held, &suspects).await {
                self.rejections
                    .record(culprit.source, culprit.complaint, desired);
            }
        }
    }

    /// Tells the translation, the connectors and the readiness check what Envoy serves.
    fn announce(&self, plane: &DataPlane, connectors: &watch::Sender<Wanted>) {
        update(&plane.verdicts, self.rejections.verdicts(&self.accepted));
        // The first set of connectors is news even if it is empty.
        let is_first = plane.accepted.borrow().is_none();
        if is_first || *connectors.borrow() != self.accepted.connectors {
            connectors.send_replace(self.accepted.connectors.clone());
        }
        plane.accepted.send_replace(Some(self.accepted.clone()));
    }

    /// The objects that are not held and differ from what Envoy accepted, in the order to try them.
    fn suspects(&self, desired: &Arc<Model>, held: &Held) -> Vec<Source> {
        let refused = self.with_last_good(desired, held);
        let accepted = fingerprints(&self.accepted);
        let mut suspects = Vec::new();
        for (source, fingerprint) in fingerprints(&refused) {
            if accepted.get(&source) != Some(&fingerprint) && !held.contains_key(&source) {
                suspects.push(source);
            }
        }
        // A route can be tried only once its listener is there.
        let listeners = refused.listeners.values();
        let with_listener: BTreeSet<_> = listeners.map(|listener| &listener.source).collect();
        suspects.sort_by_key(|source| !with_listener.contains(source));
        suspects
    }

    /// Tries half of the suspects at a time. Finds nothing if Envoy takes them all after all.
    async fn find_culprit(
        &mut self,
        desired: &Arc<Model>,
        mut held: Held,
        mut suspects: &[Source],
    ) -> Option<Culprit> {
        while !suspects.is_empty() {
            let (tried, untried) = suspects.split_at(suspects.len().div_ceil(2));
            let mut held_in_trial = held.clone();
            for source in untried {
                held_in_trial.insert(source.clone(), Hold::Suspect);
            }
            let Err(complaint) = self.attempt(desired, &held_in_trial).await else {
                suspects = untried;
                continue;
            };
            if let [source] = tried {
                let source = source.clone();
                return Some(Culprit { source, complaint });
            }
            suspects = tried;
            held = held_in_trial;
        }
        None
    }

    /// Forgets what Envoy accepted, which makes every object a suspect.
    async fn start_afresh(&mut self, complaint: &str) {
        tracing::error!(
            complaint,
            "Envoy refuses what it once accepted; trying each part again"
        );
        let forgotten = std::mem::take(&mut self.accepted);
        if forgotten.listeners.is_empty() {
            sleep(AFTER_BLAMELESS_REFUSAL).await;
        }
    }

    /// Offers Envoy `desired` with the `held` objects at their last good versions. The error is
    /// Envoy's complaint.
    async fn attempt(&mut self, desired: &Arc<Model>, held: &Held) -> Result<(), String> {
        let model = self.with_last_good(desired, held);
        let in_the_way = self.bindings.in_the_way(&model);
        if !in_the_way.is_empty() {
            let mut cleared = Model::clone(&model);
            cleared
                .listeners
                .retain(|name, _| !in_the_way.contains(name));
            self.push(&cleared).await?;
        }
        self.push(&model).await?;
        self.accepted = model;
        Ok(())
    }

    async fn push(&mut self, model: &Model) -> Result<(), String> {
        self.last_pushed = Arc::new(Config::build(model, &self.last_pushed, &self.machine));
        self.gate.learn(model);
        if model.standby {
            self.server.withdraw();
        } else {
            self.bindings.sent(model);
            self.server.push(self.last_pushed.clone()).await?;
        }
        self.gate.retire_earlier();
        self.bindings.accepted(model);
        self.last_pushed.sharing.mark_served();
        Ok(())
    }

    fn with_last_good(&self, desired: &Arc<Model>, held: &Held) -> Arc<Model> {
        if held.is_empty() {
            return desired.clone();
        }
        Arc::new(last_good::combine(desired, &self.accepted, held))
    }
}
