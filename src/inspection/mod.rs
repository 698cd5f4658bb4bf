//! What a pod sees from the inside. `doctor` asks, and the running edgepod tries its own children,
//! its way out and the backends, since only it stands where requests do.
//!
//! ```text
//! doctor ─▶ pods/exec ─▶ `edgepod inspect` ─▶ a unix socket ─▶ dataplane::inspector
//! ```
//!
//! In the pod, `doctor` goes straight to the socket. No port is opened for any of this.

pub mod answer;
pub mod knock;

use crate::model::child::Child;
use crate::model::fault::{Trouble, WayOut};
use crate::model::hostname::Host;
use crate::model::upstream::ServicePort;
use crate::model::{Listener, Model, Origin, digest};
use crate::telemetry::hostnames::Period;
use answer::Reply;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

/// The socket in the state folder.
pub const SOCKET: &str = "inspect.sock";
/// What a pod has not tried by then is left out of its answer.
pub const PATIENCE: Duration = Duration::from_millis(5500);

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Question {
    pub targets: Vec<Target>,
    pub wants_traffic: bool,
}

/// One hostname to try.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Target {
    pub host: Host,
    /// With none, it is served on the LAN alone.
    pub tunnel: Option<String>,
    /// With none, no request is sent.
    pub path: Option<String>,
    /// A hand-written rule takes its requests before Envoy could.
    pub passes_envoy_by: bool,
    /// The backends of its streams.
    pub streams: Vec<ServicePort>,
}

impl Target {
    /// The HTTP listeners that would get its requests: its tunnel's, or else those of the LAN.
    pub fn listeners<'a>(&self, model: &'a Model) -> Vec<&'a Listener> {
        if let Some(tunnel) = &self.tunnel {
            return Vec::from_iter(model.listeners.get(tunnel));
        }
        let serves_it = |listener: &&Listener| {
            let mut routes = listener.routes.iter();
            matches!(listener.origin, Origin::Pod(_))
                && routes.any(|route| route.host.covers(&self.host) && !route.is_closed)
        };
        model.listeners.values().filter(serves_it).collect()
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Inspection {
    pub pod: String,
    pub version: String,
    /// The node's clock, in Unix seconds.
    pub now: i64,
    /// Why the pod gets no new configuration.
    pub hindrance: Option<String>,
    pub children: Vec<Child>,
    /// It is tried only by a pod with a connector.
    pub way_out: Option<WayOut>,
    /// See [`route_digests`].
    pub routes: BTreeMap<String, String>,
    /// For how many seconds the pod has served the same.
    pub unchanged_for: u64,
    /// One for each target that this pod serves, by the target's place in the question.
    pub trials: BTreeMap<usize, Trial>,
    pub traffic: BTreeMap<String, Vec<Period>>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Trial {
    /// What Envoy made of a request, sent as cloudflared would send it.
    pub reply: Option<Reply>,
    pub endpoints: Vec<Endpoint>,
}

/// One endpoint that was dialled.
#[derive(Clone, Serialize, Deserialize)]
pub struct Endpoint {
    pub backend: ServicePort,
    pub address: SocketAddr,
    /// It is an auth service or an identity provider.
    pub is_of_guard: bool,
    pub trouble: Option<Trouble>,
}

/// For each tunnel, a digest of which objects serve which hostnames.
pub fn route_digests(model: &Model) -> BTreeMap<String, String> {
    let mut digests = BTreeMap::new();
    for tunnel in model.connectors.keys() {
        let routes = model.listeners.get(tunnel).into_iter();
        let lines: BTreeSet<String> = routes
            .flat_map(|listener| &listener.routes)
            .map(|route| format!("{} {}", route.host, route.rule.source))
            .collect();
        let lines: Vec<&str> = lines.iter().map(String::as_str).collect();
        digests.insert(tunnel.clone(), digest(&lines, 16));
    }
    digests
}

/// Puts a question, as JSON, to the edgepod with this state folder. Returns its answer, as JSON.
pub async fn ask(state_dir: &Path, question: &str) -> io::Result<Vec<u8>> {
    let mut socket = UnixStream::connect(state_dir.join(SOCKET)).await?;
    socket.write_all(question.as_bytes()).await?;
    socket.shutdown().await?;
    let mut answer = Vec::new();
    socket.read_to_end(&mut answer).await?;
    Ok(answer)
}
