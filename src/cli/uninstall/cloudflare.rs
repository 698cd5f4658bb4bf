//! Removes what an install owns at Cloudflare.
//!
//! Adopted tunnels stay, and so does whatever belongs to a tunnel with `deletionPolicy: Retain`.

use crate::cli::survey::Survey;
use crate::cloudflare::dns::Syncer;
use crate::cloudflare::mark::object_digest;
use crate::cloudflare::{Change, Client, Error, NoJournal, access, balancer, tunnel};
use crate::model::{Key, Kind, hostname::Host};
use crate::translate::Metadata;
use kube::api::ObjectMeta;
use std::collections::BTreeSet;

/// Returns what was removed or, with a client that only reads, what would be.
pub async fn remove_all(survey: &Survey, client: &Client) -> Result<Vec<Change>, Error> {
    let mut removal = Removal {
        survey,
        client,
        changes: Vec::new(),
    };
    removal.leave_balancers().await?;
    removal.remove_records().await?;
    removal.remove_tunnels().await?;
    // Access goes last, so that nothing that still answers is left unguarded.
    removal.remove_access().await?;
    Ok(removal.changes)
}

struct Removal<'a> {
    survey: &'a Survey,
    client: &'a Client,
    changes: Vec<Change>,
}

impl Removal<'_> {
    async fn leave_balancers(&mut self) -> Result<(), Error> {
        let view = &self.survey.view;
        for object in view.snapshot.load_balancers.values() {
            if self.belongs_to_retained_tunnel(&object.metadata) {
                continue;
            }
            let Ok(host) = Host::parse(Some(&object.spec.hostname)) else {
                continue;
            };
            let mut memory = object.status.clone().unwrap_or_default().memory;
            let mut run = balancer::Run {
                client: self.client,
                owner: &view.owner,
                memory: &mut memory,
                journal: &NoJournal,
                changes: &mut self.changes,
            };
            run.leave(&host, false).await?;
        }
        Ok(())
    }

    async fn remove_records(&mut self) -> Result<(), Error> {
        let view = &self.survey.view;
        let mut kept = BTreeSet::new();
        for (key, record) in view.snapshot.dns_records.iter() {
            if self.belongs_to_retained_tunnel(&record.metadata) {
                kept.insert(object_digest(key));
            }
        }

        let tracked = self.survey.tracked_zones();
        let visible = self.survey.reach.zones.iter().map(|zone| &zone.id);
        let zones: BTreeSet<&String> = visible.chain(&tracked).collect();
        for zone in zones {
            let goes = |object: &str, _: &str| !kept.contains(object);
            match Syncer::purge(&view.owner, self.client, zone, goes).await {
                Ok(changes) => self.changes.extend(changes),
                Err(error) if error.is_not_found() => {}
                // A token may see a zone whose records it cannot read. That matters only if the
                // install has written there.
                Err(error) if error.is_forbidden() && !tracked.contains(zone) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    async fn remove_tunnels(&mut self) -> Result<(), Error> {
        let view = &self.survey.view;
        for plan in view.translation.tunnels.values() {
            if plan.role.is_duplicate() || plan.object.retains() {
                continue;
            }
            let wanted = self.survey.wanted_tunnel(plan).await;
            let mut memory = plan.object.status.clone().unwrap_or_default().memory;
            let mut run = tunnel::Run {
                client: self.client,
                owner: &view.owner,
                wanted: &wanted,
                memory: &mut memory,
                journal: &NoJournal,
                changes: &mut self.changes,
            };
            run.remove().await?;
        }
        Ok(())
    }

    async fn remove_access(&mut self) -> Result<(), Error> {
        let view = &self.survey.view;
        let mut readings = access::Readings::default();
        for (key, policy) in view.snapshot.access_policies.iter() {
            let mut memory = policy.status.clone().unwrap_or_default().memory;
            // What a retained tunnel may still serve keeps its guard.
            let is_still_needed = view.translation.published.iter().any(|part| {
                self.is_retained(&part.tunnel)
                    && memory.applications.contains_key(part.host.as_str())
            });
            if is_still_needed {
                continue;
            }
            let mut run = access::Run {
                client: self.client,
                owner: &view.owner,
                key,
                memory: &mut memory,
                journal: &NoJournal,
                readings: &mut readings,
                changes: &mut self.changes,
            };
            run.remove().await?;
        }
        Ok(())
    }

    fn belongs_to_retained_tunnel(&self, metadata: &ObjectMeta) -> bool {
        let tunnel = metadata.controller(Kind::CloudflareTunnel);
        tunnel.is_some_and(|tunnel| self.is_retained(&tunnel))
    }

    fn is_retained(&self, tunnel: &Key) -> bool {
        let tunnel = self.survey.view.snapshot.tunnels.get(tunnel);
        tunnel.is_some_and(|tunnel| tunnel.retains())
    }
}
