//! What one connection can make Envoy hold, and for how long. docs/limits.md states each figure.
//!
//! No timeout here runs while bytes move, or while a request waits for its answer.

use super::proto::{number, seconds, socket_option};
use super::{Machine, cluster};
use crate::model::{self, Clients, Model, fingerprint};
use envoy_types::pb::envoy::config::cluster::v3::{Cluster, circuit_breakers::Thresholds};
use envoy_types::pb::envoy::config::core::v3::{RoutingPriority, TcpKeepalive};
use envoy_types::pb::envoy::config::listener::v3::Listener;
use envoy_types::pb::envoy::config::route::v3::{RouteConfiguration, route::Action};
use nix::libc::{IPPROTO_TCP, SO_RCVBUF, SOL_SOCKET, TCP_NOTSENT_LOWAT};

/// The kernel doubles it. It fills a gigabit link at a round trip of 1 ms, and would slow a distant
/// backend, so only a pod with a memory limit has it.
const BACKEND_RECEIVE_BUFFER: i64 = 128 << 10;
/// A backend may have one request from the LAN for so many bytes of the pod's limit.
const BYTES_PER_LAN_REQUEST: u64 = 2 << 20;
/// To Envoy a priority is only a second set of limits and connections. Neither goes first.
const LAN_PRIORITY: RoutingPriority = RoutingPriority::High;
/// A request can be sent again while its body is no longer. An error page can replace as much.
pub const REPEATABLE_BODY_BYTES: u64 = 1 << 20;
/// The time for a request's headers, for a TLS greeting, and for the rest of a handshake.
pub const GREETING_SECONDS: u64 = 15;
/// How long a client may take nothing of what waits for it.
pub const STALL_SECONDS: u64 = 300;
/// A flood of connections must not keep a worker from those that it has.
const ACCEPTS_AT_A_TIME: u32 = 8;

/// What waits for a client that does not read, in bytes.
struct Buffers {
    in_envoy: u32,
    /// The kernel would queue megabytes, at the pod's expense. This does not limit what is in flight.
    in_kernel: u32,
}

impl Buffers {
    /// With less than 1 MiB on the LAN, stopping and resuming slow a download. A pod with a memory
    /// limit bears that, since a flood would fill such buffers. Through a tunnel, cloudflared sets the pace.
    fn for_clients(clients: Clients, machine: &Machine) -> Self {
        let (in_envoy, in_kernel) = match clients {
            Clients::Lan if machine.memory_limit.is_none() => (1 << 20, 1 << 20),
            Clients::Lan => (512 << 10, 256 << 10),
            Clients::Tunnel | Clients::Rescue => (160 << 10, 128 << 10),
        };
        Self {
            in_envoy,
            in_kernel,
        }
    }
}

/// How much Envoy holds of what passes between it and a backend. That is also the most that it reads
/// at a time, so it follows the fastest clients. But the tunnel's stalled downloads hold it too, and a
/// pod with a memory limit has no room for that.
pub fn backend_buffer(model: &Model, machine: &Machine) -> u32 {
    let mut origins = model.listeners.values().map(|listener| &listener.origin);
    let serves_lan = origins.any(|origin| !origin.is_fed_by_cloudflared());
    let pace_setter = if serves_lan && machine.memory_limit.is_none() {
        Clients::Lan
    } else {
        Clients::Tunnel
    };
    Buffers::for_clients(pace_setter, machine).in_envoy
}

pub fn limit_backend(cluster: &mut Cluster, buffer: u32, machine: &Machine) {
    cluster.per_connection_buffer_limit_bytes = number(buffer);
    let Some(memory_limit) = machine.memory_limit else {
        return;
    };
    let binding = cluster.upstream_bind_config.get_or_insert_default();
    let receive_buffer = socket_option(SOL_SOCKET, SO_RCVBUF, BACKEND_RECEIVE_BUFFER);
    binding.socket_options.push(receive_buffer);

    let breakers = &mut cluster.circuit_breakers.get_or_insert_default().thresholds;
    let requests = u32::try_from(memory_limit / BYTES_PER_LAN_REQUEST).unwrap_or(u32::MAX);
    breakers.push(Thresholds {
        priority: LAN_PRIORITY.into(),
        max_requests: number(requests),
        max_pending_requests: number(requests),
        ..cluster::unlimited_thresholds()
    });
}

/// One HTTP/2 connection carries many requests, so a limit on the LAN's connections does not bound
/// them. This has them counted apart from the tunnel's, at each backend.
pub fn limit_requests(table: &mut RouteConfiguration, origin: &model::Origin, machine: &Machine) {
    if origin.is_fed_by_cloudflared() || machine.memory_limit.is_none() {
        return;
    }
    for route in table
        .virtual_hosts
        .iter_mut()
        .flat_map(|host| &mut host.routes)
    {
        if let Some(Action::Route(forwarding)) = &mut route.action {
            forwarding.set_priority(LAN_PRIORITY);
        }
    }
}

pub fn limit_clients(encoded: &mut Listener, listener: &model::Listener, machine: &Machine) {
    let clients = Clients::of(&encoded.name, listener);
    let buffers = Buffers::for_clients(clients, machine);
    encoded.stat_prefix = statistics(&encoded.name, clients);
    encoded.per_connection_buffer_limit_bytes = number(buffers.in_envoy);
    encoded.listener_filters_timeout = seconds(GREETING_SECONDS);
    encoded.max_connections_to_accept_per_socket_event = number(ACCEPTS_AT_A_TIME);
    for chain in &mut encoded.filter_chains {
        chain.transport_socket_connect_timeout = seconds(GREETING_SECONDS);
    }
    // A client of SSH or of a database may well stop reading for long.
    if listener.chains.iter().all(|chain| chain.stream.is_none()) {
        encoded.per_connection_buffer_high_watermark_timeout = seconds(STALL_SECONDS);
    }
    if !matches!(listener.origin, model::Origin::Socket(_)) {
        encoded.socket_options = vec![socket_option(
            IPPROTO_TCP,
            TCP_NOTSENT_LOWAT,
            buffers.in_kernel.into(),
        )];
    }
    match clients {
        Clients::Rescue => encoded.bypass_overload_manager = true,
        Clients::Lan => encoded.tcp_keepalive = Some(notice_vanished_client()),
        Clients::Tunnel => {}
    }
}

/// A phone that leaves the LAN says no goodbye, and its WebSocket would stay for ever.
fn notice_vanished_client() -> TcpKeepalive {
    TcpKeepalive {
        keepalive_time: number(60),
        keepalive_interval: number(15),
        keepalive_probes: number(4),
    }
}

/// What follows `listener.` in the names of a listener's statistics.
pub fn statistics(listener_name: &str, clients: Clients) -> String {
    format!("{clients}.{:x}", fingerprint(&listener_name))
}

/// The setting of Envoy's runtime that limits a listener's connections.
pub fn connection_limit_key(listener_name: &str) -> String {
    format!("envoy.resource_limits.listener.{listener_name}.connection_limit")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Key, Kind, Origin};

    #[test]
    fn only_a_pod_with_the_lan_and_no_memory_limit_has_large_buffers() {
        let cases = [
            (Origin::Pod(80), None, 1 << 20),
            (Origin::Pod(80), Some(256 << 20), 160 << 10),
            (Origin::Loopback(17610), None, 160 << 10),
        ];
        for (origin, memory_limit, expected) in cases {
            let listener = model::Listener::new(Key::new("a", "b").of(Kind::EdgePod), origin);
            let model = Model {
                listeners: [("only".into(), listener)].into(),
                ..Model::default()
            };
            let machine = Machine {
                memory_limit,
                ..Machine::default()
            };
            assert_eq!(backend_buffer(&model, &machine), expected);
        }
    }
}
