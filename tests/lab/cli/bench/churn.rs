//! Load and WebSockets on a route that keeps changing, among other routes that come and go.
//!
//! Each round has four changes, a quarter of a round apart: the route moves to another Service, the
//! endpoints of the Service that it has left change, a passing route comes, and the last one goes.

use super::contender::Contender;
use super::stage::{Stage, host};
use super::wrk;
use edgepod_lab::http::dial;
use edgepod_lab::usage::{cpu_time, program};
use std::net::{SocketAddr, TcpStream};
use std::thread::sleep;
use std::time::{Duration, Instant};
use tokio_tungstenite::tungstenite::{self, Message, WebSocket};

const TIME: Duration = Duration::from_secs(60);
/// With four changes in a round, this makes 20 a second.
const ROUND: Duration = Duration::from_millis(200);
const ROUNDS: u32 = (TIME.as_millis() / ROUND.as_millis()) as u32;
const SOCKETS: usize = 20;
const LOAD_CONNECTIONS: usize = 8;
/// No other route uses these Services, so the proxy keeps gaining and losing a backend.
const SERVICES: [&str; 3] = ["churn-a", "churn-b", "churn-c"];

/// Counts the failed requests and the dropped WebSockets.
pub fn errors(stage: &mut Stage, who: Contender) -> anyhow::Result<u64> {
    let (load, dropped) = during_churn(stage, who, |churn| {
        let edge = churn.stage.lab.stand_in.visitors;
        let mut sockets = Vec::from_iter((0..SOCKETS).map(|_| open_socket(edge, churn.route)));
        let load = std::thread::scope(|threads| {
            threads.spawn(|| churn.drop_dead_sockets(&mut sockets));
            wrk::load(edge, &host(churn.route), LOAD_CONNECTIONS, TIME)
        });
        (load, SOCKETS - sockets.len())
    })?;
    println!(
        "{who:?}: {} of {} requests failed, and {dropped} of {SOCKETS} WebSockets",
        load.failed, load.sent
    );
    Ok(load.failed + dropped as u64)
}

/// The CPU that all of the contender's processes use for the changes alone, with no load.
pub fn millicores(stage: &mut Stage, who: Contender) -> anyhow::Result<f64> {
    during_churn(stage, who, |churn| {
        let pids = churn.stage.pids(who);
        let before = Vec::from_iter(pids.iter().map(|pid| cpu_time(*pid)));
        sleep(TIME);
        let mut total = 0.0;
        for (pid, before) in pids.into_iter().zip(before) {
            let used = (cpu_time(pid) - before).div_duration_f64(TIME) * 1000.0;
            println!(
                "{who:?} under churn, {}: {used:.0} millicores",
                program(pid)
            );
            total += used;
        }
        total
    })
}

fn during_churn<T>(
    stage: &mut Stage,
    who: Contender,
    measure: impl FnOnce(&Churn) -> T,
) -> anyhow::Result<T> {
    let route = who.public_route();
    for service in SERVICES {
        stage.lab.service(service, stage.echoes[0].server.address);
    }
    stage.point(route, service_in(0));
    stage.start_serving(who);

    stage.add_unlisted_route(&passing_route(0));
    let churn = Churn {
        stage,
        route,
        started: Instant::now(),
    };
    let outcome = std::thread::scope(|threads| {
        threads.spawn(|| churn.move_route());
        threads.spawn(|| churn.roll_endpoints());
        threads.spawn(|| churn.add_and_delete_routes());
        measure(&churn)
    });
    let took = churn.started.elapsed();

    stage.lab.cluster.delete("Ingress", &passing_route(ROUNDS));
    stage.point(route, route);
    stage.stop(who);
    anyhow::ensure!(
        took < TIME + TIME / 20,
        "this machine cannot make 20 changes a second: {} took {took:.1?}",
        ROUNDS * 4
    );
    Ok(outcome)
}

/// The Service that the route leads to when `round` begins.
fn service_in(round: u32) -> &'static str {
    SERVICES[round as usize % SERVICES.len()]
}

fn passing_route(round: u32) -> String {
    format!("passing-{round}")
}

fn open_socket(edge: SocketAddr, route: &str) -> WebSocket<TcpStream> {
    let url = format!("ws://{}/", host(route));
    let (socket, _) = tungstenite::client(url, dial(edge)).unwrap();
    socket
}

fn echoes(socket: &mut WebSocket<TcpStream>) -> bool {
    let ping = Message::text("still there?");
    socket.send(ping.clone()).is_ok() && socket.read().is_ok_and(|echo| echo == ping)
}

struct Churn<'a> {
    stage: &'a Stage,
    route: &'a str,
    started: Instant,
}

impl Churn<'_> {
    fn sleep_until(&self, round: u32, quarter: u32) {
        let due = self.started + ROUND * round + ROUND * quarter / 4;
        sleep(due.saturating_duration_since(Instant::now()));
    }

    fn move_route(&self) {
        for round in 0..ROUNDS {
            self.sleep_until(round, 0);
            self.stage.point(self.route, service_in(round + 1));
        }
    }

    fn roll_endpoints(&self) {
        let [one, two] = self
            .stage
            .echoes
            .each_ref()
            .map(|echo| (echo.server.address, "ready"));
        let steps: [&[_]; 4] = [&[one, two], &[two], &[one], &[two]];
        for round in 0..ROUNDS {
            self.sleep_until(round, 1);
            let endpoints = steps[round as usize % steps.len()];
            self.stage.lab.endpoints(service_in(round), endpoints);
        }
    }

    fn add_and_delete_routes(&self) {
        for round in 0..ROUNDS {
            self.sleep_until(round, 2);
            self.stage.add_unlisted_route(&passing_route(round + 1));
            self.sleep_until(round, 3);
            self.stage
                .lab
                .cluster
                .delete("Ingress", &passing_route(round));
        }
    }

    fn drop_dead_sockets(&self, sockets: &mut Vec<WebSocket<TcpStream>>) {
        while self.started.elapsed() < TIME {
            sleep(ROUND);
            sockets.retain_mut(echoes);
        }
    }
}
