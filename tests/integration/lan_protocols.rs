//! What LAN clients may do with a connection: reuse it for another host, or switch its protocol.

use crate::lan::{node, with_lan};
use crate::support::*;
use edgepod_lab::http::{dial, exchange};
use edgepod_lab::pki::Authority;
use std::io::{Read, Write};

fn with_tls(name: &str, entry: Value) -> Value {
    let mut secure = ingress(name, &format!("{name}.example.com"), "app");
    secure["spec"]["tls"] = json!([entry]);
    secure
}

/// Asks for one host, on a connection that was made for another.
fn ask(authority: &Authority, server_name: &str, host: &str) -> String {
    let mut stream = authority.connect(node(18443), &format!("{server_name}.example.com"));
    exchange(&mut stream, "GET /", &format!("{host}.example.com")).outcome()
}

#[test]
fn ingress_hosts_share_a_connection_unless_one_checks_clients() {
    let lab = with_lan();
    let _app = lab.backend("app");
    let authority = Authority::new("home");
    for secret in ["default/wild", "default/copy"] {
        lab.put(authority.issue(&["*.example.com"]).secret(secret));
    }
    for (name, secret) in [("a", "wild"), ("b", "copy"), ("vault", "wild")] {
        lab.put(with_tls(name, json!({"secretName": secret})));
    }
    let listener = "{name: https, port: 443, protocol: HTTPS, hostname: gate.example.com, tls: {certificateRefs: [{name: wild}]}}";
    lab.cluster
        .apply(&gateway("default/web", "cloudflare", listener));
    lab.cluster
        .apply(&route("gate", "gate.example.com", &rule_to("app")));
    for host in ["a", "b", "vault", "gate"] {
        settles(|| ask(&authority, host, host), "app");
    }
    assert_eq!(ask(&authority, "a", "vault"), "app");

    lab.put(json!({"kind": "ConfigMap", "metadata": metadata("ca"), "data": {"ca.crt": authority.pem()}}));
    let policy = "{targetRefs: [{kind: Ingress, name: vault}], clientCertificate: {caRef: {kind: ConfigMap, name: ca}}}";
    lab.cluster.apply(&object("RoutePolicy", "family", policy));
    settles(|| ask(&authority, "a", "vault"), "421");
    for (server_name, host, outcome) in [
        ("a", "b", "app"),
        ("b", "a", "app"),
        ("a", "unknown", "404"),
        ("a", "gate", "421"),
        ("gate", "a", "421"),
        ("vault", "vault", "0"),
    ] {
        assert_eq!(
            ask(&authority, server_name, host),
            outcome,
            "{host} at {server_name}"
        );
    }
}

#[test]
fn an_open_connection_does_not_outlast_the_last_hosts_new_demand_for_a_certificate() {
    let lab = with_lan();
    let _app = lab.backend("app");
    let authority = Authority::new("home");
    lab.put(
        authority
            .issue(&["vault.example.com"])
            .secret("default/tls"),
    );
    lab.put(with_tls("vault", json!({"secretName": "tls"})));
    lab.put(json!({"kind": "ConfigMap", "metadata": metadata("ca"), "data": {"ca.crt": authority.pem()}}));
    settles(|| ask(&authority, "vault", "vault"), "app");
    let mut earlier = authority.connect(node(18443), "vault.example.com");
    assert_eq!(
        exchange(&mut earlier, "GET /", "vault.example.com").status,
        200
    );

    let policy = "{targetRefs: [{kind: Ingress, name: vault}], clientCertificate: {caRef: {kind: ConfigMap, name: ca}}}";
    lab.cluster.apply(&object("RoutePolicy", "family", policy));
    settles(|| ask(&authority, "vault", "vault"), "0");
    sleep(Duration::from_secs(1));
    assert_eq!(
        exchange(&mut earlier, "GET /", "vault.example.com").status,
        421
    );

    lab.cluster.delete("RoutePolicy", "family");
    settles(|| ask(&authority, "vault", "vault"), "app");
}

#[test]
fn a_host_with_no_secret_gets_the_default_certificate() {
    let mut lab = with_lan();
    let _app = lab.backend("app");
    let [home, other] = ["home", "other"].map(Authority::new);
    lab.put(other.issue(&["own.example.com"]).secret("default/own"));
    lab.put(with_tls("own", json!({"secretName": "own"})));
    lab.put(with_tls(
        "unnamed",
        json!({"hosts": ["unnamed.example.com"]}),
    ));
    lab.put(with_tls("missing", json!({"secretName": "missing"})));
    lab.put(ingress("plain", "plain.example.com", "app"));
    let event = lab
        .cluster
        .expect_event("Ingress", "unnamed", "NoLanCertificate");
    assert_contains(&event, &["unnamed.example.com", "lan.defaultCertificate"]);

    lab.stop();
    lab.set("EDGEPOD_LAN_DEFAULT_CERTIFICATE", "wild")
        .start_ready();
    let event = lab
        .cluster
        .expect_event("EdgePod", "edgepod", "InvalidCertificateRef");
    assert_contains(&event, &["edgepod-system/wild does not exist"]);
    lab.put(home.issue(&["*.example.com"]).secret("edgepod-system/wild"));
    for host in ["unnamed", "missing", "plain"] {
        settles(|| ask(&home, host, host), "app");
    }
    assert_eq!(ask(&other, "own", "own"), "app");
    assert_eq!(ask(&home, "unknown", "unknown"), "404");

    // A wildcard's own certificate does not take the place of the default one below it.
    lab.put(other.issue(&["*.example.com"]).secret("default/star"));
    let mut wildcard = ingress("star", "*.example.com", "app");
    wildcard["spec"]["tls"] = json!([{"secretName": "star"}]);
    lab.put(wildcard);
    settles(|| ask(&other, "unknown", "unknown"), "app");
    assert_eq!(ask(&home, "plain", "plain"), "app");
}

#[test]
fn what_follows_an_offer_to_switch_reaches_no_backend_that_has_not_agreed() {
    let lab = with_lan();
    let listener = std::net::TcpListener::bind(node(8001)).unwrap();
    lab.service("app", node(8001));
    lab.put(ingress_with(
        "app",
        "app.example.com",
        &[path("Exact", "/open", "app"), path("Exact", "/", "missing")],
    ));
    lab.expect("app.example.com", "503");

    for protocol in ["websocket", "SPDY/3.1", "tcp"] {
        let mut client = dial(node(18080));
        let offer = format!("Connection: Upgrade\r\nUpgrade: {protocol}");
        let host = "Host: app.example.com";
        let requests = format!(
            "GET /open HTTP/1.1\r\n{host}\r\n{offer}\r\n\r\nGET /closed HTTP/1.1\r\n{host}\r\n\r\n"
        );
        client.write_all(requests.as_bytes()).unwrap();

        let (mut backend, _) = listener.accept().unwrap();
        sleep(Duration::from_millis(300));
        backend
            .write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n")
            .unwrap();
        backend
            .set_read_timeout(Some(Duration::from_secs(2)))
            .unwrap();
        let mut received = Vec::new();
        backend.read_to_end(&mut received).ok();
        let received = String::from_utf8(received).unwrap();
        assert_contains(&received, &["GET /open", protocol]);
        assert!(!received.contains("/closed"), "{received}");
    }
}
