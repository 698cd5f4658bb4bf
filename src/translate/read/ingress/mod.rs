//! Ingresses: one offer for each host of each Ingress of our class.

pub mod class;
pub mod own_tunnel;
pub(super) mod paths;
pub(super) mod patterns;
pub(super) mod rule_maker;
mod rules;
pub(super) mod strrl;
pub(super) mod tls;
pub(super) mod written;

use super::offer::{Content, HttpRules, Offer, Offerer, TunnelChoice, Wildcard};
use super::policies::nginx::Survey;
use super::reader::{HttpSections, Reader};
use super::section::Group;
use crate::api::condition::{self, Condition};
use crate::model::hostname::Host;
use crate::model::{Key, Kind, Source};
use crate::translate::annotations::{DnsChoice, Publish};
use k8s_openapi::api::networking::v1::{Ingress, IngressSpec};
use std::collections::BTreeMap;
use std::rc::Rc;

/// The sections in which Ingresses meet, by tunnel.
type Sections = BTreeMap<Key, HttpSections>;

/// What one Ingress offers, on whichever tunnel.
struct Wishes {
    by: Rc<Offerer>,
    dns: DnsChoice,
    hosts: BTreeMap<Host, HttpRules>,
}

/// Returns the tunnel whose address each Ingress shows.
pub(super) fn read(reader: &mut Reader) -> BTreeMap<Key, Key> {
    let mut classes = reader.snapshot.ingress_classes.values();
    if !reader.settings.tunnel_per_ingress && classes.any(|class| class::is_ours(class)) {
        reader.needs.default_tunnel = true;
    }
    let nginx = Survey::read(reader);
    let mut sections = Sections::new();
    let mut addresses = BTreeMap::new();
    for (key, ingress) in reader.snapshot.ingresses.iter() {
        if let Some(tunnel) = read_ingress(reader, &nginx, &mut sections, key, ingress) {
            addresses.insert(key.clone(), tunnel);
        }
    }
    addresses
}

fn read_ingress(
    reader: &mut Reader,
    nginx: &Survey,
    sections: &mut Sections,
    key: &Key,
    ingress: &Ingress,
) -> Option<Key> {
    let spec = ingress.spec.as_ref()?;
    let source = key.of(Kind::Ingress);
    let default = reader.settings.default_tunnel();
    let tunnel = match class::class_of(reader.snapshot, ingress) {
        Some(class) if !class::is_ours(class) => return None,
        Some(_) => choose_tunnel(reader, &source, ingress),
        None => None,
    };
    let Some(tunnel) = tunnel else {
        reader.needs.kept_tunnels.insert(key.clone());
        for host in class::written_hosts(ingress) {
            reader.needs.keep_dormant(host, &source);
        }
        return None;
    };

    let choice = if own_tunnel::annotations(&ingress.metadata).is_empty() {
        TunnelChoice::FollowsHostname
    } else {
        TunnelChoice::Made
    };
    let wishes = read_wishes(reader, nginx, &source, ingress, spec, choice);
    if tunnel == default || !is_leaving_default_tunnel(reader, ingress, &wishes) {
        offer(reader, sections, &tunnel, &wishes, Publish::Yes);
        return Some(tunnel);
    }
    // Both tunnels serve it until its records have moved, and they move once the new tunnel is
    // connected.
    if is_connected(reader, &tunnel) {
        offer(reader, sections, &default, &wishes, Publish::No);
        offer(reader, sections, &tunnel, &wishes, Publish::Yes);
    } else {
        offer(reader, sections, &default, &wishes, Publish::Yes);
        offer(reader, sections, &tunnel, &wishes, Publish::No);
    }
    Some(default)
}

/// An Ingress that cannot have the tunnel it asks for stays on the default one, if it was there.
fn choose_tunnel(reader: &mut Reader, source: &Source, ingress: &Ingress) -> Option<Key> {
    let chosen = own_tunnel::choose(reader, source, &ingress.metadata);
    if chosen.is_none() && was_on_default_tunnel(reader, ingress) {
        return Some(reader.settings.default_tunnel());
    }
    chosen
}

fn was_on_default_tunnel(reader: &Reader, ingress: &Ingress) -> bool {
    let default = reader.settings.default_tunnel();
    let Some(address) = reader.inputs().address_of(&default) else {
        return false;
    };
    let balancer = ingress
        .status
        .iter()
        .flat_map(|status| &status.load_balancer);
    let mut shown = balancer.flat_map(|balancer| &balancer.ingress).flatten();
    shown.any(|shown| shown.hostname.as_ref() == Some(&address))
}

fn is_leaving_default_tunnel(reader: &Reader, ingress: &Ingress, wishes: &Wishes) -> bool {
    let default = reader.settings.default_tunnel();
    let leads_to_default = |host| reader.inputs().record(&default, host).is_some();
    was_on_default_tunnel(reader, ingress) && wishes.hosts.keys().any(leads_to_default)
}

fn is_connected(reader: &Reader, tunnel: &Key) -> bool {
    let tunnel = reader.snapshot.tunnels.get(tunnel);
    let Some(status) = tunnel.and_then(|tunnel| tunnel.status.as_ref()) else {
        return false;
    };
    condition::find(&status.conditions, "Available").is_some_and(Condition::is_true)
}

fn read_wishes(
    reader: &mut Reader,
    nginx: &Survey,
    source: &Source,
    ingress: &Ingress,
    spec: &IngressSpec,
    tunnel: TunnelChoice,
) -> Wishes {
    let options = strrl::Options::read(reader, source, &ingress.metadata);
    let mut dns = reader.dns_choice(source, &ingress.metadata);
    dns.limit_to(options.publish.unwrap_or(Publish::Yes));
    let by = Rc::new(Offerer {
        tunnel,
        ..reader.offerer(source, Vec::new())
    });

    let mut hosts = BTreeMap::new();
    for (host, rules) in rules::by_host(reader, nginx, &by, spec, &options) {
        let http = HttpRules {
            rules,
            wildcard: Wildcard::OneLabel,
            alias_of: nginx.original_of(&source.key, &host),
            certificate: tls::certificate(reader, source, spec, &host),
            ..HttpRules::default()
        };
        hosts.insert(host, http);
    }
    Wishes { by, dns, hosts }
}

fn offer(
    reader: &mut Reader,
    sections: &mut Sections,
    tunnel: &Key,
    wishes: &Wishes,
    publish: Publish,
) {
    let sections = sections
        .entry(tunnel.clone())
        .or_insert_with(|| reader.http_sections(tunnel, &Group::Ingresses));
    for (host, http) in &wishes.hosts {
        let content = Content::Http(http.clone());
        let section = &sections.tunnel;
        let mut offer = Offer::new(host.clone(), section, &wishes.by, &wishes.dns, content);
        offer.dns.limit_to(publish);
        reader.offer_everywhere(sections, offer);
    }
}
