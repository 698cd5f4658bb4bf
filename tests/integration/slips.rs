//! One slip, or one restore, must not take the hostnames down.

use crate::access::policy;
use crate::sites::write;
use crate::support::*;
use edgepod_lab::http::{dial, exchange};
use nix::sys::signal::Signal;

const HOST: &str = "app-0.example.com";
const TUNNEL: &str = "CloudflareTunnel";
const TUNNELS_CRD: &str = "cloudflaretunnels.cloudflare.unmango.dev";
const CRD: &str = "CustomResourceDefinition";

/// There are enough hostnames for their deletion to be held.
fn publish_fifteen(lab: &Lab) {
    for number in 0..15 {
        let host = format!("app-{number}.example.com");
        lab.put(ingress(&format!("app-{number}"), &host, "app"));
    }
    await_records(lab, 15);
    lab.expect(HOST, "app");
}

fn await_records(lab: &Lab, count: usize) {
    let ready = || {
        lab.cluster
            .field(TUNNEL, DEFAULT_TUNNEL, "/status/dnsRecordsReady")
    };
    settles(ready, count);
}

fn tunnel_uid(lab: &Lab) -> Value {
    lab.cluster.field(TUNNEL, DEFAULT_TUNNEL, "/metadata/uid")
}

fn await_new_tunnel_object(lab: &Lab, old_uid: &Value) {
    wait_until("the tunnel's object is made again", || {
        ![old_uid, &Value::Null].contains(&&tunnel_uid(lab))
    });
}

fn assert_unpublishes(lab: &Lab, name: &str) {
    lab.cluster.delete("Ingress", name);
    let host = format!("{name}.example.com");
    settles(
        || exchange(&mut dial(envoy_address()), "GET /", &host).status,
        404,
    );
}

#[test]
fn a_lost_secret_a_bad_api_token_and_a_held_deletion_stop_no_connector() {
    let mut lab = lab();
    write(&lab, "api-token", TOKEN);
    let token_file = lab.path("api-token");
    lab.set("EDGEPOD_API_TOKEN_FILE", token_file.display())
        .start_ready();
    let _app = lab.backend("app");
    publish_fifteen(&lab);
    let load = Load::start(&lab, HOST);
    let connector = lab.process().children("cloudflared");

    write(&lab, "api-token", "revoked");
    lab.cluster
        .expect("EdgePod", INSTALL, "Ready", "False/InvalidApiToken");
    let mut secrets = lab.cluster.list("Secret").into_iter();
    let secret = secrets
        .find(|secret| secret["data"]["token"].is_string())
        .unwrap();
    let place = format!("edgepod-system/{}", text(&secret["metadata"]["name"]));
    lab.cluster.delete("Secret", &place);
    settles(
        || lab.cluster.field("Secret", &place, "/data"),
        secret["data"].clone(),
    );
    write(&lab, "api-token", TOKEN);
    lab.cluster
        .expect("EdgePod", INSTALL, "Ready", "True/Ready");

    let writes = lab.cloudflare().writes();
    lab.annotate(
        TUNNEL,
        DEFAULT_TUNNEL,
        "cloudflare.unmango.dev/shared",
        "true",
    );
    let uid = tunnel_uid(&lab);
    lab.cluster.delete(TUNNEL, DEFAULT_TUNNEL);
    let held = lab
        .cluster
        .expect(TUNNEL, DEFAULT_TUNNEL, "Ready", "False/DeletionsHeld");
    assert_contains(&held, &["to undo, set spec.deletionPolicy to Retain"]);
    assert_unpublishes(&lab, "app-14");

    lab.cluster.patch(
        TUNNEL,
        DEFAULT_TUNNEL,
        json!({"spec": {"deletionPolicy": "Retain"}}),
    );
    await_new_tunnel_object(&lab, &uid);
    await_records(&lab, 14);
    lab.cluster
        .expect(TUNNEL, DEFAULT_TUNNEL, "Ready", "True/Ready");
    load.assert_lossless(&lab);
    assert_eq!(lab.process().children("cloudflared"), connector);
    let annotations = lab
        .cluster
        .field(TUNNEL, DEFAULT_TUNNEL, "/metadata/annotations");
    assert_eq!(annotations["cloudflare.unmango.dev/shared"], "true");
    assert_eq!(lab.cloudflare().writes(), writes);
}

#[test]
fn deleted_crds_take_away_neither_a_hostname_nor_its_guard() {
    let mut lab = running();
    lab.cluster.start_controllers();
    let _app = lab.backend("app");
    publish_fifteen(&lab);
    lab.cluster
        .apply(&policy("app-1", "{kind: Ingress, name: app-1}", ""));
    let denied = "{targetRefs: [{kind: Ingress, name: app-2}], addresses: {deny: [0.0.0.0/0]}}";
    lab.cluster.apply(&object("RoutePolicy", "app-2", denied));
    let guards = |lab: &Lab| {
        let login = exchange(&mut dial(envoy_address()), "GET /", "app-1.example.com");
        (login.status, lab.get("app-2.example.com").status)
    };
    settles(|| guards(&lab), (401, 403));
    let load = Load::start(&lab, HOST);
    let writes = lab.cloudflare().writes();
    let uid = tunnel_uid(&lab);

    // Kubernetes collects the DnsRecords of a tunnel that is gone.
    lab.cluster.delete(CRD, TUNNELS_CRD);
    lab.cluster.expect_gone(CRD, TUNNELS_CRD);
    settles(|| lab.cluster.list("DnsRecord").len(), 0);
    let crds = lab.cluster.list(CRD);
    let names = || crds.iter().map(|crd| text(&crd["metadata"]["name"]));
    for name in names() {
        lab.cluster.delete(CRD, name);
    }
    for name in names() {
        lab.cluster.expect_gone(CRD, name);
    }
    assert_unpublishes(&lab, "app-14");
    assert_eq!(guards(&lab), (401, 403));

    lab.cluster.install_chart("edgepod-system", &[]);
    await_new_tunnel_object(&lab, &uid);
    await_records(&lab, 14);
    assert_eq!(guards(&lab), (401, 403));
    assert_eq!(lab.cloudflare().writes(), writes);
    lab.cluster.stop_api_server();
    lab.expect_log("lost the API server");
    lab.cluster.start_api_server();
    assert_unpublishes(&lab, "app-13");
    assert_eq!(guards(&lab), (401, 403));
    load.assert_lossless(&lab);

    lab.cluster.apply(&object("RoutePolicy", "app-2", denied));
    lab.cluster.delete("RoutePolicy", "app-2");
    lab.expect("app-2.example.com", "app");
}

#[test]
fn a_restored_etcd_is_followed_and_nothing_is_deleted() {
    let mut lab = running();
    let _backends = ["app", "newer"].map(|name| lab.backend(name));
    lab.publish("app", HOST, "app");
    lab.publish("admin", "admin.example.com", "app");
    lab.cluster
        .apply(&policy("admin", "{kind: Ingress, name: admin}", ""));
    lab.cluster
        .expect("CloudflareAccessPolicy", "admin", "Ready", "True/Ready");
    await_records(&lab, 2);
    lab.cluster.back_up_etcd();
    let mut admin = ingress("admin", "admin.example.com", "app");
    let newer_rule = ingress("admin", "newer-admin.example.com", "app")["spec"]["rules"][0].take();
    admin["spec"]["rules"]
        .as_array_mut()
        .unwrap()
        .push(newer_rule);
    lab.put(admin);
    lab.expect("newer-admin.example.com", "302");
    lab.put(ingress("app", HOST, "newer"));
    lab.publish("newer", "newer.example.com", "newer");
    lab.expect(HOST, "newer");
    let writes = lab.cloudflare().writes();

    // edgepod is held still, so that it sees no outage, as when a restore is quick.
    lab.process().signal(Signal::SIGSTOP);
    lab.cluster.restore_etcd();
    lab.process().signal(Signal::SIGCONT);
    lab.expect(HOST, "app");
    lab.expect("newer.example.com", "404");
    lab.publish("after", "after.example.com", "app");
    assert_eq!(lab.cloudflare().writes().len(), writes.len() + 1);
    let names = lab.cloudflare().record_names();
    assert_eq!(names.len(), 5, "{names:?}");
}
