//! Reconciles each CloudflareTunnel with Cloudflare.
//!
//! `step.rs` decides what a tunnel needs, and `calls.rs` does it, or `given.rs` where there is only
//! a tunnel token. What they learn is kept in the `State` of `state.rs`, from which `status.rs`
//! makes the object's status.

mod calls;
mod given;
mod state;
mod status;
mod step;
mod tokens;

pub use step::wanted;
pub(super) use tokens::{KnownIds, UnusedTokens};

use super::context::{Context, Moment};
use super::driver::{ChangeInBackoff, Entry, Inputs, Next, Reconciler};
use super::report::release;
use super::reservations::Reservations;
use crate::api::edge_pod::DELETIONS_HELD;
use crate::api::names::TUNNEL_FINALIZER;
use crate::cluster::write;
use crate::model::{Key, Kind, Source};
use crate::telemetry::metrics;
use crate::translate::{Metadata, write::Write};
use calls::Calls;
use state::State;
use std::time::Duration;
use step::Step;
use tokio::time::Instant;

const RESYNC_PER_TUNNEL: Duration = Duration::from_secs(5);
/// cloudflared opens its connections a second apart.
const CONNECTING_TIME: Duration = Duration::from_secs(10);

pub(super) struct Tunnels<'a> {
    pub context: Context<'a>,
    pub known_ids: &'a KnownIds,
    pub reservations: &'a Reservations<Source>,
}

impl Tunnels<'_> {
    /// A connector's first connection sets off a sync, which counts only that one. So one more sync
    /// follows when the others have had time to open.
    fn next_sync(&self, moment: &Moment, state: &mut State) -> Next {
        if !state.lacks_connections() {
            state.incomplete_since = None;
            return Next::Resync;
        }
        let since = state.incomplete_since.get_or_insert_with(Instant::now);
        match CONNECTING_TIME.checked_sub(since.elapsed()) {
            Some(rest) => Next::After(rest.min(self.resync(moment))),
            None => Next::Resync,
        }
    }
}

impl Reconciler<Moment> for Tunnels<'_> {
    type Object = Key;
    type State = State;

    const CHANGE_IN_BACKOFF: ChangeInBackoff = ChangeInBackoff::Restarts;

    fn list(&self, moment: &Moment) -> Vec<Entry<Key>> {
        let mut entries = Vec::new();
        for (key, plan) in &moment.view.translation.tunnels {
            let tunnel = &plan.object;
            if tunnel.metadata.has_finalizer(TUNNEL_FINALIZER) {
                // Two objects that want one name at Cloudflare must not race for it.
                let name = step::given_name(plan).unwrap_or(&key.name);
                entries.push(Entry::new(key.clone(), &tunnel.metadata.uid).changing(&name));
            }
        }
        entries
    }

    fn new_state(&self, moment: &Moment, key: &Key) -> State {
        State::from_status(&moment.view.translation.tunnels[key].object)
    }

    fn inputs(&self, moment: &Moment, key: &Key, state: &State) -> Inputs {
        let spec = &moment.view.translation.tunnels[key].object.spec;
        let epoch = moment.grant.epoch;
        match step::next(&self.context, moment, key, &state.memory) {
            Step::Remove(_) => Inputs::these(&epoch),
            step => Inputs::these(&(step, &spec.tunnel_secret, &spec.account_id, epoch)),
        }
    }

    async fn reconcile(&self, moment: &Moment, key: &Key, state: &mut State) -> Next {
        let calls = Calls {
            context: self.context,
            known_ids: self.known_ids,
            moment,
            key,
            plan: &moment.view.translation.tunnels[key],
        };
        state.is_released = false;
        match step::next(&self.context, moment, key, &state.memory) {
            Step::Wait(fault) => {
                if fault.reason() == DELETIONS_HELD {
                    let object = key.of(Kind::CloudflareTunnel);
                    state.undo = Some(self.reservations.reserve(object));
                }
                state.note(&fault.into());
                Next::Idle
            }
            Step::Sync { wanted, connectors } => {
                metrics::reconcile("tunnel");
                match calls.sync(state, wanted, self.resync(moment)).await {
                    Ok(()) if state.is_settled(connectors) => self.next_sync(moment, state),
                    Ok(()) => Next::RetrySlowly,
                    Err(error) => {
                        state.note(&error);
                        if error.is_transient() {
                            Next::Retry
                        } else {
                            Next::RetrySlowly
                        }
                    }
                }
            }
            Step::Record(facts) => {
                facts
                    .record(&self.context, self.known_ids, moment, state)
                    .await
            }
            Step::Remove(wanted) => {
                if let Err(error) = calls.remove(state, wanted).await {
                    state.note(&error);
                }
                if state.memory.may_exist() {
                    return Next::Retry;
                }
                state.release();
                Next::Idle
            }
            Step::Release => {
                state.release();
                Next::Idle
            }
        }
    }

    fn resync(&self, moment: &Moment) -> Duration {
        let count = moment.view.translation.tunnels.len();
        self.context.settings.resync_for(count, RESYNC_PER_TUNNEL)
    }

    fn report(&self, moment: &Moment, key: &Key, state: &State) -> Vec<Write> {
        let plan = &moment.view.translation.tunnels[key];
        let write = if state.is_released {
            release(Kind::CloudflareTunnel, &plan.object.metadata)
        } else {
            let token_fault = given::fault(&self.context, moment, key, &state.memory);
            let no_udp = moment.view.snapshot.why_no_udp(key);
            status::write(plan, state, token_fault, no_udp)
        };
        Vec::from_iter(write)
    }

    /// Kubernetes cannot take a deletion back, so the undo makes the object again as it was.
    async fn after_report(&self, moment: &Moment, state: &State, written: &[Write]) {
        if !state.is_released || state.undo.is_none() {
            return;
        }
        for write in written {
            if let Some(plan) = moment.view.translation.tunnels.get(&write.target.key)
                && let Some(successor) = plan.successor()
            {
                write::perform(self.context.kube, &successor).await.ok();
            }
        }
    }
}
