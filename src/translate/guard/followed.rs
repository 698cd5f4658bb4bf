//! Joins the rules of the Ingresses that a Service follows at one hostname.
//!
//! Each Ingress has a rule that takes the whole hostname, so the one that is tried first gets every
//! request. It must be the owner's, and `read` has given each of those the policies of all. A
//! sharer's policy would act on the owner's requests, so it has no effect, and its guard can only
//! close the paths that it is for. Each policy that loses by this is told.

use super::way::{Part, Way};
use crate::model::fault::PolicyFault;
use crate::model::hostname::Host;
use crate::model::matcher::PathMatch;
use crate::model::path_set::PathSet;
use crate::model::policy::Demand;
use crate::model::route::Rule;
use crate::model::{Kind, Source};
use crate::translate::faults::Faults;
use itertools::Itertools;
use std::collections::BTreeSet;
use std::sync::Arc;

/// Paths that a sharer's guard is for.
struct Closure {
    /// It is empty for the whole hostname.
    prefix: String,
    fault: PolicyFault,
}

pub fn join(way: &mut Way, faults: &mut Faults) {
    let host = &way.host;
    let mut followed: Vec<&mut Part> = way
        .parts
        .iter_mut()
        .filter(|part| is_followed(part, host))
        .collect();
    let mut authors = followed
        .iter()
        .map(|part| &part.placed.offer.by.author.source);
    if authors.all_equal() || !followed.iter().any(|part| has_policy(part)) {
        return;
    }

    let owners_rules = rules_of_owner(&followed);
    let mut closures = Vec::new();
    for part in followed.iter().filter(|part| !part.placed.is_owners()) {
        closures.extend(closures_of(part, &owners_rules, faults));
    }
    report_policies(host, &followed, &closures, faults);

    // What is no RoutePolicy, such as one of Envoy Gateway's, is on its own Ingress's rule alone.
    let whole = owners_rules
        .iter()
        .filter(|rule| takes_whole_hostname(rule));
    let demands: Vec<_> = whole.flat_map(|rule| rule.demands()).collect();
    for part in &mut followed {
        if part.placed.is_owners() {
            add_demands(&mut part.rules, &demands);
            for closure in &closures {
                close_below(&mut part.rules, &closure.prefix);
            }
        } else if !part.protection.is_closed() {
            // A closed rule stays, or the owner's would lead to the Ingress that it protects.
            part.rules.clear();
        }
    }
}

fn is_followed(part: &Part, host: &Host) -> bool {
    let offer = &part.placed.offer;
    offer.by.source.kind == Kind::Service && offer.host == *host
}

fn has_policy(part: &Part) -> bool {
    let mut route_policies = part.placed.offer.policies();
    route_policies.next().is_some() || part.rules.iter().any(|rule| rule.policy.is_some())
}

fn rules_of_owner(followed: &[&mut Part]) -> Vec<Arc<Rule>> {
    let owners = followed.iter().filter(|part| part.placed.is_owners());
    owners.flat_map(|part| part.rules.clone()).collect()
}

/// The rules for a login's callback and for `appRoot` answer by themselves, at one path each.
fn is_for_one_path(rule: &Rule) -> bool {
    matches!(rule.matcher.path, PathMatch::Exact(_))
}

fn takes_whole_hostname(rule: &Rule) -> bool {
    !is_for_one_path(rule) && rule.matcher.within.is_none() && rule.matcher.only_host.is_none()
}

/// The path at or below which all of the rule's requests lie.
fn prefix_of(rule: &Rule) -> &str {
    match &rule.matcher.path {
        PathMatch::Exact(path) => path,
        _ => rule.matcher.within.as_deref().unwrap_or_default(),
    }
}

fn lies_below(path: &str, prefix: &str) -> bool {
    PathMatch::segments(prefix).may_cover(&PathMatch::segments(path))
}

/// Finds what a sharer guards and the owner does not, and tells its Ingress and the Service.
fn closures_of(sharer: &Part, owners_rules: &[Arc<Rule>], faults: &mut Faults) -> Vec<Closure> {
    let mut prefixes = BTreeSet::new();
    for rule in sharer.rules.iter().filter(|rule| !is_for_one_path(rule)) {
        for demand in rule.demands() {
            if is_demanded_by(owners_rules, rule, demand) {
                continue;
            }
            // TLS comes before any path, so a certificate is asked for on the whole hostname.
            match **demand {
                Demand::ClientCertificate(_) => prefixes.insert(""),
                _ => prefixes.insert(prefix_of(rule)),
            };
        }
    }

    let offer = &sharer.placed.offer;
    let ingress = &offer.by.author.source;
    let mut closures: Vec<Closure> = Vec::new();
    for prefix in prefixes {
        if closures
            .iter()
            .any(|wider| lies_below(prefix, &wider.prefix))
        {
            continue;
        }
        let fault = PolicyFault::SharedThroughService {
            host: offer.host.clone(),
            prefix: prefix.into(),
            ingress: ingress.clone(),
        };
        faults.raise(ingress, fault.clone());
        faults.raise(&offer.by.source, fault.clone());
        let prefix = prefix.into();
        closures.push(Closure { prefix, fault });
    }
    closures
}

/// Whether the owner makes the demand of all that a sharer's rule takes, as it does the Service's.
fn is_demanded_by(owners_rules: &[Arc<Rule>], shared: &Rule, demand: &Arc<Demand>) -> bool {
    owners_rules.iter().any(|rule| {
        let only_host = &rule.matcher.only_host;
        !is_for_one_path(rule)
            && (only_host.is_none() || *only_host == shared.matcher.only_host)
            && lies_below(prefix_of(shared), prefix_of(rule))
            && rule.demands().contains(demand)
    })
}

fn report_policies(host: &Host, followed: &[&mut Part], closures: &[Closure], faults: &mut Faults) {
    let owners = followed.iter().filter(|part| part.placed.is_owners());
    let of_owners = owners.flat_map(|part| part.placed.offer.policies());
    let in_force: BTreeSet<&Source> = of_owners.map(|(policy, _)| policy).collect();
    for (policy, paths) in followed
        .iter()
        .flat_map(|part| part.placed.offer.policies())
    {
        let mut closures = closures.iter();
        if let Some(closure) = closures.find(|closure| has_some_below(paths, &closure.prefix)) {
            faults.raise(policy, closure.fault.clone());
        } else if !in_force.contains(policy) {
            let host = host.clone();
            faults.raise(policy, PolicyFault::NotTheOwners { host });
        }
    }
}

fn has_some_below(paths: &PathSet, prefix: &str) -> bool {
    let mut beginnings = paths.beginnings().into_iter();
    paths.contains(prefix) || beginnings.any(|beginning| lies_below(beginning, prefix))
}

/// A login's callback is left out, since no other credential may come before it.
fn add_demands(rules: &mut [Arc<Rule>], demands: &[&Arc<Demand>]) {
    for rule in rules.iter_mut().filter(|rule| !is_for_one_path(rule)) {
        for demand in demands {
            Arc::make_mut(rule).add_demand(demand);
        }
    }
}

/// A rule that takes more than `prefix` gets a closed copy for it, which is tried first.
fn close_below(rules: &mut Vec<Arc<Rule>>, prefix: &str) {
    let mut copies = Vec::new();
    for rule in rules.iter_mut() {
        if lies_below(prefix_of(rule), prefix) {
            Arc::make_mut(rule).add_demand(&Demand::unmet());
        } else if !is_for_one_path(rule) && rule.matcher.within.is_none() {
            let mut copy = Rule::clone(rule).closed();
            copy.matcher.within = Some(prefix.into());
            copies.push(Arc::new(copy));
        }
    }
    rules.extend(copies);
}

#[cfg(test)]
mod tests {
    use crate::model::route::HeaderEdit;
    use crate::translate::small_cluster::SmallCluster;
    use serde_json::json;

    #[test]
    fn every_rule_sets_the_owners_headers_and_none_a_sharers() {
        let mut cluster = SmallCluster::new();
        let follows = json!({"cloudflare.unmango.dev/ingress-class": "nginx"});
        cluster.add(json!({
            "kind": "Service",
            "metadata": {"namespace": "edgepod-system", "name": "nginx", "annotations": follows},
            "spec": {"ports": [{"port": 80}]},
        }));
        for (namespace, name) in [("shop", "first"), ("shop", "second"), ("blog", "sharer")] {
            let patch = json!({"metadata": {"name": name}, "spec": {"ingressClassName": "nginx"}});
            cluster.add_ingress(namespace, patch);
        }
        for (namespace, name) in [("shop", "second"), ("blog", "sharer")] {
            cluster.add(json!({
                "kind": "RoutePolicy",
                "metadata": {"namespace": namespace, "name": name},
                "spec": {
                    "targetRefs": [{"kind": "Ingress", "name": name}],
                    "responseHeaders": {"set": {"x-from": name}},
                },
            }));
        }

        let table = cluster.table();
        let parts = table.ways.iter().flat_map(|way| &way.parts);
        let rules: Vec<_> = parts.flat_map(|part| &part.rules).collect();
        assert!(!rules.is_empty());
        for rule in rules {
            let expected = HeaderEdit::Set("x-from".into(), "second".into());
            assert_eq!(rule.edits.response, [expected]);
        }
    }
}
