//! The control port: accepts TLS connections, and gives each request the answer that its sender may
//! have.

use super::{Briefing, Hub, Identity};
use crate::channel;
use crate::handoff::wire::{self, Report, ReportReply};
use crate::handoff::{CANARY, proxy_name};
use crate::model::Key;
use crate::model::fault::HandoffFault;
use crate::socket::listen_shared;
use crate::telemetry::logs::OnChange;
use bytes::Bytes;
use http::{HeaderMap, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use serde::{Serialize, de::DeserializeOwned};
use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

const MAX_CONNECTIONS: usize = 1024;
const MAX_REQUEST_BYTES: usize = 1 << 20;
/// How long a handshake may take, and how long a request may.
const PATIENCE: Duration = Duration::from_secs(8);
const PAUSE_BEFORE_REOPENING: Duration = Duration::from_millis(200);

/// The body of a reply, or the status of a refusal.
type Answer = Result<Vec<u8>, StatusCode>;

impl Hub {
    /// Keeps the control port open for as long as the briefing has an identity. Never returns.
    pub async fn serve(&self, address: SocketAddr) {
        let mut briefings = self.briefing.subscribe();
        let mut log = OnChange::default();
        loop {
            let identity = briefings.borrow_and_update().identity.clone();
            let Some(identity) = identity else {
                channel::update(&self.fault, None);
                briefings
                    .wait_for(|briefing| briefing.identity.is_some())
                    .await
                    .ok();
                continue;
            };
            tokio::select! {
                _ = briefings.wait_for(|briefing| briefing.identity.as_ref() != Some(&identity)) => {}
                Err(error) = self.listen(address, &identity) => {
                    let error = error.to_string();
                    let fault = HandoffFault::ControlPortClosed { address, error };
                    log.warn(&fault);
                    channel::update(&self.fault, Some(fault.into()));
                }
            }
            sleep(PAUSE_BEFORE_REOPENING).await;
        }
    }

    /// Returns only with an error.
    async fn listen(&self, address: SocketAddr, identity: &Identity) -> anyhow::Result<()> {
        let tls = acceptor(identity)?;
        let listener = listen_shared(address)?;
        channel::update(&self.fault, None);

        let seats = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        // The connections are held here so that they close with the port. Their clients then find
        // the next pod on this port.
        let mut connections = JoinSet::new();
        loop {
            while connections.try_join_next().is_some() {}
            let seat = seats.clone().acquire_owned().await?;
            let (stream, peer) = listener.accept().await?;
            let hub = self.clone();
            let tls = tls.clone();
            connections.spawn(async move {
                hub.serve_connection(&tls, stream, peer.ip()).await;
                drop(seat);
            });
        }
    }

    async fn serve_connection(&self, tls: &TlsAcceptor, stream: TcpStream, peer: IpAddr) {
        let Ok(Ok(stream)) = timeout(PATIENCE, tls.accept(stream)).await else {
            return;
        };
        let service =
            service_fn(|request| async { Ok::<_, Infallible>(self.respond(peer, request).await) });
        http1::Builder::new()
            .timer(TokioTimer::new())
            .serve_connection(TokioIo::new(stream), service)
            .await
            .ok();
    }

    async fn respond(&self, peer: IpAddr, request: Request<Incoming>) -> Response<Full<Bytes>> {
        let (status, body) = match timeout(PATIENCE, self.answer(peer, request)).await {
            Ok(Ok(body)) => (StatusCode::OK, body),
            Ok(Err(refusal)) => (refusal, Vec::new()),
            Err(_) => (StatusCode::REQUEST_TIMEOUT, Vec::new()),
        };
        let mut response = Response::new(body.into());
        *response.status_mut() = status;
        response
    }

    async fn answer(&self, peer: IpAddr, request: Request<Incoming>) -> Answer {
        let (head, body) = request.into_parts();
        let token = bearer_token(&head.headers).ok_or(StatusCode::UNAUTHORIZED)?;
        let account = self.authenticator.authenticate(peer, token).await?;

        let briefing = self.briefing.borrow().clone();
        // A client cannot name a tunnel. It gets the one whose ServiceAccount it is.
        let tunnel = briefing
            .models
            .keys()
            .find(|tunnel| proxy_name(tunnel) == account);
        let body = read_body(body).await?;
        match (head.uri.path(), tunnel) {
            (wire::MODEL_PATH, Some(tunnel)) => self.answer_model_request(tunnel, &body).await,
            (wire::REPORT_PATH, Some(tunnel)) => self.answer_report(&briefing, tunnel, &body).await,
            (wire::REPORT_PATH, None) if account == Key::new(&briefing.namespace, CANARY) => {
                self.answer_canary(&briefing)
            }
            _ => Err(StatusCode::FORBIDDEN),
        }
    }

    async fn answer_model_request(&self, tunnel: &Key, body: &[u8]) -> Answer {
        match self.next_model(tunnel, &decode(body)?).await {
            Some(reply) => encode(&reply),
            None => Err(StatusCode::FORBIDDEN),
        }
    }

    async fn answer_report(&self, briefing: &Briefing, tunnel: &Key, body: &[u8]) -> Answer {
        let model = &briefing.models[tunnel].model;
        let report: Report = decode(body)?;
        // A controller pod shares the proxies' network, so its own way out proves nothing.
        let uplink_is_down = !report.connected && !briefing.is_controller && self.is_uplink_down();
        let blocked = self.hear(tunnel, model, report).await;
        encode(&ReportReply {
            peers: briefing.peers.clone(),
            blocked,
            from_controller: briefing.is_controller,
            advisory: briefing.is_controller && !briefing.handed_off.contains(tunnel),
            uplink_is_down,
        })
    }

    fn answer_canary(&self, briefing: &Briefing) -> Answer {
        self.state().reports.record_healthy_network();
        encode(&ReportReply {
            peers: briefing.peers.clone(),
            ..ReportReply::default()
        })
    }
}

fn acceptor((certificate, key): &Identity) -> anyhow::Result<TlsAcceptor> {
    let chain = vec![CertificateDer::from_pem_slice(certificate)?];
    let key = PrivateKeyDer::from_pem_slice(key)?;
    let config = rustls::ServerConfig::builder_with_provider(crate::tls::provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)?;
    Ok(TlsAcceptor::from(Arc::new(config)))
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let authorization = headers.get(header::AUTHORIZATION)?.to_str().ok()?;
    authorization.strip_prefix("Bearer ")
}

async fn read_body(body: Incoming) -> Result<Bytes, StatusCode> {
    match Limited::new(body, MAX_REQUEST_BYTES).collect().await {
        Ok(collected) => Ok(collected.to_bytes()),
        Err(_) => Err(StatusCode::BAD_REQUEST),
    }
}

fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<T, StatusCode> {
    serde_json::from_slice(body).map_err(|_| StatusCode::BAD_REQUEST)
}

fn encode(reply: &impl Serialize) -> Answer {
    serde_json::to_vec(reply).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
}
