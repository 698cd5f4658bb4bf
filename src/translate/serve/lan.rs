//! The listeners on the node's own addresses.

use super::entrances::Entrances;
use crate::api::names;
use crate::model::chain::{Chain, ServerTls};
use crate::model::hostname::Host;
use crate::model::{Kind, Listener, Model, Origin};
use crate::translate::guard::HostTable;
use crate::translate::read::section::Entrance;
use std::collections::BTreeSet;

/// The name of the listener for HTTPS.
pub const HTTPS: &str = "lan:https";

pub(super) fn serve(table: &HostTable, entrances: &Entrances, model: &mut Model) {
    let settings = table.inputs().settings;
    let Some(lan) = &settings.lan else {
        return;
    };
    let install = settings.own(names::INSTALL).of(Kind::EdgePod);
    let on_port = |port| Listener::new(install.clone(), Origin::Pod(port));

    let http = entrances.fill(&Entrance::LanHttp, on_port(lan.http_port));
    model.listeners.insert("lan:http".into(), http);

    let mut https = entrances.fill(&Entrance::LanHttps, on_port(lan.https_port));
    if let Some(default) = &table.findings.needs.default_certificate {
        serve_by_default(&mut https.chains, default);
    }
    model.listeners.insert(HTTPS.into(), https);

    for (&port, source) in &table.findings.needs.udp_ports {
        let closed = Listener {
            chains: vec![Chain::closed(Host::any())],
            ..Listener::new(source.clone(), Origin::PodUdp(port))
        };
        let udp = entrances.fill(&Entrance::LanUdp(port), closed);
        model.listeners.insert(format!("lan:udp:{port}"), udp);
    }
}

/// With no certificate the listener would speak plain HTTP. Only the whole cluster can tell.
pub fn close_https_without_certificates(model: &mut Model) {
    let listeners = &mut model.listeners;
    listeners.retain(|name, listener| name != HTTPS || !listener.chains.is_empty());
}

/// Gives the default certificate one chain for all server names, since each chain costs Envoy a copy
/// of all its filters. A hostname keeps a chain of its own only where a wider one would take it.
fn serve_by_default(chains: &mut Vec<Chain>, default: &ServerTls) {
    let is_default = |chain: &Chain| chain.tls.as_ref() == Some(default);
    let others = chains.iter().filter(|chain| !is_default(chain));
    let taken: BTreeSet<Host> = others.map(|chain| chain.server_name.clone()).collect();
    chains.retain(|chain| {
        let mut wider = chain.server_name.wider();
        !is_default(chain) || wider.any(|name| taken.contains(&name))
    });
    if !taken.contains(&Host::any()) {
        chains.push(Chain::https(Host::any(), default.clone()));
    }
}
