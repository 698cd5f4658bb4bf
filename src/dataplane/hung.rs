//! Finds endpoints that take requests and answer none.
//!
//! To Envoy such an endpoint looks like one that serves long polls. So an endpoint that has been sent
//! requests, and has answered none of late, gets a probe that any answer passes. Envoy's own probes
//! would go on for as long as a backend exists. These cost a backend with no requests nothing.

use super::DataPlane;
use crate::channel::update;
use crate::gate::{Client, Directory};
use crate::model::Model;
use crate::model::upstream::Upstream;
use crate::supervisor::admin::Admin;
use crate::telemetry::{children, metrics};
use futures::stream::{FuturesUnordered, StreamExt};
use std::collections::{BTreeSet, HashMap, HashSet};
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::{MissedTickBehavior, interval};

const INTERVAL: Duration = Duration::from_secs(3);
/// An endpoint that leaves a probe unanswered for this long is hung.
const PATIENCE: Duration = Duration::from_secs(8);
const MAX_PROBES_AT_ONCE: usize = 128;
const ALL_REQUESTS: &str = "http.http.downstream_rq_total";
/// A backend with several endpoints always has a cluster of its own, and only the names of such
/// clusters have a slash.
const OWN_CLUSTERS: &str = "/";

/// What Envoy has counted at one endpoint.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Counts {
    requests: u64,
    /// Envoy leaves out those with a status of 500 or more. They lead to a probe, which then passes.
    answers: u64,
}

type Census = HashMap<SocketAddr, Counts>;

#[derive(Default)]
struct Lookout {
    all_requests: Option<u64>,
    before: Census,
    being_probed: HashSet<SocketAddr>,
    hung: BTreeSet<SocketAddr>,
}

/// Keeps `plane.hung_endpoints` up to date. Never returns.
pub async fn run(plane: &DataPlane, admin: &Admin, ca_bundle: &Path) {
    let directory = watch::Sender::new(Directory::default());
    let client = Client::new(directory.subscribe(), ca_bundle.into());
    let mut lookout = Lookout::default();
    let mut probes = FuturesUnordered::new();
    let mut ticks = interval(INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            // An answer that has come counts, however late this task is to see it.
            biased;
            Some((address, has_answered)) = probes.next() => lookout.note(address, has_answered),
            _ = ticks.tick() => {
                let model = plane.accepted.borrow().clone().unwrap_or_default();
                let suspects = lookout.look(&model, admin).await;
                if !suspects.is_empty() {
                    directory.send_modify(|known| known.certificates.clone_from(&model.certificates));
                }
                for (address, upstream) in suspects {
                    probes.push(probe(&client, address, upstream));
                }
            }
        }
        metrics::hung_endpoints(lookout.hung.len());
        update(&plane.hung_endpoints, lookout.hung.clone());
    }
}

async fn probe(client: &Client, address: SocketAddr, upstream: Upstream) -> (SocketAddr, bool) {
    (address, client.stirs(address, upstream, PATIENCE).await)
}

impl Lookout {
    /// Returns the endpoints to probe.
    async fn look(&mut self, model: &Model, admin: &Admin) -> Vec<(SocketAddr, Upstream)> {
        let backends = backends_with_a_choice(model);
        let is_listed = |address: &SocketAddr| backends.values().any(|all| all.contains(address));
        self.hung.retain(is_listed);
        if backends.is_empty() || !self.has_had_requests(admin).await {
            return Vec::new();
        }
        let Some(page) = admin.endpoints(OWN_CLUSTERS).await else {
            return Vec::new();
        };

        let now = census(&page);
        let mut to_probe = Vec::new();
        for (upstream, addresses) in backends {
            for address in self.suspects(addresses, &now) {
                if self.being_probed.len() < MAX_PROBES_AT_ONCE && self.being_probed.insert(address)
                {
                    to_probe.push((address, upstream.clone()));
                }
            }
        }
        self.before = now;
        to_probe
    }

    /// Asking for this one figure is far cheaper for Envoy than listing its endpoints.
    async fn has_had_requests(&mut self, admin: &Admin) -> bool {
        let statistics = admin.statistics(ALL_REQUESTS).await.unwrap_or_default();
        let all_requests = children::figure(&statistics, ALL_REQUESTS);
        std::mem::replace(&mut self.all_requests, all_requests) != all_requests
    }

    /// Those of one backend's endpoints that were asked and did not answer since the last look. While
    /// the backend is in use, the hung ones are among them, so that they can come back.
    fn suspects(&self, addresses: &[SocketAddr], now: &Census) -> Vec<SocketAddr> {
        let has_changed = |address: &SocketAddr, count: fn(&Counts) -> u64| {
            let read = |census: &Census| census.get(address).map_or(0, count);
            read(now) != read(&self.before)
        };
        let was_asked = |address: &SocketAddr| has_changed(address, |counts| counts.requests);
        let has_answered = |address: &SocketAddr| has_changed(address, |counts| counts.answers);
        if !addresses.iter().any(was_asked) {
            return Vec::new();
        }
        let mut suspects = addresses.to_vec();
        suspects.retain(|address| {
            self.hung.contains(address) || (was_asked(address) && !has_answered(address))
        });
        suspects
    }

    fn note(&mut self, endpoint: SocketAddr, has_answered: bool) {
        self.being_probed.remove(&endpoint);
        if has_answered && self.hung.remove(&endpoint) {
            tracing::info!(%endpoint, "a hung endpoint answers again, and is let back");
        }
        if !has_answered && self.hung.insert(endpoint) {
            tracing::warn!(%endpoint, "an endpoint answers neither requests nor a probe, and is set aside");
        }
    }
}

/// The HTTP backends that have another endpoint to turn to.
fn backends_with_a_choice(model: &Model) -> HashMap<&Upstream, &[SocketAddr]> {
    let mut backends = HashMap::new();
    let listeners = model.listeners.values();
    for route in listeners.flat_map(|listener| &listener.routes) {
        for upstream in route.upstreams() {
            if let Some(addresses) = model.endpoints.get(&upstream.target)
                && addresses.len() > 1
            {
                backends.insert(upstream, addresses.as_slice());
            }
        }
    }
    backends
}

/// Adds up the counts of all clusters for each address.
fn census(page: &str) -> Census {
    let mut census = Census::new();
    for (address, name, value) in page.lines().filter_map(endpoint_figure) {
        let counts = census.entry(address).or_default();
        match name {
            "rq_total" => counts.requests += value,
            "rq_success" => counts.answers += value,
            _ => {}
        }
    }
    census
}

/// Reads `cluster::address::name::value`. An IPv6 address has two colons in a row too, and so has the
/// name of a cluster that leads to one.
fn endpoint_figure(line: &str) -> Option<(SocketAddr, &str, u64)> {
    let (rest, value) = line.rsplit_once("::")?;
    let (rest, name) = rest.rsplit_once("::")?;
    let start = match rest.rfind('[') {
        Some(bracket) => bracket,
        None => rest.rfind("::")? + 2,
    };
    Some((rest[start..].parse().ok()?, name, value.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endpoints_counts_are_added_up_over_its_clusters() {
        let page = "\
            a/b:80::default_priority::max_connections::1024\n\
            a/b:80::10.0.0.1:80::rq_total::3\n\
            a/b:80::10.0.0.1:80::health_flags::healthy\n\
            a/b:80~1f::10.0.0.1:80::rq_total::4\n\
            a/@fd00::1:80::[fd00::1]:80::rq_success::2\n";
        let counts = |requests, answers| Counts { requests, answers };
        let expected = [
            ("10.0.0.1:80", counts(7, 0)),
            ("[fd00::1]:80", counts(0, 2)),
        ];
        let expected = expected.map(|(address, counts)| (address.parse().unwrap(), counts));
        assert_eq!(census(page), Census::from(expected));
    }

    #[test]
    fn only_a_backend_that_is_in_use_is_probed() {
        let pods = [1, 2, 3].map(|last| SocketAddr::from(([10, 0, 0, last], 80)));
        let census = |counts: [(u64, u64); 3]| -> Census {
            let counts = counts.map(|(requests, answers)| Counts { requests, answers });
            pods.into_iter().zip(counts).collect()
        };
        let lookout = Lookout {
            before: census([(5, 4); 3]),
            hung: [pods[2]].into(),
            ..Lookout::default()
        };
        let cases: [(_, &[SocketAddr]); 3] = [
            ([(5, 4), (5, 4), (5, 4)], &[]),
            ([(9, 5), (5, 4), (5, 4)], &pods[2..]),
            ([(9, 5), (6, 4), (5, 4)], &pods[1..]),
        ];
        for (counts, expected) in cases {
            assert_eq!(lookout.suspects(&pods, &census(counts)), expected);
        }
    }
}
