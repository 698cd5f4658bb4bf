//! Stage 4, guard: gives every served rule its protection, and so completes the table.
//!
//! ```text
//! admin.example.com at the default tunnel    Login    Ingress shop/admin, Ingress blog/extra
//! admin.example.com at the LAN's HTTP port   Closed   no one can log in there
//! ```
//!
//! To learn whether a request needs a login, read `protection`, and `policies` for which policy a
//! hostname has. `demands` says the same of passwords, auth services and address lists.

mod demands;
mod followed;
pub mod policies;
pub mod protection;
mod reserve;
mod section;
#[cfg(test)]
mod tests;
pub mod way;

use super::faults::Faults;
use super::inputs::Inputs;
use super::own::Owned;
use super::own::entry::{Entry, Owner, Placed, Subject};
use super::read::Findings;
use super::read::section::Entrance;
use crate::model::hostname::Host;
use crate::model::{Key, Source};
use policies::Policies;
use protection::Decider;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use way::Way;

/// Who has each hostname and what protects it. Routes, DNS, Access and statuses are all made from
/// this one value, so they cannot disagree.
pub struct HostTable<'a> {
    pub entries: BTreeMap<Subject, Entry>,
    pub policies: Policies,
    pub ways: Vec<Way>,
    /// Hostnames that have no way at an entrance, and must not fall to a wildcard there.
    pub reserved: BTreeMap<Entrance, BTreeSet<Host>>,
    pub findings: Findings<'a>,
}

impl<'a> HostTable<'a> {
    pub fn inputs(&self) -> Inputs<'a> {
        self.findings.inputs
    }

    pub fn owner_of(&self, host: &Host) -> Option<&Owner> {
        self.entries.get(&Subject::named(host))?.owner.as_ref()
    }

    /// Every hostname that an object asks for, keeps dormant or balances.
    pub fn hostnames(&self) -> BTreeSet<Host> {
        let needs = &self.findings.needs;
        let offered = self.entries.keys().map(|subject| &subject.host);
        let all = offered
            .chain(needs.dormant.keys())
            .chain(needs.pools.keys());
        all.cloned().collect()
    }

    /// Whether the object has the hostname on the tunnel.
    pub fn serves(&self, object: &Source, host: &Host, tunnel: &Key) -> bool {
        let entry = self.entries.get(&Subject::named(host));
        let mut offers = entry.into_iter().flat_map(Entry::public_offers);
        offers.any(|offer| offer.by.source == *object && offer.section.tunnel == *tunnel)
    }
}

pub fn guard<'a>(owned: Owned<'a>, faults: &mut Faults) -> HostTable<'a> {
    let policies = Policies::assign(&owned);
    let decider = Decider {
        inputs: owned.findings.inputs,
        policies: &policies,
        certificates: &owned.findings.needs.certificates,
    };

    let mut by_section: BTreeMap<usize, Vec<&Rc<Placed>>> = BTreeMap::new();
    for placed in owned.entries.values().flat_map(|entry| &entry.offers) {
        let offer = &placed.offer;
        // cloudflared serves a hand-written rule itself.
        if offer.is_hand_written() {
            continue;
        }
        if let Some(fault) = decider.fault_of(offer) {
            faults.raise(&offer.by.source, fault);
        }
        by_section.entry(offer.section.id).or_default().push(placed);
    }
    let mut ways = Vec::new();
    for offers in by_section.into_values() {
        ways.extend(section::ways(&decider, &offers, faults));
    }
    for way in ways.iter_mut().filter(|way| !way.is_stream()) {
        let entry = &owned.entries[&Subject::of(&way.parts[0].placed.offer)];
        demands::settle(&decider, entry, way, faults);
    }

    HostTable {
        reserved: reserve::reserved_hostnames(&decider, &owned.entries, &ways),
        ways,
        policies,
        entries: owned.entries,
        findings: owned.findings,
    }
}
