//! Steady load through the stand-in's edge, for `make e2e`.

use crate::demo::Stop;
use edgepod_lab::http::{fetch, get};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use tokio::runtime::Runtime;

const VISITORS: usize = 3;
const PAUSE: Duration = Duration::from_millis(8);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_RUN: Duration = Duration::from_secs(400);

struct Tally {
    sent: usize,
    failed: Vec<u16>,
    last_success: Instant,
    longest_gap: Duration,
    stopped: bool,
}

/// Goes on until SIGTERM and until `at_least` requests have been sent, then prints what happened.
pub fn run(runtime: &Runtime, edge: SocketAddr, host: &str, at_least: usize) -> anyhow::Result<()> {
    let (stop, started) = (Stop::listen(runtime)?, Instant::now());
    let tally = Arc::new(Mutex::new(Tally {
        sent: 0,
        failed: Vec::new(),
        last_success: started,
        longest_gap: Duration::ZERO,
        stopped: false,
    }));
    let visit = |_| {
        let (tally, host) = (tally.clone(), host.to_owned());
        runtime.spawn(async move {
            while started.elapsed() < LONGEST_RUN {
                let status = tokio::time::timeout(REQUEST_TIMEOUT, fetch(edge, get(&host, "/")))
                    .await
                    .map_or(0, |reply| reply.status);
                if tally.lock().unwrap().note(status, at_least) {
                    break;
                }
                tokio::time::sleep(PAUSE).await;
            }
        })
    };
    let visitors: Vec<_> = (0..VISITORS).map(visit).collect();
    stop.wait(runtime)?;
    tally.lock().unwrap().stopped = true;
    runtime.block_on(futures::future::try_join_all(visitors))?;
    let Tally { sent, failed, longest_gap, .. } = &*tally.lock().unwrap();
    let statuses = if failed.is_empty() {
        String::new()
    } else {
        format!(" {:?}", failed.iter().collect::<std::collections::BTreeSet<_>>())
    };
    println!("{sent} sent, {} failed{statuses}, longest gap {} ms", failed.len(), longest_gap.as_millis());
    Ok(())
}

impl Tally {
    /// Returns whether that was enough.
    fn note(&mut self, status: u16, at_least: usize) -> bool {
        self.sent += 1;
        self.longest_gap = self.longest_gap.max(self.last_success.elapsed());
        if status == 200 {
            self.last_success = Instant::now()
        } else {
            self.failed.push(status)
        }
        self.stopped && self.sent >= at_least
    }
}
