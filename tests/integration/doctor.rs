use crate::support::*;
use edgepod_lab::NAMESPACE;
use edgepod_lab::process::{Process, output, tool};
use std::net::TcpListener;

const HOST: &str = "app.example.com";

/// The cause that `doctor` names. Both fields are empty if nothing is wrong.
struct Verdict {
    reason: String,
    message: String,
}

fn verdict(output: std::process::Output) -> Verdict {
    let report: Value =
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    let names_a_cause = !report["cause"].is_null();
    assert_eq!(output.status.code(), Some(i32::from(names_a_cause)));
    Verdict {
        reason: text(&report["cause"]["reason"]).into(),
        message: text(&report["cause"]["message"]).into(),
    }
}

/// Waits until `doctor`, run as from a laptop, gives this reason. Its message must have these parts.
#[track_caller]
pub fn finds(lab: &Lab, host: Option<&str>, reason: &str, parts: &[&str]) {
    let arguments: Vec<_> = ["doctor", "-o", "json"].into_iter().chain(host).collect();
    let mut message = String::new();
    let started = Instant::now();
    let diagnose = || {
        let found = verdict(lab.cli(&arguments));
        message = found.message;
        // When the wait is likely to fail, the message is added so that the failure shows it.
        if found.reason != reason && started.elapsed() > edgepod_lab::PATIENCE / 2 {
            format!("{}: {message}", found.reason)
        } else {
            found.reason
        }
    };
    settles(diagnose, reason);
    assert_contains(&message, parts);
}

fn serving() -> (Lab, edgepod_lab::echo::Echo) {
    let lab = running_with_gateway();
    let app = lab.backend("app");
    lab.publish("app", HOST, "app");
    finds(&lab, None, "", &[]);
    (lab, app)
}

#[test]
fn faults_of_the_cluster_are_named() {
    let (mut lab, _app) = serving();
    let in_pod = |lab: &Lab| verdict(lab.command(&["doctor", "-o", "json"]).output().unwrap());
    assert_eq!(in_pod(&lab).reason, "");
    let printed = stdout(&lab.cli(&["doctor"]));
    assert!(
        printed.ends_with("Nothing is wrong.\n") && !printed.contains('\x1b'),
        "{printed}"
    );
    let mut on_terminal = std::process::Command::new("script");
    on_terminal
        .env_clear()
        .envs(&lab.env)
        .env("EDGEPOD", env!("CARGO_BIN_EXE_edgepod"));
    assert_contains(
        &output(on_terminal.args(["-qec", "\"$EDGEPOD\" doctor", "/dev/null"])),
        &["\x1b[32m"],
    );

    let enforce = |level: &str| json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": level}}});
    lab.cluster
        .patch("Namespace", NAMESPACE, enforce("baseline"));
    finds(&lab, None, "PodSecurity", &["kubectl label"]);
    lab.cluster
        .patch("Namespace", NAMESPACE, enforce("privileged"));
    let mut rules = items(&lab.cluster.field("ClusterRole", "edgepod", "/rules")).to_vec();
    let whole = json!({"rules": rules});
    rules.retain(|rule| rule["resources"] != json!(["services/status"]));
    lab.cluster
        .patch("ClusterRole", "edgepod", json!({"rules": rules}));
    finds(&lab, None, "MissingRight", &["patch services/status"]);
    lab.cluster.patch("ClusterRole", "edgepod", whole);
    lab.cluster
        .delete("RoleBinding", "edgepod-system/edgepod-own-namespace");
    finds(&lab, None, "MissingRight", &["create secrets"]);
    assert_eq!(in_pod(&lab).reason, "MissingRight");
    lab.cluster.delete(
        "CustomResourceDefinition",
        "tunnelbindings.cloudflare.unmango.dev",
    );
    finds(&lab, None, "MissingCrd", &["TunnelBinding"]);
    lab.cluster.install_chart(NAMESPACE, &[]);

    lab.stop();
    finds(&lab, None, "NotRunning", &["describe deployment"]);
    let squatter = TcpListener::bind("127.0.0.1:17610").unwrap();
    lab.start();
    finds(&lab, None, "ListenerFailed", &["17610"]);
    lab.stop();
    drop(squatter);
    let _squatter = TcpListener::bind("0.0.0.0:18080").unwrap();
    lab.set("EDGEPOD_LAN", true).start();
    lab.cluster
        .expect("EdgePod", INSTALL, "LanReady", "False/ListenerFailed");
    lab.expect(HOST, "app");
    lab.cluster
        .expect("CloudflareTunnel", DEFAULT_TUNNEL, "Ready", "True/Ready");
    finds(&lab, None, "ListenerFailed", &["lan.httpPort"]);
    lab.stop();
    let squatter = TcpListener::bind("0.0.0.0:17601").unwrap();
    lab.set("EDGEPOD_LAN", false)
        .set("EDGEPOD_HANDOFF", "Auto")
        .start();
    finds(&lab, None, "ListenerFailed", &["ports.control"]);
    drop(squatter);
    finds(&lab, None, "", &[]);
    lab.cluster.stop_api_server();
    finds(&lab, None, "ApiServerUnreachable", &[]);
}

/// Gives the API token every permission but this one.
fn without(lab: &Lab, lacking: Option<Permission>) {
    lab.cloudflare().tokens.get_mut(TOKEN).unwrap().permissions = Permission::ALL
        .into_iter()
        .filter(|permission| Some(*permission) != lacking)
        .collect();
}

#[test]
fn a_tunnel_with_no_port_left_is_named() {
    let mut lab = lab();
    let _app = lab.backend("app");
    lab.set("EDGEPOD_ORIGIN_PORTS", "17610-17610").start_ready();
    lab.publish("app", HOST, "app");
    let own_tunnel = json!({"ingress.cloudflare.unmango.dev/name": "own"});
    lab.put(annotated(
        ingress("own", "own.example.com", "app"),
        own_tunnel,
    ));
    finds(&lab, None, "NoFreePort", &["ports.origins"]);
    assert_eq!(lab.get(HOST).outcome(), "app");
    lab.stop();
    lab.set("EDGEPOD_ORIGIN_PORTS", "17610-17611").start_ready();
    lab.expect("own.example.com", "app");
    finds(&lab, None, "", &[]);
}

#[test]
fn permissions_of_balancers_and_private_routes_are_asked_for_once_they_are_used() {
    let (lab, _app) = serving();
    for permission in [
        Permission::Networks,
        Permission::Pools,
        Permission::Balancers,
    ] {
        without(&lab, Some(permission));
        finds(&lab, None, "", &[]);
    }
    without(&lab, None);
    lab.cluster.patch(
        "CloudflareTunnel",
        DEFAULT_TUNNEL,
        json!({"spec": {"routes": [{"network": "10.9.0.0/16"}]}}),
    );
    lab.cluster.apply(&object(
        "CloudflareLoadBalancer",
        "app",
        &format!("{{hostname: {HOST}}}"),
    ));
    lab.cluster
        .expect("CloudflareLoadBalancer", "app", "Ready", "True/Ready");
    for (permission, name) in [
        (Permission::Networks, "Cloudflare One Networks / Edit"),
        (Permission::Pools, "Monitors and Pools / Edit"),
        (Permission::Balancers, "Load Balancers / Edit"),
    ] {
        without(&lab, Some(permission));
        finds(&lab, None, "PermissionDenied", &[name]);
    }
    without(&lab, None);
    finds(&lab, None, "", &[]);
}

#[test]
fn faults_at_cloudflare_are_named() {
    let (mut lab, _app) = serving();
    for (permission, name) in [
        (Permission::Tunnel, "Cloudflare Tunnel / Edit"),
        (Permission::Dns, "DNS / Edit"),
    ] {
        without(&lab, Some(permission));
        finds(&lab, None, "PermissionDenied", &[name]);
    }
    without(&lab, Some(Permission::Access));
    finds(&lab, None, "", &[]);
    let policy = "{targetRefs: [{kind: Ingress, name: app}], allow: {emails: [me@example.com]}}";
    lab.cluster
        .apply(&object("CloudflareAccessPolicy", "staff", policy));
    finds(&lab, None, "PermissionDenied", &["Access"]);
    without(&lab, None);
    lab.cluster.delete("CloudflareAccessPolicy", "staff");
    lab.cluster.expect_gone("CloudflareAccessPolicy", "staff");
    lab.cloudflare().zone("example.com").status = "pending";
    finds(&lab, None, "ZoneNotActive", &["name servers"]);
    lab.cloudflare().zone("example.com").status = "active";

    lab.set("CLOUDFLARE_API_TOKEN", "revoked");
    finds(&lab, None, "InvalidApiToken", &[]);
    lab.env.remove("CLOUDFLARE_API_TOKEN");
    finds(
        &lab,
        None,
        "NoApiToken",
        &["Secret edgepod-system/cloudflare, under the key CLOUDFLARE_API_TOKEN"],
    );
    lab.put(json!({"kind": "Secret", "metadata": metadata("edgepod-system/cloudflare"), "stringData": {"CLOUDFLARE_API_TOKEN": TOKEN}}));
    finds(&lab, None, "", &[]);

    let mut stranger = std::process::Command::new(tool("cloudflared"));
    let token = lab.cloudflare().tunnel("edgepod-lab").unwrap().token();
    stranger
        .env_clear()
        .envs(lab.stand_in.environment())
        .env("TUNNEL_TOKEN", token)
        .args(["tunnel", "--no-autoupdate", "run"]);
    let stranger = Process::start(&mut stranger, &lab.path("stranger.log"));
    finds(&lab, None, "ForeignConnector", &["2 connectors"]);
    drop(stranger);
    lab.cloudflare()
        .edit_record(HOST, "PATCH", json!({"proxied": false}));
    finds(&lab, Some(HOST), "NotProxied", &["dns.proxied"]);
    lab.cloudflare()
        .edit_record(HOST, "PATCH", json!({"content": "elsewhere.example.net"}));
    finds(
        &lab,
        Some(HOST),
        "RecordRepointed",
        &["elsewhere.example.net"],
    );
    lab.cloudflare().edit_record(HOST, "DELETE", Value::Null);
    finds(&lab, Some(HOST), "RecordMissing", &[]);

    lab.stand_in.stop_edge();
    finds(
        &lab,
        Some(HOST),
        "EdgeUnreachable",
        &["1033", "192.0.2.98:7844 does not answer"],
    );
    lab.stand_in.stop_api();
    finds(&lab, Some(HOST), "EdgeUnreachable", &["uplink"]);
    lab.stand_in.start_edge();
    finds(&lab, Some(HOST), "CloudflareUnavailable", &[]);
}

fn break_a_hostname_at_each_hop(lab: &Lab, app: &edgepod_lab::echo::Echo) {
    lab.service("idle", app.server.address);
    lab.endpoints("idle", &[(app.server.address, "unready")]);
    lab.cloudflare()
        .add_record("example.com", "A", "taken.example.com", "198.51.100.1");
    let mut other_class = ingress("class", "class.example.com", "app");
    other_class["spec"]["ingressClassName"] = "cloudflair".into();
    lab.put(other_class);
    for (name, host, service) in [
        ("zone", "a.example.net", "app"),
        ("deep", "a.b.example.com", "app"),
        ("taken", "taken.example.com", "app"),
        ("lost", "lost.example.com", "typo"),
        ("idle", "idle.example.com", "idle"),
    ] {
        lab.put(ingress(name, host, service));
    }
    lab.put(annotated(
        ingress("staff", "staff.example.com", "app"),
        json!({"cloudflare.unmango.dev/access": "required"}),
    ));
    lab.cluster.apply(&object(
        "HTTPRoute",
        "astray",
        "{parentRefs: [{name: web, sectionName: typo}], hostnames: [astray.example.com]}",
    ));
    lab.cluster.apply(&route(
        "regex",
        "regex.example.com",
        &format!(
            "{{matches: [{{path: {{type: RegularExpression, value: '/(?=a)'}}}}], {}}}",
            to("app")
        ),
    ));
}

#[test]
fn the_first_broken_hop_of_a_hostname_is_named_and_status_shows_it() {
    let (lab, app) = serving();
    let mut watch = lab.command(&["status", "--watch", "-o", "json"]);
    let watch = Process::start(&mut watch, &lab.path("watch.log"));
    break_a_hostname_at_each_hop(&lab, &app);
    for (host, reason, part) in [
        ("a.example.net", "NoZone", "add the zone"),
        ("a.b.example.com", "HostnameTooDeep", "advanced certificate"),
        ("taken.example.com", "ForeignRecord", "takeover"),
        ("lost.example.com", "BackendNotFound", "default/typo"),
        ("idle.example.com", "NoEndpoints", "default/idle"),
        (
            "staff.example.com",
            "AccessRequired",
            "CloudflareAccessPolicy",
        ),
        ("astray.example.com", "NoMatchingParent", "sectionName"),
        (
            "class.example.com",
            "NotPublished",
            "is cloudflair; set its ingressClassName to cloudflare",
        ),
        (
            "https://idle.example.com/a?b",
            "NoEndpoints",
            "default/idle",
        ),
        ("nobody.example.com", "NotPublished", "spelling"),
        (HOST, "", ""),
    ] {
        finds(&lab, Some(host), reason, &[part]);
    }
    assert_contains(
        &verdict(lab.cli(&["doctor", "-o", "json", "regex.example.com"])).message,
        &["HTTPRoute default/regex"],
    );
    assert_contains(
        &String::from_utf8_lossy(&lab.cli(&["doctor"]).stdout),
        &["warning Ingress default/class (UnknownClass)"],
    );
    lab.cloudflare()
        .certified_names
        .push("*.b.example.com".into());
    finds(&lab, Some("a.b.example.com"), "", &[]);

    let table = stdout(&lab.command(&["status"]).output().unwrap());
    let row = |host: &str| {
        table
            .lines()
            .find(|line| line.starts_with(host))
            .unwrap()
            .split_whitespace()
            .skip(1)
            .filter(|word| {
                !word.starts_with(|first: char| first.is_ascii_digit()) || word.len() == 1
            })
            .collect::<Vec<_>>()
            .join(" ")
    };
    // The ages are left out. The status may not yet count all four connections.
    for (host, rest) in [
        (HOST, "1 DNS connections Ingress default/app"),
        ("idle.", "NoEndpoints DNS connections Ingress default/idle"),
    ] {
        let expected = |count| format!("ok - edgepod-system/default {count} ok ok {rest}");
        assert!((1..=4).any(|count| row(host) == expected(count)), "{table}");
    }
    assert!(
        table.ends_with("Hand-off: Edge\n") && !table.contains('\x1b'),
        "{table}"
    );
    lab.endpoints("idle", &[(app.server.address, "ready")]);
    let idle = |line: &str| {
        items(&serde_json::from_str::<Value>(line).ok()?["hostnames"])
            .iter()
            .find(|row| row["hostname"] == "idle.example.com")
            .map(|row| text(&row["endpoints"]["state"]).to_owned())
    };
    settles(
        || watch.log().lines().last().and_then(idle),
        Some("1".to_owned()),
    );
    assert!(
        watch
            .log()
            .lines()
            .filter_map(idle)
            .any(|state| state == "NoEndpoints")
    );
    assert_contains(
        &stdout(&lab.cli(&["completions", "bash"])),
        &["complete -F", "doctor"],
    );
}
