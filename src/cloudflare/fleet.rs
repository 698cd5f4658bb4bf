//! Every site's tunnels, as Cloudflare sees them. It only reads, and needs no cluster.

use super::account::Reach;
use super::compare::text;
use super::endpoints::{self, TunnelCalls};
use super::mark::RecordMark;
use super::{Client, Error};
use crate::model::dns::tunnel_target;
use crate::translate::naming::default_tunnel_name;
use futures::stream::{self, StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;

const PAGE_SIZE: usize = 1000;
const CALLS_AT_ONCE: usize = 8;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Fleet {
    pub tunnels: Vec<SiteTunnel>,
    /// The zones whose records the token may not read, so that hostnames may be missing.
    pub unread_zones: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SiteTunnel {
    #[serde(rename = "site")]
    pub site_name: String,
    pub name: String,
    pub id: String,
    /// Cloudflare's word: `healthy`, `degraded`, `down`, or `inactive` if it has never run.
    pub status: String,
    pub down_since: Option<String>,
    pub connectors: Vec<Connector>,
    pub hostnames: Vec<String>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Connector {
    pub id: String,
    /// That of cloudflared.
    pub version: String,
    #[serde(skip_serializing)]
    conns: Vec<Value>,
}

/// The records that lead to one tunnel.
#[derive(Default)]
struct Pointers {
    hostnames: Vec<String>,
    /// The owner in the mark of one of them.
    owner: Option<String>,
}

/// It takes one call for each page of records and of tunnels, and one for each tunnel that is up.
pub async fn read(client: &Client, reach: &Reach, accounts: &[String]) -> Result<Fleet, Error> {
    let mut fleet = Fleet::default();
    let mut by_target: BTreeMap<String, Pointers> = BTreeMap::new();
    for zone in reach
        .zones
        .iter()
        .filter(|zone| accounts.contains(&zone.account))
    {
        let call = endpoints::list_aliases(&zone.id);
        match client.list::<Value>(call, PAGE_SIZE).await {
            Ok(records) => add_records(&records, &mut by_target),
            Err(error) if error.is_forbidden() => fleet.unread_zones.push(zone.name.clone()),
            Err(error) => return Err(error),
        }
    }

    for account in accounts {
        let listed: Vec<Value> = client
            .list(endpoints::list_tunnels(account), PAGE_SIZE)
            .await?;
        let ours = listed.iter().filter_map(|tunnel| {
            let pointers = by_target.remove(&tunnel_target(text(&tunnel["id"])));
            describe(tunnel, pointers.unwrap_or_default())
        });
        let described: Vec<SiteTunnel> = stream::iter(ours)
            .map(|tunnel| with_connectors(client, account, tunnel))
            .buffered(CALLS_AT_ONCE)
            .try_collect()
            .await?;
        fleet.tunnels.extend(described);
    }
    fleet
        .tunnels
        .sort_by(|left, right| (&left.site_name, &left.name).cmp(&(&right.site_name, &right.name)));
    Ok(fleet)
}

fn add_records(records: &[Value], by_target: &mut BTreeMap<String, Pointers>) {
    for record in records {
        let pointers = by_target
            .entry(text(&record["content"]).into())
            .or_default();
        pointers.hostnames.push(text(&record["name"]).into());
        if let Some(mark) = RecordMark::parse(text(&record["comment"])) {
            pointers.owner = Some(mark.owner);
        }
    }
}

/// Returns `None` for a tunnel that neither its name nor a record ties to edgepod.
fn describe(tunnel: &Value, mut pointers: Pointers) -> Option<SiteTunnel> {
    let name = text(&tunnel["name"]);
    let status = text(&tunnel["status"]);
    let down_since = tunnel["conns_inactive_at"]
        .as_str()
        .filter(|_| status == "down");
    pointers.hostnames.sort();
    Some(SiteTunnel {
        site_name: site_in_name(name).map(String::from).or(pointers.owner)?,
        name: name.into(),
        id: text(&tunnel["id"]).into(),
        status: status.into(),
        down_since: down_since.map(String::from),
        connectors: Vec::new(),
        hostnames: pointers.hostnames,
    })
}

/// A site's own tunnels are named `edgepod-SITE`, and perhaps more after a dot.
fn site_in_name(tunnel: &str) -> Option<&str> {
    let rest = tunnel.strip_prefix(&default_tunnel_name(""))?;
    rest.split('.').next()
}

async fn with_connectors(
    client: &Client,
    account: &str,
    mut tunnel: SiteTunnel,
) -> Result<SiteTunnel, Error> {
    if !matches!(tunnel.status.as_str(), "down" | "inactive") {
        let id = &tunnel.id;
        let listed: Option<Vec<Connector>> = client
            .call(TunnelCalls { account, id }.connectors())
            .await?;
        tunnel.connectors = listed.unwrap_or_default();
        tunnel
            .connectors
            .retain(|connector| !connector.conns.is_empty());
    }
    Ok(tunnel)
}
