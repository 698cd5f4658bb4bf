//! Monitors, pools and load balancers. As at Cloudflare, a write has no precondition, and the last
//! one wins.

use super::request::{ApiRequest, PageSize};
use super::{Outcome, Refusal, no_route, refuse, success, zones};
use crate::cloudflare::state::{Balancing, Permission, State};
use crate::cloudflare::with_id;
use crate::{fields, items, text};
use jiff::Timestamp;
use serde_json::{Value, json};
use std::time::Duration;

const PAGES: PageSize = PageSize {
    default: 100,
    largest: 1000,
};
/// How many objects of a kind the subscription allows.
const MAX_OBJECTS: usize = 20;
const STEERING_POLICIES: [&str; 4] = ["", "off", "geo", "random"];
/// The start of 2026.
const EPOCH: Timestamp = Timestamp::constant(1_767_225_600, 0);

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Monitor,
    Pool,
    Balancer,
}

impl Kind {
    fn objects(self, balancing: &mut Balancing) -> &mut Vec<Value> {
        match self {
            Self::Monitor => &mut balancing.monitors,
            Self::Pool => &mut balancing.pools,
            Self::Balancer => &mut balancing.balancers,
        }
    }

    fn defaults(self) -> Value {
        match self {
            Self::Monitor => json!({
                "type": "http",
                "method": "GET",
                "path": "/",
                "interval": 60,
                "timeout": 5,
                "retries": 2,
            }),
            Self::Pool => json!({
                "enabled": true,
                "check_regions": null,
                "minimum_origins": 1,
                "origins": [],
            }),
            Self::Balancer => json!({
                "enabled": true,
                "proxied": false,
                "steering_policy": "",
                "session_affinity": "none",
                "region_pools": {},
                "country_pools": {},
                "pop_pools": {},
                "random_steering": {"default_weight": 1},
            }),
        }
    }
}

/// `scope` is the id of a load balancer's zone, or of a monitor's or a pool's account.
pub fn handle(
    state: &mut State,
    request: &ApiRequest,
    kind: Kind,
    scope: &str,
    path: &[&str],
) -> Outcome {
    if kind == Kind::Balancer {
        let zone = &state.zones[zones::find(state, scope)?];
        request.require(&zone.account, Permission::Balancers)?;
    } else {
        request.require(scope, Permission::Pools)?;
    }
    if state.balancing.is_unsubscribed && request.method != "GET" {
        return refuse(400, 1002, "load balancing not enabled");
    }

    let mut in_scope = kind.objects(&mut state.balancing).clone();
    in_scope.retain(|object| object["scope"] == scope);
    let [id, part @ ..] = path else {
        return match request.method {
            "GET" => request.page(in_scope.into_iter().map(show), PAGES),
            "POST" if in_scope.len() >= MAX_OBJECTS => invalid("the subscription allows no more"),
            "POST" => {
                let object = new_object(state, kind, scope);
                write(state, kind, object, request.body, &in_scope)
            }
            _ => no_route(),
        };
    };
    let Some(object) = with_id(&in_scope, &json!(id)).cloned() else {
        return refuse(404, 1001, "Object not found");
    };
    match (request.method, part) {
        ("GET", []) => success(show(object)),
        ("GET", ["health"]) => success(show_health(&state.balancing, id)),
        ("PATCH", []) => write(state, kind, object, request.body, &in_scope),
        ("DELETE", []) => delete(&mut state.balancing, kind, id),
        _ => no_route(),
    }
}

fn invalid<T>(message: &str) -> Result<T, Refusal> {
    refuse(400, 1002, format!("{message}: validation failed"))
}

fn new_object(state: &mut State, kind: Kind, scope: &str) -> Value {
    // It is created later than every other, also in simulated time.
    let latest = kind
        .objects(&mut state.balancing)
        .iter()
        .filter_map(|object| text(&object["created_on"]).parse::<Timestamp>().ok())
        .max();
    let created = latest.unwrap_or(EPOCH) + Duration::from_secs(1);

    let mut object = kind.defaults();
    object["id"] = state.new_id().into();
    object["scope"] = scope.into();
    object["description"] = "".into();
    object["created_on"] = format!("{created:.6}").into();
    object
}

/// Applies `changes` to `object`, and stores it if it is then valid.
fn write(
    state: &mut State,
    kind: Kind,
    mut object: Value,
    changes: &Value,
    in_scope: &[Value],
) -> Outcome {
    for (name, value) in fields(changes) {
        if name != "id" && name != "created_on" {
            object[name] = value.clone();
        }
    }
    let has_same_name =
        |other: &Value| other["id"] != object["id"] && other["name"] == object["name"];
    if kind != Kind::Monitor && in_scope.iter().any(has_same_name) {
        return invalid("the name is not unique");
    }
    match kind {
        Kind::Monitor => check_monitor(&state.balancing, &object)?,
        Kind::Pool => {
            fill_in_origins(&mut object);
            check_pool(state, &object)?;
            check_regions(&state.balancing, &object)?;
        }
        Kind::Balancer => check_balancer(state, &object)?,
    }

    let objects = kind.objects(&mut state.balancing);
    match objects
        .iter_mut()
        .find(|stored| stored["id"] == object["id"])
    {
        Some(stored) => *stored = object.clone(),
        None => objects.push(object.clone()),
    }
    success(show(object))
}

/// The scope is the stand-in's own note.
fn show(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.remove("scope");
    }
    object
}

fn delete(balancing: &mut Balancing, kind: Kind, id: &str) -> Outcome {
    let refers_to_it = |other: &Value| other["id"] != id && other.to_string().contains(id);
    if balancing
        .pools
        .iter()
        .chain(&balancing.balancers)
        .any(refers_to_it)
    {
        return invalid("the object is still referenced");
    }
    kind.objects(balancing).retain(|object| object["id"] != id);
    success(json!({"id": id}))
}

fn check_monitor(balancing: &Balancing, monitor: &Value) -> Result<(), Refusal> {
    let least = if balancing.is_enterprise { 10 } else { 60 };
    match monitor["interval"].as_u64() {
        Some(seconds) if (least..=3600).contains(&seconds) => Ok(()),
        _ => invalid(&format!("interval is not in range [{least}, 3600]")),
    }
}

fn check_regions(balancing: &Balancing, pool: &Value) -> Result<(), Refusal> {
    if balancing.is_enterprise || pool["monitor"].is_null() {
        return Ok(());
    }
    match items(&pool["check_regions"]).len() {
        0 => invalid("Probing from every data centre is not allowed with this subscription"),
        1 => Ok(()),
        _ => invalid("the subscription allows one region to probe from"),
    }
}

fn fill_in_origins(pool: &mut Value) {
    let Some(origins) = pool["origins"].as_array_mut() else {
        return;
    };
    for origin in origins.iter_mut().filter_map(Value::as_object_mut) {
        origin.entry("enabled").or_insert(true.into());
        origin.entry("weight").or_insert(1.into());
    }
}

fn check_pool(state: &State, pool: &Value) -> Result<(), Refusal> {
    let name = text(&pool["name"]);
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    if name.is_empty() || !name.bytes().all(is_allowed) {
        return invalid("a name has only letters, digits, - and _");
    }

    let origins = items(&pool["origins"]);
    let addresses: Vec<_> = origins.iter().map(|origin| &origin["address"]).collect();
    let are_weighted = origins.iter().all(|origin| is_weight(&origin["weight"]));
    if origins.is_empty() || has_repeats(&addresses) || !are_weighted {
        return invalid("a pool needs distinct origins, with weights from 0 to 1");
    }

    for host in origins
        .iter()
        .flat_map(|origin| items(&origin["header"]["Host"]))
    {
        let mut zones = state.zones.iter();
        if !zones.any(|zone| zone.account == pool["scope"] && zone.covers(text(host))) {
            return invalid("an origin's Host must lie in a zone of the account");
        }
    }

    let monitor = &pool["monitor"];
    if !monitor.is_null() && with_id(&state.balancing.monitors, monitor).is_none() {
        return invalid("the monitor does not exist");
    }
    Ok(())
}

fn check_balancer(state: &State, balancer: &Value) -> Result<(), Refusal> {
    let zone = &state.zones[zones::find(state, text(&balancer["scope"]))?];
    if !zone.covers(text(&balancer["name"])) {
        return invalid("the name lies outside the zone");
    }

    let mut lists = vec![items(&balancer["default_pools"])];
    for places in ["region_pools", "country_pools", "pop_pools"] {
        lists.extend(fields(&balancer[places]).map(|(_, list)| items(list)));
    }
    if lists
        .iter()
        .any(|list| list.is_empty() || has_repeats(list))
    {
        return invalid("a list of pools is empty or repeats one");
    }

    let weights = &balancer["random_steering"]["pool_weights"];
    let mut pool_ids: Vec<&str> = lists.into_iter().flatten().map(text).collect();
    pool_ids.push(text(&balancer["fallback_pool"]));
    pool_ids.extend(fields(weights).map(|(id, _)| id.as_str()));
    for id in pool_ids {
        let mut pools = state.balancing.pools.iter();
        if !pools.any(|pool| pool["id"] == id && pool["scope"] == zone.account) {
            return invalid("a pool does not exist");
        }
    }

    let are_weighted = fields(weights).all(|(_, weight)| is_weight(weight));
    if !are_weighted || !STEERING_POLICIES.contains(&text(&balancer["steering_policy"])) {
        return invalid("the steering is not valid");
    }
    Ok(())
}

fn is_weight(value: &Value) -> bool {
    value
        .as_f64()
        .is_some_and(|weight| (0.0..=1.0).contains(&weight))
}

fn has_repeats<T: PartialEq>(list: &[T]) -> bool {
    (1..list.len()).any(|index| list[..index].contains(&list[index]))
}

/// A pool is healthy if any of its origins is. One that has not been probed has no `pop_health`.
fn show_health(balancing: &Balancing, pool: &str) -> Value {
    let verdicts: Vec<bool> = balancing
        .health
        .iter()
        .filter(|((id, _), _)| id == pool)
        .map(|(_, is_healthy)| *is_healthy)
        .collect();
    let pop_health = if verdicts.is_empty() {
        Value::Null
    } else {
        json!({"LAB": {"healthy": verdicts.contains(&true)}})
    };
    json!({"pool_id": pool, "pop_health": pop_health})
}
