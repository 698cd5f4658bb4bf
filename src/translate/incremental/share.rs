//! What one part adds to the common draft, and the sum of all shares.
//!
//! Whatever `Share::take` does not know how to add up stays in the part's draft, which must then be
//! equal to the common one. So a new field of the translation is either the same for every part, or
//! has the cluster translated whole.

use crate::model::hostname::Host;
use crate::model::{Key, Kind, Listener, Source};
use crate::translate::Translation;
use crate::translate::admit::Volumes;
use crate::translate::draft::Draft;
use crate::translate::own::ledger::Line;
use crate::translate::plan::tunnel::{DnsTally, TunnelPlan};
use crate::translate::read::backends::Endpoints;
use crate::translate::read::gateway::AttachedRoutes;
use std::collections::{BTreeMap, BTreeSet};
use std::mem::replace;

type Listeners = BTreeMap<String, Listener>;

pub struct Share {
    /// Only what is the part's own. Its plans for tunnels are in `tunnels`.
    taken: Translation,
    tunnels: Vec<(Key, OnTunnel)>,
    /// The Consul services that the part and the common objects lead to.
    in_mesh: BTreeSet<String>,
    /// The backends of the part, and those of the common objects.
    pub endpoints: Endpoints,
    owners: Vec<Line>,
    volumes: Volumes,
    attached_routes: AttachedRoutes,
}

struct OnTunnel {
    dns: DnsTally,
    dependents: usize,
    /// Those of Gateways' Services.
    listeners: Listeners,
}

/// The figures of the whole cluster that no part can know.
pub struct Totals {
    pub volumes: Volumes,
    /// How many objects are read for certificates.
    pub references: usize,
    pub attached_routes: AttachedRoutes,
}

impl Share {
    /// `draft` was made from the common objects and `members`, whose ties name `hosts`. Returns `None`
    /// if the members have had an effect on anything else.
    pub fn take(
        mut draft: Draft,
        common: &Draft,
        members: &BTreeSet<Source>,
        hosts: &BTreeSet<Host>,
    ) -> Option<Self> {
        let rest = &mut draft.translation;
        let taken = take_own(rest, &common.translation, members, hosts);
        let mut tunnels = Vec::new();
        for (key, plan) in &mut rest.tunnels {
            let share = OnTunnel::take(plan, common.translation.tunnels.get(key)?, hosts)?;
            tunnels.push((key.clone(), share));
        }
        let in_mesh = match (&mut rest.mesh, &common.translation.mesh) {
            (Some(mesh), Some(common)) => replace(&mut mesh.in_use, common.in_use.clone()),
            _ => BTreeSet::new(),
        };
        let is_own = |line: &mut Line| hosts.contains(&*line.name);
        let owners = draft.owners.extract_if(.., is_own).collect();
        draft.hostnames.retain(|host| !hosts.contains(host));

        let is_rest_common = draft.translation == common.translation
            && draft.owners == common.owners
            && draft.hostnames == common.hostnames;
        if !is_rest_common {
            return None;
        }
        for (listener, count) in &mut draft.attached_routes {
            *count = count.checked_sub(*common.attached_routes.get(listener)?)?;
        }
        Some(Self {
            taken,
            tunnels,
            in_mesh,
            endpoints: draft.endpoints,
            owners,
            volumes: draft.volumes.without(&common.volumes),
            attached_routes: draft.attached_routes,
        })
    }

    fn add_to(&self, sum: &mut Translation) {
        let taken = &self.taken;
        add_listeners(&mut sum.model.listeners, &taken.model.listeners);
        sum.model
            .certificates
            .extend(taken.model.certificates.clone());
        sum.access.extend(taken.access.clone());
        sum.records.extend_from_slice(&taken.records);
        sum.future_records.extend_from_slice(&taken.future_records);
        sum.writes.extend_from_slice(&taken.writes);
        sum.successors.extend(taken.successors.clone());
        sum.published.extend_from_slice(&taken.published);
        sum.faults.extend(taken.faults.iter().cloned());
        sum.references.extend(taken.references.iter().cloned());
        if let Some(mesh) = &mut sum.mesh {
            mesh.in_use.extend(self.in_mesh.iter().cloned());
        }
        for (key, share) in &self.tunnels {
            if let Some(plan) = sum.tunnels.get_mut(key) {
                share.add_to(plan);
            }
        }
    }
}

pub fn totals(common: &Draft, shares: &[&Share]) -> Totals {
    let mut volumes = common.volumes.clone();
    let mut references = BTreeSet::from_iter(&common.translation.references);
    let mut attached_routes = common.attached_routes.clone();
    for share in shares {
        volumes.add(&share.volumes);
        references.extend(&share.taken.references);
        for (listener, total) in &mut attached_routes {
            *total += share.attached_routes.get(listener).unwrap_or(&0);
        }
    }
    Totals {
        volumes,
        references: references.len(),
        attached_routes,
    }
}

/// A draft that is finished into the same translation as one of the whole cluster.
pub fn sum(common: &Draft, shares: &[&Share]) -> Draft {
    let mut sum = common.clone();
    for share in shares {
        share.add_to(&mut sum.translation);
        sum.owners.extend_from_slice(&share.owners);
    }
    let of_parts = shares.iter().map(|share| &share.endpoints);
    let endpoints = Vec::from_iter(of_parts.chain([&common.endpoints]));
    sum.endpoints = Endpoints::union(&endpoints);
    sum.translation.sort();
    sum
}

fn take_own(
    rest: &mut Translation,
    common: &Translation,
    members: &BTreeSet<Source>,
    hosts: &BTreeSet<Host>,
) -> Translation {
    let is_member = |key: &Key, kind| members.contains(&key.of(kind));
    let mut taken = Translation::default();
    taken.model.listeners = take_listeners(&mut rest.model.listeners, hosts);
    taken.model.certificates = (rest.model.certificates)
        .extract_if(.., |name, _| !common.model.certificates.contains_key(name))
        .collect();
    taken.access = (rest.access)
        .extract_if(.., |key, _| is_member(key, Kind::CloudflareAccessPolicy))
        .collect();
    taken.records = (rest.records)
        .extract_if(.., |want| is_member(&want.key, Kind::DnsRecord))
        .collect();
    taken.future_records = (rest.future_records)
        .extract_if(.., |want| hosts.contains(want.name.as_str()))
        .collect();
    let future = taken.future_records.iter();
    let future: BTreeSet<Source> = future.map(|want| want.key.of(Kind::DnsRecord)).collect();
    let is_own_target = |target: &Source| members.contains(target) || future.contains(target);
    taken.writes = (rest.writes)
        .extract_if(.., |write| is_own_target(&write.target))
        .collect();
    taken.successors = (rest.successors)
        .extract_if(.., |target, _| members.contains(target))
        .collect();
    taken.published = (rest.published)
        .extract_if(.., |published| hosts.contains(&published.host))
        .collect();
    taken.faults = (rest.faults)
        .extract_if(.., |fault| {
            members.contains(&fault.0) && !common.faults.contains(fault)
        })
        .collect();
    taken.references = (rest.references)
        .extract_if(.., |reference| !common.references.contains(reference))
        .collect();
    taken
}

impl OnTunnel {
    fn take(plan: &mut TunnelPlan, common: &TunnelPlan, hosts: &BTreeSet<Host>) -> Option<Self> {
        let dns = replace(&mut plan.dns, common.dns.clone());
        let dependents = replace(&mut plan.dependents, common.dependents);
        Some(Self {
            dns: DnsTally {
                records: dns.records - common.dns.records,
                ready: dns.ready - common.dns.ready,
                fault: dns.fault,
            },
            dependents: dependents.checked_sub(common.dependents)?,
            listeners: take_listeners(&mut plan.proxy.listeners, hosts),
        })
    }

    fn add_to(&self, plan: &mut TunnelPlan) {
        plan.dns.records += self.dns.records;
        plan.dns.ready += self.dns.ready;
        if let Some(fault) = &self.dns.fault {
            plan.dns.note(fault);
        }
        plan.dependents += self.dependents;
        add_listeners(&mut plan.proxy.listeners, &self.listeners);
    }
}

/// Takes all that the listeners have for these hosts.
fn take_listeners(listeners: &mut Listeners, hosts: &BTreeSet<Host>) -> Listeners {
    let mut shares = Listeners::new();
    for (name, rest) in listeners {
        let mut taken = Listener::new(rest.source.clone(), rest.origin.clone());
        taken.routes = (rest.routes)
            .extract_if(.., |route| hosts.contains(&route.host))
            .collect();
        taken.reserved = (rest.reserved)
            .extract_if(.., |host| hosts.contains(host))
            .collect();
        taken.logins = (rest.logins)
            .extract_if(.., |host, _| hosts.contains(host))
            .collect();
        taken.chains = (rest.chains)
            .extract_if(.., |chain| hosts.contains(&chain.server_name))
            .collect();
        shares.insert(name.clone(), taken);
    }
    shares
}

fn add_listeners(listeners: &mut Listeners, shares: &Listeners) {
    for (name, taken) in shares {
        if let Some(listener) = listeners.get_mut(name) {
            listener.routes.extend_from_slice(&taken.routes);
            listener.reserved.extend(taken.reserved.iter().cloned());
            listener.logins.extend(taken.logins.clone());
            listener.chains.extend_from_slice(&taken.chains);
        }
    }
}
