//! The tunnel over QUIC. cloudflared's first stream is the control stream, and the edge opens one
//! for each request and each call of its own.

mod calls;
mod datagrams;
mod streams;

pub use datagrams::Session;

use super::link::Link;
use super::rpc;
use crate::cloudflare::Cloudflare;
use crate::http::pipe;
use crate::pki::Identity;
use quinn::crypto::rustls::QuicServerConfig;
use quinn::{Endpoint, EndpointConfig, RecvStream, SendStream, ServerConfig, TokioRuntime};
use socket2::{Domain, Socket, Type};
use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;
use tokio::runtime::Handle;

const ALPN: &[u8] = b"argotunnel";
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);
const STREAM_WINDOW: u32 = 256 << 10;
/// At Cloudflare, origins that stop reading do not hold up the others.
const SEND_WINDOW: u64 = 1 << 30;
const SOCKET_BUFFER: usize = 4 << 20;

#[derive(Clone)]
pub struct Carrier {
    connection: quinn::Connection,
    sessions: datagrams::Sessions,
}

/// Dropping it closes every connection.
pub struct Server(Endpoint);

impl Server {
    pub fn start(
        runtime: &Handle,
        address: SocketAddr,
        identity: &Identity,
        cloudflare: Cloudflare,
    ) -> Self {
        let _inside = runtime.enter();
        let socket = bind(address).unwrap_or_else(|error| panic!("cannot bind {address}: {error}"));
        let config = Some(server_config(identity));
        let runner = Arc::new(TokioRuntime);
        let endpoint = Endpoint::new(EndpointConfig::default(), config, socket, runner).unwrap();
        let accepting = endpoint.clone();
        runtime.spawn(async move {
            while let Some(incoming) = accepting.accept().await {
                tokio::spawn(converse(cloudflare.clone(), incoming));
            }
        });
        Self(endpoint)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.0.close(0_u8.into(), b"");
    }
}

fn bind(address: SocketAddr) -> std::io::Result<UdpSocket> {
    let socket = Socket::new(Domain::for_address(address), Type::DGRAM, None)?;
    // The last server's socket stays open for as long as any visitor holds one of its streams.
    socket.set_reuse_address(true)?;
    socket.set_recv_buffer_size(SOCKET_BUFFER)?;
    socket.bind(&address.into())?;
    Ok(socket.into())
}

fn server_config(identity: &Identity) -> ServerConfig {
    let mut tls = identity.server_config();
    tls.alpn_protocols = vec![ALPN.into()];
    let mut config = ServerConfig::with_crypto(Arc::new(QuicServerConfig::try_from(tls).unwrap()));
    let mut transport = quinn::TransportConfig::default();
    transport
        .max_idle_timeout(IDLE_TIMEOUT.try_into().ok())
        .stream_receive_window(STREAM_WINDOW.into())
        .send_window(SEND_WINDOW);
    config.transport_config(transport.into());
    config
}

async fn converse(cloudflare: Cloudflare, incoming: quinn::Incoming) -> anyhow::Result<()> {
    let carrier = Carrier {
        connection: incoming.await?,
        sessions: datagrams::Sessions::default(),
    };
    let (outbound, calls) = carrier.connection.accept_bi().await?;
    let (replies, body) = pipe();
    tokio::spawn(streams::write_body(body, outbound));

    let link = Link::new(cloudflare, super::Carrier::Quic(carrier.clone()));
    let ended = tokio::select! {
        ended = link.serve(calls, replies) => ended,
        ended = carrier.receive_datagrams() => ended,
        ended = carrier.accept_calls() => ended,
    };
    carrier.connection.close(0_u8.into(), b"");
    ended
}

impl Carrier {
    pub fn is_closed(&self) -> bool {
        self.connection.close_reason().is_some()
    }

    /// cloudflared opens a further stream to say that a UDP session has ended.
    async fn accept_calls(&self) -> anyhow::Result<()> {
        loop {
            let (outbound, inbound) = self.connection.accept_bi().await?;
            tokio::spawn(acknowledge_calls(outbound, inbound));
        }
    }
}

async fn acknowledge_calls(
    mut outbound: SendStream,
    mut inbound: RecvStream,
) -> anyhow::Result<()> {
    inbound.read_exact(&mut [0; calls::SIGNATURE.len()]).await?;
    loop {
        let question = rpc::next_question(&mut inbound).await?;
        outbound.write_chunk(question.answer()).await?;
    }
}
