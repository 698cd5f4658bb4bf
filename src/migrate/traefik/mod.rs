//! Turns Traefik's IngressRoutes into HTTPRoutes.
//!
//! ```text
//!               ┌─ match ─▶ syntax ─▶ matchers ─▶ cases ─┐
//! IngressRoute ─┤                                        ├─▶ order ─▶ http_routes, on a gateway
//!               └─ services, Middlewares ─▶ rule ────────┘
//! ```
//!
//! No route comes out wider or less guarded than it was: `order` has the rules for that.

pub mod case;
mod gateway;
mod http_routes;
pub mod matchers;
mod order;
mod patterns;
mod rule;
mod services;
mod syntax;
#[cfg(test)]
mod tests;

pub(super) use services::implies_https;

use super::inventory::{annotation, items};
use super::origin::Origin;
use super::remark::Remark;
use super::{Migration, Options};
use crate::api::names;
use crate::check::Id;
use crate::model::Key;
use crate::model::hostname::Host;
use crate::model::matcher::PathMatch;
use gateway::Parent;
use itertools::Itertools;
use order::{Fate, Placed};
use rule::{Rule, RuleReader};

/// The kinds that only a move reads, with their plurals.
pub(super) const KINDS: [(&str, &str); 4] = [
    ("IngressRoute", "ingressroutes"),
    ("IngressRouteTCP", "ingressroutetcps"),
    ("IngressRouteUDP", "ingressrouteudps"),
    ("TLSOption", "tlsoptions"),
];

const MIDDLEWARES_ANNOTATION: &str = "traefik.ingress.kubernetes.io/router.middlewares";

pub(super) fn convert(migration: &mut Migration, options: &Options) -> anyhow::Result<()> {
    report_streams(migration, options);
    let rules = read_rules(migration, options);
    let placed = order::place(&rules);

    // Those that were converted before have taken part in the order, and are not written again.
    let mut sources = Vec::new();
    for source in rules.iter().map(|rule| &rule.source).dedup() {
        let names = earlier_routes(migration, source).join(", ");
        if names.is_empty() {
            sources.push(source);
        } else {
            migration.remarks.by_object.remove(source);
            migration.remark(source, Remark::AlreadyConverted { names });
        }
    }
    for rule in rules.iter().filter(|rule| sources.contains(&&rule.source)) {
        report_rule(migration, rule, &placed);
    }
    let cases_of = |source: &Id| -> Vec<&Placed> {
        let kept = placed.iter().filter(|placed| !placed.is_left_out());
        kept.filter(|placed| placed.rule.source == *source)
            .collect()
    };
    sources.retain(|source| !cases_of(source).is_empty());
    if !sources.is_empty() {
        let parent = Parent::provide(migration, options, &sources)?;
        for source in sources {
            let names =
                http_routes::create(&mut migration.inventory, source, &cases_of(source), &parent);
            mark_routes(migration, options, source, &names);
        }
    }
    close_shared_hosts(migration, &placed);
    Ok(())
}

fn report_streams(migration: &mut Migration, options: &Options) {
    let kinds = [
        ("IngressRouteTCP", "TCPRoute or a TLSRoute"),
        ("IngressRouteUDP", "UDPRoute"),
    ];
    for (kind, instead) in kinds {
        for (id, object) in migration.inventory.copies_of_kind(kind) {
            if options.moves(Origin::of_ingress_route(&object).class.as_deref()) {
                migration.remark(&id, Remark::NotHttp { instead });
            } else {
                migration.remark(&id, Remark::OtherClass);
            }
        }
    }
}

fn read_rules(migration: &mut Migration, options: &Options) -> Vec<Rule> {
    let mut rules = Vec::new();
    for (id, object) in migration.inventory.copies_of_kind("IngressRoute") {
        let origin = Origin::of_ingress_route(&object);
        if !options.moves(origin.class.as_deref()) {
            migration.remark(&id, Remark::OtherClass);
            continue;
        }
        if id.key.name.is_empty() {
            let why = "it has no name".into();
            migration.remark(&id, Remark::Unreadable { why });
            continue;
        }
        let mut reader = RuleReader {
            inventory: &migration.inventory,
            id: &id,
            object: &object,
            remarks: Vec::new(),
        };
        rules.extend(reader.read_all());
        for remark in reader.remarks {
            migration.remarks.add(&id, remark);
        }
        migration.origins.insert(id, origin);
    }
    rules
}

/// The names of the HTTPRoutes that were made from an IngressRoute.
fn earlier_routes(migration: &Migration, source: &Id) -> Vec<String> {
    let routes = migration.inventory.of_kind("HTTPRoute");
    routes
        .filter(|(id, _)| id.key.namespace == source.key.namespace)
        .filter(|(_, route)| annotation(route, names::CONVERTED_FROM) == Some(&source.key.name))
        .map(|(id, _)| id.key.name.to_string())
        .collect()
}

fn report_rule(migration: &mut Migration, rule: &Rule, placed: &[Placed]) {
    if let (Some(obstacle), []) = (&rule.obstacle, &rule.cases[..]) {
        let remark = Remark::RuleLeftOut {
            rule: rule.title.clone(),
            obstacle: obstacle.clone(),
        };
        migration.remark(&rule.source, remark);
    }
    for placed in placed
        .iter()
        .filter(|placed| std::ptr::eq(placed.rule, rule))
    {
        let rule = rule.title.clone();
        let remark = match (placed.fate.clone(), &placed.matcher.path) {
            (Fate::Closed(obstacle), _) => Remark::RuleClosed { rule, obstacle },
            (Fate::LeftOut(obstacle), _) => Remark::RuleLeftOut { rule, obstacle },
            (Fate::Served, PathMatch::Segments(prefix)) if !prefix.is_empty() => {
                let prefix = prefix.clone();
                Remark::WholeSegments { prefix }
            }
            (Fate::Served, _) => continue,
        };
        migration.remark(&placed.rule.source, remark);
    }
}

/// Gives the new HTTPRoutes what their IngressRoute says to edgepod, and what `--internal` does.
fn mark_routes(migration: &mut Migration, options: &Options, source: &Id, routes: &[String]) {
    let object = migration.inventory.get(source).cloned().unwrap_or_default();
    let is_internal = options.is_internal(&Origin::of_ingress_route(&object));
    let annotations = object["metadata"]["annotations"].as_object();
    for name in routes {
        let id = Id::new("HTTPRoute", &Key::new(&source.key.namespace, name));
        for (name, value) in annotations.into_iter().flatten() {
            if name.starts_with(names::PREFIX) && name != names::CONVERTED_FROM {
                let value = value.as_str().map_or(value.to_string(), str::to_owned);
                migration.inventory.annotate(&id, name, &value);
            }
        }
        if is_internal {
            migration.inventory.annotate(&id, names::LAN, "only");
            migration.remark(source, Remark::MarkedInternal);
        }
    }
    let names = routes.join(", ");
    migration.remark(source, Remark::Converted { names });
}

/// Traefik lets an Ingress and an IngressRoute share a hostname, and edgepod gives it to one of
/// them. If the other guards a part of it, the one that is left must not serve that part.
fn close_shared_hosts(migration: &mut Migration, placed: &[Placed]) {
    for (id, ingress) in migration.inventory.copies_of_kind("Ingress") {
        let origin = migration.origins.get(&id);
        if !origin.is_some_and(|origin| origin.may_be_traefik) {
            continue;
        }
        let ingress_may_guard = annotation(&ingress, MIDDLEWARES_ANNOTATION).is_some();
        let rules = items(&ingress["spec"]["rules"]).iter();
        for host in rules.filter_map(|rule| Host::parse(rule["host"].as_str()).ok()) {
            for rival in placed.iter().filter(|placed| is_rival(placed, &host)) {
                if rival.may_guard() {
                    close(migration, &id, &id, &host);
                }
                if ingress_may_guard && rival.case.host == host {
                    close_routes(migration, &rival.rule.source, &host);
                }
            }
        }
    }
}

/// A wildcard counts only if Traefik tried it before an Ingress's rule for all of the hostname.
fn is_rival(placed: &Placed, host: &Host) -> bool {
    let priority_of_ingress = format!("Host(`{host}`) && PathPrefix(`/`)").len() as i64;
    let case = placed.case;
    let is_ahead =
        case.host.covers(host) && case.may_take(host) && placed.rule.priority > priority_of_ingress;
    !placed.is_left_out() && (case.host == *host || is_ahead)
}

fn close_routes(migration: &mut Migration, source: &Id, host: &Host) {
    for name in earlier_routes(migration, source) {
        let id = Id::new("HTTPRoute", &Key::new(&source.key.namespace, &name));
        if migration.inventory.is_changed(&id) {
            close(migration, &id, source, host);
        }
    }
}

fn close(migration: &mut Migration, object: &Id, reported_on: &Id, host: &Host) {
    migration
        .inventory
        .annotate(object, names::ACCESS, "required");
    let host = host.clone();
    migration.remark(reported_on, Remark::SharedHost { host });
}
