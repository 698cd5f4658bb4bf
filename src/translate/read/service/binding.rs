//! TunnelBindings.

use super::entry::Entry;
use super::legs::Dialling;
use super::publish::{Publisher, is_only_udp};
use crate::api::tunnel_binding::{SubjectSpec, TunnelBinding, TunnelKind};
use crate::model::fault::ServiceFault;
use crate::model::hostname::Host;
use crate::model::{Fault, Key, Kind};
use crate::translate::annotations::{DnsChoice, Publish};
use crate::translate::inputs::TunnelName;
use crate::translate::read::reader::Reader;
use crate::translate::read::section::Group;
use crate::translate::settings::Settings;
use std::collections::BTreeSet;

pub struct BindingState<'a> {
    pub object: &'a TunnelBinding,
    pub tunnel: Option<Key>,
    pub hosts: BTreeSet<Host>,
}

pub(super) fn read<'a>(
    reader: &mut Reader,
    key: &Key,
    object: &'a TunnelBinding,
) -> BindingState<'a> {
    let source = key.of(Kind::TunnelBinding);
    let settings = reader.settings;
    let tunnel_ref = object.binding.tunnel_ref.as_ref();
    let mut dns = reader.dns_choice(&source, &object.metadata);
    if tunnel_ref.is_some_and(|written| written.disable_dns_updates == Some(true)) {
        dns.limit_to(Publish::No);
    }
    let named = tunnel_ref.map(|written| TunnelName {
        namespace: match written.kind {
            Some(TunnelKind::ClusterTunnel) => Some(&settings.namespace),
            _ => None,
        },
        name: &written.name,
    });
    let tunnel = match reader.named_tunnel(key, named) {
        Ok(tunnel) => Some(tunnel),
        Err(fault) => {
            reader.fault(&source, fault);
            None
        }
    };

    let mut publisher = (tunnel.as_ref()).map(|tunnel| Publisher::new(reader, &source, tunnel));
    for subject in &object.binding.subjects {
        let service = Key::new(&key.namespace, &subject.name);
        reader.backends.follow(&service);
        let entries = entries(settings, &service, &subject.spec, &dns).unwrap_or_else(|fault| {
            reader.fault(&source, fault);
            reader.keep_hostnames_of(&Group::Object(source.clone()), &source);
            Vec::new()
        });
        let Some(publisher) = &mut publisher else {
            for entry in entries {
                reader.needs.keep_dormant(entry.host, &source);
            }
            continue;
        };
        let dialling = dialling(&subject.spec);
        for entry in &entries {
            publisher.add(reader, &service, entry, &dialling);
        }
        if dialling.protocol == Some("udp") || is_only_udp(reader, &service) {
            publisher.add_udp(reader, &service, &dialling);
        }
    }
    BindingState {
        object,
        tunnel,
        hosts: publisher
            .map(|publisher| publisher.hosts)
            .unwrap_or_default(),
    }
}

fn entries(
    settings: &Settings,
    service: &Key,
    spec: &SubjectSpec,
    dns: &DnsChoice,
) -> Result<Vec<Entry>, Fault> {
    let written = spec.fqdn.clone().filter(|fqdn| !fqdn.is_empty());
    let Some(hostnames) = written.or_else(|| settings.default_hostname(service)) else {
        let service = service.clone();
        let place = "spec.fqdn";
        return Err(ServiceFault::NoHostname { service, place }.into());
    };
    Entry::parse_list(&hostnames, dns)
}

fn dialling(spec: &SubjectSpec) -> Dialling<'_> {
    Dialling {
        protocol: spec.protocol.as_deref(),
        target: spec.target.as_deref(),
        path: spec.path.as_deref(),
        verify: spec.no_tls_verify != Some(true),
        roots: spec.ca_pool.as_deref().filter(|name| !name.is_empty()),
        http2: spec.http2_origin == Some(true),
    }
}
