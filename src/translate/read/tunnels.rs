//! CloudflareTunnels: what each is used for, and the offers of its hand-written rules.

use super::needs::Pool;
use super::offer::{
    Content, HandWritten, LanWish, LoginWish, Offer, Offerer, RecordSettings, Strength,
};
use super::reader::Reader;
use super::section::{Entrance, Group};
use crate::api::names::SERVED_BY;
use crate::api::tunnel::{CloudflareTunnel, TunnelDns};
use crate::model::hostname::Host;
use crate::model::{Key, Kind, Source};
use crate::translate::annotations::{DnsChoice, Publish};
use crate::translate::inputs::TunnelName;
use crate::translate::snapshot::{Metadata, Snapshot};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

pub struct TunnelState {
    pub role: Role,
    pub dns: DnsChoice,
    /// How its hostnames' records are made. `None` if it names no zone, and so gets no records.
    pub record: Option<RecordSettings>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    /// It has only its own rules, and someone else runs its connectors.
    Standalone,
    /// Its last rule leads to Envoy.
    LeadsToEnvoy,
    /// It leads to Envoy, and is a tenant's. Its connector dials from the node's own network, so
    /// its hand-written rules and routes are left out.
    Confined,
    /// Another CloudflareTunnel describes the same tunnel, so this one must not touch it.
    Duplicate { first: Key },
}

impl Role {
    pub fn is_duplicate(&self) -> bool {
        matches!(self, Self::Duplicate { .. })
    }

    pub fn leads_to_envoy(&self) -> bool {
        matches!(self, Self::LeadsToEnvoy | Self::Confined)
    }
}

/// Those that have an id come first, and then the older, so that a newcomer takes nothing away.
pub fn by_seniority(snapshot: &Snapshot) -> Vec<(&Key, &Arc<CloudflareTunnel>)> {
    let mut tunnels: Vec<_> = snapshot.tunnels.iter().collect();
    tunnels.sort_by_key(|(_, tunnel)| (tunnel.id().is_none(), tunnel.metadata.created()));
    tunnels
}

pub(super) fn read(reader: &mut Reader) -> BTreeMap<Key, TunnelState> {
    note_balancers(reader);
    let default = reader.settings.default_tunnel();
    reader.needs.envoy_tunnels.insert(default);

    let mut states = BTreeMap::new();
    let mut first_with_id: BTreeMap<&str, &Key> = BTreeMap::new();
    for (key, tunnel) in by_seniority(reader.snapshot) {
        let first = match tunnel.id().or(tunnel.spec.tunnel_id.as_deref()) {
            Some(id) => *first_with_id.entry(id).or_insert(key),
            None => key,
        };
        let state = TunnelState {
            role: role_of(reader, key, tunnel, first),
            dns: reader.dns_choice(&key.of(Kind::CloudflareTunnel), &tunnel.metadata),
            record: record_settings(None, tunnel),
        };
        if first == key && !reader.inputs().has_ended(key, tunnel) {
            offer_rules(reader, key, tunnel, &state);
        }
        states.insert(key.clone(), state);
    }
    states
}

fn note_balancers(reader: &mut Reader) {
    for (key, balancer) in reader.snapshot.load_balancers.iter() {
        if balancer
            .metadata
            .controller(Kind::CloudflareTunnel)
            .is_some()
        {
            continue;
        }
        let mut tunnels = Vec::new();
        for written in &balancer.spec.tunnels {
            let namespace = written.namespace.as_deref();
            let name = &written.name;
            // Naming the default tunnel has it made. One that is not shared may still be listed,
            // which is judged when the load balancer is planned.
            let named = reader.named_tunnel(key, Some(TunnelName { namespace, name }));
            tunnels.push(
                named.unwrap_or_else(|_| Key::new(namespace.unwrap_or(&key.namespace), name)),
            );
        }
        if let Ok(host) = Host::parse(Some(&balancer.spec.hostname)) {
            let balancer = key.clone();
            reader
                .needs
                .pools
                .entry(host)
                .or_default()
                .push(Pool { balancer, tunnels });
        }
    }
}

fn role_of(reader: &Reader, key: &Key, tunnel: &CloudflareTunnel, first: &Key) -> Role {
    if first != key {
        let first = first.clone();
        Role::Duplicate { first }
    } else if !reader.needs.envoy_tunnels.contains(key) || reader.inputs().has_ended(key, tunnel) {
        Role::Standalone
    } else if reader.settings.trusts(key) {
        Role::LeadsToEnvoy
    } else {
        Role::Confined
    }
}

fn offer_rules(reader: &mut Reader, key: &Key, tunnel: &CloudflareTunnel, state: &TunnelState) {
    let Some(config) = &tunnel.spec.config else {
        return;
    };
    let source = key.of(Kind::CloudflareTunnel);
    let group = Group::Object(source.clone());
    let section = Rc::new(reader.section(Entrance::Tunnel(key.clone()), key, &group));
    // Envoy never sees these requests, so it could neither guard them nor serve them on the LAN.
    let by = Rc::new(Offerer {
        login: LoginWish {
            is_required: false,
            policies: BTreeSet::new(),
        },
        lan: LanWish::PublicOnly,
        ..reader.offerer(&source, Vec::new())
    });
    // Rules that are left out give no new record.
    let publish = match state.role {
        Role::Confined => Publish::Undecided,
        _ => Publish::Yes,
    };
    let dns = DnsChoice {
        publish,
        ..state.dns.clone()
    };

    let mut has_slip = false;
    for rule in &config.ingress {
        // An invalid rule is reported when the tunnel's rules are built.
        let Ok(host) = Host::parse(rule.hostname.as_deref()) else {
            has_slip = true;
            continue;
        };
        if host.is_any() {
            continue;
        }
        let has_path = rule.path.as_ref().is_some_and(|path| !path.is_empty());
        let written = HandWritten {
            shadows_envoy: state.role == Role::LeadsToEnvoy && !has_path,
            record: record_settings(rule.dns.as_ref(), tunnel),
        };
        // A rule for one path shares its hostname with whatever Envoy serves there. And a rule
        // with no record on a tunnel of its own may be one that no request ever reaches.
        let is_firm = match state.role {
            Role::Standalone => written.record.is_some(),
            _ => written.shadows_envoy,
        };
        let mut offer = Offer::new(host, &section, &by, &dns, Content::HandWritten(written));
        if !is_firm {
            offer.strength = Strength::Weak;
        }
        reader.offer(offer);
    }
    if has_slip {
        keep_hostnames_of_last_good_rules(reader, &source);
    }
}

/// Their records are those of the tunnel that no group of Envoy's serves.
fn keep_hostnames_of_last_good_rules(reader: &mut Reader, tunnel: &Source) {
    reader.keep_hostnames_with_record(tunnel, |record| {
        record.annotation(SERVED_BY).is_none()
            && record.controller(tunnel.kind).as_ref() == Some(&tunnel.key)
    });
}

/// A rule's `dns`, with the tunnel's as its defaults.
fn record_settings(rule: Option<&TunnelDns>, tunnel: &CloudflareTunnel) -> Option<RecordSettings> {
    let rule = rule.cloned().unwrap_or_default();
    let defaults = tunnel.spec.dns.clone().unwrap_or_default();
    let zone_id = rule.zone_id.or(defaults.zone_id);
    let zone_id = zone_id.filter(|id| !id.is_empty());
    let discovers_zones = rule.discover_zones.or(defaults.discover_zones);
    if zone_id.is_none() && discovers_zones != Some(true) {
        return None;
    }
    Some(RecordSettings {
        zone_id,
        proxied: rule.proxied.or(defaults.proxied).unwrap_or(true),
        ttl: rule.ttl.or(defaults.ttl),
    })
}
