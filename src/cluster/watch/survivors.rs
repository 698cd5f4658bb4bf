//! Objects that Kubernetes deletes only because their CRD is deleted.
//!
//! That is nearly always a slip, so it must neither unpublish a hostname, nor take its guard away,
//! nor delete anything at Cloudflare. Such an object stays in the snapshot as it last was.

use super::RawObject;
use crate::api::collection::{Collection, Need};
use crate::cluster::write;
use crate::model::{Key, Kind};
use crate::translate::write::{Write, finalizer_of};
use crate::translate::{Metadata, Snapshot};
use kube::Client;
use std::collections::BTreeSet;

/// The survivors of one collection.
#[derive(Default)]
pub struct Survivors(BTreeSet<Key>);

impl Survivors {
    /// Returns whether the object is to stay. One of an optional kind that guards nothing does not,
    /// since its CRD may never come back.
    pub fn keep(&mut self, collection: &Collection, key: &Key) -> bool {
        let stays = collection.need == Need::Required || is_guard(collection);
        if stays {
            self.0.insert(key.clone());
        }
        stays
    }

    pub fn forget(&mut self, key: &Key) {
        self.0.remove(key);
    }

    /// Once the CRD is back, only a guard stays, until an object of its name takes its place.
    pub fn after_list(&mut self, collection: &Collection, listed: &Snapshot) {
        let is_replaced = |key: &Key| listed.metadata_in(collection, key).is_some();
        self.0
            .retain(|key| is_guard(collection) && !is_replaced(key));
    }

    pub fn keys(&self) -> impl Iterator<Item = Key> {
        self.0.iter().cloned()
    }
}

fn is_guard(collection: &Collection) -> bool {
    matches!(
        collection.kind,
        Some(Kind::CloudflareAccessPolicy | Kind::RoutePolicy)
    )
}

/// Takes our finalizer off, or the CRD could neither go nor be applied again.
pub async fn release(client: &Client, collection: &Collection, object: &RawObject) {
    let Some(kind) = collection.kind else {
        return;
    };
    let source = object.identity.key().of(kind);
    if let Some(finalizer) = finalizer_of(kind)
        && let Some(write) = Write::finalizer(&source, &object.identity, finalizer, false)
    {
        // Every pod tries. A conflict means a newer version, which brings another try.
        write::perform(client, &write).await.ok();
    }
}
