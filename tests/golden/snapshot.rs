//! What a translation is given: objects in a snapshot, and the settings of a default install.

use edgepod::model::Key;
use edgepod::translate::{Lan, Settings, Snapshot};
use edgepod_lab::text;
use serde_json::{Value, json};

pub const LAN_HTTP_PORT: u16 = 18080;
pub const LAN_HTTPS_PORT: u16 = 18443;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LanPath {
    Off,
    On,
}

pub fn settings(lan_path: LanPath) -> Settings {
    let lan = match lan_path {
        LanPath::Off => None,
        LanPath::On => Some(Lan {
            default_certificate: None,
            http_port: LAN_HTTP_PORT,
            https_port: LAN_HTTPS_PORT,
            udp_ports: 18000..=18099,
        }),
    };
    Settings {
        namespace: "edgepod-system".into(),
        owner_id: "golden".into(),
        origin_ports: 17610..=17999,
        origin_sockets: None,
        tunnel_per_ingress: false,
        shares_hosts: true,
        gateway_class: None,
        claim_classless: false,
        service_domain: None,
        balance_services: false,
        rescue: None,
        lan,
        mesh: None,
        logs_requests: false,
    }
}

pub fn key_of(object: &Value) -> Key {
    let metadata = &object["metadata"];
    Key::new(text(&metadata["namespace"]), text(&metadata["name"]))
}

/// Puts the object in the store of its kind. With no object, it removes the one that is there.
pub fn set(snapshot: &mut Snapshot, kind: &str, key: &Key, object: Option<&Value>) {
    let collection = Snapshot::collection_of(&json!({"kind": kind}));
    let collection = collection.unwrap_or_else(|| panic!("edgepod does not read {kind}"));
    match object {
        Some(object) => snapshot.insert_manifest(collection, object).unwrap(),
        None => snapshot.remove(collection, key),
    }
}
