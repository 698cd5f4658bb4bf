//! Which hostnames `status` and `doctor` list, by what the cluster says.
//!
//! A hostname gets a row for one of four causes: it is published on a tunnel, a tunnel has a
//! hand-written rule for it, it is served on the LAN alone, or an object names it and was refused.

use super::hops::{Hops, served_routes};
use super::row::{Hop, Objects, Row};
use super::unserved;
use crate::controller::View;
use crate::model::fault::DiagnosisFault;
use crate::model::{Fault, Key, Kind, Source, hostname::Host};
use crate::translate::Snapshot;
use crate::translate::report::published::Published;
use std::collections::{BTreeMap, BTreeSet};

/// Every row, in the order of the hostnames.
pub fn all(view: &View) -> Vec<Row> {
    let hops = Hops::new(view);
    let mut rows = published_rows(view, &hops);
    rows.extend(hand_written_rows(view, &hops));

    let published = &view.translation.published;
    let mut served: Objects = published.iter().map(|part| &part.source).collect();
    for (object, host) in routes_off_the_tunnels(view, &served) {
        rows.push(lan_row(&hops, host, None, &Objects::from([object])));
        served.insert(object);
    }

    for (object, host) in named_hosts(&view.snapshot) {
        if served.contains(&object) {
            continue;
        }
        // An object with no fault is another controller's, and gets no row.
        let objects = Objects::from([&object]);
        if let Some(fault) = hops.any_fault(&host, &objects) {
            rows.push(Row {
                route: Hop::Broken(fault),
                ..Row::blank(&host, None, &objects)
            });
        }
    }

    rows.sort_by(|left, right| left.hostname.cmp(&right.hostname));
    rows
}

/// The rows that a request for `host` follows, or why there is none.
pub fn for_host(view: &View, host: &Host) -> Result<Vec<Row>, Fault> {
    let rows = narrowest_covering(all(view), host);
    if !rows.is_empty() {
        return Ok(rows);
    }
    for (object, named) in named_hosts(&view.snapshot) {
        if named == *host {
            return Err(DiagnosisFault::NotServed {
                why: unserved::why(&view.snapshot, &object),
                object,
                host: named,
            }
            .into());
        }
    }
    Err(DiagnosisFault::NotPublished { host: host.clone() }.into())
}

/// Keeps the rows of the narrowest hostname that covers `host`. A rule for every host gives no
/// record, so it does not count.
fn narrowest_covering(mut rows: Vec<Row>, host: &Host) -> Vec<Row> {
    rows.retain(|row| row.hostname.covers(host) && !row.hostname.is_any());
    let narrowest = rows.iter().map(|row| row.hostname.specificity()).max();
    rows.retain(|row| Some(row.hostname.specificity()) == narrowest);
    rows
}

/// One row for each hostname of each tunnel.
fn published_rows(view: &View, hops: &Hops) -> Vec<Row> {
    let mut groups: BTreeMap<(&Host, &Key), Vec<&Published>> = BTreeMap::new();
    for part in &view.translation.published {
        let group = groups.entry((&part.host, &part.tunnel)).or_default();
        group.push(part);
    }
    groups
        .into_iter()
        .map(|((host, tunnel), parts)| published_row(hops, host, tunnel, &parts))
        .collect()
}

fn published_row(hops: &Hops, host: &Host, tunnel: &Key, parts: &[&Published]) -> Row {
    // A listener's placeholder is listed only until the hostname has a route.
    let mut listed = parts.to_vec();
    let has_route = parts.iter().any(|part| !part.is_placeholder);
    if has_route {
        listed.retain(|part| !part.is_placeholder);
    }
    let objects: Objects = listed.iter().map(|part| &part.source).collect();

    if has_route && listed.iter().all(|part| part.is_lan_only) {
        return lan_row(hops, host, Some(tunnel), &objects);
    }
    Row {
        dns: hops.dns(host, tunnel, &objects),
        access: hops.access(host, parts, &objects),
        connections: hops.connections(tunnel),
        listener: hops.listener(host, tunnel),
        route: hops.route(host, &objects),
        endpoints: hops.endpoints(host, &objects),
        recorded: hops.recorded(host, tunnel),
        ..Row::blank(host, Some(tunnel), &objects)
    }
}

fn lan_row(hops: &Hops, host: &Host, tunnel: Option<&Key>, objects: &Objects) -> Row {
    Row {
        listener: Hop::Lan,
        route: hops.route(host, objects),
        endpoints: hops.endpoints(host, objects),
        ..Row::blank(host, tunnel, objects)
    }
}

/// One row for each hostname in a CloudflareTunnel's own rules.
fn hand_written_rows(view: &View, hops: &Hops) -> Vec<Row> {
    let mut rows = Vec::new();
    for (key, tunnel) in view.snapshot.tunnels.iter() {
        let Some(config) = &tunnel.spec.config else {
            continue;
        };
        let hosts: BTreeSet<Host> = config
            .ingress
            .iter()
            .filter_map(|rule| Host::parse(rule.hostname.as_deref()).ok())
            .filter(|host| !host.is_any())
            .collect();
        let object = key.of(Kind::CloudflareTunnel);
        let objects = Objects::from([&object]);
        for host in &hosts {
            rows.push(Row {
                dns: hops.dns(host, key, &objects),
                connections: hops.connections(key),
                route: hops.hand_written_rule(key),
                recorded: hops.recorded(host, key),
                ..Row::blank(host, Some(key), &objects)
            });
        }
    }
    rows
}

/// The objects and hostnames of the listeners that no tunnel leads to.
fn routes_off_the_tunnels<'a>(
    view: &'a View,
    published: &Objects,
) -> BTreeSet<(&'a Source, &'a Host)> {
    served_routes(view)
        .filter(|route| !published.contains(&route.rule.source))
        .map(|route| (&route.rule.source, &route.host))
        .collect()
}

/// The hostnames that every Ingress and route names, whichever controller it is for.
pub(super) fn named_hosts(snapshot: &Snapshot) -> Vec<(Source, Host)> {
    let mut named = Vec::new();
    for (key, ingress) in snapshot.ingresses.iter() {
        let Some(spec) = &ingress.spec else {
            continue;
        };
        for rule in spec.rules.iter().flatten() {
            if let Ok(host) = Host::parse(rule.host.as_deref()) {
                named.push((key.of(Kind::Ingress), host));
            }
        }
    }
    for route in snapshot.routes() {
        for name in &route.spec.hostnames {
            if let Ok(host) = Host::parse(Some(name)) {
                named.push((route.source.clone(), host));
            }
        }
    }
    named
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_follows_the_narrowest_hostname_that_covers_it() {
        let host = |text| Host::parse(Some(text)).unwrap();
        let hostnames = ["*", "*.example.com", "*.b.example.com", "a.example.com"];
        let cases: [(&str, &[&str]); 5] = [
            ("a.example.com", &["a.example.com"]),
            ("z.example.com", &["*.example.com"]),
            ("a.b.example.com", &["*.b.example.com"]),
            ("example.net", &[]),
            ("*", &[]),
        ];
        for (asked, expected) in cases {
            let rows = hostnames.map(|name| Row::blank(&host(name), None, &Objects::new()));
            let kept = narrowest_covering(rows.into(), &host(asked));
            let kept: Vec<_> = kept.iter().map(|row| row.hostname.as_str()).collect();
            assert_eq!(kept, expected, "{asked}");
        }
    }
}
