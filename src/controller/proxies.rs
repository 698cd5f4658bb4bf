//! What this pod's hub tells proxies: where to report, and what to serve.

use super::settings::{Role, Settings};
use super::view::View;
use crate::api::edge_pod::Stage;
use crate::handoff::{CONTROL, hub::Briefing, placement};
use crate::model::Key;
use crate::translate::{Snapshot, objects_in};
use std::net::SocketAddr;

pub(super) fn briefing(settings: &Settings, view: &View) -> Briefing {
    let snapshot = &view.snapshot;
    let control = settings.translation.own(CONTROL);
    let Some(identity) = certificate_and_key(snapshot, &control) else {
        return Briefing::default();
    };
    let peers = peers(snapshot, &control, settings.handoff.control_address.port());
    // After a reboot a pod has a new address, which is listed only once the controller manager runs
    // again.
    let own_ips = &settings.handoff.own_ips;
    let is_listed = own_ips.is_empty() || peers.iter().any(|peer| own_ips.contains(&peer.ip()));
    let mut briefing = Briefing {
        identity: Some(identity),
        namespace: control.namespace.to_string(),
        peers,
        is_listed,
        is_controller: settings.role == Role::Controller,
        ..Briefing::default()
    };
    for placement in &view.handoff.tunnels {
        if placement.stage == Stage::Proxy {
            briefing.handed_off.insert(placement.key());
        }
    }
    for (tunnel, plan) in &view.translation.tunnels {
        if view.handoff.stage(tunnel).is_some() {
            let listeners = &plan.proxy.listeners;
            let model = placement::for_proxy(&view.whole, tunnel, listeners, &snapshot.verdicts);
            briefing.add(tunnel.clone(), model);
        }
    }
    briefing
}

fn certificate_and_key(snapshot: &Snapshot, secret: &Key) -> Option<(Vec<u8>, Vec<u8>)> {
    let data = snapshot.secrets.get(secret)?.data.as_ref()?;
    let certificate = data.get("tls.crt")?.0.clone();
    let key = data.get("tls.key")?.0.clone();
    Some((certificate, key))
}

/// The pods behind the control Service.
fn peers(snapshot: &Snapshot, service: &Key, port: u16) -> Vec<SocketAddr> {
    let mut peers = Vec::new();
    for (_, slice) in objects_in(&snapshot.endpoint_slices, &service.namespace) {
        if slice.service.as_deref() != Some(&service.name) {
            continue;
        }
        for endpoint in &slice.endpoints {
            if let Some(address) = endpoint.addresses.first()
                && let Ok(ip) = address.parse()
            {
                peers.push(SocketAddr::new(ip, port));
            }
        }
    }
    peers
}
