//! Stage 7, report: says what users read.
//!
//! ```text
//! HTTPRoute blog/grab, Lost ─▶ the condition Published: False, with the reason HostnameConflict
//! admin.example.com, Login  ─▶ a row of `edgepod status`
//! ```
//!
//! Each fault that an earlier stage raised becomes an Event, and a condition where its object has any.

mod gateway;
mod ingress;
mod outside;
pub mod published;
mod reporter;
mod route_policy;
mod service;

use super::faults::Faults;
use super::guard::HostTable;
use super::plan::Plan;
use super::read::gateway::AttachedRoutes;
use super::write::Write;
use crate::model::Model;
use reporter::Reporter;

pub struct Report {
    /// The writes that bring statuses up to date.
    pub statuses: Vec<Write>,
    pub published: Vec<published::Published>,
}

/// The plan gains the faults that Envoy found with its tunnels, whose statuses a reconciler writes.
pub fn report(
    table: &HostTable,
    model: &Model,
    plan: &mut Plan,
    attached_routes: &AttachedRoutes,
    faults: &mut Faults,
) -> Report {
    let inputs = table.inputs();
    outside::raise(inputs.snapshot, plan, faults);
    let mut reporter = Reporter {
        inputs,
        model,
        addresses: &plan.addresses,
        attached_routes,
        faults,
        writes: Vec::new(),
    };
    ingress::write(&mut reporter, &table.findings);
    gateway::write(&mut reporter, &table.findings.gateways);
    service::write(&mut reporter, table);
    route_policy::write(&mut reporter, &table.findings.route_policies);
    Report {
        statuses: reporter.writes,
        published: published::published(table),
    }
}
