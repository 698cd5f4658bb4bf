//! The Secrets that keep each tunnel's token for when Cloudflare's API is away.

use crate::api::names::TUNNEL_ID_LABEL;
use crate::cloudflare::Error;
use crate::cluster::{describe, write::Handle};
use crate::controller::context::{Context, Moment};
use crate::controller::driver::{Entry, Next, Reconciler, WRITE_RETRY};
use crate::controller::reservations::Reservations;
use crate::model::{Key, Secret};
use crate::translate::naming::token_secret_name;
use crate::translate::plan::tunnel::token_secret;
use crate::translate::stored_token;
use crate::translate::{Metadata, Snapshot};
use std::collections::HashSet;

pub async fn store(
    context: &Context<'_>,
    snapshot: &Snapshot,
    tunnel_id: &str,
    token: &Secret,
) -> Result<(), Error> {
    let settings = &context.settings.translation;
    if stored_token(snapshot, settings, tunnel_id).as_ref() == Some(token) {
        return Ok(());
    }
    let key = settings.own(&token_secret_name(tunnel_id));
    let secret = token_secret(tunnel_id, token);
    let handle = Handle::new(context.kube, "v1", "Secret", &key);
    if let Err(error) = handle.apply(&secret).await {
        let message = format!("cannot store the tunnel's token: {}", describe(&error));
        return Err(Error::Unavailable(message));
    }
    Ok(())
}

/// The tunnel ids that the reconciler knows. The cache can show a new tunnel's Secret before it
/// shows the id in the tunnel's status, and that Secret must not be taken for an unused one.
pub type KnownIds = Reservations<String>;

/// Removes the tokens of tunnels that are gone.
pub struct UnusedTokens<'a> {
    pub context: Context<'a>,
    pub known_ids: &'a KnownIds,
}

impl Reconciler<Moment> for UnusedTokens<'_> {
    type Object = Key;
    type State = ();

    fn list(&self, moment: &Moment) -> Vec<Entry<Key>> {
        let snapshot = &moment.view.snapshot;
        let tunnels = snapshot.tunnels.values();
        let in_use: HashSet<&str> = tunnels.filter_map(|tunnel| tunnel.id()).collect();
        let mut entries = Vec::new();
        for (key, secret) in &*snapshot.secrets {
            if let Some(id) = secret.metadata.label(TUNNEL_ID_LABEL)
                && !in_use.contains(id)
            {
                entries.push(Entry::new(key.clone(), &secret.metadata.uid));
            }
        }
        entries
    }

    fn new_state(&self, _: &Moment, _: &Key) {}

    async fn reconcile(&self, moment: &Moment, key: &Key, (): &mut ()) -> Next {
        let metadata = &moment.view.snapshot.secrets[key].metadata;
        let id = metadata.label(TUNNEL_ID_LABEL).unwrap_or_default();
        if self.known_ids.cover(id) {
            return Next::After(WRITE_RETRY);
        }
        let handle = Handle::new(self.context.kube, "v1", "Secret", key);
        match handle.delete(metadata.uid.clone()).await {
            Ok(()) => Next::Idle,
            Err(_) => Next::After(WRITE_RETRY),
        }
    }
}
