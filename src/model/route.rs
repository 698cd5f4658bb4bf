//! An HTTP route: its rule, what that does, and its place among the others.

use super::hostname::Host;
use super::matcher::{Matcher, PathMatch, PrefixRank, TextMatch};
use super::path_set::PathSet;
use super::policy::{Demand, Policy};
use super::source::Source;
use super::upstream::Upstream;
use serde::{Deserialize, Serialize};
use std::cmp::{Ordering, Reverse};
use std::sync::Arc;
use std::time::Duration;

/// A rule at work under one virtual host.
#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub struct Route {
    pub host: Host,
    /// The specificity of the host that the rule was written for, which is wider than `host` if inherited.
    pub specificity: u32,
    /// The wildcard stands for exactly one label, as in an Ingress.
    pub one_label: bool,
    /// It is only for visitors who came by plain HTTP.
    #[serde(default)]
    pub plain_only: bool,
    /// It is a sharer's, and so loses a tie with the owner's.
    #[serde(default)]
    pub is_shared: bool,
    /// It is a sharer's or a wildcard's, so its guard puts no fence before another namespace's route.
    #[serde(default)]
    pub is_guests: bool,
    /// The login that a request must pass. A host's login is repeated here for proxies of releases
    /// that know no other.
    #[serde(default)]
    pub guard: Option<Arc<Guard>>,
    /// Its rule refuses, for Access or because it is not served this way.
    #[serde(default)]
    pub is_closed: bool,
    /// It refuses these paths, which need a login that no one can have here and now.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub closed_paths: Option<ClosedPaths>,
    pub rule: Arc<Rule>,
}

/// The Cloudflare Access application whose token a request must carry.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Guard {
    pub team_domain: String,
    pub audience: String,
    /// A JWKS.
    pub keys: String,
    /// Where the token is demanded. A proxy of an earlier release demands it everywhere.
    #[serde(default, skip_serializing_if = "PathSet::is_everything")]
    pub paths: PathSet,
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub struct ClosedPaths {
    pub paths: Arc<PathSet>,
    pub status: u16,
}

// With this, two `Arc`s of one rule are equal without a look inside.
impl Eq for Rule {}

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub struct Rule {
    pub source: Source,
    /// When the source was made, in seconds. Between equal matches the older wins.
    pub created: i64,
    /// The place within the source.
    pub position: usize,
    pub matcher: Matcher,
    pub edits: HeaderEdits,
    #[serde(default)]
    pub cors: Option<Arc<Cors>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub policy: Option<Arc<Policy>>,
    pub action: Action,
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub struct Cors {
    pub origins: Vec<TextMatch>,
    pub credentials: bool,
    pub methods: Vec<String>,
    pub headers: Vec<String>,
    pub exposed: Vec<String>,
    pub max_age: i32,
}

#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
pub struct HeaderEdits {
    pub request: Vec<HeaderEdit>,
    pub response: Vec<HeaderEdit>,
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub enum HeaderEdit {
    Set(String, String),
    Add(String, String),
    Remove(String),
}

impl HeaderEdit {
    pub fn name(&self) -> &str {
        let (Self::Set(name, _) | Self::Add(name, _) | Self::Remove(name)) = self;
        name
    }
}

/// These tell of the visitor, so Envoy removes them, or writes them afresh, before a rule's edits.
pub const VISITOR_HEADERS: [&str; 7] = [
    "x-forwarded-for",
    "x-real-ip",
    "x-forwarded-host",
    "cf-connecting-ip",
    "forwarded",
    "x-forwarded-port",
    "x-envoy-external-address",
];

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub enum Action {
    Forward(Forward),
    Redirect(Redirect),
    Respond(u16),
}

#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Forward {
    pub destinations: Vec<Destination>,
    pub host: Option<String>,
    pub path: Option<PathEdit>,
    pub timeout: Option<Duration>,
    pub attempt_timeout: Option<Duration>,
    pub retry: Option<Retry>,
    /// Each gets a copy of the requests whose lot is below its number: see [`Matcher::lots`].
    pub mirrors: Vec<(Upstream, u32)>,
}

impl Forward {
    /// Sends every request to one backend, unchanged.
    pub fn to(upstream: Upstream) -> Self {
        let destination = Destination {
            upstream: Some(upstream),
            weight: 1,
            edits: HeaderEdits::default(),
        };
        Self {
            destinations: vec![destination],
            ..Self::default()
        }
    }
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub struct Retry {
    pub attempts: u32,
    pub codes: Vec<u32>,
    pub backoff: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub struct Destination {
    /// With none, this share of the requests is answered with 500.
    pub upstream: Option<Upstream>,
    pub weight: u32,
    pub edits: HeaderEdits,
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub struct Redirect {
    pub status: u16,
    pub scheme: Option<String>,
    pub host: Option<String>,
    pub port: Option<u16>,
    pub path: Option<PathEdit>,
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub enum PathEdit {
    Whole(String),
    /// Replaces what [`PathMatch::Segments`] matched.
    Prefix(String),
}

impl Rule {
    /// The first rule of its source, with no edits and no policy.
    pub fn new(source: Source, created: i64, matcher: Matcher, action: Action) -> Self {
        Self {
            source,
            created,
            position: 0,
            matcher,
            edits: HeaderEdits::default(),
            cors: None,
            policy: None,
            action,
        }
    }

    /// The rule with a guard that no request can pass, so that no wider rule gets its requests.
    pub fn closed(mut self) -> Self {
        self.add_demand(&Demand::unmet());
        self
    }

    /// The regular expressions of its match and its policy.
    pub fn patterns(&self) -> impl Iterator<Item = &str> {
        let of_policy = self.policy.iter().flat_map(|policy| policy.patterns());
        self.matcher.patterns().chain(of_policy)
    }

    /// Its policy, which is made if it has none.
    pub fn policy_mut(&mut self) -> &mut Policy {
        Arc::make_mut(self.policy.get_or_insert_default())
    }

    /// What a request must pass before the rule acts on it.
    pub fn demands(&self) -> &[Arc<Demand>] {
        self.policy.as_ref().map_or(&[], |policy| &policy.demands)
    }

    /// A demand that it has already is not made twice.
    pub fn add_demand(&mut self, demand: &Arc<Demand>) {
        if !self.demands().contains(demand) {
            self.policy_mut().demands.push(demand.clone());
        }
    }

    /// Whether it keeps requests from its backend, by a demand or by answering in its place.
    pub fn is_guarded(&self) -> bool {
        let policy = self.policy.as_ref();
        policy.is_some_and(|policy| !policy.demands.is_empty() || policy.answer.is_some())
    }

    fn forward(&self) -> Option<&Forward> {
        match &self.action {
            Action::Forward(forward) => Some(forward),
            Action::Redirect(_) | Action::Respond(_) => None,
        }
    }

    /// The backends that answer its requests.
    pub fn destinations(&self) -> impl Iterator<Item = &Upstream> {
        let forward = self.forward().into_iter();
        let destinations = forward.flat_map(|forward| &forward.destinations);
        destinations.filter_map(|destination| destination.upstream.as_ref())
    }

    /// Every backend that its requests may reach, mirrors and its policy's included.
    pub fn upstreams(&self) -> impl Iterator<Item = &Upstream> {
        let destinations = self.destinations();
        let mirrors = self
            .forward()
            .into_iter()
            .flat_map(|forward| &forward.mirrors);
        let mirrors = mirrors.map(|(upstream, _)| upstream);
        let of_policy = self.policy.iter().flat_map(|policy| policy.upstreams());
        destinations.chain(mirrors).chain(of_policy)
    }

    /// The same backends, to be changed.
    pub fn upstreams_mut(&mut self) -> Vec<&mut Upstream> {
        let mut upstreams = Vec::new();
        if let Action::Forward(forward) = &mut self.action {
            for destination in &mut forward.destinations {
                upstreams.extend(&mut destination.upstream);
            }
            upstreams.extend(forward.mirrors.iter_mut().map(|(upstream, _)| upstream));
        }
        if let Some(policy) = self.policy.as_mut().map(Arc::make_mut) {
            for demand in &mut policy.demands {
                upstreams.extend(Arc::make_mut(demand).upstreams_mut());
            }
            upstreams.extend(
                policy
                    .error_pages
                    .iter_mut()
                    .map(|pages| &mut pages.upstream),
            );
        }
        upstreams
    }

    /// Its backend, if it calls on no other and leaves the choice of an endpoint to the cluster.
    pub fn sole_upstream(&self) -> Option<&Upstream> {
        let Action::Forward(forward) = &self.action else {
            return None;
        };
        // In a shared cluster, a session could name the endpoint of any backend.
        if let Some(policy) = &self.policy
            && (policy.affinity.is_some() || policy.upstreams().next().is_some())
        {
            return None;
        }
        let [destination] = &forward.destinations[..] else {
            return None;
        };
        if destination.edits != HeaderEdits::default() || !forward.mirrors.is_empty() {
            return None;
        }
        destination.upstream.as_ref()
    }

    /// The rule, made to answer with a status. It keeps its match, so that no wider rule gets its
    /// requests, and goes before an equal rule of its source.
    pub fn refusing(&self, status: u16) -> Arc<Self> {
        Arc::new(Self {
            action: Action::Respond(status),
            position: 0,
            cors: None,
            policy: None,
            edits: HeaderEdits::default(),
            ..self.clone()
        })
    }
}

/// Orders the routes of one host. The lowest is tried first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank<'a> {
    narrowness: Reverse<Narrowness>,
    is_shared: bool,
    created: i64,
    source: &'a Source,
    position: usize,
    only_host: Reverse<Option<u32>>,
    within: Reverse<Option<usize>>,
}

/// How few requests a route takes. The earlier field weighs more.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Narrowness {
    plain_only: bool,
    /// A default backend comes after even the rules that its host inherits.
    names_a_path: bool,
    hostname: u32,
    grpc: Option<(usize, usize)>,
    path: PathNarrowness,
    names_a_method: bool,
    headers: usize,
    query_parameters: usize,
}

/// The number is the length of the path as written.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum PathNarrowness {
    Any,
    Prefix(PrefixRank),
    Regex(usize),
    Exact(usize),
}

impl Route {
    /// The owner's rule at the host that it was written for, with no login and nothing closed.
    pub fn new(host: Host, rule: Arc<Rule>) -> Self {
        Self {
            specificity: host.specificity(),
            host,
            one_label: false,
            plain_only: false,
            is_shared: false,
            is_guests: false,
            guard: None,
            is_closed: false,
            closed_paths: None,
            rule,
        }
    }

    /// Gateway API's precedence, which also satisfies Ingress. The route that sorts first is tried
    /// first.
    pub fn precedence(&self, other: &Self) -> Ordering {
        self.rank().cmp(&other.rank())
    }

    fn rank(&self) -> Rank<'_> {
        let matcher = &self.rule.matcher;
        let path = match &matcher.path {
            // A gRPC match is ranked by its service and method.
            _ if matcher.grpc.is_some() => PathNarrowness::Any,
            PathMatch::Exact(path) => PathNarrowness::Exact(path.len()),
            PathMatch::Regex(pattern) => match matcher.ranks_as {
                Some(rank) => PathNarrowness::Prefix(rank),
                None => PathNarrowness::Regex(pattern.len()),
            },
            PathMatch::Segments(prefix) | PathMatch::StartsWith(prefix) => {
                PathNarrowness::Prefix(matcher.ranks_as.unwrap_or(PrefixRank::of_text(prefix)))
            }
            PathMatch::Fallback => PathNarrowness::Any,
        };
        Rank {
            narrowness: Reverse(Narrowness {
                plain_only: self.plain_only,
                names_a_path: matcher.path != PathMatch::Fallback,
                hostname: self.specificity,
                grpc: matcher.grpc,
                path,
                names_a_method: matcher.method.is_some(),
                headers: matcher.headers.len(),
                query_parameters: matcher.query.len(),
            }),
            is_shared: self.is_shared,
            created: self.rule.created,
            source: &self.rule.source,
            position: self.rule.position,
            only_host: Reverse(matcher.only_host.as_ref().map(Host::specificity)),
            within: Reverse(matcher.within.as_ref().map(String::len)),
        }
    }

    pub fn upstreams(&self) -> impl Iterator<Item = &Upstream> {
        self.rule.upstreams()
    }
}
