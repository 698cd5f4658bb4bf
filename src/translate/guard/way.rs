//! A way: one hostname at one entrance, with all that answers there and its protection.

use super::protection::Protection;
use crate::model::chain::{ClientCheck, ServerTls};
use crate::model::hostname::Host;
use crate::model::route::Rule;
use crate::translate::own::entry::Placed;
use crate::translate::read::offer::Content;
use crate::translate::read::section::Section;
use std::rc::Rc;
use std::sync::Arc;

pub struct Way {
    pub host: Host,
    pub section: Rc<Section>,
    /// What the hostname demands of the rules that it inherits. If this is a login, every part that
    /// is not closed has that same one.
    pub protection: Protection,
    /// Its own offers come first, and then the wildcards' that it inherits. A stream has one.
    pub parts: Vec<Part>,
    /// How a client's certificate is checked, if the hostname asks for one.
    pub client_check: Option<ClientCheck>,
}

/// The rules of one offer that have the same protection.
#[derive(Clone)]
pub struct Part {
    pub placed: Rc<Placed>,
    pub rules: Vec<Arc<Rule>>,
    pub protection: Protection,
}

impl Way {
    pub fn is_stream(&self) -> bool {
        self.parts
            .first()
            .is_some_and(|part| part.placed.offer.is_stream())
    }

    /// The listener's certificate, or else the owner's, or else the default one. A sharer must not
    /// answer TLS for the hostname.
    pub fn certificate(&self) -> Option<&ServerTls> {
        if let Some(certificate) = &self.section.certificate {
            return Some(certificate);
        }
        self.parts
            .iter()
            .filter(|part| part.placed.is_owners() && !self.is_inherited(part))
            .find_map(|part| match &part.placed.offer.content {
                Content::Http(http) => http.certificate.as_deref(),
                _ => None,
            })
            .or(self.section.default_certificate.as_deref())
    }

    pub fn is_inherited(&self, part: &Part) -> bool {
        part.placed.offer.host != self.host
    }
}
