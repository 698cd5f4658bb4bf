//! RoutePolicy's limits and shaping, through the tunnel, on the LAN and in a proxy.

use crate::handoff::{publish_control, start_client};
use crate::lan::{node, on_lan, with_lan};
use crate::support::*;
use edgepod_lab::echo::Echo;
use edgepod_lab::http::{Body, Reply, dial, exchange, fetch, full, get, pipe};
use edgepod_lab::pki::Authority;
use nix::sys::signal::Signal;
use std::collections::BTreeSet;
use std::net::SocketAddr;
use tungstenite::Message;

/// Applies a RoutePolicy for the Ingress at `place`, which marks the responses that it is in force for.
fn apply_policy(lab: &Lab, place: &str, fields: &str) {
    let name = &metadata(place)["name"];
    let spec = format!(
        "{{targetRefs: [{{kind: Ingress, name: {name}}}], responseHeaders: {{set: {{X-Policy: 'on'}}}}, {fields}}}"
    );
    lab.cluster.apply(&object("RoutePolicy", place, &spec));
}

/// Publishes `NAME.example.com` with a policy, and waits until that is in force.
fn publish_with_policy(lab: &Lab, name: &str, service: &str, fields: &str) {
    let host = format!("{name}.example.com");
    lab.put(ingress(name, &host, service));
    apply_policy(lab, name, fields);
    settles(|| lab.get(&host).header("x-policy").to_owned(), "on");
}

#[test]
fn policies_hold_alike_on_the_tunnel_and_the_lan() {
    let lab = with_lan();
    let _backends = ["app", "pages"].map(|name| lab.backend(name));
    let entrances = [lab.stand_in.visitors, node(18080)];
    for entrance in entrances {
        requests_are_shaped(&lab, entrance);
        bodies_are_limited(&lab, entrance);
    }
    plain_visitors_are_sent_to_https(&lab);
    answers_twins_and_pages_keep_their_guards(&lab);
    a_rate_limit_is_one_for_an_object_and_outlasts_other_edits(&lab);
}

fn send(lab: &Lab, entrance: SocketAddr, request: http::Request<Body>) -> Reply {
    lab.runtime.block_on(fetch(entrance, request))
}

fn requests_are_shaped(lab: &Lab, entrance: SocketAddr) {
    let fields = "rewrite: {pattern: '^/old/(.*)', replacement: '/new/$1'}, appRoot: /home, \
        timeouts: {idle: 2s}, retries: {count: 1, statuses: [502]}, \
        errorPages: [{statuses: ['500-599'], service: {name: pages, port: 80}, path: '/{status}.html'}]";
    lab.put(ingress("shaped", "shaped.example.com", "app"));
    apply_policy(lab, "shaped", fields);
    let visit = |target| send(lab, entrance, get("shaped.example.com", target));
    settles(|| visit("/old/a?b").json()["path"].take(), "/new/a?b");
    assert!(visit("/").header("location").ends_with("/home"));
    for (target, status) in [("/a?status=502", 502), ("/a?delay_ms=9000", 504)] {
        let reply = visit(target);
        assert_eq!((reply.status, reply.outcome()), (status, "pages".into()));
        assert_eq!(reply.json()["path"], format!("/{status}.html"));
    }
    assert_eq!(visit("/502.html").outcome(), "app");

    publish_with_policy(lab, "packed", "app", "compression: true");
    let mut request = get("packed.example.com", "/");
    let accepted = "br, gzip".parse().unwrap();
    request.headers_mut().insert("accept-encoding", accepted);
    assert_eq!(
        send(lab, entrance, request).header("content-encoding"),
        "br"
    );
}

fn bodies_are_limited(lab: &Lab, entrance: SocketAddr) {
    publish_with_policy(lab, "small", "app", "maxBodySize: 1Ki");
    let post = |body| {
        let request = http::Request::post("/").header("host", "small.example.com");
        send(lab, entrance, request.body(body).unwrap()).status
    };
    for (bytes, status) in [(1024, 200), (1025, 413)] {
        assert_eq!(post(full(vec![0; bytes])), status);
        let (sender, chunked) = pipe();
        sender.try_send(vec![0; bytes].into()).unwrap();
        drop(sender);
        assert_eq!(post(chunked), status);
    }

    let (mut socket, _) = tungstenite::client("ws://small.example.com/", dial(entrance)).unwrap();
    let message = Message::text("a".repeat(5000));
    socket.send(message.clone()).unwrap();
    assert_eq!(socket.read().unwrap(), message);
}

fn plain_visitors_are_sent_to_https(lab: &Lab) {
    let host = "secure.example.com";
    let authority = Authority::new("home");
    lab.put(authority.issue(&[host]).secret("default/tls"));
    let mut secure = ingress("secure", host, "app");
    secure["spec"]["tls"] = json!([{"hosts": [host], "secretName": "tls"}]);
    lab.put(secure);
    let fields = "httpsRedirect: true, addresses: {allow: [203.0.113.0/24]}";
    apply_policy(lab, "secure", fields);

    // The redirect comes before the guard, which everything else meets.
    lab.expect(host, "403");
    let location = |reply: Reply| reply.header("location").to_owned();
    let at_node = |host, target| send(lab, node(18080), get(host, target));
    let expected = "https://secure.example.com/a?b";
    assert_eq!(location(lab.get_plain(host, "/a?b")), expected);
    assert_eq!(location(at_node(host, "/a?b")), expected);
    assert_eq!(
        location(at_node("secure.example.com:18080", "/a?b")),
        "https://secure.example.com:18443/a?b"
    );
    let challenge = "/.well-known/acme-challenge/token";
    assert_eq!(lab.get_plain(host, challenge).status, 403);
    assert_eq!(at_node(host, challenge).status, 403);
    let by_tls = exchange(&mut authority.connect(node(18443), host), "GET /", host);
    assert_eq!(by_tls.status, 403);
}

fn answers_twins_and_pages_keep_their_guards(lab: &Lab) {
    let host = "private.example.com";
    // The password is `password`.
    let users = json!({"auth": "ann:{SHA}W6ph5Mm5Pz8GgiULbPgzG37mj9g="});
    lab.put(json!({"kind": "Secret", "metadata": metadata("users"), "stringData": users}));
    let fields = "basicAuth: {secretRef: {name: users}}, maxBodySize: 1Ki, \
        errorPages: [{statuses: ['401'], service: {name: pages, port: 80}}]";
    apply_policy(lab, "private", fields);
    let elsewhere = "https://example.org/";
    let redirect = json!({"nginx.ingress.kubernetes.io/permanent-redirect": elsewhere});
    lab.put(annotated(ingress("private", host, "app"), redirect));
    lab.expect(host, "pages");

    let websocket = [("connection", "upgrade"), ("upgrade", "websocket")];
    for headers in [&[][..], &websocket] {
        let refused = on_lan(lab, host, headers);
        assert_eq!((refused.status, refused.header("location")), (401, ""));
        assert!(refused.header("www-authenticate").starts_with("Basic"));
    }
    let ann = ("authorization", "Basic YW5uOnBhc3N3b3Jk");
    let answer = lab.get_with(host, "/", &[ann]);
    assert_eq!((answer.status, answer.header("location")), (301, elsewhere));
}

fn a_rate_limit_is_one_for_an_object_and_outlasts_other_edits(lab: &Lab) {
    let host = "limited.example.com";
    let paths = ["/", "/a", "/b"].map(|prefix| path("Prefix", prefix, "app"));
    lab.put(ingress_with("limited", host, &paths));
    apply_policy(
        lab,
        "limited",
        "rateLimit: {requests: 1, per: 1h, burst: 3}",
    );
    settles(|| lab.get(host).header("x-policy").to_owned(), "on");
    let statuses = ["/a", "/b", "/"].map(|target| lab.send(get(host, target)).status);
    assert_eq!(statuses, [200, 200, 429]);

    // The LAN has buckets of its own, and on neither way does a visitor choose one.
    let claiming = |entrance, number: u8| {
        let mut request = get(host, "/");
        for name in ["cf-connecting-ip", "x-forwarded-for"] {
            let address = format!("203.0.113.{number}").parse().unwrap();
            request.headers_mut().insert(name, address);
        }
        send(lab, entrance, request).status
    };
    let statuses = [1, 2, 3, 4].map(|number| claiming(node(18080), number));
    assert_eq!(statuses, [200, 200, 200, 429]);
    assert_eq!(claiming(lab.stand_in.visitors, 1), 429);

    lab.publish("later", "later.example.com", "app");
    let refused = lab.get(host);
    assert_eq!(refused.status, 429);
    assert!(refused.header("retry-after").parse::<u32>().unwrap() > 3000);
}

#[test]
fn affinity_outlasts_scaling_and_a_hand_off() {
    let host = "team.example.com";
    let mut lab = lab();
    lab.set("EDGEPOD_HANDOFF", "Auto")
        .set("EDGEPOD_HANDOFF_SETTLE", "0s")
        .start_ready();
    lab.namespace("team");
    let names = ["pod-0", "pod-1", "pod-2", "pod-3"];
    let mut pods = Vec::from(names.map(|name| lab.echo(name)));
    let scale = |pods: &[Echo]| {
        let ready = pods.iter().map(|pod| (pod.server.address, "ready"));
        lab.endpoints("team/app", &Vec::from_iter(ready));
    };
    lab.service("team/app", pods[0].server.address);
    let own_tunnel = json!({"ingress.cloudflare.unmango.dev/name": "team"});
    lab.put(annotated(ingress("team/web", host, "app"), own_tunnel));
    apply_policy(
        &lab,
        "team/web",
        "affinity: {cookie: {name: route, maxAge: 1h}}",
    );
    settles(|| lab.get(host).header("x-policy").to_owned(), "on");

    let first = lab.get(host);
    let (cookie, attributes) = first.header("set-cookie").split_once("; ").unwrap();
    assert_eq!(attributes, "Path=/; Max-Age=3600; HttpOnly");
    assert!(!cookie.contains(&hex::encode("192.0.2")), "{cookie}");
    let visit = |cookie: &str| lab.get_with(host, "/", &[("cookie", cookie)]);
    let outcomes = |cookie: &str| BTreeSet::from_iter((0..20).map(|_| visit(cookie).outcome()));
    scale(&pods);
    settles(|| outcomes("a=b").len(), 4);
    assert_eq!(outcomes(cookie), ["pod-0".into()].into());

    // Kubernetes goes on listing the endpoint that has died.
    pods.remove(0);
    let moved = eventually("the session moves on", || {
        let reply = visit(cookie);
        (reply.status == 200 && reply.outcome() != "pod-0").then_some(reply)
    });
    let (cookie, _) = moved.header("set-cookie").split_once("; ").unwrap();
    let its_pod = BTreeSet::from([moved.outcome()]);
    assert_eq!(outcomes(cookie), its_pod);
    scale(&pods);

    let certificate = publish_control(&lab);
    let _canary = start_client(
        &lab,
        &certificate,
        "canary",
        "edgepod-system/edgepod-canary",
    );
    let _proxy = start_client(&lab, &certificate, "proxy", "team/edgepod-proxy-web");
    settles(|| lab.cloudflare().live_connectors(), 3);
    lab.process().signal(Signal::SIGKILL);
    settles(|| lab.cloudflare().live_connectors(), 1);
    settles(|| outcomes("a=b").len(), 3);
    assert_eq!(outcomes(cookie), its_pod);
}
