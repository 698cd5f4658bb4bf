//! What differs between two snapshots, if that can be laid at the door of some members.

use super::member;
use crate::api::names::{DNS_READY, LEDGER_PREFIX};
use crate::api::tunnel::CloudflareTunnel;
use crate::model::hostname::Host;
use crate::model::{Key, Source};
use crate::translate::Indexes;
use crate::translate::inputs::Inputs;
use crate::translate::read::service::annotated::may_ask;
use crate::translate::snapshot::{Snapshot, changed_keys};
use std::collections::BTreeSet;

pub struct Changes {
    /// The members that have come, gone or changed, and those whose Namespace has.
    pub members: Vec<Source>,
    /// The hostnames whose line in the ledger has changed.
    pub owners: Vec<Host>,
    /// Services that are only backends.
    pub services: BTreeSet<Key>,
    /// The Services whose EndpointSlices have changed.
    pub slices: BTreeSet<Key>,
    /// An object has changed that no part depends on, but that the common draft may.
    has_other: bool,
}

impl Changes {
    /// Also brings `indexes` up to date. Returns `None` if a change may touch every hostname.
    pub fn find(before: &Snapshot, inputs: Inputs, indexes: &mut Indexes) -> Option<Self> {
        let after = inputs.snapshot;
        let mut secrets = changed_keys(&before.secrets, &after.secrets);
        let mut tunnels = changed_keys(&before.tunnels, &after.tunnels);
        let is_confined = has_same_surroundings(before, after)
            && secrets.all(|key| key.name.starts_with(LEDGER_PREFIX))
            && tunnels.all(|key| differs_only_in_tally(before, after, key));
        if !is_confined {
            return None;
        }

        let mut members = member::changed(before, after);
        for namespace in changed_keys(&before.namespaces, &after.namespaces) {
            members.extend(members_if_alone(after, &namespace.name)?);
        }
        let mut owners = Vec::new();
        for name in indexes.ledger.follow(after, inputs.settings) {
            // The line of a tunnel's `*` is no hostname.
            owners.push(Host::parse(Some(&name)).ok()?);
        }
        let directory = &mut indexes.directory;
        let mut services = BTreeSet::new();
        for key in changed_keys(&before.services, &after.services) {
            let service = after.services.get(key);
            let asks = service.is_some_and(|service| may_ask(inputs.settings, service));
            if asks || directory.asking_services.contains(key) {
                return None;
            }
            services.insert(key.clone());
        }
        Some(Self {
            members,
            owners,
            services,
            slices: directory.follow_slices(&before.endpoint_slices, &after.endpoint_slices),
            has_other: changed_keys(&before.secrets, &after.secrets)
                .chain(changed_keys(&before.tunnels, &after.tunnels))
                .next()
                .is_some(),
        })
    }

    pub fn are_only_to_slices(&self) -> bool {
        self.members.is_empty() && self.services.is_empty() && !self.has_other
    }
}

/// Compares all that `find` does not look at by itself. So a new field of the snapshot counts as
/// touching every hostname, until it is taught better.
fn has_same_surroundings(before: &Snapshot, after: &Snapshot) -> bool {
    let surroundings = |snapshot| Snapshot {
        namespaces: after.namespaces.clone(),
        services: after.services.clone(),
        endpoint_slices: after.endpoint_slices.clone(),
        secrets: after.secrets.clone(),
        tunnels: after.tunnels.clone(),
        ..member::without_any(snapshot)
    };
    surroundings(before).is_same(&surroundings(after))
}

/// A tunnel's status counts its records, so it changes with every new hostname. No stage reads that.
fn differs_only_in_tally(before: &Snapshot, after: &Snapshot, key: &Key) -> bool {
    match (before.tunnels.get(key), after.tunnels.get(key)) {
        (Some(old), Some(new)) => without_tally(old) == without_tally(new),
        _ => false,
    }
}

fn without_tally(tunnel: &CloudflareTunnel) -> CloudflareTunnel {
    let mut tunnel = tunnel.clone();
    tunnel.metadata.resource_version = None;
    if let Some(status) = &mut tunnel.status {
        status.dns_records = None;
        status.dns_records_ready = None;
        let conditions = &mut status.conditions;
        conditions.retain(|condition| condition.r#type != DNS_READY);
    }
    tunnel
}

/// A Namespace's labels select its routes, and also its Gateways and ListenerSets, which are common.
fn members_if_alone(snapshot: &Snapshot, namespace: &str) -> Option<Vec<Source>> {
    let gateways = member::keys_in(&snapshot.gateways, namespace);
    let mut parents = gateways.chain(member::keys_in(&snapshot.listener_sets, namespace));
    if parents.next().is_some() {
        return None;
    }
    Some(member::in_namespace(snapshot, namespace))
}
