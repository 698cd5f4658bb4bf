//! Finds the mistakes in a manifest for which the API server would refuse it.

use crate::api::collection::{Collection, group_of};
use crate::api::{gateway, names};
use crate::model::fault::ClusterFault;
use crate::model::{Key, Kind};
use crate::translate::Snapshot;
use serde_json::{Value, json};

/// The groups in which a kind that edgepod does not know is likely to be a slip.
const ROUTING_GROUPS: [&str; 3] = ["networking.k8s.io", gateway::GROUP, names::GROUP];

/// Fields of the Gateway API that edgepod has no need to read.
const UNREAD: [&str; 6] = [
    "name",
    "description",
    "options",
    "defaultScope",
    "useDefaultGateways",
    "extensionRef",
];

/// Puts an object into the snapshot, and says what is wrong with it. One whose only fault is an
/// unknown field stays in, so that the rest of it is checked too.
pub fn insert(
    snapshot: &mut Snapshot,
    collection: &Collection,
    key: &Key,
    object: &Value,
) -> Result<(), ClusterFault> {
    if let Err(error) = snapshot.insert_manifest(collection, object) {
        return Err(match collection.kind {
            Some(Kind::Secret) => ClusterFault::MalformedSecret { path: error.path },
            _ => ClusterFault::Malformed {
                why: error.to_string(),
            },
        });
    }
    if let Err(fault) = check_name(object) {
        snapshot.remove(collection, key);
        return Err(fault);
    }
    if knows_every_field(collection)
        && let Some(read) = snapshot.manifest(collection, key)
    {
        return check_fields(object, &read);
    }
    Ok(())
}

/// Looks for a known kind that differs from the object's only in its case or by a letter.
pub fn misspelt_kind(object: &Value) -> Option<ClusterFault> {
    if !ROUTING_GROUPS.contains(&group_of(object)?) {
        return None;
    }
    let written = object["kind"].as_str()?;
    for collection in Snapshot::collections() {
        let known = collection.resource.kind.as_str();
        let is_written_by_users = ROUTING_GROUPS.contains(&collection.resource.group.as_str())
            && collection.kind != Some(Kind::EdgePod);
        if is_written_by_users && is_slip(written, known) {
            return Some(ClusterFault::MisspeltKind { meant: known });
        }
    }
    None
}

fn is_slip(written: &str, known: &str) -> bool {
    let distance = strsim::osa_distance(&known.to_lowercase(), &written.trim().to_lowercase());
    written != known && distance <= 1
}

fn check_name(object: &Value) -> Result<(), ClusterFault> {
    let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.');
    match object["metadata"]["name"].as_str() {
        None | Some("") => Err(ClusterFault::NoName),
        Some(name) if name.bytes().all(is_allowed) => Ok(()),
        Some(_) => Err(ClusterFault::InvalidName),
    }
}

/// Kubernetes' other kinds grow faster than edgepod follows them.
fn knows_every_field(collection: &Collection) -> bool {
    let group = collection.resource.group.as_str();
    group == gateway::GROUP || group == names::GROUP || collection.kind == Some(Kind::Ingress)
}

fn check_fields(object: &Value, read: &Value) -> Result<(), ClusterFault> {
    // A TunnelBinding has the last two in place of a spec.
    let written = json!({
        "spec": object["spec"],
        "subjects": object["subjects"],
        "tunnelRef": object["tunnelRef"],
    });
    match lost_field(&written, read) {
        Some(path) => Err(ClusterFault::UnknownField {
            path: path.trim_start_matches('.').to_owned(),
        }),
        None => Ok(()),
    }
}

/// The path of the first field that was written and not read, such as `.rules[0].backendRef`.
fn lost_field(written: &Value, read: &Value) -> Option<String> {
    match written {
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                if let Some(rest) = lost_field(item, &read[index]) {
                    return Some(format!("[{index}]{rest}"));
                }
            }
        }
        Value::Object(fields) => {
            for (name, value) in fields {
                let rest = match read.get(name) {
                    Some(read) => lost_field(value, read),
                    None if is_blank(value) || UNREAD.contains(&name.as_str()) => None,
                    None => Some(String::new()),
                };
                if let Some(rest) = rest {
                    return Some(format!(".{name}{rest}"));
                }
            }
        }
        _ => {}
    }
    None
}

fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kind_is_misspelt_only_in_a_group_that_is_read() {
        let cases = [
            ("networking.k8s.io/v1", "ingress", Some("Ingress")),
            ("gateway.networking.k8s.io/v1", "Gatewya", Some("Gateway")),
            ("networking.k8s.io/v1", "NetworkPolicy", None),
            ("networking.k8s.io/v1", "Gateway", None),
            ("networking.istio.io/v1", "gateway", None),
            ("v1", "service", None),
        ];
        for (api_version, kind, expected) in cases {
            let fault = misspelt_kind(&json!({"apiVersion": api_version, "kind": kind}));
            let expected = expected.map(|kind| format!("its kind is not known; write {kind}"));
            assert_eq!(fault.map(|fault| fault.to_string()), expected, "{kind}");
        }
    }

    #[test]
    fn a_field_is_lost_if_it_says_something_that_was_not_read() {
        let read = json!({"rules": [{"port": 80}]});
        let cases = [
            (json!({"rules": [{"port": 80}]}), None),
            (json!({"rules": [{"prot": 80}]}), Some(".rules[0].prot")),
            (json!({"rule": [1]}), Some(".rule")),
            (json!({"list": [], "map": {}, "nothing": null}), None),
            (json!({"rules": [{"name": "first"}]}), None),
        ];
        for (written, expected) in cases {
            let lost = lost_field(&written, &read);
            assert_eq!(lost.as_deref(), expected, "{written}");
        }
    }
}
