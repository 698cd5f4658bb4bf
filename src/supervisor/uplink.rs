//! Whether Cloudflare's edge can be reached from this pod at all.
//!
//! To cloudflared a dead uplink looks like blocked UDP, and after an outage it waits for up to
//! minutes before it tries again. A dial of our own tells the two apart, and says when to try.

use crate::model::fault::WayOut;
use futures::future::{FutureExt, select_ok};
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;
use tokio::net::{TcpStream, UdpSocket, lookup_host};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

const DEFAULT_EDGE: &str = "region1.v2.argotunnel.com:7844";
const DIAL_TIMEOUT: Duration = Duration::from_secs(2);
const DIAL_INTERVAL: Duration = Duration::from_secs(1);
/// The outcome of a dial is believed for this long after the dial began.
const MEMORY: Duration = Duration::from_secs(6);
/// The start of a QUIC packet of a version that is reserved for this: a server answers with the
/// versions that it speaks. Two connection ids of 8 bytes follow it.
const UNKNOWN_QUIC_VERSION: &[u8] = b"\xc0\x0a\x0a\x0a\x0a\x08edgepod1\x08edgepod2";
/// A QUIC server ignores a first packet that is shorter.
const QUIC_GREETING_BYTES: usize = 1200;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Uplink {
    Up,
    Down,
}

/// Dials in the background, and only while someone asks.
#[derive(Default)]
pub struct Sensor {
    dialling: JoinSet<Uplink>,
    last_began: Option<Instant>,
    outcome: Option<(Uplink, Instant)>,
}

impl Sensor {
    /// What a recent dial found, if there has been one.
    pub fn read(&mut self) -> Option<Uplink> {
        if let Some(Ok(uplink)) = self.dialling.try_join_next() {
            self.outcome = self.last_began.map(|began| (uplink, began));
        }
        let is_due = self
            .last_began
            .is_none_or(|began| began.elapsed() >= DIAL_INTERVAL);
        if is_due && self.dialling.is_empty() {
            self.last_began = Some(Instant::now());
            self.dialling.spawn(sense());
        }
        let (uplink, began) = self.outcome?;
        (began.elapsed() < MEMORY).then_some(uplink)
    }
}

async fn sense() -> Uplink {
    match dial(DIAL_TIMEOUT).await {
        WayOut::Open { .. } => Uplink::Up,
        _ => Uplink::Down,
    }
}

/// The way is open if the edge answers by TCP or by UDP. The lookup and the dial each get `patience`.
pub async fn dial(patience: Duration) -> WayOut {
    let edge = edge(
        std::env::var("TUNNEL_EDGE").ok(),
        std::env::var("TUNNEL_REGION").ok(),
    );
    let Ok(Ok(addresses)) = timeout(patience, lookup_host(edge.clone())).await else {
        return WayOut::Unresolved { edge };
    };
    // One address of each family is enough.
    let addresses: Vec<_> = addresses.collect();
    let first_of = |family: fn(&SocketAddr) -> bool| addresses.iter().copied().find(family);
    let mut dials = Vec::new();
    for address in [SocketAddr::is_ipv4, SocketAddr::is_ipv6]
        .into_iter()
        .filter_map(first_of)
    {
        dials.push(greet_by_tcp(address).boxed());
        dials.push(greet_by_udp(address).boxed());
    }
    if dials.is_empty() {
        return WayOut::Unresolved { edge };
    }
    match timeout(patience, select_ok(dials)).await {
        Ok(Ok(_)) => WayOut::Open { edge },
        _ => WayOut::Silent { edge },
    }
}

/// The first address that cloudflared dials, given its two variables.
fn edge(chosen: Option<String>, region: Option<String>) -> String {
    if let Some(first) = chosen.as_deref().and_then(|list| list.split(',').next()) {
        return first.trim().into();
    }
    match region.filter(|region| !region.is_empty()) {
        Some(region) => format!("{region}-{DEFAULT_EDGE}"),
        None => DEFAULT_EDGE.into(),
    }
}

async fn greet_by_tcp(address: SocketAddr) -> io::Result<()> {
    TcpStream::connect(address).await?;
    Ok(())
}

async fn greet_by_udp(address: SocketAddr) -> io::Result<()> {
    let socket = match address {
        SocketAddr::V4(_) => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).await?,
        SocketAddr::V6(_) => UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)).await?,
    };
    let mut packet = UNKNOWN_QUIC_VERSION.to_vec();
    packet.resize(QUIC_GREETING_BYTES, 0);
    socket.connect(address).await?;
    socket.send(&packet).await?;
    socket.recv(&mut packet).await?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_edge_is_the_one_that_cloudflared_dials() {
        for (chosen, region, expected) in [
            (None, None, "region1.v2.argotunnel.com:7844"),
            (None, Some("us"), "us-region1.v2.argotunnel.com:7844"),
            (Some("[::1]:1,[::1]:2"), Some("us"), "[::1]:1"),
        ] {
            let found = edge(chosen.map(String::from), region.map(String::from));
            assert_eq!(found, expected);
        }
    }
}
