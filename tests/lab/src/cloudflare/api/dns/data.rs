//! The types of record that are written as fields of `data`. Their `content` is only ever shown.

use crate::cloudflare::api::{Refusal, refuse};
use crate::text;
use serde_json::{Value, json};

pub struct Data {
    pub fields: Value,
    pub content: String,
}

/// Returns `None` for a type that is written as `content`.
pub fn read(record_type: &str, written: &Value) -> Result<Option<Data>, Refusal> {
    let (numbers, texts): (&[&str], &[&str]) = match record_type {
        "SRV" => (&["priority", "weight", "port"], &["target"]),
        "HTTPS" | "SVCB" => (&["priority"], &["target", "value"]),
        "TLSA" => (&["usage", "selector", "matching_type"], &["certificate"]),
        "SSHFP" => (&["algorithm", "type"], &["fingerprint"]),
        "DS" => (&["key_tag", "algorithm", "digest_type"], &["digest"]),
        _ => return Ok(None),
    };
    let missing = |name| refuse(400, 9101, format!("{name} is a required data field."));
    let mut fields = json!({});
    let mut words = Vec::new();
    for &name in numbers {
        let Some(number) = written[name].as_u64() else {
            return missing(name);
        };
        fields[name] = json!(number);
        // An SRV record shows its priority in a field of its own.
        if (record_type, name) != ("SRV", "priority") {
            words.push(number.to_string());
        }
    }
    for &name in texts {
        if !written[name].is_string() {
            return missing(name);
        }
        let stored = match name {
            "certificate" | "fingerprint" | "digest" => text(&written[name]).to_uppercase(),
            _ => text(&written[name]).to_owned(),
        };
        fields[name] = json!(stored);
        words.push(stored);
    }
    let content = words.join(" ").trim_end().into();
    Ok(Some(Data { fields, content }))
}
