//! Cloudflare: the API client, and read-plan-apply for what edgepod owns there.
//!
//! ```text
//! tunnel, dns, balancer, access ─▶ endpoints ─▶ client ─▶ transport
//!   what to change                  one call     retries   one HTTP exchange
//! ```
//!
//! Every subject keeps the same rules:
//!
//! - An object is changed only if its [`mark`] says that it is this install's, or a user asks.
//! - What a later run must know goes into a [`Journal`] before the call that depends on it.
//! - A write whose answer is lost is not repeated. The next pass reads first.
//! - Nothing is deleted on the strength of a failed or partial read.
//! - Each write is noted as a [`Change`], and a dry run stops there.

pub mod access;
pub mod account;
pub mod balancer;
mod client;
mod compare;
pub mod dns;
mod endpoints;
mod error;
pub mod fleet;
pub mod mark;
pub mod probe;
mod transport;
pub mod tunnel;

pub use client::Client;
pub use error::Error;
pub use transport::{Https, Transport};

use serde::Serialize;
use std::fmt;

/// One change at Cloudflare, as it is logged and as `edgepod plan` prints it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Change {
    pub action: Action,
    /// `tunnel`, `rules`, `route`, `record`, `monitor`, `pool`, `load balancer`, `Access policy` or
    /// `Access application`.
    pub kind: &'static str,
    pub name: String,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Action {
    Create,
    Update,
    Delete,
}

impl Change {
    fn new(action: Action, kind: &'static str, name: &str) -> Self {
        Self {
            action,
            kind,
            name: name.into(),
            detail: String::new(),
        }
    }

    fn with_detail(mut self, detail: impl Into<String>) -> Self {
        self.detail = detail.into();
        self
    }
}

impl fmt::Display for Change {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} {} {}", self.action, self.kind, self.name)?;
        if !self.detail.is_empty() {
            write!(formatter, ": {}", self.detail)?;
        }
        Ok(())
    }
}

/// Stores what a later run must know, before the call that depends on it is made.
pub trait Journal<T: ?Sized> {
    fn store(&self, value: &T) -> impl Future<Output = Result<(), Error>>;
}

/// Edits `memory` and stores it, unless the edit changes nothing. If it cannot be stored, `memory`
/// stays as it was.
async fn remember<T: Clone + PartialEq>(
    journal: &impl Journal<T>,
    memory: &mut T,
    edit: impl FnOnce(&mut T),
) -> Result<(), Error> {
    let mut edited = memory.clone();
    edit(&mut edited);
    if edited != *memory {
        journal.store(&edited).await?;
        *memory = edited;
    }
    Ok(())
}

/// The journal of a run that changes nothing, or that leaves nothing to come back to.
pub struct NoJournal;

impl<T: ?Sized> Journal<T> for NoJournal {
    async fn store(&self, _: &T) -> Result<(), Error> {
        Ok(())
    }
}
