//! A new secret for a tunnel. Cloudflare checks a secret only when a connector connects, so whoever
//! connected with the old one stays until they are evicted.

use super::{Run, secret};
use crate::api::tunnel::{Rotation, TunnelMemory};
use crate::cloudflare::{Action, Change, Error, Journal, endpoints::TunnelCalls};
use crate::model::Secret;
use jiff::Timestamp;

/// Once one connector has the new secret, the install's others get this long to be replaced.
const GRACE_SECONDS: i64 = 60;

impl<J: Journal<TunnelMemory>> Run<'_, J> {
    /// Gives the tunnel the secret that the object asks for, which changes its token.
    pub(super) async fn set_secret(
        &mut self,
        calls: TunnelCalls<'_>,
        token: &mut Secret,
    ) -> Result<(), Error> {
        let Some(wanted_secret) = &self.wanted.secret else {
            return Ok(());
        };
        if secret::is_in_token(wanted_secret, token) {
            return Ok(());
        }

        let change = Change::new(Action::Update, "tunnel", self.wanted.name_or_default());
        self.changes.push(change.with_detail("set its secret"));
        if self.client.is_dry_run() {
            return Ok(());
        }
        let earlier = self.memory.rotation.clone();
        // The first list outlives a crash, and the second has whoever slipped in between.
        self.remember_old_connectors(calls).await?;
        let fields = serde_json::json!({"tunnel_secret": wanted_secret});
        if let Err(error) = self.client.perform(calls.patch(fields)).await {
            // A secret that Cloudflare has refused is no reason to evict anyone.
            if !error.is_transient() {
                self.remember(|memory| memory.rotation = earlier).await?;
            }
            return Err(error);
        }
        *token = self.client.call(calls.token()).await?;
        self.remember_old_connectors(calls).await
    }

    async fn remember_old_connectors(&mut self, calls: TunnelCalls<'_>) -> Result<(), Error> {
        let connectors = self.connectors(calls).await?;
        let rotation = Rotation {
            replaced_at: None,
            old_connectors: connectors.into_iter().map(|old| old.id).collect(),
        };
        self.remember(|memory| memory.rotation = Some(rotation))
            .await
    }

    pub(super) async fn evict_old_connectors(
        &mut self,
        calls: TunnelCalls<'_>,
    ) -> Result<(), Error> {
        let Some(mut rotation) = self.memory.rotation.clone() else {
            return Ok(());
        };
        if self.client.is_dry_run() {
            return Ok(());
        }
        let (old, new): (Vec<_>, Vec<_>) = self
            .connectors(calls)
            .await?
            .into_iter()
            .partition(|connector| rotation.old_connectors.contains(&connector.id));
        if !old.is_empty() {
            // The old ones may be the only way in to the site.
            if new.is_empty() {
                return Ok(());
            }
            let now = Timestamp::now().as_second();
            let age = now.saturating_sub(*rotation.replaced_at.get_or_insert(now));
            // A clock that has been set far back must not put the eviction off.
            if (-GRACE_SECONDS..GRACE_SECONDS).contains(&age) {
                return self
                    .remember(|memory| memory.rotation = Some(rotation))
                    .await;
            }
        }
        // With no connector named, Cloudflare would drop them all.
        for connector in old.iter().filter(|connector| !connector.id.is_empty()) {
            let detail = format!("evict connector {}, which has the old secret", connector.id);
            let change = Change::new(Action::Update, "tunnel", self.wanted.name_or_default());
            self.changes.push(change.with_detail(detail));
            self.client
                .delete(calls.drop_connector(&connector.id))
                .await?;
        }
        self.remember(|memory| memory.rotation = None).await
    }
}
