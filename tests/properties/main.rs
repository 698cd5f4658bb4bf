//! What must hold of the translation for any cluster, checked on seeded random histories of edits.
//!
//! ```text
//! history ─▶ objects ─┬─▶ cluster ─▶ model ─▶ interpreter ─▶ what requests get ─┬─▶ laws
//!                     └─▶ oracle ─▶ offers and owners ──────────────────────────┘
//! ```
//!
//! A failure names each rule that was broken, with the shortest history found that breaks it.
//! `HISTORIES=2000` runs more histories, and `SEED=17` other ones.

mod cases;
mod cluster;
#[path = "../golden/follower.rs"]
mod follower;
mod guards;
mod history;
mod interpreter;
mod keeping;
mod laws;
mod objects;
mod oracle;
mod real_envoy;
mod scene;
mod sharing;
#[path = "../golden/snapshot.rs"]
mod snapshot;
mod suite;
