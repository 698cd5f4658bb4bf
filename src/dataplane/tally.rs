//! Reads the line that Envoy writes for each request, and counts it for its hostname.

use super::DataPlane;
use crate::model::Listener;
use crate::model::hostname::Host;
use crate::telemetry::hostnames::{Ended, UNKNOWN_HOST, tally};
use nix::sys::stat::Mode;
use std::collections::HashSet;
use std::io;
use std::path::Path;
use std::time::Duration;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::unix::pipe;
use tokio::time::sleep;

/// The named pipe in the state folder.
pub const PIPE: &str = "tally.pipe";
const PRUNING_INTERVAL: Duration = Duration::from_secs(5);

/// It is opened for writing too, so that it does not end between one Envoy and the next.
pub fn open(path: &Path) -> io::Result<pipe::Receiver> {
    std::fs::remove_file(path).ok();
    nix::unistd::mkfifo(path, Mode::S_IRUSR | Mode::S_IWUSR)?;
    pipe::OpenOptions::new()
        .read_write(true)
        .open_receiver(path)
}

/// Never returns.
pub async fn run(plane: &DataPlane, pipe: pipe::Receiver, cap: usize) {
    tokio::join!(count(pipe, cap), forget_unserved(plane));
}

async fn count(pipe: pipe::Receiver, cap: usize) {
    let mut pipe = BufReader::new(pipe);
    let mut line = String::new();
    while pipe.read_line(&mut line).await.is_ok() {
        if let Some(request) = parse(&line) {
            tally().add(&request, cap);
        }
        line.clear();
    }
}

/// `envoy::tally` has the format. Envoy writes a dash for what it does not know.
fn parse(line: &str) -> Option<Ended<'_>> {
    let mut fields = line.split_ascii_whitespace();
    let request = Ended {
        host: match fields.next()? {
            "-" => UNKNOWN_HOST,
            host => host,
        },
        status: fields.next()?.parse().ok()?,
        latency: fields.next()?.parse().ok().map(Duration::from_micros),
        received: fields.next()?.parse().ok()?,
        sent: fields.next()?.parse().ok()?,
    };
    // An Envoy that is killed can leave half a line before the next one's first.
    fields.next().is_none().then_some(request)
}

async fn forget_unserved(plane: &DataPlane) {
    let mut models = plane.accepted.subscribe();
    while models.changed().await.is_ok() {
        // The last requests of a hostname that has gone are counted first.
        sleep(PRUNING_INTERVAL).await;
        let model = models.borrow().clone().unwrap_or_default();
        let hosts = model.listeners.values().flat_map(Listener::hosts);
        let served: HashSet<&str> = hosts.map(Host::as_str).collect();
        tally().retain(|host| served.contains(host));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_line_counts() {
        let abandoned = Ended {
            host: UNKNOWN_HOST,
            status: 0,
            latency: None,
            received: 7,
            sent: 0,
        };
        assert_eq!(parse("- 0 - 7 0\n"), Some(abandoned));
        assert_eq!(parse("a.example.com 200 5\n"), None);
        assert_eq!(parse("a.example.com 200 5 0 1 200 5 0 9\n"), None);
    }
}
