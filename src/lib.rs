//! edgepod puts a Kubernetes cluster on the internet through Cloudflare Tunnel, from one pod.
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
mod dataplane;
mod diagnose;
mod envoy;
mod handoff;
pub mod model;
mod supervisor;
mod telemetry;
mod tls;
pub mod translate;
mod xds;
