//! What is known of one tunnel.

use crate::api::condition::PENDING;
use crate::api::tunnel::{CloudflareTunnel, TunnelMemory, TunnelSeen};
use crate::cloudflare::{Error, tunnel::Wanted};
use crate::controller::reservations::Reservation;
use crate::model::{Fault, Secret, Source};
use tokio::time::Instant;

const CONNECTIONS_PER_CONNECTOR: i32 = 4;

/// It is newer than the cache, and so is believed over it.
#[derive(Default)]
pub struct State {
    pub memory: TunnelMemory,
    pub seen: TunnelSeen,
    /// The faults of the last sync that Cloudflare answered.
    pub faults: Vec<Fault>,
    /// Why the last sync did not finish.
    pub delay: Option<Fault>,
    /// The last sync, if it had no fault.
    pub clean_sync: Option<CleanSync>,
    /// Keeps the tunnel's id among the known ones, and so its token from being removed.
    pub known_id: Option<Reservation<String>>,
    /// The object is being deleted, and nothing is left to do for it.
    pub is_released: bool,
    /// The object's deletion has been held, so a later `deletionPolicy: Retain` means to undo it.
    /// Without the reservation, the translation could make a new default tunnel first.
    pub undo: Option<Reservation<Source>>,
    /// Since when some connector has had fewer connections than it opens.
    pub incomplete_since: Option<Instant>,
}

/// A sync that found all in order. One that follows soon need not read it all again.
pub struct CleanSync {
    /// What was wanted, and the tunnel's token.
    pub found: (Wanted, Secret),
    /// When all was last read.
    pub read_at: Instant,
    /// The API token that it was read with.
    pub epoch: u64,
}

impl State {
    pub fn from_status(tunnel: &CloudflareTunnel) -> Self {
        let status = tunnel.status.clone().unwrap_or_default();
        Self {
            memory: status.memory,
            seen: status.seen,
            ..Self::default()
        }
    }

    /// An error that will pass by itself leaves the last faults standing. Any other replaces them.
    pub fn note(&mut self, error: &Error) {
        let fault = error.fault();
        if error.is_transient() || fault.reason() == PENDING {
            self.delay = Some(fault);
        } else {
            self.faults = vec![fault];
            self.delay = None;
        }
    }

    /// Whether there is no fault, and Cloudflare has noticed the connectors that are up here.
    pub fn is_settled(&self, local_connectors: i32) -> bool {
        self.faults.is_empty() && (local_connectors == 0 || self.seen.instances > Some(0))
    }

    pub fn lacks_connections(&self) -> bool {
        let connectors = self.seen.instances.unwrap_or(0);
        self.seen.connections.unwrap_or(0) < connectors.saturating_mul(CONNECTIONS_PER_CONNECTOR)
    }

    pub fn release(&mut self) {
        self.is_released = true;
        self.known_id = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fault::ControllerFault;

    #[test]
    fn only_a_lasting_error_replaces_the_faults() {
        let earlier = Fault::from(ControllerFault::ForeignService);
        let lasting = Fault::from(ControllerFault::NoApiToken);
        let pending = Fault::from(ControllerFault::AwaitingCloudflare);
        let outage = Error::Unavailable("no answer".into());
        let cases = [
            (outage.clone(), &earlier, Some(outage.fault())),
            (pending.clone().into(), &earlier, Some(pending)),
            (lasting.clone().into(), &lasting, None),
        ];
        for (error, fault, delay) in cases {
            let mut state = State {
                faults: vec![earlier.clone()],
                delay: Some(earlier.clone()),
                ..State::default()
            };
            state.note(&error);
            assert_eq!(state.faults, std::slice::from_ref(fault));
            assert_eq!(state.delay, delay);
        }
    }
}
