//! Follows references to Secrets and ConfigMaps, where they are permitted, and puts the certificates
//! that they name into the model.

use super::grants::permit;
use super::reader::Reader;
use crate::api::condition::PENDING;
use crate::api::gateway::ObjectRef;
use crate::model::chain::{Certificates, ServerTls};
use crate::model::fault::BackendFault;
use crate::model::{Fault, Key, Source};
use crate::translate::certificates::{Entries, Reading, Reference};
use std::rc::Rc;
use std::sync::Arc;

/// How many objects one namespace may have read. There is a limit because each takes a watch.
pub const MAX_PER_NAMESPACE: usize = 500;

/// What a reference to certificates comes to. It can have both a name and a fault, as when a Secret
/// has turned invalid and its last good content is used.
#[derive(Clone, Default)]
pub struct Resolved {
    /// The name under which the model holds the certificates that can be used.
    pub name: Option<String>,
    pub fault: Option<Fault>,
}

impl From<Fault> for Resolved {
    fn from(fault: Fault) -> Self {
        Self {
            name: None,
            fault: Some(fault),
        }
    }
}

/// What one object yields. As with [`Resolved`], both fields can be set.
struct Content {
    certificates: Option<Arc<Certificates>>,
    fault: Option<Fault>,
}

/// The entries of a Secret or a ConfigMap, if `from` may read it.
pub fn entries(
    reader: &mut Reader,
    from: &Source,
    reference: &Reference,
) -> Result<Arc<Entries>, Fault> {
    permit(reader.snapshot, from, reference.kind(), reference.key())?;
    let reading = reading(reader, &from.key, reference);
    if let Some(problem) = reading.fault {
        let reason = "InvalidReference".into();
        return Err(BackendFault::UnusableCertificate { reason, problem }.into());
    }
    reading
        .entries
        .ok_or_else(|| Fault::waiting(format!("{reference} to be read")))
}

/// Resolves a certificate with its key. An invalid one is reported with `reason`.
pub fn identity(reader: &mut Reader, from: &Source, written: &ObjectRef, reason: &str) -> Resolved {
    let kind = written.kind.as_deref().unwrap_or("Secret");
    if !written.group.is_empty() || kind != "Secret" {
        let fault = BackendFault::CertificateNotASecret {
            reason: reason.into(),
            name: written.name.clone(),
        };
        return Resolved::from(Fault::from(fault));
    }

    let reference = Reference::Identity(target_key(from, written));
    let content = read(reader, from, &reference, reason);
    let mut resolved = Resolved {
        name: None,
        fault: content.fault,
    };
    if let Some(certificates) = content.certificates {
        let name = reference.key().to_string();
        reader.needs.certificates.insert(name.clone(), certificates);
        resolved.name = Some(name);
    }
    resolved
}

/// Resolves a Secret beside `from` for the LAN's HTTPS port, and reports on `from` what is wrong with it.
pub fn lan_certificate(reader: &mut Reader, from: &Source, name: String) -> Option<Rc<ServerTls>> {
    let secret = ObjectRef {
        name,
        ..ObjectRef::default()
    };
    let identity = identity(reader, from, &secret, "InvalidCertificateRef");
    if let Some(fault) = identity.fault {
        reader.faults.raise_unless_pending(from, fault);
    }
    Some(Rc::new(ServerTls {
        identities: vec![identity.name?],
        clients: None,
        coalesces: true,
    }))
}

/// Joins the valid CAs among `written` into one bundle, and keeps the first fault of the others. A
/// reference of an unknown kind is reported with `kind_reason`.
pub fn roots(
    reader: &mut Reader,
    from: &Source,
    written: &[ObjectRef],
    kind_reason: &str,
) -> Resolved {
    let mut resolved = Resolved::default();
    let mut object_names = Vec::new();
    let mut pem = String::new();
    for object in written {
        let reference = match roots_reference(from, object, kind_reason) {
            Ok(reference) => reference,
            Err(fault) => {
                resolved.fault.get_or_insert(fault.into());
                continue;
            }
        };
        object_names.push(reference.to_string());
        let content = read(reader, from, &reference, "InvalidCACertificateRef");
        if let Some(certificates) = content.certificates {
            pem.push_str(&certificates.pem);
        }
        if let Some(fault) = content.fault {
            resolved.fault.get_or_insert(fault);
        }
    }

    if !pem.is_empty() {
        let name = format!("{from}: {}", object_names.join(", "));
        let bundle = Arc::new(Certificates { pem, key: None });
        reader.needs.certificates.insert(name.clone(), bundle);
        resolved.name = Some(name);
    }
    resolved
}

/// Says why an object with no usable CA is not accepted. `cause` is the fault that [`roots`] gave.
pub fn no_roots(cause: Option<&Fault>) -> Fault {
    match cause {
        None => BackendFault::NoCaNamed.into(),
        Some(cause) if cause.reason() == PENDING => cause.clone(),
        Some(cause) => {
            let cause = Box::new(cause.clone());
            BackendFault::NoUsableCa { cause }.into()
        }
    }
}

fn roots_reference(
    from: &Source,
    written: &ObjectRef,
    kind_reason: &str,
) -> Result<Reference, BackendFault> {
    let kind = written.kind.as_deref().unwrap_or_default();
    match (written.group.as_str(), kind) {
        ("", "ConfigMap") => Ok(Reference::ConfigMapRoots(target_key(from, written))),
        ("", "Secret") => Ok(Reference::SecretRoots(target_key(from, written))),
        ("certificates.k8s.io", "ClusterTrustBundle") => {
            Ok(Reference::TrustBundle(Key::new("", &written.name)))
        }
        _ => Err(BackendFault::UnknownCaKind {
            reason: kind_reason.into(),
            kind: kind.into(),
            name: written.name.clone(),
        }),
    }
}

/// A reference that names no namespace stays in that of the object which holds it.
fn target_key(from: &Source, written: &ObjectRef) -> Key {
    let namespace = written.namespace.as_deref().unwrap_or(&from.key.namespace);
    Key::new(namespace, &written.name)
}

/// Reads an object, if `from` may. Content that cannot be used is reported with `reason`.
fn read(reader: &mut Reader, from: &Source, reference: &Reference, reason: &str) -> Content {
    let is_namespaced = !matches!(reference, Reference::TrustBundle(_));
    if is_namespaced
        && let Err(fault) = permit(reader.snapshot, from, reference.kind(), reference.key())
    {
        return Content {
            certificates: None,
            fault: Some(fault),
        };
    }

    let reading = reading(reader, &from.key, reference);
    let fault = match reading.fault {
        Some(problem) => Some(BackendFault::UnusableCertificate {
            reason: reason.into(),
            problem,
        }),
        None if reading.good.is_none() => Some(BackendFault::CertificateNotRead {
            kind: reference.kind(),
            key: reference.key().clone(),
        }),
        None => None,
    };
    Content {
        certificates: reading.good,
        fault: fault.map(Fault::from),
    }
}

/// Asks, on behalf of the object `from`, for `reference` to be read. Returns what is known of it so
/// far.
fn reading(reader: &mut Reader, from: &Key, reference: &Reference) -> Reading {
    if !reader.needs.references.contains(reference) {
        let namespace = from.namespace.clone();
        let count = reader.references_from.entry(namespace).or_default();
        if *count == MAX_PER_NAMESPACE {
            return Reading::failed(format!(
                "{reference} is not read: \
                 a namespace may name {MAX_PER_NAMESPACE} certificates; use fewer"
            ));
        }
        *count += 1;
        reader.needs.references.insert(reference.clone());
    }
    let known = reader.snapshot.readings.get(reference);
    known.cloned().unwrap_or_default()
}
