//! Keeps one Envoy running for as long as there is anything to serve, and winds it down at the end.

use super::admin::Admin;
use super::drain::{GOODBYE, Leavers};
use super::liveness::{
    HUNG, HUNG_AFTER, HUNG_AFTER_WHILE_STARTING, RESTARTS, STABLE, Silence, probe_interval,
};
use super::process::{Child, clean_command};
use super::roster::{Entry, Roster};
use super::{Settings, output::Label};
use crate::backoff::Backoff;
use crate::envoy::bootstrap::{self, ACTIVE_REQUESTS};
use crate::memory;
use crate::model::child::{ChildState, ENVOY};
use crate::telemetry::{children, logs::OnChange, metrics};
use futures::FutureExt;
use http::Method;
use std::io;
use std::path::PathBuf;
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

/// The socket in the state folder from which Envoy gets its configuration.
pub const XDS_SOCKET: &str = "xds.sock";
/// How long each step of winding down gets to take effect.
const SETTLE: Duration = Duration::from_millis(250);
/// Envoy is idle once this many polls in a row have found no request in flight.
const IDLE_POLLS: u32 = 3;
const IDLE_POLL_INTERVAL: Duration = Duration::from_millis(50);
const LOG_FORMAT: &str = r#"{"level":"%l","component":"%n","message":"%j"}"#;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    pub pid: Option<i32>,
    /// Envoy has its first full configuration, and its workers run.
    pub serving: bool,
    /// Why Envoy could not start before, if its output has shown that.
    pub diagnosis: Option<&'static str>,
}

/// What Envoy's life depends on.
pub struct Signals<'a> {
    /// Whether there is anything to serve.
    pub needed: watch::Receiver<bool>,
    pub shutdown: Shutdown<'a>,
}

/// The steps by which a pod ends, in their order.
#[derive(Clone, Copy)]
pub struct Shutdown<'a> {
    /// The pod has been told to stop.
    pub stop: &'a CancellationToken,
    pub leavers: &'a Leavers,
    /// The pod's connectors have finished.
    pub drained: &'a CancellationToken,
}

/// Returns once the connectors have drained and Envoy has ended.
pub async fn supervise(
    settings: &Settings,
    state: &watch::Sender<State>,
    roster: &Roster,
    signals: Signals<'_>,
) {
    let Signals {
        mut needed,
        shutdown,
    } = signals;
    let drained = shutdown.drained;
    loop {
        drained
            .run_until_cancelled(needed.wait_for(|needed| *needed))
            .await;
        if drained.is_cancelled() {
            return;
        }
        let mut keeper = Keeper {
            settings,
            state,
            entry: Entry::new(roster, &settings.pod_name, ENVOY, None),
            log: OnChange::default(),
            restarts: RESTARTS,
        };
        while *needed.borrow() {
            let until_unneeded = needed.wait_for(|needed| !*needed).map(drop);
            let pause = keeper.run_once(until_unneeded, shutdown).await;
            if drained.run_until_cancelled(sleep(pause)).await.is_none() {
                return;
            }
        }
    }
}

/// Runs one Envoy after another, for as long as one is needed.
struct Keeper<'a> {
    settings: &'a Settings,
    state: &'a watch::Sender<State>,
    entry: Entry,
    log: OnChange,
    restarts: Backoff,
}

impl Keeper<'_> {
    /// Returns how long to wait before the next start.
    async fn run_once(
        &mut self,
        until_unneeded: impl Future<Output = ()>,
        shutdown: Shutdown<'_>,
    ) -> Duration {
        let settings = self.settings;
        let label = Label::new("envoy");
        let child = match start(settings, label.clone()) {
            Ok(child) => child,
            Err(error) => {
                let program = settings.envoy.display();
                let complaint =
                    format!("cannot start {program}: {error}; install Envoy or set --envoy-path");
                self.log.warn(&complaint);
                self.entry.note_error(complaint);
                return self.restarts.next_wait();
            }
        };

        self.note_not_serving(Some(child.pid.as_raw()), &label);
        let ending = tokio::select! {
            () = wind_down(settings, shutdown) => None,
            () = until_unneeded => None,
            ending = child.ended() => Some(ending),
            () = self.probe_until_hung(&child) => Some(HUNG.into()),
        };
        self.note_not_serving(None, &label);
        child.kill().await;
        // There is no ending to report if we stopped it ourselves, to drain or because it is unneeded.
        let Some(ending) = ending else {
            return Duration::ZERO;
        };

        metrics::child_restart("envoy");
        tracing::warn!("Envoy {ending}; starting it again");
        let life = child.started.elapsed();
        let last_words = label.last_words().await;
        self.entry.note_ending(&ending, last_words, life);
        // The rest of its output has been read by now, and may have brought a diagnosis.
        self.note_not_serving(None, &label);
        if life > STABLE {
            self.restarts.reset();
        }
        self.restarts.next_wait()
    }

    fn note_not_serving(&self, pid: Option<i32>, label: &Label) {
        self.state.send_modify(|state| {
            state.pid = pid;
            state.serving = false;
            state.diagnosis = label.diagnosis.get().copied().or(state.diagnosis);
        });
    }

    /// Keeps `state.serving` up to date, and returns when Envoy no longer answers.
    async fn probe_until_hung(&mut self, child: &Child) {
        let admin = Admin::of(self.settings);
        let mut silence = Silence::new();
        let mut serving = false;
        loop {
            sleep(probe_interval(serving, child.started.elapsed())).await;
            let reply = admin.ask(Method::GET, "/ready").await;
            if let Some(reply) = &reply {
                serving = reply.status().is_success();
            }
            if self.state.borrow().serving != serving {
                self.state.send_modify(|state| state.serving = serving);
            }
            if serving {
                let state = match reply {
                    Some(_) => ChildState::Running,
                    None => ChildState::Hung,
                };
                self.entry.note_state(state, child.started.elapsed());
            }
            // Loading a large configuration on a small board keeps Envoy's main thread busy.
            let limit = if serving {
                HUNG_AFTER
            } else {
                HUNG_AFTER_WHILE_STARTING
            };
            if silence.after_probe(reply.is_some()) > limit {
                return;
            }
        }
    }
}

fn start(settings: &Settings, label: Label) -> io::Result<Child> {
    children::follow_envoy(Admin::of(settings).socket);
    let bootstrap = write_bootstrap(settings)?;
    let log_level = if tracing::enabled!(tracing::Level::DEBUG) {
        "info"
    } else {
        "warn"
    };
    let mut command = clean_command(&settings.envoy, |_| false);
    command
        .arg("--config-path")
        .arg(bootstrap)
        .args(["--concurrency", &settings.envoy_workers.to_string()])
        .arg("--disable-hot-restart")
        // Looking for unknown fields takes Envoy longer than loading a route table.
        .arg("--ignore-unknown-dynamic-fields")
        .args(["--file-flush-interval-msec", "1000"])
        .args(["--log-level", log_level])
        .args(["--log-format", LOG_FORMAT]);
    if !tracing::enabled!(tracing::Level::DEBUG) {
        // This component logs an error, with the URL's query, for each body that is too large.
        command.args(["--component-log-level", "http:critical"]);
    }
    Child::spawn(command, label)
}

/// Returns the path of the file.
fn write_bootstrap(settings: &Settings) -> io::Result<PathBuf> {
    let path = settings.state_dir.join("envoy.pb");
    let bootstrap = bootstrap::encode(
        &settings.state_dir.join(XDS_SOCKET),
        &Admin::of(settings).socket,
        &children::ENVOY_SCOPES,
        memory::limit().unwrap_or_else(memory::of_machine),
    );
    // A file that is right is not rewritten, so that a full folder does not stop a restart.
    let is_right = std::fs::read(&path).is_ok_and(|stored| stored == bootstrap);
    if !is_right {
        std::fs::write(&path, bootstrap)?;
    }
    Ok(path)
}

/// Waits for the pod to be told to stop, and returns when Envoy can be killed.
///
/// During an upgrade or a drain, another pod listens on the same ports, and the kernel gives this
/// Envoy some of that pod's cloudflared's connections. So Envoy stops accepting soon after this
/// pod's own cloudflared has left, and finishes what it has.
async fn wind_down(settings: &Settings, shutdown: Shutdown<'_>) {
    shutdown.stop.cancelled().await;
    let admin = Admin::of(settings);
    let deadline = Instant::now() + settings.drain_timeout;
    shutdown.drained.run_until_cancelled(sleep(GOODBYE)).await;
    // A cloudflared that is young, or short of CPU, takes longer to leave.
    shutdown.leavers.have_left().await;

    // The kernel resets a connection that is waiting to be accepted when the port closes. So the
    // port closes first, while connections are still reused and hardly any is opened.
    admin.ask(Method::POST, "/drain_listeners").await;
    sleep(SETTLE).await;

    // From here on, each response closes its connection, and the next request goes to the other
    // pod's Envoy.
    admin.ask(Method::POST, "/healthcheck/fail").await;
    sleep(SETTLE).await;

    shutdown.drained.cancelled().await;
    until_idle(&admin, deadline).await;
}

async fn until_idle(admin: &Admin, deadline: Instant) {
    let mut idle_polls = 0;
    while idle_polls < IDLE_POLLS && Instant::now() < deadline {
        match requests_in_flight(admin).await {
            Some(0) | None => idle_polls += 1,
            Some(_) => idle_polls = 0,
        }
        sleep(IDLE_POLL_INTERVAL).await;
    }
}

async fn requests_in_flight(admin: &Admin) -> Option<u64> {
    let statistics = admin.statistics(ACTIVE_REQUESTS).await?;
    children::figure(&statistics, ACTIVE_REQUESTS)
}
