//! The sample app. It answers with the request as JSON, and echoes WebSocket messages.
//!
//! `?delay_ms=N` answers late, `?status=N` answers with that status, `?events=N` sends N
//! server-sent events, one a second, and `?mebibytes=N` sends that much.

use crate::http::{Body, Server, full, mebibytes, pipe, serve};
use crate::pki::Identity;
use bytes::Bytes;
use futures::StreamExt;
use http::{HeaderMap, Request, Response, Uri, uri::PathAndQuery};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use serde_json::{Map, Value, json};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_rustls::TlsAcceptor;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::{handshake::derive_accept_key, protocol::Role};

pub struct Echo {
    pub server: Server,
    requests: Arc<AtomicUsize>,
    is_hung: Arc<AtomicBool>,
}

impl Echo {
    pub fn start(
        runtime: &Handle,
        name: &str,
        address: SocketAddr,
        tls: Option<&Identity>,
    ) -> Self {
        let requests = Arc::new(AtomicUsize::new(0));
        let is_hung = Arc::new(AtomicBool::new(false));
        let app = App {
            name: name.into(),
            tls_server_name: None,
            requests: requests.clone(),
            is_hung: is_hung.clone(),
        };
        let tls = tls.map(Identity::acceptor);
        let server = Server::start(runtime, address, move |stream| {
            app.clone().serve_connection(tls.clone(), stream)
        });
        Self {
            server,
            requests,
            is_hung,
        }
    }

    /// While it hangs, it takes requests and never answers them.
    pub fn hang(&self, is_hung: bool) {
        self.is_hung.store(is_hung, Ordering::Relaxed);
    }

    /// How many requests have begun.
    pub fn requests(&self) -> usize {
        self.requests.load(Ordering::Relaxed)
    }
}

/// The app as one connection sees it.
#[derive(Clone)]
struct App {
    name: String,
    tls_server_name: Option<String>,
    requests: Arc<AtomicUsize>,
    is_hung: Arc<AtomicBool>,
}

impl App {
    async fn serve_connection(mut self, tls: Option<TlsAcceptor>, stream: TcpStream) {
        let Some(tls) = tls else {
            serve(stream, move |request| self.clone().answer(request)).await;
            return;
        };
        if let Ok(stream) = tls.accept(stream).await {
            let (_, session) = stream.get_ref();
            self.tls_server_name = session.server_name().map(str::to_owned);
            serve(stream, move |request| self.clone().answer(request)).await;
        }
    }

    async fn answer(self, request: Request<Incoming>) -> anyhow::Result<Response<Body>> {
        self.requests.fetch_add(1, Ordering::Relaxed);
        if self.is_hung.load(Ordering::Relaxed) {
            std::future::pending::<()>().await;
        }
        if let Some(key) = request.headers().get("sec-websocket-key") {
            let response = Response::builder()
                .status(101)
                .header("connection", "upgrade")
                .header("upgrade", "websocket")
                .header("sec-websocket-accept", derive_accept_key(key.as_bytes()))
                .body(full(""))?;
            tokio::spawn(echo_messages(request));
            return Ok(response);
        }
        if let Some(count) = parameter(request.uri(), "events") {
            let (sender, events) = pipe();
            tokio::spawn(send_events(sender, count));
            let response = Response::builder().header("content-type", "text/event-stream");
            return Ok(response.body(events)?);
        }
        if let Some(count) = parameter(request.uri(), "mebibytes") {
            return Ok(Response::new(mebibytes(count)));
        }
        self.describe(request).await
    }

    async fn describe(self, request: Request<Incoming>) -> anyhow::Result<Response<Body>> {
        let (head, mut body) = request.into_parts();
        let mut body_bytes = 0;
        while let Some(frame) = body.frame().await {
            body_bytes += frame?.data_ref().map_or(0, Bytes::len);
        }
        if let Some(delay) = parameter(&head.uri, "delay_ms") {
            sleep(Duration::from_millis(delay)).await;
        }

        let headers = headers_as_json(&head.headers);
        let description = json!({
            "name": self.name,
            "method": head.method.as_str(),
            "host": head.uri.host().or(headers.get("host").and_then(Value::as_str)),
            "path": head.uri.path_and_query().map(PathAndQuery::as_str),
            "protocol": format!("{:?}", head.version),
            "tlsServerName": self.tls_server_name,
            "headers": headers,
            "bodyBytes": body_bytes,
        });
        let status = parameter(&head.uri, "status").unwrap_or(200);
        let response = Response::builder()
            .status(u16::try_from(status)?)
            .header("content-type", "application/json");
        Ok(response.body(full(format!("{description:#}\n")))?)
    }
}

async fn echo_messages(request: Request<Incoming>) -> anyhow::Result<()> {
    let stream = TokioIo::new(hyper::upgrade::on(request).await?);
    let socket = WebSocketStream::from_raw_socket(stream, Role::Server, None).await;
    let (sink, messages) = socket.split();
    Ok(messages.forward(sink).await?)
}

async fn send_events(sender: mpsc::Sender<Bytes>, count: u64) -> anyhow::Result<()> {
    for number in 0..count {
        let event = json!({"number": number, "sent": jiff::Timestamp::now().as_millisecond()});
        sender.send(format!("data: {event}\n\n").into()).await?;
        sleep(Duration::from_secs(1)).await;
    }
    Ok(())
}

fn parameter(uri: &Uri, wanted: &str) -> Option<u64> {
    let mut parameters = url::form_urlencoded::parse(uri.query()?.as_bytes());
    let (_, value) = parameters.find(|(name, _)| name == wanted)?;
    value.parse().ok()
}

/// The values of a repeated header are joined by commas.
fn headers_as_json(headers: &HeaderMap) -> Map<String, Value> {
    let mut joined = Map::new();
    for name in headers.keys() {
        let values: Vec<_> = headers
            .get_all(name)
            .iter()
            .map(|value| String::from_utf8_lossy(value.as_bytes()))
            .collect();
        joined.insert(name.to_string(), values.join(", ").into());
    }
    joined
}
