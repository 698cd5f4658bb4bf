//! Handing traffic to normal Deployments, and taking it back. `docs/handoff.md` has the state machine.

pub mod client;
pub mod hub;
pub mod machine;
pub mod placement;
pub mod proxy;
mod reach;
mod wire;
pub mod workloads;

use crate::model::{Key, digest};

/// The Service in front of every edge and controller pod, and the Secret with their certificate.
pub const CONTROL: &str = "edgepod-control";
pub const CANARY: &str = "edgepod-canary";
pub const CONTROLLER: &str = "edgepod-controller";

/// The name of a tunnel's proxy Deployment, and of the ServiceAccount by which its pods are known.
pub fn proxy_name(tunnel: &Key) -> Key {
    Key::new(&tunnel.namespace, &label_name("edgepod-proxy", &tunnel.name))
}

/// `prefix-name`, made to fit where only a DNS label will do.
fn label_name(prefix: &str, name: &str) -> String {
    if name.len() <= 40 && !name.contains('.') {
        format!("{prefix}-{name}")
    } else {
        format!("{prefix}-{}", digest(&[name], 24))
    }
}
