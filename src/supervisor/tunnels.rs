//! Keeps one cloudflared running for each tunnel.

use super::cloudflared::Unassigned;
use super::connectors::Connectors;
use super::protocol::Protocol;
use super::tunnel::Tunnel;
use std::time::Duration;
use tokio::task::JoinSet;
use tokio::time::timeout;

/// How long a process that was started ahead waits for the first model.
const HEAD_START_LIFE: Duration = Duration::from_secs(10);

impl Connectors {
    /// Runs a task for each wanted tunnel. Returns after `stop`, once every connector has drained.
    pub async fn supervise(mut self, expects_traffic: bool) {
        let mut started_ahead = if expects_traffic {
            self.start_ahead().await
        } else {
            None
        };
        let mut tunnels = JoinSet::new();
        loop {
            let wanted = self.wanted.borrow_and_update().clone();
            for name in wanted.into_keys() {
                if !self.states.borrow().contains_key(&name) {
                    let tunnel = Tunnel::new(name, self.clone(), started_ahead.take());
                    tunnel.report_connected(false);
                    tunnels.spawn(tunnel.supervise());
                }
            }
            // A process that the first model had no use for is killed.
            started_ahead = None;
            tokio::select! {
                () = self.stop.cancelled() => break,
                Ok(()) = self.wanted.changed() => {}
                Some(_) = tunnels.join_next() => {}
            }
        }
        tunnels.join_all().await;
    }

    /// Starts a process before any tunnel is known, and waits for the first model.
    async fn start_ahead(&mut self) -> Option<Unassigned> {
        // If cloudflared cannot start, the first tunnel's own try will say why.
        let protocol = Protocol::chosen_by_user().unwrap_or(Protocol::Quic);
        let process = Unassigned::start(&self.settings, protocol).ok()?;
        let first_model = timeout(HEAD_START_LIFE, self.wanted.changed());
        self.stop.run_until_cancelled(first_model).await;
        Some(process)
    }
}
