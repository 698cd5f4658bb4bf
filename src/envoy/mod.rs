//! From the model to Envoy's resources. No I/O.
//!
//! ```text
//! Listener ─▶ listener ─ names ─▶ route table ─ names ─▶ cluster ─ names ─▶ endpoints
//!                ├─ names ─▶ secrets: its certificates
//!                └─ names ─▶ filters: Access's keys, the rate limits and the policies' script
//! ```
//!
//! [`Config::build`] walks the model, and each other file makes one kind of message. Whatever
//! changes often is a resource of its own, because a changed listener drains its connections.
//!
//! To give routes a new ability, add its field to the model and encode it in `action` or `policy`.
//! If that packs a new type of message into an `Any`, list the type in `json`.

mod access;
mod action;
mod addresses;
pub mod bootstrap;
mod client_certificate;
mod cluster;
mod condition;
mod config;
mod dialled;
mod failover;
mod failure_page;
pub mod gate;
mod headers;
pub mod hoarding;
mod hosts;
mod http;
pub mod json;
mod listener;
mod matcher;
mod overload;
mod policy;
mod proto;
mod protocol;
mod request_log;
mod retry;
mod route;
mod shared;
mod table;
mod tally;
mod tls;
mod upgrades;
mod uploads;

pub use config::{Config, Resource, Resources};

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

const SYSTEM_CA_BUNDLE: &str = "/etc/ssl/certs/ca-certificates.crt";
/// `edgepod check` prints this. A pod puts the socket in its state folder.
const GATE_SOCKET: &str = "/run/edgepod/gate.sock";

/// What each pod decides for itself, beside the model that it is given.
#[derive(Clone, Debug)]
pub struct Machine {
    /// The roots that are trusted for a backend which names none.
    pub ca_bundle: PathBuf,
    /// Whether listeners on all of the pod's addresses take IPv6 too.
    pub listens_on_ipv6: bool,
    /// How long an endpoint may leave what is sent to it unacknowledged.
    pub backend_silence: Duration,
    /// The limit in bytes under which the pod started. The kernel counts its buffers against it too.
    pub memory_limit: Option<u64>,
    /// Where the gate listens.
    pub gate_socket: PathBuf,
    /// How many hostnames get metrics of their own.
    pub measured_hostnames: usize,
    /// Where Envoy tells of each request, for those metrics.
    pub tally_pipe: Option<PathBuf>,
    /// The endpoints that leave this pod's probes unanswered. Only this field ever changes.
    pub hung_endpoints: BTreeSet<SocketAddr>,
}

impl Default for Machine {
    fn default() -> Self {
        Self {
            ca_bundle: SYSTEM_CA_BUNDLE.into(),
            listens_on_ipv6: false,
            backend_silence: failover::DEFAULT_SILENCE,
            memory_limit: None,
            gate_socket: GATE_SOCKET.into(),
            measured_hostnames: 0,
            tally_pipe: None,
            hung_endpoints: BTreeSet::new(),
        }
    }
}
