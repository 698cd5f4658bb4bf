//! One large download and one large upload, at each entrance.

use super::{Finding, LAN, Node};
use anyhow::ensure;
use edgepod_lab::http::{fetch, get, mebibytes, send};
use http::Request;
use http_body_util::BodyExt;
use std::net::SocketAddr;
use std::time::Instant;

const MEBIBYTES: u64 = 1024;
const ROUNDS: usize = 5;

/// It prints the median times, by which two builds can be compared.
pub fn one_gibibyte(node: &Node) -> Finding {
    let (host, _app) = node.publish("transfer", 1);
    let runtime = &node.lab.runtime;
    let mut finding = Finding {
        seen: String::new(),
        holds: true,
    };
    for (name, entrance) in [("tunnel", node.lab.stand_in.visitors), ("LAN", LAN)] {
        let down = median_seconds(|| runtime.block_on(download(entrance, &host)));
        let up = median_seconds(|| runtime.block_on(upload(entrance, &host)));
        for (direction, outcome) in [("down", down), ("up", up)] {
            finding.holds &= outcome.is_ok();
            finding.seen += &match outcome {
                Ok(seconds) => format!("{name} {direction} {seconds:.2} s; "),
                Err(error) => format!("{name} {direction}: {error}; "),
            };
        }
    }
    finding
}

/// `transfer` returns how many bytes arrived.
fn median_seconds(transfer: impl Fn() -> anyhow::Result<u64>) -> anyhow::Result<f64> {
    let mut times = Vec::new();
    for _ in 0..ROUNDS {
        let began = Instant::now();
        let bytes = transfer()?;
        ensure!(bytes == MEBIBYTES << 20, "{bytes} bytes arrived");
        times.push(began.elapsed());
    }
    times.sort();
    Ok(times[ROUNDS / 2].as_secs_f64())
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
