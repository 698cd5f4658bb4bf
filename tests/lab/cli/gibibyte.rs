//! One large download or upload, timed.

use anyhow::ensure;
use edgepod_lab::http::{fetch, get, mebibytes, send};
use http::Request;
use http_body_util::BodyExt;
use std::net::SocketAddr;
use std::time::Instant;

pub const MEBIBYTES: u64 = 1024;

#[derive(Clone, Copy, Debug)]
pub enum Direction {
    Down,
    Up,
}

impl Direction {
    pub const BOTH: [Self; 2] = [Self::Down, Self::Up];

    /// `host` must lead to an echo server.
    pub async fn seconds(self, entrance: SocketAddr, host: &str) -> anyhow::Result<f64> {
        let began = Instant::now();
        let bytes = match self {
            Self::Down => download(entrance, host).await?,
            Self::Up => upload(entrance, host).await?,
        };
        ensure!(bytes == MEBIBYTES << 20, "{bytes} bytes arrived");
        Ok(began.elapsed().as_secs_f64())
    }
}

async fn download(entrance: SocketAddr, host: &str) -> anyhow::Result<u64> {
    let request = get(host, &format!("/?mebibytes={MEBIBYTES}"));
    let mut body = send(entrance, request).await?.into_body();
    let mut bytes = 0;
    while let Some(frame) = body.frame().await {
        bytes += frame?.into_data().unwrap_or_default().len() as u64;
    }
    Ok(bytes)
}

async fn upload(entrance: SocketAddr, host: &str) -> anyhow::Result<u64> {
    let request = Request::post("/").header("host", host);
    let reply = fetch(entrance, request.body(mebibytes(MEBIBYTES))?).await;
    Ok(reply.json()["bodyBytes"].as_u64().unwrap_or(0))
}
