//! The statuses of Gateways and routes.

use super::{Decisions, GatewayState, attach::RouteState, listener::ListenerState};
use crate::api::condition::{Condition, PENDING, succeed};
use crate::api::gateway::{Address, GatewayStatus, ListenerStatus, ParentStatus, RouteStatus};
use crate::api::names::GATEWAY_CONTROLLER;
use crate::model::{Fault, Key, Kind, Source};
use crate::translate::{Pass, report::unready, write::Write};

const ACCEPTED: &str = "Accepted";
const PROGRAMMED: &str = "Programmed";
const RESOLVED_REFS: &str = "ResolvedRefs";
/// Present, and false, only while something outside the Gateway API stands in the way: DNS, an annotation.
const PUBLISHED: &str = "cloudflare.unmango.dev/Published";

impl Pass<'_> {
    /// A condition that holds unless there is a fault, which is then also raised as an Event.
    pub(super) fn condition(&mut self, source: &Source, r#type: &str, fault: Option<&Fault>) -> Condition {
        if let Some(fault) = fault.filter(|fault| fault.reason != PENDING) {
            self.fault(source, fault.clone());
        }
        Condition::unless(r#type, fault)
    }

    fn published(&self, source: &Source) -> Option<Condition> {
        let fault = self.faults_of(source).find(|fault| fault.reason != "RejectedByEnvoy")?;
        Some(Condition::new(PUBLISHED, false, &fault.reason, &fault.message))
    }
}

pub fn write_statuses(pass: &mut Pass, decisions: Decisions) {
    super::class::write_config_statuses(pass);
    for (key, gateway) in &decisions.gateways {
        write_gateway(pass, key.of(Kind::Gateway), gateway);
    }
    for route in &decisions.routes {
        write_route(pass, route);
    }
}

fn write_gateway(pass: &mut Pass, source: Source, gateway: &GatewayState) {
    let (object, published) = (gateway.object, pass.published(&source));
    let (old, generation) = (object.status.clone().unwrap_or_default(), object.metadata.generation);
    let refused = gateway.listeners.iter().filter(|listener| listener.refusal.is_some()).count();
    let some_refused =
        Fault::new("ListenersNotValid", format!("{refused} of its listeners are not accepted; see status.listeners"));
    let refusal = gateway.tunnel.clone().err().or((refused == gateway.listeners.len()).then(|| some_refused.clone()));
    let mut accepted = pass.condition(&source, ACCEPTED, refusal.as_ref());
    if accepted.is_true() && refused > 0 {
        accepted = Condition::new(ACCEPTED, true, &some_refused.reason, some_refused.message);
    }
    let tunnel = gateway.tunnel.as_ref().ok().filter(|_| refusal.is_none());
    let unprogrammed = match tunnel {
        None => Some(Fault::new("Invalid", "the Gateway is not accepted")),
        Some(tunnel) => waiting_for(pass, tunnel),
    };
    let unusable = (!object.spec.addresses.is_empty())
        .then(|| Fault::new("AddressNotUsable", "the address is the tunnel's; remove spec.addresses"));
    let programmed = pass.condition(&source, PROGRAMMED, unprogrammed.as_ref().or(unusable.as_ref()));
    let listeners = gateway.listeners.iter().map(|listener| {
        let before = old.listeners.iter().find(|before| before.name == listener.spec.name);
        let conditions = listener_conditions(pass, &source, listener, unprogrammed.as_ref());
        ListenerStatus {
            name: listener.spec.name.clone(),
            supported_kinds: listener.supported_kinds(),
            attached_routes: listener.attached.len() as i32,
            conditions: succeed(before.map_or(&[], |before| &before.conditions), conditions, generation),
        }
    });
    let listeners = listeners.collect();
    let address = tunnel.and_then(|tunnel| pass.address_of(tunnel));
    let new = GatewayStatus {
        addresses: address.map(|value| Address { r#type: Some("Hostname".into()), value }).into_iter().collect(),
        conditions: succeed(&old.conditions, [accepted, programmed].into_iter().chain(published).collect(), generation),
        listeners,
    };
    pass.out.writes.extend(Write::status(&source, &object.metadata, &old, &new));
}

fn waiting_for(pass: &Pass, tunnel: &Key) -> Option<Fault> {
    let runs = pass.out.model.connectors.contains_key(&tunnel.to_string());
    if runs && !pass.snapshot.verdicts.rejected.contains_key(&tunnel.of(Kind::CloudflareTunnel)) {
        return None;
    }
    let why = pass.snapshot.tunnels.get(tunnel).and_then(|tunnel| unready(&tunnel.status.as_ref()?.conditions));
    let why = why.map(|fault| format!(": {fault}")).unwrap_or_default();
    Some(Fault::new(PENDING, format!("waiting for CloudflareTunnel {tunnel}{why}")))
}

fn listener_conditions(
    pass: &mut Pass,
    source: &Source,
    listener: &ListenerState,
    unprogrammed: Option<&Fault>,
) -> Vec<Condition> {
    let programmed = match (&listener.refusal, unprogrammed) {
        (Some(_), _) => Condition::new(PROGRAMMED, false, "Invalid", "the listener is not accepted"),
        (None, fault) => pass.condition(source, PROGRAMMED, fault),
    };
    vec![
        pass.condition(source, ACCEPTED, listener.refusal.as_ref()),
        programmed,
        pass.condition(source, RESOLVED_REFS, listener.invalid_kinds().as_ref()),
        Condition::new(
            "Conflicted",
            listener.conflicted,
            if listener.conflicted { "ProtocolConflict" } else { "NoConflicts" },
            "",
        ),
    ]
}

fn write_route(pass: &mut Pass, route: &RouteState) {
    let (source, object, no_status) = (&route.source, route.object, RouteStatus::default());
    let old = object.status.as_ref().unwrap_or(&no_status);
    let published = pass.published(source);
    let rejected = pass
        .faults_of(source)
        .find(|fault| fault.reason == "RejectedByEnvoy")
        .map(|fault| Fault::new("UnsupportedValue", &fault.message));
    let invalid = route.rules.invalid.first();
    let all_invalid = route.rules.invalid.len() == object.spec.rules.len();
    let mut ours = Vec::new();
    for (parent, refusal) in &route.parents {
        let accepted = match (refusal.as_ref().or(invalid.filter(|_| all_invalid)), &rejected) {
            (None, Some(rejected)) => Condition::new(ACCEPTED, false, &rejected.reason, &rejected.message),
            (refusal, _) => pass.condition(source, ACCEPTED, refusal),
        };
        let partly = invalid.filter(|_| accepted.is_true()).map(|fault| {
            pass.fault(source, fault.clone());
            Condition::new("PartiallyInvalid", true, &fault.reason, &fault.message)
        });
        let resolved = pass.condition(source, RESOLVED_REFS, route.rules.unresolved.as_ref());
        let conditions = [accepted, resolved].into_iter().chain(partly).chain(published.clone()).collect();
        let before =
            old.parents.iter().find(|it| it.controller_name == GATEWAY_CONTROLLER && it.parent_ref == **parent);
        let conditions =
            succeed(before.map_or(&[], |before| &before.conditions), conditions, object.metadata.generation);
        ours.push(ParentStatus {
            parent_ref: (*parent).clone(),
            controller_name: GATEWAY_CONTROLLER.into(),
            conditions,
        });
    }
    // Only our own entries are compared, so that two controllers never fight over the order.
    let (before, foreign): (Vec<_>, Vec<_>) =
        old.parents.iter().partition(|it| it.controller_name == GATEWAY_CONTROLLER);
    if !ours.iter().eq(before) {
        let new = RouteStatus { parents: foreign.into_iter().cloned().chain(ours).collect() };
        pass.out.writes.extend(Write::status(source, &object.metadata, old, &new));
    }
}
