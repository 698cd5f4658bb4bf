//! The server side of [`super::wire`]. Every edge and controller pod runs a hub, whether it leads
//! or not.
//!
//! The controller gives the hub the models to hand out, and asks it what it has heard. A request
//! passes through three files: `server` takes it, `authentication` says who sent it, and `reports`
//! remembers what it said. `versions` says how much of a model a proxy must be sent.

mod authentication;
mod reports;
mod server;
mod versions;

use super::reach;
use super::wire::{self, ModelReply, ModelRequest, Report};
use crate::channel;
use crate::model::child::Child;
use crate::model::edge_news::EdgeNews;
use crate::model::{Fault, Key, Model, Verdicts, upstream::ServicePort};
use crate::supervisor::uplink::{Sensor, Uplink};
use authentication::Authenticator;
use reports::Reports;
use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use versions::VersionedModel;

/// After a start or an outage, clients get this long to find this pod again.
const GRACE: Duration = Duration::from_secs(15);

/// A certificate and its key, in PEM.
type Identity = (Vec<u8>, Vec<u8>);

/// All that this pod has to tell proxies.
#[derive(Default)]
pub struct Briefing {
    /// There is no identity, and so no port is opened, until a hand-off is wanted.
    pub identity: Option<Identity>,
    /// The namespace of the install, in which the canary runs.
    pub namespace: String,
    /// Every edge and controller pod.
    pub peers: Vec<SocketAddr>,
    /// Whether this pod is among `peers`. Until it is, proxies do not know to report to it.
    pub is_listed: bool,
    pub is_controller: bool,
    /// The tunnels that proxies alone serve.
    pub handed_off: BTreeSet<Key>,
    /// The model of each tunnel that has proxies.
    pub models: BTreeMap<Key, VersionedModel>,
}

impl Briefing {
    pub fn add(&mut self, tunnel: Key, model: Model) {
        self.models.insert(tunnel, VersionedModel::new(model));
    }
}

/// What has been heard from one tunnel's proxies.
#[derive(Default)]
pub struct Hearsay {
    /// How many proxies are connected, and reach every backend that this pod reaches.
    pub serving: usize,
    /// Whether any proxy reaches a controller pod.
    pub reaches_controller: bool,
    /// No proxy has been heard serving for too long.
    pub lost: bool,
    /// The proxies are well but for an outage of the uplink, or have only just had it back.
    pub awaits_uplink: bool,
    /// A proxy was once connected, and may be yet.
    pub was_connected: bool,
    /// Backends that one proxy cannot reach, although this pod can.
    pub blocked: Vec<ServicePort>,
    /// The proxies' connectors, with those of proxies that have fallen silent.
    pub connector_ids: Vec<String>,
}

#[derive(Clone, Default)]
pub struct Hub {
    briefing: watch::Sender<Arc<Briefing>>,
    /// What the proxies' Envoys have refused.
    pub verdicts: watch::Sender<Verdicts>,
    /// What the edge has told the proxies' connectors.
    pub edge_news: watch::Sender<BTreeMap<String, EdgeNews>>,
    /// Why the control port is not open, although it is wanted.
    pub fault: watch::Sender<Option<Fault>>,
    authenticator: Arc<Authenticator>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// When this pod last connected to the API server, without which it can tell no client's name.
    connected_since: Option<Instant>,
    /// When this pod came to be among the peers.
    listed_since: Option<Instant>,
    reports: Reports,
    uplink: Sensor,
}

impl State {
    /// Silence means something only once proxies have had the time to find this pod.
    fn has_listened_long_enough(&self) -> bool {
        let is_past_grace =
            |since: Option<Instant>| since.is_some_and(|since| since.elapsed() > GRACE);
        is_past_grace(self.connected_since) && is_past_grace(self.listed_since)
    }
}

impl Hub {
    /// Tells the hub that the API server can be reached, and so that tokens can be reviewed.
    pub fn connected(&self, kube: &kube::Client) {
        self.authenticator.use_client(kube.clone());
        self.state().connected_since = Some(Instant::now());
    }

    /// Replaces what is offered, and forgets the proxies of tunnels that no longer have a model.
    pub fn brief(&self, mut briefing: Briefing) {
        for (tunnel, model) in &mut briefing.models {
            if let Some(last) = self.briefing.borrow().models.get(tunnel) {
                model.succeed(last);
            }
        }
        let mut state = self.state();
        if !briefing.is_listed {
            state.listed_since = None;
        } else if state.listed_since.is_none() {
            state.listed_since = Some(Instant::now());
        }
        state
            .reports
            .retain_tunnels(|tunnel| briefing.models.contains_key(tunnel));
        self.pass_on(&state.reports);
        self.briefing.send_replace(Arc::new(briefing));
    }

    /// For how long normal pods have reached this one without a break.
    pub fn network_healthy_for(&self) -> Option<Duration> {
        self.state().reports.network_healthy_for()
    }

    pub fn hearsay(&self, tunnel: &Key) -> Hearsay {
        let state = self.state();
        let mut hearsay = state.reports.hearsay(tunnel);
        if !state.has_listened_long_enough() {
            hearsay.lost = false;
        }
        hearsay
    }

    pub fn children(&self) -> Vec<Child> {
        self.state().reports.children()
    }

    fn is_uplink_down(&self) -> bool {
        self.state().uplink.read() == Some(Uplink::Down)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits a while for a model that the proxy does not have. Returns `None` if the tunnel has
    /// ceased to have proxies.
    async fn next_model(&self, tunnel: &Key, request: &ModelRequest) -> Option<ModelReply> {
        let has_news = |briefing: &Arc<Briefing>| match briefing.models.get(tunnel) {
            Some(current) => current.version != request.known,
            None => true,
        };
        timeout(
            wire::LONG_POLL,
            self.briefing.subscribe().wait_for(has_news),
        )
        .await
        .ok();

        Some(self.briefing.borrow().models.get(tunnel)?.reply_to(request))
    }

    /// Records a proxy's report. Returns the backends that this pod reaches and the proxy does not.
    async fn hear(&self, tunnel: &Key, model: &Model, mut report: Report) -> Vec<ServicePort> {
        let mut unreachable = std::mem::take(&mut report.unreachable);
        unreachable.truncate(wire::MAX_UNREACHABLE);
        let blocked = reach::probe(model, unreachable).await.reached;
        reports::drop_foreign_verdicts(&mut report, model);

        let mut state = self.state();
        state.reports.record(tunnel, report, blocked.clone());
        self.pass_on(&state.reports);
        blocked
    }

    fn pass_on(&self, reports: &Reports) {
        channel::update(&self.verdicts, reports.verdicts());
        channel::update(&self.edge_news, reports.edge_news());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use bytes::Bytes;
    use http_body_util::Full;
    use std::convert::Infallible;
    use tokio::time::sleep;

    #[tokio::test(start_paused = true)]
    async fn silence_counts_only_once_proxies_could_have_found_this_pod() {
        let hub = Hub::default();
        let tunnel = Key::new("a", "b");
        let no_answer = tower::service_fn(|_| {
            std::future::pending::<Result<http::Response<Full<Bytes>>, Infallible>>()
        });
        hub.connected(&kube::Client::new(no_answer, "default"));
        let is_lost_after = async |is_listed, time| {
            hub.brief(Briefing {
                is_listed,
                ..Briefing::default()
            });
            sleep(time).await;
            hub.hearsay(&tunnel).lost
        };
        assert!(!is_lost_after(false, GRACE * 4).await);
        assert!(!is_lost_after(true, GRACE / 2).await);
        assert!(is_lost_after(true, GRACE).await);
    }

    #[tokio::test(start_paused = true)]
    async fn so_many_pods_of_a_tunnel_are_heard_and_no_more() {
        let hub = Hub::default();
        let tunnel = Key::new("a", "b");
        for number in 0..150 {
            let report = Report {
                pod: number.to_string(),
                connected: true,
                ..Report::default()
            };
            hub.hear(&tunnel, &Model::default(), report).await;
        }
        assert_eq!(hub.hearsay(&tunnel).serving, 100);
    }
}
