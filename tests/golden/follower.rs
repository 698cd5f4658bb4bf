//! Follows a cluster incrementally, and compares each result with a translation from scratch.

use edgepod::translate::incremental::{Extent, Incremental};
use edgepod::translate::{Settings, Snapshot, Translation, translate};

/// With the first size, each group of objects is a part of its own. With the second, groups share parts.
const PART_SIZES: [usize; 2] = [0, 2];

pub struct Follower([Incremental; 2]);

impl Follower {
    pub fn new() -> Self {
        Self(PART_SIZES.map(Incremental::with_parts_of))
    }

    /// Returns how much was translated with each size, or else what differs.
    pub fn follow(
        &mut self,
        snapshot: &Snapshot,
        settings: &Settings,
    ) -> Result<Vec<Extent>, String> {
        let fresh = translate(snapshot, settings);
        let mut extents = Vec::new();
        for (incremental, size) in self.0.iter_mut().zip(PART_SIZES) {
            let (followed, extent) = incremental.translate(snapshot, settings);
            if let Some(field) = difference(followed, fresh.clone()) {
                return Err(format!("{field}, after {extent:?} with parts of {size}"));
            }
            // It would not try parts again for a while, and so would show nothing.
            if extent == Extent::Whole {
                *incremental = Incremental::with_parts_of(size);
            }
            extents.push(extent);
        }
        Ok(extents)
    }
}

/// The first field in which they differ. The order of the writes does not count.
pub fn difference(mut followed: Translation, mut fresh: Translation) -> Option<&'static str> {
    for writes in [&mut followed.writes, &mut fresh.writes] {
        writes.sort_by_key(|write| write.target.clone());
    }
    let fields = [
        ("the model", followed.model == fresh.model),
        ("the tunnels", followed.tunnels == fresh.tunnels),
        ("the Access plans", followed.access == fresh.access),
        ("the records", followed.records == fresh.records),
        ("the writes", followed.writes == fresh.writes),
        ("the faults", followed.faults == fresh.faults),
        ("another field", followed == fresh),
    ];
    let different = fields.into_iter().find(|(_, is_same)| !is_same);
    different.map(|(field, _)| field)
}
