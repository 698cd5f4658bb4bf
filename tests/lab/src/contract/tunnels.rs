//! Assumptions about tunnels. No connector is started, so nothing is ever served.

use super::{Assumption, Scratch, expect_fields};
use crate::{items, text};
use anyhow::ensure;
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

pub const ASSUMPTIONS: &[Assumption] = &[
    (
        "A tunnel's token holds the secret that it was made with, of 48 bytes",
        token_has_secret,
    ),
    ("A new secret changes the token", secret_can_be_changed),
    ("A tunnel's name is unique, and finds it", name_is_unique),
    (
        "Rules come back as they were written, and make a tunnel remote",
        rules_come_back,
    ),
    (
        "Rules with no catch-all are refused",
        rules_need_a_catch_all,
    ),
    (
        "A deleted tunnel can still be read, and is not listed",
        deleted_tunnel_is_marked,
    ),
];

struct Tunnel {
    name: String,
    path: String,
    secret: String,
}

fn new_secret() -> String {
    let mut bytes = [0; 48];
    ring::rand::SecureRandom::fill(&ring::rand::SystemRandom::new(), &mut bytes).unwrap();
    BASE64_STANDARD.encode(bytes)
}

impl Scratch {
    fn tunnel(&self, suffix: &str) -> anyhow::Result<Tunnel> {
        let name = format!("{}-{suffix}", self.tag);
        let secret = new_secret();
        let collection = format!("{}/cfd_tunnel", self.account);
        let fields = json!({"name": name, "config_src": "local", "tunnel_secret": secret});
        let made = self.api.call("POST", &collection, fields)?;
        let path = format!("{collection}/{}", text(&made["id"]));
        Ok(Tunnel { name, path, secret })
    }

    fn count_tunnels_named(&self, name: &str) -> anyhow::Result<usize> {
        let path = format!("{}/cfd_tunnel?name={name}&is_deleted=false", self.account);
        Ok(items(&self.api.get(&path)?).len())
    }

    fn expect_secret(&self, tunnel: &Tunnel, secret: &str) -> anyhow::Result<()> {
        let token = self.api.get(&format!("{}/token", tunnel.path))?;
        let fields: Value = serde_json::from_slice(&BASE64_STANDARD.decode(text(&token))?)?;
        ensure!(fields["s"] == secret, "the token has another secret");
        Ok(())
    }
}

fn token_has_secret(scratch: &Scratch) -> anyhow::Result<()> {
    let tunnel = scratch.tunnel("token")?;
    scratch.expect_secret(&tunnel, &tunnel.secret)
}

fn secret_can_be_changed(scratch: &Scratch) -> anyhow::Result<()> {
    let tunnel = scratch.tunnel("secret")?;
    let secret = new_secret();
    scratch
        .api
        .call("PATCH", &tunnel.path, json!({"tunnel_secret": secret}))?;
    scratch.expect_secret(&tunnel, &secret)
}

fn name_is_unique(scratch: &Scratch) -> anyhow::Result<()> {
    let tunnel = scratch.tunnel("name")?;
    let collection = format!("{}/cfd_tunnel", scratch.account);
    let twin = json!({"name": tunnel.name, "tunnel_secret": new_secret()});
    scratch
        .api
        .send("POST", &collection, twin)?
        .expect_refusal(&[1013])?;
    let count = scratch.count_tunnels_named(&tunnel.name)?;
    ensure!(count == 1, "{count} are listed");
    Ok(())
}

fn rules_come_back(scratch: &Scratch) -> anyhow::Result<()> {
    let tunnel = scratch.tunnel("rules")?;
    let path = format!("{}/configurations", tunnel.path);
    let rule = json!({
        "hostname": scratch.hostname("rules"),
        "service": "http://127.0.0.1:17610",
        "originRequest": {"connectTimeout": 10},
    });
    let config = json!({"ingress": [rule, {"service": "http_status:404"}]});
    scratch.api.call("PUT", &path, json!({"config": config}))?;

    let stored = &scratch.api.get(&path)?["config"];
    expect_fields(&stored["ingress"][0], &rule)?;
    for (name, _) in crate::fields(stored) {
        let known = [
            "ingress",
            "originRequest",
            "warp-routing",
            "__configuration_flags",
        ];
        ensure!(known.contains(&name.as_str()), "{name} has been added");
    }
    let shown = scratch.api.get(&tunnel.path)?;
    let is_remote = shown["config_src"] == "cloudflare" || shown["remote_config"] == true;
    ensure!(is_remote, "the tunnel is still local");
    Ok(())
}

fn rules_need_a_catch_all(scratch: &Scratch) -> anyhow::Result<()> {
    let tunnel = scratch.tunnel("catch-all")?;
    let rule = json!({"hostname": scratch.hostname("rules"), "service": "http_status:404"});
    let path = format!("{}/configurations", tunnel.path);
    let reply = scratch
        .api
        .send("PUT", &path, json!({"config": {"ingress": [rule]}}))?;
    reply.expect_refusal(&[])
}

fn deleted_tunnel_is_marked(scratch: &Scratch) -> anyhow::Result<()> {
    let tunnel = scratch.tunnel("deleted")?;
    scratch.api.call("DELETE", &tunnel.path, Value::Null)?;
    let shown = scratch.api.get(&tunnel.path)?;
    ensure!(shown["deleted_at"].is_string(), "it has no deleted_at");
    ensure!(
        scratch.count_tunnels_named(&tunnel.name)? == 0,
        "it is listed"
    );
    Ok(())
}
