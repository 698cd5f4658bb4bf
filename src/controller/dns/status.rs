//! The statuses that follow from a pass over DNS: each DnsRecord's, and the EdgePod's.

use crate::api::condition::{self, Condition, READY, succeed};
use crate::api::dns_record::{DnsRecord, DnsRecordStatus};
use crate::api::edge_pod::{
    CONTROL_READY, DELETIONS_HELD, EdgePod, EdgePodStatus, LAN_READY, MESH_READY, Rejection,
    TUNNEL_TOKEN_ONLY,
};
use crate::cloudflare::Error;
use crate::cloudflare::dns::{Outcome, Record, Report};
use crate::controller::context::{Context, Moment};
use crate::controller::report::release;
use crate::model::child::ChildState;
use crate::model::fault::PathFault;
use crate::model::{Fault, Kind};
use crate::translate::{Metadata, Translation, write::Write};
use std::collections::BTreeSet;

/// The most objects refused by Envoy that the EdgePod's status lists.
const MAX_REJECTIONS: usize = 20;

pub fn for_record(object: &DnsRecord, outcome: &Outcome) -> Option<Write> {
    let metadata = &object.metadata;
    let old = object.status.clone().unwrap_or_default();
    let was_ready =
        old.observed_generation == metadata.generation && condition::is_ready(&old.conditions);
    let (mut new, fault) = match outcome {
        Outcome::Gone => return release(Kind::DnsRecord, metadata),
        // An outage says nothing of a record that is there.
        Outcome::Unknown(_) if was_ready => return None,
        Outcome::Unknown(fault) | Outcome::Blocked(fault) => (old.clone(), Some(fault)),
        Outcome::Synced { zone, record } => (describe(zone, record), None),
    };
    let conditions = vec![Condition::unless(READY, fault)];
    new.observed_generation = metadata.generation;
    new.conditions = succeed(&old.conditions, conditions, metadata.generation);
    Write::status(&metadata.key().of(Kind::DnsRecord), metadata, &old, &new)
}

fn describe(zone: &str, record: &Record) -> DnsRecordStatus {
    DnsRecordStatus {
        id: Some(record.id.clone()),
        zone_id: Some(zone.into()),
        name: Some(record.name.clone()),
        comment: Some(record.comment.clone()),
        content: Some(record.value.content.clone()),
        r#type: Some(record.value.r#type.clone()),
        ..DnsRecordStatus::default()
    }
}

/// All of the EdgePod's status but the hand-off and the children, which have writers of their own.
pub fn for_install(
    context: &Context,
    moment: &Moment,
    install: &EdgePod,
    zones: &BTreeSet<String>,
    report: &Report,
) -> Option<Write> {
    let view = &moment.view;
    let metadata = &install.metadata;
    let old = install.status.clone().unwrap_or_default();
    let conditions = install_conditions(context, moment, report);
    let rejected = view.snapshot.verdicts.rejected.iter().take(MAX_REJECTIONS);
    let new = EdgePodStatus {
        observed_generation: metadata.generation,
        owner_id: Some(view.owner.id.clone()),
        zones: zones.iter().cloned().collect(),
        handoff: old.handoff.clone(),
        children: old.children.clone(),
        ssh_node: view.translation.ssh_node.clone().or(old.ssh_node.clone()),
        settings: serde_json::to_string(&context.settings.translation).ok(),
        rejected: rejected
            .map(|(source, message)| Rejection::new(source, message))
            .collect(),
        conditions: succeed(&old.conditions, conditions, metadata.generation),
    };
    Write::status(&metadata.key().of(Kind::EdgePod), metadata, &old, &new)
}

fn install_conditions(context: &Context, moment: &Moment, report: &Report) -> Vec<Condition> {
    let mut conditions = vec![
        ready(context, moment, report),
        Condition::when(DELETIONS_HELD, report.held.as_ref()),
    ];
    if context.settings.translation.lan.is_some() {
        let fault = lan_fault(&moment.view.translation);
        conditions.push(Condition::unless(LAN_READY, fault));
    }
    if let Some(mesh) = &moment.view.translation.mesh {
        conditions.push(Condition::unless(MESH_READY, mesh.fault.as_ref()));
    }
    if let Some(fault) = &*context.hub.fault.borrow() {
        conditions.push(Condition::unless(CONTROL_READY, Some(fault)));
    }
    conditions
}

fn ready(context: &Context, moment: &Moment, report: &Report) -> Condition {
    let own_children = context.plane.roster.borrow();
    let mut own_children = own_children.iter();
    if let Some(child) = own_children.find(|child| child.state == ChildState::CrashLooping) {
        return Condition::unless(READY, Some(&PathFault::of_child(child).into()));
    }
    if let Some(Err(fault)) = &moment.grant.tunnel {
        return Condition::unless(READY, Some(fault));
    }
    if moment.has_only_tunnel_token() {
        let message = "there is no API token, so DNS and Access are kept by hand";
        return Condition::new(READY, true, TUNNEL_TOKEN_ONLY, message);
    }
    let token_fault = moment.grant.reach.as_ref().err();
    let failure = report.failure.as_ref().map(Error::fault);
    let unready = token_fault.or(report.held.as_ref()).or(failure.as_ref());
    Condition::unless(READY, unready)
}

/// Why the LAN's ports are not open.
fn lan_fault(translation: &Translation) -> Option<&Fault> {
    let mut faults = translation.faults.iter();
    let (_, fault) = faults.find(|(source, fault)| {
        source.kind == Kind::EdgePod && fault.reason() == "ListenerFailed"
    })?;
    Some(fault)
}
