//! Makes what a site lacks. It removes no tunnel and no record.

use super::site::{Site, Tunnel};
use crate::api::access_policy::{AccessMemory, AccessSpec, Allow};
use crate::api::tunnel::TunnelMemory;
use crate::cloudflare::account::Reach;
use crate::cloudflare::dns::{self, Limits, Outcome, Syncer};
use crate::cloudflare::{Change, Client, Error, NoJournal, access, tunnel};
use crate::model::dns::{Desired, Intent, RecordValue, Want, tunnel_target, zone_of};
use crate::model::fault::{CloudflareFault, TokenFault};
use crate::model::hostname::Host;
use crate::model::{Fault, TunnelToken};
use crate::translate::naming::record_key;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

pub struct Wishes {
    /// The hostnames that are to lead to the cluster.
    pub hostnames: Vec<Host>,
    pub nodes: Vec<NodeWish>,
    /// Who may use the nodes' hostnames.
    pub allow: Allow,
    pub tokens: Tokens,
}

pub struct NodeWish {
    pub name: String,
    /// With none, only the node's token is rotated.
    pub hosts: Option<NodeHosts>,
}

pub struct NodeHosts {
    pub ssh: Host,
    pub api: Host,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Tokens {
    Keep,
    /// Connectors that are connected stay so, and so the new token can be brought in through them.
    Rotate,
    RotateAndDisconnect,
}

pub struct Enrolment<'w> {
    pub token: TunnelToken,
    pub nodes: Vec<EnrolledNode<'w>>,
    /// The site's nodes that this run did not name.
    pub other_nodes: Vec<String>,
}

pub struct EnrolledNode<'w> {
    pub wish: &'w NodeWish,
    pub token: TunnelToken,
    /// The team's domain, and each hostname's audience.
    pub access: AccessMemory,
}

pub struct Maker<'a> {
    pub client: &'a Client,
    pub reach: &'a Reach,
    pub account: &'a str,
    pub changes: &'a mut Vec<Change>,
}

impl Wishes {
    pub fn hosts(&self) -> impl Iterator<Item = &Host> {
        let of_nodes = self.nodes.iter().flat_map(|node| &node.hosts);
        let of_nodes = of_nodes.flat_map(|hosts| [&hosts.ssh, &hosts.api]);
        self.hostnames.iter().chain(of_nodes)
    }
}

impl Maker<'_> {
    pub async fn make<'w>(
        &mut self,
        remote_site: &Site,
        wishes: &'w Wishes,
    ) -> Result<Enrolment<'w>, Error> {
        // A slip in a hostname must not leave half a site behind.
        for host in wishes.hosts() {
            if zone_of(&self.reach.zones, host.as_str()).is_none() {
                let name = host.to_string();
                return Err(CloudflareFault::NoZoneForRecord { name }.into());
            }
        }

        let names = tunnel::names(self.client, self.account).await?;
        let mut enrolled: BTreeSet<&str> = names
            .iter()
            .filter_map(|name| remote_site.node_of(name))
            .collect();
        for wish in &wishes.nodes {
            let was_enrolled = enrolled.remove(wish.name.as_str());
            if wish.hosts.is_none() && !was_enrolled {
                let node = wish.name.clone();
                return Err(Fault::from(TokenFault::NodeNotEnrolled { node }).into());
            }
        }

        let cluster = remote_site.cluster_tunnel();
        let token = self.tunnel(&cluster, wishes.tokens).await?;
        self.records(&cluster, &token, wishes.hostnames.iter())
            .await?;

        let mut nodes = Vec::new();
        for wish in &wishes.nodes {
            let tunnel = remote_site.node_tunnel(&wish.name);
            let token = self.tunnel(&tunnel, wishes.tokens).await?;
            let mut access = AccessMemory::default();
            if let Some(NodeHosts { ssh, api }) = &wish.hosts {
                self.records(&tunnel, &token, [ssh, api].into_iter())
                    .await?;
                access = self
                    .applications(&tunnel, &token, [ssh, api], &wishes.allow)
                    .await?;
            }
            nodes.push(EnrolledNode {
                wish,
                token,
                access,
            });
        }
        Ok(Enrolment {
            token,
            nodes,
            other_nodes: enrolled.into_iter().map(String::from).collect(),
        })
    }

    async fn tunnel(&mut self, tunnel: &Tunnel, tokens: Tokens) -> Result<TunnelToken, Error> {
        let mut wanted = tunnel.wanted(self.account);
        if tokens != Tokens::Keep {
            let secret = tunnel.owner.tunnel_secret(&tunnel.key);
            let no_randomness = || Error::Unavailable("the system gives no random numbers".into());
            wanted.secret = Some(secret.ok_or_else(no_randomness)?);
        }
        let mut run = tunnel::Run {
            client: self.client,
            owner: &tunnel.owner,
            wanted: &wanted,
            memory: &mut TunnelMemory::default(),
            journal: &NoJournal,
            changes: self.changes,
        };
        let synced = run.sync().await?;
        if let Some(fault) = synced.faults.into_iter().next() {
            return Err(fault.into());
        }
        let token = TunnelToken::parse(&synced.token).map_err(Fault::from)?;
        if tokens == Tokens::RotateAndDisconnect {
            tunnel::drop_all_connectors(self.client, self.account, &token.id).await?;
        }
        Ok(token)
    }

    async fn records(
        &mut self,
        tunnel: &Tunnel,
        token: &TunnelToken,
        hosts: impl Iterator<Item = &Host>,
    ) -> Result<(), Error> {
        let wants: Vec<_> = hosts
            .map(|host| Arc::new(cname(tunnel, token, host)))
            .collect();
        let inputs = dns::Inputs {
            client: self.client,
            zones: &self.reach.zones,
            wants: &wants,
            approval: None,
            journal: &NoJournal,
        };
        let no_deletions = Limits {
            count: 0,
            percent: 0,
        };
        let owner = tunnel.owner.clone();
        let mut syncer = Syncer::new(owner, no_deletions, Duration::ZERO, BTreeSet::new());
        let report = syncer.pass(&inputs).await;
        self.changes.extend(report.made);
        for outcome in report.outcomes.into_values() {
            if let Outcome::Blocked(fault) | Outcome::Unknown(fault) = outcome {
                return Err(fault.into());
            }
        }
        Ok(())
    }

    async fn applications(
        &mut self,
        tunnel: &Tunnel,
        token: &TunnelToken,
        hosts: [&Host; 2],
        allow: &Allow,
    ) -> Result<AccessMemory, Error> {
        let spec = AccessSpec {
            allow: Some(allow.clone()),
            ..AccessSpec::default()
        };
        let hosts = hosts.map(|host| (host.clone(), Some(tunnel_target(&token.id))));
        let mut memory = AccessMemory::default();
        let mut run = access::Run {
            client: self.client,
            owner: &tunnel.owner,
            key: &tunnel.key,
            memory: &mut memory,
            journal: &NoJournal,
            readings: &mut access::Readings::default(),
            changes: self.changes,
        };
        run.sync(&spec, &hosts.into(), &self.reach.zones).await?;
        Ok(memory)
    }
}

fn cname(tunnel: &Tunnel, token: &TunnelToken, host: &Host) -> Want {
    let desired = Desired {
        value: RecordValue {
            r#type: "CNAME".into(),
            content: tunnel_target(&token.id),
            proxied: true,
            ttl: 1,
            ..RecordValue::default()
        },
        account: Some(token.account.clone()),
        ..Desired::default()
    };
    Want {
        key: record_key(&tunnel.key, host),
        created: 0,
        zone_id: None,
        name: host.to_string(),
        intent: Intent::Present(Box::new(desired)),
        last_zone: None,
    }
}
