//! What `read` would otherwise find by going through every Service and every EndpointSlice. It is
//! kept from one translation to the next.

use crate::api::endpoint_slice::EndpointSlice;
use crate::model::Key;
use crate::translate::snapshot::{Snapshot, Store, changed_keys};
use k8s_openapi::api::core::v1::Service;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

#[derive(Default)]
pub struct Directory {
    /// The Services that may be more to edgepod than backends.
    pub asking_services: BTreeSet<Key>,
    /// The EndpointSlices of each Service that has any.
    slices: BTreeMap<Key, Vec<Arc<EndpointSlice>>>,
}

/// Says whether a Service belongs among the `asking_services`.
type MayAsk<'a> = &'a dyn Fn(&Service) -> bool;

impl Directory {
    pub fn new(snapshot: &Snapshot, may_ask: MayAsk) -> Self {
        let mut directory = Self::default();
        for (key, service) in snapshot.services.iter() {
            if may_ask(service) {
                directory.asking_services.insert(key.clone());
            }
        }
        directory.update_slices(&Store::default(), &snapshot.endpoint_slices);
        directory
    }

    pub fn slices_of(&self, service: &Key) -> &[Arc<EndpointSlice>] {
        self.slices.get(service).map_or(&[], Vec::as_slice)
    }

    /// Returns the Services whose slices have changed.
    pub fn update_slices(
        &mut self,
        before: &Store<EndpointSlice>,
        after: &Store<EndpointSlice>,
    ) -> BTreeSet<Key> {
        let mut changed = BTreeSet::new();
        for key in changed_keys(before, after) {
            if let Some(old) = before.get(key)
                && let Some(service) = service_of(key, old)
            {
                self.remove_slice(&service, old);
                changed.insert(service);
            }
            if let Some(new) = after.get(key)
                && let Some(service) = service_of(key, new)
            {
                let slices = self.slices.entry(service.clone()).or_default();
                slices.push(new.clone());
                changed.insert(service);
            }
        }
        changed
    }

    fn remove_slice(&mut self, service: &Key, old: &Arc<EndpointSlice>) {
        let mut slices = self.slices.remove(service).unwrap_or_default();
        slices.retain(|slice| !Arc::ptr_eq(slice, old));
        if !slices.is_empty() {
            self.slices.insert(service.clone(), slices);
        }
    }
}

fn service_of(key: &Key, slice: &EndpointSlice) -> Option<Key> {
    Some(Key {
        namespace: key.namespace.clone(),
        name: slice.service.as_deref()?.into(),
    })
}
