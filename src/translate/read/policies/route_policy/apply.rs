//! Gives each rule of an offer the policies that cover it.
//!
//! A policy for a part of a rule gets a copy of the rule, narrowed to that part. With a password on
//! `/admin` and an address list on `/admin/keys`, a rule for `/` becomes:
//!
//! ```text
//! / within /admin/keys   the password and the address list
//! / within /admin        the password
//! /                      nothing
//! ```

use super::account::Reach;
use super::index::{LoginPath, Naming, Part, RoutePolicies};
use super::parse;
use super::parsed::Parsed;
use super::scope::{Overlap, overlap};
use super::setting::Setting;
use crate::model::fault::RoutePolicyFault;
use crate::model::hostname::Host;
use crate::model::matcher::{Matcher, PathMatch};
use crate::model::path_set::PathSet;
use crate::model::policy::Demand;
use crate::model::route::{Action, PathEdit, Redirect, Rule};
use crate::model::{Fault, Source};
use crate::translate::read::offer::Offer;
use crate::translate::read::reader::Reader;
use itertools::Itertools;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

/// The work grows with the product of these, and every tenant waits for it.
const MAX_POLICIES: usize = 32;
const MAX_PARTS: usize = 300;

/// A policy that bears on the offer at hand.
struct Bearing<'a> {
    naming: Naming<'a>,
    target: Source,
    policy: Rc<Parsed>,
}

pub fn apply(reader: &mut Reader, offer: &mut Offer) {
    if reader.route_policies.is_empty() {
        return;
    }
    let bearings = bearings(reader, offer);
    if bearings.is_empty() {
        return;
    }
    if offer.is_stream() {
        let target = offer.by.source.clone();
        let fault = RoutePolicyFault::Stream { target };
        refuse(reader, offer, &bearings, fault.into());
        return;
    }
    if offer.rules().is_empty() {
        return;
    }
    let hosts = narrower_hosts(&offer.host, &bearings);
    let paths = bearings
        .iter()
        .flat_map(|bearing| &bearing.policy.scope.paths);
    let parts = hosts.len() * (1 + paths.unique().count());
    if bearings.len() > MAX_POLICIES || parts > MAX_PARTS {
        let fault = RoutePolicyFault::TooMany {
            target: offer.by.source.clone(),
            policies: MAX_POLICIES,
            parts: MAX_PARTS,
        };
        refuse(reader, offer, &bearings, fault.into());
        return;
    }

    let mut rules = Vec::new();
    let policies = &mut reader.route_policies;
    for host in hosts {
        let place = Place::new(offer, host, &bearings);
        rules.extend(place.login_rules(policies));
        rules.extend(place.root_rule(policies));
        for rule in offer.rules() {
            rules.extend(place.copies(policies, rule));
        }
    }
    for bearing in &bearings {
        let paths = PathSet::new(&bearing.policy.scope.paths, &[]);
        offer.note_policy(&bearing.policy.source, paths);
        let account = policies.account(&bearing.naming);
        let is_applied = account.served.contains(&offer.by.source);
        if let Some(closure) = &bearing.policy.closure
            && is_applied
        {
            let fault = closure.clone().within(&bearing.policy.source);
            for object in [&bearing.target, &offer.by.source] {
                reader.faults.raise_unless_pending(object, fault.clone());
            }
        }
    }
    offer.replace_rules(rules);
}

/// The policies that name the offer's objects and have some of its hostname, the nearest first.
fn bearings<'a>(reader: &mut Reader<'a>, offer: &Offer) -> Vec<Bearing<'a>> {
    let mut bearings = Vec::new();
    for naming in reader.route_policies.namings_of(offer) {
        let account = reader.route_policies.account(&naming);
        let object = account.object;
        let policy = match account.parsed.clone() {
            Some(policy) => policy,
            None => Rc::new(parse::parse(reader, object)),
        };

        let account = reader.route_policies.account(&naming);
        account.parsed = Some(policy.clone());
        for host in &policy.scope.hosts {
            if host.intersect(&offer.host).is_some() && !offer.is_placeholder() {
                account.matched_hosts.insert(host.clone());
            }
        }
        let target = &mut account.targets[naming.index];
        target.reach = target.reach.max(Reach::OutOfScope);
        if policy.scope.has_some_of(&offer.host) || has_original(&policy, offer) {
            // A listener with no route yet has nothing that the policy could miss.
            if offer.is_placeholder() {
                target.reach = Reach::Applied;
            }
            bearings.push(Bearing {
                target: target.object.clone(),
                naming,
                policy,
            });
        }
    }
    bearings
}

/// Whether the policy is for the hostname of which the offer's is an alias.
fn has_original(policy: &Parsed, offer: &Offer) -> bool {
    let original = offer.alias_of();
    original.is_some_and(|original| policy.scope.has_some_of(original))
}

/// For policies that cannot be applied to the offer at all. If one of them guards, it is closed.
fn refuse(reader: &mut Reader, offer: &mut Offer, bearings: &[Bearing], cause: Fault) {
    let guards = |bearing: &Bearing| !bearing.policy.guards.demands.is_empty();
    let closure = parse::closes(cause.clone());
    if let Some(first) = bearings.iter().find(|bearing| guards(bearing)) {
        offer.demand(&Demand::unmet());
        let told = closure.clone().within(&first.policy.source);
        reader.fault(&offer.by.source, told);
    }
    for bearing in bearings {
        let account = reader.route_policies.account(&bearing.naming);
        account.targets[bearing.naming.index].reach = Reach::Applied;
        let paths = bearing.policy.scope.paths.iter();
        account.matched_paths.extend(paths.cloned());
        let fault = if guards(bearing) { &closure } else { &cause };
        account.note(fault.clone());
    }
}

/// The hostnames below a wildcard that have policies of their own, and `None` for the rest of it.
fn narrower_hosts<'a>(offered: &Host, bearings: &'a [Bearing]) -> BTreeSet<Option<&'a Host>> {
    let hosts = bearings.iter();
    let hosts = hosts.flat_map(|bearing| &bearing.policy.scope.hosts);
    let narrower = hosts.filter(|host| offered.covers(host) && *host != offered);
    narrower.map(Some).chain([None]).collect()
}

/// An offer's hostname or a part of it, with the policies that have all of that.
struct Place<'a> {
    offer: &'a Offer,
    only_host: Option<&'a Host>,
    bearings: Vec<&'a Bearing<'a>>,
}

impl<'a> Place<'a> {
    fn new(offer: &'a Offer, only_host: Option<&'a Host>, all: &'a [Bearing<'a>]) -> Self {
        let host = only_host.unwrap_or(&offer.host);
        let covers_host = |bearing: &&Bearing| {
            bearing.policy.scope.has_all_of(host) || has_original(&bearing.policy, offer)
        };
        Self {
            offer,
            only_host,
            bearings: all.iter().filter(covers_host).collect(),
        }
    }

    /// The rule with its policies, and a copy for each path within it that has more.
    fn copies(&self, policies: &mut RoutePolicies, rule: &Arc<Rule>) -> Vec<Arc<Rule>> {
        let mut bearings = self.bearings.clone();
        bearings.retain(|bearing| match &bearing.naming.part {
            Part::Rule(_, positions) => positions.contains(&rule.position),
            _ => true,
        });
        if bearings.is_empty() && self.only_host.is_none() {
            return vec![rule.clone()];
        }

        let matcher = &rule.matcher;
        let mut prefixes = BTreeSet::from([matcher.within.clone()]);
        for bearing in &bearings {
            for prefix in &bearing.policy.scope.paths {
                let overlap = overlap_with(prefix, matcher);
                if overlap == Overlap::Some && !self.has_narrower_copy(rule, prefix) {
                    prefixes.insert(Some(prefix.clone()));
                }
                if overlap != Overlap::None {
                    let account = policies.account(&bearing.naming);
                    account.matched_paths.insert(prefix.clone());
                }
            }
        }

        let mut copies = Vec::new();
        for within in prefixes.into_iter().rev() {
            let mut copy = Rule::clone(rule);
            copy.matcher.within = within;
            copy.matcher.only_host = self.only_host.cloned();
            self.impose(policies, &bearings, &mut copy);
            copies.push(Arc::new(copy));
        }
        copies
    }

    /// Whether another reader has made a copy of the rule that takes the requests below `prefix`.
    fn has_narrower_copy(&self, rule: &Rule, prefix: &str) -> bool {
        self.offer.rules().iter().any(|other| {
            let Some(within) = &other.matcher.within else {
                return false;
            };
            other.position == rule.position
                && other.matcher.path == rule.matcher.path
                && other.matcher.within > rule.matcher.within
                && overlap(within, &PathMatch::segments(prefix)) == Overlap::All
        })
    }

    /// Gives a rule all the guards of the policies that cover it, and the first of each setting.
    fn impose(&self, policies: &mut RoutePolicies, bearings: &[&Bearing], rule: &mut Rule) {
        let mut decided: Vec<(&Setting, &Source)> = Vec::new();
        for bearing in bearings {
            let policy = &bearing.policy;
            if !covers(policy, &rule.matcher) {
                continue;
            }
            let account = policies.account(&bearing.naming);
            account.targets[bearing.naming.index].reach = Reach::Applied;
            account.served.insert(self.offer.by.source.clone());

            for demand in &policy.guards.demands {
                rule.add_demand(demand);
            }
            for setting in &policy.settings {
                let earlier = decided
                    .iter()
                    .find(|(other, _)| other.competes_with(setting));
                let winner = match earlier {
                    Some((same, by)) if *same == setting || **by == policy.source => continue,
                    Some((_, by)) => Source::clone(by),
                    None if setting.is_set_on(rule) => rule.source.clone(),
                    None => {
                        setting.apply(rule);
                        decided.push((setting, &policy.source));
                        continue;
                    }
                };
                let field = setting.field();
                account.note(RoutePolicyFault::Overridden { field, winner });
            }
        }
    }

    /// The callback and the logout path of a login get rules of their own, since the target may
    /// have none for them, or one that the policy does not cover.
    fn login_rules(&self, policies: &mut RoutePolicies) -> Vec<Arc<Rule>> {
        let host = self.only_host.unwrap_or(&self.offer.host);
        let mut rules: Vec<Arc<Rule>> = Vec::new();
        for bearing in &self.bearings {
            let guards = &bearing.policy.guards;
            let Some(login) = &guards.login else {
                continue;
            };
            // The login answers these paths itself, and no other credential may come before it.
            let demands = guards.demands.iter().filter(|demand| {
                matches!(
                    ***demand,
                    Demand::Addresses(_) | Demand::ClientCertificate(_)
                )
            });
            let demands = Vec::from_iter(demands.chain([&login.demand]).cloned());
            for path in &login.paths {
                let owner = policies.login_paths.entry(LoginPath {
                    namespace: self.offer.namespace().clone(),
                    host: host.clone(),
                    path: path.clone(),
                });
                let owner = owner.or_insert_with(|| demands.clone());
                if !can_stand_in(owner, &demands) {
                    let fault = RoutePolicyFault::LoginPathTaken {
                        host: host.clone(),
                        path: path.clone(),
                    };
                    policies.account(&bearing.naming).note(fault);
                    continue;
                }
                let mut rule = self.new_rule(path, Action::Respond(404));
                rule.policy_mut().demands = demands.clone();
                rules.push(Arc::new(rule));
            }
        }
        rules
    }

    /// The redirect of the nearest `appRoot`.
    fn root_rule(&self, policies: &mut RoutePolicies) -> Option<Arc<Rule>> {
        let settings = self.bearings.iter();
        let mut settings = settings.flat_map(|bearing| &bearing.policy.settings);
        let root = settings.find_map(|setting| match setting {
            Setting::AppRoot(root) => Some(root.clone()),
            _ => None,
        })?;
        let redirect = Redirect {
            status: 302,
            scheme: None,
            host: None,
            port: None,
            path: Some(PathEdit::Whole(root)),
        };
        let mut rule = self.new_rule("/", Action::Redirect(redirect));
        self.impose(policies, &self.bearings, &mut rule);
        Some(Arc::new(rule))
    }

    fn new_rule(&self, path: &str, action: Action) -> Rule {
        let by = &self.offer.by;
        let matcher = Matcher {
            only_host: self.only_host.cloned(),
            ..Matcher::for_path(PathMatch::Exact(path.into()))
        };
        Rule::new(by.source.clone(), by.created, matcher, action)
    }
}

/// Whether a login's path with the demands of `owner` also serves a login with those of `other`.
fn can_stand_in(owner: &[Arc<Demand>], other: &[Arc<Demand>]) -> bool {
    let is_alike = |(owner, other): (&Arc<Demand>, &Arc<Demand>)| match (&**owner, &**other) {
        (Demand::Oidc(owner), Demand::Oidc(other)) => owner.shares_sessions_with(other),
        _ => owner == other,
    };
    owner.len() == other.len() && owner.iter().zip(other).all(is_alike)
}

/// Another reader may have narrowed the rule already.
fn overlap_with(prefix: &str, matcher: &Matcher) -> Overlap {
    let of_path = overlap(prefix, &matcher.path);
    match &matcher.within {
        Some(within) if of_path == Overlap::Some => overlap(prefix, &PathMatch::segments(within)),
        _ => of_path,
    }
}

fn covers(policy: &Parsed, matcher: &Matcher) -> bool {
    let mut prefixes = policy.scope.paths.iter();
    policy.scope.paths.is_empty()
        || prefixes.any(|prefix| overlap_with(prefix, matcher) == Overlap::All)
}
