//! The routes that are served, and the turns that the contenders take at serving them.

use super::contender::{self, Contender};
use super::guarded::{AUTH_PATH, CREDENTIALS};
use edgepod_lab::echo::Echo;
use edgepod_lab::http::{Reply, Server, fetch, get, respond, serve};
use edgepod_lab::process::Process;
use edgepod_lab::{Lab, PATIENCE, sandbox, wait_until};
use serde_json::{Value, json};
use std::net::{Ipv4Addr, SocketAddr};
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

pub const TUNNEL: &str = "edgepod-system/default";
/// The names of [`Stage::echoes`].
pub const ECHOES: [&str; 2] = ["one", "two"];
/// How many threads apply routes.
const WRITERS: usize = 4;
/// The start of the pods' network.
const PODS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 0);
const BACKEND_PORT: u16 = 8090;
/// The edge gets this long to let go of its sockets.
const BETWEEN_TURNS: Duration = Duration::from_millis(100);
/// The end of one contender's processes must not slow a start that is timed.
pub const BEFORE_TIMED_START: Duration = Duration::from_millis(400);

/// The name of a route's Ingress and of its Service.
pub fn route(number: usize) -> String {
    format!("app-{number}")
}

pub fn host(route: &str) -> String {
    format!("{route}.example.com")
}

/// As in a cluster, each Service has an address of its own. So each costs any proxy a connection.
pub fn pod(number: usize) -> SocketAddr {
    let ip = Ipv4Addr::from_bits(PODS.to_bits() + 1 + number as u32);
    SocketAddr::from((ip, BACKEND_PORT))
}

/// Whether edgepod makes a DNS record for an Ingress.
#[derive(Clone, Copy, PartialEq)]
enum Dns {
    Record,
    NoRecord,
}

pub struct Stage {
    pub lab: Lab,
    pub routes: usize,
    /// Two backends that speak WebSocket.
    pub echoes: [Echo; 2],
    pub traefik_file: Option<Value>,
    /// This server has every pod's address, and does as little as a server can.
    _backend: Server,
    /// The processes of the peer that runs: its proxy, and its cloudflared.
    peer: Vec<Process>,
    peer_cloudflared: Command,
}

impl Stage {
    pub fn new(edgepod: &str) -> anyhow::Result<Self> {
        let lab = Lab::new(&std::fs::canonicalize(edgepod)?.to_string_lossy());
        let any_address = SocketAddr::from((Ipv4Addr::UNSPECIFIED, BACKEND_PORT));
        let backend = Server::start(lab.runtime.handle(), any_address, |stream| {
            serve(stream, |request| async move {
                let credentials = request.headers().get("authorization");
                let is_known = credentials.is_some_and(|value| value == CREDENTIALS);
                let is_refused = !is_known && request.uri().path() == AUTH_PATH;
                Ok(respond(if is_refused { 401 } else { 200 }, "ok\n"))
            })
        });
        sandbox::ip(&format!("route add local {PODS}/15 dev lo"));
        lab.cloudflare().zone("example.com").quota = usize::MAX;
        Ok(Self {
            peer_cloudflared: contender::cloudflared(&lab),
            echoes: ECHOES.map(|name| lab.echo(name)),
            traefik_file: None,
            lab,
            routes: 0,
            _backend: backend,
            peer: Vec::new(),
        })
    }

    pub fn add_route(&self, number: usize) {
        let name = route(number);
        self.lab.service(&name, pod(number));
        self.point(&name, &name);
    }

    pub fn delete_route(&self, number: usize) {
        for kind in ["Ingress", "EndpointSlice", "Service"] {
            self.lab.cluster.delete(kind, &route(number));
        }
    }

    /// Adds a route with no DNS record, to the first route's Service.
    pub fn add_unlisted_route(&self, name: &str) {
        self.apply_ingress(name, &route(0), Dns::NoRecord);
    }

    /// Makes `route` lead to `service`.
    pub fn point(&self, route: &str, service: &str) {
        // The peers' route already has a record, which leads to their tunnel.
        let dns = if route == Contender::Traefik.public_route() {
            Dns::NoRecord
        } else {
            Dns::Record
        };
        self.apply_ingress(route, service, dns);
    }

    fn apply_ingress(&self, name: &str, service: &str, dns: Dns) {
        let annotations = json!({
            // Both edgepod and Traefik take an Ingress whose class is in the annotation.
            "kubernetes.io/ingress.class": "cloudflare",
            "cloudflare.unmango.dev/dns": (dns == Dns::Record).to_string(),
        });
        let backend = json!({"service": {"name": service, "port": {"number": 80}}});
        let path = json!({"path": "/", "pathType": "Prefix", "backend": backend});
        let ingress = json!({
            "kind": "Ingress",
            "metadata": {"name": name, "annotations": annotations},
            "spec": {"rules": [{"host": host(name), "http": {"paths": [path]}}]},
        });
        self.lab.cluster.try_apply(&ingress).unwrap();
    }

    /// Adds routes until there are so many. edgepod makes their DNS records here, so that each
    /// round starts from the same state.
    pub fn grow_to(&mut self, routes: usize) {
        if routes <= self.routes {
            return;
        }
        let started = Instant::now();
        self.apply_routes_up_to(routes);
        self.routes = routes;
        println!("{routes} routes applied after {:.0?}", started.elapsed());

        self.lab.start_ready();
        self.await_records();
        println!("and their records ready after {:.0?}", started.elapsed());
        self.stop(Contender::Edgepod);
    }

    /// Waits until edgepod has the records of the stage's routes, and no others.
    pub fn await_records(&self) {
        let started = Instant::now();
        // One route's record is the peers'.
        let wanted = self.routes - 1;
        loop {
            let status = self
                .lab
                .cluster
                .field("CloudflareTunnel", TUNNEL, "/status");
            let ready = &status["dnsRecordsReady"];
            if *ready == wanted && self.lab.cloudflare().record_names().len() == self.routes {
                return;
            }
            assert!(
                started.elapsed() < PATIENCE * 20,
                "{ready} records are ready"
            );
            sleep(Duration::from_millis(200));
        }
    }

    fn apply_routes_up_to(&self, end: usize) {
        std::thread::scope(|threads| {
            for first in self.routes..self.routes + WRITERS {
                threads.spawn(move || {
                    for number in (first..end).step_by(WRITERS) {
                        self.add_route(number);
                    }
                });
            }
        });
    }

    /// Starts a contender with nothing saved from an earlier start. Returns when it did so.
    pub fn start(&mut self, who: Contender) -> Instant {
        let proxy = match who {
            Contender::Edgepod => {
                let started = Instant::now();
                self.lab.start();
                return started;
            }
            Contender::Traefik => Some(contender::traefik(&self.lab, self.traefik_file.as_ref())),
            Contender::Static => Some(contender::static_envoy(&self.lab, self.routes)),
            Contender::Alone => None,
        };
        let log = self.lab.path("peer.log");
        let started = Instant::now();
        self.peer = Vec::from_iter(proxy.map(|mut proxy| Process::start(&mut proxy, &log)));
        self.peer
            .push(Process::start(&mut self.peer_cloudflared, &log));
        started
    }

    pub fn start_serving(&mut self, who: Contender) {
        self.start(who);
        self.await_serving(who);
    }

    /// Waits for an answer from every route, and then for one through the tunnel.
    pub fn await_serving(&self, who: Contender) {
        for number in 0..self.routes {
            self.await_answer(who.listener(), &route(number));
        }
        self.await_answer(self.lab.stand_in.visitors, who.public_route());
    }

    pub fn await_answer(&self, address: SocketAddr, route: &str) {
        self.await_reply(address, route, |reply| reply.status == 200);
    }

    pub fn await_reply(&self, address: SocketAddr, route: &str, is_due: impl Fn(&Reply) -> bool) {
        let started = Instant::now();
        loop {
            let reply = self
                .lab
                .runtime
                .block_on(fetch(address, get(&host(route), "/")));
            if is_due(&reply) {
                return;
            }
            assert!(
                started.elapsed() < PATIENCE * 2,
                "{route} is not served at {address}"
            );
            sleep(Duration::from_millis(2));
        }
    }

    pub fn pids(&self, who: Contender) -> Vec<i32> {
        if who == Contender::Edgepod {
            self.lab.pod()
        } else {
            self.peer.iter().map(Process::pid).collect()
        }
    }

    /// Kills a contender, since a drain takes seconds and no request is in flight. The edge would
    /// take as long to notice, so it is restarted.
    pub fn stop(&mut self, who: Contender) {
        if who == Contender::Edgepod {
            self.lab.edgepod = None;
            std::fs::remove_dir_all(&self.lab.env["EDGEPOD_STATE_DIR"]).unwrap();
        } else {
            self.peer.clear();
        }
        self.lab.stand_in.stop_edge();
        wait_until("the edge has dropped its connections", || {
            self.lab.cloudflare().live_connectors() == 0
        });
        sleep(BETWEEN_TURNS);
        self.lab.stand_in.start_edge();
    }
}
