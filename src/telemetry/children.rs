//! The useful figures of Envoy and of each cloudflared. They are read whenever edgepod's own
//! metrics are asked for, and passed on under edgepod's names.

use super::probe;
use futures::future::join_all;
use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};
use prometheus_client::registry::Registry;
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;
use tokio::net::{TcpStream, UnixStream};

const PATIENCE: Duration = Duration::from_secs(1);

/// A metric of a child's that edgepod passes on.
struct Figure {
    /// edgepod's name for it. A name that ends in `_total` is a counter's, and any other a gauge's.
    name: &'static str,
    /// The child's name for it.
    source: &'static str,
    help: &'static str,
}

/// The scopes of the statistics that Envoy must keep.
pub const ENVOY_SCOPES: [&str; 6] = [
    "http.http",
    "tcp.tcp",
    "server",
    "listener.tunnel",
    "listener.lan",
    "overload",
];

const ENVOY_FIGURES: [Figure; 4] = [
    Figure {
        name: "envoy_requests_active",
        source: "http.http.downstream_rq_active",
        help: "Requests in flight",
    },
    Figure {
        name: "envoy_connections_active",
        source: "http.http.downstream_cx_active",
        help: "Open HTTP connections",
    },
    Figure {
        name: "envoy_streams_total",
        source: "tcp.tcp.downstream_cx_total",
        help: "TCP and TLS connections",
    },
    Figure {
        name: "envoy_memory_bytes",
        source: "server.memory_allocated",
        help: "Memory that Envoy has allocated",
    },
];

/// Envoy has one of these for each class of status, with the class at the end of its name.
const ENVOY_RESPONSES: Figure = Figure {
    name: "envoy_responses_total",
    source: "http.http.downstream_rq_",
    help: "Responses, by the class of their status",
};
const STATUS_CLASSES: [&str; 5] = ["1xx", "2xx", "3xx", "4xx", "5xx"];

const ENVOY_REFUSALS: Figure = Figure {
    name: "envoy_refusals_total",
    source: "",
    help: "Connections and requests that were turned away or cut, by the limit that they passed",
};
/// Each limit, with the start and the ends of the names of the statistics that count it.
const LIMITS: [(&str, &str, &[&str]); 6] = [
    (
        "tunnel_connections",
        "listener.tunnel.",
        &["downstream_cx_overflow"],
    ),
    (
        "lan_connections",
        "listener.lan.",
        &["downstream_cx_overflow"],
    ),
    (
        "memory",
        "",
        &[
            "downstream_cx_overload_reject",
            "downstream_rq_overload_close",
            "reset_high_memory_stream.count",
        ],
    ),
    (
        "greeting_time",
        "",
        &[
            "downstream_rq_header_timeout",
            "downstream_pre_cx_timeout",
            "downstream_cx_transport_socket_connect_timeout",
        ],
    ),
    ("idle_time", "http.http.", &["downstream_cx_idle_timeout"]),
    (
        "invalid_request",
        "http.http.",
        &["downstream_cx_protocol_error"],
    ),
];

/// cloudflared's own metric also counts a connection that is only being tried, so this is read from
/// its answer to `/ready`.
const CLOUDFLARED_CONNECTIONS: Figure = Figure {
    name: "cloudflared_connections",
    source: "readyConnections",
    help: "Connections to Cloudflare's edge",
};

const CLOUDFLARED_FIGURES: [Figure; 3] = [
    Figure {
        name: "cloudflared_requests_total",
        source: "cloudflared_tunnel_total_requests",
        help: "Requests from the edge",
    },
    Figure {
        name: "cloudflared_request_errors_total",
        source: "cloudflared_tunnel_request_errors",
        help: "Those that could not be passed on",
    },
    Figure {
        name: "cloudflared_memory_bytes",
        source: "process_resident_memory_bytes",
        help: "Resident memory",
    },
];

static ENVOY_ADMIN: OnceLock<PathBuf> = OnceLock::new();
/// The address of each tunnel's cloudflared. There is none between one process and the next.
static CONNECTORS: Mutex<BTreeMap<String, Option<SocketAddr>>> = Mutex::new(BTreeMap::new());

fn connectors() -> MutexGuard<'static, BTreeMap<String, Option<SocketAddr>>> {
    CONNECTORS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Says where Envoy's figures are to be read.
pub fn follow_envoy(admin_socket: PathBuf) {
    ENVOY_ADMIN.get_or_init(|| admin_socket);
}

/// Says where the figures of a tunnel's cloudflared are to be read, or that it has none.
pub fn follow_connector(tunnel: &str, metrics: Option<SocketAddr>) {
    connectors().insert(tunnel.into(), metrics);
}

pub fn forget_connector(tunnel: &str) {
    connectors().remove(tunnel);
}

/// Where a tunnel's cloudflared answers `/ready` and `/metrics`.
pub fn address_of_connector(tunnel: &str) -> Option<SocketAddr> {
    *connectors().get(tunnel)?
}

/// Finds a line `name value`, as cloudflared writes it, or `name: value`, as Envoy does.
pub fn figure(text: &str, name: &str) -> Option<u64> {
    let value = text.lines().find_map(|line| {
        let rest = line.strip_prefix(name)?;
        rest.trim_start_matches(':').strip_prefix(' ')
    })?;
    // cloudflared writes large numbers with an exponent.
    let number: f64 = value.parse().ok()?;
    Some(number as u64)
}

/// Each of Envoy's statistics that is a number, with its name.
pub fn envoy_figures(page: &str) -> impl Iterator<Item = (&str, u64)> {
    let lines = page.lines().filter_map(|line| line.split_once(": "));
    lines.filter_map(|(name, value)| Some((name, value.parse().ok()?)))
}

/// Asks every child for its figures. A child that does not answer has no samples, and no connections.
pub async fn read() -> Registry {
    let (connector_pages, readiness_pages, envoy_page) = tokio::join!(
        read_connectors("/metrics"),
        read_connectors("/ready"),
        read_envoy()
    );
    let mut registry = Registry::with_prefix("edgepod");
    register_envoy(&mut registry, &envoy_page.unwrap_or_default());
    register_connectors(&mut registry, &connector_pages);
    register_connections(&mut registry, &readiness_pages);
    registry
}

async fn read_envoy() -> Option<String> {
    let connect = UnixStream::connect(ENVOY_ADMIN.get()?);
    let reply = probe::get(connect, "/stats", PATIENCE).await.ok()?;
    Some(String::from_utf8_lossy(reply.body()).into_owned())
}

/// Returns each tunnel's page, which is empty if its cloudflared does not answer.
async fn read_connectors(path: &str) -> BTreeMap<String, String> {
    let read = |address: Option<SocketAddr>| async move {
        let reply = probe::get(TcpStream::connect(address?), path, PATIENCE).await;
        Some(String::from_utf8_lossy(reply.ok()?.body()).into_owned())
    };
    let addresses = connectors().clone();
    let pages = join_all(addresses.values().copied().map(read)).await;
    let pages = pages.into_iter().map(Option::unwrap_or_default);
    addresses.into_keys().zip(pages).collect()
}

fn register_connections(registry: &mut Registry, pages: &BTreeMap<String, String>) {
    let series = Series::register(registry, &CLOUDFLARED_CONNECTIONS);
    for (tunnel, page) in pages {
        let readiness: serde_json::Value = serde_json::from_str(page).unwrap_or_default();
        let count = readiness[CLOUDFLARED_CONNECTIONS.source].as_u64();
        series.add(&vec![("tunnel", tunnel.clone())], count.unwrap_or(0));
    }
}

fn register_envoy(registry: &mut Registry, page: &str) {
    for metric in &ENVOY_FIGURES {
        let series = Series::register(registry, metric);
        if let Some(value) = figure(page, metric.source) {
            series.add(&Labels::new(), value);
        }
    }
    let responses = Series::register(registry, &ENVOY_RESPONSES);
    for class in STATUS_CLASSES {
        if let Some(value) = figure(page, &format!("{}{class}", ENVOY_RESPONSES.source)) {
            responses.add(&vec![("class", class.into())], value);
        }
    }
    let refusals = Series::register(registry, &ENVOY_REFUSALS);
    for (name, value) in envoy_figures(page) {
        for (limit, start, ends) in LIMITS {
            if name.starts_with(start) && ends.iter().any(|end| name.ends_with(end)) {
                refusals.add(&vec![("limit", limit.into())], value);
            }
        }
    }
}

fn register_connectors(registry: &mut Registry, pages: &BTreeMap<String, String>) {
    for metric in &CLOUDFLARED_FIGURES {
        let series = Series::register(registry, metric);
        for (tunnel, page) in pages {
            if let Some(value) = figure(page, metric.source) {
                series.add(&vec![("tunnel", tunnel.clone())], value);
            }
        }
    }
}

type Labels = Vec<(&'static str, String)>;

/// The samples of one [`Figure`].
enum Series {
    Counter(Family<Labels, Counter>),
    Gauge(Family<Labels, Gauge>),
}

impl Series {
    fn register(registry: &mut Registry, metric: &Figure) -> Self {
        // The registry adds a counter's suffix itself.
        if let Some(name) = metric.name.strip_suffix("_total") {
            let family = Family::default();
            registry.register(name, metric.help, family.clone());
            Self::Counter(family)
        } else {
            let family = Family::default();
            registry.register(metric.name, metric.help, family.clone());
            Self::Gauge(family)
        }
    }

    fn add(&self, labels: &Labels, value: u64) {
        match self {
            Self::Counter(family) => {
                family.get_or_create(labels).inc_by(value);
            }
            Self::Gauge(family) => {
                family.get_or_create(labels).set(value as i64);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_figure_is_found_by_its_whole_name() {
        for (text, expected) in [
            ("requests 3", Some(3)),
            ("requests: 3", Some(3)),
            ("requests 1.5e+07", Some(15_000_000)),
            (
                "# HELP requests so far\nrequests_failed 1\nrequests 2",
                Some(2),
            ),
            ("requests many", None),
            ("", None),
        ] {
            assert_eq!(figure(text, "requests"), expected, "{text}");
        }
    }
}
