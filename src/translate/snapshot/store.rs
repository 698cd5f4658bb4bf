//! The objects of one collection, and the means to reach them without knowing their type.

use super::Metadata;
use crate::api::parse;
use crate::model::Key;
use itertools::EitherOrBoth::{Both, Left, Right};
use itertools::Itertools;
use kube::Resource;
use kube::api::ObjectMeta;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::sync::Arc;

/// An annotation in which kubectl keeps a second copy of the object.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Cheap to clone: a change copies only the index of the kind that changed.
pub type Store<T> = Arc<BTreeMap<Key, Arc<T>>>;

/// The keys of the objects that have come, gone or been replaced.
pub fn changed_keys<'a, T>(
    before: &'a Store<T>,
    after: &'a Store<T>,
) -> impl Iterator<Item = &'a Key> {
    let stores = (!Arc::ptr_eq(before, after)).then_some((before, after));
    let pairs = stores.into_iter().flat_map(|(before, after)| {
        before
            .iter()
            .merge_join_by(after.iter(), |(old_key, old), (new_key, new)| {
                // Nearly all objects are the same, and their keys need not be compared.
                if Arc::ptr_eq(old, new) {
                    Ordering::Equal
                } else {
                    old_key.cmp(new_key)
                }
            })
    });
    pairs.filter_map(|pair| match pair {
        Both((_, old), (_, new)) if Arc::ptr_eq(old, new) => None,
        Both((key, _), _) | Left((key, _)) | Right((key, _)) => Some(key),
    })
}

pub fn objects_in<'a, T>(
    store: &'a Store<T>,
    namespace: &str,
) -> impl Iterator<Item = (&'a Key, &'a Arc<T>)> {
    let from_first = store.range(Key::new(namespace, "")..);
    from_first.take_while(move |(key, _)| *key.namespace == *namespace)
}

pub fn keys_in<'a, T>(store: &'a Store<T>, namespace: &str) -> impl Iterator<Item = &'a Key> {
    objects_in(store, namespace).map(|(key, _)| key)
}

/// A store of any type. An insertion that fails changes nothing.
pub(super) trait AnyStore {
    fn insert_text(&mut self, json: &str) -> Result<(), parse::Error>;
    fn remove(&mut self, key: &Key);
    fn has_objects(&self) -> bool;
    fn all_keys(&self) -> Vec<Key>;
    fn metadata(&self, key: &Key) -> Option<&ObjectMeta>;
    fn manifest(&self, key: &Key) -> Option<Value>;
}

impl<K: Resource + Clone + Serialize + DeserializeOwned> AnyStore for Store<K> {
    fn insert_text(&mut self, json: &str) -> Result<(), parse::Error> {
        insert(self, parse::text(json)?);
        Ok(())
    }

    fn remove(&mut self, key: &Key) {
        Arc::make_mut(self).remove(key);
    }

    fn has_objects(&self) -> bool {
        !self.is_empty()
    }

    fn all_keys(&self) -> Vec<Key> {
        self.keys().cloned().collect()
    }

    fn metadata(&self, key: &Key) -> Option<&ObjectMeta> {
        Some(self.get(key)?.meta())
    }

    fn manifest(&self, key: &Key) -> Option<Value> {
        serde_json::to_value(self.get(key)?).ok()
    }
}

fn insert<K: Resource + Clone>(store: &mut Store<K>, mut object: K) {
    trim(object.meta_mut());
    // A parsed list of one has room for four. A copy has only the room that it needs.
    let compact = Arc::new(object.clone());
    Arc::make_mut(store).insert(object.meta().key(), compact);
}

/// Drops the parts of an object that are often larger than the rest, and never read.
fn trim(metadata: &mut ObjectMeta) {
    metadata.managed_fields = None;
    if let Some(annotations) = &mut metadata.annotations {
        annotations.remove(LAST_APPLIED);
        if annotations.is_empty() {
            metadata.annotations = None;
        }
    }
}

/// Replaces all of a store's objects, except those under the keys that are to be kept.
pub(super) fn replace<K>(store: &mut Store<K>, mut new: Store<K>, keep: &[Key]) {
    for key in keep {
        if let Some(object) = store.get(key) {
            Arc::make_mut(&mut new).insert(key.clone(), Arc::clone(object));
        }
    }
    *store = new;
}

/// Declares `Snapshot`, the list of its collections, and the way from each to its field.
macro_rules! declare_snapshot {
    (
        collections {
            $($(#[$doc:meta])* $field:ident: $type:ty [$scope:ident, $need:ident],)*
        }
        other_fields {
            $($(#[$other_doc:meta])* pub $other:ident: $other_type:ty,)*
        }
    ) => {
        #[derive(Clone, Default)]
        pub struct Snapshot {
            $($(#[$doc])* pub $field: Store<$type>,)*
            $($(#[$other_doc])* pub $other: $other_type,)*
        }

        impl Snapshot {
            /// All that edgepod reads.
            pub fn collections() -> &'static [Collection] {
                static ALL: LazyLock<Vec<Collection>> = LazyLock::new(|| {
                    vec![$(
                        Collection::new::<$type>(stringify!($field), Scope::$scope, Need::$need),
                    )*]
                });
                &ALL
            }

            /// An object that has been replaced counts as changed, even if it says the same.
            pub fn is_same(&self, other: &Self) -> bool {
                $(changed_keys(&self.$field, &other.$field).next().is_none() &&)*
                $(self.$other == other.$other)&&*
            }

            pub fn has_objects_in(&self, namespace: &str) -> bool {
                $(keys_in(&self.$field, namespace).next().is_some())||*
            }

            fn store(&self, collection: &Collection) -> &dyn AnyStore {
                match collection.field {
                    $(stringify!($field) => &self.$field,)*
                    _ => unreachable!("every collection is made from a field"),
                }
            }

            fn store_mut(&mut self, collection: &Collection) -> &mut dyn AnyStore {
                match collection.field {
                    $(stringify!($field) => &mut self.$field,)*
                    _ => unreachable!("every collection is made from a field"),
                }
            }

            fn replace_store(&mut self, collection: &Collection, new: Self, keep: &[Key]) {
                match collection.field {
                    $(stringify!($field) => store::replace(&mut self.$field, new.$field, keep),)*
                    _ => unreachable!("every collection is made from a field"),
                }
            }
        }
    };
}

pub(super) use declare_snapshot;
