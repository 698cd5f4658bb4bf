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
//! files beside them are what all stages share. The controller runs the stages through
//! [`incremental`], which keeps their results for the parts of the cluster that have not changed.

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
mod draft;
mod endpoints;
mod faults;
pub mod incremental;
mod inputs;
pub mod naming;
pub mod overlay;
mod settings;
#[cfg(test)]
mod small_cluster;
mod snapshot;
mod translation;
pub mod write;

pub use faults::unready;
pub use inputs::stored_token;
pub use settings::{Lan, Mesh, Rescue, Settings};
pub use snapshot::{Lookups, Metadata, Snapshot, Store, changed_keys, objects_in};
pub use translation::Translation;

use draft::Draft;
use faults::Faults;
use inputs::Inputs;
use own::ledger::Ledger;
use read::directory::Directory;
use read::gateway::AttachedRoutes;
use std::sync::Arc;

pub fn translate(snapshot: &Snapshot, settings: &Settings) -> Translation {
    let inputs = Inputs { snapshot, settings };
    let indexes = Indexes::new(inputs);
    run_stages(inputs, &indexes, None).finish(&indexes.ledger, settings)
}

/// What the stages look up in the whole cluster, even when they are run on a part of it.
struct Indexes {
    directory: Directory,
    ledger: Ledger,
}

impl Indexes {
    fn new(inputs: Inputs) -> Self {
        Self {
            directory: read::directory_of(inputs),
            ledger: Ledger::stored(inputs.snapshot, inputs.settings),
        }
    }
}

/// A Gateway's status counts all of its routes, and a part has only some of them. So a run on a part
/// is given the whole cluster's counts, as `all_routes`.
fn run_stages(inputs: Inputs, indexes: &Indexes, all_routes: Option<&AttachedRoutes>) -> Draft {
    let mut faults = Faults::default();
    let offered = read::read(inputs, &indexes.directory, &mut faults);
    let attached_routes = offered.findings.gateways.attached_routes();
    let all_routes = all_routes.unwrap_or(&attached_routes);
    let (admitted, volumes) = admit::admit(offered, &mut faults);
    let owned = own::own(admitted, &indexes.ledger, &mut faults);
    let table = guard::guard(owned, &mut faults);
    let served = serve::serve(&table, &mut faults);
    let mut plan = plan::plan(&table, served.tunnels, &mut faults);
    let report = report::report(&table, &served.model, &mut plan, all_routes, &mut faults);

    let hostnames = table.hostnames();
    let writes = plan.writes.into_iter().chain(report.statuses);
    let mut translation = Translation {
        model: served.model,
        tunnels: plan.tunnels,
        cloudflareds: plan.cloudflareds,
        balancers: plan.balancers,
        access: plan.access,
        records: plan.dns.records,
        future_records: plan.dns.future_records,
        writes: writes.map(Arc::new).collect(),
        successors: plan.successors,
        published: report.published,
        followers: table.findings.services.followers(),
        faults: faults.into_set(),
        ssh_node: table.findings.needs.ssh_node,
        mesh: table.findings.mesh,
        references: table.findings.needs.references,
        ..Translation::default()
    };
    translation.sort();
    Draft {
        translation,
        endpoints: table.findings.endpoints,
        owners: plan.owners,
        hostnames,
        volumes,
        attached_routes,
    }
}
