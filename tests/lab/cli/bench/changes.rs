//! How long one change takes to reach the proxy's listener, from the API server's answer.

use super::contender::Contender;
use super::samples::{median, quantile};
use super::{Bench, milliseconds, stage};
use std::thread::sleep;
use std::time::{Duration, Instant};

/// Three rounds give over 200 samples.
const CHANGES_PER_ROUND: usize = 68;
/// To delete more records at once, out of 100, would meet the guard against mass deletions.
const ROUTES_PER_BATCH: usize = 34;
const PAUSE: Duration = Duration::from_millis(200);
/// The number of the first new route, which no route of the stage has.
const FIRST_NEW: usize = 20_000;

impl Bench {
    /// Each new route has its own hostname, record, Service and EndpointSlice.
    pub(super) fn add_routes(&mut self, who: Contender) {
        let stage = &self.stage;
        let samples = self.report.propagation.entry(stage.routes).or_default();
        let numbers = Vec::from_iter(FIRST_NEW..FIRST_NEW + CHANGES_PER_ROUND);
        for batch in numbers.chunks(ROUTES_PER_BATCH) {
            for &number in batch {
                stage.add_route(number);
                let accepted = Instant::now();
                stage.await_answer(who.listener(), &stage::route(number));
                samples.add(who, milliseconds(accepted.elapsed()));
                sleep(PAUSE);
            }
            for &number in batch {
                stage.delete_route(number);
            }
            if who == Contender::Edgepod {
                stage.await_records();
            }
        }
    }

    /// Each change replaces the only endpoint of one Service.
    pub(super) fn move_endpoints(&mut self, who: Contender) {
        let stage = &self.stage;
        let number = stage.routes - 1;
        let route = stage::route(number);
        let turns = stage::ECHOES.iter().zip(&stage.echoes).cycle();
        for (name, echo) in turns.take(CHANGES_PER_ROUND) {
            stage
                .lab
                .endpoints(&route, &[(echo.server.address, "ready")]);
            let accepted = Instant::now();
            stage.await_reply(who.listener(), &route, |reply| reply.outcome() == *name);
            self.report
                .add("endpoints_p99", who, milliseconds(accepted.elapsed()));
            sleep(PAUSE);
        }
        stage
            .lab
            .endpoints(&route, &[(stage::pod(number), "ready")]);
    }

    pub(super) fn print_propagation(&self) {
        for (routes, samples) in &self.report.propagation {
            let (middle, p99) = (median(&samples.ours), quantile(&samples.ours, 0.99));
            println!("a new route among {routes}: median {middle:.1} ms, p99 {p99:.1} ms");
        }
    }
}
