//! The calls that sync one tunnel, or remove it.

use super::state::{CleanSync, State};
use super::tokens::{self, KnownIds};
use crate::api::condition::PENDING;
use crate::api::tunnel::TunnelMemory;
use crate::cloudflare::Error;
use crate::cloudflare::tunnel::{Run, Wanted};
use crate::cluster::values;
use crate::controller::context::{Context, Moment};
use crate::controller::journal::StatusJournal;
use crate::model::fault::ControllerFault;
use crate::model::{Fault, Key, Kind, Secret};
use crate::translate::plan::tunnel::TunnelPlan;
use std::time::Duration;
use tokio::time::Instant;

pub struct Calls<'a> {
    pub context: Context<'a>,
    pub known_ids: &'a KnownIds,
    pub moment: &'a Moment,
    pub key: &'a Key,
    pub plan: &'a TunnelPlan,
}

/// The result of some work at Cloudflare.
struct Done<T> {
    value: T,
    /// What a dry run would have changed.
    held_back: Option<Fault>,
}

impl Calls<'_> {
    pub async fn sync(
        &self,
        state: &mut State,
        mut wanted: Wanted,
        resync: Duration,
    ) -> Result<(), Error> {
        let mut faults = Vec::new();
        match self.read_secret().await {
            Ok(secret) => wanted.secret = secret,
            // A tunnel that exists goes on with the secret that it has.
            Err(fault) if state.memory.id.is_some() && fault.reason() != PENDING => {
                faults.push(fault);
            }
            Err(fault) => return Err(fault.into()),
        }

        let epoch = self.moment.grant.epoch;
        let is_recent =
            |sync: &CleanSync| sync.epoch == epoch && sync.read_at.elapsed() < resync / 2;
        let recent = state.clean_sync.take().filter(is_recent);
        let found = recent.as_ref().map(|sync| &sync.found);
        let done = self
            .at_cloudflare(state, &wanted, async |run| run.sync_since(found).await)
            .await?;
        let synced = done.value;

        faults.extend(self.wrong_account(&state.memory));
        faults.extend(synced.faults);
        faults.extend(done.held_back);
        if faults.is_empty() {
            state.clean_sync = Some(CleanSync {
                found: (wanted, synced.token.clone()),
                read_at: recent.map_or_else(Instant::now, |sync| sync.read_at),
                epoch,
            });
        }
        state.seen = synced.seen;
        state.faults = faults;
        state.delay = None;

        let id = state.memory.id.as_deref().unwrap_or_default();
        tokens::store(&self.context, &self.moment.view.snapshot, id, &synced.token).await
    }

    pub async fn remove(&self, state: &mut State, mut wanted: Wanted) -> Result<(), Error> {
        if state.memory.id.is_none() {
            // The secret only helps to recognise a tunnel whose id was never heard. In a deleted
            // namespace it may be gone.
            wanted.secret = self.read_secret().await.unwrap_or(None);
        }
        let done = self
            .at_cloudflare(state, &wanted, async |run| run.remove().await)
            .await?;
        if let Some(fault) = done.held_back {
            return Err(fault.into());
        }
        state.memory = TunnelMemory::default();
        Ok(())
    }

    async fn read_secret(&self) -> Result<Option<Secret>, Fault> {
        let secret = self.plan.object.spec.tunnel_secret.as_ref();
        values::tunnel_secret(self.context.kube, &self.key.namespace, secret).await
    }

    /// Does the work with the object's status as its journal, and logs what it changed.
    async fn at_cloudflare<T>(
        &self,
        state: &mut State,
        wanted: &Wanted,
        work: impl AsyncFnOnce(&mut Run<StatusJournal>) -> Result<T, Error>,
    ) -> Result<Done<T>, Error> {
        let client = &self.context.cloudflare.client;
        let metadata = &self.plan.object.metadata;
        let journal = StatusJournal::new(self.context.kube, Kind::CloudflareTunnel, metadata);
        let mut changes = Vec::new();
        let mut run = Run {
            client,
            owner: &self.moment.view.owner,
            wanted,
            memory: &mut state.memory,
            journal: &journal,
            changes: &mut changes,
        };
        let outcome = work(&mut run).await;

        state.known_id = state.memory.id.clone().map(|id| self.known_ids.reserve(id));
        if !client.is_dry_run() {
            for change in &changes {
                tracing::info!(%change, tunnel = %self.key, "asked of Cloudflare");
            }
        }
        Ok(Done {
            value: outcome?,
            held_back: self.context.held_back(&changes),
        })
    }

    fn wrong_account(&self, memory: &TunnelMemory) -> Option<Fault> {
        let account = memory.account_tag.as_ref()?;
        let asked = self.plan.object.spec.account_id.as_ref()?;
        if asked.is_empty() || asked == account {
            return None;
        }
        let account = account.clone();
        Some(ControllerFault::TunnelCannotMove { account }.into())
    }
}
