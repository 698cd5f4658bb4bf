//! The rescue path: offers for the API server and for one node's SSH.

use super::offer::{Content, Offer, Strength};
use super::reader::Reader;
use super::section::{Group, StreamPort};
use crate::api::names;
use crate::model::chain::Chain;
use crate::model::fault::ServingFault;
use crate::model::hostname::Host;
use crate::model::upstream::Upstream;
use crate::model::{Fault, Key, Kind, RESCUE_PORT, Source};
use crate::translate::annotations::DnsChoice;
use crate::translate::snapshot::{Metadata, Snapshot};
use std::rc::Rc;

const LOOPBACK: &str = "127.0.0.1";
const USUAL_API_PORT: u16 = 6443;

/// One of the rescue path's two streams.
struct Stream<'a> {
    scheme: &'static str,
    hostname: &'a Host,
    backend: Result<String, Fault>,
    port: u16,
}

pub(super) fn read(reader: &mut Reader) {
    let snapshot = reader.snapshot;
    let key = reader.settings.own(names::RESCUE);
    let source = key.of(Kind::CloudflareTunnel);
    let (Some(rescue), Some(tunnel)) = (&reader.settings.rescue, snapshot.tunnels.get(&key)) else {
        return;
    };
    if !reader.inputs().may_manage(&source) {
        return;
    }
    reader.needs.envoy_tunnels.insert(key);
    let dns = reader.dns_choice(&source, &tunnel.metadata);

    if let Some(hostname) = &rescue.api_hostname {
        let usual = (LOOPBACK.to_owned(), USUAL_API_PORT);
        let (host, port) = snapshot.api_server.clone().unwrap_or(usual);
        let stream = Stream {
            scheme: "tcp",
            hostname,
            backend: Ok(host),
            port,
        };
        offer(reader, &source, &dns, stream);
    }
    if let Some(hostname) = &rescue.ssh_hostname {
        let node = rescue.ssh_node.clone();
        let node = node.or_else(|| default_ssh_node(snapshot));
        let stream = Stream {
            scheme: "ssh",
            hostname,
            backend: ssh_address(snapshot, node.as_deref()),
            port: rescue.ssh_port,
        };
        reader.needs.ssh_node = node;
        offer(reader, &source, &dns, stream);
    }
}

fn offer(reader: &mut Reader, tunnel: &Source, dns: &DnsChoice, stream: Stream) {
    let upstream = match upstream(reader, stream.backend, stream.port) {
        Ok(upstream) => Some(upstream),
        Err(fault) => {
            reader.fault(tunnel, fault);
            None
        }
    };
    let port = StreamPort {
        name: format!("{RESCUE_PORT}{}", stream.scheme),
        scheme: stream.scheme,
        source: tunnel.clone(),
        server_names: vec![Host::any()],
    };
    let section = reader.stream_section(&tunnel.key, &Group::Rescue(stream.scheme), port);

    let mut by = reader.offerer(tunnel, Vec::new());
    // These lead into the node, so they are never open.
    by.login.is_required = true;

    let content = Content::Stream(Chain::to_one_backend(upstream));
    let host = stream.hostname.clone();
    let mut offer = Offer::new(host, &Rc::new(section), &Rc::new(by), dns, content);
    offer.strength = Strength::Overriding;
    reader.offer(offer);
}

fn upstream(
    reader: &mut Reader,
    host: Result<String, Fault>,
    port: u16,
) -> Result<Upstream, Fault> {
    let namespace = &reader.settings.namespace;
    let mut upstream = reader.backends.external(namespace, &host?, port)?;
    upstream.transport.raw = true;
    Ok(upstream)
}

/// The node on record, for as long as it exists. At first it is the oldest edge pod's, on which
/// all pods agree.
fn default_ssh_node(snapshot: &Snapshot) -> Option<String> {
    let mut installs = snapshot.installs.values();
    let recorded = installs.find_map(|install| install.status.as_ref()?.ssh_node.clone());
    if let Some(node) = recorded
        && (snapshot.nodes.is_empty() || snapshot.nodes.contains_key(&Key::new("", &node)))
    {
        return Some(node);
    }
    let oldest = snapshot
        .chart_pods()
        .min_by_key(|pod| pod.metadata.created())?;
    Some(oldest.spec.node_name.clone())
}

/// Where this pod finds that node's sshd. `node` is `None` if edgepod does not run in a pod.
fn ssh_address(snapshot: &Snapshot, node: Option<&str>) -> Result<String, Fault> {
    let Some(name) = node else {
        return Ok(LOOPBACK.into());
    };
    let node = snapshot.nodes.get(&Key::new("", name));
    let addresses = node.map(|node| node.ips()).unwrap_or_default();
    if snapshot.node_ip.is_some_and(|ip| addresses.contains(&ip)) {
        return Ok(LOOPBACK.into());
    }
    match addresses.first() {
        Some(address) => Ok(address.to_string()),
        None => Err(ServingFault::NoSshNode { node: name.into() }.into()),
    }
}
