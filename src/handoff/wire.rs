//! What proxies and the canary say to edge and controller pods: JSON over TLS, with a ServiceAccount token.
//!
//! A proxy is sent its tunnel's model, not Envoy's resources, and runs the same data plane as the edge pod. So it
//! too can restart while control is away. During an upgrade two releases talk, so every field has a default.

use crate::model::upstream::ServicePort;
use crate::model::{Model, Source};
use serde::{Deserialize, Serialize};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

/// The name in the certificate, and the audience of clients' tokens, which makes them useless anywhere else.
pub const NAME: &str = "edgepod";
pub const MODEL_PATH: &str = "/v1/model";
pub const REPORT_PATH: &str = "/v1/report";
/// How long a request for the model waits for it to change.
pub const LONG_POLL: Duration = Duration::from_secs(3);
pub const MAX_UNREACHABLE: usize = 256;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ModelRequest {
    pub known: u64,
    /// A proxy that does not would serve a TLS listener as plain HTTP, so it is sent none.
    pub reads_chains: bool,
    /// One that does not would serve a route under Access to anyone, so it is sent that route closed.
    pub reads_guards: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ModelReply {
    pub version: u64,
    /// None if it is the known one.
    pub model: Option<Arc<Model>>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    pub pod: String,
    pub connected: bool,
    /// A controller pod answered its last report.
    pub reaches_controller: bool,
    pub connector_id: Option<String>,
    pub unreachable: Vec<ServicePort>,
    pub rejected: Vec<(Source, String)>,
    pub held: Vec<ServicePort>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ReportReply {
    /// Every edge and controller pod. Reports go to all, so that whichever comes to lead has heard them.
    pub peers: Vec<SocketAddr>,
    /// Those of the unreachable backends that this pod can reach.
    pub blocked: Vec<ServicePort>,
    pub from_controller: bool,
    /// This reply alone admits no proxy: until a tunnel is handed off, the edge pod is the measure.
    pub advisory: bool,
}
