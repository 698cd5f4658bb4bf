//! What statuses and Events would say, as lines of the log.

use super::cluster::Cluster;
use super::folder::Folder;
use crate::model::{Kind, Source, TunnelToken};
use crate::translate::Translation;
use std::collections::BTreeSet;
use std::fmt::Display;

const NEEDS_CLUSTER: &str =
    "it has no effect, since it needs a cluster and an API token; remove it";

#[derive(Default)]
pub struct Notices {
    pub warnings: BTreeSet<String>,
    /// The records that a person must see to.
    chores: BTreeSet<String>,
}

impl Notices {
    /// Logs what is new.
    pub fn replace(&mut self, new: Self) {
        for warning in new.warnings.difference(&self.warnings) {
            tracing::warn!("{warning}");
        }
        for chore in new.chores.difference(&self.chores) {
            tracing::info!("{chore}");
        }
        if new.warnings.is_empty() && !self.warnings.is_empty() {
            tracing::info!("every manifest is served as it is written");
        }
        *self = new;
    }

    fn warn(&mut self, subject: impl Display, why: impl Display) {
        self.warnings.insert(format!("{subject}: {why}"));
    }

    fn add_files(&mut self, folder: &Folder) {
        for (path, why) in &folder.broken {
            let is_lost_guard = folder.lost_guards.contains(path);
            let effect = if is_lost_guard && folder.lacks_safe_set {
                "It may hold a guard, so only what Access guards is served"
            } else if is_lost_guard {
                "It may hold a guard, so no edit is served until it is mended"
            } else if folder.has_good_version(path) {
                "Its last good version is served, until the next reboot"
            } else {
                "It is left out"
            };
            self.warn(path.display(), format!("{why}. {effect}"));
        }
    }

    fn add_tunnels(&mut self, cluster: &Cluster, translation: &Translation, token: &TunnelToken) {
        for (key, plan) in &translation.tunnels {
            let tunnel = key.of(Kind::CloudflareTunnel);
            if *key != cluster.settings.default_tunnel() {
                self.warn(
                    tunnel,
                    "only the default tunnel runs from files; use that one",
                );
                continue;
            }
            for fault in plan.faults.iter().chain(&plan.needs_api()) {
                self.warn(&tunnel, fault);
            }
            if let Some(refusal) = cluster.snapshot().edge_refusal(key) {
                self.warn(&tunnel, refusal.fault(&token.id));
            }
        }
    }

    fn add_access_policies(&mut self, translation: &Translation) {
        for (key, plan) in &translation.access {
            let policy = key.of(Kind::CloudflareAccessPolicy);
            if plan.object.spec.application.is_none() {
                let why = "what it names is closed, since no application can be made from files; \
                           name one in spec.application";
                self.warn(policy, why);
            } else if let Some(fault) = &plan.fault {
                self.warn(policy, fault);
            }
        }
    }
}

pub fn of(
    folder: &Folder,
    cluster: &Cluster,
    translation: &Translation,
    token: &TunnelToken,
) -> Notices {
    let mut notices = Notices::default();
    notices.add_files(folder);
    notices.warnings.extend(cluster.remarks.iter().cloned());
    for (object, fault) in &translation.faults {
        notices.warn(object, fault);
    }
    notices.add_tunnels(cluster, translation, token);
    notices.add_access_policies(translation);
    for object in needing_a_cluster(translation) {
        notices.warn(object, NEEDS_CLUSTER);
    }
    let records = translation.records.iter().filter_map(|want| want.by_hand());
    notices.chores.extend(records.map(|chore| chore.message()));
    notices
}

fn needing_a_cluster(translation: &Translation) -> impl Iterator<Item = Source> {
    let balancers = translation.balancers.keys();
    let cloudflareds = translation.cloudflareds.keys();
    balancers
        .map(|key| key.of(Kind::CloudflareLoadBalancer))
        .chain(cloudflareds.map(|key| key.of(Kind::Cloudflared)))
}
