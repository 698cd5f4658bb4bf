//! The unit in which a zone is changed.

use super::record::{Draft, Record};
use crate::cloudflare::{Action, Change};
use crate::model::Key;
use crate::model::dns::RecordValue;

/// Changes for one object that take effect together or not at all.
#[derive(Clone, Hash)]
pub struct Step {
    pub key: Key,
    pub write: Option<Draft>,
    /// The record that `write` takes the place of.
    pub replaces: Option<Record>,
    pub deletes: Vec<Record>,
}

impl Step {
    pub fn deletion(key: Key, record: Record) -> Self {
        Self {
            key,
            write: None,
            replaces: None,
            deletes: vec![record],
        }
    }

    pub fn is_creation(&self) -> bool {
        self.write.is_some() && self.replaces.is_none()
    }

    /// The record that can be updated in place. Cloudflare does not change a record's type.
    pub fn updated(&self) -> Option<&Record> {
        let draft = self.write.as_ref()?;
        let old = self.replaces.as_ref()?;
        (old.value.r#type == draft.value.r#type).then_some(old)
    }

    /// The records whose ids cease to exist.
    pub fn deleted(&self) -> impl Iterator<Item = &Record> {
        let of_other_type = self.replaces.iter().filter(|_| self.updated().is_none());
        self.deletes.iter().chain(of_other_type)
    }

    /// How many of a batch's operations the step takes up.
    pub fn size(&self) -> usize {
        self.deleted().count() + usize::from(self.write.is_some())
    }

    /// The deletions, and then the write.
    pub fn changes(&self) -> Vec<Change> {
        let mut changes = Vec::new();
        for record in &self.deletes {
            changes.push(change(
                Action::Delete,
                &record.name,
                describe(&record.value),
            ));
        }
        if let Some(draft) = &self.write {
            let value = describe(&draft.value);
            changes.push(match &self.replaces {
                Some(old) => {
                    let detail = format!("{value} (was {} {})", old.name, describe(&old.value));
                    change(Action::Update, &draft.name, detail)
                }
                None => change(Action::Create, &draft.name, value),
            });
        }
        changes
    }
}

fn change(action: Action, name: &str, detail: String) -> Change {
    Change::new(action, "record", name).with_detail(detail)
}

fn describe(value: &RecordValue) -> String {
    let proxied = if value.proxied { ", proxied" } else { "" };
    format!("{} {}{proxied}", value.r#type, value.content)
}
