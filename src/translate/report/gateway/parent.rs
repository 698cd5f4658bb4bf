//! The statuses of Gateways and ListenerSets, with their listeners.

use super::addresses::addresses;
use super::conditions::{
    ACCEPTED, CONFLICTED, INSECURE, PROGRAMMED, RESOLVED_REFS, merge, published, rejection,
};
use crate::api::condition::{Condition, PENDING};
use crate::api::gateway::{
    Address, FrontendTls, GROUP, GatewayStatus, GroupKind, ListenerSetStatus, ListenerStatus,
};
use crate::api::names::PUBLISHED;
use crate::model::fault::{ListenerFault, ParentFault};
use crate::model::{Fault, Kind, Source};
use crate::translate::read::gateway::listener::{INSECURE_FALLBACK, ListenerState};
use crate::translate::read::gateway::state::{GatewayState, SetState};
use crate::translate::report::reporter::Reporter;
use crate::translate::snapshot::Metadata;

pub fn write_gateway(reporter: &mut Reporter, gateway: &GatewayState) {
    let source = &gateway.source;
    let object = gateway.object;
    let published = published(reporter.faults, source);

    // A Gateway whose own listeners are all refused still serves those of its ListenerSets.
    let of_sets = gateway
        .accepted_listeners()
        .filter(|listener| listener.parent() != source);
    let listeners = gateway.listeners_of(source).chain(of_sets);
    let validity: Vec<_> = listeners.map(ListenerState::is_accepted).collect();
    let refusal = gateway
        .tunnel
        .clone()
        .err()
        .or_else(|| none_valid(&validity));
    let (addresses, unprogrammed) = programming(reporter, gateway, refusal.as_ref());

    let mut conditions = vec![
        accepted(reporter, source, refusal.as_ref(), &validity),
        reporter.condition(source, PROGRAMMED, unprogrammed.as_ref()),
    ];
    if let Some(client) = &gateway.client {
        conditions.push(reporter.condition(source, RESOLVED_REFS, client.fault.as_ref()));
    }
    if lets_in_invalid_clients(&object.spec.tls.frontend) {
        let message = "clients with no valid certificate are let in";
        conditions.push(Condition::new(
            INSECURE,
            true,
            "ConfigurationChanged",
            message,
        ));
    }
    conditions.extend(published);

    let mut attached_sets = 0;
    for set in &gateway.sets {
        if write_set(reporter, gateway, set, unprogrammed.as_ref()) {
            attached_sets += 1;
        }
    }
    let old = object.status.clone().unwrap_or_default();
    let new = GatewayStatus {
        addresses,
        conditions: merge(&old.conditions, conditions, object.metadata.generation),
        listeners: listener_statuses(
            reporter,
            gateway,
            source,
            &old.listeners,
            unprogrammed.as_ref(),
        ),
        attached_listener_sets: object
            .spec
            .allowed_listeners
            .as_ref()
            .map(|_| attached_sets),
    };
    reporter.write_status(source, &object.metadata, &old, &new);
}

/// Returns the Gateway's addresses, and why it is not programmed.
fn programming(
    reporter: &Reporter,
    gateway: &GatewayState,
    refusal: Option<&Fault>,
) -> (Vec<Address>, Option<Fault>) {
    let (Ok(tunnel), None) = (&gateway.tunnel, refusal) else {
        return (Vec::new(), Some(ParentFault::NotAccepted.into()));
    };
    let mut faults = Vec::new();
    let rejected = &reporter.inputs.snapshot.verdicts.rejected;
    if !reporter.has_connector(tunnel) || rejected.contains_key(&tunnel.of(Kind::CloudflareTunnel))
    {
        faults.push(reporter.waiting_for_tunnel(tunnel));
    }
    let (addresses, address_fault) = addresses(reporter.inputs, gateway, tunnel);
    faults.extend(address_fault);
    if let Some(fault) = rejection(reporter.faults, &gateway.source) {
        faults.push(fault.restated("NoResources"));
    }
    // What will not mend itself goes before what only waits.
    (addresses, faults.into_iter().min_by_key(Fault::is_pending))
}

fn lets_in_invalid_clients(frontend: &FrontendTls) -> bool {
    let per_port = frontend.per_port.iter().map(|port| &port.tls);
    per_port
        .chain([&frontend.default])
        .filter_map(|tls| tls.validation.as_ref())
        .any(|validation| validation.mode.as_deref() == Some(INSECURE_FALLBACK))
}

fn none_valid(validity: &[bool]) -> Option<Fault> {
    if validity.contains(&true) {
        return None;
    }
    let count = validity.len();
    Some(ParentFault::ListenersNotValid { count }.into())
}

/// A parent is accepted while any listener is valid, and then says how many are not.
fn accepted(
    reporter: &mut Reporter,
    parent: &Source,
    refusal: Option<&Fault>,
    validity: &[bool],
) -> Condition {
    let count = validity.iter().filter(|is_valid| !**is_valid).count();
    if refusal.is_some() || count == 0 {
        return reporter.condition(parent, ACCEPTED, refusal);
    }
    let some_invalid = ParentFault::ListenersNotValid { count }.into();
    Condition::when(ACCEPTED, Some(&some_invalid))
}

/// Returns whether the ListenerSet is accepted. `unprogrammed` is its Gateway's fault.
fn write_set(
    reporter: &mut Reporter,
    gateway: &GatewayState,
    set: &SetState,
    unprogrammed: Option<&Fault>,
) -> bool {
    let metadata = &set.object.metadata;
    let source = metadata.key().of(Kind::ListenerSet);
    let published = published(reporter.faults, &source);
    let listeners = gateway.listeners_of(&source);
    let validity: Vec<_> = listeners
        .map(|listener| listener.serves() || listener.is_pending())
        .collect();
    let refusal = if !set.is_allowed {
        let gateway = gateway.source.clone();
        Some(ParentFault::NotAllowed { gateway }.into())
    } else if let Err(fault) = gateway.tunnel.clone() {
        let fault = fault.within(format!("{} is not accepted", gateway.source));
        Some(fault.restated("ParentNotAccepted"))
    } else {
        none_valid(&validity)
    };
    let waiting = unprogrammed.map(|fault| fault.clone().within(&gateway.source).restated(PENDING));
    let rejected = rejection(reporter.faults, &source).map(|fault| fault.restated("Invalid"));
    let not_programmed = refusal.as_ref().or(rejected.as_ref()).or(waiting.as_ref());

    let mut conditions = vec![
        accepted(reporter, &source, refusal.as_ref(), &validity),
        Condition::unless(PROGRAMMED, not_programmed),
    ];
    conditions.extend(published);
    let old = set.object.status.clone().unwrap_or_default();
    let new = ListenerSetStatus {
        conditions: merge(&old.conditions, conditions, metadata.generation),
        listeners: listener_statuses(reporter, gateway, &source, &old.listeners, waiting.as_ref()),
    };
    reporter.write_status(&source, metadata, &old, &new);
    refusal.is_none()
}

/// `unprogrammed` is the fault of the listeners' parent.
fn listener_statuses(
    reporter: &mut Reporter,
    gateway: &GatewayState,
    parent: &Source,
    old: &[ListenerStatus],
    unprogrammed: Option<&Fault>,
) -> Vec<ListenerStatus> {
    let metadata = reporter.inputs.snapshot.metadata(parent);
    let generation = metadata.and_then(|metadata| metadata.generation);
    let mut statuses = Vec::new();
    for listener in gateway.listeners_of(parent) {
        let before = old.iter().find(|status| status.name == listener.spec.name);
        let before = before.map_or(&[][..], |status| &status.conditions);
        let conditions = listener_conditions(reporter, gateway, listener, unprogrammed);
        let attached = reporter.attached_routes.get(&listener.identity());
        statuses.push(ListenerStatus {
            name: listener.spec.name.clone(),
            supported_kinds: listener.supported_kinds().map(group_kind).collect(),
            attached_routes: attached.map_or(0, |count| *count as i32),
            conditions: merge(before, conditions, generation),
        });
    }
    statuses
}

fn listener_conditions(
    reporter: &mut Reporter,
    gateway: &GatewayState,
    listener: &ListenerState,
    unprogrammed: Option<&Fault>,
) -> Vec<Condition> {
    let refusal = listener.refusal.as_ref();
    let conflict = listener.conflict();
    let is_on_tunnel = listener.is_accepted() && listener.does_without_certificate(gateway.reach);
    let not_programmed = match (conflict, unprogrammed) {
        (Some(conflict), _) => Some(conflict.clone()),
        _ if !listener.serves() && listener.is_pending() => {
            Some(Fault::from(ListenerFault::Invalid).restated(PENDING))
        }
        _ if !listener.serves() && is_on_tunnel => Some(ListenerFault::OnlyOnTunnel.into()),
        _ if !listener.serves() => Some(ListenerFault::Invalid.into()),
        (_, Some(fault)) if fault.is_pending() => Some(fault.clone()),
        (_, Some(fault)) => Some(fault.clone().restated("Invalid")),
        (None, None) => None,
    };
    let conflicted = match conflict {
        Some(conflict) => Condition::when(CONFLICTED, Some(conflict)),
        None => Condition::new(CONFLICTED, false, "NoConflicts", ""),
    };
    let unresolved = listener
        .unresolved
        .clone()
        .or_else(|| listener.invalid_kinds());
    let mut conditions = vec![
        reporter.condition(listener.parent(), ACCEPTED, refusal),
        Condition::unless(PROGRAMMED, not_programmed.as_ref()),
        reporter.condition(listener.parent(), RESOLVED_REFS, unresolved.as_ref()),
        conflicted,
    ];
    if let Some(fault) = &listener.unpublished {
        conditions.push(Condition::unless(PUBLISHED, Some(fault)));
    }
    conditions
}

fn group_kind(kind: Kind) -> GroupKind {
    GroupKind {
        group: Some(GROUP.into()),
        kind: kind.name().into(),
    }
}
