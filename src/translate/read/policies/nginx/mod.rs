//! Reads ingress-nginx's annotations, under both of its prefixes.
//!
//! ```text
//! annotations ─▶ Written ─▶ Settings ─┬─▶ Server ─▶ Rules
//!                   │     (an Ingress)│  (a namespace's hostname)
//!                   └─▶ Canary ───────┘
//! ```
//!
//! Some annotations reach past their own Ingress: a `server-snippet`, a client certificate, an
//! alias, a canary. So all are surveyed before any rule is made. None reaches past its namespace.
//!
//! To honour another annotation, say so in `table.rs`, read it with [`Written::read`] in the file of
//! its subject, and run `make golden`.

mod addresses;
mod backend;
mod canary;
mod effects;
mod forward;
mod guards;
mod joining;
pub mod names;
mod paths;
mod rules;
mod server;
mod settings;
pub mod snippet;
pub mod table;
mod traffic;
mod values;
pub mod variables;
mod written;

use crate::model::fault::ForeignFault;
use crate::model::hostname::Host;
use crate::model::matcher::{Matcher, PathMatch};
use crate::model::route::Rule;
use crate::model::{Key, Kind};
use crate::translate::read::ingress::class;
use crate::translate::read::ingress::rule_maker::RuleMaker;
use crate::translate::read::ingress::written::{WrittenPath, read_hosts};
use crate::translate::read::reader::Reader;
use crate::translate::snapshot::{Metadata, Snapshot};
use canary::Canary;
use k8s_openapi::api::networking::v1::Ingress;
use kube::api::ObjectMeta;
use rules::Rules;
use server::{Member, Server};
use settings::Settings;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;
use written::Written;

const MAX_MIB_PER_NAMESPACE: usize = 16;

/// A namespace and a hostname.
type ServerKey = (Arc<str>, Host);

/// What the annotations of all our Ingresses ask for. It leaves out the namespaces that have none.
#[derive(Default)]
pub(in crate::translate::read) struct Survey<'a> {
    settings: BTreeMap<&'a Key, Rc<Settings<'a>>>,
    canaries: BTreeSet<&'a Key>,
    servers: BTreeMap<ServerKey, Server<'a>>,
    /// The hostname that each alias stands for.
    originals: BTreeMap<ServerKey, Host>,
}

impl<'a> Survey<'a> {
    pub fn read(reader: &mut Reader<'a>) -> Self {
        let mut survey = Self::default();
        let mut members: BTreeMap<ServerKey, Vec<Member>> = BTreeMap::new();
        let mut canaries = Vec::new();
        for (key, ingress) in concerned(reader.snapshot) {
            let hosts = ingress.spec.iter().flat_map(|spec| read_hosts(spec).paths);
            let mut written = Written::collect(reader, key.of(Kind::Ingress), &ingress.metadata);
            if Canary::is_meant(reader, &mut written) {
                survey.canaries.insert(key);
                canaries.push((Rc::new(Canary::read(reader, written)), hosts));
                continue;
            }
            let settings = Rc::new(Settings::read(reader, written, ingress));
            for (host, paths) in hosts {
                let settings = settings.clone();
                let members = members.entry((key.namespace.clone(), host)).or_default();
                members.push(Member {
                    key,
                    settings,
                    paths,
                });
            }
            survey.settings.insert(key, settings);
        }

        for (key, members) in members {
            let server = Server::new(reader, key.1.clone(), members);
            survey.servers.insert(key, server);
        }
        survey.take_hostnames(reader);
        survey.limit_weight(reader);
        for (canary, hosts) in canaries {
            for (host, paths) in hosts {
                survey.attach(reader, &canary, &host, paths);
            }
        }
        survey
    }

    /// A hostname that an Ingress of the namespace has in its rules is no one's alias.
    fn take_hostnames(&mut self, reader: &mut Reader) {
        let servers = self.servers.iter();
        let mut users: BTreeMap<ServerKey, &Key> = servers
            .filter_map(|(key, server)| Some((key.clone(), server.members.first()?.key)))
            .collect();
        for ((namespace, original), server) in &mut self.servers {
            server.take_hostnames(reader, |host, ingress| {
                let key = (ingress.namespace.clone(), host.clone());
                if let Some(other) = users.get(&key) {
                    return Err(*other);
                }
                users.insert(key, ingress);
                Ok(())
            });
            for alias in &server.aliases {
                let key = (namespace.clone(), alias.clone());
                self.originals.insert(key, original.clone());
            }
        }
    }

    /// The limit on routes counts rules once they are made, and this one keeps a few annotations
    /// from filling the memory before that. The heaviest hostnames give way.
    fn limit_weight(&mut self, reader: &mut Reader) {
        let mut servers = Vec::from_iter(&mut self.servers);
        servers.sort_by_cached_key(|(_, server)| server.weight());
        let mut totals: BTreeMap<&str, usize> = BTreeMap::new();
        for ((namespace, host), server) in servers {
            let total = totals.entry(namespace).or_default();
            *total = total.saturating_add(server.weight());
            if *total <= MAX_MIB_PER_NAMESPACE << 20 {
                continue;
            }
            server.is_over_limit = true;
            for member in &server.members {
                let fault = ForeignFault::OverLimit {
                    host: host.clone(),
                    mib: MAX_MIB_PER_NAMESPACE,
                };
                reader.fault(&member.settings.written.source, fault);
            }
        }
    }

    fn attach(
        &mut self,
        reader: &mut Reader,
        canary: &Rc<Canary<'a>>,
        host: &Host,
        paths: Vec<WrittenPath<'a>>,
    ) {
        let source = &canary.written.source;
        let key = (source.key.namespace.clone(), host.clone());
        if !self.servers.contains_key(&key) {
            reader.needs.keep_dormant(host.clone(), source);
        }
        for path in paths {
            let server = self.servers.get_mut(&key);
            if let Err(fault) = joining::attach(reader, canary, host, path, server) {
                reader.fault(source, fault);
            }
        }
    }

    /// The hostname for which one of the Ingress's is an alias.
    pub fn original_of(&self, ingress: &Key, alias: &Host) -> Option<Host> {
        let key = (ingress.namespace.clone(), alias.clone());
        self.originals.get(&key).cloned()
    }

    pub fn is_canary(&self, ingress: &Key) -> bool {
        self.canaries.contains(ingress)
    }

    fn server(&self, ingress: &Key, host: &Host) -> Option<&Server<'a>> {
        self.servers.get(&(ingress.namespace.clone(), host.clone()))
    }

    /// The rules of an Ingress at one of its hostnames, and at those that stand for that one. There
    /// are none if no annotation concerns it.
    pub fn rules(
        &self,
        reader: &mut Reader,
        maker: &RuleMaker,
        host: &Host,
        paths: &[WrittenPath],
    ) -> Option<Vec<(Host, Vec<Rule>)>> {
        let ingress = &maker.ingress.source.key;
        let settings = self.settings.get(ingress)?;
        let server = self.server(ingress, host)?;
        if server.is_over_limit {
            let everything = Matcher::for_path(PathMatch::segments("/"));
            return Some(vec![(host.clone(), vec![maker.closed(everything)])]);
        }
        let rules = Rules::new(reader, self, maker, server, settings);

        let all = rules.all(reader, paths);
        let hosts = server.aliases.iter().chain([host]);
        let mut by_host: Vec<_> = hosts.map(|host| (host.clone(), all.clone())).collect();
        if let Some((twin, asker)) = &server.twin
            && asker == ingress
        {
            by_host.push((twin.clone(), vec![rules.twin()]));
        }
        Some(by_host)
    }
}

pub fn is_annotated(metadata: &ObjectMeta) -> bool {
    short_names(metadata).next().is_some()
}

/// Whether the Ingress may get hostnames that its rules do not name.
pub fn adds_hostnames(metadata: &ObjectMeta) -> bool {
    short_names(metadata).any(|name| matches!(name, "server-alias" | "from-to-www-redirect"))
}

fn short_names(metadata: &ObjectMeta) -> impl Iterator<Item = &str> {
    let annotations = metadata.annotations.iter().flatten();
    annotations.filter_map(|(name, _)| Some(names::split(name)?.1))
}

/// Our Ingresses in the namespaces where one of them has an annotation, from the oldest on.
fn concerned(snapshot: &Snapshot) -> Vec<(&Key, &Ingress)> {
    let is_ours =
        |ingress: &Ingress| class::class_of(snapshot, ingress).is_some_and(class::is_ours);
    let mut namespaces = BTreeSet::new();
    for (key, ingress) in snapshot.ingresses.iter() {
        if is_annotated(&ingress.metadata) && is_ours(ingress) {
            namespaces.insert(&key.namespace);
        }
    }
    let mut ingresses = Vec::new();
    for (key, ingress) in snapshot.ingresses.iter() {
        if namespaces.contains(&key.namespace) && is_ours(ingress) {
            ingresses.push((key, &**ingress));
        }
    }
    ingresses.sort_by_key(|(_, ingress)| ingress.metadata.created());
    ingresses
}
