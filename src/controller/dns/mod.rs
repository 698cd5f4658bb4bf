//! Reconciles the DnsRecords with Cloudflare, and reports on the install as a whole.
//!
//! To the driver the records are one object, since a zone is read and changed in a few calls for all
//! of them.

mod pacing;
mod status;

use super::context::{Context, Moment};
use super::driver::{ChangeInBackoff, Entry, Inputs, Next, Reconciler};
use super::journal::StatusJournal;
use crate::api::dns_record::DnsRecord;
use crate::api::edge_pod::EdgePod;
use crate::api::names::APPROVE_DELETIONS;
use crate::cloudflare::dns::{self, Outcome, Report, Syncer};
use crate::cloudflare::{Error, Journal};
use crate::cluster::write;
use crate::model::Kind;
use crate::telemetry::metrics;
use crate::translate::{Metadata, Snapshot, Store, changed_keys, write::Write};
use pacing::Pacing;
use serde_json::json;
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// A new hostname waits this long, so that an Access policy that was applied with it is seen before
/// it resolves.
const POLICY_TIME: Duration = Duration::from_secs(1);

pub(super) struct Dns<'a>(pub Context<'a>);

#[derive(Default)]
pub(super) struct State {
    /// `None` until the EdgePod has been seen, whose status lists the zones that may hold records.
    syncer: Option<Syncer>,
    report: Report,
    /// DnsRecords whose statuses were found to say what `report` does.
    up_to_date: RefCell<Store<DnsRecord>>,
    pacing: Pacing,
    /// The token's epoch at the last pass.
    epoch: u64,
    /// The rereads that had been asked for by the last pass.
    rereads: u64,
}

impl State {
    /// Every change of the cluster asks for these, so only the records that have changed are judged.
    fn statuses_of(&self, records: &Store<DnsRecord>) -> Vec<Write> {
        let mut writes = Vec::new();
        for key in changed_keys(&self.up_to_date.borrow(), records) {
            if let Some(record) = records.get(key)
                && let Some(outcome) = self.report.outcomes.get(key)
            {
                writes.extend(status::for_record(record, outcome));
            }
        }
        if writes.is_empty() {
            self.up_to_date.replace(records.clone());
        }
        writes
    }
}

/// Records each zone in the EdgePod's status, before the first record is made there.
struct ZoneJournal<'a>(StatusJournal<'a>);

impl Journal<BTreeSet<String>> for ZoneJournal<'_> {
    async fn store(&self, zones: &BTreeSet<String>) -> Result<(), Error> {
        self.0.store(&json!({"zones": zones})).await
    }
}

impl Reconciler<Moment> for Dns<'_> {
    type Object = ();
    type State = State;

    /// Otherwise each edit of any record would ask an API that is failing again.
    const CHANGE_IN_BACKOFF: ChangeInBackoff = ChangeInBackoff::Waits;

    fn list(&self, _: &Moment) -> Vec<Entry<()>> {
        Entry::single()
    }

    fn new_state(&self, _: &Moment, (): &()) -> State {
        State::default()
    }

    fn inputs(&self, moment: &Moment, (): &(), _: &State) -> Inputs {
        let Some(install) = moment.view.install(self.0.settings) else {
            return Inputs::Fixed;
        };
        let wants = &moment.view.translation.records;
        let approval = install.metadata.annotation(APPROVE_DELETIONS);
        Inputs::these(&(wants, approval, &moment.grant, moment.dns_rereads))
    }

    async fn reconcile(&self, moment: &Moment, (): &(), state: &mut State) -> Next {
        let Some(install) = moment.view.install(self.0.settings) else {
            return Next::Idle;
        };
        metrics::reconcile("dns");
        let syncer = state
            .syncer
            .get_or_insert_with(|| self.new_syncer(moment, install));
        if state.epoch != moment.grant.epoch || state.rereads != moment.dns_rereads {
            syncer.forget();
            state.epoch = moment.grant.epoch;
            state.rereads = moment.dns_rereads;
        }
        if state.pacing.has_new_hostname(&moment.view) {
            sleep(POLICY_TIME).await;
        }

        let report = self.pass(moment, install, syncer).await;
        if count_without_zone(&report) > count_without_zone(&state.report) {
            self.0.cloudflare.refresh();
        }
        state.report = report;
        state.up_to_date.take();
        state.pacing.note_pass(&moment.view.translation.records);

        if state.report.failure.is_some() {
            return Next::Retry;
        }
        let wait = state.report.again.unwrap_or(self.0.settings.resync);
        Next::After(wait.min(syncer.until_stale()))
    }

    fn rests_until(&self, state: &State) -> Option<Instant> {
        state.pacing.next_pass()
    }

    fn report(&self, moment: &Moment, (): &(), state: &State) -> Vec<Write> {
        let install = moment.view.install(self.0.settings);
        let (Some(install), Some(syncer)) = (install, &state.syncer) else {
            return Vec::new();
        };
        let mut writes = state.statuses_of(&moment.view.snapshot.dns_records);
        let zones = syncer.tracked();
        writes.extend(status::for_install(
            &self.0,
            moment,
            install,
            zones,
            &state.report,
        ));
        writes
    }

    /// Makes the successor of each DnsRecord that was wanted again while it was being deleted.
    ///
    /// Such an object has left its record for the next. If the hostname has been dropped since, the
    /// translation will make no next, and nothing would remove the record. If it has made one, that
    /// is as good.
    async fn after_report(&self, moment: &Moment, state: &State, written: &[Write]) {
        let newest = self.0.moments.borrow().view.clone();
        let mut successors = Vec::new();
        for write in written {
            if state.report.outcomes.get(&write.target.key) == Some(&Outcome::Gone)
                && let Some(successor) = moment.view.translation.successors.get(&write.target)
                && is_safe_to_make(successor, &newest.snapshot)
            {
                successors.push(successor);
            }
        }
        write::perform_all(self.0.kube, successors).await;
    }
}

impl Dns<'_> {
    fn new_syncer(&self, moment: &Moment, install: &EdgePod) -> Syncer {
        let settings = self.0.settings;
        let zones = install.status.iter().flat_map(|status| &status.zones);
        Syncer::new(
            moment.view.owner.clone(),
            settings.deletion_limits,
            settings.resync,
            zones.cloned().collect(),
        )
    }

    async fn pass(&self, moment: &Moment, install: &EdgePod, syncer: &mut Syncer) -> Report {
        let wants = &moment.view.translation.records;
        let reach = match &moment.grant.reach {
            Ok(reach) => reach,
            Err(fault) => {
                syncer.forget();
                if moment.has_only_tunnel_token() {
                    return syncer.by_hand(wants, fault);
                }
                return syncer.offline(wants, fault);
            }
        };
        let journal = StatusJournal::new(self.0.kube, Kind::EdgePod, &install.metadata);
        let inputs = dns::Inputs {
            client: &self.0.cloudflare.client,
            zones: &reach.zones,
            wants,
            approval: install.metadata.annotation(APPROVE_DELETIONS),
            journal: &ZoneJournal(journal),
        };
        syncer.pass(&inputs).await
    }
}

/// A DnsRecord that outlived its tunnel would not know that the record is to be retained.
fn is_safe_to_make(successor: &Write, snapshot: &Snapshot) -> bool {
    let Some(tunnel) = snapshot.tunnels.get(&successor.cause.key) else {
        return false;
    };
    !(tunnel.metadata.is_terminating() && tunnel.outlives_object())
}

fn count_without_zone(report: &Report) -> usize {
    let has_no_zone = |outcome: &&Outcome| match outcome {
        Outcome::Blocked(fault) => fault.reason() == "NoZone",
        _ => false,
    };
    report.outcomes.values().filter(has_no_zone).count()
}
