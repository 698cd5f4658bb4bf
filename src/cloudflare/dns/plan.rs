//! The difference between one zone's records and what is wanted there. No I/O.
//!
//! A record is removed only on evidence: its mark names an object that is being deleted or that
//! wants something else. A record whose object is merely missing stays, because a rebuilt cluster
//! has not applied it yet.

use super::delegation;
use super::foreign::{self, ByName};
use super::record::{Draft, Ownership, Record};
use super::step::Step;
use super::wants::{Placed, Wants, desired};
use crate::api::condition::PENDING;
use crate::cloudflare::Error;
use crate::cloudflare::mark::Owner;
use crate::model::dns::{Desired, Intent, RecordValue, is_address, shares_traffic};
use crate::model::fault::CloudflareFault;
use crate::model::{Fault, Key};
use std::collections::{BTreeMap, HashMap, HashSet};

/// By the zone's id: its plan, or why it has none.
pub type Plans<'a> = BTreeMap<&'a str, Result<Plan, Error>>;

#[derive(Default, Hash)]
pub struct Plan {
    pub steps: Vec<Step>,
    pub removals: Vec<Removal>,
    /// Wants that need no step: the record that serves each, or what stands in its way.
    pub settled: BTreeMap<Key, Result<Record, Fault>>,
    /// Records that are ours and have no object.
    pub orphans: Vec<Record>,
    /// How many of the zone's records are ours.
    pub owned: usize,
}

/// A record of ours that no want has kept.
#[derive(Clone, Hash)]
pub struct Removal {
    pub key: Key,
    pub record: Record,
    /// The record's object lives on, so the record goes only once the new one is in place.
    pub superseded: bool,
    /// Another object is getting ready to take the record's name.
    pub awaited: bool,
}

impl Removal {
    pub fn step(&self) -> Step {
        Step::deletion(self.key.clone(), self.record.clone())
    }
}

/// A want that asks for a record.
#[derive(Clone, Copy)]
struct Request<'a> {
    placed: &'a Placed<'a>,
    desired: &'a Desired,
}

/// The existing records that a request gets.
struct Allotment<'a> {
    /// The record to keep or to update.
    target: Option<&'a Record>,
    /// The records that must make way.
    deletes: Vec<&'a Record>,
}

/// What a request does about another record at its name.
enum Verdict {
    Coexist,
    /// The record is ours, and its object has no use for it or has lost the name.
    ReplaceOurs,
    /// The record is not ours, but the request may replace it.
    TakeOver,
}

struct Planner<'a> {
    owner: &'a Owner,
    zone: &'a str,
    wants: &'a Wants<'a>,
    records: &'a [Record],
    by_name: ByName<'a>,
    /// Our records, by the digest of their object.
    by_object: HashMap<&'a str, Vec<&'a Record>>,
    /// The ids of the records that have been allotted.
    used: HashSet<&'a str>,
    /// The requests that have been granted, by name.
    granted: HashMap<&'a str, Vec<Request<'a>>>,
}

pub fn plan(owner: &Owner, zone: &str, records: &[Record], wants: &Wants) -> Plan {
    let mut planner = Planner::new(owner, zone, records, wants);
    let requests = planner.requests_in_order();

    // Records at the right name are shared out first. Only then may a record change hands, and only
    // after that may a leftover be renamed.
    let mut allotments = Vec::with_capacity(requests.len());
    for &request in &requests {
        allotments.push(planner.allot(request));
    }
    for (&request, allotment) in requests.iter().zip(&mut allotments) {
        if allotment.is_err()
            && let Some(record) = planner.take_given_up(request)
        {
            *allotment = Ok(Allotment {
                target: Some(record),
                deletes: Vec::new(),
            });
        }
    }

    let mut plan = Plan {
        owned: records.iter().filter_map(Record::object).count(),
        ..Plan::default()
    };
    for (request, allotment) in requests.into_iter().zip(allotments) {
        match allotment {
            Ok(allotment) => planner.fulfil(request, allotment, &mut plan),
            Err(fault) => {
                plan.settled.insert(request.key().clone(), Err(fault));
            }
        }
    }
    planner.sweep(&mut plan);
    plan
}

impl<'a> Request<'a> {
    fn new(placed: &'a Placed<'a>) -> Option<Self> {
        let desired = desired(placed.want)?;
        Some(Self { placed, desired })
    }

    fn key(self) -> &'a Key {
        &self.placed.want.key
    }

    fn name(self) -> &'a str {
        &self.placed.name
    }

    fn has_name_of(self, record: &Record) -> bool {
        match &record.ownership {
            Ownership::Ours { written_name, .. } if written_name == self.name() => true,
            _ => record.name == self.name(),
        }
    }

    fn asks_for(self, record: &Record) -> bool {
        self.has_name_of(record) && is_same_answer(&record.value, &self.desired.value)
    }

    fn lost_to(self, winner: &Key) -> Fault {
        let fault = CloudflareFault::RecordTaken {
            other: winner.clone(),
            name: self.name().into(),
        };
        fault.into()
    }
}

impl<'a> Planner<'a> {
    fn new(owner: &'a Owner, zone: &'a str, records: &'a [Record], wants: &'a Wants<'a>) -> Self {
        let mut by_name = ByName::new();
        let mut by_object: HashMap<_, Vec<_>> = HashMap::new();
        for record in records {
            by_name.entry(&record.name).or_default().push(record);
            if let Some(object) = record.object() {
                by_object.entry(object).or_default().push(record);
            }
        }
        Self {
            owner,
            zone,
            wants,
            records,
            by_name,
            by_object,
            used: HashSet::new(),
            granted: HashMap::new(),
        }
    }

    /// Whoever has a record at the name keeps it. Among the others, the oldest object wins.
    fn requests_in_order(&self) -> Vec<Request<'a>> {
        #[derive(PartialEq, Eq, PartialOrd, Ord)]
        struct Precedence<'a> {
            is_newcomer: bool,
            created: i64,
            key: &'a Key,
        }

        let mut requests: Vec<_> = self
            .wants
            .in_zone(self.zone)
            .filter_map(Request::new)
            .collect();
        requests.sort_by_cached_key(|&request| Precedence {
            is_newcomer: self.current_record(request).is_none(),
            created: request.placed.want.created,
            key: request.key(),
        });
        requests
    }

    /// Grants a request its name, with the record to keep or update and those that must make way.
    fn allot(&mut self, request: Request<'a>) -> Result<Allotment<'a>, Fault> {
        self.check_delegations(request)?;
        for earlier in self.granted.get(request.name()).into_iter().flatten() {
            if clash(&earlier.desired.value, &request.desired.value) {
                return Err(request.lost_to(earlier.key()));
            }
        }

        let current = self.current_record(request);
        let mut records = Vec::from_iter(current);
        let mut markers = Vec::new();
        for record in self.records_at_name(request) {
            if Some(record) == current {
                continue;
            }
            let verdict = match record.object() {
                Some(object) => self.judge_ours(request, record, object)?,
                None => self.judge_foreign(request, record)?,
            };
            match verdict {
                Verdict::Coexist => {}
                Verdict::ReplaceOurs => records.push(record),
                Verdict::TakeOver => {
                    records.push(record);
                    // Left in place, a marker would let the other operator delete our record.
                    markers.extend(foreign::markers(&self.by_name, record));
                }
            }
        }
        records.extend(markers.iter().map(|marker| marker.record));

        self.granted
            .entry(request.name())
            .or_default()
            .push(request);
        records.retain(|record| self.used.insert(&record.id));
        let mut records = records.into_iter();
        Ok(Allotment {
            target: records.next(),
            deletes: records.collect(),
        })
    }

    /// Without the zone's name a delegation looks like the apex, so it is left to Cloudflare to refuse.
    fn check_delegations(&self, request: Request) -> Result<(), CloudflareFault> {
        let Some(apex) = self.wants.zone_name(self.zone) else {
            return Ok(());
        };
        let wanted = delegation::Wanted {
            apex,
            name: request.name(),
            record_type: &request.desired.value.r#type,
            servers: self.name_servers_beside(request),
            object: &request.placed.object,
        };
        wanted.check(&self.by_name)
    }

    fn name_servers_beside(&self, request: Request) -> Vec<&'a str> {
        let is_delegation = |request: &Request| request.desired.value.r#type == "NS";
        if !is_delegation(&request) {
            return Vec::new();
        }
        let requests = self.wants.in_zone(self.zone).filter_map(Request::new);
        requests
            .filter(|other| is_delegation(other) && other.name() == request.name())
            .map(|other| other.desired.value.content.as_str())
            .collect()
    }

    /// Judges a record at the request's name that this install wrote for `object`.
    fn judge_ours(
        &self,
        request: Request,
        record: &Record,
        object: &str,
    ) -> Result<Verdict, Fault> {
        if !clash(&record.value, &request.desired.value) {
            return Ok(Verdict::Coexist);
        }
        if self.is_used(record) {
            return Err(CloudflareFault::AwaitingOtherRecord.into());
        }
        if let Some(other) = self.wants.for_object(object)
            && matches!(other.want.intent, Intent::Hold(_))
        {
            return Err(request.lost_to(&other.want.key));
        }
        Ok(Verdict::ReplaceOurs)
    }

    /// Judges a record at the request's name that is not ours.
    fn judge_foreign(&self, request: Request, record: &Record) -> Result<Verdict, Fault> {
        let desired = request.desired;
        let value = &desired.value;
        // Cloudflare would allow both records, but each would get some of the other's visitors.
        let is_rival = record.value.r#type == value.r#type && shares_traffic(&value.r#type);
        let was_repointed = match &record.ownership {
            Ownership::Repointed { object } => *object == request.placed.object,
            _ => false,
        };
        let is_inherited = record.ownership == Ownership::Unmarked
            && desired.inherited_id.as_ref() == Some(&record.id);
        let is_in_the_way =
            clash(&record.value, value) || is_rival || was_repointed || is_inherited;
        if !is_in_the_way {
            return Ok(Verdict::Coexist);
        }

        let asks_for_takeover =
            record.name == request.name() && record.takeover() == desired.takeover;
        if (is_inherited || asks_for_takeover) && !self.is_used(record) {
            return Ok(Verdict::TakeOver);
        }
        Err(foreign::conflict(&self.by_name, record))
    }

    /// Finds the very record that a blocked request asks for, where another object is giving that
    /// up. The record changes hands instead of being deleted.
    fn take_given_up(&mut self, request: Request) -> Option<&'a Record> {
        let record = self
            .records_at_name(request)
            .into_iter()
            .find(|record| request.asks_for(record) && self.is_given_up(record))?;
        if self.is_used(record) {
            return None;
        }
        self.used.insert(&record.id);
        Some(record)
    }

    fn is_given_up(&self, record: &Record) -> bool {
        let Some(placed) = record
            .object()
            .and_then(|object| self.wants.for_object(object))
        else {
            return false;
        };
        match Request::new(placed) {
            Some(request) => !request.asks_for(record),
            None => placed.want.intent == Intent::Absent,
        }
    }

    /// Plans the step that turns an allotment into the wanted record, if one is needed.
    fn fulfil(&mut self, request: Request, allotment: Allotment<'a>, plan: &mut Plan) {
        let key = request.key().clone();
        let Desired { value, comment, .. } = request.desired;
        let comment = self
            .owner
            .record_comment(&key, request.name(), value, comment);
        let target = allotment.target.or_else(|| self.take_leftover(request));

        if let Some(record) = target
            && allotment.deletes.is_empty()
            && request.has_name_of(record)
            && record.value == *value
            && record.comment == comment
        {
            plan.settled.insert(key, Ok(record.clone()));
            return;
        }
        let draft = Draft {
            name: request.name().into(),
            value: value.clone(),
            comment,
        };
        plan.steps.push(Step {
            key,
            write: Some(draft),
            replaces: target.cloned(),
            deletes: allotment.deletes.into_iter().cloned().collect(),
        });
    }

    /// Finds a record that the request's object has at another name, to be renamed.
    fn take_leftover(&mut self, request: Request) -> Option<&'a Record> {
        let record = self.unused_records(request.placed).next()?;
        self.used.insert(&record.id);
        Some(record)
    }

    /// Decides the fate of our records that no want has kept.
    fn sweep(&self, plan: &mut Plan) {
        let mut awaited_names = HashSet::new();
        for placed in self.wants.in_zone(self.zone) {
            if matches!(&placed.want.intent, Intent::Hold(fault) if fault.reason() == PENDING) {
                awaited_names.insert(&placed.name);
            }
        }

        for record in self.records.iter().filter(|record| !self.is_used(record)) {
            let Some(object) = record.object() else {
                continue;
            };
            let Some(placed) = self.wants.for_object(object) else {
                plan.orphans.push(record.clone());
                continue;
            };
            let superseded = match placed.want.intent {
                Intent::Hold(_) | Intent::Abandon => continue,
                Intent::Present(_) => true,
                Intent::Absent => false,
            };
            plan.removals.push(Removal {
                key: placed.want.key.clone(),
                record: record.clone(),
                superseded,
                awaited: awaited_names.contains(&record.name),
            });
        }
    }

    fn is_used(&self, record: &Record) -> bool {
        self.used.contains(record.id.as_str())
    }

    /// The records that were written for an object, and that have not been allotted.
    fn unused_records(&self, placed: &Placed) -> impl Iterator<Item = &'a Record> {
        let records = self.by_object.get(placed.object.as_str());
        records
            .into_iter()
            .flatten()
            .copied()
            .filter(|record| !self.is_used(record))
    }

    /// The record that the request's object has at the wanted name.
    fn current_record(&self, request: Request) -> Option<&'a Record> {
        self.unused_records(request.placed)
            .find(|record| request.has_name_of(record))
    }

    fn records_at_name(&self, request: Request) -> Vec<&'a Record> {
        if let Some(records) = self.by_name.get(request.name()) {
            return records.clone();
        }
        if self.wants.can_read(self.zone) {
            return Vec::new();
        }
        // The name may be relative to a zone name that we cannot see.
        let prefix = format!("{}.", request.name());
        self.records
            .iter()
            .filter(|record| record.object().is_none() && record.name.starts_with(&prefix))
            .collect()
    }
}

/// Whether two records cannot share a name.
fn clash(one: &RecordValue, other: &RecordValue) -> bool {
    let are_addresses = is_address(&one.r#type) && is_address(&other.r#type);
    let has_cname = one.r#type == "CNAME" || other.r#type == "CNAME";
    (are_addresses && has_cname) || is_same_answer(one, other)
}

fn is_same_answer(one: &RecordValue, other: &RecordValue) -> bool {
    one.r#type == other.r#type && one.content == other.content
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value(text: &str) -> RecordValue {
        let (r#type, content) = text.split_once(' ').unwrap();
        RecordValue {
            r#type: r#type.into(),
            content: content.into(),
            ..RecordValue::default()
        }
    }

    #[test]
    fn a_cname_excludes_other_addresses_and_nothing_else() {
        let cases = [
            ("CNAME one.test", "CNAME two.test", true),
            ("CNAME one.test", "A 192.0.2.1", true),
            ("CNAME one.test", "TXT hello", false),
            ("A 192.0.2.1", "A 192.0.2.2", false),
            ("A 192.0.2.1", "AAAA 2001:db8::1", false),
            ("TXT hello", "TXT hello", true),
        ];
        for (one, other, expected) in cases {
            assert_eq!(
                clash(&value(one), &value(other)),
                expected,
                "{one}, {other}"
            );
            assert_eq!(
                clash(&value(other), &value(one)),
                expected,
                "{other}, {one}"
            );
        }
    }
}
