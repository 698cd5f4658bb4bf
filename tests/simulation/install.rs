//! One install: what its cluster stores, which outlives a crash, and what its process has in
//! memory, which does not.

use crate::histories::hostname;
use crate::network::{Identity, Network, Tally, identity};
use edgepod::api::tunnel::{NetworkRoute, TunnelMemory};
use edgepod::cloudflare::dns::{Inputs, Limits, Outcome, Syncer};
use edgepod::cloudflare::tunnel::{Run, Wanted};
use edgepod::cloudflare::{Client, Error, Journal, account::reach, mark::Owner};
use edgepod::model::dns::{Desired, Intent, RecordValue, Want};
use edgepod::model::{Fault, Key, rules::Rules};
use edgepod::translate::serve::tunnel::RulesPlan;
use edgepod_lab::cloudflare::Cloudflare;
use edgepod_lab::cloudflare::state::{ACCOUNT, Permission, State};
use edgepod_lab::text;
use fastrand::Rng;
use serde_json::json;
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

const RESYNC: Duration = Duration::from_secs(60);
const LIMITS: Limits = Limits {
    count: 10,
    percent: 30,
};

pub struct Install {
    owner: Owner,
    network: Network,
    records: BTreeMap<Key, Want>,
    outcomes: BTreeMap<Key, Outcome>,
    tunnels: BTreeMap<Key, Tunnel>,
    zones: RefCell<BTreeSet<String>>,
    process: Option<Process>,
}

/// A CloudflareTunnel.
struct Tunnel {
    wanted: Wanted,
    terminating: bool,
    status: RefCell<TunnelMemory>,
    fault: Option<Fault>,
}

/// What a crash loses.
struct Process {
    client: Client,
    syncer: Syncer,
}

/// A status, whose write can fail or be the last thing that the process does.
struct Status<'a, T> {
    network: &'a Network,
    stored: &'a RefCell<T>,
}

#[derive(PartialEq)]
enum Edit {
    Apply,
    Delete,
}

impl<T: Clone> Journal<T> for Status<'_, T> {
    async fn store(&self, value: &T) -> Result<(), Error> {
        if self.network.roll(5) {
            return Err(Error::Unavailable("the API server is away".into()));
        }
        self.stored.replace(value.clone());
        self.network.crash_point().await;
        Ok(())
    }
}

impl Install {
    pub fn new(name: &str, cloudflare: &Cloudflare, random: Rng, tally: &Arc<Tally>) -> Self {
        cloudflare.state().add_token(name, &Permission::ALL);
        Self {
            owner: Owner::new(Some(name), name),
            network: Network::new(cloudflare, random, tally),
            records: BTreeMap::new(),
            outcomes: BTreeMap::new(),
            tunnels: BTreeMap::new(),
            zones: RefCell::default(),
            process: None,
        }
    }

    pub fn calm(&self) {
        self.network.ledger().is_calm = true;
    }

    /// Makes, changes or deletes one object. One that is being deleted cannot be edited.
    pub fn edit(&mut self, random: &mut Rng) {
        let is_tunnel = random.u8(..4) == 0;
        let edit = match random.u8(..3) {
            0 => Edit::Delete,
            _ => Edit::Apply,
        };
        if is_tunnel {
            self.edit_tunnel(&edit, random);
        } else {
            self.edit_record(&edit, random);
        }
    }

    fn edit_tunnel(&mut self, edit: &Edit, random: &mut Rng) {
        let wanted = random_tunnel(random);
        let tunnel = self.tunnels.entry(wanted.key.clone()).or_insert(Tunnel {
            wanted: wanted.clone(),
            terminating: false,
            status: RefCell::default(),
            fault: None,
        });
        if !tunnel.terminating {
            tunnel.wanted = wanted;
            tunnel.terminating = *edit == Edit::Delete;
        }
    }

    fn edit_record(&mut self, edit: &Edit, random: &mut Rng) {
        let new = random_record(random);
        let want = self.records.entry(new.key.clone()).or_insert(new.clone());
        if *edit == Edit::Delete || want.intent == Intent::Absent {
            want.intent = Intent::Absent;
        } else if random.bool() {
            want.intent = new.intent;
        } else {
            want.name = new.name;
        }
    }

    /// One pass of the controller, unless it crashes.
    pub async fn reconcile(&mut self) {
        self.tell_ledger_what_is_wanted();
        let mut process = self.process.take().unwrap_or_else(|| self.start());
        let crashed = self.network.crashed.clone();
        let pass = async {
            self.sync_tunnels(&process.client).await;
            self.sync_records(&mut process).await;
        };
        let survived = tokio::select! {
            () = crashed.notified() => false,
            () = pass => true,
        };
        if survived {
            self.process = Some(process);
        }
    }

    fn tell_ledger_what_is_wanted(&self) {
        let mut ledger = self.network.ledger();
        ledger.wanted_records = self.records.values().filter_map(wanted_identity).collect();
        let tunnels = self.tunnels.values().filter(|tunnel| !tunnel.terminating);
        ledger.wanted_tunnels = tunnels.filter_map(Tunnel::id).collect();
    }

    fn start(&self) -> Process {
        let tracked_zones = self.zones.borrow().clone();
        Process {
            client: crate::client(self.network.clone(), &self.owner.id),
            syncer: Syncer::new(self.owner.clone(), LIMITS, RESYNC, tracked_zones),
        }
    }

    async fn sync_tunnels(&mut self, client: &Client) {
        let keys: Vec<Key> = self.tunnels.keys().cloned().collect();
        for key in keys {
            let tunnel = self.tunnels.get_mut(&key).unwrap();
            let mut memory = tunnel.status.borrow().clone();
            let journal = Status {
                network: &self.network,
                stored: &tunnel.status,
            };
            let mut run = Run {
                client,
                owner: &self.owner,
                wanted: &tunnel.wanted,
                memory: &mut memory,
                journal: &journal,
                changes: &mut Vec::new(),
            };
            if !tunnel.terminating {
                tunnel.fault = match run.sync().await {
                    Ok(synced) => synced.faults.first().cloned(),
                    Err(error) => Some(error.fault()),
                };
            } else if run.remove().await.is_ok() {
                self.network.crash_point().await;
                self.tunnels.remove(&key);
            }
        }
    }

    async fn sync_records(&mut self, process: &mut Process) {
        let Ok(reach) = reach(&process.client).await else {
            return;
        };
        let wants: Vec<_> = self.records.values().cloned().map(Arc::new).collect();
        let inputs = Inputs {
            client: &process.client,
            zones: &reach.zones,
            wants: &wants,
            approval: None,
            journal: &Status {
                network: &self.network,
                stored: &self.zones,
            },
        };
        self.outcomes = process.syncer.pass(&inputs).await.outcomes;

        for (key, outcome) in &self.outcomes {
            self.network.crash_point().await;
            match outcome {
                Outcome::Gone => {
                    self.records.remove(key);
                }
                Outcome::Synced { zone, .. } => {
                    self.records.get_mut(key).unwrap().last_zone = Some(zone.clone());
                }
                Outcome::Blocked(_) | Outcome::Unknown(_) => {}
            }
        }
    }

    pub fn tunnel_ids(&self) -> Vec<String> {
        self.tunnels.values().filter_map(Tunnel::id).collect()
    }

    pub fn assert_converged(&self, state: &State) {
        self.assert_records_converged(state);

        let ledger = self.network.ledger();
        let live_ids: BTreeSet<_> = state
            .live_tunnels()
            .map(|tunnel| tunnel.id.clone())
            .filter(|id| ledger.tunnels_made.contains(id))
            .collect();
        let known_ids = BTreeSet::from_iter(self.tunnel_ids());
        assert_eq!(live_ids, known_ids, "a tunnel is duplicated or left behind");
        for tunnel in self.tunnels.values() {
            tunnel.assert_converged(state);
        }
    }

    fn assert_records_converged(&self, state: &State) {
        let ledger = self.network.ledger();
        let mut served = 0;
        let mut blocked = 0;
        for (key, want) in &self.records {
            let wanted = wanted_identity(want).expect("a finalizer has stuck");
            let mut at_name = state.records().filter(|record| record["name"] == want.name);
            match &self.outcomes[key] {
                Outcome::Synced { record, .. } => {
                    let actual = at_name.find(|actual| actual["id"] == record.id);
                    let actual = actual.expect("a ready record is missing");
                    let is_as_wanted = identity(actual) == wanted && actual["ttl"] == 1;
                    assert!(ledger.owns(actual) && is_as_wanted, "{want:?} is {actual}");
                    served += 1;
                }
                Outcome::Blocked(fault) if fault.reason() == "ForeignRecord" => {
                    assert!(at_name.any(|record| !ledger.owns(record)), "{fault}");
                    self.network.count("foreign record blocks");
                    blocked += 1;
                }
                Outcome::Blocked(fault) if fault.reason() == "HostnameConflict" => {
                    let is_rival = |other: &Want| other.key != *key && other.name == want.name;
                    assert!(self.records.values().any(is_rival), "{fault}");
                    blocked += 1;
                }
                other => panic!("{want:?} is left {other:?}"),
            }
        }
        // An object that cannot have its new record keeps its old one.
        let owned = state.records().filter(|record| ledger.owns(record)).count();
        assert!(
            (served..=served + blocked * 2).contains(&owned),
            "{owned} records are left for {served} served and {blocked} blocked objects"
        );
    }
}

impl Tunnel {
    fn id(&self) -> Option<String> {
        self.status.borrow().id.clone()
    }

    fn assert_converged(&self, state: &State) {
        assert!(!self.terminating, "a finalizer has stuck");
        let named = state.tunnel(self.wanted.name.as_ref().unwrap());
        if let Some(fault) = &self.fault {
            let name_is_taken = named.is_some_and(|other| Some(other.id) != self.id());
            let route_is_taken = fault.message().contains("already have a route");
            assert!(name_is_taken || route_is_taken, "{fault}");
            return;
        }

        let actual = named.expect("a ready tunnel is missing");
        assert_eq!(self.id().as_ref(), Some(&actual.id));
        assert_eq!(RulesPlan::Set(Rules::new(actual.config)), self.wanted.rules);
        let networks: Vec<&str> = state
            .routes
            .iter()
            .filter(|route| route["tunnel_id"] == actual.id && route["deleted_at"].is_null())
            .map(|route| text(&route["network"]))
            .collect();
        let wanted_routes = self.wanted.routes.iter().flatten();
        let wanted_networks: Vec<&str> = wanted_routes.map(|route| &*route.network).collect();
        assert_eq!(networks, wanted_networks);
    }
}

fn wanted_identity(want: &Want) -> Option<Identity> {
    let Intent::Present(desired) = &want.intent else {
        return None;
    };
    Some(Identity {
        name: want.name.clone(),
        record_type: desired.value.r#type.clone(),
        content: desired.value.content.clone(),
    })
}

fn random_tunnel(random: &mut Rng) -> Wanted {
    let key = Key::new("apps", &random.u8(..2).to_string());
    let mut routes = Vec::new();
    for _ in 0..random.u8(..2) {
        routes.push(NetworkRoute {
            network: format!("10.{}.0.0/16", random.u8(..200)),
            ..NetworkRoute::default()
        });
    }
    let service = format!("http_status:{}", random.u16(400..403));
    Wanted {
        key,
        name: Some(format!("name-{}", random.u8(..8))),
        account: Ok(ACCOUNT.into()),
        adopt: None,
        remote: true,
        secret: None,
        rules: RulesPlan::Set(Rules::new(json!({"ingress": [{"service": service}]}))),
        only_generated_rules: false,
        take_over_rules: false,
        routes: Some(routes),
    }
}

fn random_record(random: &mut Rng) -> Want {
    let key = Key::new("apps", &random.u8(..6).to_string());
    let values = [
        ("A", "192.0.2.1"),
        ("A", "192.0.2.2"),
        ("CNAME", "one.test"),
        ("CNAME", "two.test"),
        ("TXT", "ours"),
    ];
    let (r#type, content) = random.choice(values).unwrap();
    let value = RecordValue {
        r#type: r#type.into(),
        content: content.into(),
        proxied: r#type != "TXT",
        ttl: 1,
        ..RecordValue::default()
    };
    let desired = Desired {
        value,
        ..Desired::default()
    };
    Want {
        key,
        created: random.i64(0..100),
        zone_id: None,
        name: hostname(random),
        intent: Intent::Present(Box::new(desired)),
        last_zone: None,
    }
}
