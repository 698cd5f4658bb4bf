//! One cloudflared process, from its start until it is told to leave.

use super::liveness::{HUNG, HUNG_AFTER, HUNG_AFTER_WHILE_STARTING, PROBE_TIMEOUT, Silence};
use super::process::{Child, clean_command};
use super::protocol::{self, Protocol};
use super::{Settings, output::Label};
use crate::model::Connector;
use crate::model::edge_news::{Refusal, RulesInForce};
use crate::model::rule_list::RuleList;
use crate::telemetry::{children, probe};
use bytes::Bytes;
use http::Response;
use serde::Deserialize;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::process::Command;
use std::time::Duration;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpStream, unix::pipe};
use tokio::time::Instant;

/// These variables would override the tunnel or the rules that edgepod gives cloudflared. The
/// user's other `TUNNEL_*` variables pass through.
const OURS_TO_SET: [&str; 7] = [
    "TUNNEL_TOKEN",
    "TUNNEL_TOKEN_FILE",
    "TUNNEL_URL",
    "TUNNEL_HELLO_WORLD",
    "TUNNEL_UNIX_SOCKET",
    "TUNNEL_CRED_FILE",
    "TUNNEL_CRED_CONTENTS",
];

/// A process that has been started, and waits on its standard input to be told its tunnel.
///
/// Starting is most of the time that cloudflared takes to connect. This way it can be done while
/// Envoy starts too.
pub struct Unassigned {
    child: Child,
    input: pipe::Sender,
    metrics: SocketAddr,
    protocol: Protocol,
    label: Label,
}

impl Unassigned {
    pub fn start(settings: &Settings, protocol: Protocol) -> io::Result<Self> {
        // The kernel picks a free port. If that is taken again by the time cloudflared binds it,
        // the restart picks another.
        let metrics = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
        let (reader, writer) = io::pipe()?;
        let input = pipe::Sender::from_owned_fd(writer.into())?;
        let mut command = command(settings, metrics, protocol);
        command.stdin(reader);
        let label = Label::new("cloudflared");
        let child = Child::spawn(command, label.clone())?;
        Ok(Self {
            child,
            input,
            metrics,
            protocol,
            label,
        })
    }

    /// Gives the process its token and its rules, upon which it connects.
    pub fn assign(self, tunnel: &str, spec: &Connector) -> Cloudflared {
        self.label.tunnel.get_or_init(|| tunnel.into());
        // Even a remotely managed tunnel is given its rules, because the edge sends it requests
        // before it sends it rules.
        let configuration = spec.rules.file(Some(&spec.token));
        let mut input = self.input;
        // If the write fails, the process has ended, which a probe will find.
        tokio::spawn(async move { input.write_all(configuration.as_bytes()).await });

        Cloudflared {
            child: self.child,
            connected: false,
            id: None,
            rules: None,
            label: self.label,
            spec: spec.clone(),
            metrics: self.metrics,
            has_answered: false,
            is_silent: false,
            silence: Silence::new(),
            protocol: self.protocol,
            has_connected: false,
            unconnected_since: Instant::now(),
        }
    }
}

fn command(settings: &Settings, metrics: SocketAddr, protocol: Protocol) -> Command {
    let grace_period = format!("{}ms", settings.drain_timeout.as_millis());
    let mut command = clean_command(&settings.cloudflared, is_inherited);
    command
        .args(["tunnel", "--no-autoupdate", "--config", "/dev/stdin", "run"])
        .env("HOME", &settings.state_dir)
        .env("TUNNEL_METRICS", metrics.to_string())
        .env("TUNNEL_LOG_OUTPUT", "json")
        .env("TUNNEL_GRACE_PERIOD", grace_period);
    if Protocol::chosen_by_user().is_none() {
        command.env(protocol::VARIABLE, protocol.value());
    }
    command
}

/// Whether cloudflared gets this variable of edgepod's environment.
fn is_inherited(name: &str) -> bool {
    if name.starts_with("TUNNEL_") {
        return !OURS_TO_SET.contains(&name);
    }
    name.starts_with("SSL_CERT_") || matches!(name, "GOMAXPROCS" | "GOMEMLIMIT" | "GOGC")
}

/// A process that has been told its tunnel.
pub struct Cloudflared {
    pub child: Child,
    /// Whether it was connected to the edge when it last answered a probe.
    pub connected: bool,
    /// The id by which Cloudflare knows this connector.
    pub id: Option<String>,
    /// Where it answers `/ready` and `/metrics`.
    pub metrics: SocketAddr,
    /// Whose rules it follows. This is asked only for a tunnel that came by its token.
    pub rules: Option<RulesInForce>,
    pub protocol: Protocol,
    /// Whether it has ever been connected.
    pub has_connected: bool,
    /// Whether it has ever answered a probe.
    pub has_answered: bool,
    /// Whether it has stopped answering probes.
    pub is_silent: bool,
    pub label: Label,
    spec: Connector,
    silence: Silence,
    unconnected_since: Instant,
}

/// The answer to `/config`.
#[derive(Deserialize)]
struct Applied {
    /// It is -1 until Cloudflare sends rules.
    version: i64,
    config: RuleList,
}

impl Cloudflared {
    /// Whether the process can serve `spec` without being replaced.
    pub fn fits(&self, spec: &Connector) -> bool {
        self.spec.token == spec.token && (spec.remote || self.spec.rules == spec.rules)
    }

    /// For how long it has failed to reach the edge. A process that the edge has refused has reached
    /// it.
    pub fn unheard_for(&self) -> Option<Duration> {
        let is_unheard = !self.connected && self.refusal().is_none();
        is_unheard.then(|| self.unconnected_since.elapsed())
    }

    /// Why the edge has turned the process away, since it was last connected.
    pub fn refusal(&self) -> Option<Refusal> {
        *self.label.refusal.borrow()
    }

    /// Updates `rules`. What was known stays while the process does not answer.
    pub async fn ask_for_rules(&mut self) {
        if let Some(rules) = self.rules_in_force().await {
            self.rules = Some(rules);
        }
    }

    async fn rules_in_force(&self) -> Option<RulesInForce> {
        let reply = self.get("/config").await?;
        let applied: Applied = serde_json::from_slice(reply.body()).ok()?;
        if applied.version >= 0 {
            return Some(RulesInForce::Remote(applied.config));
        }
        if self.rules.is_some() {
            return None;
        }
        // Remote rules may be on their way. cloudflared tells the edge its own only if none are.
        let reply = self.get("/metrics").await?;
        let text = std::str::from_utf8(reply.body()).ok()?;
        let pushes = children::figure(text, "cloudflared_config_local_config_pushes")?;
        (pushes > 0).then_some(RulesInForce::Ours)
    }

    /// Updates `connected` and `id`. Returns how the process ended, if it has died or hung.
    pub async fn probe(&mut self) -> Option<String> {
        let reply = self.get("/ready").await;
        if let Some(reply) = &reply {
            self.id = connector_id(reply.body());
            self.connected = reply.status().is_success();
            self.has_answered = true;
        }
        self.is_silent = self.has_answered && reply.is_none();
        if self.connected {
            self.label.refusal.send_replace(None);
            self.has_connected = true;
            self.unconnected_since = Instant::now();
        }

        let silence = self.silence.after_probe(reply.is_some());
        // Before cloudflared listens, it may be waiting out DNS lookups.
        let limit = if self.has_answered {
            HUNG_AFTER
        } else {
            HUNG_AFTER_WHILE_STARTING
        };
        match self.child.ending() {
            Some(ending) => Some(ending),
            None if silence > limit => Some(HUNG.into()),
            None => None,
        }
    }

    pub async fn get(&self, path: &str) -> Option<Response<Bytes>> {
        probe::get(TcpStream::connect(self.metrics), path, PROBE_TIMEOUT)
            .await
            .ok()
    }
}

/// Reads the body of an answer to `/ready`.
fn connector_id(body: &[u8]) -> Option<String> {
    let readiness: serde_json::Value = serde_json::from_slice(body).ok()?;
    readiness["connectorId"].as_str().map(String::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cloudflared_inherits_its_settings_and_no_credential() {
        for (name, expected) in [
            ("TUNNEL_REGION", true),
            ("SSL_CERT_FILE", true),
            ("GOMEMLIMIT", true),
            ("TUNNEL_TOKEN", false),
            ("CLOUDFLARE_API_TOKEN", false),
        ] {
            assert_eq!(is_inherited(name), expected, "{name}");
        }
    }
}
