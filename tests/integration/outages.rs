use crate::support::*;
use edgepod_lab::echo::Echo;
use edgepod_lab::http::Server;
use edgepod_lab::pki::Authority;
use edgepod_lab::sandbox;

/// Passes connections on to the API server, as k3s's and Talos's local proxies do.
fn relay(lab: &Lab, address: &str) -> Server {
    let port = lab.cluster.port;
    Server::start(
        lab.runtime.handle(),
        address.parse().unwrap(),
        move |mut client| async move {
            if let Ok(mut server) = tokio::net::TcpStream::connect(("127.0.0.1", port)).await {
                tokio::io::copy_bidirectional(&mut client, &mut server)
                    .await
                    .ok();
            }
        },
    )
}

/// Over QUIC, the edge sends requests to a connector that has been killed until it has been silent
/// for 5 s.
fn kill_pod(lab: &mut Lab) {
    lab.edgepod = None;
    settles(|| lab.cloudflare().live_connectors(), 0);
}

#[test]
fn traffic_outlives_both_apis_and_a_restart() {
    let mut lab = running();
    let _app = lab.backend("app");
    lab.publish("app", "app.example.com", "app");
    let load = Load::start(&lab, "app.example.com");
    lab.stand_in.stop_api();
    lab.cluster.stop_api_server();
    lab.expect_log("lost the API server");
    load.assert_lossless(&lab);

    kill_pod(&mut lab);
    lab.start_ready();
    assert_eq!(lab.get("app.example.com").outcome(), "app");
    let load = Load::start(&lab, "app.example.com");
    let children = lab.process().children("cloudflared");
    lab.cluster.start_api_server();
    lab.put(ingress_with(
        "more",
        "app.example.com",
        &[path("Exact", "/more", "missing")],
    ));
    lab.expect("app.example.com/more", "503");
    lab.stand_in.start_api();
    lab.publish("next", "next.example.com", "app");
    load.assert_lossless(&lab);
    assert_eq!(lab.process().children("cloudflared"), children);

    // A new pod has no saved state, and finds the tunnel's token in the cluster.
    lab.stop();
    lab.stand_in.stop_api();
    std::fs::remove_dir_all(lab.path("state")).unwrap();
    lab.start_ready();
    assert_eq!(lab.get("app.example.com").outcome(), "app");
}

#[test]
fn after_a_reboot_it_waits_for_the_api_server_and_dials_no_stale_endpoint() {
    let mut lab = running();
    let stale = lab.backend("app");
    lab.publish("app", "app.example.com", "app");
    eventually("the model is saved", || {
        std::fs::read_to_string(lab.path("state/model.json"))
            .ok()
            .filter(|saved| saved.contains("192.0.2.101"))
    });
    kill_pod(&mut lab);
    let dialled = stale.requests();

    sandbox::ip("address add 198.51.100.10/24 dev lo");
    let fresh = Echo::start(
        lab.runtime.handle(),
        "fresh",
        "198.51.100.10:8080".parse().unwrap(),
        None,
    );
    lab.endpoints("app", &[(fresh.server.address, "ready")]);
    lab.cluster.stop_api_server();
    sandbox::replace_file(
        "/proc/sys/kernel/random/boot_id",
        "11111111-2222-3333-4444-555555555555\n",
    );
    lab.set("EDGEPOD_NODE_IP", "198.51.100.10").start();
    lab.expect_log("from before a reboot");
    assert_eq!(lab.get("app.example.com").status, 530);
    lab.expect_log("cannot reach the API server");
    assert_contains(
        &lab.health("/readyz").body,
        &["cannot reach the API server", "--kube-api-server"],
    );

    // The API server is back at the node's new address alone, which its certificate does not name.
    lab.cluster.move_api_server(5000);
    let _new_address = relay(&lab, "198.51.100.10:6443");
    lab.expect("app.example.com", "fresh");
    lab.expect_log("https://198.51.100.10:6443");
    assert_eq!(stale.requests(), dialled);
}

/// Deployments are listed twice: edgepod's own by its name, and those that it made, in every namespace.
#[test]
fn one_list_of_a_kind_does_not_stand_for_the_other() {
    let mut lab = lab();
    let whole = lab.cluster.field("ClusterRole", "edgepod", "/rules");
    let mut rules = items(&whole).to_vec();
    rules
        .iter_mut()
        .find(|rule| rule["apiGroups"] == json!(["apps"]))
        .unwrap()["resources"] = json!(["daemonsets"]);
    lab.cluster
        .patch("ClusterRole", "edgepod", json!({"rules": rules}));
    lab.cluster.apply(
        "{kind: Role, metadata: {namespace: edgepod-system, name: home},
  rules: [{apiGroups: [apps], resources: [deployments], verbs: [list, watch]}]}
---
{kind: RoleBinding, metadata: {namespace: edgepod-system, name: home}, roleRef: {kind: Role, name: home},
  subjects: [{kind: ServiceAccount, name: edgepod}]}",
    );
    lab.start();
    lab.expect_log("cannot watch Deployment");
    settles(
        || lab.health("/readyz").body.trim().to_owned(),
        "waiting to list Deployment",
    );
    assert!(lab.cluster.list("CloudflareTunnel").is_empty());
    lab.cluster
        .patch("ClusterRole", "edgepod", json!({"rules": whole}));
    lab.expect_ready();
}

#[test]
fn the_api_server_is_found_at_each_usual_address_and_an_impostor_gets_no_token() {
    let mut lab = lab();
    lab.cluster.move_api_server(5000);
    let forged = Authority::new("impostor").issue(&["kubernetes.default.svc", "127.0.0.1"]);
    let impostor = Echo::start(
        lab.runtime.handle(),
        "impostor",
        "127.0.0.1:6443".parse().unwrap(),
        Some(&forged),
    );
    lab.start();
    assert_contains(
        &lab.expect_log("cannot reach the API server"),
        &[
            "127.0.0.1:6443: invalid peer certificate",
            "10.96.0.1",
            "kubeApiServer",
        ],
    );

    // Each address dies in its turn, and the next is found with no restart.
    for address in ["127.0.0.1:6444", "127.0.0.1:7445", "[::1]:6443"] {
        let _relay = relay(&lab, address);
        lab.expect_log(&format!("https://{address}"));
    }
    let _relay = relay(&lab, "192.0.2.77:8443");
    lab.set("EDGEPOD_KUBE_API_SERVER", "192.0.2.77:8443")
        .start_ready();
    assert_eq!(impostor.requests(), 0);
}

#[test]
fn a_dead_uplink_or_dead_dns_is_retried_for_ever() {
    let mut lab = lab();
    let _app = lab.backend("app");
    lab.put(ingress("app", "app.example.com", "app"));
    let api = lab.stand_in.api.port();
    let edge = lab.stand_in.edge[0];
    sandbox::replace_file("/etc/hosts", "");
    lab.set(
        "CLOUDFLARE_BASE_URL",
        format!("http://api.lab.test:{api}/client/v4"),
    )
    .set("TUNNEL_EDGE", format!("edge.lab.test:{}", edge.port()))
    .start();
    let pid = lab.process().pid();
    settles(
        || {
            lab.health("/readyz")
                .body
                .contains("Cloudflare's API cannot be reached")
        },
        true,
    );
    assert_eq!(lab.health("/healthz").status, 200);

    sandbox::replace_file("/etc/hosts", "127.0.0.1 api.lab.test\n");
    wait_until("cloudflared has given up twice", || {
        lab.metric("edgepod_child_restarts_total") >= 2.0
    });
    assert_eq!(lab.health("/readyz").status, 503);
    let hosts = format!("127.0.0.1 api.lab.test\n{} edge.lab.test\n", edge.ip());
    sandbox::replace_file("/etc/hosts", &hosts);
    lab.expect("app.example.com", "app");

    lab.stand_in.stop_edge();
    settles(
        || lab.health("/readyz").body.contains("not connected"),
        true,
    );
    lab.stand_in.start_edge();
    lab.expect("app.example.com", "app");
    assert!(edgepod_lab::process::is_running(pid));
}

#[test]
fn a_worker_finds_the_api_server_by_its_kubelet_and_then_learns_the_others() {
    let mut lab = lab();
    lab.cluster.move_api_server(5000);
    let first = relay(&lab, "192.0.2.31:6443");
    let second = relay(&lab, "192.0.2.32:5001");
    lab.start();
    lab.expect_log("cannot reach the API server");
    let _kubelet = edgepod_lab::http::dial(first.address);
    lab.expect_ready();

    lab.put(json!({
        "kind": "EndpointSlice",
        "metadata": {"name": "kubernetes", "labels": {"kubernetes.io/service-name": "kubernetes"}},
        "addressType": "IPv4",
        "ports": [{"name": "https", "port": second.address.port()}],
        "endpoints": [{"addresses": [second.address.ip()]}],
    }));
    wait_until("the list is saved", || {
        lab.path("state/api-servers.json").exists()
    });
    drop(first);
    lab.expect_log("https://192.0.2.32:5001");
    lab.start();
    lab.expect_log("https://192.0.2.32:5001");
}
