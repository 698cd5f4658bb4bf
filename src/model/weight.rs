//! What a rule costs Envoy, counted in plain routes.

use super::lineup::spellings;
use super::pattern;
use super::route::{Action, Rule};
use std::hash::{Hash, Hasher};

/// So much of a rule, or of its compiled regular expressions, takes about as much of Envoy's memory as a plain route.
const BYTES_PER_ROUTE: usize = 1024;
const INSTRUCTIONS_PER_ROUTE: u64 = 100;

/// Counts what it is given to hash.
struct Length(usize);

impl Hasher for Length {
    fn write(&mut self, bytes: &[u8]) {
        self.0 += bytes.len();
    }

    fn finish(&self) -> u64 {
        self.0 as u64
    }
}

/// As how many routes a rule counts.
pub fn of_rule(rule: &Rule) -> usize {
    let mut length = Length(0);
    rule.hash(&mut length);
    let patterns = rule.patterns();
    let instructions: u64 = patterns
        .filter_map(|pattern| pattern::check(pattern).ok())
        .sum();
    let one_copy =
        1 + length.0 / BYTES_PER_ROUTE + (instructions / INSTRUCTIONS_PER_ROUTE) as usize;
    one_copy * copies(rule)
}

/// How many of Envoy's routes it takes to carry out a rule's policy.
fn copies(rule: &Rule) -> usize {
    let Some(policy) = &rule.policy else {
        return 1;
    };
    let mut copies = 1;
    if let (Some(_), Action::Forward(forward)) = (&policy.affinity, &rule.action)
        && forward.destinations.len() > 1
    {
        copies += forward.destinations.len();
    }
    if policy.max_body.is_some() {
        copies *= 2;
    }
    copies + usize::from(policy.https_redirect.is_some())
}

/// As how many more routes a rule counts if it is guarded, for the fence around its path.
pub fn of_fence(rule: &Rule) -> usize {
    spellings::cost(&rule.matcher).div_ceil(INSTRUCTIONS_PER_ROUTE) as usize
}
