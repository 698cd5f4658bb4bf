//! A Service that stands for another ingress controller follows the hosts of that one's Ingresses.

use super::entry::Entry;
use crate::api::names;
use crate::model::fault::{AccessFault, ServiceFault};
use crate::model::hostname::Host;
use crate::model::{Key, Kind, Source};
use crate::translate::annotations::{DnsChoice, Publish, invalid};
use crate::translate::read::ingress::class::{class_name, is_ours, written_hosts};
use crate::translate::read::offer::Strength;
use crate::translate::read::reader::Reader;
use crate::translate::snapshot::Metadata;
use k8s_openapi::api::networking::v1::{Ingress, IngressClass};
use std::collections::BTreeMap;
use std::rc::Rc;

const HELM_NAMESPACE: &str = "meta.helm.sh/release-namespace";

/// A host of an Ingress that asks for a login, or says where it may be served.
struct Restricted {
    ingress: Source,
    host: Host,
    is_followed: bool,
}

/// `named` are the hostnames of the Service itself.
pub fn entries(
    reader: &mut Reader,
    service: &Source,
    class: &str,
    dns: &DnsChoice,
    named: &[Entry],
) -> Vec<Entry> {
    let snapshot = reader.snapshot;
    let class_object = snapshot.ingress_classes.get(&Key::new("", class));
    if class_object.is_some_and(|class| is_ours(class)) {
        let name = format!("{}ingress-class", names::PREFIX);
        let cure = "that class is edgepod's own; name the other controller's";
        reader.fault(service, invalid(&name, cure));
        return Vec::new();
    }
    let namespace = &service.key.namespace;
    let follows_all = reader.settings.trusts(&service.key)
        || class_object.is_some_and(|class| controller_namespace(class) == Some(namespace));

    let mut followed = Vec::new();
    let mut restricted = Vec::new();
    for (key, ingress) in snapshot.ingresses.iter() {
        if class_name(snapshot, ingress) != Some(class) {
            continue;
        }
        let source = key.of(Kind::Ingress);
        let mut hosts = written_hosts(ingress);
        if hosts.is_empty() {
            hosts.push(Host::any());
        }
        let is_followed = follows_all || key.namespace == *namespace;
        if is_followed {
            let dns = reader.dns_choice(&source, &ingress.metadata).within(dns);
            let hosts = hosts.iter().filter(|host| !host.is_any());
            followed.extend(hosts.map(|host| entry(&source, host, &dns)));
        } else {
            let fault = ServiceFault::NotTheController {
                class: class.into(),
                namespace: namespace.to_string(),
            };
            reader.fault(service, fault);
        }
        if is_restricted(reader, &source, ingress) {
            restricted.extend(hosts.into_iter().map(|host| Restricted {
                ingress: source.clone(),
                host,
                is_followed,
            }));
        }
    }

    let mut unpublished = Vec::new();
    for rule in restricted {
        let mut answers_elsewhere = rule.host.is_any()
            || (named.iter()).any(|entry| entry.host != rule.host && rule.host.covers(&entry.host));
        // The Service's wildcards lead even to an Ingress that is not followed, so its restriction
        // must hold there. But it may not shut a hostname that the Service names.
        if !rule.is_followed {
            match narrowest_covering(named.iter().chain(&followed), &rule.host) {
                Some(entry) if entry.host == rule.host => answers_elsewhere = true,
                Some(wildcard) => unpublished.push(entry_below(wildcard, &rule, dns)),
                None => {}
            }
        }
        if answers_elsewhere {
            let fault = AccessFault::AnswersElsewhere {
                host: rule.host,
                service: service.clone(),
            };
            reader.fault(&rule.ingress, fault);
        }
    }
    followed.extend(unpublished);
    followed
}

/// Tells each entry which Ingresses of its namespace have its hostname and a RoutePolicy.
pub fn find_neighbours(reader: &Reader, service: &Source, entries: &mut [Entry]) {
    let place = |entry: &Entry| {
        let author = entry.ingresses.first().unwrap_or(service);
        (author.key.namespace.clone(), entry.host.clone())
    };
    let mut targets: BTreeMap<_, Vec<Source>> = BTreeMap::new();
    for entry in entries.iter() {
        if let Some(ingress) = entry.ingresses.first()
            && reader.route_policies.any_names(ingress)
        {
            targets
                .entry(place(entry))
                .or_default()
                .push(ingress.clone());
        }
    }
    let targets = targets.into_iter();
    let shared: BTreeMap<_, Rc<[Source]>> = targets
        .map(|(place, ingresses)| (place, ingresses.into()))
        .collect();
    for entry in entries {
        if let Some(neighbours) = shared.get(&place(entry)) {
            entry.neighbours = neighbours.clone();
        }
    }
}

/// Only who may edit the class can say whose Service gets every namespace's hosts.
fn controller_namespace(class: &IngressClass) -> Option<&str> {
    let ours = class.metadata.annotation(names::CONTROLLER_NAMESPACE);
    ours.or(class.metadata.annotation(HELM_NAMESPACE))
}

fn is_restricted(reader: &Reader, source: &Source, ingress: &Ingress) -> bool {
    ingress.metadata.annotation(names::ACCESS).is_some()
        || ingress.metadata.annotation(names::LAN).is_some()
        || reader.offerers.is_named_by_a_policy(source)
}

fn narrowest_covering<'a>(
    entries: impl Iterator<Item = &'a Entry>,
    host: &Host,
) -> Option<&'a Entry> {
    entries
        .filter(|entry| entry.host.covers(host))
        .max_by_key(|entry| entry.host.specificity())
}

fn entry(ingress: &Source, host: &Host, dns: &DnsChoice) -> Entry {
    Entry {
        ingresses: vec![ingress.clone()],
        ..Entry::new(host.clone(), dns.clone())
    }
}

/// An entry that only carries a restriction: it gets no record, and takes the host from no one.
fn entry_below(wildcard: &Entry, rule: &Restricted, dns: &DnsChoice) -> Entry {
    let mut entry = entry(&rule.ingress, &rule.host, dns);
    entry.ingresses.extend(wildcard.ingresses.iter().cloned());
    entry.port.clone_from(&wildcard.port);
    entry.dns.limit_to(Publish::No);
    entry.strength = Strength::Weak;
    entry
}
