//! The HTTP plumbing that the lab's servers and its visitor share.

use crate::{PATIENCE, eventually};
use bytes::Bytes;
use http::{HeaderMap, HeaderName, Request, Response};
use http_body_util::{BodyExt, Full, StreamBody, combinators::BoxBody};
use hyper::body::{Frame, Incoming};
use hyper::{client::conn::http1, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::Value;
use std::io::{Read, Write};
use std::net::SocketAddr;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::timeout;
use tokio_stream::{StreamExt, wrappers::ReceiverStream};

/// hyper would take 100, and Cloudflare takes far more.
const MAX_HEADERS: usize = 1000;

pub type Body = BoxBody<Bytes, anyhow::Error>;

pub fn boxed(body: Incoming) -> Body {
    body.map_err(anyhow::Error::from).boxed()
}

pub fn full(content: impl Into<Bytes>) -> Body {
    Full::new(content.into())
        .map_err(|never| match never {})
        .boxed()
}

/// A body that ends when the sender is dropped.
pub fn pipe() -> (mpsc::Sender<Bytes>, Body) {
    let (sender, receiver) = mpsc::channel(4);
    let frames = ReceiverStream::new(receiver).map(|chunk| Ok(Frame::data(chunk)));
    (sender, BodyExt::boxed(StreamBody::new(frames)))
}

/// A body of zeros that does not state its length.
pub fn mebibytes(count: u64) -> Body {
    static ZEROS: [u8; 1 << 20] = [0; 1 << 20];
    let frames = (0..count).map(|_| Ok(Frame::data(Bytes::from_static(&ZEROS))));
    BodyExt::boxed(StreamBody::new(tokio_stream::iter(frames)))
}

/// A header's value, or the empty text.
pub(crate) fn header_text<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    match headers.get(name) {
        Some(value) => value.to_str().unwrap_or_default(),
        None => "",
    }
}

pub fn respond(status: u16, content: impl Into<Bytes>) -> Response<Body> {
    Response::builder()
        .status(status)
        .body(full(content))
        .unwrap()
}

/// A TCP server. Dropping it closes the port and every connection.
pub struct Server {
    pub address: SocketAddr,
    task: JoinHandle<()>,
}

impl Server {
    /// Runs `connected` for each connection.
    pub fn start<F>(
        runtime: &Handle,
        address: SocketAddr,
        connected: impl Fn(TcpStream) -> F + Send + 'static,
    ) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let _inside = runtime.enter();
        let listener = listen(address);
        let address = listener.local_addr().unwrap();
        let task = runtime.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                stream.set_nodelay(true).ok();
                connections.spawn(connected(stream));
                while connections.try_join_next().is_some() {}
            }
        });
        Self { address, task }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.task.abort();
    }
}

fn listen(address: SocketAddr) -> TcpListener {
    let socket = match address {
        SocketAddr::V4(_) => TcpSocket::new_v4().unwrap(),
        SocketAddr::V6(_) => TcpSocket::new_v6().unwrap(),
    };
    socket.set_reuseaddr(true).unwrap();
    if let Err(error) = socket.bind(address) {
        panic!("cannot bind {address}: {error}");
    }
    socket.listen(1024).unwrap()
}

/// Speaks HTTP/1.1 or HTTP/2. An error from `answer` cuts the connection.
pub async fn serve<F>(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    answer: impl Fn(Request<Incoming>) -> F + Send + Sync + 'static,
) where
    F: Future<Output = anyhow::Result<Response<Body>>> + Send + 'static,
{
    let mut builder = hyper_util::server::conn::auto::Builder::new(TokioExecutor::new());
    builder.http1().max_headers(MAX_HEADERS);
    builder.http2().max_header_list_size(1 << 20);
    builder
        .serve_connection_with_upgrades(TokioIo::new(stream), service_fn(answer))
        .await
        .ok();
}

#[derive(Debug, Default)]
pub struct Reply {
    /// The status is 0 if no whole answer came.
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

impl Reply {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers
            .get(name)
            .map_or("", |value| value.to_str().unwrap())
    }

    /// The name of the echo server that answered, or else the status.
    pub fn outcome(&self) -> String {
        match self.json()["name"].as_str() {
            Some(name) => name.into(),
            None => self.status.to_string(),
        }
    }
}

/// Sends the path exactly as it is written.
pub async fn send(
    address: SocketAddr,
    request: Request<Body>,
) -> anyhow::Result<Response<Incoming>> {
    let stream = TcpStream::connect(address).await?;
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    Ok(sender.send_request(request).await?)
}

/// Sends a request, and reads the whole answer. Any failure is a reply with status 0.
pub async fn fetch(address: SocketAddr, request: Request<Body>) -> Reply {
    match timeout(PATIENCE * 2, try_fetch(address, request)).await {
        Ok(Ok(reply)) => reply,
        _ => Reply::default(),
    }
}

async fn try_fetch(address: SocketAddr, request: Request<Body>) -> anyhow::Result<Reply> {
    let (head, body) = send(address, request).await?.into_parts();
    let body = body.collect().await?.to_bytes();
    Ok(Reply {
        status: head.status.as_u16(),
        headers: head.headers,
        body: String::from_utf8_lossy(&body).into(),
    })
}

pub fn get(host: &str, path: &str) -> Request<Body> {
    Request::get(path)
        .header("host", host)
        .body(full(""))
        .unwrap()
}

/// A blocking connection, for a test that must hold one open or wrap it.
pub fn dial(address: SocketAddr) -> std::net::TcpStream {
    let stream = eventually("the port is open", || {
        std::net::TcpStream::connect(address).ok()
    });
    stream.set_read_timeout(Some(PATIENCE / 4)).unwrap();
    stream
}

/// Sends one request on a blocking connection, which stays open. The answer must state its length,
/// or have no body. Any failure is a reply with status 0.
pub fn exchange(stream: &mut (impl Read + Write), request_line: &str, host: &str) -> Reply {
    let request = format!("{request_line} HTTP/1.1\r\nHost: {host}\r\n\r\n");
    if stream.write_all(request.as_bytes()).is_err() {
        return Reply::default();
    }
    read_reply(stream).unwrap_or_default()
}

fn read_reply(stream: &mut impl Read) -> anyhow::Result<Reply> {
    let head = read_head(stream)?;
    // The head starts with `HTTP/1.1 200`.
    let status = head.get(9..12).unwrap_or_default().parse()?;
    let mut reply = Reply {
        status,
        ..Reply::default()
    };
    for (name, value) in head.lines().filter_map(|line| line.split_once(": ")) {
        if let (Ok(name), Ok(value)) = (name.parse::<HeaderName>(), value.parse()) {
            reply.headers.append(name, value);
        }
    }
    let mut body = vec![0; reply.header("content-length").parse().unwrap_or(0)];
    stream.read_exact(&mut body)?;
    reply.body = String::from_utf8(body)?;
    Ok(reply)
}

/// Reads a byte at a time, so as to take nothing that follows the head.
fn read_head(stream: &mut impl Read) -> anyhow::Result<String> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        let mut byte = [0];
        stream.read_exact(&mut byte)?;
        head.extend(byte);
    }
    Ok(String::from_utf8(head)?)
}
