//! The default tunnel, where it comes by its token. None of this calls Cloudflare's API.

use super::state::State;
use super::tokens::{self, KnownIds};
use crate::api::tunnel::{TunnelMemory, TunnelSeen};
use crate::controller::context::{Context, Moment};
use crate::controller::driver::Next;
use crate::model::edge_news::RulesInForce;
use crate::model::fault::TokenFault;
use crate::model::{Fault, Key, TunnelToken};
use crate::translate::naming::default_tunnel_name;
use crate::translate::stored_token;

/// All that is known of the tunnel without the API.
#[derive(Hash)]
pub struct Facts {
    /// A token that is still to be stored.
    token: Option<TunnelToken>,
    /// How many connectors this cluster believes are up.
    connectors: i32,
    is_remote: Option<bool>,
}

/// Returns `None` if the tunnel is for the API to sync.
pub fn facts(
    context: &Context,
    moment: &Moment,
    key: &Key,
    memory: &TunnelMemory,
    connectors: i32,
) -> Option<Facts> {
    let token = token_to_store(context, moment, key, memory);
    let is_left_to_us = memory.is_given() && !can_use_api(moment, key);
    if token.is_none() && !is_left_to_us {
        return None;
    }
    let rules = moment.view.snapshot.rules_in_force(key);
    Some(Facts {
        token,
        connectors,
        is_remote: rules.map(|rules| *rules != RulesInForce::Ours),
    })
}

/// Each given token is stored only once. The API may later supply a newer token, and the given one
/// must not overwrite that.
fn token_to_store(
    context: &Context,
    moment: &Moment,
    key: &Key,
    memory: &TunnelMemory,
) -> Option<TunnelToken> {
    let token = given_token(context, moment, key)?.as_ref().ok()?;
    let is_ours_already = !memory.is_given() && memory.id.as_ref() == Some(&token.id);
    if has_other_tunnel(memory, token) || (is_ours_already && has_api(moment)) {
        return None;
    }
    let stored = stored_token(
        &moment.view.snapshot,
        &context.settings.translation,
        &token.id,
    );
    let is_new = memory.given_token != Some(token.digest());
    (is_new || stored.is_none()).then(|| token.clone())
}

/// Why the tunnel's token cannot be used: it is malformed or for another tunnel, the edge refuses
/// it, or the spec asks for something that needs the API.
pub fn fault(
    context: &Context,
    moment: &Moment,
    key: &Key,
    memory: &TunnelMemory,
) -> Option<Fault> {
    match given_token(context, moment, key) {
        Some(Err(fault)) => return Some(fault.clone()),
        Some(Ok(token)) if has_other_tunnel(memory, token) => {
            let given = token.id.clone();
            let present = memory.id.clone().or(memory.pending_name.clone())?;
            return Some(TokenFault::AnotherTunnel { given, present }.into());
        }
        _ => {}
    }
    if let Some(refusal) = moment.view.snapshot.edge_refusal(key) {
        return Some(refusal.fault(memory.id.as_deref()?));
    }
    if memory.is_given() && moment.grant.lacks_api_token() {
        return moment.view.translation.tunnels[key].needs_api();
    }
    None
}

fn given_token<'m>(
    context: &Context,
    moment: &'m Moment,
    key: &Key,
) -> Option<&'m Result<TunnelToken, Fault>> {
    let is_default = *key == context.settings.translation.default_tunnel();
    moment.grant.tunnel.as_ref().filter(|_| is_default)
}

/// A token must not make edgepod forget a tunnel that it made.
fn has_other_tunnel(memory: &TunnelMemory, token: &TunnelToken) -> bool {
    memory.may_exist() && !memory.is_given() && memory.id.as_ref() != Some(&token.id)
}

/// While the spec still has the name that edgepod gives a new default tunnel, a sync would rename
/// the user's tunnel. So the API is not used until the translation has taken that name out.
fn can_use_api(moment: &Moment, key: &Key) -> bool {
    let spec = &moment.view.translation.tunnels[key].object.spec;
    let has_our_name = spec.name == Some(default_tunnel_name(&moment.view.owner.id));
    has_api(moment) && !has_our_name
}

/// Until Cloudflare has answered, an API token is taken to be good.
fn has_api(moment: &Moment) -> bool {
    match &moment.grant.reach {
        Ok(_) => true,
        Err(fault) => fault.is_pending(),
    }
}

impl Facts {
    /// Stores the token, and notes the rest for the status.
    pub async fn record(
        self,
        context: &Context<'_>,
        known_ids: &KnownIds,
        moment: &Moment,
        state: &mut State,
    ) -> Next {
        if let Some(token) = &self.token {
            state.known_id = Some(known_ids.reserve(token.id.clone()));
            let stored = tokens::store(context, &moment.view.snapshot, &token.id, &token.whole);
            if let Err(error) = stored.await {
                state.note(&error);
                return Next::Retry;
            }
            remember(token, state);
        }
        state.seen = TunnelSeen {
            instances: Some(self.connectors),
            remote_config: self.is_remote.or(state.seen.remote_config),
            ..TunnelSeen::default()
        };
        state.faults.clear();
        state.delay = None;
        state.clean_sync = None;
        Next::Idle
    }
}

fn remember(token: &TunnelToken, state: &mut State) {
    if state.memory.id.as_ref() != Some(&token.id) {
        state.memory = TunnelMemory {
            id: Some(token.id.clone()),
            account_tag: Some(token.account.clone()),
            adopted: Some(true),
            ..TunnelMemory::default()
        };
        state.seen = TunnelSeen::default();
    }
    state.memory.given_token = Some(token.digest());
}
