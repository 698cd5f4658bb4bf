//! When a request is sent again.
//!
//! Any request is sent again if it failed before its backend could see it. An idempotent request is
//! also sent again if its connection ends before the answer begins. A route's retry policy cannot
//! tell methods apart, so a filter marks idempotent requests for the router. The mark is a header
//! that no client can send and no backend sees.

use super::proto::{duration, number};
use super::{condition, headers};
use crate::model;
use crate::model::route::{Forward, Rule};
use envoy_types::pb::envoy::config::common::mutation_rules::v3 as mutation;
use envoy_types::pb::envoy::config::core::v3::TypedExtensionConfig;
use envoy_types::pb::envoy::config::route::v3::{
    FilterConfig, RetryPolicy, Route,
    retry_policy::{RetryBackOff, RetryHostPredicate, retry_host_predicate},
    route::Action,
};
use envoy_types::pb::envoy::extensions::common::matching::v3::ExtensionWithMatcher;
use envoy_types::pb::envoy::extensions::filters::common::matcher::action::v3::SkipFilter;
use envoy_types::pb::envoy::extensions::filters::http::header_mutation::v3::{
    HeaderMutation, Mutations,
};
use envoy_types::pb::envoy::extensions::filters::network::http_connection_manager::v3::{
    HttpFilter, http_filter::ConfigType,
};
use envoy_types::pb::envoy::extensions::retry::host::previous_hosts::v3::PreviousHostsPredicate;
use envoy_types::pb::google::protobuf::Any;
use envoy_types::pb::xds::r#type::matcher::v3::Matcher;
use envoy_types::util::pack_any;
use std::collections::HashMap;

const FILTER: &str = "idempotent";
/// The methods that RFC 9110 calls idempotent.
const IDEMPOTENT: [&str; 6] = ["GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE"];
/// These failures come before the backend sees the request, so any method is safe to repeat.
const UNSEEN: &str = "connect-failure,refused-stream,reset-before-request";
const UNANSWERED: &str = "reset";
/// A rule that asks for retries also gets them for requests that its backend may have seen.
pub const ASKED: &str = "connect-failure,refused-stream,reset,retriable-status-codes";
const USUAL_COUNT: u32 = 2;
/// How often a retry draws another endpoint, while it draws one that the request has tried.
const DRAWS_PER_RETRY: i64 = 5;

pub fn usual_policy() -> RetryPolicy {
    RetryPolicy {
        retry_on: UNSEEN.into(),
        num_retries: number(USUAL_COUNT),
        ..Default::default()
    }
}

pub fn has_usual_policy(rule: &Rule) -> bool {
    let model::route::Action::Forward(forward) = &rule.action else {
        return false;
    };
    let of_policy = rule
        .policy
        .as_ref()
        .and_then(|policy| policy.retries.as_ref());
    forward.retry.is_none() && forward.attempt_timeout.is_none() && of_policy.is_none()
}

pub fn policy(forward: &Forward) -> RetryPolicy {
    let mut policy = RetryPolicy {
        per_try_timeout: forward.attempt_timeout.and_then(duration),
        ..usual_policy()
    };
    let Some(asked) = &forward.retry else {
        return policy;
    };
    policy.retry_on = ASKED.into();
    policy.num_retries = number(asked.attempts);
    policy.retriable_status_codes.clone_from(&asked.codes);
    if let Some(backoff) = asked.backoff
        && !backoff.is_zero()
    {
        policy.retry_back_off = Some(RetryBackOff {
            base_interval: duration(backoff),
            max_interval: None,
        });
    }
    policy
}

/// Has each retry of the route go to an endpoint that the request has not tried, if there is one.
pub fn elsewhere(route: &mut Route) {
    let Some(Action::Route(forwarding)) = &mut route.action else {
        return;
    };
    let Some(policy) = &mut forwarding.retry_policy else {
        return;
    };
    let untried =
        retry_host_predicate::ConfigType::TypedConfig(pack_any(PreviousHostsPredicate {}));
    policy.retry_host_predicate = vec![RetryHostPredicate {
        name: "envoy.retry_host_predicates.previous_hosts".into(),
        config_type: Some(untried),
    }];
    policy.host_selection_retry_max_attempts = DRAWS_PER_RETRY;
}

/// Envoy counts a try that runs out of time as unanswered, and a backend that is slow must not get
/// each request three times. So the filter is off where tries are timed.
pub fn spare_slow_backend(forward: &Forward, filter_configs: &mut HashMap<String, Any>) {
    if forward.attempt_timeout.is_some_and(|time| !time.is_zero()) {
        let off = FilterConfig {
            disabled: true,
            ..Default::default()
        };
        filter_configs.insert(FILTER.into(), pack_any(off));
    }
}

pub fn filter() -> HttpFilter {
    let header = headers::set("x-envoy-retry-on", UNANSWERED);
    let mutations = Mutations {
        request_mutations: vec![mutation::HeaderMutation {
            action: Some(mutation::header_mutation::Action::Append(header)),
        }],
        ..Default::default()
    };
    let set_header = HeaderMutation {
        mutations: Some(mutations),
        ..Default::default()
    };
    let settings = ExtensionWithMatcher {
        xds_matcher: Some(skip_unless_idempotent()),
        extension_config: Some(TypedExtensionConfig {
            name: FILTER.into(),
            typed_config: Some(pack_any(set_header)),
        }),
        ..Default::default()
    };
    HttpFilter {
        name: FILTER.into(),
        config_type: Some(ConfigType::TypedConfig(pack_any(settings))),
        ..Default::default()
    }
}

fn skip_unless_idempotent() -> Matcher {
    let methods = IDEMPOTENT.map(|name| condition::header_is(":method", name));
    let is_other = condition::not(condition::any(methods.into()));
    condition::only_if(is_other, SkipFilter {})
}
