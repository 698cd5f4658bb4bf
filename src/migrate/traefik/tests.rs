//! Converts IngressRoutes, translates the result, and asks the model who gets each request.

use crate::check::read::Manifest;
use crate::migrate::{Migration, Options};
use crate::model::Key;
use crate::model::matcher::PathMatch;
use crate::model::route::{Action, Route};
use crate::translate::Settings;
use regex::Regex;
use serde_json::{Value, json};

const OBJECTS: &str = "
- {apiVersion: traefik.io/v1alpha1, kind: Middleware, metadata: {name: auth}, spec: {ipAllowList: {sourceRange: [192.0.2.0/24]}}}
- {kind: Service, metadata: {name: open}, spec: {ports: [{port: 80}]}}
- {kind: Service, metadata: {name: other}, spec: {ports: [{port: 80}]}}
- {kind: Service, metadata: {name: guarded}, spec: {ports: [{port: 80}]}}
";

/// A rule for the hostname `a.test`. The one that leads to `guarded` has a guard.
fn rule(rest: &str, service: &str) -> Value {
    let mut rule = json!({
        "match": format!("Host(`a.test`){rest}"),
        "services": [{"name": service, "port": 80}],
    });
    if service == "guarded" {
        rule["middlewares"] = json!([{"name": "auth"}]);
    }
    rule
}

fn with(mut rule: Value, fields: Value) -> Value {
    json_patch::merge(&mut rule, &fields);
    rule
}

fn ingress_route(name: &str, entry_point: &str, rules: &[Value]) -> Value {
    json!({
        "apiVersion": "traefik.io/v1alpha1",
        "kind": "IngressRoute",
        "metadata": {"name": name},
        "spec": {"entryPoints": [entry_point], "routes": rules},
    })
}

fn settings() -> Settings {
    let settings = json!({
        "namespace": "edgepod-system", "ownerId": "test", "originPorts": {"start": 17610, "end": 17999},
        "tunnelPerIngress": false, "claimClassless": false, "balanceServices": false,
        "logsRequests": false,
    });
    serde_json::from_value(settings).unwrap()
}

/// The routes that a visitor who comes with TLS is tried against, in their order.
fn public_routes(mut objects: Vec<Value>) -> Vec<Route> {
    objects.extend(serde_saphyr::from_str::<Vec<Value>>(OBJECTS).unwrap());
    let manifests = objects.into_iter().map(|object| Manifest {
        file: String::new(),
        object,
    });
    let gateway = Key::new("default", "traefik");
    let options = Options {
        from: Vec::new(),
        public: vec![gateway.clone()],
        internal: Vec::new(),
        gateway,
        ingress_class: "cloudflare".into(),
        gateway_class: "cloudflare".into(),
    };
    let migration = Migration::plan(manifests.collect(), &options).unwrap();
    let outcome = migration.translate(&settings());
    let listener = &outcome.translation().model.listeners["edgepod-system/default"];
    let mut routes = listener.routes.clone();
    routes.retain(|route| !route.plain_only && route.host.as_str() == "a.test");
    routes.sort_by(Route::precedence);
    routes
}

fn matches(matcher: &PathMatch, path: &str) -> bool {
    match matcher {
        PathMatch::Regex(pattern) => {
            let whole = format!("^(?:{})$", pattern.replace(r"\C", "."));
            Regex::new(&whole).unwrap().is_match(path)
        }
        _ => matcher.may_cover(&PathMatch::Exact(path.into())),
    }
}

/// `expected` is pairs of a path and its backend's name, or `closed`.
#[track_caller]
fn assert_answers(objects: Vec<Value>, expected: &str) {
    let routes = public_routes(objects);
    for pair in expected.split(", ") {
        let (path, expected) = pair.split_once(' ').unwrap();
        let mut candidates = routes.iter().map(|route| &route.rule);
        let rule = candidates.find(|rule| matches(&rule.matcher.path, path));
        let found = match rule.map(|rule| &rule.action) {
            Some(Action::Forward(forward)) => {
                let upstream = forward.destinations[0].upstream.as_ref().unwrap();
                &*upstream.target.service.name
            }
            Some(_) => "closed",
            None => "nothing",
        };
        assert_eq!(found, expected, "{path}");
        if found == "guarded" {
            assert_eq!(rule.unwrap().demands().len(), 1, "{path}");
        }
    }
}

/// The outcome must be the same whether the rules are in one IngressRoute or each in its own.
#[track_caller]
fn assert_rules(rules: &[Value], expected: &str) {
    assert_answers(vec![ingress_route("all", "websecure", rules)], expected);
    let apart = rules.chunks(1).enumerate();
    let apart = apart.map(|(index, rule)| ingress_route(&format!("r{index}"), "websecure", rule));
    assert_answers(apart.collect(), expected);
}

const ADMIN: &str = " && PathPrefix(`/admin`)";

#[test]
fn a_guarded_prefix_keeps_all_that_begins_with_it() {
    let rules = [
        rule("", "open"),
        rule(ADMIN, "guarded"),
        rule(" && PathPrefix(`/admin/help`)", "other"),
    ];
    let expected = "/ open, /admin guarded, /admin.php guarded, /admin/help/x other, /admi open";
    assert_rules(&rules, expected);
}

#[test]
fn an_open_prefix_with_a_final_slash_does_not_grow() {
    let rules = [rule("", "guarded"), rule(" && PathPrefix(`/api/`)", "open")];
    assert_rules(&rules, "/api guarded, /api/x open");
}

#[test]
fn a_rule_that_cannot_be_converted_keeps_its_requests() {
    let admin = || rule(ADMIN, "guarded");
    let unconvertible = [
        with(
            admin(),
            json!({"middlewares": [{"name": "auth", "namespace": "traefik"}]}),
        ),
        with(admin(), json!({"middlewares": [{"name": "auth@file"}]})),
        with(admin(), json!({"middleware": [{"name": "auth"}]})),
        with(
            admin(),
            json!({"services": [{"name": "split", "kind": "TraefikService"}]}),
        ),
        with(
            admin(),
            json!({"services": [{"name": "open", "port": "unknown"}]}),
        ),
        rule(&format!("{ADMIN} && ClientIP(`10.0.0.0/8`)"), "guarded"),
        rule(&format!("{ADMIN} && ClientIP(`192.0.2.1`)"), "other"),
        rule(&format!("{ADMIN} && !ClientIP(`10.0.0.0/8`)"), "other"),
        rule(&format!("{ADMIN} && !Method(`GET`)"), "guarded"),
    ];
    for admin in unconvertible {
        let expected = "/ open, /admin closed, /admin/x closed, /admin.php closed";
        assert_rules(&[rule("", "open"), admin], expected);
    }
}

#[test]
fn a_match_that_cannot_be_parsed_closes_its_hostname() {
    let rules = [
        rule(" && Path(`/x`)", "open"),
        rule(" && PathPrefix(`/admin`) /* staff */", "guarded"),
    ];
    assert_rules(&rules, "/admin closed, /x closed");
}

#[test]
fn what_a_negation_excepts_is_still_served() {
    let rules = [
        rule(" && !PathPrefix(`/api`)", "guarded"),
        rule(" && PathPrefix(`/api`)", "open"),
        rule(" && Path(`/x`)", "other"),
    ];
    assert_rules(&rules, "/ closed, /x closed, /api/x open");
}

#[test]
fn an_exception_for_the_lan_is_left_out() {
    let rules = [
        rule(" && ClientIP(`192.168.0.0/16`)", "open"),
        rule("", "guarded"),
    ];
    assert_rules(&rules, "/ guarded");
}

#[test]
fn a_narrower_rule_does_not_jump_a_priority() {
    let first = |rest| with(rule(rest, "guarded"), json!({"priority": 1000}));
    let shadowed = [first(""), rule(" && PathPrefix(`/api`)", "open")];
    assert_rules(&shadowed, "/api guarded, /api/x guarded");
    let equal = [rule("", "open"), first("")];
    assert_rules(&equal, "/ guarded");
    let overlapping = [
        first(" && PathRegexp(`x$`)"),
        rule(" && PathPrefix(`/documentation`)", "open"),
    ];
    assert_rules(&overlapping, "/x guarded, /documentation/x closed");
}

#[test]
fn an_open_entry_point_does_not_open_a_guarded_one() {
    for open in ["web", "internal"] {
        let objects = vec![
            ingress_route("a", open, &[rule(ADMIN, "open")]),
            ingress_route("b", "websecure", &[rule("", "guarded")]),
        ];
        assert_answers(objects, "/ guarded, /admin guarded");
    }
    let only_plain = ingress_route("a", "web", &[rule("", "open")]);
    assert_answers(vec![only_plain], "/ open");
}

#[test]
fn an_ingress_does_not_take_what_an_ingress_route_guards() {
    let backend = json!({"service": {"name": "open", "port": {"number": 80}}});
    let paths = json!([{"path": "/", "pathType": "Prefix", "backend": backend}]);
    let ingress = json!({
        "kind": "Ingress",
        "metadata": {"name": "a"},
        "spec": {"ingressClassName": "traefik", "rules": [{"host": "a.test", "http": {"paths": paths}}]},
    });
    let guarded = ingress_route("b", "websecure", &[rule(ADMIN, "guarded")]);
    assert_answers(vec![ingress, guarded], "/admin closed");
}
