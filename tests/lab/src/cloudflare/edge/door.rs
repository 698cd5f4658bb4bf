//! The one port at which clients come to the stand-in.
//!
//! A request, with TLS or without, is passed on as if it had come by HTTPS. `CONNECT` opens the
//! other ways in:
//!
//! | Target | Then |
//! |---|---|
//! | a name, port 80 | requests that count as plain HTTP |
//! | `ID.cfargotunnel.com` | requests to that tunnel, whatever their host. Only the lab has this |
//! | an IP address | a WARP client's connection, by the private network routes |
//! | an IP address, with [`UDP_HEADER`] | its datagrams, each after two bytes of length |
//!
//! A request may choose the address that it comes from, with [`VISITOR_HEADER`].

use super::visitor::{Way, visit};
use super::{TUNNEL_SUFFIX, warp};
use crate::cloudflare::{Cloudflare, UDP_HEADER, VISITOR_HEADER};
use crate::http::{Body, respond, serve};
use crate::pki::Authority;
use http::{Method, Request, Response};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use std::io;
use std::sync::Arc;
use tokio::net::TcpStream;
use tokio_rustls::server::TlsStream;

/// The first byte that a TLS client sends.
const TLS_HANDSHAKE: u8 = 0x16;

pub async fn open(cloudflare: Cloudflare, authority: Arc<Authority>, stream: TcpStream) {
    let Ok(peer) = stream.peer_addr() else {
        return;
    };
    let mut first_byte = [0];
    if stream.peek(&mut first_byte).await.is_err() {
        return;
    }
    let way = Way {
        visitor: peer.ip(),
        scheme: "https",
        tunnel: None,
    };
    let certifier = cloudflare.clone();
    let answer = move |request| answer(cloudflare.clone(), way.clone(), request);
    if first_byte != [TLS_HANDSHAKE] {
        serve(stream, answer).await;
    } else if let Ok(stream) = shake_hands(&certifier, &authority, stream).await {
        serve(stream, answer).await;
    }
}

async fn shake_hands(
    cloudflare: &Cloudflare,
    authority: &Authority,
    stream: TcpStream,
) -> io::Result<TlsStream<TcpStream>> {
    let mut names = cloudflare.state().names_on_certificates();
    names.push(stream.local_addr()?.ip().to_string());
    let names: Vec<&str> = names.iter().map(String::as_str).collect();
    authority.issue(&names).acceptor().accept(stream).await
}

async fn answer(
    cloudflare: Cloudflare,
    mut way: Way,
    mut request: Request<Incoming>,
) -> anyhow::Result<Response<Body>> {
    if let Some(address) = request.headers_mut().remove(VISITOR_HEADER) {
        way.visitor = address.to_str()?.parse()?;
    }
    let target = match request.uri().authority() {
        Some(target) if request.method() == Method::CONNECT => target.clone(),
        _ => return visit(cloudflare, way, request).await,
    };
    let is_udp = request.headers().contains_key(UDP_HEADER);
    let upgraded = hyper::upgrade::on(request);
    if let Ok(address) = target.as_str().parse() {
        if is_udp {
            return warp::connect_udp(&cloudflare, address, upgraded).await;
        }
        return warp::connect_tcp(&cloudflare, address, upgraded).await;
    }

    let way = Way {
        visitor: way.visitor,
        scheme: if target.port_u16() == Some(443) {
            "https"
        } else {
            "http"
        },
        tunnel: target.host().strip_suffix(TUNNEL_SUFFIX).map(str::to_owned),
    };
    tokio::spawn(async move {
        if let Ok(stream) = upgraded.await {
            let answer = move |request| visit(cloudflare.clone(), way.clone(), request);
            serve(TokioIo::new(stream), answer).await;
        }
    });
    Ok(respond(200, ""))
}
