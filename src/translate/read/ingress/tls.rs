//! The certificates that an Ingress names.

use crate::model::Source;
use crate::model::chain::ServerTls;
use crate::model::fault::ServingFault;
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
    let lan = reader.settings.lan.as_ref()?;
    let entry = spec
        .tls
        .iter()
        .flatten()
        .find(|entry| covers(entry, host))?;
    let Some(name) = entry.secret_name.clone().filter(|name| !name.is_empty()) else {
        if lan.default_certificate.is_none() {
            let host = host.clone();
            reader.fault(source, ServingFault::NoLanCertificate { host });
        }
        return None;
    };
    references::lan_certificate(reader, source, name)
}

/// An entry that lists no host is for all of them.
pub fn covers(entry: &IngressTLS, host: &Host) -> bool {
    let listed = entry.hosts.as_deref().unwrap_or_default();
    let mut patterns = listed
        .iter()
        .filter_map(|text| Host::parse(Some(text)).ok());
    listed.is_empty() || patterns.any(|pattern| pattern.covers(host))
}
