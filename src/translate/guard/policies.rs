//! Which CloudflareAccessPolicy has each hostname.
//!
//! Cloudflare gives a hostname one application, and so it has one policy. That must name an offer
//! for the hostname, and be in the owner's namespace, that of the owner's Gateway, or edgepod's own.

use crate::api::access_policy::CloudflareAccessPolicy;
use crate::model::Key;
use crate::model::fault::AccessFault;
use crate::model::hostname::Host;
use crate::model::path_set::PathSet;
use crate::model::route::Guard;
use crate::translate::inputs::Inputs;
use crate::translate::own::Owned;
use crate::translate::own::entry::{Entry, Owner, Placed, Scope};
use crate::translate::read::offer::Offer;
use crate::translate::snapshot::Metadata;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

#[derive(Default)]
pub struct Policies {
    pub by_host: BTreeMap<Host, HostPolicy>,
    /// The first reason why each policy does not guard all that it names.
    pub faults: BTreeMap<Key, AccessFault>,
}

pub struct HostPolicy {
    pub key: Key,
    /// The tunnel that the hostname leads to.
    pub tunnel: Key,
    /// The paths that need its login. They follow the spec at once, whatever Cloudflare has so far,
    /// so that during a change a request must pass both the old and the new.
    pub paths: Arc<PathSet>,
    /// What Envoy verifies. It is `None` until the application is there, and once the policy is
    /// being deleted.
    pub guard: Option<Arc<Guard>>,
}

impl Policies {
    pub fn assign(owned: &Owned) -> Self {
        let mut policies = Self::default();
        for (subject, entry) in &owned.entries {
            let naming = policies_naming(entry.offers.iter());
            // A stream with no hostname has the login of its port, if any.
            if naming.is_empty() || matches!(subject.scope, Scope::Port(_)) {
                continue;
            }
            if subject.host.is_any() {
                for policy in naming {
                    policies.refuse(policy, AccessFault::RuleWithoutHostname);
                }
            } else if let Some(owner) = &entry.owner {
                policies.assign_one(owned.findings.inputs, &subject.host, owner, entry);
            }
        }
        policies
    }

    fn assign_one(&mut self, inputs: Inputs, host: &Host, owner: &Owner, entry: &Entry) {
        let speaks_for_owner = |object: &Key| {
            inputs.settings.trusts(object) || owner.namespaces.contains(&object.namespace)
        };
        for key in policies_naming(entry.offers.iter()) {
            if !speaks_for_owner(key) {
                let host = host.clone();
                let owner = owner.source.clone();
                self.refuse(key, AccessFault::NotTheOwner { host, owner });
            }
        }
        // A stranger's route that has lost brings no policy, not even that of the owner's Gateway.
        let is_lost_by_stranger = |placed: &Placed| {
            placed.conflict().is_some() && !speaks_for_owner(&placed.offer.by.author.source.key)
        };
        let offers = entry
            .offers
            .iter()
            .filter(|placed| !is_lost_by_stranger(placed));
        let brought = policies_naming(offers);
        let mut permitted = Vec::new();
        for key in policies_naming(entry.offers.iter()) {
            // A login that is already there stays all the same, or the hostname would open.
            if let Some(object) = inputs.snapshot.access_policies.get(key)
                && speaks_for_owner(key)
                && (brought.contains(key) || guard_of(object, host).is_some())
            {
                permitted.push((key, object));
            }
        }
        // The policy that already has the application keeps it. Otherwise the oldest gets it.
        permitted.sort_by_key(|(_, object)| {
            let lacks_application = guard_of(object, host).is_none();
            (lacks_application, object.metadata.created())
        });
        let Some(((key, object), others)) = permitted.split_first() else {
            return;
        };
        // A dormant owner serves nothing that could be guarded.
        let Some(tunnel) = &owner.tunnel else {
            return;
        };
        for (other, _) in others {
            let host = host.clone();
            let first = (*key).clone();
            self.refuse(other, AccessFault::SecondPolicy { host, first });
        }
        let guard = if object.metadata.is_terminating() {
            None
        } else {
            guard_of(object, host).map(Arc::new)
        };
        let paths = object.spec.guarded_paths();
        if !paths.contains("/") && entry.public_offers().any(Offer::is_stream) {
            let host = host.clone();
            self.refuse(key, AccessFault::StreamWithPaths { host });
        }
        let policy = HostPolicy {
            paths: Arc::new(paths),
            key: (*key).clone(),
            tunnel: tunnel.clone(),
            guard,
        };
        self.by_host.insert(host.clone(), policy);
    }

    fn refuse(&mut self, policy: &Key, fault: AccessFault) {
        self.faults.entry(policy.clone()).or_insert(fault);
    }

    pub fn key_for(&self, host: &Host) -> Option<&Key> {
        self.by_host.get(host).map(|policy| &policy.key)
    }
}

/// Only what is offered through Cloudflare can have a login.
fn policies_naming<'a>(offers: impl Iterator<Item = &'a Rc<Placed>>) -> BTreeSet<&'a Key> {
    offers
        .map(|placed| &placed.offer)
        .filter(|offer| offer.entrance().is_public() && !offer.is_placeholder())
        .flat_map(|offer| &offer.by.login.policies)
        .collect()
}

fn guard_of(policy: &CloudflareAccessPolicy, host: &Host) -> Option<Guard> {
    let memory = &policy.status.as_ref()?.memory;
    let guard = Guard {
        audience: memory.applications.get(host.as_str())?.clone(),
        team_domain: memory.team_domain.clone()?,
        keys: memory.keys.clone()?,
        paths: policy.spec.guarded_paths(),
    };
    // Once the spec names another application, the tokens of the last one no longer pass.
    let is_current = policy.spec.application.as_ref().is_none_or(|named| {
        named.audience == guard.audience && named.team_domain == guard.team_domain
    });
    (is_current && !policy.spec.is_contradictory()).then_some(guard)
}
