//! Taking steps in one zone, many to a call.

use super::record::{Listed, Record};
use super::refusals::Refusals;
use super::step::Step;
use super::zone;
use crate::cloudflare::{Client, Error, endpoints, mark::Owner};
use crate::model::Fault;
use crate::model::fault::CloudflareFault;
use serde::Deserialize;
use serde_json::{Value, json};
use std::collections::{HashSet, VecDeque};

/// The Free plan's limit on the operations of one batch.
const BATCH_SIZE: usize = 200;
/// Cloudflare's error code for a zone that has no room for another record.
const QUOTA_EXCEEDED: u32 = 81045;
/// Many bad records must not spend the rate limit in one pass.
const MAX_FAILED_CALLS: usize = 30;

pub enum Progress {
    TriedAll,
    /// So many calls failed that some steps were left for a later pass.
    GaveUp,
}

#[derive(Deserialize)]
struct BatchResult {
    puts: Option<Vec<Listed>>,
    posts: Option<Vec<Listed>>,
}

/// Takes the steps, keeps `records` true, and notes the steps that Cloudflare refuses.
pub async fn apply(
    client: &Client,
    owner: &Owner,
    zone: &str,
    records: &mut Vec<Record>,
    steps: &[Step],
    refusals: &mut Refusals,
) -> Result<Progress, Error> {
    let mut queue = batches(steps);
    let mut failed_calls = 0;
    let mut zone_full: Option<Fault> = None;
    while let Some(mut batch) = queue.pop_front() {
        if let Some(fault) = &zone_full {
            for creation in batch.extract_if(.., |step| step.is_creation()) {
                refusals.note(creation, fault);
            }
        }
        if batch.is_empty() {
            continue;
        }
        if failed_calls == MAX_FAILED_CALLS {
            return Ok(Progress::GaveUp);
        }

        let error = match send(client, owner, zone, records, &batch).await {
            Ok(()) => continue,
            Err(error) if error.is_transient() => return Err(error),
            Err(error) => error,
        };
        failed_calls += 1;

        // A batch is one transaction, so halving it finds the culprit and lets the rest through.
        if batch.len() > 1 && !error.is_forbidden() {
            let second_half = batch.split_off(batch.len() / 2);
            queue.push_front(second_half);
            queue.push_front(batch);
            continue;
        }
        let mut fault = error.fault();
        if error.has_code(QUOTA_EXCEEDED) {
            let refusal = error.to_string();
            fault = CloudflareFault::ZoneFull { refusal }.into();
            zone_full = Some(fault.clone());
        }
        for step in batch {
            refusals.note(step, &fault);
        }
    }
    Ok(Progress::TriedAll)
}

/// Packs the steps into batches, in order. A step is never split.
fn batches(steps: &[Step]) -> VecDeque<Vec<&Step>> {
    let mut batches: VecDeque<Vec<&Step>> = VecDeque::new();
    let mut room = 0;
    for step in steps {
        match batches.back_mut() {
            Some(batch) if step.size() <= room => batch.push(step),
            _ => {
                batches.push_back(vec![step]);
                room = BATCH_SIZE;
            }
        }
        room = room.saturating_sub(step.size());
    }
    batches
}

/// Sends one batch and, if it succeeds, makes the same changes in `records`.
async fn send(
    client: &Client,
    owner: &Owner,
    zone: &str,
    records: &mut Vec<Record>,
    batch: &[&Step],
) -> Result<(), Error> {
    let call = endpoints::change_records(zone, body(batch));
    let result: BatchResult = client.call(call).await?;

    let mut gone_ids = HashSet::new();
    for step in batch {
        for change in step.changes() {
            tracing::info!(%change, "changed at Cloudflare");
        }
        for record in step.deletes.iter().chain(&step.replaces) {
            gone_ids.insert(&record.id);
        }
    }
    records.retain(|record| !gone_ids.contains(&record.id));
    let written = [result.puts, result.posts].into_iter().flatten().flatten();
    records.extend(written.map(|record| record.read(owner)));
    zone::sort(records);
    Ok(())
}

fn body(batch: &[&Step]) -> Value {
    let mut deletes = Vec::new();
    let mut puts = Vec::new();
    let mut posts = Vec::new();
    for step in batch {
        for record in step.deleted() {
            deletes.push(json!({"id": record.id}));
        }
        let Some(draft) = &step.write else {
            continue;
        };
        let mut fields = draft.body();
        match step.updated() {
            Some(record) => {
                fields["id"] = json!(record.id);
                puts.push(fields);
            }
            None => posts.push(fields),
        }
    }
    json!({"deletes": deletes, "puts": puts, "posts": posts})
}
