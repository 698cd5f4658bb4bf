//! The members: objects of the kinds of which a cluster has one or more for each app.
//!
//! A member is in one part, unless its ties make it common. Objects of all other kinds are always
//! common, which means that every part is translated together with them.

use crate::model::{Key, Kind, Source};
use crate::translate::snapshot::{Snapshot, Store, changed_keys, keys_in};
use std::sync::Arc;

/// Lists the kinds of members, each with its field of the snapshot.
macro_rules! members {
    ($($kind:ident in $field:ident,)*) => {
        pub fn is_member_kind(kind: Kind) -> bool {
            matches!(kind, $(Kind::$kind)|*)
        }

        pub fn count(snapshot: &Snapshot) -> usize {
            [$(snapshot.$field.len()),*].iter().sum()
        }

        /// The members that have come, gone or changed.
        pub fn changed(before: &Snapshot, after: &Snapshot) -> Vec<Source> {
            let mut members = Vec::new();
            $(members.extend(changed_keys(&before.$field, &after.$field).map(|key| key.of(Kind::$kind)));)*
            members
        }

        pub fn in_namespace(snapshot: &Snapshot, namespace: &str) -> Vec<Source> {
            let mut members = Vec::new();
            $(members.extend(keys_in(&snapshot.$field, namespace).map(|key| key.of(Kind::$kind)));)*
            members
        }

        pub fn without_any(snapshot: &Snapshot) -> Snapshot {
            Snapshot {
                $($field: Store::default(),)*
                ..snapshot.clone()
            }
        }

        fn copy(member: &Source, from: &Snapshot, to: &mut Snapshot) {
            match member.kind {
                $(Kind::$kind => copy_entry(&member.key, &from.$field, &mut to.$field),)*
                _ => {}
            }
        }
    };
}

members! {
    Ingress in ingresses,
    HTTPRoute in http_routes,
    GRPCRoute in grpc_routes,
    DnsRecord in dns_records,
    CloudflareAccessPolicy in access_policies,
    RoutePolicy in route_policies,
}

pub fn all(snapshot: &Snapshot) -> Vec<Source> {
    changed(&Snapshot::default(), snapshot)
}

/// The snapshot, with no members but these.
pub fn only<'a>(snapshot: &Snapshot, members: impl IntoIterator<Item = &'a Source>) -> Snapshot {
    let mut narrowed = without_any(snapshot);
    for member in members {
        copy(member, snapshot, &mut narrowed);
    }
    narrowed
}

fn copy_entry<T>(key: &Key, from: &Store<T>, to: &mut Store<T>) {
    if let Some(object) = from.get(key) {
        Arc::make_mut(to).insert(key.clone(), object.clone());
    }
}
