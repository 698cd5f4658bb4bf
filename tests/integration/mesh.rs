//! A real Consul mesh, with its own sidecar proxy before each app.

use crate::doctor::finds;
use crate::handoff::{publish_control, start_client};
use crate::support::*;
use base64::{Engine, prelude::BASE64_STANDARD};
use edgepod_lab::consul::{self, Consul};
use edgepod_lab::echo::Echo;
use edgepod_lab::process::Process;
use std::net::SocketAddr;

const HOST: &str = "web.example.com";
const MARK: &str = "cloudflare.unmango.dev/consul-service";
const RULES: &str = r#"service "door" { policy = "write" } service_prefix "" { policy = "read" }"#;

/// edgepod is the service `door`, and the namespace `default` may dial `web` and `api`.
fn joined() -> (Lab, Consul) {
    join(lab())
}

fn join(mut lab: Lab) -> (Lab, Consul) {
    let consul = Consul::start(&lab);
    let token = consul.token("door", RULES);
    lab.put(json!({
        "kind": "Secret",
        "metadata": metadata("edgepod-system/consul"),
        "stringData": {"token": format!("{token}\r\n")},
    }));
    lab.cluster.install_gateway_api();
    lab.set("EDGEPOD_CONSUL_ADDRESS", consul::ADDRESS)
        .set("EDGEPOD_CONSUL_SERVICE", "door")
        .set("EDGEPOD_CONSUL_SECRET", "consul")
        .set("EDGEPOD_CONSUL_ALLOW", "default/web,default/api")
        .start_ready();
    mesh_is(&lab, "True/MeshReady");
    (lab, consul)
}

fn mesh_is(lab: &Lab, outcome: &str) -> String {
    lab.cluster.expect("EdgePod", INSTALL, "MeshReady", outcome)
}

/// A Service that says it is `marked`, whose sidecar is the Consul service `real`. Its app's own port
/// is open too, so a request that passed the sidecar by would be counted.
fn meshed(lab: &Lab, consul: &Consul, place: &str, marked: &str, real: &str) -> (Echo, Process) {
    let app = lab.backend(place);
    let address = app.server.address;
    let sidecar = consul.sidecar(real, SocketAddr::new(address.ip(), 20000), address);
    lab.annotate("Service", place, MARK, marked);
    (app, sidecar)
}

fn stored_chain(lab: &Lab) -> Value {
    let place = "edgepod-system/edgepod-mesh";
    let encoded = lab.cluster.field("Secret", place, "/data/membership");
    let membership = BASE64_STANDARD.decode(text(&encoded)).unwrap();
    serde_json::from_slice::<Value>(&membership).unwrap()["leaf"]["chain"].take()
}

#[test]
fn intentions_decide_and_plain_text_never_reaches_the_app() {
    let (lab, consul) = joined();
    let (app, _sidecar) = meshed(&lab, &consul, "web", "web", "web");
    lab.put(ingress("web", HOST, "web"));
    finds(
        &lab,
        Some(HOST),
        "IntentionDenies",
        &["consul intention create door web"],
    );
    assert_eq!((lab.get(HOST).status, app.requests()), (503, 0));

    consul.run(&["intention", "create", "door", "web"]);
    lab.expect(HOST, "web");
    finds(&lab, Some(HOST), "", &[]);
    let listener = "{name: http, port: 80, protocol: HTTP}";
    lab.cluster.apply(&gateway("web", "cloudflare", listener));
    lab.cluster
        .apply(&route("web", "route.example.com", &rule_to("web")));
    lab.expect("route.example.com", "web");

    // A connection that is open and in use must not outlive its intention.
    consul.run(&["intention", "create", "-replace", "-deny", "door", "web"]);
    lab.expect(HOST, "503");
    lab.cluster
        .expect_event("HTTPRoute", "web", "IntentionDenies");
}

#[test]
fn only_a_listed_service_with_the_right_identity_is_dialled() {
    let (lab, consul) = joined();
    consul.run(&["intention", "create", "door", "*"]);
    let (impostor, _sidecar) = meshed(&lab, &consul, "api", "api", "other");
    lab.put(ingress("api", "api.example.com", "api"));
    lab.expect("api.example.com", "503");

    lab.namespace("team");
    let (unlisted, _sidecar) = meshed(&lab, &consul, "team/web", "web", "web");
    lab.put(ingress("team/unlisted", "team.example.com", "web"));
    let refusal = |ingress| {
        lab.cluster
            .expect_event("Ingress", ingress, "RefNotPermitted")
    };
    assert_contains(&refusal("unlisted"), &["team may not dial", "consul.allow"]);

    let (app, _sidecar) = meshed(&lab, &consul, "web", "web", "web");
    let alias = "{type: ExternalName, externalName: web.default.svc.cluster.local}";
    lab.cluster.apply(&object("Service", "alias", alias));
    lab.put(ingress("alias", "alias.example.com", "alias"));
    assert_contains(&refusal("alias"), &["pass its sidecars by"]);
    let https = json!({"nginx.ingress.kubernetes.io/backend-protocol": "HTTPS"});
    lab.put(annotated(
        ingress("https", "https.example.com", "web"),
        https,
    ));
    assert_contains(&refusal("https"), &["its own TLS"]);

    for host in ["team.example.com", "alias.example.com", "https.example.com"] {
        wait_until("its record is there", || {
            !lab.cloudflare().record(host).is_null()
        });
        assert!(lab.get(host).status >= 500, "{host}");
    }
    assert_eq!([impostor, unlisted, app].map(|app| app.requests()), [0; 3]);
}

#[test]
fn no_request_is_lost_to_a_rotation_of_the_ca() {
    let (lab, consul) = joined();
    consul.run(&["intention", "create", "door", "web"]);
    let (app, sidecar) = meshed(&lab, &consul, "web", "web", "web");
    lab.put(ingress("web", HOST, "web"));
    lab.expect(HOST, "web");

    let load = Load::start(&lab, HOST);
    let before = stored_chain(&lab);
    consul.rotate_ca();
    wait_until("there is a new leaf", || stored_chain(&lab) != before);
    sleep(Duration::from_secs(2));
    load.assert_lossless(&lab);

    // A new sidecar has a leaf of the new CA.
    drop(sidecar);
    let address = app.server.address;
    let _sidecar = consul.sidecar("web", SocketAddr::new(address.ip(), 20000), address);
    lab.expect(HOST, "web");
}

#[test]
fn with_consul_down_the_last_certificate_serves_and_a_condition_says_so() {
    let (mut lab, mut consul) = joined();
    consul.run(&["intention", "create", "door", "web"]);
    let (_app, _sidecar) = meshed(&lab, &consul, "web", "web", "web");
    lab.put(ingress("web", HOST, "web"));
    lab.expect(HOST, "web");
    let before = stored_chain(&lab);

    // This sidecar asks Consul about each new connection, so only those that are open can go on.
    let load = Load::start(&lab, HOST);
    consul.stop_server();
    let message = mesh_is(&lab, "False/ConsulUnavailable");
    assert_contains(&message, &[consul::ADDRESS, "serves until 20"]);
    load.assert_lossless(&lab);
    // Its own requests would take open connections from the load.
    finds(&lab, None, "ConsulUnavailable", &[]);

    lab.stop();
    lab.start_ready();
    assert_eq!(stored_chain(&lab), before);
    consul.start_server();
    mesh_is(&lab, "True/MeshReady");
    lab.expect(HOST, "web");

    // Now only edgepod is shut out, so a new pod's new connections show the stored certificate.
    consul.run(&["acl", "policy", "delete", "-name", "door"]);
    assert_contains(&mesh_is(&lab, "False/ConsulUnavailable"), &["service:"]);
    lab.stop();
    lab.start_ready();
    lab.expect(HOST, "web");
}

#[test]
fn a_proxy_dials_the_mesh_and_follows_a_rotation() {
    let mut lab = lab();
    lab.set("EDGEPOD_HANDOFF", "Auto")
        .set("EDGEPOD_HANDOFF_SETTLE", "0s");
    let (lab, consul) = join(lab);
    consul.run(&["intention", "create", "door", "web"]);
    let (_app, _sidecar) = meshed(&lab, &consul, "web", "web", "web");
    let own_tunnel = json!({"ingress.cloudflare.unmango.dev/name": "web"});
    lab.put(annotated(ingress("web", HOST, "web"), own_tunnel));
    lab.expect(HOST, "web");

    let certificate = publish_control(&lab);
    let start = |command, account| start_client(&lab, &certificate, command, account);
    let _canary = start("canary", "edgepod-system/edgepod-canary");
    let _proxy = start("proxy", "default/edgepod-proxy-web");
    let tunnel = lab.cloudflare().tunnel("web").unwrap().id;
    let connectors = || lab.cloudflare().live_connectors_of(&tunnel).len();
    settles(connectors, 2);

    let before = stored_chain(&lab);
    consul.rotate_ca();
    wait_until("the proxy has the new leaf", || {
        let chain = stored_chain(&lab);
        let saved = std::fs::read_to_string(lab.path("proxy-state/model.json"));
        chain != before && saved.is_ok_and(|saved| saved.contains(&chain.to_string()))
    });
    lab.process().signal(nix::sys::signal::Signal::SIGKILL);
    settles(connectors, 1);
    assert_eq!(lab.get(HOST).outcome(), "web");
}

#[test]
fn the_key_goes_to_no_tunnel_of_a_namespace_that_is_not_listed() {
    let (lab, consul) = joined();
    consul.run(&["intention", "create", "door", "web"]);
    let (app, _sidecar) = meshed(&lab, &consul, "web", "web", "web");
    lab.namespace("team");
    lab.class("own", "{template: {spec: {dns: {discoverZones: true}}}}");
    let listener =
        "{name: http, port: 80, protocol: HTTP, allowedRoutes: {namespaces: {from: All}}}";
    lab.cluster.apply(&gateway("team/web", "own", listener));
    let spec = format!(
        "{{parentRefs: [{{namespace: team, name: web}}], hostnames: [{HOST}], rules: [{}]}}",
        rule_to("web")
    );
    lab.cluster.apply(&object("HTTPRoute", "web", &spec));
    let refusal = lab
        .cluster
        .expect_event("HTTPRoute", "web", "RefNotPermitted");
    assert_contains(&refusal, &["team may not dial"]);
    lab.expect(HOST, "503");
    assert_eq!(app.requests(), 0);
}

#[test]
fn a_last_good_version_from_before_the_mark_leads_nowhere() {
    let (lab, _consul) = joined();
    let app = lab.backend("web");
    let listener = "{name: http, port: 80, protocol: HTTP}";
    lab.cluster.apply(&gateway("web", "cloudflare", listener));
    lab.cluster.apply(&route("web", HOST, &rule_to("web")));
    lab.expect(HOST, "web");
    let refused = crate::last_good::refused(&to("web"));
    lab.cluster.apply(&route("web", HOST, &refused));
    lab.cluster
        .expect_event("HTTPRoute", "web", "RejectedByEnvoy");
    assert_eq!(lab.get(HOST).outcome(), "web");

    // This sidecar would take plain text, and count it.
    let sidecar_address = SocketAddr::new(app.server.address.ip(), 20000);
    let sidecar = Echo::start(lab.runtime.handle(), "sidecar", sidecar_address, None);
    lab.annotate("Service", "web", MARK, "web");
    lab.expect(HOST, "503");
    assert_eq!(sidecar.requests(), 0);
}
