//! Resolves a route's reference to a backend, and decides how one Gateway dials it.

use super::policy::{BackendTls, Policies};
use super::state::GatewayState;
use crate::api::gateway::BackendRef;
use crate::model::fault::BackendFault;
use crate::model::upstream::{Transport, Upstream};
use crate::model::{Fault, Key, Kind, Source};
use crate::translate::read::backends::PortRef;
use crate::translate::read::grants::permit;
use crate::translate::read::reader::Reader;

/// Resolves the backends of one route, for one Gateway.
pub struct Dialer<'a, 'b, 'c> {
    pub reader: &'a mut Reader<'b>,
    pub route: &'a Source,
    pub gateway: &'a GatewayState<'c>,
    /// The BackendTLSPolicies. With `None`, no TLS is added.
    pub policies: Option<&'a mut Policies>,
    /// The fault of the first reference that was invalid.
    pub unresolved: Option<Fault>,
}

impl Dialer<'_, '_, '_> {
    /// Returns `None` if the backend is invalid, or cannot be dialled as securely as was asked.
    pub fn upstream(&mut self, backend: &BackendRef) -> Option<Upstream> {
        let mut upstream = match self.resolve(backend) {
            Ok(upstream) => upstream,
            Err(fault) => {
                self.unresolved.get_or_insert(fault);
                return None;
            }
        };
        match self.route.kind {
            Kind::HTTPRoute => {}
            Kind::GRPCRoute => upstream.transport.http2 = true,
            // A stream is passed on as it is, whatever the Service's port says that it speaks.
            _ => upstream.transport = Transport::default(),
        }
        self.secure(upstream)
    }

    fn resolve(&mut self, backend: &BackendRef) -> Result<Upstream, Fault> {
        let group = backend.group.as_deref().unwrap_or_default();
        let kind = backend.kind.as_deref().unwrap_or("Service");
        if !group.is_empty() || kind != "Service" {
            let fault = BackendFault::NotAService {
                name: backend.name.clone(),
                kind: kind.into(),
            };
            return Err(fault.into());
        }

        let route_namespace = &self.route.key.namespace;
        let namespace = backend.namespace.as_deref().unwrap_or(route_namespace);
        let service = Key::new(namespace, &backend.name);
        permit(self.reader.snapshot, self.route, "Service", &service)?;

        let number = backend.port.unwrap_or_default();
        let port = match self.route.kind {
            Kind::UDPRoute => PortRef::Udp(number),
            _ => PortRef::Number(number),
        };
        self.reader.backends.upstream(service, port)
    }

    /// Adds the TLS that a BackendTLSPolicy asks for, and the Gateway's client certificate.
    /// Returns `None` if either is asked for and cannot be used.
    fn secure(&mut self, mut upstream: Upstream) -> Option<Upstream> {
        let Some(policies) = &mut self.policies else {
            return Some(upstream);
        };
        let transport = &mut upstream.transport;
        match policies.apply(self.reader, &self.gateway.source.key, &upstream.target) {
            BackendTls::NotAsked => {}
            BackendTls::Unusable => return None,
            BackendTls::Asked(tls) => {
                transport.tls = Some(tls);
                transport.raw = !matches!(self.route.kind, Kind::HTTPRoute | Kind::GRPCRoute);
            }
        }
        if let Some(tls) = &mut transport.tls
            && let Some(client_certificate) = &self.gateway.client
        {
            let usable_name = client_certificate.name.clone()?;
            tls.identity = Some(usable_name);
        }
        Some(upstream)
    }
}
