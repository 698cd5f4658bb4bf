//! The first part of `make soak`: backends that fail and clients that hoard, under a memory limit.

mod backends;
mod clients;
mod traffic;
mod transfer;

use crate::soak::MEMORY_LIMIT_MIB;
use anyhow::ensure;
use edgepod_lab::Lab;
use edgepod_lab::cgroup::MemoryLimit;
use edgepod_lab::cloudflare::state::ACCOUNT;
use edgepod_lab::echo::Echo;
use edgepod_lab::http::{dial, exchange};
use edgepod_lab::process::Process;
use edgepod_lab::{settles, text};
use serde_json::json;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};

const LAN: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, 10), 18080));
const RESCUE_HOST: &str = "ssh.example.com";

/// What a fault came to.
struct Finding {
    seen: String,
    holds: bool,
}

type Trial = fn(&Node) -> Finding;

/// The name of each row, what it must show, and its trial.
const ROWS: [(&str, &str, Trial); 10] = [
    (
        "refuses",
        "no idempotent request fails, and none takes 30 s",
        backends::one_refuses,
    ),
    (
        "drops",
        "under 0.1% fail, and none takes 30 s",
        backends::one_drops_packets,
    ),
    (
        "vanishes",
        "under 0.1% fail, and none takes 30 s",
        backends::one_vanishes,
    ),
    (
        "hangs",
        "under 1% fail after the first 30 s",
        backends::one_hangs,
    ),
    (
        "rolls",
        "no idempotent request fails",
        backends::all_restart,
    ),
    (
        "floods",
        "nothing is killed, and the rescue path and the probe answer",
        clients::all_hoard,
    ),
    (
        "lan_flood",
        "no tunnel request fails",
        clients::lan_is_flooded,
    ),
    (
        "lan_hoards",
        "no tunnel request fails",
        clients::lan_turns_to_hoarding,
    ),
    (
        "lan_streams",
        "no tunnel request fails",
        clients::lan_hoards_streams,
    ),
    (
        "transfer",
        "1 GiB arrives whole each way",
        transfer::one_gibibyte,
    ),
];

/// A node with the LAN path and the rescue path on.
struct Node {
    _rescue_client: Process,
    /// Where `cloudflared access` listens for the rescue path.
    rescue: SocketAddr,
    _sshd: Echo,
    lab: Lab,
}

/// With no row named, it runs them all.
pub fn run(edgepod: &str, names: &[&str]) -> anyhow::Result<()> {
    for name in names {
        ensure!(
            ROWS.iter().any(|(row, ..)| row == name),
            "there is no row {name}"
        );
    }
    let node = Node::start(edgepod)?;
    let mut missed = Vec::new();
    for (name, target, trial) in ROWS {
        if !names.is_empty() && !names.contains(&name) {
            continue;
        }
        let Finding { seen, holds } = trial(&node);
        let verdict = if holds { "ok" } else { "MISSED" };
        println!("{name:11} {verdict}: {target}\n{:11} {seen}", "");
        if !holds {
            missed.push(name);
        }
    }
    ensure!(missed.is_empty(), "missed: {}", missed.join(", "));
    Ok(())
}

impl Node {
    fn start(edgepod: &str) -> anyhow::Result<Self> {
        let mut lab = Lab::new(&std::fs::canonicalize(edgepod)?.to_string_lossy());
        lab.memory_limit = Some(MemoryLimit::new(MEMORY_LIMIT_MIB)?);
        lab.open_team_domain();
        let sshd = Echo::start(lab.runtime.handle(), "sshd", "127.0.0.1:22".parse()?, None);
        let tokens = format!("/accounts/{ACCOUNT}/access/service_tokens");
        let token = lab
            .cloudflare()
            .as_person("POST", &tokens, json!({"name": "admin"}))
            .unwrap();
        lab.set("EDGEPOD_LAN", true)
            .set("EDGEPOD_RESCUE_SSH_HOSTNAME", RESCUE_HOST)
            .set("EDGEPOD_RESCUE_SERVICE_TOKENS", text(&token["id"]))
            .start_ready();

        let credentials = [
            ("TUNNEL_SERVICE_TOKEN_ID", text(&token["client_id"])),
            ("TUNNEL_SERVICE_TOKEN_SECRET", text(&token["client_secret"])),
        ];
        let (client, rescue) = lab.access_tcp_with(RESCUE_HOST, &credentials);
        settles(
            || exchange(&mut dial(rescue), "GET /", "node").outcome(),
            "sshd",
        );
        Ok(Self {
            _rescue_client: client,
            rescue,
            _sshd: sshd,
            lab,
        })
    }

    /// Publishes an app with so many endpoints, and returns its hostname and them.
    fn publish(&self, name: &str, endpoints: usize) -> (String, Vec<Echo>) {
        let pods: Vec<Echo> = (0..endpoints).map(|_| self.lab.echo(name)).collect();
        self.lab.service(name, pods[0].server.address);
        self.list(name, &pods);
        let host = format!("{name}.example.com");
        let backend = json!({"service": {"name": name, "port": {"number": 80}}});
        let path = json!({"path": "/", "pathType": "Prefix", "backend": backend});
        let rule = json!({"host": host, "http": {"paths": [path]}});
        let ingress = json!({
            "kind": "Ingress",
            "metadata": {"name": name},
            "spec": {"ingressClassName": "cloudflare", "rules": [rule]},
        });
        self.lab.cluster.try_apply(&ingress).unwrap();
        self.lab.expect(&host, name);
        (host, pods)
    }

    /// Makes these the Service's ready endpoints.
    fn list(&self, service: &str, pods: &[Echo]) {
        let ready: Vec<_> = pods
            .iter()
            .map(|pod| (pod.server.address, "ready"))
            .collect();
        self.lab.endpoints(service, &ready);
    }
}
