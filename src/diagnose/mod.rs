//! What `status`, `explain`, `doctor` and the dashboard find. Nothing here changes anything.
//!
//! | Module | Asks |
//! |---|---|
//! | `cluster`, `rights` | whether the cluster lets edgepod run, and whether it does |
//! | `pods` | whether the edge pods are ready, and on enough nodes |
//! | `token` | which API token the edge pod has, and whether it works there |
//! | `account`, `connectors` | whether Cloudflare has what the cluster needs of it |
//! | `rows`, `hops` | what the cluster has recorded of each hostname, which a `row::Row` holds |
//! | `inside`, `children` | what each pod sees for itself, and what follows from that |
//! | `visit`, `attempt`, `walk` | how far a real request for a hostname gets |
//! | `exposure`, `explain` | what is served and to whom; which rule takes one request |
//! | `unserved` | why an object is not edgepod's |
//!
//! `cli::doctor` puts the checks in order.

pub mod account;
mod admitted;
pub mod attempt;
pub mod children;
pub mod cluster;
pub mod connectors;
pub mod explain;
pub mod exposure;
pub mod finding;
mod hops;
pub mod inside;
pub mod pods;
pub mod rights;
pub mod row;
pub mod rows;
pub mod token;
pub mod unserved;
pub mod visit;
pub mod walk;

use crate::cluster::describe;
use crate::model::Fault;
use crate::model::fault::DiagnosisFault;

/// The reasons with which a status says that a port could not be opened.
const PORT_REASONS: [&str; 2] = ["ListenerFailed", "NoFreePort"];

/// The fault of a check that the API server did not answer.
fn unanswered(error: &kube::Error) -> Fault {
    let why = describe(error);
    DiagnosisFault::CheckUnanswered { why }.into()
}
