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
use crate::translate::settings::Settings;
use crate::translate::snapshot::Snapshot;
use crate::translate::write::{Verb, Write, new_object};
use foldhash::HashMap;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

const DATA_KEY: &str = "owners";
/// With the longest hostnames and namespaces, a full page takes a third of what a Secret may hold.
const LINES_PER_PAGE: usize = 1000;

/// The namespace of each hostname.
type Lines<'a> = BTreeMap<&'a str, &'a str>;

#[derive(Clone, PartialEq)]
pub struct Line {
    pub name: Arc<str>,
    pub owner: Arc<str>,
}

#[derive(Default)]
pub struct Ledger {
    pages: BTreeMap<usize, Page>,
}

struct Page {
    secret: Arc<Secret>,
    owners: BTreeMap<Box<str>, Box<str>>,
}

impl Page {
    fn read(secret: &Arc<Secret>) -> Self {
        let lines = lines_of(secret).into_iter();
        Self {
            secret: secret.clone(),
            owners: lines
                .map(|(name, owner)| (name.into(), owner.into()))
                .collect(),
        }
    }

    fn lines(&self) -> impl Iterator<Item = (&str, &str)> {
        self.owners.iter().map(|(name, owner)| (&**name, &**owner))
    }
}

impl Ledger {
    pub fn stored(snapshot: &Snapshot, settings: &Settings) -> Self {
        let pages = stored_pages(snapshot, settings);
        let pages = pages.map(|(number, secret)| (number, Page::read(secret)));
        Self {
            pages: pages.collect(),
        }
    }

    /// Reads the pages again that have changed. Returns the names whose lines differ.
    pub fn read_again(&mut self, snapshot: &Snapshot, settings: &Settings) -> BTreeSet<String> {
        let mut old_pages = std::mem::take(&mut self.pages);
        let mut changed = BTreeSet::new();
        for (number, secret) in stored_pages(snapshot, settings) {
            let page = match old_pages.remove(&number) {
                Some(old) if Arc::ptr_eq(&old.secret, secret) => old,
                old => {
                    let new = Page::read(secret);
                    changed.extend(names_that_differ(old.as_ref(), Some(&new)));
                    new
                }
            };
            self.pages.insert(number, page);
        }
        for gone in old_pages.values() {
            changed.extend(names_that_differ(Some(gone), None));
        }
        changed
    }

    pub fn owner_of(&self, name: &str) -> Option<&str> {
        let mut pages = self.pages.values().rev();
        pages.find_map(|page| Some(&**page.owners.get(name)?))
    }

    /// The writes that make the ledger hold exactly these lines.
    pub fn update(&self, wanted: &[Line], settings: &Settings) -> Vec<Write> {
        let wanted = wanted.iter().map(|line| (&*line.name, &*line.owner));
        let pages = self.pages.iter();
        let stored = pages.map(|(number, page)| (*number, page.lines().map(|(name, _)| name)));
        let mut writes = Vec::new();
        for (number, lines) in paginate(stored, wanted.collect()) {
            let before = self.pages.get(&number);
            let in_order = lines.iter().map(|(name, owner)| (*name, *owner));
            if before.is_some_and(|page| page.lines().eq(in_order)) && !lines.is_empty() {
                continue;
            }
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

fn stored_pages<'a>(
    snapshot: &'a Snapshot,
    settings: &'a Settings,
) -> impl Iterator<Item = (usize, &'a Arc<Secret>)> {
    let own_secrets = snapshot.secrets.iter();
    own_secrets
        .filter(|(key, _)| settings.trusts(key))
        .filter_map(|(key, secret)| Some((page_number(&key.name)?, secret)))
}

fn names_that_differ(old: Option<&Page>, new: Option<&Page>) -> Vec<String> {
    let [old, new] =
        [old, new].map(|page| BTreeSet::from_iter(page.into_iter().flat_map(Page::lines)));
    let lines = old.symmetric_difference(&new);
    lines.map(|(name, _)| String::from(*name)).collect()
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
fn paginate<'a>(
    stored: impl Iterator<Item = (usize, impl Iterator<Item = &'a str>)>,
    mut wanted: HashMap<&'a str, &'a str>,
) -> BTreeMap<usize, Lines<'a>> {
    let mut pages = BTreeMap::new();
    for (number, names) in stored {
        let kept: Lines = names.filter_map(|name| wanted.remove_entry(name)).collect();
        pages.insert(number, kept);
    }
    let mut number = 0;
    for (name, owner) in Lines::from_iter(wanted) {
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
        let mut wanted: HashMap<_, _> = names.iter().map(|name| (name.as_str(), "shop")).collect();
        let before = paginate(
            std::iter::empty::<(usize, std::iter::Empty<&str>)>(),
            wanted.clone(),
        );
        let sizes: Vec<_> = before.values().map(Lines::len).collect();
        assert_eq!(sizes, [1000, 1000, 500]);

        wanted.remove("1500.example.com");
        wanted.insert("0000.example.com", "blog");
        wanted.insert("new.example.com", "blog");
        let stored = before
            .iter()
            .map(|(number, lines)| (*number, lines.keys().copied()));
        let after = paginate(stored, wanted);
        assert_eq!(after[&0]["0000.example.com"], "blog");
        assert_eq!(after[&1]["new.example.com"], "blog");
        assert!(!after[&1].contains_key("1500.example.com"));
        assert_eq!(after[&2], before[&2]);
    }
}
