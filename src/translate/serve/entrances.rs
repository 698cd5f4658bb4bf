//! Sorts the table's ways by entrance, and fills a listener with those of one.

use super::routes::{open_chain, routes};
use crate::model::Listener;
use crate::model::chain::Chain;
use crate::translate::guard::HostTable;
use crate::translate::guard::protection::Protection;
use crate::translate::guard::way::Way;
use crate::translate::read::section::Entrance;
use std::collections::BTreeMap;

pub struct Entrances<'a> {
    table: &'a HostTable<'a>,
    ways: BTreeMap<&'a Entrance, Vec<&'a Way>>,
}

impl<'a> Entrances<'a> {
    pub fn new(table: &'a HostTable<'a>) -> Self {
        let mut ways: BTreeMap<&Entrance, Vec<&Way>> = BTreeMap::new();
        for way in &table.ways {
            ways.entry(&way.section.entrance).or_default().push(way);
        }
        Self { table, ways }
    }

    pub fn ways(&self, entrance: &Entrance) -> &[&'a Way] {
        self.ways.get(entrance).map_or(&[], Vec::as_slice)
    }

    /// Gives the listener all that is served at the entrance.
    pub fn fill(&self, entrance: &Entrance, mut listener: Listener) -> Listener {
        let reserved = self.table.reserved.get(entrance);
        listener.reserved = reserved.cloned().unwrap_or_default();
        for way in self.ways(entrance) {
            if !way.is_stream() {
                add_virtual_host(&mut listener, way);
            } else if way.section.stream_port.is_none() {
                open(&mut listener.chains, way);
            } else if !way.host.is_any() {
                // The stream has a port of its own, and no wildcard here may answer in its place.
                listener.reserved.insert(way.host.clone());
            }
        }
        listener
    }
}

fn add_virtual_host(listener: &mut Listener, way: &Way) {
    let host = &way.host;
    let before = listener.routes.len();
    listener.routes.extend(routes(way));
    if listener.routes.len() == before {
        listener.reserved.insert(host.clone());
    }
    if let Protection::Login(guard) = &way.protection {
        listener.logins.insert(host.clone(), guard.clone());
    }
    if way.section.entrance == Entrance::LanHttps
        && let Some(tls) = way.certificate()
    {
        let mut tls = tls.clone();
        if let Some(check) = &way.client_check {
            tls.clients = Some(check.clone());
        }
        listener.chains.push(Chain::https(host.clone(), tls));
    }
}

/// Puts a stream's chain in place of the closed one that stands for its server name.
pub fn open(chains: &mut [Chain], way: &Way) {
    let Some(chain) = open_chain(way) else {
        return;
    };
    let mut chains = chains.iter_mut();
    if let Some(closed) = chains.find(|closed| closed.server_name == chain.server_name) {
        closed.clone_from(chain);
    }
}
