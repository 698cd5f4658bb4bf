//! cloudflared alone, on a tunnel of its own, for edgepod to be compared with.

use super::Lab;
use crate::cloudflare::state::ACCOUNT;
use crate::process::tool;
use crate::text;
use serde_json::{Value, json};
use std::process::Command;

impl Lab {
    /// Makes a tunnel with these rules, and a record for `host` that leads to it. Returns the command
    /// that runs its connector.
    pub fn plain_tunnel(&self, host: &str, ingress: Value) -> Command {
        let rules = json!({"ingress": ingress});
        // cloudflared is given the rules in a file too, as edgepod does it. Otherwise it would answer
        // 503 until the edge had sent them.
        let file = self.path("peer.yaml");
        std::fs::write(&file, rules.to_string()).unwrap();

        let mut cloudflare = self.cloudflare();
        let tunnels = format!("/accounts/{ACCOUNT}/cfd_tunnel");
        let fields = json!({"name": "peer", "config_src": "cloudflare"});
        let tunnel = cloudflare.as_person("POST", &tunnels, fields).unwrap();
        let id = text(&tunnel["id"]);
        let configuration = format!("{tunnels}/{id}/configurations");
        cloudflare
            .as_person("PUT", &configuration, json!({"config": rules}))
            .unwrap();
        let target = format!("{id}.cfargotunnel.com");
        cloudflare.add_record("example.com", "CNAME", host, &target);
        cloudflare.edit_record(host, "PATCH", json!({"proxied": true}));

        let mut command = Command::new(tool("cloudflared"));
        command
            .env_clear()
            .envs(self.stand_in.environment())
            .env("TUNNEL_TOKEN", text(&tunnel["token"]))
            .args(["tunnel", "--no-autoupdate", "--config"])
            .arg(file)
            .arg("run");
        command
    }
}
