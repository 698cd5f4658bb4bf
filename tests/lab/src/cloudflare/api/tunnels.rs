//! Tunnels, their configurations and their connections.

use super::request::{ApiRequest, PageSize};
use super::{Outcome, Refusal, no_route, refuse, success};
use crate::cloudflare::state::{Connection, Permission, State, Tunnel, now};
use crate::{items, text};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use std::collections::BTreeMap;

const PAGES: PageSize = PageSize {
    default: 20,
    largest: 1000,
};
const MAX_CONFIGURATION_BYTES: usize = 1_000_000;
/// The fields of an `originRequest` that hold a time.
const DURATIONS: [&str; 4] = [
    "connectTimeout",
    "tlsTimeout",
    "tcpKeepAlive",
    "keepAliveTimeout",
];

pub fn handle(state: &mut State, request: &ApiRequest, account: &str, path: &[&str]) -> Outcome {
    request.require(account, Permission::Tunnel)?;
    match (request.method, path) {
        ("GET", []) => list(state, request, account),
        ("POST", []) => create(state, account, request.body),
        (_, []) => no_route(),
        (_, [id, part @ ..]) => handle_one(state, request, account, id, part),
    }
}

fn handle_one(
    state: &mut State,
    request: &ApiRequest,
    account: &str,
    id: &str,
    part: &[&str],
) -> Outcome {
    // A deleted tunnel can still be read, but nothing else can be done with it.
    let is_plain_read = request.method == "GET" && part.is_empty();
    let found = state.tunnels.iter().position(|tunnel| {
        tunnel.account == account
            && tunnel.id == id
            && (tunnel.deleted_at.is_none() || is_plain_read)
    });
    let Some(index) = found else {
        return refuse(404, 1003, "Tunnel not found");
    };
    match (request.method, part) {
        ("GET", []) => success(show(state, &state.tunnels[index])),
        ("PATCH", []) => patch(state, index, request.body),
        ("DELETE", []) => {
            if !request.has_flag("cascade") {
                check_unused(state, id)?;
            }
            success(delete(state, index))
        }
        ("GET", ["token"]) => success(state.tunnels[index].token().into()),
        ("GET", ["connections"]) => success(show_connectors(state, id)),
        ("DELETE", ["connections"]) => {
            state.connections.retain(|connection| {
                connection.tunnel != id || !request.passes("client_id", &connection.connector)
            });
            success(Value::Null)
        }
        ("GET", ["configurations"]) => success(show_configuration(&state.tunnels[index])),
        ("PUT", ["configurations"]) => {
            configure(&mut state.tunnels[index], &request.body["config"])
        }
        _ => no_route(),
    }
}

impl Tunnel {
    /// The token with which a cloudflared runs this tunnel.
    pub fn token(&self) -> String {
        let secret = BASE64_STANDARD.encode(&self.secret);
        let token = json!({"a": self.account, "t": self.id, "s": secret});
        BASE64_STANDARD.encode(token.to_string())
    }

    fn config_source(&self) -> &'static str {
        if self.remote { "cloudflare" } else { "local" }
    }
}

fn list(state: &State, request: &ApiRequest, account: &str) -> Outcome {
    let listed = state.tunnels.iter().filter(|tunnel| {
        tunnel.account == account
            && tunnel.deleted_at.is_some() == request.has_flag("is_deleted")
            && request.passes("name", &tunnel.name)
            && request.passes("uuid", &tunnel.id)
    });
    request.page(listed.map(|tunnel| show(state, tunnel)), PAGES)
}

fn show(state: &State, tunnel: &Tunnel) -> Value {
    let mut shown = json!({
        "id": tunnel.id,
        "account_tag": tunnel.account,
        "name": tunnel.name,
        "created_at": tunnel.created_at,
        "deleted_at": tunnel.deleted_at,
        "conns_active_at": null,
        "conns_inactive_at": null,
        "config_src": tunnel.config_source(),
        "remote_config": tunnel.remote,
        "tun_type": "cfd_tunnel",
        "metadata": {},
    });
    if state.connections_of(&tunnel.id).any(Connection::is_live) {
        shown["status"] = json!("healthy");
        shown["conns_active_at"] = json!(tunnel.active_at);
    } else {
        let was_ever_active = tunnel.active_at.is_some();
        shown["status"] = json!(if was_ever_active { "down" } else { "inactive" });
        shown["conns_inactive_at"] =
            json!(tunnel.inactive_at.as_ref().unwrap_or(&tunnel.created_at));
    }
    shown
}

fn create(state: &mut State, account: &str, body: &Value) -> Outcome {
    let name = free_name(state, account, &body["name"])?;
    let secret = match read_secret(&body["tunnel_secret"])? {
        Some(secret) => secret,
        None => state.new_id().into_bytes(),
    };
    let tunnel = Tunnel {
        id: state.new_uuid(),
        account: account.into(),
        name,
        secret,
        remote: body["config_src"] == "cloudflare",
        config: Value::Null,
        version: 0,
        created_at: now(),
        deleted_at: None,
        active_at: None,
        inactive_at: None,
    };
    let mut result = show(state, &tunnel);
    result["token"] = tunnel.token().into();
    state.tunnels.push(tunnel);
    success(result)
}

fn patch(state: &mut State, index: usize, body: &Value) -> Outcome {
    let secret = read_secret(&body["tunnel_secret"])?;
    let name = &body["name"];
    if !name.is_null() && *name != state.tunnels[index].name {
        state.tunnels[index].name = free_name(state, &state.tunnels[index].account, name)?;
    }
    if let Some(secret) = secret {
        state.tunnels[index].secret = secret;
    }
    success(show(state, &state.tunnels[index]))
}

fn free_name(state: &State, account: &str, name: &Value) -> Result<String, Refusal> {
    let name = text(name);
    if name.is_empty() {
        return refuse(400, 1001, "A tunnel needs a name");
    }
    let mut tunnels = state.live_tunnels();
    if tunnels.any(|tunnel| tunnel.account == account && tunnel.name == name) {
        return refuse(409, 1013, "You already have a tunnel with this name.");
    }
    Ok(name.into())
}

fn read_secret(written: &Value) -> Result<Option<Vec<u8>>, Refusal> {
    if written.is_null() {
        return Ok(None);
    }
    match BASE64_STANDARD.decode(text(written)) {
        Ok(secret) if secret.len() >= 32 => Ok(Some(secret)),
        _ => refuse(
            400,
            1001,
            "tunnel_secret must be base64 of at least 32 bytes",
        ),
    }
}

/// A closed connection that has not been cleaned away counts too.
fn check_unused(state: &State, id: &str) -> Result<(), Refusal> {
    if state.connections_of(id).next().is_some() {
        let message = "Cannot delete tunnel because it has active connections.";
        return refuse(400, 1022, message);
    }
    if state.routes.iter().any(|route| leads_to(route, id)) {
        let message = "Cannot delete tunnel because it has private network routes.";
        return refuse(400, 1023, message);
    }
    Ok(())
}

fn leads_to(route: &Value, tunnel: &str) -> bool {
    route["tunnel_id"] == tunnel && route["deleted_at"].is_null()
}

/// Deletes a tunnel with its connections and routes.
fn delete(state: &mut State, index: usize) -> Value {
    let tunnel = &mut state.tunnels[index];
    tunnel.deleted_at = Some(now());
    state
        .connections
        .retain(|connection| connection.tunnel != tunnel.id);
    for route in &mut state.routes {
        if leads_to(route, &tunnel.id) {
            route["deleted_at"] = now().into();
        }
    }
    show(state, &state.tunnels[index])
}

fn show_connectors(state: &State, tunnel: &str) -> Value {
    let mut by_connector: BTreeMap<&str, Vec<&Connection>> = BTreeMap::new();
    for connection in state.connections_of(tunnel).filter(|one| one.is_live()) {
        by_connector
            .entry(&connection.connector)
            .or_default()
            .push(connection);
    }
    let mut connectors = Vec::new();
    for (id, connections) in by_connector {
        connectors.push(json!({
            "id": id,
            "version": connections[0].version,
            "run_at": connections[0].opened_at,
            "config_version": connections[0].config_version,
            "conns": connections.into_iter().map(show_connection).collect::<Value>(),
        }));
    }
    connectors.into()
}

fn show_connection(connection: &Connection) -> Value {
    json!({
        "id": connection.id,
        "client_id": connection.connector,
        "colo_name": "LAB",
        "opened_at": connection.opened_at,
        "is_pending_reconnect": false,
    })
}

fn show_configuration(tunnel: &Tunnel) -> Value {
    json!({
        "tunnel_id": tunnel.id,
        "account_id": tunnel.account,
        "version": tunnel.version,
        "source": tunnel.config_source(),
        "created_at": tunnel.created_at,
        "config": tunnel.config,
    })
}

/// Giving a tunnel a configuration makes it a remotely managed one.
fn configure(tunnel: &mut Tunnel, config: &Value) -> Outcome {
    if let Err(complaint) = check_configuration(config) {
        let message = format!("Bad Configuration: Validation failed: {complaint}");
        return refuse(400, 1056, message);
    }
    tunnel.config = config.clone();
    tunnel.config["warp-routing"] = json!({"enabled": false});
    tunnel.config["__configuration_flags"] = json!({"no-autoupdate": "true"});
    tunnel.remote = true;
    tunnel.version += 1;
    success(show_configuration(tunnel))
}

fn check_configuration(config: &Value) -> Result<(), &'static str> {
    if config.to_string().len() > MAX_CONFIGURATION_BYTES {
        return Err("the configuration is too large");
    }
    let rules = items(&config["ingress"]);
    let first_catch_all = rules.iter().position(catches_all);
    if first_catch_all.is_none_or(|index| index + 1 != rules.len()) {
        return Err("the last ingress rule, and only the last, must match all URLs");
    }
    if !rules.iter().all(has_service_with_no_path) {
        return Err("each rule needs a service with no path");
    }
    if rules
        .iter()
        .any(|rule| text(&rule["hostname"]).contains(':'))
    {
        return Err("a hostname cannot contain a port");
    }
    if !rules.iter().chain([config]).all(has_whole_seconds) {
        return Err("durations are whole seconds");
    }
    Ok(())
}

fn catches_all(rule: &Value) -> bool {
    matches!(text(&rule["hostname"]), "" | "*") && text(&rule["path"]).is_empty()
}

fn has_service_with_no_path(rule: &Value) -> bool {
    let service = text(&rule["service"]);
    match service.split_once("://") {
        Some((_, after_scheme)) => !after_scheme.contains('/'),
        None => !service.is_empty(),
    }
}

/// Both a rule and a whole configuration may have an `originRequest`.
fn has_whole_seconds(settings: &Value) -> bool {
    DURATIONS.iter().all(|name| {
        let time = &settings["originRequest"][name];
        time.is_null() || time.is_u64()
    })
}
