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
mod config;
mod dialled;
mod failover;
pub mod gate;
mod headers;
mod http;
pub mod json;
mod listener;
mod matcher;
mod policy;
mod proto;
mod request_log;
mod route;
mod shared;
mod table;
mod tls;

pub use config::{Config, Resource, Resources};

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
    /// Where the gate listens.
    pub gate_socket: PathBuf,
}

impl Default for Machine {
    fn default() -> Self {
        Self {
            ca_bundle: SYSTEM_CA_BUNDLE.into(),
            listens_on_ipv6: false,
            backend_silence: failover::DEFAULT_SILENCE,
            gate_socket: GATE_SOCKET.into(),
        }
    }
}
