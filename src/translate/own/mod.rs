//! Stage 3, own: gives each hostname one owner, and each offer its standing.
//!
//! ```text
//! admin.example.com   owner shop, on the default tunnel
//!     Ingress shop/admin     Owner
//!     Ingress blog/extra     Sharer   it adds paths beside the owner's
//!     HTTPRoute blog/grab    Lost     it gets the fault HostnameConflict
//! ```
//!
//! `owner` picks the owner, from the `ledger` or else by `ranks`. `standing` then places the offers.

pub mod entry;
pub mod ledger;
mod owner;
mod ranks;
mod standing;

use super::admit::Admitted;
use super::annotations::Publish;
use super::faults::Faults;
use super::read::Findings;
use super::read::offer::{Offer, TunnelChoice};
use super::read::section::{Entrance, EntranceKind};
use crate::model::Source;
use crate::model::fault::OwnershipFault;
use entry::{Entry, Owner, Placed, Scope, Subject};
use ledger::Ledger;
use standing::{is_overridden, is_owners_group, shadowing_rules, standings};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

pub struct Owned<'a> {
    pub entries: BTreeMap<Subject, Entry>,
    pub findings: Findings<'a>,
}

pub fn own<'a>(admitted: Admitted<'a>, ledger: &Ledger, faults: &mut Faults) -> Owned<'a> {
    let findings = admitted.findings;
    report_shadowed_hostnames(&admitted.offers, faults);

    let mut contests: BTreeMap<Subject, Vec<Offer>> = BTreeMap::new();
    for offer in admitted.offers {
        // Most hostnames have one offer, and a vector's first growth would make room for four.
        let rivals = contests.entry(Subject::of(&offer));
        rivals.or_insert_with(|| Vec::with_capacity(1)).push(offer);
    }
    for host in findings.needs.dormant.keys() {
        if ledger.owner_of(host.as_str()).is_some() {
            contests.entry(Subject::named(host)).or_default();
        }
    }

    let mut entries = BTreeMap::new();
    for (subject, offers) in contests {
        let entry = settle(&findings, ledger, &subject, offers);
        report_conflicts(&entry, faults);
        entries.insert(subject, entry);
    }
    Owned { entries, findings }
}

fn settle(
    findings: &Findings,
    ledger: &Ledger,
    subject: &Subject,
    mut offers: Vec<Offer>,
) -> Entry {
    let owner = owner_of(findings, ledger, subject, &offers);
    if let Some(owner) = &owner {
        offers.extend(followers(owner, &offers));
    }
    let standings = standings(findings, &subject.host, owner.as_ref(), &offers);
    let placed = offers.into_iter().zip(standings);
    let offers = placed.map(|(offer, standing)| Rc::new(Placed { offer, standing }));
    Entry {
        owner,
        offers: offers.collect(),
    }
}

fn owner_of(
    findings: &Findings,
    ledger: &Ledger,
    subject: &Subject,
    offers: &[Offer],
) -> Option<Owner> {
    let dormant = match subject.scope {
        Scope::Everywhere => findings.needs.dormant.get(&subject.host),
        Scope::Tunnel(_) => None,
        Scope::Port(_) => return None,
    };
    let rules = shadowing_rules(offers);
    // A Gateway's Service is its own, so an offer there takes nothing from anyone.
    let competing: Vec<_> = offers
        .iter()
        .filter(|offer| !offer.entrance().is_exclusive() && !is_overridden(offer, &rules))
        .collect();
    let recorded = ledger.owner_of(&subject.ledger_name());
    owner::pick(findings.inputs, &competing, recorded, dormant)
}

/// Copies of the owner's offers that chose no tunnel, for the tunnel that the hostname leads to.
/// cert-manager's solver needs this where the Ingress that it is for has a tunnel of its own.
fn followers(owner: &Owner, offers: &[Offer]) -> Vec<Offer> {
    let follows = |offer: &&Offer| {
        offer.by.tunnel == TunnelChoice::FollowsHostname
            && offer.dns.publish != Publish::No
            && *offer.namespace() == owner.namespace
            && owner.group.as_ref() == Some(&offer.section.group)
            && !is_owners_group(owner, &offer.section)
    };
    let following: Vec<_> = offers.iter().filter(follows).collect();
    if following.is_empty() {
        return Vec::new();
    }
    let owners_sections: BTreeMap<_, _> = offers
        .iter()
        .filter(|offer| is_owners_group(owner, &offer.section))
        .map(|offer| (EntranceKind::from(offer.entrance()), &offer.section))
        .collect();
    let mut copies = Vec::new();
    for offer in following {
        if let Some(section) = owners_sections.get(&offer.entrance().into()) {
            let mut copy = offer.moved_to(section);
            copy.dns.limit_to(Publish::No);
            copy.has_followed = true;
            copies.push(copy);
        }
    }
    copies
}

/// Each object that loses is told once, and for the tunnel rather than for the LAN.
fn report_conflicts(entry: &Entry, faults: &mut Faults) {
    if entry.lost_offers().next().is_none() {
        return;
    }
    let served = entry.offers.iter().filter(|placed| placed.is_served());
    let granted: BTreeSet<_> = served.map(|placed| Wish::of(&placed.offer)).collect();
    let mut conflicts: BTreeMap<&Source, &OwnershipFault> = BTreeMap::new();
    for placed in &entry.offers {
        let offer = &placed.offer;
        let Some(conflict) = placed.conflict() else {
            continue;
        };
        // A weak offer expects to give way, and an object cannot conflict with itself.
        if !offer.is_firm() || offer.entrance().is_exclusive() || granted.contains(&Wish::of(offer))
        {
            continue;
        }
        if offer.entrance().is_public() || !conflicts.contains_key(&offer.by.source) {
            conflicts.insert(&offer.by.source, conflict);
        }
    }
    for (object, conflict) in conflicts {
        faults.raise(object, conflict.clone());
    }
}

/// What an object wants of a hostname, whichever of its offers says so.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Wish<'a> {
    object: &'a Source,
    entrance: &'a Entrance,
    is_stream: bool,
}

impl<'a> Wish<'a> {
    fn of(offer: &'a Offer) -> Self {
        Self {
            object: &offer.by.source,
            entrance: offer.entrance(),
            is_stream: offer.is_stream(),
        }
    }
}

/// A hand-written rule comes before Envoy, so it takes the requests of every hostname that it
/// covers, whoever owns that one.
fn report_shadowed_hostnames(offers: &[Offer], faults: &mut Faults) {
    let rules = shadowing_rules(offers);
    if rules.is_empty() {
        return;
    }
    let shadows: BTreeSet<_> = rules
        .iter()
        .map(|rule| (rule.entrance(), rule.host.clone()))
        .collect();
    for offer in offers {
        if offer.is_hand_written() || !offer.is_firm() || !offer.by.lan.allows(offer.entrance()) {
            continue;
        }
        let mut patterns = offer.host.and_wider();
        if patterns.any(|pattern| shadows.contains(&(offer.entrance(), pattern))) {
            let fault = OwnershipFault::UnderHandWrittenRule {
                host: offer.host.clone(),
                tunnel: offer.section.tunnel.clone(),
            };
            faults.raise(&offer.by.source, fault);
        }
    }
}
