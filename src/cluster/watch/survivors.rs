//! Guards that Kubernetes has deleted only because their CRD was deleted.
//!
//! That is nearly always a slip, and the hostnames go on being served. So each such guard stays in
//! force, until an object of its name takes its place or the process ends.

use crate::api::collection::Collection;
use crate::model::{Key, Kind, Source};
use crate::translate::Snapshot;
use serde_json::{Value, json};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

/// Its clones share one set, which so outlives any one cache.
#[derive(Clone, Default)]
pub struct Survivors(Rc<RefCell<BTreeMap<Source, Value>>>);

impl Survivors {
    /// Keeps the object, if it is a guard.
    pub(super) fn keep(&self, collection: &Collection, key: &Key, mut manifest: Value) {
        if let Some(kind @ (Kind::CloudflareAccessPolicy | Kind::RoutePolicy)) = collection.kind {
            let alive = json!({"metadata": {"deletionTimestamp": null}});
            json_patch::merge(&mut manifest, &alive);
            self.0.borrow_mut().insert(key.of(kind), manifest);
        }
    }

    pub(super) fn forget(&self, collection: &Collection, key: &Key) {
        if let Some(kind) = collection.kind {
            self.0.borrow_mut().remove(&key.of(kind));
        }
    }

    /// Adds the survivors to a new list of the collection, and forgets those that it replaces.
    pub(super) fn add_to(&self, collection: &Collection, listed: &mut Snapshot) {
        self.0.borrow_mut().retain(|source, manifest| {
            if Some(source.kind) != collection.kind {
                return true;
            }
            let is_replaced = listed.metadata_in(collection, &source.key).is_some();
            !is_replaced && listed.insert_manifest(collection, manifest).is_ok()
        });
    }
}
