//! Reconciles the CloudflareAccessPolicies with Cloudflare.
//!
//! To the driver they are one object. They share each listing of Cloudflare's applications, and an
//! application passes from one policy to another with its hostname, so they go one after another.

use super::context::{Context, Moment};
use super::driver::{Entry, Inputs, Next, Reconciler};
use super::journal::StatusJournal;
use super::report::{release, status_changes};
use crate::api::access_policy::{AccessMemory, AccessStatus};
use crate::api::condition::{self, Condition, PENDING, READY, succeed};
use crate::api::names::ACCESS_FINALIZER;
use crate::cloudflare::Error;
use crate::cloudflare::access::{Readings, Run};
use crate::model::Kind;
use crate::telemetry::metrics;
use crate::translate::Metadata;
use crate::translate::plan::access::AccessPlan;
use crate::translate::write::Write;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

const KIND: Kind = Kind::CloudflareAccessPolicy;

pub(super) struct AccessPolicies<'a>(pub Context<'a>);

/// What the last pass left of one policy.
pub(super) struct Synced {
    memory: AccessMemory,
    outcome: Result<(), Error>,
}

type ByUid = HashMap<Option<String>, Synced>;

impl Reconciler<Moment> for AccessPolicies<'_> {
    type Object = ();
    type State = ByUid;

    fn list(&self, _: &Moment) -> Vec<Entry<()>> {
        Entry::single()
    }

    fn new_state(&self, _: &Moment, (): &()) -> ByUid {
        ByUid::new()
    }

    fn inputs(&self, moment: &Moment, (): &(), _: &ByUid) -> Inputs {
        let mut versions = Vec::new();
        let mut hosts = Vec::new();
        for plan in plans(moment) {
            versions.push((&plan.object.metadata.uid, plan.object.metadata.generation));
            hosts.push((&plan.hosts, &plan.resting));
        }
        Inputs::these(&(versions, hosts, &moment.grant))
    }

    async fn reconcile(&self, moment: &Moment, (): &(), policies: &mut ByUid) -> Next {
        metrics::reconcile("access");
        let mut before = std::mem::take(policies);
        let published = moment.view.translation.published.iter();
        let hosts = published.map(|part| part.host.to_string());
        let resting = plans(moment).flat_map(|plan| &plan.resting);
        let resting = resting.map(ToString::to_string);
        let mut readings = Readings::for_cluster(hosts.collect(), resting.collect());
        for plan in plans(moment) {
            let uid = &plan.object.metadata.uid;
            let mut memory = match before.remove(uid) {
                Some(synced) => synced.memory,
                None => plan.object.status.clone().unwrap_or_default().memory,
            };
            let outcome = self.sync(moment, plan, &mut memory, &mut readings).await;
            policies.insert(uid.clone(), Synced { memory, outcome });
        }
        if policies.is_empty() {
            Next::Idle
        } else if policies.values().all(|synced| synced.outcome.is_ok()) {
            Next::Resync
        } else {
            Next::Retry
        }
    }

    fn resync(&self, _: &Moment) -> Duration {
        self.0.settings.resync
    }

    fn report(&self, moment: &Moment, (): &(), policies: &ByUid) -> Vec<Write> {
        let mut writes = Vec::new();
        for plan in plans(moment) {
            let metadata = &plan.object.metadata;
            let Some(synced) = policies.get(&metadata.uid) else {
                continue;
            };
            if metadata.is_terminating() && synced.outcome.is_ok() {
                writes.extend(release(KIND, metadata));
            } else {
                writes.extend(status(plan, synced));
            }
        }
        writes
    }
}

impl AccessPolicies<'_> {
    async fn sync(
        &self,
        moment: &Moment,
        plan: &AccessPlan,
        memory: &mut AccessMemory,
        readings: &mut Readings,
    ) -> Result<(), Error> {
        // A policy that neither has nor wants anything at Cloudflare needs no token.
        if plan.hosts.is_empty() && memory.account_id.is_none() {
            return Ok(());
        }
        // Nor is anything removed for a policy whose hostnames all rest.
        if plan.hosts.is_empty() && !plan.resting.is_empty() {
            return Ok(());
        }
        let policy = &plan.object;
        let needs_api = match &policy.spec.application {
            Some(named) => memory.account_id.is_some() && !memory.has_audience(&named.audience),
            None => true,
        };
        let reach = if needs_api {
            moment.grant.reach.clone()?
        } else {
            Arc::default()
        };
        let journal = StatusJournal::new(self.0.kube, KIND, &policy.metadata);
        let mut changes = Vec::new();
        let mut run = Run {
            client: &self.0.cloudflare.client,
            owner: &moment.view.owner,
            key: &policy.metadata.key(),
            memory,
            journal: &journal,
            readings,
            changes: &mut changes,
        };
        let outcome = run.sync(&policy.spec, &plan.hosts, &reach.zones).await;
        if let Some(fault) = self.0.held_back(&changes) {
            return Err(fault.into());
        }
        for change in &changes {
            tracing::info!(%change, "asked of Cloudflare");
        }
        outcome
    }
}

/// Nothing is made for a policy until its finalizer is there to remove it again.
fn plans(moment: &Moment) -> impl Iterator<Item = &AccessPlan> {
    let plans = moment.view.translation.access.values();
    plans.filter(|plan| plan.object.metadata.has_finalizer(ACCESS_FINALIZER))
}

fn status(plan: &AccessPlan, synced: &Synced) -> Option<Write> {
    let metadata = &plan.object.metadata;
    let old = plan.object.status.clone().unwrap_or_default();
    let applications = &synced.memory.applications;
    let mut hosts = plan.hosts.keys();
    let is_in_force = old.observed_generation == metadata.generation
        && condition::is_ready(&old.conditions)
        && hosts.all(|host| applications.contains_key(host.as_str()));
    let fault = match &synced.outcome {
        Ok(()) => plan.fault.clone(),
        // An outage says nothing of applications that are there.
        Err(error) if is_in_force && is_outage(error) => plan.fault.clone(),
        Err(error) => Some(error.fault()),
    };
    let conditions = vec![Condition::unless(READY, fault.as_ref())];
    let new = AccessStatus {
        observed_generation: metadata.generation,
        memory: synced.memory.clone(),
        conditions: succeed(&old.conditions, conditions, metadata.generation),
    };
    status_changes(KIND, metadata, &old, &new)
}

fn is_outage(error: &Error) -> bool {
    error.is_transient() || error.fault().reason() == PENDING
}
