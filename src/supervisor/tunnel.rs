//! The cloudflared processes of one tunnel. A replacement connects before its predecessor leaves.

use super::cloudflared::{Cloudflared, Unassigned};
use super::connectors::Connectors;
use super::drain::drain;
use super::liveness::{RESTARTS, STABLE, probe_interval};
use super::protocol::{Chooser, Protocol};
use super::roster::Entry;
use super::uplink::{Sensor, Uplink};
use crate::backoff::Backoff;
use crate::model::Connector;
use crate::model::child::{CLOUDFLARED, ChildState};
use crate::model::edge_news::{EdgeNews, NoUdp};
use crate::telemetry::{children, logs::OnChange, metrics};
use std::time::Duration;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

/// How often a tunnel with no fitting process checks whether it may start one.
const START_POLL_INTERVAL: Duration = Duration::from_millis(100);
/// The uplink is looked at only if a new process has not connected in this time.
const USUAL_START: Duration = Duration::from_secs(2);

pub struct Tunnel {
    name: String,
    shared: Connectors,
    started_ahead: Option<Unassigned>,
    /// The oldest comes first. There are two only while one replaces the other.
    running: Vec<Cloudflared>,
    draining: JoinSet<()>,
    chooser: Chooser,
    uplink: Sensor,
    /// The uplink has been down since the processes started.
    has_had_outage: bool,
    restarts: Backoff,
    no_start_before: Instant,
    log: OnChange,
    entry: Entry,
}

impl Tunnel {
    pub fn new(name: String, shared: Connectors, started_ahead: Option<Unassigned>) -> Self {
        let pod = &shared.settings.pod_name;
        Self {
            entry: Entry::new(&shared.roster, pod, CLOUDFLARED, Some(&name)),
            name,
            shared,
            started_ahead,
            running: Vec::new(),
            draining: JoinSet::new(),
            chooser: Chooser::new(Protocol::chosen_by_user()),
            uplink: Sensor::default(),
            has_had_outage: false,
            restarts: RESTARTS,
            no_start_before: Instant::now(),
            log: OnChange::default(),
        }
    }

    /// Returns once the tunnel is no longer wanted and its processes have drained.
    pub async fn supervise(mut self) {
        loop {
            if let Some(spec) = self.wanted_spec() {
                self.start_if_needed(&spec);
                self.remove_dead().await;
                self.start_afresh_after_outage();
                self.give_up_on_unheard();
                self.drain_outdated(&spec);
                self.report_running();
                self.update_roster();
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
        let may_start =
            Instant::now() >= self.no_start_before && self.shared.envoy.borrow().serving;
        if !may_start {
            return;
        }
        let mut fitting = self.running.iter().filter(|process| process.fits(spec));
        let protocol = match (fitting.next(), fitting.next()) {
            (None, _) => self.chooser.next(),
            (Some(only), None) if serves_on_http2(only) && self.chooser.is_trial_due() => {
                Protocol::Quic
            }
            _ => return,
        };
        let started = match self.started_ahead.take() {
            Some(process) => Ok(process),
            None => Unassigned::start(&self.shared.settings, protocol),
        };
        match started {
            Ok(process) => self.running.push(process.assign(&self.name, spec)),
            Err(error) => {
                let complaint = format!(
                    "cannot start {}: {error}; install cloudflared or set --cloudflared-path",
                    self.shared.settings.cloudflared.display()
                );
                self.log.warn(&complaint);
                self.entry.note_error(complaint);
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
            let life = process.child.started.elapsed();
            let last_words = process.label.last_words().await;
            self.entry.note_ending(&ending, last_words, life);
            if life > STABLE {
                self.restarts.reset();
            }
            self.delay_next_start();
        }
    }

    fn is_connected(&self) -> bool {
        self.running.iter().any(|process| process.connected)
    }

    /// cloudflared's own waits between tries grow to minutes. So once the edge can be reached, a
    /// process that has lost it, or that started without it, gives way to a new one.
    fn start_afresh_after_outage(&mut self) {
        let Some(newest) = self.running.last() else {
            return;
        };
        let is_overdue = |time| newest.has_connected || time > USUAL_START;
        if self.is_connected() {
            self.has_had_outage = false;
            return;
        }
        if !newest.unheard_for().is_some_and(is_overdue) {
            return;
        }
        let age = newest.child.started.elapsed();
        match self.uplink.read() {
            Some(Uplink::Down) => self.has_had_outage = true,
            Some(Uplink::Up) if self.has_had_outage || newest.has_connected => {
                tracing::info!(
                    tunnel = self.name,
                    "the edge answers; starting a new cloudflared"
                );
                // One that has answered slowly may have connected since, so they are not just killed.
                for process in std::mem::take(&mut self.running) {
                    self.drain(process);
                }
                self.has_had_outage = false;
                self.chooser.note_end_of_outage(age);
            }
            Some(Uplink::Up) | None => {}
        }
    }

    /// Ends the processes that have had their time to reach the edge.
    fn give_up_on_unheard(&mut self) {
        let patience = self.chooser.patience();
        let has_had_its_time =
            |process: &mut Cloudflared| process.unheard_for().is_some_and(|time| time > patience);
        let given_up: Vec<_> = self.running.extract_if(.., has_had_its_time).collect();
        // A trial that fails changes nothing.
        let was_trial = self.running.iter().any(serves_on_http2);
        if given_up.is_empty() || was_trial {
            return;
        }
        self.chooser.note_failure();
        let protocol = self.chooser.next();
        tracing::warn!(
            tunnel = self.name,
            "cloudflared cannot reach the edge; trying {protocol}"
        );
    }

    /// The newest process that fits and is connected replaces all before it. Until there is one, an
    /// outdated process stays for as long as it is connected.
    fn drain_outdated(&mut self, spec: &Connector) {
        let successor = self
            .running
            .iter()
            .rposition(|process| process.fits(spec) && process.connected);
        if successor.is_some_and(|position| self.running[position].protocol == Protocol::Quic) {
            self.chooser.note_quic_works();
        }
        for (position, process) in std::mem::take(&mut self.running).into_iter().enumerate() {
            let is_replaced = successor.is_some_and(|successor| position < successor);
            if !is_replaced && (process.fits(spec) || process.connected) {
                self.running.push(process);
            } else {
                self.drain(process);
            }
        }
    }

    fn drain_all(&mut self) {
        self.report_connected(false);
        children::forget_connector(&self.name);
        for process in std::mem::take(&mut self.running) {
            self.drain(process);
        }
    }

    fn drain(&mut self, process: Cloudflared) {
        let limit = self.shared.settings.drain_timeout;
        let leaver = self.shared.leavers.add();
        self.draining.spawn(drain(process, leaver, limit));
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

    fn update_roster(&mut self) {
        let connected = self.running.iter().rfind(|process| process.connected);
        let process = connected.or(self.running.last());
        let age = process.map_or(Duration::ZERO, |process| process.child.started.elapsed());
        let state = match connected {
            Some(process) if process.is_silent => ChildState::Hung,
            Some(_) => ChildState::Running,
            None if self.has_had_outage => ChildState::NoUplink,
            None if self.entry.is_starting() && age < USUAL_START => return,
            None => ChildState::Disconnected,
        };
        self.entry.note_state(state, age);
        if connected.is_none()
            && let Some(complaint) = process.and_then(|process| process.label.complaint())
        {
            self.entry.note_error(complaint);
        }
    }

    /// What was last known stays while one process gives way to the next.
    async fn report_news(&mut self, spec: &Connector) {
        let known = self.shared.news.borrow().get(&self.name).cloned();
        let known = known.unwrap_or_default();
        let mut news = known.clone();
        if let Some(serving) = self.running.iter().rfind(|process| process.connected) {
            news.no_udp = self.chooser.why_no_udp(serving.protocol);
        }
        if spec.is_given {
            self.learn_of_given_tunnel(spec, &mut news).await;
        }
        if news == known {
            return;
        }
        if news.no_udp != known.no_udp {
            self.log_udp(news.no_udp);
        }
        self.shared.news.send_modify(|all| {
            all.insert(self.name.clone(), news);
        });
    }

    async fn learn_of_given_tunnel(&mut self, spec: &Connector, news: &mut EdgeNews) {
        for process in self.running.iter_mut().filter(|process| process.connected) {
            process.ask_for_rules().await;
            news.rules = process.rules.clone().or(news.rules.take());
        }
        let newest = self.running.last().filter(|process| process.fits(spec));
        news.refusal = newest.and_then(Cloudflared::refusal);
    }

    fn log_udp(&self, no_udp: Option<NoUdp>) {
        let tunnel = &self.name;
        match no_udp {
            Some(cause) => tracing::warn!(tunnel, "{}", cause.fault()),
            None => tracing::info!(tunnel, "cloudflared is back on QUIC, and carries UDP"),
        }
    }

    pub fn report_connected(&self, connected: bool) {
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

fn serves_on_http2(process: &Cloudflared) -> bool {
    process.connected && process.protocol == Protocol::Http2
}
