//! A DNS record as the API has it, and whose it is.

use crate::cloudflare::compare::text;
use crate::cloudflare::mark::{Owner, RecordMark};
use crate::model::dns::{RecordValue, Takeover, quote, unquote};
use crate::model::hostname::normalise;
use crate::model::record_data::Layout;
use itertools::Itertools;
use serde::Deserialize;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::net::Ipv6Addr;

/// The TTL by which the API means "automatic".
const AUTOMATIC_TTL: i32 = 1;

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Record {
    pub id: String,
    pub name: String,
    pub value: RecordValue,
    pub comment: String,
    pub ownership: Ownership,
}

/// Whose a record is, by the mark in its comment.
#[derive(Clone, Debug, PartialEq, Hash)]
pub enum Ownership {
    Ours {
        /// The digest of the DnsRecord that the record was written for.
        object: String,
        /// The name as edgepod wrote it, which may be relative to the zone.
        written_name: String,
    },
    /// The record has our mark, but a person has changed where it leads. That makes it theirs.
    Repointed {
        object: String,
    },
    /// The record is that of the edgepod install with this owner id.
    OtherInstall(String),
    Unmarked,
}

/// A record in the API's spelling.
#[derive(Deserialize)]
pub struct Listed {
    id: String,
    name: String,
    r#type: String,
    content: Option<String>,
    data: Option<Value>,
    priority: Option<u16>,
    proxied: Option<bool>,
    ttl: Option<i32>,
    comment: Option<String>,
    tags: Option<Vec<String>>,
    settings: Option<BTreeMap<String, Value>>,
}

/// A record to be written.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Draft {
    pub name: String,
    pub value: RecordValue,
    pub comment: String,
}

impl Listed {
    pub fn read(self, owner: &Owner) -> Record {
        let data = match self.r#type.as_str() {
            "MX" => Some(json!({"priority": self.priority, "content": self.content})),
            _ => self.data,
        };
        let content = spell_content(&self.r#type, self.content.unwrap_or_default(), data);
        let mut settings = self.settings.unwrap_or_default();
        settings.retain(|_, setting| *setting == true);
        let value = RecordValue {
            r#type: self.r#type,
            content,
            proxied: self.proxied.unwrap_or(false),
            ttl: self.ttl.unwrap_or(AUTOMATIC_TTL),
            tags: self.tags.into_iter().flatten().collect(),
            settings: settings.into_keys().collect(),
        };
        let name = spell_name(&self.name);
        let comment = self.comment.unwrap_or_default();
        Record {
            id: self.id,
            ownership: ownership(owner, &name, &value, &comment),
            name,
            value,
            comment,
        }
    }
}

fn spell_name(name: &str) -> String {
    normalise(name).unwrap_or_else(|_| name.to_lowercase())
}

/// Spells a record's content as [`RecordValue`] has it, so that equal values compare equal.
fn spell_content(r#type: &str, content: String, data: Option<Value>) -> String {
    if let (Some(layout), Some(data)) = (Layout::of(r#type), &data) {
        let row = layout.row(|name| &data[name]);
        return layout.spell(&row).unwrap_or(row);
    }
    match (r#type, data) {
        ("AAAA", _) => match content.parse::<Ipv6Addr>() {
            Ok(address) => address.to_string(),
            Err(_) => content,
        },
        ("CNAME" | "NS" | "PTR", _) => spell_name(&content),
        ("TXT", _) => unquote(&content),
        ("CAA", Some(data)) => {
            let tag = text(&data["tag"]);
            let value = text(&data["value"]);
            format!("{} {tag} {value}", data["flags"])
        }
        _ => content,
    }
}

fn ownership(owner: &Owner, name: &str, value: &RecordValue, comment: &str) -> Ownership {
    let Some(mark) = RecordMark::parse(comment) else {
        return Ownership::Unmarked;
    };
    if !owner.is(&mark.owner) {
        return Ownership::OtherInstall(mark.owner);
    }
    match mark.written_name(name, value) {
        Some(written_name) => Ownership::Ours {
            object: mark.object,
            written_name: written_name.into(),
        },
        None => Ownership::Repointed {
            object: mark.object,
        },
    }
}

impl Record {
    /// The digest of the DnsRecord that the record was written for, if it is ours.
    pub fn object(&self) -> Option<&str> {
        match &self.ownership {
            Ownership::Ours { object, .. } => Some(object),
            _ => None,
        }
    }

    /// What must be asked for to replace the record, if it is not ours.
    pub fn takeover(&self) -> Option<Takeover> {
        match &self.ownership {
            Ownership::Ours { .. } => None,
            Ownership::Repointed { .. } => Some(Takeover::Repointed),
            Ownership::OtherInstall(owner) => Some(Takeover::Install(owner.clone())),
            Ownership::Unmarked => Some(Takeover::Unmarked),
        }
    }
}

impl Draft {
    /// The record in the API's spelling.
    pub fn body(&self) -> Value {
        let value = &self.value;
        let mut body = json!({
            "name": self.name,
            "type": value.r#type,
            "proxied": value.proxied,
            "ttl": value.ttl,
            "comment": self.comment,
            "tags": value.tags,
        });
        for setting in &value.settings {
            body["settings"][setting] = true.into();
        }
        let layout = Layout::of(&value.r#type);
        let fields = layout.and_then(|layout| layout.parse(&value.content));
        match (value.r#type.as_str(), fields) {
            ("MX", Some(fields)) => {
                body["priority"] = fields["priority"].clone();
                body["content"] = fields["content"].clone();
            }
            (_, Some(fields)) => body["data"] = fields.into(),
            ("CAA", _) => body["data"] = json!(caa_data(&value.content)),
            ("TXT", _) => body["content"] = json!(quote(&value.content)),
            _ => body["content"] = json!(value.content),
        }
        body
    }
}

/// The API takes a CAA record's `flags tag value` as three fields.
fn caa_data(content: &str) -> Option<Value> {
    let (flags, tag, value) = content.splitn(3, ' ').collect_tuple()?;
    let flags: u8 = flags.parse().unwrap_or_default();
    Some(json!({"flags": flags, "tag": tag, "value": value}))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn content_has_one_spelling() {
        let cases = [
            ("AAAA", "2001:DB8:0:0::1", "2001:db8::1"),
            ("CNAME", "App.Example.com.", "app.example.com"),
            ("TXT", r#""a" "b""#, "ab"),
            ("A", "192.0.2.1", "192.0.2.1"),
        ];
        for (r#type, listed, spelt) in cases {
            assert_eq!(spell_content(r#type, listed.into(), None), spelt);
        }
        let caa = "0 issue ca.example; policy=ev";
        assert_eq!(spell_content("CAA", String::new(), caa_data(caa)), caa);
    }
}
