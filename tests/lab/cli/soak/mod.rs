//! `make soak`: load and edits go on while faults come at random, and after each fault everything
//! must be right again.

mod faults;
mod published;
mod visitors;

use anyhow::{Context, ensure};
use edgepod_lab::cgroup::MemoryLimit;
use edgepod_lab::usage::{Usage, connections};
use edgepod_lab::{Lab, eventually, process, sandbox};
use faults::Fault;
use nix::mount::{MntFlags, umount2};
use published::Published;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};
use visitors::Visitors;

/// It is the one that the manual suggests for a small install.
pub const MEMORY_LIMIT_MIB: u64 = 256;
/// This is above the longest back-off, and above the time for which a frozen child is borne with.
const CONVERGENCE: Duration = Duration::from_secs(120);
/// The time between two faults.
const CALM: Duration = Duration::from_secs(2);
const EDIT_INTERVAL: Duration = Duration::from_millis(200);

/// A process with no leak may still gain this share of its memory, and [`SLACK_MIB`] more.
const SLACK_SHARE: f64 = 0.15;
const SLACK_MIB: f64 = 1.0;
const SLACK_DESCRIPTORS: usize = 6;

/// To one backend, each of Envoy's two workers keeps as many connections as it once needed: one for
/// each visitor, and one for the checks. Pools fill slowly, so they are held to this size and left
/// out of the search for leaks.
const LARGEST_POOL: usize = 2 * (visitors::VISITORS + 1);
/// Envoy's place in [`Lab::pod`].
const ENVOY: usize = 1;

pub struct Soak {
    visitors: Visitors,
    published: Published,
    lab: Lab,
    random: fastrand::Rng,
    faults: usize,
}

pub fn run(edgepod: &str, minutes: u64, seed: u64) -> anyhow::Result<()> {
    let mut soak = Soak::start(edgepod, seed)?;
    println!("seed {seed}, {minutes} minutes");
    let started = Instant::now();
    let length = Duration::from_secs(minutes * 60);

    // A leak shows only in a process that lives on. So edgepod is spared after one round of all the
    // faults, and its children in the last quarter.
    soak.suffer_until(started, |_| true)?;
    let edgepod_baseline = soak.usage().remove(0);
    soak.suffer_until(started + length * 3 / 4, |fault| !fault.restarts_edgepod())?;
    let mut baselines = soak.usage();
    baselines[0] = edgepod_baseline;

    let pod = soak.lab.pod();
    soak.suffer_until(started + length, |fault| !fault.stops_traffic())?;
    ensure!(
        soak.lab.pod() == pod,
        "a child was restarted while only control was down"
    );
    for (before, after) in baselines.iter().zip(soak.usage()) {
        check_no_leak(before, &after)?;
    }
    println!(
        "passed: {} faults, {} edits, {}",
        soak.faults, soak.published.edits, soak.visitors
    );
    Ok(())
}

fn check_no_leak(before: &Usage, after: &Usage) -> anyhow::Result<()> {
    println!(
        "{}: {:.1} to {:.1} MiB anonymous, {} to {} descriptors",
        after.program, before.anonymous, after.anonymous, before.descriptors, after.descriptors
    );
    let most_memory = before.anonymous * (1.0 + SLACK_SHARE) + SLACK_MIB;
    let most_descriptors = before.descriptors + SLACK_DESCRIPTORS;
    ensure!(
        after.anonymous <= most_memory && after.descriptors <= most_descriptors,
        "{} has grown",
        after.program
    );
    Ok(())
}

impl Soak {
    fn start(edgepod: &str, seed: u64) -> anyhow::Result<Self> {
        let mut lab = Lab::new(&std::fs::canonicalize(edgepod)?.to_string_lossy());
        sandbox::small_folder(lab.env["EDGEPOD_STATE_DIR"].as_ref());
        lab.memory_limit = Some(MemoryLimit::new(MEMORY_LIMIT_MIB)?);
        lab.cloudflare().page_limit = 50;
        let published = Published::new(&lab, seed);
        lab.set("EDGEPOD_RESYNC_INTERVAL", "10s").start_ready();
        let mut soak = Self {
            visitors: Visitors::start(&lab, &published),
            published,
            lab,
            random: fastrand::Rng::with_seed(seed),
            faults: 0,
        };
        soak.converge()?;
        Ok(soak)
    }

    /// Suffers each of the chosen faults once, and then more of them while there is time.
    fn suffer_until(&mut self, end: Instant, is_chosen: fn(&Fault) -> bool) -> anyhow::Result<()> {
        let mut deck: Vec<_> = Fault::ALL.into_iter().filter(is_chosen).collect();
        self.random.shuffle(&mut deck);
        for fault in &deck {
            self.suffer(*fault)?;
        }
        while Instant::now() < end {
            let fault = deck[self.random.usize(..deck.len())];
            self.suffer(fault)?;
        }
        Ok(())
    }

    fn suffer(&mut self, fault: Fault) -> anyhow::Result<()> {
        self.visitors.excuse_failures(fault.stops_traffic());
        let excused_before = self.visitors.excused();
        self.faults += 1;
        self.inject(fault);

        let ended = Instant::now();
        let convergence = self.converge();
        let took = ended.elapsed();
        let failed = self.visitors.excused() - excused_before;
        let name = format!("{fault:?}");
        println!("{name:22} converged in {took:>5.1?}, {failed} requests failed");

        self.edit_for(CALM);
        convergence
            .and_then(|()| self.check_no_harm_done())
            .with_context(|| {
                format!(
                    "after {fault:?}; edgepod's log, newest first:\n{}",
                    self.end_of_log()
                )
            })
    }

    fn check_no_harm_done(&self) -> anyhow::Result<()> {
        self.visitors.verdict()?;
        self.published.check_foreign_records(&self.lab)
    }

    fn end_of_log(&self) -> String {
        let log = self.lab.process().log();
        let lines: Vec<_> = log
            .lines()
            .rev()
            .filter(|line| !line.contains(r#""child":"cloudflared""#))
            .take(20)
            .collect();
        lines.join("\n")
    }

    fn edit_for(&mut self, time: Duration) {
        // The edits are counted, and not timed, so that a seed always gives the same ones.
        for _ in 0..time.as_millis() / EDIT_INTERVAL.as_millis() {
            self.published.edit(&self.lab);
            sleep(EDIT_INTERVAL);
        }
    }

    /// Waits until everything is as it should be. From then on, no request may fail.
    fn converge(&mut self) -> anyhow::Result<()> {
        let started = Instant::now();
        while let Err(what) = self.check_converged() {
            ensure!(
                started.elapsed() < CONVERGENCE,
                "it has not converged: {what}"
            );
            sleep(Duration::from_millis(100));
        }
        self.published.forget_old_backends();
        self.visitors.excuse_failures(false);
        Ok(())
    }

    fn check_converged(&self) -> anyhow::Result<()> {
        let lab = &self.lab;
        let readiness = lab.health("/readyz").body;
        ensure!(readiness == "ok\n", "/readyz says {readiness:?}");
        for program in ["envoy", "cloudflared"] {
            let children = lab.process().children(program);
            let has_one = matches!(children[..], [only] if process::is_running(only));
            ensure!(has_one, "{program}: {children:?}");
        }
        let connections = lab.cloudflare().live_connectors();
        ensure!(connections == 1, "the edge has {connections} connections");
        let ready = lab
            .cluster
            .condition("EdgePod", "edgepod-system/edgepod", "Ready");
        ensure!(ready["status"] == "True", "the EdgePod says {ready}");
        self.published.check_in_force(lab)?;
        // The record that someone else has is the one thing that stays wrong throughout.
        let report = lab.doctor(None);
        let checks = report["checks"].as_array().into_iter().flatten();
        let failed: Vec<_> = checks.filter(|check| check["result"] == "failed").collect();
        let is_only_that = matches!(failed[..], [check] if check["reason"] == "ForeignRecord");
        ensure!(is_only_that, "doctor fails {failed:?}");
        Ok(())
    }

    /// What each of the pod's processes holds under load, after free memory has been given back.
    fn usage(&self) -> Vec<Usage> {
        sleep(CALM * 3);
        let pod = self.lab.pod();
        let read_pools = || connections(pod[ENVOY], self.published.backends());
        eventually("the pools hold still", || {
            let pools = read_pools();
            let mut usage: Vec<_> = pod.iter().copied().map(Usage::of).collect();
            if read_pools() != pools {
                return None;
            }
            assert!(
                pools.iter().all(|pool| *pool <= LARGEST_POOL),
                "Envoy's pools have grown to {pools:?}"
            );
            usage[ENVOY].descriptors -= pools.iter().sum::<usize>();
            Some(usage)
        })
    }

    fn state_folder(&self) -> PathBuf {
        self.lab.env["EDGEPOD_STATE_DIR"].clone().into()
    }
}

impl Drop for Soak {
    fn drop(&mut self) {
        self.lab.edgepod = None;
        umount2(&self.state_folder(), MntFlags::MNT_DETACH).ok();
    }
}
