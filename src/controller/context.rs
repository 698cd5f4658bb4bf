//! What each reconciler is given.

use super::driver::Writer;
use super::settings::Settings;
use super::token::{Grant, TokenWatcher};
use super::view::View;
use crate::cloudflare::Change;
use crate::cluster::write;
use crate::dataplane::DataPlane;
use crate::handoff::hub::Hub;
use crate::model::{Fault, Key, Source};
use crate::translate::write::Write;
use std::collections::BTreeMap;
use std::sync::Arc;
use tokio::sync::watch;

/// The world that the reconcilers follow. Each change of it wakes all of them.
#[derive(Clone)]
pub(super) struct Moment {
    pub view: Arc<View>,
    pub grant: Grant,
    /// Counts the calls of [`Context::reread_dns`].
    pub dns_rereads: u64,
}

impl Moment {
    /// Whether the install is meant to run without Cloudflare's API.
    pub fn has_only_tunnel_token(&self) -> bool {
        let mut tunnels = self.view.snapshot.tunnels.values();
        let has_tunnel =
            matches!(self.grant.tunnel, Some(Ok(_))) || tunnels.any(|tunnel| tunnel.is_given());
        has_tunnel && self.grant.lacks_api_token()
    }
}

/// What stays the same for as long as the API server is connected.
#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    pub kube: &'a kube::Client,
    pub settings: &'a Settings,
    pub cloudflare: &'a TokenWatcher,
    pub plane: &'a DataPlane,
    pub hub: &'a Hub,
    /// Gateways' Services that the API server would not take, and why.
    pub refused_services: &'a watch::Sender<BTreeMap<Key, String>>,
    pub moments: &'a watch::Sender<Moment>,
}

impl Context<'_> {
    /// Has the DNS reconciler read Cloudflare again before its time.
    pub fn reread_dns(&self) {
        self.moments.send_modify(|moment| moment.dns_rereads += 1);
    }

    /// In a dry run, the first of these changes, as the fault of the object that is waiting for it.
    pub fn held_back(&self, changes: &[Change]) -> Option<Fault> {
        if !self.cloudflare.client.is_dry_run() {
            return None;
        }
        changes.first().map(Fault::dry_run)
    }

    /// Whether this pod's cloudflared for the tunnel is connected, if it runs one.
    pub fn local_connector(&self, tunnel: &Key) -> Option<bool> {
        let connectors = self.plane.connectors.borrow();
        connectors.get(&tunnel.to_string()).copied()
    }
}

impl Writer for kube::Client {
    async fn write_all(&self, writes: &[Write]) -> Vec<Source> {
        let failures = write::perform_all(self, writes).await;
        failures
            .into_iter()
            .map(|(write, _)| write.target.clone())
            .collect()
    }
}
