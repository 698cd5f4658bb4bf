//! The cluster as a running controller sees it, for a command that runs elsewhere.

use super::certificates::{Patience, Reader};
use super::view::{self, View};
use crate::api::names::INSTALL;
use crate::model::fault::ControllerFault;
use crate::model::{Fault, Key};
use crate::translate::{self, Snapshot};

impl View {
    /// Translates with the settings that the controller has recorded. ExternalNames are not
    /// resolved, since only the node can do that.
    pub async fn as_installed(
        kube: &kube::Client,
        namespace: &str,
        mut snapshot: Snapshot,
    ) -> Result<(Self, translate::Settings), Fault> {
        let never_ran = || ControllerFault::NeverRan {
            namespace: namespace.into(),
        };
        let install = snapshot.installs.get(&Key::new(namespace, INSTALL));
        let status = install
            .and_then(|install| install.status.clone())
            .ok_or_else(never_ran)?;
        let recorded = status.settings.ok_or_else(never_ran)?;
        let settings = serde_json::from_str(&recorded).map_err(|_| never_ran())?;
        let owner = view::owner(&snapshot, status.owner_id.as_deref()).ok_or_else(never_ran)?;

        // A first translation shows which certificates to read, and which patterns Envoy would refuse.
        let draft = translate::translate(&snapshot, &settings);
        let reader = Reader::default();
        tokio::select! {
            _ = reader.follow(&draft.references, Patience::FirstModel) => {}
            () = reader.run(kube) => {}
        }
        snapshot.readings = reader.readings();
        snapshot.verdicts.rejected = draft.model.refused_patterns();
        for rejection in status.rejected {
            if let Some(source) = rejection.source() {
                snapshot.verdicts.rejected.insert(source, rejection.message);
            }
        }
        let view = Self::new(snapshot, &settings, owner, translate::translate);
        Ok((view, settings))
    }
}
