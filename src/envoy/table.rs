//! Which hosts go in which of a listener's route tables. Plain HTTP has one table, and TLS has one
//! for each server name. Chains that coalesce have one between them.

use super::dialled::{Dialled, HTTPS_PORT};
use crate::model::chain::Chain;
use crate::model::hostname::Host;
use crate::model::policy::Policy;
use crate::model::route::{Guard, Route};
use crate::model::{Listener, Model, Origin};
use std::collections::BTreeMap;

/// Up to this many chains, each table names all the others. A Gateway can have no more listeners.
const FEW_CHAINS: usize = 64;

/// All that one route table is made from.
pub struct Table<'a> {
    pub frame: Frame<'a>,
    pub hosts: BTreeMap<&'a Host, VirtualHost<'a>>,
    /// Hosts that belong to connections with another server name.
    pub misdirected: Vec<Host>,
}

/// All that a virtual host may know of its table. It says nothing of the other hosts, so that a
/// change to one leaves the rest as they were encoded.
#[derive(Hash)]
pub struct Frame<'a> {
    pub table_name: String,
    pub origin: &'a Origin,
    /// A tunnel has none, since its visitors come by port 80 or by 443.
    pub dialled: Option<Dialled>,
    pub is_secure: bool,
    /// Where the same Gateway, or the LAN path, speaks HTTPS. Only a plain table has it.
    pub https_port: Option<u16>,
}

#[derive(Default, Hash)]
pub struct VirtualHost<'a> {
    pub login: Option<&'a Guard>,
    pub routes: Vec<&'a Route>,
}

impl<'a> Table<'a> {
    fn empty(listener_name: &str, listener: &'a Listener, chain: Option<&Chain>) -> Self {
        let is_secure = chain.is_some();
        let frame = Frame {
            table_name: name(listener_name, chain),
            origin: &listener.origin,
            dialled: listener.port.map(|port| Dialled { port, is_secure }),
            is_secure,
            https_port: None,
        };
        Self {
            frame,
            hosts: BTreeMap::new(),
            misdirected: Vec::new(),
        }
    }

    pub fn routes(&self) -> impl Iterator<Item = &Route> {
        let hosts = self.hosts.values();
        hosts.flat_map(|host| host.routes.iter().copied())
    }

    pub fn policies(&self) -> impl Iterator<Item = &Policy> {
        let routes = self.routes();
        routes.filter_map(|route| route.rule.policy.as_deref())
    }
}

/// The tables of a TLS listener, by server name.
type Tables<'a> = BTreeMap<&'a Host, Table<'a>>;

/// The name by which a listener asks for the table of this chain, or for its only one.
pub fn name(listener_name: &str, chain: Option<&Chain>) -> String {
    match chain {
        Some(chain) if chain.coalesces() => coalesced_name(listener_name),
        Some(chain) => format!("{listener_name} {}", chain.server_name),
        None => listener_name.into(),
    }
}

pub fn coalesced_name(listener_name: &str) -> String {
    format!("{listener_name} coalesced")
}

pub fn split<'a>(listener_name: &str, listener: &'a Listener, model: &Model) -> Vec<Table<'a>> {
    let hosts = virtual_hosts(listener);
    if listener.chains.is_empty() {
        let mut table = Table::empty(listener_name, listener, None);
        table.hosts = hosts;
        table.frame.https_port = https_port(listener, model);
        return vec![table];
    }

    // A stream's chain gets a table for now too, so that its hosts do not fall to a wider chain.
    let mut tables = Tables::new();
    for chain in &listener.chains {
        let table = Table::empty(listener_name, listener, Some(chain));
        tables.insert(&chain.server_name, table);
    }
    for (host, virtual_host) in hosts {
        if let Some(table) = narrowest_covering(&mut tables, host) {
            table.hosts.insert(host, virtual_host);
        }
    }
    for chain in &listener.chains {
        if listener.chains.len() <= FEW_CHAINS {
            misdirect_at_all_others(&mut tables, &chain.server_name);
        } else {
            misdirect_sparingly(&mut tables, &chain.server_name);
        }
    }

    let mut http_tables = Vec::from_iter(coalesce(&mut tables, &listener.chains));
    for chain in &listener.chains {
        if chain.stream.is_none() {
            http_tables.extend(tables.remove(&chain.server_name));
        }
    }
    http_tables
}

/// Takes out the tables of the chains that coalesce, and makes one of them. Browsers reuse a
/// connection for any host that its certificate covers, and Safari does not try again after a 421.
fn coalesce<'a>(tables: &mut Tables<'a>, chains: &[Chain]) -> Option<Table<'a>> {
    let (coalescing, others): (Vec<_>, Vec<_>) = chains.iter().partition(|chain| chain.coalesces());
    let mut parts = coalescing
        .iter()
        .filter_map(|chain| tables.remove(&chain.server_name));
    let mut table = parts.next()?;
    table.hosts.extend(parts.flat_map(|part| part.hosts));
    table.misdirected = others
        .iter()
        .map(|chain| chain.server_name.clone())
        .collect();
    Some(table)
}

/// The port that clients dial for HTTPS at the source of a plain listener. Of several it is 443, or
/// else the lowest.
fn https_port(plain: &Listener, model: &Model) -> Option<u16> {
    let speaks_https = |chain: &Chain| chain.tls.is_some() && chain.stream.is_none();
    let mut ports = Vec::new();
    for listener in model.listeners.values() {
        if let Origin::Pod(bound) = listener.origin
            && listener.source == plain.source
            && listener.chains.iter().any(speaks_https)
        {
            ports.push(listener.port.unwrap_or(bound));
        }
    }
    if ports.contains(&HTTPS_PORT) {
        return Some(HTTPS_PORT);
    }
    ports.into_iter().min()
}

/// A host that is reserved or has a login gets a virtual host even with no route, so that its
/// requests do not fall to a wildcard.
fn virtual_hosts(listener: &Listener) -> BTreeMap<&Host, VirtualHost<'_>> {
    let mut hosts: BTreeMap<&Host, VirtualHost> = BTreeMap::new();
    for host in &listener.reserved {
        hosts.entry(host).or_default();
    }
    for (host, login) in &listener.logins {
        hosts.entry(host).or_default().login = Some(login);
    }
    for route in &listener.routes {
        hosts.entry(&route.host).or_default().routes.push(route);
    }
    hosts
}

fn narrowest_covering<'t, 'a>(
    tables: &'t mut Tables<'a>,
    host: &Host,
) -> Option<&'t mut Table<'a>> {
    let mut candidates = host.and_wider();
    let server_name = candidates.find(|name| tables.contains_key(name))?;
    tables.get_mut(&server_name)
}

fn misdirect_at_all_others(tables: &mut Tables, server_name: &Host) {
    for (other, table) in tables {
        if *other != server_name {
            table.misdirected.push(server_name.clone());
        }
    }
}

/// Naming each chain in every other's table would grow with the square of their number. So only the
/// tables that cover `server_name` name it, and its own sends away whatever it does not have.
fn misdirect_sparingly(tables: &mut Tables, server_name: &Host) {
    for wider in server_name.wider() {
        if let Some(table) = tables.get_mut(&wider) {
            table.misdirected.push(server_name.clone());
        }
    }
    if !server_name.is_any()
        && let Some(table) = tables.get_mut(server_name)
    {
        table.misdirected.push(Host::any());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Key, Kind};

    #[test]
    fn many_chains_take_linear_room_and_a_wildcard_still_yields_to_its_names() {
        let mut listener = Listener::new(Key::new("a", "b").of(Kind::EdgePod), Origin::Pod(443));
        let labels = (0..500).map(|number| number.to_string());
        for label in labels.chain(["*".into()]) {
            let server_name = Host::parse(Some(&format!("{label}.example.com"))).unwrap();
            listener.reserved.insert(server_name.clone());
            listener.chains.push(Chain {
                server_name,
                tls: None,
                stream: None,
            });
        }

        let tables = split("lan", &listener, &Model::default());
        assert_eq!(tables.len(), 501);
        for (table, chain) in tables.iter().zip(&listener.chains) {
            assert!(table.hosts.keys().eq([&&chain.server_name]));
        }
        for table in &tables[..500] {
            assert_eq!(table.misdirected, [Host::any()]);
        }
        assert_eq!(tables[500].misdirected.len(), 501);
    }
}
