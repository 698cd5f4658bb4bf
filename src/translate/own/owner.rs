//! Picks a hostname's owner. This is the only place that does.
//!
//! Unless the rescue path wants the hostname:
//!
//! 1. The namespace in the ledger keeps the hostname while it has a firm offer for it.
//! 2. It also keeps it while one of its objects names the hostname and cannot be served.
//! 3. Otherwise the hostname is free, and goes to the offer that `ranks` puts first. Between two new
//!    offers, that is the older object's.

use super::entry::Owner;
use super::ranks::{Precedence, Seniority, Traces, TunnelRank};
use crate::model::Source;
use crate::translate::inputs::Inputs;
use crate::translate::read::offer::{Offer, Strength};
use crate::translate::read::section::Group;
use itertools::Itertools;
use std::collections::BTreeSet;
use std::sync::Arc;

/// `recorded` is the namespace in the ledger. `dormant` are the objects that name the hostname and
/// cannot be served now.
pub fn pick(
    inputs: Inputs,
    offers: &[&Offer],
    recorded: Option<&str>,
    dormant: Option<&BTreeSet<Source>>,
) -> Option<Owner> {
    if let Some(offer) = offers
        .iter()
        .find(|offer| offer.strength == Strength::Overriding)
    {
        return owner_in(inputs, offers, offer.namespace());
    }
    if let Some(namespace) = recorded {
        let owner = owner_in(inputs, offers, namespace);
        if owner
            .as_ref()
            .is_some_and(|owner| owner.strength != Strength::Weak)
        {
            return owner;
        }
        let mut dormant = dormant.into_iter().flatten();
        if let Some(object) = dormant.find(|object| *object.key.namespace == *namespace) {
            return Some(Owner {
                strength: Strength::Firm,
                ..owner.unwrap_or_else(|| dormant_owner(object))
            });
        }
    }
    owner_in(inputs, offers, first_namespace(inputs, offers)?)
}

/// The namespace of the offer that goes first in the most senior group.
fn first_namespace<'a>(inputs: Inputs, offers: &[&'a Offer]) -> Option<&'a Arc<str>> {
    let (tunnel, group) = best(
        offers,
        |offer| (&offer.section.tunnel, &offer.section.group),
        |offer| Seniority::of(inputs, offer),
    )?;
    let in_group = matching(offers, |offer| {
        offer.section.tunnel == *tunnel && offer.section.group == *group
    });
    best(&in_group, Offer::namespace, |offer| {
        (Traces::of(inputs, offer, offers), Precedence::of(offer))
    })
}

/// The owner that the namespace would be, if it has an offer.
fn owner_in(inputs: Inputs, offers: &[&Offer], namespace: &str) -> Option<Owner> {
    let owners_offers = matching(offers, |offer| **offer.namespace() == *namespace);
    // One firm offer makes a firm owner.
    let strength = owners_offers.iter().map(|offer| offer.strength).min()?;
    let tunnel = best(
        &owners_offers,
        |offer| &offer.section.tunnel,
        |offer| TunnelRank::of(inputs, offer),
    )?;
    let on_tunnel = matching(&owners_offers, |offer| offer.section.tunnel == *tunnel);
    let group = senior_group(inputs, &on_tunnel);
    let in_group = matching(&on_tunnel, |offer| {
        group.is_none_or(|group| offer.section.group == *group)
    });
    let first = in_group.iter().min_by_key(|offer| Precedence::of(offer))?;
    let namespaces = in_group.iter().flat_map(|offer| offer.by.namespaces());
    Some(Owner {
        namespace: first.namespace().clone(),
        source: first.by.author.source.clone(),
        strength,
        tunnel: Some(tunnel.clone()),
        group: group.cloned(),
        namespaces: namespaces.cloned().collect(),
    })
}

fn dormant_owner(object: &Source) -> Owner {
    Owner {
        namespace: object.key.namespace.clone(),
        source: object.clone(),
        strength: Strength::Firm,
        tunnel: None,
        group: None,
        namespaces: BTreeSet::from([object.key.namespace.clone()]),
    }
}

/// Of offers on one tunnel, the group that serves the hostname in Envoy.
pub fn senior_group<'a>(inputs: Inputs, offers: &[&'a Offer]) -> Option<&'a Group> {
    // An internal Gateway leaves the tunnel to another Gateway that wants the hostname as much.
    let of_external_gateways = offers.iter().filter(|offer| {
        matches!(offer.section.group, Group::Gateway(_)) && !offer.section.is_internal
    });
    let external = of_external_gateways.map(|offer| offer.strength).min();
    let yields = |offer: &Offer| {
        offer.section.is_internal && external.is_some_and(|strength| strength <= offer.strength)
    };
    best(
        &matching(offers, |offer| !offer.is_hand_written() && !yields(offer)),
        |offer| &offer.section.group,
        |offer| Seniority::of(inputs, offer),
    )
}

fn matching<'a>(offers: &[&'a Offer], is_wanted: impl Fn(&Offer) -> bool) -> Vec<&'a Offer> {
    let offers = offers.iter().copied();
    offers.filter(|offer| is_wanted(offer)).collect()
}

/// What the lowest-ranked offer has. Ranks need look-ups, and are left out where all offers agree.
fn best<'a, T: PartialEq, Rank: Ord>(
    offers: &[&'a Offer],
    what: impl Fn(&'a Offer) -> T,
    rank: impl Fn(&'a Offer) -> Rank,
) -> Option<T> {
    if offers.iter().map(|offer| what(offer)).all_equal() {
        return offers.first().map(|offer| what(offer));
    }
    let lowest = offers.iter().min_by_key(|offer| rank(offer))?;
    Some(what(lowest))
}

#[cfg(test)]
mod tests {
    use crate::translate::small_cluster::{HOST, SmallCluster};
    use serde_json::json;

    /// What a namespace has that names the hostname.
    #[derive(Clone, Copy, Debug)]
    enum Has {
        Nothing,
        Ingress,
        /// An Ingress whose class does not exist.
        DormantIngress,
    }

    #[test]
    fn the_ledger_goes_before_age_while_its_namespace_names_the_hostname() {
        use Has::*;
        // What `old` has, what `young` has, the namespace in the ledger, and the owner.
        let cases = [
            (Ingress, Ingress, None, Some("old")),
            (Ingress, Ingress, Some("young"), Some("young")),
            (Ingress, Ingress, Some("gone"), Some("old")),
            (Ingress, Nothing, Some("young"), Some("old")),
            (Ingress, DormantIngress, Some("young"), Some("young")),
            (DormantIngress, Ingress, None, Some("young")),
            (DormantIngress, Nothing, Some("young"), None),
        ];
        for (old, young, recorded, expected) in cases {
            let mut cluster = SmallCluster::new();
            for (namespace, has) in [("old", old), ("young", young)] {
                match has {
                    Nothing => {}
                    Ingress => cluster.add_ingress(namespace, json!({})),
                    DormantIngress => {
                        let patch = json!({"spec": {"ingressClassName": "missing"}});
                        cluster.add_ingress(namespace, patch);
                    }
                }
            }
            if let Some(namespace) = recorded {
                cluster.record_owner(HOST, namespace);
            }
            let table = cluster.table();
            let owner = table
                .entries
                .values()
                .find_map(|entry| entry.owner.as_ref());
            let namespace = owner.map(|owner| &*owner.namespace);
            assert_eq!(namespace, expected, "{old:?} {young:?} {recorded:?}");
        }
    }
}
