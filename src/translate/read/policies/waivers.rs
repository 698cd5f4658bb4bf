//! What becomes of a wish that cannot be honoured: it is reported, and if it is a guard it closes
//! what it guards. The user can waive it with the annotation `ignore`.

use crate::api::names;
use crate::model::fault::PolicyFault;
use crate::model::policy::Demand;
use crate::model::{Fault, Source};
use crate::translate::read::reader::Reader;
use crate::translate::snapshot::{Metadata, Snapshot};
use std::sync::Arc;

/// What one object's annotation `ignore` lists.
#[derive(Clone)]
pub struct Waivers<'a> {
    object: Source,
    list: &'a str,
}

impl<'a> Waivers<'a> {
    pub fn of(snapshot: &'a Snapshot, object: &Source) -> Self {
        let metadata = snapshot.metadata(object);
        let list = metadata.and_then(|metadata| metadata.annotation(names::IGNORE));
        Self {
            object: object.clone(),
            list: list.unwrap_or_default(),
        }
    }

    /// Whether the user has listed `name`, which is then not read at all. It is an annotation, with
    /// or without its prefix, or an object such as `Middleware/auth`.
    pub fn covers(&self, name: &str) -> bool {
        let unprefixed = name.rsplit('/').next().unwrap_or(name);
        let is_separator = |character: char| character == ',' || character.is_whitespace();
        let mut listed = self
            .list
            .split(is_separator)
            .filter(|entry| !entry.is_empty());
        listed.any(|entry| entry == name || entry == unprefixed)
    }

    /// Reports a guard that cannot be honoured. Returns the demand that closes what it guards.
    #[must_use]
    pub fn close(&self, reader: &mut Reader, name: &str, cause: Fault) -> Option<Arc<Demand>> {
        if self.covers(name) {
            return None;
        }
        if !cause.is_pending() {
            let cause = Box::new(cause);
            let waiver = name.into();
            reader.fault(
                &self.object,
                PolicyFault::GuardNotHonoured { cause, waiver },
            );
        }
        Some(Demand::unmet())
    }

    /// Reports something that guards nothing, and has no effect.
    pub fn warn(&self, reader: &mut Reader, name: &str, cause: Fault) {
        if !self.covers(name) && !cause.is_pending() {
            let cause = Box::new(cause);
            let waiver = name.into();
            reader.fault(&self.object, PolicyFault::NotHonoured { cause, waiver });
        }
    }
}
