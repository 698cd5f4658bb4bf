//! Carries out the writes that the translation asks for. Each write is an object of its own, which
//! goes when the translation stops asking for it.

use super::context::{Context, Moment};
use super::driver::{Entry, Next, Reconciler};
use super::reservations::Reservations;
use crate::cluster::{describe, has_code, write};
use crate::model::fault::ControllerFault;
use crate::model::{Fault, Source};
use crate::translate::Snapshot;
use crate::translate::write::{Verb, Write};

pub(super) struct Writes<'a> {
    pub context: Context<'a>,
    /// Objects that another reconciler means to make again as they were.
    pub reservations: &'a Reservations<Source>,
}

#[derive(Default)]
pub(super) struct State {
    has_told_of_refusal: bool,
}

impl Reconciler<Moment> for Writes<'_> {
    /// The write's place in the translation's list.
    type Object = usize;
    type State = State;

    const AT_ONCE: usize = 8;

    fn list(&self, moment: &Moment) -> Vec<Entry<usize>> {
        let writes = moment.view.translation.writes.iter().enumerate();
        writes
            .map(|(index, write)| Entry::new(index, write).changing(&write.target))
            .collect()
    }

    fn new_state(&self, _: &Moment, _: &usize) -> State {
        State::default()
    }

    async fn reconcile(&self, moment: &Moment, index: &usize, state: &mut State) -> Next {
        let snapshot = &moment.view.snapshot;
        let write = &moment.view.translation.writes[*index];
        if matches!(write.verb, Verb::Create(_)) && self.reservations.cover(&write.target) {
            return Next::Retry;
        }
        match write::perform(self.context.kube, write).await {
            // An older CRD drops fields that it does not know. The object then stays as it is, and
            // the translation goes on asking.
            Ok(()) if write.is_for_one_version() => Next::Resync,
            // A write that succeeded is asked for again until the watch catches up, so it too waits.
            Ok(()) => Next::Retry,
            Err(error) => {
                let is_worth_telling =
                    is_refusal(&error) && !snapshot.is_in_terminating_namespace(&write.target.key);
                if is_worth_telling && !state.has_told_of_refusal {
                    state.has_told_of_refusal = true;
                    self.tell_of_refusal(snapshot, write, &error).await;
                }
                Next::Retry
            }
        }
    }
}

impl Writes<'_> {
    async fn tell_of_refusal(&self, snapshot: &Snapshot, write: &Write, error: &kube::Error) {
        let fault = Fault::from(ControllerFault::WriteRefused {
            target: write.target.clone(),
            why: describe(error),
        });
        tracing::warn!("{fault}");
        let uid = snapshot.uid(&write.cause);
        write::warning_event(self.context.kube, &write.cause, uid, &fault)
            .await
            .ok();
    }
}

/// Whether the API server objects to the write itself, so that a user has to act.
fn is_refusal(error: &kube::Error) -> bool {
    has_code(error, 400) || has_code(error, 403) || has_code(error, 422)
}
