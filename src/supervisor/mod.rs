//! The child processes: one Envoy, and one cloudflared for each tunnel.
//!
//! [`envoy`] and [`connectors`] keep them running. Each starts its children through [`process`],
//! probes them, and starts them again when they die or hang.

pub mod admin;
mod cloudflared;
pub mod connectors;
pub mod drain;
pub mod envoy;
mod liveness;
mod output;
pub mod process;
mod protocol;
pub mod roster;
mod tunnel;
mod tunnels;
pub mod uplink;

use std::path::PathBuf;
use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Settings {
    pub pod_name: String,
    /// A folder that is private to this pod.
    pub state_dir: PathBuf,
    pub envoy: PathBuf,
    pub envoy_workers: usize,
    pub cloudflared: PathBuf,
    /// How long requests get to finish when a child is stopped.
    pub drain_timeout: Duration,
}
