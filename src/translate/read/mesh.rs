//! Backends in a Consul mesh, which are dialled at their sidecars, with edgepod's identity.
//!
//! `Backends` leads a marked Service to its sidecars' port, and refuses every other way to it. The
//! TLS is added here, after all that has a say in how a backend is dialled, so that nothing can take
//! it off again.

use super::mesh_mark::Mark;
use super::offer::{Content, Offer};
use super::policies::endpoint;
use super::reader::Reader;
use super::references;
use crate::api::names::INSTALL;
use crate::model::chain::{Certificates, Chain};
use crate::model::fault::MeshFault;
use crate::model::membership::{self, Leaf, Membership};
use crate::model::policy::{Demand, Endpoint};
use crate::model::upstream::{SubjectName, Tls, Upstream};
use crate::model::{Fault, Key, Kind, Secret, Source};
use crate::translate::certificates::Reference;
use crate::translate::settings::{Mesh, Settings};
use crate::translate::snapshot::Snapshot;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

// The model holds the mesh's certificates under these names, which no Secret can have.
const IDENTITY: &str = "consul leaf";
const ROOTS: &str = "consul roots";
const API_ROOTS: &str = "consul API";
/// A sidecar judges a connection only as it opens. So those to a service that has come to be denied
/// are not kept.
const IDLE_WHILE_DENIED: Duration = Duration::from_secs(1);

#[derive(Clone, PartialEq)]
pub struct MeshPlan {
    pub api: Result<Api, Fault>,
    pub stored: Membership,
    /// The Consul services that something leads to.
    pub in_use: BTreeSet<String>,
    /// Why the EdgePod's condition MeshReady is false.
    pub fault: Option<Fault>,
}

/// How to call Consul.
#[derive(Clone, PartialEq, Hash)]
pub struct Api {
    pub endpoint: Endpoint,
    pub token: Option<Secret>,
}

/// The membership that the leader has stored. One that cannot be read is made again.
fn stored(snapshot: &Snapshot, settings: &Settings) -> Option<Membership> {
    let secret = snapshot.secrets.get(&settings.own(membership::SECRET))?;
    let entry = secret.data.as_ref()?.get(membership::ENTRY)?;
    serde_json::from_slice(&entry.0).ok()
}

pub(super) fn read(reader: &mut Reader) -> Option<MeshPlan> {
    let mesh = reader.settings.mesh.as_ref()?;
    let install = reader.settings.own(INSTALL).of(Kind::EdgePod);
    let stored = stored(reader.snapshot, reader.settings).unwrap_or_default();
    let marked = reader.backends.in_mesh().clone();
    if let Some(leaf) = &stored.leaf {
        add_certificates(reader, leaf, &stored.roots);
    }

    let dialler = Dialler {
        settings: reader.settings,
        mesh,
        stored: &stored,
        marked: &marked,
    };
    for offer in &mut reader.offers {
        for fault in dialler.secure(offer) {
            reader.faults.raise(&offer.by.source, fault);
        }
    }

    let api = api(reader, mesh, &install);
    let fault = match (&stored.fault, &stored.leaf) {
        (Some((reason, message)), _) => Some(Fault::stored(reason, message)),
        (None, None) => Some(MeshFault::Joining.into()),
        (None, Some(_)) => None,
    };
    if let Some(fault) = &fault {
        reader.faults.raise_unless_pending(&install, fault.clone());
    }
    Some(MeshPlan {
        api,
        stored,
        in_use: marked.values().map(|mark| mark.name.into()).collect(),
        fault,
    })
}

fn add_certificates(reader: &mut Reader, leaf: &Leaf, roots: &str) {
    let identity = Certificates {
        pem: leaf.chain.clone(),
        key: Some(leaf.key.clone()),
    };
    let roots = Certificates {
        pem: roots.into(),
        key: None,
    };
    let certificates = &mut reader.needs.certificates;
    certificates.insert(IDENTITY.into(), Arc::new(identity));
    certificates.insert(ROOTS.into(), Arc::new(roots));
}

/// Consul's address is resolved as a backend's is, so a Service's name works with no cluster DNS.
fn api(reader: &mut Reader, mesh: &Mesh, install: &Source) -> Result<Api, Fault> {
    let mut endpoint = endpoint::resolve(reader, &install.key.namespace, &mesh.address)?.endpoint;
    let Some(secret) = &mesh.secret else {
        return Ok(Api {
            endpoint,
            token: None,
        });
    };
    let reference = Reference::SecretEntries(reader.settings.own(secret));
    let entries = references::entries(reader, install, &reference)?;
    if let Some(roots) = entries.get("ca.crt")
        && let Some(tls) = &mut endpoint.upstream.transport.tls
    {
        let pem = roots.expose().into();
        let roots = Arc::new(Certificates { pem, key: None });
        reader.needs.certificates.insert(API_ROOTS.into(), roots);
        tls.roots = Some(API_ROOTS.into());
    }
    let token = entries.get("token");
    let token = token.and_then(|token| Secret::tidy(token.expose()));
    Ok(Api { endpoint, token })
}

struct Dialler<'a> {
    settings: &'a Settings,
    mesh: &'a Mesh,
    stored: &'a Membership,
    /// The marked Services that are in use.
    marked: &'a BTreeMap<Key, Mark<'a>>,
}

impl Dialler<'_> {
    /// Gives the offer's backends in the mesh their TLS, and closes what cannot have it.
    fn secure(&self, offer: &mut Offer) -> Vec<MeshFault> {
        // A ReferenceGrant does not lend a place in the admin's list. And a tunnel's proxies, which
        // are sent the key, run in the tunnel's namespace.
        let mut namespaces = vec![&offer.by.source.key.namespace];
        if !self.settings.trusts(&offer.section.tunnel) {
            namespaces.push(&offer.section.tunnel.namespace);
        }
        let mut faults = Vec::new();
        let mut secure_all = |upstreams: Vec<&mut Upstream>, is_stream: bool| {
            let mut is_refused = false;
            for upstream in upstreams {
                let Some(&mark) = self.marked.get(&upstream.target.service) else {
                    continue;
                };
                if let Err(fault) = self.add_tls(upstream, mark, &namespaces) {
                    is_refused = true;
                    faults.push(fault);
                }
                upstream.transport.raw |= is_stream;
                if self.stored.denied.contains(mark.name) {
                    upstream.transport.idle_timeout = Some(IDLE_WHILE_DENIED);
                    faults.push(MeshFault::IntentionDenies {
                        source_name: self.mesh.service.clone(),
                        name: mark.name.into(),
                    });
                }
            }
            is_refused
        };
        match &mut offer.content {
            Content::Stream(chain) => {
                if secure_all(chain.upstreams_mut(), true) {
                    *chain = Chain::closed(chain.server_name.clone());
                }
            }
            Content::Http(http) => {
                // A rule is shared between entrances until it is changed.
                let rules = http.rules.iter_mut();
                for rule in rules.filter(|rule| rule.upstreams().any(|one| self.has(one))) {
                    let rule = Arc::make_mut(rule);
                    if secure_all(rule.upstreams_mut(), false) {
                        rule.add_demand(&Demand::unmet());
                    }
                }
            }
            Content::HandWritten(_) | Content::Withheld => {}
        }
        faults
    }

    fn has(&self, upstream: &Upstream) -> bool {
        self.marked.contains_key(&upstream.target.service)
    }

    fn add_tls(
        &self,
        upstream: &mut Upstream,
        mark: Mark,
        namespaces: &[&Arc<str>],
    ) -> Result<(), MeshFault> {
        let name = mark.name;
        for namespace in namespaces {
            self.mesh.permit(namespace, name)?;
        }
        let service = upstream.target.service.clone();
        if upstream.transport.tls.is_some() {
            return Err(MeshFault::TlsInsideMesh { service });
        }
        let Some(leaf) = &self.stored.leaf else {
            return Err(MeshFault::NoCertificate { service });
        };
        upstream.target = mark.sidecars_of(&upstream.target);
        upstream.transport.tls = Some(Tls {
            // With none, each of the visitors' hosts would have connections of its own.
            server_name: Some(name.into()),
            verify: true,
            roots: Some(ROOTS.into()),
            names: vec![SubjectName::Uri(leaf.spiffe_id_of(name))],
            identity: Some(IDENTITY.into()),
        });
        Ok(())
    }
}
