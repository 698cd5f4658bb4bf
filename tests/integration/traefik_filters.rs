//! Traefik's Middlewares, as the ExtensionRef filters of an HTTPRoute.

use crate::guards::{basic, htpasswd, users};
use crate::support::*;
use crate::traefik::definition;
use edgepod_lab::cloudflare::VISITOR_HEADER;
use edgepod_lab::echo::Echo;

const HOST: &str = "app.example.com";
const OFFICE: &str = "198.51.100.1";
const ELSEWHERE: &str = "203.0.113.1";

const MIDDLEWARES: [(&str, &str); 4] = [
    ("office", "{ipAllowList: {sourceRange: [198.51.100.0/24]}}"),
    (
        "password",
        "{basicAuth: {secret: users, headerField: X-User, removeHeader: true}}",
    ),
    ("strip", "{stripPrefix: {prefixes: [/edited]}}"),
    (
        "headers",
        "{headers: {customRequestHeaders: {X-App: shop, X-Debug: ''}, frameDeny: true}}",
    ),
];

/// A rule that sends a prefix to the app, through these Middlewares.
fn rule_through(prefix: &str, middlewares: &[&str]) -> String {
    let filter = |name| {
        let reference = json!({"group": "traefik.io", "kind": "Middleware", "name": name});
        json!({"type": "ExtensionRef", "extensionRef": reference})
    };
    let rule = json!({
        "matches": [{"path": {"value": prefix}}],
        "filters": Value::from_iter(middlewares.iter().map(filter)),
        "backendRefs": [{"name": "app", "port": 80}],
    });
    rule.to_string()
}

#[test]
fn a_middleware_in_a_filter_guards_edits_or_closes_its_rule() {
    let lab = running_with_gateway();
    let app = lab.backend("app");
    lab.cluster.install(&[definition("Middleware")]);
    lab.put(users("users", &htpasswd("-m", "ann", "right")));
    for (name, spec) in MIDDLEWARES {
        lab.cluster.apply(&object("Middleware", name, spec));
    }
    let rules = [
        rule_through("/", &[]),
        rule_through("/admin", &["office", "password"]),
        rule_through("/edited", &["strip", "headers"]),
        rule_through("/closed", &["later"]),
    ];
    lab.cluster.apply(&route("app", HOST, &rules.join(", ")));
    lab.expect(HOST, "app");

    guards_hold_for_their_rule(&lab, &app);
    edits_hold_for_their_rule(&lab);
    a_missing_middleware_closes_its_rule_until_it_is_made(&lab, &app);
}

fn guards_hold_for_their_rule(lab: &Lab, app: &Echo) {
    let visit = |address, password| {
        let credentials = basic("ann", password);
        let headers = [
            (VISITOR_HEADER, address),
            ("authorization", &*credentials),
            ("x-user", "forged"),
        ];
        lab.get_with(HOST, "/admin/users", &headers)
    };
    settles(|| visit(OFFICE, "right").outcome(), "app");
    let seen = visit(OFFICE, "right").json();
    assert_eq!(seen["headers"]["x-user"], "ann");
    assert_eq!(seen["headers"]["authorization"], Value::Null);

    let served = app.requests();
    assert_eq!(visit(OFFICE, "wrong").status, 401);
    assert_eq!(visit(ELSEWHERE, "right").status, 403);
    assert_eq!(app.requests(), served);
}

fn edits_hold_for_their_rule(lab: &Lab) {
    let visit = |target| lab.get_with(HOST, target, &[("x-debug", "on")]);
    let edited = visit("/edited/a?b=c");
    assert_eq!(edited.header("x-frame-options"), "DENY");
    let seen = edited.json();
    assert_eq!(seen["path"], "/a?b=c");
    assert_eq!(seen["headers"]["x-forwarded-prefix"], "/edited");
    assert_eq!(seen["headers"]["x-app"], "shop");
    assert_eq!(seen["headers"]["x-debug"], Value::Null);

    let plain = visit("/a");
    assert_eq!(plain.header("x-frame-options"), "");
    assert_eq!(plain.json()["headers"]["x-debug"], "on");
}

fn a_missing_middleware_closes_its_rule_until_it_is_made(lab: &Lab, app: &Echo) {
    let visit = |address| lab.get_with(HOST, "/closed/a", &[(VISITOR_HEADER, address)]);
    let served = app.requests();
    assert_eq!(visit(OFFICE).status, 503);
    assert_eq!(app.requests(), served, "the rule for / must not step in");

    let spec = "{chain: {middlewares: [{name: office}]}}";
    lab.cluster.apply(&object("Middleware", "later", spec));
    settles(|| visit(OFFICE).outcome(), "app");
    assert_eq!(visit(ELSEWHERE).status, 403);

    lab.cluster.delete("Middleware", "default/office");
    settles(|| visit(OFFICE).status, 503);
    let event = lab
        .cluster
        .expect_event("HTTPRoute", "app", "GuardNotHonoured");
    assert_contains(&event, &["Middleware", "does not exist"]);
    assert_eq!(lab.get(HOST).outcome(), "app");
}
