//! What goes wrong. Each fault is checked to have struck, so that none passes by missing.

use super::Soak;
use edgepod_lab::cloudflare::state::Failure;
use edgepod_lab::{process, text, wait_until};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

/// The unit in which the length of every fault is given.
const LENGTH: Duration = Duration::from_secs(4);
const KILL_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    EnvoyKilled,
    EnvoyFrozen,
    CloudflaredKilled,
    CloudflaredFrozen,
    EdgepodKilled,
    ApiServerRestarted,
    WatchesExpired,
    CloudflareSlow,
    CloudflareRateLimited,
    CloudflarePartialPages,
    EdgeDropsConnections,
    StateFull,
    StateFullAtRestart,
    StateCorrupt,
}

use Fault::*;

impl Fault {
    pub const ALL: [Self; 14] = [
        EnvoyKilled,
        EnvoyFrozen,
        CloudflaredKilled,
        CloudflaredFrozen,
        EdgepodKilled,
        ApiServerRestarted,
        WatchesExpired,
        CloudflareSlow,
        CloudflareRateLimited,
        CloudflarePartialPages,
        EdgeDropsConnections,
        StateFull,
        StateFullAtRestart,
        StateCorrupt,
    ];

    pub fn restarts_edgepod(self) -> bool {
        matches!(self, EdgepodKilled | StateFullAtRestart | StateCorrupt)
    }

    /// Every other fault touches only control, and during it no request may fail.
    pub fn stops_traffic(self) -> bool {
        self.restarts_edgepod()
            || matches!(
                self,
                EnvoyKilled
                    | EnvoyFrozen
                    | CloudflaredKilled
                    | CloudflaredFrozen
                    | EdgeDropsConnections
            )
    }
}

impl Soak {
    /// Returns when the fault has ended. edgepod gets only the help that a kubelet would give: it
    /// is started again.
    pub(super) fn inject(&mut self, fault: Fault) {
        match fault {
            EnvoyKilled => self.keep_killing("envoy", "EnvoyDown"),
            EnvoyFrozen => self.freeze("envoy", "EnvoyDown"),
            CloudflaredKilled => self.keep_killing("cloudflared", "ConnectorDown"),
            CloudflaredFrozen => self.freeze("cloudflared", "ConnectorDown"),
            EdgepodKilled => {
                self.kill_edgepod();
                self.lab.start();
            }
            ApiServerRestarted => self.take_api_server_away(),
            WatchesExpired => self.expect_logged("a watch has expired", Self::expire_watches),
            CloudflareSlow => self.slow_down_cloudflare(),
            CloudflareRateLimited => self.fail_calls("/", Failure::RateLimited(3)),
            CloudflarePartialPages => self.fail_calls("/dns_records?", Failure::ShortPage),
            EdgeDropsConnections => self.take_edge_away(),
            StateFull => self.edit_with_full_state(),
            StateFullAtRestart => self.restart_with_full_state(),
            StateCorrupt => self.restart_with_corrupt_state(),
        }
    }

    /// While a fault fails requests, `doctor` must fail and name it, at the first asking.
    #[track_caller]
    fn expect_diagnosis(&self, reason: &str, part: &str) {
        let cause = &self.lab.doctor(None)["cause"];
        let is_named = cause["reason"] == reason && text(&cause["message"]).contains(part);
        assert!(
            is_named,
            "doctor should say {reason} and {part:?}, and says {cause}"
        );
    }

    /// One death is over before `doctor` could look, so each successor dies too, until it has.
    fn keep_killing(&mut self, program: &str, reason: &str) {
        let edgepod = self.lab.process().pid();
        let is_diagnosed = AtomicBool::new(false);
        let began = Instant::now();
        thread::scope(|scope| {
            scope.spawn(|| {
                while !is_diagnosed.load(Ordering::Relaxed) && began.elapsed() < LENGTH * 4 {
                    for child in process::children(edgepod, program) {
                        kill(Pid::from_raw(child), Signal::SIGKILL).ok();
                    }
                    sleep(KILL_INTERVAL);
                }
            });
            self.expect_diagnosis(reason, "was killed by SIGKILL");
            is_diagnosed.store(true, Ordering::Relaxed);
        });
        self.edit_for(LENGTH / 2);
    }

    fn freeze(&mut self, program: &str, reason: &str) {
        let pid = self.lab.process().children(program)[0];
        process::signal(pid, Signal::SIGSTOP);
        self.expect_diagnosis(reason, "does not answer");
        self.edit_for(LENGTH / 2);
        wait_until("the child is gone", || !process::is_running(pid));
    }

    fn kill_edgepod(&mut self) {
        let pod = self.lab.pod();
        self.lab.edgepod = None;
        self.expect_diagnosis("NotRunning", "no edgepod");
        self.edit_for(LENGTH / 2);
        assert!(
            !pod.into_iter().any(process::is_running),
            "a child has outlived edgepod"
        );
    }

    fn take_api_server_away(&mut self) {
        self.lab.cluster.stop_api_server();
        sleep(LENGTH * self.random.u32(..3));
        self.lab.cluster.start_api_server();
        self.edit_for(LENGTH);
    }

    /// A new API server remembers no changes from before its start, and edgepod has missed some.
    fn expire_watches(&mut self) {
        self.lab.process().signal(Signal::SIGSTOP);
        self.restart_api_server();
        self.edit_for(LENGTH / 2);
        self.restart_api_server();
        self.lab.process().signal(Signal::SIGCONT);
    }

    fn restart_api_server(&mut self) {
        self.lab.cluster.stop_api_server();
        self.lab.cluster.start_api_server();
    }

    fn slow_down_cloudflare(&mut self) {
        let calls_before = self.lab.cloudflare().log.len();
        self.lab.cloudflare().api_delay = LENGTH * self.random.u32(1..3);
        self.edit_for(LENGTH * 3);
        wait_until("Cloudflare is called", || {
            self.lab.cloudflare().log.len() > calls_before
        });
        self.lab.cloudflare().api_delay = Duration::ZERO;
    }

    fn fail_calls(&mut self, matching: &str, failure: Failure) {
        self.lab.cloudflare().fail(matching, failure, 3);
        self.edit_for(LENGTH);
        wait_until("the calls are made", || {
            let failures = &self.lab.cloudflare().failures;
            failures.iter().all(|injected| injected.times == 0)
        });
    }

    fn take_edge_away(&mut self) {
        self.lab.stand_in.stop_edge();
        self.expect_diagnosis("EdgeUnreachable", "uplink");
        self.edit_for(LENGTH);
        assert_eq!(self.lab.cloudflare().live_connectors(), 0);
        self.lab.stand_in.start_edge();
    }

    fn edit_with_full_state(&mut self) {
        let filler = self.fill_state_folder();
        self.expect_logged("cannot save the configuration", |soak| {
            soak.edit_for(LENGTH);
        });
        fs::remove_file(filler).unwrap();
    }

    fn restart_with_full_state(&mut self) {
        self.kill_edgepod();
        let filler = self.fill_state_folder();
        self.lab.start_ready();
        fs::remove_file(filler).unwrap();
    }

    /// Returns the file that takes up the room.
    fn fill_state_folder(&self) -> PathBuf {
        let filler = self.state_folder().join("filler");
        sleep(LENGTH / 4);
        let error = fs::write(&filler, vec![0; 4 << 20]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::StorageFull);
        filler
    }

    fn restart_with_corrupt_state(&mut self) {
        self.kill_edgepod();
        for entry in fs::read_dir(self.state_folder()).unwrap() {
            let path = entry.unwrap().path();
            if path.is_file() {
                let mut content = fs::read(&path).unwrap();
                content.truncate(self.random.usize(..content.len().max(1)));
                self.random.shuffle(&mut content);
                fs::write(path, content).unwrap();
            }
        }
        self.lab.start();
        self.lab
            .expect_log("the saved configuration cannot be read");
    }

    /// Runs `cause`, and waits until the log says `part` once more than before.
    fn expect_logged(&mut self, part: &str, cause: impl FnOnce(&mut Self)) {
        let count = |soak: &Self| soak.lab.process().log().matches(part).count();
        let before = count(self);
        cause(self);
        wait_until(part, || count(self) > before);
    }
}
