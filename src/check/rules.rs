//! What each object serves, and behind which guards. It is read from the model, which is what Envoy
//! is given.

use super::api_server::Id;
use crate::model::matcher::{Matcher, PathMatch};
use crate::model::path_set::PathSet;
use crate::model::policy::{AddressList, Demand, Endpoint};
use crate::model::route::{Action, Route};
use crate::model::{Listener, Model};
use crate::translate::guard::protection::Closed;
use itertools::Itertools;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

pub const ACCESS_LOGIN: &str = "Access login";

/// One rule at one hostname.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Served {
    pub host: String,
    /// The path, and whatever else a request must match.
    pub path: String,
    /// A request must pass all of these.
    pub guards: Vec<String>,
    /// The status with which every request is refused, for the sake of a guard.
    pub closed: Option<u16>,
    /// The status with which a request that has passed the guards fails, for lack of a backend.
    pub fails: Option<u16>,
    /// It answers with a redirect, and leads to no backend.
    pub redirects: bool,
    pub entrances: BTreeSet<Entrance>,
    /// By which of the LAN's ports it is served, if `entrances` has the LAN.
    #[serde(rename = "lanSchemes", skip_serializing_if = "BTreeSet::is_empty")]
    pub lan_schemes: BTreeSet<Scheme>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "UPPERCASE")]
pub enum Scheme {
    Http,
    Https,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
pub enum Entrance {
    #[strum(serialize = "tunnel")]
    Tunnel,
    /// The LAN path, or a Gateway's own Service.
    #[strum(serialize = "LAN")]
    Lan,
}

impl Served {
    fn new(listener: &Listener, route: &Route) -> Self {
        let rule = &route.rule;
        let mut guards = Vec::new();
        if let Some(login) = listener.logins.get(&route.host).or(route.guard.as_ref()) {
            guards.extend(on_paths(ACCESS_LOGIN, &login.paths, &rule.matcher));
        }
        if let Some(closed) = &route.closed_paths {
            let closure = format!("closed ({})", closed.status);
            guards.extend(on_paths(&closure, &closed.paths, &rule.matcher));
        }
        guards.extend(rule.demands().iter().map(|demand| describe(demand)));

        let has_own_answer = rule.policy.iter().any(|policy| policy.answer.is_some());
        let (closed, fails) = match rule.action {
            Action::Respond(status) if route.is_closed => (Some(status), None),
            Action::Respond(status @ 500..) if !has_own_answer => (None, Some(status)),
            _ => (None, None),
        };
        let host = rule.matcher.only_host.as_ref().unwrap_or(&route.host);
        Self {
            host: host.to_string(),
            path: describe_match(&rule.matcher),
            guards,
            closed,
            fails,
            redirects: matches!(rule.action, Action::Redirect(_)),
            entrances: BTreeSet::new(),
            lan_schemes: BTreeSet::new(),
        }
    }

    fn add_entrance(&mut self, listener: &Listener) {
        if listener.origin.is_fed_by_cloudflared() {
            self.entrances.insert(Entrance::Tunnel);
            return;
        }
        self.entrances.insert(Entrance::Lan);
        if listener.chains.is_empty() {
            self.lan_schemes.insert(Scheme::Http);
        } else {
            self.lan_schemes.insert(Scheme::Https);
        }
    }

    /// Its entrances, in a few words. The LAN's port is named only if one of its object's `rules`
    /// treats the same requests otherwise at the other port.
    pub fn describe_entrances(&self, rules: &[Self]) -> String {
        let differs_by_port = rules.iter().any(|other| {
            other.host == self.host
                && other.path == self.path
                && !other.lan_schemes.is_subset(&self.lan_schemes)
        });
        let mut words = self.entrances.iter().map(|entrance| match entrance {
            Entrance::Lan if differs_by_port => {
                format!("{entrance} {}", self.lan_schemes.iter().join(", "))
            }
            _ => entrance.to_string(),
        });
        words.join(", ")
    }

    pub fn is_open(&self) -> bool {
        self.guards.is_empty() && self.closed.is_none()
    }

    /// Its guards or its closure, in a few words.
    pub fn protection(&self) -> String {
        match self.closed {
            Some(status) => format!("closed ({status})"),
            None if self.guards.is_empty() => "none".into(),
            None => self.guards.join(" + "),
        }
    }
}

/// Rules that are alike at several entrances are listed once.
pub(super) fn by_object(models: &[(String, Model)]) -> BTreeMap<Id, Vec<Served>> {
    let mut found: BTreeMap<(Id, Served), Vec<&Listener>> = BTreeMap::new();
    let listeners = models
        .iter()
        .flat_map(|(_, model)| model.listeners.values());
    for listener in listeners {
        for route in listener.routes.iter().filter(|route| is_listed(route)) {
            let rule = (Id::from(&route.rule.source), Served::new(listener, route));
            found.entry(rule).or_default().push(listener);
        }
    }
    let mut rules: BTreeMap<Id, Vec<Served>> = BTreeMap::new();
    for ((object, mut served), listeners) in found {
        for listener in listeners {
            served.add_entrance(listener);
        }
        rules.entry(object).or_default().push(served);
    }
    rules
}

/// A route is left out if it only stands in for a rule that is served elsewhere, or only sends
/// plain HTTP on to HTTPS.
pub fn is_listed(route: &Route) -> bool {
    let policy = route.rule.policy.as_ref();
    match &route.rule.action {
        Action::Respond(status) if route.is_closed => *status != Closed::Elsewhere.status(),
        Action::Respond(500) => policy.is_none_or(|policy| policy.https_redirect.is_none()),
        Action::Redirect(_) => !route.plain_only,
        _ => true,
    }
}

/// Says on which of a rule's paths something holds, unless it holds on none.
fn on_paths(what: &str, paths: &PathSet, matcher: &Matcher) -> Option<String> {
    let is_divided = |path: &PathMatch| {
        let mut borders = paths.borders().filter(|(prefix, _)| !prefix.is_empty());
        borders.any(|(prefix, _)| {
            let below = PathMatch::segments(prefix);
            below != *path && path.may_cover(&below)
        })
    };
    match &matcher.path {
        _ if paths.is_everything() => return Some(what.into()),
        whole @ (PathMatch::Exact(path) | PathMatch::Segments(path)) if !is_divided(whole) => {
            return paths.contains(path).then(|| what.into());
        }
        _ => {}
    }
    let beginnings = paths.beginnings().into_iter();
    let mut beginnings = beginnings.map(|prefix| if prefix.is_empty() { "/" } else { prefix });
    let mut text = format!("{what} on {}", beginnings.join(","));
    let exceptions = paths.exceptions();
    if !exceptions.is_empty() {
        text.push_str(&format!(" but not {}", exceptions.join(",")));
    }
    Some(text)
}

pub fn describe_match(matcher: &Matcher) -> String {
    let mut words = Vec::new();
    words.extend(matcher.method.clone());
    words.push(match &matcher.path {
        PathMatch::Segments(prefix) if prefix.is_empty() => "/".into(),
        PathMatch::Segments(prefix) => prefix.clone(),
        PathMatch::StartsWith(prefix) => format!("{prefix}*"),
        PathMatch::Exact(path) => format!("={path}"),
        PathMatch::Regex(pattern) => format!("~{pattern}"),
        PathMatch::Fallback => "(default)".into(),
    });
    if let Some(prefix) = &matcher.within {
        words.push(format!("below {prefix}"));
    }
    // The values are left out, since people put shared secrets there.
    for (name, _) in &matcher.headers {
        words.push(format!("[header {name}]"));
    }
    for (name, _) in &matcher.query {
        words.push(format!("[query {name}]"));
    }
    words.join(" ")
}

pub fn describe(demand: &Demand) -> String {
    match demand {
        Demand::Addresses(list) => describe_addresses(list),
        Demand::Password(_) => "password".into(),
        Demand::Forward(forward) => format!("forward auth by {}", server(&forward.service)),
        Demand::Jwt(jwt) => format!("JWT from {}", jwt.issuer),
        Demand::Oidc(oidc) => format!("OIDC login at {}", oidc.issuer),
        Demand::ClientCertificate(_) => "client certificate".into(),
        Demand::AnyOf(choices) => format!("({})", choices.iter().map(describe).join(" or ")),
        Demand::Unmet => "a guard that cannot be honoured".into(),
    }
}

fn describe_addresses(list: &AddressList) -> String {
    let allowed = list.allow.iter().join(",");
    let denied = list.deny.iter().join(",");
    match (list.allow.is_empty(), list.deny.is_empty()) {
        (false, true) => format!("address in {allowed}"),
        (false, false) => format!("address in {allowed} and not in {denied}"),
        (true, _) => format!("address not in {denied}"),
    }
}

fn server(endpoint: &Endpoint) -> String {
    let target = &endpoint.upstream.target;
    match target.external_host() {
        Some(host) => host.into(),
        None => target.named_service().to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_is_shown_only_where_it_holds() {
        let paths = PathSet::new(&["/admin".into()], &["/admin/hook".into()]);
        let in_part = Some("login on /admin but not /admin/hook");
        let cases = [
            (PathMatch::segments("/"), in_part),
            (PathMatch::segments("/admin"), in_part),
            (PathMatch::segments("/admin/users"), Some("login")),
            (PathMatch::segments("/admin/hook"), None),
            (PathMatch::Exact("/blog".into()), None),
            (PathMatch::Regex("/.*".into()), in_part),
        ];
        for (path, expected) in cases {
            let found = on_paths("login", &paths, &Matcher::for_path(path.clone()));
            assert_eq!(found.as_deref(), expected, "{path:?}");
        }
    }
}
