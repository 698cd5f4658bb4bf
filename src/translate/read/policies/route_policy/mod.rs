//! Reads RoutePolicies into the rules of their targets.
//!
//! ```text
//! RoutePolicy ─▶ parse ─▶ Parsed { scope, guards, settings } ─┐
//!                                                             ├─▶ apply ─▶ rules, and copies of them
//! offer ─▶ the policies that name its objects, nearest first ─┘      └───▶ Account ─▶ Ready
//! ```
//!
//! A policy is parsed when the first offer of a target comes, so one for another controller's
//! objects has no Secret read.
//!
//! To add a field, declare it in `api/route_policy.rs`, and read it in `guards.rs` or `settings.rs`.

mod account;
mod apply;
mod guards;
pub mod index;
mod parse;
mod parsed;
mod parser;
mod scope;
mod setting;
mod settings;
#[cfg(test)]
mod tests;
mod values;

pub use account::{Account, targets_of};
pub(super) use apply::apply;
