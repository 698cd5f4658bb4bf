//! The HTTP client with which the gate calls auth services and identity providers. The data plane
//! probes endpoints with it too, and the controller calls Consul.
//!
//! It looks up no name and follows no redirect. It connects to the addresses that the model has for
//! an endpoint, so it reaches nothing that a backend could not be.

mod connect;
#[cfg(test)]
mod tests;
mod tls;

use crate::model::chain::Certificates;
use crate::model::fingerprint;
use crate::model::policy::{Checks, Endpoint};
use crate::model::upstream::{ServicePort, Transport, Upstream};
use anyhow::{Context, anyhow};
use bytes::Bytes;
use connect::Connector;
use http::header::{HOST, USER_AGENT};
use http::{HeaderValue, Request, Response, StatusCode, Uri};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::client::legacy;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use lru::LruCache;
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use tokio::sync::{Semaphore, watch};

/// How long a call may take, from waiting for its turn to the end of the body.
const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_BODY_BYTES: usize = 1 << 20;
/// Further calls to one server wait, so that a slow one cannot use up the process's descriptors.
const MAX_CALLS_PER_SERVER: usize = 256;
/// Further calls fail at once. It counts those that are under way too.
const MAX_WAITING_PER_SERVER: usize = 2048;
const MAX_IDLE_PER_SERVER: usize = 32;
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_POOLS: NonZeroUsize = NonZeroUsize::new(256).unwrap();

/// The part of a model that says how to reach endpoints.
#[derive(Clone, Debug, Default)]
pub struct Directory {
    pub addresses: BTreeMap<ServicePort, Vec<SocketAddr>>,
    pub certificates: BTreeMap<String, Arc<Certificates>>,
}

impl Directory {
    /// Copies what the checks' endpoints need, in the place of what it had for them.
    pub fn add(
        &mut self,
        checks: &Checks,
        addresses: &BTreeMap<ServicePort, Vec<SocketAddr>>,
        certificates: &BTreeMap<String, Arc<Certificates>>,
    ) {
        for endpoint in checks.demands.iter().flat_map(|demand| demand.endpoints()) {
            self.add_endpoint(endpoint, addresses, certificates);
        }
    }

    pub fn add_endpoint(
        &mut self,
        endpoint: &Endpoint,
        addresses: &BTreeMap<ServicePort, Vec<SocketAddr>>,
        certificates: &BTreeMap<String, Arc<Certificates>>,
    ) {
        let target = &endpoint.upstream.target;
        let found = addresses.get(target).cloned().unwrap_or_default();
        self.addresses.insert(target.clone(), found);
        for name in endpoint.upstream.certificates() {
            match certificates.get(name) {
                Some(found) => self.certificates.insert(name.clone(), found.clone()),
                None => self.certificates.remove(name),
            };
        }
    }
}

pub struct Client {
    directory: watch::Receiver<Directory>,
    machine_roots: tls::MachineRoots,
    /// By the fingerprint of all that their connections were made from.
    pools: Mutex<LruCache<u64, Arc<Pool>>>,
}

/// The connections to one server.
struct Pool {
    connections: legacy::Client<Connector, Full<Bytes>>,
    places: Semaphore,
    turns: Semaphore,
}

impl Client {
    pub fn new(directory: watch::Receiver<Directory>, ca_bundle: PathBuf) -> Self {
        Self {
            directory,
            machine_roots: tls::MachineRoots::at(ca_bundle),
            pools: Mutex::new(LruCache::sparse(MAX_POOLS)),
        }
    }

    /// The request's URI is a path and a query. Its Host header is needed only for an endpoint that
    /// has no authority. No error quotes the request or the answer.
    pub async fn call(
        &self,
        endpoint: &Endpoint,
        request: Request<Bytes>,
    ) -> anyhow::Result<Response<Bytes>> {
        let target = &endpoint.upstream.target;
        let addresses = self.directory.borrow().addresses.get(target).cloned();
        self.call_at(&addresses.unwrap_or_default(), endpoint, request)
            .await
    }

    /// The same, for an endpoint that the model does not know. The caller vouches for `addresses`.
    pub async fn call_at(
        &self,
        addresses: &[SocketAddr],
        endpoint: &Endpoint,
        mut request: Request<Bytes>,
    ) -> anyhow::Result<Response<Bytes>> {
        direct_to(endpoint, &mut request)?;
        let pool = self.pool(addresses, endpoint)?;
        let exchange = tokio::time::timeout(TIMEOUT, pool.exchange(request));
        let outcome = exchange.await;
        outcome.map_err(|_| anyhow!("it did not answer in {} s", TIMEOUT.as_secs()))?
    }

    /// Whether anything at all comes of a request within `patience`: the start of any answer, a
    /// refusal, or a failed handshake.
    pub async fn stirs(&self, address: SocketAddr, upstream: Upstream, patience: Duration) -> bool {
        let mut transport = upstream.transport;
        transport.connect_timeout = Some(patience * 2);
        let transport = transport.with_any_certificate();
        let outcome = tokio::time::timeout(patience, self.knock(address, &transport));
        outcome.await.is_ok()
    }

    /// Sends `OPTIONS /`, for which apps do little. `OPTIONS *` would not do, since many servers answer
    /// that without their app.
    pub async fn knock(
        &self,
        address: SocketAddr,
        transport: &Transport,
    ) -> anyhow::Result<StatusCode> {
        let tls = tls::config(transport, &self.directory.borrow(), &self.machine_roots)?;
        let scheme = if tls.is_some() { "https" } else { "http" };
        let request = Request::options(format!("{scheme}://{address}/"))
            .header(USER_AGENT, "edgepod-probe")
            .body(Full::<Bytes>::default())?;
        let client = legacy::Client::builder(TokioExecutor::new())
            .pool_max_idle_per_host(0)
            .http2_only(transport.http2)
            .build(Connector::new(&[address], transport, tls));
        Ok(client.request(request).await?.status())
    }

    fn pool(&self, addresses: &[SocketAddr], endpoint: &Endpoint) -> anyhow::Result<Arc<Pool>> {
        let directory = self.directory.borrow();
        let names = endpoint.upstream.certificates();
        let certificates = names.map(|name| directory.certificates.get(name));
        let key = fingerprint(&(addresses, endpoint, Vec::from_iter(certificates)));

        let mut pools = self.pools.lock().unwrap_or_else(PoisonError::into_inner);
        let pool = pools.try_get_or_insert(key, || {
            let transport = &endpoint.upstream.transport;
            let tls = tls::config(transport, &directory, &self.machine_roots)?;
            let connector = Connector::new(addresses, transport, tls);
            anyhow::Ok(Arc::new(Pool::new(connector, endpoint)))
        });
        pool.cloned()
    }
}

/// Whether a connection is made for one Host, and cannot carry requests for another.
fn is_tied_to_host(transport: &Transport) -> bool {
    let tls = transport.tls.as_ref();
    transport.http2 || tls.is_some_and(|tls| tls.server_name.is_none())
}

/// Gives the request its Host, and the whole URI by which hyper picks a connection.
fn direct_to(endpoint: &Endpoint, request: &mut Request<Bytes>) -> anyhow::Result<()> {
    if let Some(authority) = &endpoint.authority {
        let host = HeaderValue::from_str(authority)?;
        request.headers_mut().insert(HOST, host);
    }
    let transport = &endpoint.upstream.transport;
    let host = request.headers().get(HOST).context("it has no Host")?;
    let authority = if is_tied_to_host(transport) {
        host.as_bytes()
    } else {
        b"any"
    };
    let scheme = match transport.tls {
        Some(_) => "https",
        None => "http",
    };
    let target = request.uri().path_and_query().context("it has no path")?;
    let uri = Uri::builder()
        .scheme(scheme)
        .authority(authority)
        .path_and_query(target.clone());
    *request.uri_mut() = uri.build()?;
    if transport.http2 {
        request.headers_mut().remove(HOST);
    }
    Ok(())
}

impl Pool {
    fn new(connector: Connector, endpoint: &Endpoint) -> Self {
        let transport = &endpoint.upstream.transport;
        // A visitor could leave an idle connection behind for each Host that they make up.
        let is_for_each_host = endpoint.authority.is_none() && is_tied_to_host(transport);
        let max_idle = if is_for_each_host {
            0
        } else {
            MAX_IDLE_PER_SERVER
        };
        let connections = legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIMEOUT)
            .pool_max_idle_per_host(max_idle)
            .http2_only(transport.http2)
            .build(connector);
        Self {
            connections,
            places: Semaphore::new(MAX_WAITING_PER_SERVER),
            turns: Semaphore::new(MAX_CALLS_PER_SERVER),
        }
    }

    async fn exchange(&self, request: Request<Bytes>) -> anyhow::Result<Response<Bytes>> {
        let place = self.places.try_acquire();
        let _place = place.map_err(|_| anyhow!("too many calls wait for it"))?;
        let _turn = self.turns.acquire().await?;
        let request = request.map(Full::new);
        let response = match self.connections.request(request.clone()).await {
            // The server may have closed an idle connection just as it was taken.
            Err(error) if !error.is_connect() && request.method().is_safe() => {
                self.connections.request(request).await?
            }
            outcome => outcome?,
        };
        let (head, body) = response.into_parts();
        let body = Limited::new(body, MAX_BODY_BYTES).collect().await;
        let body = body.map_err(anyhow::Error::from_boxed)?;
        Ok(Response::from_parts(head, body.to_bytes()))
    }
}
