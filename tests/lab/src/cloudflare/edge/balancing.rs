//! Load balancers at work. Monitors probe through the tunnels, and visitors are steered by what
//! they find.
//!
//! A visitor says where it is in the headers `lab-country` and `lab-region`.

use super::carrier::Cargo;
use super::{TUNNEL_SUFFIX, pick_connection};
use crate::cloudflare::state::{Balancing, State};
use crate::cloudflare::{Cloudflare, with_id, without_port};
use crate::http::{full, header_text};
use crate::{items, text};
use http::{HeaderMap, Request, StatusCode};
use serde_json::Value;
use std::time::Duration;
use tokio::time::{sleep, timeout};

/// A monitor's own interval is ignored, so that tests need not wait a minute.
const PROBE_INTERVAL: Duration = Duration::from_millis(300);
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

/// Where a load balancer sends a visitor.
#[derive(Default)]
pub struct Steered {
    /// There is no tunnel if not even the fallback pool has an origin.
    pub tunnel: Option<String>,
    pub cookie: Option<String>,
}

/// Returns `None` if `host` has no load balancer, and so DNS decides.
pub fn steer(state: &State, host: &str, headers: &HeaderMap) -> Option<Steered> {
    let balancing = &state.balancing;
    let balancer = balancer_for(state, &without_port(host).to_lowercase())?;
    let healthy_pools: Vec<&Value> = pool_ids(balancer, headers)
        .iter()
        .filter_map(|id| enabled_pool(balancing, id))
        .filter(|pool| !healthy_origins(balancing, pool).is_empty())
        .collect();
    if let Some(pool) = choose_pool(balancer, &healthy_pools, headers) {
        return Some(steer_to(balancer, pool, &healthy_origins(balancing, pool)));
    }
    // The fallback pool is used whatever its health.
    match enabled_pool(balancing, &balancer["fallback_pool"]) {
        Some(pool) => Some(steer_to(balancer, pool, &enabled_origins(pool))),
        None => Some(Steered::default()),
    }
}

/// A load balancer of the host's own name beats a record, and a record beats a wildcard's balancer.
fn balancer_for<'a>(state: &'a State, host: &str) -> Option<&'a Value> {
    let named = |name: &str| {
        state.balancing.balancers.iter().find(|balancer| {
            balancer["name"] == name && balancer["enabled"] == true && balancer["proxied"] == true
        })
    };
    if let Some(balancer) = named(host) {
        return Some(balancer);
    }
    let mut dots = host.match_indices('.');
    let wildcard = dots.find_map(|(dot, _)| named(&format!("*{}", &host[dot..])))?;
    if state.zones.iter().any(|zone| zone.has_record(host)) {
        return None;
    }
    Some(wildcard)
}

/// The pools for the visitor's country or region, or else the default ones.
fn pool_ids<'a>(balancer: &'a Value, headers: &HeaderMap) -> &'a [Value] {
    if matches!(text(&balancer["steering_policy"]), "geo" | "") {
        let for_country = &balancer["country_pools"][header_text(headers, "lab-country")];
        let for_region = &balancer["region_pools"][header_text(headers, "lab-region")];
        if let Some(ids) = for_country.as_array().or(for_region.as_array()) {
            return ids;
        }
    }
    items(&balancer["default_pools"])
}

fn choose_pool<'a>(
    balancer: &Value,
    pools: &[&'a Value],
    headers: &HeaderMap,
) -> Option<&'a Value> {
    for pool in pools {
        if let Some(cookie) = affinity_cookie(balancer, pool)
            && header_text(headers, "cookie").contains(&cookie)
        {
            return Some(pool);
        }
    }
    if balancer["steering_policy"] != "random" {
        return pools.first().copied();
    }
    let steering = &balancer["random_steering"];
    let default_weight = steering["default_weight"].as_f64().unwrap_or(1.0);
    draw(pools, |pool| {
        let weight = &steering["pool_weights"][text(&pool["id"])];
        weight.as_f64().unwrap_or(default_weight)
    })
}

fn steer_to(balancer: &Value, pool: &Value, origins: &[&Value]) -> Steered {
    let origin = draw(origins, |origin| origin["weight"].as_f64().unwrap_or(1.0));
    Steered {
        tunnel: origin.map(|origin| tunnel_of(origin).into()),
        cookie: affinity_cookie(balancer, pool),
    }
}

/// The cookie that keeps a visitor with `pool`, if the load balancer sets one.
fn affinity_cookie(balancer: &Value, pool: &Value) -> Option<String> {
    if balancer["session_affinity"] == "none" {
        return None;
    }
    Some(format!("__cflb={}", text(&pool["id"])))
}

/// Picks one of `choices` at random, each in proportion to its weight.
fn draw<'a>(choices: &[&'a Value], weight: impl Fn(&Value) -> f64) -> Option<&'a Value> {
    let total: f64 = choices.iter().map(|choice| weight(choice)).sum();
    let mut lot = fastrand::f64() * total;
    for choice in choices {
        lot -= weight(choice);
        if lot < 0.0 {
            return Some(choice);
        }
    }
    None
}

fn enabled_pool<'a>(balancing: &'a Balancing, id: &Value) -> Option<&'a Value> {
    with_id(&balancing.pools, id).filter(|pool| pool["enabled"] == true)
}

fn enabled_origins(pool: &Value) -> Vec<&Value> {
    let origins = items(&pool["origins"]).iter();
    origins.filter(|origin| origin["enabled"] == true).collect()
}

/// In a pool with no monitor, every origin counts as healthy.
fn healthy_origins<'a>(balancing: &Balancing, pool: &'a Value) -> Vec<&'a Value> {
    let mut origins = enabled_origins(pool);
    if !pool["monitor"].is_null() {
        origins.retain(|origin| balancing.health.get(&health_key(pool, origin)) == Some(&true));
    }
    origins
}

fn health_key(pool: &Value, origin: &Value) -> (String, String) {
    (text(&pool["id"]).into(), text(&origin["address"]).into())
}

fn tunnel_of(origin: &Value) -> &str {
    text(&origin["address"]).trim_end_matches(TUNNEL_SUFFIX)
}

/// Probes the origins of every pool that has a monitor. Never returns.
pub async fn monitor(cloudflare: Cloudflare) {
    loop {
        sleep(PROBE_INTERVAL).await;
        let balancing = cloudflare.state().balancing.clone();
        for pool in &balancing.pools {
            let Some(monitor) = with_id(&balancing.monitors, &pool["monitor"]) else {
                continue;
            };
            for origin in items(&pool["origins"]) {
                let is_healthy = passes(&cloudflare, monitor, origin).await;
                let health = &mut cloudflare.state().balancing.health;
                health.insert(health_key(pool, origin), is_healthy);
            }
        }
    }
}

async fn passes(cloudflare: &Cloudflare, monitor: &Value, origin: &Value) -> bool {
    let Ok(Some(status)) = timeout(PROBE_TIMEOUT, probe(cloudflare, monitor, origin)).await else {
        return false;
    };
    // The monitor expects a status such as `200`, or a class such as `2xx`.
    let expected = text(&monitor["expected_codes"]).trim_end_matches('x');
    status.as_str().starts_with(expected)
}

/// Only an HTTPS monitor with a `Host` header gets through a tunnel.
async fn probe(cloudflare: &Cloudflare, monitor: &Value, origin: &Value) -> Option<StatusCode> {
    if monitor["type"] != "https" {
        return None;
    }
    let host = host_header(origin).or(host_header(monitor))?;
    let request = Request::builder()
        .method(text(&monitor["method"]))
        .uri(format!("https://{host}{}", text(&monitor["path"])))
        .header("x-forwarded-proto", "https")
        .body(full(""))
        .ok()?;
    let connection = pick_connection(&cloudflare.state(), tunnel_of(origin))?;
    let reply = connection.send(Cargo::Http, request).await.ok()?;
    Some(reply.status())
}

fn host_header(object: &Value) -> Option<&str> {
    object["header"]["Host"][0].as_str()
}
