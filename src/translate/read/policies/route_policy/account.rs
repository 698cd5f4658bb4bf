//! Keeps account of where a policy took effect, to say whether all that it asks for is in force.

use super::parsed::Parsed;
use crate::api::route_policy::RoutePolicy;
use crate::model::fault::RoutePolicyFault;
use crate::model::hostname::Host;
use crate::model::{Fault, Key, Kind, Source};
use crate::translate::snapshot::{Metadata, Snapshot};
use std::collections::BTreeSet;
use std::rc::Rc;

pub struct Account<'a> {
    pub object: &'a RoutePolicy,
    pub(super) targets: Vec<Target<'a>>,
    /// `None` until an offer of a target has come.
    pub(super) parsed: Option<Rc<Parsed>>,
    /// The objects whose rules it changed.
    pub served: BTreeSet<Source>,
    /// Those of its own hostnames and paths that some rule has.
    pub(super) matched_hosts: BTreeSet<Host>,
    pub(super) matched_paths: BTreeSet<String>,
    /// What came up while it was applied.
    pub(super) faults: Vec<Fault>,
}

pub(super) struct Target<'a> {
    pub object: Source,
    pub section: Option<&'a str>,
    pub reach: Reach,
}

/// How far a policy got with a target.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reach {
    NoOffer,
    OutOfScope,
    Applied,
}

pub fn targets_of(policy: &RoutePolicy) -> Vec<Source> {
    let targets = Account::new(policy).targets.into_iter();
    targets.map(|target| target.object).collect()
}

impl<'a> Account<'a> {
    pub(super) fn new(object: &'a RoutePolicy) -> Self {
        let namespace = object.metadata.key().namespace;
        let mut targets = Vec::new();
        let mut faults = Vec::new();
        for written in &object.spec.target_refs {
            let Ok(kind) = written.kind.parse() else {
                let fault = RoutePolicyFault::InvalidValue {
                    written: written.kind.clone(),
                    wanted: "a kind such as Ingress, HTTPRoute, Gateway or Service",
                };
                faults.push(Fault::from(fault).within("targetRefs"));
                continue;
            };
            targets.push(Target {
                object: Key::new(&namespace, &written.name).of(kind),
                section: written.section_name.as_deref(),
                reach: Reach::NoOffer,
            });
        }
        if object.spec.target_refs.is_empty() {
            let cure = "name an object in targetRefs";
            faults.push(RoutePolicyFault::Inconsistent { cure }.into());
        }
        Self {
            object,
            targets,
            parsed: None,
            served: BTreeSet::new(),
            matched_hosts: BTreeSet::new(),
            matched_paths: BTreeSet::new(),
            faults,
        }
    }

    /// A policy for a Gateway can meet the same trouble in a thousand routes, and the first of each
    /// sort says enough.
    pub(super) fn note(&mut self, fault: impl Into<Fault>) {
        let fault = fault.into();
        let mut noted = self.faults.iter();
        if !noted.any(|earlier| earlier.reason() == fault.reason()) {
            self.faults.push(fault);
        }
    }

    /// All that keeps it from being in force, the gravest first.
    pub fn shortfalls(&self, snapshot: &Snapshot) -> Vec<Fault> {
        let mut faults = Vec::new();
        if let Some(parsed) = &self.parsed {
            faults.extend(parsed.closure.clone());
            faults.extend(parsed.faults.iter().cloned());
        }
        faults.extend(self.faults.iter().cloned());
        faults.extend(self.unmatched().into_iter().map(Fault::from));
        for target in &self.targets {
            faults.extend(target.shortfall(snapshot).map(Fault::from));
        }
        faults
    }

    fn unmatched(&self) -> Vec<RoutePolicyFault> {
        let Some(parsed) = &self.parsed else {
            return Vec::new();
        };
        let no_match = |what, written| RoutePolicyFault::NoMatch { what, written };
        let mut faults = Vec::new();
        for host in &parsed.scope.hosts {
            if !self.matched_hosts.contains(host) {
                faults.push(no_match("hostname", host.to_string()));
            }
        }
        // A path is only sought under the hostnames.
        if faults.is_empty() {
            for path in &parsed.scope.paths {
                if !self.matched_paths.contains(path) {
                    faults.push(no_match("path", path.clone()));
                }
            }
        }
        faults
    }
}

impl Target<'_> {
    fn shortfall(&self, snapshot: &Snapshot) -> Option<RoutePolicyFault> {
        let target = self.object.clone();
        if snapshot.metadata(&target).is_none() {
            return Some(RoutePolicyFault::NoTarget { target });
        }
        let has_sections = matches!(
            target.kind,
            Kind::Gateway | Kind::ListenerSet | Kind::HTTPRoute | Kind::GRPCRoute
        );
        match (self.reach, self.section) {
            (Reach::NoOffer, Some(section)) if has_sections => {
                let section = section.into();
                Some(RoutePolicyFault::NoSection { target, section })
            }
            (Reach::NoOffer, _) => Some(RoutePolicyFault::TargetNotServed { target }),
            (Reach::OutOfScope, _) => Some(RoutePolicyFault::TargetOutOfScope { target }),
            (Reach::Applied, Some(_)) if !has_sections => {
                Some(RoutePolicyFault::HasNoSections { target })
            }
            (Reach::Applied, _) => None,
        }
    }
}
