//! `/healthz`, `/readyz` and `/metrics`: on a TCP port for scrapers, and a unix socket for probes.

use super::{certificates, children, hostnames, metrics, probe};
use crate::model::Model;
use crate::socket::listen_shared;
use anyhow::{Context, bail};
use bytes::Bytes;
use http::{Request, Response, StatusCode, header};
use http_body_util::Full;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use tokio::net::{TcpListener, TcpStream, UnixListener};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::{sleep, timeout};

/// The probes' socket, in the state folder.
pub const SOCKET: &str = "health.sock";
/// Every response names its install in this header.
const INSTALL_HEADER: &str = "edgepod-install";
const PLAIN_TEXT: &str = "text/plain";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const CONNECTION_LIFE: Duration = Duration::from_secs(10);
/// Others may reach the TCP port, and must not use up the process that answers the probes.
const MAX_TCP_CONNECTIONS: usize = 64;
const MAX_REQUEST_BYTES: usize = 16 << 10;

/// `Err` says what the pod is waiting for.
pub type Readiness = Result<(), String>;

#[derive(Clone)]
pub struct Health {
    /// The name that tells this install's pods from another install's.
    pub install: Arc<str>,
    pub readiness: watch::Receiver<Readiness>,
    pub served: watch::Receiver<Option<Arc<Model>>>,
}

impl Health {
    /// Opens the TCP port. It is shared with this install's next pod during an upgrade, and with
    /// nothing else.
    pub async fn bind(&self, address: SocketAddr) -> anyhow::Result<TcpListener> {
        let advice = format!(
            "cannot listen on {address}; free port {}, or change --health-address (chart: \
             ports.health)",
            address.port()
        );
        if self.is_used_by_another_install(address).await {
            bail!("{advice} and --origin-ports: another edgepod install on this node has them");
        }
        listen_shared(address).context(advice)
    }

    async fn is_used_by_another_install(&self, address: SocketAddr) -> bool {
        let connect = TcpStream::connect(address);
        let Ok(reply) = probe::get(connect, "/healthz", Duration::from_millis(500)).await else {
            return false;
        };
        let install = reply.headers().get(INSTALL_HEADER);
        install.is_some_and(|install| *install != *self.install)
    }

    /// Never returns.
    pub async fn serve(self, tcp: TcpListener, unix: UnixListener) {
        let places = Arc::new(Semaphore::new(MAX_TCP_CONNECTIONS));
        loop {
            if self.accept(&tcp, &unix, &places).await.is_err() {
                // The process is most likely out of file descriptors, so trying at once would spin.
                sleep(Duration::from_millis(100)).await;
            }
        }
    }

    async fn accept(
        &self,
        tcp: &TcpListener,
        unix: &UnixListener,
        places: &Arc<Semaphore>,
    ) -> std::io::Result<()> {
        tokio::select! {
            accepted = tcp.accept() => match places.clone().try_acquire_owned() {
                Ok(place) => self.spawn_connection(Box::new(accepted?.0), Some(place)),
                Err(_) => metrics::health_refusal(),
            },
            accepted = unix.accept() => self.spawn_connection(Box::new(accepted?.0), None),
        }
        Ok(())
    }

    fn spawn_connection(
        &self,
        stream: Box<dyn probe::Stream>,
        place: Option<OwnedSemaphorePermit>,
    ) {
        let health = self.clone();
        let service = service_fn(move |request: Request<_>| {
            let health = health.clone();
            let uri = request.uri().clone();
            async move { Ok::<_, Infallible>(health.respond(uri.path()).await) }
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .keep_alive(false)
            .max_buf_size(MAX_REQUEST_BYTES)
            .serve_connection(TokioIo::new(stream), service);
        tokio::spawn(async move {
            timeout(CONNECTION_LIFE, connection).await.ok();
            drop(place);
        });
    }

    async fn respond(&self, path: &str) -> Response<Full<Bytes>> {
        let readiness = self.readiness.borrow().clone();
        match (path, readiness) {
            ("/healthz", _) | ("/readyz", Ok(())) => self.line(StatusCode::OK, "ok"),
            ("/readyz", Err(why)) => self.line(StatusCode::SERVICE_UNAVAILABLE, &why),
            ("/metrics", readiness) => {
                let mut registry = children::read().await;
                hostnames::tally().register(&mut registry);
                let served = self.served.borrow().clone().unwrap_or_default();
                certificates::register(&mut registry, &served);
                let page = metrics::render(readiness.is_ok(), &registry);
                self.response(StatusCode::OK, OPEN_METRICS, page)
            }
            _ => self.line(StatusCode::NOT_FOUND, "try /healthz, /readyz or /metrics"),
        }
    }

    fn line(&self, status: StatusCode, text: &str) -> Response<Full<Bytes>> {
        self.response(status, PLAIN_TEXT, format!("{text}\n"))
    }

    fn response(
        &self,
        status: StatusCode,
        media_type: &str,
        body: String,
    ) -> Response<Full<Bytes>> {
        Response::builder()
            .status(status)
            .header(header::CONTENT_TYPE, media_type)
            .header(INSTALL_HEADER, &*self.install)
            .body(body.into())
            .unwrap_or_default()
    }
}
