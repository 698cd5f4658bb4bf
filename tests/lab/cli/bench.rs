//! edgepod against cloudflared with Traefik: in turn, on one API server, with the same Ingresses and backend.

use edgepod_lab::cloudflare::state::ACCOUNT;
use edgepod_lab::http::{fetch, get};
use edgepod_lab::process::{Process, tool};
use edgepod_lab::{Lab, eventually, repository, text};
use serde_json::{Map, json};
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

const ROUNDS: usize = 3;
/// New routes in each round.
const SAMPLES: usize = 34;
/// Before memory is read, and so long enough for start-up's garbage to be collected.
const SETTLE: Duration = Duration::from_secs(5);
const ENVOY: &str = "127.0.0.1:17610";
const TRAEFIK: &str = "127.0.0.1:8000";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Side {
    Ours,
    Peer,
}

struct Bench {
    lab: Lab,
    backend: SocketAddr,
    peer_token: String,
    routes: usize,
    figures: BTreeMap<(&'static str, Side), Vec<f64>>,
}

pub fn run(edgepod: &str) -> anyhow::Result<()> {
    let lab = Lab::new(&std::fs::canonicalize(edgepod)?.to_string_lossy());
    let echo = lab.echo("app");
    let fields = json!({"name": "peer", "config_src": "cloudflare"});
    let tunnel = lab.cloudflare().as_person("POST", &format!("/accounts/{ACCOUNT}/cfd_tunnel"), fields).unwrap();
    let rules = json!({"config": {"ingress": [{"service": format!("http://{TRAEFIK}")}]}});
    let path = format!("/accounts/{ACCOUNT}/cfd_tunnel/{}/configurations", text(&tunnel["id"]));
    lab.cloudflare().as_person("PUT", &path, rules).unwrap();
    let peer_token = lab.cloudflare().tunnel("peer").unwrap().token();
    let mut bench = Bench { lab, backend: echo.server.address, peer_token, routes: 0, figures: BTreeMap::new() };
    for routes in [10, 1000] {
        bench.grow_to(routes);
        (0..ROUNDS).flat_map(|_| [Side::Ours, Side::Peer]).for_each(|side| bench.round(side));
    }
    bench.report()
}

fn pss_mib(pid: i32) -> f64 {
    let rollup = std::fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).unwrap();
    let line = rollup.lines().find_map(|line| line.strip_prefix("Pss:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<f64>().unwrap() / 1024.0
}

/// By nearest rank.
fn quantile(values: &[f64], share: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[((sorted.len() as f64 * share).ceil() as usize).max(1) - 1]
}

impl Bench {
    /// Both sides take an Ingress whose class is in the annotation.
    fn add_ingress(&self, name: &str, service: &str, has_record: bool) {
        let paths = json!([{"path": "/", "pathType": "Prefix", "backend": {"service": {"name": service, "port": {"number": 80}}}}]);
        let metadata = json!({"name": name, "annotations": {"kubernetes.io/ingress.class": "cloudflare", "cloudflare.unmango.dev/dns": has_record.to_string()}});
        let spec = json!({"rules": [{"host": format!("{name}.example.com"), "http": {"paths": paths}}]});
        self.lab.cluster.try_apply(&json!({"kind": "Ingress", "metadata": metadata, "spec": spec})).unwrap();
    }

    /// edgepod makes their DNS records here, so that each round starts from the same state.
    fn grow_to(&mut self, routes: usize) {
        for name in (self.routes..routes).map(|number| format!("app-{number}")) {
            self.lab.service(&name, self.backend);
            self.add_ingress(&name, &name, true);
        }
        self.routes = routes;
        self.lab.start_ready();
        let is_done = || {
            self.lab.cluster.field("CloudflareTunnel", "edgepod-system/default", "/status/dnsRecordsReady") == routes
        };
        eventually("every record is ready", || is_done().then_some(()));
        self.lab.stop();
    }

    fn await_route(&self, listener: &str, name: &str) {
        let started = Instant::now();
        while self
            .lab
            .runtime
            .block_on(fetch(listener.parse().unwrap(), get(&format!("{name}.example.com"), "/")))
            .status
            != 200
        {
            assert!(started.elapsed() < edgepod_lab::PATIENCE, "{name} is not served at {listener}");
            sleep(Duration::from_millis(2));
        }
    }

    fn start_peer(&self) -> [Process; 2] {
        let (mut traefik, mut cloudflared) = (Command::new(tool("traefik")), Command::new(tool("cloudflared")));
        traefik.env_clear().env("KUBECONFIG", self.lab.cluster.kubeconfig()).args([
            "--global.checkNewVersion=false",
            "--providers.providersThrottleDuration=0s",
            "--providers.kubernetesingress.ingressclass=cloudflare",
            &format!("--entrypoints.web.address={TRAEFIK}"),
        ]);
        cloudflared.env_clear().envs(self.lab.stand_in.environment()).env("TUNNEL_TOKEN", &self.peer_token);
        cloudflared.args(["tunnel", "--no-autoupdate", "run"]);
        [("traefik", traefik), ("peer", cloudflared)]
            .map(|(name, mut it)| Process::start(&mut it, &self.lab.path(&format!("{name}.log"))))
    }

    fn round(&mut self, side: Side) {
        let peer = (side == Side::Peer).then(|| self.start_peer());
        if peer.is_none() {
            self.lab.start_ready();
        }
        let listener = if peer.is_some() { TRAEFIK } else { ENVOY };
        (0..self.routes).for_each(|number| self.await_route(listener, &format!("app-{number}")));
        eventually("cloudflared is connected", || (self.lab.cloudflare().live_connections() > 0).then_some(()));
        sleep(SETTLE);
        let own = |it: &Process| [vec![it.pid()], it.children("envoy"), it.children("cloudflared")].concat();
        let pids =
            peer.as_ref().map_or_else(|| own(self.lab.process()), |peer| peer.iter().map(Process::pid).collect());
        let memory: Vec<_> = pids.into_iter().map(pss_mib).collect();
        let mut figures = vec![("memory_own", memory[0]), ("memory_idle", memory.iter().sum())];
        if self.routes > 10 {
            let latencies = self.propagation(listener).into_iter().map(|it| ("propagation_p99", it));
            figures = latencies.chain([("memory_1000", memory.iter().sum())]).collect();
        }
        figures.into_iter().for_each(|(name, value)| self.figures.entry((name, side)).or_default().push(value));
        if peer.is_none() {
            self.lab.stop();
        }
    }

    /// In milliseconds. The new routes get no record, or deleting them would meet the guard against mass deletions.
    fn propagation(&self, listener: &str) -> Vec<f64> {
        let names = || (0..SAMPLES).map(|number| format!("new-{number}"));
        let time = |name: String| {
            self.add_ingress(&name, "app-0", false);
            let accepted = Instant::now();
            self.await_route(listener, &name);
            let took = accepted.elapsed();
            sleep(Duration::from_millis(200));
            took.as_secs_f64() * 1000.0
        };
        let latencies = names().map(time).collect();
        names().for_each(|name| self.lab.cluster.delete("Ingress", &name));
        latencies
    }

    fn report(&self) -> anyhow::Result<()> {
        let (mut results, mut missed) = (Map::new(), Vec::new());
        println!("{:16} {:>24} {:>24} {:>6}  target", "", "ours (least to most)", "peer (least to most)", "ratio");
        for (name, share, target) in [
            ("memory_own", 0.5, 20.0),
            ("memory_idle", 0.5, 0.9),
            ("memory_1000", 0.5, 0.9),
            ("propagation_p99", 0.99, 0.2),
        ] {
            let [ours, peer] = [Side::Ours, Side::Peer]
                .map(|side| [share, 0.0, 1.0].map(|it| quantile(&self.figures[&(name, side)], it)));
            let ([a, b], ratio) =
                ([ours, peer].map(|[it, least, most]| format!("{it:.1} ({least:.1} to {most:.1})")), ours[0] / peer[0]);
            println!("{name:16} {a:>24} {b:>24} {ratio:>6.2}  at most {target}");
            results.insert(name.into(), json!({"ours": ours[0], "peer": peer[0], "ratio": ratio}));
            missed.extend((if name == "memory_own" { ours[0] } else { ratio } > target).then_some(name));
        }
        let folder = repository().join("target/bench");
        std::fs::create_dir_all(&folder)?;
        std::fs::write(folder.join("results.json"), serde_json::to_string_pretty(&results)?)?;
        anyhow::ensure!(missed.is_empty(), "these miss their target: {}", missed.join(", "));
        Ok(())
    }
}
