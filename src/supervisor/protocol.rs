//! Whether cloudflared reaches the edge by QUIC or by HTTP/2.
//!
//! With UDP blocked, cloudflared takes minutes to give up on QUIC, never does once QUIC has worked,
//! and never goes back. So each process is told one protocol, and unless the user has chosen it,
//! edgepod chooses by starting another process.

use crate::backoff::Backoff;
use crate::model::edge_news::NoUdp;
use std::time::Duration;
use tokio::time::Instant;

/// The variable that tells cloudflared its protocol.
pub const VARIABLE: &str = "TUNNEL_TRANSPORT_PROTOCOL";
const FIRST_TRY: Duration = Duration::from_secs(15);
const LONGEST_TRY: Duration = Duration::from_secs(60);
/// The waits between trials of QUIC beside a process on HTTP/2. A trial costs a second process.
const TRIALS: Backoff = Backoff::new(Duration::from_secs(5), Duration::from_secs(300));
/// QUIC that has lasted this long was no fluke, so the next trial comes soon.
const PROVEN_AFTER: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
pub enum Protocol {
    #[strum(serialize = "QUIC")]
    Quic,
    #[strum(serialize = "HTTP/2")]
    Http2,
}

impl Protocol {
    pub fn chosen_by_user() -> Option<Self> {
        match std::env::var(VARIABLE).ok()?.as_str() {
            "" | "auto" => None,
            "http2" | "h2mux" => Some(Self::Http2),
            // cloudflared itself refuses a name that it does not know.
            _ => Some(Self::Quic),
        }
    }

    pub fn value(self) -> &'static str {
        match self {
            Self::Quic => "quic",
            Self::Http2 => "http2",
        }
    }
}

/// Chooses the protocol of each new process of one tunnel.
pub struct Chooser {
    fixed: Option<Protocol>,
    /// How many processes in a row have not connected in their time.
    failures: u32,
    trials: Backoff,
    next_trial: Option<Instant>,
}

impl Chooser {
    pub fn new(fixed: Option<Protocol>) -> Self {
        Self {
            fixed,
            failures: 0,
            trials: TRIALS,
            next_trial: None,
        }
    }

    /// The protocol for a tunnel that has no process. The two take turns, and QUIC goes first.
    pub fn next(&self) -> Protocol {
        match self.fixed {
            Some(fixed) => fixed,
            None if self.failures % 2 == 1 => Protocol::Http2,
            None => Protocol::Quic,
        }
    }

    /// How long a new process gets to connect. The time grows once both protocols have failed, for
    /// links on which connecting is merely slow.
    pub fn patience(&self) -> Duration {
        if self.fixed.is_some() {
            return Duration::MAX;
        }
        let round = self.failures / 2 + 1;
        FIRST_TRY.saturating_mul(round).min(LONGEST_TRY)
    }

    pub fn note_failure(&mut self) {
        self.failures += 1;
    }

    /// An outage says nothing about UDP, so QUIC goes first again.
    pub fn note_end_of_outage(&mut self, age_of_process: Duration) {
        self.failures = 0;
        self.next_trial = None;
        if age_of_process > PROVEN_AFTER {
            self.trials.reset();
        }
    }

    /// Is asked while a process on HTTP/2 serves alone. Returns true when it is time to try QUIC.
    pub fn is_trial_due(&mut self) -> bool {
        if self.fixed.is_some() {
            return false;
        }
        let trials = &mut self.trials;
        let wait = || Instant::now() + trials.next_wait();
        let is_due = *self.next_trial.get_or_insert_with(wait) <= Instant::now();
        if is_due {
            self.next_trial = None;
        }
        is_due
    }

    /// A trial has connected, so a process that replaces it speaks QUIC too.
    pub fn note_quic_works(&mut self) {
        self.failures -= self.failures % 2;
    }

    pub fn why_no_udp(&self, serving: Protocol) -> Option<NoUdp> {
        match (serving, self.fixed) {
            (Protocol::Quic, _) => None,
            (Protocol::Http2, Some(_)) => Some(NoUdp::Chosen),
            (Protocol::Http2, None) => Some(NoUdp::Blocked),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Protocol::{Http2, Quic};
    use super::*;

    #[test]
    fn protocols_alternate_and_each_round_is_longer_until_an_outage_ends() {
        for (failures, protocol, seconds) in [
            (0, Quic, 15),
            (1, Http2, 15),
            (2, Quic, 30),
            (7, Http2, 60),
            (20, Quic, 60),
        ] {
            let mut chooser = Chooser::new(None);
            chooser.failures = failures;
            assert_eq!(chooser.next(), protocol);
            assert_eq!(chooser.patience().as_secs(), seconds);
            chooser.note_end_of_outage(Duration::ZERO);
            assert_eq!((chooser.next(), chooser.patience()), (Quic, FIRST_TRY));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn trials_of_quic_grow_rare_and_never_override_the_user() {
        for (fixed, expected) in [(None, 15..=22), (Some(Http2), 0..=0)] {
            let mut chooser = Chooser::new(fixed);
            let mut trials = 0;
            for _second in 0..3600 {
                tokio::time::advance(Duration::from_secs(1)).await;
                trials += u32::from(chooser.is_trial_due());
            }
            assert!(expected.contains(&trials), "{trials}");
        }
    }
}
