//! Keeps one Envoy running.

use super::process::{Child, clean_command};
use super::{PROBE_TIMEOUT, RESTARTS, SILENCE, STABLE, Settings, output::Label, probe_interval};
use crate::telemetry::{health, logs::OnChange, metrics};
use std::io;
use std::path::PathBuf;
use tokio::net::UnixStream;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

pub const XDS_SOCKET: &str = "xds.sock";
const LOG_FORMAT: &str = r#"{"level":"%l","component":"%n","message":"%j"}"#;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    pub pid: Option<i32>,
    /// It has its first full configuration, and its workers run.
    pub serving: bool,
}

pub async fn supervise(settings: &Settings, state: &watch::Sender<State>, stop: &CancellationToken) {
    let (mut restarts, mut log) = (RESTARTS, OnChange::default());
    while !stop.is_cancelled() {
        match start(settings) {
            Err(error) => log
                .warn(format!("cannot start {}: {error}; install Envoy or set --envoy-path", settings.envoy.display())),
            Ok(child) => {
                state.send_replace(State { pid: Some(child.pid.as_raw()), serving: false });
                let ending = tokio::select! {
                    // Its requests have all finished by now, and it keeps nothing.
                    () = stop.cancelled() => return child.kill().await,
                    ending = child.ended() => ending,
                    () = until_hung(settings, &child, state) => "stopped answering, and is killed".into(),
                };
                state.send_replace(State::default());
                child.kill().await;
                metrics::child_restart("envoy");
                tracing::warn!("Envoy {ending}; starting it again");
                if child.started.elapsed() > STABLE {
                    restarts.reset();
                }
            }
        }
        stop.run_until_cancelled(sleep(restarts.next_wait())).await;
    }
}

fn admin_socket(settings: &Settings) -> PathBuf {
    settings.state_dir.join("envoy-admin.sock")
}

fn start(settings: &Settings) -> io::Result<Child> {
    let path = settings.state_dir.join("envoy.pb");
    let bootstrap = crate::envoy::bootstrap::encode(&settings.state_dir.join(XDS_SOCKET), &admin_socket(settings));
    // Not rewritten if it is right, so that a full folder does not stop a restart.
    if !std::fs::read(&path).is_ok_and(|stored| stored == bootstrap) {
        std::fs::write(&path, bootstrap)?;
    }
    let level = if tracing::enabled!(tracing::Level::DEBUG) { "info" } else { "warn" };
    let mut command = clean_command(&settings.envoy, |_| false);
    command.arg("--config-path").arg(path).args(["--concurrency", &settings.envoy_workers.to_string()]);
    command.args(["--disable-hot-restart", "--log-level", level, "--log-format", LOG_FORMAT]);
    Child::spawn(command, Label { child: "envoy", tunnel: None })
}

async fn until_hung(settings: &Settings, child: &Child, state: &watch::Sender<State>) {
    let (mut answered, mut serving) = (Instant::now(), false);
    // Loading a large configuration on a small board keeps the main thread busy.
    while answered.elapsed() < if serving { SILENCE } else { SILENCE * 6 } {
        sleep(probe_interval(serving, child.started.elapsed())).await;
        if let Ok(reply) = health::get(UnixStream::connect(admin_socket(settings)), "/ready", PROBE_TIMEOUT).await {
            (answered, serving) = (Instant::now(), reply.status().is_success());
            state.send_if_modified(|state| std::mem::replace(&mut state.serving, serving) != serving);
        }
    }
}
