//! Decides what a tunnel needs next. It makes no call.

use super::given::{self, Facts};
use crate::api::condition;
use crate::api::edge_pod::DELETIONS_HELD;
use crate::api::tunnel::{ConfigSource, TunnelMemory};
use crate::cloudflare::{account::Reach, tunnel::Wanted};
use crate::controller::context::{Context, Moment};
use crate::controller::settings::Settings;
use crate::controller::view::View;
use crate::handoff::proxy_name;
use crate::model::fault::ControllerFault;
use crate::model::{Fault, Key};
use crate::translate::Metadata;
use crate::translate::plan::cloudflared::Runs;
use crate::translate::plan::tunnel::TunnelPlan;
use crate::translate::read::tunnels::Role;

#[derive(Hash)]
pub enum Step {
    /// No call would help, and so no retry would.
    Wait(Fault),
    Sync {
        wanted: Wanted,
        /// How many connectors this cluster believes are up. When that changes, Cloudflare's count
        /// is read again.
        connectors: i32,
    },
    /// The tunnel came by its token, and the API has no part in it.
    Record(Facts),
    Remove(Wanted),
    /// The object is being deleted, and has nothing to remove at Cloudflare.
    Release,
}

pub fn next(context: &Context, moment: &Moment, key: &Key, memory: &TunnelMemory) -> Step {
    let view = &moment.view;
    let plan = &view.translation.tunnels[key];
    let is_terminating = plan.object.metadata.is_terminating();
    if is_terminating {
        if plan.dependents > 0 {
            return Step::Wait(why_dependents_stay(context, view));
        }
        if context.settings.translation.makes_again(key, &plan.object) {
            return Step::Release;
        }
        let has_connectors = view.snapshot.deployments.contains_key(&proxy_name(key))
            || context.local_connector(key).is_some();
        if has_connectors {
            return Step::Wait(ControllerFault::AwaitingDependents.into());
        }
        if plan.role.is_duplicate() || plan.object.retains() || !memory.may_exist() {
            return Step::Release;
        }
    } else if plan.role.is_duplicate() {
        return Step::Wait(ControllerFault::TunnelIsDuplicate.into());
    }

    let connectors = ready_cloudflareds(view, memory)
        + ready_proxies(view, key).unwrap_or(0)
        + i32::from(context.local_connector(key) == Some(true));
    if !is_terminating {
        if let Some(facts) = given::facts(context, moment, key, memory, connectors) {
            return Step::Record(facts);
        }
        // No tunnel is made in place of the one that a bad token was meant to name.
        if !memory.may_exist()
            && let Some(fault) = given::fault(context, moment, key, memory)
        {
            return Step::Wait(fault);
        }
    }

    let wanted = match &moment.grant.reach {
        Ok(reach) => wanted(context.settings, plan, reach),
        Err(fault) => return Step::Wait(fault.clone()),
    };
    if is_terminating {
        return Step::Remove(wanted);
    }
    Step::Sync { wanted, connectors }
}

fn why_dependents_stay(context: &Context, view: &View) -> Fault {
    let status = view
        .install(context.settings)
        .and_then(|install| install.status.as_ref());
    let held = status.and_then(|status| condition::find(&status.conditions, DELETIONS_HELD));
    if held.is_some_and(condition::Condition::is_true) {
        ControllerFault::TunnelDeletionHeld.into()
    } else {
        ControllerFault::AwaitingDependents.into()
    }
}

/// All that is wanted but the secret, which takes a call to read.
pub fn wanted(settings: &Settings, plan: &TunnelPlan, reach: &Reach) -> Wanted {
    let spec = &plan.object.spec;
    Wanted {
        key: plan.object.metadata.key(),
        name: given_name(plan).map(String::from),
        account: settings.account(spec.account_id.as_deref(), reach, &plan.hostnames),
        adopt: spec.tunnel_id.clone(),
        remote: spec.config_source == Some(ConfigSource::Cloudflare),
        secret: None,
        rules: plan.rules.clone(),
        only_generated_rules: plan.role == Role::Confined,
        take_over_rules: plan.take_over_rules,
        routes: plan.routes.clone(),
    }
}

pub fn given_name(plan: &TunnelPlan) -> Option<&str> {
    let name = plan.object.spec.name.as_deref();
    name.filter(|name| !name.is_empty())
}

/// The ready pods of the Cloudflareds that run the tunnel.
fn ready_cloudflareds(view: &View, tunnel: &TunnelMemory) -> i32 {
    let mut pods = 0;
    for cloudflared in view.translation.cloudflareds.values() {
        if let Runs::Tunnel { id, .. } = &cloudflared.runs
            && tunnel.id.as_ref() == Some(id)
            && let Some(status) = &cloudflared.object.status
        {
            pods += status.ready_pods.unwrap_or(0);
        }
    }
    pods
}

fn ready_proxies(view: &View, tunnel: &Key) -> Option<i32> {
    let deployment = view.snapshot.deployments.get(&proxy_name(tunnel))?;
    deployment.status.as_ref()?.ready_replicas
}
