//! Does the part of Cloudflare, of the cluster and of Envoy, as if all went well.

use super::api_server::{ApiServer, Id};
use super::models;
use crate::api::condition::{Condition, READY};
use crate::api::edge_pod::{Handoff, Placement, Stage};
use crate::api::names;
use crate::handoff::{proxy_name, workloads::gateway_service};
use crate::model::Key;
use crate::translate::naming::{TOKEN_KEY, token_secret_name};
use crate::translate::plan::tunnel::TunnelPlan;
use crate::translate::{Settings, Translation};
use serde_json::json;
use std::collections::BTreeMap;
use std::net::Ipv4Addr;

/// The start of the range from which Services usually get their addresses.
const SERVICE_RANGE: Ipv4Addr = Ipv4Addr::new(10, 96, 0, 0);

pub fn all_goes_well(server: &mut ApiServer, translation: &Translation, settings: &Settings) {
    let mut handoff = Handoff::default();
    for (tunnel, plan) in &translation.tunnels {
        tunnel_connects(server, tunnel, plan, settings);
        if plan.proxy.dedicated && !plan.proxy.needs_node {
            proxies_run(server, tunnel, plan);
            handoff.tunnels.push(Placement {
                namespace: tunnel.namespace.to_string(),
                name: tunnel.name.to_string(),
                stage: Stage::Proxy,
                connectors: Vec::new(),
            });
        }
    }
    let install = settings.own(names::INSTALL);
    server.set_status("EdgePod", &install, json!({"handoff": handoff}));

    // Access waits for the records of its hostnames. Without it they are left as they are.
    if !translation.access.is_empty() {
        records_are_written(server, translation);
        applications_are_made(server, translation);
    }
    server.read_certificates(&translation.references);
    envoy_judges_patterns(server, translation);
}

fn tunnel_connects(server: &mut ApiServer, tunnel: &Key, plan: &TunnelPlan, settings: &Settings) {
    let id = match &plan.object.spec.tunnel_id {
        Some(adopted) => adopted.clone(),
        None => format!("{}-{}", tunnel.namespace, tunnel.name),
    };
    let status = json!({
        "id": id,
        "writtenRules": [""],
        "onlyGeneratedRules": true,
        "connections": 1,
    });
    server.set_status("CloudflareTunnel", tunnel, status);

    let secret = Id::new("Secret", &settings.own(&token_secret_name(&id)));
    server.patch(&secret, &json!({"data": {TOKEN_KEY: "dG9rZW4="}}));
}

fn proxies_run(server: &mut ApiServer, tunnel: &Key, plan: &TunnelPlan) {
    let status = json!({"availableReplicas": 1});
    server.set_status("Deployment", &proxy_name(tunnel), status);

    for gateway in &plan.proxy.gateways {
        let Some(mut service) = gateway_service(tunnel, plan, gateway) else {
            continue;
        };
        let is_new = server.get(&Id::of_object(&service)).is_none();
        if is_new && service["spec"]["clusterIP"].is_null() {
            let taken = server.snapshot.services.len() as u32;
            let address = Ipv4Addr::from_bits(SERVICE_RANGE.to_bits() + taken);
            service["spec"]["clusterIP"] = json!(address);
        }
        server.merge(&service);
    }
}

fn records_are_written(server: &mut ApiServer, translation: &Translation) {
    for record in &translation.records {
        let status = json!({"conditions": [Condition::unless(READY, None)]});
        server.set_status("DnsRecord", &record.key, status);
    }
}

fn applications_are_made(server: &mut ApiServer, translation: &Translation) {
    let keys = json!({"keys": [{"kty": "oct", "alg": "HS256", "k": "Y2hlY2s"}]});
    for (policy, plan) in &translation.access {
        // Each hostname stands for its application's audience.
        let audiences: BTreeMap<_, _> = plan.hosts.keys().map(|host| (host, host)).collect();
        let status = json!({
            "conditions": [Condition::unless(READY, plan.fault.as_ref())],
            "applications": audiences,
            "teamDomain": "team.cloudflareaccess.com",
            "keys": keys.to_string(),
        });
        server.set_status("CloudflareAccessPolicy", policy, status);
    }
}

fn envoy_judges_patterns(server: &mut ApiServer, translation: &Translation) {
    let mut rejected = BTreeMap::new();
    for (_, model) in models(&server.snapshot, translation) {
        rejected.extend(model.refused_patterns());
    }
    if rejected != server.snapshot.verdicts.rejected {
        server.snapshot.verdicts.rejected = rejected;
        server.revision += 1;
    }
}
