//! Answers `doctor`'s questions about this pod. It dials only what the served model has.

use super::DataPlane;
use crate::gate::{Client, Directory};
use crate::inspection::answer::{self, Reply};
use crate::inspection::{self, Endpoint, Inspection, Question, Target, Trial, knock};
use crate::model::child::{Child, ChildState};
use crate::model::fault::WayOut;
use crate::model::upstream::{Transport, Upstream};
use crate::model::{Listener, Model, Origin, trace};
use crate::supervisor::{Settings, admin::Admin, uplink};
use crate::telemetry::{children, hostnames, probe};
use futures::future::join_all;
use futures::stream::{self, FuturesUnordered, StreamExt};
use http::Method;
use std::collections::{BTreeMap, HashSet};
use std::net::Ipv4Addr;
use std::path::Path;
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UnixListener, UnixStream};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

const MAX_QUESTIONS_AT_ONCE: usize = 4;
const MAX_QUESTION_BYTES: u64 = 1 << 20;
const TARGETS_AT_ONCE: usize = 16;
const MAX_ENDPOINTS_PER_BACKEND: usize = 8;
const MAX_BACKENDS_PER_TARGET: usize = 16;
const DIAL_TIMEOUT: Duration = Duration::from_secs(2);
const CHILD_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Inspector<'a> {
    pub plane: &'a DataPlane,
    pub settings: &'a Settings,
    pub ca_bundle: &'a Path,
}

impl Inspector<'_> {
    /// Never returns.
    pub async fn serve(&self, socket: UnixListener) {
        let mut models = self.plane.accepted.subscribe();
        let mut last_change = Instant::now();
        let mut questions = FuturesUnordered::new();
        loop {
            tokio::select! {
                Ok(()) = models.changed() => last_change = Instant::now(),
                Some(_) = questions.next() => {}
                accepted = socket.accept(), if questions.len() < MAX_QUESTIONS_AT_ONCE => {
                    let Ok((asker, _)) = accepted else {
                        // File descriptors have most likely run out, so trying at once would spin.
                        sleep(Duration::from_millis(100)).await;
                        continue;
                    };
                    let answer = Box::pin(self.answer(asker, last_change));
                    questions.push(timeout(inspection::PATIENCE * 2, answer));
                }
            }
        }
    }

    async fn answer(&self, mut asker: UnixStream, last_change: Instant) -> anyhow::Result<()> {
        let mut question = Vec::new();
        let mut limited = (&mut asker).take(MAX_QUESTION_BYTES);
        limited.read_to_end(&mut question).await?;
        let question: Question = serde_json::from_slice(&question)?;

        let model = self.plane.accepted.borrow().clone().unwrap_or_default();
        let (children, way_out, trials) = tokio::join!(
            self.try_children(),
            try_way_out(&model),
            self.try_targets(&model, &question.targets),
        );
        let mut inspection = Inspection {
            pod: self.settings.pod_name.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            now: jiff::Timestamp::now().as_second(),
            hindrance: self.plane.hindrance.borrow().clone(),
            children,
            way_out,
            routes: inspection::route_digests(&model),
            unchanged_for: last_change.elapsed().as_secs(),
            trials,
            traffic: BTreeMap::new(),
        };
        if question.wants_traffic {
            inspection.traffic = hostnames::tally().recent();
        }
        Ok(asker.write_all(&serde_json::to_vec(&inspection)?).await?)
    }

    /// The roster can be some seconds old, so each child that it calls running is asked now.
    async fn try_children(&self) -> Vec<Child> {
        let listed = self.plane.roster.borrow().clone();
        let tried = listed.into_iter().map(async |mut child| {
            if child.is_running() {
                child.state = self.state_of(&child).await;
            }
            child
        });
        join_all(tried).await
    }

    async fn state_of(&self, child: &Child) -> ChildState {
        let reply = match child.tunnel.as_deref().map(children::address_of_connector) {
            None => Admin::of(self.settings).ask(Method::GET, "/ready").await,
            Some(None) => return child.state,
            Some(Some(address)) => {
                let reply = probe::get(TcpStream::connect(address), "/ready", CHILD_TIMEOUT);
                reply.await.ok()
            }
        };
        match reply {
            None => ChildState::Hung,
            Some(reply) if reply.status().is_success() || child.is_envoy() => ChildState::Running,
            Some(_) => ChildState::Disconnected,
        }
    }

    async fn try_targets(&self, model: &Model, targets: &[Target]) -> BTreeMap<usize, Trial> {
        let directory = watch::Sender::new(Directory {
            certificates: model.certificates.clone(),
            ..Directory::default()
        });
        let client = &Client::new(directory.subscribe(), self.ca_bundle.into());
        stream::iter(targets.iter().enumerate())
            .map(async |(place, target)| Some((place, try_target(model, client, target).await?)))
            .buffer_unordered(TARGETS_AT_ONCE)
            .take_until(sleep(inspection::PATIENCE))
            .filter_map(std::future::ready)
            .collect()
            .await
    }
}

async fn try_way_out(model: &Model) -> Option<WayOut> {
    if model.connectors.is_empty() {
        return None;
    }
    Some(uplink::dial(DIAL_TIMEOUT).await)
}

/// Returns `None` if this pod does not serve the target.
async fn try_target(model: &Model, client: &Client, target: &Target) -> Option<Trial> {
    let listeners = target.listeners(model);
    let mut tunnel = target.tunnel.iter();
    if listeners.is_empty() || tunnel.any(|tunnel| !model.connectors.contains_key(tunnel)) {
        return None;
    }
    if target.passes_envoy_by {
        return Some(Trial::default());
    }
    let request = async {
        let plain = listeners.iter().find(|listener| listener.chains.is_empty());
        Some(ask_envoy(&plain?.origin, target, target.path.as_ref()?).await)
    };
    let host = &target.host;
    let mut knocks = Vec::new();
    for (upstream, is_of_guard) in backends(&listeners, target) {
        let addresses = model.endpoints.get(&upstream.target).into_iter().flatten();
        for &address in addresses.take(MAX_ENDPOINTS_PER_BACKEND) {
            let upstream = upstream.clone();
            knocks.push(async move {
                Endpoint {
                    trouble: knock::trouble_at(client, address, &upstream.transport, host).await,
                    backend: upstream.target,
                    address,
                    is_of_guard,
                }
            });
        }
    }
    let (reply, endpoints) = tokio::join!(request, join_all(knocks));
    Some(Trial { reply, endpoints })
}

async fn ask_envoy(origin: &Origin, target: &Target, path: &str) -> Reply {
    let host = &target.host;
    let reply = async {
        std::io::Result::Ok(match origin {
            Origin::Socket(file) => answer::get(UnixStream::connect(file).await?, host, path).await,
            Origin::Loopback(port) | Origin::Pod(port) | Origin::PodUdp(port) => {
                let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, *port)).await?;
                answer::get(stream, host, path).await
            }
        })
    };
    reply
        .await
        .unwrap_or_else(|error| Reply::Failed(error.kind().to_string()))
}

/// Each backend of the hostname, on any path, and whether it is a guard's.
fn backends(listeners: &[&Listener], target: &Target) -> Vec<(Upstream, bool)> {
    let mut backends = Vec::new();
    for listener in listeners {
        for step in trace::steps(listener, &target.host) {
            let rule = &step.route.rule;
            let of_guards = rule.demands().iter().flat_map(|demand| demand.endpoints());
            backends.extend(of_guards.map(|server| (server.upstream.clone(), true)));
            backends.extend(
                rule.destinations()
                    .map(|upstream| (upstream.clone(), false)),
            );
        }
    }
    for stream in target.streams.iter().filter(|stream| !stream.udp) {
        let transport = Transport {
            raw: true,
            ..Transport::default()
        };
        let target = stream.clone();
        backends.push((Upstream { target, transport }, false));
    }
    let mut seen = HashSet::new();
    backends.retain(|backend| seen.insert(backend.clone()));
    backends.truncate(MAX_BACKENDS_PER_TARGET);
    backends
}
