//! BackendTLSPolicies: which one applies to a backend, and what it asks for.

use crate::api::gateway::BackendTlsPolicy;
use crate::model::fault::ParentFault;
use crate::model::upstream::{ServicePort, SubjectName, Tls};
use crate::model::{Fault, Key, Kind};
use crate::translate::read::reader::Reader;
use crate::translate::read::references;
use crate::translate::snapshot::{Metadata, Snapshot, objects_in};
use std::collections::BTreeMap;

/// The policies that bear on some route's backend.
#[derive(Default)]
pub struct Policies(BTreeMap<Key, PolicyState>);

pub struct PolicyState {
    pub tls: Result<Tls, Fault>,
    pub unresolved: Option<Fault>,
    /// The Gateways that reach its targets, each with why it does not apply to one of them.
    pub ancestors: BTreeMap<Key, Option<Fault>>,
}

pub enum BackendTls {
    NotAsked,
    /// The policy that applies is invalid, so the backend must not be dialled.
    Unusable,
    Asked(Tls),
}

/// A policy that names a Service.
struct Candidate<'a> {
    key: &'a Key,
    object: &'a BackendTlsPolicy,
    /// The name of the one port that it is for.
    port: Option<&'a str>,
}

impl Policies {
    pub fn get(&self, policy: &Key) -> Option<&PolicyState> {
        self.0.get(policy)
    }

    /// Finds the policy for a backend, and notes the Gateway as an ancestor of all that name it.
    pub(super) fn apply(
        &mut self,
        reader: &mut Reader,
        gateway: &Key,
        backend: &ServicePort,
    ) -> BackendTls {
        let snapshot = reader.snapshot;
        let service = &backend.service;
        let mut winner: Option<Candidate> = None;
        for candidate in candidates(snapshot, service) {
            let mut fault = None;
            if let Some(name) = candidate.port {
                match port_number(snapshot, service, name) {
                    Some(number) if number == i32::from(backend.port) => {}
                    Some(_) => continue,
                    None => {
                        fault = Some(ParentFault::NoTlsPort {
                            service: service.clone(),
                            name: name.into(),
                        });
                    }
                }
            }
            if let Some(first) = &winner
                && first.port == candidate.port
                && first.key != candidate.key
            {
                fault = Some(ParentFault::Conflicted {
                    first: first.key.clone(),
                    service: service.clone(),
                });
            }

            let state = self.0.entry(candidate.key.clone());
            let state = state.or_insert_with(|| PolicyState::read(reader, &candidate));
            let first_fault = state.ancestors.entry(gateway.clone()).or_default();
            if let Some(fault) = fault {
                first_fault.get_or_insert(fault.into());
            } else if winner.is_none() {
                winner = Some(candidate);
            }
        }
        match winner.and_then(|winner| self.0.get(winner.key)) {
            Some(PolicyState { tls: Ok(tls), .. }) => BackendTls::Asked(tls.clone()),
            Some(_) => BackendTls::Unusable,
            None => BackendTls::NotAsked,
        }
    }
}

/// A policy for one port goes before one for the whole Service, and then the older goes first.
fn candidates<'a>(snapshot: &'a Snapshot, service: &Key) -> Vec<Candidate<'a>> {
    let mut candidates = Vec::new();
    for (key, object) in objects_in(&snapshot.backend_tls_policies, &service.namespace) {
        for target in &object.spec.target_refs {
            let is_service = target.group.is_empty() && target.kind == "Service";
            if is_service && *target.name == *service.name {
                let port = target.section_name.as_deref();
                candidates.push(Candidate { key, object, port });
            }
        }
    }
    candidates.sort_by_key(|policy| (policy.port.is_none(), policy.object.metadata.created()));
    candidates
}

fn port_number(snapshot: &Snapshot, service: &Key, name: &str) -> Option<i32> {
    let ports = snapshot
        .services
        .get(service)?
        .spec
        .as_ref()?
        .ports
        .as_ref()?;
    let port = ports
        .iter()
        .find(|port| port.name.as_deref() == Some(name))?;
    Some(port.port)
}

impl PolicyState {
    fn read(reader: &mut Reader, policy: &Candidate) -> Self {
        let source = policy.key.of(Kind::BackendTLSPolicy);
        let written = &policy.object.spec.validation;
        let roots = references::roots(reader, &source, &written.ca_certificate_refs, "InvalidKind");
        let mut names = Vec::new();
        for name in &written.subject_alt_names {
            if let Some(uri) = &name.uri {
                names.push(SubjectName::Uri(uri.clone()));
            } else if let Some(hostname) = &name.hostname {
                names.push(SubjectName::Dns(hostname.clone()));
            }
        }
        let tls = match written.well_known.as_deref().unwrap_or_default() {
            "" if roots.name.is_none() => Err(references::no_roots(roots.fault.as_ref())),
            "" | "System" => Ok(Tls {
                server_name: Some(written.hostname.clone()),
                verify: true,
                roots: roots.name,
                names,
                identity: None,
            }),
            other => {
                let written = other.into();
                Err(ParentFault::UnknownRoots { written }.into())
            }
        };
        Self {
            tls,
            unresolved: roots.fault,
            ancestors: BTreeMap::new(),
        }
    }
}
