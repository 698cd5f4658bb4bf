//! The Access applications that each CloudflareAccessPolicy is to have, and why it is not Ready.

use super::addresses::Addresses;
use crate::api::access_policy::{AccessSpec, CloudflareAccessPolicy};
use crate::model::fault::AccessFault;
use crate::model::hostname::Host;
use crate::model::{Fault, Key, Kind, Source, range};
use crate::translate::guard::HostTable;
use crate::translate::read::offerer::{Target, targets_of};
use crate::translate::snapshot::{Metadata, Snapshot};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

#[derive(Clone, PartialEq)]
pub struct AccessPlan {
    pub object: Arc<CloudflareAccessPolicy>,
    /// The hostnames that are to have an application. Each comes with the one address that its
    /// record may have, unless it is balanced.
    pub hosts: BTreeMap<Host, Option<String>>,
    /// The hostnames that keep any application that they have, though none is to be made. They wait
    /// for their record, as in a rebuilt cluster, or their class is missing, as during `helm uninstall`.
    pub resting: BTreeSet<Host>,
    /// Why it does not guard all that it names.
    pub fault: Option<Fault>,
}

pub(super) fn plan(table: &HostTable, addresses: &Addresses) -> BTreeMap<Key, AccessPlan> {
    let snapshot = table.inputs().snapshot;
    let mut plans = BTreeMap::new();
    for (key, object) in snapshot.access_policies.iter() {
        let refusal = table.policies.faults.get(key).cloned();
        let missing = || {
            targets_of(object)
                .iter()
                .find_map(|target| not_found(snapshot, target))
        };
        let plan = AccessPlan {
            object: object.clone(),
            hosts: BTreeMap::new(),
            resting: BTreeSet::new(),
            fault: refusal
                .or_else(|| contradiction(&object.spec))
                .or_else(missing)
                .or_else(|| invalid_address(&object.spec))
                .map(Fault::from),
        };
        plans.insert(key.clone(), plan);
    }

    for (host, policy) in &table.policies.by_host {
        let Some(plan) = plans.get_mut(&policy.key) else {
            continue;
        };
        if plan.object.metadata.is_terminating() {
            continue;
        }
        // An application must not be put over a hostname whose record is someone else's.
        let is_to_be_made = policy.guard.is_none() && plan.object.spec.application.is_none();
        if is_to_be_made && addresses.awaits_record(&policy.tunnel, host) {
            plan.fault
                .get_or_insert_with(|| Fault::waiting(format!("the DNS record of {host}")));
            plan.resting.insert(host.clone());
            continue;
        }
        plan.hosts
            .insert(host.clone(), addresses.only_address(&policy.tunnel, host));
    }

    for (key, plan) in &mut plans {
        plan.resting.extend(dormant_hosts(table, key, &plan.object));
    }

    let guardable = guardable_objects(table);
    for plan in plans.values_mut().filter(|plan| plan.fault.is_none()) {
        plan.fault = left_unguarded(plan, &guardable).map(Fault::from);
    }
    plans
}

/// The hostnames that have an application of this policy's, and that their owner cannot serve now.
fn dormant_hosts(table: &HostTable, key: &Key, policy: &CloudflareAccessPolicy) -> Vec<Host> {
    let Some(status) = policy
        .status
        .as_ref()
        .filter(|_| !policy.metadata.is_terminating())
    else {
        return Vec::new();
    };
    let is_dormant = |host: &Host| {
        let mut objects = table.findings.needs.dormant.get(host).into_iter().flatten();
        !table.policies.by_host.contains_key(host)
            && objects.any(|object| object.key.namespace == key.namespace)
    };
    let names = status.memory.applications.keys();
    let hosts = names.filter_map(|name| Host::parse(Some(name)).ok());
    hosts.filter(is_dormant).collect()
}

fn contradiction(spec: &AccessSpec) -> Option<AccessFault> {
    spec.is_contradictory()
        .then_some(AccessFault::AllowBesideApplication)
}

fn invalid_address(spec: &AccessSpec) -> Option<AccessFault> {
    let of_logins = spec.login_from.iter().flat_map(|from| &from.addresses);
    let allowed = spec.allow.iter().flat_map(|allow| &allow.addresses);
    let mut addresses = allowed.chain(of_logins);
    let written = addresses
        .find(|written| range::parse(written).is_none())?
        .clone();
    Some(AccessFault::InvalidAddress { written })
}

fn not_found(snapshot: &Snapshot, Target { object, listener }: &Target) -> Option<AccessFault> {
    let target = object.clone();
    if snapshot.metadata(object).is_none() {
        return Some(AccessFault::NoTarget { target });
    }
    let name = (*listener)?;
    let listeners = match object.kind {
        Kind::Gateway => &snapshot.gateways.get(&object.key)?.spec.listeners,
        _ => &snapshot.listener_sets.get(&object.key)?.spec.listeners,
    };
    if listeners.iter().any(|listener| listener.name == name) {
        return None;
    }
    let name = name.into();
    Some(AccessFault::NoListener { target, name })
}

/// The objects behind the offers that some policy names.
fn guardable_objects<'a>(table: &'a HostTable) -> BTreeSet<&'a Source> {
    let placed = table.entries.values().flat_map(|entry| &entry.offers);
    placed
        .map(|placed| &placed.offer.by)
        .filter(|by| !by.login.policies.is_empty())
        .flat_map(|by| by.objects())
        .collect()
}

fn left_unguarded(plan: &AccessPlan, guardable: &BTreeSet<&Source>) -> Option<AccessFault> {
    if plan.hosts.is_empty() {
        return Some(AccessFault::NothingToGuard);
    }
    // A Gateway with no route yet leaves nothing open.
    let target = targets_of(&plan.object)
        .into_iter()
        .map(|target| target.object)
        .filter(|object| !matches!(object.kind, Kind::Gateway | Kind::ListenerSet))
        .find(|object| !guardable.contains(object))?;
    Some(AccessFault::TargetNotServed { target })
}
