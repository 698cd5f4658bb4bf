//! What the readers of a policy's fields share: its faults, and the Secrets and URLs that it names.

use super::values::inconsistent;
use crate::api::LocalRef;
use crate::api::gateway::ObjectRef;
use crate::api::route_policy::CaRef;
use crate::model::{Fault, Key, Source};
use crate::translate::certificates::{Entries, Reference};
use crate::translate::read::policies::endpoint;
use crate::translate::read::reader::Reader;
use crate::translate::read::references;
use std::sync::Arc;

pub const NEEDLESS_CA: &str = "write caRef only with a URL that begins with https://";

pub struct Parser<'a, 'b> {
    pub reader: &'a mut Reader<'b>,
    pub source: &'a Source,
    pub faults: Vec<Fault>,
}

impl Parser<'_, '_> {
    pub fn resolve(&mut self, url: &str, ca: Option<&CaRef>) -> Result<endpoint::Resolved, Fault> {
        let mut resolved = endpoint::resolve(self.reader, &self.source.key.namespace, url)?;
        if let Some(ca) = ca {
            let Some(tls) = &mut resolved.endpoint.upstream.transport.tls else {
                return Err(inconsistent(NEEDLESS_CA));
            };
            tls.roots = Some(self.roots(ca)?);
        }
        Ok(resolved)
    }

    pub fn secret(&mut self, written: &LocalRef) -> Result<(Key, Arc<Entries>), Fault> {
        let key = Key::new(&self.source.key.namespace, &written.name);
        let reference = Reference::SecretEntries(key.clone());
        let entries = references::entries(self.reader, self.source, &reference)?;
        Ok((key, entries))
    }

    /// The name of a CA among the model's certificates.
    pub fn roots(&mut self, written: &CaRef) -> Result<String, Fault> {
        let object = ObjectRef {
            kind: Some(written.kind.clone()),
            name: written.name.clone(),
            ..ObjectRef::default()
        };
        let roots = references::roots(self.reader, self.source, &[object], "InvalidKind");
        let Some(name) = roots.name else {
            return Err(roots.fault.unwrap_or_else(|| references::no_roots(None)));
        };
        // A Secret that has turned invalid is used as it last was.
        self.faults.extend(roots.fault);
        Ok(name)
    }
}
