//! Cloudflareds: the one that a tunnel asks for, and which tunnel each one runs.

pub mod workload;

use super::children::{Child, Children};
use super::tunnel::{TunnelPlan, TunnelPlans};
use crate::api::LocalRef;
use crate::api::cloudflared::{Cloudflared, CloudflaredConfig};
use crate::api::tunnel::CloudflareTunnel;
use crate::model::fault::ConnectorFault;
use crate::model::rules::Rules;
use crate::model::{Fault, Key, Kind, Secret};
use crate::translate::guard::HostTable;
use crate::translate::inputs::Inputs;
use crate::translate::serve::tunnel::{RulesPlan, is_remote};
use crate::translate::snapshot::{Metadata, Snapshot};
use kube::core::{Selector, SelectorExt};
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Clone, PartialEq)]
pub struct CloudflaredPlan {
    pub object: Arc<Cloudflared>,
    pub runs: Runs,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub enum Runs {
    /// It runs a CloudflareTunnel, with that one's rules unless Cloudflare sends them.
    Tunnel {
        id: String,
        token: Secret,
        rules: Option<Rules>,
    },
    /// It runs a tunnel whose token must be read from Cloudflare.
    TunnelId { id: String, account: Option<String> },
    /// It runs its configuration file alone or, without one, hello-world.
    Standalone,
    /// The pods stay as they are.
    Unchanged(Fault),
    /// There must be no pods.
    Nothing(Fault),
}

pub(super) fn plan(
    table: &HostTable,
    tunnels: &mut TunnelPlans,
    children: &mut Children,
) -> BTreeMap<Key, CloudflaredPlan> {
    let inputs = table.inputs();
    let snapshot = inputs.snapshot;
    for (key, tunnel) in tunnels.iter_mut() {
        if !table.findings.needs.envoy_tunnels.contains(key) {
            generate(inputs, key, tunnel, children);
        }
    }

    let mut plans = BTreeMap::new();
    for (key, object) in snapshot.cloudflareds.iter() {
        let config = object.spec.config.clone().unwrap_or_default();
        let tunnel = bound_tunnel(snapshot, key, object, &config);
        let runs = match (&tunnel, config.tunnel_id) {
            (Some(tunnel), _) => runs_tunnel(inputs, tunnel, tunnels),
            (None, Some(id)) => runs_id(inputs, key, id, config.account_id, tunnels),
            (None, None) => Runs::Standalone,
        };
        let is_generated = object.metadata.controller(Kind::CloudflareTunnel).is_some();
        let has_pods =
            snapshot.deployments.contains_key(key) || snapshot.daemon_sets.contains_key(key);
        if let Some(plan) = tunnel.and_then(|tunnel| tunnels.get_mut(&tunnel))
            && (is_generated || has_pods)
        {
            plan.dependents += 1;
        }
        let object = object.clone();
        plans.insert(key.clone(), CloudflaredPlan { object, runs });
    }
    plans
}

/// The tunnel that the Cloudflared names, or whose selector picks it.
fn bound_tunnel(
    snapshot: &Snapshot,
    key: &Key,
    object: &Cloudflared,
    config: &CloudflaredConfig,
) -> Option<Key> {
    if let Some(named) = &config.tunnel_ref {
        return Some(Key::new(&key.namespace, &named.name));
    }
    let (tunnel, _) = snapshot
        .tunnels
        .iter()
        .find(|(_, tunnel)| selects(tunnel, object))?;
    Some(tunnel.clone())
}

/// Whether the tunnel's selector picks a Cloudflared that names no tunnel itself.
fn selects(tunnel: &CloudflareTunnel, cloudflared: &Cloudflared) -> bool {
    let config = cloudflared.spec.config.as_ref();
    let is_unbound = config.is_none_or(|config| *config == CloudflaredConfig::default());
    if !is_unbound || tunnel.metadata.namespace != cloudflared.metadata.namespace {
        return false;
    }
    let written = tunnel
        .spec
        .cloudflared
        .as_ref()
        .and_then(|asked| asked.selector.clone());
    match (
        written.map(Selector::try_from),
        &cloudflared.metadata.labels,
    ) {
        (Some(Ok(selector)), Some(labels)) => !selector.selects_all() && selector.matches(labels),
        _ => false,
    }
}

/// Makes the Cloudflared that the tunnel asks for, unless its selector finds one.
fn generate(inputs: Inputs, key: &Key, plan: &mut TunnelPlan, children: &mut Children) {
    let snapshot = inputs.snapshot;
    let tunnel = &plan.object;
    let Some(asked) = &tunnel.spec.cloudflared else {
        return;
    };
    let mut others = snapshot.cloudflareds.values();
    if inputs.has_ended(key, tunnel) || others.any(|other| selects(tunnel, other)) {
        return;
    }
    let mut template = asked.template.clone().unwrap_or_default();
    let config = template.spec.config.get_or_insert_default();
    config.tunnel_id = None;
    config.tunnel_ref = Some(LocalRef {
        name: key.name.to_string(),
    });
    let name = template.metadata.name.as_deref().unwrap_or(&key.name);
    let cloudflared = Key::new(&key.namespace, name);
    let existing = snapshot.cloudflareds.get(&cloudflared);
    let child = Child {
        target: cloudflared.of(Kind::Cloudflared),
        parent: &key.of(Kind::CloudflareTunnel),
        metadata: &template.metadata,
        spec: &template.spec,
    };
    if children
        .want(&child, existing.map(|existing| &existing.spec))
        .is_err()
    {
        plan.faults
            .push(ConnectorFault::CloudflaredNameTaken { cloudflared }.into());
    }
}

fn runs_id(
    inputs: Inputs,
    key: &Key,
    id: String,
    account: Option<String>,
    tunnels: &TunnelPlans,
) -> Runs {
    match tunnels
        .iter()
        .find(|(_, plan)| plan.object.id() == Some(&id))
    {
        Some((tunnel, _)) if tunnel.namespace == key.namespace => {
            runs_tunnel(inputs, tunnel, tunnels)
        }
        Some((tunnel, _)) => {
            let tunnel = tunnel.clone();
            Runs::Nothing(ConnectorFault::TunnelIdOfAnother { tunnel }.into())
        }
        None => Runs::TunnelId { id, account },
    }
}

fn runs_tunnel(inputs: Inputs, key: &Key, tunnels: &TunnelPlans) -> Runs {
    let waiting = |what: &str| Fault::waiting(format!("CloudflareTunnel {key} {what}"));
    let plan = tunnels.get(key);
    let Some(plan) = plan.filter(|plan| !inputs.has_ended(key, &plan.object)) else {
        return Runs::Nothing(waiting("to exist"));
    };
    if plan.role.leads_to_envoy() {
        let tunnel = key.clone();
        return Runs::Nothing(ConnectorFault::TunnelFeedsEnvoy { tunnel }.into());
    }
    let id = plan.object.id();
    let token = id.and_then(|id| inputs.token(id));
    let (Some(id), Some(token)) = (id, token) else {
        return Runs::Unchanged(waiting("to have an id and a token"));
    };
    let rules = match &plan.rules {
        _ if is_remote(&plan.object) => None,
        RulesPlan::Set(rules) => Some(rules.clone()),
        RulesPlan::Unmanaged => None,
        RulesPlan::Keep => return Runs::Unchanged(waiting("to have valid rules")),
    };
    let id = id.into();
    Runs::Tunnel { id, token, rules }
}
