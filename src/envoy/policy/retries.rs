//! A policy's retries.

use crate::envoy::proto::number;
use crate::envoy::retry;
use crate::model::policy::Policy;
use crate::model::route::{Action, Rule};
use envoy_types::pb::envoy::config::route::v3::RouteAction;

/// Returns what an idempotent request is also sent again for. The script tells the router that for
/// each request, since a route can only allow a method all of its retries or none.
pub fn apply(rule: &Rule, policy: &Policy, forwarding: &mut RouteAction) -> Option<&'static str> {
    let retries = policy.retries.as_ref()?;
    // The Gateway API says exactly what a rule's own retries do.
    if matches!(&rule.action, Action::Forward(forward) if forward.retry.is_some()) {
        return None;
    }
    let encoded = forwarding.retry_policy.as_mut()?;
    encoded.num_retries = number(retries.count);
    let statuses = retries.statuses.iter().copied();
    encoded.retriable_status_codes = statuses.map(u32::from).collect();
    if retries.repeats_any_method {
        encoded.retry_on = retry::ASKED.into();
        return None;
    }
    (retries.count > 0).then_some(retry::ASKED)
}
