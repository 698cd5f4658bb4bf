//! One listener of a Gateway or of a ListenerSet: whether it is accepted, and which routes it admits.

use super::class::{Https, Reach};
use super::parents::lets_in;
use crate::api::gateway::{FrontendTls, GROUP, GroupKind, Listener, ObjectRef};
use crate::api::names::TCP_PREFIX;
use crate::model::chain::{ClientCheck, ServerTls, Share};
use crate::model::fault::{KindHint, ListenerFault};
use crate::model::hostname::Host;
use crate::model::route::Rule;
use crate::model::{Fault, Kind, Source};
use crate::translate::annotations::{DnsChoice, invalid};
use crate::translate::read::offer::{Offerer, Parent};
use crate::translate::read::reader::Reader;
use crate::translate::read::references;
use crate::translate::settings::Lan;
use crate::translate::snapshot::{Metadata, Snapshot};
use itertools::Itertools;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

pub const INSECURE_FALLBACK: &str = "AllowInsecureFallback";

pub struct ListenerState<'a> {
    pub spec: &'a Listener,
    /// The Gateway or ListenerSet that has the listener, as the offerer of its own hostname.
    pub by: Rc<Offerer>,
    /// It is the same for all listeners of one object, and lower for an earlier object's.
    pub seniority: usize,
    pub dns: DnsChoice,
    pub protocol: Protocol,
    /// A TCP listener has the public hostname that an annotation gives it.
    pub host: Host,
    /// The kinds of route that it can carry, before `allowedRoutes` narrows them.
    carries: &'static [Kind],
    pub refusal: Option<Fault>,
    pub unresolved: Option<Fault>,
    pub certificate: Certificate,
    pub needs_client_certificate: bool,
    /// Why an HTTPS listener that is accepted is not served through the tunnel.
    pub unpublished: Option<Fault>,
    pub routes: BTreeSet<Source>,
    pub attachments: Vec<Attachment>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Http,
    Https,
    Passthrough,
    Terminate,
    Tcp,
    Udp,
    Unknown,
}

pub enum Certificate {
    NotNeeded,
    /// None that it names can be used, so the listener keeps its hostnames and serves nothing.
    Lacking,
    Usable(ServerTls),
}

/// What one route has for one hostname of a listener.
pub struct Attachment {
    pub host: Host,
    /// The specificity of the hostname as the route wrote it.
    pub specificity: u32,
    pub by: Rc<Offerer>,
    pub dns: DnsChoice,
    pub rules: Vec<Arc<Rule>>,
    /// Where a route of streams leads.
    pub shares: Vec<Share>,
}

impl Protocol {
    fn of(spec: &Listener) -> Self {
        match spec.protocol.as_str() {
            "HTTP" => Self::Http,
            "HTTPS" => Self::Https,
            "TLS" if spec.tls.mode.as_deref() == Some("Passthrough") => Self::Passthrough,
            "TLS" => Self::Terminate,
            "TCP" => Self::Tcp,
            "UDP" => Self::Udp,
            _ => Self::Unknown,
        }
    }

    pub fn is_http(self) -> bool {
        matches!(self, Self::Http | Self::Https)
    }

    pub fn is_tls(self) -> bool {
        matches!(self, Self::Https | Self::Passthrough | Self::Terminate)
    }

    /// Whether a client says which hostname it wants.
    pub fn has_hostnames(self) -> bool {
        self.is_http() || self.is_tls()
    }
}

impl Certificate {
    pub fn usable(&self) -> Option<&ServerTls> {
        match self {
            Self::Usable(tls) => Some(tls),
            Self::NotNeeded | Self::Lacking => None,
        }
    }
}

impl<'a> ListenerState<'a> {
    pub fn new(
        reader: &mut Reader,
        spec: &'a Listener,
        parent: &Source,
        gateway: &Source,
        dns: &DnsChoice,
    ) -> Self {
        let mut parents = vec![Parent {
            source: parent.clone(),
            listener: Some(spec.name.as_str().into()),
        }];
        if parent != gateway {
            parents.push(Parent::whole(gateway.clone()));
        }
        let mut listener = Self {
            spec,
            by: Rc::new(reader.offerer(parent, parents)),
            seniority: 0,
            dns: dns.clone(),
            protocol: Protocol::of(spec),
            host: Host::any(),
            carries: &[],
            refusal: None,
            unresolved: None,
            certificate: Certificate::NotNeeded,
            needs_client_certificate: false,
            unpublished: None,
            routes: BTreeSet::new(),
            attachments: Vec::new(),
        };
        match listener.written_host(reader.snapshot) {
            Ok(host) => listener.host = host,
            Err(fault) => listener.refuse(fault),
        }
        if !spec.filters.requests.is_empty() {
            listener.refuse(ListenerFault::HasFilters);
        }
        listener
    }

    /// The Gateway or ListenerSet that has it.
    pub fn parent(&self) -> &Source {
        &self.by.source
    }

    fn written_host(&self, snapshot: &Snapshot) -> Result<Host, Fault> {
        if self.protocol != Protocol::Tcp {
            return Ok(Host::parse(self.spec.hostname.as_deref())?);
        }
        let name = tcp_annotation(self.spec);
        let metadata = snapshot.metadata(self.parent());
        let written = metadata.and_then(|metadata| metadata.annotation(&name));
        Host::parse(written).map_err(|fault| invalid(&name, fault))
    }

    fn named(&self, fault: impl Into<Fault>) -> Fault {
        fault.into().within(format!("listener {}", self.spec.name))
    }

    /// The first refusal stands.
    pub fn refuse(&mut self, fault: impl Into<Fault>) {
        if self.refusal.is_none() {
            self.refusal = Some(self.named(fault));
        }
    }

    /// Refuses the listener unless some client can reach it, and then reads its certificates.
    pub fn open(
        &mut self,
        reader: &mut Reader,
        gateway: &Source,
        frontend: &FrontendTls,
        reach: Reach,
    ) {
        let mut per_port = frontend.per_port.iter();
        let for_port = per_port.find(|entry| entry.port == self.spec.port);
        let settings = for_port.map_or(&frontend.default, |entry| &entry.tls);
        let validation = match self.protocol {
            Protocol::Https => settings.validation.as_ref(),
            _ => None,
        };
        self.needs_client_certificate =
            validation.is_some_and(|check| check.mode.as_deref() != Some(INSECURE_FALLBACK));

        match self.kinds_carried(reach, reader.settings.lan.as_ref()) {
            Ok(kinds) => self.carries = kinds,
            Err(fault) => self.refuse(fault),
        }
        let ends_tls = matches!(self.protocol, Protocol::Https | Protocol::Terminate);
        if self.refusal.is_some() || !ends_tls {
            return;
        }
        self.read_identities(reader, reach);
        if let Some(validation) = validation {
            self.read_client_roots(reader, gateway, &validation.ca_certificate_refs);
        }
    }

    fn kinds_carried(
        &self,
        reach: Reach,
        lan: Option<&Lan>,
    ) -> Result<&'static [Kind], ListenerFault> {
        let is_dialled_directly = reach.own_address || lan.is_some();
        match self.protocol {
            Protocol::Http | Protocol::Https if is_dialled_directly => {
                Ok(&[Kind::HTTPRoute, Kind::GRPCRoute])
            }
            Protocol::Http => Ok(&[Kind::HTTPRoute]),
            Protocol::Https if self.needs_client_certificate => {
                Err(ListenerFault::ClientCertificateUnreachable)
            }
            Protocol::Https if reach.may_publish_https() => Ok(&[Kind::HTTPRoute]),
            Protocol::Https if reach.is_internal => Err(ListenerFault::InternalWithoutLan),
            Protocol::Https => Err(ListenerFault::HttpsUnreachable),
            Protocol::Passthrough | Protocol::Terminate => Ok(&[Kind::TLSRoute]),
            Protocol::Tcp if reach.own_address || !self.host.is_any() => Ok(&[Kind::TCPRoute]),
            Protocol::Tcp => Err(ListenerFault::TcpUnreachable {
                annotation: tcp_annotation(self.spec),
            }),
            Protocol::Udp if reach.own_address => Ok(&[Kind::UDPRoute]),
            Protocol::Udp => match lan {
                Some(lan) if lan.udp_ports.contains(&self.port()) => Ok(&[Kind::UDPRoute]),
                Some(lan) => Err(ListenerFault::UdpPortOutOfRange {
                    first: *lan.udp_ports.start(),
                    last: *lan.udp_ports.end(),
                }),
                None => Err(ListenerFault::UdpUnreachable),
            },
            Protocol::Unknown => Err(ListenerFault::UnknownProtocol {
                written: self.spec.protocol.clone(),
            }),
        }
    }

    fn read_identities(&mut self, reader: &mut Reader, reach: Reach) {
        let written = &self.spec.tls.certificate_refs;
        // Cloudflare shows its own certificate to the public.
        let is_public = self.protocol == Protocol::Https
            && reach.may_publish_https()
            && !self.needs_client_certificate;
        if written.is_empty() && is_public {
            return;
        }
        if written.is_empty() {
            self.note_unresolved(ListenerFault::NoCertificate.into());
        }
        let mut tls = ServerTls::default();
        for secret in written {
            let identity =
                references::identity(reader, self.parent(), secret, "InvalidCertificateRef");
            if let Some(name) = identity.name
                && !tls.identities.contains(&name)
            {
                tls.identities.push(name);
            }
            if let Some(fault) = identity.fault {
                self.note_unresolved(fault);
            }
        }
        self.certificate = if tls.identities.is_empty() {
            Certificate::Lacking
        } else {
            Certificate::Usable(tls)
        };
    }

    fn read_client_roots(&mut self, reader: &mut Reader, gateway: &Source, written: &[ObjectRef]) {
        let roots = references::roots(reader, gateway, written, "InvalidCACertificateKind");
        match (roots.name, &mut self.certificate) {
            (Some(roots), Certificate::Usable(tls)) => {
                let required = self.needs_client_certificate;
                tls.clients = Some(ClientCheck {
                    roots,
                    required,
                    max_intermediates: None,
                });
            }
            (Some(_), _) => {}
            (None, _) => {
                self.certificate = Certificate::Lacking;
                // While its CA has only not been read, it keeps its port and its hostnames, and
                // lets no one in.
                let fault = references::no_roots(roots.fault.as_ref());
                if !fault.is_pending() {
                    self.refuse(fault);
                }
            }
        }
        if let Some(fault) = roots.fault {
            self.note_unresolved(fault);
        }
    }

    /// The first reference that fails is the one reported.
    fn note_unresolved(&mut self, fault: Fault) {
        if self.unresolved.is_none() {
            self.unresolved = Some(self.named(fault));
        }
    }

    /// The API server allows only numbers that fit.
    pub fn port(&self) -> u16 {
        self.spec.port as u16
    }

    pub fn identity(&self) -> (Source, String) {
        (self.parent().clone(), self.spec.name.clone())
    }

    pub fn is_accepted(&self) -> bool {
        self.refusal.is_none()
    }

    /// Its refusal, if that is for another listener's sake.
    pub fn conflict(&self) -> Option<&Fault> {
        let refusal = self.refusal.as_ref();
        refusal.filter(|fault| matches!(fault.reason(), "HostnameConflict" | "ProtocolConflict"))
    }

    pub fn serves(&self) -> bool {
        self.is_accepted() && !matches!(self.certificate, Certificate::Lacking)
    }

    /// Whether the public is served whatever becomes of its certificate, since Cloudflare shows its
    /// own. A ListenerSet with no certificate must say that it is not accepted, so it serves nothing.
    pub fn does_without_certificate(&self, reach: Reach) -> bool {
        self.protocol == Protocol::Https
            && reach.https == Https::Published
            && self.parent().kind == Kind::Gateway
            && !self.needs_client_certificate
    }

    /// Whether it only waits for a certificate to be read.
    pub fn is_pending(&self) -> bool {
        self.unresolved.as_ref().is_some_and(Fault::is_pending)
    }

    pub fn shares_port_with(&self, other: &Self) -> bool {
        let is_udp = |listener: &Self| listener.protocol == Protocol::Udp;
        self.spec.port == other.spec.port && is_udp(self) == is_udp(other)
    }

    /// Why the two cannot both be served.
    pub fn conflict_with(&self, rival: &Self) -> Option<ListenerFault> {
        if !self.shares_port_with(rival) {
            return None;
        }
        let other = rival.spec.name.clone();
        let parent = rival.parent().clone();
        let port = self.spec.port;
        let both_are_tls = self.protocol.is_tls() && rival.protocol.is_tls();
        if self.protocol != rival.protocol && !both_are_tls {
            return Some(ListenerFault::ProtocolConflict {
                other,
                parent,
                port,
            });
        }
        if self.host == rival.host || !self.protocol.has_hostnames() {
            return Some(ListenerFault::HostnameConflict {
                other,
                parent,
                port,
            });
        }
        None
    }

    pub fn supported_kinds(&self) -> impl Iterator<Item = Kind> {
        let asked = &self.spec.allowed_routes.kinds;
        let is_asked = |kind: &Kind| asked.iter().any(|written| names(written, *kind));
        let carried = self.carries.iter().copied();
        carried.filter(move |kind| asked.is_empty() || is_asked(kind))
    }

    /// The fault for the first kind in `allowedRoutes` that the listener cannot carry.
    pub fn invalid_kinds(&self) -> Option<Fault> {
        if self.carries.is_empty() {
            return None;
        }
        let is_carried = |written| self.carries.iter().any(|kind| names(written, *kind));
        let mut asked = self.spec.allowed_routes.kinds.iter();
        let invalid = asked.find(|written| !is_carried(written))?;
        Some(self.named(ListenerFault::InvalidRouteKinds {
            asked: invalid.kind.clone(),
            carried: self.carries.iter().map(|kind| kind.name()).join(" and "),
            hint: self.hint(&invalid.kind),
        }))
    }

    pub fn hint(&self, kind: &str) -> KindHint {
        if kind == Kind::GRPCRoute.name() && self.carries == [Kind::HTTPRoute] {
            KindHint::GrpcNeedsWarp
        } else {
            KindHint::Nothing
        }
    }

    pub fn admits(&self, snapshot: &Snapshot, route: &Source) -> bool {
        let allowed = &self.spec.allowed_routes.namespaces;
        self.supported_kinds().any(|kind| kind == route.kind)
            && lets_in(snapshot, allowed, "Same", &self.parent().key, &route.key)
    }
}

/// The annotation that gives a TCP listener its public hostname.
pub fn tcp_annotation(listener: &Listener) -> String {
    format!("{TCP_PREFIX}{}", listener.name)
}

fn names(written: &GroupKind, kind: Kind) -> bool {
    written.group.as_deref().unwrap_or(GROUP) == GROUP && written.kind == kind.name()
}
