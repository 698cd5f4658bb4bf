//! A snippet's `location` block. It has no backend, so it must refuse or answer by itself.

use super::Snippet;
use crate::model::Fault;
use crate::model::matcher::{Matcher, PathMatch};
use crate::model::policy::{AddressList, Demand};
use crate::model::route::{Action, Rule};
use crate::translate::read::ingress::paths::percent_encode;
use crate::translate::read::ingress::rule_maker::RuleMaker;
use crate::translate::read::policies::nginx::addresses::Addresses;
use crate::translate::read::policies::nginx::effects::Effects;
use crate::translate::read::policies::nginx::paths::{Pattern, invalid_pattern};
use crate::translate::read::policies::nginx::values::{expected, unsupported};
use std::sync::Arc;

pub struct Location {
    path: PathMatch,
    pub effects: Effects,
    passing: Option<AddressList>,
}

impl Location {
    pub(super) fn new(arguments: &[&str], inside: Snippet) -> Result<Self, Fault> {
        let passing = inside.addresses.as_ref().map(Addresses::passing);
        let denies_all = passing == Some(Addresses::only(Vec::new()).passing());
        if !inside.locations.is_empty() || (inside.effects.answer.is_none() && !denies_all) {
            return Err(unsupported(
                "a location must have deny all alone, or a return; give the path its own Ingress",
            ));
        }
        Ok(Self {
            path: path(arguments)?,
            effects: inside.effects,
            passing,
        })
    }

    /// The rule, before its effects. Patterns go before all prefixes, so where the host has some, a
    /// prefix is made one too.
    pub fn rule(&self, maker: &RuleMaker, host_has_patterns: bool) -> Rule {
        let path = match &self.path {
            PathMatch::StartsWith(prefix) if host_has_patterns && prefix != "/" => {
                PathMatch::Regex(format!("(?i)^{}.*", regex_syntax::escape(prefix)))
            }
            path => path.clone(),
        };
        let mut rule = maker.rule(Matcher::for_path(path), Action::Respond(403));
        // A path that is hidden behind an error is guarded too, and a demand marks it as such.
        let answer = self.effects.answer.as_ref();
        let hides = answer.is_some_and(|answer| answer.status >= 400);
        if self.passing.is_some() || hides {
            let demand = Demand::Addresses(self.passing.clone().unwrap_or_default());
            rule.policy_mut().demands.push(Arc::new(demand));
        }
        rule
    }
}

fn path(arguments: &[&str]) -> Result<PathMatch, Fault> {
    /// A longer one would need too large a regular expression.
    const MAX_BYTES: usize = 1000;

    let text = |path: &str| {
        if !path.starts_with('/') || path.contains(['?', '#']) || path.len() > MAX_BYTES {
            return Err(expected("a path that begins with /, and has no ? or #"));
        }
        Ok(percent_encode(path))
    };
    let pattern = |written: &str| match Pattern::anywhere(written) {
        Ok(pattern) => Ok(PathMatch::Regex(pattern.whole)),
        Err(why) => Err(invalid_pattern(why)),
    };
    match *arguments {
        ["=", path] => text(path).map(PathMatch::Exact),
        ["^~", path] | [path] => text(path).map(PathMatch::StartsWith),
        ["~", written] => pattern(written),
        ["~*", written] => pattern(&format!("(?i){written}")),
        _ => Err(expected("location PATH, with or without =, ^~, ~ or ~*")),
    }
}
