//! What the stages make of some objects. The drafts of a cluster's parts can be added up, and a
//! draft of the whole cluster is finished into its translation.

use super::admit::Volumes;
use super::own::ledger::{Ledger, Line};
use super::read::backends::Endpoints;
use super::read::gateway::AttachedRoutes;
use super::serve::lan;
use super::settings::Settings;
use super::translation::Translation;
use crate::model::hostname::Host;
use std::collections::BTreeSet;
use std::sync::Arc;

#[derive(Clone)]
pub struct Draft {
    /// It lacks the endpoints and the writes to the ledger.
    pub translation: Translation,
    pub endpoints: Endpoints,
    /// The lines that the ledger is to have.
    pub owners: Vec<Line>,
    /// Every hostname that an object asks for, keeps dormant or balances.
    pub hostnames: BTreeSet<Host>,
    pub volumes: Volumes,
    pub attached_routes: AttachedRoutes,
}

impl Draft {
    pub fn finish(self, ledger: &Ledger, settings: &Settings) -> Translation {
        let mut translation = self.translation;
        translation.model.endpoints = self.endpoints.addresses;
        translation.external_names = self.endpoints.external_names;
        translation.followed = Arc::new(self.endpoints.followed);
        lan::close_https_without_certificates(&mut translation.model);
        // A hostname's owner is put on record before the hostname is.
        let to_ledger = ledger.update(&self.owners, settings);
        let to_ledger = to_ledger.into_iter().map(Arc::new);
        translation.writes.splice(0..0, to_ledger);
        translation
    }
}
