//! What `edgepod check` found. These types are its JSON output, and `print.rs` makes its tables.

use super::api_server::{Id, Stored};
use super::rules::{self, Served};
use super::{Outcome, models};
use crate::api::condition::PENDING;
use crate::envoy::{Config, Machine, json};
use crate::model::dns::{Intent, tunnel_target};
use crate::model::{Fault, Kind};
use crate::translate::Translation;
use crate::translate::plan::balancer::BalancerIntent;
use crate::translate::serve::tunnel::RulesPlan;
use itertools::Itertools;
use serde::Serialize;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Serialize)]
pub struct Report {
    pub objects: Vec<Object>,
    pub(super) tunnels: Vec<Tunnel>,
    pub(super) records: Vec<Record>,
    /// Envoy's configuration for the edge pod, and for each proxy Deployment.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) envoy: Option<BTreeMap<String, Value>>,
}

#[derive(Serialize)]
pub struct Object {
    pub file: Option<String>,
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub status: Value,
    pub refusals: Vec<Refusal>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<Served>,
    /// The Services that publish the hostnames of another controller's Ingress.
    #[serde(rename = "followedBy", skip_serializing_if = "Vec::is_empty")]
    pub followed_by: Vec<String>,
}

#[derive(Clone, PartialEq, Serialize)]
pub struct Refusal {
    pub reason: String,
    pub message: String,
}

#[derive(Serialize)]
pub(super) struct Tunnel {
    pub name: String,
    pub rules: Vec<Value>,
    /// The private networks.
    pub routes: Vec<String>,
}

#[derive(Serialize)]
pub(super) struct Record {
    pub name: String,
    pub r#type: String,
    pub content: String,
    pub proxied: bool,
}

impl Outcome {
    pub fn report(&self, with_envoy: bool) -> Report {
        let mut records = dns_records(&self.translation);
        records.extend(load_balancers(&self.translation));
        Report {
            objects: self.objects(),
            tunnels: tunnels(&self.translation),
            records,
            envoy: with_envoy.then(|| self.envoy_configs()),
        }
    }

    /// The objects from files that edgepod reports on, and any other that is refused.
    fn objects(&self) -> Vec<Object> {
        let mut faults: BTreeMap<Id, BTreeSet<&Fault>> = BTreeMap::new();
        for (id, fault) in self.faults() {
            if fault.reason() != PENDING {
                faults.entry(id).or_default().insert(fault);
            }
        }
        let mut rules = rules::by_object(&models(&self.server.snapshot, &self.translation));
        let mut objects = Vec::new();
        for (id, stored) in &self.server.objects {
            let faults = faults.remove(id).unwrap_or_default();
            if faults.is_empty() && !is_reported_on(id, stored) {
                continue;
            }
            objects.push(Object {
                file: self.file_behind(stored),
                kind: id.kind.clone(),
                namespace: id.key.namespace.to_string(),
                name: id.key.name.to_string(),
                status: stored.object["status"].clone(),
                refusals: faults.into_iter().map(Refusal::from).collect(),
                rules: rules.remove(id).unwrap_or_default(),
                followed_by: self.followers_of(id),
            });
        }
        objects
    }

    fn followers_of(&self, id: &Id) -> Vec<String> {
        if id.kind != Kind::Ingress.name() {
            return Vec::new();
        }
        let services = self
            .translation
            .followers
            .get(&id.key)
            .into_iter()
            .flatten();
        services.map(ToString::to_string).collect()
    }

    /// Every fault, with its object. Those in a plan reach a status only through a reconciler, and
    /// none runs here.
    fn faults(&self) -> Vec<(Id, &Fault)> {
        let mut faults = Vec::new();
        for (id, fault) in &self.server.invalid {
            faults.push((id.clone(), fault));
        }
        for (source, fault) in &self.translation.faults {
            faults.push((Id::from(source), fault));
        }
        for (key, plan) in &self.translation.tunnels {
            for fault in &plan.faults {
                faults.push((Id::new("CloudflareTunnel", key), fault));
            }
        }
        for record in &self.translation.records {
            if let Intent::Hold(fault) = &record.intent {
                faults.push((Id::new("DnsRecord", &record.key), fault));
            }
        }
        for (key, plan) in &self.translation.balancers {
            let fault = match &plan.intent {
                BalancerIntent::Hold(fault) => Some(fault),
                BalancerIntent::Leave { refusal, .. } => refusal.as_ref(),
                _ => None,
            };
            if let Some(fault) = fault {
                faults.push((Id::new("CloudflareLoadBalancer", key), fault));
            }
        }
        faults
    }

    /// An object's file or, for a generated one, that of the object that it was made for.
    fn file_behind(&self, stored: &Stored) -> Option<String> {
        if stored.file.is_some() {
            return stored.file.clone();
        }
        let owner_uid = &stored.object["metadata"]["ownerReferences"][0]["uid"];
        let mut objects = self.server.objects.values();
        let owner = objects.find(|other| other.object["metadata"]["uid"] == *owner_uid)?;
        self.file_behind(owner)
    }

    fn envoy_configs(&self) -> BTreeMap<String, Value> {
        let snapshot = &self.server.snapshot;
        let rejected = &snapshot.verdicts.rejected;
        let mut configs = BTreeMap::new();
        for (name, mut model) in models(snapshot, &self.translation) {
            for listener in model.listeners.values_mut() {
                listener
                    .routes
                    .retain(|route| !rejected.contains_key(&route.rule.source));
            }
            let config = Config::build(&model, &Config::default(), &Machine::default());
            configs.insert(name, json::render(&config));
        }
        configs
    }
}

impl From<&Fault> for Refusal {
    fn from(fault: &Fault) -> Self {
        Self {
            reason: fault.reason().into(),
            message: fault.message(),
        }
    }
}

/// Whether an object is listed even when nothing is wrong with it.
fn is_reported_on(id: &Id, stored: &Stored) -> bool {
    if stored.file.is_none() {
        return false;
    }
    match id.kind.parse() {
        Ok(Kind::Secret) | Err(_) => false,
        // Most Services are only backends. One that edgepod publishes has been given a status.
        Ok(Kind::Service) => !stored.object["status"].is_null(),
        Ok(_) => true,
    }
}

fn tunnels(translation: &Translation) -> Vec<Tunnel> {
    let mut tunnels = Vec::new();
    for (key, plan) in &translation.tunnels {
        let rules = match &plan.rules {
            RulesPlan::Set(rules) => rules.document()["ingress"].as_array().cloned(),
            RulesPlan::Unmanaged | RulesPlan::Keep => None,
        };
        let routes = plan.routes.as_deref().unwrap_or_default();
        tunnels.push(Tunnel {
            name: key.to_string(),
            rules: rules.unwrap_or_default(),
            routes: routes.iter().map(|route| route.network.clone()).collect(),
        });
    }
    tunnels
}

fn dns_records(translation: &Translation) -> Vec<Record> {
    let mut records = Vec::new();
    for record in &translation.records {
        if let Intent::Present(desired) = &record.intent {
            records.push(Record {
                name: record.name.clone(),
                r#type: desired.value.r#type.clone(),
                content: desired.value.content.clone(),
                proxied: desired.value.proxied,
            });
        }
    }
    records
}

/// A load balancer takes the place of its hostname's record, so it is listed as one.
fn load_balancers(translation: &Translation) -> Vec<Record> {
    let mut records = Vec::new();
    for plan in translation.balancers.values() {
        if let BalancerIntent::Join(member) = &plan.intent {
            let targets = member
                .origins
                .iter()
                .map(|origin| tunnel_target(&origin.tunnel_id))
                .join(" ");
            records.push(Record {
                name: member.host.to_string(),
                r#type: "LoadBalancer".into(),
                content: targets,
                proxied: true,
            });
        }
    }
    records
}
