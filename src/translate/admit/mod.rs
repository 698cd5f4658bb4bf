//! Stage 2, admit: keeps the offers within the limits.
//!
//! ```text
//! Ingress blog/huge, 60,000 paths ─▶ its offers are withheld, and it gets the fault OverLimit
//! ```
//!
//! An object is refused whole. It still keeps the hostnames that it had, with their records and
//! logins, so that growing past a limit gives nothing away.

mod routes;
mod streams;
mod volume;

pub use volume::Volumes;

use super::annotations::Publish;
use super::faults::Faults;
use super::read::offer::{Content, Offer};
use super::read::{Findings, Read};
use crate::model::Kind;
use crate::model::hostname::Host;
use crate::model::lineup::by_path_alone;
use crate::model::matcher::{Matcher, PathMatch};
use crate::model::route::Rule;
use std::collections::HashSet;
use std::sync::Arc;

/// No limit counts these, so with more guarded paths one rule closes the whole hostname.
const MAX_CLOSING_RULES: usize = 8;

/// What was read, with no offer past a limit.
pub struct Admitted<'a> {
    pub offers: Vec<Offer>,
    pub findings: Findings<'a>,
}

/// Also returns how much was offered, whether or not it was admitted.
pub fn admit<'a>(mut read: Read<'a>, faults: &mut Faults) -> (Admitted<'a>, Volumes) {
    let (refused, volumes) = routes::refused_objects(&read.offers);
    refuse_heavy_objects(&mut read, refused, faults);
    refuse_excess_ports(&mut read.offers, faults);
    let admitted = Admitted {
        offers: read.offers,
        findings: read.findings,
    };
    (admitted, volumes)
}

fn refuse_heavy_objects(read: &mut Read, refused: routes::Refused, faults: &mut Faults) {
    if refused.is_empty() {
        return;
    }
    let is_refused = |offer: &Offer| {
        matches!(offer.content, Content::Http(_)) && refused.contains_key(&offer.by.source)
    };
    let others = read.offers.iter().filter(|offer| !is_refused(offer));
    let served: HashSet<Host> = others.map(|offer| offer.host.clone()).collect();

    let findings = &mut read.findings;
    read.offers.retain_mut(|offer| {
        if !is_refused(offer) {
            return true;
        }
        let record = findings.inputs.record(&offer.section.tunnel, &offer.host);
        if record.is_none() && !served.contains(&offer.host) {
            // No visitor comes for this hostname, and even an empty one would take Envoy's memory.
            let author = &offer.by.author.source;
            findings.needs.keep_dormant(offer.host.clone(), author);
            return false;
        }
        let closing = closing_rules(offer);
        if closing.is_empty() || !served.contains(&offer.host) {
            offer.content = Content::Withheld;
        } else {
            offer.replace_rules(closing);
        }
        offer.dns.limit_to(Publish::Undecided);
        true
    });
    for (object, fault) in refused {
        if object.kind == Kind::Ingress {
            findings.ingresses.remove(&object.key);
        }
        faults.raise(&object, fault);
    }
}

/// Rules that close all that a refused offer guards. Otherwise another object's wider rule would
/// answer there.
fn closing_rules(offer: &Offer) -> Vec<Arc<Rule>> {
    let is_withheld = !offer.by.lan.allows(offer.entrance());
    let rules = offer.rules().iter();
    let guarded = rules.filter(|rule| is_withheld || rule.is_guarded());
    let mut closing = Vec::new();
    for rule in guarded {
        if closing.len() == MAX_CLOSING_RULES {
            let everything = Matcher::for_path(PathMatch::Regex(".*".into()));
            return vec![closed(rule, everything)];
        }
        closing.push(closed(rule, by_path_alone(&rule.matcher)));
    }
    closing
}

fn closed(rule: &Rule, matcher: Matcher) -> Arc<Rule> {
    let mut refusal = Rule::clone(&rule.refusing(503));
    refusal.matcher = matcher;
    Arc::new(refusal.closed())
}

fn refuse_excess_ports(offers: &mut [Offer], faults: &mut Faults) {
    let refused = streams::refused_sections(offers, faults);
    for offer in offers {
        if refused.contains(&offer.section.id) {
            offer.content = Content::Withheld;
        }
    }
}
