//! A cluster in memory. It plays the API server, which takes every write of a translation, and the reconcilers,
//! for which Cloudflare does all that it is asked.

use crate::objects::{Id, Object, STALLED};
use crate::snapshot::{self, LanPath, key_of};
use base64::{Engine, prelude::BASE64_STANDARD};
use edgepod::api::condition::{Condition, PENDING, READY};
use edgepod::model::{Key, dns::Zone};
use edgepod::translate::naming::{TOKEN_KEY, token_secret_name};
use edgepod::translate::write::{Verb, Write};
use edgepod::translate::{Settings, Snapshot, Translation, translate};
use edgepod_lab::cloudflare::access::TEAM_DOMAIN;
use edgepod_lab::{cluster::documents, items, pki::Authority, text};
use serde_json::{Map, Value, json};
use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

/// Far more than the longest chain of steps, from a Gateway to its hostname's login.
const MAX_ROUNDS: usize = 30;

/// The content of every Secret that an object names.
static SECRET: LazyLock<Value> = LazyLock::new(|| {
    let authority = Authority::new("properties");
    let mut secret = authority.issue(&["*.example.com"]).secret("any/secret");
    let entries = &mut secret["stringData"];
    entries["ca.crt"] = authority.pem().into();
    entries["auth"] = "ann:{SHA}W6ph5Mm5Pz8GgiULbPgzG37mj9g=".into();
    entries["client-secret"] = "a secret that is long enough to seal cookies".into();
    secret
});

/// The audience of a policy's application for a hostname. It says whose it is, so that a law can tell.
pub fn audience(policy: &impl ToString, host: &str) -> String {
    format!("{}@{host}", policy.to_string())
}

/// The id that Cloudflare gives a tunnel: `namespace.name`.
pub fn tunnel_id(tunnel: &impl ToString) -> String {
    tunnel.to_string().replace('/', ".")
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Address {
    kind: String,
    key: Key,
}

impl Address {
    fn new(kind: &str, key: &Key) -> Self {
        Self {
            kind: kind.into(),
            key: key.clone(),
        }
    }

    fn of_id(id: Id) -> Self {
        let key = Key::new(id.namespace, &id.name());
        Self::new(&format!("{:?}", id.kind), &key)
    }

    fn of_route_policy(target: Id) -> Self {
        Self::new("RoutePolicy", &Self::of_id(target).key)
    }

    fn of_object(object: &Value) -> Self {
        Self::new(text(&object["kind"]), &key_of(object))
    }
}

#[derive(Clone)]
pub struct Cluster {
    objects: BTreeMap<Address, Arc<Value>>,
    /// Kept up to date by each change, as the watches do.
    snapshot: Snapshot,
    pub settings: Settings,
    /// Each object that a user applies is a second younger than the last.
    seconds: i64,
    /// Counts every change, and so gives each its resource version.
    changes: u64,
    /// The latest one.
    pub translation: Arc<Translation>,
    /// Each one that was translated, the oldest first.
    pub translated: Vec<Arc<Snapshot>>,
}

impl Cluster {
    /// A settled install with nothing published.
    pub fn new(lan_path: LanPath) -> Self {
        static WITH_LAN: LazyLock<Cluster> = LazyLock::new(|| Cluster::install(LanPath::On));
        static WITHOUT_LAN: LazyLock<Cluster> = LazyLock::new(|| Cluster::install(LanPath::Off));
        match lan_path {
            LanPath::On => WITH_LAN.clone(),
            LanPath::Off => WITHOUT_LAN.clone(),
        }
    }

    fn install(lan_path: LanPath) -> Self {
        let mut cluster = Self {
            objects: BTreeMap::new(),
            snapshot: empty_snapshot(),
            settings: snapshot::settings(lan_path),
            seconds: 1_700_000_000,
            changes: 0,
            translation: Arc::default(),
            translated: Vec::new(),
        };
        for manifest in documents(include_str!("install.yml")) {
            cluster.apply_manifest(&manifest);
        }
        cluster.settle();
        cluster.translated.clear();
        cluster
    }

    pub fn apply(&mut self, object: &Object) {
        match object.route_policy() {
            Some(policy) => self.apply_manifest(&policy),
            None => self.begin_deletion(&Address::of_route_policy(object.id)),
        }
        for manifest in object.manifests() {
            self.apply_manifest(&manifest);
        }
    }

    /// Makes the object, or replaces its annotations and its spec.
    pub fn apply_manifest(&mut self, manifest: &Value) {
        self.seconds += 1;
        let address = Address::of_object(manifest);
        let Some(existing) = self.objects.get(&address) else {
            return self.create(&address, manifest);
        };
        let mut object = Value::clone(existing);
        let blank = json!({"metadata": {"annotations": null}, "spec": null});
        json_patch::merge(&mut object, &blank);
        json_patch::merge(&mut object, manifest);
        self.store(&address, object);
    }

    pub fn delete(&mut self, id: Id) {
        self.begin_deletion(&Address::of_id(id));
        self.begin_deletion(&Address::of_route_policy(id));
    }

    pub fn delete_manifest(&mut self, manifest: &Value) {
        self.begin_deletion(&Address::of_object(manifest));
    }

    pub fn status(&self, id: Id) -> &Value {
        &self.objects[&Address::of_id(id)]["status"]
    }

    pub fn route_policy_status(&self, target: Id) -> Option<&Value> {
        Some(&self.objects.get(&Address::of_route_policy(target))?["status"])
    }

    pub fn all(&self, kind: &str) -> Vec<Value> {
        self.objects
            .iter()
            .filter(|(address, _)| address.kind == kind)
            .map(|(_, object)| Value::clone(object))
            .collect()
    }

    /// Forgets all that the API server does not store, and lists the objects again in another order.
    pub fn restart(&mut self) {
        let mut fresh = empty_snapshot();
        for (address, object) in self.objects.iter().rev() {
            snapshot::set(&mut fresh, &address.kind, &address.key, Some(object));
        }
        // The Secrets that objects name are read at once, so that the next translation has all that the last had.
        fresh.readings = self.snapshot.readings.clone();
        self.snapshot = fresh;
        self.translation = Arc::default();
    }

    pub fn settle(&mut self) {
        for _ in 0..MAX_ROUNDS {
            if !self.run_round() {
                return;
            }
        }
        panic!("it never settles: {:#?}", self.translation.writes);
    }

    /// Translates once, and does what the translation asks for. Returns whether anything changed.
    pub fn run_round(&mut self) -> bool {
        let changes_before = self.changes;
        let translation = Arc::new(translate(&self.snapshot, &self.settings));
        self.translated.push(Arc::new(self.snapshot.clone()));
        self.finish_deletions();
        for write in &translation.writes {
            self.perform(write);
        }
        self.reconcile_tunnels(&translation);
        self.reconcile_records(&translation);
        self.reconcile_policies(&translation);
        self.read_certificates(&translation);
        self.translation = translation;
        self.changes != changes_before
    }
}

/// The API server's part.
impl Cluster {
    fn perform(&mut self, write: &Write) {
        let address = Address::new(write.target.kind.name(), &write.target.key);
        match &write.verb {
            Verb::Create(object) => self.create(&address, object),
            Verb::Patch(patch) | Verb::PatchStatus(patch) => self.patch(&address, patch),
            Verb::Delete { .. } => self.begin_deletion(&address),
        }
    }

    fn create(&mut self, address: &Address, manifest: &Value) {
        if self.objects.contains_key(address) {
            return;
        }
        let mut object = json!({"metadata": {
            "name": address.key.name,
            "namespace": address.key.namespace,
            "uid": format!("uid-{}", self.changes),
            "creationTimestamp": self.now(),
        }});
        json_patch::merge(&mut object, manifest);
        self.store(address, object);
    }

    fn patch(&mut self, address: &Address, patch: &Value) {
        let Some(existing) = self.objects.get(address) else {
            return;
        };
        let mut object = Value::clone(existing);
        json_patch::merge(&mut object, patch);
        self.store(address, object);
    }

    fn store(&mut self, address: &Address, mut object: Value) {
        tidy(&mut object, &self.now());
        encode_string_data(&mut object);

        let mut generation = 1;
        if let Some(old) = self.objects.get(address) {
            for field in ["resourceVersion", "generation"] {
                object["metadata"][field] = old["metadata"][field].clone();
            }
            if **old == object {
                return;
            }
            generation = old["metadata"]["generation"].as_i64().unwrap();
            if old["spec"] != object["spec"] {
                generation += 1;
            }
        }
        self.changes += 1;
        object["metadata"]["generation"] = generation.into();
        object["metadata"]["resourceVersion"] = self.changes.to_string().into();
        snapshot::set(
            &mut self.snapshot,
            &address.kind,
            &address.key,
            Some(&object),
        );
        self.objects.insert(address.clone(), Arc::new(object));
    }

    /// An object with a finalizer stays until one translation has seen that it is leaving.
    fn begin_deletion(&mut self, address: &Address) {
        let Some(object) = self.objects.get(address) else {
            return;
        };
        if items(&object["metadata"]["finalizers"]).is_empty() {
            self.remove(address);
        } else {
            let leaving = json!({"metadata": {"deletionTimestamp": self.now()}});
            self.patch(address, &leaving);
        }
    }

    fn finish_deletions(&mut self) {
        let leaving: Vec<_> = self
            .objects
            .iter()
            .filter(|(_, object)| object["metadata"]["deletionTimestamp"].is_string())
            .map(|(address, _)| address.clone())
            .collect();
        for address in &leaving {
            self.remove(address);
        }
    }

    fn remove(&mut self, address: &Address) {
        self.changes += 1;
        self.objects.remove(address);
        snapshot::set(&mut self.snapshot, &address.kind, &address.key, None);
    }

    fn now(&self) -> String {
        let now = jiff::Timestamp::from_second(self.seconds).unwrap();
        now.to_string()
    }
}

/// The reconcilers' part.
impl Cluster {
    fn reconcile_tunnels(&mut self, translation: &Translation) {
        for (key, plan) in &translation.tunnels {
            if plan.object.id().is_some() {
                continue;
            }
            let id = tunnel_id(key);
            let status = json!({
                "id": id,
                "connections": 1,
                "conditions": [Condition::unless(READY, None), Condition::unless("Available", None)],
            });
            let tunnel = Address::new("CloudflareTunnel", key);
            self.patch(&tunnel, &json!({"status": status}));

            let secret = Key::new(&self.settings.namespace, &token_secret_name(&id));
            let token = json!({"kind": "Secret", "stringData": {TOKEN_KEY: "token"}});
            self.create(&Address::new("Secret", &secret), &token);
        }
    }

    fn reconcile_records(&mut self, translation: &Translation) {
        for record in &translation.records {
            let address = Address::new("DnsRecord", &record.key);
            let Some(object) = self.objects.get(&address) else {
                continue;
            };
            let generation = &object["metadata"]["generation"];
            if object["status"]["observedGeneration"] != *generation {
                let conditions = [Condition::unless(READY, None)];
                let status = json!({"observedGeneration": generation, "conditions": conditions});
                self.patch(&address, &json!({"status": status}));
            }
        }
    }

    fn reconcile_policies(&mut self, translation: &Translation) {
        for (key, plan) in &translation.access {
            let address = Address::new("CloudflareAccessPolicy", key);
            let Some(object) = self.objects.get(&address) else {
                continue;
            };
            let mut object = Value::clone(object);
            let is_stalled = object["metadata"]["annotations"][STALLED].is_string();

            let mut ready = Condition::unless(READY, plan.fault.as_ref());
            let mut applications = Map::new();
            for host in plan.hosts.keys() {
                let exists = object["status"]["applications"][host.as_str()].is_string();
                if exists || !is_stalled {
                    applications.insert(host.to_string(), audience(key, host.as_str()).into());
                } else {
                    ready = Condition::new(READY, false, PENDING, "waiting for Cloudflare");
                }
            }
            object["status"] = json!({
                "observedGeneration": object["metadata"]["generation"],
                "teamDomain": TEAM_DOMAIN,
                "keys": "{}",
                "applications": applications,
                "conditions": [ready],
            });
            // One time for every condition keeps a status that says the same from counting as a change.
            tidy(&mut object, "2025-01-01T00:00:00Z");
            self.store(&address, object);
        }
    }

    fn read_certificates(&mut self, translation: &Translation) {
        for reference in &translation.references {
            if !self.snapshot.readings.contains_key(reference) {
                let reading = reference.read(Some(&SECRET), None);
                Arc::make_mut(&mut self.snapshot.readings).insert(reference.clone(), reading);
                self.changes += 1;
            }
        }
    }
}

fn empty_snapshot() -> Snapshot {
    let zone = Zone {
        id: "zone".into(),
        name: "example.com".into(),
        account: "account".into(),
        active: true,
    };
    Snapshot {
        gateway_api_installed: true,
        zones: Some(Arc::new(vec![zone])),
        ..Snapshot::default()
    }
}

/// Drops null fields, as the API server does, and gives new conditions their time, as the status writer does.
fn tidy(value: &mut Value, now: &str) {
    match value {
        Value::Array(items) => {
            for item in items {
                tidy(item, now);
            }
        }
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            for (name, field) in fields {
                if name == "lastTransitionTime" && *field == "" {
                    *field = now.into();
                }
                tidy(field, now);
            }
        }
        _ => {}
    }
}

/// The API server moves a Secret's `stringData` into its `data`.
fn encode_string_data(object: &mut Value) {
    let fields = object.as_object_mut().unwrap();
    let Some(Value::Object(entries)) = fields.remove("stringData") else {
        return;
    };
    for (name, content) in entries {
        object["data"][name] = BASE64_STANDARD.encode(text(&content)).into();
    }
}
