//! One test's world. edgepod runs as it does in a pod on a node with no CNI: with the chart's RBAC,
//! a ServiceAccount token, and an in-cluster API address that leads nowhere.
//!
//! This file builds the world. The rest of [`Lab`]'s methods are in `edgepod`, which runs and
//! watches the program, `visits`, which calls from outside, `backends`, which makes apps, and `peer`,
//! which runs cloudflared alone.

mod backends;
mod edgepod;
mod peer;
mod visits;

use crate::cgroup::MemoryLimit;
use crate::cloudflare::state::{State, TOKEN};
use crate::cloudflare::{StandIn, access::TEAM_DOMAIN};
use crate::cluster::Cluster;
use crate::process::{Process, tool};
use crate::sandbox::{self, NODE_IP};
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::MutexGuard;
use std::sync::atomic::AtomicU8;
use tokio::runtime::Runtime;

pub const NAMESPACE: &str = "edgepod-system";
const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const API_SERVER_PORT: u16 = 6443;
const OTHER_API_SERVER_PORT: u16 = 6444;
const CLOUDFLARE_API: &str = "127.0.0.1:8081";
/// The edge has an address of its own, so that a test can cut the way to it.
const EDGE: &str = "192.0.2.98:7844";
/// Visitors come from an address of their own, so that a backend can tell them from cloudflared.
const VISITORS: &str = "192.0.2.99:8080";
const LOG_LINES_ON_FAILURE: usize = 25;

pub struct Lab {
    pub edgepod: Option<Process>,
    /// What edgepod runs under, from its next start on.
    pub memory_limit: Option<MemoryLimit>,
    /// edgepod's whole environment, from its next start on.
    pub env: BTreeMap<&'static str, String>,
    pub cluster: Cluster,
    pub stand_in: StandIn,
    pub runtime: Runtime,
    /// This runtime's threads block while a test holds the stand-in's state, so nothing else may
    /// depend on them.
    _stand_in_runtime: Runtime,
    pub(crate) program: PathBuf,
    /// How often edgepod has been started.
    starts: usize,
    /// The number of the next backend, from which its address is made.
    next_backend: AtomicU8,
    folder: tempfile::TempDir,
}

impl Lab {
    /// Starts everything but edgepod itself, which is `program`.
    pub fn new(program: &str) -> Self {
        sandbox::enter();
        let folder = tempfile::Builder::new()
            .prefix("edgepod-lab-")
            .tempdir_in("/tmp")
            .unwrap();
        let runtime = small_runtime();
        let stand_in_runtime = small_runtime();
        let addresses = [CLOUDFLARE_API, EDGE, VISITORS].map(|address| address.parse().unwrap());
        let stand_in = StandIn::start(stand_in_runtime.handle(), folder.path(), addresses);
        let cluster_folder = folder.path().join("cluster-0");
        let lab = Self {
            edgepod: None,
            memory_limit: None,
            env: environment(&stand_in, folder.path()),
            cluster: Cluster::start(runtime.handle(), &cluster_folder, API_SERVER_PORT),
            stand_in,
            runtime,
            _stand_in_runtime: stand_in_runtime,
            program: program.into(),
            starts: 0,
            next_backend: AtomicU8::new(1),
            folder,
        };
        lab.install();
        lab
    }

    /// Installs the chart, and puts its ServiceAccount's files where a pod has them.
    fn install(&self) {
        self.mount_service_account(&install_chart(&self.cluster));
    }

    pub(crate) fn mount_service_account(&self, token: &str) {
        let folder = Path::new(SERVICE_ACCOUNT);
        fs::create_dir_all(folder).unwrap();
        fs::write(folder.join("token"), token).unwrap();
        fs::write(folder.join("ca.crt"), self.cluster.authority.pem()).unwrap();
        fs::write(folder.join("namespace"), NAMESPACE).unwrap();
    }

    /// Puts a new cluster with nothing in it in place of the old one. Cloudflare stays as it is.
    pub fn rebuild_cluster(&mut self) {
        self.kill();
        self.cluster.stop_api_server();
        fs::remove_dir_all(&self.env["EDGEPOD_STATE_DIR"]).ok();
        let folder = self.path(&format!("cluster-{}", self.starts));
        self.cluster = Cluster::start(self.runtime.handle(), &folder, API_SERVER_PORT);
        self.install();
    }

    /// Starts another cluster on the same account, with an edgepod of its own. [`Self::swap`] turns
    /// this lab's methods to it.
    pub fn other_cluster(&self, name: &str) -> (Cluster, Process) {
        let cluster = Cluster::start(
            self.runtime.handle(),
            &self.path(name),
            OTHER_API_SERVER_PORT,
        );
        let token = install_chart(&cluster);
        let kubeconfig = cluster.folder.join("edgepod.kubeconfig");
        fs::write(&kubeconfig, cluster.kubeconfig_for(&token)).unwrap();
        let mut command = self.command(&["run"]);
        command
            .env("KUBECONFIG", kubeconfig)
            .env("EDGEPOD_CLUSTER_NAME", name)
            .env("EDGEPOD_STATE_DIR", cluster.folder.join("state"))
            .env("EDGEPOD_HEALTH_ADDRESS", "127.0.0.1:18600")
            .env("EDGEPOD_ORIGIN_PORTS", "18610-18999");
        let edgepod = Process::start(&mut command, &cluster.folder.join("edgepod.log"));
        (cluster, edgepod)
    }

    pub fn swap(&mut self, other: &mut Cluster) {
        std::mem::swap(&mut self.cluster, other);
    }

    /// Gives the Access team a name of the real form, and makes that name lead to the stand-in.
    pub fn open_team_domain(&mut self) {
        self.stand_in.open_team_domain();
        self.resolve(&[]);
    }

    /// Makes these names and the team's lead to the stand-in, at port 443. No other name exists.
    pub fn resolve(&mut self, names: &[&str]) {
        self.stand_in.open_https_port();
        let address = self.stand_in.visitors.ip();
        let mut hosts = format!("127.0.0.1 localhost\n{address} {TEAM_DOMAIN}\n");
        for name in names {
            hosts += &format!("{address} {name}\n");
        }
        sandbox::replace_file("/etc/hosts", &hosts);
        sandbox::replace_file("/etc/nsswitch.conf", "hosts: files\n");
    }

    /// A path in the lab's temporary folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The stand-in's state. The stand-in answers nobody while a test holds it.
    pub fn cloudflare(&self) -> MutexGuard<'_, State> {
        self.stand_in.cloudflare.state()
    }
}

/// A test that fails shows the end of edgepod's log.
impl Drop for Lab {
    fn drop(&mut self) {
        if std::thread::panicking()
            && let Some(edgepod) = &self.edgepod
        {
            let log = edgepod.log();
            let lines: Vec<_> = log.lines().collect();
            let end = &lines[lines.len().saturating_sub(LOG_LINES_ON_FAILURE)..];
            eprintln!("--- the end of edgepod's log ---\n{}", end.join("\n"));
        }
    }
}

fn small_runtime() -> Runtime {
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()
        .unwrap()
}

fn environment(stand_in: &StandIn, folder: &Path) -> BTreeMap<&'static str, String> {
    let path_text = |path: PathBuf| path.display().to_string();
    let mut variables = BTreeMap::from_iter(stand_in.environment());
    variables.extend([
        ("CLOUDFLARE_API_TOKEN", TOKEN.into()),
        ("KUBERNETES_SERVICE_HOST", "10.96.0.1".into()),
        ("KUBERNETES_SERVICE_PORT", "443".into()),
        ("EDGEPOD_NODE_IP", NODE_IP.into()),
        ("EDGEPOD_CLUSTER_NAME", "lab".into()),
        ("EDGEPOD_STATE_DIR", path_text(folder.join("state"))),
        ("EDGEPOD_ENVOY_PATH", path_text(tool("envoy"))),
        ("EDGEPOD_CLOUDFLARED_PATH", path_text(tool("cloudflared"))),
    ]);
    variables
}

/// Returns a token of the chart's ServiceAccount.
fn install_chart(cluster: &Cluster) -> String {
    cluster.install_chart(NAMESPACE, &[]);
    cluster.service_account_token(&format!("{NAMESPACE}/edgepod"), &[])
}
