//! Groups of flags that several commands share, and the settings that they make.
//!
//! A doc comment on a flag is its help text, and a line of docs/reference.md.

mod cloudflare;
mod consul;
mod entrances;
mod translation;

pub use cloudflare::{Cloudflare, Mode, hide_those_of_resyncs};
pub use translation::Translation;

use super::parse;
use crate::cluster::{addresses::Remembered, connect::Locator};
use crate::controller;
use clap::Args;
use std::net::IpAddr;
use std::path::PathBuf;

#[derive(Args)]
pub struct StateDir {
    /// A private folder for sockets and the last good configuration [default: edgepod-UID in the temporary folder]
    #[arg(long, env = "EDGEPOD_STATE_DIR", value_name = "DIR")]
    state_dir: Option<PathBuf>,
}

impl StateDir {
    pub fn path(&self) -> PathBuf {
        let path = match &self.state_dir {
            Some(path) => path.clone(),
            None => std::env::temp_dir().join(format!("edgepod-{}", nix::unistd::geteuid())),
        };
        std::path::absolute(&path).unwrap_or(path)
    }

    /// The folder, if this command runs beside an edgepod, as it does in a pod. On a laptop the usual
    /// folder may hold the socket of an edgepod that is long gone.
    pub fn of_running_edgepod(&self) -> Option<PathBuf> {
        let socket = self.path().join(crate::inspection::SOCKET);
        let is_beside = match self.state_dir {
            Some(_) => socket.exists(),
            None => std::os::unix::net::UnixStream::connect(socket).is_ok(),
        };
        is_beside.then(|| self.path())
    }
}

#[derive(Args)]
pub struct ApiServer {
    /// The API server's address, tried before the usual ones
    #[arg(
        long,
        env = "EDGEPOD_KUBE_API_SERVER",
        value_name = "URL",
        value_parser = parse::api_server
    )]
    kube_api_server: Option<http::Uri>,
    /// The node's address, where an API server may listen on 6443
    #[arg(long, env = "EDGEPOD_NODE_IP", value_name = "IP")]
    pub node_ip: Option<IpAddr>,
}

impl ApiServer {
    pub fn locator(&self) -> Locator {
        Locator {
            explicit: self.kube_api_server.clone(),
            node_ip: self.node_ip,
            remembered: Remembered::default(),
        }
    }

    /// Connects once, for a command that does not outlive its connection.
    pub async fn connect(&self) -> anyhow::Result<kube::Client> {
        let connection = self.locator().connect().await.map_err(anyhow::Error::msg)?;
        Ok(connection.client)
    }
}

#[derive(Args)]
#[command(next_help_heading = "Cluster")]
pub struct Cluster {
    #[command(flatten)]
    pub api_server: ApiServer,
    /// The owner id at Cloudflare. A rebuilt cluster with the same one takes its tunnels and records back
    #[arg(
        long,
        env = "EDGEPOD_CLUSTER_NAME",
        value_name = "NAME",
        value_parser = parse::cluster_name
    )]
    pub cluster_name: Option<String>,
    #[command(flatten)]
    pub translation: Translation,
}

impl Cluster {
    /// The settings of an edge pod that does not hand off.
    pub fn settings(&self, cloudflare: &Cloudflare) -> controller::Settings {
        controller::Settings {
            translation: self.translation.settings(),
            cluster_name: self.cluster_name.clone(),
            account_id: cloudflare.account_id(),
            deletion_limits: cloudflare.deletion_limits(),
            resync: cloudflare.resync_interval,
            ca_bundle: PathBuf::new(),
            role: controller::Role::Edge,
            handoff: controller::HandoffSettings::default(),
        }
    }
}
