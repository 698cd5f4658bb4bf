//! A cluster that has a tunnel token, and no API token.

use crate::access::{as_person, policy};
use crate::handoff::{publish_control, start_client};
use crate::sites::*;
use crate::support::*;
use edgepod_lab::cloudflare::access::TEAM_DOMAIN;
use edgepod_lab::cloudflare::state::Tunnel;
use edgepod_lab::http::{dial, exchange};

const APP: &str = "app.example.com";
const ADMIN: &str = "admin.example.com";
const SSH: &str = "ssh.example.com";
const POLICY: &str = "CloudflareAccessPolicy";
const TUNNEL: &str = "CloudflareTunnel";

fn running_with_token(rules_in: &str) -> (Lab, Tunnel) {
    let mut lab = lab();
    lab.open_team_domain();
    let tunnel = lab.make_tunnel("mine", rules_in);
    take_api_token_away(&mut lab);
    write(&lab, "tunnel-token", &format!("{}\r\n", tunnel.token()));
    lab.start_ready();
    (lab, tunnel)
}

fn guard(lab: &Lab, kind: &str, name: &str, team: &str, audience: &str) {
    let spec = json!({
        "targetRefs": [{"kind": kind, "name": name}],
        "application": {"teamDomain": team, "audience": audience},
    });
    lab.cluster.apply(&object(POLICY, name, &spec.to_string()));
}

fn doctor(lab: &Lab) -> (bool, String) {
    let output = lab.cli(&["doctor"]);
    (
        output.status.success(),
        String::from_utf8(output.stdout).unwrap(),
    )
}

#[test]
fn a_tunnel_token_serves_with_no_call_and_an_api_token_takes_the_tunnel_on() {
    let (lab, tunnel) = running_with_token("local");
    let _backends = ["app", "admin"].map(|name| lab.backend(name));
    lab.put(ingress("app", APP, "app"));
    let record = format!("{APP} CNAME {}.cfargotunnel.com, proxied", tunnel.id);
    assert_contains(
        &lab.cluster.expect_event("Ingress", "app", "RecordByHand"),
        &[&record],
    );
    lab.cluster
        .expect("EdgePod", INSTALL, "Ready", "True/TunnelTokenOnly");
    lab.cluster
        .expect(TUNNEL, DEFAULT_TUNNEL, "Ready", "True/Ready");
    crate::doctor::finds(&lab, None, "", &[]);
    let warning = "warning app.example.com: DNS";
    assert_contains(&doctor(&lab).1, &["only a tunnel token", warning, &record]);

    // Only a request that gets through can show that the record has been made.
    lab.make_cname(APP, &tunnel);
    lab.expect(APP, "app");
    let (passes, report) = doctor(&lab);
    assert!(passes, "{report}");
    assert_contains(&report, &["ok      app.example.com\n"]);
    assert_contains(&stdout(&lab.cli(&["status"])), &["unknown", &record]);

    let laptop = lab.make_service_token();
    let audience = lab.make_application(ADMIN, &laptop);
    lab.make_cname(ADMIN, &tunnel);
    guard(&lab, "Ingress", "admin", TEAM_DOMAIN, &audience);
    lab.put(ingress("admin", ADMIN, "admin"));
    lab.cluster.expect(POLICY, "admin", "Ready", "True/Ready");
    settles(|| with_service_token(&lab, ADMIN, &laptop), "admin");
    assert_eq!(
        exchange(&mut dial(envoy_address()), "GET /", ADMIN).status,
        401
    );
    guard(&lab, "Ingress", "admin", TEAM_DOMAIN, &"0".repeat(64));
    settles(|| with_service_token(&lab, ADMIN, &laptop), "403");
    assert_eq!(lab.cloudflare().log.len(), 0, "the API was called");

    let load = Load::start(&lab, APP);
    let connector = lab.process().children("cloudflared");
    write(&lab, "api-token", TOKEN);
    lab.publish("new", "new.example.com", "app");
    settles(
        || lab.cluster.field(TUNNEL, DEFAULT_TUNNEL, "/status/name"),
        "mine",
    );
    lab.cluster
        .expect("EdgePod", INSTALL, "Ready", "True/Ready");
    load.assert_lossless(&lab);
    assert_eq!(lab.process().children("cloudflared"), connector);
    let tunnels = lab.cloudflare().tunnels.clone();
    assert_eq!(
        (tunnels.len(), &*tunnels[0].name, tunnels[0].remote),
        (1, "mine", false)
    );
}

#[test]
fn the_dashboards_rules_are_asked_for_and_a_guarded_stream_waits_for_its_audience() {
    let (mut lab, tunnel) = running_with_token("cloudflare");
    let _app = lab.backend("app");
    let sshd = lab.backend("sshd");
    let laptop = lab.make_service_token();
    let audience = lab.make_application(SSH, &laptop);
    lab.enter_rules(&tunnel, &[]);
    for host in [APP, SSH] {
        lab.make_cname(host, &tunnel);
    }
    lab.put(ingress("app", APP, "app"));
    guard(&lab, "Service", "sshd", TEAM_DOMAIN, &audience);
    lab.annotate("Service", "sshd", "cloudflare.unmango.dev/protocol", "ssh");
    lab.annotate("Service", "sshd", "cloudflare.unmango.dev/hostname", SSH);

    let to_enter = |lab: &Lab| {
        lab.cluster
            .field(TUNNEL, DEFAULT_TUNNEL, "/status/rulesToEnter")
    };
    wait_until("both rules are asked for", || {
        text(&to_enter(&lab)[SSH]).contains(&audience)
    });
    let asked = to_enter(&lab);
    assert_eq!(asked[APP], "http://127.0.0.1:17610");
    let (passes, report) = doctor(&lab);
    assert!(!passes);
    assert_contains(
        &report,
        &[
            "RuleByHand",
            "lead app.example.com to http://127.0.0.1:17610",
        ],
    );

    // The application is gone, so only the rule stands between a stranger and the stream.
    let (service, _) = text(&asked[SSH]).split_once(',').unwrap();
    let app_rule = json!({"hostname": APP, "service": "http://localhost:17610"});
    let mut ssh_rule = json!({"hostname": SSH, "service": service});
    let applications = std::mem::take(&mut lab.cloudflare().access.applications);
    lab.enter_rules(&tunnel, &[app_rule.clone(), ssh_rule.clone()]);
    lab.expect(APP, "app");
    let stranger = Laptop::new(&lab, SSH, None);
    assert!(!stranger.reaches("sshd"));
    wait_until("the status says why", || {
        let ready = lab.cluster.condition(TUNNEL, DEFAULT_TUNNEL, "Ready");
        text(&ready["message"]).contains("without its Access audience")
    });
    assert!(!stranger.reaches("sshd"));
    assert_eq!(sshd.requests(), 0);

    let team = TEAM_DOMAIN.split('.').next();
    let access = json!({"required": true, "teamName": team, "audTag": [audience]});
    ssh_rule["originRequest"] = json!({"access": access});
    lab.enter_rules(&tunnel, &[app_rule, ssh_rule]);
    lab.cluster
        .expect(TUNNEL, DEFAULT_TUNNEL, "Ready", "True/Ready");
    assert_eq!(to_enter(&lab), Value::Null);
    assert!(!stranger.reaches("sshd"));
    lab.cloudflare().access.applications = applications;
    let admin = Laptop::new(&lab, SSH, Some(&laptop));
    wait_until("the stream is open", || admin.reaches("sshd"));

    a_proxy_serves_the_stream_too(&mut lab, &admin);
    assert_eq!(lab.cloudflare().log.len(), 0, "the API was called");

    let load = Load::start(&lab, APP);
    write(&lab, "api-token", TOKEN);
    lab.publish("new", "new.example.com", "app");
    load.assert_lossless(&lab);
    assert!(admin.reaches("sshd"));
}

/// After a hand-off, only a proxy can say which rules are in force.
fn a_proxy_serves_the_stream_too(lab: &mut Lab, admin: &Laptop) {
    lab.cluster
        .patch("EdgePod", INSTALL, json!({"spec": {"handoff": "Auto"}}));
    lab.stop();
    lab.set("EDGEPOD_HANDOFF_SETTLE", "0s").start_ready();
    let certificate = publish_control(lab);
    let _canary = start_client(lab, &certificate, "canary", "edgepod-system/edgepod-canary");
    let proxy = start_client(
        lab,
        &certificate,
        "proxy",
        "edgepod-system/edgepod-proxy-default",
    );
    settles(|| lab.cloudflare().live_connectors(), 2);
    // A controller pod runs no connector of its own.
    lab.stop();
    lab.start_as(lab.command(&["controller"]));
    lab.expect_log("leading");
    lab.put(ingress("late", "late.example.com", "app"));
    wait_until("the proxy's rules are known", || {
        let asked = lab
            .cluster
            .field(TUNNEL, DEFAULT_TUNNEL, "/status/rulesToEnter");
        asked["late.example.com"].is_string()
    });
    wait_until("the proxy serves the stream", || admin.reaches("sshd"));
    assert_eq!(lab.cloudflare().live_connectors(), 1);

    lab.cluster.delete("Ingress", "late");
    lab.cluster
        .patch("EdgePod", INSTALL, json!({"spec": {"handoff": "Never"}}));
    lab.stop();
    lab.start_ready();
    settles(|| lab.cloudflare().live_connectors(), 2);
    drop(proxy);
    settles(|| lab.cloudflare().live_connectors(), 1);
    wait_until("the edge pod serves the stream", || admin.reaches("sshd"));
}

#[test]
fn each_wrong_token_is_named_for_what_it_is() {
    let mut lab = lab();
    let [deleted, good] = ["deleted", "good"].map(|name| lab.make_tunnel(name, "local"));
    lab.in_dashboard("DELETE", &format!("cfd_tunnel/{}", deleted.id), Value::Null);
    let rotated = Tunnel {
        secret: vec![7; 32],
        ..good.clone()
    };
    take_api_token_away(&mut lab);
    lab.start();

    let cases = [
        ("api-token", good.token(), "the API token is a tunnel token"),
        (
            "tunnel-token",
            good.token()[..50].into(),
            "malformed or cut short",
        ),
        ("tunnel-token", TOKEN.into(), "looks like an API token"),
        (
            "tunnel-token",
            deleted.token(),
            "which Cloudflare no longer has",
        ),
        ("tunnel-token", rotated.token(), "has been rotated"),
    ];
    for (file, token, message) in cases {
        write(&lab, file, &token);
        wait_until(&format!("/readyz says {message:?}"), || {
            lab.health("/readyz").body.contains(message)
        });
        wait_until(&format!("the tunnel says {message:?}"), || {
            let ready = lab.cluster.condition(TUNNEL, DEFAULT_TUNNEL, "Ready");
            text(&ready["message"]).contains(message)
        });
        assert!(!lab.process().log().contains(&token));
        write(&lab, "api-token", "");
    }
    let (passes, report) = doctor(&lab);
    assert!(!passes && report.contains("has been rotated"), "{report}");

    write(&lab, "tunnel-token", &good.token());
    lab.expect_ready();
    lab.cluster
        .expect(TUNNEL, DEFAULT_TUNNEL, "Ready", "True/Ready");
    assert_eq!(lab.cloudflare().log.len(), 0, "the API was called");
}

#[test]
fn an_install_gives_up_its_api_token_and_keeps_its_tunnel_and_its_application() {
    let mut lab = lab();
    lab.open_team_domain();
    take_api_token_away(&mut lab);
    write(&lab, "api-token", TOKEN);
    lab.start_ready();
    let _app = lab.backend("app");
    lab.publish("app", APP, "app");
    lab.cluster
        .apply(&policy("app", "{kind: Ingress, name: app}", ""));
    lab.cluster.expect(POLICY, "app", "Ready", "True/Ready");
    let writes = lab.cloudflare().writes();

    let audience = lab.cloudflare().access.applications[0]["aud"].clone();
    guard(&lab, "Ingress", "app", TEAM_DOMAIN, text(&audience));
    lab.cluster.expect(POLICY, "app", "Ready", "True/Ready");
    let tunnel = lab.cloudflare().tunnel("edgepod-lab").unwrap();
    write(&lab, "tunnel-token", &tunnel.token());
    write(&lab, "api-token", "");
    lab.cluster
        .expect("EdgePod", INSTALL, "Ready", "True/TunnelTokenOnly");
    settles(|| as_person(&lab, APP, "me@example.com"), "app");
    assert_eq!(lab.cloudflare().writes(), writes);

    let routes = json!({"spec": {"routes": [{"network": "10.0.0.0/24"}]}});
    lab.cluster.patch(TUNNEL, DEFAULT_TUNNEL, routes);
    let why = lab
        .cluster
        .expect(TUNNEL, DEFAULT_TUNNEL, "Ready", "False/NoApiToken");
    assert_contains(&why, &["not enough for private network routes"]);
}
