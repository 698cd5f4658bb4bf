//! What a request gets, read from the model as cloudflared and Envoy would serve it.
//!
//! It knows the matches that the random objects use: hosts, paths, fences and the scheme. `real_envoy` checks it against Envoy.

use crate::guards::Guard;
use crate::objects::{ANY_HOST, Protocol};
use crate::snapshot::{LAN_HTTP_PORT, LAN_HTTPS_PORT};
use edgepod::model::chain::Chain;
use edgepod::model::hostname::Host;
use edgepod::model::lineup::lineup;
use edgepod::model::matcher::{PathMatch, TextMatch};
use edgepod::model::route::{Action, Route};
use edgepod::model::upstream::Upstream;
use edgepod::model::{Listener, Model, Origin};
use edgepod::translate::Translation;
use edgepod_lab::{items, text};
use regex::bytes::Regex;
use serde_json::Value;
use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Entrance {
    /// The connector of the tunnel with this `namespace/name`.
    Tunnel(String),
    Lan,
    /// The Service of the Gateway with this `namespace/name`.
    Service(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scheme {
    Http,
    Https,
    /// Bytes that are not HTTP, such as those of `cloudflared access`.
    Stream,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Request {
    pub entrance: Entrance,
    pub scheme: Scheme,
    /// As the client spells it.
    pub host: &'static str,
    /// What the client asks for in a TLS handshake with Envoy, which need not be the host.
    pub server_name: &'static str,
    pub path: &'static str,
}

/// What becomes of a request, whichever token it carries.
#[derive(Clone, Debug, PartialEq)]
pub struct Outcome {
    /// The audience of the token that the request must carry to get the answer.
    pub login: Option<String>,
    /// What else it must pass.
    pub guards: BTreeSet<Guard>,
    pub answer: Answer,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    /// A Service as `namespace/name`, or the URL in a hand-written rule.
    Backend(String),
    Status(u16),
    /// The connection is refused or closed.
    Nothing,
}

impl Outcome {
    fn open(answer: Answer) -> Self {
        Self {
            login: None,
            guards: BTreeSet::new(),
            answer,
        }
    }

    /// The answer to a request with a token for this audience, or with none.
    pub fn with_token(&self, audience: Option<&str>) -> Answer {
        match (&self.login, audience) {
            (Some(_), None) => Answer::Status(401),
            (Some(demanded), Some(shown)) if demanded != shown => Answer::Status(403),
            _ => self.answer.clone(),
        }
    }

    /// The backend that the request reaches with the right token.
    pub fn backend(&self) -> Option<&str> {
        match &self.answer {
            Answer::Backend(backend) => Some(backend),
            _ => None,
        }
    }
}

/// The model, with the listeners of Gateways' Services, which only proxies are given.
pub fn whole_model(translation: &Translation) -> Model {
    let mut model = translation.model.clone();
    for plan in translation.tunnels.values() {
        model.listeners.extend(plan.proxy.listeners.clone());
    }
    model
}

pub fn entrances(model: &Model) -> Vec<Entrance> {
    let mut entrances: Vec<_> = model
        .connectors
        .keys()
        .map(|tunnel| Entrance::Tunnel(tunnel.clone()))
        .collect();
    for listener in model.listeners.values() {
        if listener.origin == Origin::Pod(LAN_HTTP_PORT) {
            entrances.push(Entrance::Lan);
        } else if let Some(gateway) = gateway_of(listener) {
            entrances.push(Entrance::Service(gateway));
        }
    }
    entrances.sort();
    entrances.dedup();
    entrances
}

/// The Gateway whose Service leads to the listener.
fn gateway_of(listener: &Listener) -> Option<String> {
    listener.port?;
    Some(listener.source.key.to_string())
}

pub fn send(model: &Model, request: &Request) -> Outcome {
    let mut outcome = match listener_for(model, request) {
        Some(listener) => send_to_listener(listener, request),
        None => Outcome::open(Answer::Nothing),
    };
    let Some(rule) = connector_rule(model, request) else {
        return outcome;
    };
    let service = text(&rule["service"]);
    if let Some(status) = service.strip_prefix("http_status:") {
        outcome.answer = Answer::Status(status.parse().unwrap());
    } else if loopback_port(service).is_none() && request.scheme != Scheme::Stream {
        outcome.answer = Answer::Backend(service.into());
    }
    let access = &rule["originRequest"]["access"];
    if access["required"] == true {
        outcome.login = Some(text(&access["audTag"][0]).into());
    }
    outcome
}

/// The first of the tunnel's rules that takes the request. cloudflared drops the port, and compares the rest as it is.
fn connector_rule<'a>(model: &'a Model, request: &Request) -> Option<&'a Value> {
    let Entrance::Tunnel(tunnel) = &request.entrance else {
        return None;
    };
    let rules = items(&model.connectors.get(tunnel)?.rules.document()["ingress"]);
    rules.iter().find(|rule| {
        let pattern = rule["hostname"].as_str().unwrap_or(ANY_HOST);
        covers(pattern, without_port(request.host))
    })
}

fn loopback_port(service: &str) -> Option<u16> {
    service.split_once("://127.0.0.1:")?.1.parse().ok()
}

/// The listener of Envoy's at which the request arrives.
pub fn listener_for<'a>(model: &'a Model, request: &Request) -> Option<&'a Listener> {
    let mut listeners = model.listeners.values();
    let origin = match (&request.entrance, request.scheme) {
        (Entrance::Tunnel(_), scheme) => {
            let service = text(&connector_rule(model, request)?["service"]);
            if service.starts_with("http") == (scheme == Scheme::Stream) {
                return None;
            }
            Origin::Loopback(loopback_port(service)?)
        }
        (Entrance::Lan, Scheme::Http) => Origin::Pod(LAN_HTTP_PORT),
        (Entrance::Lan, Scheme::Https) => Origin::Pod(LAN_HTTPS_PORT),
        (Entrance::Lan, Scheme::Stream) => return None,
        (Entrance::Service(gateway), scheme) => {
            let protocol = match scheme {
                Scheme::Http => Protocol::Http,
                Scheme::Https => Protocol::Https,
                Scheme::Stream => Protocol::Tls,
            };
            return listeners.find(|listener| {
                listener.port == Some(protocol.port())
                    && gateway_of(listener).as_ref() == Some(gateway)
            });
        }
    };
    listeners.find(|listener| listener.origin == origin)
}

pub fn send_to_listener(listener: &Listener, request: &Request) -> Outcome {
    let host = canonical_host(request.host);
    let virtual_host = narrowest(virtual_hosts(listener), &host);
    if listener.chains.is_empty() {
        return route(listener, virtual_host, &host, request);
    }

    let Some(chain) = chain_for(listener, request.server_name) else {
        return Outcome::open(Answer::Nothing);
    };
    if chain.stream.is_some() {
        return Outcome::open(chain.upstreams().next().map_or(Answer::Nothing, backend));
    }
    // A connection serves only the hosts of its own chain, and of those that coalesce with it.
    let is_served_here = |other: &Chain| {
        other.server_name == chain.server_name || (other.coalesces() && chain.coalesces())
    };
    let Some(chain_of_host) = chain_for(listener, &host) else {
        return Outcome::open(Answer::Status(404));
    };
    if !is_served_here(chain_of_host) {
        return Outcome::open(Answer::Status(421));
    }
    match virtual_host.and_then(|name| chain_for(listener, name)) {
        Some(other) if is_served_here(other) => route(listener, virtual_host, &host, request),
        _ if wider_chain_exists(listener, chain_of_host) => Outcome::open(Answer::Status(421)),
        _ => Outcome::open(Answer::Status(404)),
    }
}

fn virtual_hosts(listener: &Listener) -> impl Iterator<Item = &str> {
    let routed = listener.routes.iter().map(|route| &route.host);
    let hosts = routed
        .chain(&listener.reserved)
        .chain(listener.logins.keys());
    hosts.map(Host::as_str)
}

fn chain_for<'a>(listener: &'a Listener, name: &str) -> Option<&'a Chain> {
    listener
        .chains
        .iter()
        .filter(|chain| covers(chain.server_name.as_str(), name))
        .max_by_key(|chain| chain.server_name.specificity())
}

fn wider_chain_exists(listener: &Listener, chain: &Chain) -> bool {
    listener.chains.iter().any(|other| {
        other.server_name != chain.server_name && other.server_name.covers(&chain.server_name)
    })
}

/// Envoy picks one virtual host, and tries only its routes.
fn route(
    listener: &Listener,
    virtual_host: Option<&str>,
    host: &str,
    request: &Request,
) -> Outcome {
    let path = canonical_path(request.path);
    let routes = listener.routes.iter();
    let routes: Vec<&Route> = routes
        .filter(|route| Some(route.host.as_str()) == virtual_host)
        .collect();
    let mut logins = listener.logins.iter();
    let host_login = logins.find(|(name, _)| Some(name.as_str()) == virtual_host);
    let steps = lineup(host_login.map(|(_, guard)| guard.as_ref()), &routes);
    let first_match = steps
        .iter()
        .find(|step| matches(&step.route, host, &path, request.scheme));
    let Some(step) = first_match else {
        return Outcome::open(Answer::Status(404));
    };
    let route = &step.route;
    let guard = step.login;
    let answer = match &route.rule.action {
        Action::Forward(_) => route
            .upstreams()
            .next()
            .map_or(Answer::Status(500), backend),
        Action::Redirect(redirect) => Answer::Status(redirect.status),
        Action::Respond(status) => Answer::Status(*status),
    };
    Outcome {
        login: guard.map(|guard| guard.audience.clone()),
        guards: guards_of(route, listener, request),
        answer,
    }
}

/// A client's certificate counts only if the connection's chain checks it.
fn guards_of(route: &Route, listener: &Listener, request: &Request) -> BTreeSet<Guard> {
    let demands = route.rule.demands().iter();
    let mut guards: BTreeSet<Guard> = demands.map(|demand| Guard::of(demand)).collect();
    let tls = chain_for(listener, request.server_name).and_then(|chain| chain.tls.as_ref());
    if !tls.is_some_and(|tls| tls.clients.as_ref().is_some_and(|check| check.required)) {
        guards.remove(&Guard::Certificate);
    }
    guards
}

fn matches(route: &Route, host: &str, path: &str, scheme: Scheme) -> bool {
    if route.plain_only && scheme != Scheme::Http {
        return false;
    }
    if route.one_label && !covers_one_label(route.host.as_str(), host) {
        return false;
    }
    let matcher = &route.rule.matcher;
    if matcher
        .within
        .as_ref()
        .is_some_and(|prefix| !has_prefix(path, prefix))
    {
        return false;
    }
    for (name, value) in &matcher.headers {
        let (":path", TextMatch::Regex(pattern)) = (name.as_str(), value) else {
            unimplemented!("only a fence matches a header");
        };
        if !matches_whole(pattern, path) {
            return false;
        }
    }
    match &matcher.path {
        PathMatch::Exact(exact) => path == exact,
        PathMatch::Segments(prefix) => has_prefix(path, prefix),
        PathMatch::StartsWith(prefix) => path.starts_with(prefix),
        PathMatch::Fallback => true,
        PathMatch::Regex(_) => unimplemented!("no random object has a regular expression"),
    }
}

/// The same few patterns come up in every cluster, so each is compiled once.
fn matches_whole(pattern: &str, text: &str) -> bool {
    thread_local!(static COMPILED: RefCell<HashMap<String, Regex>> = RefCell::default());
    COMPILED.with_borrow_mut(|compiled| {
        let regex = compiled.entry(pattern.into()).or_insert_with(|| {
            edgepod::model::pattern::compile(&format!("^(?:{pattern})$")).unwrap()
        });
        regex.is_match(text.as_bytes())
    })
}

fn backend(upstream: &Upstream) -> Answer {
    Answer::Backend(upstream.target.service.to_string())
}

/// Whether the path begins with these whole segments.
pub fn has_prefix(path: &str, prefix: &str) -> bool {
    let rest = path.strip_prefix(prefix.trim_end_matches('/'));
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// Whether the pattern stands for the host. A wildcard stands for one label or more.
pub fn covers(pattern: &str, host: &str) -> bool {
    match pattern.strip_prefix('*') {
        Some(suffix) => host.ends_with(suffix),
        None => pattern == host,
    }
}

pub fn covers_one_label(pattern: &str, host: &str) -> bool {
    match pattern.strip_prefix('*') {
        Some(suffix) => host
            .strip_suffix(suffix)
            .is_some_and(|label| !label.contains('.')),
        None => pattern == host,
    }
}

/// Of the patterns that cover the host, a name goes before any wildcard, and a longer wildcard before a shorter one.
pub fn narrowest<'a>(patterns: impl Iterator<Item = &'a str>, host: &str) -> Option<&'a str> {
    patterns
        .filter(|pattern| covers(pattern, host))
        .max_by_key(|pattern| (*pattern == host, pattern.len()))
}

fn without_port(host: &str) -> &str {
    host.split_once(':').map_or(host, |(name, _)| name)
}

pub fn canonical_host(spelling: &str) -> String {
    let name = without_port(spelling).trim_end_matches('.');
    name.to_ascii_lowercase()
}

/// Resolves `.` and `..`, also where they are percent-encoded.
fn canonical_path(path: &str) -> String {
    if !path.contains(['.', '%']) {
        return path.into();
    }
    let decoded = path.replace("%2e", ".");
    let mut segments = Vec::new();
    for segment in decoded.split('/').skip(1) {
        match segment {
            "." => {}
            ".." => drop(segments.pop()),
            _ => segments.push(segment),
        }
    }
    format!("/{}", segments.join("/"))
}

impl Request {
    /// A request from a client whose server name is its host.
    pub fn new(
        entrance: &Entrance,
        scheme: Scheme,
        host: &'static str,
        path: &'static str,
    ) -> Self {
        Self {
            entrance: entrance.clone(),
            scheme,
            host,
            server_name: host,
            path,
        }
    }

    pub fn is_public(&self) -> bool {
        matches!(self.entrance, Entrance::Tunnel(_))
    }
}

impl fmt::Display for Request {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:?} {}{}", self.scheme, self.host, self.path)?;
        if self.server_name != self.host {
            write!(formatter, " (server name {})", self.server_name)?;
        }
        match &self.entrance {
            Entrance::Tunnel(tunnel) => write!(formatter, " by tunnel {tunnel}"),
            Entrance::Lan => write!(formatter, " on the LAN"),
            Entrance::Service(gateway) => write!(formatter, " at the Service of {gateway}"),
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match &self.answer {
            Answer::Backend(backend) => write!(formatter, "{backend}")?,
            Answer::Status(status) => write!(formatter, "{status}")?,
            Answer::Nothing => write!(formatter, "no answer")?,
        }
        for guard in &self.guards {
            write!(formatter, " past {guard:?}")?;
        }
        match &self.login {
            Some(audience) => write!(formatter, " behind {audience}"),
            None => Ok(()),
        }
    }
}
