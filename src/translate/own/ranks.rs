//! How offers for one hostname are compared. In each rank the earlier field weighs more, and the
//! lowest rank wins.

use crate::api::names::SERVED_BY;
use crate::model::{Key, Source};
use crate::translate::annotations::{Balance, Publish};
use crate::translate::inputs::Inputs;
use crate::translate::naming::record_key;
use crate::translate::read::offer::{Offer, Strength, TunnelChoice};
use crate::translate::read::section::PortRank;
use crate::translate::snapshot::{Metadata, objects_in};
use std::cmp::Reverse;

/// Orders groups. The first fields are the traces that serving a hostname leaves in the cluster, so
/// a hostname that is served and has no line in the ledger yet does not move.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Seniority<'a> {
    lacks_record: bool,
    strength: Strength,
    record_names_another_group: bool,
    is_private: bool,
    created: i64,
    source: &'a Source,
    /// A route on two Gateways stays with the one whose policy guards it.
    lacks_application: bool,
}

/// What exists at Cloudflare for the hostname by this offer's doing, and would go if it lost. It
/// tells which of the namespaces that share a hostname had it first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Traces {
    lacks_application: bool,
    lacks_pool: bool,
    would_move_record: bool,
}

/// Orders the offers of one group, as the Gateway API orders listeners.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Precedence<'a> {
    is_private: bool,
    listener_seniority: usize,
    is_stream: bool,
    strength: Strength,
    port: PortRank,
    /// Of two routes for a stream, the one whose hostname is narrower as written wins.
    narrowness: Reverse<u32>,
    created: i64,
    author_created: i64,
    source: &'a Source,
}

/// Orders the tunnels on which the owner offers the hostname.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct TunnelRank {
    lacks_wanted_record: bool,
    strength: Strength,
    wants_no_record: bool,
    /// The offer names no tunnel and wants a record, so it is served on whichever tunnel wins.
    only_follows: bool,
    is_private: bool,
    created: i64,
    /// A route on two Gateways stays with the one whose policy guards it.
    lacks_application: bool,
}

impl<'a> Seniority<'a> {
    pub fn of(inputs: Inputs, offer: &'a Offer) -> Self {
        let record = inputs.record(&offer.section.tunnel, &offer.host);
        let served_by = record.and_then(|record| record.metadata.annotation(SERVED_BY));
        Self {
            lacks_record: !has_record(inputs, offer),
            strength: offer.strength,
            record_names_another_group: served_by
                .is_some_and(|group| group != offer.section.group.to_string()),
            is_private: !offer.entrance().is_public(),
            created: offer.by.created,
            source: &offer.by.source,
            lacks_application: !has_application(inputs, offer),
        }
    }
}

impl Traces {
    /// `offers` are all that compete for the hostname.
    pub fn of(inputs: Inputs, offer: &Offer, offers: &[&Offer]) -> Self {
        Self {
            lacks_application: !has_application(inputs, offer),
            lacks_pool: !has_pool(inputs, offer),
            would_move_record: would_move_record(inputs, offer, offers),
        }
    }
}

impl<'a> Precedence<'a> {
    pub fn of(offer: &'a Offer) -> Self {
        let is_stream = offer.is_stream();
        Self {
            is_private: !offer.entrance().is_public(),
            listener_seniority: offer.section.rank.seniority,
            is_stream,
            strength: offer.strength,
            port: offer.section.rank.port,
            narrowness: Reverse(if is_stream { offer.specificity } else { 0 }),
            created: offer.by.created,
            author_created: offer.by.author.created,
            source: &offer.by.source,
        }
    }
}

impl TunnelRank {
    pub fn of(inputs: Inputs, offer: &Offer) -> Self {
        let wants_record = offer.dns.publish != Publish::No;
        Self {
            lacks_wanted_record: !(wants_record && has_record(inputs, offer)),
            strength: offer.strength,
            wants_no_record: !wants_record,
            only_follows: wants_record && offer.by.tunnel == TunnelChoice::FollowsHostname,
            is_private: !offer.entrance().is_public(),
            created: offer.by.created,
            lacks_application: !has_application(inputs, offer),
        }
    }
}

fn has_record(inputs: Inputs, offer: &Offer) -> bool {
    let record = inputs.record(&offer.section.tunnel, &offer.host);
    record.is_some_and(|record| !record.metadata.is_terminating())
}

/// Whether the record leads to the offer's tunnel, while its namespace asks for one only on other
/// tunnels. As the owner, that namespace would lead the hostname away from those who serve it.
fn would_move_record(inputs: Inputs, offer: &Offer, offers: &[&Offer]) -> bool {
    if offer.dns.publish != Publish::No || !has_record(inputs, offer) {
        return false;
    }
    let of_namespace = offers
        .iter()
        .filter(|other| other.namespace() == offer.namespace());
    // A login that is in force weighs more than the record, whichever offer brings it.
    if of_namespace
        .clone()
        .any(|other| has_application(inputs, other))
    {
        return false;
    }
    let asking_tunnels: Vec<&Key> = of_namespace
        .filter(|other| other.dns.publish != Publish::No)
        .map(|other| &other.section.tunnel)
        .collect();
    !asking_tunnels.is_empty() && !asking_tunnels.contains(&&offer.section.tunnel)
}

/// Whether a policy that names the offer guards its hostname. A policy of edgepod's own namespace
/// may guard anyone's, and so says nothing of the owner.
fn has_application(inputs: Inputs, offer: &Offer) -> bool {
    let policies = offer.by.login.policies.iter();
    policies
        .filter(|policy| !inputs.settings.trusts(policy))
        .filter_map(|policy| inputs.snapshot.access_policies.get(policy)?.status.as_ref())
        .any(|status| status.memory.applications.contains_key(offer.host.as_str()))
}

/// Whether the hostname has a load balancer by the offer's annotation, or by an object of its
/// namespace.
fn has_pool(inputs: Inputs, offer: &Offer) -> bool {
    let balancers = &inputs.snapshot.load_balancers;
    if matches!(offer.dns.balance, Balance::Weight(_))
        && balancers.contains_key(&record_key(&offer.section.tunnel, &offer.host))
    {
        return true;
    }
    objects_in(balancers, offer.namespace())
        .filter(|(key, _)| !inputs.settings.trusts(key))
        .filter(|(_, balancer)| {
            balancer
                .spec
                .hostname
                .eq_ignore_ascii_case(offer.host.as_str())
        })
        .filter_map(|(_, balancer)| balancer.status.as_ref())
        .any(|status| status.memory.account_id.is_some())
}
