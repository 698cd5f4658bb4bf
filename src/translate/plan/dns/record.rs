//! Reads one DnsRecord into the value that Cloudflare should hold.
//!
//! The value is spelled as Cloudflare will spell it, so that a record which is already right
//! compares equal and is not written again.

use crate::api::dns_record::{CaaData, DnsRecord, Record, RecordChoice};
use crate::api::names::DNS_RECORD_FINALIZER;
use crate::model::dns::{
    Desired, Intent, RecordValue, Takeover, Want, is_address, tunnel_target, unquote,
};
use crate::model::fault::DnsFault;
use crate::model::record_data::Layout;
use crate::model::{Fault, Key, hostname};
use crate::translate::snapshot::{Metadata, Snapshot};
use std::collections::BTreeSet;
use std::net::{Ipv4Addr, Ipv6Addr};

/// The TTL by which Cloudflare means "automatic".
const AUTOMATIC_TTL: i32 = 1;

/// What a record points at.
struct Target {
    content: String,
    /// The account of the tunnel, if the record points at one.
    account: Option<String>,
}

/// Normalises a record's name. `@` stands for the zone itself.
pub fn name(written: &str) -> Result<String, Fault> {
    if written.trim() == "@" {
        return Ok("@".into());
    }
    Ok(hostname::normalise(written)?)
}

pub fn want(
    snapshot: &Snapshot,
    key: &Key,
    record: &DnsRecord,
    takeover: Option<Takeover>,
) -> Want {
    let choice = &record.spec.record;
    let (name, desired) = match chosen_name(choice) {
        Ok(name) => (name, desired(snapshot, &key.namespace, choice)),
        Err(fault) => (String::new(), Err(fault)),
    };
    let intent = match desired {
        Err(fault) => Intent::Hold(fault),
        Ok(_) if awaits_finalizer(record) => Intent::Hold(DnsFault::AwaitingFinalizer.into()),
        Ok(desired) => Intent::Present(Box::new(Desired {
            takeover,
            inherited_id: inherited_id(record),
            ..desired
        })),
    };
    let status = record.status.as_ref();
    Want {
        key: key.clone(),
        created: record.metadata.created(),
        zone_id: record.spec.zone_id.clone().filter(|id| !id.is_empty()),
        name,
        intent,
        last_zone: status.and_then(|status| status.zone_id.clone()),
    }
}

fn chosen_name(choice: &RecordChoice) -> Result<String, Fault> {
    let (_, written) = choice.chosen().ok_or(DnsFault::NoRecordChosen)?;
    name(&written.name)
}

/// Nothing is written for an object in the cluster until it has the finalizer. Without it, a
/// deletion could leave the record behind.
fn awaits_finalizer(record: &DnsRecord) -> bool {
    let is_in_cluster = record.metadata.uid.is_some();
    is_in_cluster && !record.metadata.has_finalizer(DNS_RECORD_FINALIZER)
}

/// The id that an earlier operator left in the status. edgepod always writes the zone beside the id,
/// so an id alone is not its own.
fn inherited_id(record: &DnsRecord) -> Option<String> {
    let status = record.status.as_ref()?;
    match status.zone_id {
        Some(_) => None,
        None => status.id.clone(),
    }
}

fn desired(snapshot: &Snapshot, namespace: &str, choice: &RecordChoice) -> Result<Desired, Fault> {
    let (record_type, written) = choice.chosen().ok_or(DnsFault::NoRecordChosen)?;
    check_type(written, record_type)?;

    let text = written.content.as_deref().unwrap_or_default();
    let cname = choice.cname_record.as_ref();
    let tunnel_ref = cname.and_then(|cname| cname.tunnel_ref.as_ref());
    let target = match tunnel_ref {
        Some(_) if !text.is_empty() => return Err(DnsFault::ContentBesideTunnelRef.into()),
        Some(tunnel) => target_of_tunnel(snapshot, Key::new(namespace, &tunnel.name))?,
        None => Target {
            content: content(choice, record_type, text)?,
            account: None,
        },
    };

    let proxied = written.proxied.unwrap_or(tunnel_ref.is_some());
    if proxied && !is_address(record_type) {
        return Err(DnsFault::CannotBeProxied { record_type }.into());
    }
    let value = RecordValue {
        r#type: record_type.into(),
        content: target.content,
        proxied,
        ttl: if proxied {
            AUTOMATIC_TTL
        } else {
            ttl(written)?
        },
        tags: written.tags.iter().cloned().collect(),
        settings: settings(written, record_type, proxied),
    };
    Ok(Desired {
        value,
        comment: written.comment.clone().unwrap_or_default(),
        account: target.account,
        ..Desired::default()
    })
}

/// The `type` field is optional, but must not contradict the kind of record that holds it.
fn check_type(written: &Record, chosen: &'static str) -> Result<(), DnsFault> {
    let stated = written.r#type.as_deref().unwrap_or_default();
    if stated.is_empty() || stated.eq_ignore_ascii_case(chosen) {
        return Ok(());
    }
    Err(DnsFault::TypeMismatch {
        written: stated.into(),
        chosen,
    })
}

fn target_of_tunnel(snapshot: &Snapshot, key: Key) -> Result<Target, DnsFault> {
    if let Some(tunnel) = snapshot.tunnels.get(&key)
        && let Some(status) = &tunnel.status
        && let Some(id) = &status.memory.id
    {
        return Ok(Target {
            content: tunnel_target(id),
            account: status.memory.account_tag.clone(),
        });
    }
    Err(DnsFault::AwaitingTunnel { tunnel: key })
}

fn content(choice: &RecordChoice, record_type: &'static str, text: &str) -> Result<String, Fault> {
    if let Some(layout) = Layout::of(record_type) {
        let invalid = || DnsFault::InvalidFields {
            content: text.into(),
            record_type,
            fields: layout.describe(),
            example: layout.example,
        };
        return Ok(layout.spell(text).ok_or_else(invalid)?);
    }
    let content = match record_type {
        "A" => ipv4_content(text)?,
        "AAAA" => ipv6_content(text)?,
        "CNAME" | "NS" | "PTR" => hostname::normalise(text)?,
        "CAA" => {
            let data = choice.caa_record.as_ref().and_then(|caa| caa.data.as_ref());
            caa_content(data, text)?
        }
        _ => txt_content(text)?,
    };
    Ok(content)
}

fn ipv4_content(text: &str) -> Result<String, DnsFault> {
    match text.trim().parse::<Ipv4Addr>() {
        Ok(address) => Ok(address.to_string()),
        Err(_) => Err(DnsFault::NotIpv4 {
            content: text.into(),
        }),
    }
}

fn ipv6_content(text: &str) -> Result<String, DnsFault> {
    match text.trim().parse::<Ipv6Addr>() {
        Ok(address) => Ok(address.to_string()),
        Err(_) => Err(DnsFault::NotIpv6 {
            content: text.into(),
        }),
    }
}

fn txt_content(text: &str) -> Result<String, DnsFault> {
    let content = unquote(text);
    if content.is_empty() {
        return Err(DnsFault::EmptyTxt);
    }
    Ok(content)
}

/// A CAA record is given as `data`, or else as text.
fn caa_content(data: Option<&CaaData>, text: &str) -> Result<String, DnsFault> {
    let CaaData { flags, tag, value } = match data {
        Some(data) if !data.tag.is_empty() => data.clone(),
        _ => parse_caa(text).ok_or(DnsFault::InvalidCaa)?,
    };
    if !tag.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return Err(DnsFault::InvalidCaa);
    }
    Ok(format!("{flags} {} {value}", tag.to_ascii_lowercase()))
}

/// Parses text such as `0 issue "letsencrypt.org"`.
fn parse_caa(text: &str) -> Option<CaaData> {
    let (flags, rest) = text.trim().split_once(' ')?;
    let (tag, value) = rest.trim().split_once(' ')?;
    Some(CaaData {
        flags: flags.parse::<u8>().ok()?.into(),
        tag: tag.into(),
        value: unquote(value.trim()),
    })
}

/// The TTL of a record that is not proxied.
fn ttl(written: &Record) -> Result<i32, DnsFault> {
    match written.ttl {
        None | Some(0 | AUTOMATIC_TTL) => Ok(AUTOMATIC_TTL),
        Some(ttl @ 30..=86_400) => Ok(ttl),
        Some(ttl) => Err(DnsFault::TtlOutOfRange { ttl }),
    }
}

/// The settings that are on, by Cloudflare's names.
fn settings(written: &Record, record_type: &str, proxied: bool) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    let Some(asked) = &written.settings else {
        return names;
    };
    if asked.ipv4_only {
        names.insert("ipv4_only".into());
    }
    if asked.ipv6_only {
        names.insert("ipv6_only".into());
    }
    if asked.flatten_cname && record_type == "CNAME" && !proxied {
        names.insert("flatten_cname".into());
    }
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads a record of one kind, such as `aRecord`, that has these fields beside its name.
    fn read(kind: &str, fields: &str) -> Result<RecordValue, Fault> {
        let yaml = format!("{kind}: {{name: a.test, {fields}}}");
        let choice = serde_saphyr::from_str(&yaml).unwrap();
        Ok(desired(&Snapshot::default(), "shop", &choice)?.value)
    }

    #[test]
    fn content_is_spelled_as_cloudflare_spells_it() {
        let content = |kind, fields| read(kind, fields).unwrap().content;
        assert_eq!(content("aRecord", "content: ' 192.0.2.1 '"), "192.0.2.1");
        assert_eq!(
            content("aaaaRecord", "content: '2001:DB8:0::1'"),
            "2001:db8::1"
        );
        assert_eq!(content("cnameRecord", "content: B.test."), "b.test");
        assert_eq!(content("txtRecord", r#"content: '"a" "b"'"#), "ab");
        assert_eq!(
            content("caaRecord", r#"content: '0 ISSUE "ca"'"#),
            "0 issue ca"
        );
        assert_eq!(
            content("caaRecord", "data: {flags: 0, tag: issue, value: ca}"),
            "0 issue ca"
        );
    }

    #[test]
    fn the_ttl_is_automatic_unless_an_unproxied_record_sets_one() {
        let cases = [
            ("proxied: false", 1),
            ("ttl: 0", 1),
            ("ttl: 300", 300),
            ("ttl: 300, proxied: true", 1),
            ("ttl: 5, proxied: true", 1),
        ];
        for (fields, expected) in cases {
            let value = read("aRecord", &format!("content: 192.0.2.1, {fields}")).unwrap();
            assert_eq!(value.ttl, expected, "{fields}");
        }
    }

    #[test]
    fn an_invalid_record_says_what_is_wrong() {
        let refuses = |kind, fields, expected: &str| {
            let fault = read(kind, fields).unwrap_err();
            assert_eq!(fault.reason(), "InvalidRecord", "{fields}");
            assert!(fault.message().contains(expected), "{fields}: {fault}");
        };
        refuses("aRecord", "content: '::1'", "not an IPv4 address");
        refuses("aRecord", "type: TXT", "type is TXT");
        refuses("aaaaRecord", "content: 192.0.2.1", "not an IPv6 address");
        refuses(
            "cnameRecord",
            "content: a, tunnelRef: {name: b}",
            "not both",
        );
        refuses("txtRecord", "content: ''", "needs content");
        refuses(
            "txtRecord",
            "content: a, proxied: true",
            "cannot be proxied",
        );
        refuses("txtRecord", "content: a, ttl: 5", "ttl is 5");
        refuses("mxRecord", "content: a.test", "priority, target, as in");
        refuses("caaRecord", "content: 256 issue ca", "needs data");
    }

    #[test]
    fn a_record_waits_for_its_tunnel() {
        let fault = read("cnameRecord", "tunnelRef: {name: main}").unwrap_err();
        assert_eq!(fault.reason(), crate::api::condition::PENDING);
        assert!(fault.message().contains("shop/main"), "{fault}");
    }
}
