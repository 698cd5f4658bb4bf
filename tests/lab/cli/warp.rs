//! A stand-in for the WARP client, which leads the cluster's addresses to the stand-in's edge.
//!
//! It runs in a network namespace to which those addresses are local, so that any program there can
//! dial them, and can reach them only through a tunnel.

use anyhow::ensure;
use bytes::Bytes;
use edgepod_lab::cloudflare::UDP_HEADER;
use edgepod_lab::http::full;
use futures::{SinkExt, StreamExt};
use http::Request;
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::sync::Arc;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::runtime::Runtime;
use tokio::sync::mpsc;
use tokio_util::codec::LengthDelimitedCodec;

/// How many datagrams of one client may wait while its session opens.
const BACKLOG: usize = 64;

/// Opens each port that standard input names, in lines such as `UDP 10.96.0.10:53`.
pub fn run(runtime: &Runtime, edge: SocketAddr) -> anyhow::Result<()> {
    let mut opened = HashSet::new();
    for line in std::io::stdin().lines() {
        let line = line?;
        let (protocol, address) = line.split_once(' ').unwrap_or_default();
        // A headless Service has no address.
        let Ok(address) = address.parse::<SocketAddr>() else {
            continue;
        };
        if !opened.insert(line.clone()) {
            continue;
        }
        if protocol == "UDP" {
            let socket = runtime.block_on(UdpSocket::bind(address))?;
            runtime.spawn(pass_datagrams(edge, Arc::new(socket)));
        } else {
            let listener = runtime.block_on(TcpListener::bind(address))?;
            runtime.spawn(pass_connections(edge, listener));
        }
    }
    Ok(())
}

async fn connect(
    edge: SocketAddr,
    request: http::request::Builder,
) -> anyhow::Result<TokioIo<Upgraded>> {
    let stream = TcpStream::connect(edge).await?;
    stream.set_nodelay(true)?;
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection.with_upgrades());
    let reply = sender.send_request(request.body(full(""))?).await?;
    ensure!(
        reply.status().is_success(),
        "the edge answers {}",
        reply.status()
    );
    Ok(TokioIo::new(hyper::upgrade::on(reply).await?))
}

async fn pass_connections(edge: SocketAddr, listener: TcpListener) -> anyhow::Result<()> {
    let target = listener.local_addr()?;
    loop {
        let (mut client, _) = listener.accept().await?;
        tokio::spawn(async move {
            let mut tunnel = connect(edge, Request::connect(target.to_string())).await?;
            anyhow::Ok(copy_bidirectional(&mut client, &mut tunnel).await?)
        });
    }
}

/// Each client's address and port has a session of its own.
async fn pass_datagrams(edge: SocketAddr, socket: Arc<UdpSocket>) -> anyhow::Result<()> {
    let mut sessions: HashMap<SocketAddr, mpsc::Sender<Bytes>> = HashMap::new();
    let mut buffer = vec![0; u16::MAX.into()];
    loop {
        let (length, client) = socket.recv_from(&mut buffer).await?;
        sessions.retain(|_, session| !session.is_closed());
        let session = sessions.entry(client).or_insert_with(|| {
            let (sender, receiver) = mpsc::channel(BACKLOG);
            tokio::spawn(run_session(edge, socket.clone(), client, receiver));
            sender
        });
        session
            .try_send(Bytes::copy_from_slice(&buffer[..length]))
            .ok();
    }
}

async fn run_session(
    edge: SocketAddr,
    socket: Arc<UdpSocket>,
    client: SocketAddr,
    mut sent: mpsc::Receiver<Bytes>,
) -> anyhow::Result<()> {
    let request = Request::connect(socket.local_addr()?.to_string()).header(UDP_HEADER, "1");
    let mut tunnel = LengthDelimitedCodec::builder()
        .length_field_type::<u16>()
        .new_framed(connect(edge, request).await?);
    loop {
        tokio::select! {
            Some(datagram) = sent.recv() => tunnel.send(datagram).await?,
            reply = tunnel.next() => {
                let Some(reply) = reply else {
                    return Ok(());
                };
                socket.send_to(&reply?, client).await?;
            }
        }
    }
}
