//! A quick measure of offers, which can be added up over the parts of a cluster.

use crate::model::hostname::Host;
use crate::translate::read::section::EntranceKind;
use std::collections::BTreeMap;

pub const MAX_HOSTNAMES: usize = 20_000;
pub const MAX_ROUTES: usize = 50_000;

#[derive(Clone, Copy, Default)]
pub struct Volume {
    offers: usize,
    routes_of_names: usize,
    routes_of_wildcards: usize,
}

impl Volume {
    pub fn count(&mut self, host: &Host, routes: usize) {
        self.offers += 1;
        match host.wildcard_suffix() {
            Some(_) => self.routes_of_wildcards += routes,
            None => self.routes_of_names += routes,
        }
    }

    /// Assumes that every wildcard covers every hostname, which is nearly always enough.
    pub fn surely_fits(self) -> bool {
        let routes = self.routes_of_names + self.routes_of_wildcards * self.offers;
        self.offers <= MAX_HOSTNAMES && routes <= MAX_ROUTES
    }

    fn combine(&mut self, other: Self, operation: fn(usize, usize) -> usize) {
        self.offers = operation(self.offers, other.offers);
        self.routes_of_names = operation(self.routes_of_names, other.routes_of_names);
        self.routes_of_wildcards = operation(self.routes_of_wildcards, other.routes_of_wildcards);
    }
}

#[derive(Clone, Default)]
pub struct Volumes(pub(super) BTreeMap<EntranceKind, Volume>);

impl Volumes {
    pub fn surely_fit(&self) -> bool {
        self.0.values().all(|volume| volume.surely_fits())
    }

    pub fn add(&mut self, other: &Self) {
        for (kind, volume) in &other.0 {
            let total = self.0.entry(*kind).or_default();
            total.combine(*volume, usize::saturating_add);
        }
    }

    pub fn without(mut self, other: &Self) -> Self {
        for (kind, volume) in &other.0 {
            let total = self.0.entry(*kind).or_default();
            total.combine(*volume, usize::saturating_sub);
        }
        self
    }
}
