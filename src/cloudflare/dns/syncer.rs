//! One pass over every zone: first the creations and updates, then the deletions.
//!
//! A zone's last listing serves only to conclude that nothing has changed. Every write follows a
//! fresh one.

use super::batch::{self, Progress};
use super::guard::{Guard, Limits};
use super::outcome::{self, Outcome};
use super::plan::{self, Plan, Plans, Removal};
use super::refusals::Refusals;
use super::step::Step;
use super::wants::Wants;
use super::{Inputs, Record, Report, zone};
use crate::cloudflare::mark::Owner;
use crate::cloudflare::{Change, Client, Error, Journal};
use crate::model::dns::{Intent, Want};
use crate::model::fault::CloudflareFault;
use crate::model::{Fault, Key, fingerprint};
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

/// The pause after a pass that ran into many refusals.
const BREATHER: Duration = Duration::from_secs(30);

type ZoneIds = BTreeSet<String>;

pub struct Syncer {
    owner: Owner,
    limits: Limits,
    resync: Duration,
    /// The zones that may have our records.
    tracked: ZoneIds,
    listings: HashMap<String, Listing>,
    /// For each zone, the steps that are not tried again for the time being.
    refusals: HashMap<String, Refusals>,
    guard: Guard,
}

struct Listing {
    /// A refusal to list the zone is kept like a listing, so that it is not met at every pass.
    records: Result<Vec<Record>, Error>,
    expires: Instant,
    /// The fingerprint of the plan that was made from fresh records.
    concluded: Option<u64>,
}

/// A removal whose time has come, as far as the plans can tell.
struct DueRemoval<'a> {
    zone: &'a str,
    removal: Removal,
}

impl Listing {
    fn is_current(&self) -> bool {
        self.expires > Instant::now()
    }
}

impl Syncer {
    pub fn new(owner: Owner, limits: Limits, resync: Duration, tracked: ZoneIds) -> Self {
        Self {
            owner,
            limits,
            resync,
            tracked,
            listings: HashMap::new(),
            refusals: HashMap::new(),
            guard: Guard::default(),
        }
    }

    pub fn tracked(&self) -> &ZoneIds {
        &self.tracked
    }

    /// How long until some zone is due to be read again.
    pub fn until_stale(&self) -> Duration {
        match self.listings.values().map(|listing| listing.expires).min() {
            Some(first_expiry) => first_expiry.saturating_duration_since(Instant::now()),
            None => self.resync,
        }
    }

    /// Makes the next pass read every zone, as after a change of token.
    pub fn forget(&mut self) {
        self.listings.clear();
        self.refusals.clear();
    }

    /// The outcomes for an install that has only a tunnel token. `why` says that it has no other.
    pub fn by_hand(&self, wants: &[Arc<Want>], why: &Fault) -> Report {
        let mut report = self.offline(wants, why);
        for want in wants {
            if let Some(fault) = want.by_hand() {
                report
                    .outcomes
                    .insert(want.key.clone(), Outcome::Unknown(fault));
            }
        }
        report
    }

    /// The outcomes while the API cannot be used at all.
    pub fn offline(&self, wants: &[Arc<Want>], why: &Fault) -> Report {
        let mut report = Report::default();
        for want in wants {
            let may_have_record = want.last_zone.is_some() || !self.tracked.is_empty();
            let outcome = match &want.intent {
                Intent::Hold(fault) => Outcome::Blocked(fault.clone()),
                Intent::Abandon => Outcome::Gone,
                Intent::Absent if !may_have_record => Outcome::Gone,
                Intent::Absent | Intent::Present(_) => Outcome::Unknown(why.clone()),
            };
            report.outcomes.insert(want.key.clone(), outcome);
        }
        report
    }

    pub async fn pass(&mut self, inputs: &Inputs<'_, impl Journal<ZoneIds>>) -> Report {
        let wants = Wants::place(inputs.wants, inputs.zones);
        let mut zones = self.tracked.clone();
        zones.extend(wants.zone_ids().map(str::to_owned));
        self.listings.retain(|zone, _| zones.contains(zone));
        self.refusals.retain(|zone, _| zones.contains(zone));

        let mut report = Report::default();
        let mut plans = Plans::new();
        for zone in &zones {
            let plan = self.write_zone(inputs, &wants, zone, &mut report).await;
            plans.insert(zone, plan);
        }
        self.remove(inputs, &wants, &mut plans, &mut report).await;
        self.untrack_empty_zones(inputs.journal, &wants, &plans)
            .await;

        for plan in plans.values() {
            match plan {
                Ok(plan) => report.orphans.extend_from_slice(&plan.orphans),
                Err(error) if error.is_transient() && report.failure.is_none() => {
                    report.failure = Some(error.clone());
                }
                Err(_) => {}
            }
        }
        let mut pending = self.pending(inputs.client, &plans, &report);
        for placed in &wants.all {
            let key = &placed.want.key;
            let outcome = match pending.remove(key) {
                Some(fault) => Outcome::Blocked(fault),
                None => outcome::settled(placed, &wants, &plans, report.failure.as_ref()),
            };
            report.outcomes.insert(key.clone(), outcome);
        }
        report
    }

    /// Creates and updates one zone's records. Returns what is left to do.
    async fn write_zone(
        &mut self,
        inputs: &Inputs<'_, impl Journal<ZoneIds>>,
        wants: &Wants<'_>,
        zone: &str,
        report: &mut Report,
    ) -> Result<Plan, Error> {
        if let Some(listing) = self.listings.get(zone)
            && listing.is_current()
        {
            let plan = self.plan(zone, wants)?;
            if listing.concluded == Some(fingerprint(&plan)) {
                return Ok(plan);
            }
        }

        self.read(inputs.client, zone).await?;
        let plan = self.plan(zone, wants)?;
        let may_have_records = plan.owned > 0 || !plan.steps.is_empty();
        if may_have_records && !self.tracked.contains(zone) {
            let mut tracked = self.tracked.clone();
            tracked.insert(zone.into());
            inputs.journal.store(&tracked).await?;
            self.tracked = tracked;
        }
        self.apply(inputs.client, wants, zone, plan.steps, report)
            .await
    }

    /// Deletes the records that are due, unless the guard holds them, and brings `plans` up to date.
    async fn remove(
        &mut self,
        inputs: &Inputs<'_, impl Journal<ZoneIds>>,
        wants: &Wants<'_>,
        plans: &mut Plans<'_>,
        report: &mut Report,
    ) {
        let client = inputs.client;
        let due = due_removals(client, plans);
        let record_ids: Vec<&str> = due.iter().map(|due| &*due.removal.record.id).collect();
        let owned = plans.values().flatten().map(|plan| plan.owned).sum();
        report.held = self.limits.hold(&record_ids, owned, inputs.approval);
        if client.is_dry_run() {
            for DueRemoval { removal, .. } in &due {
                report.planned.extend(removal.step().changes());
            }
            return;
        }

        let wait_for_quiet = self.guard.wait_for_quiet(&record_ids);
        let mut zones = BTreeSet::new();
        let mut cleared_ids = BTreeSet::new();
        for DueRemoval { zone, removal } in &due {
            if let Some(wait) = self.guard.wait_for_successor(removal) {
                report.come_back_within(wait);
            } else if self.refusal(zone, &removal.step()).is_none() {
                zones.insert(*zone);
                cleared_ids.insert(removal.record.id.as_str());
            }
        }
        if let Some(wait) = wait_for_quiet {
            report.come_back_within(wait);
            return;
        }
        if report.held.is_some() {
            return;
        }

        for zone in zones {
            let plan = self
                .remove_in(client, wants, zone, &cleared_ids, report)
                .await;
            plans.insert(zone, plan);
        }
    }

    /// Deletes those of the records that the guard has cleared which a fresh listing shows to be
    /// still due. Returns what is left to do.
    async fn remove_in(
        &mut self,
        client: &Client,
        wants: &Wants<'_>,
        zone: &str,
        cleared_ids: &BTreeSet<&str>,
        report: &mut Report,
    ) -> Result<Plan, Error> {
        self.read(client, zone).await?;
        let plan = self.plan(zone, wants)?;
        let mut steps = plan.steps;
        for removal in &plan.removals {
            if cleared_ids.contains(removal.record.id.as_str()) {
                steps.push(removal.step());
            }
        }
        self.apply(client, wants, zone, steps, report).await
    }

    /// Lists a zone afresh. A read between two resyncs does not put the next one off.
    async fn read(&mut self, client: &Client, zone: &str) -> Result<(), Error> {
        let previous = self.listings.remove(zone).filter(Listing::is_current);
        let records = match zone::read(client, &self.owner, zone).await {
            Err(error) if error.is_transient() => return Err(error),
            records => records,
        };
        let expires = match previous {
            Some(previous) => previous.expires,
            None => {
                if let Some(refusals) = self.refusals.get_mut(zone) {
                    refusals.relent();
                }
                Instant::now() + self.resync
            }
        };
        let listing = Listing {
            records,
            expires,
            concluded: None,
        };
        self.listings.insert(zone.into(), listing);
        Ok(())
    }

    fn plan(&self, zone: &str, wants: &Wants) -> Result<Plan, Error> {
        let listing = self.listings.get(zone).ok_or_else(not_read)?;
        let records = listing.records.as_ref().map_err(Error::clone)?;
        Ok(plan::plan(&self.owner, zone, records, wants))
    }

    /// Takes the steps that have not been refused before. Returns what is left to do.
    async fn apply(
        &mut self,
        client: &Client,
        wants: &Wants<'_>,
        zone: &str,
        mut steps: Vec<Step>,
        report: &mut Report,
    ) -> Result<Plan, Error> {
        // The listing is taken out, so that a failure or a cancellation leaves none that may be false.
        let mut listing = self.listings.remove(zone).ok_or_else(not_read)?;
        let records = listing.records.as_mut().map_err(|error| error.clone())?;
        let refusals = self.refusals.entry(zone.into()).or_default();

        steps.retain(|step| !refusals.contains(step));
        if client.is_dry_run() {
            report.planned.extend(steps.iter().flat_map(Step::changes));
            steps.clear();
        }
        let progress = batch::apply(client, &self.owner, zone, records, &steps, refusals).await?;
        let plan = plan::plan(&self.owner, zone, records, wants);
        let taken = steps.iter().filter(|step| !refusals.contains(step));
        report.made.extend(taken.flat_map(Step::changes));

        // A refusal may mean that the zone has changed under us, and one step can clear the way for
        // another.
        let was_refused = steps.iter().any(|step| refusals.contains(step));
        let is_new = |next: &Step| {
            !refusals.contains(next) && steps.iter().all(|taken| taken.key != next.key)
        };
        let cleared_a_way = !steps.is_empty() && plan.steps.iter().any(is_new);
        match progress {
            Progress::GaveUp => report.come_back_within(BREATHER),
            Progress::TriedAll if was_refused || cleared_a_way => {
                report.come_back_within(Duration::ZERO);
            }
            Progress::TriedAll => listing.concluded = Some(fingerprint(&plan)),
        }
        self.listings.insert(zone.into(), listing);
        Ok(plan)
    }

    /// Stops tracking the zones in which nothing is wanted and nothing is ours. If that cannot be
    /// stored, the next pass tries again.
    async fn untrack_empty_zones(
        &mut self,
        journal: &impl Journal<ZoneIds>,
        wants: &Wants<'_>,
        plans: &Plans<'_>,
    ) {
        let mut tracked = self.tracked.clone();
        tracked.retain(|zone| {
            let may_have_records = match plans.get(zone.as_str()) {
                Some(Ok(plan)) => plan.owned > 0,
                Some(Err(error)) => !error.is_not_found(),
                None => true,
            };
            may_have_records || wants.in_zone(zone).next().is_some()
        });
        if tracked != self.tracked && journal.store(&tracked).await.is_ok() {
            self.tracked = tracked;
        }
    }

    /// The objects that have a step left, each with the reason why it has not been taken.
    fn pending(&self, client: &Client, plans: &Plans, report: &Report) -> HashMap<Key, Fault> {
        let mut pending = HashMap::new();
        for (zone, plan) in plans {
            let Ok(plan) = plan else {
                continue;
            };
            // An object whose new record is in place does not wait for the old one to go.
            let removals = plan.removals.iter().filter(|removal| !removal.superseded);
            let removal_steps: Vec<Step> = removals.map(Removal::step).collect();
            for step in plan.steps.iter().chain(&removal_steps) {
                let why = self.why_pending(client, zone, step, report);
                pending.insert(step.key.clone(), why);
            }
        }
        pending
    }

    fn why_pending(&self, client: &Client, zone: &str, step: &Step, report: &Report) -> Fault {
        if let Some(refusal) = self.refusal(zone, step) {
            return refusal.clone();
        }
        if step.write.is_none()
            && let Some(held) = &report.held
        {
            return held.clone();
        }
        if client.is_dry_run()
            && let Some(change) = step.changes().last()
        {
            return Fault::dry_run(change);
        }
        CloudflareFault::ChangeUnderWay.into()
    }

    fn refusal(&self, zone: &str, step: &Step) -> Option<&Fault> {
        self.refusals.get(zone)?.get(step)
    }

    /// Deletes the records with our mark that `goes` picks, by the digest of the object and the name.
    pub async fn purge(
        owner: &Owner,
        client: &Client,
        zone: &str,
        goes: impl Fn(&str, &str) -> bool,
    ) -> Result<Vec<Change>, Error> {
        let mut records = zone::read(client, owner, zone).await?;
        let steps: Vec<Step> = records
            .iter()
            .filter(|record| {
                record
                    .object()
                    .is_some_and(|object| goes(object, &record.name))
            })
            .map(|record| Step::deletion(Key::new("", &record.name), record.clone()))
            .collect();

        if !client.is_dry_run() {
            let mut refusals = Refusals::default();
            batch::apply(client, owner, zone, &mut records, &steps, &mut refusals).await?;
            if let Some(fault) = refusals.any() {
                return Err(fault.clone().into());
            }
        }
        Ok(steps.iter().flat_map(Step::changes).collect())
    }
}

/// A superseded record is due only once its object's new record is in place, in whichever zone. A
/// dry run takes the steps that it has planned for done.
fn due_removals<'a>(client: &Client, plans: &Plans<'a>) -> Vec<DueRemoval<'a>> {
    let has_new_record = |key: &Key| {
        let mut plans = plans.values().flatten();
        plans.any(|plan| match plan.settled.get(key) {
            Some(settled) => settled.is_ok(),
            None => client.is_dry_run(),
        })
    };
    let mut due = Vec::new();
    for (&zone, plan) in plans {
        let Ok(plan) = plan else {
            continue;
        };
        for removal in &plan.removals {
            if !removal.superseded || has_new_record(&removal.key) {
                let removal = removal.clone();
                due.push(DueRemoval { zone, removal });
            }
        }
    }
    due
}

fn not_read() -> Error {
    Error::Unavailable("the zone has not been read".into())
}
