//! The edge as a visitor sees it. A host leads to a load balancer or a proxied record, that to a
//! tunnel, and that to a connected cloudflared.

use super::carrier::{Cargo, Carrier};
use super::{DeadEnd, balancing, dns, http2, pick_connection};
use crate::cloudflare::{Cloudflare, access::KEYS_PATH, state::State};
use crate::http::{Body, boxed, full, header_text, pipe, respond};
use bytes::Bytes;
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderValue, Request, Response, header};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use std::net::IpAddr;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc;

const MAX_UPLOAD: u64 = 100_000_000;
/// It holds for a request and for a response.
const MAX_HEADER_BYTES: usize = 128 << 10;
/// These headers of a visitor's are not passed on.
const DROPPED_HEADERS: [&str; 8] = [
    "host",
    "connection",
    "keep-alive",
    "transfer-encoding",
    "upgrade",
    "te",
    "x-real-ip",
    http2::UPGRADE,
];

/// How a visitor came.
#[derive(Clone)]
pub struct Way {
    pub visitor: IpAddr,
    pub scheme: &'static str,
    /// A tunnel to use in place of the one that the host leads to.
    pub tunnel: Option<String>,
}

struct Destination {
    connection: Carrier,
    /// The cookie of a load balancer with session affinity.
    cookie: Option<String>,
}

pub async fn visit(
    cloudflare: Cloudflare,
    way: Way,
    request: Request<Incoming>,
) -> anyhow::Result<Response<Body>> {
    let mut response = pass_on(cloudflare, way, request).await?;
    let server = HeaderValue::from_static("cloudflare");
    response.headers_mut().insert(header::SERVER, server);
    Ok(response)
}

async fn pass_on(
    cloudflare: Cloudflare,
    way: Way,
    mut request: Request<Incoming>,
) -> anyhow::Result<Response<Body>> {
    let host = match request.uri().authority() {
        Some(authority) => authority.to_string(),
        None => header_text(request.headers(), "host").into(),
    };
    if let Some(answer) = answer_at_edge(&cloudflare, &way, &host, &mut request) {
        return Ok(answer);
    }
    let destination = destination(&cloudflare.state(), &way, &host, request.headers());
    let Destination { connection, cookie } = match destination {
        Ok(destination) => destination,
        Err(dead_end) => return Ok(respond(530, format!("error code: {}\n", dead_end as u16))),
    };
    let Some(mut response) = forward(connection, &way, &host, request).await? else {
        return Ok(respond(502, "error code: 502\n"));
    };
    if let Some(cookie) = cookie {
        response
            .headers_mut()
            .append(header::SET_COOKIE, cookie.parse()?);
    }
    Ok(response)
}

/// The answer to a request that goes no further than the edge.
fn answer_at_edge(
    cloudflare: &Cloudflare,
    way: &Way,
    host: &str,
    request: &mut Request<Incoming>,
) -> Option<Response<Body>> {
    let length = header_text(request.headers(), "content-length").parse::<u64>();
    if length.is_ok_and(|length| length > MAX_UPLOAD) {
        return Some(respond(413, "Payload Too Large\n"));
    }
    if header_text(request.headers(), "content-type").starts_with("application/grpc")
        && request.version() == http::Version::HTTP_2
    {
        return Some(respond(
            403,
            "A public hostname of a tunnel carries no gRPC\n",
        ));
    }
    if is_too_large(request.headers()) {
        return Some(respond(400, "Request Header Or Cookie Too Large\n"));
    }
    let access = &mut cloudflare.state().access;
    if host == access.team_domain && request.uri().path() == KEYS_PATH {
        if !request.headers().contains_key(header::USER_AGENT) && !access.admits_nameless_clients {
            return Some(respond(403, "error code: 1010\n"));
        }
        return Some(respond(200, access.published_keys().to_string()));
    }
    let path = request.uri().path().to_owned();
    access.turn_away(host, &path, way.visitor, request.headers_mut())
}

fn is_too_large(headers: &HeaderMap) -> bool {
    let lines = headers.iter();
    let lengths = lines.map(|(name, value)| name.as_str().len() + value.len() + ": \r\n".len());
    lengths.sum::<usize>() > MAX_HEADER_BYTES
}

fn destination(
    state: &State,
    way: &Way,
    host: &str,
    headers: &HeaderMap,
) -> Result<Destination, DeadEnd> {
    let steered = balancing::steer(state, host, headers);
    let tunnel = match (&way.tunnel, &steered) {
        (Some(tunnel), _) => tunnel.clone(),
        (None, Some(steered)) => steered.tunnel.clone().ok_or(DeadEnd::NoConnection)?,
        (None, None) => dns::tunnel_for(state, host)?,
    };
    Ok(Destination {
        connection: pick_connection(state, &tunnel).ok_or(DeadEnd::NoConnection)?,
        cookie: steered.and_then(|steered| steered.cookie),
    })
}

/// Passes a request to cloudflared. Returns `None` if cloudflared gives no answer.
async fn forward(
    connection: Carrier,
    way: &Way,
    host: &str,
    mut request: Request<Incoming>,
) -> anyhow::Result<Option<Response<Body>>> {
    let is_websocket = header_text(request.headers(), "upgrade").eq_ignore_ascii_case("websocket");
    let upgraded = hyper::upgrade::on(&mut request);
    let (head, body) = request.into_parts();
    let headers = headers_for_origin(head.headers, way)?;
    let (to_origin, messages) = pipe();
    let (cargo, body) = if is_websocket {
        (Cargo::WebSocket, messages)
    } else {
        (Cargo::Http, boxed(body))
    };
    let path = head.uri.path_and_query().map_or("/", PathAndQuery::as_str);
    let mut request = Request::builder()
        .method(head.method)
        .uri(format!("https://{host}{path}"))
        .body(body)?;
    *request.headers_mut() = headers;
    let Ok(reply) = connection.send(cargo, request).await else {
        return Ok(None);
    };

    let (head, body) = reply.into_parts();
    let headers = headers_for_visitor(head.headers);
    if is_too_large(&headers) {
        return Ok(Some(respond(520, "error code: 520\n")));
    }
    let mut response = if is_websocket && headers.contains_key("sec-websocket-accept") {
        tokio::spawn(splice(upgraded, to_origin, body));
        Response::builder().status(101).body(full(""))?
    } else {
        Response::builder().status(head.status).body(body)?
    };
    *response.headers_mut() = headers;
    Ok(Some(response))
}

fn headers_for_origin(mut headers: HeaderMap, way: &Way) -> anyhow::Result<HeaderMap> {
    for name in DROPPED_HEADERS {
        headers.remove(name);
    }
    let visitor = way.visitor.to_string();
    // Whatever the visitor says of earlier hops is kept, unchecked.
    let mut hops: Vec<&str> = headers
        .get_all("x-forwarded-for")
        .iter()
        .filter_map(|value| value.to_str().ok())
        .collect();
    hops.push(&visitor);
    let hops = hops.join(",");

    for (name, value) in [
        ("x-forwarded-proto", way.scheme),
        ("cf-visitor", &format!(r#"{{"scheme":"{}"}}"#, way.scheme)),
        ("cdn-loop", "cloudflare"),
        ("accept-encoding", "br, gzip"),
        ("x-forwarded-for", &hops),
        ("cf-connecting-ip", &visitor),
        ("cf-ray", &format!("{:016x}-LAB", fastrand::u64(..))),
    ] {
        headers.insert(name, value.parse()?);
    }
    Ok(headers)
}

fn headers_for_visitor(mut headers: HeaderMap) -> HeaderMap {
    headers.remove(header::TRANSFER_ENCODING);
    headers.remove("cloudflare-cdn-cache-control");
    headers
}

/// Joins a visitor's upgraded connection to a stream of cloudflared's, until either side ends.
pub async fn splice(
    upgraded: OnUpgrade,
    to_origin: mpsc::Sender<Bytes>,
    mut from_origin: Body,
) -> anyhow::Result<()> {
    let (mut reader, mut writer) = tokio::io::split(TokioIo::new(upgraded.await?));
    let inbound = async {
        let mut buffer = vec![0; 16 << 10];
        loop {
            let length = reader.read(&mut buffer).await?;
            if length == 0 {
                return anyhow::Ok(());
            }
            let chunk = Bytes::copy_from_slice(&buffer[..length]);
            to_origin.send(chunk).await?;
        }
    };
    let outbound = async {
        while let Some(frame) = from_origin.frame().await {
            let chunk = frame?.into_data().unwrap_or_default();
            writer.write_all(&chunk).await?;
        }
        anyhow::Ok(())
    };
    tokio::select! {
        ended = inbound => ended,
        ended = outbound => ended,
    }
}
