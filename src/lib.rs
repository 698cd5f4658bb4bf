//! edgepod puts a Kubernetes cluster on the internet through Cloudflare Tunnel, from one pod.
//!
//! The library exists for the program and its tests; it is no stable interface. `docs/architecture.md`
//! says how the modules fit together.

pub mod api;
pub mod cloudflare;
pub mod model;
pub mod telemetry;
pub mod translate;
