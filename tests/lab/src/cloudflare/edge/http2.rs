//! The tunnel over HTTP/2. cloudflared dials, and then acts as the server.

use super::carrier::Cargo;
use super::link::Link;
use crate::cloudflare::Cloudflare;
use crate::http::{Body, boxed, full, header_text, pipe};
use anyhow::Context;
use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD as BASE64};
use futures::TryStreamExt;
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response};
use http_body_util::BodyExt;
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use serde_json::{Value, json};
use std::time::Duration;
use tokio::io::DuplexStream;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

/// This header tells cloudflared that a stream is something other than a plain request.
pub const UPGRADE: &str = "cf-cloudflared-proxy-connection-upgrade";
/// A node that loses power says no goodbye. Cloudflare gives up on a QUIC connection after 5 s of
/// silence, and this and [`PING_TIMEOUT`] add up to the same for HTTP/2.
const PING_AFTER: Duration = Duration::from_secs(1);
const PING_TIMEOUT: Duration = Duration::from_secs(4);
/// The limit that counts is on the headers as the origin wrote them.
const MAX_PACKED_HEADERS: u32 = 1 << 20;
const STREAM_WINDOW: u32 = 256 << 10;
/// At Cloudflare, visitors who stop reading do not hold up the others.
const CONNECTION_WINDOW: u32 = i32::MAX as u32;
const RELAY_BYTES: usize = 256 << 10;

#[derive(Clone)]
pub struct Carrier(SendRequest<Body>);

pub async fn serve(cloudflare: Cloudflare, tls: TlsAcceptor, stream: TcpStream) {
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
    let (mut sender, connection) = http2::Builder::new(TokioExecutor::new())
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

    let (replies, body) = pipe();
    let request = Request::post("https://edge/")
        .header(UPGRADE, "control-stream")
        .body(body)?;
    let calls = sender.send_request(request).await?.into_data_stream();
    let calls = calls.map_err(std::io::Error::other).into_async_read();
    let link = Link::new(cloudflare, super::Carrier::Http2(Carrier(sender)));
    link.serve(calls, replies).await
}

impl Carrier {
    pub async fn send(
        &self,
        cargo: Cargo,
        mut request: Request<Body>,
    ) -> anyhow::Result<Response<Body>> {
        let mark = match cargo {
            Cargo::Http => None,
            Cargo::WebSocket => Some((UPGRADE, "websocket")),
            Cargo::Tcp => Some(("cf-cloudflared-proxy-src", "warp")),
        };
        if let Some((name, value)) = mark {
            let value = HeaderValue::from_static(value);
            request.headers_mut().insert(name, value);
        }
        let mut response = self.0.clone().send_request(request).await?;
        *response.headers_mut() = unpack(response.headers())?;
        Ok(response.map(boxed))
    }

    pub async fn send_rules(&self, version: i64, config: &Value) -> anyhow::Result<i64> {
        let update = json!({"version": version, "config": config});
        let request = Request::put("https://edge/")
            .header(UPGRADE, "update-configuration")
            .body(full(update.to_string()))?;
        let response = self.0.clone().send_request(request).await?;
        let body = response.into_body().collect().await?.to_bytes();
        let reply: Value = serde_json::from_slice(&body)?;
        let applied = reply["lastAppliedVersion"].as_i64();
        applied.context("no version in the answer")
    }

    pub fn is_closed(&self) -> bool {
        self.0.is_closed()
    }
}

/// cloudflared packs the origin's headers into one, as base64 `name:value` pairs.
fn unpack(from_connector: &HeaderMap) -> anyhow::Result<HeaderMap> {
    let packed = header_text(from_connector, "cf-cloudflared-response-headers");
    let mut headers = HeaderMap::new();
    for (name, value) in packed.split(';').filter_map(|pair| pair.split_once(':')) {
        let name = HeaderName::from_bytes(&BASE64.decode(name)?)?;
        let value = HeaderValue::from_bytes(&BASE64.decode(value)?)?;
        headers.append(name, value);
    }
    Ok(headers)
}
