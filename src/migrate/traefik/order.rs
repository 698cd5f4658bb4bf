//! Decides what becomes of each case, so that no request goes to another rule than in Traefik.
//!
//! Traefik tries rules by priority, and the Gateway API by how narrow they are. Where the two would
//! disagree about a request, the rule that would wrongly get it is closed. A rule that cannot be
//! converted keeps its match and is closed too, so that a wider one does not get its requests.

use super::case::{Case, Path};
use super::patterns::{ANYTHING, escape};
use super::rule::Rule;
use crate::migrate::obstacle::Obstacle;
use crate::model::hostname::Host;
use crate::model::matcher::{Matcher, PathMatch, TextMatch};
use crate::model::route::{self, Action, Route};
use crate::model::{Key, Kind};
use std::cmp::{Ordering, Reverse};
use std::collections::BTreeSet;
use std::sync::Arc;

/// The most rules that an HTTPRoute may have.
pub const MAX_RULES: usize = 16;
const PLAIN_ENTRY_POINTS: [&str; 2] = ["web", "http"];
const SECURE_ENTRY_POINTS: [&str; 2] = ["websecure", "https"];

/// One case of one rule.
pub struct Placed<'a> {
    pub rule: &'a Rule,
    pub case: &'a Case,
    pub listeners: Listeners,
    pub matcher: Matcher,
    pub fate: Fate,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Listeners {
    Http,
    Https,
    Both,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Fate {
    Served,
    Closed(Obstacle),
    LeftOut(Obstacle),
}

/// The cases come back in Traefik's order.
pub fn place(rules: &[Rule]) -> Vec<Placed<'_>> {
    let mut placed = Vec::new();
    for rule in rules {
        placed.extend(rule.cases.iter().map(|case| Placed::new(rule, case)));
    }
    placed.sort_by_key(|placed| (Reverse(placed.rule.priority), !placed.rule.may_guard));
    serve_plain_hosts_securely(&mut placed);
    keep_prefixes_as_text(&mut placed);
    for index in 0..placed.len() {
        if let Some(fate) = fate_among(&placed[index], &placed) {
            placed[index].fate = fate;
        }
    }
    placed
}

impl<'a> Placed<'a> {
    fn new(rule: &'a Rule, case: &'a Case) -> Self {
        let fate = match rule.obstacle.as_ref().or(case.gap.as_ref()) {
            Some(obstacle) => Fate::Closed(obstacle.clone()),
            None if !case.is_for_lan => Fate::Served,
            None if rule.may_guard => Fate::Closed(Obstacle::ClientIp),
            // It spared the LAN a guard. Without it, the LAN is treated as all others are.
            None => Fate::LeftOut(Obstacle::ClientIp),
        };
        let mut headers = case.headers.clone();
        if let Some(pattern) = &case.host_pattern {
            headers.push(("host".into(), TextMatch::Regex(pattern.for_host_header())));
        }
        let matcher = Matcher {
            path: path_match(&case.path),
            method: case.method.clone(),
            headers,
            query: case.query.clone(),
            ..Matcher::default()
        };
        Self {
            rule,
            case,
            listeners: listeners(rule),
            matcher,
            fate,
        }
    }

    pub fn is_left_out(&self) -> bool {
        matches!(self.fate, Fate::LeftOut(_))
    }

    pub fn may_guard(&self) -> bool {
        self.rule.may_guard || matches!(self.fate, Fate::Closed(_))
    }

    /// Whether it could get a request of the other's, and would treat it differently.
    fn competes_with(&self, other: &Self) -> bool {
        let shares_listener = self.listeners == other.listeners
            || [self.listeners, other.listeners].contains(&Listeners::Both);
        shares_listener
            && !other.is_left_out()
            && !std::ptr::eq(self.rule, other.rule)
            && self.case.overlaps(other.case)
            && !self.acts_like(other)
    }

    fn acts_like(&self, other: &Self) -> bool {
        self.fate == Fate::Served
            && other.fate == Fate::Served
            && self.rule.source.key.namespace == other.rule.source.key.namespace
            && self.rule.entry_points == other.rule.entry_points
            && self.rule.middlewares == other.rule.middlewares
            && self.rule.backends == other.rule.backends
    }

    /// Rules on different entry points never met in Traefik, and nor is there an order between
    /// equal priorities. Then the guarded one must go first, and else the one that was public.
    fn must_precede(&self, other: &Self) -> bool {
        let mine = &self.rule.entry_points;
        let theirs = &other.rule.entry_points;
        let have_met =
            mine.is_empty() || theirs.is_empty() || mine.iter().any(|name| theirs.contains(name));
        if have_met && self.rule.priority != other.rule.priority {
            return self.rule.priority > other.rule.priority;
        }
        if self.rule.may_guard != other.rule.may_guard {
            return self.rule.may_guard;
        }
        !have_met && has_usual_entry_point(self.rule) && !has_usual_entry_point(other.rule)
    }

    /// The route that edgepod would make of it, for the sake of its rank.
    fn route(&self) -> Route {
        let rule = route::Rule::new(
            Key::new("", "").of(Kind::HTTPRoute),
            0,
            self.matcher.clone(),
            Action::Respond(500),
        );
        Route::new(self.case.host.clone(), Arc::new(rule))
    }
}

/// The new fate of a case that would take requests from one that goes before it in Traefik.
fn fate_among(placed: &Placed, all: &[Placed]) -> Option<Fate> {
    if placed.is_left_out() {
        return None;
    }
    let mut fate = None;
    for first in all {
        let is_wronged = placed.competes_with(first)
            && first.must_precede(placed)
            && !goes_first(first, placed, all);
        if !is_wronged {
            continue;
        }
        let other = format!("{} of {}", first.rule.title, first.rule.source.key);
        let has_its_listeners = [placed.listeners, Listeners::Both].contains(&first.listeners);
        if first.case.gap.is_none() && has_its_listeners && first.case.covers(placed.case) {
            return Some(Fate::LeftOut(Obstacle::Shadowed { other }));
        }
        if placed.fate == Fate::Served {
            fate.get_or_insert(Fate::Closed(Obstacle::Order { other }));
        }
    }
    fate
}

/// Whether edgepod is sure to try `first` before `second`. Between equal matches that is so only
/// within one HTTPRoute, whose rules are written in Traefik's order.
fn goes_first(first: &Placed, second: &Placed, all: &[Placed]) -> bool {
    match first.route().precedence(&second.route()) {
        Ordering::Less => true,
        Ordering::Greater => false,
        Ordering::Equal => {
            let is_beside = |other: &&Placed| {
                other.rule.source == first.rule.source && other.case.host == first.case.host
            };
            is_beside(&second)
                && first.rule.backends.policy == second.rule.backends.policy
                && all.iter().filter(is_beside).count() <= MAX_RULES
                && !first.case.covers(second.case)
        }
    }
}

fn listeners(rule: &Rule) -> Listeners {
    let is_plain = |name: &String| PLAIN_ENTRY_POINTS.contains(&name.as_str());
    let entry_points = &rule.entry_points;
    if rule.needs_tls {
        Listeners::Https
    } else if entry_points.is_empty() {
        Listeners::Both
    } else if entry_points.iter().all(is_plain) {
        Listeners::Http
    } else if entry_points.iter().any(is_plain) {
        Listeners::Both
    } else {
        Listeners::Https
    }
}

fn has_usual_entry_point(rule: &Rule) -> bool {
    let mut usual = PLAIN_ENTRY_POINTS.iter().chain(&SECURE_ENTRY_POINTS);
    usual.any(|usual| rule.entry_points.iter().any(|name| name == usual))
}

/// Visitors come to Cloudflare with TLS, so a hostname that had only plain HTTP needs HTTPS too.
fn serve_plain_hosts_securely(placed: &mut [Placed]) {
    let secure: Vec<&Case> = placed
        .iter()
        .filter(|placed| placed.listeners != Listeners::Http)
        .map(|placed| placed.case)
        .collect();
    for placed in placed {
        if placed.listeners == Listeners::Http
            && !secure.iter().any(|case| case.shares_host_with(placed.case))
        {
            placed.listeners = Listeners::Both;
        }
    }
}

/// A PathPrefix of the Gateway API takes whole segments, so a guarded `/admin` would leave
/// `/admin.php` to an open `/`. Where that matters, all of a hostname's prefixes become regular
/// expressions: those go before any prefix, and among themselves the longer goes first.
fn keep_prefixes_as_text(placed: &mut [Placed]) {
    let needs_text = |one: &&Placed| match (&one.case.path, &one.matcher.path) {
        _ if one.is_left_out() => false,
        (_, PathMatch::Regex(_)) => true,
        (Path::Prefix(prefix), _) if prefix != "/" => {
            let is_rival = |other| one.competes_with(other) && !one.case.covers(other.case);
            one.may_guard() && placed.iter().any(is_rival)
        }
        _ => false,
    };
    let needing = placed.iter().filter(needs_text);
    let hosts: BTreeSet<Host> = needing.map(|placed| placed.case.host.clone()).collect();
    for placed in placed {
        if let Path::Prefix(prefix) = &placed.case.path
            && prefix != "/"
            && hosts.contains(&placed.case.host)
        {
            placed.matcher.path = text_prefix(prefix);
        }
    }
}

fn path_match(path: &Path) -> PathMatch {
    match path {
        Path::Prefix(prefix) if prefix == "/" => PathMatch::segments(prefix),
        // As whole segments, `/api/` would take `/api` too.
        Path::Prefix(prefix) if prefix.ends_with('/') || !is_plain(prefix) => text_prefix(prefix),
        Path::Prefix(prefix) => PathMatch::segments(prefix),
        Path::Exact(path) if is_plain(path) => PathMatch::Exact(path.clone()),
        Path::Exact(path) => PathMatch::Regex(format!("^{}$", escape(path))),
        Path::Pattern(pattern) => PathMatch::Regex(pattern.whole.clone()),
    }
}

fn text_prefix(prefix: &str) -> PathMatch {
    PathMatch::Regex(format!("^{}{ANYTHING}", escape(prefix)))
}

/// Whether the API server is sure to take it as an HTTPRoute's path.
fn is_plain(path: &str) -> bool {
    let is_allowed =
        |byte: u8| byte.is_ascii_alphanumeric() || b"-/._~!$&'()*+,;=:@".contains(&byte);
    path.bytes().all(is_allowed)
        && !path.contains("//")
        && !path.split('/').any(|segment| matches!(segment, "." | ".."))
}
