//! The reads that `edgepod doctor` makes.

use super::compare::{items, text};
use super::endpoints::{self, AccessCalls, AccessKind, BalancerCalls, Collection, TunnelCalls};
use super::{Client, Error};
use serde_json::Value;

const CERTIFICATE_PAGE_SIZE: usize = 50;

/// What a feature in use needs of the token. Only a write could show that it may also edit.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Need<'a> {
    Tunnels { account: &'a str },
    Records { zone: &'a str },
    Routes { account: &'a str, tunnel: &'a str },
    Balancers { account: &'a str, zone: &'a str },
    Access { account: &'a str },
}

/// Fails if the token may not read what the feature needs.
pub async fn permission(client: &Client, need: &Need<'_>) -> Result<(), Error> {
    let reads = match *need {
        Need::Tunnels { account } => vec![endpoints::find_tunnels(account, "edgepod")],
        Need::Records { zone } => vec![endpoints::records_named(zone, "edgepod.invalid")],
        Need::Routes {
            account,
            tunnel: id,
        } => vec![TunnelCalls { account, id }.routes()],
        Need::Balancers { account, zone } => {
            let calls = BalancerCalls { account, zone };
            vec![
                calls.list(Collection::Pools),
                calls.list(Collection::Balancers),
            ]
        }
        Need::Access { account } => {
            let calls = AccessCalls { account };
            vec![calls.list(AccessKind::Application), calls.organization()]
        }
    };
    for read in reads {
        client.perform(read).await?;
    }
    Ok(())
}

/// Describes each connector that is connected, by its id and where it connects from.
pub async fn connectors(client: &Client, account: &str, id: &str) -> Result<Vec<String>, Error> {
    let calls = TunnelCalls { account, id };
    let listed: Option<Vec<Value>> = client.call(calls.connectors()).await?;
    Ok(listed.iter().flatten().filter_map(describe).collect())
}

/// Returns `None` for a connector that has no live connection.
fn describe(connector: &Value) -> Option<String> {
    let id = text(&connector["id"]);
    let live = items(&connector["conns"]).first()?;
    match live["origin_ip"].as_str() {
        Some(address) => Some(format!("{id} from {address}")),
        None => Some(id.into()),
    }
}

/// The names on the zone's active certificates.
pub async fn certified_names(client: &Client, zone: &str) -> Result<Vec<String>, Error> {
    let call = endpoints::list_certificates(zone);
    let packs: Vec<Value> = client.list(call, CERTIFICATE_PAGE_SIZE).await?;
    let names = packs
        .iter()
        .filter(|pack| pack["status"] == "active")
        .flat_map(|pack| items(&pack["hosts"]))
        .map(|host| text(host).into());
    Ok(names.collect())
}
