//! Checks a reference to another namespace against that namespace's ReferenceGrants.

use crate::api::gateway::ReferenceGrant;
use crate::model::fault::BackendFault;
use crate::model::{Fault, Key, Kind, Source};
use crate::translate::snapshot::{Snapshot, objects_in};

/// What a grant can tell of an object that refers to another.
#[derive(Clone, Copy)]
pub struct Referrer<'a> {
    pub group: &'a str,
    pub kind: &'a str,
    pub namespace: &'a str,
}

impl<'a> From<&'a Source> for Referrer<'a> {
    fn from(object: &'a Source) -> Self {
        Self {
            group: group_of(object.kind),
            kind: object.kind.name(),
            namespace: &object.key.namespace,
        }
    }
}

/// Checks that `from` may refer to the object `to`, whose `kind` is of the core group.
pub fn permit(snapshot: &Snapshot, from: &Source, kind: &str, to: &Key) -> Result<(), Fault> {
    if is_granted(snapshot, from.into(), "", kind, to) {
        return Ok(());
    }
    let fault = BackendFault::NoGrant {
        kind: kind.into(),
        target: to.clone(),
        from_kind: from.kind,
        from_namespace: from.key.namespace.clone(),
    };
    Err(fault.into())
}

/// Whether `to` is in the namespace of `from`, or a ReferenceGrant there covers it.
pub fn is_granted(snapshot: &Snapshot, from: Referrer, group: &str, kind: &str, to: &Key) -> bool {
    if *to.namespace == *from.namespace {
        return true;
    }
    let mut grants = objects_in(&snapshot.reference_grants, &to.namespace);
    grants.any(|(_, grant)| grant_covers(grant, from, group, kind, to))
}

fn grant_covers(grant: &ReferenceGrant, from: Referrer, group: &str, kind: &str, to: &Key) -> bool {
    let covers_source = grant.spec.from.iter().any(|source| {
        source.group == from.group
            && source.kind == from.kind
            && *source.namespace == *from.namespace
    });
    let covers_target = grant.spec.to.iter().any(|target| {
        let covers_name = target.name.as_deref().is_none_or(|name| *name == *to.name);
        target.group == group && target.kind == kind && covers_name
    });
    covers_source && covers_target
}

pub fn group_of(kind: Kind) -> &'static str {
    let group_and_version = kind.api_version().split_once('/');
    group_and_version.map_or("", |(group, _)| group)
}
