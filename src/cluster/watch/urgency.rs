//! How soon a change must be acted on. Most changes in a cluster move no traffic.

use crate::api::collection::Collection;
use crate::api::names::{GROUP, LEDGER_PREFIX};
use crate::model::{Key, Kind};
use crate::translate::Snapshot;
use foldhash::HashSet;
use kube::api::ObjectMeta;
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Urgency {
    /// It is stored, and wakes no one.
    None,
    /// It can wait a moment, to share the translation of a change that does move traffic.
    Soon,
    Now,
}

/// The Services that matter.
pub struct Followed {
    pub backends: Arc<HashSet<Key>>,
    /// edgepod itself calls these.
    pub own: [Key; 2],
}

/// What decides the urgency of a change, as it is before the change or after it.
#[derive(PartialEq)]
pub(super) enum Gist {
    Absent,
    /// An EndpointSlice, which matters as much as its Service.
    Slice(Urgency),
    /// A Service that no route names, and that asks for nothing itself.
    IdleService,
    Ledger,
    /// The metadata of an Ingress or a route, without its version.
    Route(Box<ObjectMeta>),
    Other,
}

impl Gist {
    /// With no Services `followed` yet, all of them matter.
    pub fn of(
        snapshot: &Snapshot,
        collection: &Collection,
        key: &Key,
        followed: Option<&Followed>,
    ) -> Self {
        let Some(metadata) = snapshot.metadata_in(collection, key) else {
            return Self::Absent;
        };
        match (collection.kind, followed) {
            (Some(Kind::Secret), _) if key.name.starts_with(LEDGER_PREFIX) => Self::Ledger,
            (Some(Kind::Ingress | Kind::HTTPRoute | Kind::GRPCRoute), _) => {
                Self::Route(Box::new(ObjectMeta {
                    resource_version: None,
                    ..metadata.clone()
                }))
            }
            (Some(Kind::Service), Some(followed)) if followed.is_idle(snapshot, key) => {
                Self::IdleService
            }
            (_, Some(followed)) if collection.resource.kind == "EndpointSlice" => {
                Self::Slice(followed.urgency_of_slice(snapshot, key))
            }
            _ => Self::Other,
        }
    }
}

/// An app arrives as a Service, its slice and its route. A line in the ledger and the route's status
/// follow. Translated at once, the others would be in the way of this route or of the next.
pub(super) fn of_change(before: &Gist, after: &Gist) -> Urgency {
    use Gist::{Absent, IdleService, Ledger, Route, Slice};
    match (before, after) {
        (Slice(before), Slice(after)) => *before.max(after),
        (Absent, Slice(urgency)) | (Slice(urgency), Absent) => *urgency,
        (Absent, IdleService) | (_, Ledger) => Urgency::Soon,
        // A new spec is a new generation, so with the same metadata only the status has changed.
        (Route(before), Route(after)) if before == after => Urgency::Soon,
        _ => Urgency::Now,
    }
}

impl Followed {
    fn urgency_of_slice(&self, snapshot: &Snapshot, key: &Key) -> Urgency {
        let slice = snapshot.endpoint_slices.get(key);
        let Some(name) = slice.and_then(|slice| slice.service.as_deref()) else {
            return Urgency::None;
        };
        let service = Key::new(&key.namespace, name);
        if self.own.contains(&service) || self.backends.contains(&service) {
            Urgency::Now
        } else {
            Urgency::None
        }
    }

    fn is_idle(&self, snapshot: &Snapshot, key: &Key) -> bool {
        let Some(service) = snapshot.services.get(key) else {
            return false;
        };
        let mut annotations = service.metadata.annotations.iter().flatten();
        let r#type = service.spec.as_ref().and_then(|spec| spec.type_.as_deref());
        let asks_for_something =
            r#type == Some("LoadBalancer") || annotations.any(|(name, _)| name.starts_with(GROUP));
        !asks_for_something && !self.backends.contains(key) && !self.own.contains(key)
    }
}
