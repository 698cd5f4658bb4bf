//! The life of one connection from a cloudflared: it registers, is sent its rules, and says goodbye.

use super::Carrier;
use super::rpc::{self, Ask, Management, Registration};
use crate::cloudflare::Cloudflare;
use crate::cloudflare::state::{Connection, now};
use anyhow::bail;
use bytes::Bytes;
use futures::AsyncRead;
use serde_json::Value;
use std::ops::Range;
use std::time::Duration;
use tokio::sync::mpsc;
use tokio::time::sleep;

const MAX_CONNECTORS_PER_TUNNEL: usize = 25;
const RULES_POLL_INTERVAL: Duration = Duration::from_millis(25);
/// For so many milliseconds after a goodbye, Cloudflare still sends the connection requests.
const GOODBYE_MILLISECONDS: Range<u64> = 1000..2000;

/// The connection is taken out of service when this is dropped.
pub struct Link {
    cloudflare: Cloudflare,
    /// The id of its [`Connection`], which exists once cloudflared has registered.
    id: String,
    carrier: Carrier,
}

impl Link {
    pub fn new(cloudflare: Cloudflare, carrier: Carrier) -> Self {
        let id = cloudflare.state().new_uuid();
        Self {
            cloudflare,
            id,
            carrier,
        }
    }

    /// `calls` and `replies` are the control stream. Returns when the connection has closed, or has
    /// been cleaned away through the API.
    pub async fn serve(
        self,
        calls: impl AsyncRead + Unpin,
        replies: mpsc::Sender<Bytes>,
    ) -> anyhow::Result<()> {
        let control = async {
            self.answer_calls(calls, replies).await.ok();
            // After the goodbye, the connection stays open for the requests in flight.
            std::future::pending::<()>().await;
        };
        tokio::select! {
            () = control => Ok(()),
            ended = self.keep_rules_current() => ended,
        }
    }

    async fn answer_calls(
        &self,
        mut calls: impl AsyncRead + Unpin,
        replies: mpsc::Sender<Bytes>,
    ) -> anyhow::Result<()> {
        loop {
            let question = rpc::next_question(&mut calls).await?;
            let reply = match &question.ask {
                Ask::Register(registration) => {
                    question.answer_registration(self.register(registration))
                }
                Ask::Unregister => {
                    sleep(Duration::from_millis(fastrand::u64(GOODBYE_MILLISECONDS))).await;
                    self.unregister();
                    question.answer()
                }
                Ask::Bootstrap | Ask::Other => question.answer(),
            };
            replies.send(reply).await?;
        }
    }

    /// Sends each new version of the tunnel's rules.
    async fn keep_rules_current(&self) -> anyhow::Result<()> {
        while self.tunnel().is_none() {
            if self.carrier.is_closed() {
                return Ok(());
            }
            sleep(RULES_POLL_INTERVAL).await;
        }
        let delay = self.cloudflare.state().config_delay;
        sleep(delay + RULES_POLL_INTERVAL).await;

        let mut sent_version = 0;
        while !self.carrier.is_closed() {
            let Some(tunnel) = self.tunnel() else {
                bail!("cleaned away");
            };
            if let Some((version, config)) = self.rules_after(&tunnel, sent_version) {
                let applied = self.carrier.send_rules(version, &config).await?;
                self.with_record(|connection| connection.config_version = applied);
                sent_version = version;
            }
            sleep(RULES_POLL_INTERVAL).await;
        }
        Ok(())
    }

    /// The id of the tunnel, for as long as this connection is on record.
    fn tunnel(&self) -> Option<String> {
        self.with_record(|connection| connection.tunnel.clone())
    }

    /// The tunnel's version and configuration, if they are newer than `version`.
    fn rules_after(&self, tunnel: &str, version: i64) -> Option<(i64, Value)> {
        let state = self.cloudflare.state();
        let mut tunnels = state.tunnels.iter();
        let newer = tunnels.find(|stored| stored.id == tunnel && stored.version > version)?;
        Some((newer.version, newer.config.clone()))
    }

    fn with_record<T>(&self, action: impl FnOnce(&mut Connection) -> T) -> Option<T> {
        let mut state = self.cloudflare.state();
        let mut connections = state.connections.iter_mut();
        connections
            .find(|connection| connection.id == self.id)
            .map(action)
    }

    /// `Err` is the cause that cloudflared is told.
    fn register(&self, registration: &Registration) -> Result<Management, &'static str> {
        let mut state = self.cloudflare.state();
        let mut others = state.live_connectors_of(&registration.tunnel);
        others.remove(&registration.connector);
        let tunnel = state.tunnels.iter_mut().find(|tunnel| {
            tunnel.id == registration.tunnel
                && tunnel.account == registration.account
                && tunnel.deleted_at.is_none()
        });
        let Some(tunnel) = tunnel else {
            return Err("Unauthorized: Tunnel not found");
        };
        if tunnel.secret != registration.secret {
            return Err("Unauthorized: Invalid tunnel secret");
        }
        if others.len() >= MAX_CONNECTORS_PER_TUNNEL {
            return Err("Too many connections");
        }

        tunnel.active_at = Some(now());
        let management = if tunnel.remote {
            Management::Remote
        } else {
            Management::Local
        };
        state.connections.push(Connection {
            id: self.id.clone(),
            tunnel: registration.tunnel.clone(),
            connector: registration.connector.clone(),
            version: registration.version.clone(),
            opened_at: now(),
            config_version: 0,
            carrier: Some(self.carrier.clone()),
        });
        Ok(management)
    }

    fn unregister(&self) {
        let ended = self.with_record(|connection| {
            connection.carrier.take()?;
            Some(connection.tunnel.clone())
        });
        for tunnel in &mut self.cloudflare.state().tunnels {
            if ended == Some(Some(tunnel.id.clone())) {
                tunnel.inactive_at = Some(now());
            }
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.unregister();
    }
}
