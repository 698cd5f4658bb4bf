//! edgepod puts a Kubernetes cluster on the internet through Cloudflare Tunnel, from one pod.
//!
//! To learn whether a request needs a login, read `translate/guard/protection.rs`. To learn who gets a
//! hostname, read `translate/own/owner.rs`.
//!
//! The library exists for the program and its tests; it is no stable interface. `docs/architecture.md`
//! says how the modules fit together.

pub mod api;
mod backoff;
mod channel;
mod check;
pub mod cli;
pub mod cloudflare;
mod cluster;
mod controller;
pub mod dataplane;
mod diagnose;
mod enroll;
pub mod envoy;
pub mod gate;
mod handoff;
mod heap;
mod inspection;
mod memory;
pub mod migrate;
pub mod model;
mod nodes;
mod socket;
mod standalone;
mod supervisor;
mod telemetry;
mod tls;
pub mod translate;
mod xds;
