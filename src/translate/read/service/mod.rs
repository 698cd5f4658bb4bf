//! Services: those of type LoadBalancer, those with annotations, and those that a TunnelBinding
//! names.

pub mod annotated;
pub mod binding;
mod entry;
mod follow;
mod legs;
mod protocol;
mod publish;

use super::reader::Reader;
use crate::model::Key;
use crate::translate::snapshot::Metadata;
use std::collections::BTreeMap;

/// What was found, for the objects' statuses.
#[derive(Default)]
pub struct Services<'a> {
    pub services: Vec<annotated::ServiceState<'a>>,
    pub bindings: Vec<binding::BindingState<'a>>,
}

impl Services<'_> {
    /// The Services that follow each of another controller's Ingresses.
    pub fn followers(&self) -> BTreeMap<Key, Vec<Key>> {
        let mut followers: BTreeMap<Key, Vec<Key>> = BTreeMap::new();
        for service in &self.services {
            for ingress in &service.followed {
                let key = service.object.metadata.key();
                followers.entry(ingress.clone()).or_default().push(key);
            }
        }
        followers
    }
}

pub(super) fn read<'a>(reader: &mut Reader<'a>) -> Services<'a> {
    let mut found = Services::default();
    for key in &reader.directory.asking_services {
        let service = &reader.snapshot.services[key];
        found.services.extend(annotated::read(reader, key, service));
    }
    for (key, object) in reader.snapshot.tunnel_bindings.iter() {
        found.bindings.push(binding::read(reader, key, object));
    }
    found
}
