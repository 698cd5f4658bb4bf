//! The hosts of another controller's Ingresses.

use super::publish::Entry;
use crate::api::names;
use crate::model::{Fault, Key, Kind, Source, hostname::Host};
use crate::translate::annotations::{DnsChoice, Publish, invalid};
use crate::translate::{Metadata, Pass, Snapshot, ingress};
use k8s_openapi::api::networking::v1::Ingress;

const HELM_NAMESPACE: &str = "meta.helm.sh/release-namespace";

/// `own` are the hostnames of the Service itself.
pub(super) fn entries(pass: &mut Pass, source: &Source, class: &str, dns: &DnsChoice, own: &[Entry]) -> Vec<Entry> {
    let snapshot = pass.snapshot;
    let object = snapshot.ingress_classes.get(&Key::new("", class));
    if object.is_some_and(|class| ingress::is_ours(class)) {
        let cure = "that class is edgepod's own; name the other controller's";
        pass.fault(source, invalid(&format!("{}ingress-class", names::PREFIX), cure));
        return Vec::new();
    }
    // Only who may edit the class can say whose Service gets every namespace's hosts.
    let namespace = &source.key.namespace;
    let home = [names::CONTROLLER_NAMESPACE, HELM_NAMESPACE].into_iter().find_map(|it| object?.metadata.annotation(it));
    let is_controller = pass.settings.trusts(&source.key) || home == Some(namespace);
    let mut entries = Vec::new();
    for (key, ingress) in snapshot.ingresses.iter().filter(|(_, it)| ingress::class_name(snapshot, it) == Some(class)) {
        let rules = ingress.spec.iter().flat_map(|spec| spec.rules.iter().flatten());
        let hosts: Vec<_> = rules.flat_map(|rule| Host::parse(rule.host.as_deref())).collect();
        let (followed, is_restricted) = (key.of(Kind::Ingress), is_restricted(snapshot, key, ingress));
        if is_restricted && (hosts.is_empty() || hosts.iter().any(Host::is_any)) {
            let message = format!(
                "what has no host is served at every hostname of {source}, where neither Access nor the annotation lan holds for it; give it a host"
            );
            pass.fault(&followed, Fault::new("NoHostname", message));
        }
        let hosts = hosts.into_iter().filter(|host| !host.is_any());
        let entry = |host, dns| Entry { ingress: Some(followed.clone()), ..Entry::new(host, None, dns) };
        if is_controller || key.namespace == *namespace {
            let dns = pass.dns_choice(&followed, &ingress.metadata).within(dns);
            entries.extend(hosts.map(|host| entry(host, dns.clone())));
            continue;
        }
        let cure = format!("annotate IngressClass {class} with {}={namespace}", names::CONTROLLER_NAMESPACE);
        pass.fault(
            source,
            Fault::new("RefNotPermitted", format!("Ingresses of other namespaces are left out; {cure}")),
        );
        // The Service's own hostnames lead to it all the same, so there its restrictions must hold.
        for host in hosts.filter(|_| is_restricted) {
            let Some(covering) = own.iter().filter(|it| it.host.covers(&host)).max_by_key(|it| it.host.specificity())
            else {
                continue;
            };
            let unpublished = entry(host, DnsChoice { publish: Publish::No, ..dns.clone() });
            entries.push(Entry { port: covering.port.clone(), gives_way: true, ..unpublished });
        }
    }
    entries
}

fn is_restricted(snapshot: &Snapshot, key: &Key, ingress: &Ingress) -> bool {
    let policies = snapshot.access_policies.range(Key::new(&key.namespace, "")..);
    let beside = policies.take_while(|(policy, _)| policy.namespace == key.namespace);
    let mut targets = beside.flat_map(|(_, policy)| &policy.spec.target_refs);
    [names::ACCESS, names::LAN].into_iter().any(|name| ingress.metadata.annotation(name).is_some())
        || targets.any(|target| target.kind == Kind::Ingress.name() && *target.name == *key.name)
}
