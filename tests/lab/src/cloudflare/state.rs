//! What the stand-in remembers, and the handles by which a test changes it.

use super::access::{Access, TEAM_DOMAIN};
use super::edge::Carrier;
use crate::text;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;
use tokio::time::Instant;

pub const ACCOUNT: &str = "0123456789abcdef0123456789abcdef";
/// An API token that may do everything.
pub const TOKEN: &str = "lab-token-with-every-permission-0123456789";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Permission {
    AccountRead,
    ZoneRead,
    Dns,
    Tunnel,
    Networks,
    Pools,
    Balancers,
    Access,
    Team,
    Certificates,
}

impl Permission {
    pub const ALL: [Self; 10] = [
        Self::AccountRead,
        Self::ZoneRead,
        Self::Dns,
        Self::Tunnel,
        Self::Networks,
        Self::Pools,
        Self::Balancers,
        Self::Access,
        Self::Team,
        Self::Certificates,
    ];
}

#[derive(Clone, Default)]
pub struct Token {
    pub accounts: Vec<String>,
    pub permissions: Vec<Permission>,
    /// The token's IP filter leaves out the address that calls.
    pub is_filtered: bool,
    /// Each of its permissions is the one called Read.
    pub is_read_only: bool,
    pub(super) recent_calls: VecDeque<Instant>,
    pub(super) blocked_until: Option<Instant>,
}

#[derive(Clone)]
pub struct Zone {
    pub id: String,
    pub name: String,
    pub account: String,
    /// How many records the zone may have. It is a paid plan's number, so that large tests fit.
    /// Batches and comments have the Free plan's limits.
    pub quota: usize,
    pub status: &'static str,
    pub records: Vec<Value>,
}

impl Zone {
    /// Whether `host` is the zone's name, or lies under it.
    pub(super) fn covers(&self, host: &str) -> bool {
        host == self.name || host.ends_with(&format!(".{}", self.name))
    }

    pub(super) fn has_record(&self, name: &str) -> bool {
        self.records.iter().any(|record| record["name"] == name)
    }
}

#[derive(Clone)]
pub struct Tunnel {
    pub id: String,
    pub account: String,
    pub name: String,
    pub secret: Vec<u8>,
    /// Whether the tunnel's rules are kept at Cloudflare.
    pub remote: bool,
    pub config: Value,
    pub version: i64,
    pub created_at: String,
    pub deleted_at: Option<String>,
    pub active_at: Option<String>,
    /// When a connection last ended.
    pub inactive_at: Option<String>,
}

/// One of a connector's connections. As at Cloudflare, a closed one stays on record until it is
/// cleaned away.
pub struct Connection {
    pub id: String,
    pub tunnel: String,
    pub connector: String,
    /// That of cloudflared.
    pub version: String,
    pub opened_at: String,
    pub config_version: i64,
    pub(super) carrier: Option<Carrier>,
}

impl Connection {
    pub fn is_live(&self) -> bool {
        self.carrier.is_some()
    }

    pub fn is_live_over_quic(&self) -> bool {
        self.carrier.as_ref().is_some_and(Carrier::is_quic)
    }
}

/// A call to the API, as the log has it.
#[derive(Clone, Debug)]
pub struct Call {
    pub method: String,
    /// The path with its query, and without `/client/v4`.
    pub path: String,
    pub token: String,
    pub user_agent: String,
    pub body: Value,
    pub status: u16,
    pub at: Instant,
}

/// A way in which a test can make a call fail.
#[derive(Clone, Copy, Debug)]
pub enum Failure {
    /// The answer is 429, with a `Retry-After` of so many seconds.
    RateLimited(u64),
    /// The answer has this status and an HTML body, as from a proxy.
    Status(u16),
    /// The call has no answer and no effect.
    Cut,
    /// The call has no answer, though it took effect.
    CutAfterEffect,
    /// The page lacks its last entry, while the total counts it.
    ShortPage,
    /// The answer is so many bytes of white space.
    Padded(usize),
}

pub struct Injected {
    /// A call fails if its `METHOD path?query` contains this.
    pub matching: String,
    pub failure: Failure,
    pub times: usize,
}

/// Each object has the id of its account or zone under `scope`.
#[derive(Clone, Default)]
pub struct Balancing {
    pub is_unsubscribed: bool,
    /// Any other plan probes from one region, at most once a minute.
    pub is_enterprise: bool,
    pub monitors: Vec<Value>,
    pub pools: Vec<Value>,
    pub balancers: Vec<Value>,
    /// Whether each origin is healthy, by its pool's id and its address. An origin that has not
    /// been probed yet is not here.
    pub health: BTreeMap<(String, String), bool>,
}

pub struct State {
    pub accounts: Vec<String>,
    pub tokens: BTreeMap<String, Token>,
    pub zones: Vec<Zone>,
    pub tunnels: Vec<Tunnel>,
    /// Private network routes.
    pub routes: Vec<Value>,
    pub balancing: Balancing,
    pub access: Access,
    /// The hostnames that advanced certificates cover.
    pub certified_names: Vec<String>,
    pub connections: Vec<Connection>,
    pub log: Vec<Call>,
    pub failures: Vec<Injected>,
    /// No page has more entries than this, though `per_page` still says what was asked for.
    pub page_limit: usize,
    /// How long a new connector is sent requests before it is sent its rules.
    pub config_delay: Duration,
    /// The time between a call's effect and its answer.
    pub api_delay: Duration,
    pub(super) random: fastrand::Rng,
}

pub fn now() -> String {
    format!("{:.6}", jiff::Timestamp::now())
}

pub fn uuid(bytes: &[u8]) -> String {
    let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    [0..8, 8..12, 12..16, 16..20, 20..32]
        .map(|part| hex.get(part).unwrap_or_default())
        .join("-")
}

impl Default for State {
    fn default() -> Self {
        let mut state = Self {
            accounts: vec![ACCOUNT.into()],
            tokens: BTreeMap::new(),
            zones: Vec::new(),
            tunnels: Vec::new(),
            routes: Vec::new(),
            balancing: Balancing::default(),
            access: Access::default(),
            certified_names: Vec::new(),
            connections: Vec::new(),
            log: Vec::new(),
            failures: Vec::new(),
            page_limit: usize::MAX,
            config_delay: Duration::from_millis(300),
            api_delay: Duration::ZERO,
            random: fastrand::Rng::with_seed(1),
        };
        state.add_token(TOKEN, &Permission::ALL);
        state.add_zone("example.com", ACCOUNT);
        state.add_zone("example.org", ACCOUNT);
        state
    }
}

impl State {
    pub(super) fn new_id(&mut self) -> String {
        format!("{:032x}", self.random.u128(..))
    }

    pub(super) fn new_uuid(&mut self) -> String {
        uuid(&self.random.u128(..).to_be_bytes())
    }

    /// The token is good for every account that there is so far.
    pub fn add_token(&mut self, token: &str, permissions: &[Permission]) {
        let grant = self.grant(permissions);
        self.tokens.insert(token.into(), grant);
    }

    pub(super) fn grant(&self, permissions: &[Permission]) -> Token {
        Token {
            accounts: self.accounts.clone(),
            permissions: permissions.to_vec(),
            ..Token::default()
        }
    }

    /// Returns the zone's id.
    pub fn add_zone(&mut self, name: &str, account: &str) -> String {
        let id = self.new_id();
        self.zones.push(Zone {
            id: id.clone(),
            name: name.into(),
            account: account.into(),
            quota: 3500,
            status: "active",
            records: Vec::new(),
        });
        id
    }

    pub fn zone(&mut self, name: &str) -> &mut Zone {
        self.zones
            .iter_mut()
            .find(|zone| zone.name == name)
            .expect("no such zone")
    }

    /// The free certificate covers each zone, and one label below it.
    pub(super) fn names_on_certificates(&self) -> Vec<String> {
        let mut names = self.certified_names.clone();
        names.push(TEAM_DOMAIN.into());
        for zone in &self.zones {
            names.extend([zone.name.clone(), format!("*.{}", zone.name)]);
        }
        names
    }

    /// Makes the next so many calls that contain `matching` fail.
    pub fn fail(&mut self, matching: &str, failure: Failure, times: usize) {
        self.failures.push(Injected {
            matching: matching.into(),
            failure,
            times,
        });
    }

    pub fn records(&self) -> impl Iterator<Item = &Value> {
        self.zones.iter().flat_map(|zone| &zone.records)
    }

    /// The first record of this name, or null.
    pub fn record(&self, name: &str) -> Value {
        self.records()
            .find(|record| record["name"] == name)
            .cloned()
            .unwrap_or_default()
    }

    /// The name of every record, in order.
    pub fn record_names(&self) -> Vec<String> {
        let mut names: Vec<_> = self
            .records()
            .map(|record| text(&record["name"]).to_owned())
            .collect();
        names.sort();
        names
    }

    /// Makes a record as a person would in the dashboard.
    pub fn add_record(&mut self, zone: &str, r#type: &str, name: &str, content: &str) -> Value {
        let path = format!("/zones/{}/dns_records", self.zone(zone).id);
        let mut record = json!({"type": r#type, "name": name, "content": content, "ttl": 1});
        if r#type == "MX" {
            record["priority"] = json!(10);
        }
        self.as_person("POST", &path, record).unwrap()
    }

    /// Makes a pool as a person would in the dashboard.
    pub fn add_pool(&mut self, name: &str) -> Value {
        let path = format!("/accounts/{ACCOUNT}/load_balancers/pools");
        let pool = json!({"name": name, "origins": [{"name": "a", "address": "198.51.100.1"}]});
        self.as_person("POST", &path, pool).unwrap()
    }

    /// Changes a record as a person would in the dashboard.
    pub fn edit_record(&mut self, name: &str, method: &str, fields: Value) {
        let zone = self.zones.iter().find(|zone| zone.has_record(name));
        let zone = zone.expect("no such record");
        let record = self.record(name);
        let path = format!("/zones/{}/dns_records/{}", zone.id, text(&record["id"]));
        self.as_person(method, &path, fields).unwrap();
    }

    pub fn live_tunnels(&self) -> impl Iterator<Item = &Tunnel> {
        self.tunnels
            .iter()
            .filter(|tunnel| tunnel.deleted_at.is_none())
    }

    pub fn tunnel(&self, name: &str) -> Option<Tunnel> {
        self.live_tunnels()
            .find(|tunnel| tunnel.name == name)
            .cloned()
    }

    /// How many cloudflareds are connected, to all tunnels together.
    pub fn live_connectors(&self) -> usize {
        let tunnels = self.tunnels.iter();
        tunnels
            .map(|tunnel| self.live_connectors_of(&tunnel.id).len())
            .sum()
    }

    /// Their ids.
    pub fn live_connectors_of(&self, tunnel: &str) -> BTreeSet<String> {
        self.connections_of(tunnel)
            .filter(|connection| connection.is_live())
            .map(|connection| connection.connector.clone())
            .collect()
    }

    /// How many live connections there are over QUIC, and how many over HTTP/2.
    pub fn connections_by_protocol(&self) -> (usize, usize) {
        let live = self
            .connections
            .iter()
            .filter(|connection| connection.is_live());
        let (quic, http2): (Vec<_>, Vec<_>) =
            live.partition(|connection| connection.is_live_over_quic());
        (quic.len(), http2.len())
    }

    pub(super) fn connections_of(&self, tunnel: &str) -> impl Iterator<Item = &Connection> {
        self.connections
            .iter()
            .filter(move |connection| connection.tunnel == tunnel)
    }

    /// Every call that was not a read, as `METHOD path`.
    pub fn writes(&self) -> Vec<String> {
        self.log
            .iter()
            .filter(|call| call.method != "GET")
            .map(|call| format!("{} {}", call.method, call.path))
            .collect()
    }
}
