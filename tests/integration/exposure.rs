//! `status` and `explain` are held against what the real Envoy does.

use crate::guards::{htpasswd, users};
use crate::lan::{on_lan, with_lan};
use crate::support::*;
use edgepod_lab::http::full;

fn explain(lab: &Lab, arguments: &[&str]) -> Value {
    let output = lab.cli(&[&["explain", "-o", "json"], arguments].concat());
    let explanation: Value =
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    assert_eq!(output.status.success(), !explanation["takenBy"].is_null());
    explanation
}

fn outcomes(explanation: &Value) -> Vec<String> {
    let line = |row: &Value| {
        ["object", "rule", "outcome"]
            .map(|key| text(&row[key]))
            .join(" | ")
    };
    items(&explanation["candidates"]).iter().map(line).collect()
}

/// What a visitor would get by the explanation: a backend's name, or a status.
fn foretold(explanation: &Value) -> String {
    let taken = &explanation["takenBy"];
    let backend = text(&taken["backends"][0]);
    if taken.is_null() {
        return "404".into();
    }
    if let Some(status) = backend.strip_prefix("(answers ") {
        return status.trim_end_matches(')').into();
    }
    if let Some(status) = text(&taken["guard"]).strip_prefix("closed (") {
        return status.trim_end_matches(')').into();
    }
    if taken["guard"] == "password" {
        return "401".into();
    }
    backend
        .trim_start_matches("default/")
        .trim_end_matches(":80")
        .into()
}

fn apply_rules(lab: &Lab) {
    let rules = [
        ("{path: {type: Exact, value: /exact}}", "a"),
        ("{path: {value: /api}, method: POST}", "a"),
        (
            "{path: {value: /api}, headers: [{name: X-Beta, value: 'yes'}]}",
            "b",
        ),
        (
            "{path: {value: /api}, queryParams: [{type: RegularExpression, name: v, value: '[0-9]+'}]}",
            "c",
        ),
        (
            "{path: {type: RegularExpression, value: '/item/[0-9]+'}}",
            "b",
        ),
        ("{path: {value: /api/old}}", "c"),
    ];
    let rules =
        rules.map(|(matcher, service)| format!("{{matches: [{matcher}], {}}}", to(service)));
    lab.cluster
        .apply(&route("shop", "shop.example.com", &rules.join(", ")));
    let paths = [
        path("Prefix", "/", "a"),
        path("ImplementationSpecific", "/doc*", "b"),
    ];
    lab.put(ingress_with("wide", "*.example.org", &paths));
    lab.put(ingress_with(
        "narrow",
        "n.example.org",
        &[path("Prefix", "/admin", "c")],
    ));
    lab.put(users("default/users", &htpasswd("-B", "ann", "right")));
    let policy =
        "{targetRefs: [{kind: Ingress, name: narrow}], basicAuth: {secretRef: {name: users}}}";
    lab.cluster.apply(&object("RoutePolicy", "admin", policy));
    lab.expect("shop.example.com/exact", "a");
    lab.expect("x.example.org", "a");
    lab.expect("n.example.org/admin", "401");
}

#[test]
fn explain_foretells_what_envoy_does() {
    let lab = running_with_gateway();
    let _backends = ["a", "b", "c"].map(|name| lab.backend(name));
    apply_rules(&lab);
    let cases = [
        ("GET", "shop.example.com/exact", "no", "a"),
        ("GET", "shop.example.com/exact/", "no", "404"),
        ("GET", "shop.example.com/x/../%65xact", "no", "a"),
        ("POST", "shop.example.com/api/x", "yes", "a"),
        ("GET", "shop.example.com/api", "yes", "b"),
        ("GET", "shop.example.com/api?v=12&v=x", "no", "c"),
        ("GET", "shop.example.com/api?v=x&v=12", "no", "404"),
        ("POST", "shop.example.com/api/old", "yes", "c"),
        ("GET", "shop.example.com/apis", "yes", "404"),
        ("GET", "shop.example.com/item/7", "no", "b"),
        ("GET", "shop.example.com/item/7/x", "no", "404"),
        ("GET", "x.example.org/docs", "no", "b"),
        ("GET", "y.x.example.org/", "no", "404"),
        ("GET", "n.example.org/", "no", "a"),
        ("GET", "n.example.org/admin/x", "no", "401"),
        ("GET", "n.example.org//admin", "no", "400"),
    ];
    for (method, url, beta, expected) in cases {
        let (host, target) = url.split_at(url.find('/').unwrap());
        let request = http::Request::builder().method(method).uri(target);
        let request = request.header("host", host).header("x-beta", beta);
        assert_eq!(
            lab.send(request.body(full("")).unwrap()).outcome(),
            expected,
            "{url}"
        );
        let explanation = explain(&lab, &[url, "-X", method, "-H", &format!("X-Beta: {beta}")]);
        assert_eq!(foretold(&explanation), expected, "{url}: {explanation:#}");
    }

    lab.namespace("team");
    lab.put(ingress("team/grab", "shop.example.com", "a"));
    lab.cluster
        .expect_event("Ingress", "grab", "HostnameConflict");
    let lines = outcomes(&explain(&lab, &["shop.example.com/api/old?v=1"])).join("\n");
    assert_contains(
        &lines,
        &[
            "HTTPRoute default/shop | =/exact | the path differs",
            "HTTPRoute default/shop | /api/old | takes it",
            "| POST /api | the method differs",
            "the header x-beta is missing or differs",
            "| /api [query v] | fits too, and comes later",
            "Ingress team/grab | - | HostnameConflict",
        ],
    );
    lab.put(ingress("lost", "lost.example.com", "typo"));
    assert_contains(
        &stdout(&lab.cli(&["explain", "lost.example.com"])),
        &["(answers 503)", "BackendNotFound", "default/typo"],
    );
    let nowhere = lab.cli(&["explain", "nobody.example.net"]);
    assert_contains(
        &String::from_utf8_lossy(&nowhere.stderr),
        &["no tunnel has nobody.example.net"],
    );
}

#[test]
fn explain_reads_files_with_no_cluster() {
    let mut other_class = ingress("other", "app.example.com", "web");
    other_class["spec"]["ingressClassName"] = "nginx".into();
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": {"ports": [{"port": 80}]}});
    let mut manifests = service.to_string();
    for mut object in [ingress("app", "app.example.com", "web"), other_class] {
        object["apiVersion"] = "networking.k8s.io/v1".into();
        manifests += &format!("\n---\n{object}");
    }
    let file = tempfile::Builder::new().suffix(".yaml").tempfile().unwrap();
    std::fs::write(&file, manifests).unwrap();

    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_edgepod"));
    command
        .env_clear()
        .args(["explain", "app.example.com/x", "-o", "json", "-f"]);
    let explanation: Value =
        serde_json::from_str(&stdout(&command.arg(file.path()).output().unwrap())).unwrap();
    assert_eq!(foretold(&explanation), "web");
    assert_contains(
        &outcomes(&explanation)[1],
        &["Ingress default/other", "is nginx", "Name to cloudflare"],
    );
}

#[test]
fn status_shows_who_may_pass_on_each_path_and_entrance() {
    let lab = with_lan();
    let backends = ["app", "db"].map(|name| lab.backend(name));
    lab.publish("app", "app.example.com", "app");
    let login = "{targetRefs: [{kind: Ingress, name: app}], paths: [/admin], allow: {emails: [me@example.com]}}";
    lab.cluster
        .apply(&object("CloudflareAccessPolicy", "staff", login));
    let at_home = json!({"cloudflare.unmango.dev/lan": "only"});
    lab.put(annotated(ingress("nas", "nas.example.com", "app"), at_home));
    lab.annotate("Service", "db", "cloudflare.unmango.dev/protocol", "tcp");
    lab.annotate(
        "Service",
        "db",
        "cloudflare.unmango.dev/hostname",
        "db.example.com",
    );
    let by_hand = format!("http://{}", backends[0].server.address);
    let rules = json!([{"hostname": "old.example.com", "service": by_hand}]);
    lab.cluster.patch(
        "CloudflareTunnel",
        DEFAULT_TUNNEL,
        json!({"spec": {"config": {"ingress": rules}}}),
    );
    lab.expect("app.example.com/admin", "302");
    lab.expect("old.example.com", "app");
    assert_eq!(on_lan(&lab, "nas.example.com", &[]).outcome(), "app");

    let exposed = || {
        let status: Value =
            serde_json::from_str(&stdout(&lab.cli(&["status", "-o", "json"]))).unwrap();
        let fields = [
            "hostname",
            "path",
            "entrances",
            "guard",
            "mayPass",
            "owner",
            "backends",
            "isPublicWithNoGuard",
        ];
        let line = |row: &Value| {
            fields
                .map(|field| row[field].to_string())
                .join(" ")
                .replace('"', "")
        };
        items(&status["exposed"])
            .iter()
            .map(line)
            .collect::<Vec<_>>()
    };
    let expected = [
        "app.example.com / [LAN-HTTP,tunnel] none anyone default [default/app:80] true",
        "app.example.com /admin [tunnel] Access login me@example.com default [default/app:80] false",
        "app.example.com /admin [LAN-HTTP] closed (403) no one default [] false",
        "db.example.com TCP [tunnel] none anyone default [default/db:80] true",
        "nas.example.com / [LAN-HTTP] none anyone default [default/app:80] false",
        &format!("old.example.com / [tunnel] none anyone edgepod-system [{by_hand}] true"),
    ];
    settles(exposed, expected);
    let on_lan = explain(&lab, &["--from-lan", "http://app.example.com/admin"]);
    assert_eq!(on_lan["takenBy"]["guard"], "closed (403)");
    assert_eq!(
        explain(&lab, &["old.example.com"])["takenBy"]["backends"][0],
        by_hand
    );
    crate::doctor::finds(&lab, None, "", &[]);
}

#[test]
fn status_calls_nothing_guarded_that_a_stranger_can_reach() {
    let mut lab = lab();
    lab.start_ready();
    let app = lab.backend("app");
    lab.publish("app", "app.example.com", "app");
    let status =
        || -> Value { serde_json::from_str(&stdout(&lab.cli(&["status", "-o", "json"]))).unwrap() };
    let column = |field: &str| {
        let status = status();
        let rows = items(&status["exposed"]).iter();
        Value::from_iter(rows.map(|row| row[field].clone()))
    };
    let policy = |target: &str, addresses: &str| {
        let spec =
            format!("{{targetRefs: [{{kind: Ingress, name: {target}}}], addresses: {addresses}}}");
        lab.cluster.apply(&object("RoutePolicy", "app", &spec));
    };
    for (addresses, is_public) in [
        ("{deny: [192.0.2.1/32]}", true),
        ("{allow: [192.0.2.1/32]}", false),
        ("{allow: [0.0.0.0/0]}", true),
    ] {
        policy("app", addresses);
        assert_contains(text(&column("guard")[0]), &["address"]);
        assert_eq!(column("isPublicWithNoGuard"), json!([is_public]));
    }

    policy("ap", "{allow: [192.0.2.1/32]}");
    let words = ["RoutePolicy default/app", "default/ap does not exist"];
    assert_contains(&stdout(&lab.cli(&["status"])), &words);
    assert_contains(&stdout(&lab.cli(&["doctor", "app.example.com"])), &words);
    lab.cluster.delete("RoutePolicy", "app");

    let by_hand = |path: &str| {
        let service = format!("http://{}", app.server.address);
        let rules = ["app.example.com", "api.example.com"]
            .map(|host| json!({"hostname": host, "path": path, "service": service}));
        let spec = json!({"spec": {"config": {"ingress": rules}}});
        lab.cluster.patch("CloudflareTunnel", DEFAULT_TUNNEL, spec);
    };
    by_hand("^/api");
    lab.expect("api.example.com/api", "app");
    assert_eq!(
        column("path"),
        json!(["~^/api", "/ unless ~^/api", "~^/api"])
    );
    crate::doctor::finds(&lab, None, "", &[]);

    by_hand("(");
    assert_contains(&column("path").to_string(), &["the last good rules"]);
}
