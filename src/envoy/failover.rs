//! What keeps a backend answering when the node of one of its endpoints dies.
//!
//! Kubernetes goes on listing that endpoint for a minute, or for good if the node held the API
//! server. So Envoy must find out for itself.

use super::cluster::Keepalive;
use super::proto::{duration, number, seconds, socket_option};
use crate::model::upstream::Transport;
use envoy_types::pb::envoy::config::cluster::v3::{
    Cluster, OutlierDetection, cluster::CommonLbConfig,
};
use envoy_types::pb::envoy::config::core::v3 as core;
use envoy_types::pb::envoy::r#type::v3::Percent;
use nix::libc::{IPPROTO_TCP, TCP_USER_TIMEOUT};
use std::time::Duration;

/// This is long enough for a lost SYN to be sent again. A TLS handshake counts as connecting too, so
/// TLS keeps the usual, longer time.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(1500);
/// How long an endpoint may leave what is sent to it unacknowledged. A request can begin on an idle
/// connection just before that is given up, so the last one fails twice this long after the machine
/// died.
pub const DEFAULT_SILENCE: Duration = Duration::from_secs(7);
/// A quiet connection is given up after 7 s with no sign of life, unless a limit on silence decides.
const KEEPALIVE: Keepalive = Keepalive {
    idle: Duration::from_secs(4),
    seconds_between_probes: 1,
    probes: 3,
};
/// One failure can be a connection that the endpoint closed just as it was used.
const FAILURES_IN_A_ROW: u32 = 2;

/// Has the cluster notice dead endpoints, and set them aside for a while.
///
/// This is only for a backend with several endpoints. With one there is nowhere else to go, and
/// giving up early could only do harm. With no `silence`, only a quiet connection is given up.
pub fn set_dead_endpoints_aside(
    cluster: &mut Cluster,
    transport: &Transport,
    silence: Option<Duration>,
) {
    if transport.connect_timeout.is_none() && transport.tls.is_none() {
        cluster.connect_timeout = duration(CONNECT_TIMEOUT);
    }
    cluster.outlier_detection = Some(OutlierDetection {
        split_external_local_origin_errors: true,
        consecutive_local_origin_failure: number(FAILURES_IN_A_ROW),
        // An endpoint that answers is alive, whatever it answers.
        enforcing_consecutive_5xx: number(0),
        enforcing_success_rate: number(0),
        enforcing_local_origin_success_rate: number(0),
        base_ejection_time: seconds(10),
        max_ejection_time: seconds(60),
        max_ejection_percent: number(100),
        ..Default::default()
    });
    // Envoy goes back to all endpoints when none is left. By default it would once half are gone.
    cluster.common_lb_config = Some(CommonLbConfig {
        healthy_panic_threshold: Some(Percent { value: 1.0 }),
        ..Default::default()
    });
    // The kernel also counts a peer that stops reading as silent, and one of SSH or plain TCP often
    // does.
    if transport.raw {
        return;
    }
    cluster.upstream_connection_options = Some(KEEPALIVE.options(transport));
    if let Some(silence) = silence {
        close_silent_connections(cluster, transport, silence);
    }
}

fn close_silent_connections(cluster: &mut Cluster, transport: &Transport, silence: Duration) {
    // The kernel applies the same limit to connecting, for which the user may have allowed longer.
    let limit = silence.max(transport.connect_timeout.unwrap_or_default());
    let user_timeout = socket_option(IPPROTO_TCP, TCP_USER_TIMEOUT, limit.as_millis() as i64);
    cluster.upstream_bind_config = Some(core::BindConfig {
        socket_options: vec![user_timeout],
        ..Default::default()
    });
}
