//! The paths of an Ingress as they are written, by host.

use super::paths;
use crate::model::fault::IngressFault;
use crate::model::hostname::{Host, InvalidHostname};
use crate::model::matcher::PathMatch;
use crate::model::upstream::Upstream;
use crate::model::{Fault, Key};
use crate::translate::read::backends::PortRef;
use crate::translate::read::reader::Reader;
use k8s_openapi::api::networking::v1::{IngressBackend, IngressSpec, ServiceBackendPort};
use std::collections::BTreeMap;

#[derive(Clone, Copy)]
pub struct WrittenPath<'a> {
    /// The default backend has none.
    pub path_type: Option<&'a str>,
    pub text: &'a str,
    pub backend: &'a IngressBackend,
}

impl WrittenPath<'_> {
    pub fn as_text(&self) -> Result<PathMatch, Fault> {
        match self.path_type {
            Some(path_type) => paths::parse(path_type, self.text),
            None => Ok(PathMatch::Fallback),
        }
    }

    pub fn upstream(&self, reader: &mut Reader, namespace: &str) -> Result<Upstream, Fault> {
        let Some(written) = &self.backend.service else {
            return Err(IngressFault::ResourceBackend.into());
        };
        let service = Key::new(namespace, &written.name);
        let port = port_ref(written.port.as_ref());
        reader.backends.upstream(service, port)
    }
}

/// The hosts of an Ingress's rules.
pub struct WrittenHosts<'a> {
    /// The paths of each valid host.
    pub paths: BTreeMap<Host, Vec<WrittenPath<'a>>>,
    pub invalid: Vec<InvalidHostname>,
}

pub fn read_hosts(spec: &IngressSpec) -> WrittenHosts<'_> {
    let written_rules = spec.rules.as_deref().unwrap_or_default();
    let mut hosts: BTreeMap<Host, Vec<WrittenPath>> = BTreeMap::new();
    let mut invalid = Vec::new();
    for rule in written_rules {
        let host = match Host::parse(rule.host.as_deref()) {
            Ok(host) => host,
            Err(fault) => {
                invalid.push(fault);
                continue;
            }
        };
        let paths = rule.http.iter().flat_map(|http| &http.paths);
        let paths = paths.map(|path| WrittenPath {
            path_type: Some(&path.path_type),
            text: path.path.as_deref().unwrap_or_default(),
            backend: &path.backend,
        });
        hosts.entry(host).or_default().extend(paths);
    }
    // A default backend stands behind its own Ingress's hosts. Only in an Ingress with no rules
    // does it stand behind all.
    if let Some(backend) = &spec.default_backend {
        if written_rules.is_empty() {
            hosts.insert(Host::any(), Vec::new());
        }
        for paths in hosts.values_mut() {
            paths.push(WrittenPath {
                path_type: None,
                text: "/",
                backend,
            });
        }
    }
    WrittenHosts {
        paths: hosts,
        invalid,
    }
}

fn port_ref(written: Option<&ServiceBackendPort>) -> PortRef<'_> {
    let Some(port) = written else {
        return PortRef::Number(0);
    };
    match &port.name {
        Some(name) if !name.is_empty() => PortRef::Name(name),
        _ => PortRef::Number(port.number.unwrap_or_default()),
    }
}
