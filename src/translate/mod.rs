//! The pure core: from a snapshot of the cluster to a model for Envoy, plans for Cloudflare, and the
//! writes that bring statuses and generated objects up to date.
//!
//! ```text
//! objects ─▶ read ─▶ admit ─▶ own ─▶ guard ─▶ HostTable ─┬─▶ serve ─▶ model
//!                              ▲                         ├─▶ plan ─▶ DNS, Access, load balancers
//!                            ledger ◀────────────────────┴─▶ report ─▶ statuses, Events
//! ```
//!
//! Each stage is a folder, and a function of the stages before it. None imports a later one. The
//! files beside them are what all stages share.

// The stages, in order.
pub mod read;

pub mod admit;

pub mod own;

pub mod guard;

pub mod serve;

pub mod plan;

pub mod report;

mod annotations;
pub mod certificates;
pub mod endpoints;
mod faults;
mod inputs;
pub mod naming;
pub mod overlay;
mod settings;
#[cfg(test)]
mod small_cluster;
mod snapshot;
pub mod write;

pub use faults::unready;
pub use inputs::stored_token;
pub use settings::{Lan, Mesh, Rescue, Settings};
pub use snapshot::{Lookups, Metadata, Snapshot, Store};

use crate::model::dns::Want;
use crate::model::{Fault, Key, Model, Source};
use faults::Faults;
use inputs::Inputs;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use write::Write;

#[derive(Default)]
pub struct Translation {
    pub model: Model,
    pub tunnels: BTreeMap<Key, plan::tunnel::TunnelPlan>,
    pub cloudflareds: BTreeMap<Key, plan::cloudflared::CloudflaredPlan>,
    pub balancers: BTreeMap<Key, plan::balancer::BalancerPlan>,
    pub access: BTreeMap<Key, plan::access::AccessPlan>,
    /// One for each DnsRecord that exists.
    pub records: Vec<Want>,
    /// One for each DnsRecord that is about to.
    pub future_records: Vec<Want>,
    pub writes: Vec<Write>,
    /// For each generated object that is being deleted and is wanted again, what makes the next.
    pub successors: BTreeMap<Source, Write>,
    /// Each object's part in each public hostname.
    pub published: Vec<report::published::Published>,
    /// The Services that follow each of another controller's Ingresses.
    pub followers: BTreeMap<Key, Vec<Key>>,
    /// Each becomes an Event.
    pub faults: BTreeSet<(Source, Fault)>,
    /// The node that the rescue path's SSH leads to.
    pub ssh_node: Option<String>,
    /// What the leader needs to keep edgepod in a Consul mesh, if it is to be in one.
    pub mesh: Option<read::mesh::MeshPlan>,
    /// The names that must be looked up for backends.
    pub external_names: BTreeSet<String>,
    /// The Services whose endpoints were read, and those that are named and missing.
    pub followed: HashSet<Key>,
    /// The objects that must be read for certificates.
    pub references: BTreeSet<certificates::Reference>,
}

pub fn translate(snapshot: &Snapshot, settings: &Settings) -> Translation {
    let mut faults = Faults::default();
    let inputs = Inputs { snapshot, settings };
    let offered = read::read(inputs, &mut faults);
    let admitted = admit::admit(offered, &mut faults);
    let owned = own::own(admitted, &mut faults);
    let table = guard::guard(owned, &mut faults);
    let served = serve::serve(&table, &mut faults);
    let mut plan = plan::plan(&table, served.tunnels, &mut faults);
    let report = report::report(&table, &served.model, &mut plan, &mut faults);

    plan.writes.extend(report.statuses);
    Translation {
        model: served.model,
        tunnels: plan.tunnels,
        cloudflareds: plan.cloudflareds,
        balancers: plan.balancers,
        access: plan.access,
        records: plan.dns.records,
        future_records: plan.dns.future_records,
        writes: plan.writes,
        successors: plan.successors,
        published: report.published,
        followers: table.findings.services.followers(),
        faults: faults.into_set(),
        ssh_node: table.findings.needs.ssh_node,
        mesh: table.findings.mesh,
        external_names: table.findings.endpoints.external_names,
        followed: table.findings.endpoints.followed,
        references: table.findings.needs.references,
    }
}
