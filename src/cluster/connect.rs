//! Finding the API server. With no CNI or kube-proxy its Service address is dead, so other
//! addresses are tried too.
//!
//! Every address must show a certificate from the cluster's CA, and the TLS handshake ends before a
//! token is sent.

use super::addresses::{API_PORTS, Remembered, peers_of_node};
use super::{client, describe};
use futures::stream::{self, FuturesUnordered, Stream, StreamExt};
use http::Uri;
use itertools::Itertools;
use kube::config::KubeConfigOptions;
use kube::{Client, Config};
use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::pin::pin;
use std::time::Duration;
use tokio::time::{sleep, timeout};

/// This name is in every API server's certificate, whatever address the server is reached at.
const SERVICE_NAME: &str = "kubernetes.default.svc";
const USUAL_PORT: u16 = 6443;
/// The API server itself, k3s's load balancer, and Talos's KubePrism.
const LOOPBACK_PORTS: [u16; 3] = [USUAL_PORT, 6444, 7445];
const LOOPBACKS: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::LOCALHOST),
    IpAddr::V6(Ipv6Addr::LOCALHOST),
];
const PROBE_TIMEOUT: Duration = Duration::from_secs(4);
/// How often a connection is checked.
const PROBE_INTERVAL: Duration = Duration::from_secs(5);
/// How long each address has before the next is tried beside it.
const STAGGER: Duration = Duration::from_millis(50);

/// What is known of where the API server is.
pub struct Locator {
    /// The address that the user gave.
    pub explicit: Option<Uri>,
    /// Only a pod on the host network knows its node's address.
    pub node_ip: Option<IpAddr>,
    pub remembered: Remembered,
}

pub struct Connection {
    pub client: Client,
    /// A client for watches whose number has no bound. An API server allows one connection only 100
    /// requests at once.
    pub unshared: Client,
    pub url: Uri,
}

/// Where the credentials come from.
#[derive(Clone, Copy, PartialEq)]
enum Login {
    ServiceAccount,
    Kubeconfig,
}

impl Locator {
    /// Tries the addresses side by side, and takes the first that answers.
    pub async fn connect(&self) -> Result<Connection, String> {
        let (base, login) = credentials().await?;
        let first = self.first_candidates(&base, login);
        let head_start = STAGGER * first.len() as u32;
        let try_the_others = async {
            sleep(head_start).await;
            try_in_turn(self.other_candidates(&base, login), login)
        };
        let others = stream::once(try_the_others).flatten();
        let mut attempts = pin!(stream::select(try_in_turn(first, login), others));

        let mut failures = Failures::default();
        while let Some((url, outcome)) = attempts.next().await {
            match outcome {
                Ok(connection) => return Ok(connection),
                Err(why) => failures.add(&url, why),
            }
        }
        Err(format!(
            "cannot reach the API server ({}); if it runs elsewhere, \
             set --kube-api-server (chart: kubeApiServer)",
            failures.summary()
        ))
    }

    /// The user's address, and those on this machine.
    fn first_candidates(&self, base: &Config, login: Login) -> Vec<Config> {
        let mut candidates = Vec::new();
        if let Some(url) = &self.explicit {
            candidates.push(at_url(base, url.clone(), None));
            candidates.push(at_url(base, url.clone(), Some(SERVICE_NAME)));
        }
        if login == Login::Kubeconfig {
            candidates.push(base.clone());
            return candidates;
        }
        for address in loopback_addresses() {
            candidates.extend(at_address(base, address));
        }
        candidates
    }

    /// These are listed only if they are needed, since reading the node's connections is slow.
    fn other_candidates(&self, base: &Config, login: Login) -> Vec<Config> {
        let mut candidates = Vec::new();
        if login == Login::Kubeconfig {
            return candidates;
        }
        for address in self.likely_addresses() {
            candidates.extend(at_address(base, address));
        }
        // The Service address comes after all that are likely: it fails whenever the pod network
        // does.
        candidates.push(base.clone());
        for address in self.unlikely_addresses() {
            candidates.extend(at_address(base, address));
        }
        candidates
    }

    fn likely_addresses(&self) -> Vec<SocketAddr> {
        let Some(node_ip) = self.node_ip else {
            return Vec::new();
        };
        let mut addresses = vec![SocketAddr::new(node_ip, USUAL_PORT)];
        addresses.extend(peers_of_node(&API_PORTS));
        addresses.extend(self.remembered.addresses());
        addresses.retain(|address| !loopback_addresses().contains(address));
        addresses.into_iter().unique().collect()
    }

    /// Most of a node's peers on port 443 are no API server, so they are bothered only until the
    /// first API server is found.
    fn unlikely_addresses(&self) -> Vec<SocketAddr> {
        if self.node_ip.is_some() && self.remembered.addresses().is_empty() {
            peers_of_node(&[443])
        } else {
            Vec::new()
        }
    }
}

/// Yields each address with its outcome, as the attempts end.
fn try_in_turn(
    candidates: Vec<Config>,
    login: Login,
) -> impl Stream<Item = (Uri, Result<Connection, String>)> {
    let attempts = FuturesUnordered::new();
    for (place, config) in (0..).zip(candidates) {
        attempts.push(async move {
            if place > 0 {
                sleep(STAGGER * place).await;
            }
            let url = config.cluster_url.clone();
            (url, Connection::open(config, login).await)
        });
    }
    attempts
}

fn loopback_addresses() -> impl Iterator<Item = SocketAddr> {
    let pairs = LOOPBACKS.into_iter().cartesian_product(LOOPBACK_PORTS);
    pairs.map(SocketAddr::from)
}

fn at_url(base: &Config, url: Uri, server_name: Option<&str>) -> Config {
    let mut config = base.clone();
    config.cluster_url = url;
    config.tls_server_name = server_name.map(str::to_owned);
    config
}

fn at_address(base: &Config, address: SocketAddr) -> Option<Config> {
    let url = format!("https://{address}").parse().ok()?;
    Some(at_url(base, url, Some(SERVICE_NAME)))
}

async fn credentials() -> Result<(Config, Login), String> {
    let (mut config, login) = match service_account() {
        Some(config) => (config, Login::ServiceAccount),
        None => (kubeconfig().await?, Login::Kubeconfig),
    };
    // This is longer than a probe, so that a silent address is always reported in the same words,
    // and so only once.
    config.connect_timeout = Some(PROBE_TIMEOUT + Duration::from_secs(1));
    // Every caller retries by itself, from fresh state.
    config.default_retry = false;
    Ok((config, login))
}

/// A pod's own credentials, unless `KUBECONFIG` asks for others.
fn service_account() -> Option<Config> {
    if std::env::var_os("KUBECONFIG").is_some() {
        return None;
    }
    Config::incluster().ok()
}

async fn kubeconfig() -> Result<Config, String> {
    Config::from_kubeconfig(&KubeConfigOptions::default())
        .await
        .map_err(|error| format!("no ServiceAccount and no kubeconfig: {error}; set KUBECONFIG"))
}

impl Connection {
    async fn open(config: Config, login: Login) -> Result<Self, String> {
        let unshared = Client::try_from(config.clone()).map_err(|error| describe(&error))?;
        let client = match login {
            Login::ServiceAccount => {
                client::multiplexing(&config).map_err(|error| error.to_string())?
            }
            // A kubeconfig can ask for proxies and impersonation, which only kube's client knows.
            Login::Kubeconfig => unshared.clone(),
        };
        let connection = Self {
            client,
            unshared,
            url: config.cluster_url,
        };
        connection.probe().await?;
        Ok(connection)
    }

    /// Returns the cause once the address has twice in a row not answered. A watch on a dead
    /// address can stay silent for minutes.
    pub async fn lost(&self) -> String {
        loop {
            sleep(PROBE_INTERVAL).await;
            if self.probe().await.is_ok() {
                continue;
            }
            if let Err(why) = self.probe().await {
                return why;
            }
        }
    }

    async fn probe(&self) -> Result<(), String> {
        match timeout(PROBE_TIMEOUT, self.client.apiserver_version()).await {
            Ok(Ok(_version)) => Ok(()),
            Ok(Err(error)) => Err(describe(&error)),
            Err(_elapsed) => Err("no answer".into()),
        }
    }
}

/// The addresses that failed, grouped by cause.
#[derive(Default)]
struct Failures(BTreeMap<String, BTreeSet<String>>);

impl Failures {
    fn add(&mut self, url: &Uri, why: String) {
        let addresses = self.0.entry(why).or_default();
        if let Some(authority) = url.authority() {
            addresses.insert(authority.to_string());
        }
    }

    fn summary(&self) -> String {
        self.0
            .iter()
            .map(|(why, addresses)| format!("{}: {why}", addresses.iter().join(", ")))
            .join("; ")
    }
}
