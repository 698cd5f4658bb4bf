//! `make bench`: edgepod and its peers in turn, on one API server, with the same Ingresses, backend
//! and load.
//!
//! This file puts the measurements in order, and takes the simpler ones. `stage` starts and stops
//! the contenders, and `report` judges the samples against the targets.

mod changes;
mod churn;
mod contender;
mod curve;
mod guarded;
mod plot;
mod report;
mod samples;
mod stage;
mod transfer;
mod wrk;

use contender::Contender;
use edgepod_lab::usage::{Usage, cpu_time, program};
use edgepod_lab::{PATIENCE, text};
use report::{ROWS, Report};
use samples::{Samples, median};
use serde_json::Value;
use stage::Stage;
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::thread::sleep;
use std::time::{Duration, Instant};

const MEMORY_ROUNDS: usize = 3;
const START_ROUNDS: usize = 15;
const LOAD_ROUNDS_PER_BATCH: usize = 21;
const MAX_LOAD_BATCHES: usize = 4;
const LOAD_CONNECTIONS: usize = 64;
const WARM_UP_TIME: Duration = Duration::from_secs(1);
const LOAD_TIME: Duration = Duration::from_secs(2);
/// The wait before memory is read, which is long enough for start-up's garbage to be collected.
const SETTLE: Duration = Duration::from_secs(5);
const IDLE: Duration = Duration::from_secs(300);

struct Bench {
    stage: Stage,
    report: Report,
}

/// With no `rows`, all are measured.
pub fn run(edgepod: &str, rows: &[&str]) -> anyhow::Result<()> {
    let names: Vec<_> = ROWS.iter().map(|row| row.name).collect();
    anyhow::ensure!(
        rows.iter().all(|row| names.contains(row)),
        "the rows are {}",
        names.join(", ")
    );
    let wants = |row: &str| rows.is_empty() || rows.contains(&row);
    let mut bench = Bench {
        stage: Stage::new(edgepod)?,
        report: Report::default(),
    };

    // A run that breaks near its end must not lose the rows that it has.
    let outcome = catch_unwind(AssertUnwindSafe(|| measure(&mut bench, wants)));
    bench.print_propagation();
    let verdict = bench.report.finish();
    outcome.unwrap_or_else(|panic| resume_unwind(panic))?;
    verdict
}

/// The stage can only grow, so the rows are measured from the smallest to the largest.
fn measure(bench: &mut Bench, wants: impl Fn(&str) -> bool) -> anyhow::Result<()> {
    bench.stage.grow_to(10);
    if wants("memory_own") || wants("memory_idle") {
        bench.small_memory();
    }
    if wants("cold_start") {
        bench.cold_start();
    }
    if wants("throughput") {
        bench.compare_rates("throughput", Contender::Static, Contender::listener);
    }
    if wants("throughput_tunnel") {
        let edge = bench.stage.lab.stand_in.visitors;
        bench.compare_rates("throughput_tunnel", Contender::Traefik, |_| edge);
    }
    if wants("throughput_guarded") {
        bench.guarded_throughput();
    }
    if wants("transfer") {
        bench.transfer()?;
    }
    if wants("propagation_growth") {
        bench.own_propagation(100);
    }
    if wants("memory_1000") || wants("propagation_p99") || wants("endpoints_p99") {
        bench.large_memory_and_changes(&wants);
    }
    if wants("churn_cpu") {
        bench.churn_cpu()?;
    }
    if wants("churn_errors") {
        bench.churn_errors()?;
    }
    if wants("idle_writes") {
        bench.idle_writes();
    }
    if wants("growth") || wants("memory_own_10000") {
        bench.growth();
    }
    if wants("propagation_growth") {
        bench.propagation_growth();
    }
    Ok(())
}

/// edgepod and `peer` alternate, so that a change in the machine's speed hits both alike.
fn in_turn(rounds: usize, peer: Contender) -> impl Iterator<Item = Contender> {
    (0..rounds).flat_map(move |_| [Contender::Edgepod, peer])
}

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}

fn total_pss(processes: &[Usage]) -> f64 {
    processes.iter().map(|process| process.pss).sum()
}

/// Lists each process's name, and what `figures` says of it.
fn describe(processes: &[Usage], figures: impl Fn(&Usage) -> String) -> String {
    let each: Vec<_> = processes
        .iter()
        .map(|process| format!("{} {}", process.program, figures(process)))
        .collect();
    each.join(", ")
}

/// What edgepod needs to start with some number of routes, once for each round.
#[derive(Default)]
struct StartCosts {
    milliseconds: Vec<f64>,
    peak_memory: Vec<f64>,
    own_peak_memory: Vec<f64>,
}

impl Bench {
    /// The first process is edgepod itself, or the peer's proxy.
    fn settled_usage(&self, who: Contender) -> Vec<Usage> {
        sleep(SETTLE);
        self.stage.pids(who).into_iter().map(Usage::of).collect()
    }

    fn start_and_read_memory(&mut self, who: Contender) -> Vec<Usage> {
        self.stage.start_serving(who);
        let processes = self.settled_usage(who);
        let each = describe(&processes, |usage| {
            format!("{:.1} ({:.1})", usage.pss, usage.anonymous)
        });
        println!(
            "{} routes, PSS (anonymous) in MiB: {each}",
            self.stage.routes
        );
        processes
    }

    fn small_memory(&mut self) {
        for who in in_turn(MEMORY_ROUNDS, Contender::Traefik) {
            let processes = self.start_and_read_memory(who);
            self.report.add("memory_own", who, processes[0].pss);
            self.report.add("memory_idle", who, total_pss(&processes));
            self.stage.stop(who);
        }
    }

    /// This also prints the CPU time that each process spends on a start.
    fn cold_start(&mut self) {
        let mut profile: BTreeMap<String, Vec<f64>> = BTreeMap::new();
        for who in in_turn(START_ROUNDS, Contender::Static) {
            sleep(stage::BEFORE_TIMED_START);
            let mut cpu_before = BTreeMap::new();
            for pid in self.stage.lab.cluster.pids() {
                cpu_before.insert(pid, cpu_time(pid));
            }
            let took = self.time_first_answer(who);
            self.report.add("cold_start", who, milliseconds(took));

            for pid in self.stage.pids(who) {
                cpu_before.insert(pid, Duration::ZERO);
            }
            for (pid, before) in cpu_before {
                let used = milliseconds(cpu_time(pid) - before);
                let part = format!("{who:?} start, {}", program(pid));
                profile.entry(part).or_default().push(used);
            }
            self.stage.stop(who);
        }
        for (part, times) in profile {
            println!("{part}: {:.0} ms of CPU", median(&times));
        }
    }

    fn time_first_answer(&mut self, who: Contender) -> Duration {
        let started = self.stage.start(who);
        let lab = &self.stage.lab;
        // Until the tunnel is connected no request can succeed, and sending them would take CPU
        // time from the start.
        while lab.cloudflare().live_connectors() == 0 && started.elapsed() < PATIENCE {
            sleep(Duration::from_millis(1));
        }
        self.stage
            .await_answer(lab.stand_in.visitors, who.public_route());
        started.elapsed()
    }

    /// Each round has new processes, because how fast one runs is partly the luck of its start.
    fn compare_rates(
        &mut self,
        row: &'static str,
        peer: Contender,
        address: impl Fn(Contender) -> SocketAddr,
    ) {
        for _ in 0..MAX_LOAD_BATCHES {
            for who in in_turn(LOAD_ROUNDS_PER_BATCH, peer) {
                self.stage.start_serving(who);
                let host = stage::host(who.public_route());
                wrk::load(address(who), &host, LOAD_CONNECTIONS, WARM_UP_TIME);
                let load = wrk::load(address(who), &host, LOAD_CONNECTIONS, LOAD_TIME);
                assert_eq!(load.failed, 0, "{who:?} failed requests under load");
                self.report.add(row, who, load.rate);
                self.stage.stop(who);
            }
            if self.report.is_decided(row) {
                break;
            }
        }
    }

    fn large_memory_and_changes(&mut self, wants: impl Fn(&str) -> bool) {
        self.stage.grow_to(1000);
        for who in in_turn(MEMORY_ROUNDS, Contender::Traefik) {
            let processes = self.start_and_read_memory(who);
            self.report.add("memory_1000", who, total_pss(&processes));
            if wants("endpoints_p99") {
                self.move_endpoints(who);
            }
            if wants("propagation_p99") {
                self.add_routes(who);
            }
            self.stage.stop(who);
        }
        if let Some(samples) = self.report.propagation.get(&1000) {
            self.report.set("propagation_p99", samples.clone());
        }
    }

    fn own_propagation(&mut self, routes: usize) {
        let who = Contender::Edgepod;
        self.stage.grow_to(routes);
        for _ in 0..MEMORY_ROUNDS {
            self.start_and_read_memory(who);
            self.add_routes(who);
            self.stage.stop(who);
        }
    }

    /// In this row, edgepod's peer is edgepod itself with 100 routes.
    fn propagation_growth(&mut self) {
        self.own_propagation(10_000);
        let [ours, peer] = [10_000, 100].map(|size| self.report.propagation[&size].ours.clone());
        self.report
            .set("propagation_growth", Samples { ours, peer });
    }

    fn churn_cpu(&mut self) -> anyhow::Result<()> {
        self.stage.grow_to(1000);
        for who in in_turn(1, Contender::Traefik) {
            let millicores = churn::millicores(&mut self.stage, who)?;
            self.report.add("churn_cpu", who, millicores);
        }
        Ok(())
    }

    fn churn_errors(&mut self) -> anyhow::Result<()> {
        self.stage.grow_to(1000);
        for who in [Contender::Edgepod, Contender::Traefik] {
            let errors = churn::errors(&mut self.stage, who)?;
            self.report.add("churn_errors", who, errors as f64);
        }
        Ok(())
    }

    /// Both contenders are idle at once, since the audit log tells them apart.
    fn idle_writes(&mut self) {
        self.stage.grow_to(1000);
        self.stage.lab.cluster.start_audit();
        self.stage.start_serving(Contender::Edgepod);
        self.stage.start_serving(Contender::Traefik);
        let lab = &self.stage.lab;
        // Until the status counts them all, it has one more write to come.
        let connections = || {
            lab.cluster
                .field("CloudflareTunnel", stage::TUNNEL, "/status/connections")
        };
        let started = Instant::now();
        while connections() != 4 {
            assert!(
                started.elapsed() < IDLE,
                "it has {} connections",
                connections()
            );
            sleep(SETTLE / 10);
        }
        sleep(SETTLE * 4);

        let pod_cpu_time = || lab.pod().into_iter().map(cpu_time).sum::<Duration>();
        let writes_before = lab.cluster.audited_writes().len();
        let calls_before = lab.cloudflare().log.len();
        let cpu_before = pod_cpu_time();
        sleep(IDLE);
        let millicores = (pod_cpu_time() - cpu_before).div_duration_f64(IDLE) * 1000.0;
        let writes = lab.cluster.audited_writes().split_off(writes_before);
        let calls = lab.cloudflare().log[calls_before..].to_vec();

        assert!(
            writes.iter().any(is_to_a_lease) && !calls.is_empty(),
            "edgepod was not seen at all"
        );
        println!(
            "idle for {IDLE:?}: {} calls to Cloudflare, {millicores:.0} millicores",
            calls.len()
        );
        let cloudflare_writes = calls.iter().filter(|call| call.method != "GET").count();
        let ours = count_writes(&writes, ":edgepod") + cloudflare_writes;
        let peers = count_writes(&writes, "admin");
        self.report
            .add("idle_writes", Contender::Edgepod, ours as f64);
        self.report
            .add("idle_writes", Contender::Traefik, peers as f64);
        self.stage.stop(Contender::Edgepod);
        self.stage.stop(Contender::Traefik);
    }

    /// In this row, edgepod's peer is edgepod itself with a tenth of the routes. The row shows time
    /// or memory, whichever grows more.
    fn growth(&mut self) {
        let small = self.start_costs(1000);
        let large = self.start_costs(10_000);
        let own_memory = Samples {
            ours: large.own_peak_memory,
            peer: small.own_peak_memory,
        };
        self.report.set("memory_own_10000", own_memory);
        let time = Samples {
            ours: large.milliseconds,
            peer: small.milliseconds,
        };
        let memory = Samples {
            ours: large.peak_memory,
            peer: small.peak_memory,
        };
        let worse = if time.ratio_of_medians() > memory.ratio_of_medians() {
            time
        } else {
            memory
        };
        self.report.set("growth", worse);
    }

    fn start_costs(&mut self, routes: usize) -> StartCosts {
        self.stage.grow_to(routes);
        let who = Contender::Edgepod;
        let last_route = stage::route(routes - 1);
        let mut costs = StartCosts::default();
        for _ in 0..MEMORY_ROUNDS {
            sleep(stage::BEFORE_TIMED_START);
            let started = self.stage.start(who);
            self.stage.await_answer(who.listener(), &last_route);
            let took = milliseconds(started.elapsed());
            self.stage.await_serving(who);

            let processes = self.settled_usage(who);
            let each = describe(&processes, |usage| format!("{:.1}", usage.peak));
            println!("{routes} routes in {took:.0?} ms, peak RSS in MiB: {each}");
            costs.milliseconds.push(took);
            costs.own_peak_memory.push(processes[0].peak);
            costs
                .peak_memory
                .push(processes.iter().map(|usage| usage.peak).sum());
            self.stage.stop(who);
        }
        costs
    }
}

fn is_to_a_lease(write: &Value) -> bool {
    write["objectRef"]["resource"] == "leases"
}

/// Counts the audited writes of the user whose name ends in `user`, but for those to Leases.
fn count_writes(writes: &[Value], user: &str) -> usize {
    writes
        .iter()
        .filter(|write| !is_to_a_lease(write) && text(&write["user"]["username"]).ends_with(user))
        .count()
}
