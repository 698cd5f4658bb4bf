//! A few objects that name one hostname, for the table tests beside the stages' rules.

use super::faults::Faults;
use super::guard::{self, HostTable};
use super::inputs::Inputs;
use super::{Indexes, Settings, Snapshot, admit, own, read};
use crate::api::names;
use k8s_openapi::ByteString;
use serde_json::{Value, json};
use std::cell::OnceCell;

pub const HOST: &str = "admin.example.com";

pub struct SmallCluster {
    pub settings: Settings,
    pub snapshot: Snapshot,
    /// Each object is a second younger than the last.
    seconds: i64,
    indexes: OnceCell<Indexes>,
}

impl SmallCluster {
    /// An install with the LAN path on, and nothing published.
    pub fn new() -> Self {
        let settings = json!({
            "namespace": "edgepod-system",
            "ownerId": "small",
            "originPorts": {"start": 17610, "end": 17999},
            "tunnelPerIngress": false,
            "claimClassless": false,
            "balanceServices": false,
            "lan": {"httpPort": 80, "httpsPort": 443, "udpPorts": {"start": 1024, "end": 2048}},
            "logsRequests": false,
        });
        let mut cluster = Self {
            settings: serde_json::from_value(settings).unwrap(),
            snapshot: Snapshot::default(),
            seconds: 0,
            indexes: OnceCell::new(),
        };
        cluster.add(json!({
            "kind": "IngressClass",
            "metadata": {"name": "cloudflare"},
            "spec": {"controller": names::INGRESS_CONTROLLER},
        }));
        cluster
    }

    pub fn add(&mut self, mut manifest: Value) {
        self.indexes.take();
        self.seconds += 1;
        let created = jiff::Timestamp::from_second(self.seconds).unwrap();
        manifest["metadata"]["creationTimestamp"] = created.to_string().into();
        let collection = Snapshot::collection_of(&manifest).unwrap();
        self.snapshot
            .insert_manifest(collection, &manifest)
            .unwrap();
    }

    /// Adds the Ingress `app` for all of [`HOST`], with `patch` laid over it.
    pub fn add_ingress(&mut self, namespace: &str, patch: Value) {
        let backend = json!({"service": {"name": "app", "port": {"number": 80}}});
        let paths = json!([{"path": "/", "pathType": "Prefix", "backend": backend}]);
        let mut ingress = json!({
            "kind": "Ingress",
            "metadata": {"namespace": namespace, "name": "app"},
            "spec": {
                "ingressClassName": "cloudflare",
                "rules": [{"host": HOST, "http": {"paths": paths}}],
            },
        });
        json_patch::merge(&mut ingress, &patch);
        self.add(ingress);
    }

    /// Makes this the ledger's only line.
    pub fn record_owner(&mut self, host: &str, namespace: &str) {
        let name = format!("{}0", names::LEDGER_PREFIX);
        self.add(json!({
            "kind": "Secret",
            "metadata": {"namespace": self.settings.namespace, "name": name},
            "data": {"owners": ByteString(format!("{host} {namespace}\n").into_bytes())},
        }));
    }

    pub fn table(&self) -> HostTable<'_> {
        let faults = &mut Faults::default();
        let inputs = Inputs {
            snapshot: &self.snapshot,
            settings: &self.settings,
        };
        let indexes = self.indexes.get_or_init(|| Indexes::new(inputs));
        let offered = read::read(inputs, &indexes.directory, faults);
        let (admitted, _) = admit::admit(offered, faults);
        let owned = own::own(admitted, &indexes.ledger, faults);
        guard::guard(owned, faults)
    }
}
