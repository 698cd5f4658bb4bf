//! The DNS records of a zone: listing, writing, and the conflicts between records.

mod data;
mod record;

use super::request::{ApiRequest, PageSize};
use super::{Outcome, Refusal, no_route, overwrite, refuse, success, zones};
use crate::cloudflare::state::{Permission, State, Zone, now};
use crate::{items, text};
use record::{is_address, normalise};
use serde_json::{Value, json};

const PAGES: PageSize = PageSize {
    default: 100,
    largest: 5_000_000,
};
const MAX_BATCH: usize = 200;
/// The lists of a batch, in the order in which they are applied.
const BATCH_LISTS: [&str; 4] = ["deletes", "patches", "puts", "posts"];

pub fn handle(state: &mut State, request: &ApiRequest, zone: &str, path: &[&str]) -> Outcome {
    let index = zones::find(state, zone)?;
    request.require(&state.zones[index].account, Permission::Dns)?;
    let mut editor = Editor {
        zone: &mut state.zones[index],
        random: &mut state.random,
    };
    match (request.method, path) {
        ("GET", []) => list(editor.zone, request),
        ("POST", []) => success(editor.create(request.body)?),
        ("POST", ["batch"]) => success(editor.batch(request.body)?),
        ("GET", [id]) => success(editor.get(id)?),
        ("PUT", [id]) => success(editor.replace(id, request.body)?),
        ("PATCH", [id]) => success(editor.patch(id, request.body)?),
        ("DELETE", [id]) => success(json!({"id": editor.delete(id)?["id"]})),
        _ => no_route(),
    }
}

fn list(zone: &Zone, request: &ApiRequest) -> Outcome {
    let listed = zone.records.iter().filter(|record| {
        let mut filters = request.query.iter();
        filters.all(|(filter, wanted)| passes(record, filter, wanted))
    });
    request.page(listed.cloned(), PAGES)
}

/// A filter is a field's name, and perhaps a way to compare it, as in `comment.contains`.
fn passes(record: &Value, filter: &str, wanted: &str) -> bool {
    let (field, comparison) = filter.split_once('.').unwrap_or((filter, "exact"));
    if !matches!(field, "name" | "content" | "comment" | "type") {
        return true;
    }
    let value = text(&record[field]).to_lowercase();
    let wanted = wanted.to_lowercase();
    match comparison {
        "contains" => value.contains(&wanted),
        "startswith" => value.starts_with(&wanted),
        "endswith" => value.ends_with(&wanted),
        "present" => !value.is_empty(),
        "absent" => value.is_empty(),
        _ => value == wanted,
    }
}

/// Each change returns the record that it has made, changed or deleted.
struct Editor<'a> {
    zone: &'a mut Zone,
    random: &'a mut fastrand::Rng,
}

impl Editor<'_> {
    /// Returns the record's index.
    fn find(&self, id: &str) -> Result<usize, Refusal> {
        match self
            .zone
            .records
            .iter()
            .position(|record| record["id"] == id)
        {
            Some(index) => Ok(index),
            None => refuse(404, 81044, "Record does not exist."),
        }
    }

    fn get(&self, id: &str) -> Result<Value, Refusal> {
        Ok(self.zone.records[self.find(id)?].clone())
    }

    fn create(&mut self, written: &Value) -> Result<Value, Refusal> {
        let mut record = normalise(self.zone, written)?;
        self.check_conflicts(&record)?;
        record["id"] = json!(format!("{:032x}", self.random.u128(..)));
        record["created_on"] = json!(now());
        if self.zone.records.len() >= self.zone.quota {
            return refuse(400, 81045, "Record quota exceeded.");
        }
        self.zone.records.push(record.clone());
        Ok(record)
    }

    fn replace(&mut self, id: &str, written: &Value) -> Result<Value, Refusal> {
        let index = self.find(id)?;
        if written["type"] != self.zone.records[index]["type"] {
            // Cloudflare has announced the refusal, but not its code.
            return refuse(400, 1004, "The type of a DNS record cannot be changed.");
        }
        let mut record = normalise(self.zone, written)?;
        record["id"] = json!(id);
        record["created_on"] = self.zone.records[index]["created_on"].clone();
        self.check_conflicts(&record)?;
        self.zone.records[index] = record.clone();
        Ok(record)
    }

    fn patch(&mut self, id: &str, changes: &Value) -> Result<Value, Refusal> {
        let mut record = self.get(id)?;
        overwrite(&mut record, changes);
        self.replace(id, &record)
    }

    fn delete(&mut self, id: &str) -> Result<Value, Refusal> {
        let index = self.find(id)?;
        Ok(self.zone.records.remove(index))
    }

    fn check_conflicts(&self, record: &Value) -> Result<(), Refusal> {
        for other in &self.zone.records {
            if other["id"] == record["id"] {
                continue;
            }
            let is_apex = other["name"] == self.zone.name;
            if other["name"] == record["name"] {
                check_may_share_a_name(record, other)?;
            }
            if other["type"] == "NS" && !is_apex {
                check_delegation(record, other)?;
            }
            if record["type"] == "NS" && other["name"] == record["name"] && !is_apex {
                check_delegation(other, record)?;
            }
        }
        Ok(())
    }

    /// A batch is one transaction: if any change is refused, none is made.
    fn batch(&mut self, batch: &Value) -> Result<Value, Refusal> {
        let size: usize = BATCH_LISTS
            .iter()
            .map(|list| items(&batch[list]).len())
            .sum();
        if size > MAX_BATCH {
            let message = format!("A batch may hold at most {MAX_BATCH} changes.");
            return refuse(400, 9206, message);
        }
        let before = self.zone.records.clone();
        let outcome = self.apply_in_order(batch);
        if outcome.is_err() {
            self.zone.records = before;
        }
        outcome
    }

    fn apply_in_order(&mut self, batch: &Value) -> Result<Value, Refusal> {
        let mut result = json!({});
        for list in BATCH_LISTS {
            let mut records = Vec::new();
            for change in items(&batch[list]) {
                let id = text(&change["id"]);
                records.push(match list {
                    "deletes" => self.delete(id)?,
                    "patches" => self.patch(id, change)?,
                    "puts" => self.replace(id, change)?,
                    _ => self.create(change)?,
                });
            }
            result[list] = records.into();
        }
        Ok(result)
    }
}

fn check_may_share_a_name(record: &Value, other: &Value) -> Result<(), Refusal> {
    let types = [text(&record["type"]), text(&other["type"])];
    let is_same_type = record["type"] == other["type"];
    let is_same_answer =
        record["content"] == other["content"] && record["priority"] == other["priority"];
    if is_same_type && is_same_answer {
        return refuse(400, 81058, "An identical record already exists.");
    }
    if types.contains(&"CNAME") && types.into_iter().all(is_address) {
        let message = "An A, AAAA, or CNAME record with that host already exists.";
        return refuse(400, 81053, message);
    }
    Ok(())
}

/// Only glue may lie beneath a delegation, and only NS and DS records beside it.
fn check_delegation(record: &Value, delegation: &Value) -> Result<(), Refusal> {
    let record_type = text(&record["type"]);
    if record["name"] == delegation["name"] && !matches!(record_type, "NS" | "DS") {
        return refuse(400, 81056, "NS records with that host already exist.");
    }
    let is_beneath = text(&record["name"]).ends_with(&format!(".{}", text(&delegation["name"])));
    if is_beneath && !matches!(record_type, "A" | "AAAA") {
        let message = "Cannot create a non-glue record that is beneath a delegated child zone.";
        return refuse(400, 89018, message);
    }
    Ok(())
}
