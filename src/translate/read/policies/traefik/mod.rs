//! Reads Traefik's Middlewares and annotations.
//!
//! ```text
//! an Ingress's router.* ────────▶ router.rs ──┐
//! its Services' service.* ──────▶ service.rs ─┼─▶ follow.rs ─▶ middlewares/ ─▶ Stack ─▶ rules
//! a route's ExtensionRef filters ▶ filters.rs ┘
//! ```
//!
//! `follow` finds each Middleware and goes through chains, and a `Walk` holds what it has met. Each
//! Middleware adds its effect to a `Stack`, which is then applied to rules. Faults are raised on the
//! Ingress or the route, since that is what they close.
//!
//! To honour another type of Middleware, write its reader in `middlewares/`, and give it a line in
//! [`MIDDLEWARES`].

mod annotations;
mod filters;
mod follow;
mod lookup;
mod middlewares;
mod paths;
mod router;
mod service;
mod stack;
#[cfg(test)]
mod tests;
mod walk;

pub(in crate::translate::read) use annotations::refuse_elsewhere;
pub use annotations::{ANNOTATIONS, Annotation, PREFIX, Place, Treatment};
pub(in crate::translate::read) use filters::apply_filters;
pub use middlewares::{MIDDLEWARES, MiddlewareType};
pub(in crate::translate::read) use router::Router;
