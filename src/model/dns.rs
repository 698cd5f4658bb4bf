//! Zones, and DNS records as edgepod wants them.

use super::fault::TokenFault;
use super::hostname::{Host, lies_in};
use super::{Fault, Key};
use std::collections::BTreeSet;

/// The most bytes in one string of a TXT record.
const MAX_TXT_STRING: usize = 255;

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Zone {
    pub id: String,
    pub name: String,
    pub account: String,
    /// The zone's name servers are Cloudflare's, so its records are in force.
    pub active: bool,
}

impl Zone {
    /// The full form of a name that may be relative to this zone, as Cloudflare reads it.
    pub fn qualify(&self, name: &str) -> String {
        if name == "@" {
            self.name.clone()
        } else if lies_in(name, &self.name) {
            name.into()
        } else {
            format!("{name}.{}", self.name)
        }
    }

    /// The free certificate covers a zone and one label below it.
    pub fn has_free_certificate_for(&self, host: &Host) -> bool {
        host.as_str() == self.name || parent(host) == Some(&self.name)
    }
}

/// Whether a name on a certificate covers `host`. A wildcard there stands for one label.
pub fn certifies(name: &str, host: &Host) -> bool {
    match name.strip_prefix("*.") {
        Some(domain) => parent(host) == Some(domain),
        None => name == host.as_str(),
    }
}

/// The hostname without its first label.
fn parent(host: &Host) -> Option<&str> {
    let (_, parent) = host.as_str().split_once('.')?;
    Some(parent)
}

/// The longest zone that `name` lies in. One that is not active yet takes nothing from one that is.
pub fn zone_of<'a>(zones: &'a [Zone], name: &str) -> Option<&'a Zone> {
    zones
        .iter()
        .filter(|zone| lies_in(name, &zone.name))
        .max_by_key(|zone| (zone.active, zone.name.len()))
}

/// The name that a CNAME record points at to lead to a tunnel.
pub fn tunnel_target(tunnel_id: &str) -> String {
    format!("{tunnel_id}.cfargotunnel.com")
}

/// Whether records of this type say where a name's traffic goes.
pub fn is_address(r#type: &str) -> bool {
    matches!(r#type, "A" | "AAAA" | "CNAME")
}

/// Whether two records of this type at one name each get some of the other's traffic.
pub fn shares_traffic(r#type: &str) -> bool {
    is_address(r#type) || matches!(r#type, "MX" | "NS" | "SRV" | "HTTPS" | "SVCB")
}

/// A record's value, spelled so that equal values compare equal.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct RecordValue {
    pub r#type: String,
    /// An address, a name, a TXT record's unquoted text, or the fields of any other type in a row.
    pub content: String,
    pub proxied: bool,
    pub ttl: i32,
    pub tags: BTreeSet<String>,
    /// The settings that are on, by Cloudflare's names.
    pub settings: BTreeSet<String>,
}

/// What one DnsRecord asks for.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Want {
    pub key: Key,
    /// When the object was made. Of two that want the same name, the older wins.
    pub created: i64,
    pub zone_id: Option<String>,
    /// The name is normalised, but may be relative to the zone.
    pub name: String,
    pub intent: Intent,
    /// The id of the zone in which the record was last seen.
    pub last_zone: Option<String>,
}

impl Want {
    /// Tells a person to make the record, if one is wanted.
    pub fn by_hand(&self) -> Option<Fault> {
        let Intent::Present(desired) = &self.intent else {
            return None;
        };
        let value = &desired.value;
        let proxied = if value.proxied { ", proxied" } else { "" };
        let record = format!("{} {} {}{proxied}", self.name, value.r#type, value.content);
        Some(TokenFault::RecordByHand { record }.into())
    }
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub enum Intent {
    Present(Box<Desired>),
    /// The object cannot say what it wants yet, so what exists stays as it is.
    Hold(Fault),
    /// The object goes, and its record with it.
    Absent,
    /// The object goes and its record stays.
    Abandon,
}

/// The record that an object asks for, and what it may replace.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Desired {
    pub value: RecordValue,
    pub comment: String,
    pub takeover: Option<Takeover>,
    /// The account of the tunnel that the record points at.
    pub account: Option<String>,
    /// The record that the operator before edgepod made for this very object.
    pub inherited_id: Option<String>,
}

/// Whose record may be replaced.
#[derive(Clone, Debug, PartialEq, Hash)]
pub enum Takeover {
    /// A record of a person or of another operator.
    Unmarked,
    /// A record of ours that a person has pointed elsewhere.
    Repointed,
    /// A record of the edgepod install with this owner id.
    Install(String),
}

impl Takeover {
    /// Reads the annotation's value.
    pub fn parse(text: &str) -> Option<Self> {
        match text {
            "true" => Some(Self::Unmarked),
            "repointed" => Some(Self::Repointed),
            _ => match text.strip_prefix("edgepod:")? {
                "" => None,
                owner => Some(Self::Install(owner.into())),
            },
        }
    }

    /// The annotation's value.
    pub fn spelling(&self) -> String {
        match self {
            Self::Unmarked => "true".into(),
            Self::Repointed => "repointed".into(),
            Self::Install(owner) => format!("edgepod:{owner}"),
        }
    }
}

/// The text of a TXT record given as one or more quoted strings. Other content is its own text.
pub fn unquote(content: &str) -> String {
    let mut text = String::new();
    let mut in_quotes = false;
    let mut characters = content.chars();
    while let Some(character) = characters.next() {
        match character {
            '"' => in_quotes = !in_quotes,
            '\\' if in_quotes => text.extend(characters.next()),
            _ if in_quotes => text.push(character),
            ' ' => {}
            _ => return content.into(),
        }
    }
    if in_quotes { content.into() } else { text }
}

/// `text` as the quoted strings that make up a TXT record.
pub fn quote(mut text: &str) -> String {
    let mut strings = Vec::new();
    while !text.is_empty() {
        let (head, rest) = text.split_at(text.floor_char_boundary(MAX_TXT_STRING));
        let escaped = head.replace('\\', "\\\\").replace('"', "\\\"");
        strings.push(format!("\"{escaped}\""));
        text = rest;
    }
    strings.join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_zone_on_a_label_boundary_wins() {
        let zones = ["example.com", "lab.example.com", "notexample.com"].map(|name| Zone {
            id: name.into(),
            name: name.into(),
            account: String::new(),
            active: true,
        });
        let found = |name| zone_of(&zones, name).map(|zone| zone.name.as_str());
        assert_eq!(found("a.lab.example.com"), Some("lab.example.com"));
        assert_eq!(found("a.notexample.com"), Some("notexample.com"));
        assert_eq!(found("example.com"), Some("example.com"));
        assert_eq!(found("myexample.com"), None);
    }

    #[test]
    fn a_takeover_reads_as_it_is_spelt() {
        for text in ["true", "repointed", "edgepod:home"] {
            assert_eq!(Takeover::parse(text).unwrap().spelling(), text);
        }
        for text in ["", "false", "edgepod:"] {
            assert_eq!(Takeover::parse(text), None);
        }
    }

    #[test]
    fn quoting_any_text_can_be_undone() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..500 {
            let text: String = (0..random.usize(1..600))
                .map(|_| random.choice(['a', ' ', '"', '\\', 'é']).unwrap())
                .collect();
            assert_eq!(unquote(&quote(&text)), text);
        }
        assert_eq!(unquote("v=spf1 -all"), "v=spf1 -all");
        assert_eq!(unquote("\"a\" \"b\""), "ab");
    }
}
