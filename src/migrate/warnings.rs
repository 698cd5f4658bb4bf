//! Finds what the translation accepts, and what the user probably does not mean.

use super::Migration;
use super::inventory::{items, label};
use super::origin::Origin;
use super::private_ranges::is_private_range;
use super::remark::Remark;
use crate::api::collection::group_of;
use crate::api::names;
use crate::check::{Id, Outcome};
use crate::model::Key;
use crate::model::policy::Demand;
use crate::model::route::{Action, Route};
use crate::model::upstream::ServicePort;
use crate::translate::Snapshot;
use serde_json::Value;

/// A class or an entry point with one of these words in its name was probably not public.
const INTERNAL_WORDS: [&str; 8] = [
    "internal",
    "int",
    "intranet",
    "private",
    "lan",
    "local",
    "vpn",
    "tailscale",
];

/// The keys of ingress-nginx's ConfigMap that can guard every Ingress.
const GLOBAL_NGINX_GUARDS: [&str; 9] = [
    "global-auth-url",
    "whitelist-source-range",
    "denylist-source-range",
    "block-cidrs",
    "block-user-agents",
    "block-referers",
    "enable-modsecurity",
    "server-snippet",
    "location-snippet",
];

/// Warns of guards that are written where edgepod does not read.
pub fn about_other_controllers(migration: &mut Migration) {
    let mut on_objects = Vec::new();
    for (id, object) in migration.inventory.all() {
        let title = format!("{} {}", id.kind, id.key);
        for setting in global_settings(id, object) {
            let object = title.clone();
            let remark = Remark::GlobalSetting { object, setting };
            migration.remarks.general.push(remark);
        }
        if Snapshot::collection_of(object).is_none() && group_of(object) != Some(names::GROUP) {
            for target in policy_targets(id, object) {
                let policy = title.clone();
                on_objects.push((target, Remark::ForeignPolicy { policy }));
            }
        }
    }
    for (target, remark) in on_objects {
        if migration.inventory.get(&target).is_some() {
            migration.remark(&target, remark);
        }
    }
}

fn global_settings(id: &Id, object: &Value) -> Vec<String> {
    let mut settings = Vec::new();
    match (id.kind.as_str(), label(object, names::APP)) {
        ("ConfigMap", Some("ingress-nginx")) => {
            for key in GLOBAL_NGINX_GUARDS {
                if !matches!(object["data"][key].as_str(), None | Some("" | "false")) {
                    settings.push(key.to_owned());
                }
            }
        }
        ("Deployment" | "DaemonSet", Some("traefik")) => {
            let containers = items(&object["spec"]["template"]["spec"]["containers"]);
            let flags = containers
                .iter()
                .flat_map(|traefik| items(&traefik["args"]));
            for flag in flags.filter_map(Value::as_str) {
                if flag.to_ascii_lowercase().contains(".http.middlewares") {
                    settings.push(flag.to_owned());
                }
            }
        }
        _ => {}
    }
    settings
}

/// The Gateways and routes that an object names in the way of the Gateway API's policies.
fn policy_targets(id: &Id, policy: &Value) -> Vec<Id> {
    let spec = &policy["spec"];
    let mut targets = Vec::new();
    for target in items(&spec["targetRefs"])
        .iter()
        .chain([&spec["targetRef"]])
    {
        if let (Some(kind), Some(name)) = (target["kind"].as_str(), target["name"].as_str())
            && (kind == "Gateway" || kind.ends_with("Route"))
        {
            targets.push(Id::new(kind, &Key::new(&id.key.namespace, name)));
        }
    }
    targets
}

/// Warns of the routes that the translation serves.
pub fn about_routes(migration: &mut Migration, outcome: &Outcome) {
    for listener in outcome.translation().model.listeners.values() {
        let is_public = listener.origin.is_fed_by_cloudflared();
        for route in listener.routes.iter().filter(|route| !route.is_closed) {
            let id = migration.written_as(&Id::from(&route.rule.source));
            let origin = migration.origins.get(&id);
            let mut remarks = Vec::new();
            if is_public && admits_only_private_addresses(route) {
                let host = route.host.clone();
                remarks.push(Remark::PrivateRanges { host });
            }
            if is_public && let Some(name) = origin.and_then(internal_name) {
                let name = name.clone();
                remarks.push(Remark::SoundsInternal { name });
            }
            if id.kind == "Ingress" && origin.is_some_and(|origin| origin.may_be_traefik) {
                remarks.extend(implied_https(outcome.snapshot(), route));
            }
            for remark in remarks {
                migration.remark(&id, remark);
            }
        }
    }
}

fn admits_only_private_addresses(route: &Route) -> bool {
    route.rule.demands().iter().any(|demand| match &**demand {
        Demand::Addresses(list) => {
            !list.allow.is_empty() && list.allow.iter().all(is_private_range)
        }
        _ => false,
    })
}

/// An object that is also on an entry point for the public was meant to be public.
fn internal_name(origin: &Origin) -> Option<&String> {
    if let Some(class) = &origin.class
        && sounds_internal(class)
    {
        return Some(class);
    }
    if origin.entry_points.iter().all(|name| sounds_internal(name)) {
        return origin.entry_points.first();
    }
    None
}

fn sounds_internal(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let mut words = name.split(|character: char| !character.is_ascii_alphabetic());
    words.any(|word| INTERNAL_WORDS.contains(&word)) || name.contains("internal")
}

fn implied_https(snapshot: &Snapshot, route: &Route) -> Option<Remark> {
    let Action::Forward(forward) = &route.rule.action else {
        return None;
    };
    let destinations = forward.destinations.iter();
    let mut upstreams = destinations.filter_map(|destination| destination.upstream.as_ref());
    let upstream = upstreams.find(|upstream| {
        upstream.transport.tls.is_none() && was_https(snapshot, &upstream.target)
    })?;
    Some(Remark::ImpliedHttps {
        service: upstream.target.service.clone(),
        port: upstream.target.port,
    })
}

fn was_https(snapshot: &Snapshot, target: &ServicePort) -> bool {
    let service = snapshot.services.get(&target.service);
    let specs = service.iter().flat_map(|service| &service.spec);
    let mut ports = specs.flat_map(|spec| &spec.ports).flatten();
    let port = ports.find(|port| port.port == i32::from(target.port));
    let name = port.and_then(|port| port.name.as_deref());
    super::traefik::implies_https(target.port, name.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_sounds_internal_by_its_words() {
        let cases = [
            ("nginx-internal", true),
            ("websecureInternal", true),
            ("lan2", true),
            ("web-int", true),
            ("nginx", false),
            ("plant", false),
            ("internet", false),
        ];
        for (name, expected) in cases {
            assert_eq!(sounds_internal(name), expected, "{name}");
        }
    }
}
