//! Chooses the hostnames to try, tries them from outside and in each pod, and remembers what came of it.

use super::Flags;
use crate::controller::View;
use crate::diagnose::attempt::{Attempt, PodTrial};
use crate::diagnose::finding::Verdict;
use crate::diagnose::inside::{self, Inside};
use crate::diagnose::row::{Hop, Row};
use crate::diagnose::visit::{Visit, Visitor};
use crate::diagnose::walk::walk;
use crate::inspection::Question;
use crate::model::{Key, hostname::Host};
use futures::stream::{self, StreamExt};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;
use tokio::time::{Instant, sleep_until};

/// Each try is two requests to an app.
pub const MAX_HOSTNAMES: usize = 100;
const MAX_HOSTNAMES_PER_ROUND: usize = 20;
const VISITS_AT_ONCE: usize = 16;
/// The dashboard tries a sound hostname this seldom, and one in trouble in every round.
const RETRY_SOUND_AFTER: Duration = Duration::from_secs(30);

#[derive(PartialEq)]
pub enum Purpose {
    OneHostname(Host),
    Everything,
    /// The dashboard examines again and again.
    Watching,
}

/// An Ingress and a hand-written rule for one path can share a hostname and a tunnel.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct RowId {
    host: Host,
    tunnel: Option<Key>,
    is_by_hand: bool,
}

#[derive(Default)]
pub struct Tries {
    attempts: BTreeMap<RowId, Attempt>,
    /// The hostnames that have just answered a visitor with a server error.
    erring: BTreeSet<String>,
}

/// What one round of tries needs.
pub struct Round<'a> {
    pub flags: &'a Flags,
    pub purpose: &'a Purpose,
    pub kube: &'a kube::Client,
    pub view: &'a View,
    pub rows: &'a [Row],
    pub deadline: Instant,
}

fn id(row: &Row) -> RowId {
    RowId {
        host: row.hostname.clone(),
        tunnel: row.tunnel.clone(),
        is_by_hand: row.route == Hop::Rule,
    }
}

impl Tries {
    pub fn of(&self, row: &Row) -> Option<&Attempt> {
        self.attempts.get(&id(row))
    }

    /// Returns what the pods said, and whether a visit failed to get through Cloudflare.
    pub async fn run(&mut self, round: Round<'_>) -> (Inside, bool) {
        let (ids, mut attempts): (Vec<_>, Vec<_>) = self.choose(&round).unzip();
        let question = Question {
            targets: attempts
                .iter()
                .map(|attempt| attempt.target.clone())
                .collect(),
            wants_traffic: *round.purpose == Purpose::Watching,
        };
        let beside = round.flags.state.of_running_edgepod();
        let snapshot = &round.view.snapshot;
        let (inside, mut visits) = tokio::join!(
            inside::gather(
                round.kube,
                snapshot,
                beside.as_deref(),
                &question,
                round.deadline
            ),
            visit_all(&round, &question),
        );
        let has_visit_failed = visits.values().any(Visit::has_failed);

        for (place, attempt) in attempts.iter_mut().enumerate() {
            attempt.visit = visits.remove(&place);
            for seen in inside.answers.iter().map(|pod| &pod.seen) {
                attempt
                    .trials
                    .extend(seen.trials.get(&place).map(|trial| PodTrial {
                        pod: seen.pod.clone(),
                        children: seen.children.clone(),
                        trial: trial.clone(),
                    }));
            }
        }
        let listed: BTreeSet<RowId> = round.rows.iter().map(id).collect();
        self.attempts.retain(|id, _| listed.contains(id));
        self.attempts.extend(ids.into_iter().zip(attempts));
        self.erring = erring_hostnames(&inside);
        (inside, has_visit_failed)
    }

    /// Those in trouble get up to half of a round, and those that have waited longest get the rest.
    fn choose<'a>(&self, round: &'a Round) -> impl Iterator<Item = (RowId, Attempt)> + use<'a> {
        let (asked, most) = match round.purpose {
            Purpose::OneHostname(host) => (Some(host), MAX_HOSTNAMES),
            Purpose::Everything => (None, MAX_HOSTNAMES),
            Purpose::Watching => (None, MAX_HOSTNAMES_PER_ROUND),
        };
        let mut rows: Vec<&Row> = round.rows.iter().collect();
        rows.sort_by_cached_key(|row| self.of(row).map(|attempt| attempt.at));
        let (troubled, mut sound): (Vec<_>, Vec<_>) =
            rows.into_iter().partition(|row| self.is_in_trouble(row));
        sound.retain(|row| {
            self.of(row)
                .is_none_or(|last| last.at.elapsed() > RETRY_SOUND_AFTER)
        });
        let due = troubled.into_iter().take(most / 2).chain(sound);
        due.filter_map(move |row| Some((id(row), Attempt::plan(round.view, row, asked)?)))
            .take(most)
    }

    fn is_in_trouble(&self, row: &Row) -> bool {
        let Some(attempt) = self.of(row) else {
            return self.erring.contains(row.hostname.as_str());
        };
        let hops = walk(row, Some(attempt), false);
        self.erring.contains(row.hostname.as_str())
            || hops.iter().any(|hop| hop.verdict() >= Verdict::Warning)
    }
}

fn erring_hostnames(inside: &Inside) -> BTreeSet<String> {
    let traffic = inside.answers.iter().flat_map(|pod| &pod.seen.traffic);
    traffic
        .filter(|(_, periods)| periods.last().is_some_and(|period| period.errors > 0))
        .map(|(host, _)| host.clone())
        .collect()
}

/// By the target's place in the question.
async fn visit_all(round: &Round<'_>, question: &Question) -> BTreeMap<usize, Visit> {
    // With no roots to trust, the check of the API token has said so.
    let Ok(visitor) = &Visitor::new(round.flags.visit_at) else {
        return BTreeMap::new();
    };
    let targets = question.targets.iter().enumerate();
    stream::iter(targets.filter(|(_, target)| target.tunnel.is_some()))
        .map(async |(place, target)| (place, visitor.visit(target).await))
        .buffer_unordered(VISITS_AT_ONCE)
        .take_until(sleep_until(round.deadline))
        .collect()
        .await
}
