//! Which members must be translated together. Two that have the same tie are in one group, and a
//! group is never split between parts.
//!
//! ```text
//! CloudflareAccessPolicy shop/staff ── Object ── Ingress shop/admin ── Host ── DnsRecord
//!                                                Ingress blog/extra ───┘
//! ```

use super::member;
use crate::api::access_policy::CloudflareAccessPolicy;
use crate::api::dns_record::DnsRecord;
use crate::api::gateway::RouteSpec;
use crate::api::names;
use crate::model::hostname::Host;
use crate::model::{Key, Kind, Source};
use crate::translate::inputs::Inputs;
use crate::translate::naming::record_key;
use crate::translate::read::ingress::{class, own_tunnel};
use crate::translate::read::offerer::targets_of;
use crate::translate::read::policies::{nginx, route_policy};
use crate::translate::snapshot::{Metadata, Snapshot, keys_in};
use k8s_openapi::api::networking::v1::Ingress;
use std::collections::BTreeSet;
use std::sync::Arc;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tie {
    /// The member can affect any hostname, or an object that is no member. So it is common.
    Everything,
    Host(Host),
    /// A policy and its target.
    Object(Source),
    /// ingress-nginx's annotations, which can reach any Ingress of their namespace.
    IngressesOf(Arc<str>),
}

/// Members, and all of their ties.
#[derive(Default)]
pub struct Group {
    pub members: BTreeSet<Source>,
    pub ties: BTreeSet<Tie>,
}

/// Each tie, paired with each member that has it.
#[derive(Default)]
pub struct Web(BTreeSet<(Tie, Source)>);

impl Web {
    pub fn add(&mut self, inputs: Inputs, member: &Source) {
        for tie in of(inputs, member) {
            self.0.insert((tie, member.clone()));
        }
    }

    /// `inputs` must have the version of the member that was added.
    pub fn remove(&mut self, inputs: Inputs, member: &Source) {
        for tie in of(inputs, member) {
            self.0.remove(&(tie, member.clone()));
        }
    }

    /// All that can be reached from these ties.
    pub fn group(&self, inputs: Inputs, mut to_follow: Vec<Tie>) -> Group {
        let mut group = Group::default();
        while let Some(tie) = to_follow.pop() {
            if !group.ties.insert(tie.clone()) {
                continue;
            }
            for member in self.members_with(inputs.snapshot, &tie) {
                if !group.members.insert(member.clone()) {
                    continue;
                }
                to_follow.extend(of(inputs, &member));
                // Policies and annotated Ingresses hold these ties, so they are followed from this end too.
                if member.kind == Kind::Ingress {
                    to_follow.push(Tie::IngressesOf(member.key.namespace.clone()));
                }
                to_follow.push(Tie::Object(member));
            }
        }
        group
    }

    pub fn members_with(&self, snapshot: &Snapshot, tie: &Tie) -> Vec<Source> {
        // No source sorts before this one, so the range starts at the tie's first member.
        let lowest = (tie.clone(), Key::new("", "").of(Kind::Ingress));
        let holders = self.0.range(lowest..).take_while(|(held, _)| held == tie);
        let mut members: Vec<Source> = holders.map(|(_, member)| member.clone()).collect();
        match tie {
            Tie::Object(target) if snapshot.metadata(target).is_some() => {
                members.push(target.clone());
            }
            Tie::IngressesOf(namespace) if !members.is_empty() => {
                let ingresses = keys_in(&snapshot.ingresses, namespace);
                members.extend(ingresses.map(|key| key.of(Kind::Ingress)));
            }
            _ => {}
        }
        members
    }
}

pub fn hostnames(inputs: Inputs, member: &Source) -> impl Iterator<Item = Host> + use<> {
    of(inputs, member).into_iter().filter_map(|tie| match tie {
        Tie::Host(host) => Some(host),
        _ => None,
    })
}

/// A member that does not exist has no ties.
fn of(inputs: Inputs, member: &Source) -> Vec<Tie> {
    let Some(mut ties) = by_kind(inputs, member) else {
        return Vec::new();
    };
    let metadata = inputs.snapshot.metadata(member);
    if metadata.is_some_and(|metadata| metadata.annotation(names::LOAD_BALANCER).is_some()) {
        ties.push(Tie::Everything);
    }
    ties
}

fn by_kind(inputs: Inputs, Source { kind, key }: &Source) -> Option<Vec<Tie>> {
    let snapshot = inputs.snapshot;
    Some(match kind {
        Kind::Ingress => of_ingress(inputs, key, snapshot.ingresses.get(key)?),
        Kind::HTTPRoute => of_route(&snapshot.http_routes.get(key)?.spec.route),
        Kind::GRPCRoute => of_route(&snapshot.grpc_routes.get(key)?.spec.route),
        Kind::DnsRecord => of_record(key, snapshot.dns_records.get(key)?),
        Kind::CloudflareAccessPolicy => of_access_policy(snapshot.access_policies.get(key)?),
        Kind::RoutePolicy => {
            let targets = route_policy::targets_of(snapshot.route_policies.get(key)?);
            targets.into_iter().map(to_target).collect()
        }
        _ => vec![Tie::Everything],
    })
}

fn of_ingress(inputs: Inputs, key: &Key, ingress: &Ingress) -> Vec<Tie> {
    let mut ties = to_hosts(class::written_hosts(ingress));
    if nginx::is_annotated(&ingress.metadata) {
        ties.push(Tie::IngressesOf(key.namespace.clone()));
    }
    let has_own_tunnel = inputs.settings.tunnel_per_ingress
        || inputs.snapshot.tunnels.contains_key(key)
        || !own_tunnel::annotations(&ingress.metadata).is_empty();
    if has_own_tunnel || nginx::adds_hostnames(&ingress.metadata) {
        ties.push(Tie::Everything);
    }
    ties
}

fn of_route(route: &RouteSpec) -> Vec<Tie> {
    let texts = route.hostnames.iter();
    let hosts = texts.filter_map(|text| Host::parse(Some(text)).ok());
    to_hosts(hosts.collect())
}

/// Only a record that is just as it was generated belongs to one hostname.
fn of_record(key: &Key, record: &DnsRecord) -> Vec<Tie> {
    let written = record.spec.record.chosen();
    let Some(Ok(host)) = written.map(|(_, written)| Host::parse(Some(&written.name))) else {
        return vec![Tie::Everything];
    };
    let tunnel = record.metadata.controller(Kind::CloudflareTunnel);
    let is_generated = tunnel.is_some_and(|tunnel| record_key(&tunnel, &host) == *key);
    let mut ties = to_hosts(vec![host]);
    if !is_generated {
        ties.push(Tie::Everything);
    }
    ties
}

/// A policy may keep the application of a hostname that its targets no longer have.
fn of_access_policy(policy: &CloudflareAccessPolicy) -> Vec<Tie> {
    let targets = targets_of(policy).into_iter();
    let mut ties: Vec<Tie> = targets.map(|target| to_target(target.object)).collect();
    let statuses = policy.status.iter();
    for name in statuses.flat_map(|status| status.memory.applications.keys()) {
        ties.extend(Host::parse(Some(name)).map(Tie::Host));
    }
    ties
}

/// A wildcard lends its rules to other hostnames, and an object that names none is for all of them.
fn to_hosts(hosts: Vec<Host>) -> Vec<Tie> {
    let is_wide = hosts.is_empty() || hosts.iter().any(|host| host.wildcard_suffix().is_some());
    let mut ties: Vec<Tie> = hosts.into_iter().map(Tie::Host).collect();
    if is_wide {
        ties.push(Tie::Everything);
    }
    ties
}

fn to_target(target: Source) -> Tie {
    if member::is_member_kind(target.kind) {
        Tie::Object(target)
    } else {
        Tie::Everything
    }
}
