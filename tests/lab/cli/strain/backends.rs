//! One of a backend's three endpoints fails, while Kubernetes goes on listing it as ready.

use super::traffic::{Traffic, Visits};
use super::{Finding, Node};
use edgepod_lab::echo::Echo;
use edgepod_lab::process::output;
use edgepod_lab::sandbox;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

const WARM_UP: Duration = Duration::from_secs(2);
/// An endpoint that was set aside is tried again within this time.
const LENGTH: Duration = Duration::from_secs(35);
const LONGEST_WAIT: Duration = Duration::from_secs(30);
const PATIENCE: Duration = Duration::from_secs(40);
/// How long Kubernetes takes to stop listing a pod that has ended.
const ENDPOINT_LAG: Duration = Duration::from_millis(700);

/// Returns the visits from a little before `fault` until its end.
fn suffer(
    node: &Node,
    name: &str,
    patience: Duration,
    fault: impl FnOnce(&mut Vec<Echo>),
) -> Visits {
    let (host, mut pods) = node.publish(name, 3);
    let traffic = Traffic::start(&node.lab, &host, patience);
    sleep(WARM_UP);
    assert!(
        pods.iter().all(|pod| pod.requests() > 0),
        "an endpoint gets no requests"
    );
    fault(&mut pods);
    traffic.finish(&node.lab)
}

pub fn one_refuses(node: &Node) -> Finding {
    let visits = suffer(node, "refuses", PATIENCE, |pods| {
        pods.remove(0);
        sleep(LENGTH);
    });
    no_idempotent_request_fails(&visits)
}

/// It first loses a third of what is sent to it, and then all.
pub fn one_drops_packets(node: &Node) -> Finding {
    let visits = suffer(node, "drops", PATIENCE, |pods| {
        for share in ["0.33", "1"] {
            let rule = format!(
                "--append INPUT --destination {} --match statistic --mode random \
                 --probability {share} --jump DROP",
                pods[0].server.address.ip()
            );
            output(Command::new("iptables").args(rule.split(' ')));
            sleep(LENGTH / 2);
        }
    });
    few_requests_fail(&visits)
}

pub fn one_vanishes(node: &Node) -> Finding {
    let visits = suffer(node, "vanishes", PATIENCE, |pods| {
        sandbox::cut_power(pods[0].server.address.ip());
        sleep(LENGTH);
    });
    sandbox::restore_power();
    few_requests_fail(&visits)
}

pub fn one_hangs(node: &Node) -> Finding {
    let mut struck = Instant::now();
    let visits = suffer(node, "hangs", Duration::from_secs(6), |pods| {
        struck = Instant::now();
        pods[0].hang(true);
        sleep(LONGEST_WAIT + LENGTH / 2);
    });
    let late = visits.only(|visit| visit.began > struck + LONGEST_WAIT);
    Finding {
        seen: format!("then {late}; in all, {visits}"),
        holds: late.percent_failed() < 1.0 && visits.percent_failed() > 0.0,
    }
}

/// Each pod ends the moment that its successor is ready, and cuts the requests that it has.
pub fn all_restart(node: &Node) -> Finding {
    let visits = suffer(node, "rolls", PATIENCE, |pods| {
        for _ in 0..12 {
            pods.push(node.lab.echo("rolls"));
            node.list("rolls", pods);
            pods.remove(0);
            sleep(ENDPOINT_LAG);
            node.list("rolls", pods);
            sleep(ENDPOINT_LAG);
        }
    });
    no_idempotent_request_fails(&visits)
}

fn no_idempotent_request_fails(visits: &Visits) -> Finding {
    Finding {
        seen: visits.to_string(),
        holds: visits.idempotent().percent_failed() == 0.0 && visits.slowest() < LONGEST_WAIT,
    }
}

fn few_requests_fail(visits: &Visits) -> Finding {
    // Where no request had to wait, the fault has not struck.
    let waits = Duration::from_secs(1)..LONGEST_WAIT;
    Finding {
        seen: visits.to_string(),
        holds: visits.percent_failed() < 0.1 && waits.contains(&visits.slowest()),
    }
}
