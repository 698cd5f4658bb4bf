//! The process's own metrics, with one function for each event that changes them.
//!
//! Every label has a small, fixed set of values.

use http::StatusCode;
use prometheus_client::encoding::text;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};
use prometheus_client::registry::{Metric, Registry};
use std::sync::LazyLock;
use std::time::Duration;

type Labels<const N: usize> = [(&'static str, &'static str); N];

static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

struct Metrics {
    registry: Registry,
    translations: Counter,
    partial_translations: Counter,
    cloudflare_calls: Family<Labels<2>, Counter>,
    kubernetes_writes: Family<Labels<1>, Counter>,
    xds_resources_sent: Family<Labels<1>, Counter>,
    xds_rejections: Counter,
    xds_push_seconds: Histogram,
    child_restarts: Family<Labels<1>, Counter>,
    routes: Gauge,
    hung_endpoints: Gauge,
    health_refusals: Counter,
    gate_verdicts: Family<Labels<1>, Counter>,
    reconciles: Family<Labels<1>, Counter>,
    cloudflare_calls_left: Gauge,
    faults: Gauge,
    handoff_phase: Family<[(&'static str, String); 1], Gauge>,
    ready: Gauge,
}

/// A registry that hands back each metric that it is given.
struct Registrar(Registry);

impl Registrar {
    fn add<M: Metric + Clone + Default>(&mut self, name: &str, help: &str) -> M {
        self.add_this(name, help, M::default())
    }

    fn add_this<M: Metric + Clone>(&mut self, name: &str, help: &str, metric: M) -> M {
        self.0.register(name, help, metric.clone());
        metric
    }
}

impl Metrics {
    fn new() -> Self {
        let mut all = Registrar(Registry::with_prefix("edgepod"));
        let build: Family<Labels<1>, Gauge> = all.add("build_info", "1, with edgepod's version");
        let version = [("version", env!("CARGO_PKG_VERSION"))];
        build.get_or_create(&version).set(1);
        Self {
            translations: all.add("translations", "Times that the cluster was translated"),
            partial_translations: all.add(
                "partial_translations",
                "Those of the translations that left unchanged routes out",
            ),
            cloudflare_calls: all.add("cloudflare_calls", "Calls to Cloudflare's API"),
            kubernetes_writes: all.add("kubernetes_writes", "Writes to the API server"),
            xds_resources_sent: all.add(
                "xds_resources_sent",
                "Resources sent to Envoy or taken from it",
            ),
            xds_rejections: all.add("xds_rejections", "Pushes that Envoy refused"),
            xds_push_seconds: all.add_this(
                "xds_push_seconds",
                "Time until Envoy had applied a change",
                Histogram::new(exponential_buckets(0.002, 4.0, 7)),
            ),
            child_restarts: all.add("child_restarts", "Children that died or hung"),
            routes: all.add("routes", "Routes that Envoy serves"),
            hung_endpoints: all.add("hung_endpoints", "Endpoints that leave probes unanswered"),
            health_refusals: all.add(
                "health_refusals",
                "Connections past the health port's limit",
            ),
            gate_verdicts: all.add("gate_verdicts", "Requests that the gate has judged"),
            reconciles: all.add(
                "reconciles",
                "Passes that compared Cloudflare with the cluster",
            ),
            cloudflare_calls_left: all.add(
                "cloudflare_calls_left",
                "Calls that the rate limit allowed, as of the last one",
            ),
            faults: all.add("faults", "Faults that are reported on objects"),
            handoff_phase: all.add("handoff_phase", "1 for the phase that the hand-off is in"),
            ready: all.add("ready", "Whether /readyz passes"),
            registry: all.0,
        }
    }
}

/// The page at `/metrics`: what was gathered for this scrape, and then the process's own.
pub fn render(ready: bool, gathered: &Registry) -> String {
    METRICS.ready.set(ready.into());
    // These series start at 0, because a rate misses the event with which a series begins.
    for child in ["envoy", "cloudflared"] {
        METRICS
            .child_restarts
            .get_or_create(&[("child", child)])
            .inc_by(0);
    }
    let mut page = String::new();
    // Writing to a String cannot fail.
    text::encode_registry(&mut page, gathered).ok();
    text::encode(&mut page, &METRICS.registry).ok();
    page
}

pub fn translation() {
    METRICS.translations.inc();
}

pub fn partial_translation() {
    METRICS.translations.inc();
    METRICS.partial_translations.inc();
}

pub fn view(faults: usize, phase: String) {
    METRICS.faults.set(faults as i64);
    METRICS.handoff_phase.clear();
    METRICS
        .handoff_phase
        .get_or_create(&[("phase", phase)])
        .set(1);
}

pub fn reconcile(subject: &'static str) {
    METRICS.reconciles.get_or_create(&[("of", subject)]).inc();
}

pub fn cloudflare_calls_left(count: usize) {
    METRICS.cloudflare_calls_left.set(count as i64);
}

/// A call that got no answer has no `status`.
pub fn cloudflare_call(is_read: bool, status: Option<StatusCode>) {
    let kind = if is_read { "read" } else { "write" };
    let result = match status.map(|status| status.as_u16()) {
        Some(200..300) => "ok",
        Some(429) => "rate_limited",
        Some(300..500) => "refused",
        _ => "failed",
    };
    let labels = [("kind", kind), ("result", result)];
    METRICS.cloudflare_calls.get_or_create(&labels).inc();
}

pub fn kubernetes_write(succeeded: bool) {
    let labels = [("result", if succeeded { "ok" } else { "failed" })];
    METRICS.kubernetes_writes.get_or_create(&labels).inc();
}

pub fn xds_resources_sent(resource_type: &'static str, count: usize) {
    let labels = [("type", resource_type)];
    METRICS
        .xds_resources_sent
        .get_or_create(&labels)
        .inc_by(count as u64);
}

pub fn xds_rejection() {
    METRICS.xds_rejections.inc();
}

/// Envoy has applied a change, after which it serves this many `routes`.
pub fn pushed(took: Duration, routes: usize) {
    METRICS.xds_push_seconds.observe(took.as_secs_f64());
    METRICS.routes.set(routes as i64);
}

pub fn hung_endpoints(count: usize) {
    METRICS.hung_endpoints.set(count as i64);
}

pub fn health_refusal() {
    METRICS.health_refusals.inc();
}

pub fn gate_verdict(verdict: &'static str) {
    let labels = [("verdict", verdict)];
    METRICS.gate_verdicts.get_or_create(&labels).inc();
}

pub fn child_restart(child: &'static str) {
    let labels = [("child", child)];
    METRICS.child_restarts.get_or_create(&labels).inc();
}
