//! Services that ask to be published themselves: by their type, or by annotations.

use super::entry::Entry;
use super::follow;
use super::legs::Dialling;
use super::publish::{Publisher, is_only_udp};
use crate::api::load_balancer::FULL_WEIGHT;
use crate::api::names;
use crate::model::fault::ServiceFault;
use crate::model::hostname::Host;
use crate::model::{Key, Kind, Source};
use crate::translate::annotations::{Balance, DnsChoice, Publish, bounded, suffix_near};
use crate::translate::inputs::TunnelName;
use crate::translate::read::offer::Strength;
use crate::translate::read::reader::Reader;
use crate::translate::read::section::Group;
use crate::translate::settings::Settings;
use crate::translate::snapshot::Metadata;
use k8s_openapi::api::core::v1::Service;
use std::collections::BTreeSet;

/// The annotations of adyanth's cloudflare-operator, which mean the same as ours.
const ADYANTH: &str = "cfargotunnel.com/";
const ADYANTH_NAMES: [&str; 5] = ["tunnel", "cluster-tunnel", "fqdn", "proto", "target"];
const EXTERNAL_DNS: [&str; 2] = [
    "external-dns.alpha.kubernetes.io/hostname",
    "external-dns.kubernetes.io/hostname",
];

/// A Service that is ours to publish, or was.
pub struct ServiceState<'a> {
    pub object: &'a Service,
    pub role: Role,
    pub tunnel: Option<Key>,
    pub hosts: BTreeSet<Host>,
    /// The hostnames that it was given itself, and that can stand as its address.
    pub addresses: Vec<Host>,
    pub private_address: Option<String>,
    /// Another controller's Ingresses whose hostnames it publishes.
    pub followed: BTreeSet<Key>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// edgepod is its load balancer, and writes its address.
    LoadBalancer,
    Annotated,
    /// It no longer asks for anything, and our conditions are to be taken off it.
    Former,
}

struct Annotations<'a>(&'a Service);

impl<'a> Annotations<'a> {
    fn ours(&self, name: &str) -> Option<&'a str> {
        self.under(names::PREFIX, name)
    }

    fn adyanth(&self, name: &str) -> Option<&'a str> {
        self.under(ADYANTH, name)
    }

    fn under(&self, prefix: &str, name: &str) -> Option<&'a str> {
        let mut annotations = self.0.metadata.annotations.iter().flatten();
        let (_, value) =
            annotations.find(|(written, _)| written.strip_prefix(prefix) == Some(name))?;
        // A chart's unset value comes out empty, and must publish nothing.
        Some(value.trim()).filter(|value| !value.is_empty())
    }

    fn ask_for_publishing(&self) -> bool {
        let ours = ["hostname", "ingress-class", "tunnel"];
        let adyanth = ["fqdn", "tunnel", "cluster-tunnel"];
        ours.iter().any(|name| self.ours(name).is_some())
            || adyanth.iter().any(|name| self.adyanth(name).is_some())
    }

    fn tunnel(&self, settings: &'a Settings) -> Option<TunnelName<'a>> {
        let (namespace, name) = if let Some(text) = self.ours("tunnel") {
            match text.split_once('/') {
                Some((namespace, name)) => (Some(namespace), name),
                None => (None, text),
            }
        } else if let Some(name) = self.adyanth("tunnel") {
            (None, name)
        } else {
            let name = self.adyanth("cluster-tunnel")?;
            (Some(settings.namespace.as_str()), name)
        };
        Some(TunnelName { namespace, name })
    }

    fn dialling(&self) -> Dialling<'a> {
        Dialling {
            protocol: self.ours("protocol").or(self.adyanth("proto")),
            target: self.ours("target").or(self.adyanth("target")),
            ..Dialling::default()
        }
    }
}

pub fn has_condition(service: &Service, name: &str) -> bool {
    let conditions = service.status.iter().flat_map(|status| &status.conditions);
    conditions
        .flatten()
        .any(|condition| condition.type_ == name)
}

fn role_of(settings: &Settings, service: &Service) -> Option<Role> {
    let spec = service.spec.as_ref()?;
    let has_our_class = match &spec.load_balancer_class {
        Some(class) => class == names::LOAD_BALANCER_CLASS,
        None => settings.claim_classless,
    };
    if spec.type_.as_deref() == Some("LoadBalancer") && has_our_class {
        Some(Role::LoadBalancer)
    } else if Annotations(service).ask_for_publishing() {
        Some(Role::Annotated)
    } else if has_condition(service, names::PUBLISHED) {
        Some(Role::Former)
    } else {
        None
    }
}

/// A Service that asks for nothing may have misspelt its request, so any annotation of ours counts.
pub fn may_ask(settings: &Settings, service: &Service) -> bool {
    // The annotations of a Service that edgepod made were written by a Gateway's author.
    if service.metadata.label(names::MANAGED_BY) == Some(names::MANAGER) {
        return false;
    }
    let is_ours = |name| {
        suffix_near(names::PREFIX, name)
            .or(suffix_near(ADYANTH, name))
            .is_some()
    };
    let mut annotations = service.metadata.annotations.iter().flatten();
    role_of(settings, service).is_some() || annotations.any(|(name, _)| is_ours(name))
}

pub(super) fn read<'a>(
    reader: &mut Reader<'a>,
    key: &Key,
    object: &'a Service,
) -> Option<ServiceState<'a>> {
    let role = role_of(reader.settings, object);
    let source = key.of(Kind::Service);
    let mut dns = reader.dns_choice(&source, &object.metadata);
    reader.report_unknown(&source, &object.metadata, ADYANTH, &ADYANTH_NAMES);

    let mut state = ServiceState {
        object,
        role: role?,
        tunnel: None,
        hosts: BTreeSet::new(),
        addresses: Vec::new(),
        private_address: None,
        followed: BTreeSet::new(),
    };
    if state.role == Role::LoadBalancer && reader.settings.balance_services {
        dns.balance = dns.balance.or(Balance::Weight(FULL_WEIGHT));
    }
    if state.role != Role::Former {
        publish(reader, &source, &dns, &mut state);
    }
    Some(state)
}

fn publish<'a>(
    reader: &mut Reader<'a>,
    source: &Source,
    dns: &DnsChoice,
    state: &mut ServiceState<'a>,
) {
    let annotations = Annotations(state.object);
    let metadata = &state.object.metadata;
    let external_dns = match state.role {
        Role::LoadBalancer => EXTERNAL_DNS
            .iter()
            .find_map(|name| metadata.annotation(name)),
        _ => None,
    };
    let mut entries = named_entries(reader, source, &annotations, external_dns, dns);
    // external-dns points its own hostnames at the address, which must then be the tunnel's.
    if external_dns.is_none() {
        let published = entries
            .iter()
            .filter(|entry| entry.dns.publish != Publish::No);
        let hosts = published.map(|entry| entry.host.clone());
        state.addresses = hosts
            .filter(|host| host.wildcard_suffix().is_none())
            .collect();
    }
    if let Some(class) = annotations.ours("ingress-class") {
        let followed = follow::entries(reader, source, class, dns, &entries);
        // A weak entry only carries the restriction of an Ingress that is not followed.
        let firm = followed
            .iter()
            .filter(|entry| entry.strength == Strength::Firm);
        let ingresses = firm.flat_map(|entry| &entry.ingresses);
        state.followed = ingresses.map(|ingress| ingress.key.clone()).collect();
        entries.extend(followed);
        follow::find_neighbours(reader, source, &mut entries);
    }

    let tunnel = match reader.named_tunnel(&source.key, annotations.tunnel(reader.settings)) {
        Ok(tunnel) => tunnel,
        Err(fault) => {
            reader.fault(source, fault);
            for entry in entries {
                let author = entry.ingresses.first().unwrap_or(source);
                reader.needs.keep_dormant(entry.host, author);
            }
            return;
        }
    };
    let dialling = annotations.dialling();
    let mut publisher = Publisher::new(reader, source, &tunnel);
    for entry in &entries {
        publisher.add(reader, &source.key, entry, &dialling);
    }
    publisher.add_udp(reader, &source.key, &dialling);
    state.tunnel = Some(tunnel);
    state.hosts = publisher.hosts;
    state.private_address = publisher.private_address;
}

/// The hostnames that the Service is given itself, by an annotation or by `--service-domain`.
fn named_entries(
    reader: &mut Reader,
    source: &Source,
    annotations: &Annotations,
    external_dns: Option<&str>,
    dns: &DnsChoice,
) -> Vec<Entry> {
    let written = annotations.ours("hostname").or(annotations.adyanth("fqdn"));
    let written = written.or(external_dns);
    if written.is_none() && annotations.ours("ingress-class").is_some() {
        return Vec::new();
    }
    let default = reader.settings.default_hostname(&source.key);
    let Some(text) = written.or(default.as_deref()) else {
        if !is_only_udp(reader, &source.key) {
            let fault = ServiceFault::NoHostname {
                service: source.key.clone(),
                place: "the annotation cloudflare.unmango.dev/hostname",
            };
            reader.fault(source, fault);
        }
        return Vec::new();
    };
    let entries = bounded("hostname", text).and_then(|text| Entry::parse_list(text, dns));
    entries.unwrap_or_else(|fault| {
        reader.fault(source, fault);
        reader.keep_hostnames_of(&Group::Object(source.clone()), source);
        Vec::new()
    })
}
