//! Everything that carries traffic in one pod. It is given models, and goes on serving the last good
//! one for as long as no other comes.
//!
//! ```text
//! desired ─▶ publisher ─▶ xds ─▶ Envoy
//!               ├─▶ gate          which Envoy asks about credentials
//!               ├─▶ verdicts      what Envoy refused, for the translation to report
//!               └─▶ accepted ─┬─▶ connectors
//!                             ├─▶ readiness
//!                             ├─▶ hung, which tells the publisher what to set aside
//!                             ├─▶ inspector, which answers `doctor`
//!                             └─▶ saved, which is `desired` again after a restart
//! ```
//!
//! The models come from the controller in an edge pod, and from the control port in a proxy.

mod admission;
mod bindings;
mod hung;
mod inspector;
mod publisher;
mod readiness;
mod rejections;
pub mod saved;
pub(crate) mod state_dir;
mod tally;

use crate::envoy::Machine;
use crate::gate;
use crate::heap;
use crate::inspection;
use crate::model::edge_news::EdgeNews;
use crate::model::{Model, Verdicts};
use crate::socket;
use crate::supervisor::admin::Admin;
use crate::supervisor::connectors::{Connectors, States, Wanted};
use crate::supervisor::drain::Leavers;
use crate::supervisor::roster::Roster;
use crate::supervisor::{Settings, envoy, process};
use crate::telemetry::health::{self, Health};
use crate::xds;
use anyhow::{Context, bail};
use futures::future::OptionFuture;
use inspector::Inspector;
use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use tokio::net::UnixListener;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

/// The channels between a data plane and the source of its models.
#[derive(Clone, Default)]
pub struct DataPlane {
    /// In: what to serve.
    pub desired: watch::Sender<Option<Arc<Model>>>,
    /// In: why no model can be made, for `/readyz` to say while there is nothing to serve.
    pub hindrance: watch::Sender<Option<String>>,
    /// Out: what this container served before it restarted.
    pub saved: watch::Sender<Option<Arc<Model>>>,
    /// Out: the objects that Envoy refused.
    pub verdicts: watch::Sender<Verdicts>,
    /// Out: whether each connector is connected.
    pub connectors: watch::Sender<States>,
    /// Out: the id of the connector that was last seen connected.
    pub connector_id: watch::Sender<Option<String>>,
    /// Out: what the connectors have learnt of the edge.
    pub edge_news: watch::Sender<BTreeMap<String, EdgeNews>>,
    /// Out: how Envoy and each cloudflared are doing.
    pub roster: Roster,
    needs_envoy: watch::Sender<bool>,
    /// What Envoy serves: the desired model, with last good versions for what it refused.
    accepted: watch::Sender<Option<Arc<Model>>>,
    envoy: watch::Sender<envoy::State>,
    hung_endpoints: watch::Sender<BTreeSet<SocketAddr>>,
}

impl DataPlane {
    /// Has Envoy and cloudflared start at once, and not only with the first model.
    pub fn expect_traffic(&self) {
        self.needs_envoy.send_replace(true);
    }

    /// Returns once Envoy serves, or is not needed.
    pub async fn until_started(&self) {
        let mut envoy = self.envoy.subscribe();
        let mut needed = self.needs_envoy.subscribe();
        tokio::select! {
            _ = envoy.wait_for(|envoy| envoy.serving) => {}
            _ = needed.wait_for(|needed| !needed) => {}
        }
    }

    /// Returns once Envoy has accepted the desired model. One that does not serve is not waited for.
    pub async fn until_current(&self) {
        if !self.envoy.borrow().serving {
            return;
        }
        let mut accepted = self.accepted.subscribe();
        let is_desired = |model: &Option<Arc<Model>>| *model == *self.desired.borrow();
        accepted.wait_for(is_desired).await.ok();
    }

    /// Returns after `stop`, when the connectors have drained and Envoy has ended.
    pub async fn run(
        &self,
        settings: &Settings,
        mut machine: Machine,
        install: &str,
        health_address: SocketAddr,
        stop: &CancellationToken,
    ) -> anyhow::Result<()> {
        let folder = &settings.state_dir;
        let _lock = state_dir::lock(folder)
            .with_context(|| format!("cannot use {} as --state-dir", folder.display()))?;

        let readiness = watch::Sender::new(Err("starting".into()));
        let health = Health {
            install: install.into(),
            readiness: readiness.subscribe(),
            served: self.accepted.subscribe(),
        };
        let health_port = health.bind(health_address).await?;
        let health_socket = socket::listen_at_path(&folder.join(health::SOCKET))?;
        tokio::spawn(health.serve(health_port, health_socket));
        tokio::spawn(process::reaper()?);

        machine.gate_socket = folder.join(gate::SOCKET);
        let tally = self.start_tally(&mut machine, folder)?;
        let inspection_socket = socket::listen_at_path(&folder.join(inspection::SOCKET))?;
        let inspector = Inspector {
            plane: self,
            settings,
            ca_bundle: &machine.ca_bundle,
        };
        let server = xds::Server::default();
        let xds_socket = socket::listen_at_path(&folder.join(envoy::XDS_SOCKET))?;
        let wanted = watch::Sender::new(Wanted::new());
        let children = self.supervise_children(settings, wanted.subscribe(), stop);
        let admin = Admin::of(settings);
        let endless_tasks = async {
            tokio::join!(
                publisher::run(self, &server, &wanted, machine.clone()),
                admission::run(self, &admin),
                hung::run(self, &admin, &machine.ca_bundle),
                inspector.serve(inspection_socket),
                OptionFuture::from(tally),
                saved::keep(self, folder),
                heap::release_free_pages(self.desired.subscribe()),
                readiness::track(self, &readiness, stop)
            )
        };
        tokio::select! {
            () = children => Ok(()),
            ended = self.serve_xds(server.clone(), xds_socket) => {
                ended.context("the xDS server stopped")
            }
            _ = endless_tasks => Ok(()),
        }
    }

    /// Returns the task that counts each hostname's requests, unless that is turned off.
    fn start_tally<'a>(
        &'a self,
        machine: &mut Machine,
        folder: &Path,
    ) -> anyhow::Result<Option<impl Future<Output = ()> + use<'a>>> {
        if machine.measured_hostnames == 0 {
            return Ok(None);
        }
        let path = folder.join(tally::PIPE);
        let pipe = tally::open(&path).with_context(|| format!("cannot make {}", path.display()))?;
        machine.tally_pipe = Some(path);
        Ok(Some(tally::run(self, pipe, machine.measured_hostnames)))
    }

    /// Serves xDS to this pod's Envoy and to no other process. Returns only with an error.
    async fn serve_xds(&self, server: xds::Server, socket: UnixListener) -> anyhow::Result<()> {
        let envoy = self.envoy.subscribe();
        let is_our_envoy = move |pid| envoy.borrow().pid == Some(pid);
        server.serve(socket, is_our_envoy).await?;
        bail!("its socket closed")
    }

    /// Runs the connectors and Envoy. After `stop`, Envoy stays until the connectors have drained.
    async fn supervise_children(
        &self,
        settings: &Settings,
        wanted: watch::Receiver<Wanted>,
        stop: &CancellationToken,
    ) {
        let leavers = Leavers::default();
        let connectors = Connectors {
            settings: settings.clone(),
            wanted,
            envoy: self.envoy.subscribe(),
            states: self.connectors.clone(),
            roster: self.roster.clone(),
            last_id: self.connector_id.clone(),
            news: self.edge_news.clone(),
            leavers: leavers.clone(),
            stop: stop.clone(),
        };
        let drained = CancellationToken::new();
        let run_connectors = async {
            let expects_traffic = *self.needs_envoy.borrow();
            connectors.supervise(expects_traffic).await;
            drained.cancel();
        };
        let signals = envoy::Signals {
            needed: self.needs_envoy.subscribe(),
            shutdown: envoy::Shutdown {
                stop,
                leavers: &leavers,
                drained: &drained,
            },
        };
        let run_envoy = envoy::supervise(settings, &self.envoy, &self.roster, signals);
        tokio::join!(run_connectors, run_envoy);
    }
}
