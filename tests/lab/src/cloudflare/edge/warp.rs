//! What a WARP client sends, which the private network routes lead to a tunnel.

use super::carrier::{Cargo, Carrier};
use super::visitor::splice;
use super::{pick_connection, quic};
use crate::cloudflare::{Cloudflare, state::State};
use crate::http::{Body, pipe, respond};
use crate::text;
use futures::{SinkExt, StreamExt};
use http::{Request, Response};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use ipnet::IpNet;
use std::net::{IpAddr, SocketAddr};
use tokio_util::codec::LengthDelimitedCodec;

pub async fn connect_tcp(
    cloudflare: &Cloudflare,
    address: SocketAddr,
    client: OnUpgrade,
) -> anyhow::Result<Response<Body>> {
    let Some(carrier) = connection_for(&cloudflare.state(), address.ip()) else {
        return Ok(respond(503, "no route\n"));
    };
    let (to_origin, body) = pipe();
    let request = Request::get(format!("https://{address}/")).body(body)?;
    let Ok(reply) = carrier.send(Cargo::Tcp, request).await else {
        return Ok(respond(502, "cloudflared cannot connect\n"));
    };
    let status = reply.status().as_u16();
    tokio::spawn(splice(client, to_origin, reply.into_body()));
    Ok(respond(status, ""))
}

pub async fn connect_udp(
    cloudflare: &Cloudflare,
    address: SocketAddr,
    client: OnUpgrade,
) -> anyhow::Result<Response<Body>> {
    let found = connection_for(&cloudflare.state(), address.ip());
    let carrier = match found {
        Some(Carrier::Quic(carrier)) => carrier,
        Some(Carrier::Http2(_)) => return Ok(respond(501, "HTTP/2 carries no UDP\n")),
        None => return Ok(respond(503, "no route\n")),
    };
    let session = carrier.open_session(address).await?;
    tokio::spawn(relay_datagrams(client, session));
    Ok(respond(200, ""))
}

async fn relay_datagrams(client: OnUpgrade, mut session: quic::Session) -> anyhow::Result<()> {
    let mut client = LengthDelimitedCodec::builder()
        .length_field_type::<u16>()
        .new_framed(TokioIo::new(client.await?));
    loop {
        tokio::select! {
            sent = client.next() => match sent {
                Some(datagram) => session.send(&datagram?)?,
                None => return Ok(()),
            },
            Some(reply) = session.receive() => client.send(reply).await?,
        }
    }
}

/// A connection of the tunnel that has the narrowest route to `address`.
fn connection_for(state: &State, address: IpAddr) -> Option<Carrier> {
    let mut candidates = Vec::new();
    for route in &state.routes {
        if route["deleted_at"].is_null()
            && let Ok(network) = text(&route["network"]).parse::<IpNet>()
            && network.contains(&address)
        {
            candidates.push((network, text(&route["tunnel_id"])));
        }
    }
    let (_, tunnel) = candidates
        .into_iter()
        .max_by_key(|(network, _)| network.prefix_len())?;
    pick_connection(state, tunnel)
}
