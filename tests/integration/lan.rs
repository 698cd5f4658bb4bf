use crate::support::*;
use edgepod_lab::http::{Reply, dial, exchange, fetch, full, pipe};
use edgepod_lab::{pki::Authority, usage::Usage};
use std::net::{SocketAddr, UdpSocket};

pub fn node(port: u16) -> SocketAddr {
    ([192, 0, 2, 10], port).into()
}

pub fn with_lan() -> Lab {
    let mut lab = lab();
    lab.cluster.install_gateway_api();
    lab.cluster
        .install_gateway_kinds("", &["grpcroutes", "udproutes"]);
    lab.set("EDGEPOD_LAN", true).start_ready();
    lab
}

pub fn on_lan(lab: &Lab, host: &str, headers: &[(&str, &str)]) -> Reply {
    let mut request = http::Request::get("/").header("host", host);
    for (name, value) in headers {
        request = request.header(*name, *value);
    }
    lab.runtime
        .block_on(fetch(node(18080), request.body(full("")).unwrap()))
}

#[test]
fn the_lan_is_served_with_cloudflare_away_and_is_not_believed() {
    let mut lab = with_lan();
    let _app = lab.backend("app");
    let authority = Authority::new("home");
    lab.put(authority.issue(&["app.example.com"]).secret("default/tls"));
    let mut secure = ingress("app", "app.example.com", "app");
    secure["spec"]["tls"] = json!([{"hosts": ["app.example.com"], "secretName": "tls"}]);
    lab.put(secure);
    lab.expect("app.example.com", "app");
    lab.stand_in.stop_edge();
    lab.stand_in.stop_api();
    lab.expect("app.example.com", "530");

    let by_tls = || {
        exchange(
            &mut authority.connect(node(18443), "app.example.com"),
            "GET /",
            "app.example.com",
        )
    };
    settles(
        || by_tls().json()["headers"]["x-forwarded-proto"].clone(),
        "https",
    );
    let forged = [
        "cf-connecting-ip",
        "x-forwarded-for",
        "x-forwarded-proto",
        "cf-access-authenticated-user-email",
        "cf-ipcountry",
        "cf-ipcity",
        "cf-cert-verified",
        "true-client-ip",
    ];
    let seen = on_lan(
        &lab,
        "app.example.com",
        &forged.map(|name| (name, "203.0.113.9")),
    )
    .json()["headers"]
        .clone();
    assert!(!seen.to_string().contains("203.0.113.9"), "{seen}");
    assert_eq!(text(&seen["cf-connecting-ip"]), "192.0.2.10");
    assert_eq!(text(&seen["x-forwarded-proto"]), "http");
    lab.put(ingress("new", "new.example.com", "app"));
    settles(|| on_lan(&lab, "new.example.com", &[]).outcome(), "app");

    let envoy = lab.process().children("envoy")[0];
    let before = Usage::of(envoy).peak;
    let (sender, body) = pipe();
    lab.runtime.spawn(async move {
        let megabyte = bytes::Bytes::from(vec![0; 1_000_000]);
        for _ in 0..500 {
            sender.send(megabyte.clone()).await.unwrap();
        }
    });
    let upload = http::Request::post("/")
        .header("host", "app.example.com")
        .body(body)
        .unwrap();
    assert_eq!(
        lab.runtime.block_on(fetch(node(18080), upload)).json()["bodyBytes"],
        500_000_000
    );
    let growth = Usage::of(envoy).peak - before;
    assert!(growth < 30.0, "Envoy grew by {growth} MiB");
}

#[test]
fn annotations_and_access_decide_what_the_lan_gets() {
    let lab = with_lan();
    lab.namespace("team");
    let _backends = ["app", "team/theirs"].map(|place| lab.backend(place));
    let lan = |value: &str| json!({"cloudflare.unmango.dev/lan": value});
    lab.publish("wild", "*.example.org", "app");
    lab.put(annotated(
        ingress("home", "home.example.com", "app"),
        lan("only"),
    ));
    lab.put(annotated(
        ingress("typo", "typo.example.com", "app"),
        lan("onyl"),
    ));
    lab.put(annotated(
        ingress("away", "away.example.com", "app"),
        lan("false"),
    ));
    lab.expect("away.example.com", "app");
    let outcomes = ["home", "typo", "away"]
        .map(|name| on_lan(&lab, &format!("{name}.example.com"), &[]).outcome());
    assert_eq!(outcomes, ["app", "404", "404"]);
    assert_eq!(
        lab.cloudflare().record_names(),
        ["*.example.org", "away.example.com"]
    );
    let through_tunnel = |host| exchange(&mut dial(envoy_address()), "GET /", host).status;
    assert_eq!(
        ["home.example.com", "typo.example.com"].map(through_tunnel),
        [404; 2]
    );

    lab.put(annotated(
        ingress_with(
            "inner",
            "away.example.com",
            &[path("Prefix", "/inner", "app")],
        ),
        lan("only"),
    ));
    lab.expect("away.example.com/inner", "404");
    lab.cluster.apply(&gateway(
        "default/web",
        "cloudflare",
        "{name: http, port: 80, protocol: HTTP}",
    ));
    lab.annotate("Gateway", "web", "cloudflare.unmango.dev/lan", "only");
    // A route cannot undo its Gateway's choice.
    let out = edgepod_lab::cluster::documents(&route("out", "out.example.org", &rule_to("app")))
        .remove(0);
    lab.put(annotated(out, lan("true")));
    lab.expect("out.example.org", "404");

    lab.publish("admin", "admin.example.org", "app");

    let policy = |more: &str| {
        let spec = format!(
            "{{targetRefs: [{{kind: Ingress, name: admin}}], allow: {{emails: [me@example.com]}}, {more}}}"
        );
        lab.cluster
            .apply(&object("CloudflareAccessPolicy", "admin", &spec));
    };
    policy("");
    settles(|| on_lan(&lab, "admin.example.org", &[]).outcome(), "403");
    policy("allowLan: true");
    settles(|| on_lan(&lab, "admin.example.org", &[]).outcome(), "app");
    lab.expect("admin.example.org", "302");

    // A tunnel of its own does not give a namespace another's hostname on the LAN.
    let own_tunnel = json!({"ingress.cloudflare.unmango.dev/configSource": "local"});
    lab.put(annotated(
        ingress_with(
            "team/grab",
            "admin.example.org",
            &[path("Exact", "/", "theirs")],
        ),
        own_tunnel,
    ));
    lab.cluster
        .expect_event("Ingress", "grab", "HostnameConflict");
    assert_eq!(on_lan(&lab, "admin.example.org", &[]).outcome(), "app");
}

/// Makes a gRPC call from the LAN, and returns the body of the answer.
async fn grpc_call() -> String {
    let stream =
        hyper_util::rt::TokioIo::new(tokio::net::TcpStream::connect(node(18080)).await.unwrap());
    let (mut sender, connection) =
        hyper::client::conn::http2::handshake(hyper_util::rt::TokioExecutor::new(), stream)
            .await
            .unwrap();
    tokio::spawn(connection);
    let request = http::Request::post("http://calls.example.com/a.B/C")
        .header("content-type", "application/grpc");
    let body = sender
        .send_request(request.body(full("")).unwrap())
        .await
        .unwrap()
        .into_body();
    String::from_utf8(
        http_body_util::BodyExt::collect(body)
            .await
            .unwrap()
            .to_bytes()
            .into(),
    )
    .unwrap()
}

fn a_lan_class_gives_a_gateway_a_service(lab: &Lab) {
    lab.class(
        "home",
        "{lan: true, tunnelRef: {namespace: edgepod-system, name: default}}",
    );
    lab.cluster.apply(&gateway(
        "default/names",
        "home",
        "{name: udp, port: 53, protocol: UDP}",
    ));
    let ports = || {
        lab.cluster
            .list("Service")
            .into_iter()
            .find(|service| text(&service["metadata"]["name"]).starts_with("edgepod-gateway"))
            .map(|service| service["spec"]["ports"][0]["name"].clone())
    };
    assert_eq!(eventually("the Gateway has a Service", ports), "udp-53");
    assert!(lab.cloudflare().routes.is_empty());
}

#[test]
fn the_lan_path_admits_https_grpc_and_udp_listeners() {
    let lab = with_lan();
    let _app = lab.backend("app");
    let authority = Authority::new("home");
    lab.put(authority.issue(&["app.example.com"]).secret("default/tls"));
    let listeners = "{name: http, port: 80, protocol: HTTP}, {name: https, port: 443, protocol: HTTPS, tls: {certificateRefs: [{name: tls}]}}, \
        {name: udp, port: 18053, protocol: UDP}, {name: vxlan, port: 8472, protocol: UDP}";
    lab.cluster
        .apply(&gateway("default/web", "cloudflare", listeners));
    let on = |kind: &str, listener: &str, rest: &str| {
        lab.cluster.apply(&object(
            kind,
            "app",
            &format!("{{parentRefs: [{{name: web, sectionName: {listener}}}], {rest}}}"),
        ));
    };
    on(
        "HTTPRoute",
        "https",
        &format!("hostnames: [app.example.com], rules: [{{{}}}]", to("app")),
    );
    on(
        "GRPCRoute",
        "http",
        &format!("hostnames: [calls.example.com], rules: [{{{}}}]", to("app")),
    );
    on(
        "UDPRoute",
        "udp",
        "rules: [{backendRefs: [{name: names, port: 53}]}]",
    );
    let server = UdpSocket::bind("192.0.2.53:5353").unwrap();
    lab.cluster.apply(&object(
        "Service",
        "names",
        "{ports: [{name: http, port: 53, protocol: UDP}]}",
    ));
    lab.endpoints("names", &[(server.local_addr().unwrap(), "ready")]);

    settles(
        || {
            exchange(
                &mut authority.connect(node(18443), "app.example.com"),
                "GET /",
                "app.example.com",
            )
            .outcome()
        },
        "app",
    );

    lab.cluster
        .expect("GRPCRoute", "app", "Accepted", "True/Accepted");
    server
        .set_read_timeout(Some(Duration::from_millis(200)))
        .unwrap();
    let client = UdpSocket::bind("0.0.0.0:0").unwrap();
    eventually("a datagram arrives", || {
        client
            .send_to(b"hi", node(18053))
            .and_then(|_| server.recv(&mut [0; 8]))
            .ok()
    });
    assert_contains(&lab.runtime.block_on(grpc_call()), &["/a.B/C"]);
    assert_contains(
        &lab.cluster
            .field("Gateway", "web", "/status/listeners/3/conditions")
            .to_string(),
        &["UnsupportedProtocol", "lan.udpPorts"],
    );
    assert!(lab.cloudflare().record_names().is_empty());
    // Until the Gateway says that this is meant, its HTTPS route is reported as not published.
    let published = "cloudflare.unmango.dev/Published";
    lab.cluster
        .expect("HTTPRoute", "app", published, "False/HttpsNotPublished");
    let publish_https = "cloudflare.unmango.dev/publish-https";
    lab.annotate("Gateway", "web", publish_https, "false");
    settles(
        || lab.cluster.condition("HTTPRoute", "app", published),
        Value::Null,
    );
    assert_contains(
        &stdout(&lab.cli(&["doctor", "app.example.com"])),
        &["Nothing is wrong"],
    );

    a_lan_class_gives_a_gateway_a_service(&lab);
}

#[test]
fn more_certificates_than_one_connection_can_watch_are_served() {
    let mut lab = lab();
    let _app = lab.backend("app");
    let authority = Authority::new("home");
    let hosts: Vec<_> = (0..120)
        .map(|number| format!("app-{number}.example.com"))
        .collect();
    for host in &hosts {
        lab.put(authority.issue(&[host]).secret(&format!("default/{host}")));
        let mut secure = ingress(host, host, "app");
        secure["spec"]["tls"] = json!([{"secretName": host}]);
        lab.put(secure);
    }
    lab.set("EDGEPOD_LAN", true).start_ready();
    let ask = |name: &str, host: &str| {
        exchange(&mut authority.connect(node(18443), name), "GET /", host).outcome()
    };
    for host in &hosts {
        settles(|| ask(host, host), "app");
    }
    assert_eq!(ask(&hosts[0], &hosts[1]), "app");
    lab.publish("late", "late.example.com", "app");
}

#[test]
fn the_lan_path_takes_ipv6_only_where_the_cluster_gives_the_node_such_an_address() {
    use edgepod_lab::sandbox::{NODE_IP, NODE_IPV6};
    let mut lab = lab();
    let _app = lab.backend("app");
    lab.put(ingress("app", "app.example.com", "app"));
    let seen_as = |lab: &Lab, ip: &str| {
        let address = std::net::SocketAddr::new(ip.parse().unwrap(), 18080);
        let request = edgepod_lab::http::get("app.example.com", "/");
        lab.runtime
            .block_on(edgepod_lab::http::fetch(address, request))
            .json()["headers"]["x-real-ip"]
            .take()
    };
    for (pod_ips, over_ipv6) in [
        (NODE_IP.to_owned(), Value::Null),
        (format!("{NODE_IP},{NODE_IPV6}"), json!(NODE_IPV6)),
    ] {
        lab.set("EDGEPOD_LAN", true)
            .set("EDGEPOD_POD_IPS", pod_ips)
            .start_ready();
        settles(|| seen_as(&lab, NODE_IP), NODE_IP);
        assert_eq!(seen_as(&lab, NODE_IPV6), over_ipv6);
    }
}
