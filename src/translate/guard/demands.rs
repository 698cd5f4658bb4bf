//! Decides which demands a request must meet: passwords, auth services, addresses and the like.
//!
//! A rule has the demands that its own objects ask for. This file adds to them, and closes the rules
//! whose demands cannot be met:
//!
//! | The rule                                             | Gets                                   |
//! |------------------------------------------------------|----------------------------------------|
//! | is a sharer's, under a path that the owner guards    | the owner's demands too                |
//! | is at a hostname that asks for a client certificate  | that demand, and 403 but on LAN HTTPS  |
//! | is a Service's, for Ingresses that it follows        | what `followed` says                   |
//! | has a guard that cannot be honoured                  | 503                                    |
//! | is the owner's, is guarded, and is not served here   | 503, so that no wider rule answers     |

use super::followed;
use super::protection::{Closed, Decider, Protection};
use super::way::{Part, Way};
use crate::model::chain::ClientCheck;
use crate::model::fault::PolicyFault;
use crate::model::matcher::{Matcher, PathMatch};
use crate::model::policy::{ClientCertificate, Demand};
use crate::model::route::Rule;
use crate::translate::faults::Faults;
use crate::translate::own::entry::Entry;
use crate::translate::read::offer::Offer;
use crate::translate::read::section::Entrance;
use itertools::Itertools;
use std::sync::Arc;

/// `entry` is that of the way's hostname.
pub fn settle(decider: &Decider, entry: &Entry, way: &mut Way, faults: &mut Faults) {
    followed::join(way, faults);
    let is_guarded = |part: &Part| part.rules.iter().any(|rule| has_demands(rule));
    if way.parts.iter().any(is_guarded) {
        guard_sharers(way, faults);
        ask_for_certificate(decider, way);
        close_what_cannot_be_met(decider, way, faults);
    }
    close_unserved_paths(entry, way);
}

fn has_demands(rule: &Rule) -> bool {
    !rule.demands().is_empty()
}

fn is_unmet(rule: &Rule) -> bool {
    rule.demands()
        .iter()
        .any(|demand| **demand == Demand::Unmet)
}

/// The rules that the owner wrote for this very hostname.
fn owners_rules(way: &Way) -> Vec<Arc<Rule>> {
    let parts = way.parts.iter();
    let owners = parts.filter(|part| part.placed.is_owners() && !way.is_inherited(part));
    owners.flat_map(|part| part.rules.clone()).collect()
}

/// Otherwise a narrower path would let anyone answer in the middle of what the owner guards.
fn guard_sharers(way: &mut Way, faults: &mut Faults) {
    let owners = owners_rules(way);
    let Some(namespace) = owners.first().map(|rule| rule.source.key.namespace.clone()) else {
        return;
    };
    for part in &mut way.parts {
        let offer = &part.placed.offer;
        let is_inherited = offer.host != way.host;
        if part.placed.is_owners() && (!is_inherited || *offer.namespace() == namespace) {
            continue;
        }
        // Of a hostname's own rules, only a default backend comes after the inherited ones.
        let mut above: Vec<&Rule> = owners.iter().map(Arc::as_ref).collect();
        if is_inherited {
            above.retain(|rule| rule.matcher.path == PathMatch::Fallback);
        }
        for rule in &mut part.rules {
            for owners_rule in guarded_above(&rule.matcher.path, &above) {
                for demand in owners_rule.demands() {
                    Arc::make_mut(rule).add_demand(demand);
                }
                if is_unmet(owners_rule) && !is_inherited {
                    let host = way.host.clone();
                    let owner = owners_rule.source.clone();
                    faults.raise(&offer.by.source, PolicyFault::OwnerIsClosed { host, owner });
                }
            }
        }
    }
}

/// The guarded rules from which a rule for `path` could take requests.
fn guarded_above<'a>(path: &PathMatch, rules: &[&'a Rule]) -> Vec<&'a Rule> {
    // A rule that takes the whole path leaves nothing of it to those with shorter prefixes.
    let nearest = rules
        .iter()
        .filter(|rule| surely_covers(&rule.matcher, path))
        .filter_map(|rule| prefix_length(&rule.matcher))
        .max();
    let is_further = |matcher: &Matcher| match (prefix_length(matcher), nearest) {
        (Some(length), Some(nearest)) => length < nearest,
        (None, Some(_)) => matcher.path == PathMatch::Fallback,
        (_, None) => false,
    };
    rules
        .iter()
        .filter(|rule| may_lose_to(&rule.matcher, path) && !is_further(&rule.matcher))
        .filter(|rule| has_demands(rule))
        .copied()
        .collect()
}

fn prefix_length(matcher: &Matcher) -> Option<usize> {
    match &matcher.path {
        PathMatch::Segments(prefix) if matcher.grpc.is_none() => Some(prefix.len()),
        _ => None,
    }
}

fn surely_covers(matcher: &Matcher, path: &PathMatch) -> bool {
    let has_no_condition = *matcher == Matcher::for_path(matcher.path.clone());
    let is_literal = matches!(path, PathMatch::Exact(_) | PathMatch::Segments(_));
    has_no_condition && is_literal && matcher.path.may_cover(path)
}

fn may_lose_to(matcher: &Matcher, path: &PathMatch) -> bool {
    let overlaps = |prefix: &String| {
        let within = PathMatch::segments(prefix);
        within.may_cover(path) || path.may_cover(&within)
    };
    matcher.path.may_cover(path) && matcher.within.as_ref().is_none_or(overlaps)
}

fn certificate_of(demand: &Demand) -> Option<&ClientCertificate> {
    match demand {
        Demand::ClientCertificate(certificate) => Some(certificate),
        _ => None,
    }
}

/// TLS comes before any path, so a certificate that the owner asks for holds for the whole hostname.
fn ask_for_certificate(decider: &Decider, way: &mut Way) {
    let owners = owners_rules(way);
    let mut demands = owners.iter().flat_map(|rule| rule.demands());
    let Some((demand, asked)) = demands.find_map(|demand| Some((demand, certificate_of(demand)?)))
    else {
        return;
    };
    for rule in way.parts.iter_mut().flat_map(|part| &mut part.rules) {
        let mut certificates = rule.demands().iter().filter_map(|has| certificate_of(has));
        if !certificates.any(|has| decider.are_same_roots(&has.roots, &asked.roots)) {
            Arc::make_mut(rule).add_demand(demand);
        }
    }
    // A listener that checks clients by itself has no room for other roots.
    let can_ask = way.certificate().is_some_and(|tls| tls.clients.is_none());
    if way.section.entrance == Entrance::LanHttps && can_ask {
        let demands = owners.iter().flat_map(|rule| rule.demands());
        let limits = demands.filter_map(|demand| certificate_of(demand)?.max_intermediates);
        way.client_check = Some(ClientCheck {
            roots: asked.roots.clone(),
            required: true,
            max_intermediates: limits.min(),
        });
    }
}

fn close_what_cannot_be_met(decider: &Decider, way: &mut Way, faults: &mut Faults) {
    for part in std::mem::take(&mut way.parts) {
        if part.protection.is_closed() || part.rules.is_empty() {
            way.parts.push(part);
            continue;
        }
        let runs = part
            .rules
            .iter()
            .chunk_by(|rule| why_closed(decider, way, rule));
        let runs: Vec<_> = runs
            .into_iter()
            .map(|(closed, rules)| (closed, rules.cloned().collect()))
            .collect();
        for (closed, rules) in runs {
            if closed == Some(Closed::NoCertificateHere) && !way.is_inherited(&part) {
                report_certificate(&part.placed.offer, faults);
            }
            way.parts.push(Part {
                placed: part.placed.clone(),
                rules,
                protection: closed.map_or(part.protection.clone(), Protection::Closed),
            });
        }
    }
}

fn why_closed(decider: &Decider, way: &Way, rule: &Rule) -> Option<Closed> {
    let demands = rule.demands();
    if is_unmet(rule) {
        return Some(Closed::GuardNotHonoured);
    }
    let is_checked = |wanted: &ClientCertificate| {
        let checked = way.client_check.as_ref();
        checked.is_some_and(|check| decider.are_same_roots(&check.roots, &wanted.roots))
    };
    let mut certificates = demands.iter().filter_map(|demand| certificate_of(demand));
    if certificates.all(is_checked) {
        return None;
    }
    Some(Closed::NoCertificateHere)
}

fn report_certificate(offer: &Offer, faults: &mut Faults) {
    let host = offer.host.clone();
    let fault = match offer.entrance() {
        Entrance::Tunnel(_) => PolicyFault::CertificateOnTunnel { host },
        Entrance::LanHttps => PolicyFault::CertificateNotAsked { host },
        _ => return,
    };
    faults.raise(&offer.by.source, fault);
}

/// An object of the owner's may have lost the hostname to another, or be on another tunnel. The
/// rules that are served may lead to the same backend, and must not answer for its guarded paths.
fn close_unserved_paths(entry: &Entry, way: &mut Way) {
    let (Some(owner), Some(first)) = (&entry.owner, way.parts.first()) else {
        return;
    };
    let here = &way.section.entrance;
    let mut rules = Vec::new();
    for placed in &entry.offers {
        let offer = &placed.offer;
        let is_unserved = if offer.entrance() == here {
            placed.conflict().is_some()
        } else {
            offer.entrance().is_public() && here.is_public()
        };
        let is_here_too = |part: &Part| part.placed.offer.by.source == offer.by.source;
        if !is_unserved
            || *offer.namespace() != owner.namespace
            || way.parts.iter().any(is_here_too)
        {
            continue;
        }
        let is_withheld = !offer.by.lan.allows(here);
        let closed = offer
            .rules()
            .iter()
            .filter(|rule| is_withheld || rule.is_guarded());
        let narrower = closed.filter(|rule| !is_served_path(way, rule));
        rules.extend(narrower.cloned());
    }
    if !rules.is_empty() {
        way.parts.push(Part {
            placed: first.placed.clone(),
            rules,
            protection: Protection::Closed(Closed::GuardNotHonoured),
        });
    }
}

/// Whether the owner has another rule for the very same requests, and so has said what they get.
fn is_served_path(way: &Way, unserved: &Rule) -> bool {
    let owners = way.parts.iter().filter(|part| part.placed.is_owners());
    let mut rules = owners.flat_map(|part| &part.rules);
    rules.any(|rule| rule.matcher == unserved.matcher)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::policy::Passwords;
    use crate::model::route::Action;
    use crate::model::{Key, Kind};

    /// A rule with a password whose realm is `guard`, unless that is empty.
    fn rule(path: PathMatch, within: Option<&str>, guard: &str) -> Rule {
        let mut rule = Rule::new(
            Key::new("shop", "app").of(Kind::Ingress),
            0,
            Matcher::for_path(path),
            Action::Respond(200),
        );
        rule.matcher.within = within.map(String::from);
        if !guard.is_empty() {
            let realm = guard.into();
            let passwords = Passwords {
                realm,
                ..Passwords::default()
            };
            rule.policy_mut().demands = vec![Arc::new(Demand::Password(passwords))];
        }
        rule
    }

    #[test]
    fn a_sharer_gets_the_demands_of_the_rules_that_it_takes_requests_from() {
        let prefix = PathMatch::segments;
        let owners = [
            rule(PathMatch::Fallback, None, "fallback"),
            rule(prefix("/app"), None, "app"),
            rule(prefix("/app/public"), None, ""),
            rule(prefix("/wiki"), None, ""),
            rule(prefix("/wiki"), Some("/wiki/a/edit"), "edit"),
        ];
        let cases = [
            (prefix("/blog"), "fallback"),
            (prefix("/app"), "app"),
            (prefix("/app/users"), "app"),
            (prefix("/app/public/logo"), ""),
            (prefix("/wiki/b"), ""),
            (prefix("/wiki/a"), "edit"),
            (prefix("/wiki/a/edit/1"), "edit"),
            (PathMatch::StartsWith("/app/public".into()), "fallback app"),
            (PathMatch::Regex("/x.*".into()), "fallback app edit"),
        ];
        let owners: Vec<&Rule> = owners.iter().collect();
        for (path, expected) in cases {
            let realm = |rule: &Rule| match &*rule.demands()[0] {
                Demand::Password(passwords) => passwords.realm.clone(),
                other => panic!("{other:?}"),
            };
            let realms = guarded_above(&path, &owners)
                .into_iter()
                .map(realm)
                .join(" ");
            assert_eq!(realms, expected, "{path:?}");
        }
    }
}
