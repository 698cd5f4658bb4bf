//! The stand-in for Cloudflare: its API, and the edge that cloudflared registers with.
//!
//! Both share one [`State`], so a missing record or a drained connector fails a request as it would
//! fail a real visitor's.

pub mod access;
pub mod api;
mod edge;
pub mod state;

use crate::http::{Body, Server, full, serve};
use crate::pki::Authority;
use api::Answer;
use edge::server::EdgeServer;
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use jiff::Timestamp;
use serde_json::Value;
use state::State;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use tokio::runtime::Handle;

/// The header with which a test says what address a visitor has. Only the lab has this.
pub const VISITOR_HEADER: &str = "lab-visitor";
/// The header with which a `CONNECT` asks for datagrams. Only the lab has this.
pub const UDP_HEADER: &str = "lab-udp";

#[derive(Clone, Default)]
pub struct Cloudflare(Arc<Mutex<State>>);

impl Cloudflare {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// An error cuts the connection.
    async fn answer_api_call(self, request: Request<Incoming>) -> anyhow::Result<Response<Body>> {
        let (head, body) = request.into_parts();
        let request = Request::from_parts(head, body.collect().await?.to_bytes());
        let Answer::Reply(reply) = self.state().answer(&request) else {
            anyhow::bail!("the connection is cut")
        };
        let delay = self.state().api_delay;
        tokio::time::sleep(delay).await;
        Ok(reply.map(full))
    }

    /// Opens a port for visitors.
    fn open_door(
        &self,
        runtime: &Handle,
        address: SocketAddr,
        authority: &Arc<Authority>,
    ) -> Server {
        let cloudflare = self.clone();
        let authority = authority.clone();
        Server::start(runtime, address, move |stream| {
            edge::door::open(cloudflare.clone(), authority.clone(), stream)
        })
    }
}

/// The stand-in on the network.
pub struct StandIn {
    pub cloudflare: Cloudflare,
    pub api: SocketAddr,
    /// Where cloudflared connects.
    pub edge: Vec<SocketAddr>,
    pub visitors: SocketAddr,
    /// The file with the authority that has signed all of the stand-in's certificates.
    pub edge_ca: PathBuf,
    authority: Arc<Authority>,
    runtime: Handle,
    api_server: Option<Server>,
    edge_servers: Vec<EdgeServer>,
    _visitor_server: Server,
    https_server: Option<Server>,
}

impl StandIn {
    /// The addresses are those of the API, the first of the edge, and for visitors.
    pub fn start(runtime: &Handle, folder: &Path, [api, edge, visitors]: [SocketAddr; 3]) -> Self {
        let authority = Arc::new(Authority::new("lab edge"));
        let edge_ca = folder.join("edge-ca.crt");
        std::fs::write(&edge_ca, authority.pem()).unwrap();

        let cloudflare = Cloudflare::default();
        let visitor_server = cloudflare.open_door(runtime, visitors, &authority);
        cloudflare.state().access.team_domain = visitor_server.address.to_string();
        runtime.spawn(edge::balancing::monitor(cloudflare.clone()));

        let mut stand_in = Self {
            cloudflare,
            api,
            edge: edge::server::addresses(edge),
            visitors: visitor_server.address,
            edge_ca,
            authority,
            runtime: runtime.clone(),
            api_server: None,
            edge_servers: Vec::new(),
            https_server: None,
            _visitor_server: visitor_server,
        };
        stand_in.start_api();
        stand_in.start_edge();
        stand_in
    }

    /// Gives the team a name of the real form, which cloudflared needs. The caller makes that name
    /// lead here.
    pub fn open_team_domain(&mut self) {
        self.cloudflare.state().access.team_domain = access::TEAM_DOMAIN.into();
        self.open_https_port();
    }

    /// Takes visitors at port 443 too, for a client that has only a hostname.
    pub fn open_https_port(&mut self) {
        let address = SocketAddr::new(self.visitors.ip(), 443);
        let open = || {
            self.cloudflare
                .open_door(&self.runtime, address, &self.authority)
        };
        self.https_server.get_or_insert_with(open);
    }

    pub fn start_api(&mut self) {
        let cloudflare = self.cloudflare.clone();
        let server = Server::start(&self.runtime, self.api, move |stream| {
            let cloudflare = cloudflare.clone();
            serve(stream, move |request| {
                cloudflare.clone().answer_api_call(request)
            })
        });
        self.api = server.address;
        self.api_server = Some(server);
    }

    pub fn stop_api(&mut self) {
        self.api_server = None;
    }

    pub fn start_edge(&mut self) {
        self.start_edge_certified_from(Timestamp::UNIX_EPOCH);
    }

    /// A time in the future shows cloudflared what a node sees whose clock is behind.
    pub fn start_edge_certified_from(&mut self, start: Timestamp) {
        let names = ["h2.cftunnel.com", "quic.cftunnel.com"];
        let identity = self.authority.issue_for(&names, start..Timestamp::MAX);
        for address in &mut self.edge {
            let server = EdgeServer::start(&self.runtime, *address, &identity, &self.cloudflare);
            *address = server.address;
            self.edge_servers.push(server);
        }
    }

    /// This also cuts every connector's connection.
    pub fn stop_edge(&mut self) {
        self.edge_servers.clear();
    }

    pub fn api_url(&self) -> String {
        format!("http://{}/client/v4", self.api)
    }

    /// The variables that point edgepod, and the cloudflared that it starts, at the stand-in.
    pub fn environment(&self) -> Vec<(&'static str, String)> {
        let edge: Vec<_> = self.edge.iter().map(SocketAddr::to_string).collect();
        vec![
            ("CLOUDFLARE_BASE_URL", self.api_url()),
            ("EDGEPOD_VISIT_AT", self.visitors.to_string()),
            ("SSL_CERT_FILE", self.edge_ca.display().to_string()),
            ("TUNNEL_EDGE", edge.join(",")),
            ("TUNNEL_CACERT", self.edge_ca.display().to_string()),
            ("TUNNEL_NO_PRECHECKS", "true".into()),
        ]
    }
}

/// Finds one of the objects that the stand-in keeps as JSON.
fn with_id<'a>(objects: &'a [Value], id: &Value) -> Option<&'a Value> {
    objects.iter().find(|object| object["id"] == *id)
}

fn without_port(host: &str) -> &str {
    host.split_once(':').map_or(host, |(name, _)| name)
}
