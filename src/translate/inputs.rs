//! What every stage may look things up in: the snapshot and the settings.

use super::faults::unready;
use super::naming::{TOKEN_KEY, record_key, token_secret_name};
use super::settings::Settings;
use super::snapshot::{Metadata, Snapshot};
use crate::api::dns_record::DnsRecord;
use crate::api::names;
use crate::api::tunnel::CloudflareTunnel;
use crate::model::dns::tunnel_target;
use crate::model::fault::ConnectorFault;
use crate::model::hostname::Host;
use crate::model::{Fault, Key, Kind, Secret, Source};

#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub snapshot: &'a Snapshot,
    pub settings: &'a Settings,
}

/// A tunnel as an object names it.
#[derive(Clone, Copy)]
pub struct TunnelName<'a> {
    pub namespace: Option<&'a str>,
    pub name: &'a str,
}

impl<'a> Inputs<'a> {
    /// The name that a tunnel's hostnames point at, once it has one.
    pub fn address_of(self, tunnel: &Key) -> Option<String> {
        self.snapshot.tunnels.get(tunnel)?.id().map(tunnel_target)
    }

    /// A tunnel's token: the stored one, or else the one that its connector runs with.
    pub fn token(self, tunnel_id: &str) -> Option<Secret> {
        stored_token(self.snapshot, self.settings, tunnel_id).or_else(|| {
            let mut running = self.snapshot.running.values();
            let connector =
                running.find(|running| running.tunnel_id().as_deref() == Some(tunnel_id))?;
            Some(connector.token.clone())
        })
    }

    /// Whether the tunnel's connectors must stop. One that is being deleted serves for as long as
    /// records lead to it, since their deletion may be held. The default tunnel also serves on if
    /// it stays at Cloudflare, because its object is made again.
    pub fn has_ended(self, key: &Key, tunnel: &CloudflareTunnel) -> bool {
        if !tunnel.metadata.is_terminating() {
            return false;
        }
        let mut records = self.snapshot.dns_records.values();
        let has_records = records
            .any(|record| record.metadata.controller(Kind::CloudflareTunnel).as_ref() == Some(key));
        !has_records && !self.settings.makes_again(key, tunnel)
    }

    /// Why the tunnel's status says that it is not ready, unless it is only waiting.
    pub fn tunnel_fault(self, tunnel: &Key) -> Option<Fault> {
        let status = self.snapshot.tunnels.get(tunnel)?.status.as_ref()?;
        unready(&status.conditions)
    }

    /// The generated DnsRecord that leads the hostname to the tunnel.
    pub fn record(self, tunnel: &Key, host: &Host) -> Option<&'a DnsRecord> {
        let record = self.snapshot.dns_records.get(&record_key(tunnel, host))?;
        Some(record)
    }

    /// Whether `parent` may generate `child`: the name is free, or the object is already its own.
    pub fn may_generate(self, parent: &Source, child: &Source) -> bool {
        match self.snapshot.metadata(child) {
            Some(existing) => existing.controller(parent.kind).as_ref() == Some(&parent.key),
            None => true,
        }
    }

    /// Whether the name is free, or the object is one that edgepod made.
    pub fn may_manage(self, object: &Source) -> bool {
        let existing = self.snapshot.metadata(object);
        existing.is_none_or(|existing| existing.label(names::MANAGED_BY) == Some(names::MANAGER))
    }

    /// The tunnel that `user` names, if it may use that one.
    pub fn named_tunnel(self, user: &Key, named: TunnelName) -> Result<Key, Fault> {
        let default = self.settings.default_tunnel();
        let key = Key::new(named.namespace.unwrap_or(&user.namespace), named.name);
        if key == default {
            return Ok(default);
        }
        let Some(tunnel) = self.snapshot.tunnels.get(&key) else {
            if named.namespace.is_none() && named.name == names::DEFAULT_TUNNEL {
                return Ok(default);
            }
            return Err(ConnectorFault::TunnelNotFound { tunnel: key }.into());
        };
        // Using a tunnel changes its rules and where it runs, so its namespace must agree.
        let is_shared = tunnel.metadata.annotation(names::SHARED) == Some("true");
        if key.namespace != user.namespace && !is_shared {
            return Err(ConnectorFault::TunnelNotShared { tunnel: key }.into());
        }
        Ok(key)
    }
}

pub fn stored_token(snapshot: &Snapshot, settings: &Settings, tunnel_id: &str) -> Option<Secret> {
    let key = settings.own(&token_secret_name(tunnel_id));
    let token = snapshot.secrets.get(&key)?.data.as_ref()?.get(TOKEN_KEY)?;
    Secret::from_file(&token.0)
}
