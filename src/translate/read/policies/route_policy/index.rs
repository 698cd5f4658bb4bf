//! Which RoutePolicies name each object.

use super::account::Account;
use crate::model::hostname::Host;
use crate::model::policy::Demand;
use crate::model::{Kind, Source};
use crate::translate::read::offer::Offer;
use crate::translate::snapshot::{Metadata, Snapshot};
use itertools::Itertools;
use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

/// All RoutePolicies, and what has become of them so far.
#[derive(Default)]
pub struct RoutePolicies<'a> {
    pub accounts: Vec<Account<'a>>,
    /// The policies that name each object. Those for a section come first, and then the older.
    namings: HashMap<Source, Vec<Naming<'a>>>,
    /// The demands of the first login that has each callback and logout path of each hostname.
    pub(super) login_paths: HashMap<LoginPath, Vec<Arc<Demand>>>,
}

/// Logins compete for a path only within one namespace here. Between namespaces, the path goes to
/// the hostname's owner, which a later stage decides.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct LoginPath {
    pub namespace: Arc<str>,
    pub host: Host,
    pub path: String,
}

/// One entry of a policy's `targetRefs`.
#[derive(Clone)]
pub(super) struct Naming<'a> {
    /// The policy's place among the accounts.
    pub policy: usize,
    /// The entry's place among the targets.
    pub index: usize,
    pub part: Part<'a>,
}

#[derive(Clone, PartialEq)]
pub(super) enum Part<'a> {
    Whole,
    Listener(&'a str),
    /// A written rule of a route, and the positions of the model's rules that were made from it.
    Rule(&'a str, Range<usize>),
}

impl<'a> RoutePolicies<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let mut policies = Self::default();
        let all = snapshot.route_policies.values();
        let oldest_first = all.sorted_by_key(|object| object.metadata.created());
        for (policy, object) in oldest_first.enumerate() {
            let account = Account::new(object);
            for (index, target) in account.targets.iter().enumerate() {
                let part = match (target.object.kind, target.section) {
                    (Kind::Gateway | Kind::ListenerSet, Some(name)) => Part::Listener(name),
                    (Kind::HTTPRoute | Kind::GRPCRoute, Some(name)) => Part::Rule(name, 0..0),
                    _ => Part::Whole,
                };
                let namings = policies.namings.entry(target.object.clone()).or_default();
                namings.push(Naming {
                    policy,
                    index,
                    part,
                });
            }
            policies.accounts.push(account);
        }
        for namings in policies.namings.values_mut() {
            namings.sort_by_key(|naming| naming.part == Part::Whole);
        }
        policies
    }

    pub(super) fn is_empty(&self) -> bool {
        self.namings.is_empty()
    }

    pub(super) fn account(&mut self, naming: &Naming) -> &mut Account<'a> {
        &mut self.accounts[naming.policy]
    }

    pub fn any_names(&self, object: &Source) -> bool {
        self.namings.contains_key(object)
    }

    /// Notes which of the model's rules were made from a route's rule of that name.
    pub fn name_rules(&mut self, route: &Source, name: &str, made: &Range<usize>) {
        for naming in self.namings.get_mut(route).into_iter().flatten() {
            if let Part::Rule(wanted, positions) = &mut naming.part
                && *wanted == name
            {
                positions.clone_from(made);
            }
        }
    }

    /// What names the objects of an offer, the nearest object first.
    pub(super) fn namings_of(&self, offer: &Offer) -> Vec<Naming<'a>> {
        let mut found = Vec::new();
        for (object, listener) in offer.by.objects_and_listeners() {
            for naming in self.namings.get(object).into_iter().flatten() {
                let is_meant = match &naming.part {
                    Part::Whole => true,
                    Part::Listener(name) => listener == Some(name),
                    Part::Rule(_, positions) => !positions.is_empty(),
                };
                if is_meant {
                    found.push(naming.clone());
                }
            }
        }
        if !offer.neighbours().is_empty() {
            self.add_neighbours(offer, &mut found);
        }
        found
    }

    /// All the offers of a hostname must agree on which policy wins a field. So the Service's come
    /// first, and then the older, whichever Ingress they name.
    fn add_neighbours(&self, offer: &Offer, found: &mut Vec<Naming<'a>>) {
        let mut policies: HashSet<usize> = found.iter().map(|naming| naming.policy).collect();
        for ingress in offer.neighbours() {
            for naming in self.namings.get(ingress).into_iter().flatten() {
                if policies.insert(naming.policy) {
                    found.push(naming.clone());
                }
            }
        }
        found.sort_by_key(|naming| {
            let target = &self.accounts[naming.policy].targets[naming.index];
            let names_an_ingress = target.object.kind == Kind::Ingress;
            (names_an_ingress, naming.policy)
        });
    }
}
