//! What the flags decide for the controller.

use crate::api::{edge_pod::Policy, names};
use crate::cloudflare::{self, account::Reach};
use crate::model::{Fault, Key};
use crate::translate::{self, Metadata, Snapshot};
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

const OBJECTS_BEFORE_STRETCH: usize = 10;

#[derive(Clone, Debug)]
pub struct Settings {
    /// Its `owner_id` is filled in once the cluster is known.
    pub translation: translate::Settings,
    pub cluster_name: Option<String>,
    pub account_id: Option<String>,
    pub deletion_limits: cloudflare::dns::Limits,
    /// How often Cloudflare is read again when nothing has changed here.
    pub resync: Duration,
    /// The machine's roots, for a Consul whose Secret has none.
    pub ca_bundle: PathBuf,
    pub role: Role,
    pub handoff: HandoffSettings,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// A pod on the host network, which runs Envoy and cloudflared while it serves.
    Edge,
    /// A normal pod that never runs them.
    Controller,
}

#[derive(Clone, Debug)]
pub struct HandoffSettings {
    pub policy: Policy,
    /// Whether the edge pod stays after a hand-off, ready to take the traffic back.
    pub standby: bool,
    /// How long the pod network must have worked before a first hand-off.
    pub settle: Duration,
    /// `None` suits the number to the cluster.
    pub controller_replicas: Option<i32>,
    /// Where this pod listens for proxies.
    pub control_address: SocketAddr,
    /// This pod's addresses, where they are known.
    pub own_ips: Vec<IpAddr>,
}

/// The default is for commands that only read, and hand nothing off.
impl Default for HandoffSettings {
    fn default() -> Self {
        Self {
            policy: Policy::Never,
            standby: true,
            settle: Duration::ZERO,
            controller_replicas: None,
            control_address: ([0; 4], 0).into(),
            own_ips: Vec::new(),
        }
    }
}

impl Settings {
    /// The account that an object names, or else the setting's, or else the token's.
    pub(super) fn account(
        &self,
        named: Option<&str>,
        reach: &Reach,
        hostnames: &[String],
    ) -> Result<String, Fault> {
        if let Some(account) = named
            && !account.is_empty()
        {
            return Ok(account.into());
        }
        match &self.account_id {
            Some(account) => Ok(account.clone()),
            None => reach.account_for(hostnames),
        }
    }

    /// The resync of a kind that has `count` objects. It stretches by `each` for all but the first
    /// few, so that it alone cannot use up the rate limit.
    pub(super) fn resync_for(&self, count: usize, each: Duration) -> Duration {
        let extra = count.saturating_sub(OBJECTS_BEFORE_STRETCH);
        self.resync.max(each * extra as u32)
    }

    /// The key of the EdgePod object, and of the chart's Deployment.
    pub fn install(&self) -> Key {
        self.translation.own(names::INSTALL)
    }

    pub(super) fn is_uninstalled(&self, snapshot: &Snapshot) -> bool {
        let Some(install) = snapshot.installs.get(&self.install()) else {
            return false;
        };
        install.metadata.annotation(names::UNINSTALLED).is_some()
    }
}
