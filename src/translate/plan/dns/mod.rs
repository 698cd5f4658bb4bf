//! DNS: a DnsRecord for each hostname of a tunnel, and what each DnsRecord wants at Cloudflare.

pub mod hand_made;
mod record;
pub mod requests;

use super::children::{Child, Children};
use super::tunnel::TunnelPlans;
use crate::api::condition;
use crate::api::dns_record::{CnameRecord, DnsRecord, DnsRecordSpec, RecordChoice};
use crate::api::{LocalRef, TemplateMetadata, dns_record, names};
use crate::model::dns::{Intent, Takeover, Want};
use crate::model::fault::OwnershipFault;
use crate::model::hostname::Host;
use crate::model::{Fault, Key, Kind};
use crate::translate::annotations::{DnsChoice, Publish};
use crate::translate::faults::{Faults, unready};
use crate::translate::guard::HostTable;
use crate::translate::naming::record_key;
use crate::translate::read::offer::{RecordSettings, TunnelChoice};
use crate::translate::serve::tunnel::RulesPlan;
use crate::translate::snapshot::Metadata;
use hand_made::HandMade;
use requests::{Record, Request, Requests};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// The hostnames whose load balancer works, each with this cluster's tunnels in it.
pub type Balanced = BTreeMap<Host, BTreeSet<Key>>;

#[derive(Default)]
pub struct DnsPlan {
    /// One for each DnsRecord that exists.
    pub records: Vec<Arc<Want>>,
    /// One for each DnsRecord that is about to.
    pub future_records: Vec<Arc<Want>>,
    /// DnsRecords for which another cluster's record stands in.
    pub spare: BTreeSet<Key>,
}

pub(super) struct Planner<'a, 't> {
    pub table: &'a HostTable<'t>,
    pub hand_made: &'a HandMade<'t>,
    pub balanced: &'a Balanced,
    pub tunnels: &'a mut TunnelPlans,
    pub children: &'a mut Children<'t>,
    pub faults: &'a mut Faults,
}

impl Planner<'_, '_> {
    pub fn plan(mut self, requests: &Requests) -> DnsPlan {
        let mut plan = DnsPlan::default();
        self.keep_records_of_last_good_rules();
        self.keep_records_of_second_streams();
        let mut takeovers = BTreeMap::new();
        for (host, requests) in requests {
            let Some((first, others)) = requests.split_first() else {
                continue;
            };
            for other in others {
                self.refuse(host, other, first);
            }
            self.publish(host, first, &mut plan);
            if let Some(takeover) = &first.takeover {
                takeovers.insert(record_key(first.tunnel, host), takeover.clone());
            }
        }
        for (key, record) in self.table.inputs().snapshot.dns_records.iter() {
            let want = self.want(key, record, takeovers.remove(key));
            plan.records.push(Arc::new(want));
        }
        plan
    }

    /// While a tunnel's last good rules stay, so do the records and load balancers that lead to them.
    fn keep_records_of_last_good_rules(&mut self) {
        let snapshot = self.table.inputs().snapshot;
        for (key, plan) in self.tunnels.iter() {
            if plan.rules == RulesPlan::Keep && !plan.object.metadata.is_terminating() {
                let balancers = &snapshot.load_balancers;
                self.children
                    .keep_all_of(key, Kind::DnsRecord, &snapshot.dns_records);
                self.children
                    .keep_all_of(key, Kind::CloudflareLoadBalancer, balancers);
            }
        }
    }

    /// Of two routes for one stream, the one that is not served may be the only one that asks for
    /// the record. It makes none, but the hostname must not lose one that it works by.
    fn keep_records_of_second_streams(&mut self) {
        for entry in self.table.entries.values() {
            for loser in entry.lost_offers() {
                if !loser.is_stream() || loser.dns.publish == Publish::No {
                    continue;
                }
                let mut served = entry.public_offers();
                if served.any(|winner| winner.section.id == loser.section.id) {
                    let record = record_key(&loser.section.tunnel, &loser.host);
                    self.children.keep(record.of(Kind::DnsRecord));
                }
            }
        }
    }

    /// A record leads to one tunnel. The owner's others are reached only through a load balancer.
    fn refuse(&mut self, host: &Host, request: &Request, first: &Request) {
        let balanced = self.balanced.get(host);
        if balanced.is_some_and(|tunnels| tunnels.contains(request.tunnel)) {
            return;
        }
        let mut left_out = request.askers.clone();
        left_out.retain(|asker| {
            let follows = asker.tunnel == TunnelChoice::FollowsHostname;
            !(follows && self.table.serves(&asker.source, host, first.tunnel))
        });
        if left_out.is_empty() {
            return;
        }
        let fault = Fault::from(OwnershipFault::LeadsElsewhere {
            host: host.clone(),
            tunnel: first.tunnel.clone(),
            by: first.askers[0].source.clone(),
        });
        for asker in left_out {
            self.faults.raise(&asker.source, fault.clone());
        }
        if let Some(plan) = self.tunnels.get_mut(request.tunnel) {
            plan.skip_hostname(fault);
        }
    }

    fn skip(&mut self, request: &Request, fault: OwnershipFault) {
        for asker in &request.askers {
            self.faults.raise(&asker.source, fault.clone());
        }
        if let Some(plan) = self.tunnels.get_mut(request.tunnel) {
            plan.skip_hostname(fault.into());
        }
    }

    fn publish(&mut self, host: &Host, request: &Request, plan: &mut DnsPlan) {
        let target = record_key(request.tunnel, host).of(Kind::DnsRecord);
        let taken_by = |record: &Key| OwnershipFault::RecordTaken {
            host: host.clone(),
            record: record.clone(),
        };
        // A skipped hostname is still wanted, so a record that it already has stays.
        match (self.hand_made.get(host), &request.record) {
            (Some(record), _) => self.skip(request, taken_by(record)),
            (None, Record::Skipped(fault)) => self.skip(request, fault.clone()),
            (None, Record::Undecided) => {}
            (None, Record::Wanted(settings)) => {
                if !self.generate(host, request, settings, &target.key, plan) {
                    self.skip(request, taken_by(&target.key));
                }
                return;
            }
        }
        self.children.keep(target);
    }

    /// Returns whether the DnsRecord's name was free.
    fn generate(
        &mut self,
        host: &Host,
        request: &Request,
        settings: &RecordSettings,
        key: &Key,
        plan: &mut DnsPlan,
    ) -> bool {
        let snapshot = self.table.inputs().snapshot;
        let existing = snapshot.dns_records.get(key);
        let spec = cname(host, request.tunnel, settings);
        let mut metadata = TemplateMetadata::default();
        if let Some(group) = request.group {
            metadata
                .annotations
                .insert(names::SERVED_BY.into(), group.to_string());
        }
        let child = Child {
            target: key.of(Kind::DnsRecord),
            parent: &request.tunnel.of(Kind::CloudflareTunnel),
            metadata: &metadata,
            spec: &spec,
        };
        if self
            .children
            .want(&child, existing.map(|record| &record.spec))
            .is_err()
        {
            return false;
        }
        if existing.is_none() {
            let record = DnsRecord::new(&key.name, spec);
            let mut future = record::want(snapshot, key, &record, request.takeover.clone());
            future.created = i64::MAX;
            plan.future_records.push(Arc::new(future));
        }

        let conditions = existing.map_or(&[][..], |record| current_conditions(record));
        let fault = unready(conditions);
        // Behind a load balancer, only one cluster can have the record. The others go on asking,
        // to take it over.
        let is_foreign = fault
            .as_ref()
            .is_some_and(|fault| fault.reason() == "ForeignRecord");
        if is_foreign && self.balanced.contains_key(host) {
            plan.spare.insert(key.clone());
        } else {
            self.count(request, conditions, fault);
        }
        true
    }

    /// Adds the record to its tunnel's tally, and tells those who asked for it of its fault.
    fn count(
        &mut self,
        request: &Request,
        conditions: &[condition::Condition],
        fault: Option<Fault>,
    ) {
        if let Some(fault) = &fault {
            for asker in &request.askers {
                self.faults.raise(&asker.source, fault.clone());
            }
        }
        let Some(tunnel) = self.tunnels.get_mut(request.tunnel) else {
            return;
        };
        tunnel.dns.records += 1;
        if condition::is_ready(conditions) {
            tunnel.dns.ready += 1;
        }
        if let Some(fault) = &fault {
            tunnel.dns.note(fault);
        }
    }

    /// `asked` is the takeover of the objects for which the record was generated.
    fn want(&mut self, key: &Key, record: &DnsRecord, asked: Option<Takeover>) -> Want {
        let snapshot = self.table.inputs().snapshot;
        let source = key.of(Kind::DnsRecord);
        let choice = DnsChoice::read(&source, &record.metadata, self.faults);
        let mut want = record::want(snapshot, key, record, choice.takeover.or(asked));
        let parent = record.metadata.controller(Kind::CloudflareTunnel);
        let tunnel = parent.and_then(|parent| snapshot.tunnels.get(&parent));
        let tunnel_is_leaving = tunnel.is_some_and(|tunnel| tunnel.metadata.is_terminating());

        if !record.metadata.is_terminating() {
            if tunnel.is_some() && !tunnel_is_leaving && self.is_dormant(&want.name) {
                self.children.keep(source);
            }
            return want;
        }
        let stays = match tunnel {
            Some(tunnel) if tunnel_is_leaving || snapshot.is_in_terminating_namespace(key) => {
                tunnel.outlives_object()
            }
            // One that is still wanted is about to be made again, and then finds its record where
            // it left it.
            _ => self.children.wanted.contains(&source),
        };
        want.intent = if stays || was_never_written(record, &want) {
            Intent::Abandon
        } else {
            Intent::Absent
        };
        want
    }

    /// A stranger's dormant object does not count, or it could keep the owner's record from moving.
    fn is_dormant(&self, name: &str) -> bool {
        let dormant = &self.table.findings.needs.dormant;
        if dormant.is_empty() {
            return false;
        }
        let Ok(host) = Host::parse(Some(name)) else {
            return false;
        };
        let owner = self.table.owner_of(&host);
        let mut objects = dormant.get(&host).into_iter().flatten();
        objects.any(|object| {
            owner.is_none_or(|owner| owner.namespaces.contains(&object.key.namespace))
        })
    }
}

fn cname(host: &Host, tunnel: &Key, settings: &RecordSettings) -> DnsRecordSpec {
    let cname = CnameRecord {
        record: dns_record::Record {
            name: host.to_string(),
            proxied: Some(settings.proxied),
            ttl: settings.ttl,
            ..dns_record::Record::default()
        },
        tunnel_ref: Some(LocalRef {
            name: tunnel.name.to_string(),
        }),
    };
    DnsRecordSpec {
        zone_id: settings.zone_id.clone(),
        record: RecordChoice {
            cname_record: Some(cname.into()),
            ..RecordChoice::default()
        },
    }
}

/// The record's conditions, unless they speak of an earlier spec.
fn current_conditions(record: &DnsRecord) -> &[condition::Condition] {
    match &record.status {
        Some(status) if status.observed_generation == record.metadata.generation => {
            &status.conditions
        }
        _ => &[],
    }
}

fn was_never_written(record: &DnsRecord, want: &Want) -> bool {
    let fault = record
        .status
        .as_ref()
        .and_then(|status| unready(&status.conditions));
    want.last_zone.is_none()
        && fault.is_some_and(|fault| matches!(fault.reason(), "NoZone" | "InvalidRecord"))
}
