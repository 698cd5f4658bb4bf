//! What proxies and the canary have reported, and for how long it is believed.

use super::Hearsay;
use crate::handoff::wire::Report;
use crate::model::child::Child;
use crate::model::edge_news::{EdgeNews, NoUdp};
use crate::model::{Key, Kind, Model, Source, Verdicts, upstream::ServicePort};
use std::collections::BTreeMap;
use std::time::Duration;
use tokio::time::Instant;

/// A client reports about every second, so one that has been silent for this long is gone or cut
/// off.
const SILENCE: Duration = Duration::from_secs(8);
/// A report speaks for the present for this long.
const FRESH: Duration = Duration::from_secs(4);
/// Proxies get this long to connect once the uplink is back.
const RECONNECTION: Duration = Duration::from_secs(15);
/// A silent proxy is remembered for this long, for the id of its connector.
const MEMORY: Duration = Duration::from_secs(300);
const MAX_PODS_PER_TUNNEL: usize = 100;
const CHILDREN_OF_A_PROXY: usize = 2;
const MAX_TEXT_BYTES: usize = 500;

#[derive(Default)]
pub struct Reports {
    tunnels: BTreeMap<Key, Proxies>,
    healthy_network: Option<Streak>,
}

/// The proxies of one tunnel.
#[derive(Default)]
struct Proxies {
    by_pod: BTreeMap<String, Heard>,
    /// When any of them was last heard serving.
    last_served: Option<Instant>,
    /// When any of them was last heard to lack nothing but an uplink, which the edge pod lacked too.
    last_excused: Option<Instant>,
}

/// One proxy's latest report.
struct Heard {
    report: Report,
    /// The backends that this pod reaches and the proxy does not.
    blocked: Vec<ServicePort>,
    at: Instant,
}

/// An unbroken run of reports, from the canary or from proxies that serve.
struct Streak {
    first: Instant,
    last: Instant,
}

impl Heard {
    fn is_serving(&self) -> bool {
        self.report.connected && self.blocked.is_empty()
    }
}

impl Proxies {
    fn why_no_udp(&self) -> Option<NoUdp> {
        self.by_pod
            .values()
            .filter(|heard| heard.report.connected && heard.at.elapsed() < SILENCE)
            .find_map(|heard| heard.report.edge_news.as_ref()?.no_udp)
    }
}

impl Streak {
    fn is_unbroken(&self) -> bool {
        self.last.elapsed() < FRESH
    }
}

impl Reports {
    pub fn record(&mut self, tunnel: &Key, report: Report, blocked: Vec<ServicePort>) {
        let heard = Heard {
            report,
            blocked,
            at: Instant::now(),
        };
        if heard.is_serving() {
            self.record_healthy_network();
        }

        let proxies = self.tunnels.entry(tunnel.clone()).or_default();
        if heard.is_serving() {
            proxies.last_served = Some(heard.at);
        } else if heard.report.uplink_is_down && heard.blocked.is_empty() {
            proxies.last_excused = Some(heard.at);
        }
        let pods = &mut proxies.by_pod;
        pods.retain(|_, earlier| earlier.at.elapsed() < MEMORY);
        if pods.len() < MAX_PODS_PER_TUNNEL || pods.contains_key(&heard.report.pod) {
            pods.insert(heard.report.pod.clone(), heard);
        }
    }

    pub fn record_healthy_network(&mut self) {
        let now = Instant::now();
        let first = match &self.healthy_network {
            Some(streak) if streak.is_unbroken() => streak.first,
            _ => now,
        };
        self.healthy_network = Some(Streak { first, last: now });
    }

    pub fn retain_tunnels(&mut self, keep: impl Fn(&Key) -> bool) {
        self.tunnels.retain(|tunnel, _| keep(tunnel));
    }

    pub fn network_healthy_for(&self) -> Option<Duration> {
        match &self.healthy_network {
            Some(streak) if streak.is_unbroken() => Some(streak.last - streak.first),
            _ => None,
        }
    }

    pub fn hearsay(&self, tunnel: &Key) -> Hearsay {
        let mut hearsay = Hearsay {
            lost: true,
            ..Hearsay::default()
        };
        let Some(proxies) = self.tunnels.get(tunnel) else {
            return hearsay;
        };
        hearsay.lost = proxies
            .last_served
            .is_none_or(|last| last.elapsed() > SILENCE);
        hearsay.awaits_uplink = proxies
            .last_excused
            .is_some_and(|last| last.elapsed() < RECONNECTION);
        for heard in proxies.by_pod.values() {
            if let Some(id) = &heard.report.connector_id {
                hearsay.was_connected = true;
                hearsay.connector_ids.push(id.clone());
            }
            if heard.at.elapsed() >= FRESH {
                continue;
            }
            if heard.is_serving() {
                hearsay.serving += 1;
            }
            if heard.report.reaches_controller {
                hearsay.reaches_controller = true;
            }
            if hearsay.blocked.is_empty() {
                hearsay.blocked.clone_from(&heard.blocked);
            }
        }
        hearsay
    }

    /// For each tunnel, what the proxy that spoke last has heard from the edge. UDP is off if it is off
    /// for any that serves.
    pub fn edge_news(&self) -> BTreeMap<String, EdgeNews> {
        let mut news = BTreeMap::new();
        for (tunnel, proxies) in &self.tunnels {
            let informed = proxies.by_pod.values().filter_map(|heard| {
                let news = heard.report.edge_news.as_ref()?;
                Some((news.rules.is_some(), heard.at, news))
            });
            if let Some((.., latest)) =
                informed.max_by_key(|(knows_rules, at, _)| (*knows_rules, *at))
            {
                let no_udp = proxies.why_no_udp();
                news.insert(
                    tunnel.to_string(),
                    EdgeNews {
                        no_udp,
                        ..latest.clone()
                    },
                );
            }
        }
        news
    }

    /// The children of the proxies that still report. A proxy may run in a tenant's namespace, so it
    /// speaks only of its own tunnel, and briefly.
    pub fn children(&self) -> Vec<Child> {
        let mut children = Vec::new();
        for (tunnel, proxies) in &self.tunnels {
            let heard = proxies.by_pod.values();
            for heard in heard.filter(|heard| heard.at.elapsed() < SILENCE) {
                for child in heard.report.children.iter().take(CHILDREN_OF_A_PROXY) {
                    children.push(Child {
                        pod: brief(&format!("{}/{}", tunnel.namespace, child.pod)),
                        program: brief(&child.program),
                        tunnel: child.tunnel.as_ref().map(|_| tunnel.to_string()),
                        since: brief(&child.since),
                        last_error: child.last_error.as_deref().map(brief),
                        ..*child
                    });
                }
            }
        }
        children
    }

    /// What the Envoys of all the proxies that still report have refused.
    pub fn verdicts(&self) -> Verdicts {
        let mut verdicts = Verdicts::default();
        for proxies in self.tunnels.values() {
            for heard in proxies.by_pod.values() {
                if heard.at.elapsed() < SILENCE {
                    verdicts
                        .rejected
                        .extend(heard.report.rejected.iter().cloned());
                    verdicts.held.extend(heard.report.held.iter().cloned());
                }
            }
        }
        verdicts
    }
}

fn brief(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_TEXT_BYTES)].into()
}

/// A proxy runs in a tenant's namespace, so it is believed only about the objects in its own
/// tunnel's model, and about backends in those objects' namespaces.
pub fn drop_foreign_verdicts(report: &mut Report, model: &Model) {
    report
        .rejected
        .retain(|(source, _)| has_listener_or_route(model, source));
    report.held.retain(|backend| {
        let namespace = &backend.service.namespace;
        report
            .rejected
            .iter()
            .any(|(source, _)| source.key.namespace == *namespace)
    });
}

/// The listener that every tunnel has does not count.
fn has_listener_or_route(model: &Model, source: &Source) -> bool {
    model.listeners.values().any(|listener| {
        let is_its_listener = listener.source == *source && source.kind != Kind::CloudflareTunnel;
        is_its_listener
            || listener
                .routes
                .iter()
                .any(|route| route.rule.source == *source)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use tokio::time::advance;

    #[tokio::test(start_paused = true)]
    async fn a_silent_proxy_stops_serving_and_is_then_lost_but_its_connector_is_remembered() {
        let tunnel = Key::new("a", "b");
        for (silent_seconds, serving, lost) in [(3, 1, false), (4, 0, false), (9, 0, true)] {
            let mut reports = Reports::default();
            let report = Report {
                connected: true,
                connector_id: Some("id".into()),
                ..Report::default()
            };
            reports.record(&tunnel, report, Vec::new());
            advance(Duration::from_secs(silent_seconds)).await;

            let hearsay = reports.hearsay(&tunnel);
            assert_eq!(hearsay.serving, serving, "after {silent_seconds} s");
            assert_eq!(hearsay.lost, lost, "after {silent_seconds} s");
            assert_eq!(hearsay.connector_ids, ["id"]);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_gap_in_the_reports_starts_the_networks_health_anew() {
        let mut reports = Reports::default();
        for (gap, healthy_for) in [(0, 0), (3, 3), (3, 6), (4, 0), (1, 1)] {
            advance(Duration::from_secs(gap)).await;
            reports.record_healthy_network();
            assert_eq!(
                reports.network_healthy_for(),
                Some(Duration::from_secs(healthy_for))
            );
        }
        advance(FRESH).await;
        assert_eq!(reports.network_healthy_for(), None);
    }
}
