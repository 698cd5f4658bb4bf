//! Writes the HTTPRoutes of one IngressRoute, and the RoutePolicies that they need.
//!
//! An HTTPRoute has one list of hostnames, one of parents and one policy for all of its rules. So
//! an IngressRoute becomes as many as its rules differ in those.

use super::gateway::Parent;
use super::order::{Fate, Listeners, MAX_RULES, Placed};
use crate::api::{gateway, names, traefik};
use crate::check::Id;
use crate::migrate::inventory::Inventory;
use crate::model::hostname::Host;
use crate::model::matcher::{Matcher, PathMatch, TextMatch};
use crate::model::{Key, Kind};
use itertools::Itertools;
use serde_json::{Value, json};
use std::collections::BTreeMap;

const MAX_HOSTNAMES: usize = 16;
/// An HTTPRoute may have 128 matches in all.
const MAX_MATCHES: usize = 128 / MAX_RULES;
/// A name may have 253 bytes, and must leave room for a number.
const MAX_STEM: usize = 240;

/// What the hostnames of one HTTPRoute have in common.
#[derive(PartialEq)]
struct Content {
    listeners: Listeners,
    policy: Value,
    rules: Vec<Value>,
}

/// `placed` are the IngressRoute's cases, in Traefik's order. Returns the names of the HTTPRoutes.
pub fn create(
    inventory: &mut Inventory,
    source: &Id,
    placed: &[&Placed],
    parent: &Parent,
) -> Vec<String> {
    let file = inventory.file(source).unwrap_or_default().to_owned();
    let mut names = Vec::new();
    for (content, hosts) in by_content(placed) {
        let parts = hosts.chunks(MAX_HOSTNAMES);
        for (hosts, rules) in parts.cartesian_product(content.rules.chunks(MAX_RULES)) {
            let name = free_name(inventory, &source.key);
            let metadata = json!({"name": name, "namespace": source.key.namespace});
            let mut route = json!({
                "apiVersion": Kind::HTTPRoute.api_version(),
                "kind": "HTTPRoute",
                "metadata": metadata,
                "spec": {"parentRefs": parent.references(content.listeners, hosts), "rules": rules},
            });
            route["metadata"]["annotations"][names::CONVERTED_FROM] = json!(source.key.name);
            if !hosts.iter().any(Host::is_any) {
                route["spec"]["hostnames"] = json!(hosts);
            }
            inventory.create(&file, route);
            if !content.policy.is_null() {
                inventory.create(&file, route_policy(&metadata, &content.policy));
            }
            names.push(name);
        }
    }
    names
}

/// Gathers the hostnames that have the same rules. Rules for any hostname stay apart.
fn by_content(placed: &[&Placed]) -> Vec<(Content, Vec<Host>)> {
    let mut by_host: BTreeMap<(&Host, String), Vec<&Placed>> = BTreeMap::new();
    for placed in placed.iter().filter(|placed| !placed.is_left_out()) {
        let group = format!("{:?} {}", placed.listeners, placed.rule.backends.policy);
        let cases = by_host.entry((&placed.case.host, group)).or_default();
        cases.push(placed);
    }
    let mut contents: Vec<(Content, Vec<Host>)> = Vec::new();
    for ((host, _), cases) in by_host {
        let content = Content {
            listeners: cases[0].listeners,
            policy: cases[0].rule.backends.policy.clone(),
            rules: rules(&cases),
        };
        let mut earlier = contents.iter_mut();
        match earlier.find(|(other, hosts)| *other == content && !hosts[0].is_any()) {
            Some((_, hosts)) if !host.is_any() => hosts.push(host.clone()),
            _ => contents.push((content, vec![host.clone()])),
        }
    }
    contents
}

fn rules(cases: &[&Placed]) -> Vec<Value> {
    let go_together = |first: &&Placed, second: &&Placed| {
        std::ptr::eq(first.rule, second.rule) && first.fate == second.fate
    };
    cases
        .chunk_by(go_together)
        .flat_map(|cases| cases.chunks(MAX_MATCHES))
        .map(rule)
        .collect()
}

/// A rule with no backend answers 500.
fn rule(cases: &[&Placed]) -> Value {
    let matches = cases.iter().map(|placed| written_match(&placed.matcher));
    let mut rule = json!({"matches": matches.collect::<Vec<_>>()});
    let Placed {
        rule: written,
        fate,
        ..
    } = cases[0];
    if *fate != Fate::Served {
        return rule;
    }
    if !written.middlewares.is_empty() {
        rule["filters"] = written
            .middlewares
            .iter()
            .map(|name| filter(name))
            .collect();
    }
    if !written.backends.references.is_empty() {
        rule["backendRefs"] = json!(written.backends.references);
    }
    rule
}

fn filter(middleware: &str) -> Value {
    json!({
        "type": "ExtensionRef",
        "extensionRef": {"group": traefik::GROUP, "kind": traefik::MIDDLEWARE, "name": middleware},
    })
}

fn written_match(matcher: &Matcher) -> Value {
    let (kind, value) = match &matcher.path {
        PathMatch::Exact(path) => ("Exact", path.as_str()),
        PathMatch::Regex(pattern) => ("RegularExpression", pattern.as_str()),
        PathMatch::Segments(prefix) if !prefix.is_empty() => ("PathPrefix", prefix.as_str()),
        _ => ("PathPrefix", "/"),
    };
    let mut written = json!({"path": {"type": kind, "value": value}});
    if let Some(method) = &matcher.method {
        written["method"] = json!(method);
    }
    for (field, conditions) in [
        ("headers", &matcher.headers),
        ("queryParams", &matcher.query),
    ] {
        if !conditions.is_empty() {
            written[field] = conditions.iter().map(written_condition).collect();
        }
    }
    written
}

fn written_condition((name, value): &(String, TextMatch)) -> Value {
    match value {
        TextMatch::Exact(value) => json!({"name": name, "value": value}),
        TextMatch::Regex(value) => {
            json!({"name": name, "type": "RegularExpression", "value": value})
        }
    }
}

fn route_policy(metadata: &Value, fields: &Value) -> Value {
    let mut spec = fields.clone();
    let target = json!({"group": gateway::GROUP, "kind": "HTTPRoute", "name": metadata["name"]});
    spec["targetRefs"] = json!([target]);
    json!({
        "apiVersion": format!("{}/v1alpha1", names::GROUP),
        "kind": "RoutePolicy",
        "metadata": metadata,
        "spec": spec,
    })
}

/// The IngressRoute's own name, or that with the lowest number which overwrites nothing.
fn free_name(inventory: &Inventory, source: &Key) -> String {
    let is_taken = |name: &str| {
        let key = Key::new(&source.namespace, name);
        let is_reserved = key != *source && inventory.find("IngressRoute", &key).is_some();
        let mut kinds = ["HTTPRoute", "RoutePolicy"].iter();
        is_reserved || kinds.any(|kind| inventory.find(kind, &key).is_some())
    };
    let stem = &source.name[..source.name.floor_char_boundary(MAX_STEM)];
    let mut name = source.name.to_string();
    let mut number = 1;
    while is_taken(&name) {
        number += 1;
        name = format!("{}-{number}", stem.trim_end_matches('.'));
    }
    name
}
