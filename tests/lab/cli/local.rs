//! The lab that a person uses.
//!
//! It needs no root, so it has only loopback. Only objects in edgepod's own namespace may lead
//! there, so edgepod runs in the namespace `default`, beside the sample app.

use anyhow::ensure;
use edgepod_lab::cloudflare::StandIn;
use edgepod_lab::cloudflare::state::{ACCOUNT, TOKEN};
use edgepod_lab::cluster::{Cluster, free_port};
use edgepod_lab::echo::Echo;
use edgepod_lab::process::{self, Process, tool, tools};
use edgepod_lab::{eventually, repository, text};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use std::fmt::Write;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};
use tokio::runtime::Runtime;

const ANY_PORT: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 0);
const TOKEN_VARIABLE: &str = "CLOUDFLARE_API_TOKEN";

type Variables = Vec<(&'static str, String)>;

/// `EDGEPOD_LAB_DIR` lets two labs run side by side.
pub fn folder() -> PathBuf {
    match env::var_os("EDGEPOD_LAB_DIR") {
        Some(folder) => folder.into(),
        None => repository().join("target/lab"),
    }
}

/// The file that a user's shell sources.
pub fn env_file() -> PathBuf {
    folder().join("env")
}

fn pid_file() -> PathBuf {
    folder().join("pid")
}

/// The process id of the lab that is up, if the recorded id is still that of a lab.
pub fn running() -> Option<i32> {
    let pid = fs::read_to_string(pid_file()).ok()?.parse().ok()?;
    let program = fs::read_to_string(format!("/proc/{pid}/comm")).ok()?;
    let is_a_lab = program.trim() == "lab" && process::is_running(pid);
    is_a_lab.then_some(pid)
}

/// The Cloudflare that a lab talks to.
pub enum Cloudflare {
    StandIn,
    Real { token: String },
}

pub struct LocalLab {
    edgepod: Process,
    program: PathBuf,
    /// The variables that both edgepod and a user's shell need.
    shared: Variables,
    pub cluster: Cluster,
    /// There is none with the real Cloudflare.
    pub stand_in: Option<StandIn>,
    _echo: Echo,
    _state: tempfile::TempDir,
}

impl LocalLab {
    pub fn start(runtime: &Runtime, program: &str, cloudflare: Cloudflare) -> anyhow::Result<Self> {
        ensure!(
            running().is_none(),
            "a lab is up already; stop it with `make lab-down`"
        );
        let program = fs::canonicalize(program)?;
        let folder = prepare_folder()?;

        let mut cluster = Cluster::start(runtime.handle(), &folder.join("cluster"), free_port());
        cluster.install_chart("default", &[]);
        cluster.install_gateway_api();
        cluster.start_controllers();
        let echo = start_sample_app(runtime, &cluster)?;

        let state = tempfile::Builder::new().prefix("edgepod-lab-").tempdir()?;
        let mut shared = Variables::new();
        let stand_in = match cloudflare {
            Cloudflare::StandIn => {
                let stand_in = StandIn::start(runtime.handle(), &folder, [ANY_PORT; 3]);
                shared.extend(stand_in.environment());
                shared.push((TOKEN_VARIABLE, TOKEN.into()));
                Some(stand_in)
            }
            Cloudflare::Real { token } => {
                shared.push((TOKEN_VARIABLE, token));
                None
            }
        };
        shared.extend(edgepod_settings(state.path()));
        let edgepod = start_edgepod(&program, &cluster, &shared)?;
        Ok(Self {
            edgepod,
            program,
            shared,
            cluster,
            stand_in,
            _echo: echo,
            _state: state,
        })
    }

    pub fn wait_until_ready(&self) -> anyhow::Result<()> {
        await_ready("the default tunnel is ready or has failed", || {
            self.cluster
                .condition("CloudflareTunnel", "default/default", "Ready")
        })
    }

    /// Returns the process of `edgepod dashboard`, and the line in which it gives its address.
    pub fn start_dashboard(&self) -> (Process, String) {
        let mut command = Command::new(&self.program);
        command
            .arg("dashboard")
            .envs(self.shared.clone())
            .env("KUBECONFIG", self.cluster.kubeconfig())
            .env_remove("EDGEPOD_API_URL")
            .env_remove("EDGEPOD_API_TOKEN_FILE");
        let log = folder().join("dashboard.log");
        fs::remove_file(&log).ok();
        let dashboard = Process::start(&mut command, &log);
        let line = eventually("the dashboard has an address", || {
            Some(dashboard.log()).filter(|log| log.ends_with('\n'))
        });
        (dashboard, line)
    }

    pub fn write_env_file(&self) -> anyhow::Result<()> {
        let program_folder = self.program.parent().unwrap_or(Path::new("/"));
        let path = format!(
            "{}:{}",
            program_folder.display(),
            tools().join("bin").display()
        );
        let mut script = format!("export PATH={}:\"$PATH\"\n", quote(&path));
        for (name, value) in self.shell_variables() {
            writeln!(script, "export {name}={}", quote(&value))?;
        }
        // `lab up` waits for the file, so it must appear whole.
        let draft = folder().join("env.new");
        fs::write(&draft, script)?;
        fs::rename(draft, env_file())?;
        Ok(())
    }

    fn shell_variables(&self) -> Variables {
        let kubeconfig = self.cluster.kubeconfig().display().to_string();
        let mut variables = vec![("KUBECONFIG", kubeconfig)];
        variables.extend(self.shared.clone());
        match &self.stand_in {
            Some(stand_in) => variables.extend([
                ("CLOUDFLARE_ACCOUNT_ID", ACCOUNT.into()),
                ("EDGE_URL", format!("http://{}", stand_in.visitors)),
            ]),
            // A real token stays off the disk.
            None => variables.retain(|(name, _)| *name != TOKEN_VARIABLE),
        }
        variables
    }
}

impl Drop for LocalLab {
    fn drop(&mut self) {
        // This cluster is about to vanish, and with it the only owner of what was made at the real
        // Cloudflare.
        if self.stand_in.is_none() {
            Command::new(&self.program)
                .args(["uninstall", "--yes"])
                .envs(self.shared.clone())
                .env("KUBECONFIG", self.cluster.kubeconfig())
                .status()
                .ok();
        }
        if self.edgepod.status().is_none() {
            self.edgepod.signal(Signal::SIGTERM);
            self.edgepod.wait();
        }
        fs::remove_file(env_file()).ok();
        fs::remove_file(pid_file()).ok();
    }
}

/// Waits until a condition is no longer pending. Fails with its message unless it is then true.
pub fn await_ready(what: &str, read_condition: impl Fn() -> Value) -> anyhow::Result<()> {
    let ready = eventually(what, || {
        let condition = read_condition();
        let is_decided = !condition.is_null() && condition["reason"] != "Pending";
        is_decided.then_some(condition)
    });
    ensure!(ready["status"] == "True", "{}", text(&ready["message"]));
    Ok(())
}

/// Clears away what an earlier lab left, and records this one.
fn prepare_folder() -> std::io::Result<PathBuf> {
    let folder = folder();
    fs::remove_dir_all(folder.join("cluster")).ok();
    fs::remove_file(env_file()).ok();
    fs::remove_file(folder.join("edgepod.log")).ok();
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&folder)?;
    fs::write(pid_file(), std::process::id().to_string())?;
    Ok(folder)
}

/// Starts an echo server behind the Service `echo`.
fn start_sample_app(runtime: &Runtime, cluster: &Cluster) -> anyhow::Result<Echo> {
    let echo = Echo::start(runtime.handle(), "echo", ANY_PORT, None);
    let service = json!({
        "kind": "Service",
        "metadata": {"name": "echo"},
        "spec": {
            "type": "ExternalName",
            "externalName": "localhost",
            "ports": [{"name": "http", "port": 80, "targetPort": echo.server.address.port()}],
        },
    });
    cluster.try_apply(&service).map_err(anyhow::Error::msg)?;
    Ok(echo)
}

/// The ports are picked at random, so that labs can run side by side.
fn edgepod_settings(state_folder: &Path) -> Variables {
    let first_origin = 18_000 + fastrand::u16(1..60) * 200;
    let last_origin = first_origin + 199;
    vec![
        ("EDGEPOD_NAMESPACE", "default".into()),
        ("EDGEPOD_STATE_DIR", state_folder.display().to_string()),
        (
            "EDGEPOD_HEALTH_ADDRESS",
            format!("127.0.0.1:{}", free_port()),
        ),
        (
            "EDGEPOD_ORIGIN_PORTS",
            format!("{first_origin}-{last_origin}"),
        ),
    ]
}

/// edgepod runs with the chart's ServiceAccount, and inherits the user's other variables.
fn start_edgepod(program: &Path, cluster: &Cluster, shared: &Variables) -> anyhow::Result<Process> {
    let token = cluster.service_account_token("default/edgepod", &[]);
    let kubeconfig = cluster.folder.join("edgepod.kubeconfig");
    fs::write(&kubeconfig, cluster.kubeconfig_for(&token))?;
    let mut command = Command::new(program);
    command
        .arg("run")
        .envs(shared.clone())
        .env("KUBECONFIG", kubeconfig)
        .env("EDGEPOD_LOG_FORMAT", "text")
        .env("EDGEPOD_ENVOY_PATH", tool("envoy"))
        .env("EDGEPOD_CLOUDFLARED_PATH", tool("cloudflared"))
        // Neither of these may lead away from the Cloudflare that this lab has chosen.
        .env_remove("EDGEPOD_API_URL")
        .env_remove("EDGEPOD_API_TOKEN_FILE");
    Ok(Process::start(&mut command, &folder().join("edgepod.log")))
}

/// Quotes a value for a shell.
fn quote(value: &str) -> String {
    format!("'{}'", value.replace('\'', r"'\''"))
}
