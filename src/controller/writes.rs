//! Carries out the writes that the translation asks for.

use super::Context;
use crate::backoff::Backoff;
use crate::cluster::{describe, write};
use crate::model::{Fault, fingerprint};

use std::collections::HashMap;
use tokio::time::Instant;

/// Between two looks at the newest view, so that a long queue does not act on old news.
const ROUND: usize = 200;

struct Attempt {
    /// A write that succeeded is asked for again until the watch catches up, so it too waits.
    not_before: Instant,
    backoff: Backoff,
    reported: bool,
}

pub(super) async fn run(mut context: Context<'_>) {
    let mut attempts: HashMap<u64, Attempt> = HashMap::new();
    loop {
        let (view, _) = context.current();
        let asked: Vec<_> = view.translation.writes.iter().map(|write| (fingerprint(write), write)).collect();
        let fresh = || Attempt { not_before: Instant::now(), backoff: Backoff::for_calls(), reported: false };
        attempts = asked.iter().map(|(id, _)| (*id, attempts.remove(id).unwrap_or_else(fresh))).collect();
        let due: Vec<_> =
            asked.iter().filter(|(id, _)| attempts[id].not_before <= Instant::now()).take(ROUND).collect();

        for (failed, error) in write::perform_all(context.kube, due.iter().map(|(_, write)| *write)).await {
            let refused = matches!(&error, kube::Error::Api(status) if matches!(status.code, 400 | 403 | 422));
            let worth_telling = refused && !view.snapshot.is_in_terminating_namespace(&failed.target.key);
            let Some(attempt) =
                attempts.get_mut(&fingerprint(failed)).filter(|attempt| worth_telling && !attempt.reported)
            else {
                continue;
            };
            attempt.reported = true;
            let fault =
                Fault::new("RefusedByKubernetes", format!("cannot write {}: {}", failed.target, describe(&error)));
            tracing::warn!("{fault}");
            let uid = view.snapshot.uid(&failed.cause);
            write::warning_event(context.kube, &failed.cause, uid, &fault).await.ok();
        }
        for (id, _) in due {
            attempts.entry(*id).and_modify(|attempt| attempt.not_before = Instant::now() + attempt.backoff.next_wait());
        }
        drop(view);
        context.changed_or(attempts.values().map(|attempt| attempt.not_before).min()).await;
    }
}
