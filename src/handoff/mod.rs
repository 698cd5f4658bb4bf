//! Handing traffic to normal Deployments, and taking it back. `docs/handoff.md` has the state machine.

pub mod client;
pub mod hub;
pub mod machine;
pub mod placement;
pub mod proxy;
mod reach;
mod wire;
pub mod workloads;

pub use crate::translate::tunnel::proxy::proxy_name;

/// The Service in front of every edge and controller pod, and the Secret with their certificate.
pub const CONTROL: &str = "edgepod-control";
pub const CANARY: &str = "edgepod-canary";
pub const CONTROLLER: &str = "edgepod-controller";
