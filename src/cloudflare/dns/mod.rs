//! Keeps every zone as the DnsRecords want it.
//!
//! ```text
//! wants ────────────┐          ┌─▶ steps ─────────────┬─▶ batch ─▶ Cloudflare
//!                   ├─▶ plan ──┼─▶ removals ─▶ guard ─┘
//! zone (as listed) ─┘          └─▶ outcome, one for each DnsRecord
//! ```
//!
//! [`Syncer::pass`] runs all of this. Only `zone` and `batch` make calls.

mod batch;
mod delegation;
mod foreign;
mod guard;
mod outcome;
mod plan;
mod record;
mod refusals;
mod step;
mod syncer;
mod wants;
mod zone;

pub use guard::Limits;
pub use outcome::Outcome;
pub use record::Record;
pub use syncer::Syncer;
pub(super) use zone::addresses_of;
pub use zone::read as read_zone;

use super::{Change, Client, Error};
use crate::model::dns::{Want, Zone};
use crate::model::{Fault, Key};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

/// What one pass works from.
pub struct Inputs<'a, J> {
    pub client: &'a Client,
    pub zones: &'a [Zone],
    pub wants: &'a [Arc<Want>],
    /// The code with which a person has approved deletions that were held.
    pub approval: Option<&'a str>,
    /// Stores the ids of the zones that may have our records.
    pub journal: &'a J,
}

/// What one pass found.
#[derive(Default)]
pub struct Report {
    pub outcomes: BTreeMap<Key, Outcome>,
    /// Why deletions wait for a person's approval.
    pub held: Option<Fault>,
    /// What a dry run would have done.
    pub planned: Vec<Change>,
    /// What Cloudflare was asked to do, and did not refuse.
    pub made: Vec<Change>,
    /// Records with our mark and no object.
    pub orphans: Vec<Record>,
    /// Why some zone could not be read or written. The caller tries again with backoff.
    pub failure: Option<Error>,
    /// How long until work that is waiting can go on.
    pub again: Option<Duration>,
}

impl Report {
    /// Asks for another pass after `wait`, unless one is due sooner.
    fn come_back_within(&mut self, wait: Duration) {
        if self.again.is_none_or(|again| wait < again) {
            self.again = Some(wait);
        }
    }
}
