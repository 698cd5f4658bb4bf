//! Serves the page and its data, to this user's browser alone.
//!
//! Loopback is open to the machine's other users, and to every site that the browser has open. So each
//! path starts with a random key, and a request must name loopback as its host, which a site that has
//! pointed its own name here cannot do.

use super::board::{Board, Show, Wish};
use anyhow::anyhow;
use bytes::Bytes;
use http::uri::Authority;
use http::{Method, Request, Response, StatusCode, header};
use http_body_util::Full;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use ring::rand::{SecureRandom, SystemRandom};
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use subtle::ConstantTimeEq;
use tokio::net::TcpListener;
use tokio::sync::watch;

const PLAIN_TEXT: &str = "text/plain; charset=utf-8";
/// The name, media type and content of each part of the page.
const FILES: [(&str, &str, &str); 3] = [
    (
        "",
        "text/html; charset=utf-8",
        include_str!("page/index.html"),
    ),
    ("style.css", "text/css", include_str!("page/style.css")),
    ("app.js", "text/javascript", include_str!("page/app.js")),
];
const HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
         img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'",
    ),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
];
const DEFAULT_LIMIT: usize = 100;

#[derive(Clone)]
pub struct Server {
    key: Arc<str>,
    board: watch::Receiver<Arc<Board>>,
    looks: watch::Sender<()>,
}

impl Server {
    pub fn new(
        board: watch::Receiver<Arc<Board>>,
        looks: watch::Sender<()>,
    ) -> anyhow::Result<Self> {
        let mut key = [0; 16];
        SystemRandom::new()
            .fill(&mut key)
            .map_err(|_| anyhow!("the system gives no random numbers"))?;
        let key = hex::encode(key).into();
        Ok(Self { key, board, looks })
    }

    pub fn address(&self, socket: SocketAddr) -> String {
        format!("http://{socket}/{}/", self.key)
    }

    /// Never returns.
    pub async fn serve(&self, listener: TcpListener) {
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                // The process is most likely out of file descriptors, so trying at once would spin.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let server = self.clone();
            let service = service_fn(move |request| {
                std::future::ready(Ok::<_, Infallible>(server.respond(&request)))
            });
            let mut connections = http1::Builder::new();
            connections.timer(TokioTimer::new());
            tokio::spawn(connections.serve_connection(TokioIo::new(stream), service));
        }
    }

    fn respond(&self, request: &Request<Incoming>) -> Response<Full<Bytes>> {
        let Some(name) = self.file_asked_for(request) else {
            let advice = "Open the whole address that `edgepod dashboard` has printed.\n";
            return response(StatusCode::FORBIDDEN, PLAIN_TEXT, advice);
        };
        if request.method() != Method::GET {
            return response(
                StatusCode::METHOD_NOT_ALLOWED,
                PLAIN_TEXT,
                "It only shows.\n",
            );
        }
        if name == "board" {
            self.looks.send_replace(());
            let wish = wish(request.uri().query().unwrap_or_default());
            let excerpt = self.board.borrow().excerpt(&wish);
            return response(StatusCode::OK, "application/json", excerpt.to_string());
        }
        match FILES.into_iter().find(|(file, ..)| *file == name) {
            Some((_, media_type, content)) => response(StatusCode::OK, media_type, content),
            None => response(
                StatusCode::NOT_FOUND,
                PLAIN_TEXT,
                "There is no such file.\n",
            ),
        }
    }

    /// Returns `None` unless the request has the key, and is for loopback. Any port will do, since
    /// `ssh -L` may have changed it.
    fn file_asked_for<'r>(&self, request: &'r Request<Incoming>) -> Option<&'r str> {
        let host = Authority::try_from(request.headers().get(header::HOST)?.as_bytes()).ok()?;
        let (key, name) = request.uri().path().strip_prefix('/')?.split_once('/')?;
        let is_loopback = matches!(host.host(), "127.0.0.1" | "localhost" | "[::1]");
        let has_key = bool::from(key.as_bytes().ct_eq(self.key.as_bytes()));
        (is_loopback && has_key).then_some(name)
    }
}

fn wish(query: &str) -> Wish {
    let parameter = |wanted: &str| {
        let mut pairs = url::form_urlencoded::parse(query.as_bytes());
        let (_, value) = pairs.find(|(name, _)| name == wanted)?;
        Some(value.trim().to_lowercase())
    };
    Wish {
        find: parameter("find").unwrap_or_default(),
        show: parameter("show")
            .and_then(|show| show.parse().ok())
            .unwrap_or(Show::All),
        limit: parameter("limit")
            .and_then(|limit| limit.parse().ok())
            .unwrap_or(DEFAULT_LIMIT),
    }
}

fn response(status: StatusCode, media_type: &str, body: impl Into<Bytes>) -> Response<Full<Bytes>> {
    let mut response = Response::builder()
        .status(status)
        .header(header::CONTENT_TYPE, media_type);
    for (name, value) in HEADERS {
        response = response.header(name, value);
    }
    response.body(Full::new(body.into())).unwrap_or_default()
}
