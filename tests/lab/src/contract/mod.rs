//! What edgepod assumes of Cloudflare's API, as checks that run against the stand-in and against
//! Cloudflare itself.
//!
//! The name of everything that a run makes holds one random tag. It changes nothing else, and in the
//! end it deletes whatever has that tag.

mod account;
mod api;
mod dns;
mod tunnels;

pub use api::Api;

use crate::{items, text};
use anyhow::{Context, ensure};
use api::NotAllowed;
use serde_json::Value;
use std::fmt;

/// A sentence, and the check that it is true.
type Assumption = (&'static str, fn(&Scratch) -> anyhow::Result<()>);

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Held,
    Broken(String),
    NotTried(String),
}

pub struct Report {
    pub verdicts: Vec<(&'static str, Verdict)>,
    /// What could not be listed or deleted in the end.
    pub left_behind: Vec<String>,
    pub tag: String,
}

/// Where one run may make things.
struct Scratch {
    api: Api,
    tag: String,
    zone_name: String,
    /// The paths of the zone, and of its account.
    zone: String,
    account: String,
}

/// Once `is_stopped` says so, the rest is not tried, and what has been made is still deleted.
pub fn run(api: Api, zone_name: &str, is_stopped: impl Fn() -> bool) -> anyhow::Result<Report> {
    let scratch = Scratch::open(api, zone_name)?;
    let assumptions = [dns::ASSUMPTIONS, tunnels::ASSUMPTIONS, account::ASSUMPTIONS].concat();
    let mut verdicts = Vec::new();
    for (sentence, check) in assumptions {
        if is_stopped() {
            verdicts.push((sentence, Verdict::NotTried("the run was stopped".into())));
            continue;
        }
        let verdict = match check(&scratch) {
            Ok(()) => Verdict::Held,
            Err(error) if error.is::<NotAllowed>() => Verdict::NotTried(error.to_string()),
            Err(error) => Verdict::Broken(format!("{error:#}")),
        };
        verdicts.push((sentence, verdict));
    }
    Ok(Report {
        verdicts,
        left_behind: scratch.clean_up(),
        tag: scratch.tag,
    })
}

impl Scratch {
    fn open(api: Api, zone_name: &str) -> anyhow::Result<Self> {
        let zone_name = url::Host::parse(zone_name)?.to_string();
        let zones = api.get(&format!("/zones?name={zone_name}"))?;
        let zone = items(&zones).iter().find(|zone| zone["name"] == zone_name);
        let zone = zone.with_context(|| format!("the token sees no zone {zone_name}"))?;
        Ok(Self {
            tag: format!("edgepod-contract-{:08x}", fastrand::u32(..)),
            zone: format!("/zones/{}", text(&zone["id"])),
            account: format!("/accounts/{}", text(&zone["account"]["id"])),
            zone_name,
            api,
        })
    }

    fn hostname(&self, labels: &str) -> String {
        format!("{labels}.{}.{}", self.tag, self.zone_name)
    }

    /// Each collection comes before those that it refers to.
    fn clean_up(&self) -> Vec<String> {
        let Self {
            zone, account, tag, ..
        } = self;
        let collections = [
            (
                format!("{zone}/dns_records"),
                format!("name.contains={tag}"),
                "name",
            ),
            (
                format!("{account}/cfd_tunnel"),
                "is_deleted=false".into(),
                "name",
            ),
            (
                format!("{account}/load_balancers/pools"),
                String::new(),
                "name",
            ),
            (
                format!("{account}/load_balancers/monitors"),
                String::new(),
                "description",
            ),
            (format!("{account}/access/apps"), String::new(), "name"),
            (format!("{account}/access/policies"), String::new(), "name"),
        ];
        let mut left_behind = Vec::new();
        for (path, filter, field) in collections {
            let tagged = match self.tagged(&path, &filter, field) {
                Ok(tagged) => tagged,
                // Nothing can have been made there either.
                Err(error) if error.is::<NotAllowed>() => continue,
                Err(error) => {
                    left_behind.push(format!("{error:#}"));
                    continue;
                }
            };
            for id in tagged {
                let deletion = self
                    .api
                    .call("DELETE", &format!("{path}/{id}"), Value::Null);
                left_behind.extend(deletion.err().map(|error| format!("{error:#}")));
            }
        }
        left_behind
    }

    /// The ids of the objects whose `field` holds the tag.
    fn tagged(&self, path: &str, filter: &str, field: &str) -> anyhow::Result<Vec<String>> {
        let mut all: Vec<Value> = Vec::new();
        for page in 1.. {
            let listed = self
                .api
                .get(&format!("{path}?per_page=100&page={page}&{filter}"))?;
            // Some collections take no notice of the page that is asked for.
            let is_new = |object: &&Value| all.iter().all(|seen| seen["id"] != object["id"]);
            let new: Vec<_> = items(&listed).iter().filter(is_new).cloned().collect();
            if new.is_empty() {
                break;
            }
            all.extend(new);
        }
        all.retain(|object| text(&object[field]).contains(&self.tag));
        Ok(all
            .iter()
            .map(|object| text(&object["id"]).into())
            .collect())
    }
}

/// Fails unless `actual` has each of the fields of `expected`.
fn expect_fields(actual: &Value, expected: &Value) -> anyhow::Result<()> {
    for (name, value) in crate::fields(expected) {
        let found = &actual[name];
        ensure!(found == value, "{name} is {found}, not {value}");
    }
    Ok(())
}

impl Report {
    pub fn has_failed(&self) -> bool {
        let mut verdicts = self.verdicts.iter();
        verdicts.any(|(_, verdict)| matches!(verdict, Verdict::Broken(_)))
            || !self.left_behind.is_empty()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        for (sentence, verdict) in &self.verdicts {
            match verdict {
                Verdict::Held => writeln!(formatter, "held       {sentence}")?,
                Verdict::Broken(why) => {
                    writeln!(formatter, "BROKEN     {sentence}\n           {why}")?;
                }
                Verdict::NotTried(why) => {
                    writeln!(formatter, "not tried  {sentence}\n           {why}")?;
                }
            }
        }
        if self.left_behind.is_empty() {
            return writeln!(formatter, "All that this run made has been deleted.");
        }
        writeln!(
            formatter,
            "Delete by hand what has {} in its name:",
            self.tag
        )?;
        for failure in &self.left_behind {
            writeln!(formatter, "  {failure}")?;
        }
        Ok(())
    }
}
