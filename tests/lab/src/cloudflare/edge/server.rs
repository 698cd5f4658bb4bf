//! The addresses at which cloudflared connects, each by QUIC and by HTTP/2.

use super::{http2, quic};
use crate::cloudflare::Cloudflare;
use crate::http::Server;
use crate::pki::Identity;
use std::net::SocketAddr;
use tokio::runtime::Handle;

/// cloudflared opens one connection for each address, up to this many.
const ADDRESSES: u16 = 4;

/// Dropping it closes the ports and every connection.
pub struct EdgeServer {
    pub address: SocketAddr,
    _quic: quic::Server,
    _http2: Server,
}

/// The ports from `first` on. If that is 0, the kernel chooses each.
pub fn addresses(first: SocketAddr) -> Vec<SocketAddr> {
    let port = |offset| match first.port() {
        0 => 0,
        port => port + offset,
    };
    let ports = (0..ADDRESSES).map(port);
    ports
        .map(|port| SocketAddr::new(first.ip(), port))
        .collect()
}

impl EdgeServer {
    pub fn start(
        runtime: &Handle,
        address: SocketAddr,
        identity: &Identity,
        cloudflare: &Cloudflare,
    ) -> Self {
        let tls = identity.acceptor();
        let shared = cloudflare.clone();
        let http2 = Server::start(runtime, address, move |stream| {
            http2::serve(shared.clone(), tls.clone(), stream)
        });
        Self {
            address: http2.address,
            _quic: quic::Server::start(runtime, http2.address, identity, cloudflare.clone()),
            _http2: http2,
        }
    }
}
