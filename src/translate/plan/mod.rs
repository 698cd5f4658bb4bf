//! Stage 6, plan: says what must exist at Cloudflare and in the cluster for the table to be true.
//!
//! ```text
//! admin.example.com, owner shop ─▶ a line in the ledger
//!                               ─▶ a DnsRecord that leads to the default tunnel
//!                               ─▶ an Access application, once that record is there
//! ```
//!
//! It calls nothing itself. The controller's reconcilers carry the plans out.

pub mod access;
pub mod addresses;
pub mod balancer;
mod children;
pub mod cloudflared;
pub mod dns;
mod install;
pub mod tunnel;

use super::faults::Faults;
use super::guard::HostTable;
use super::own::ledger::Line;
use super::read::offer::Strength;
use super::serve::tunnel::ServedTunnel;
use super::write::Write;
use crate::model::{Key, Source};
use addresses::Addresses;
use children::Children;
use dns::hand_made::HandMade;
use std::collections::BTreeMap;

pub struct Plan<'a> {
    pub tunnels: tunnel::TunnelPlans,
    pub cloudflareds: BTreeMap<Key, cloudflared::CloudflaredPlan>,
    pub balancers: BTreeMap<Key, balancer::BalancerPlan>,
    pub access: BTreeMap<Key, access::AccessPlan>,
    pub dns: dns::DnsPlan,
    pub addresses: Addresses<'a>,
    /// The lines that the ledger is to have.
    pub owners: Vec<Line>,
    pub writes: Vec<Write>,
    pub successors: BTreeMap<Source, Write>,
}

pub fn plan<'a>(
    table: &HostTable<'a>,
    served: BTreeMap<Key, ServedTunnel>,
    faults: &mut Faults,
) -> Plan<'a> {
    let inputs = table.inputs();
    let mut children = Children::new(inputs);
    let mut tunnels = tunnel::plan(table, served, &mut children);

    // Load balancers go before DNS, since a record need not work while one answers for it.
    let requests = dns::requests::collect(table, &tunnels);
    let hand_made = HandMade::find(inputs.snapshot);
    let balancer_planner = balancer::Planner {
        table,
        requests: &requests,
        hand_made: &hand_made,
        children: &mut children,
        faults,
    };
    let balancers = balancer_planner.plan();
    let dns_planner = dns::Planner {
        table,
        hand_made: &hand_made,
        balanced: &balancers.balanced,
        tunnels: &mut tunnels,
        children: &mut children,
        faults,
    };
    let dns = dns_planner.plan(&requests);
    let cloudflareds = cloudflared::plan(table, &mut tunnels, &mut children);
    children.remove_unwanted();

    let addresses = Addresses {
        inputs,
        wanted: children.wanted,
        balanced: balancers.balanced,
    };
    let mut writes = install::writes(inputs, &table.findings.needs, faults);
    writes.extend(children.writes);
    Plan {
        tunnels,
        cloudflareds,
        balancers: balancers.plans,
        access: access::plan(table, &addresses),
        dns,
        addresses,
        owners: owners(table),
        writes,
        successors: children.successors,
    }
}

fn owners(table: &HostTable) -> Vec<Line> {
    let mut lines = Vec::new();
    for (subject, entry) in &table.entries {
        if let Some(owner) = &entry.owner
            && owner.strength != Strength::Weak
        {
            lines.push(Line {
                name: subject.ledger_name().into(),
                owner: owner.namespace.clone(),
            });
        }
    }
    lines
}
