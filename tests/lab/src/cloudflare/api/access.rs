//! Access applications, reusable policies and service tokens.

use super::request::{ApiRequest, PageSize};
use super::{Outcome, Refusal, no_route, overwrite, refuse, success};
use crate::cloudflare::access::{Access, is_for_people, uris};
use crate::cloudflare::state::{Permission, State, now};
use crate::cloudflare::with_id;
use crate::{items, text};
use ipnet::IpNet;
use serde_json::{Value, json};

const PAGES: PageSize = PageSize {
    default: 25,
    largest: 1000,
};
const DECISIONS: [&str; 4] = ["allow", "deny", "non_identity", "bypass"];
const MAX_DESTINATIONS: usize = 50;
/// Each kind of rule that needs a login, and the field that such a rule needs.
const IDENTITY_RULES: [(&str, &str); 2] = [("email", "email"), ("email_domain", "domain")];
const OTHER_RULES: [(&str, &str); 2] = [("group", "id"), ("service_token", "token_id")];

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Application,
    Policy,
    ServiceToken,
}

impl Kind {
    fn objects(self, access: &mut Access) -> &mut Vec<Value> {
        match self {
            Self::Application => &mut access.applications,
            Self::Policy => &mut access.policies,
            Self::ServiceToken => &mut access.service_tokens,
        }
    }
}

pub fn handle(
    state: &mut State,
    request: &ApiRequest,
    account: &str,
    collection: &str,
    path: &[&str],
) -> Outcome {
    if state.access.team_domain.is_empty() {
        return refuse(403, 9999, "access.api.error.not_enabled");
    }
    if collection == "organizations" {
        request.require(account, Permission::Team)?;
        return success(json!({"name": "lab", "auth_domain": state.access.team_domain}));
    }
    request.require(account, Permission::Access)?;
    let kind = match collection {
        "apps" => Kind::Application,
        "policies" => Kind::Policy,
        "service_tokens" => Kind::ServiceToken,
        _ => return no_route(),
    };
    match path.first() {
        None => handle_collection(state, request, kind),
        Some(id) => handle_one(state, request, kind, &json!(id)),
    }
}

fn handle_collection(state: &mut State, request: &ApiRequest, kind: Kind) -> Outcome {
    match request.method {
        "GET" => {
            let objects = kind.objects(&mut state.access).clone();
            let shown = objects
                .into_iter()
                .map(|object| show(&state.access, object));
            request.page(shown, PAGES)
        }
        "POST" => {
            let assigned = json!({
                "id": state.new_uuid(),
                "aud": state.new_id() + &state.new_id(),
                "created_at": now(),
            });
            store(state, kind, request.body, &assigned)
        }
        _ => no_route(),
    }
}

fn handle_one(state: &mut State, request: &ApiRequest, kind: Kind, id: &Value) -> Outcome {
    let Some(existing) = with_id(kind.objects(&mut state.access), id).cloned() else {
        return refuse(404, 12103, "access.api.error.not_found");
    };
    match request.method {
        "GET" => success(show(&state.access, existing)),
        "PUT" => store(state, kind, request.body, &existing),
        "DELETE" => delete(&mut state.access, kind, id),
        _ => no_route(),
    }
}

/// Stores what was `written`, with those fields of `assigned` that only Cloudflare may set.
fn store(state: &mut State, kind: Kind, written: &Value, assigned: &Value) -> Outcome {
    let mut object = written.clone();
    object["id"] = assigned["id"].clone();
    object["created_at"] = assigned["created_at"].clone();
    match kind {
        Kind::Application => {
            check_application(state, &object)?;
            object["aud"] = assigned["aud"].clone();
        }
        Kind::Policy => {
            check_policy(&state.access, &object)?;
            object["reusable"] = true.into();
        }
        Kind::ServiceToken => {
            object["client_id"] = json!(state.new_id() + ".access");
            object["client_secret"] = json!(state.new_id());
        }
    }

    let objects = kind.objects(&mut state.access);
    objects.retain(|stored| stored["id"] != object["id"]);
    objects.push(object.clone());
    if kind == Kind::Application {
        return success(show(&state.access, object));
    }
    // This is the only answer that holds a service token's secret.
    success(object)
}

fn delete(access: &mut Access, kind: Kind, id: &Value) -> Outcome {
    let uses_it = |application: &Value| with_id(items(&application["policies"]), id).is_some();
    if access.applications.iter().any(uses_it) {
        let message = "access.api.error.conflict: policy is in use by an application";
        return refuse(409, 12132, message);
    }
    kind.objects(access).retain(|object| object["id"] != *id);
    success(json!({"id": id}))
}

/// An application is shown with its policies whole, and a service token without its secret.
fn show(access: &Access, mut object: Value) -> Value {
    object.as_object_mut().unwrap().remove("client_secret");
    if let Some(Value::Array(links)) = object.get_mut("policies") {
        for link in links {
            if let Some(policy) = with_id(&access.policies, &link["id"]) {
                overwrite(link, policy);
            }
        }
    }
    object
}

fn invalid(why: &str) -> Result<(), Refusal> {
    let message = format!("access.api.error.invalid_request: {why}");
    refuse(400, 12130, message)
}

fn check_application(state: &State, application: &Value) -> Result<(), Refusal> {
    if application["type"] != "self_hosted" {
        return invalid("app type is missing or invalid");
    }
    let destinations = uris(application);
    if !destinations.contains(&text(&application["domain"])) {
        return invalid("domain not included in destinations");
    }
    if destinations.len() > MAX_DESTINATIONS {
        return invalid("too many destinations for one app");
    }
    for uri in destinations {
        let host = uri.split_once('/').map_or(uri, |(host, _)| host);
        if !state.zones.iter().any(|zone| zone.covers(host)) {
            return invalid("domain does not belong to zone");
        }
        if uri.contains(['?', '#']) {
            return invalid("a path can have no query or fragment");
        }
        let has_it = |other: &Value| other["id"] != application["id"] && uris(other).contains(&uri);
        if state.access.applications.iter().any(has_it) {
            return refuse(409, 11010, "access.api.error.application_already_exists");
        }
    }
    for link in items(&application["policies"]) {
        if with_id(&state.access.policies, &link["id"]).is_none() {
            return invalid("policy not found");
        }
    }
    Ok(())
}

fn check_policy(access: &Access, policy: &Value) -> Result<(), Refusal> {
    if text(&policy["name"]).is_empty() || !DECISIONS.contains(&text(&policy["decision"])) {
        return invalid("name and decision are required");
    }
    if items(&policy["include"]).is_empty() {
        return invalid("include field should not be empty");
    }
    let lists = ["include", "require", "exclude"];
    for rule in lists.iter().flat_map(|list| items(&policy[list])) {
        if !is_known_rule(rule) {
            return invalid("invalid rule");
        }
        if !is_for_people(policy) && is_one_of(IDENTITY_RULES, rule) {
            return invalid("this decision takes no identity rule");
        }
        let token = &rule["service_token"]["token_id"];
        if !token.is_null() && with_id(&access.service_tokens, token).is_none() {
            return invalid("service token not found");
        }
    }
    Ok(())
}

fn is_known_rule(rule: &Value) -> bool {
    let country = text(&rule["geo"]["country_code"]);
    is_one_of(IDENTITY_RULES, rule)
        || is_one_of(OTHER_RULES, rule)
        || rule["everyone"].is_object()
        || text(&rule["ip"]["ip"]).parse::<IpNet>().is_ok()
        || (country.len() == 2 && country.bytes().all(|letter| letter.is_ascii_uppercase()))
}

fn is_one_of(kinds: [(&str, &str); 2], rule: &Value) -> bool {
    let mut kinds = kinds.iter();
    kinds.any(|(kind, field)| rule[kind][field].is_string())
}
