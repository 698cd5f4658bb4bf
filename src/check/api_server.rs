//! A stand-in for the API server: it keeps objects in memory, and a snapshot of them.

use super::read::Manifest;
use super::validate;
use crate::api::collection::{Collection, group_of};
use crate::model::{Fault, Key, Kind, Source, digest};
use crate::translate::Snapshot;
use crate::translate::certificates::{Readings, Reference};
use crate::translate::write::{Verb, Write};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

#[derive(Default)]
pub struct ApiServer {
    pub objects: BTreeMap<Id, Stored>,
    /// The objects from files that a real API server would refuse.
    pub invalid: Vec<(Id, Fault)>,
    pub snapshot: Snapshot,
    /// Grows with each change, so that a round in which nothing changed can be told.
    pub revision: u64,
}

/// Names an object of any kind, even one that is misspelt.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id {
    pub kind: String,
    pub key: Key,
}

pub struct Stored {
    /// `None` for an object that is generated or supposed.
    pub file: Option<String>,
    pub object: Value,
}

impl Id {
    pub fn new(kind: &str, key: &Key) -> Self {
        Self {
            kind: kind.to_owned(),
            key: key.clone(),
        }
    }

    /// As with kubectl, an object that needs a namespace and names none is in `default`.
    pub fn of_object(object: &Value) -> Self {
        let kind = object["kind"].as_str().unwrap_or_default();
        let name = object["metadata"]["name"].as_str().unwrap_or_default();
        let namespace = match (kind, object["metadata"]["namespace"].as_str()) {
            ("Namespace" | "IngressClass" | "GatewayClass" | "ClusterTrustBundle", _) => "",
            (_, None | Some("")) => "default",
            (_, Some(namespace)) => namespace,
        };
        Self::new(kind, &Key::new(namespace, name))
    }
}

impl From<&Source> for Id {
    fn from(source: &Source) -> Self {
        Self::new(source.kind.name(), &source.key)
    }
}

impl ApiServer {
    pub fn get(&self, id: &Id) -> Option<&Value> {
        Some(&self.objects.get(id)?.object)
    }

    /// Takes an object from a file, without its status. One that edgepod would not read is skipped.
    pub fn apply(&mut self, Manifest { file, mut object }: Manifest) {
        if let Some(fields) = object.as_object_mut() {
            fields.remove("status");
        }
        let id = Id::of_object(&object);
        set_defaults(&id, &mut object);

        let verdict = if let Some(collection) = collection_of(&object) {
            validate::insert(&mut self.snapshot, collection, &id.key, &object)
        } else if let Some(fault) = validate::misspelt_kind(&object) {
            Err(fault)
        } else if can_hold_roots(&id, &object) {
            Ok(())
        } else {
            return;
        };
        if let Err(fault) = verdict {
            self.invalid.push((id.clone(), fault.into()));
        }
        let file = Some(file);
        self.objects.insert(id, Stored { file, object });
    }

    /// Makes the namespaces that objects are in, and gives each the label that Kubernetes does.
    pub fn complete_namespaces(&mut self) {
        let mut names = BTreeSet::new();
        for id in self.objects.keys() {
            names.insert(id.key.namespace.clone());
        }
        for key in self.snapshot.namespaces.keys() {
            names.insert(key.name.clone());
        }
        names.remove("");
        for name in names {
            self.merge(&json!({
                "kind": "Namespace",
                "metadata": {"name": name, "labels": {"kubernetes.io/metadata.name": name}},
            }));
        }
    }

    /// Carries out one of the translation's writes.
    pub fn perform(&mut self, write: &Write) {
        let id = Id::from(&write.target);
        match (&write.verb, write.target.kind) {
            (Verb::Create(fields) | Verb::Patch(fields), Kind::Secret) => {
                self.patch(&id, &with_encoded_data(fields.clone()));
            }
            (Verb::Create(fields) | Verb::Patch(fields) | Verb::PatchStatus(fields), _) => {
                self.patch(&id, fields);
            }
            (Verb::Delete { .. }, Kind::Secret) => self.delete(&id),
            // The other kinds that edgepod deletes have finalizers, and nothing here removes those.
            (Verb::Delete { .. }, _) => {}
        }
    }

    /// Makes the object, or lays it over the one of the same name.
    pub fn merge(&mut self, object: &Value) {
        self.patch(&Id::of_object(object), object);
    }

    /// Applies a JSON merge patch, and makes the object if need be.
    pub fn patch(&mut self, id: &Id, patch: &Value) {
        let mut object = match self.get(id) {
            Some(object) => object.clone(),
            None => json!({"kind": id.kind, "metadata": {"name": id.key.name}}),
        };
        json_patch::merge(&mut object, patch);
        set_defaults(id, &mut object);
        if self.get(id) == Some(&object) {
            return;
        }
        if let Some(collection) = Snapshot::collection_of(&object) {
            // What is wrong with an object from a file was noted when it was applied.
            validate::insert(&mut self.snapshot, collection, &id.key, &object).ok();
        }
        let file = self.objects.remove(id).and_then(|stored| stored.file);
        self.objects.insert(id.clone(), Stored { file, object });
        self.revision += 1;
    }

    pub fn set_status(&mut self, kind: &str, key: &Key, status: Value) {
        self.patch(&Id::new(kind, key), &json!({"status": status}));
    }

    /// Reads the objects that a translation has asked for, for the next one.
    pub fn read_certificates(&mut self, references: &BTreeSet<Reference>) {
        let mut readings = Readings::new();
        for reference in references {
            let object = self.get(&Id::new(reference.kind(), reference.key()));
            readings.insert(reference.clone(), reference.read(object, None));
        }
        if readings != *self.snapshot.readings {
            self.snapshot.readings = Arc::new(readings);
            self.revision += 1;
        }
    }

    fn delete(&mut self, id: &Id) {
        let Some(stored) = self.objects.remove(id) else {
            return;
        };
        if let Some(collection) = Snapshot::collection_of(&stored.object) {
            self.snapshot.remove(collection, &id.key);
        }
        self.revision += 1;
    }
}

/// Where a user's object belongs. Workloads are skipped, since nothing runs here.
fn collection_of(object: &Value) -> Option<&'static Collection> {
    Snapshot::collection_of(object).filter(|collection| !collection.describes_workloads())
}

/// Whether the object is in no snapshot, but can be referred to for its CA certificates.
fn can_hold_roots(id: &Id, object: &Value) -> bool {
    let group = group_of(object).unwrap_or_default();
    matches!(
        (group, id.kind.as_str()),
        ("", "ConfigMap") | (_, "ClusterTrustBundle")
    )
}

/// Fills in what the API server would: the namespace, a UID and an empty spec.
fn set_defaults(id: &Id, object: &mut Value) {
    let namespace = match &*id.key.namespace {
        "" => None,
        namespace => Some(namespace),
    };
    let uid = digest(&[&id.kind, &id.key.to_string()], 16);
    let defaults = json!({"metadata": {"namespace": namespace, "uid": uid}});
    json_patch::merge(object, &defaults);
    if object["spec"].is_null() {
        object["spec"] = json!({});
    }
}

/// Moves a Secret's `stringData` into its `data`, as the API server does.
fn with_encoded_data(mut secret: Value) -> Value {
    let Some(Value::Object(entries)) = secret.get_mut("stringData").map(Value::take) else {
        return secret;
    };
    for (key, text) in entries {
        secret["data"][key] = json!(text.as_str().map(|text| BASE64_STANDARD.encode(text)));
    }
    secret
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check::Outcome;
    use crate::translate::Translation;

    fn ledger() -> Source {
        Key::new("edgepod-system", "edgepod-ledger-0").of(Kind::Secret)
    }

    fn write(verb: Verb) -> Write {
        Write {
            target: ledger(),
            verb,
            cause: ledger(),
        }
    }

    #[test]
    fn a_written_secret_is_read_back_and_settles() {
        let steps = [
            (Verb::Create(json!({"data": {"key": "b25l"}})), Some("one")),
            (
                Verb::Patch(json!({"stringData": {"key": "two"}})),
                Some("two"),
            ),
            (Verb::Delete { uid: None }, None),
        ];
        let mut server = ApiServer::default();
        for (verb, expected) in steps {
            let write = write(verb);
            let before = server.revision;
            server.perform(&write);
            server.perform(&write);
            assert_eq!(server.revision, before + 1, "{write:?}");

            let secret = server.snapshot.secrets.get(&ledger().key);
            let data = secret.map(|secret| secret.data.as_ref().unwrap()["key"].0.as_slice());
            assert_eq!(data, expected.map(str::as_bytes));
        }
    }

    #[test]
    fn no_valid_secret_is_reported() {
        let mut server = ApiServer::default();
        server.perform(&write(Verb::Create(json!({"data": {"key": "b25l"}}))));
        server.apply(Manifest {
            file: "tls.yaml".into(),
            object: json!({"kind": "Secret", "metadata": {"name": "tls"}}),
        });
        assert_eq!(server.snapshot.secrets.len(), 2);
        let outcome = Outcome {
            server,
            translation: Translation::default(),
        };
        assert_eq!(json!(outcome.report(false))["objects"], json!([]));
    }
}
