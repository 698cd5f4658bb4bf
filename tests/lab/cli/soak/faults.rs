//! What goes wrong. Each fault is checked to have struck, so that none passes by missing.

use super::Soak;
use edgepod_lab::cloudflare::state::Failure;
use edgepod_lab::{process, wait_until};
use nix::sys::signal::Signal;
use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::Duration;

/// The unit in which the length of every fault is given.
const LENGTH: Duration = Duration::from_secs(4);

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
            EnvoyKilled => self.signal_child("envoy", Signal::SIGKILL),
            EnvoyFrozen => self.signal_child("envoy", Signal::SIGSTOP),
            CloudflaredKilled => self.signal_child("cloudflared", Signal::SIGKILL),
            CloudflaredFrozen => self.signal_child("cloudflared", Signal::SIGSTOP),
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

    fn signal_child(&mut self, program: &str, signal: Signal) {
        let pid = self.lab.process().children(program)[0];
        process::signal(pid, signal);
        self.edit_for(LENGTH / 2);
        wait_until("the child is gone", || !process::is_running(pid));
    }

    fn kill_edgepod(&mut self) {
        let pod = self.lab.pod();
        self.lab.edgepod = None;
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
