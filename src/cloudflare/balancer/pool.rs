//! The monitor and the pool that are one cluster's alone.

use super::Run;
use super::merge::{Pool, fraction, settings_digest};
use crate::api::load_balancer::BalancerMemory;
use crate::cloudflare::compare::{has, text};
use crate::cloudflare::endpoints::{BalancerCalls, Collection};
use crate::cloudflare::mark::{Owner, PoolMark};
use crate::cloudflare::{Action, Error, Journal};
use crate::model::{digest, dns::tunnel_target, hostname::Host};
use crate::translate::plan::balancer::{Member, Origin};
use serde_json::{Value, json};

/// How much of the hostname goes into a pool's name.
const READABLE_LENGTH: usize = 30;
/// A pool with no region is probed from every data centre, which only the largest plan allows.
const DEFAULT_REGION: &str = "WEU";

impl<J: Journal<BalancerMemory>> Run<'_, J> {
    /// The pools or monitors among `listed` that this cluster made for `host`, oldest first.
    pub(super) fn ours<'v>(&self, listed: &'v [Value], host: &Host) -> Vec<&'v Value> {
        let is_ours =
            |object: &&Value| mark(object, host).is_some_and(|mark| self.owner.is(&mark.owner));
        let mut ours: Vec<_> = listed.iter().filter(is_ours).collect();
        ours.sort_by_key(|object| (text(&object["created_on"]), text(&object["id"])));
        ours
    }

    /// Makes or updates this cluster's monitor and pool. `pools` are all of the account's.
    pub(super) async fn keep_pool(
        &mut self,
        calls: BalancerCalls<'_>,
        member: &Member,
        pools: &[Value],
    ) -> Result<Pool, Error> {
        let host = &member.host;
        let monitors: Vec<Value> = self.list(calls, Collection::Monitors).await?;
        let our_monitors = self.ours(&monitors, host);
        let existing = our_monitors.first().copied();
        let wanted = wanted_monitor(self.owner, member);
        let monitor = self
            .keep(calls, Collection::Monitors, host, existing, wanted)
            .await?;

        let existing = self.ours(pools, host).first().copied();
        let mut wanted = wanted_pool(self.owner, member, &monitor["id"]);
        if !member.monitor.regions.is_empty() {
            wanted["check_regions"] = json!(member.monitor.regions);
        } else if existing.is_none() {
            wanted["check_regions"] = json!([DEFAULT_REGION]);
        }
        let pool = self
            .keep(calls, Collection::Pools, host, existing, wanted)
            .await?;

        // A call whose answer was lost can have made a second monitor.
        let duplicates = our_monitors.get(1..).unwrap_or_default();
        self.delete_all(calls, Collection::Monitors, host, duplicates)
            .await?;
        Ok(read(&pool, host))
    }

    /// Makes or updates one object, and returns it as it is afterwards or, in a dry run, would be.
    async fn keep(
        &mut self,
        calls: BalancerCalls<'_>,
        collection: Collection,
        host: &Host,
        existing: Option<&Value>,
        wanted: Value,
    ) -> Result<Value, Error> {
        let action = match existing {
            Some(existing) if has(existing, &wanted) => return Ok(existing.clone()),
            Some(_) => Action::Update,
            None => Action::Create,
        };
        self.note(action, collection, host, "");
        if self.client.is_dry_run() {
            return Ok(as_if_written(existing, wanted));
        }

        self.remember(|memory| {
            memory.account_id = Some(calls.account.into());
            memory.zone_id = Some(calls.zone.into());
        })
        .await?;
        let call = match existing {
            Some(existing) => calls.patch(collection, text(&existing["id"]), wanted),
            None => calls.create(collection, wanted),
        };
        self.client.call(call).await
    }

    pub(super) async fn delete_all(
        &mut self,
        calls: BalancerCalls<'_>,
        collection: Collection,
        host: &Host,
        objects: &[&Value],
    ) -> Result<(), Error> {
        for object in objects {
            self.note(Action::Delete, collection, host, "");
            if !self.client.is_dry_run() {
                let call = calls.delete(collection, text(&object["id"]));
                self.client.delete(call).await?;
            }
        }
        Ok(())
    }
}

pub fn read_all(listed: &[Value], host: &Host) -> Vec<Pool> {
    listed.iter().map(|pool| read(pool, host)).collect()
}

fn read(pool: &Value, host: &Host) -> Pool {
    Pool {
        id: text(&pool["id"]).into(),
        name: text(&pool["name"]).into(),
        created_on: text(&pool["created_on"]).into(),
        enabled: pool["enabled"] != false,
        mark: mark(pool, host),
    }
}

fn mark(object: &Value, host: &Host) -> Option<PoolMark> {
    PoolMark::parse(text(&object["description"]), host)
}

/// Adds the fields that Cloudflare would add. `now` sorts after every date, so a new pool is the
/// youngest.
fn as_if_written(existing: Option<&Value>, mut wanted: Value) -> Value {
    match existing {
        Some(existing) => {
            wanted["id"] = existing["id"].clone();
            wanted["created_on"] = existing["created_on"].clone();
        }
        None => {
            wanted["id"] = json!("new");
            wanted["created_on"] = json!("now");
        }
    }
    wanted
}

fn wanted_monitor(owner: &Owner, member: &Member) -> Value {
    let monitor = &member.monitor;
    let probed_host = member.host.as_str().replacen('*', "edgepod-monitor", 1);
    let expected_codes = monitor.expected_codes.as_deref().unwrap_or("2xx");
    json!({
        "description": owner.pool_description(&member.host, ""),
        "type": "https",
        "method": monitor.method.as_deref().unwrap_or("GET"),
        "path": monitor.path.as_deref().unwrap_or("/"),
        "header": {"Host": [probed_host]},
        "expected_codes": expected_codes,
        "expected_body": monitor.expected_body.as_deref().unwrap_or_default(),
        "follow_redirects": !expected_codes.starts_with('3'),
        "interval": monitor.interval_seconds.unwrap_or(60),
        "timeout": monitor.timeout_seconds.unwrap_or(5),
        "retries": monitor.retries.unwrap_or(2),
    })
}

fn wanted_pool(owner: &Owner, member: &Member, monitor_id: &Value) -> Value {
    let host = &member.host;
    let origins: Vec<_> = member
        .origins
        .iter()
        .map(|origin| wanted_origin(origin, host))
        .collect();
    json!({
        "name": pool_name(owner, host),
        "description": owner.pool_description(host, &settings_digest(member)),
        // Only weighted steering heeds a weight. A disabled pool gets nothing under any steering.
        "enabled": member.weight > 0,
        "monitor": monitor_id,
        "origins": origins,
    })
}

fn wanted_origin(origin: &Origin, host: &Host) -> Value {
    let mut fields = json!({
        "name": origin.tunnel_id,
        "address": tunnel_target(&origin.tunnel_id),
        "enabled": origin.weight > 0,
        "weight": fraction(origin.weight),
    });
    // Under a wildcard, the visitor's own host must arrive.
    if host.wildcard_suffix().is_none() {
        fields["header"] = json!({"Host": [host]});
    }
    fields
}

/// The digest keeps hostnames apart whose readable parts are the same.
fn pool_name(owner: &Owner, host: &Host) -> String {
    let name = host.as_str().trim_start_matches("*.").replace('.', "_");
    let readable: String = name.chars().take(READABLE_LENGTH).collect();
    format!("{}-{readable}-{}", owner.id, digest(&[host.as_str()], 6))
}
