//! A CloudflareTunnel's status.

use super::state::State;
use crate::api::condition::{self, Condition, READY, succeed};
use crate::api::names::DNS_READY;
use crate::api::tunnel::TunnelStatus;
use crate::controller::report::status_changes;
use crate::model::edge_news::NoUdp;
use crate::model::fault::ControllerFault;
use crate::model::{Fault, Kind};
use crate::translate::plan::tunnel::{DnsTally, TunnelPlan};
use crate::translate::{Metadata, write::Write};
use itertools::Itertools;
use std::collections::BTreeMap;

/// The most faults that the message of one condition names.
const MAX_FAULTS: usize = 5;
const MAX_RULES_TO_ENTER: usize = 200;

pub fn write(
    plan: &TunnelPlan,
    state: &State,
    token_fault: Option<Fault>,
    no_udp: Option<NoUdp>,
) -> Option<Write> {
    let metadata = &plan.object.metadata;
    let old = plan.object.status.clone().unwrap_or_default();
    let degraded = degraded(plan, state, token_fault);
    let mut conditions = conditions(plan, state, &old, degraded);
    // Nothing is known of the connectors that edgepod does not run, so this condition is either
    // false or absent.
    if let Some(cause) = no_udp {
        conditions.push(Condition::unless("CarriesUdp", Some(&cause.fault())));
    }
    let new = TunnelStatus {
        observed_generation: metadata.generation,
        memory: state.memory.clone(),
        seen: state.seen.clone(),
        origin_ports: old.origin_ports.clone(),
        rules_to_enter: rules_to_enter(plan),
        dns_records: Some(plan.dns.records),
        dns_records_ready: Some(plan.dns.ready),
        conditions: succeed(&old.conditions, conditions, metadata.generation),
    };
    status_changes(Kind::CloudflareTunnel, metadata, &old, &new)
}

fn conditions(
    plan: &TunnelPlan,
    state: &State,
    old: &TunnelStatus,
    degraded: Option<Fault>,
) -> Vec<Condition> {
    let unavailable = unavailable(plan, state);
    let mut unready = degraded.as_ref().or(unavailable.as_ref());
    // An outage does not unready a tunnel, unless an edit is waiting behind it.
    let was_ready = old.observed_generation == plan.object.metadata.generation
        && condition::is_ready(&old.conditions);
    if !was_ready {
        unready = unready.or(state.delay.as_ref());
    }
    vec![
        Condition::unless(READY, unready),
        Condition::unless("Available", unavailable.as_ref()),
        Condition::when("Progressing", state.delay.as_ref()),
        Condition::when("Degraded", degraded.as_ref()),
        Condition::unless(DNS_READY, dns_fault(&plan.dns).as_ref()),
    ]
}

fn rules_to_enter(plan: &TunnelPlan) -> Option<BTreeMap<String, String>> {
    if plan.rules_to_enter.is_empty() {
        return None;
    }
    let rules = plan.rules_to_enter.iter().take(MAX_RULES_TO_ENTER);
    Some(
        rules
            .map(|(host, target)| (host.to_string(), target.clone()))
            .collect(),
    )
}

fn degraded(plan: &TunnelPlan, state: &State, token_fault: Option<Fault>) -> Option<Fault> {
    let faults = token_fault.iter().chain(&state.faults).chain(&plan.faults);
    let faults: Vec<Fault> = faults.dedup().take(MAX_FAULTS).cloned().collect();
    if faults.is_empty() {
        return None;
    }
    Some(ControllerFault::Several(faults).into())
}

/// Why the tunnel carries no traffic.
fn unavailable(plan: &TunnelPlan, state: &State) -> Option<Fault> {
    if plan.object.metadata.is_terminating() || state.memory.id.is_none() {
        let absent = ControllerFault::TunnelAbsent.into();
        return Some(state.delay.clone().unwrap_or(absent));
    }
    if plan.role.leads_to_envoy() && state.seen.live() <= 0 {
        return Some(ControllerFault::AwaitingConnector.into());
    }
    None
}

fn dns_fault(dns: &DnsTally) -> Option<Fault> {
    if dns.fault.is_none() && dns.ready < dns.records {
        let awaiting = ControllerFault::AwaitingRecords {
            ready: dns.ready,
            records: dns.records,
        };
        return Some(awaiting.into());
    }
    dns.fault.clone()
}
