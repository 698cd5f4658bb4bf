//! What one round has read, so that many policies share a few calls.
//!
//! Every write goes through here, and its answer is put into the list. Reading the list again after
//! each write would make the calls grow with the square of the hostnames. A list is read again only
//! when it cannot be trusted: a write got no answer, or the list is older than [`MAX_AGE`].
//!
//! A read that failed is shared too. It fails each policy that needs it, and is never taken for an
//! empty list.

use super::team::{self, Team};
use crate::cloudflare::dns::{addresses_of, read_zone};
use crate::cloudflare::endpoints::{AccessCalls, AccessKind, Call};
use crate::cloudflare::mark::Owner;
use crate::cloudflare::{Client, Error};
use crate::model::dns::is_address;
use crate::model::hostname::Host;
use serde::Deserialize;
use serde_json::Value;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

/// A round of many writes takes minutes, in which a person may change what was read.
const MAX_AGE: Duration = Duration::from_secs(30);
/// An application comes with its policies whole, which may be over 30 KB. A page of them must stay
/// under the limit on the size of an answer.
const PAGE_SIZE: usize = 250;
/// A zone may be large, so it is listed only once this many of its names have been looked up singly.
const SINGLE_LOOKUPS: usize = 8;

#[derive(Default)]
pub struct Readings {
    /// The hostnames that the cluster publishes, in a round that is a cluster's.
    pub(super) published: Option<Arc<HashSet<String>>>,
    /// The hostnames that cannot be served now, and whose logins must stay meanwhile.
    pub(super) resting: Arc<HashSet<String>>,
    /// By account and kind.
    lists: BTreeMap<(String, AccessKind), Reading<Vec<Value>>>,
    /// By account, or by domain where a policy names its team.
    teams: BTreeMap<String, Result<Team, Error>>,
    /// By the zone's id.
    zones: BTreeMap<String, ZoneReading>,
}

struct Reading<T> {
    result: Result<T, Error>,
    taken: Instant,
}

#[derive(Default)]
struct ZoneReading {
    single_lookups: usize,
    addresses: Option<Reading<AddressesByName>>,
}

type AddressesByName = HashMap<String, Vec<String>>;

/// An application or a reusable policy. Of an application's policies only the links are kept, since
/// hundreds of applications may each come with a copy of the same long list of people.
#[derive(Deserialize)]
#[serde(from = "Value")]
struct Listed(Value);

impl From<Value> for Listed {
    fn from(mut object: Value) -> Self {
        if let Some(Value::Array(policies)) = object.get_mut("policies") {
            for policy in policies.iter_mut().filter_map(Value::as_object_mut) {
                policy.retain(|field, _| field == "id" || field == "precedence");
            }
        }
        Self(object)
    }
}

impl<T> Reading<T> {
    fn new(result: Result<T, Error>) -> Self {
        Self {
            result,
            taken: Instant::now(),
        }
    }

    fn is_fresh(&self) -> bool {
        self.taken.elapsed() < MAX_AGE
    }

    fn value(&self) -> Result<&T, Error> {
        self.result.as_ref().map_err(Error::clone)
    }
}

impl Readings {
    pub fn for_cluster(published: HashSet<String>, resting: HashSet<String>) -> Self {
        Self {
            published: Some(Arc::new(published)),
            resting: Arc::new(resting),
            ..Self::default()
        }
    }

    /// All of the account's objects of one kind, whoever made them.
    pub(super) async fn list(
        &mut self,
        client: &Client,
        calls: AccessCalls<'_>,
        kind: AccessKind,
    ) -> Result<&[Value], Error> {
        let key = (calls.account.to_owned(), kind);
        let reading = match self.lists.remove(&key) {
            Some(reading) if reading.is_fresh() => reading,
            _ => Reading::new(read_list(client, calls, kind).await),
        };
        let objects = self.lists.entry(key).or_insert(reading).value()?;
        Ok(objects)
    }

    /// Makes a call that creates or replaces an object, and returns the object.
    pub(super) async fn write(
        &mut self,
        client: &Client,
        calls: AccessCalls<'_>,
        kind: AccessKind,
        call: Call,
    ) -> Result<Value, Error> {
        let write = async {
            let Listed(written) = client.call(call).await?;
            if !written["id"].is_string() {
                let why = format!("Cloudflare's answer names no {}", kind.noun());
                return Err(Error::Unavailable(why));
            }
            Ok(written)
        };
        let put_in = |objects: &mut Vec<Value>, written: &Value| {
            let old = objects.iter_mut().find(|old| old["id"] == written["id"]);
            match old {
                Some(old) => *old = written.clone(),
                None => objects.push(written.clone()),
            }
        };
        self.change(calls, kind, write, put_in).await
    }

    pub(super) async fn delete(
        &mut self,
        client: &Client,
        calls: AccessCalls<'_>,
        kind: AccessKind,
        id: &str,
    ) -> Result<(), Error> {
        let delete = client.delete(calls.delete(kind, id));
        let take_out = |objects: &mut Vec<Value>, (): &()| {
            objects.retain(|object| object["id"] != id);
        };
        self.change(calls, kind, delete, take_out).await
    }

    /// Makes a change at Cloudflare and, if it succeeds, has `mirror` make it in the list.
    async fn change<T>(
        &mut self,
        calls: AccessCalls<'_>,
        kind: AccessKind,
        change: impl Future<Output = Result<T, Error>>,
        mirror: impl FnOnce(&mut Vec<Value>, &T),
    ) -> Result<T, Error> {
        // The list is taken out, so that a lost answer or a cancellation leaves none that may be
        // false.
        let key = (calls.account.to_owned(), kind);
        let reading = self.lists.remove(&key);
        let outcome = change.await;
        let is_unknown = outcome.as_ref().is_err_and(Error::is_transient);
        if let Some(mut reading) = reading
            && !is_unknown
        {
            if let (Ok(objects), Ok(answer)) = (&mut reading.result, &outcome) {
                mirror(objects, answer);
            }
            self.lists.insert(key, reading);
        }
        outcome
    }

    /// Where the records at exactly this name lead.
    pub(super) async fn addresses(
        &mut self,
        client: &Client,
        owner: &Owner,
        zone_id: &str,
        name: &Host,
    ) -> Result<Vec<String>, Error> {
        let zone = self.zones.entry(zone_id.into()).or_default();
        if zone.single_lookups < SINGLE_LOOKUPS {
            zone.single_lookups += 1;
            let records = addresses_of(client, owner, zone_id, name).await?;
            let addresses = records.into_iter().map(|record| record.value.content);
            return Ok(addresses.collect());
        }
        let reading = match zone.addresses.take() {
            Some(reading) if reading.is_fresh() => reading,
            _ => Reading::new(read_addresses(client, owner, zone_id).await),
        };
        let by_name = zone.addresses.insert(reading).value()?;
        Ok(by_name.get(name.as_str()).cloned().unwrap_or_default())
    }

    pub(super) async fn team(
        &mut self,
        client: &Client,
        calls: AccessCalls<'_>,
    ) -> Result<Team, Error> {
        if let Some(team) = self.teams.get(calls.account) {
            return team.clone();
        }
        let team = team::read(client, calls).await;
        self.teams.insert(calls.account.into(), team.clone());
        team
    }

    pub(super) async fn team_at(&mut self, client: &Client, domain: &str) -> Result<Team, Error> {
        if let Some(team) = self.teams.get(domain) {
            return team.clone();
        }
        let team = team::at_domain(client, domain).await;
        self.teams.insert(domain.into(), team.clone());
        team
    }
}

async fn read_list(
    client: &Client,
    calls: AccessCalls<'_>,
    kind: AccessKind,
) -> Result<Vec<Value>, Error> {
    let listed: Vec<Listed> = client.list(calls.list(kind), PAGE_SIZE).await?;
    Ok(listed.into_iter().map(|Listed(object)| object).collect())
}

async fn read_addresses(
    client: &Client,
    owner: &Owner,
    zone_id: &str,
) -> Result<AddressesByName, Error> {
    let mut by_name = AddressesByName::new();
    for record in read_zone(client, owner, zone_id).await? {
        if is_address(&record.value.r#type) {
            let addresses = by_name.entry(record.name).or_default();
            addresses.push(record.value.content);
        }
    }
    Ok(by_name)
}
