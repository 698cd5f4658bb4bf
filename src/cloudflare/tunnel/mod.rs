//! One tunnel at Cloudflare: finding or making it, keeping it as wanted, and removing it.

mod locate;
mod rotation;
mod routes;
mod rules;
mod secret;

use super::endpoints::{self, TunnelCalls};
use super::error::set_aside;
use super::{Action, Change, Client, Error, Journal, mark::Owner};
use crate::api::tunnel::{NetworkRoute, TunnelMemory, TunnelSeen};
use crate::model::fault::CloudflareFault;
use crate::model::{Fault, Key, Secret};
use crate::translate::serve::tunnel::RulesPlan;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;

#[derive(Clone, Debug, Hash)]
pub struct Wanted {
    pub key: Key,
    /// Without one, a tunnel of ours has the object's name, and an adopted one keeps the name that
    /// it has.
    pub name: Option<String>,
    /// The account is needed only until the tunnel is found.
    pub account: Result<String, Fault>,
    /// The id of an existing tunnel to use.
    pub adopt: Option<String>,
    /// Cloudflare is to keep the tunnel's rules.
    pub remote: bool,
    /// The tunnel's secret, in base64.
    pub secret: Option<Secret>,
    pub rules: RulesPlan,
    /// None of the rules is hand-written.
    pub only_generated_rules: bool,
    /// Someone else's rules in an adopted tunnel may be replaced.
    pub take_over_rules: bool,
    /// With `None`, the routes stay as they are.
    pub routes: Option<Vec<NetworkRoute>>,
}

pub struct Synced {
    pub seen: TunnelSeen,
    pub token: Secret,
    /// Refusals that leave the rest of the tunnel working.
    pub faults: Vec<Fault>,
}

/// One pass over one tunnel.
pub struct Run<'a, J> {
    pub client: &'a Client,
    pub owner: &'a Owner,
    pub wanted: &'a Wanted,
    pub memory: &'a mut TunnelMemory,
    pub journal: &'a J,
    /// What was done or, in a dry run, would be.
    pub changes: &'a mut Vec<Change>,
}

/// A tunnel in the API's spelling.
#[derive(Deserialize)]
struct Tunnel {
    id: String,
    name: String,
    created_at: Option<String>,
    deleted_at: Option<String>,
    conns_active_at: Option<String>,
    conns_inactive_at: Option<String>,
    config_src: Option<String>,
    remote_config: Option<bool>,
    status: Option<String>,
    tun_type: Option<String>,
}

#[derive(Deserialize)]
struct Connector {
    id: String,
    conns: Option<Vec<IgnoredAny>>,
}

impl Wanted {
    fn name_or_default(&self) -> &str {
        self.name.as_deref().unwrap_or(&self.key.name)
    }

    fn has_rules_of(&self, other: &Self) -> bool {
        self.rules == other.rules && self.only_generated_rules == other.only_generated_rules
    }
}

impl Tunnel {
    /// Whether Cloudflare keeps the tunnel's rules.
    fn is_remote(&self) -> bool {
        self.config_src.as_deref() == Some("cloudflare") || self.remote_config == Some(true)
    }

    fn is_deleted(&self) -> bool {
        self.deleted_at.is_some()
    }

    fn into_seen(self, connectors: &[Connector]) -> TunnelSeen {
        let live_counts: Vec<usize> = connectors.iter().map(Connector::live_connections).collect();
        let instances = live_counts.iter().filter(|count| **count > 0).count();
        let connections: usize = live_counts.iter().sum();
        TunnelSeen {
            remote_config: Some(self.is_remote()),
            name: Some(self.name),
            created_at: self.created_at,
            conns_active_at: self.conns_active_at,
            conns_inactive_at: self.conns_inactive_at,
            instances: Some(instances as i32),
            connections: Some(connections as i32),
            status: self.status,
            r#type: self.tun_type,
        }
    }
}

impl Connector {
    fn live_connections(&self) -> usize {
        self.conns.as_ref().map_or(0, Vec::len)
    }
}

/// Reads a tunnel's token. No CloudflareTunnel need describe the tunnel.
pub async fn token(client: &Client, account: &str, id: &str) -> Result<Secret, Error> {
    client.call(TunnelCalls { account, id }.token()).await
}

/// The names of all of an account's tunnels.
pub async fn names(client: &Client, account: &str) -> Result<Vec<String>, Error> {
    let call = endpoints::list_tunnels(account);
    let listed: Vec<Tunnel> = client.list(call, locate::PAGE_SIZE).await?;
    Ok(listed.into_iter().map(|tunnel| tunnel.name).collect())
}

/// Has Cloudflare close the connections of all of a tunnel's connectors.
pub async fn drop_all_connectors(client: &Client, account: &str, id: &str) -> Result<(), Error> {
    let calls = TunnelCalls { account, id };
    client.delete(calls.drop_connections()).await
}

/// Has Cloudflare close one connector's connections.
pub async fn drop_connector(
    client: &Client,
    tunnel: &TunnelMemory,
    connector: &str,
) -> Result<(), Error> {
    // With no connector named, Cloudflare would drop them all.
    if connector.is_empty() {
        return Ok(());
    }
    let (Some(account), Some(id)) = (&tunnel.account_tag, &tunnel.id) else {
        return Ok(());
    };
    let calls = TunnelCalls { account, id };
    client.delete(calls.drop_connector(connector)).await
}

impl<J: Journal<TunnelMemory>> Run<'_, J> {
    pub async fn sync(&mut self) -> Result<Synced, Error> {
        self.sync_since(None).await
    }

    /// `recent` is what a recent pass without fault wanted, and the token that it read. What that
    /// pass found in order is not read again.
    pub async fn sync_since(
        &mut self,
        mut recent: Option<&(Wanted, Secret)>,
    ) -> Result<Synced, Error> {
        let wanted = self.wanted;
        let account = self.account()?;
        let mut tunnel = match self.locate(&account).await? {
            Some(tunnel) => tunnel,
            None => {
                // The recent pass was over a tunnel that is gone.
                recent = None;
                self.find_or_create(&account).await?
            }
        };
        let id = tunnel.id.clone();
        let calls = TunnelCalls {
            account: &account,
            id: &id,
        };
        let mut token = match recent {
            Some((_, token)) => token.clone(),
            None => self.client.call(calls.token()).await?,
        };

        let mut refusals = Vec::new();
        set_aside(self.rename(calls, &mut tunnel).await, &mut refusals)?;
        set_aside(self.set_secret(calls, &mut token).await, &mut refusals)?;
        set_aside(self.evict_old_connectors(calls).await, &mut refusals)?;

        let needs_rules = if tunnel.is_remote() {
            recent.is_none_or(|(before, _)| !before.has_rules_of(wanted))
        } else {
            wanted.remote
        };
        if needs_rules {
            set_aside(self.sync_rules(calls, &mut tunnel).await, &mut refusals)?;
        }
        if let Some(routes) = &wanted.routes
            && recent.is_none_or(|(before, _)| before.routes != wanted.routes)
        {
            set_aside(self.sync_routes(calls, routes).await, &mut refusals)?;
        }

        let connectors = self.connectors(calls).await?;
        Ok(Synced {
            seen: tunnel.into_seen(&connectors),
            token,
            faults: refusals.iter().map(Error::fault).collect(),
        })
    }

    /// Removes our routes and then, unless it was adopted, the tunnel. Its connectors must have
    /// been stopped.
    pub async fn remove(&mut self) -> Result<(), Error> {
        if !self.memory.may_exist() {
            return Ok(());
        }
        let account = self.account()?;
        let Some(tunnel) = self.locate(&account).await? else {
            return Ok(());
        };
        let calls = TunnelCalls {
            account: &account,
            id: &tunnel.id,
        };
        self.sync_routes(calls, &[]).await?;
        if self.is_adopted() {
            return Ok(());
        }

        self.changes
            .push(Change::new(Action::Delete, "tunnel", &tunnel.name));
        if self.client.is_dry_run() {
            return Ok(());
        }
        self.client.delete(calls.drop_connections()).await?;
        self.client.delete(calls.delete()).await
    }

    /// The account that the tunnel may be in already, or else the one that is wanted.
    fn account(&self) -> Result<String, Fault> {
        match &self.memory.account_tag {
            Some(account) if self.memory.may_exist() => Ok(account.clone()),
            _ => self.wanted.account.clone(),
        }
    }

    fn is_adopted(&self) -> bool {
        self.memory.adopted == Some(true)
    }

    async fn remember(&mut self, edit: impl FnOnce(&mut TunnelMemory)) -> Result<(), Error> {
        super::remember(self.journal, self.memory, edit).await
    }

    async fn rename(&mut self, calls: TunnelCalls<'_>, tunnel: &mut Tunnel) -> Result<(), Error> {
        let name = self.wanted.name_or_default();
        let keeps_its_name =
            self.wanted.name.is_none() && (self.is_adopted() || self.memory.is_given());
        if tunnel.name == name || keeps_its_name {
            return Ok(());
        }
        if self.by_name(calls.account, name).await?.is_some() {
            let fault = CloudflareFault::NewNameTaken {
                wanted: name.into(),
                current: tunnel.name.clone(),
            };
            return Err(fault.into());
        }

        let change = Change::new(Action::Update, "tunnel", &tunnel.name);
        self.changes
            .push(change.with_detail(format!("rename to {name}")));
        if self.client.is_dry_run() {
            return Ok(());
        }
        self.client
            .perform(calls.patch(json!({"name": name})))
            .await?;
        tunnel.name = name.into();
        Ok(())
    }

    async fn connectors(&self, calls: TunnelCalls<'_>) -> Result<Vec<Connector>, Error> {
        let listed: Option<Vec<Connector>> = self.client.call(calls.connectors()).await?;
        Ok(listed.unwrap_or_default())
    }
}
