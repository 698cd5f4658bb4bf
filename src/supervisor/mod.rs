//! The child processes: one Envoy, and one cloudflared for each tunnel.

mod cloudflared;
pub mod connectors;
pub mod envoy;
mod output;
pub mod process;

use crate::backoff::Backoff;
use std::path::PathBuf;
use std::time::Duration;

/// A child that lived this long starts again at once.
const STABLE: Duration = Duration::from_secs(30);
const RESTARTS: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(10));
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
/// A child that has answered no probe for this long is hung.
const SILENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub struct Settings {
    /// Private to this pod.
    pub state_dir: PathBuf,
    pub envoy: PathBuf,
    pub envoy_workers: u16,
    pub cloudflared: PathBuf,
    pub drain_timeout: Duration,
}

/// Probes come quickly while a child starts, because its start is what everything waits for.
fn probe_interval(is_up: bool, age: Duration) -> Duration {
    if is_up { Duration::from_secs(1) } else { (age / 10).clamp(Duration::from_millis(10), Duration::from_secs(1)) }
}
