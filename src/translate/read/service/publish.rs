//! Makes the offers for a Service, whether its annotations or a TunnelBinding asked for them.

use super::entry::Entry;
use super::legs::{Dialling, Leg, legs, spec_of};
use super::protocol::Protocol;
use crate::api::gateway::ObjectRef;
use crate::api::tunnel::NetworkRoute;
use crate::model::chain::Chain;
use crate::model::fault::{MeshFault, NoPrivateRoute, ServiceFault};
use crate::model::hostname::Host;
use crate::model::matcher::{Matcher, PathMatch};
use crate::model::route::{Action, Forward, HeaderEdits, Rule};
use crate::model::upstream::{Tls, Transport, Upstream};
use crate::model::{Fault, Key, Kind, Source};
use crate::translate::read::mesh_mark::Mark;
use crate::translate::read::offer::{Content, HttpRules, Offer, Offerer, Parent, Visitors};
use crate::translate::read::reader::{HttpSections, Reader};
use crate::translate::read::references;
use crate::translate::read::section::{Group, Section, StreamPort};
use k8s_openapi::api::core::v1::{ServicePort, ServiceSpec};
use std::collections::BTreeSet;
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;

/// Publishes all that one object asks for on its tunnel.
pub struct Publisher {
    source: Source,
    tunnel: Key,
    sections: HttpSections,
    rules_made: usize,
    stream_hosts: BTreeSet<Host>,
    /// The hostnames that have been offered.
    pub hosts: BTreeSet<Host>,
    /// The address that WARP clients dial.
    pub private_address: Option<String>,
}

impl Publisher {
    pub fn new(reader: &mut Reader, source: &Source, tunnel: &Key) -> Self {
        reader.needs.envoy_tunnels.insert(tunnel.clone());
        Self {
            source: source.clone(),
            tunnel: tunnel.clone(),
            sections: reader.http_sections(tunnel, &Group::Object(source.clone())),
            rules_made: 0,
            stream_hosts: BTreeSet::new(),
            hosts: BTreeSet::new(),
            private_address: None,
        }
    }

    pub fn add(&mut self, reader: &mut Reader, service: &Key, entry: &Entry, dialling: &Dialling) {
        let by = Rc::new(self.offerer(reader, service, entry));
        // A hostname that cannot be served keeps its place and its record, and answers 503.
        let legs = legs(reader, service, entry.port.as_deref(), dialling).unwrap_or_else(|fault| {
            vec![Leg {
                protocol: Protocol::Http,
                upstream: Err(fault),
                visitors: Visitors::All,
            }]
        });
        for leg in legs {
            if leg.protocol == Protocol::Udp {
                continue;
            }
            self.hosts.insert(entry.host.clone());
            let upstream = self.upstream(reader, service, &leg, dialling);
            if let Protocol::Stream(scheme) = leg.protocol {
                self.offer_stream(reader, entry, &by, scheme, upstream);
                continue;
            }
            let content = Content::Http(HttpRules {
                rules: vec![self.rule(&by, dialling, upstream)],
                visitors: leg.visitors,
                neighbours: entry.neighbours.clone(),
                ..HttpRules::default()
            });
            let offer = offer(entry, &self.sections.tunnel, &by, content);
            reader.offer_everywhere(&self.sections, offer);
        }
    }

    fn offerer(&self, reader: &mut Reader, service: &Key, entry: &Entry) -> Offerer {
        let mut parents: Vec<_> = entry.ingresses.iter().cloned().map(Parent::whole).collect();
        let service = service.of(Kind::Service);
        if service != self.source {
            parents.push(Parent::whole(service));
        }
        let mut by = reader.offerer(&self.source, parents);
        if let Some(ingress) = entry.ingresses.first() {
            by.author = reader.offerers.author(ingress);
        }
        by
    }

    /// Each hostname of a stream gets a port of its own, and the first entry for it counts.
    fn offer_stream(
        &mut self,
        reader: &mut Reader,
        entry: &Entry,
        by: &Rc<Offerer>,
        scheme: &'static str,
        upstream: Option<Upstream>,
    ) {
        if !self.stream_hosts.insert(entry.host.clone()) {
            return;
        }
        let Source { kind, key } = &self.source;
        let port = StreamPort {
            name: format!("{}/{key}:{}", kind.name(), entry.host),
            scheme,
            source: self.source.clone(),
            server_names: vec![Host::any()],
        };
        let section = reader.stream_section(&self.tunnel, &self.sections.tunnel.group, port);
        let content = Content::Stream(Chain::to_one_backend(upstream));
        reader.offer(offer(entry, &Rc::new(section), by, content));
    }

    fn rule(&mut self, by: &Offerer, dialling: &Dialling, upstream: Option<Upstream>) -> Arc<Rule> {
        let path = match dialling.path {
            None | Some("") => PathMatch::segments("/"),
            // cloudflared finds the pattern anywhere in the path, and Envoy matches the whole.
            Some(pattern) => PathMatch::Regex(format!(".*(?:{pattern}).*")),
        };
        let action = match upstream {
            Some(upstream) => Action::Forward(Forward::to(upstream)),
            None => Action::Respond(503),
        };
        // Position 0 is left for a rule that is closed, which must go before its equals.
        self.rules_made += 1;
        Arc::new(Rule {
            source: self.source.clone(),
            created: by.created,
            position: self.rules_made,
            matcher: Matcher::for_path(path),
            edits: HeaderEdits::default(),
            cors: None,
            policy: None,
            action,
        })
    }

    /// The leg's backend with its transport, or `None` if it cannot be dialled as was asked.
    fn upstream(
        &self,
        reader: &mut Reader,
        service: &Key,
        leg: &Leg,
        dialling: &Dialling,
    ) -> Option<Upstream> {
        let mut upstream = match leg.upstream.clone() {
            Ok(upstream) => upstream,
            Err(fault) => {
                reader.faults.raise_unless_pending(&self.source, fault);
                return None;
            }
        };
        let tls = match leg.protocol {
            Protocol::Https if dialling.verify => {
                Some(self.verified_tls(reader, service, &upstream, dialling)?)
            }
            Protocol::Https => Some(Tls::default()),
            _ => None,
        };
        upstream.transport = Transport {
            http2: leg.protocol == Protocol::H2c || (dialling.http2 && tls.is_some()),
            tls,
            ..Transport::default()
        };
        Some(upstream)
    }

    fn verified_tls(
        &self,
        reader: &mut Reader,
        service: &Key,
        upstream: &Upstream,
        dialling: &Dialling,
    ) -> Option<Tls> {
        let server_name = match upstream.target.external_host() {
            Some(host) => host.into(),
            None => format!("{}.{}.svc", service.name, service.namespace),
        };
        let mut tls = Tls {
            verify: true,
            server_name: Some(server_name),
            ..Tls::default()
        };
        if let Some(name) = dialling.roots {
            let secret = ObjectRef {
                kind: Some("Secret".into()),
                name: name.into(),
                ..ObjectRef::default()
            };
            let roots = references::roots(reader, &self.source, &[secret], "InvalidKind");
            if let Some(fault) = roots.fault {
                reader.faults.raise_unless_pending(&self.source, fault);
            }
            tls.roots = Some(roots.name?);
        }
        Some(tls)
    }

    /// UDP has no public way in, so a WARP client dials the Service's cluster IP.
    pub fn add_udp(&mut self, reader: &mut Reader, service: &Key, dialling: &Dialling) {
        let Some(spec) = spec_of(reader.snapshot, service) else {
            return;
        };
        let is_asked = dialling.protocol.and_then(Protocol::named) == Some(Protocol::Udp);
        let mut ports = spec.ports.iter().flatten();
        let Some(port) = ports.find(|port| is_asked || Protocol::of(port) == Protocol::Udp) else {
            return;
        };
        let metadata = &reader.snapshot.services[service].metadata;
        if !matches!(Mark::read(metadata), Ok(None)) {
            let service = service.clone();
            return reader.fault(&self.source, MeshFault::PastSidecar { service });
        }
        match self.address_for_warp(reader, spec, port) {
            Ok(address) => {
                self.private_address = Some(address.clone());
                let routes = reader.needs.private_routes.entry(self.tunnel.clone());
                routes.or_default().push(NetworkRoute {
                    network: address,
                    comment: Some(format!("Service {service}")),
                    virtual_network_id: None,
                });
            }
            Err(why) => {
                let fault = Fault::from(ServiceFault::PortNotPublished {
                    service: service.clone(),
                    port: port.port,
                    why,
                });
                reader.fault(&self.source, fault);
            }
        }
    }

    fn address_for_warp(
        &self,
        reader: &Reader,
        spec: &ServiceSpec,
        port: &ServicePort,
    ) -> Result<String, NoPrivateRoute> {
        if port.protocol.as_deref() == Some("SCTP") {
            return Err(NoPrivateRoute::Sctp);
        }
        let tunnel = reader.snapshot.tunnels.get(&self.tunnel);
        if !tunnel.is_some_and(|tunnel| tunnel.spec.routes_warp()) {
            let tunnel = self.tunnel.clone();
            return Err(NoPrivateRoute::WarpIsOff { tunnel });
        }
        if !reader.settings.trusts(&self.tunnel) {
            let trusted = reader.settings.namespace.clone();
            return Err(NoPrivateRoute::TunnelNotTrusted { trusted });
        }
        match &spec.cluster_ip {
            Some(ip) if ip.parse::<IpAddr>().is_ok() => Ok(ip.clone()),
            _ => Err(NoPrivateRoute::NoClusterIp),
        }
    }
}

fn offer(entry: &Entry, section: &Rc<Section>, by: &Rc<Offerer>, content: Content) -> Offer {
    Offer {
        strength: entry.strength,
        ..Offer::new(entry.host.clone(), section, by, &entry.dns, content)
    }
}

/// Whether the Service has ports, none of which a public hostname could lead to.
pub fn is_only_udp(reader: &Reader, service: &Key) -> bool {
    let ports = spec_of(reader.snapshot, service).and_then(|spec| spec.ports.as_ref());
    ports.is_some_and(|ports| ports.iter().all(|port| Protocol::of(port) == Protocol::Udp))
}
