//! The edge as cloudflared sees it. cloudflared dials, and then acts as the HTTP/2 server.

use super::UPGRADE;
use super::rpc::{self, Management, Registrar, Registration};
use crate::cloudflare::Cloudflare;
use crate::cloudflare::state::{Connection, now};
use crate::http::{Body, full, pipe};
use anyhow::{Context, bail};
use http::Request;
use http_body_util::BodyExt;
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use serde_json::{Value, json};
use std::time::Duration;
use tokio::io::DuplexStream;
use tokio::net::TcpStream;
use tokio::time::sleep;
use tokio_rustls::TlsAcceptor;

const MAX_CONNECTIONS_PER_TUNNEL: usize = 25;
/// A node that loses power says no goodbye. Cloudflare gives up on a QUIC connection after 5 s of
/// silence, and this and [`PING_TIMEOUT`] add up to the same for HTTP/2.
const PING_AFTER: Duration = Duration::from_secs(1);
const PING_TIMEOUT: Duration = Duration::from_secs(4);
const RULES_POLL_INTERVAL: Duration = Duration::from_millis(25);
/// The limit that counts is on the headers as the origin wrote them.
const MAX_PACKED_HEADERS: u32 = 1 << 20;
const STREAM_WINDOW: u32 = 256 << 10;
/// At Cloudflare, visitors who stop reading do not hold up the others.
const CONNECTION_WINDOW: u32 = i32::MAX as u32;
const RELAY_BYTES: usize = 256 << 10;

pub async fn serve_connector(cloudflare: Cloudflare, tls: TlsAcceptor, stream: TcpStream) {
    let Ok(mut stream) = tls.accept(stream).await else {
        return;
    };
    // The connection's own tasks outlive this one, so they get the socket through a relay that does
    // not.
    let (near, mut far) = tokio::io::duplex(RELAY_BYTES);
    tokio::select! {
        _ = tokio::io::copy_bidirectional(&mut stream, &mut far) => {}
        _ = converse(cloudflare, near) => {}
    }
}

async fn converse(cloudflare: Cloudflare, stream: DuplexStream) -> anyhow::Result<()> {
    let (sender, connection) = http2::Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        .keep_alive_interval(PING_AFTER)
        .keep_alive_timeout(PING_TIMEOUT)
        .keep_alive_while_idle(true)
        .max_header_list_size(MAX_PACKED_HEADERS)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .handshake(TokioIo::new(stream))
        .await?;
    tokio::spawn(connection);

    let id = cloudflare.state().new_uuid();
    let link = Link {
        cloudflare,
        id,
        sender,
    };
    let control = async {
        link.serve_control_stream().await.ok();
        // After the goodbye, the connection stays open for the requests in flight.
        std::future::pending::<()>().await;
    };
    tokio::select! {
        () = control => Ok(()),
        ended = link.keep_rules_current() => ended,
    }
}

/// One connection from a cloudflared. It is taken out of service when this is dropped.
struct Link {
    cloudflare: Cloudflare,
    /// The id of its [`Connection`], which exists once cloudflared has registered.
    id: String,
    sender: SendRequest<Body>,
}

impl Link {
    async fn serve_control_stream(&self) -> anyhow::Result<()> {
        let (replies, body) = pipe();
        let request = Request::post("https://edge/")
            .header(UPGRADE, "control-stream")
            .body(body)?;
        let mut calls = self.sender.clone().send_request(request).await?.into_body();
        let mut buffer = Vec::new();
        while let Some(frame) = calls.frame().await {
            buffer.extend(frame?.into_data().unwrap_or_default());
            for reply in rpc::answer_all(&mut buffer, self)? {
                replies.send(reply.into()).await?;
            }
        }
        Ok(())
    }

    /// Sends each new version of the tunnel's rules. Returns when the connection has closed, or has
    /// been cleaned away through the API.
    async fn keep_rules_current(&self) -> anyhow::Result<()> {
        while self.tunnel().is_none() {
            if self.sender.is_closed() {
                return Ok(());
            }
            sleep(RULES_POLL_INTERVAL).await;
        }
        let delay = self.cloudflare.state().config_delay;
        sleep(delay + RULES_POLL_INTERVAL).await;

        let mut sent_version = 0;
        while !self.sender.is_closed() {
            let Some(tunnel) = self.tunnel() else {
                bail!("cleaned away");
            };
            if let Some((version, config)) = self.rules_after(&tunnel, sent_version) {
                self.send_rules(version, &config).await?;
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

    async fn send_rules(&self, version: i64, config: &Value) -> anyhow::Result<()> {
        let update = json!({"version": version, "config": config});
        let request = Request::put("https://edge/")
            .header(UPGRADE, "update-configuration")
            .body(full(update.to_string()))?;
        let response = self.sender.clone().send_request(request).await?;
        let body = response.into_body().collect().await?.to_bytes();
        let reply: Value = serde_json::from_slice(&body)?;
        let applied = reply["lastAppliedVersion"]
            .as_i64()
            .context("no version in the answer")?;
        self.with_record(|connection| connection.config_version = applied);
        Ok(())
    }

    fn with_record<T>(&self, action: impl FnOnce(&mut Connection) -> T) -> Option<T> {
        let mut state = self.cloudflare.state();
        let mut connections = state.connections.iter_mut();
        connections
            .find(|connection| connection.id == self.id)
            .map(action)
    }
}

impl Registrar for Link {
    fn register(&self, registration: Registration) -> Result<Management, &'static str> {
        let mut state = self.cloudflare.state();
        let live_connections = state
            .connections_of(&registration.tunnel)
            .filter(|connection| connection.is_live())
            .count();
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
        if live_connections >= MAX_CONNECTIONS_PER_TUNNEL {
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
            tunnel: registration.tunnel,
            connector: registration.connector,
            opened_at: now(),
            config_version: 0,
            sender: Some(self.sender.clone()),
        });
        Ok(management)
    }

    fn unregister(&self) {
        self.with_record(|connection| connection.sender = None);
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.unregister();
    }
}
