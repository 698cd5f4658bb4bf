//! What differs between two snapshots, if it touches only some members.

use super::member;
use crate::api::names::{DNS_READY, LEDGER_PREFIX};
use crate::api::tunnel::CloudflareTunnel;
use crate::model::hostname::Host;
use crate::model::{Key, Source};
use crate::translate::Indexes;
use crate::translate::inputs::Inputs;
use crate::translate::read::directory::Directory;
use crate::translate::read::service::annotated::may_ask;
use crate::translate::snapshot::{Snapshot, Store, changed_keys, keys_in};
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
    /// Nothing has changed but EndpointSlices.
    pub are_only_to_slices: bool,
}

impl Changes {
    /// Also brings `indexes` up to date. Returns `None` if a change may touch every hostname.
    pub fn find(before: &Snapshot, inputs: Inputs, indexes: &mut Indexes) -> Option<Self> {
        let after = inputs.snapshot;
        let mut secrets = changed_keys(&before.secrets, &after.secrets);
        let mut tunnels = changed_keys(&before.tunnels, &after.tunnels);
        let is_confined = surroundings(before).is_same(&surroundings(after))
            && secrets.all(|key| key.name.starts_with(LEDGER_PREFIX))
            && tunnels.all(|key| differs_only_in_tally(before, after, key));
        if !is_confined {
            return None;
        }

        let mut members = member::changed(before, after);
        for namespace in changed_keys(&before.namespaces, &after.namespaces) {
            if has_common_objects(after, &indexes.directory, &namespace.name) {
                return None;
            }
            members.extend(member::in_namespace(after, &namespace.name));
        }
        let mut owners = Vec::new();
        for name in indexes.ledger.read_again(after, inputs.settings) {
            // A name such as `*@shop/web` is a tunnel's catch-all, whose owner bears on every hostname.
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
        let with_new_slices = Snapshot {
            endpoint_slices: after.endpoint_slices.clone(),
            ..before.clone()
        };
        Some(Self {
            members,
            owners,
            services,
            slices: directory.update_slices(&before.endpoint_slices, &after.endpoint_slices),
            are_only_to_slices: with_new_slices.is_same(after),
        })
    }
}

/// The snapshot without all that `find` looks at by itself. A change to anything here, a new field of
/// the snapshot too, counts as touching every hostname.
fn surroundings(snapshot: &Snapshot) -> Snapshot {
    Snapshot {
        namespaces: Store::default(),
        services: Store::default(),
        endpoint_slices: Store::default(),
        secrets: Store::default(),
        tunnels: Store::default(),
        ..member::without_any(snapshot)
    }
}

/// A tunnel's status counts its records, so it changes with every new hostname. No part depends on
/// those counts.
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

/// A Namespace bears on all objects in it: its labels select them, and they end with it.
fn has_common_objects(snapshot: &Snapshot, directory: &Directory, namespace: &str) -> bool {
    let mut services = directory.asking_services.iter();
    services.any(|service| *service.namespace == *namespace)
        || keys_in(&snapshot.tunnels, namespace).next().is_some()
        || surroundings(snapshot).has_objects_in(namespace)
}
