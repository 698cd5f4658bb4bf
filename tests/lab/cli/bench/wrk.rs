//! The load generator.

use edgepod_lab::process::{output, tool};
use std::net::SocketAddr;
use std::process::Command;
use std::time::Duration;

pub struct Load {
    pub sent: u64,
    /// This counts error statuses, broken connections and timeouts.
    pub failed: u64,
    /// Requests a second.
    pub rate: f64,
}

pub fn load(address: SocketAddr, host: &str, connections: usize, time: Duration) -> Load {
    load_with(&[], address, host, connections, time)
}

pub fn load_with(
    headers: &[&str],
    address: SocketAddr,
    host: &str,
    connections: usize,
    time: Duration,
) -> Load {
    let mut wrk = Command::new(tool("wrk"));
    wrk.args(["--threads=1", "--timeout=10s"])
        .arg(format!("--connections={connections}"))
        .arg(format!("--duration={}s", time.as_secs()))
        .arg(format!("--header=Host: {host}"))
        .args(headers.iter().map(|header| format!("--header={header}")))
        .arg(format!("http://{address}/"));
    let report = output(&mut wrk);

    let bad_statuses: f64 = numbers(&report, "Non-2xx or 3xx responses:").iter().sum();
    let socket_errors: f64 = numbers(&report, "Socket errors:").iter().sum();
    Load {
        sent: numbers(&report, " requests in ")[0] as u64,
        failed: (bad_statuses + socket_errors) as u64,
        rate: numbers(&report, "Requests/sec:")[0],
    }
}

/// The numbers on the line that contains `label`. wrk leaves out a line of errors if it has none.
fn numbers(report: &str, label: &str) -> Vec<f64> {
    let Some(line) = report.lines().find(|line| line.contains(label)) else {
        return Vec::new();
    };
    line.split([' ', ','])
        .filter_map(|word| word.parse().ok())
        .collect()
}
