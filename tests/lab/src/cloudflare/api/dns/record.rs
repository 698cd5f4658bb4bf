//! One DNS record, normalised and refused as Cloudflare does it.

use super::data;
use crate::cloudflare::api::{Refusal, refuse};
use crate::cloudflare::state::{Zone, now};
use crate::{items, text};
use serde_json::{Value, json};
use std::net::{Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

const MAX_COMMENT: usize = 100;
const MAX_TXT_BYTES: usize = 4096;
/// The TTL that stands for "automatic".
const AUTOMATIC: u64 = 1;

pub fn is_address(record_type: &str) -> bool {
    matches!(record_type, "A" | "AAAA" | "CNAME")
}

/// The record as it is stored, but for its id and the time of its creation.
pub fn normalise(zone: &Zone, written: &Value) -> Result<Value, Refusal> {
    let record_type = text(&written["type"]);
    let name = full_name(zone, text(&written["name"]))?;
    let data = data::read(record_type, &written["data"])?;
    let content = match &data {
        Some(data) => data.content.clone(),
        None => content(record_type, &name, written)?,
    };
    let proxied = written["proxied"] == true;
    if proxied && !is_address(record_type) {
        return refuse(400, 9004, "This record type cannot be proxied.");
    }
    let is_private = |address: Ipv4Addr| address.is_loopback() || address.is_private();
    let is_proxiable = is_address(record_type) && !content.parse().is_ok_and(is_private);
    if proxied && !is_proxiable {
        return refuse(400, 9003, "Target is not allowed for a proxied record.");
    }
    let ttl = if proxied {
        AUTOMATIC
    } else {
        ttl(&written["ttl"])?
    };
    let comment = comment(text(&written["comment"]))?;

    let mut record = json!({
        "name": name,
        "type": record_type,
        "content": content,
        "proxiable": is_proxiable,
        "proxied": proxied,
        "ttl": ttl,
        "comment": comment,
        "tags": items(&written["tags"]),
        "settings": written["settings"].as_object().cloned().unwrap_or_default(),
        "meta": {},
        "modified_on": now(),
    });
    match record_type {
        "CNAME" => {
            let is_flattened = written["settings"]["flatten_cname"] == true && !proxied;
            record["settings"]["flatten_cname"] = json!(is_flattened);
        }
        "CAA" => record["data"] = written["data"].clone(),
        "MX" if !written["priority"].is_u64() => {
            return refuse(400, 9100, "priority is a required field.");
        }
        "MX" => record["priority"] = written["priority"].clone(),
        "SRV" => record["priority"] = written["data"]["priority"].clone(),
        _ => {}
    }
    if let Some(data) = data {
        record["data"] = data.fields;
    }
    Ok(record)
}

/// A name that does not end in the zone's is relative to it.
fn full_name(zone: &Zone, written: &str) -> Result<String, Refusal> {
    if written == "@" {
        return Ok(zone.name.clone());
    }
    match dns_name(written) {
        Some(name) if zone.covers(&name) => Ok(name),
        Some(name) => Ok(format!("{name}.{}", zone.name)),
        None => refuse(400, 9000, "DNS name is invalid."),
    }
}

/// The name in lower case and Punycode, with no final dot.
fn dns_name(written: &str) -> Option<String> {
    let name = url::Host::parse(written.trim_end_matches('.'))
        .ok()?
        .to_string();
    let labels_fit = name.split('.').all(|label| (1..=63).contains(&label.len()));
    labels_fit.then_some(name)
}

fn content(record_type: &str, name: &str, written: &Value) -> Result<String, Refusal> {
    let given = text(&written["content"]);
    let content = match record_type {
        "A" => canonical::<Ipv4Addr>(given),
        "AAAA" => canonical::<Ipv6Addr>(given),
        "CNAME" => dns_name(given).filter(|target| target != name),
        "MX" if given == "." => Some(given.into()),
        "MX" | "NS" | "PTR" => dns_name(given),
        "TXT" => txt_content(given),
        "CAA" => caa_content(&written["data"]),
        _ => return refuse(400, 9004, "DNS record type is invalid."),
    };
    match content {
        Some(content) => Ok(content),
        None => refuse(
            400,
            9005,
            format!("Content for {record_type} record is invalid."),
        ),
    }
}

fn canonical<Address: FromStr + ToString>(given: &str) -> Option<String> {
    let address: Address = given.parse().ok()?;
    Some(address.to_string())
}

/// It is kept as it was written, with its quotes or without.
fn txt_content(given: &str) -> Option<String> {
    (1..=MAX_TXT_BYTES)
        .contains(&given.len())
        .then(|| given.into())
}

fn caa_content(data: &Value) -> Option<String> {
    let flags = data["flags"].as_u64()?;
    match text(&data["tag"]) {
        tag @ ("issue" | "issuewild" | "iodef") => Some(format!("{flags} {tag} {}", data["value"])),
        _ => None,
    }
}

fn ttl(written: &Value) -> Result<u64, Refusal> {
    let ttl = written.as_u64().unwrap_or(AUTOMATIC);
    if ttl != AUTOMATIC && !(60..=86_400).contains(&ttl) {
        let message = "TTL must be between 60 and 86400 seconds, or 1 for Automatic.";
        return refuse(400, 9021, message);
    }
    Ok(ttl)
}

/// An empty comment is stored as none.
fn comment(written: &str) -> Result<Option<&str>, Refusal> {
    if written.is_empty() {
        return Ok(None);
    }
    if written.chars().count() > MAX_COMMENT || written.contains('\n') {
        let message =
            format!("DNS record comment exceeds the maximum length of {MAX_COMMENT} characters.");
        return refuse(400, 9313, message);
    }
    Ok(Some(written))
}
