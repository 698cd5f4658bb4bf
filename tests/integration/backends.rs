use crate::support::*;
use edgepod_lab::echo::Echo;
use edgepod_lab::sandbox::{self, NODE_IPV6};
use std::collections::BTreeSet;

fn external_name(place: &str, name: &str, port: u16) -> String {
    object(
        "Service",
        place,
        &format!(
            "{{type: ExternalName, externalName: {name}, ports: [{{port: 80, targetPort: {port}}}]}}"
        ),
    )
}

#[test]
fn every_kind_of_service_is_a_backend() {
    let lab = running();
    let six = Echo::start(
        lab.runtime.handle(),
        "six",
        format!("[{NODE_IPV6}]:8080").parse().unwrap(),
        None,
    );
    lab.service("six", six.server.address);
    lab.publish("six", "six.example.com", "six");

    let headless = lab.echo("headless");
    lab.cluster.apply(&object(
        "Service",
        "headless",
        "{clusterIP: None, ports: [{name: http, port: 80, targetPort: web, appProtocol: kubernetes.io/h2c}]}",
    ));
    lab.endpoints("headless", &[(headless.server.address, "ready")]);
    lab.publish("headless", "headless.example.com", "headless");
    assert_eq!(
        lab.get("headless.example.com").json()["protocol"],
        "HTTP/2.0"
    );

    let nas = lab.echo("nas");
    sandbox::replace_file(
        "/etc/hosts",
        &format!("{} nas.home.test\n", nas.server.address.ip()),
    );
    lab.cluster
        .apply(&external_name("nas", "nas.home.test", 8080));
    lab.publish("nas", "nas.example.com", "nas");

    lab.cluster
        .apply(&external_name("alias", "six.default.svc.cluster.local", 80));
    lab.put(ingress("alias", "alias.example.com", "alias"));
    lab.expect("alias.example.com", "six");

    lab.cluster
        .apply(&external_name("unknown", "unknown.home.test", 80));
    lab.put(ingress("unknown", "unknown.example.com", "unknown"));
    assert_contains(
        &lab.cluster
            .expect_event("Ingress", "unknown", "BackendNotFound"),
        &["unknown.home.test", "does not resolve"],
    );
}

#[test]
fn the_clusters_names_for_pods_need_no_dns() {
    let lab = running();
    let [first, second] = ["first", "second"].map(|name| lab.echo(name));
    let [first_ip, second_ip] = [&first, &second].map(|pod| pod.server.address.ip());
    let headless = "{clusterIP: None, ports: [{name: sql, port: 5432}]}";
    lab.cluster.apply(&object("Service", "db", headless));
    let list = |endpoints: Value| {
        lab.put(json!({
            "kind": "EndpointSlice",
            "metadata": {"name": "db", "labels": {"kubernetes.io/service-name": "db"}},
            "addressType": "IPv4",
            "ports": [{"name": "sql", "port": 5432}],
            "endpoints": endpoints,
        }));
    };
    list(json!([
        {"hostname": "db-0", "addresses": [first_ip]},
        {"hostname": "db-1", "addresses": [second_ip]},
    ]));
    let alias = |name: &str| lab.cluster.apply(&external_name("alias", name, 8080));
    let dashed = |ip: std::net::IpAddr| ip.to_string().replace('.', "-");
    lab.put(ingress("alias", "alias.example.com", "alias"));
    for (name, pod) in [
        ("db-0.db.default.svc.cluster.local".into(), "first"),
        (format!("{}.db.default.svc", dashed(second_ip)), "second"),
        (
            format!("{}.default.pod.cluster.local", dashed(first_ip)),
            "first",
        ),
        ("db-1.db.default.svc.cluster.local.".into(), "second"),
    ] {
        alias(&name);
        lab.expect("alias.example.com", pod);
        assert!(
            (0..6).all(|_| lab.get("alias.example.com").outcome() == pod),
            "{name}"
        );
    }

    list(json!([{"hostname": "db-0", "addresses": [first_ip]}]));
    lab.expect("alias.example.com", "503");
    alias("db.default.svc.cluster.local");
    lab.expect("alias.example.com", "first");
}

#[test]
fn only_edgepods_namespace_may_reach_the_nodes_loopback() {
    let lab = running();
    let local = Echo::start(
        lab.runtime.handle(),
        "local",
        "127.0.0.1:9999".parse().unwrap(),
        None,
    );
    sandbox::replace_file("/etc/hosts", "127.0.0.1 innocent.test\n");
    lab.cluster
        .apply(&external_name("local", "innocent.test", 9999));
    lab.put(ingress("tenant", "tenant.example.com", "local"));
    assert_contains(
        &lab.cluster
            .expect_event("Ingress", "tenant", "RefNotPermitted"),
        &["127.0.0.1", "edgepod-system"],
    );
    lab.expect("tenant.example.com", "503");

    // The API server refuses a loopback endpoint only under the address types IPv4 and IPv6.
    lab.cluster.apply(&object(
        "Service",
        "sliced",
        "{ports: [{name: http, port: 80}]}",
    ));
    lab.put(json!({
        "kind": "EndpointSlice",
        "metadata": {"name": "sliced", "labels": {"kubernetes.io/service-name": "sliced"}},
        "addressType": "FQDN",
        "ports": [{"name": "http", "port": 9999}],
        "endpoints": [{"addresses": ["127.0.0.1"]}],
    }));
    lab.put(ingress("sliced", "sliced.example.com", "sliced"));
    lab.cluster
        .expect_event("Ingress", "sliced", "RefNotPermitted");
    lab.expect("sliced.example.com", "503");
    assert_eq!(local.requests(), 0);

    lab.cluster.apply(&external_name(
        "edgepod-system/local",
        "innocent.test",
        9999,
    ));
    lab.publish("edgepod-system/own", "own.example.com", "local");
}

#[test]
fn an_endpoint_change_sends_endpoints_only_and_drains_the_old_one() {
    let lab = running();
    let old = lab.backend("old");
    let new = lab.echo("new");
    let old_address = old.server.address;
    let new_address = new.server.address;
    lab.publish("app", "app.example.com", "old");
    // This counts the resources of each type that Envoy has been sent.
    let sent = || {
        ["clusters", "listeners", "routes", "endpoints"].map(|kind| {
            lab.metric(&format!(
                "edgepod_xds_resources_sent_total{{type=\"{kind}\""
            ))
        })
    };
    let before = sent();
    let writes = lab.cloudflare().writes();
    let load = Load::start(&lab, "app.example.com");
    let answering = || {
        (0..20)
            .map(|_| lab.get("app.example.com").outcome())
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect::<Vec<_>>()
    };

    std::thread::scope(|scope| {
        let edge = lab.stand_in.visitors;
        let runtime = &lab.runtime;
        let slow = scope.spawn(move || {
            runtime.block_on(edgepod_lab::http::fetch(
                edge,
                edgepod_lab::http::get("app.example.com", "/?delay_ms=5000"),
            ))
        });
        sleep(Duration::from_millis(1000));
        lab.endpoints(
            "old",
            &[(old_address, "terminating"), (new_address, "unready")],
        );
        settles(|| sent()[3], before[3]);
        assert_eq!(
            answering(),
            ["old"],
            "with no ready endpoint, one that still serves is used"
        );
        lab.endpoints(
            "old",
            &[(old_address, "terminating"), (new_address, "ready")],
        );
        settles(answering, ["new"]);
        assert_eq!(slow.join().unwrap().outcome(), "old");
    });
    assert_eq!(sent(), [before[0], before[1], before[2], before[3] + 1.0]);

    // A second endpoint gives the backend's own cluster the settings for failing over, and a twin
    // for uploads with its route. A third changes only the endpoints of the two.
    lab.endpoints("old", &[(old_address, "ready"), (new_address, "ready")]);
    settles(answering, ["new", "old"]);
    assert_eq!(
        sent(),
        [before[0] + 2.0, before[1], before[2] + 1.0, before[3] + 3.0]
    );
    let third = lab.echo("third");
    lab.endpoints(
        "old",
        &[
            (old_address, "ready"),
            (new_address, "ready"),
            (third.server.address, "ready"),
        ],
    );
    settles(answering, ["new", "old", "third"]);
    load.assert_lossless(&lab);
    assert_eq!(
        sent(),
        [before[0] + 2.0, before[1], before[2] + 1.0, before[3] + 5.0]
    );
    assert_eq!(lab.cloudflare().writes(), writes);
}

#[test]
fn endpoints_cost_no_translation_and_are_not_missed() {
    let lab = running();
    let app = lab.backend("app");
    let _unused = lab.backend("unused");
    let moved = lab.echo("moved");
    lab.publish("app", "app.example.com", "app");
    let translations = || lab.metric("edgepod_translations_total");
    let before = translations();
    for state in ["unready", "ready"].repeat(25) {
        lab.endpoints("unused", &[(moved.server.address, state)]);
        sleep(Duration::from_millis(50));
    }
    assert!(
        before > 0.0 && translations() - before < 25.0,
        "{before} and then {}",
        translations()
    );
    lab.put(ingress("app", "app.example.com", "unused"));
    lab.expect("app.example.com", "moved");

    // Nor do the endpoints of a route, while it has any.
    let before = translations();
    for (name, backend) in [("app", &app), ("moved", &moved)].repeat(25) {
        lab.endpoints("unused", &[(backend.server.address, "ready")]);
        lab.expect("app.example.com", name);
    }
    assert!(translations() - before < 25.0);
    lab.cluster.patch(
        "EndpointSlice",
        "unused",
        json!({"metadata": {"labels": {"kubernetes.io/service-name": "x"}}}),
    );
    lab.expect("app.example.com", "503");
}

#[test]
fn a_new_route_among_many_has_only_its_own_part_translated() {
    let lab = running();
    let _app = lab.backend("app");
    let add_up_to = |numbers: std::ops::Range<usize>| {
        let count = numbers.end;
        for number in numbers {
            let host = format!("app-{number}.example.com");
            lab.put(ingress(&format!("app-{number}"), &host, "app"));
        }
        let tunnel = "edgepod-system/default";
        let ready = || (lab.cluster).field("CloudflareTunnel", tunnel, "/status/dnsRecordsReady");
        settles(ready, json!(count));
    };
    let partial = || lab.metric("edgepod_partial_translations_total");
    let whole = || lab.metric("edgepod_translations_total") - partial();
    add_up_to(0..40);

    // The record, the ledger and the statuses that follow each route must not start it over either.
    let (partial_before, whole_before) = (partial(), whole());
    for number in 40..44 {
        add_up_to(number..number + 1);
        lab.expect(&format!("app-{number}.example.com"), "app");
    }
    assert!(partial() - partial_before >= 8.0);
    assert!(whole() - whole_before < 4.0, "{whole_before}, {}", whole());
}

#[test]
fn many_backends_share_clusters_and_each_still_gets_only_its_own_requests() {
    let mut lab = lab();
    lab.set("EDGEPOD_ACCESS_LOG", true).start_ready();
    let app = lab.backend("app");
    let next = lab.echo("next");
    lab.publish("app", "app.example.com", "app");
    let load = Load::start(&lab, "app.example.com");
    let echoes: Vec<_> = (0..120)
        .map(|number| lab.backend(&format!("b{number}")))
        .collect();
    let paths: Vec<_> = (0..120)
        .map(|number| path("Exact", &format!("/{number}"), &format!("b{number}")))
        .collect();
    let clusters = || {
        let mut curl = std::process::Command::new("curl");
        curl.args([
            "-s",
            "--noproxy",
            "*",
            "http://envoy/clusters",
            "--unix-socket",
        ])
        .arg(lab.path("state/envoy-admin.sock"));
        edgepod_lab::process::output(&mut curl)
            .matches("::added_via_api::true")
            .count()
    };
    lab.put(ingress_with("many", "many.example.com", &paths));
    for number in 0..120 {
        lab.expect(&format!("many.example.com/{number}"), &format!("b{number}"));
    }
    settles(clusters, 16);

    // Many Services get the same address, and one gets no address.
    for number in 1..40 {
        lab.endpoints(
            &format!("b{number}"),
            &[(echoes[0].server.address, "ready")],
        );
    }
    lab.endpoints("b40", &[(echoes[40].server.address, "unready")]);
    lab.expect("many.example.com/40", "503");
    lab.expect_log(r#""backend":"default/b40:80""#);
    for number in 0..40 {
        assert_eq!(
            lab.get(&format!("many.example.com/{number}")).outcome(),
            "b0"
        );
    }

    let [old, new] = [&app, &next].map(|echo| (echo.server.address, "ready"));
    for (last, name) in [(new, "next"), (old, "app")].repeat(3) {
        lab.endpoints("app", &[old, new]);
        // It has a cluster of its own, and that has a twin for uploads.
        settles(clusters, 18);
        lab.endpoints("app", &[last]);
        lab.expect("app.example.com", name);
        assert!(clusters() >= 17, "a retry may still need its own cluster");
    }
    for number in 41..50 {
        lab.publish("app", "app.example.com", &format!("b{number}"));
    }
    lab.cluster.delete("Ingress", "many");
    lab.expect("many.example.com/0", "530");
    lab.publish("app", "app.example.com", "app");
    lab.expect_log(r#""backend":"default/app:80""#);
    load.assert_lossless(&lab);
}
