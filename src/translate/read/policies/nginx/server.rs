//! What the Ingresses of one namespace ask of one hostname together. nginx calls that a server.

use super::canary::Attached;
use super::paths::OpenPattern;
use super::settings::Settings;
use super::snippet::Snippet;
use crate::model::fault::ForeignFault;
use crate::model::hostname::Host;
use crate::model::policy::Demand;
use crate::model::{Key, Kind};
use crate::translate::read::ingress::patterns::looks_like_pattern;
use crate::translate::read::ingress::written::WrittenPath;
use crate::translate::read::reader::Reader;
use itertools::Itertools;
use std::rc::Rc;
use std::sync::Arc;

pub struct Server<'a> {
    pub host: Host,
    /// The Ingresses that are no canaries, from the oldest on.
    pub members: Vec<Member<'a>>,
    pub canaries: Vec<Attached<'a>>,
    /// What every rule must demand.
    pub demands: Vec<Arc<Demand>>,
    pub has_patterns: bool,
    pub open_patterns: Vec<OpenPattern<'a>>,
    /// Its namespace's annotations would make too much, so it has one closed rule for each Ingress.
    pub is_over_limit: bool,
    /// More hostnames for the same rules.
    pub aliases: Vec<Host>,
    /// The hostname that redirects to this one, and the Ingress that asks for it.
    pub twin: Option<(Host, Key)>,
    /// The members that have a `server-snippet`, each a different one.
    with_snippet: Vec<Rc<Settings<'a>>>,
}

pub struct Member<'a> {
    pub key: &'a Key,
    pub settings: Rc<Settings<'a>>,
    pub paths: Vec<WrittenPath<'a>>,
}

impl<'a> Server<'a> {
    pub fn new(reader: &mut Reader, host: Host, members: Vec<Member<'a>>) -> Self {
        let has_patterns = members.iter().any(|member| {
            let mut paths = member.paths.iter();
            paths.any(|path| member.settings.makes_pattern(path))
        });
        let settings = members.iter().map(|member| &member.settings);
        let with_snippet = settings
            .filter(|settings| settings.server_snippet.is_some())
            .unique_by(|settings| settings.written.text("server-snippet"));
        let open = members
            .iter()
            .filter(|member| has_patterns && !member.settings.has_guard());
        let open_paths = open.flat_map(|member| &member.paths).map(|path| path.text);
        let open_patterns = open_paths.filter(|path| looks_like_pattern(path));
        Self {
            open_patterns: open_patterns.map(OpenPattern::new).collect(),
            is_over_limit: false,
            demands: demands(reader, &host, &members),
            with_snippet: with_snippet.cloned().collect(),
            host,
            members,
            canaries: Vec::new(),
            has_patterns,
            aliases: Vec::new(),
            twin: None,
        }
    }

    pub fn snippets(&self) -> impl Iterator<Item = &Snippet> {
        let settings = self.with_snippet.iter();
        settings.flat_map(|settings| &settings.server_snippet)
    }

    /// About how many bytes its annotations add to its rules. Each rule gets a copy, at each alias,
    /// and is held against each open pattern.
    pub fn weight(&self) -> usize {
        /// What a rule takes before any annotation, which counts for its copies.
        const RULE_BYTES: usize = 512;

        let of_snippets = self.with_snippet.iter();
        let of_snippets: usize = of_snippets.map(|settings| settings.written.bytes()).sum();
        let of_server = of_snippets + self.open_patterns.len();
        let mut weight: usize = 0;
        for member in &self.members {
            let rules = member.paths.len() + member.settings.locations();
            let annotated = member.settings.written.bytes() + of_server;
            let with_aliases = annotated + (annotated + RULE_BYTES) * self.aliases.len();
            weight = weight.saturating_add(rules.saturating_mul(with_aliases));
        }
        weight
    }

    /// Takes the aliases and the twin that its members ask for. `take` gets a hostname for an
    /// Ingress, or else says which one has it.
    pub fn take_hostnames(
        &mut self,
        reader: &mut Reader,
        mut take: impl FnMut(&Host, &'a Key) -> Result<(), &'a Key>,
    ) {
        for member in &self.members {
            let settings = &member.settings;
            let mut is_taken = |annotation, host: &Host| {
                let Err(other) = take(host, member.key) else {
                    return true;
                };
                // An Ingress may list a hostname twice, and may have several for one alias.
                if other != member.key {
                    let host = host.clone();
                    let other = other.clone();
                    let fault = ForeignFault::HostnameInUse { host, other }.into();
                    settings.written.complain(reader, annotation, fault);
                }
                false
            };
            for alias in &settings.aliases {
                if !self.aliases.contains(alias) && is_taken("server-alias", alias) {
                    self.aliases.push(alias.clone());
                }
            }
            if !settings.redirects_www || self.twin.is_some() {
                continue;
            }
            let annotation = "from-to-www-redirect";
            match twin(&self.host) {
                Some(twin) if is_taken(annotation, &twin) => {
                    self.twin = Some((twin, member.key.clone()));
                }
                Some(_) => {}
                None => {
                    let why = "a wildcard has no twin with www; name the hostname";
                    let fault = ForeignFault::Unsupported { why }.into();
                    settings.written.complain(reader, annotation, fault);
                }
            }
        }
    }
}

fn twin(host: &Host) -> Option<Host> {
    if host.wildcard_suffix().is_some() {
        return None;
    }
    match host.as_str().strip_prefix("www.") {
        Some(bare) => Host::parse(Some(bare)).ok(),
        None => Host::parse(Some(&format!("www.{host}"))).ok(),
    }
}

fn demands(reader: &mut Reader, host: &Host, members: &[Member]) -> Vec<Arc<Demand>> {
    let mut is_closed = false;
    let mut culprit = None;
    let mut first_with_clients = None;
    for member in members {
        let written = &member.settings.written;
        is_closed |= written.closed.host;
        if written.closed.host_by_fault {
            culprit.get_or_insert(member.key);
        }
        let Some(clients) = &member.settings.clients else {
            continue;
        };
        let (other, first) = *first_with_clients.get_or_insert((member.key, clients));
        if first.secret != clients.secret {
            let host = host.clone();
            let other = other.clone();
            let fault = ForeignFault::SecondCa { host, other }.into();
            written.complain(reader, "auth-tls-secret", fault);
            is_closed = true;
            culprit.get_or_insert(member.key);
        }
    }

    if let Some(culprit) = culprit {
        for member in members.iter().filter(|member| member.key != culprit) {
            let host = host.clone();
            let other = culprit.clone();
            let source = member.key.of(Kind::Ingress);
            reader.fault(&source, ForeignFault::HostClosed { host, other });
        }
    }
    if is_closed {
        return vec![Demand::unmet()];
    }
    Vec::from_iter(first_with_clients.map(|(_, clients)| clients.demand.clone()))
}
