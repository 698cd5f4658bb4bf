//! What edgepod has from a Consul mesh: its identity there, and what Consul last said.
//!
//! The leader keeps it in a Secret. So every pod shows the same certificate, and one that starts
//! while Consul is down has it too.

use super::Secret;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// The name of that Secret, in edgepod's namespace.
pub const SECRET: &str = "edgepod-mesh";
/// The Secret's one entry, which holds a [`Membership`] as JSON.
pub const ENTRY: &str = "membership";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Membership {
    pub leaf: Option<Leaf>,
    /// Every root that Consul lists, in PEM. There are several during a rotation.
    pub roots: String,
    /// The services in use that intentions keep edgepod from.
    pub denied: BTreeSet<String>,
    /// Why the rest may be out of date, as a reason and a message.
    pub fault: Option<(String, String)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Leaf {
    pub chain: String,
    pub key: Secret,
    /// Such as `spiffe://DOMAIN/ns/default/dc/dc1/svc/edgepod`.
    pub spiffe_id: String,
}

impl Leaf {
    /// The identity of another service in the same namespace and data centre of Consul's.
    pub fn spiffe_id_of(&self, service: &str) -> String {
        let (scope, _) = self.spiffe_id.rsplit_once('/').unwrap_or_default();
        format!("{scope}/{service}")
    }
}

/// Whether Consul takes this name for a service of its mesh. It is safe in a URL too.
pub fn is_service_name(name: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_');
    (1..=63).contains(&name.len()) && name.bytes().all(is_allowed)
}
