//! When a stored leaf certificate gives way to the one that Consul offers.

use crate::model::Key;
use crate::model::membership::{Leaf, SECRET};
use crate::translate::certificates::Reference;
use anyhow::bail;
use jiff::Timestamp;
use serde_json::json;
use x509_parser::oid_registry::OID_X509_EXT_AUTHORITY_KEY_IDENTIFIER;
use x509_parser::pem::parse_x509_pem;

#[derive(Clone, Debug)]
pub struct Facts {
    pub begins: Timestamp,
    pub ends: Timestamp,
    /// The id of the key that has signed it.
    signer: Vec<u8>,
    spiffe_id: String,
}

impl Facts {
    pub fn of(leaf: &Leaf) -> Option<Self> {
        let (_, pem) = parse_x509_pem(leaf.chain.as_bytes()).ok()?;
        let certificate = pem.parse_x509().ok()?;
        let validity = certificate.validity();
        let signer = certificate.get_extension_unique(&OID_X509_EXT_AUTHORITY_KEY_IDENTIFIER);
        Some(Self {
            begins: Timestamp::from_second(validity.not_before.timestamp()).ok()?,
            ends: Timestamp::from_second(validity.not_after.timestamp()).ok()?,
            signer: signer.ok()?.map(|id| id.value.to_vec()).unwrap_or_default(),
            spiffe_id: leaf.spiffe_id.clone(),
        })
    }

    /// Each of Consul's agents has a leaf of its own, and one address may lead to several. To take
    /// whichever is offered would close the connections to every sidecar again and again.
    pub fn gives_way_to(&self, offered: &Self, now: Timestamp) -> bool {
        let midlife = self.begins + self.ends.duration_since(self.begins) / 2;
        let is_renewal = now >= midlife && offered.ends > self.ends;
        let is_rotation = offered.signer != self.signer && offered.begins >= self.begins;
        is_renewal || is_rotation || offered.spiffe_id != self.spiffe_id
    }
}

/// Fails if Envoy would refuse the leaf or the roots, which would take every route to the mesh down.
pub fn check(leaf: &Leaf, roots: &str) -> anyhow::Result<()> {
    let entries = json!({"tls.crt": leaf.chain, "tls.key": leaf.key, "ca.crt": roots});
    let secret = json!({"stringData": entries});
    let key = Key::new("", SECRET);
    for reference in [
        Reference::Identity(key.clone()),
        Reference::SecretRoots(key),
    ] {
        if let Some(fault) = reference.read(Some(&secret), None).fault {
            bail!("its certificates cannot be used ({fault})");
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hour(number: i64) -> Timestamp {
        Timestamp::from_second(number * 3600).unwrap()
    }

    fn leaf(issued: i64, signer: u8, service: &str) -> Facts {
        Facts {
            begins: hour(issued),
            ends: hour(issued + 72),
            signer: vec![signer],
            spiffe_id: service.into(),
        }
    }

    #[test]
    fn a_leaf_stays_for_half_its_life_unless_the_ca_or_the_name_changes() {
        let stored = leaf(10, 1, "edgepod");
        let cases = [
            (leaf(20, 1, "edgepod"), 45, false),
            (leaf(20, 1, "edgepod"), 46, true),
            (leaf(5, 1, "edgepod"), 60, false),
            (leaf(11, 2, "edgepod"), 11, true),
            (leaf(9, 2, "edgepod"), 11, false),
            (leaf(11, 1, "door"), 11, true),
        ];
        for (offered, now, expected) in cases {
            assert_eq!(
                stored.gives_way_to(&offered, hour(now)),
                expected,
                "{offered:?}"
            );
        }
    }
}
