//! `edgepod migrate`: changes other controllers' objects so that they are edgepod's, and asks the
//! real translation what comes of that.
//!
//! ```text
//! files ───┐               ┌─▶ traefik: IngressRoutes become HTTPRoutes ─┐   ┌─▶ manifests
//!          ├─▶ Inventory ──┤                                             ├───┤
//! cluster ─┘               └─▶ classes: Ingresses and Gateways ──────────┘   └─▶ check ─▶ report
//! ```
//!
//! No annotation or Middleware is judged here. What only a move can bring about, such as a host
//! that was internal, is a [`remark::Remark`].

mod classes;
pub(crate) mod cluster;
mod inventory;
mod obstacle;
mod origin;
mod print;
mod private_ranges;
mod remark;
mod report;
pub mod traefik;
mod warnings;

use crate::check::{self, Id, read::Manifest};
use crate::model::Key;
use crate::translate::Settings;
use inventory::Inventory;
use origin::Origin;
use remark::{Remark, Remarks};
use std::collections::BTreeMap;

pub(crate) struct Options {
    /// The classes that move. With none, all do.
    pub from: Vec<String>,
    pub public: Vec<Key>,
    /// The classes and entry points whose objects stay off the internet.
    pub internal: Vec<String>,
    /// The Gateway for converted IngressRoutes.
    pub gateway: Key,
    pub ingress_class: String,
    pub gateway_class: String,
}

pub(crate) struct Migration {
    /// The objects as they would be after the move.
    inventory: Inventory,
    remarks: Remarks,
    /// Where each Ingress and IngressRoute that moves comes from.
    origins: BTreeMap<Id, Origin>,
}

impl Options {
    fn moves(&self, class: Option<&str>) -> bool {
        self.from.is_empty() || self.from.iter().any(|name| Some(name.as_str()) == class)
    }

    fn is_internal(&self, origin: &Origin) -> bool {
        let is_named = |name| self.internal.contains(name);
        let entry_points = &origin.entry_points;
        origin.class.iter().any(is_named)
            || (!entry_points.is_empty() && entry_points.iter().all(is_named))
    }
}

impl Migration {
    pub fn plan(manifests: Vec<Manifest>, options: &Options) -> anyhow::Result<Self> {
        let mut remarks = Remarks::default();
        let mut migration = Self {
            inventory: Inventory::new(manifests, &mut remarks),
            remarks,
            origins: BTreeMap::new(),
        };
        classes::report_unused_names(&mut migration, options);
        classes::move_ingresses(&mut migration, options)?;
        classes::move_gateways(&mut migration, options)?;
        traefik::convert(&mut migration, options)?;
        classes::require_public_gateways(&migration, options)?;
        classes::require_internal_names(&migration)?;
        warnings::about_other_controllers(&mut migration);
        Ok(migration)
    }

    fn translate(&self, settings: &Settings) -> check::Outcome {
        check::run(self.inventory.manifests(), settings)
    }

    fn remark(&mut self, object: &Id, remark: Remark) {
        self.remarks.add(object, remark);
    }
}
