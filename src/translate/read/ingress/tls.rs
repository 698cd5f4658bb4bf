//! The certificates that an Ingress names.

use crate::api::gateway::ObjectRef;
use crate::model::Source;
use crate::model::chain::ServerTls;
use crate::model::hostname::Host;
use crate::translate::read::reader::Reader;
use crate::translate::read::references;
use k8s_openapi::api::networking::v1::{IngressSpec, IngressTLS};
use std::rc::Rc;

/// Cloudflare ends the visitor's TLS, so only the LAN path needs a certificate.
pub(super) fn certificate(
    reader: &mut Reader,
    source: &Source,
    spec: &IngressSpec,
    host: &Host,
) -> Option<Rc<ServerTls>> {
    reader.settings.lan.as_ref()?;
    let entry = spec
        .tls
        .iter()
        .flatten()
        .find(|entry| covers(entry, host))?;
    let secret = ObjectRef {
        name: entry.secret_name.clone().filter(|name| !name.is_empty())?,
        ..ObjectRef::default()
    };
    let identity = references::identity(reader, source, &secret, "InvalidCertificateRef");
    if let Some(fault) = identity.fault {
        reader.faults.raise_unless_pending(source, fault);
    }
    Some(Rc::new(ServerTls {
        identities: vec![identity.name?],
        clients: None,
    }))
}

/// An entry that lists no host is for all of them.
pub fn covers(entry: &IngressTLS, host: &Host) -> bool {
    let listed = entry.hosts.as_deref().unwrap_or_default();
    let mut patterns = listed
        .iter()
        .filter_map(|text| Host::parse(Some(text)).ok());
    listed.is_empty() || patterns.any(|pattern| pattern.covers(host))
}
