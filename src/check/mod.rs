//! `edgepod check`: the translation, run offline until nothing more changes. It supposes a default
//! install, and that Kubernetes and Cloudflare do all that they are asked.
//!
//! ```text
//! files ─▶ read ─▶ ApiServer ─▶ translate ─▶ report ─▶ print
//!                      ▲            │
//!                      └────────────┘ its writes, and what is supposed to follow
//! ```

mod api_server;
mod print;
pub mod read;
pub mod report;
pub mod rules;
mod suppose;
mod validate;

pub use api_server::{ApiServer, Id};

use crate::api::names;
use crate::handoff::{placement, proxy_name};
use crate::model::Model;
use crate::translate::{Settings, Snapshot, Translation, translate};
use read::Manifest;
use serde_json::json;
use std::sync::Arc;

/// Far more than the longest chain of steps, from a class to a DNS record.
pub const MAX_ROUNDS: usize = 30;

/// The objects as they end up, and their last translation.
pub struct Outcome {
    server: ApiServer,
    translation: Translation,
}

impl Outcome {
    pub fn snapshot(&self) -> &Snapshot {
        &self.server.snapshot
    }

    pub fn translation(&self) -> &Translation {
        &self.translation
    }
}

pub fn run(manifests: Vec<Manifest>, settings: &Settings) -> Outcome {
    let mut server = default_install();
    for manifest in manifests {
        server.apply(manifest);
    }
    server.complete_namespaces();

    let mut translation = Translation::default();
    for _ in 0..MAX_ROUNDS {
        let revision = server.revision;
        translation = translate(&server.snapshot, settings);
        for write in &translation.writes {
            server.perform(write);
        }
        suppose::all_goes_well(&mut server, &translation, settings);
        if server.revision == revision {
            break;
        }
    }
    Outcome {
        server,
        translation,
    }
}

/// A cluster with the Gateway API and the chart's IngressClass, to which Cloudflare has answered.
pub fn default_install() -> ApiServer {
    let mut server = ApiServer::default();
    server.snapshot.gateway_api_installed = true;
    server.snapshot.zones = Some(Arc::default());
    server.merge(&json!({
        "kind": "IngressClass",
        "metadata": {"name": "cloudflare"},
        "spec": {"controller": names::INGRESS_CONTROLLER},
    }));
    server
}

/// What the edge pod is given, and then the proxies of each tunnel that has any, each by its name.
fn models(snapshot: &Snapshot, translation: &Translation) -> Vec<(String, Model)> {
    let mut models = vec![("edge".to_owned(), translation.model.clone())];
    for (tunnel, plan) in &translation.tunnels {
        if plan.proxy.dedicated {
            let model = placement::for_proxy(
                &translation.model,
                tunnel,
                &plan.proxy.listeners,
                &snapshot.verdicts,
            );
            models.push((proxy_name(tunnel).to_string(), model));
        }
    }
    models
}
