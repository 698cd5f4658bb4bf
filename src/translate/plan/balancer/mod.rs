//! CloudflareLoadBalancers: which one speaks for each hostname, and those that annotations stand for.

mod member;

pub use member::{Member, Origin};

use super::children::{Child, Children};
use super::dns::Balanced;
use super::dns::hand_made::HandMade;
use super::dns::requests::{Record, Request, Requests};
use crate::api::load_balancer::{BalancerSpec, CloudflareLoadBalancer, WeightedTunnel};
use crate::api::tunnel::CloudflareTunnel;
use crate::api::{TemplateMetadata, condition};
use crate::model::fault::BalancerFault;
use crate::model::hostname::Host;
use crate::model::{Fault, Key, Kind};
use crate::translate::annotations::{Balance, DnsChoice};
use crate::translate::faults::{Faults, unready};
use crate::translate::guard::HostTable;
use crate::translate::naming::record_key;
use crate::translate::snapshot::Metadata;
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Clone, PartialEq)]
pub struct BalancerPlan {
    pub object: Arc<CloudflareLoadBalancer>,
    pub intent: BalancerIntent,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub enum BalancerIntent {
    Join(Box<Member>),
    /// What is at Cloudflare stays as it is.
    Hold(Fault),
    Leave {
        host: Host,
        /// The hostname is still served here, so the load balancer goes only once DNS has it.
        needs_record: bool,
        /// Why an object that stays may not have the hostname.
        refusal: Option<Fault>,
    },
    /// The object goes and its pool stays: another has taken it over, or its tunnel is retained.
    Abandon,
}

#[derive(Default)]
pub(super) struct Balancers {
    pub plans: BTreeMap<Key, BalancerPlan>,
    pub balanced: Balanced,
}

pub(super) struct Planner<'a, 't> {
    pub table: &'a HostTable<'t>,
    pub requests: &'a Requests<'a>,
    pub hand_made: &'a HandMade<'t>,
    pub children: &'a mut Children<'t>,
    pub faults: &'a mut Faults,
}

impl<'a> Planner<'a, '_> {
    pub fn plan(mut self) -> Balancers {
        let speakers = self.speakers();
        let mut balancers = Balancers::default();
        for (key, object) in self.table.inputs().snapshot.load_balancers.iter() {
            let intent = match Host::parse(Some(&object.spec.hostname)) {
                Err(_) if object.metadata.is_terminating() => BalancerIntent::Abandon,
                Err(fault) => BalancerIntent::Hold(fault.into()),
                Ok(host) => match speakers.get(&host) {
                    speaker if object.metadata.is_terminating() => {
                        self.end(key, object, host, speaker)
                    }
                    Some(speaker) if speaker == key => {
                        match self.join(key, object, host, &mut balancers.balanced) {
                            Ok(member) => BalancerIntent::Join(member.into()),
                            Err(fault) => BalancerIntent::Hold(fault),
                        }
                    }
                    speaker => self.stand_aside(key, object, host, speaker),
                },
            };
            let object = object.clone();
            balancers
                .plans
                .insert(key.clone(), BalancerPlan { object, intent });
        }
        balancers
    }

    /// For each hostname, the object that speaks for this cluster: the oldest that a person wrote,
    /// or else the one that an annotation stands for.
    fn speakers(&mut self) -> BTreeMap<Host, Key> {
        let mut oldest_first: Vec<_> = self.table.inputs().snapshot.load_balancers.iter().collect();
        oldest_first.sort_by_key(|(_, object)| object.metadata.created());
        let mut speakers = BTreeMap::new();
        for (key, object) in oldest_first {
            if !is_generated(object)
                && !object.metadata.is_terminating()
                && let Ok(host) = Host::parse(Some(&object.spec.hostname))
                && self.refusal(key, &host).is_none()
            {
                speakers.entry(host).or_insert_with(|| key.clone());
            }
        }
        for (&host, requests) in self.requests {
            if let Some(request) = requests.first()
                && !matches!(request.balance, Balance::Unsaid | Balance::No)
                && !speakers.contains_key(host)
                && self.hand_made_record(host).is_none()
                && let Some(key) = self.generate(host, request)
            {
                speakers.insert(host.clone(), key);
            }
        }
        speakers
    }

    fn requests_for(&self, host: &Host) -> &'a [Request<'a>] {
        self.requests.get(host).map_or(&[], Vec::as_slice)
    }

    /// A person's DnsRecord has the hostname only if no tunnel's was there first.
    fn hand_made_record(&self, host: &Host) -> Option<&Key> {
        let record = self.hand_made.get(host)?;
        let first = self.requests_for(host).first();
        let generated = first.and_then(|request| self.table.inputs().record(request.tunnel, host));
        match generated {
            Some(_) => None,
            None => Some(record),
        }
    }

    /// A load balancer wins over DNS, so it must not take a hostname from another namespace.
    fn refusal(&self, balancer: &Key, host: &Host) -> Option<Fault> {
        let (owner, is_permitted) = if let Some(record) = self.hand_made_record(host) {
            (
                record.of(Kind::DnsRecord),
                record.namespace == balancer.namespace,
            )
        } else {
            let owner = self.table.owner_of(host)?;
            (
                owner.source.clone(),
                owner.namespaces.contains(&balancer.namespace),
            )
        };
        if is_permitted || self.table.inputs().settings.trusts(balancer) {
            return None;
        }
        let host = host.clone();
        Some(BalancerFault::NotTheOwner { host, owner }.into())
    }

    fn generate(&mut self, host: &Host, request: &Request) -> Option<Key> {
        let key = record_key(request.tunnel, host);
        let existing = self.table.inputs().snapshot.load_balancers.get(&key);
        // A hostname that DNS holds back must not go public this way.
        let may_be_public = matches!(request.record, Record::Wanted(_)) || existing.is_some();
        let spec = match request.balance {
            Balance::Weight(weight) if may_be_public => BalancerSpec {
                hostname: host.to_string(),
                tunnels: vec![WeightedTunnel {
                    name: request.tunnel.name.to_string(),
                    namespace: None,
                    weight: None,
                }],
                weight: Some(weight),
                ..BalancerSpec::default()
            },
            _ => existing?.spec.clone(),
        };
        let status = existing.and_then(|balancer| balancer.status.as_ref());
        if let Some(fault) = status.and_then(|status| unready(&status.conditions)) {
            for asker in &request.askers {
                self.faults.raise(&asker.source, fault.clone());
            }
        }
        let child = Child {
            target: key.of(Kind::CloudflareLoadBalancer),
            parent: &request.tunnel.of(Kind::CloudflareTunnel),
            metadata: &TemplateMetadata::default(),
            spec: &spec,
        };
        self.children
            .want(&child, existing.map(|balancer| &balancer.spec))
            .ok()?;
        Some(key)
    }

    fn join(
        &mut self,
        key: &Key,
        object: &CloudflareLoadBalancer,
        host: Host,
        balanced: &mut Balanced,
    ) -> Result<Member, Fault> {
        let requests = self.requests_for(&host);
        let tunnels = member::tunnels(self.table, object, &host, requests)?;
        let source = key.of(Kind::CloudflareLoadBalancer);
        let takeover = DnsChoice::read(&source, &object.metadata, self.faults).takeover;
        let takeover = takeover.or_else(|| requests.first()?.takeover.clone());
        let member = Member::new(
            self.table.inputs().snapshot,
            object,
            host,
            &tunnels,
            takeover,
        )?;
        let status = object.status.as_ref();
        if status.is_some_and(|status| condition::is_ready(&status.conditions)) {
            balanced.insert(member.host.clone(), tunnels.into_keys().collect());
        }
        Ok(member)
    }

    /// The intent of an object that is being deleted. `next` speaks for the hostname now.
    fn end(
        &self,
        key: &Key,
        object: &CloudflareLoadBalancer,
        host: Host,
        next: Option<&Key>,
    ) -> BalancerIntent {
        match next {
            // Until then, no other object would know that there is a pool to remove.
            Some(next) if self.has_pool(key) && !self.has_pool(next) => {
                let what = format!("CloudflareLoadBalancer {next} to take the pool over");
                BalancerIntent::Hold(Fault::waiting(what))
            }
            Some(_) => BalancerIntent::Abandon,
            None if self
                .leaving_tunnel(object)
                .is_some_and(CloudflareTunnel::retains) =>
            {
                BalancerIntent::Abandon
            }
            None => self.leave(host, None),
        }
    }

    /// The intent of an object that does not speak for its hostname.
    fn stand_aside(
        &mut self,
        key: &Key,
        object: &CloudflareLoadBalancer,
        host: Host,
        speaker: Option<&Key>,
    ) -> BalancerIntent {
        if is_generated(object) {
            let is_dormant = self.table.findings.needs.dormant.contains_key(&host);
            if is_dormant && self.leaving_tunnel(object).is_none() {
                self.children.keep(key.of(Kind::CloudflareLoadBalancer));
            }
            return BalancerIntent::Hold(Fault::Pending);
        }
        match (self.refusal(key, &host), speaker) {
            (refusal, None) => self.leave(host, refusal),
            (Some(refusal), Some(_)) => BalancerIntent::Hold(refusal),
            (None, Some(first)) => {
                let first = first.clone();
                BalancerIntent::Hold(BalancerFault::SecondBalancer { host, first }.into())
            }
        }
    }

    fn leave(&self, host: Host, refusal: Option<Fault>) -> BalancerIntent {
        let first = self.requests_for(&host).first();
        BalancerIntent::Leave {
            needs_record: first.is_some_and(|request| matches!(request.record, Record::Wanted(_))),
            host,
            refusal,
        }
    }

    fn has_pool(&self, key: &Key) -> bool {
        let balancer = self.table.inputs().snapshot.load_balancers.get(key);
        let status = balancer.and_then(|balancer| balancer.status.as_ref());
        status.is_some_and(|status| status.memory.account_id.is_some())
    }

    /// The tunnel that generated the object, if it is being deleted.
    fn leaving_tunnel(&self, object: &CloudflareLoadBalancer) -> Option<&CloudflareTunnel> {
        let parent = object.metadata.controller(Kind::CloudflareTunnel)?;
        let tunnel = self.table.inputs().snapshot.tunnels.get(&parent)?;
        Some(&**tunnel).filter(|tunnel| tunnel.metadata.is_terminating())
    }
}

fn is_generated(object: &CloudflareLoadBalancer) -> bool {
    object.metadata.controller(Kind::CloudflareTunnel).is_some()
}
