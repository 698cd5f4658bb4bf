//! This cluster's part in a load balancer: its tunnels, and how traffic is steered.

use crate::api::load_balancer::{
    Affinity, CloudflareLoadBalancer, FULL_WEIGHT, Monitor, Steering, SteeringPolicy,
};
use crate::model::dns::Takeover;
use crate::model::fault::BalancerFault;
use crate::model::hostname::Host;
use crate::model::{Fault, Key, Kind};
use crate::translate::guard::HostTable;
use crate::translate::inputs::TunnelName;
use crate::translate::own::entry::Subject;
use crate::translate::plan::dns::requests::Request;
use crate::translate::read::offer::Offer;
use crate::translate::snapshot::{Metadata, Snapshot};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

const REGIONS: &[&str] = &[
    "WNAM", "ENAM", "WEU", "EEU", "NSAM", "SSAM", "OC", "ME", "NAF", "SAF", "SAS", "SEAS", "NEAS",
];

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Member {
    pub host: Host,
    pub origins: Vec<Origin>,
    pub weight: u8,
    pub monitor: Monitor,
    /// Its policy is always filled in.
    pub steering: Steering,
    pub affinity: Affinity,
    pub takeover: Option<Takeover>,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Origin {
    pub tunnel_id: String,
    pub account: Option<String>,
    pub weight: u8,
    pub is_connected: bool,
}

impl Member {
    pub(super) fn new(
        snapshot: &Snapshot,
        object: &CloudflareLoadBalancer,
        host: Host,
        tunnels: &BTreeMap<Key, u8>,
        takeover: Option<Takeover>,
    ) -> Result<Self, Fault> {
        let mut origins = Vec::new();
        let mut sum: u8 = 0;
        for (tunnel, weight) in tunnels {
            let Some(origin) = origin(snapshot, tunnel, *weight) else {
                let what = format!("CloudflareTunnel {tunnel} to have an id");
                return Err(Fault::waiting(what));
            };
            origins.push(origin);
            sum = sum.saturating_add(*weight).min(FULL_WEIGHT);
        }
        let spec = &object.spec;
        Ok(Self {
            host,
            origins,
            // A cluster whose tunnels are all drained is drained.
            weight: if sum == 0 {
                0
            } else {
                spec.weight.unwrap_or(sum)
            },
            monitor: spec.monitor.clone().unwrap_or_default(),
            steering: checked(spec.steering.clone().unwrap_or_default())?,
            affinity: spec.session_affinity.unwrap_or_default(),
            takeover,
        })
    }
}

fn origin(snapshot: &Snapshot, tunnel: &Key, weight: u8) -> Option<Origin> {
    let status = snapshot.tunnels.get(tunnel)?.status.as_ref()?;
    Some(Origin {
        tunnel_id: status.memory.id.clone()?,
        account: status.memory.account_tag.clone(),
        weight,
        is_connected: status.seen.live() > 0,
    })
}

/// The tunnels in this cluster's pool, with their weights. `requests` are those that ask DNS for
/// the hostname.
pub(super) fn tunnels(
    table: &HostTable,
    object: &CloudflareLoadBalancer,
    host: &Host,
    requests: &[Request],
) -> Result<BTreeMap<Key, u8>, Fault> {
    let inputs = table.inputs();
    let key = object.metadata.key();
    let is_trusted = inputs.settings.trusts(&key);
    let mut offers = offers_covering(table, host);
    offers.retain(|offer| is_trusted || offer.by.source.key.namespace == key.namespace);

    let mut serving: BTreeSet<&Key> = offers.iter().map(|offer| &offer.section.tunnel).collect();
    // A generated object stands for the annotation of whoever has the record, in any namespace.
    if object.metadata.controller(Kind::CloudflareTunnel).is_some() {
        serving.extend(requests.first().map(|request| request.tunnel));
    }

    let mut tunnels = BTreeMap::new();
    if object.spec.tunnels.is_empty() {
        for tunnel in owners_tunnels(table, &offers, requests) {
            if serving.contains(tunnel) {
                tunnels.insert(tunnel.clone(), FULL_WEIGHT);
            }
        }
    }
    for written in &object.spec.tunnels {
        let namespace = written.namespace.as_deref();
        let mut tunnel = Key::new(namespace.unwrap_or(&key.namespace), &written.name);
        if !serving.contains(&tunnel) {
            let name = &written.name;
            tunnel = inputs.named_tunnel(&key, TunnelName { namespace, name })?;
        }
        tunnels.insert(tunnel, written.weight.unwrap_or(FULL_WEIGHT));
    }
    tunnels.retain(|tunnel, _| {
        let tunnel = inputs.snapshot.tunnels.get(tunnel);
        tunnel.is_none_or(|tunnel| !tunnel.metadata.is_terminating())
    });

    if tunnels.is_empty() || (serving.is_empty() && !is_trusted) {
        let host = host.clone();
        let namespace = key.namespace.to_string();
        return Err(BalancerFault::NotServed { host, namespace }.into());
    }
    Ok(tunnels)
}

/// The offers that answer for the hostname on some tunnel: the narrowest first, and then the oldest.
fn offers_covering<'a>(table: &'a HostTable, host: &Host) -> Vec<&'a Offer> {
    let mut offers = Vec::new();
    for pattern in host.and_wider() {
        // `*` has an entry for each tunnel.
        let entries = table.entries.range(Subject::named(&pattern)..);
        let entries = entries.take_while(|(subject, _)| subject.host == pattern);
        offers.extend(entries.flat_map(|(_, entry)| entry.public_offers()));
    }
    offers.sort_by_key(|offer| (Reverse(offer.host.specificity()), offer.by.created));
    offers
}

/// The tunnels of whoever has the hostname, without any wider catch-all.
fn owners_tunnels<'a>(
    table: &HostTable,
    offers: &[&'a Offer],
    requests: &[Request<'a>],
) -> Vec<&'a Key> {
    if !requests.is_empty() {
        return requests.iter().map(|request| request.tunnel).collect();
    }
    let Some(first) = offers.first() else {
        return Vec::new();
    };
    // Every tunnel has a `*` of its own, so those may be of several namespaces.
    let is_allied = |object: &Key| {
        object.namespace == first.by.source.key.namespace || table.inputs().settings.trusts(object)
    };
    offers
        .iter()
        .filter(|offer| offer.host == first.host && is_allied(&offer.by.source.key))
        .map(|offer| &offer.section.tunnel)
        .collect()
}

fn checked(mut steering: Steering) -> Result<Steering, BalancerFault> {
    for region in steering.regions.keys() {
        if !REGIONS.contains(&region.as_str()) {
            return Err(BalancerFault::UnknownRegion {
                written: region.clone(),
                known: REGIONS,
            });
        }
    }
    for code in steering.countries.keys() {
        if code.len() != 2 || !code.bytes().all(|byte| byte.is_ascii_uppercase()) {
            let written = code.clone();
            return Err(BalancerFault::UnknownCountry { written });
        }
    }
    let names_places = !steering.regions.is_empty() || !steering.countries.is_empty();
    let implied = if names_places {
        SteeringPolicy::Geo
    } else if steering.order.is_empty() {
        SteeringPolicy::Weighted
    } else {
        SteeringPolicy::Failover
    };
    let policy = *steering.policy.get_or_insert(implied);
    if names_places && policy != SteeringPolicy::Geo {
        return Err(BalancerFault::PlacesWithoutGeo);
    }
    Ok(steering)
}
