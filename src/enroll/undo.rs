//! Removes what was made for a site. The tunnels go last, since it is by their names that a second
//! try finds the nodes.

use super::site::{Site, Tunnel};
use crate::api::access_policy::AccessMemory;
use crate::api::tunnel::TunnelMemory;
use crate::cloudflare::account::Reach;
use crate::cloudflare::dns::Syncer;
use crate::cloudflare::mark::object_digest;
use crate::cloudflare::{Change, Client, Error, NoJournal, access, tunnel};
use crate::model::hostname::Host;
use crate::translate::naming::record_key;

pub struct Remover<'a> {
    pub client: &'a Client,
    pub reach: &'a Reach,
    pub site: &'a Site,
    /// What was removed or, with a client that only reads, would be.
    pub changes: &'a mut Vec<Change>,
}

impl Remover<'_> {
    /// Removes these nodes or, with none named, the whole site.
    pub async fn remove(&mut self, account: &str, nodes: &[String]) -> Result<(), Error> {
        if !nodes.is_empty() {
            for node in nodes {
                self.remove_node(account, node).await?;
            }
            return Ok(());
        }
        for name in tunnel::names(self.client, account).await? {
            if let Some(node) = self.site.node_of(&name) {
                self.remove_node(account, node).await?;
            }
        }
        let cluster = self.site.cluster_tunnel();
        self.remove_records(account, &cluster).await?;
        self.remove_tunnel(account, &cluster).await
    }

    async fn remove_node(&mut self, account: &str, node: &str) -> Result<(), Error> {
        let tunnel = self.site.node_tunnel(node);
        self.remove_records(account, &tunnel).await?;
        let mut run = access::Run {
            client: self.client,
            owner: &tunnel.owner,
            key: &tunnel.key,
            memory: &mut AccessMemory {
                account_id: Some(account.into()),
                ..AccessMemory::default()
            },
            journal: &NoJournal,
            readings: &mut access::Readings::default(),
            changes: self.changes,
        };
        run.remove().await?;
        self.remove_tunnel(account, &tunnel).await
    }

    /// A cluster that was given an API token may have other records with the same owner.
    async fn remove_records(&mut self, account: &str, tunnel: &Tunnel) -> Result<(), Error> {
        let is_for_tunnel = |object: &str, name: &str| {
            Host::parse(Some(name))
                .is_ok_and(|host| object_digest(&record_key(&tunnel.key, &host)) == object)
        };
        for zone in self
            .reach
            .zones
            .iter()
            .filter(|zone| zone.account == account)
        {
            match Syncer::purge(&tunnel.owner, self.client, &zone.id, is_for_tunnel).await {
                Ok(changes) => self.changes.extend(changes),
                // A token may see a zone in which it could never have written.
                Err(error) if error.is_forbidden() => {
                    tracing::warn!("zone {} is left as it is: {error}", zone.name);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// A tunnel that is found by its name goes only if its secret shows that it is the site's.
    async fn remove_tunnel(&mut self, account: &str, tunnel: &Tunnel) -> Result<(), Error> {
        let mut run = tunnel::Run {
            client: self.client,
            owner: &tunnel.owner,
            wanted: &tunnel.wanted(account),
            memory: &mut TunnelMemory {
                pending_name: Some(tunnel.name.clone()),
                account_tag: Some(account.into()),
                ..TunnelMemory::default()
            },
            journal: &NoJournal,
            changes: self.changes,
        };
        run.remove().await
    }
}
