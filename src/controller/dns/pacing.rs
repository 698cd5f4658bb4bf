//! Spaces the passes over DNS by how much has changed lately: one edit goes at once, and a thousand
//! share a few calls.

use crate::api::names::SERVED_BY;
use crate::controller::view::View;
use crate::model::{dns::Want, fingerprint};
use crate::translate::Metadata;
use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

/// Each recent change adds this to the time between passes.
const SPACING_PER_CHANGE: Duration = Duration::from_millis(50);
const LONGEST_SPACING: Duration = Duration::from_secs(10);
/// How long a change counts as recent.
const RECENT: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct Pacing {
    /// What the last pass was asked for, by fingerprint. `None` before the first.
    known: Option<HashSet<u64>>,
    recent: Vec<Pass>,
    next_pass: Option<Instant>,
}

struct Pass {
    at: Instant,
    changes: usize,
}

impl Pacing {
    pub fn next_pass(&self) -> Option<Instant> {
        self.next_pass
    }

    /// Whether a generated DnsRecord has no record yet, and has been in no pass.
    pub fn has_new_hostname(&self, view: &View) -> bool {
        let is_generated = |want: &Want| match view.snapshot.dns_records.get(&want.key) {
            Some(record) => record.metadata.annotation(SERVED_BY).is_some(),
            None => false,
        };
        let mut wants = view.translation.records.iter();
        wants.any(|want| want.last_zone.is_none() && !self.knows(want) && is_generated(want))
    }

    pub fn note_pass(&mut self, wants: &[Arc<Want>]) {
        self.note(wants.iter().map(|want| identity(want)).collect());
    }

    fn note(&mut self, asked: HashSet<u64>) {
        let now = Instant::now();
        self.recent.retain(|pass| now - pass.at < RECENT);
        // What the first pass finds is no change.
        if let Some(known) = &self.known {
            let changes = asked.difference(known).count();
            self.recent.push(Pass { at: now, changes });
        }
        self.known = Some(asked);
        let changes: usize = self.recent.iter().map(|pass| pass.changes).sum();
        self.next_pass = Some(now + (SPACING_PER_CHANGE * changes as u32).min(LONGEST_SPACING));
    }

    fn knows(&self, want: &Want) -> bool {
        let Some(known) = &self.known else {
            return false;
        };
        known.contains(&identity(want))
    }
}

fn identity(want: &Want) -> u64 {
    fingerprint(&(&want.key, &want.intent))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn recent_changes_space_the_passes() {
        let mut pacing = Pacing::default();
        let mut spacing_with = |records: u64| {
            pacing.note((0..records).collect());
            (pacing.next_pass().unwrap() - Instant::now()).as_millis()
        };
        assert_eq!(spacing_with(100), 0);
        assert_eq!(spacing_with(101), 50);
        assert_eq!(spacing_with(110), 500);
        assert_eq!(spacing_with(2000), 10_000);
        tokio::time::sleep(RECENT).await;
        assert_eq!(spacing_with(2001), 50);
    }
}
