//! What the edge pod, a controller and a proxy have in common: their flags, their data plane, and
//! how they stop.

use super::parse;
use crate::dataplane::DataPlane;
use crate::envoy::Machine;
use crate::telemetry::logs;
use crate::{memory, socket, supervisor};
use clap::Args;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

#[derive(Args)]
pub struct Pod {
    /// Tells this pod from the install's others
    #[arg(
        long,
        env = "EDGEPOD_POD_NAME",
        value_name = "NAME",
        default_value = "edgepod"
    )]
    pub pod_name: String,
    /// The pod's addresses. With no IPv6 one among them, Gateways and the LAN path listen on IPv4 alone
    #[arg(
        long,
        env = "EDGEPOD_POD_IPS",
        value_name = "IP,…",
        value_delimiter = ','
    )]
    pub pod_ips: Vec<IpAddr>,
    /// Where /healthz, /readyz and /metrics are served
    #[arg(
        long,
        env = "EDGEPOD_HEALTH_ADDRESS",
        value_name = "IP:PORT",
        default_value = "127.0.0.1:17600"
    )]
    health_address: SocketAddr,
    /// How long requests in flight may take once cloudflared has left the edge. cloudflared allows up to 3m
    #[arg(
        long,
        env = "EDGEPOD_DRAIN_TIMEOUT",
        value_name = "TIME",
        default_value = "30s",
        value_parser = parse::time(1..=180)
    )]
    drain_timeout: Duration,
    /// Envoy's worker threads, at most. It gets no more than the pod has CPUs
    #[arg(
        long,
        env = "EDGEPOD_ENVOY_WORKERS",
        value_name = "COUNT",
        default_value_t = 2,
        value_parser = clap::value_parser!(u16).range(1..=256)
    )]
    envoy_workers: u16,
    /// Where a backend has several endpoints, a connection on which one takes no data for this long is closed
    #[arg(
        long,
        env = "EDGEPOD_BACKEND_SILENCE",
        value_name = "TIME",
        default_value = "7s",
        value_parser = parse::time(5..=3600)
    )]
    backend_silence: Duration,
    /// How many hostnames get metrics of their own. The rest share one label, and 0 turns these metrics off
    #[arg(
        long,
        env = "EDGEPOD_MEASURED_HOSTNAMES",
        value_name = "COUNT",
        default_value_t = 200,
        value_parser = clap::value_parser!(u16).range(..=10_000)
    )]
    measured_hostnames: u16,
    /// The Envoy program
    #[arg(
        long,
        env = "EDGEPOD_ENVOY_PATH",
        value_name = "FILE",
        default_value = "envoy"
    )]
    envoy_path: PathBuf,
    /// The cloudflared program. TUNNEL_* variables pass through to it
    #[arg(
        long,
        env = "EDGEPOD_CLOUDFLARED_PATH",
        value_name = "FILE",
        default_value = "cloudflared"
    )]
    cloudflared_path: PathBuf,
    /// error, warn, info or debug
    #[arg(
        long,
        env = "EDGEPOD_LOG_LEVEL",
        value_name = "LEVEL",
        default_value = "info"
    )]
    log_level: tracing::Level,
    /// How log lines are written
    #[arg(
        long,
        env = "EDGEPOD_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "json"
    )]
    log_format: logs::Format,
}

impl Pod {
    /// Runs the data plane until `stop` is cancelled and the requests in flight have drained.
    pub async fn serve(
        &self,
        plane: &DataPlane,
        state_dir: PathBuf,
        install: &str,
        stop: &CancellationToken,
    ) -> anyhow::Result<()> {
        let children = self.children(state_dir);
        plane
            .run(
                &children,
                self.machine(),
                install,
                self.health_address,
                stop,
            )
            .await
    }

    fn children(&self, state_dir: PathBuf) -> supervisor::Settings {
        let cpus = std::thread::available_parallelism().map_or(usize::MAX, usize::from);
        supervisor::Settings {
            pod_name: self.pod_name.clone(),
            state_dir,
            envoy: self.envoy_path.clone(),
            envoy_workers: cpus.min(self.envoy_workers.into()),
            cloudflared: self.cloudflared_path.clone(),
            drain_timeout: self.drain_timeout,
        }
    }

    pub fn machine(&self) -> Machine {
        let mut machine = Machine {
            listens_on_ipv6: self.listens_on_ipv6(),
            backend_silence: self.backend_silence,
            memory_limit: memory::limit(),
            measured_hostnames: self.measured_hostnames.into(),
            ..Machine::default()
        };
        if let Some(path) = std::env::var_os("SSL_CERT_FILE") {
            machine.ca_bundle = path.into();
        }
        machine
    }

    /// The pod's addresses decide. A node of an IPv4 cluster may have a public IPv6 address all the
    /// same, and the LAN path must not open there.
    fn listens_on_ipv6(&self) -> bool {
        if self.pod_ips.is_empty() {
            socket::kernel_has_ipv6()
        } else {
            self.pod_ips.iter().any(IpAddr::is_ipv6)
        }
    }

    /// Runs `serve` beside `control`, which gives it its models.
    ///
    /// The first SIGTERM or SIGINT cancels `stop`, and `serve` then drains. A further SIGINT ends
    /// the drain.
    pub async fn until_stopped(
        &self,
        serve: impl Future<Output = anyhow::Result<()>>,
        control: impl Future<Output = ()>,
        stop: &CancellationToken,
    ) -> anyhow::Result<()> {
        logs::init(self.log_level, self.log_format);
        tracing::info!(version = env!("CARGO_PKG_VERSION"), "starting");

        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let second_signal = async {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            tracing::info!("draining");
            stop.cancel();
            interrupt.recv().await;
        };
        tokio::select! {
            // `serve` is polled first, so that a taken port or folder stops the process before the
            // controller changes anything.
            biased;
            outcome = Box::pin(serve) => outcome,
            () = second_signal => anyhow::bail!("interrupted before the drain had finished"),
            () = Box::pin(control) => Ok(()),
        }
    }
}
