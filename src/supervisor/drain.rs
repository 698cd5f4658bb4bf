//! Takes a cloudflared off the edge, lets its requests finish, and kills it. Left alone, it would sit
//! out its whole grace period.

use super::cloudflared::Cloudflared;
use crate::telemetry::children;
use nix::sys::signal::Signal;
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

/// Cloudflare sends requests for up to 2 s after a connection's goodbye, however sparse they are.
pub const GOODBYE: Duration = Duration::from_secs(3);
/// After that, a drain ends once no request has come or been in flight for this long.
const QUIET: Duration = Duration::from_millis(500);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Default, PartialEq)]
struct Counts {
    in_flight: u64,
    requests: u64,
    registrations: u64,
}

/// The draining processes to which the edge may still send requests.
#[derive(Clone, Default)]
pub struct Leavers(watch::Sender<()>);

/// One of the [`Leavers`], until it is dropped.
pub type Leaver = watch::Receiver<()>;

impl Leavers {
    pub fn add(&self) -> Leaver {
        self.0.subscribe()
    }

    pub async fn have_left(&self) {
        self.0.closed().await;
    }
}

pub async fn drain(process: Cloudflared, leaver: Leaver, limit: Duration) {
    process.child.signal(Signal::SIGTERM);
    // At the limit cloudflared closes its streams itself, which takes a moment.
    timeout(limit + QUIET * 2, until_idle(&process, leaver))
        .await
        .ok();
    process.child.kill().await;
}

async fn until_idle(process: &Cloudflared, leaver: Leaver) {
    let mut leaver = Some(leaver);
    let mut last = Counts::default();
    let mut quiet_since = Instant::now();
    let mut gone_at = Instant::now();
    while process.child.ending().is_none() {
        match counts(process).await {
            // A process that never got as far as listening has no requests.
            None if !process.has_answered => return,
            None => quiet_since = Instant::now(),
            Some(counts) => {
                // A young process goes on opening its connections, and says goodbye on each.
                if counts.registrations != last.registrations {
                    gone_at = Instant::now() + GOODBYE;
                }
                if counts.in_flight > 0 || counts != last {
                    quiet_since = Instant::now();
                }
                last = counts;
                leaver.take_if(|_| counts.registrations > 0 && Instant::now() >= gone_at);
            }
        }
        if quiet_since.elapsed() >= QUIET && Instant::now() >= gone_at {
            return;
        }
        sleep(POLL_INTERVAL).await;
    }
}

async fn counts(process: &Cloudflared) -> Option<Counts> {
    let reply = process.get("/metrics").await?;
    let text = std::str::from_utf8(reply.body()).ok()?;
    let registered = r#"cloudflared_tunnel_tunnel_register_success{rpcName="registerConnection"}"#;
    Some(Counts {
        in_flight: children::figure(text, "cloudflared_tunnel_concurrent_requests_per_tunnel")?,
        requests: children::figure(text, "cloudflared_tunnel_total_requests")?,
        registrations: children::figure(text, registered).unwrap_or(0),
    })
}
