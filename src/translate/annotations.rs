//! The annotations that every kind shares, and the check for misspelt ones.

use super::faults::Faults;
use super::snapshot::Metadata;
use crate::api::load_balancer::FULL_WEIGHT;
use crate::api::names;
use crate::model::dns::Takeover;
use crate::model::fault::AnnotationFault;
use crate::model::{Fault, Kind, Source};
use kube::api::ObjectMeta;
use std::fmt::Display;

/// This is far above any sensible value, and small enough to parse in every translation.
pub const MAX_VALUE_BYTES: usize = 16 * 1024;

/// A prefix that is this many slips away from one of ours is taken to mean ours.
const MAX_SLIPS: usize = 2;

const ON_EVERY_KIND: [&str; 9] = [
    "access",
    "ignore",
    "lan",
    "dns",
    "takeover",
    "load-balancer",
    "approve-deletions",
    "digest",
    "served-by",
];
const ON_SERVICES: [&str; 7] = [
    "consul-port",
    "consul-service",
    "hostname",
    "ingress-class",
    "protocol",
    "target",
    "tunnel",
];

/// What an object's annotations ask of DNS.
#[derive(Clone, Debug)]
pub struct DnsChoice {
    pub publish: Publish,
    pub takeover: Option<Takeover>,
    pub balance: Balance,
}

/// Whether a hostname gets a record. Of two choices, the lower holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Publish {
    No,
    /// The annotation cannot be read, so a record is neither made nor removed.
    Undecided,
    Yes,
}

/// Whether a hostname gets a load balancer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Balance {
    Unsaid,
    No,
    /// The annotation cannot be read, so a load balancer is neither made nor removed.
    Undecided,
    Weight(u8),
}

impl Balance {
    pub fn or(self, other: Self) -> Self {
        if self == Self::Unsaid { other } else { self }
    }

    fn parse(value: &str) -> Result<Self, Fault> {
        if let Ok(weight @ ..=FULL_WEIGHT) = value.trim().parse() {
            return Ok(Self::Weight(weight));
        }
        match flag(names::LOAD_BALANCER, value) {
            Ok(true) => Ok(Self::Weight(FULL_WEIGHT)),
            Ok(false) => Ok(Self::No),
            Err(_) => Err(invalid(
                names::LOAD_BALANCER,
                "write \"true\", \"false\", or this cluster's weight from 0 to 100",
            )),
        }
    }
}

impl DnsChoice {
    /// Reads the object's choice, and reports any annotation under our prefix that is not known.
    pub fn read(source: &Source, metadata: &ObjectMeta, faults: &mut Faults) -> Self {
        let mut known = ON_EVERY_KIND.to_vec();
        match source.kind {
            Kind::Service => known.extend(ON_SERVICES),
            Kind::CloudflareTunnel => known.push("shared"),
            Kind::Gateway => known.push("publish-https"),
            Kind::HTTPRoute => known.push("converted-from"),
            _ => {}
        }
        report_unknown(source, metadata, names::PREFIX, &known, faults);

        let publish = read_publish(metadata).unwrap_or_else(|fault| {
            faults.raise(source, fault);
            Publish::Undecided
        });
        let balance = read_balance(metadata).unwrap_or_else(|fault| {
            faults.raise(source, fault);
            Balance::Undecided
        });
        let takeover = read_takeover(metadata).unwrap_or_else(|fault| {
            faults.raise(source, fault);
            None
        });

        let balances_nothing = publish == Publish::No && matches!(balance, Balance::Weight(_));
        if balances_nothing && source.kind != Kind::CloudflareTunnel {
            let cure = "it has no effect beside dns: \"false\"; remove either, or write a \
                        CloudflareLoadBalancer";
            faults.raise(source, invalid(names::LOAD_BALANCER, cure));
        }
        Self {
            publish,
            takeover,
            balance,
        }
    }

    /// This choice as a parent's narrows it.
    pub fn within(&self, parent: &Self) -> Self {
        Self {
            publish: self.publish.min(parent.publish),
            takeover: self.takeover.clone().or(parent.takeover.clone()),
            balance: self.balance.or(parent.balance),
        }
    }

    /// Lowers `publish` to `limit`, if it is above.
    pub fn limit_to(&mut self, limit: Publish) {
        self.publish = self.publish.min(limit);
    }
}

fn read_publish(metadata: &ObjectMeta) -> Result<Publish, Fault> {
    match metadata.annotation(names::DNS) {
        Some(value) if !flag(names::DNS, value)? => Ok(Publish::No),
        _ => Ok(Publish::Yes),
    }
}

fn read_balance(metadata: &ObjectMeta) -> Result<Balance, Fault> {
    match metadata.annotation(names::LOAD_BALANCER) {
        Some(value) => Balance::parse(value),
        None => Ok(Balance::Unsaid),
    }
}

fn read_takeover(metadata: &ObjectMeta) -> Result<Option<Takeover>, Fault> {
    let value = metadata.annotation(names::TAKEOVER).unwrap_or("false");
    if value.trim() == "false" {
        return Ok(None);
    }
    match Takeover::parse(value.trim()) {
        Some(takeover) => Ok(Some(takeover)),
        None => Err(invalid(
            names::TAKEOVER,
            "write \"true\", \"repointed\" or \"edgepod:OWNER\"",
        )),
    }
}

pub fn invalid(name: &str, cure: impl Display) -> Fault {
    let name = name.into();
    let cure = cure.to_string();
    AnnotationFault::Invalid { name, cure }.into()
}

/// Call this before parsing an annotation that holds a list or a document.
pub fn bounded<'a>(name: &str, value: &'a str) -> Result<&'a str, Fault> {
    if value.len() > MAX_VALUE_BYTES {
        let cure = format!("it is longer than {MAX_VALUE_BYTES} bytes; shorten it");
        return Err(invalid(name, cure));
    }
    Ok(value)
}

pub fn flag(name: &str, value: &str) -> Result<bool, Fault> {
    match value.trim().to_ascii_lowercase().as_str() {
        "true" | "on" => Ok(true),
        "false" | "off" => Ok(false),
        _ => Err(invalid(name, "write \"true\" or \"false\"")),
    }
}

/// The rest of an annotation's name, if its prefix is this one or a misspelling of it.
pub fn suffix_near<'a>(prefix: &str, name: &'a str) -> Option<&'a str> {
    let (written_prefix, suffix) = name.split_at(name.find('/')? + 1);
    is_near(written_prefix, prefix).then_some(suffix)
}

/// Reports annotations under `prefix`, or a near miss of it, whose names are not among `known`.
pub fn report_unknown(
    source: &Source,
    metadata: &ObjectMeta,
    prefix: &str,
    known: &[&str],
    faults: &mut Faults,
) {
    for (name, _) in metadata.annotations.iter().flatten() {
        let Some(suffix) = suffix_near(prefix, name) else {
            continue;
        };
        if name.starts_with(prefix) && known.contains(&suffix) {
            continue;
        }
        let name = name.clone();
        let distance = |candidate: &&&str| strsim::osa_distance(candidate, suffix);
        let fault = match known.iter().min_by_key(distance) {
            Some(nearest) => AnnotationFault::Misspelt {
                name,
                nearest: format!("{prefix}{nearest}"),
            },
            None => AnnotationFault::Unknown { name },
        };
        faults.raise(source, fault);
    }
}

fn is_near(written: &str, ours: &str) -> bool {
    // Lengths are far cheaper to compare than texts.
    written.len().abs_diff(ours.len()) <= MAX_SLIPS
        && strsim::osa_distance(written, ours) <= MAX_SLIPS
}
