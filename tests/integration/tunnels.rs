use crate::support::*;
use edgepod_lab::echo::Echo;
use edgepod_lab::process::{Process, tool};

fn hand_made_tunnel(lab: &Lab, name: &str) -> String {
    let made = lab.cloudflare().as_person(
        "POST",
        &format!("/accounts/{ACCOUNT}/cfd_tunnel"),
        json!({"name": name, "config_src": "cloudflare"}),
    );
    text(&made.unwrap()["id"]).into()
}

fn as_person(lab: &Lab, method: &str, tunnel: &str, part: &str, body: Value) {
    lab.cloudflare()
        .as_person(
            method,
            &format!("/accounts/{ACCOUNT}/cfd_tunnel/{tunnel}{part}"),
            body,
        )
        .unwrap();
}

fn networks(lab: &Lab) -> Vec<String> {
    lab.cloudflare()
        .routes
        .iter()
        .filter(|route| route["deleted_at"].is_null())
        .map(|route| text(&route["network"]).into())
        .collect()
}

#[test]
fn a_tunnel_is_made_renamed_repaired_and_deleted() {
    let lab = running_with_quick_resync();
    let origin = "{access: {audTag: [a], teamName: team, required: true}, caPool: /ca.pem, httpHostHeader: inner, originServerName: inner, proxyType: socks, \
        connectTimeout: 1, tlsTimeout: 2, tcpKeepAlive: 3, keepAliveTimeout: 4, keepAliveConnections: 5, diableChunkedEncoding: true, http2Origin: true, noHappyEyeballs: true, noTlsVerify: true}";
    let spec = |name: &str, path: &str| {
        let rule = format!(
            "{{hostname: App.Example.com., path: '{path}', service: 'https://inner:8443', originRequest: {origin}}}"
        );
        format!(
            "{{accountId: '{ACCOUNT}', {name} configSource: cloudflare, config: {{warpRouting: {{enable: false}}, ingress: [{rule}]}}}}"
        )
    };
    let id = lab.tunnel("web", &spec("", "^/api"));
    lab.cluster
        .expect("CloudflareTunnel", "web", "Ready", "True/Ready");
    let rules = json!([
        {"hostname": "app.example.com", "path": "^/api", "service": "https://inner:8443", "originRequest": {
            "access": {"audTag": ["a"], "teamName": "team", "required": true}, "caPool": "/ca.pem", "httpHostHeader": "inner", "originServerName": "inner",
            "proxyType": "socks", "connectTimeout": 1, "tlsTimeout": 2, "tcpKeepAlive": 3, "keepAliveTimeout": 4, "keepAliveConnections": 5,
            "disableChunkedEncoding": true, "http2Origin": true, "noHappyEyeballs": true, "noTLSVerify": true,
        }},
        {"service": "http_status:404"},
    ]);
    assert_eq!(
        lab.cloudflare().tunnel("web").unwrap().config["ingress"],
        rules
    );
    let status = lab.cluster.field("CloudflareTunnel", "web", "/status");
    assert_eq!(
        [
            &status["accountTag"],
            &status["name"],
            &status["status"],
            &status["type"]
        ],
        [ACCOUNT, "web", "inactive", "cfd_tunnel"]
    );
    let counts = || {
        let status = lab
            .cluster
            .field("CloudflareTunnel", DEFAULT_TUNNEL, "/status");
        json!([status["instances"], status["connections"]])
    };
    settles(counts, json!([1, 4]));

    lab.tunnel("web", &spec("name: renamed,", "^/api"));
    settles(
        || lab.cloudflare().tunnel("renamed").map(|tunnel| tunnel.id),
        Some(id.clone()),
    );
    as_person(
        &lab,
        "PUT",
        &id,
        "/configurations",
        json!({"config": {"ingress": [{"service": "http_status:418"}]}}),
    );
    settles(
        || lab.cloudflare().tunnel("renamed").unwrap().config["ingress"].clone(),
        rules.clone(),
    );
    lab.tunnel("web", &spec("name: renamed,", "("));
    assert_contains(
        &lab.cluster
            .expect("CloudflareTunnel", "web", "Degraded", "True/InvalidRule"),
        &["config.ingress[0]", "regular expression"],
    );
    assert_eq!(
        lab.cloudflare().tunnel("renamed").unwrap().config["ingress"],
        rules
    );

    // A deleted tunnel's name is free again, and its object gets a new tunnel.
    as_person(&lab, "DELETE", &id, "", Value::Null);
    let second = eventually("a new tunnel is made", || {
        lab.cloudflare().tunnel("renamed")
    })
    .id;
    assert_ne!(second, id);
    lab.cluster.delete("CloudflareTunnel", "web");
    lab.cluster.expect_gone("CloudflareTunnel", "web");
    assert!(lab.cloudflare().tunnel("renamed").is_none());
    settles(|| lab.cluster.list("Secret").len(), 1);
}

#[test]
fn an_adopted_tunnel_keeps_its_rules_and_is_never_deleted() {
    let lab = running();
    let id = hand_made_tunnel(&lab, "theirs");
    let theirs = json!([{"hostname": "old.example.com", "service": "http://old"}, {"service": "http_status:404"}]);
    as_person(
        &lab,
        "PUT",
        &id,
        "/configurations",
        json!({"config": {"ingress": theirs}}),
    );
    let writes = lab.cloudflare().writes();

    lab.cluster
        .apply(&object("CloudflareTunnel", "theirs", "{}"));
    assert_contains(
        &lab.cluster
            .expect("CloudflareTunnel", "theirs", "Ready", "False/NameTaken"),
        &["tunnelId", &id],
    );
    lab.cluster.delete("CloudflareTunnel", "theirs");
    lab.cluster.expect_gone("CloudflareTunnel", "theirs");

    lab.tunnel("adopted", &format!("{{tunnelId: {id}}}"));
    lab.cluster
        .expect("CloudflareTunnel", "adopted", "Ready", "True/Ready");
    lab.tunnel(
        "adopted",
        &format!("{{tunnelId: {id}, config: {{ingress: [{{hostname: new.example.com, service: 'http://new'}}]}}}}"),
    );
    assert_contains(
        &lab.cluster.expect(
            "CloudflareTunnel",
            "adopted",
            "Degraded",
            "True/ForeignRules",
        ),
        &["takeover=true"],
    );
    lab.cluster.apply(&object(
        "CloudflareTunnel",
        "twin",
        &format!("{{tunnelId: {id}}}"),
    ));
    lab.cluster
        .expect("CloudflareTunnel", "twin", "Ready", "False/TunnelInUse");
    assert_eq!(lab.cloudflare().writes(), writes);

    lab.annotate(
        "CloudflareTunnel",
        "adopted",
        "cloudflare.unmango.dev/takeover",
        "true",
    );
    settles(
        || lab.cloudflare().tunnel("theirs").unwrap().config["ingress"][0]["hostname"].clone(),
        "new.example.com",
    );
    let disowned =
        json!({"kind": "CloudflareTunnel", "metadata": {"name": "adopted"}, "spec": {"name": "a"}});
    assert_contains(
        &lab.cluster.try_apply(&disowned).unwrap_err(),
        &["tunnelId cannot be"],
    );
    for name in ["twin", "adopted"] {
        lab.cluster.delete("CloudflareTunnel", name);
        lab.cluster.expect_gone("CloudflareTunnel", name);
    }
    assert!(lab.cloudflare().tunnel("theirs").is_some());
}

#[test]
fn retain_leaves_everything_and_a_new_object_takes_it_back() {
    let lab = running();
    let spec = "{deletionPolicy: Retain, dns: {discoverZones: true}, routes: [{network: 10.1.0.0/16}], config: {ingress: [{hostname: a.example.com, service: 'http://a'}]}}";
    let id = lab.tunnel("kept", spec);
    settles(
        || {
            lab.cluster
                .field("CloudflareTunnel", "kept", "/status/dnsRecordsReady")
        },
        1,
    );
    let writes = lab.cloudflare().writes();
    lab.cluster.delete("CloudflareTunnel", "kept");
    lab.cluster.expect_gone("CloudflareTunnel", "kept");
    assert!(lab.cluster.list("DnsRecord").is_empty());
    assert_eq!(lab.tunnel("kept", spec), id);
    settles(
        || {
            lab.cluster
                .field("CloudflareTunnel", "kept", "/status/dnsRecordsReady")
        },
        1,
    );
    assert_eq!(lab.cloudflare().writes(), writes);
}

#[test]
fn private_routes_need_their_permission_only_where_they_are_used() {
    let lab = running_with_quick_resync();
    lab.cloudflare().add_token(
        TOKEN,
        &[Permission::ZoneRead, Permission::Dns, Permission::Tunnel],
    );
    lab.tunnel("plain", "{}");
    lab.tunnel("denied", "{routes: [{network: 10.9.0.0/16}]}");
    let id = lab.tunnel(
        "lan",
        "{routes: [{network: 10.1.2.3/16, comment: office}, {network: 10.2.0.0/16}]}",
    );
    assert_contains(
        &lab.cluster.expect(
            "CloudflareTunnel",
            "lan",
            "Degraded",
            "True/PermissionDenied",
        ),
        &["Cloudflare One Networks"],
    );
    lab.cluster
        .expect("CloudflareTunnel", "plain", "Ready", "True/Ready");
    lab.cluster.delete("CloudflareTunnel", "denied");
    lab.cluster.expect_gone("CloudflareTunnel", "denied");

    lab.cloudflare().add_token(TOKEN, &Permission::ALL);
    lab.cluster
        .expect("CloudflareTunnel", "lan", "Ready", "True/Ready");
    assert_eq!(networks(&lab), ["10.1.0.0/16", "10.2.0.0/16"]);
    assert_eq!(
        lab.cloudflare().routes[0]["comment"],
        "edgepod:1:lab office"
    );
    let theirs = lab
        .cloudflare()
        .as_person(
            "POST",
            &format!("/accounts/{ACCOUNT}/teamnet/routes"),
            json!({"network": "10.3.0.0/16", "tunnel_id": id}),
        )
        .unwrap();
    lab.tunnel("lan", "{routes: [{network: 10.2.0.0/16}]}");
    settles(|| networks(&lab), ["10.2.0.0/16", "10.3.0.0/16"]);

    lab.cluster.delete("CloudflareTunnel", "lan");
    assert_contains(
        &lab.cluster.expect(
            "CloudflareTunnel",
            "lan",
            "Ready",
            "False/RefusedByCloudflare",
        ),
        &["routes"],
    );
    assert_eq!(
        networks(&lab),
        ["10.3.0.0/16"],
        "a person's route is not ours to delete"
    );
    lab.cloudflare()
        .as_person(
            "DELETE",
            &format!("/accounts/{ACCOUNT}/teamnet/routes/{}", text(&theirs["id"])),
            Value::Null,
        )
        .unwrap();
    lab.cluster.expect_gone("CloudflareTunnel", "lan");
}

#[test]
fn a_tunnel_secret_is_read_through_a_binding_and_a_deleted_namespace_is_cleaned_up() {
    let mut lab = running_with_quick_resync();
    lab.cluster.start_controllers();
    lab.namespace("team");
    let bindings = || {
        lab.cluster
            .list("RoleBinding")
            .iter()
            .filter(|binding| binding["metadata"]["name"] == "edgepod-tenant")
            .map(|binding| binding["metadata"]["namespace"].clone())
            .collect::<Vec<_>>()
    };
    lab.cluster.apply(&object(
        "CloudflareTunnel",
        "short",
        "{tunnelSecret: {value: c2hvcnQ=}}",
    ));
    lab.cluster.expect(
        "CloudflareTunnel",
        "short",
        "Ready",
        "False/InvalidTunnelSecret",
    );
    let spec = "{tunnelSecret: {valueFrom: {secretKeyRef: {name: tunnel, key: secret}}}, dns: {discoverZones: true}, cloudflared: {}, config: {ingress: [{hostname: a.example.com, service: 'http://a'}]}}";
    lab.cluster
        .apply(&object("CloudflareTunnel", "team/web", spec));
    assert_contains(
        &lab.cluster.expect(
            "CloudflareTunnel",
            "team/web",
            "Ready",
            "False/ValueNotFound",
        ),
        &["team/tunnel"],
    );
    assert_eq!(bindings(), ["team"]);

    let secret = |value: &str| json!({"kind": "Secret", "metadata": metadata("team/tunnel"), "stringData": {"secret": format!("{value}\n")}});
    lab.put(secret(TUNNEL_SECRET));
    settles(
        || lab.cloudflare().tunnel("web").map(|tunnel| tunnel.secret),
        Some(b"0123456789abcdef0123456789abcdef".to_vec()),
    );
    lab.put(secret(&"A".repeat(44)));
    settles(
        || lab.cloudflare().tunnel("web").unwrap().secret,
        vec![0; 33],
    );
    settles(|| lab.cloudflare().record_names(), ["a.example.com"]);

    lab.cluster.delete("Secret", "team/tunnel");
    lab.cluster.delete("Namespace", "team");
    lab.cluster.expect_gone("Namespace", "team");
    assert_eq!(lab.cloudflare().live_tunnels().count(), 1);
    assert!(lab.cloudflare().record_names().is_empty() && bindings().is_empty());
}

#[test]
fn changed_local_rules_replace_the_connector_with_overlap() {
    let mut lab = lab();
    let _local = Echo::start(
        lab.runtime.handle(),
        "local",
        "127.0.0.1:9999".parse().unwrap(),
        None,
    );
    let _app = lab.backend("app");
    let spec = |service: &str| {
        let rule = format!(
            "{{hostname: node.example.com, service: '{service}', originRequest: {{httpHostHeader: inner, connectTimeout: 5}}}}"
        );
        object(
            "CloudflareTunnel",
            DEFAULT_TUNNEL,
            &format!(
                "{{configSource: local, dns: {{discoverZones: true}}, config: {{ingress: [{rule}]}}}}"
            ),
        )
    };
    lab.cluster.apply(&spec("http_status:418"));
    lab.start_ready();
    lab.publish("app", "app.example.com", "app");
    lab.expect("node.example.com", "418");
    let before = lab.process().children("cloudflared");
    let load = Load::start(&lab, "app.example.com");
    lab.cluster.apply(&spec("http://127.0.0.1:9999"));
    let after = eventually("the old connector has gone", || {
        Some(lab.process().children("cloudflared")).filter(|now| now.len() == 1 && *now != before)
    });
    assert_eq!(lab.get("node.example.com").json()["host"], "inner");

    lab.cluster.apply(&spec("http://127.0.0.1:9999/path"));
    lab.cluster.expect(
        "CloudflareTunnel",
        DEFAULT_TUNNEL,
        "Degraded",
        "True/InvalidRule",
    );
    lab.publish("more", "more.example.com", "app");
    assert_eq!(lab.process().children("cloudflared"), after);
    assert_eq!(lab.get("node.example.com").outcome(), "local");
    load.assert_lossless(&lab);
    assert!(!lab.cloudflare().tunnel("default").unwrap().remote);

    // The last good rules outlive a restart. The new hostname shows that a translation has replaced the saved model.
    lab.stop();
    lab.start_ready();
    lab.publish("after", "after.example.com", "app");
    assert_eq!(lab.get("node.example.com").outcome(), "local");
}

#[test]
fn rules_that_terraform_wrote_are_adopted_once_they_are_copied() {
    let lab = running();
    let id = hand_made_tunnel(&lab, "theirs");
    let settings = json!({
        "bastionMode": false, "proxyAddress": "127.0.0.1", "proxyPort": 0, "connectTimeout": 30,
        "tlsTimeout": 10, "keepAliveConnections": 100, "http2Origin": false, "noTLSVerify": true,
    });
    let ingress = json!([
        {"hostname": "old.example.com", "service": "https://old", "originRequest": settings},
        {"service": "http_status:404"},
    ]);
    let body = json!({"config": {"ingress": ingress}});
    as_person(&lab, "PUT", &id, "/configurations", body);

    for (more, outcome) in [
        ("", "True/ForeignRules"),
        ("originRequest: {noTlsVerify: true}", "False/AsExpected"),
    ] {
        let rule = format!("{{hostname: old.example.com, service: 'https://old', {more}}}");
        let spec = format!("{{tunnelId: {id}, config: {{ingress: [{rule}]}}}}");
        lab.tunnel("adopted", &spec);
        lab.cluster
            .expect("CloudflareTunnel", "adopted", "Degraded", outcome);
    }
}

#[test]
fn a_new_secret_evicts_a_strangers_connector_and_loses_no_request() {
    let lab = running_with_quick_resync();
    let _app = lab.backend("app");
    lab.publish("app", "app.example.com", "app");
    let tunnel = lab.cloudflare().live_tunnels().next().cloned().unwrap();
    let mut command = std::process::Command::new(tool("cloudflared"));
    command
        .envs(lab.stand_in.environment())
        .env("TUNNEL_TOKEN", tunnel.token())
        .args(["tunnel", "--no-autoupdate", "run"]);
    let connectors = || lab.cloudflare().live_connectors_of(&tunnel.id);
    let _stranger = Process::start(&mut command, &lab.path("stranger.log"));
    settles(|| connectors().len(), 2);
    let before = connectors();
    // It answers 503 until the edge has sent it the rules.
    sleep(Duration::from_secs(2));

    let load = Load::start(&lab, "app.example.com");
    let change = json!({"spec": {"tunnelSecret": {"value": TUNNEL_SECRET}}});
    lab.cluster
        .patch("CloudflareTunnel", DEFAULT_TUNNEL, change);
    let old_ones = || connectors().intersection(&before).count();
    settles(old_ones, 1);
    load.assert_lossless(&lab);

    sleep(Duration::from_secs(50));
    settles(old_ones, 0);
    assert_eq!(connectors().len(), 1);
    lab.expect("app.example.com", "app");
}

#[test]
fn all_of_a_new_connectors_connections_are_counted_long_before_the_resync() {
    let mut lab = lab();
    lab.set("EDGEPOD_RESYNC_INTERVAL", "10m").start_ready();
    let connections = || {
        lab.cluster
            .field("CloudflareTunnel", DEFAULT_TUNNEL, "/status/connections")
    };
    settles(connections, 4);
}
