//! What is served, by which entrances, and to whom. It is read from what Envoy and cloudflared are given.

use super::admitted::{HAS_CERTIFICATE, admits_strangers, admitted_by, allowed_by};
use crate::check::rules::{ACCESS_LOGIN, describe, describe_match, is_listed};
use crate::controller::View;
use crate::model::chain::Chain;
use crate::model::hostname::Host;
use crate::model::lineup::{Step, lineup};
use crate::model::matcher::{Matcher, PathMatch};
use crate::model::route::{Action, Rule};
use crate::model::rule_list::ListedRule;
use crate::model::upstream::Upstream;
use crate::model::{Fault, Key, Kind, Listener, Model, Origin, Source};
use crate::translate::own::ledger::Ledger;
use crate::translate::serve::tunnel::RulesPlan;
use crate::translate::{Settings, Translation};
use itertools::Itertools;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

const TUNNEL: &str = "tunnel";
const NO_GUARD: &str = "none";
const UNKNOWN: &str = "unknown";

/// One path of a hostname, or one stream.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Exposure {
    pub hostname: String,
    /// The path, and whatever else a request must match.
    pub path: String,
    pub guard: String,
    pub may_pass: String,
    /// The namespace that has the hostname.
    pub owner: Option<String>,
    pub object: String,
    pub backends: Vec<String>,
    pub entrances: BTreeSet<String>,
    /// Anyone on the internet reaches a backend by it.
    pub is_public_with_no_guard: bool,
}

/// What the exposures are read from.
pub struct Table<'a> {
    pub model: &'a Model,
    pub translation: &'a Translation,
    pub ledger: Ledger,
}

/// Every rule that edgepod gives a cloudflared, in order.
pub fn tunnel_rules(translation: &Translation) -> impl Iterator<Item = (&Key, ListedRule)> {
    translation.tunnels.iter().flat_map(|(key, plan)| {
        let rules = listed_rules(&plan.rules);
        rules.into_iter().map(move |rule| (key, rule))
    })
}

fn listed_rules(plan: &RulesPlan) -> Vec<ListedRule> {
    match plan {
        RulesPlan::Set(rules) => rules.list().ingress,
        RulesPlan::Unmanaged | RulesPlan::Keep => Vec::new(),
    }
}

fn path_of(rule: &ListedRule) -> String {
    let regex = rule.path.as_ref();
    regex.map_or("/".into(), |regex| format!("~{regex}"))
}

/// The listener of Envoy that a rule leads to.
pub fn listener_behind<'a>(model: &'a Model, rule: &ListedRule) -> Option<&'a Listener> {
    let mut listeners = model.listeners.values();
    listeners.find(|listener| match listener.origin {
        Origin::Loopback(port) => rule.service.ends_with(&format!("://127.0.0.1:{port}")),
        Origin::Socket(_) => rule.service == listener.origin.service(),
        Origin::Pod(_) | Origin::PodUdp(_) => false,
    })
}

/// The policies with a target that is not there. What their authors meant to guard may be open.
pub fn stray_policies(translation: &Translation) -> impl Iterator<Item = &(Source, Fault)> {
    translation.faults.iter().filter(|(object, fault)| {
        let is_policy = matches!(
            object.kind,
            Kind::RoutePolicy | Kind::CloudflareAccessPolicy
        );
        is_policy && fault.reason() == "TargetNotFound"
    })
}

pub fn path_of_step(step: &Step) -> String {
    describe_match(&simplified(&step.route.rule.matcher))
}

pub fn guards_of(step: &Step) -> Vec<String> {
    let login = step.login.map(|_| ACCESS_LOGIN.to_owned());
    let demands = step.route.rule.demands().iter();
    login
        .into_iter()
        .chain(demands.map(|demand| describe(demand)))
        .collect()
}

impl<'a> Table<'a> {
    pub fn of(view: &'a View, settings: &'a Settings) -> Self {
        Self {
            model: &view.whole,
            translation: &view.translation,
            ledger: Ledger::stored(&view.snapshot, settings),
        }
    }

    /// They are sorted by hostname and path. What is alike at several entrances is listed once.
    pub fn exposures(&self) -> Vec<Exposure> {
        let mut found = Vec::new();
        let plans = self.translation.tunnels.values();
        let of_services = plans.flat_map(|plan| plan.proxy.listeners.values());
        for listener in self.model.listeners.values().chain(of_services) {
            found.extend(self.of_routes(listener));
            if !listener.origin.is_fed_by_cloudflared() {
                found.extend(self.of_direct_streams(listener));
            }
        }
        for (tunnel, rule) in tunnel_rules(self.translation) {
            found.extend(self.of_tunnel_rule(tunnel, &rule));
        }
        found.extend(self.of_kept_rules());
        found.extend(self.of_private_networks());

        let mut merged: BTreeMap<Exposure, (BTreeSet<String>, bool)> = BTreeMap::new();
        for mut exposure in found {
            let entrances = std::mem::take(&mut exposure.entrances);
            let is_open = std::mem::take(&mut exposure.is_public_with_no_guard);
            let (all_entrances, is_any_open) = merged.entry(exposure).or_default();
            all_entrances.extend(entrances);
            *is_any_open |= is_open;
        }
        let whole = merged.into_iter();
        whole
            .map(
                |(exposure, (entrances, is_public_with_no_guard))| Exposure {
                    entrances,
                    is_public_with_no_guard,
                    ..exposure
                },
            )
            .collect()
    }

    fn of_routes(&self, listener: &Listener) -> Vec<Exposure> {
        let detours = self.detours(listener);
        let mut found = Vec::new();
        for (host, routes) in listener
            .routes
            .iter()
            .into_group_map_by(|route| &route.host)
        {
            let login = listener.logins.get(host).map(AsRef::as_ref);
            let steps = lineup(login, &routes);
            for (place, step) in steps.iter().enumerate() {
                let is_reached = !steps[..place].iter().any(|earlier| hides(earlier, step));
                if is_reached && is_listed(&step.route) && !step.is_fence() {
                    let mut exposure = self.of_step(listener, step);
                    for rule in detours.iter().filter(|rule| rule.matches(host)) {
                        exposure.path += &format!(" unless {}", path_of(rule));
                    }
                    found.push(exposure);
                }
            }
        }
        found
    }

    /// The hand-written rules that take some paths before the listener can.
    fn detours(&self, listener: &Listener) -> Vec<ListedRule> {
        let is_its_tunnel = |tunnel: &Key| {
            let fed = self.model.listeners.get(&tunnel.to_string());
            fed.is_some_and(|fed| std::ptr::eq(fed, listener))
        };
        let mut tunnels = self.translation.tunnels.iter();
        let Some((_, plan)) = tunnels.find(|(tunnel, _)| is_its_tunnel(tunnel)) else {
            return Vec::new();
        };
        let mut rules = listed_rules(&plan.rules);
        rules.retain(|rule| rule.path.is_some() && listener_behind(self.model, rule).is_none());
        rules
    }

    pub fn of_step(&self, listener: &Listener, step: &Step) -> Exposure {
        let route = &step.route;
        let rule = &route.rule;
        let host = rule.matcher.only_host.as_ref().unwrap_or(&route.host);
        let mut exposure = self.open(host, &rule.source, entrance(listener));
        exposure.path = path_of_step(step);
        exposure.backends = outcome(rule);
        exposure.is_public_with_no_guard &= rule.destinations().next().is_some();

        let login = step.login.map(|_| self.admitted_by_login(&route.host));
        let demands = rule.demands().iter().map(|demand| admitted_by(demand));
        let admitted = login.into_iter().chain(demands).join("; and ");
        let is_closed = route.is_closed || step.is_fence();
        if let (true, Action::Respond(status)) = (is_closed, &rule.action) {
            exposure.put_behind(format!("closed ({status})"), "no one".into());
            exposure.backends.clear();
        } else if !admitted.is_empty() {
            let mut demands = rule.demands().iter();
            let stops_few = step.login.is_none() && demands.all(|demand| admits_strangers(demand));
            let stays_public = exposure.is_public_with_no_guard && stops_few;
            exposure.put_behind(guards_of(step).join(" + "), admitted);
            exposure.is_public_with_no_guard = stays_public;
        }
        exposure
    }

    /// The streams of a tunnel are found by its rules, which have their hostnames and logins.
    fn of_direct_streams(&self, listener: &Listener) -> Vec<Exposure> {
        let streams = listener
            .chains
            .iter()
            .filter(|chain| chain.upstreams().next().is_some());
        let expose = |chain: &Chain| {
            let mut exposure = self.open(&chain.server_name, &listener.source, entrance(listener));
            exposure.path = match (&listener.origin, listener.port) {
                (Origin::PodUdp(bound), port) => format!("UDP {}", port.unwrap_or(*bound)),
                (Origin::Pod(bound), port) => format!("TCP {}", port.unwrap_or(*bound)),
                _ => "TCP".into(),
            };
            exposure.backends = chain.upstreams().map(name).collect();
            if chain.client_check().is_some_and(|check| check.required) {
                exposure.put_behind("client certificate".into(), HAS_CERTIFICATE.into());
            }
            exposure
        };
        streams.map(expose).collect()
    }

    /// Returns `None` for a rule that only answers with a status, or leads to Envoy's routes.
    pub fn of_tunnel_rule(&self, tunnel: &Key, rule: &ListedRule) -> Option<Exposure> {
        let listener = listener_behind(self.model, rule);
        let is_for_routes = listener.is_some_and(|listener| listener.chains.is_empty());
        if is_for_routes || rule.service.starts_with("http_status:") {
            return None;
        }
        let host = Host::parse(Some(&rule.hostname)).ok()?;
        let by_hand = tunnel.of(Kind::CloudflareTunnel);
        let object = listener.map_or(&by_hand, |listener| &listener.source);
        let mut exposure = self.open(&host, object, TUNNEL.into());
        if let Some(listener) = listener {
            exposure.path = "TCP".into();
            exposure.backends = listener.upstreams().map(name).collect();
        } else {
            exposure.path = path_of(rule);
            exposure.backends = vec![rule.service.clone()];
        }
        if exposure.backends.is_empty() {
            exposure.put_behind("closed".into(), "no one".into());
        } else if rule.demands_login() {
            exposure.put_behind(ACCESS_LOGIN.into(), self.admitted_by_login(&host));
        }
        Some(exposure)
    }

    /// cloudflared goes on with rules that the cluster no longer has.
    fn of_kept_rules(&self) -> Vec<Exposure> {
        let tunnels = self.translation.tunnels.iter();
        let kept = tunnels.filter(|(_, plan)| matches!(plan.rules, RulesPlan::Keep));
        let expose = |(tunnel, _): (&Key, _)| {
            let object = tunnel.of(Kind::CloudflareTunnel);
            let mut exposure = self.open(&Host::any(), &object, TUNNEL.into());
            exposure.path = format!("the last good rules of {tunnel}");
            exposure.put_behind(UNKNOWN.into(), UNKNOWN.into());
            exposure
        };
        kept.map(expose).collect()
    }

    fn of_private_networks(&self) -> Vec<Exposure> {
        let mut found = Vec::new();
        for (tunnel, plan) in &self.translation.tunnels {
            for route in plan.routes.iter().flatten() {
                let object = tunnel.of(Kind::CloudflareTunnel);
                found.push(Exposure {
                    hostname: route.network.clone(),
                    path: "every port".into(),
                    may_pass: "the account's WARP devices".into(),
                    ..self.open(&Host::any(), &object, "WARP".into())
                });
            }
        }
        found
    }

    fn open(&self, host: &Host, object: &Source, entrance: String) -> Exposure {
        Exposure {
            hostname: host.to_string(),
            path: String::new(),
            guard: NO_GUARD.into(),
            may_pass: "anyone".into(),
            owner: self.ledger.owner_of(host.as_str()).map(String::from),
            object: object.to_string(),
            backends: Vec::new(),
            is_public_with_no_guard: entrance == TUNNEL,
            entrances: [entrance].into(),
        }
    }

    fn admitted_by_login(&self, host: &Host) -> String {
        let plans = || self.translation.access.values();
        let policy = host
            .and_wider()
            .find_map(|name| plans().find(|plan| plan.hosts.contains_key(&name)));
        let allowed = policy.and_then(|plan| allowed_by(&plan.object.spec));
        allowed.unwrap_or("whoever its Access application admits".into())
    }
}

impl Exposure {
    fn put_behind(&mut self, guard: String, may_pass: String) {
        self.guard = guard;
        self.may_pass = may_pass;
        self.is_public_with_no_guard = false;
    }
}

/// A rule for `/` that is narrowed to `/admin` is one for `/admin`.
fn simplified(matcher: &Matcher) -> Matcher {
    let mut simple = matcher.clone();
    let is_prefix = matches!(matcher.path, PathMatch::Segments(_) | PathMatch::Fallback);
    if let Some(within) = matcher.within.as_deref().map(PathMatch::segments)
        && is_prefix
        && matcher.path.may_cover(&within)
    {
        simple.path = within;
        simple.within = None;
    }
    simple
}

/// Whether the earlier step surely takes every request that the later one could.
fn hides(earlier: &Step, later: &Step) -> bool {
    let (route, matcher) = (&earlier.route, simplified(&earlier.route.rule.matcher));
    let later_path = simplified(&later.route.rule.matcher).path;
    let is_only_a_prefix = matches!(matcher.path, PathMatch::Segments(_))
        && matcher == Matcher::for_path(matcher.path.clone())
        && !route.plain_only
        && (!route.one_label || later.route.one_label);
    let is_literal = matches!(later_path, PathMatch::Segments(_) | PathMatch::Exact(_));
    is_only_a_prefix && is_literal && matcher.path.may_cover(&later_path)
}

fn entrance(listener: &Listener) -> String {
    match listener.port {
        _ if listener.origin.is_fed_by_cloudflared() => TUNNEL.into(),
        Some(port) if listener.source.kind == Kind::Gateway => format!("Service:{port}"),
        _ if matches!(listener.origin, Origin::PodUdp(_)) => "LAN".into(),
        _ if listener.chains.is_empty() => "LAN-HTTP".into(),
        _ => "LAN-HTTPS".into(),
    }
}

/// Its backends, or what it answers in their place.
fn outcome(rule: &Rule) -> Vec<String> {
    let own_answer = rule
        .policy
        .as_ref()
        .and_then(|policy| policy.answer.as_ref());
    match (&rule.action, own_answer) {
        (_, Some(answer)) => vec![format!("(answers {})", answer.status)],
        (Action::Respond(status), None) => vec![format!("(answers {status})")],
        (Action::Redirect(_), None) => vec!["(redirects)".into()],
        (Action::Forward(_), None) => rule.destinations().map(name).collect(),
    }
}

fn name(upstream: &Upstream) -> String {
    upstream.target.title()
}
