//! Runs edgepod, and reads its health, metrics and log.

use super::Lab;
use crate::http::{Reply, fetch, get};
use crate::process::Process;
use crate::{eventually, settles, wait_until};
use nix::sys::signal::Signal;
use serde_json::Value;
use std::process::{Command, Output};
use std::time::{Duration, Instant};

const HEALTH_ADDRESS: &str = "127.0.0.1:17600";
const DOCTORS_TIME: Duration = Duration::from_secs(15);
/// QUIC's idle timeout, and some to spare.
const EDGE_NOTICES_WITHIN: Duration = Duration::from_secs(7);

impl Lab {
    /// Sets a variable for edgepod's next start.
    pub fn set(&mut self, name: &'static str, value: impl ToString) -> &mut Self {
        self.env.insert(name, value.to_string());
        self
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command.env_clear().envs(&self.env).args(arguments);
        command
    }

    /// Runs a command to its end, as an admin with a kubeconfig would.
    pub fn cli(&self, arguments: &[&str]) -> Output {
        self.command(arguments)
            .env("KUBECONFIG", self.cluster.kubeconfig())
            .env_remove("EDGEPOD_CLUSTER_NAME")
            .output()
            .unwrap()
    }

    /// The report of `edgepod doctor`, which must have ended within its 15 s, and agree with its exit code.
    #[track_caller]
    pub fn doctor(&self, host: Option<&str>) -> Value {
        let arguments = Vec::from_iter(["doctor", "-o", "json"].into_iter().chain(host));
        let began = Instant::now();
        let output = self.cli(&arguments);
        assert!(began.elapsed() < DOCTORS_TIME, "{:?}", began.elapsed());
        let report: Value =
            serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
        assert_eq!(output.status.success(), report["cause"].is_null());
        report
    }

    /// Starts edgepod, after killing the one that runs.
    pub fn start(&mut self) {
        self.start_as(self.command(&["run"]));
    }

    pub fn start_as(&mut self, mut command: Command) {
        self.kill();
        self.starts += 1;
        if let Some(limit) = &self.memory_limit {
            limit.confine(&mut command);
        }
        let log = self.path(&format!("edgepod-{}.log", self.starts));
        self.edgepod = Some(Process::start(&mut command, &log));
    }

    /// Kills edgepod, if it runs. Until the edge notices, it gives requests to the dead connectors
    /// too, so this waits for that. Other pods' connectors stay, and then it takes its whole time.
    pub fn kill(&mut self) {
        if self.edgepod.take().is_none() {
            return;
        }
        let killed = Instant::now();
        wait_until("the edge has dropped the connectors", || {
            self.cloudflare().live_connectors() == 0 || killed.elapsed() > EDGE_NOTICES_WITHIN
        });
    }

    pub fn start_ready(&mut self) {
        self.start();
        self.expect_ready();
    }

    /// Stops edgepod as a kubelet would, and expects it to exit cleanly.
    pub fn stop(&mut self) {
        self.process().signal(Signal::SIGTERM);
        assert!(self.edgepod.as_mut().unwrap().wait().success());
        self.edgepod = None;
    }

    pub fn process(&self) -> &Process {
        self.edgepod.as_ref().expect("edgepod has been started")
    }

    /// The process ids of edgepod, Envoy and each cloudflared, in that order.
    pub fn pod(&self) -> Vec<i32> {
        let edgepod = self.process();
        let mut pids = vec![edgepod.pid()];
        pids.extend(edgepod.children("envoy"));
        pids.extend(edgepod.children("cloudflared"));
        pids
    }

    pub fn health(&self, path: &str) -> Reply {
        let address = HEALTH_ADDRESS.parse().unwrap();
        self.runtime
            .block_on(fetch(address, get("localhost", path)))
    }

    #[track_caller]
    pub fn expect_ready(&self) {
        settles(|| self.health("/readyz").body, "ok\n");
    }

    /// The sum of the series whose name and labels start with `prefix`.
    pub fn metric(&self, prefix: &str) -> f64 {
        let page = self.health("/metrics").body;
        page.lines()
            .filter(|line| line.starts_with(prefix))
            .filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok())
            .sum()
    }

    /// Waits for a line of the log that contains `part`, and returns it.
    #[track_caller]
    pub fn expect_log(&self, part: &str) -> String {
        eventually(&format!("the log says {part:?}"), || {
            let log = self.process().log();
            log.lines()
                .find(|line| line.contains(part))
                .map(str::to_owned)
        })
    }
}
