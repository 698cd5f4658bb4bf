//! One large download and one large upload, at each entrance.

use super::{Finding, LAN, Node};
use crate::gibibyte::Direction;

const ROUNDS: usize = 5;

/// It prints the median times, by which two builds can be compared.
pub fn one_gibibyte(node: &Node) -> Finding {
    let (host, _app) = node.publish("transfer", 1);
    let runtime = &node.lab.runtime;
    let mut finding = Finding {
        seen: String::new(),
        holds: true,
    };
    for (name, entrance) in [("tunnel", node.lab.stand_in.visitors), ("LAN", LAN)] {
        for direction in Direction::BOTH {
            let outcome = median(|| runtime.block_on(direction.seconds(entrance, &host)));
            finding.holds &= outcome.is_ok();
            finding.seen += &match outcome {
                Ok(seconds) => format!("{name} {direction:?} {seconds:.2} s; "),
                Err(error) => format!("{name} {direction:?}: {error}; "),
            };
        }
    }
    finding
}

fn median(measure: impl Fn() -> anyhow::Result<f64>) -> anyhow::Result<f64> {
    let mut samples = Vec::new();
    for _ in 0..ROUNDS {
        samples.push(measure()?);
    }
    samples.sort_by(f64::total_cmp);
    Ok(samples[ROUNDS / 2])
}
