//! One state of the cluster, and what follows from it.

use super::settings::Settings;
use crate::api::edge_pod::{EdgePod, Handoff};
use crate::cloudflare::mark::Owner;
use crate::model::{Key, Model};
use crate::translate::{self, Snapshot, Translation, translate};
use std::sync::Arc;

#[derive(Clone)]
pub struct View {
    pub snapshot: Snapshot,
    /// Its model has been moved to `whole`.
    pub translation: Arc<Translation>,
    /// The model of every tunnel, wherever it is served.
    pub whole: Arc<Model>,
    /// The state of the hand-off, as it is stored.
    pub handoff: Handoff,
    pub owner: Owner,
}

/// Who this install is at Cloudflare. The UID of `kube-system` tells one cluster from another.
pub(super) fn owner(snapshot: &Snapshot, cluster_name: Option<&str>) -> Option<Owner> {
    let kube_system = snapshot.namespaces.get(&Key::new("", "kube-system"))?;
    let uid = kube_system.metadata.uid.as_deref()?;
    Some(Owner::new(cluster_name, uid))
}

impl View {
    pub(super) fn new(
        snapshot: Snapshot,
        settings: &translate::Settings,
        owner: Owner,
        translate: impl FnOnce(&Snapshot, &translate::Settings) -> Translation,
    ) -> Self {
        let settings = translate::Settings {
            owner_id: owner.id.clone(),
            ..settings.clone()
        };
        let mut translation = translate(&snapshot, &settings);
        let whole = Arc::new(std::mem::take(&mut translation.model));
        Self {
            handoff: snapshot.handoff(&settings.namespace),
            snapshot,
            translation: Arc::new(translation),
            whole,
            owner,
        }
    }

    /// The EdgePod object, whose status speaks for the whole install.
    pub(super) fn install(&self, settings: &Settings) -> Option<&EdgePod> {
        let install = self.snapshot.installs.get(&settings.install())?;
        Some(install)
    }
}

impl Settings {
    /// `None` while the snapshot does not show which cluster this is.
    pub fn view(&self, snapshot: Snapshot) -> Option<View> {
        self.view_by(snapshot, translate)
    }

    pub(super) fn view_by(
        &self,
        snapshot: Snapshot,
        translate: impl FnOnce(&Snapshot, &translate::Settings) -> Translation,
    ) -> Option<View> {
        let owner = owner(&snapshot, self.cluster_name.as_deref())?;
        Some(View::new(snapshot, &self.translation, owner, translate))
    }
}
