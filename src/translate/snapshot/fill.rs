//! How objects get into a snapshot and out of it, whether they come from a cluster or from files.

use super::{Metadata, Snapshot};
use crate::api::collection::{Collection, group_of};
use crate::api::parse;
use crate::model::Key;
use kube::api::ObjectMeta;
use serde_json::Value;

impl Snapshot {
    /// Where a manifest belongs, or `None` if edgepod does not read its kind. A manifest with no
    /// `apiVersion` is judged by its kind alone.
    pub fn collection_of(manifest: &Value) -> Option<&'static Collection> {
        let kind = manifest["kind"].as_str()?;
        let group = group_of(manifest);
        Self::collections().iter().find(|collection| {
            let resource = &collection.resource;
            resource.kind == kind && group.is_none_or(|group| group == resource.group)
        })
    }

    /// Adds or replaces an object that comes from a file.
    pub fn insert_manifest(
        &mut self,
        collection: &Collection,
        manifest: &Value,
    ) -> Result<(), parse::Error> {
        self.store_mut(collection)
            .insert_text(&manifest.to_string())
    }

    /// Adds or replaces an object as the API server sent it. One that cannot be read is noted in
    /// `unreadable`, and its last readable version stays.
    pub fn insert_text(
        &mut self,
        collection: &Collection,
        identity: &ObjectMeta,
        json: &str,
    ) -> Result<(), parse::Error> {
        let outcome = self.store_mut(collection).insert_text(json);
        if let Some(kind) = collection.kind {
            let source = identity.key().of(kind);
            match outcome {
                Ok(()) => self.unreadable.remove(&source),
                Err(_) => self.unreadable.insert(source, identity.uid.clone()),
            };
        }
        outcome
    }

    pub fn remove(&mut self, collection: &Collection, key: &Key) {
        self.store_mut(collection).remove(key);
        if let Some(kind) = collection.kind {
            self.unreadable.remove(&key.of(kind));
        }
    }

    /// Replaces a whole collection by that of `listed`, a snapshot into which a new list of it was
    /// inserted. The objects under the keys in `keep` stay as they are.
    pub fn replace(&mut self, collection: &Collection, mut listed: Self, keep: &[Key]) {
        self.unreadable
            .retain(|source, _| Some(source.kind) != collection.kind);
        self.unreadable.append(&mut listed.unreadable);
        self.replace_store(collection, listed, keep);
    }

    pub fn has_objects(&self, collection: &Collection) -> bool {
        self.store(collection).has_objects()
    }

    pub fn keys_in(&self, collection: &Collection) -> Vec<Key> {
        self.store(collection).all_keys()
    }

    pub fn metadata_in(&self, collection: &Collection, key: &Key) -> Option<&ObjectMeta> {
        self.store(collection).metadata(key)
    }

    /// An object written out again, with only the fields that were read.
    pub fn manifest(&self, collection: &Collection, key: &Key) -> Option<Value> {
        self.store(collection).manifest(key)
    }
}
