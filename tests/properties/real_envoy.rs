//! The interpreter says what the real Envoy does.
//!
//! Envoy is given the models of a few random clusters, with a server for each backend, and gets every request that the
//! laws send: with no token, with the right one, and with one for another application.

use crate::history::{REQUESTED_HOSTS, histories, requests_with_odd_ones};
use crate::interpreter::{Answer, Request, Scheme, listener_for, send_to_listener};
use crate::suite::runner;
use edgepod::envoy::{Config, Machine, json::render};
use edgepod::model::{Listener, Model, Origin};
use edgepod_lab::cloudflare::access::{Access, TEAM_DOMAIN};
use edgepod_lab::http::{dial, exchange};
use edgepod_lab::pki::{Authority, Identity};
use edgepod_lab::process::{Process, tool};
use edgepod_lab::{echo::Echo, sandbox};
use proptest::strategy::{Strategy, ValueTree};
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use tokio::runtime::Runtime;

/// Envoy runs for a cluster only if the interpreter expects something there that has not been compared yet.
const CLUSTERS: usize = 200;

#[test]
fn the_interpreter_agrees_with_envoy() {
    sandbox::enter();
    let mut bench = Bench::new();
    let mut runner = runner();
    let mut compared = BTreeSet::new();
    for _ in 0..CLUSTERS {
        let history = histories().new_tree(&mut runner).unwrap().current();
        let model = history.play().pop().unwrap().model;
        let kinds = kinds_of_outcome(&model);
        if !kinds.is_subset(&compared) {
            println!("{history:?}");
            bench.compare(model);
            compared.extend(kinds);
        }
    }
    for kind in [
        "Http backend",
        "Http 400",
        "Https backend",
        "Stream backend",
        "Https backend behind a login",
        "Https 403",
        "Https 404",
        "Https 421",
        "Https 503",
        "Stream nothing",
    ] {
        assert!(compared.contains(kind), "no {kind} among {compared:?}");
    }
}

/// The requests that arrive at Envoy, each with its listener.
fn arrivals(model: &Model) -> Vec<(Request, &Listener)> {
    let mut arrivals = Vec::new();
    for request in requests_with_odd_ones(model) {
        if let Some(listener) = listener_for(model, &request) {
            arrivals.push((request, listener));
        }
    }
    arrivals
}

fn kinds_of_outcome(model: &Model) -> BTreeSet<String> {
    let mut kinds = BTreeSet::new();
    for (request, listener) in arrivals(model) {
        let outcome = send_to_listener(listener, &request);
        let answer = match outcome.answer {
            Answer::Backend(_) if outcome.login.is_some() => "backend behind a login".into(),
            Answer::Backend(_) => "backend".into(),
            Answer::Status(status) => status.to_string(),
            Answer::Nothing => "nothing".into(),
        };
        kinds.insert(format!("{:?} {answer}", request.scheme));
    }
    kinds
}

/// What stands around Envoy: its backends, its clients' trust, and the team that signs tokens.
struct Bench {
    runtime: Runtime,
    authority: Authority,
    /// Envoy and the backends of streams all show this one.
    identity: Identity,
    access: Access,
    tokens: BTreeMap<String, String>,
}

impl Bench {
    fn new() -> Self {
        let authority = Authority::new("properties");
        let mut access = Access::default();
        access.team_domain = TEAM_DOMAIN.into();
        Self {
            runtime: Runtime::new().unwrap(),
            identity: authority.issue(&REQUESTED_HOSTS),
            authority,
            access,
            tokens: BTreeMap::new(),
        }
    }

    fn compare(&mut self, mut model: Model) {
        let _backends = self.start_backends(&mut model);
        self.use_real_keys(&mut model);
        let folder = tempfile::tempdir().unwrap();
        let envoy = self.start_envoy(&model, folder.path());

        for (request, listener) in arrivals(&model) {
            let outcome = send_to_listener(listener, &request);
            let mut audiences = vec![None];
            if let Some(login) = &outcome.login {
                audiences.extend([Some(login.as_str()), Some("another")]);
            }
            for audience in audiences {
                assert_eq!(
                    self.ask(listener, &request, audience),
                    outcome.with_token(audience),
                    "{request}, with a token for {audience:?}\n{}",
                    envoy.log()
                );
            }
        }
    }

    /// Each answers with its Service's name. Those of streams speak TLS, since their clients do.
    fn start_backends(&self, model: &mut Model) -> Vec<Echo> {
        let mut targets = BTreeMap::new();
        for listener in model.listeners.values() {
            let is_stream = listener.routes.is_empty();
            for upstream in listener.upstreams() {
                targets.insert(upstream.target.clone(), is_stream);
            }
        }
        let mut backends = Vec::new();
        for (target, is_stream) in targets {
            let backend = Echo::start(
                self.runtime.handle(),
                &target.service.to_string(),
                (Ipv4Addr::LOCALHOST, 0).into(),
                is_stream.then_some(&self.identity),
            );
            model.endpoints.insert(target, vec![backend.server.address]);
            backends.push(backend);
        }
        backends
    }

    fn use_real_keys(&mut self, model: &mut Model) {
        let keys = self.access.published_keys().to_string();
        for listener in model.listeners.values_mut() {
            let of_routes = listener
                .routes
                .iter_mut()
                .flat_map(|route| &mut route.guard);
            for guard in of_routes.chain(listener.logins.values_mut()) {
                Arc::make_mut(guard).keys.clone_from(&keys);
            }
        }
    }

    fn start_envoy(&self, model: &Model, folder: &Path) -> Process {
        let config = Config::build(model, &Config::default(), &Machine::default());
        let mut bootstrap = edgepod_lab::envoy::bootstrap(&render(&config));
        let secrets = bootstrap["static_resources"]["secrets"].as_array_mut();
        for secret in secrets.into_iter().flatten() {
            secret["tls_certificate"] = json!({
                "certificate_chain": {"inline_string": self.identity.certificate},
                "private_key": {"inline_string": self.identity.key},
            });
        }
        let file = folder.join("envoy.json");
        std::fs::write(&file, bootstrap.to_string()).unwrap();

        let mut command = Command::new(tool("envoy"));
        command
            .args(["--disable-hot-restart", "--concurrency", "1"])
            .args(["--log-level", "error", "--config-path"])
            .arg(file);
        Process::start(&mut command, &folder.join("envoy.log"))
    }

    fn ask(&mut self, listener: &Listener, request: &Request, audience: Option<&str>) -> Answer {
        let (Origin::Loopback(port) | Origin::Pod(port)) = listener.origin else {
            panic!("{request} arrives at {:?}", listener.origin);
        };
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port));

        // `exchange` writes this after `Host: `, so the headers that cloudflared would add can follow the host.
        let mut head = request.host.to_string();
        if request.is_public() {
            let scheme = format!("{:?}", request.scheme).to_lowercase();
            head += &format!("\r\nX-Forwarded-Proto: {scheme}\r\nX-Forwarded-For: 192.0.2.1");
        }
        if let Some(audience) = audience {
            head += &format!("\r\nCf-Access-Jwt-Assertion: {}", self.token(audience));
        }
        let reply = match request.scheme {
            Scheme::Stream => {
                let mut stream = self.authority.connect(address, request.server_name);
                exchange(&mut stream, "GET /", request.host)
            }
            Scheme::Https if !request.is_public() => {
                let mut stream = self.authority.connect(address, request.server_name);
                exchange(&mut stream, &format!("GET {}", request.path), &head)
            }
            _ => exchange(&mut dial(address), &format!("GET {}", request.path), &head),
        };
        match reply.status {
            0 => Answer::Nothing,
            200 => Answer::Backend(reply.outcome()),
            status => Answer::Status(status),
        }
    }

    fn token(&mut self, audience: &str) -> &str {
        self.tokens
            .entry(audience.into())
            .or_insert_with(|| self.access.sign(audience, 3600))
    }
}
