//! `edgepod run` and `edgepod controller`: the controller, beside a data plane that it configures.

use super::options::{self, Mode};
use super::{parse, pod::Pod};
use crate::api::edge_pod::Policy;
use crate::cluster::{addresses::Remembered, connect::Locator};
use crate::controller::token::{TokenSource, TokenWatcher};
use crate::controller::{Controller, HandoffSettings, Role, Settings};
use crate::dataplane::DataPlane;
use crate::handoff::hub::Hub;
use crate::model::Secret;
use crate::standalone::{Folder, Standalone};
use clap::{ArgAction, Args};
use std::cell::RefCell;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;
use tokio_util::sync::CancellationToken;

/// How long a pod that has drained waits for its Lease to be given up.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct Arguments {
    /// Change nothing at Cloudflare, and report in each object's status what would change
    #[arg(long, env = "EDGEPOD_DRY_RUN")]
    dry_run: bool,
    /// Serve the objects in this folder, with a tunnel token and no Kubernetes
    #[arg(
        long,
        env = "EDGEPOD_MANIFESTS",
        value_name = "DIR",
        conflicts_with = "dry_run"
    )]
    manifests: Option<PathBuf>,
    /// A file that holds the default tunnel's token, read again when it changes. TUNNEL_TOKEN comes before it
    #[arg(long, env = "EDGEPOD_TUNNEL_TOKEN_FILE", value_name = "FILE")]
    tunnel_token_file: Option<PathBuf>,
    #[command(flatten)]
    pod: Pod,
    #[command(flatten)]
    handoff: Handoff,
    #[command(flatten)]
    cluster: options::Cluster,
    #[command(flatten)]
    cloudflare: options::Cloudflare,
}

#[derive(Args)]
#[command(next_help_heading = "Hand-off")]
struct Handoff {
    /// Whether to hand traffic to normal Deployments once the pod network works
    #[arg(
        long,
        env = "EDGEPOD_HANDOFF",
        value_name = "POLICY",
        default_value = "Never",
        ignore_case = true
    )]
    handoff: Policy,
    /// Keep the edge pod afterwards, with no children, to take the traffic back
    #[arg(
        long,
        env = "EDGEPOD_STANDBY",
        value_name = "BOOL",
        default_value_t = true,
        action = ArgAction::Set
    )]
    standby: bool,
    /// How long the pod network must have worked. Each recent fall-back doubles it
    #[arg(
        long,
        env = "EDGEPOD_HANDOFF_SETTLE",
        value_name = "TIME",
        default_value = "15s",
        value_parser = parse::time(0..=3600)
    )]
    handoff_settle: Duration,
    /// Pods of the controller's Deployment [default: 2 where there are several nodes, or else 1]
    #[arg(
        long,
        env = "EDGEPOD_CONTROLLER_REPLICAS",
        value_name = "COUNT",
        value_parser = clap::value_parser!(i32).range(1..=10)
    )]
    controller_replicas: Option<i32>,
    /// Where proxies get their configuration, over TLS. It is opened only once a hand-off is wanted
    #[arg(
        long,
        env = "EDGEPOD_CONTROL_ADDRESS",
        value_name = "IP:PORT",
        default_value = "[::]:17601"
    )]
    control_address: SocketAddr,
}

pub async fn run(mut arguments: Arguments, role: Role) -> anyhow::Result<()> {
    // The manifests of version 0.1 give only the node's address.
    if let Some(node_ip) = arguments.cluster.api_server.node_ip {
        arguments.pod.pod_ips.push(node_ip);
    }
    if let Some(folder) = &arguments.manifests {
        anyhow::ensure!(role == Role::Edge, "--manifests is for `edgepod run`");
        return run_standalone(&arguments, folder).await;
    }
    let pod = &arguments.pod;
    let namespace = &arguments.cluster.translation.namespace;
    let state_dir = arguments.cluster.translation.state.path();

    let plane = DataPlane::default();
    if role == Role::Edge {
        plane.expect_traffic();
    }
    let stop = CancellationToken::new();
    let released = CancellationToken::new();
    let controller = Controller {
        settings: arguments.settings(role),
        locator: Locator {
            remembered: Remembered::in_folder(&state_dir),
            ..arguments.cluster.api_server.locator()
        },
        identity: &pod.pod_name,
        grant: arguments.token_watcher()?,
        hub: Hub::default(),
        last_whole: RefCell::default(),
        plane: &plane,
        stop: &stop,
        released: &released,
    };

    let serve = async {
        pod.serve(&plane, state_dir, namespace, &stop).await?;
        // A pod with no children is done before the Lease has been given up.
        let _ = tokio::time::timeout(RELEASE_TIMEOUT, released.cancelled()).await;
        Ok(())
    };
    pod.until_stopped(serve, controller.run(), &stop).await
}

async fn run_standalone(arguments: &Arguments, folder: &Path) -> anyhow::Result<()> {
    let settings = arguments.settings(Role::Edge);
    anyhow::ensure!(
        settings.translation.mesh.is_none(),
        "--consul-address needs a cluster, in which to keep the certificate; remove it"
    );
    let state_dir = arguments.cluster.translation.state.path();
    let plane = DataPlane::default();
    plane.expect_traffic();
    let standalone = Standalone {
        folder: Folder::open(folder, &state_dir)?,
        token: arguments.tunnel_token(),
        client: arguments.cloudflare.client(Mode::DryRun)?,
        resync: settings.resync,
        settings: settings.translation,
        plane: &plane,
    };

    let stop = CancellationToken::new();
    let pod = &arguments.pod;
    let namespace = &arguments.cluster.translation.namespace;
    let serve = pod.serve(&plane, state_dir, namespace, &stop);
    pod.until_stopped(serve, standalone.run(), &stop).await
}

impl Arguments {
    /// The two variables are cloudflared's own, and count in the same order.
    fn tunnel_token(&self) -> TokenSource {
        let text = std::env::var("TUNNEL_TOKEN").ok();
        let token = text.as_deref().and_then(Secret::tidy);
        let named = std::env::var_os("TUNNEL_TOKEN_FILE").map(PathBuf::from);
        match named.or(self.tunnel_token_file.clone()) {
            Some(file) if token.is_none() => TokenSource::File(file),
            _ => TokenSource::Fixed(token),
        }
    }

    fn settings(&self, role: Role) -> Settings {
        let settings = self.cluster.settings(&self.cloudflare);
        // Only the edge pod can serve the rescue path and the LAN path.
        let edge_pod_must_stay =
            settings.translation.rescue.is_some() || settings.translation.lan.is_some();
        let handoff = HandoffSettings {
            policy: self.handoff.handoff,
            standby: self.handoff.standby || edge_pod_must_stay,
            settle: self.handoff.handoff_settle,
            controller_replicas: self.handoff.controller_replicas,
            control_address: self.handoff.control_address,
            own_ips: self.pod.pod_ips.clone(),
        };
        Settings {
            role,
            handoff,
            ca_bundle: self.pod.machine().ca_bundle,
            ..settings
        }
    }

    fn token_watcher(&self) -> anyhow::Result<TokenWatcher> {
        let mode = if self.dry_run {
            Mode::DryRun
        } else {
            Mode::Apply
        };
        let client = self.cloudflare.client(mode)?;
        Ok(TokenWatcher::new(
            client,
            self.cloudflare.token(),
            self.tunnel_token(),
        ))
    }
}
