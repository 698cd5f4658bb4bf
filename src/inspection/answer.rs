//! One GET, and what its answer shows of who gave it.

use crate::model::hostname::Host;
use crate::telemetry::probe::Stream;
use bytes::Bytes;
use http::{Request, header};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::time::Duration;
use tokio::time::timeout;

pub const PATIENCE: Duration = Duration::from_secs(4);
const USER_AGENT: &str = concat!("edgepod-doctor/", env!("CARGO_PKG_VERSION"));
const MAX_ERROR_PAGE_BYTES: usize = 64 << 10;
/// The status with which Cloudflare says that it has nowhere to send a request.
pub const NO_ORIGIN: u16 = 530;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Reply {
    Answered(Answer),
    TimedOut,
    Failed(String),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Answer {
    pub status: u16,
    pub milliseconds: u64,
    /// Envoy had no answer from a backend to give.
    pub failure: Option<Failure>,
    pub is_by_cloudflare: bool,
    /// Cloudflare has answered in the tunnel's place: with a login, a challenge or its cache.
    pub is_stopped_at_edge: bool,
    /// No record leads to a tunnel: Cloudflare's error 1016.
    pub lacks_record: bool,
}

/// The JSON of `envoy::failure_page`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    pub hop: String,
    pub error: String,
    pub message: String,
    #[serde(default)]
    pub detail: String,
}

impl Reply {
    pub fn answer(&self) -> Option<&Answer> {
        match self {
            Self::Answered(answer) => Some(answer),
            Self::TimedOut | Self::Failed(_) => None,
        }
    }
}

impl fmt::Display for Reply {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Answered(answer) => write!(formatter, "{}", answer.status),
            Self::TimedOut => write!(formatter, "no answer in {} s", PATIENCE.as_secs()),
            Self::Failed(why) => write!(formatter, "no answer ({why})"),
        }
    }
}

/// It carries no credentials, follows no redirect, and reads a body only if that is an error's.
pub async fn get(stream: impl Stream, host: &Host, path: &str) -> Reply {
    match timeout(PATIENCE, exchange(stream, host, path)).await {
        Ok(Ok(answer)) => Reply::Answered(answer),
        Ok(Err(error)) => Reply::Failed(format!("{error:#}")),
        Err(_) => Reply::TimedOut,
    }
}

async fn exchange(stream: impl Stream, host: &Host, path: &str) -> anyhow::Result<Answer> {
    let began = tokio::time::Instant::now();
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let request = Request::get(path)
        .header(header::HOST, host.as_str())
        .header(header::USER_AGENT, USER_AGENT)
        .header(header::ACCEPT, "application/json, */*")
        .header(header::CACHE_CONTROL, "no-cache")
        .header("x-forwarded-proto", "https")
        .body(Empty::<Bytes>::new())?;
    let (head, body) = sender.send_request(request).await?.into_parts();
    let milliseconds = began.elapsed().as_millis() as u64;

    let status = head.status.as_u16();
    let mut page = Bytes::new();
    if status >= 400
        && let Ok(collected) = Limited::new(body, MAX_ERROR_PAGE_BYTES).collect().await
    {
        page = collected.to_bytes();
    }
    let header = |name| {
        let value = head.headers.get(name);
        value
            .and_then(|value| value.to_str().ok())
            .unwrap_or_default()
    };
    Ok(Answer {
        status,
        milliseconds,
        failure: serde_json::from_slice(&page).ok(),
        is_by_cloudflare: header("server") == "cloudflare",
        is_stopped_at_edge: header("location").contains("/cdn-cgi/access/")
            || !header("cf-mitigated").is_empty()
            || matches!(header("cf-cache-status"), "HIT" | "STALE" | "UPDATING"),
        lacks_record: status == NO_ORIGIN && String::from_utf8_lossy(&page).contains(" 1016"),
    })
}
