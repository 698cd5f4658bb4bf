//! The ledger: which namespace has each hostname.
//!
//! An object's age cannot tell who had a hostname first, since an old object can be edited. So the
//! owners are stored, in Secrets of edgepod's own namespace, where no tenant can write:
//!
//! ```text
//! Secret edgepod-ledger-0, key "owners":    admin.example.com shop
//!                                           *@edgepod-system/default blog
//! ```
//!
//! A line stays on its page for as long as it lives, so one new hostname is one write.

use crate::api::names::{self, LEDGER_PREFIX};
use crate::model::{Kind, Source};
use crate::translate::inputs::Inputs;
use crate::translate::settings::Settings;
use crate::translate::snapshot::Snapshot;
use crate::translate::write::{Verb, Write, new_object};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use serde_json::json;
use std::collections::{BTreeMap, HashMap};

const DATA_KEY: &str = "owners";
/// With the longest hostnames and namespaces, a full page takes a third of what a Secret may hold.
const LINES_PER_PAGE: usize = 1000;

/// The namespace of each hostname.
type Lines<'a> = BTreeMap<&'a str, &'a str>;

pub struct Ledger<'a> {
    inputs: Inputs<'a>,
    pages: BTreeMap<usize, Page<'a>>,
    owners: HashMap<&'a str, &'a str>,
}

struct Page<'a> {
    secret: &'a Secret,
    lines: Lines<'a>,
}

impl<'a> Ledger<'a> {
    /// For a command that shows the owners.
    pub fn stored(snapshot: &'a Snapshot, settings: &'a Settings) -> Self {
        Self::read(Inputs { snapshot, settings })
    }

    pub fn read(inputs: Inputs<'a>) -> Self {
        let mut pages = BTreeMap::new();
        for (key, secret) in inputs.snapshot.secrets.iter() {
            if let Some(number) = page_number(&key.name)
                && inputs.settings.trusts(key)
            {
                let lines = lines_of(secret);
                pages.insert(number, Page { secret, lines });
            }
        }
        let lines = pages.values().flat_map(|page| page.lines.iter());
        let owners = lines.map(|(name, owner)| (*name, *owner)).collect();
        Self {
            inputs,
            pages,
            owners,
        }
    }

    pub fn owner_of(&self, name: &str) -> Option<&'a str> {
        self.owners.get(name).copied()
    }

    /// The writes that make the ledger hold exactly these lines.
    pub fn update(&self, wanted: Lines) -> Vec<Write> {
        let stored = self
            .pages
            .iter()
            .map(|(number, page)| (*number, &page.lines));
        let mut writes = Vec::new();
        for (number, lines) in paginate(stored, wanted) {
            let before = self.pages.get(&number);
            if before.is_some_and(|page| page.lines == lines) && !lines.is_empty() {
                continue;
            }
            let settings = self.inputs.settings;
            let target = settings.own(&format!("{LEDGER_PREFIX}{number}"));
            let target = target.of(Kind::Secret);
            writes.push(Write {
                verb: verb(&target, before, &lines),
                target,
                cause: settings.own(names::INSTALL).of(Kind::EdgePod),
            });
        }
        writes
    }
}

fn page_number(name: &str) -> Option<usize> {
    name.strip_prefix(LEDGER_PREFIX)?.parse().ok()
}

/// A line that cannot be read names no owner, and goes when its page is next written.
fn lines_of(secret: &Secret) -> Lines<'_> {
    let data = secret.data.as_ref().and_then(|data| data.get(DATA_KEY));
    let text = data.and_then(|bytes| std::str::from_utf8(&bytes.0).ok());
    let lines = text.unwrap_or_default().lines();
    lines.filter_map(|line| line.split_once(' ')).collect()
}

/// Keeps each wanted line on the page that has it, and puts new ones on the first with room.
fn paginate<'a, 'b: 'a>(
    stored: impl Iterator<Item = (usize, &'a Lines<'b>)>,
    mut wanted: Lines<'a>,
) -> BTreeMap<usize, Lines<'a>> {
    let mut pages = BTreeMap::new();
    for (number, lines) in stored {
        let kept: Lines = lines
            .keys()
            .filter_map(|name| wanted.remove_entry(name))
            .collect();
        pages.insert(number, kept);
    }
    let mut number = 0;
    for (name, owner) in wanted {
        while pages
            .get(&number)
            .is_some_and(|page| page.len() >= LINES_PER_PAGE)
        {
            number += 1;
        }
        pages.entry(number).or_default().insert(name, owner);
    }
    pages
}

fn verb(target: &Source, before: Option<&Page>, lines: &Lines) -> Verb {
    let mut text = String::new();
    for (name, owner) in lines {
        text.extend([name, " ", owner, "\n"]);
    }
    let data = json!({DATA_KEY: ByteString(text.into_bytes())});
    let Some(Page { secret, .. }) = before else {
        let mut object = new_object(target);
        object["data"] = data;
        return Verb::Create(object);
    };
    if lines.is_empty() {
        let uid = secret.metadata.uid.clone();
        return Verb::Delete { uid };
    }
    // A translation of an older snapshot must not overwrite a newer page.
    let metadata = json!({"resourceVersion": secret.metadata.resource_version});
    Verb::Patch(json!({"metadata": metadata, "data": data}))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_stays_on_its_page_and_a_new_one_fills_the_first_gap() {
        let names: Vec<_> = (0..2500).map(|n| format!("{n:04}.example.com")).collect();
        let mut wanted: Lines = names.iter().map(|name| (name.as_str(), "shop")).collect();
        let before = paginate(std::iter::empty(), wanted.clone());
        let sizes: Vec<_> = before.values().map(Lines::len).collect();
        assert_eq!(sizes, [1000, 1000, 500]);

        wanted.remove("1500.example.com");
        wanted.insert("0000.example.com", "blog");
        wanted.insert("new.example.com", "blog");
        let stored = before.iter().map(|(number, lines)| (*number, lines));
        let after = paginate(stored, wanted);
        assert_eq!(after[&0]["0000.example.com"], "blog");
        assert_eq!(after[&1]["new.example.com"], "blog");
        assert!(!after[&1].contains_key("1500.example.com"));
        assert_eq!(after[&2], before[&2]);
    }
}
