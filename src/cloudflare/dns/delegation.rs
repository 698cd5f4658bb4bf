//! NS records below a zone's apex. They hand a name to other servers, so resolvers never see the
//! zone's own records at that name or beneath it.

use super::foreign::ByName;
use super::record::Record;
use crate::model::fault::CloudflareFault;
use crate::model::hostname::lies_in;
use std::iter::successors;

/// One record that is wanted in the zone named `apex`.
pub struct Wanted<'a> {
    pub apex: &'a str,
    pub name: &'a str,
    pub record_type: &'a str,
    /// For an NS record, the servers of all that are wanted at its name.
    pub servers: Vec<&'a str>,
    /// The digest of its DnsRecord, whose present record it would replace.
    pub object: &'a str,
}

impl Wanted<'_> {
    /// Fails if a delegation would hide the record, or if the record would hide others.
    pub fn check(&self, by_name: &ByName) -> Result<(), CloudflareFault> {
        if let Some(delegation) = self.hidden_by(by_name) {
            return Err(CloudflareFault::Delegated {
                name: self.name.into(),
                delegation: delegation.name.clone(),
                server: delegation.value.content.clone(),
            });
        }
        match self.would_hide(by_name) {
            Some(hidden) => Err(CloudflareFault::WouldHide {
                name: hidden.name.clone(),
                record_type: hidden.value.r#type.clone(),
            }),
            None => Ok(()),
        }
    }

    fn hidden_by<'r>(&self, by_name: &ByName<'r>) -> Option<&'r Record> {
        let names = successors(Some(self.name), |name| Some(name.split_once('.')?.1));
        for name in names.take_while(|name| *name != self.apex) {
            let servers = self.name_servers(by_name, name);
            let is_glue = servers
                .iter()
                .any(|server| server.value.content == self.name);
            let is_served = survives(self.record_type, name == self.name, is_glue);
            if !is_served && let Some(first) = servers.first() {
                return Some(first);
            }
        }
        None
    }

    /// Adding a server to an existing delegation hides nothing new.
    fn would_hide<'r>(&self, by_name: &ByName<'r>) -> Option<&'r Record> {
        let mut at_name = by_name.get(self.name).into_iter().flatten();
        let stands_already = at_name.any(|record| record.value.r#type == "NS");
        if self.record_type != "NS" || self.name == self.apex || stands_already {
            return None;
        }
        let is_hidden = |record: &&Record| {
            let is_glue = self.servers.contains(&record.name.as_str());
            lies_in(&record.name, self.name)
                && record.object() != Some(self.object)
                && !survives(&record.value.r#type, record.name == self.name, is_glue)
        };
        let hidden = by_name.values().flatten().copied().filter(is_hidden);
        hidden.min_by_key(|record| (&record.name, &record.id))
    }

    fn name_servers<'r>(&self, by_name: &ByName<'r>, name: &str) -> Vec<&'r Record> {
        let records = by_name.get(name).into_iter().flatten().copied();
        records
            .filter(|record| record.value.r#type == "NS" && record.object() != Some(self.object))
            .collect()
    }
}

/// The parent zone keeps the delegation itself, and the addresses of its name servers.
fn survives(record_type: &str, is_at_delegation: bool, is_glue: bool) -> bool {
    match record_type {
        "NS" | "DS" => is_at_delegation,
        "A" | "AAAA" => is_glue,
        _ => false,
    }
}
