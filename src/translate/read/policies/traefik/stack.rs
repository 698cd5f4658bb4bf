//! What a list of Middlewares comes to, and how that is put into a rule.

use crate::model::matcher::PathMatch;
use crate::model::policy::{Demand, Policy};
use crate::model::route::{Action, Cors, HeaderEdit, HeaderEdits, Rule};
use std::sync::Arc;

pub const FORWARDED_PREFIX: &str = "x-forwarded-prefix";

#[derive(Clone, Default)]
pub struct Stack {
    pub policy: Policy,
    pub edits: HeaderEdits,
    pub cors: Option<Arc<Cors>>,
    /// The Host that the backend is sent.
    pub host: Option<String>,
    /// Something earlier may have changed the path.
    pub has_new_path: bool,
    /// The prefixes of a stripPrefix that sees the path as the visitor sent it.
    pub stripped_prefixes: Vec<String>,
}

impl Stack {
    pub fn asks_for_credentials(&self) -> bool {
        let mut demands = self.policy.demands.iter();
        demands.any(|demand| matches!(**demand, Demand::Password(_) | Demand::Forward(_)))
    }

    /// Of two edits of a request's header, the later holds.
    pub fn edit_request(&mut self, edit: HeaderEdit) {
        let edits = &mut self.edits.request;
        edits.retain(|earlier| earlier.name() != edit.name());
        edits.push(edit);
    }

    /// A response passes the Middlewares backwards, so of two edits the earlier holds.
    pub fn edit_response(&mut self, edit: HeaderEdit) {
        let edits = &mut self.edits.response;
        if !edits.iter().any(|earlier| earlier.name() == edit.name()) {
            edits.push(edit);
        }
    }

    /// Returns the rule, and a copy for each part of it that has a prefix of its own stripped.
    pub fn apply(&self, mut rule: Rule) -> Vec<Rule> {
        if self.policy != Policy::default() {
            add(&self.policy, rule.policy_mut());
        }
        if self.cors.is_some() {
            rule.cors.clone_from(&self.cors);
        }
        if let (Some(host), Action::Forward(forward)) = (&self.host, &mut rule.action) {
            forward.host = Some(host.clone());
        }
        rule.edits.request.extend_from_slice(&self.edits.request);
        rule.edits.response.extend_from_slice(&self.edits.response);

        let mut edits = rule.edits.request.iter();
        let is_prefix_told = edits.any(|edit| edit.name() == FORWARDED_PREFIX);
        if self.stripped_prefixes.is_empty() || is_prefix_told {
            return vec![rule];
        }
        self.tell_prefixes(rule)
    }

    /// A rule's headers are fixed, so each prefix that it may strip needs a rule of its own.
    fn tell_prefixes(&self, mut rule: Rule) -> Vec<Rule> {
        let mut rules = Vec::new();
        let mut earlier: Vec<PathMatch> = Vec::new();
        let mut for_the_rest = HeaderEdit::Remove(FORWARDED_PREFIX.into());
        for prefix in &self.stripped_prefixes {
            let told = HeaderEdit::Set(FORWARDED_PREFIX.into(), prefix.clone());
            let stripped = PathMatch::segments(prefix);
            let is_pattern = matches!(rule.matcher.path, PathMatch::Regex(_));
            if !is_pattern && stripped.may_cover(&rule.matcher.path) {
                for_the_rest = told;
                break;
            }
            let is_shadowed = earlier.iter().any(|wider| wider.may_cover(&stripped));
            if !is_shadowed && (is_pattern || rule.matcher.path.may_cover(&stripped)) {
                let mut part = rule.clone();
                part.matcher.within = Some(prefix.trim_end_matches('/').into());
                part.edits.request.push(told);
                rules.push(part);
            }
            earlier.push(stripped);
        }
        rule.edits.request.push(for_the_rest);
        rules.push(rule);
        rules
    }
}

/// Adds what Middlewares can say to a policy that another spelling may have begun.
fn add(ours: &Policy, policy: &mut Policy) {
    let ours = ours.clone();
    policy.https_redirect = policy.https_redirect.or(ours.https_redirect);
    policy.rate_limits.extend(ours.rate_limits);
    policy.max_body = policy.max_body.into_iter().chain(ours.max_body).min();
    policy.url_redirects.extend(ours.url_redirects);
    policy.demands.extend(ours.demands);
    policy.rewrites.extend(ours.rewrites);
    policy.request_headers.extend(ours.request_headers);
    policy.affinity = policy.affinity.take().or(ours.affinity);
    policy.retries = policy.retries.take().or(ours.retries);
    policy.error_pages.extend(ours.error_pages);
    policy.compression = policy.compression.take().or(ours.compression);
    policy.is_unlogged |= ours.is_unlogged;
}
