//! Faults that no status shows, which `doctor` finds only by trying.

use crate::doctor::finds;
use crate::guards::{htpasswd, users};
use crate::support::*;
use edgepod_lab::echo::Echo;
use edgepod_lab::pki::Authority;
use edgepod_lab::process::{self, tool};
use edgepod_lab::sandbox::{self, Packets};
use nix::sys::signal::Signal;
use std::fs;
use std::os::unix::fs::PermissionsExt;

const HOST: &str = "app.example.com";

fn serving(mut lab: Lab) -> (Lab, Echo) {
    lab.start_ready();
    let app = lab.backend("app");
    lab.publish("app", HOST, "app");
    finds(&lab, Some(HOST), "", &[]);
    (lab, app)
}

fn check<'a>(report: &'a Value, name: &str) -> &'a Value {
    let mut checks = items(&report["checks"]).iter();
    checks
        .find(|check| check["name"] == name)
        .unwrap_or(&Value::Null)
}

/// The results of a hostname's six hops.
fn hops(lab: &Lab, host: &str) -> String {
    let report = lab.doctor(Some(host));
    let hops = ["DNS", "edge", "connector", "Envoy", "guard", "backend"];
    let results = hops.map(|hop| text(&check(&report, &format!("{host}: {hop}"))["result"]));
    results.join(" ")
}

/// Envoy, or the default tunnel's cloudflared, as the EdgePod's status has it.
fn child(lab: &Lab, program: &str) -> Value {
    let children = lab.cluster.field("EdgePod", INSTALL, "/status/children");
    let found = items(&children)
        .iter()
        .find(|child| child["program"] == program);
    found.cloned().unwrap_or_default()
}

fn row_in_status(lab: &Lab) -> Value {
    let status = stdout(&lab.cli(&["status", "-o", "json"]));
    serde_json::from_str::<Value>(&status).unwrap()["hostnames"][0].take()
}

#[test]
fn an_envoy_that_crash_loops_after_a_good_start_is_named_with_its_last_error() {
    let mut lab = lab();
    // While the file exists, the real Envoy is given a configuration that it cannot start from.
    let (script, broken) = (lab.path("start-envoy"), lab.path("broken"));
    let envoy = tool("envoy");
    let content = format!(
        "#!/bin/sh\n[ -e {broken:?} ] && set -- \"$@\" --config-yaml 'nonsense: 1'\nexec {envoy:?} \"$@\"\n"
    );
    fs::write(&script, content).unwrap();
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
    lab.set("EDGEPOD_ENVOY_PATH", script.display());
    let (lab, _app) = serving(lab);
    settles(|| child(&lab, "Envoy")["state"].take(), "Running");

    fs::write(&broken, "").unwrap();
    process::signal(lab.pod()[1], Signal::SIGKILL);
    let ready = lab
        .cluster
        .expect("EdgePod", INSTALL, "Ready", "False/EnvoyDown");
    assert_contains(&ready, &["keeps dying", "exited with code 1", "nonsense"]);
    finds(&lab, None, "EnvoyDown", &["keeps dying", "nonsense"]);
    assert_eq!(child(&lab, "Envoy")["state"], "CrashLooping");
    assert_contains(text(&child(&lab, "Envoy")["lastError"]), &["nonsense"]);
    assert_eq!(row_in_status(&lab)["listener"]["state"], "EnvoyDown");
    assert_contains(&stdout(&lab.cli(&["status"])), &["edgepod is not ready"]);

    fs::remove_file(&broken).unwrap();
    lab.cluster
        .expect("EdgePod", INSTALL, "Ready", "True/Ready");
    finds(&lab, None, "", &[]);
}

#[test]
fn what_is_wrong_with_a_backend_is_named_with_its_cure() {
    let (lab, app) = serving(lab());
    assert_eq!(hops(&lab, HOST), "ok ok ok ok skipped ok");
    let gone = lab.echo("gone").server.address;
    let ready = |address| (address, "ready");

    lab.endpoints("app", &[ready(app.server.address), ready(gone)]);
    settles(|| hops(&lab, HOST), "ok ok ok ok skipped warning");
    lab.endpoints("app", &[ready(gone)]);
    finds(
        &lab,
        None,
        "BackendRefuses",
        &[&gone.to_string(), "targetPort"],
    );
    assert_eq!(hops(&lab, HOST), "ok ok ok ok skipped failed");

    let identity = Authority::new("apps").issue(&[HOST]);
    let secure = lab.backend_with("secure", Some(&identity));
    lab.endpoints("app", &[ready(secure.server.address)]);
    finds(
        &lab,
        None,
        "BackendSpeaksTls",
        &["default/app:80", "https-backend.md"],
    );
    lab.annotate(
        "Ingress",
        "app",
        "nginx.ingress.kubernetes.io/backend-protocol",
        "HTTPS",
    );
    finds(&lab, None, "", &[]);
    lab.endpoints("app", &[ready(app.server.address)]);
    finds(&lab, None, "BackendSpeaksPlainHttp", &["remove"]);

    lab.annotate(
        "Ingress",
        "app",
        "nginx.ingress.kubernetes.io/backend-protocol",
        "HTTP",
    );
    app.hang(true);
    finds(&lab, None, "BackendHangs", &["restart"]);
    app.hang(false);
    sandbox::cut_power(app.server.address.ip());
    finds(&lab, None, "BackendUnreachable", &["pod network"]);
    sandbox::restore_power();
    finds(&lab, None, "", &[]);
}

#[test]
fn a_guard_is_tried_and_so_is_the_backend_behind_it() {
    let (lab, app) = serving(lab());
    lab.put(users("default/users", &htpasswd("-B", "ann", "right")));
    let policy = |guard: &str| {
        let spec = format!("{{targetRefs: [{{kind: Ingress, name: app}}], {guard}}}");
        lab.cluster.apply(&object("RoutePolicy", "app", &spec));
    };
    policy("basicAuth: {secretRef: {name: users}}");
    lab.expect(HOST, "401");
    settles(|| hops(&lab, HOST), "ok ok ok ok ok ok");
    let report = lab.doctor(Some(HOST));
    assert_contains(
        text(&check(&report, "app.example.com: guard")["evidence"]),
        &["password", "401"],
    );

    policy("paths: [/admin], basicAuth: {secretRef: {name: users}}");
    lab.expect(HOST, "app");
    assert_eq!(
        check(&lab.doctor(Some(HOST)), "app.example.com: guard")["message"],
        "/ has none; not tried: /admin"
    );

    // The list admits the visit, and not the pod's own request.
    policy("addresses: {allow: [0.0.0.0/0]}");
    lab.expect(HOST, "app");
    let report = lab.doctor(Some(HOST));
    assert_contains(
        text(&check(&report, "app.example.com: backend")["evidence"]),
        &["GET app.example.com/ gets 200"],
    );

    let auth = lab.backend("auth");
    policy("forwardAuth: {url: 'http://auth.default.svc/'}");
    lab.expect(HOST, "app");
    drop(auth);
    finds(&lab, Some(HOST), "BackendRefuses", &["auth.default.svc:80"]);
    assert!(hops(&lab, HOST).starts_with("ok ok ok ok failed"));
    lab.cluster.delete("RoutePolicy", "app");

    // Access stops the visit at the edge, so only the pod can find this backend dead.
    let login = "{targetRefs: [{kind: Ingress, name: app}], allow: {emails: [me@example.com]}}";
    lab.cluster
        .apply(&object("CloudflareAccessPolicy", "staff", login));
    lab.expect(HOST, "302");
    settles(|| hops(&lab, HOST), "ok ok ok ok ok ok");
    drop(app);
    finds(&lab, Some(HOST), "BackendRefuses", &["default/app:80"]);
}

#[test]
fn a_dead_uplink_and_a_wrong_clock_are_named_and_the_token_is_not_blamed() {
    let (mut lab, _app) = serving(lab());
    sandbox::block(lab.stand_in.edge[0].ip(), Packets::All);
    lab.cloudflare().api_delay = Duration::from_secs(3600);
    // cloudflared has not noticed yet.
    let report = lab.doctor(None);
    assert_eq!(report["cause"]["reason"], "EdgeUnreachable", "{report:#}");
    assert_contains(text(&report["cause"]["message"]), &["uplink"]);
    assert_eq!(check(&report, "API token")["result"], "unknown");

    settles(|| child(&lab, "cloudflared")["state"].take(), "NoUplink");
    let row = row_in_status(&lab);
    assert_contains(
        text(&row["connections"]["message"]),
        &["as recorded", "s ago", "uplink"],
    );
    assert_contains(text(&row["recorded"]["dns"]), &["T", "Z"]);
    finds(&lab, Some(HOST), "EdgeUnreachable", &["uplink"]);

    lab.cloudflare().api_delay = Duration::ZERO;
    lab.stand_in.stop_edge();
    let tomorrow = jiff::Timestamp::now() + Duration::from_secs(86_400);
    lab.stand_in.start_edge_certified_from(tomorrow);
    sandbox::unblock();
    finds(&lab, Some(HOST), "ClockWrong", &["not yet valid", "NTP"]);
    lab.stand_in.stop_edge();
    lab.stand_in.start_edge();
    finds(&lab, None, "", &[]);
}

#[test]
fn what_cannot_be_tried_is_unknown_and_never_ok() {
    let (mut lab, _app) = serving(lab());
    lab.env.remove("EDGEPOD_VISIT_AT");
    // The sandbox has no resolver, and the pod can still be asked.
    assert_eq!(hops(&lab, HOST), "ok unknown ok ok skipped ok");
    let state = lab.env.remove("EDGEPOD_STATE_DIR").unwrap();
    assert_eq!(
        hops(&lab, HOST),
        "ok unknown unknown unknown skipped unknown"
    );
    let printed = stdout(&lab.cli(&["doctor"]));
    assert_contains(
        &printed,
        &["unknown Envoy (as recorded", "in what could be tried"],
    );

    // A request that gets through shows each hop to work, with no word from the pod.
    lab.resolve(&[HOST]);
    assert_eq!(hops(&lab, HOST), "ok ok ok ok skipped ok");
    lab.set("EDGEPOD_STATE_DIR", state).resolve(&[]);
    finds(&lab, Some(HOST), "NameNotFound", &["does not resolve"]);
}

#[test]
fn a_pod_that_serves_what_the_cluster_no_longer_says_is_named() {
    let (mut lab, _app) = serving(lab());
    lab.cluster.move_api_server(7000);
    lab.put(ingress("app", "moved.example.com", "app"));
    let up_to_date = || check(&lab.doctor(None), "pods are up to date").clone();
    let found = eventually("the pod says why", || {
        Some(up_to_date()).filter(|found| text(&found["message"]).contains("kubeApiServer"))
    });
    assert_eq!(found["reason"], "OutOfDate");
    assert_eq!(lab.get(HOST).outcome(), "app");
    assert_contains(&stdout(&lab.cli(&["status"])), &["moved.example.com"]);
    wait_until("status says that it is old", || {
        stdout(&lab.cli(&["status"])).contains("No edgepod leads")
    });
}

#[test]
fn a_hostname_too_deep_for_the_free_certificate_gets_an_event() {
    let (lab, _app) = serving(lab());
    lab.cloudflare()
        .certified_names
        .push("*.paid.example.com".into());
    lab.publish("paid", "app.paid.example.com", "app");
    lab.publish("deep", "app.site17.example.com", "app");
    let event = lab
        .cluster
        .expect_event("Ingress", "deep", "HostnameTooDeep");
    assert_contains(&event, &["app.site17.example.com", "advanced certificate"]);
    let events = lab.cluster.list("Event");
    let too_deep = events
        .iter()
        .filter(|event| event["reason"] == "HostnameTooDeep");
    assert_eq!(too_deep.count(), 1);
    assert!(hops(&lab, "app.site17.example.com").starts_with("ok failed"));
}

#[test]
fn a_backends_certificate_is_checked_even_behind_a_login() {
    let (lab, _app) = serving(lab());
    let login = "{targetRefs: [{kind: Ingress, name: app}], allow: {emails: [me@example.com]}}";
    lab.cluster
        .apply(&object("CloudflareAccessPolicy", "staff", login));
    let authority = Authority::new("apps");
    let secure = lab.backend_with("secure", Some(&authority.issue(&["app.internal"])));
    lab.endpoints("app", &[(secure.server.address, "ready")]);
    let trust = |authority: &Authority| {
        let data = json!({"ca.crt": authority.pem()});
        lab.put(json!({"kind": "ConfigMap", "metadata": metadata("ca"), "data": data}));
    };
    let demand = |name: &str| {
        let tls = format!("{{serverName: {name}, caRef: {{kind: ConfigMap, name: ca}}}}");
        let spec = format!(
            "{{targetRefs: [{{kind: Ingress, name: app}}], backend: {{protocol: HTTPS, tls: {tls}}}}}"
        );
        lab.cluster.apply(&object("RoutePolicy", "app", &spec));
    };

    demand("app.internal");
    finds(&lab, Some(HOST), "GuardNotHonoured", &["default/ca"]);
    assert!(hops(&lab, HOST).ends_with("ok failed unknown"));
    trust(&Authority::new("strangers"));
    finds(&lab, Some(HOST), "BackendCertificate", &["trusted CA"]);
    trust(&authority);
    settles(|| hops(&lab, HOST), "ok ok ok ok ok ok");
    demand("other.internal");
    finds(&lab, Some(HOST), "BackendCertificate", &["other.internal"]);
}
