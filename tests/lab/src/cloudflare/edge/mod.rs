//! Cloudflare's edge.
//!
//! ```text
//! visitor ─▶ door ─▶ visitor ─▶ Access ─▶ balancing or dns ─▶ a carrier: quic or http2 ◀─ cloudflared
//! ```
//!
//! `link` is what both carriers share: a connection's registration, its rules and its goodbye.

pub mod balancing;
mod carrier;
mod dns;
pub mod door;
mod http2;
mod link;
mod quic;
mod rpc;
pub mod server;
mod visitor;
mod warp;
mod wire;

pub(super) use carrier::Carrier;

use super::state::State;

/// A tunnel's id and this make the name to which its records lead.
const TUNNEL_SUFFIX: &str = ".cfargotunnel.com";

/// Why a request has nowhere to go. The numbers are Cloudflare's error codes.
#[derive(Clone, Copy)]
enum DeadEnd {
    NoRecord = 1016,
    NoConnection = 1033,
}

/// Picks one of a tunnel's live connections at random.
fn pick_connection(state: &State, tunnel: &str) -> Option<Carrier> {
    let live: Vec<_> = state
        .connections_of(tunnel)
        .filter_map(|connection| connection.carrier.as_ref())
        .collect();
    fastrand::choice(live).cloned()
}
