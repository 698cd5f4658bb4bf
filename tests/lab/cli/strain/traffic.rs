//! Visitors who come at a steady pace through the tunnel, whatever has become of the earlier ones.

use edgepod_lab::Lab;
use edgepod_lab::http::{fetch, full};
use http::{Method, Request};
use std::collections::BTreeSet;
use std::fmt;
use std::net::SocketAddr;
use std::time::{Duration, Instant};
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{MissedTickBehavior, interval, timeout};

const PACE: Duration = Duration::from_millis(5);
/// The visitors end by themselves after so many requests.
const MOST_REQUESTS: usize = 60_000;
/// Each request takes the app a while, so that a fault always strikes some in flight.
const TARGET: &str = "/?delay_ms=20";

pub struct Traffic {
    stop: oneshot::Sender<()>,
    visitors: JoinHandle<Vec<Visit>>,
}

#[derive(Clone)]
pub struct Visit {
    pub method: Method,
    pub began: Instant,
    took: Duration,
    /// It is 0 if no whole answer came.
    status: u16,
}

pub struct Visits(Vec<Visit>);

impl Traffic {
    /// A visitor gives up after `patience`.
    pub fn start(lab: &Lab, host: &str, patience: Duration) -> Self {
        let (stop, stopped) = oneshot::channel();
        let visitors = keep_visiting(lab.stand_in.visitors, host.into(), patience, stopped);
        let visitors = lab.runtime.spawn(visitors);
        Self { stop, visitors }
    }

    /// Waits for the requests that are in flight.
    pub fn finish(self, lab: &Lab) -> Visits {
        drop(self.stop);
        Visits(lab.runtime.block_on(self.visitors).unwrap())
    }
}

async fn keep_visiting(
    edge: SocketAddr,
    host: String,
    patience: Duration,
    mut stopped: oneshot::Receiver<()>,
) -> Vec<Visit> {
    let mut pace = interval(PACE);
    pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut visits = JoinSet::new();
    for number in 0..MOST_REQUESTS {
        tokio::select! {
            _ = &mut stopped => break,
            _ = pace.tick() => {}
        }
        let (method, body) = match number % 20 {
            0 => (Method::POST, "an order"),
            7 => (Method::PUT, "a file"),
            _ => (Method::GET, ""),
        };
        let request = Request::builder().method(&method).uri(TARGET);
        let request = request.header("host", &host).body(full(body)).unwrap();
        visits.spawn(async move {
            let began = Instant::now();
            let reply = timeout(patience, fetch(edge, request)).await;
            Visit {
                method,
                began,
                took: began.elapsed(),
                status: reply.unwrap_or_default().status,
            }
        });
    }
    visits.join_all().await
}

impl Visits {
    pub fn only(&self, is_counted: impl Fn(&Visit) -> bool) -> Self {
        Self(
            self.0
                .iter()
                .filter(|visit| is_counted(visit))
                .cloned()
                .collect(),
        )
    }

    pub fn idempotent(&self) -> Self {
        self.only(|visit| visit.method.is_idempotent())
    }

    fn failed(&self) -> impl Iterator<Item = &Visit> {
        self.0.iter().filter(|visit| visit.status != 200)
    }

    /// With no visit at all, nothing has been shown to work.
    pub fn percent_failed(&self) -> f64 {
        if self.0.is_empty() {
            return 100.0;
        }
        100.0 * self.failed().count() as f64 / self.0.len() as f64
    }

    pub fn slowest(&self) -> Duration {
        self.0
            .iter()
            .map(|visit| visit.took)
            .max()
            .unwrap_or_default()
    }
}

impl fmt::Display for Visits {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} of {} failed", self.failed().count(), self.0.len())?;
        let kinds = self
            .failed()
            .map(|visit| format!("{} {}", visit.method, visit.status));
        let kinds = Vec::from_iter(BTreeSet::from_iter(kinds));
        if !kinds.is_empty() {
            write!(out, " ({})", kinds.join(", "))?;
        }
        write!(
            out,
            ", and the slowest took {:.1} s",
            self.slowest().as_secs_f64()
        )
    }
}
