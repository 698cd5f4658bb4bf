//! How much was translated for a snapshot.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Extent {
    /// Only the addresses of backends have changed, so no stage was run.
    Nothing,
    SomeParts,
    AllParts,
    Whole,
}
