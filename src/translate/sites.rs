//! Where Ingresses and Gateways meet: everything on one tunnel becomes one set of virtual hosts.

use super::{Metadata, Pass, Snapshot, annotations::DnsChoice, dns::record_key};
use crate::api::names::SERVED_BY;
use crate::model::route::{Route, Rule};
use crate::model::{Fault, Key, Source, hostname::Host};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// Rules that may share a host: all Ingresses of a tunnel, or one listener of a Gateway.
pub struct Site {
    pub tunnel: Key,
    /// The Gateway and the listener's port. None for Ingresses.
    pub gateway: Option<(Key, i32)>,
    pub claims: Vec<Claim>,
}

impl Site {
    /// Sites with the same front share their hosts.
    fn front(&self) -> String {
        self.gateway.as_ref().map_or_else(|| "Ingress".into(), |(gateway, _)| gateway.to_string())
    }
}

/// One object's rules for one host.
#[derive(Clone)]
pub struct Claim {
    pub host: Host,
    pub source: Source,
    pub created: i64,
    pub one_label: bool,
    pub rules: Vec<Arc<Rule>>,
    pub dns: DnsChoice,
    /// Made by a listener's own hostname. It gives way to any route's claim.
    pub placeholder: bool,
}

/// What one tunnel serves.
#[derive(Default)]
pub struct Served {
    pub routes: Vec<Route>,
    pub reserved: BTreeSet<Host>,
    /// Who has each host: see [`Site::front`].
    pub fronts: BTreeMap<Host, String>,
    /// The routes and reserved hosts of each port of each Gateway, for proxy pods. Empty unless there are any.
    pub by_gateway_port: BTreeMap<(Key, i32), (Vec<Route>, BTreeSet<Host>)>,
    /// The claims that won, oldest first.
    pub claims: Vec<Claim>,
}

pub fn merge(pass: &mut Pass) -> BTreeMap<Key, Served> {
    let sites = std::mem::take(&mut pass.sites);
    let handoff = pass.snapshot.handoff(&pass.settings.namespace);
    let holders = holders(pass.snapshot, &sites);
    let fronts: Vec<_> = sites.iter().map(Site::front).collect();
    let mut served: BTreeMap<Key, Served> = BTreeMap::new();
    for (index, site) in sites.into_iter().enumerate() {
        let holder = |host: &Host| &holders[&(site.tunnel.clone(), host.clone())];
        let served = served.entry(site.tunnel.clone()).or_default();
        let mut by_host: BTreeMap<&Host, Vec<&Claim>> = BTreeMap::new();
        site.claims.iter().for_each(|claim| by_host.entry(&claim.host).or_default().push(claim));
        let mut own_port = site
            .gateway
            .clone()
            .filter(|_| handoff.stage(&site.tunnel).is_some())
            .map(|port| served.by_gateway_port.entry(port).or_default());
        for host in by_host.keys().copied() {
            // Envoy picks one virtual host and stays in it, so each gets a copy of the wider hosts' rules.
            let patterns = std::iter::once(host.clone()).chain(host.wider());
            let claims = patterns.flat_map(|pattern| by_host.get(&pattern).into_iter().flatten());
            let own: Vec<_> = claims.flat_map(|claim| routes(claim, host)).collect();
            let reserved = own.is_empty().then(|| host.clone());
            if let Some((port_routes, port_reserved)) = &mut own_port {
                port_routes.extend(own.iter().cloned());
                port_reserved.extend(reserved.clone());
            }
            if holder(host).0 == index {
                served.fronts.insert(host.clone(), fronts[index].clone());
                served.routes.extend(own);
                served.reserved.extend(reserved);
            }
        }
        for claim in site.claims {
            let (holding_site, holding_source) = holder(&claim.host);
            if fronts[*holding_site] == fronts[index] {
                served.claims.push(claim);
            } else if !claim.placeholder {
                let message = format!(
                    "host {} is already served on tunnel {} by {holding_source}, which had it first; remove it there, or use another host",
                    claim.host, site.tunnel
                );
                pass.fault(&claim.source, Fault::new("HostnameConflict", message));
            }
        }
    }
    for served in served.values_mut() {
        served.routes.sort_by(|a, b| a.rule.source.cmp(&b.rule.source));
        served.claims.sort_by(|a, b| (a.created, &a.source).cmp(&(b.created, &b.source)));
    }
    served
}

/// For each tunnel and host, the site that serves it and the object that won it.
fn holders(snapshot: &Snapshot, sites: &[Site]) -> BTreeMap<(Key, Host), (usize, Source)> {
    let mut contenders: BTreeMap<(Key, Host), Vec<(usize, &Claim)>> = BTreeMap::new();
    for (index, site) in sites.iter().enumerate() {
        for claim in &site.claims {
            contenders.entry((site.tunnel.clone(), claim.host.clone())).or_default().push((index, claim));
        }
    }
    let winner = |(tunnel, host): &(Key, Host), claims: &[(usize, &Claim)]| {
        // Who has the host keeps it, so that editing an old object cannot take it from a newer one.
        let record = (claims.len() > 1).then(|| snapshot.dns_records.get(&record_key(tunnel, host))).flatten();
        let incumbent = record.and_then(|record| record.metadata.annotation(SERVED_BY));
        let is_newcomer = |site: usize| incumbent.is_some_and(|front| front != sites[site].front());
        let gateway = |site: usize| sites[site].gateway.as_ref().map(|(gateway, _)| gateway);
        let port = |site: usize| sites[site].gateway.as_ref().map(|(_, port)| (*port != 80, *port));
        let (oldest, _) = claims
            .iter()
            .min_by_key(|(site, claim)| (claim.placeholder, is_newcomer(*site), claim.created, &claim.source))?;
        // A tunnel carries no port, so of one Gateway's listeners port 80 wins, then the lowest.
        let own = claims.iter().filter(|(site, _)| gateway(*site) == gateway(*oldest));
        let (site, claim) = own.min_by_key(|(site, claim)| (claim.placeholder, port(*site), claim.created))?;
        Some((*site, claim.source.clone()))
    };
    contenders.into_iter().filter_map(|(key, claims)| winner(&key, &claims).map(|winner| (key, winner))).collect()
}

fn routes<'a>(claim: &'a Claim, host: &'a Host) -> impl Iterator<Item = Route> + 'a {
    let limited = claim.one_label && !claim.host.is_any();
    let applies = !limited
        || claim.host == *host
        || (host.wildcard_suffix().is_none() && host.wider().next().as_ref() == Some(&claim.host));
    claim.rules.iter().filter(move |_| applies).map(move |rule| Route {
        host: host.clone(),
        specificity: claim.host.specificity(),
        one_label: limited && host.wildcard_suffix().is_some(),
        rule: rule.clone(),
    })
}
