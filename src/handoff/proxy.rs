//! What a proxy pod and the canary do.
//!
//! Cloudflare sends requests to any connector. So a proxy is *admitted* to its tunnel, and
//! connects, only once it reaches every backend that the edge and controller pods reach. It leaves
//! when it reaches none of them. A proxy that has merely lost those pods keeps serving.

use super::client::Control;
use super::reach::{self, Reach};
use super::wire::{MAX_UNREACHABLE, Report, ReportReply};
use crate::dataplane::DataPlane;
use crate::model::{Model, upstream::ServicePort};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

/// The time between two reports.
const ROUND: Duration = Duration::from_secs(1);
/// The time between two tries to get a model, and between two reports until there is one.
const SHORT_ROUND: Duration = Duration::from_millis(250);
/// A proxy leaves only after this many bad rounds in a row, so that an app that was only starting
/// is not taken for a broken network.
const CUT_OFF_ROUNDS: u32 = 3;

struct Proxy<'a> {
    plane: &'a DataPlane,
    control: &'a Control,
    pod: &'a str,
    /// The latest model that a peer has sent.
    model: watch::Sender<Option<Arc<Model>>>,
    admitted: watch::Sender<bool>,
}

/// What one round of proof leaves for the next.
#[derive(Default)]
struct Findings {
    reaches_controller: bool,
    uplink_is_down: bool,
    /// A backend that a peer reaches and this proxy does not.
    blocked: Option<ServicePort>,
    /// For how many rounds in a row this proxy has reached nothing, while a peer reached something.
    cut_off_rounds: u32,
}

/// Gives `plane` the models of this proxy's tunnel, and reports how it does. Never returns.
pub async fn follow(plane: &DataPlane, control: &Control, pod: &str) {
    let proxy = Proxy {
        plane,
        control,
        pod,
        model: watch::Sender::new(None),
        admitted: watch::Sender::new(false),
    };
    tokio::join!(proxy.serve_models(), proxy.fetch_models(), proxy.prove());
}

/// Reports for as long as this pod reaches the API server. Never returns.
pub async fn canary(control: &Control, api_server: SocketAddr) {
    loop {
        let reaches_api_server = matches!(
            timeout(ROUND, TcpStream::connect(api_server)).await,
            Ok(Ok(_))
        );
        if reaches_api_server {
            control.report(&Report::default()).await;
        }
        sleep(ROUND).await;
    }
}

impl Proxy<'_> {
    /// Passes each model to the data plane, without its connector unless this proxy is admitted.
    async fn serve_models(&self) {
        let mut models = self.model.subscribe();
        let mut admissions = self.admitted.subscribe();
        loop {
            tokio::select! {
                _ = models.changed() => {}
                _ = admissions.changed() => {}
            }
            let Some(mut model) = models.borrow().clone() else {
                continue;
            };
            if !*admissions.borrow() {
                Arc::make_mut(&mut model).connectors.clear();
            }
            self.plane.desired.send_replace(Some(model));
        }
    }

    /// Stays with one peer for as long as it answers, since two peers may briefly disagree.
    async fn fetch_models(&self) {
        let mut known_version = 0;
        loop {
            for peer in self.control.peers() {
                while let Ok(reply) = self.control.model(peer, known_version).await {
                    // A restarted container that already serves its saved model was proven before.
                    if known_version == 0 && !self.plane.connectors.borrow().is_empty() {
                        self.admitted.send_replace(true);
                    }
                    known_version = reply.version;
                    let known = self.model.borrow().clone();
                    if let Some(model) = reply.into_model(known) {
                        self.model.send_replace(Some(model));
                    }
                }
            }
            sleep(SHORT_ROUND).await;
        }
    }

    /// Runs a round of proof every second, and at once when the connector's state changes.
    async fn prove(&self) {
        let mut connectors = self.plane.connectors.subscribe();
        let mut findings = Findings::default();
        for round in 0_usize.. {
            let model = self.model.borrow().clone();
            let was_admitted = *self.admitted.borrow();
            let reach = match &model {
                None => Reach::default(),
                Some(model) if was_admitted && findings.blocked.is_none() => {
                    probe_one_in_turn(model, round).await
                }
                Some(model) => reach::probe(model, reach::backends(model)).await,
            };

            let connected = connectors
                .borrow_and_update()
                .values()
                .any(|connected| *connected);
            let report = Report {
                connected,
                reaches_controller: findings.reaches_controller,
                uplink_is_down: findings.uplink_is_down,
                ..self.report_on(reach.unreachable)
            };
            // The first report goes to one peer through the Service, and admission needs them all.
            let asked_all_peers = self.control.knows_peers();
            let replies = self.control.report(&report).await;

            findings.learn(&replies, &reach.reached);

            let is_proven = model.is_some()
                && asked_all_peers
                && replies.iter().any(|reply| !reply.advisory)
                && findings.blocked.is_none();
            if was_admitted && findings.cut_off_rounds >= CUT_OFF_ROUNDS {
                tracing::info!("cut off from every backend; leaving the tunnel");
                self.admitted.send_replace(false);
            } else if !was_admitted && is_proven {
                tracing::info!("the backends can be reached; joining the tunnel");
                self.admitted.send_replace(true);
            }
            self.plane.hindrance.send_replace(findings.hindrance());

            let pause = if model.is_some() { ROUND } else { SHORT_ROUND };
            timeout(pause, connectors.changed()).await.ok();
        }
    }

    /// A report of the unreachable backends, and of what the data plane knows.
    fn report_on(&self, mut unreachable: Vec<ServicePort>) -> Report {
        unreachable.truncate(MAX_UNREACHABLE);
        let verdicts = self.plane.verdicts.borrow().clone();
        Report {
            pod: self.pod.into(),
            connector_id: self.plane.connector_id.borrow().clone(),
            unreachable,
            rejected: verdicts.rejected.into_iter().collect(),
            held: verdicts.held.into_iter().collect(),
            edge_news: self.plane.edge_news.borrow().values().next().cloned(),
            children: self.plane.roster.borrow().clone(),
            ..Report::default()
        }
    }
}

impl Findings {
    fn learn(&mut self, replies: &[ReportReply], reached: &[ServicePort]) {
        self.reaches_controller = replies.iter().any(|reply| reply.from_controller);
        self.uplink_is_down = replies.iter().any(|reply| reply.uplink_is_down);
        self.blocked = replies
            .iter()
            .find_map(|reply| reply.blocked.first())
            .cloned();
        if self.blocked.is_some() && reached.is_empty() {
            self.cut_off_rounds += 1;
        } else {
            self.cut_off_rounds = 0;
        }
    }

    /// What `/readyz` says while this proxy is kept off the tunnel.
    fn hindrance(&self) -> Option<String> {
        let backend = String::from(self.blocked.clone()?);
        Some(format!("cannot reach {backend}, which the edge pod can"))
    }
}

/// For a proxy that is doing well, one backend in each round is proof enough, and spares the others
/// a connection every second. All are probed only if that one fails.
async fn probe_one_in_turn(model: &Model, round: usize) -> Reach {
    let backends = reach::backends(model);
    if backends.is_empty() {
        return Reach::default();
    }
    let sample = backends[round % backends.len()].clone();
    let reach = reach::probe(model, vec![sample]).await;
    if reach.reached.is_empty() {
        return reach::probe(model, backends).await;
    }
    reach
}
