//! Which tunnel at Cloudflare an object stands for. A tunnel is made at most once, whatever fails
//! in between: its name is stored before the call, and its secret shows who made it.

use super::{Run, Tunnel, secret};
use crate::api::tunnel::TunnelMemory;
use crate::cloudflare::endpoints::{self, TunnelCalls};
use crate::cloudflare::{Action, Change, Error, Journal, error::found};
use crate::model::Fault;
use crate::model::fault::{CloudflareFault, TokenFault};
use serde_json::json;

pub(super) const PAGE_SIZE: usize = 100;

/// Who made a tunnel, as far as its secret tells.
enum Maker {
    /// This install made it for this object.
    Us,
    /// Someone gave it the secret that the object gives.
    SameSecret,
    Other,
}

/// How a tunnel came to be an object's.
enum Provenance {
    Made,
    /// The tunnel was there first, so it is never deleted.
    Adopted,
}

impl<J: Journal<TunnelMemory>> Run<'_, J> {
    /// The tunnel that is already this object's, if it still exists.
    pub(super) async fn locate(&mut self, account: &str) -> Result<Option<Tunnel>, Error> {
        if let Some(id) = &self.memory.id {
            return self.by_id(account, id).await;
        }
        // A call whose answer was lost may have made the tunnel.
        let Some(name) = &self.memory.pending_name else {
            return Ok(None);
        };
        let Some(tunnel) = self.by_name(account, name).await? else {
            return Ok(None);
        };
        match self.maker(account, &tunnel).await? {
            Maker::Us | Maker::SameSecret => {
                self.remember_tunnel(account, &tunnel, Provenance::Made)
                    .await?;
                Ok(Some(tunnel))
            }
            Maker::Other => Ok(None),
        }
    }

    /// Gets a tunnel for an object that has none.
    pub(super) async fn find_or_create(&mut self, account: &str) -> Result<Tunnel, Error> {
        if self.memory.is_given() {
            let id = self.memory.id.clone().unwrap_or_default();
            return Err(Fault::from(TokenFault::TunnelDeleted { id }).into());
        }
        // Whatever was remembered is gone from Cloudflare.
        self.forget().await?;
        if let Some(id) = &self.wanted.adopt {
            return self.adopt(account, id).await;
        }

        let name = self.wanted.name_or_default();
        let Some(tunnel) = self.by_name(account, name).await? else {
            return self.create(account, name).await;
        };
        let provenance = match self.maker(account, &tunnel).await? {
            Maker::Us => Provenance::Made,
            Maker::SameSecret => Provenance::Adopted,
            Maker::Other => {
                let Tunnel { name, id, .. } = tunnel;
                return Err(CloudflareFault::NameTaken { name, id }.into());
            }
        };
        self.remember_tunnel(account, &tunnel, provenance).await?;
        Ok(tunnel)
    }

    async fn adopt(&mut self, account: &str, id: &str) -> Result<Tunnel, Error> {
        let Some(tunnel) = self.by_id(account, id).await? else {
            let fault = CloudflareFault::TunnelNotFound {
                account: account.into(),
                id: id.into(),
            };
            return Err(fault.into());
        };
        self.remember_tunnel(account, &tunnel, Provenance::Adopted)
            .await?;
        Ok(tunnel)
    }

    async fn create(&mut self, account: &str, name: &str) -> Result<Tunnel, Error> {
        let change = Change::new(Action::Create, "tunnel", name);
        self.changes.push(change.clone());
        if self.client.is_dry_run() {
            return Err(Fault::dry_run(change).into());
        }

        let wanted = self.wanted;
        let secret = match &wanted.secret {
            Some(secret) => secret.clone(),
            None => self
                .owner
                .tunnel_secret(&wanted.key)
                .ok_or_else(|| Error::Unavailable("the system gives no random numbers".into()))?,
        };
        self.remember(|memory| {
            memory.pending_name = Some(name.into());
            memory.account_tag = Some(account.into());
        })
        .await?;

        let config_src = if wanted.remote { "cloudflare" } else { "local" };
        let body = json!({"name": name, "tunnel_secret": secret, "config_src": config_src});
        match self
            .client
            .call(endpoints::create_tunnel(account, body))
            .await
        {
            Ok(tunnel) => {
                self.remember_tunnel(account, &tunnel, Provenance::Made)
                    .await?;
                Ok(tunnel)
            }
            // The tunnel may have been made, so its name stays for the next pass to look up.
            Err(error) if error.is_transient() => Err(error),
            Err(error) => {
                self.forget().await?;
                Err(error)
            }
        }
    }

    async fn remember_tunnel(
        &mut self,
        account: &str,
        tunnel: &Tunnel,
        provenance: Provenance,
    ) -> Result<(), Error> {
        let adopted = match provenance {
            Provenance::Made => None,
            Provenance::Adopted => Some(true),
        };
        let new_memory = TunnelMemory {
            id: Some(tunnel.id.clone()),
            account_tag: Some(account.into()),
            adopted,
            ..TunnelMemory::default()
        };
        self.remember(|memory| *memory = new_memory).await
    }

    async fn forget(&mut self) -> Result<(), Error> {
        self.remember(|memory| *memory = TunnelMemory::default())
            .await
    }

    async fn by_id(&self, account: &str, id: &str) -> Result<Option<Tunnel>, Error> {
        let calls = TunnelCalls { account, id };
        let tunnel: Option<Tunnel> = found(self.client.call(calls.get()).await)?;
        Ok(tunnel.filter(|tunnel| !tunnel.is_deleted()))
    }

    pub(super) async fn by_name(&self, account: &str, name: &str) -> Result<Option<Tunnel>, Error> {
        let call = endpoints::find_tunnels(account, name);
        let listed: Vec<Tunnel> = self.client.list(call, PAGE_SIZE).await?;
        let mut tunnels = listed.into_iter();
        Ok(tunnels.find(|tunnel| tunnel.name == name && !tunnel.is_deleted()))
    }

    async fn maker(&self, account: &str, tunnel: &Tunnel) -> Result<Maker, Error> {
        let token = super::token(self.client, account, &tunnel.id).await?;
        if let Some(actual_secret) = secret::from_token(&token)
            && self.owner.made_tunnel(&self.wanted.key, &actual_secret)
        {
            return Ok(Maker::Us);
        }
        if let Some(wanted_secret) = &self.wanted.secret
            && secret::is_in_token(wanted_secret, &token)
        {
            return Ok(Maker::SameSecret);
        }
        Ok(Maker::Other)
    }
}
