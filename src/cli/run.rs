//! `edgepod run`.

use super::options;
use crate::controller::{Controller, access::AccessWatcher};
use crate::dataplane::DataPlane;
use crate::supervisor;
use crate::telemetry::logs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

#[derive(clap::Args)]
pub struct Arguments {
    /// Change nothing at Cloudflare, and report in each object's status what would change
    #[arg(long, env = "EDGEPOD_DRY_RUN")]
    dry_run: bool,
    /// Where /healthz, /readyz and /metrics are served
    #[arg(long, env = "EDGEPOD_HEALTH_ADDRESS", value_name = "IP:PORT", default_value = "127.0.0.1:17600")]
    health_address: SocketAddr,
    /// How long requests in flight may take once cloudflared has left the edge. cloudflared allows up to 3m
    #[arg(long, env = "EDGEPOD_DRAIN_TIMEOUT", value_name = "TIME", default_value = "30s", value_parser = |text: &str| options::time(text, 1..=180))]
    drain_timeout: Duration,
    /// Envoy's worker threads
    #[arg(long, env = "EDGEPOD_ENVOY_WORKERS", value_name = "COUNT", default_value_t = 2, value_parser = clap::value_parser!(u16).range(1..=256))]
    envoy_workers: u16,
    /// The Envoy program
    #[arg(long, env = "EDGEPOD_ENVOY_PATH", value_name = "FILE", default_value = "envoy")]
    envoy_path: PathBuf,
    /// The cloudflared program. TUNNEL_* variables pass through to it
    #[arg(long, env = "EDGEPOD_CLOUDFLARED_PATH", value_name = "FILE", default_value = "cloudflared")]
    cloudflared_path: PathBuf,
    /// error, warn, info or debug
    #[arg(long, env = "EDGEPOD_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    log_level: tracing::Level,
    /// How log lines are written
    #[arg(long, env = "EDGEPOD_LOG_FORMAT", value_name = "FORMAT", default_value = "json")]
    log_format: logs::Format,
    #[command(flatten)]
    cluster: options::Cluster,
    #[command(flatten)]
    cloudflare: options::Cloudflare,
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    logs::init(arguments.log_level, arguments.log_format);
    let (cluster, cloudflare) = (&arguments.cluster, &arguments.cloudflare);
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (plane, stop) = (DataPlane::default(), CancellationToken::new());
    let access = AccessWatcher::new(cloudflare.client(arguments.dry_run)?, cloudflare.token());
    let controller = Controller {
        settings: cluster.settings(cloudflare),
        locator: cluster.locator(),
        access,
        plane: &plane,
        stop: &stop,
    };
    let children = supervisor::Settings {
        state_dir: cluster.state.path(),
        envoy: arguments.envoy_path,
        envoy_workers: arguments.envoy_workers,
        cloudflared: arguments.cloudflared_path,
        drain_timeout: arguments.drain_timeout,
    };
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "starting");
    let signals = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("draining");
        stop.cancel();
        interrupt.recv().await;
    };
    tokio::select! {
        // First, so that a taken port or folder stops us before the controller changes anything.
        biased;
        outcome = plane.run(&children, &cluster.namespace, arguments.health_address, &stop) => outcome,
        () = signals => anyhow::bail!("interrupted before the drain had finished"),
        () = Box::pin(controller.run()) => Ok(()),
    }
}
