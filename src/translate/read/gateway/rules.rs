//! Reads a route's rules: what each does with the requests or the connections that it matches.
//!
//! A written rule of an HTTPRoute or a GRPCRoute has matches, and has one or more outcomes. The
//! model gets a rule for each pair of a match and an outcome. A route of streams has no matches, so
//! it yields only the shares of its backends.

use super::backend::Dialer;
use super::filters::{Filters, MILLION};
use super::matches::{matcher, widest_matcher};
use super::{duration, external_auth, sessions};
use crate::api::gateway::{self, BackendRef, Filter, Match, RouteRule};
use crate::model::chain::Share;
use crate::model::fault::GatewayFault;
use crate::model::matcher::Matcher;
use crate::model::policy::Answer;
use crate::model::route::{Action, Destination, Forward, HeaderEdits, Retry, Rule};
use crate::model::upstream::Upstream;
use crate::model::{Fault, Kind};
use crate::translate::read::policies::{self, traefik};
use crate::translate::snapshot::{Metadata, RouteView};
use std::sync::Arc;

/// Envoy counts attempts in 32 bits, and a rule that asks for more than this is a mistake.
const MAX_ATTEMPTS: i64 = 1000;

/// What one route's rules come to.
#[derive(Default)]
pub struct Rules {
    /// The rules of an HTTPRoute or a GRPCRoute.
    pub rules: Vec<Arc<Rule>>,
    /// The backends of a route of streams.
    pub shares: Vec<Share>,
    /// A fault for each rule that cannot be served as written.
    pub invalid: Vec<Fault>,
    /// The fault of the first reference to a backend that is invalid.
    pub unresolved: Option<Fault>,
}

/// What is done with the requests that a rule matches, or with a share of them.
struct Outcome {
    /// The outcome is for the requests whose lot is below this. With `None`, it is for all that
    /// are left.
    lots: Option<u32>,
    filters: Filters,
    action: Action,
}

/// A backend of a rule that gets some of its requests.
struct WeightedBackend<'a> {
    written: &'a BackendRef,
    /// The backend's filters, without the rule's.
    filters: Filters,
    upstream: Option<Upstream>,
    weight: u32,
}

pub fn translate(dialer: &mut Dialer, route: &RouteView) -> Rules {
    let mut translated = Rules::default();
    for (index, written) in route.spec.rules.iter().enumerate() {
        match route.source.kind {
            Kind::HTTPRoute | Kind::GRPCRoute => {
                let first = translated.rules.len();
                translated.add_request_rule(dialer, route, index, written);
                if let Some(name) = &written.name {
                    let policies = &mut dialer.reader.route_policies;
                    policies.name_rules(&route.source, name, &(first..translated.rules.len()));
                }
            }
            _ => translated.add_stream_rule(dialer, written),
        }
    }
    translated.unresolved = dialer.unresolved.take();
    translated
}

impl Rules {
    fn add_stream_rule(&mut self, dialer: &mut Dialer, written: &RouteRule) {
        for backend in &written.backend_refs {
            // A backend with no weight is resolved too, so that a mistake in it is reported.
            let upstream = dialer.upstream(backend);
            let weight = weight(backend);
            if weight > 0 {
                self.shares.push(Share { upstream, weight });
            }
        }
    }

    fn add_request_rule(
        &mut self,
        dialer: &mut Dialer,
        route: &RouteView,
        index: usize,
        written: &RouteRule,
    ) {
        let kind = route.source.kind;
        let matchers = match matchers(kind, written) {
            Ok(matchers) => matchers,
            Err(cause) => {
                self.report_dropped(index, cause);
                if has_guard_filter(written) || policies::may_guard(dialer.reader, &route.source) {
                    self.close_matches(route, written);
                }
                return;
            }
        };
        let mut is_dropped_guard = false;
        let outcomes = match outcomes(dialer, written) {
            Ok(outcomes) => outcomes,
            Err(cause) => {
                self.report_dropped(index, cause);
                // The rule answers with an error. If it were skipped, its requests would reach a
                // wider rule without its filters.
                is_dropped_guard = has_guard_filter(written);
                vec![Outcome {
                    lots: None,
                    filters: Filters::default(),
                    action: failure(kind),
                }]
            }
        };
        let affinity = sessions::affinity(dialer, written, index, outcomes.len());
        let first = self.rules.len();
        for matcher in &matchers {
            for outcome in &outcomes {
                let mut rule = Rule {
                    source: route.source.clone(),
                    created: route.metadata.created(),
                    position: self.rules.len(),
                    matcher: Matcher {
                        lots: outcome.lots,
                        ..matcher.clone()
                    },
                    edits: outcome.filters.edits.clone(),
                    cors: outcome.filters.cors.clone(),
                    policy: None,
                    action: outcome.action.clone(),
                };
                for demand in &outcome.filters.demands {
                    rule.policy_mut().demands.push(demand.clone());
                }
                // As a policy's answer, the error also holds for other spellings of the path.
                if is_dropped_guard && let Action::Respond(status) = rule.action {
                    rule.policy_mut().answer = Some(Answer {
                        status,
                        location: None,
                        body: None,
                    });
                }
                if affinity.is_some() {
                    rule.policy_mut().affinity.clone_from(&affinity);
                }
                self.rules.push(Arc::new(rule));
            }
        }
        let plain = self.rules.split_off(first);
        self.rules
            .extend(traefik::apply_filters(dialer.reader, route, written, plain));
    }

    /// Closes all that a guarded rule may have been meant to match, so that no wider rule gets it.
    fn close_matches(&mut self, route: &RouteView, written: &RouteRule) {
        let source = &route.source;
        let created = route.metadata.created();
        for entry in &written.matches {
            let matcher = widest_matcher(source.kind, entry);
            let mut rule = Rule::new(source.clone(), created, matcher, failure(source.kind));
            rule.position = self.rules.len();
            self.rules.push(Arc::new(rule.closed()));
        }
    }

    fn report_dropped(&mut self, index: usize, cause: GatewayFault) {
        let cause = Box::new(cause);
        let fault = GatewayFault::DroppedRule { index, cause };
        self.invalid.push(fault.into());
    }
}

/// An extension may well be a guard.
fn has_guard_filter(rule: &RouteRule) -> bool {
    let of_backends = rule
        .backend_refs
        .iter()
        .flat_map(|backend| &backend.filters);
    let mut filters = rule.filters.iter().chain(of_backends);
    filters.any(|filter| matches!(filter.r#type.as_str(), "ExternalAuth" | "ExtensionRef"))
}

/// A rule with no matches takes every request.
fn matchers(kind: Kind, rule: &RouteRule) -> Result<Vec<Matcher>, GatewayFault> {
    if rule.matches.is_empty() {
        return Ok(vec![matcher(kind, &Match::default())?]);
    }
    let matches = rule.matches.iter();
    matches.map(|written| matcher(kind, written)).collect()
}

/// A rule has one outcome if Envoy can spread its requests by weight, and otherwise has one for
/// each backend.
fn outcomes(dialer: &mut Dialer, rule: &RouteRule) -> Result<Vec<Outcome>, GatewayFault> {
    let filters = add_filters(dialer, Filters::default(), &rule.filters)?;
    let backends = weighted_backends(dialer, rule)?;
    let envoy_can_spread = backends
        .iter()
        .all(|backend| backend.filters.fit_a_weighted_backend(&filters));
    if !envoy_can_spread {
        return outcome_per_backend(dialer, rule, &filters, backends);
    }

    let mut destinations = Vec::with_capacity(backends.len());
    for backend in backends {
        destinations.push(Destination {
            upstream: backend.upstream,
            weight: backend.weight,
            edits: backend.filters.edits,
        });
    }
    let action = action(dialer.route.kind, rule, &filters, destinations)?;
    Ok(vec![Outcome {
        lots: None,
        filters,
        action,
    }])
}

fn add_filters(
    dialer: &mut Dialer,
    earlier: Filters,
    written: &[Filter],
) -> Result<Filters, GatewayFault> {
    let mut filters = earlier.followed_by(written, |mirror| dialer.upstream(mirror))?;
    for filter in written {
        if let Some(auth) = &filter.external_auth {
            filters.demands.push(external_auth::demand(dialer, auth));
        }
    }
    Ok(filters)
}

/// Checks every backend of a rule, and returns those that have some weight.
fn weighted_backends<'a>(
    dialer: &mut Dialer,
    rule: &'a RouteRule,
) -> Result<Vec<WeightedBackend<'a>>, GatewayFault> {
    let mut backends = Vec::new();
    for written in &rule.backend_refs {
        let backend = WeightedBackend {
            written,
            filters: add_filters(dialer, Filters::default(), &written.filters)?,
            upstream: dialer.upstream(written),
            weight: weight(written),
        };
        if backend.weight > 0 {
            backends.push(backend);
        }
    }
    Ok(backends)
}

/// Gives each backend an outcome of its own, and a run of the lots in proportion to its weight.
fn outcome_per_backend(
    dialer: &mut Dialer,
    rule: &RouteRule,
    rule_filters: &Filters,
    backends: Vec<WeightedBackend>,
) -> Result<Vec<Outcome>, GatewayFault> {
    let million = u64::from(MILLION);
    let total_weight: u64 = backends
        .iter()
        .map(|backend| u64::from(backend.weight))
        .sum();
    let mut weight_so_far = 0;
    let mut outcomes = Vec::new();
    for backend in backends {
        let first_lot = weight_so_far * million / total_weight;
        weight_so_far += u64::from(backend.weight);
        let end_lot = weight_so_far * million / total_weight;
        let is_last = weight_so_far == total_weight;

        let mut filters = add_filters(dialer, rule_filters.clone(), &backend.written.filters)?;
        // A mirror goes by the same lot as the route, so its share must lie within this run.
        for (_, lots) in &mut filters.mirrors {
            let mirrored = (end_lot - first_lot) * u64::from(*lots) / million;
            *lots = (first_lot + mirrored) as u32;
        }
        let destination = Destination {
            upstream: backend.upstream,
            weight: backend.weight,
            edits: HeaderEdits::default(),
        };
        outcomes.push(Outcome {
            lots: if is_last { None } else { Some(end_lot as u32) },
            action: action(dialer.route.kind, rule, &filters, vec![destination])?,
            filters,
        });
    }
    Ok(outcomes)
}

fn action(
    kind: Kind,
    rule: &RouteRule,
    filters: &Filters,
    destinations: Vec<Destination>,
) -> Result<Action, GatewayFault> {
    if let Some(redirect) = &filters.redirect {
        return Ok(Action::Redirect(redirect.clone()));
    }
    let has_valid_backend = destinations
        .iter()
        .any(|destination| destination.upstream.is_some());
    if !has_valid_backend {
        return Ok(failure(kind));
    }
    Ok(Action::Forward(Forward {
        destinations,
        host: filters.host.clone(),
        path: filters.path.clone(),
        timeout: duration::parse(rule.timeouts.request.as_deref())?,
        attempt_timeout: duration::parse(rule.timeouts.backend_request.as_deref())?,
        retry: rule.retry.as_ref().map(retry).transpose()?,
        mirrors: filters.mirrors.clone(),
    }))
}

/// The answer of a rule that cannot be served.
fn failure(kind: Kind) -> Action {
    match kind {
        // A gRPC client reads 503 as UNAVAILABLE.
        Kind::GRPCRoute => Action::Respond(503),
        _ => Action::Respond(500),
    }
}

/// A negative weight counts as none.
fn weight(backend: &BackendRef) -> u32 {
    u32::try_from(backend.weight.unwrap_or(1)).unwrap_or(0)
}

fn retry(written: &gateway::Retry) -> Result<Retry, GatewayFault> {
    Ok(Retry {
        attempts: written.attempts.unwrap_or(1).clamp(0, MAX_ATTEMPTS) as u32,
        codes: written.codes.clone(),
        backoff: duration::parse(written.backoff.as_deref())?,
    })
}
