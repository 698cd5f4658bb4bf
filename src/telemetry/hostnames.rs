//! Each hostname's requests, latency and bytes.
//!
//! A hostname gets its series with its first request, for as long as there is room under the cap.

use prometheus_client::metrics::{counter::Counter, family::Family, histogram::Histogram};
use prometheus_client::registry::{Registry, Unit};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// The labels of what is no hostname. No DNS name has brackets.
pub const UNKNOWN_HOST: &str = "(unknown)";
const PAST_THE_CAP: &str = "(other)";
/// By a status's first digit. A visitor who leaves first gets no status.
const CLASSES: [&str; 6] = ["none", "1xx", "2xx", "3xx", "4xx", "5xx"];
const LATENCY_BUCKETS: [f64; 8] = [0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0];
/// The dashboard draws so many periods of traffic.
pub const PERIODS: usize = 60;
const PERIOD: Duration = Duration::from_secs(10);

type ByHost = [(&'static str, String); 1];
type ByHostAndClass = [(&'static str, String); 2];

static TALLY: LazyLock<Mutex<Tally>> = LazyLock::new(Mutex::default);

pub fn tally() -> MutexGuard<'static, Tally> {
    TALLY.lock().unwrap_or_else(PoisonError::into_inner)
}

/// One request that has ended.
#[derive(Debug, PartialEq)]
pub struct Ended<'a> {
    pub host: &'a str,
    pub status: u16,
    /// The time until its response began.
    pub latency: Option<Duration>,
    pub received: u64,
    pub sent: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Period {
    pub requests: u32,
    /// Those that got a 5xx.
    pub errors: u32,
}

pub struct Tally {
    began: Instant,
    hosts: HashMap<String, Series>,
    requests: Family<ByHostAndClass, Counter>,
    latency: Family<ByHost, Histogram, fn() -> Histogram>,
    received: Family<ByHost, Counter>,
    sent: Family<ByHost, Counter>,
}

/// One hostname's part of each family, kept at hand so that a request costs one lookup.
struct Series {
    requests: [Counter; CLASSES.len()],
    latency: Histogram,
    received: Counter,
    sent: Counter,
    /// The newest comes last.
    recent: VecDeque<Period>,
    /// The number of the newest period.
    newest: u64,
}

impl Default for Tally {
    fn default() -> Self {
        Self {
            began: Instant::now(),
            hosts: HashMap::new(),
            requests: Family::default(),
            latency: Family::new_with_constructor(|| Histogram::new(LATENCY_BUCKETS)),
            received: Family::default(),
            sent: Family::default(),
        }
    }
}

impl Tally {
    pub fn add(&mut self, request: &Ended, cap: usize) {
        let now = self.period_number();
        if let Some(series) = self.hosts.get_mut(request.host) {
            return series.add(request, now);
        }
        let has_room = request.host == UNKNOWN_HOST || self.count_hostnames() < cap;
        let label = if has_room { request.host } else { PAST_THE_CAP };
        if let Some(series) = self.hosts.get_mut(label) {
            return series.add(request, now);
        }
        let mut series = self.new_series(label);
        series.add(request, now);
        self.hosts.insert(label.into(), series);
    }

    fn count_hostnames(&self) -> usize {
        let others = [UNKNOWN_HOST, PAST_THE_CAP].into_iter();
        self.hosts.len()
            - others
                .filter(|label| self.hosts.contains_key(*label))
                .count()
    }

    fn new_series(&self, host: &str) -> Series {
        let by_class = |class| self.requests.get_or_create_owned(&with_class(host, class));
        Series {
            requests: CLASSES.map(by_class),
            latency: self.latency.get_or_create_owned(&by_host(host)),
            received: self.received.get_or_create_owned(&by_host(host)),
            sent: self.sent.get_or_create_owned(&by_host(host)),
            recent: VecDeque::from([Period::default(); PERIODS]),
            newest: self.period_number(),
        }
    }

    /// Gives up the series of hostnames that are no longer served, and so their room.
    pub fn retain(&mut self, is_served: impl Fn(&str) -> bool) {
        let is_gone = |host: &String, _: &mut Series| !host.starts_with('(') && !is_served(host);
        for (host, _) in self.hosts.extract_if(is_gone) {
            for class in CLASSES {
                self.requests.remove(&with_class(&host, class));
            }
            self.latency.remove(&by_host(&host));
            self.received.remove(&by_host(&host));
            self.sent.remove(&by_host(&host));
        }
    }

    /// Each label's last periods, the oldest first.
    pub fn recent(&mut self) -> BTreeMap<String, Vec<Period>> {
        let now = self.period_number();
        let mut recent = BTreeMap::new();
        for (host, series) in &mut self.hosts {
            series.advance_to(now);
            recent.insert(host.clone(), series.recent.iter().copied().collect());
        }
        recent
    }

    fn period_number(&self) -> u64 {
        self.began.elapsed().as_secs() / PERIOD.as_secs()
    }

    pub fn register(&self, registry: &mut Registry) {
        let registry = registry.sub_registry_with_prefix("hostname");
        let help = "Requests that have ended, by the class of their status";
        registry.register("requests", help, self.requests.clone());
        let help = "Time until the response began";
        registry.register_with_unit("latency", help, Unit::Seconds, self.latency.clone());
        let help = "Bodies of requests";
        registry.register_with_unit("received", help, Unit::Bytes, self.received.clone());
        let help = "Bodies of responses";
        registry.register_with_unit("sent", help, Unit::Bytes, self.sent.clone());
    }
}

impl Series {
    fn add(&mut self, request: &Ended, now: u64) {
        let class = usize::from(request.status / 100).min(CLASSES.len() - 1);
        self.requests[class].inc();
        if let Some(latency) = request.latency {
            self.latency.observe(latency.as_secs_f64());
        }
        self.received.inc_by(request.received);
        self.sent.inc_by(request.sent);

        self.advance_to(now);
        let period = &mut self.recent[PERIODS - 1];
        period.requests += 1;
        period.errors += u32::from(request.status >= 500);
    }

    fn advance_to(&mut self, now: u64) {
        for _ in (self.newest..now).take(PERIODS) {
            self.recent.pop_front();
            self.recent.push_back(Period::default());
        }
        self.newest = now;
    }
}

fn by_host(host: &str) -> ByHost {
    [("hostname", host.into())]
}

fn with_class(host: &str, class: &str) -> ByHostAndClass {
    [("hostname", host.into()), ("class", class.into())]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn visit(tally: &mut Tally, host: &str, status: u16) {
        let request = Ended {
            host,
            status,
            latency: None,
            received: 0,
            sent: 0,
        };
        tally.add(&request, 2);
    }

    #[test]
    fn the_cap_holds_and_a_hostname_that_goes_makes_room() {
        let mut tally = Tally::default();
        let labels = |tally: &mut Tally| Vec::from_iter(tally.recent().into_keys());
        for host in [UNKNOWN_HOST, "a", "b", "c", "d"] {
            visit(&mut tally, host, 200);
        }
        assert_eq!(labels(&mut tally), [PAST_THE_CAP, UNKNOWN_HOST, "a", "b"]);

        tally.retain(|host| host != "a");
        visit(&mut tally, "d", 200);
        assert_eq!(labels(&mut tally), [PAST_THE_CAP, UNKNOWN_HOST, "b", "d"]);
    }

    #[test]
    fn periods_move_on_with_no_request() {
        let mut tally = Tally::default();
        visit(&mut tally, "a", 200);
        visit(&mut tally, "a", 503);
        tally.began -= PERIOD * 2;
        let counted = Period {
            requests: 2,
            errors: 1,
        };
        let quiet = Period::default();
        assert_eq!(tally.recent()["a"][PERIODS - 3..], [counted, quiet, quiet]);
    }
}
