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

/// All that is known of the tunnel without the API.
#[derive(Hash)]
pub struct Facts {
    /// With none, the stored one stays.
    token: Option<TunnelToken>,
    /// How many connectors this cluster believes are up.
    connectors: i32,
    is_remote: Option<bool>,
}

/// Returns `None` if the tunnel is not given, or the API can take it on.
pub fn facts(
    context: &Context,
    moment: &Moment,
    key: &Key,
    memory: &TunnelMemory,
    connectors: i32,
) -> Option<Facts> {
    let token = given_token(context, moment, key).and_then(|token| token.clone().ok());
    let token = token.filter(|token| !has_other_tunnel(memory, token));
    let is_new = token
        .as_ref()
        .is_some_and(|token| !memory.is_given() || memory.id.as_ref() != Some(&token.id));
    if !is_new && (!memory.is_given() || can_use_api(moment, key)) {
        return None;
    }
    let news = moment.view.snapshot.edge_news.get(&key.to_string());
    let rules = news.and_then(|news| news.rules.as_ref());
    Some(Facts {
        token,
        connectors,
        is_remote: rules.map(|rules| *rules != RulesInForce::Ours),
    })
}

/// What is wrong with the tunnel's token, by its looks or by the edge's word.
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
            let own = memory.id.clone().or(memory.pending_name.clone())?;
            return Some(TokenFault::AnotherTunnel { given, own }.into());
        }
        _ => {}
    }
    let news = moment.view.snapshot.edge_news.get(&key.to_string())?;
    Some(news.refusal?.fault(memory.id.as_deref()?))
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

/// The name that edgepod would have chosen must first be out of the spec, or a sync would apply it.
fn can_use_api(moment: &Moment, key: &Key) -> bool {
    let spec = &moment.view.translation.tunnels[key].object.spec;
    let has_our_name = spec.name == Some(default_tunnel_name(&moment.view.owner.id));
    let is_usable = match &moment.grant.reach {
        Ok(_) => true,
        Err(fault) => fault.is_pending(),
    };
    is_usable && !has_our_name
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
            state.known_id = Some(known_ids.add(&token.id));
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
        state.memory = TunnelMemory::default();
        state.seen = TunnelSeen::default();
    }
    state.memory.id = Some(token.id.clone());
    state.memory.account_tag = Some(token.account.clone());
    state.memory.adopted = Some(true);
    state.memory.given = Some(true);
}
