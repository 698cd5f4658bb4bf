//! A real etcd and kube-apiserver, with no node.
//!
//! This file runs the processes. `objects` reads, writes and waits for objects, and `install`
//! applies the chart and the Gateway API's CRDs.

mod install;
mod objects;
mod paths;

pub use install::render_chart;
pub use objects::documents;

use crate::pki::Authority;
use crate::process::{Process, output, tool};
use crate::wait_until;
use base64::{Engine, prelude::BASE64_STANDARD};
use kube::config::{KubeConfigOptions, Kubeconfig};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use std::fs;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use tokio::runtime::Handle;

const ETCD_BACKUP: &str = "etcd-backup";
const AUDIT_POLICY: &str = "audit.json";
/// The files that these name lie in the cluster's folder.
const API_SERVER_FLAGS: [&str; 15] = [
    "--bind-address=127.0.0.1",
    "--advertise-address=127.0.0.1",
    "--endpoint-reconciler-type=none",
    "--tls-cert-file=api.crt",
    "--tls-private-key-file=api.key",
    "--token-auth-file=tokens.csv",
    "--authorization-mode=RBAC",
    "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
    "--enable-priority-and-fairness=false",
    "--feature-gates=ClusterTrustBundle=true",
    "--runtime-config=certificates.k8s.io/v1beta1=true",
    "--service-cluster-ip-range=10.96.0.0/16",
    "--service-account-key-file=accounts.pub",
    "--service-account-signing-key-file=accounts.key",
    "--service-account-issuer=https://kubernetes.default.svc",
];

pub struct Cluster {
    pub folder: PathBuf,
    pub authority: Authority,
    pub port: u16,
    runtime: Handle,
    /// It acts as an admin.
    client: kube::Client,
    etcd_url: String,
    api_server: Option<Process>,
    controllers: Option<Process>,
    etcd: Option<Process>,
}

pub fn free_port() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.local_addr().unwrap().port()
}

impl Cluster {
    /// Returns once the API server is ready.
    pub fn start(runtime: &Handle, folder: &Path, port: u16) -> Self {
        fs::create_dir_all(folder).unwrap();
        let authority = Authority::new("lab cluster");
        write_credentials(folder, &authority, port);
        let etcd_url = format!("http://127.0.0.1:{}", free_port());
        let mut cluster = Self {
            folder: folder.into(),
            authority,
            port,
            runtime: runtime.clone(),
            client: client(runtime, &folder.join("kubeconfig")),
            etcd: Some(start_etcd(folder, &etcd_url)),
            etcd_url,
            api_server: None,
            controllers: None,
        };
        cluster.start_api_server();
        cluster
    }

    /// Moves the API server to another port, for a test that puts something else in its place.
    pub fn move_api_server(&mut self, port: u16) {
        self.stop_api_server();
        let path = self.kubeconfig();
        let old = fs::read_to_string(&path).unwrap();
        let new = old.replace(&format!(":{}", self.port), &format!(":{port}"));
        fs::write(&path, new).unwrap();
        self.port = port;
        self.client = client(&self.runtime, &path);
        self.start_api_server();
    }

    pub fn start_api_server(&mut self) {
        let mut command = Command::new(tool("kube-apiserver"));
        command
            .current_dir(&self.folder)
            .env("GOGC", "200")
            .arg(format!("--etcd-servers={}", self.etcd_url))
            .arg(format!("--secure-port={}", self.port))
            .args(API_SERVER_FLAGS);
        if self.folder.join(AUDIT_POLICY).exists() {
            command
                .arg(format!("--audit-policy-file={AUDIT_POLICY}"))
                .arg("--audit-log-path=audit.log");
        }
        let mut process = Process::start(&mut command, &self.folder.join("kube-apiserver.log"));
        wait_until("the API server is ready", || {
            assert!(
                process.status().is_none(),
                "kube-apiserver exited: {}",
                process.log()
            );
            self.is_ready()
        });
        self.api_server = Some(process);
    }

    fn is_ready(&self) -> bool {
        self.call("GET", "/readyz", "", &Value::Null).is_ok()
            && self.get("Namespace", "default").is_some()
            && self.get("Namespace", "kube-system").is_some()
    }

    pub fn stop_api_server(&mut self) {
        self.api_server = None;
    }

    /// Copies etcd's files as they are now.
    pub fn back_up_etcd(&self) {
        let etcd = self.etcd.as_ref().unwrap();
        etcd.signal(Signal::SIGSTOP);
        let mut copy = Command::new("cp");
        output(
            copy.current_dir(&self.folder)
                .args(["-a", "etcd", ETCD_BACKUP]),
        );
        etcd.signal(Signal::SIGCONT);
    }

    /// Puts that copy back, so that resource versions go back too.
    pub fn restore_etcd(&mut self) {
        self.stop_api_server();
        self.etcd = None;
        fs::remove_dir_all(self.folder.join("etcd")).unwrap();
        fs::rename(self.folder.join(ETCD_BACKUP), self.folder.join("etcd")).unwrap();
        self.etcd = Some(start_etcd(&self.folder, &self.etcd_url));
        self.start_api_server();
    }

    /// Restarts the API server, which then records every write.
    pub fn start_audit(&mut self) {
        let writes = ["create", "update", "patch", "delete", "deletecollection"];
        let policy = json!({
            "apiVersion": "audit.k8s.io/v1",
            "kind": "Policy",
            "omitStages": ["RequestReceived"],
            "rules": [{"level": "Metadata", "verbs": writes}],
        });
        fs::write(self.folder.join(AUDIT_POLICY), policy.to_string()).unwrap();
        self.stop_api_server();
        self.start_api_server();
    }

    pub fn audited_writes(&self) -> Vec<Value> {
        let log = fs::read_to_string(self.folder.join("audit.log")).unwrap();
        log.lines()
            .filter_map(|line| serde_json::from_str(line).ok())
            .collect()
    }

    /// Starts garbage collection and the deletion of namespaces.
    pub fn start_controllers(&mut self) {
        let mut command = Command::new(tool("kube-controller-manager"));
        command.current_dir(&self.folder).args([
            "--kubeconfig=kubeconfig",
            "--leader-elect=false",
            "--secure-port=0",
            "--controllers=garbagecollector,namespace",
        ]);
        let log = self.folder.join("kube-controller-manager.log");
        self.controllers = Some(Process::start(&mut command, &log));
    }

    /// The process ids of the API server and etcd.
    pub fn pids(&self) -> Vec<i32> {
        let processes = self.api_server.iter().chain(&self.etcd);
        processes.map(Process::pid).collect()
    }

    /// The path of the admin's kubeconfig.
    pub fn kubeconfig(&self) -> PathBuf {
        self.folder.join("kubeconfig")
    }

    /// The text of a kubeconfig for whoever has `token`.
    pub fn kubeconfig_for(&self, token: &str) -> String {
        kubeconfig(&self.authority, self.port, token)
    }
}

/// Writes the API server's keys, and a token and a kubeconfig for the admin.
fn write_credentials(folder: &Path, authority: &Authority, port: u16) {
    let serving = authority.issue(&["127.0.0.1", "kubernetes.default.svc"]);
    let accounts = rcgen::KeyPair::generate().unwrap();
    let token = format!("{:032x}", fastrand::u128(..));
    let write = |name: &str, content: String| fs::write(folder.join(name), content).unwrap();
    write("ca.crt", authority.pem());
    write("api.crt", serving.certificate);
    write("api.key", serving.key);
    write("accounts.key", accounts.serialize_pem());
    write("accounts.pub", accounts.public_key_pem());
    write(
        "tokens.csv",
        format!("{token},admin,admin,system:masters\n"),
    );
    write("kubeconfig", kubeconfig(authority, port, &token));
}

fn start_etcd(folder: &Path, client_url: &str) -> Process {
    let peer_url = format!("http://127.0.0.1:{}", free_port());
    let mut command = Command::new(tool("etcd"));
    command
        .current_dir(folder)
        .args(["--data-dir=etcd", "--unsafe-no-fsync"])
        .args(["--heartbeat-interval=10", "--election-timeout=50"])
        .args(["--listen-client-urls", client_url])
        .args(["--advertise-client-urls", client_url])
        .args(["--listen-peer-urls", &peer_url]);
    Process::start(&mut command, &folder.join("etcd.log"))
}

fn kubeconfig(authority: &Authority, port: u16, token: &str) -> String {
    let cluster = json!({
        "server": format!("https://127.0.0.1:{port}"),
        "certificate-authority-data": BASE64_STANDARD.encode(authority.pem()),
    });
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "lab",
        "clusters": [{"name": "lab", "cluster": cluster}],
        "users": [{"name": "lab", "user": {"token": token}}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
    });
    config.to_string()
}

fn client(runtime: &Handle, kubeconfig: &Path) -> kube::Client {
    runtime.block_on(async {
        let file = Kubeconfig::read_from(kubeconfig).unwrap();
        let options = KubeConfigOptions::default();
        let config = kube::Config::from_custom_kubeconfig(file, &options).await;
        kube::Client::try_from(config.unwrap()).unwrap()
    })
}
