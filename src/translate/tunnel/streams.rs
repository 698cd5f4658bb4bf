//! The listeners and the rules through which `cloudflared access` reaches a tunnel's streams.

use super::ports::Assigned;
use crate::model::{Fault, Key, Listener, Origin, hostname::Host};
use crate::translate::{Pass, sites::Served};
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// Ports and the size of a tunnel's rules are shared, so no namespace may use them up.
const MAX_PORTS: usize = 64;
const MAX_HOSTS: usize = 1000;

pub fn limit(pass: &mut Pass, served: &mut BTreeMap<Key, Served>) {
    let mut used: BTreeMap<_, (usize, usize)> = BTreeMap::new();
    for served in served.values_mut() {
        served.streams.retain(|(stream, hosts)| {
            let (ports, names) = used.entry(stream.source.key.namespace.clone()).or_default();
            let fits = *ports < MAX_PORTS && *names + hosts.len() <= MAX_HOSTS;
            if fits {
                (*ports, *names) = (*ports + 1, *names + hosts.len());
            } else {
                let message = format!("{} is not published: a namespace may have {MAX_PORTS} TCP and TLS ports, with {MAX_HOSTS} hostnames; use fewer, or a wildcard", stream.name);
                pass.fault(&stream.source, Fault::new("TooManyStreams", message));
            }
            fits
        });
    }
}

/// Adds the listeners to the model. Returns each host with its `service`, narrowest first.
pub fn translate(
    pass: &mut Pass,
    tunnel: &Key,
    served: &mut Served,
    ports: &Assigned,
    http: &Origin,
) -> Vec<(Host, String)> {
    let mut rules = BTreeMap::new();
    for (stream, hosts) in std::mem::take(&mut served.streams) {
        let port = ports.get(&stream.name).copied();
        // Where Envoy could not listen, a rule would hand clients to whoever holds the port.
        let complaint = pass.snapshot.verdicts.rejected.get(&stream.source);
        let is_ours = |port: &u16| !complaint.is_some_and(|complaint| complaint.contains(&format!("127.0.0.1:{port}")));
        let service = port
            .filter(is_ours)
            .map_or_else(|| "http_status:503".into(), |port| format!("{}://127.0.0.1:{port}", stream.scheme));
        rules.extend(hosts.into_iter().map(|host| (host, service.clone())));
        let listener =
            port.map(|port| Listener { chains: stream.chains, ..Listener::new(stream.source, Origin::Loopback(port)) });
        pass.out.model.listeners.extend(listener.map(|listener| (format!("{tunnel}#{}", stream.name), listener)));
    }
    // The last rule leads to HTTP, but a stream's wildcard would come before it.
    let is_shadowed = |host: &&Host| !rules.contains_key(*host) && host.wider().any(|wider| rules.contains_key(&wider));
    let shadowed: Vec<_> =
        served.fronts.keys().filter(|host| !rules.is_empty() && is_shadowed(host)).cloned().collect();
    let mut rules: Vec<_> = rules.into_iter().chain(shadowed.into_iter().map(|host| (host, http.service()))).collect();
    rules.sort_by_key(|(host, _)| Reverse(host.specificity()));
    rules
}
