//! Raises an Event on an object for as long as it has a fault.

use super::context::{Context, Moment};
use super::driver::{Entry, Next, Reconciler};
use crate::cluster::write::warning_event;
use crate::model::{Fault, Source};
use std::time::Duration;

/// Events expire after an hour, and an Ingress has no condition to keep the news in.
pub(super) const REPEAT: Duration = Duration::from_secs(50 * 60);
const RETRY: Duration = Duration::from_secs(30);

pub(super) struct Events<'a>(pub Context<'a>);

pub(super) struct State {
    is_logged: bool,
}

impl Reconciler<Moment> for Events<'_> {
    type Object = (Source, Fault);
    type State = State;

    fn list(&self, moment: &Moment) -> Vec<Entry<(Source, Fault)>> {
        let mut entries = Vec::new();
        for (source, fault) in &moment.view.translation.faults {
            let identity = (source, moment.view.snapshot.uid(source), fault);
            entries.push(Entry::new((source.clone(), fault.clone()), &identity));
        }
        entries
    }

    fn new_state(&self, moment: &Moment, (_, fault): &(Source, Fault)) -> State {
        // A fault of the token has been logged already, once for all objects.
        let is_logged = match &moment.grant.reach {
            Err(token_fault) => token_fault.reason() == fault.reason(),
            Ok(_) => false,
        };
        State { is_logged }
    }

    async fn reconcile(
        &self,
        moment: &Moment,
        (source, fault): &(Source, Fault),
        state: &mut State,
    ) -> Next {
        if !state.is_logged {
            tracing::warn!(object = %source, reason = fault.reason(), "{fault}");
            state.is_logged = true;
        }
        let uid = moment.view.snapshot.uid(source);
        match warning_event(self.0.kube, source, uid, fault).await {
            Ok(()) => Next::After(REPEAT),
            Err(_) => Next::After(RETRY),
        }
    }
}
