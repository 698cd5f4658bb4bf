//! Decides what a request must pass. This is the only place that does, and `serve` passes its
//! answer on to Envoy unchanged.
//!
//! An offer asks for a login when a CloudflareAccessPolicy names one of its objects, or when one of
//! them has the annotation `access: required`. `policies` says which policy a hostname has. No one
//! can log in on the LAN or at a Gateway's Service, so there the question is only open or closed:
//!
//! | The hostname, or the offer                         | On a tunnel | Elsewhere                 |
//! |----------------------------------------------------|-------------|---------------------------|
//! | has no policy, and asks for none                   | open        | open                      |
//! | has a policy, with its Access application          | login       | 403, open with `allowLan` |
//! | has a policy, with no application yet              | 503         | 403, open with `allowLan` |
//! | has a policy that leaves this path out             | open        | open                      |
//! | is named by a policy other than its hostname's     | 503         | 403, open with `allowLan` |
//! | has `access: required`, and no policy names it     | 503         | 403                       |
//! | is kept from this entrance by the annotation `lan` | 404         | 404                       |
//!
//! A policy leaves out the paths below its `bypass` and, if it has `paths`, all but those below
//! them. Of the two lists the longer prefix decides. A request that only spells a guarded path in
//! another way is refused by `model::lineup`.
//!
//! A hostname's policy holds whoever's rule takes the request. Three more rules each have a function
//! here: for a sharer's rule, for a rule that is inherited from a wildcard, and for a stream. A
//! tunnel's hand-written rule never reaches Envoy, and has no protection.
//!
//! `serve` never opens what is closed here. It may withhold a guarded stream, while the rules of
//! Cloudflare's dashboard would not demand its login.

use super::policies::Policies;
use crate::model::Key;
use crate::model::chain::Certificates;
use crate::model::fault::AccessFault;
use crate::model::hostname::Host;
use crate::model::path_set::PathSet;
use crate::model::route::{Guard, Rule};
use crate::translate::inputs::Inputs;
use crate::translate::read::offer::Offer;
use crate::translate::read::section::Entrance;
use itertools::Itertools;
use std::collections::BTreeMap;
use std::sync::Arc;

/// It has no default, so nothing is served for which none was decided.
#[derive(Clone, Debug, PartialEq)]
pub enum Protection {
    Open,
    /// The request must carry a token of this Access application, if it is for the guard's paths.
    Login(Arc<Guard>),
    Closed(Closed),
    /// These paths are closed, and the others are open. A stream never has this.
    ClosedAt(Arc<PathSet>, Closed),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Closed {
    /// A login was asked for, and is not in force. It may be on its way, or be in conflict.
    AwaitingLogin,
    /// A login is needed, and no one can log in at this entrance.
    NoLoginHere,
    /// It is served only at other entrances.
    Elsewhere,
    /// It has a guard that cannot be honoured.
    GuardNotHonoured,
    /// A client certificate is needed, and is not asked for at this entrance.
    NoCertificateHere,
}

impl Closed {
    pub fn status(self) -> u16 {
        match self {
            Self::AwaitingLogin | Self::GuardNotHonoured => 503,
            Self::NoLoginHere | Self::NoCertificateHere => 403,
            Self::Elsewhere => 404,
        }
    }

    fn for_lack_of_login(entrance: &Entrance) -> Protection {
        if entrance.is_public() {
            Protection::Closed(Self::AwaitingLogin)
        } else {
            Protection::Closed(Self::NoLoginHere)
        }
    }
}

impl Protection {
    fn closed_at(paths: &Arc<PathSet>, why: Closed) -> Self {
        if paths.is_everything() {
            Self::Closed(why)
        } else {
            Self::ClosedAt(paths.clone(), why)
        }
    }

    /// Whether it is closed on every path.
    pub fn is_closed(&self) -> bool {
        matches!(self, Self::Closed(_))
    }
}

/// Which of the hostnames that lead to one port have a policy.
#[derive(Clone, Copy)]
pub enum PortLogin<'a> {
    Nowhere,
    Everywhere(&'a Key),
    Mixed,
}

/// One of the owner's offers for a hostname, with what [`Decider::of_offer`] gave it.
pub type OwnersOffer<'a> = (&'a Offer, Protection);

pub struct Decider<'a> {
    pub inputs: Inputs<'a>,
    pub policies: &'a Policies,
    pub certificates: &'a BTreeMap<String, Arc<Certificates>>,
}

impl Decider<'_> {
    /// What the hostname's policy demands at this entrance.
    pub fn by_policy(&self, host: &Host, entrance: &Entrance) -> Protection {
        let Some(policy) = self.policies.by_host.get(host) else {
            return Protection::Open;
        };
        if !entrance.is_public() {
            if self.allows_lan(&policy.key) {
                return Protection::Open;
            }
            return Protection::closed_at(&policy.paths, Closed::NoLoginHere);
        }
        match &policy.guard {
            Some(guard) => Protection::Login(guard.clone()),
            None => Protection::closed_at(&policy.paths, Closed::AwaitingLogin),
        }
    }

    /// The protection of an offer's rules at the hostname that they were written for.
    pub fn of_offer(&self, offer: &Offer) -> Protection {
        if self.unmet_wish(offer).is_some() {
            return Closed::for_lack_of_login(offer.entrance());
        }
        self.by_policy(&offer.host, offer.entrance())
    }

    /// Why the offer does not get what it asks for. Each policy that names it must be its
    /// hostname's, unless that policy does without a login at this entrance.
    pub fn unmet_wish(&self, offer: &Offer) -> Option<AccessFault> {
        let wish = &offer.by.login;
        if wish.is_required && wish.policies.is_empty() {
            let host = offer.host.clone();
            let object = offer.by.source.clone();
            return Some(AccessFault::NoPolicy { host, object });
        }
        let is_met = |policy: &Key| {
            self.policies.key_for(&offer.host) == Some(policy)
                || (!offer.entrance().is_public() && self.allows_lan(policy))
        };
        let policy = wish.policies.iter().find(|policy| !is_met(policy))?.clone();
        let host = offer.host.clone();
        Some(AccessFault::PolicyCannotGuard { host, policy })
    }

    /// What the offer's object is told, which is once, for its tunnel. A stream with no hostname
    /// has the login of its port, and `of_stream` judges that.
    pub fn fault_of(&self, offer: &Offer) -> Option<AccessFault> {
        let has_ports_login = offer.is_stream() && offer.host.is_any();
        if !offer.entrance().is_public() || offer.is_placeholder() || has_ports_login {
            return None;
        }
        self.unmet_wish(offer)
    }

    /// What the hostname demands of the rules that it inherits. If all that its owner serves there
    /// is closed, so are they.
    pub fn of_hostname(
        &self,
        host: &Host,
        entrance: &Entrance,
        owners: &[OwnersOffer],
    ) -> Protection {
        let mut is_any_closed = false;
        for (offer, protection) in owners {
            if protection.is_closed() {
                is_any_closed |= !offer.is_placeholder();
            } else if !offer.rules().is_empty() {
                return self.by_policy(host, entrance);
            }
        }
        if is_any_closed {
            return Closed::for_lack_of_login(entrance);
        }
        self.by_policy(host, entrance)
    }

    /// The protection of a sharer's rule, with the owner's offer that closes it, if one does.
    /// Otherwise a narrower path would let anyone answer in the middle of what is closed.
    pub fn of_shared_rule<'a>(
        &self,
        sharer: &Offer,
        rule: &Rule,
        owners: &[OwnersOffer<'a>],
    ) -> (Protection, Option<&'a Offer>) {
        for (owner, protection) in owners {
            let mut paths = owner.rules().iter().map(|above| &above.matcher.path);
            if protection.is_closed() && paths.any(|path| path.may_cover(&rule.matcher.path)) {
                return (protection.clone(), Some(owner));
            }
        }
        (self.of_offer(sharer), None)
    }

    /// The protection of a wildcard's rule at a narrower hostname: the stricter of the two.
    pub fn of_inherited(
        &self,
        wildcard: &Host,
        at_wildcard: &Protection,
        host: &Host,
        at_host: &Protection,
    ) -> Protection {
        match (at_wildcard, at_host) {
            (Protection::Closed(_), _) | (_, Protection::Open) => at_wildcard.clone(),
            (Protection::Open, _) | (_, Protection::Closed(_)) => at_host.clone(),
            // Cloudflare issues a token for one application, so no visitor could pass both logins.
            (Protection::Login(wider), Protection::Login(narrower)) => {
                if self.may_stand_in_for(host, wildcard) && narrower.paths.covers(&wider.paths) {
                    at_host.clone()
                } else {
                    Protection::Closed(Closed::AwaitingLogin)
                }
            }
            (Protection::ClosedAt(wider, _), Protection::ClosedAt(narrower, _))
                if narrower.covers(wider) =>
            {
                at_host.clone()
            }
            (Protection::ClosedAt(_, why), _) | (_, Protection::ClosedAt(_, why)) => {
                Protection::Closed(*why)
            }
        }
    }

    /// Otherwise anyone could name a hostname below a guarded wildcard, give it a login of their
    /// own, and so reach the wildcard's backend.
    fn may_stand_in_for(&self, host: &Host, wildcard: &Host) -> bool {
        match (self.policies.key_for(host), self.policies.key_for(wildcard)) {
            (Some(narrower), Some(wider)) => {
                narrower.namespace == wider.namespace || self.inputs.settings.trusts(narrower)
            }
            _ => false,
        }
    }

    pub fn of_port<'a>(&self, hosts: impl Iterator<Item = &'a Host>) -> PortLogin<'_> {
        let named = hosts.filter(|host| !host.is_any());
        match named
            .map(|host| self.policies.key_for(host))
            .all_equal_value()
        {
            Ok(Some(policy)) => PortLogin::Everywhere(policy),
            Ok(None) => PortLogin::Nowhere,
            Err(_) => PortLogin::Mixed,
        }
    }

    /// Through any hostname of a tunnel's TLS port, a client can ask for any server name of it. So
    /// a login holds only if all of the port's hostnames have it. A stream has no paths, so its
    /// login must be for the whole hostname, and nothing of it can be bypassed.
    pub fn of_stream(&self, offer: &Offer, port: PortLogin) -> (Protection, Option<AccessFault>) {
        let protection = match self.of_offer(offer) {
            Protection::ClosedAt(_, why) => Protection::Closed(why),
            other => other,
        };
        if protection == Protection::Open || !offer.entrance().is_public() {
            return (protection, None);
        }
        if let Some(policy) = self.policies.by_host.get(&offer.host)
            && !policy.paths.contains("/")
        {
            let host = offer.host.clone();
            let closed = Protection::Closed(Closed::AwaitingLogin);
            return (closed, Some(AccessFault::StreamWithPaths { host }));
        }
        match port {
            // A route with no hostname is reached only through the others, and so past their login.
            PortLogin::Everywhere(policy)
                if offer.host.is_any() && offer.by.login.policies.iter().eq([policy]) =>
            {
                (Protection::Open, None)
            }
            PortLogin::Everywhere(_) | PortLogin::Nowhere if !offer.host.is_any() => {
                (protection, None)
            }
            _ => {
                let host = offer.host.clone();
                let closed = Protection::Closed(Closed::AwaitingLogin);
                (closed, Some(AccessFault::MixedPort { host }))
            }
        }
    }

    /// Each object has a name of its own for the roots that it refers to.
    pub fn are_same_roots(&self, first: &str, second: &str) -> bool {
        self.certificates.get(first) == self.certificates.get(second)
    }

    fn allows_lan(&self, policy: &Key) -> bool {
        let policy = self.inputs.snapshot.access_policies.get(policy);
        policy.is_some_and(|policy| policy.spec.allow_lan == Some(true))
    }
}

/// Closes an offer at an entrance that its annotation `lan` rules out.
pub fn where_wanted(offer: &Offer, protection: Protection) -> Protection {
    if offer.by.lan.allows(offer.entrance()) {
        protection
    } else {
        Protection::Closed(Closed::Elsewhere)
    }
}
