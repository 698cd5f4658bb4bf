//! Three clusters and a person write to one load balancer at once. Every call takes a random time
//! to arrive and to be answered, so reads go stale and updates are lost.

use crate::{Seed, seeds};
use bytes::Bytes;
use edgepod::api::load_balancer::{Affinity, BalancerMemory, Monitor, Steering, SteeringPolicy};
use edgepod::cloudflare::{
    Client, NoJournal, Transport, account::reach, balancer::Run, mark::Owner,
};
use edgepod::model::hostname::Host;
use edgepod::translate::plan::balancer::{Member, Origin};
use edgepod_lab::cloudflare::state::{Failure, Permission, State};
use edgepod_lab::cloudflare::{Cloudflare, api::Answer};
use edgepod_lab::{items, text};
use fastrand::Rng;
use futures::future::{BoxFuture, join_all};
use http::{Request, Response};
use itertools::Itertools;
use serde_json::{Value, json};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::time::{sleep, timeout};

const USUAL_SEEDS: u64 = 200;
const CLUSTERS: [&str; 3] = ["a", "b", "c"];
const PERSON: &str = "person";

#[tokio::test(start_paused = true)]
async fn three_clusters_converge_to_the_union_and_stop_writing() {
    let seeds = seeds(USUAL_SEEDS);
    let mut lost_updates = 0;
    for seed in seeds.clone() {
        let seed = Seed(seed);
        lost_updates += history(seed.0).await;
    }
    println!("{seeds:?}: {lost_updates} lost updates");
    if seeds.end - seeds.start >= USUAL_SEEDS {
        assert!(lost_updates > 50, "the histories are too tame");
    }
}

/// Returns how many updates were lost.
async fn history(seed: u64) -> usize {
    let mut random = Rng::with_seed(seed);
    let world = Arc::new(World::default());
    let mut clusters = CLUSTERS.map(|name| Cluster::new(name, &world, &mut random));

    let has_person = random.bool();
    storm(&mut clusters, &mut random).await;
    if has_person {
        person_adds_a_pool(&mut world.cloudflare.state());
    }
    storm(&mut clusters, &mut random).await;
    settle(&world, &mut clusters).await;

    let state = world.cloudflare.state();
    assert_union(&state, &clusters);
    assert_settings(&state, &clusters);
    world.lost_updates.load(Relaxed)
}

/// All the clusters edit and reconcile at once, and mostly agree on the steering.
async fn storm(clusters: &mut [Cluster], random: &mut Rng) {
    let usual = random_steering(random);
    join_all(clusters.iter_mut().map(|cluster| cluster.storm(&usual))).await;
}

/// Ends the failures, and reconciles until three rounds in a row have written nothing.
async fn settle(world: &World, clusters: &mut [Cluster]) {
    world.is_calm.store(true, Relaxed);
    let writes = || world.cloudflare.state().writes();
    let mut quiet_rounds = 0;
    for _ in 0..15 {
        let writes_before = writes().len();
        join_all(clusters.iter_mut().map(Cluster::pass)).await;
        if writes().len() == writes_before {
            quiet_rounds += 1;
        } else {
            quiet_rounds = 0;
        }
        if quiet_rounds == 3 {
            return;
        }
    }
    panic!("it never stops writing: {:?}", writes().last());
}

/// The person acts between the clusters' passes, since nothing can protect what is added between a
/// cluster's read and its write.
fn person_adds_a_pool(state: &mut State) {
    let Some(balancer) = state.balancing.balancers.first().cloned() else {
        return;
    };
    let pool = state.add_pool("theirs");

    let mut pools = vec![&pool["id"]];
    pools.extend(items(&balancer["default_pools"]));
    let zone = text(&balancer["scope"]);
    let path = format!("/zones/{zone}/load_balancers/{}", text(&balancer["id"]));
    state
        .as_person("PATCH", &path, json!({"default_pools": pools}))
        .unwrap();
}

#[derive(Default)]
struct World {
    cloudflare: Cloudflare,
    is_calm: AtomicBool,
    lost_updates: AtomicUsize,
}

/// The way from one cluster to the stand-in. It injects the failures, and checks every write.
struct Wire {
    world: Arc<World>,
    cluster: &'static str,
    random: Mutex<Rng>,
}

impl Wire {
    fn exchange(&self, request: &Request<Bytes>) -> Answer {
        let mut state = self.world.cloudflare.state();
        state.failures.clear();
        if let Some(failure) = self.choose_failure()
            && !self.world.is_calm.load(Relaxed)
        {
            state.fail("", failure, 1);
        }
        if request.method() == "GET" {
            return state.answer(request);
        }

        let objects_before = self.objects_of_others(&state);
        let members_before = owners_in(&state, "/default_pools");
        let answer = state.answer(request);
        assert_eq!(
            self.objects_of_others(&state),
            objects_before,
            "{} touched another's pool or monitor",
            self.cluster
        );
        let members = owners_in(&state, "/default_pools");
        for member in members_before {
            if member != self.cluster && !members.contains(&member) {
                self.world.lost_updates.fetch_add(1, Relaxed);
            }
        }
        answer
    }

    fn choose_failure(&self) -> Option<Failure> {
        match self.random.lock().unwrap().usize(..60) {
            0 => Some(Failure::Status(502)),
            1 => Some(Failure::CutAfterEffect),
            2 => Some(Failure::ShortPage),
            _ => None,
        }
    }

    fn objects_of_others(&self, state: &State) -> Vec<Value> {
        let objects = state
            .balancing
            .pools
            .iter()
            .chain(&state.balancing.monitors);
        objects
            .filter(|object| owner_of(object) != self.cluster)
            .cloned()
            .collect()
    }

    fn delay(&self) -> Duration {
        Duration::from_millis(self.random.lock().unwrap().u64(..300))
    }
}

impl Transport for Wire {
    fn send(&self, request: Request<Bytes>) -> BoxFuture<'_, anyhow::Result<Response<Bytes>>> {
        Box::pin(async move {
            sleep(self.delay()).await;
            let Answer::Reply(reply) = self.exchange(&request) else {
                anyhow::bail!("cut")
            };
            sleep(self.delay()).await;
            Ok(reply)
        })
    }
}

struct Cluster {
    name: &'static str,
    client: Client,
    memory: BalancerMemory,
    /// With none, the cluster's object has been deleted.
    member: Option<Member>,
    disagrees: bool,
    random: Rng,
}

impl Cluster {
    fn new(name: &'static str, world: &Arc<World>, random: &mut Rng) -> Self {
        world.cloudflare.state().add_token(name, &Permission::ALL);
        let wire = Wire {
            world: world.clone(),
            cluster: name,
            random: random.fork().into(),
        };
        Self {
            name,
            client: crate::client(wire, name),
            memory: BalancerMemory::default(),
            member: None,
            disagrees: false,
            random: random.fork(),
        }
    }

    async fn storm(&mut self, usual: &Steering) {
        for _ in 0..4 {
            self.edit(usual);
            for _ in 0..self.random.u8(1..3) {
                // One pass in five is cut short by a crash.
                if self.one_in_five() {
                    let life = Duration::from_millis(self.random.u64(..4000));
                    timeout(life, self.pass()).await.ok();
                } else {
                    self.pass().await;
                }
            }
        }
    }

    fn one_in_five(&mut self) -> bool {
        self.random.u8(..5) == 0
    }

    fn edit(&mut self, usual: &Steering) {
        let steering = if self.one_in_five() {
            random_steering(&mut self.random)
        } else {
            usual.clone()
        };
        if self.one_in_five() {
            self.member = None;
            return;
        }
        let origin = Origin {
            tunnel_id: self.name.into(),
            account: None,
            weight: 100,
            is_connected: true,
        };
        self.member = Some(Member {
            host: host(),
            origins: vec![origin],
            weight: self.random.choice([0, 7, 100]).unwrap(),
            monitor: Monitor::default(),
            steering,
            affinity: Affinity::None,
            takeover: None,
        });
    }

    async fn pass(&mut self) {
        let Ok(reach) = reach(&self.client).await else {
            return;
        };
        let mut run = Run {
            client: &self.client,
            owner: &Owner::new(Some(self.name), self.name),
            memory: &mut self.memory,
            journal: &NoJournal,
            changes: &mut Vec::new(),
        };
        if let Some(member) = &self.member {
            let joined = run.join(member, &reach.zones).await;
            self.disagrees = joined.is_ok_and(|joined| joined.disagreement.is_some());
        } else if run.leave(&host(), false).await.is_ok() {
            // Once the object's finalizer has gone, nothing looks again.
            self.memory = BalancerMemory::default();
        }
    }
}

fn host() -> Host {
    Host::parse(Some("app.example.com")).unwrap()
}

fn random_steering(random: &mut Rng) -> Steering {
    let names = |letters: &str| letters.chars().map(String::from).collect::<Vec<_>>();
    match random.u8(..3) {
        0 => Steering {
            policy: Some(SteeringPolicy::Weighted),
            ..Steering::default()
        },
        1 => Steering {
            policy: Some(SteeringPolicy::Failover),
            order: names("cba"),
            ..Steering::default()
        },
        _ => Steering {
            policy: Some(SteeringPolicy::Geo),
            order: names("abc"),
            regions: [("WEU".into(), names("ba"))].into(),
            ..Steering::default()
        },
    }
}

/// The cluster whose mark a pool or a monitor has, or else the person.
fn owner_of(object: &Value) -> &str {
    let description = text(&object["description"]);
    description.split(':').nth(2).unwrap_or(PERSON)
}

fn pool_with_id<'a>(state: &'a State, id: &Value) -> &'a Value {
    let mut pools = state.balancing.pools.iter();
    pools.find(|pool| pool["id"] == *id).unwrap()
}

fn pool_of<'a>(state: &'a State, cluster: &Cluster) -> &'a Value {
    let mut pools = state.balancing.pools.iter();
    pools.find(|pool| owner_of(pool) == cluster.name).unwrap()
}

/// The owner of each pool in the load balancer's list at a JSON pointer.
fn owners_in(state: &State, pointer: &str) -> Vec<String> {
    let balancer = state.balancing.balancers.first();
    let Some(ids) = balancer.and_then(|balancer| balancer.pointer(pointer)) else {
        return Vec::new();
    };
    let pools = items(ids).iter().map(|id| pool_with_id(state, id));
    pools.map(|pool| owner_of(pool).into()).collect()
}

fn members(clusters: &[Cluster]) -> Vec<(&Cluster, &Member)> {
    clusters
        .iter()
        .filter_map(|cluster| Some((cluster, cluster.member.as_ref()?)))
        .collect()
}

fn sorted_owners(objects: &[Value]) -> Vec<&str> {
    objects.iter().map(owner_of).sorted().collect()
}

/// Each member has one monitor and one pool, the load balancer has every pool, and nothing else is
/// left.
fn assert_union(state: &State, clusters: &[Cluster]) {
    let balancing = &state.balancing;
    let mut expected: Vec<_> = members(clusters)
        .iter()
        .map(|(cluster, _)| cluster.name)
        .collect();
    assert_eq!(sorted_owners(&balancing.monitors), expected);

    let pool_owners = sorted_owners(&balancing.pools);
    if pool_owners.contains(&PERSON) {
        expected.push(PERSON);
    }
    assert_eq!(pool_owners, expected);
    let mut in_balancer = owners_in(state, "/default_pools");
    in_balancer.sort();
    assert_eq!(in_balancer, expected);
    assert_eq!(balancing.balancers.len(), usize::from(!expected.is_empty()));
}

/// The member with the oldest pool has its steering, and every member has its weight.
fn assert_settings(state: &State, clusters: &[Cluster]) {
    let members = members(clusters);
    let oldest = members
        .iter()
        .min_by_key(|(cluster, _)| text(&pool_of(state, cluster)["created_on"]));
    let Some((_, decider)) = oldest else {
        return;
    };
    let steering = &decider.steering;
    let balancer = &state.balancing.balancers[0];
    let policy = match steering.policy {
        None | Some(SteeringPolicy::Weighted) => "random",
        Some(SteeringPolicy::Failover) => "off",
        Some(SteeringPolicy::Geo) => "geo",
    };
    assert_eq!(balancer["steering_policy"], policy);

    let mut agreeing = Vec::new();
    for (cluster, member) in &members {
        let pool = pool_of(state, cluster);
        let weight = &balancer["random_steering"]["pool_weights"][text(&pool["id"])];
        assert_eq!(*weight, f64::from(member.weight) / 100.0);
        assert_eq!(pool["enabled"], member.weight > 0);
        assert_eq!(cluster.disagrees, member.steering != *steering);
        if !cluster.disagrees {
            agreeing.push(cluster.name);
        }
    }

    // Only the clusters that agree with the decider take their places in its order.
    let only_agreeing = |mut names: Vec<String>| {
        names.retain(|name| agreeing.contains(&name.as_str()));
        names
    };
    if !steering.order.is_empty() {
        let order = owners_in(state, "/default_pools");
        assert_eq!(only_agreeing(order), only_agreeing(steering.order.clone()));
    }
    let in_region = owners_in(state, "/region_pools/WEU");
    let wanted_in_region = steering.regions.get("WEU").cloned().unwrap_or_default();
    assert_eq!(only_agreeing(in_region), only_agreeing(wanted_in_region));

    let fallback = pool_with_id(state, &balancer["fallback_pool"]);
    let all_are_disabled = state
        .balancing
        .pools
        .iter()
        .all(|pool| pool["enabled"] == false);
    assert!(fallback["enabled"] == true || all_are_disabled);
}
