//! Keeps one cloudflared running for each tunnel. A replacement connects before its predecessor
//! leaves.

use super::cloudflared::{Cloudflared, Unassigned};
use super::liveness::{RESTARTS, STABLE, probe_interval};
use super::protocol::Protocol;
use super::{Settings, envoy};
use crate::backoff::Backoff;
use crate::model::Connector;
use crate::model::edge_news::EdgeNews;
use crate::telemetry::{children, logs::OnChange, metrics};
use std::collections::BTreeMap;
use std::time::Duration;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

/// How long a process that was started ahead waits for the first model.
const HEAD_START_LIFE: Duration = Duration::from_secs(10);
/// How often a tunnel with no fitting process checks whether it may start one.
const START_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The connector that each tunnel should have.
pub type Wanted = BTreeMap<String, Connector>;
/// The tunnels that have, or are about to have, a process, and whether it is connected to the edge.
pub type States = BTreeMap<String, bool>;

/// What the connectors' supervisor is told, and what it tells.
#[derive(Clone)]
pub struct Connectors {
    pub settings: Settings,
    pub wanted: watch::Receiver<Wanted>,
    pub envoy: watch::Receiver<envoy::State>,
    pub states: watch::Sender<States>,
    /// The id of the connector that was last seen connected.
    pub last_id: watch::Sender<Option<String>>,
    /// What the edge has told the connectors of each tunnel that came by its token.
    pub news: watch::Sender<BTreeMap<String, EdgeNews>>,
    pub stop: CancellationToken,
}

impl Connectors {
    /// Runs a task for each wanted tunnel. Returns after `stop`, once every connector has drained.
    pub async fn supervise(mut self, expects_traffic: bool) {
        let mut started_ahead = if expects_traffic {
            self.start_ahead().await
        } else {
            None
        };
        let mut tunnels = JoinSet::new();
        loop {
            let wanted = self.wanted.borrow_and_update().clone();
            for name in wanted.into_keys() {
                if !self.states.borrow().contains_key(&name) {
                    let tunnel = Tunnel::new(name, self.clone(), started_ahead.take());
                    tunnel.report_connected(false);
                    tunnels.spawn(tunnel.supervise());
                }
            }
            // A process that the first model had no use for is killed.
            started_ahead = None;
            tokio::select! {
                () = self.stop.cancelled() => break,
                Ok(()) = self.wanted.changed() => {}
                Some(_) = tunnels.join_next() => {}
            }
        }
        tunnels.join_all().await;
    }

    /// Starts a process before any tunnel is known, and waits for the first model.
    async fn start_ahead(&mut self) -> Option<Unassigned> {
        // If cloudflared cannot start, the first tunnel's own try will say why.
        let process = Unassigned::start(&self.settings, Protocol::default()).ok()?;
        let first_model = timeout(HEAD_START_LIFE, self.wanted.changed());
        self.stop.run_until_cancelled(first_model).await;
        Some(process)
    }
}

/// The processes of one tunnel.
struct Tunnel {
    name: String,
    shared: Connectors,
    started_ahead: Option<Unassigned>,
    /// The oldest comes first. There are two only while one replaces the other.
    running: Vec<Cloudflared>,
    draining: JoinSet<()>,
    protocol: Protocol,
    restarts: Backoff,
    no_start_before: Instant,
    log: OnChange,
}

impl Tunnel {
    fn new(name: String, shared: Connectors, started_ahead: Option<Unassigned>) -> Self {
        Self {
            name,
            shared,
            started_ahead,
            running: Vec::new(),
            draining: JoinSet::new(),
            protocol: Protocol::default(),
            restarts: RESTARTS,
            no_start_before: Instant::now(),
            log: OnChange::default(),
        }
    }

    /// Returns once the tunnel is no longer wanted and its processes have drained.
    async fn supervise(mut self) {
        loop {
            if let Some(spec) = self.wanted_spec() {
                self.start_if_needed(&spec);
                self.remove_dead().await;
                self.switch_protocol_if_stuck();
                self.drain_outdated(&spec);
                self.report_running();
                self.report_news(&spec).await;
                self.until_next_probe(&spec).await;
                continue;
            }

            self.drain_all();
            // If the tunnel is wanted again meanwhile, a new process does not wait for the old
            // one's streams.
            tokio::select! {
                drained = self.draining.join_next() => {
                    if drained.is_none() {
                        break;
                    }
                }
                Ok(()) = self.shared.wanted.changed() => {}
            }
        }
        self.shared
            .states
            .send_if_modified(|states| states.remove(&self.name).is_some());
        self.shared
            .news
            .send_if_modified(|news| news.remove(&self.name).is_some());
    }

    fn wanted_spec(&self) -> Option<Connector> {
        if self.shared.stop.is_cancelled() {
            return None;
        }
        self.shared.wanted.borrow().get(&self.name).cloned()
    }

    /// A connector gets requests as soon as it connects, so none starts until Envoy serves.
    fn start_if_needed(&mut self, spec: &Connector) {
        let has_process = self.running.iter().any(|process| process.fits(spec));
        let may_start =
            Instant::now() >= self.no_start_before && self.shared.envoy.borrow().serving;
        if has_process || !may_start {
            return;
        }
        let started = match self.started_ahead.take() {
            Some(process) => Ok(process),
            None => Unassigned::start(&self.shared.settings, self.protocol),
        };
        match started {
            Ok(process) => self.running.push(process.assign(&self.name, spec)),
            Err(error) => {
                self.log.warn(format!(
                    "cannot start {}: {error}; install cloudflared or set --cloudflared-path",
                    self.shared.settings.cloudflared.display()
                ));
                self.delay_next_start();
            }
        }
    }

    fn delay_next_start(&mut self) {
        self.no_start_before = Instant::now() + self.restarts.next_wait();
    }

    /// Probes each process, and drops those that have died or hung.
    async fn remove_dead(&mut self) {
        for mut process in std::mem::take(&mut self.running) {
            let Some(ending) = process.probe().await else {
                self.running.push(process);
                continue;
            };
            metrics::child_restart("cloudflared");
            tracing::warn!(
                tunnel = self.name,
                "cloudflared {ending}; starting it again"
            );
            if process.child.started.elapsed() > STABLE {
                self.restarts.reset();
            }
            self.delay_next_start();
        }
    }

    fn switch_protocol_if_stuck(&mut self) {
        let count_before = self.running.len();
        self.running
            .retain(|process| !process.should_try_other_protocol());
        if self.running.len() < count_before {
            self.protocol.switch();
            let protocol = self.protocol.name();
            tracing::warn!(
                tunnel = self.name,
                "cloudflared cannot reach the edge; trying {protocol}"
            );
        }
    }

    /// An outdated process stays only while it is connected and its replacement is not.
    fn drain_outdated(&mut self, spec: &Connector) {
        let is_replaced = self
            .running
            .iter()
            .any(|process| process.fits(spec) && process.connected);
        for process in std::mem::take(&mut self.running) {
            if process.fits(spec) || (process.connected && !is_replaced) {
                self.running.push(process);
            } else {
                self.drain(process);
            }
        }
    }

    fn drain_all(&mut self) {
        self.report_connected(false);
        children::follow_connector(&self.name, None);
        for process in std::mem::take(&mut self.running) {
            self.drain(process);
        }
    }

    fn drain(&mut self, process: Cloudflared) {
        self.draining
            .spawn(process.drain(self.shared.settings.drain_timeout));
    }

    fn report_running(&self) {
        let connected = self.running.iter().find(|process| process.connected);
        if let Some(process) = connected {
            self.shared.last_id.send_replace(process.id.clone());
        }
        self.report_connected(connected.is_some());
        let measured = connected.or(self.running.last());
        children::follow_connector(&self.name, measured.map(|process| process.metrics));
    }

    /// The rules that were last in force stay known while one process gives way to the next.
    async fn report_news(&mut self, spec: &Connector) {
        if !spec.is_given {
            return;
        }
        let mut news = self
            .shared
            .news
            .borrow()
            .get(&self.name)
            .cloned()
            .unwrap_or_default();
        for process in self.running.iter_mut().filter(|process| process.connected) {
            process.ask_for_rules().await;
            news.rules = process.rules.clone().or(news.rules);
        }
        let newest = self.running.last().filter(|process| process.fits(spec));
        news.refusal = newest.and_then(Cloudflared::refusal);
        self.shared.news.send_if_modified(|all| {
            let before = all.insert(self.name.clone(), news.clone());
            before != Some(news)
        });
    }

    fn report_connected(&self, connected: bool) {
        self.shared.states.send_if_modified(|states| {
            let before = states.insert(self.name.clone(), connected);
            before != Some(connected)
        });
    }

    /// Returns early if anything happens that may call for a start or a drain.
    async fn until_next_probe(&mut self, spec: &Connector) {
        let newest = self.running.last();
        let interval = match newest {
            Some(process) if process.fits(spec) => {
                let awaits_rules = spec.is_given && process.rules.is_none();
                let is_up = process.connected && !awaits_rules;
                probe_interval(is_up, process.child.started.elapsed())
            }
            _ => START_POLL_INTERVAL,
        };
        let newest_ended = async {
            match newest {
                Some(process) => process.child.ended().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            () = sleep(interval) => {}
            _ = newest_ended => {}
            Some(_) = self.draining.join_next() => {}
            Ok(()) = self.shared.wanted.changed() => {}
            Ok(()) = self.shared.envoy.changed() => {}
            () = self.shared.stop.cancelled() => {}
        }
    }
}
