//! How many connections each listener may have. Envoy closes any further one at once.
//!
//! A WebSocket costs the pod little, a stalled download ten times as much, and no one can tell at
//! the start which a connection will be. So under a memory limit, a listener may gain only as many
//! as the free memory could carry if all of them hoarded. Each second that is worked out anew from
//! what they really took, once they have had the time to take it. The rescue path has no limit.

use super::DataPlane;
use crate::envoy::hoarding;
use crate::memory::{self, Cgroup, Usage};
use crate::model::{Clients, Model, Origin};
use crate::supervisor::admin::Admin;
use crate::telemetry::{children, logs::OnChange};
use nix::sys::resource::{Resource, getrlimit};
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::Duration;
use tokio::time::timeout;

const INTERVAL: Duration = Duration::from_secs(1);
/// What a connection that hoards is reckoned to cost in Envoy, cloudflared and the kernel together.
const HOARDERS_BYTES: u64 = 1 << 20;
/// On a busy machine a stalled download takes some seconds to fill its buffers.
const INTERVALS_TO_FILL: usize = 3;
const OPEN_CONNECTIONS: &str = "downstream_cx_active";
const WAITING_FOR_CLIENTS: &str = "http.http.downstream_cx_tx_bytes_buffered";
/// For each byte that waits in Envoy, about so many wait in the sockets before it and after it.
const SOCKET_BYTES_PER_WAITING_BYTE: u64 = 3;
/// Envoy takes no request to its admin socket that is longer than 60 KiB.
const SETTINGS_PER_CALL: usize = 64;

/// What one kind of client may have, on all of its listeners together.
struct Share {
    clients: Clients,
    most: u64,
    /// It may have one connection for so many of Envoy's descriptors. Each needs two.
    descriptors_for_each: u64,
    /// It may have one connection for so many bytes of the limit, however idle they all are.
    bytes_for_each: u64,
    /// The same for the machine's memory, where the pod has no limit.
    machines_bytes_for_each: u64,
    /// It gains no connection once the pod holds this much of its limit.
    memory_percent: u64,
    /// Each of its listeners may have so many, whatever the others have.
    fewest: u64,
}

const SHARES: [Share; 2] = [
    Share {
        clients: Clients::Tunnel,
        most: 32_768,
        descriptors_for_each: 4,
        bytes_for_each: 64 << 10,
        machines_bytes_for_each: 128 << 10,
        memory_percent: 70,
        fewest: 64,
    },
    Share {
        clients: Clients::Lan,
        most: 4096,
        descriptors_for_each: 8,
        bytes_for_each: 2 << 20,
        machines_bytes_for_each: 2 << 20,
        memory_percent: 50,
        fewest: 16,
    },
];

/// What there is to share out.
#[derive(Clone, Copy)]
struct Means {
    descriptors: u64,
    machines_memory: u64,
    memory: Option<Usage>,
}

impl Share {
    /// How many more connections it may have, beside those that are `open`.
    fn room(&self, open: u64, means: Means) -> u64 {
        let most = self.most.min(means.descriptors / self.descriptors_for_each);
        let Some(usage) = means.memory else {
            let most = most.min(means.machines_memory / self.machines_bytes_for_each);
            return most.saturating_sub(open);
        };
        let most = most.min(usage.limit / self.bytes_for_each);
        let affordable = self.free_bytes(usage) / HOARDERS_BYTES;
        most.saturating_sub(open).min(affordable)
    }

    fn free_bytes(&self, usage: Usage) -> u64 {
        (usage.limit / 100 * self.memory_percent).saturating_sub(usage.held)
    }
}

/// How many connections were open at each of the last readings, oldest first.
#[derive(Default)]
struct History(VecDeque<u64>);

impl History {
    /// Notes a reading. Returns how many of the connections may not show their whole cost yet.
    fn newcomers(&mut self, open: u64) -> u64 {
        let fewest = self.0.iter().copied().min().unwrap_or(open);
        if self.0.len() == INTERVALS_TO_FILL {
            self.0.pop_front();
        }
        self.0.push_back(open);
        open.saturating_sub(fewest)
    }
}

/// By the name of the listener.
type Limits = BTreeMap<String, u64>;

/// Never returns.
pub async fn run(plane: &DataPlane, admin: &Admin) {
    let cgroup = Cgroup::own();
    // Envoy raises its own limit to the hard one.
    let descriptors = getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |(_, hard)| hard);
    let machines_memory = memory::of_machine();
    let mut envoy = plane.envoy.subscribe();
    let mut log = OnChange::default();
    let mut in_force = Limits::new();
    let mut history = History::default();
    loop {
        if timeout(INTERVAL, envoy.changed()).await.is_ok() {
            // A new Envoy has no limits.
            in_force.clear();
        }
        if !envoy.borrow().serving {
            continue;
        }
        let Some(statistics) = admin.statistics(OPEN_CONNECTIONS).await else {
            continue;
        };
        let means = Means {
            descriptors,
            machines_memory,
            memory: usage(cgroup.as_ref(), admin).await,
        };
        warn_if_short(&mut log, means.memory);
        let wanted = match &*plane.desired.borrow() {
            Some(model) => limits(model, &statistics, means, &mut history),
            None => continue,
        };
        if send_changes(admin, &in_force, &wanted).await.is_some() {
            in_force = wanted;
        } else {
            in_force.clear();
        }
    }
}

/// Envoy keeps what a flood has freed for some minutes, and the next connections can use that.
async fn usage(cgroup: Option<&Cgroup>, admin: &Admin) -> Option<Usage> {
    let cgroup = cgroup?;
    let mut usage = cgroup.usage()?;
    let reusable = admin.free_heap().await.unwrap_or(0);
    usage.held = usage.held.saturating_sub(reusable);
    if !cgroup.counts_sockets() {
        usage.held += estimate_sockets(admin).await.unwrap_or(0);
    }
    Some(usage)
}

async fn estimate_sockets(admin: &Admin) -> Option<u64> {
    let statistics = admin.statistics(WAITING_FOR_CLIENTS).await?;
    let waiting = children::figure(&statistics, WAITING_FOR_CLIENTS)?;
    Some(waiting * SOCKET_BYTES_PER_WAITING_BYTE)
}

fn warn_if_short(log: &mut OnChange, memory: Option<Usage>) {
    let is_short = |share: &&Share| memory.is_some_and(|usage| share.free_bytes(usage) == 0);
    let Some(share) = SHARES.iter().find(is_short) else {
        log.clear();
        return;
    };
    log.warn(format!(
        "the pod holds over {}% of its memory limit, so further {} connections are refused; if \
         that is no flood, raise resources.limits.memory",
        share.memory_percent, share.clients
    ));
}

fn limits(model: &Model, statistics: &str, mut means: Means, history: &mut History) -> Limits {
    let counts: HashMap<&str, u64> = children::envoy_figures(statistics).collect();
    let open_by_share = SHARES.map(|share| open_connections(model, &counts, share.clients));
    let all_open = open_by_share.iter().flat_map(BTreeMap::values).sum();
    if let Some(usage) = &mut means.memory {
        usage.held += history.newcomers(all_open) * HOARDERS_BYTES;
    }

    let mut limits = Limits::new();
    for (share, open) in SHARES.iter().zip(open_by_share) {
        let room = share.room(open.values().sum(), means);
        for (name, open) in open {
            limits.insert(name.into(), share.fewest.max(open + room));
        }
    }
    limits
}

fn open_connections<'a>(
    model: &'a Model,
    counts: &HashMap<&str, u64>,
    clients: Clients,
) -> BTreeMap<&'a str, u64> {
    let mut open = BTreeMap::new();
    for (name, listener) in &model.listeners {
        let has_connections = !matches!(listener.origin, Origin::PodUdp(_));
        if has_connections && Clients::of(name, listener) == clients {
            let scope = hoarding::statistics(name, clients);
            let count = counts.get(format!("listener.{scope}.{OPEN_CONNECTIONS}").as_str());
            open.insert(name.as_str(), count.copied().unwrap_or(0));
        }
    }
    open
}

async fn send_changes(admin: &Admin, in_force: &Limits, wanted: &Limits) -> Option<()> {
    let mut settings = Vec::new();
    for (name, limit) in wanted {
        if in_force.get(name) != Some(limit) {
            settings.push((hoarding::connection_limit_key(name), limit.to_string()));
        }
    }
    for name in in_force.keys().filter(|name| !wanted.contains_key(*name)) {
        settings.push((hoarding::connection_limit_key(name), String::new()));
    }
    for some in settings.chunks(SETTINGS_PER_CALL) {
        admin.set(some).await?;
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Key, Kind, Listener};

    const LISTENERS: [(&str, Origin); 4] = [
        ("lan:http", Origin::Pod(80)),
        ("lan:https", Origin::Pod(443)),
        ("own/default", Origin::Loopback(1)),
        ("own/rescue#rescue:ssh", Origin::Loopback(2)),
    ];

    /// The limits of the two LAN ports and of the tunnel. The rescue path must have none.
    fn limits_with(open: [u64; 3], means: Means, history: &mut History) -> Vec<u64> {
        let mut model = Model::default();
        let mut statistics = String::new();
        for ((name, origin), open) in LISTENERS.into_iter().zip(open.into_iter().chain([9])) {
            let listener = Listener::new(Key::new("own", "edgepod").of(Kind::EdgePod), origin);
            let scope = hoarding::statistics(name, Clients::of(name, &listener));
            statistics += &format!("listener.{scope}.{OPEN_CONNECTIONS}: {open}\n");
            model.listeners.insert(name.into(), listener);
        }
        limits(&model, &statistics, means, history)
            .into_values()
            .collect()
    }

    fn holding(mebibytes: u64) -> Means {
        Means {
            descriptors: 1 << 20,
            machines_memory: 16 << 30,
            memory: Some(Usage {
                held: mebibytes << 20,
                limit: 400 << 20,
            }),
        }
    }

    #[test]
    fn the_lan_runs_out_of_room_before_the_tunnel_and_neither_is_shut() {
        let unlimited = |descriptors| Means {
            descriptors,
            machines_memory: 16 << 30,
            memory: None,
        };
        let cases = [
            ([0, 0, 0], unlimited(1 << 20), [4096, 4096, 32_768]),
            ([4000, 0, 5], unlimited(1 << 20), [4096, 96, 32_768]),
            ([0, 0, 0], unlimited(8000), [1000, 1000, 2000]),
            ([0, 0, 0], holding(50), [150, 150, 230]),
            ([190, 0, 2000], holding(150), [200, 16, 2130]),
            ([100, 0, 10], holding(250), [100, 16, 64]),
            ([100, 0, 300], holding(390), [100, 16, 300]),
        ];
        for (open, means, expected) in cases {
            let found = limits_with(open, means, &mut History::default());
            assert_eq!(found, expected, "{open:?}");
        }
    }

    #[test]
    fn connections_count_as_cheap_only_once_they_have_had_time_to_hoard() {
        let history = &mut History::default();
        let tunnels_limit = |open| limits_with([0, 0, open], holding(50), history)[2];
        let found = [0, 230, 230, 230, 230].map(tunnels_limit);
        assert_eq!(found, [230, 230, 230, 230, 460]);
    }
}
