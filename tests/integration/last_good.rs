//! What an object's last good version may not keep, and when a rejected object is tried again.

use crate::access::policy;
use crate::lan::{node, with_lan};
use crate::support::*;
use edgepod_lab::http::{fetch, get};
use nix::sys::signal::Signal;
use std::net::{TcpListener, UdpSocket};

pub fn refused(backend: &str) -> String {
    format!("{{matches: [{{path: {{type: RegularExpression, value: '/(?!x)'}}}}], {backend}}}")
}

#[test]
fn a_held_route_does_not_outlive_its_grant() {
    let lab = running_with_gateway();
    lab.namespace("team");
    let _app = lab.backend("app");
    let grant = "{from: [{group: gateway.networking.k8s.io, kind: HTTPRoute, namespace: team}], to: [{group: '', kind: Service}]}";
    lab.cluster.apply(&object("ReferenceGrant", "grant", grant));
    let backend = "backendRefs: [{name: app, namespace: default, port: 80}]";
    lab.cluster.apply(&route(
        "team/borrow",
        "app.example.com",
        &format!("{{{backend}}}"),
    ));
    lab.expect("app.example.com", "app");
    lab.cluster
        .apply(&route("team/borrow", "app.example.com", &refused(backend)));
    lab.cluster
        .expect_event("HTTPRoute", "borrow", "RejectedByEnvoy");
    assert_eq!(lab.get("app.example.com").outcome(), "app");
    lab.cluster.delete("ReferenceGrant", "grant");
    lab.expect("app.example.com", "500");
}

#[test]
fn a_held_route_gives_up_a_hostname_that_it_no_longer_names() {
    let lab = running_with_gateway();
    let _backends = ["old", "new"].map(|name| lab.backend(name));
    lab.cluster
        .apply(&route("old", "a.example.com", &rule_to("old")));
    lab.expect("a.example.com", "old");
    lab.cluster
        .apply(&route("old", "b.example.com", &refused(&to("old"))));
    lab.cluster
        .expect_event("HTTPRoute", "old", "RejectedByEnvoy");
    sleep(Duration::from_secs(1));
    lab.publish("new", "a.example.com", "new");
}

#[test]
fn a_held_gateway_closes_a_stream_that_comes_under_access() {
    let lab = with_lan();
    let server = UdpSocket::bind("192.0.2.53:5353").unwrap();
    let client = UdpSocket::bind("0.0.0.0:0").unwrap();
    server
        .set_read_timeout(Some(Duration::from_millis(500)))
        .unwrap();
    lab.cluster.apply(&object(
        "Service",
        "names",
        "{ports: [{name: http, port: 53, protocol: UDP}]}",
    ));
    lab.endpoints("names", &[(server.local_addr().unwrap(), "ready")]);
    let listener = |port: u16| format!("{{name: udp-{port}, port: {port}, protocol: UDP}}");
    lab.cluster
        .apply(&gateway("web", "cloudflare", &listener(18053)));
    let spec = "{parentRefs: [{name: web}], rules: [{backendRefs: [{name: names, port: 53}]}]}";
    lab.cluster.apply(&object("UDPRoute", "names", spec));
    let arrives = || {
        client
            .send_to(b"hi", node(18053))
            .and_then(|_| server.recv(&mut [0; 8]))
            .is_ok()
    };
    settles(arrives, true);

    let _squatter = UdpSocket::bind("0.0.0.0:18054").unwrap();
    lab.cluster.apply(&gateway(
        "web",
        "cloudflare",
        &[18053, 18054].map(listener).join(", "),
    ));
    lab.cluster
        .expect_event("Gateway", "web", "RejectedByEnvoy");
    settles(arrives, true);
    lab.cluster
        .apply(&policy("names", "{kind: UDPRoute, name: names}", ""));
    settles(|| [(); 8].map(|()| arrives()), [false; 8]);
}

#[test]
fn a_held_wildcard_does_not_serve_a_hostname_that_is_new_and_closed() {
    let lab = running_with_gateway();
    let _app = lab.backend("app");
    lab.cluster
        .apply(&route("app", "*.example.com", &rule_to("app")));
    lab.expect("secret.example.com", "app");
    lab.cluster
        .apply(&route("app", "*.example.com", &refused(&to("app"))));
    lab.cluster
        .expect_event("HTTPRoute", "app", "RejectedByEnvoy");
    let secret = edgepod_lab::cluster::documents(&route(
        "secret",
        "secret.example.com",
        &refused(&to("app")),
    ))
    .remove(0);
    lab.put(annotated(
        secret,
        json!({"cloudflare.unmango.dev/access": "required"}),
    ));
    lab.expect("secret.example.com", "404");
    assert_eq!(lab.get("other.example.com").outcome(), "app");
}

fn origin_port(lab: &Lab, tunnel: &str) -> u64 {
    let port = lab
        .cluster
        .field("CloudflareTunnel", tunnel, "/status/originPorts/http");
    port.as_u64().unwrap()
}

/// edgepod is paused meanwhile, so that it finds all the ports changed at once.
fn assign_ports(lab: &Lab, ports: &[(&str, u64)]) {
    lab.process().signal(Signal::SIGSTOP);
    for (tunnel, port) in ports {
        lab.cluster.patch(
            "CloudflareTunnel",
            &format!("default/{tunnel}/status"),
            json!({"status": {"originPorts": {"http": port}}}),
        );
    }
    lab.process().signal(Signal::SIGCONT);
}

/// Waits until Envoy has the tunnel's routes at `port`, and visitors get there.
#[track_caller]
fn expect_served_at(lab: &Lab, tunnel: &str, port: u64) {
    let host = format!("{tunnel}.example.com");
    let origin = format!("127.0.0.1:{port}").parse().unwrap();
    let at_origin = || lab.runtime.block_on(fetch(origin, get(&host, "/")));
    settles(|| at_origin().outcome(), tunnel);
    lab.cluster
        .expect("CloudflareTunnel", tunnel, "Ready", "True/Ready");
    lab.expect(&host, tunnel);
}

#[test]
fn two_tunnels_that_swap_ports_both_serve() {
    let mut lab = lab();
    lab.set("EDGEPOD_TUNNEL_PER_INGRESS", "true").start_ready();
    let _backends = ["one", "two"].map(|name| lab.backend(name));
    lab.publish("one", "one.example.com", "one");
    lab.publish("two", "two.example.com", "two");
    let first = origin_port(&lab, "one");
    let second = origin_port(&lab, "two");

    assign_ports(&lab, &[("one", second), ("two", first)]);
    expect_served_at(&lab, "one", second);
    expect_served_at(&lab, "two", first);

    // A tunnel that cannot have its new port does not keep the other from its old one.
    let taken = 17700;
    let squatter = TcpListener::bind(format!("127.0.0.1:{taken}")).unwrap();
    assign_ports(&lab, &[("two", taken), ("one", first)]);
    lab.cluster
        .expect("CloudflareTunnel", "two", "Ready", "False/ListenerFailed");
    expect_served_at(&lab, "one", first);
    drop(squatter);
    expect_served_at(&lab, "two", taken);
}

#[test]
fn a_binding_with_a_bad_path_is_reported_and_not_tried_again() {
    let lab = running();
    let _app = lab.backend("app");
    let subject = json!({"name": "app", "spec": {"fqdn": "app.example.com", "path": "("}});
    lab.put(json!({"kind": "TunnelBinding", "metadata": metadata("app"), "subjects": [subject]}));
    lab.cluster
        .expect_event("TunnelBinding", "app", "RejectedByEnvoy");

    let pushes = || lab.metric("edgepod_xds_push_seconds_count");
    assert!(pushes() > 0.0);
    eventually("nothing is pushed for longer than a retry takes", || {
        let before = pushes();
        sleep(Duration::from_secs(4));
        (pushes() == before).then_some(())
    });
}
