//! Follows a cluster from snapshot to snapshot, and translates again only what a change touches.
//!
//! Most routes have nothing to do with each other. So the stages are run on small parts of the
//! cluster, each together with what is common to all of them, and the results are kept:
//!
//! ```text
//! common             ─▶ stages ─▶ draft ──────────┐
//! common and part 1  ─▶ stages ─▶ draft ─▶ share ─┼─▶ sum ─▶ translation
//! common and part 2  ─▶ stages ─▶ draft ─▶ share ─┘
//! ```
//!
//! `ties` says which objects must be in one part, `changes` what a new snapshot touches, and
//! `division` keeps the parts. `share` takes from a part's draft what is the part's own, and checks
//! that the rest is just the common draft. If it is not, the cluster is translated whole. Either way
//! the result is that of [`translate`](super::translate).

mod changes;
mod division;
mod extent;
mod member;
mod share;
mod ties;

pub use extent::Extent;

use super::draft::Draft;
use super::inputs::Inputs;
use super::{Indexes, Settings, Snapshot, Translation, endpoints, run_stages};
use changes::Changes;
use division::{Division, Undivided};

/// A new route costs about as much as translating this many objects. With fewer, the work that each
/// part repeats for the common objects would slow a start down.
const PART_SIZE: usize = 32;
/// Trying to divide a cluster can cost as much as translating it. So after a failure, it is
/// translated whole this many times.
const TURNS_AFTER_FAILURE: u32 = 10;

pub struct Incremental {
    part_size: usize,
    last: Option<Last>,
    /// How often the cluster is still to be translated whole, before it is divided again.
    whole_turns: u32,
}

/// The last snapshot, and what was made of it.
struct Last {
    snapshot: Snapshot,
    settings: Settings,
    indexes: Indexes,
    drafts: Drafts,
}

enum Drafts {
    Whole(Box<Draft>),
    InParts(Box<Division>),
}

impl Default for Incremental {
    fn default() -> Self {
        Self::with_parts_of(PART_SIZE)
    }
}

impl Incremental {
    pub fn with_parts_of(part_size: usize) -> Self {
        Self {
            part_size,
            last: None,
            whole_turns: 0,
        }
    }

    pub fn translate(&mut self, snapshot: &Snapshot, settings: &Settings) -> (Translation, Extent) {
        let inputs = Inputs { snapshot, settings };
        let updated = self.last.take().and_then(|last| last.update(inputs));
        let (last, extent) = updated.unwrap_or_else(|| self.start_over(inputs));
        let draft = match &last.drafts {
            Drafts::Whole(draft) => Draft::clone(draft),
            Drafts::InParts(division) => division.sum(),
        };
        let translation = draft.finish(&last.indexes.ledger, settings);
        self.last = Some(last);
        (translation, extent)
    }

    fn start_over(&mut self, inputs: Inputs) -> (Last, Extent) {
        let indexes = Indexes::new(inputs);
        let (drafts, extent) = match self.divide(inputs, &indexes) {
            Some(division) => (Drafts::InParts(Box::new(division)), Extent::AllParts),
            None => {
                let draft = run_stages(inputs, &indexes, None);
                (Drafts::Whole(Box::new(draft)), Extent::Whole)
            }
        };
        let last = Last {
            snapshot: inputs.snapshot.clone(),
            settings: inputs.settings.clone(),
            indexes,
            drafts,
        };
        (last, extent)
    }

    fn divide(&mut self, inputs: Inputs, indexes: &Indexes) -> Option<Division> {
        if self.whole_turns > 0 {
            self.whole_turns -= 1;
            return None;
        }
        match Division::new(inputs, indexes, self.part_size) {
            Ok(division) => Some(division),
            Err(Undivided::TooSmall) => None,
            Err(why) => {
                tracing::debug!("the cluster is translated whole, because {why}");
                self.whole_turns = TURNS_AFTER_FAILURE;
                None
            }
        }
    }
}

impl Last {
    /// Returns `None` if the changes may touch every hostname.
    fn update(mut self, inputs: Inputs) -> Option<(Self, Extent)> {
        if self.settings != *inputs.settings {
            return None;
        }
        let changes = Changes::find(&self.snapshot, inputs, &mut self.indexes)?;
        let extent = match &mut self.drafts {
            Drafts::Whole(draft) => {
                let (known, directory) = (&mut draft.endpoints, &self.indexes.directory);
                if !changes.are_only_to_slices
                    || !endpoints::update(known, &changes.slices, inputs, directory)
                {
                    return None;
                }
                Extent::Nothing
            }
            Drafts::InParts(division) => {
                match division.update(&self.snapshot, inputs, &self.indexes, &changes) {
                    Ok(extent) => extent,
                    Err(why) => {
                        tracing::debug!("the cluster is divided anew, because {why}");
                        return None;
                    }
                }
            }
        };
        self.snapshot = inputs.snapshot.clone();
        Some((self, extent))
    }
}
