//! What each CloudflareTunnel is to be at Cloudflare.

use super::children::{Child, Children};
use crate::api::names;
use crate::api::tunnel::{CloudflareTunnel, NetworkRoute};
use crate::model::fault::TokenFault;
use crate::model::hostname::Host;
use crate::model::{Fault, Key, Kind, Secret};
use crate::translate::guard::HostTable;
use crate::translate::inputs::Inputs;
use crate::translate::naming::{TOKEN_KEY, token_secret_name};
use crate::translate::read::tunnels::Role;
use crate::translate::serve::proxy::ProxyShape;
use crate::translate::serve::tunnel::{RulesPlan, ServedTunnel};
use crate::translate::snapshot::Metadata;
use crate::translate::write::{Verb, Write, new_object};
use k8s_openapi::ByteString;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::sync::Arc;

pub type TunnelPlans = BTreeMap<Key, TunnelPlan>;

#[derive(Clone, PartialEq)]
pub struct TunnelPlan {
    pub object: Arc<CloudflareTunnel>,
    pub role: Role,
    pub rules: RulesPlan,
    /// `None` leaves the routes at Cloudflare as they are.
    pub routes: Option<Vec<NetworkRoute>>,
    pub take_over_rules: bool,
    /// Until the tunnel has an id, these tell its account, where the token sees several.
    pub hostnames: Vec<String>,
    /// Each makes the tunnel Degraded.
    pub faults: Vec<Fault>,
    /// The hostnames of streams whose port Envoy could not open.
    pub taken_ports: BTreeMap<Host, Fault>,
    /// Where each hostname must be led in Cloudflare's dashboard, and is not yet.
    pub rules_to_enter: BTreeMap<Host, String>,
    pub dns: DnsTally,
    pub proxy: ProxyShape,
    /// How many Cloudflareds, DnsRecords and load balancers must go before the tunnel does.
    pub dependents: usize,
}

#[derive(Clone, Default, PartialEq)]
pub struct DnsTally {
    pub records: i32,
    pub ready: i32,
    /// Why one of the records is not ready.
    pub fault: Option<Fault>,
}

impl DnsTally {
    /// Keeps the fault that sorts first, so that the order of the hostnames does not matter.
    pub fn note(&mut self, fault: &Fault) {
        if self.fault.as_ref().is_none_or(|kept| fault < kept) {
            self.fault = Some(fault.clone());
        }
    }
}

impl TunnelPlan {
    /// What is asked of a tunnel that came by its token, and takes Cloudflare's API.
    pub fn needs_api(&self) -> Option<Fault> {
        let spec = &self.object.spec;
        let has_routes = self
            .routes
            .as_ref()
            .is_some_and(|routes| !routes.is_empty());
        let names_another =
            spec.tunnel_id.is_some() && spec.tunnel_id.as_deref() != self.object.id();
        let wishes = [
            (has_routes, "private network routes"),
            (spec.tunnel_secret.is_some(), "spec.tunnelSecret"),
            (names_another, "spec.tunnelId"),
        ];
        let (_, what) = wishes.into_iter().find(|(is_asked, _)| *is_asked)?;
        Some(TokenFault::NeedsApiToken { what }.into())
    }

    /// Makes a retained tunnel's object again. One that has a parent is that parent's to make.
    pub fn successor(&self) -> Option<Write> {
        let metadata = &self.object.metadata;
        if !self.object.retains() || metadata.owner_references.is_some() {
            return None;
        }
        let source = metadata.key().of(Kind::CloudflareTunnel);
        let mut object = new_object(&source);
        object["metadata"]["labels"] = json!(metadata.labels);
        object["metadata"]["annotations"] = json!(metadata.annotations);
        object["spec"] = json!(self.object.spec);
        Some(Write {
            verb: Verb::Create(object),
            cause: source.clone(),
            target: source,
        })
    }

    /// Notes a hostname for which the tunnel gets no record.
    pub(super) fn skip_hostname(&mut self, fault: Fault) {
        self.dns.note(&fault);
        self.faults.push(fault);
    }
}

pub(super) fn plan(
    table: &HostTable,
    served: BTreeMap<Key, ServedTunnel>,
    children: &mut Children,
) -> TunnelPlans {
    let snapshot = table.inputs().snapshot;
    want_generated(table, children);

    let mut plans = TunnelPlans::new();
    for (key, served) in served {
        let object = snapshot.tunnels[&key].clone();
        children.writes.extend(served.write);
        children.writes.extend(lost_token(table.inputs(), &object));
        let plan = TunnelPlan {
            role: table.findings.tunnels[&key].role.clone(),
            rules: served.rules,
            routes: served.routes,
            take_over_rules: object.metadata.annotation(names::TAKEOVER) == Some("true"),
            hostnames: Vec::new(),
            faults: served.faults,
            taken_ports: served.taken_ports,
            rules_to_enter: served.rules_to_enter,
            dns: DnsTally::default(),
            proxy: served.proxy,
            dependents: 0,
            object,
        };
        plans.insert(key, plan);
    }
    note_hostnames(table, &mut plans);

    let records = snapshot.dns_records.values().map(|record| &record.metadata);
    let balancers = snapshot
        .load_balancers
        .values()
        .map(|balancer| &balancer.metadata);
    for child in records.chain(balancers) {
        let parent = child.controller(Kind::CloudflareTunnel);
        if let Some(plan) = parent.and_then(|parent| plans.get_mut(&parent)) {
            plan.dependents += 1;
        }
    }
    plans
}

/// Writes a token's Secret again from what its connector runs with, which needs no API token.
fn lost_token(inputs: Inputs, tunnel: &CloudflareTunnel) -> Option<Write> {
    let id = tunnel.id()?;
    let key = inputs.settings.own(&token_secret_name(id));
    if inputs.snapshot.secrets.contains_key(&key) {
        return None;
    }
    Some(Write {
        verb: Verb::Create(token_secret(id, &inputs.token(id)?)),
        target: key.of(Kind::Secret),
        cause: tunnel.metadata.key().of(Kind::CloudflareTunnel),
    })
}

/// The Secret, in edgepod's namespace, that keeps a tunnel's token.
pub fn token_secret(tunnel_id: &str, token: &Secret) -> Value {
    let labels = json!({names::MANAGED_BY: names::MANAGER, names::TUNNEL_ID_LABEL: tunnel_id});
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": token_secret_name(tunnel_id), "labels": labels},
        "data": {TOKEN_KEY: ByteString(token.expose().into())},
    })
}

/// The tunnels that Ingresses and Gateways have of their own.
fn want_generated(table: &HostTable, children: &mut Children) {
    let needs = &table.findings.needs;
    for kept in &needs.kept_tunnels {
        children.keep(kept.of(Kind::CloudflareTunnel));
    }
    for wanted in &needs.generated_tunnels {
        let child = Child {
            target: wanted.key.of(Kind::CloudflareTunnel),
            parent: &wanted.parent,
            metadata: &wanted.metadata,
            spec: &wanted.spec,
        };
        let existing = table.inputs().snapshot.tunnels.get(&wanted.key);
        // The name was found free when the parent was read.
        children
            .want(&child, existing.map(|tunnel| &tunnel.spec))
            .ok();
    }
}

fn note_hostnames(table: &HostTable, plans: &mut TunnelPlans) {
    for placed in table.entries.values().flat_map(|entry| &entry.offers) {
        let offer = &placed.offer;
        let Some(plan) = plans.get_mut(&offer.section.tunnel) else {
            continue;
        };
        let has_id = plan.object.id().is_some() || plan.object.spec.tunnel_id.is_some();
        if !has_id && offer.entrance().is_public() {
            plan.hostnames.push(offer.host.to_string());
        }
        if let Some(conflict) = placed.conflict()
            && offer.is_hand_written()
            && offer.is_firm()
        {
            plan.skip_hostname(conflict.clone().into());
        }
    }
}
