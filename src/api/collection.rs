//! Describes a set of objects that edgepod reads: their kind, which of them, and how much they
//! matter. The list of all such sets is in `translate/snapshot/mod.rs`.

use crate::model::Kind;
use kube::Resource;
use kube::api::ApiResource;

/// The objects that one watch follows and one field of a snapshot holds.
#[derive(Debug)]
pub struct Collection {
    /// The name of that field.
    pub(crate) field: &'static str,
    pub resource: ApiResource,
    /// `None` for a kind that edgepod never reports on.
    pub kind: Option<Kind>,
    pub scope: Scope,
    pub need: Need,
}

/// Which objects of a kind are read from a cluster.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    Everywhere,
    /// Those that edgepod made, in any namespace.
    Managed,
    /// Those in edgepod's namespace.
    OwnNamespace,
    /// Those that edgepod made in its own namespace.
    ManagedInOwnNamespace,
    /// The one in edgepod's namespace that has the install's name.
    Install,
    /// The chart's pods, and the spare.
    EdgePods,
}

/// What happens when a cluster does not give the objects.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Need {
    /// Nothing is translated until they have been listed.
    Required,
    /// Without the CRD there are taken to be none. The Gateway API need not be installed, and an
    /// upgrade may come before the CRDs that it adds.
    IfInstalled,
    /// Without the right to list them there are taken to be none. They only help to place pods, and
    /// a role that was written for version 0.1 does not grant them.
    IfPermitted,
    /// Without the CRD or the right there are taken to be none. The kind is another product's, and
    /// what names a missing one is closed.
    IfAvailable,
}

impl Collection {
    pub(crate) fn new<K>(field: &'static str, scope: Scope, need: Need) -> Self
    where
        K: Resource<DynamicType = ()>,
    {
        let resource = ApiResource::erase::<K>(&());
        Self {
            field,
            kind: resource.kind.parse().ok(),
            resource,
            scope,
            need,
        }
    }

    pub fn is_ours(&self) -> bool {
        self.resource.group == super::names::GROUP
    }

    /// Whether the objects tell what runs where, which only a cluster can know.
    pub fn describes_workloads(&self) -> bool {
        let is_workload = matches!(
            self.scope,
            Scope::Managed | Scope::Install | Scope::EdgePods
        );
        is_workload || self.resource.kind == "Node"
    }
}

/// The API group that a manifest names: empty for the core group, and `None` if it names none.
pub fn group_of(manifest: &serde_json::Value) -> Option<&str> {
    let api_version = manifest["apiVersion"].as_str()?;
    match api_version.split_once('/') {
        Some((group, _version)) => Some(group),
        None => Some(""),
    }
}
