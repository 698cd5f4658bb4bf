//! Follows the public keys of the Access teams that the policies name, which Cloudflare rotates.

use crate::backoff::Backoff;
use crate::channel;
use crate::cloudflare::{Client, access};
use crate::telemetry::logs::OnChange;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

/// How long a new model waits for a new team, so that its hostnames do not start out closed.
const PATIENCE: Duration = Duration::from_secs(2);
/// A node may boot before its uplink does, and the way in is closed until the keys are there.
const RETRIES: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(5));

/// Each team's JWKS, by its domain.
pub type Keys = BTreeMap<String, String>;

#[derive(Default)]
pub struct Teams {
    domains: watch::Sender<BTreeSet<String>>,
    keys: watch::Sender<Keys>,
}

impl Teams {
    pub fn keys(&self) -> Keys {
        self.keys.borrow().clone()
    }

    pub fn subscribe(&self) -> watch::Receiver<Keys> {
        self.keys.subscribe()
    }

    pub async fn follow(&self, domains: BTreeSet<String>) {
        let has_new = !domains.is_subset(&self.domains.borrow());
        channel::update(&self.domains, domains.clone());
        if has_new {
            let has_all = |keys: &Keys| domains.iter().all(|domain| keys.contains_key(domain));
            timeout(PATIENCE, self.subscribe().wait_for(has_all))
                .await
                .ok();
        }
    }

    /// Never returns.
    pub async fn run(&self, client: &Client, resync: Duration) {
        let mut changes = self.domains.subscribe();
        loop {
            let domains = changes.borrow_and_update().clone();
            let each = domains
                .iter()
                .map(|domain| self.keep(client, domain, resync));
            tokio::select! {
                _ = futures::future::join_all(each), if !domains.is_empty() => {}
                _ = changes.changed() => {}
            }
        }
    }

    /// While the keys cannot be fetched, the last ones stay. Never returns.
    async fn keep(&self, client: &Client, domain: &str, resync: Duration) {
        let mut log = OnChange::default();
        let mut retries = RETRIES;
        loop {
            match access::team_at(client, domain).await {
                Ok(team) => {
                    let mut keys = self.keys();
                    keys.insert(team.domain, team.keys);
                    channel::update(&self.keys, keys);
                    log.clear();
                    retries.reset();
                    sleep(resync).await;
                }
                Err(error) => {
                    log.warn(error);
                    sleep(retries.next_wait()).await;
                }
            }
        }
    }
}
