//! The annotations that say which backends get a request, how often, and what becomes of the answer.
//!
//! ingress-nginx does most of this in Lua, so Debian's nginx has nothing to compare with.

use super::{ANN, put_users, request, with};
use crate::support::*;
use crate::traefik::definition;
use edgepod_lab::echo::Echo;
use edgepod_lab::http::{Body, Server, respond, serve};
use edgepod_lab::pki::{Authority, Identity};
use edgepod_lab::sandbox;
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

#[test]
fn annotations_mirror_hash_retry_and_replace_answers() {
    let lab = running();
    let _backends = ["app", "pages"].map(|name| lab.backend(name));
    put_users(&lab, "users");

    a_mirror_gets_a_copy_of_what_passes_the_guards(&lab);
    listed_errors_get_the_default_backends_page(&lab);
    headers_follow_their_config_map(&lab);
    a_key_keeps_to_one_endpoint(&lab);
    only_what_is_safe_or_asked_for_is_sent_again(&lab);
    the_cluster_ip_is_dialled_in_the_services_name(&lab);
}

/// Publishes `LABEL.example.com`, and waits until the tunnel has it.
fn publish(lab: &Lab, label: &str, backend: &str, annotations: &str) {
    lab.put(with(label, label, "/", backend, annotations));
    let host = format!("{label}.example.com");
    wait_until(&host, || !matches!(lab.get(&host).status, 404 | 530));
}

/// A backend that notes each request. It hangs up on the path `/reset`, and otherwise answers 502.
struct Failing {
    server: Server,
    notes: Arc<Mutex<Vec<String>>>,
}

impl Failing {
    fn start(lab: &Lab, service: &str, address: &str) -> Self {
        let address = address.parse().unwrap();
        let notes = Arc::new(Mutex::new(Vec::new()));
        let shared = notes.clone();
        let server = Server::start(lab.runtime.handle(), address, move |stream| {
            let notes = shared.clone();
            serve(stream, move |request| Self::answer(notes.clone(), request))
        });
        lab.service(service, address);
        Self { server, notes }
    }

    async fn answer(
        notes: Arc<Mutex<Vec<String>>>,
        request: Request<Incoming>,
    ) -> anyhow::Result<Response<Body>> {
        let (head, body) = request.into_parts();
        let bytes = body.collect().await?.to_bytes().len();
        let host = head.headers["host"].to_str()?;
        let note = format!("{} {host}{} with {bytes} bytes", head.method, head.uri);
        notes.lock().unwrap().push(note);
        anyhow::ensure!(head.uri.path() != "/reset", "the backend hangs up");
        Ok(respond(502, "failing"))
    }

    /// The requests since the last call.
    fn take_notes(&self) -> Vec<String> {
        std::mem::take(&mut self.notes.lock().unwrap())
    }

    fn count(&self) -> usize {
        self.notes.lock().unwrap().len()
    }
}

fn a_mirror_gets_a_copy_of_what_passes_the_guards(lab: &Lab) {
    let mirror = Failing::start(lab, "mirror", "192.0.2.60:8080");
    let target = "mirror-target: 'http://mirror.default.svc$request_uri'";
    let bodiless = format!("{{{target}, mirror-request-body: 'off'}}");
    publish(lab, "bodiless", "app", &bodiless);
    let guarded = format!("{{{target}, auth-type: basic, auth-secret: users}}");
    publish(lab, "mirrored", "app", &guarded);
    lab.expect("mirrored.example.com", "401");

    // A copy of either of the first two would arrive before that of the third.
    assert_eq!(lab.send(request("POST bodiless/a?5", &[])).outcome(), "app");
    assert_eq!(lab.send(request("POST mirrored/a?7", &[])).status, 401);
    let reply = lab.send(request("POST mirrored/a?9", &[ANN]));
    assert_eq!((reply.status, reply.outcome()), (200, "app".into()));
    assert_eq!(reply.json()["bodyBytes"], 9);
    wait_until("the copy arrives", || mirror.count() > 0);
    assert_eq!(
        mirror.take_notes(),
        ["POST mirrored.example.com/a?9 with 9 bytes"]
    );

    let rewriting =
        format!("{{{target}, rewrite-target: /new, auth-type: basic, auth-secret: users}}");
    publish(lab, "rewritten", "app", &rewriting);
    let reply = lab.send(request("GET rewritten/old?a", &[ANN]));
    assert_eq!(reply.json()["path"], "/new?a");
    wait_until("the copy arrives", || mirror.count() > 0);
    assert_eq!(
        mirror.take_notes(),
        ["GET rewritten.example.com/new?a with 0 bytes"]
    );

    drop(mirror.server);
    let reply = lab.send(request("GET mirrored/", &[ANN]));
    assert_eq!(reply.outcome(), "app", "a dead mirror costs no request");
}

fn listed_errors_get_the_default_backends_page(lab: &Lab) {
    let errors = "default-backend: pages, custom-http-errors: '404, 503'";
    publish(lab, "errors", "app", &format!("{{{errors}}}"));
    let headers = ["accept: text/html", "cookie: session=private"];
    let reply = lab.send(request("GET errors/a?status=404", &headers));
    assert_eq!((reply.status, reply.outcome()), (404, "pages".into()));
    let asked = reply.json();
    assert_eq!(asked["path"], "/");
    for (name, expected) in [
        ("x-code", "404"),
        ("x-format", "text/html"),
        ("x-original-uri", "/a?status=404"),
        ("x-namespace", "default"),
        ("x-ingress-name", "errors"),
        ("x-service-name", "app"),
        ("x-service-port", "80"),
    ] {
        assert_eq!(asked["headers"][name], expected, "{name}");
    }
    assert_eq!(asked["headers"]["cookie"], Value::Null);

    let disabled = format!("{{{errors}, disable-proxy-intercept-errors: 'true'}}");
    publish(lab, "disabled", "app", &disabled);
    for (url, status, answerer) in [
        ("errors.example.com/?status=503", 503, "pages"),
        ("errors.example.com/?status=500", 500, "app"),
        ("disabled.example.com/?status=404", 404, "app"),
    ] {
        let reply = lab.get(url);
        assert_eq!(
            (reply.status, &*reply.outcome()),
            (status, answerer),
            "{url}"
        );
    }

    let flaky = lab.backend("flaky");
    publish(lab, "flaky", "flaky", "{default-backend: pages}");
    for (state, answerer) in [("unready", "pages"), ("ready", "flaky")] {
        lab.endpoints("flaky", &[(flaky.server.address, state)]);
        lab.expect("flaky.example.com", answerer);
    }
}

fn headers_follow_their_config_map(lab: &Lab) {
    let put_headers = |headers: Value| {
        lab.put(json!({"kind": "ConfigMap", "metadata": metadata("headers"), "data": headers}));
    };
    put_headers(json!({"X-Served": "100% for $host", "Content-Type": "text/plain"}));
    publish(lab, "headers", "app", "{custom-headers: default/headers}");
    let visit = || lab.get("headers.example.com");
    settles(|| visit().header("x-served").to_owned(), "100% for $host");
    let reply = visit();
    let types = Vec::from_iter(reply.headers.get_all("content-type"));
    assert_eq!(types, ["text/plain"]);
    assert_eq!(reply.json()["headers"]["x-served"], Value::Null);

    put_headers(json!({"X-Served": "anew"}));
    settles(|| visit().header("x-served").to_owned(), "anew");
    assert_eq!(visit().header("content-type"), "application/json");
}

fn a_key_keeps_to_one_endpoint(lab: &Lab) {
    let pods = ["pod-0", "pod-1", "pod-2"].map(|name| lab.echo(name));
    let ready = pods.each_ref().map(|pod| (pod.server.address, "ready"));
    lab.service("pods", pods[0].server.address);
    lab.endpoints("pods", &ready);

    // `KEY` is what is hashed, and `NOISE` must make no difference.
    for (label, hash_by, target, header) in [
        ("by-uri", "$request_uri", "/a?KEY", "x-user: NOISE"),
        ("by-header", "$http_x_user", "/NOISE", "x-user: KEY"),
        ("by-cookie", "$cookie_id", "/", "cookie: a=NOISE; id=KEY"),
        (
            "by-text",
            "$host-$arg_id",
            "/?a=NOISE&id=KEY",
            "x-user: ann",
        ),
    ] {
        publish(
            lab,
            label,
            "pods",
            &format!("{{upstream-hash-by: '{hash_by}'}}"),
        );
        let answerer = |key: u8, noise: u8| {
            let fill = |text: &str| {
                let keyed = text.replace("KEY", &key.to_string());
                keyed.replace("NOISE", &noise.to_string())
            };
            let line = format!("GET {label}{}", fill(target));
            lab.send(request(&line, &[&fill(header)])).outcome()
        };
        let of_all_keys = || BTreeSet::from_iter((0..40).map(|key| answerer(key, 0)));
        settles(
            || Vec::from_iter(of_all_keys()),
            ["pod-0", "pod-1", "pod-2"],
        );
        for key in 0..4 {
            let of_one_key = BTreeSet::from_iter((0..6).map(|noise| answerer(key, noise)));
            assert_eq!(of_one_key.len(), 1, "{hash_by}: {of_one_key:?}");
        }
    }
}

/// Each is the label of a host, and its annotations.
#[rustfmt::skip]
const RETRYING: [(&str, &str); 6] = [
    ("unasked", "{}"),
    ("listed", "{proxy-next-upstream: error timeout http_502}"),
    ("unlisted", "{proxy-next-upstream: error timeout http_503}"),
    ("twice", "{proxy-next-upstream: error http_502, proxy-next-upstream-tries: '2'}"),
    ("any-method", "{proxy-next-upstream: error http_502 non_idempotent}"),
    ("off", "{proxy-next-upstream: 'off', proxy-next-upstream-tries: '5'}"),
];

/// Each is a request, its headers, the status that the visitor gets, and how often the backend sees it.
#[rustfmt::skip]
const TRIES: &[(&str, &[&str], u16, usize)] = &[
    ("GET unasked/", &[], 502, 1),
    ("GET listed/", &[], 502, 3),
    ("PUT listed/", &[], 502, 3),
    ("GET listed/reset", &[], 503, 3),
    ("POST listed/?9", &[], 502, 1),
    ("PATCH listed/", &[], 502, 1),
    ("POST listed/reset?9", &[], 503, 1),
    ("POST listed/?9", &["x-envoy-retry-on: 5xx", "x-envoy-max-retries: 5"], 502, 1),
    ("GET unlisted/", &[], 502, 1),
    ("GET twice/", &[], 502, 2),
    ("POST any-method/?9", &[], 502, 3),
    ("POST any-method/reset?9", &[], 503, 3),
    ("GET off/", &[], 502, 1),
    ("GET off/reset", &[], 503, 1),
];

fn only_what_is_safe_or_asked_for_is_sent_again(lab: &Lab) {
    let failing = Failing::start(lab, "failing", "192.0.2.61:8080");
    for (label, annotations) in RETRYING {
        lab.put(with(label, label, "/", "failing", annotations));
    }
    for (label, _) in RETRYING {
        settles(|| lab.get(&format!("{label}.example.com")).body, "failing");
    }
    failing.take_notes();
    for &(line, headers, status, tries) in TRIES {
        let reply = lab.send(request(line, headers));
        let notes = failing.take_notes();
        assert_eq!(
            (reply.status, notes.len()),
            (status, tries),
            "{line} {headers:?}"
        );
        assert!(notes.iter().all(|note| *note == notes[0]), "{notes:?}");
    }

    let healthy = lab.echo("healthy");
    let both = [failing.server.address, healthy.server.address];
    lab.endpoints("failing", &both.map(|address| (address, "ready")));
    lab.expect("twice.example.com", "healthy");
    failing.take_notes();
    wait_until("a request has begun at the failing endpoint", || {
        assert_eq!(lab.get("twice.example.com").outcome(), "healthy");
        failing.count() > 0
    });
}

/// Makes a Service whose cluster IP is answered by an echo server called `cluster-ip`, in place of
/// kube-proxy. Nothing listens at the Service's endpoint.
fn service_at_cluster_ip(lab: &Lab, name: &str, tls: Option<&Identity>) -> Echo {
    lab.service(name, "192.0.2.62:8080".parse().unwrap());
    let place = format!("default/{name}");
    let cluster_ip = lab.cluster.field("Service", &place, "/spec/clusterIP");
    let cluster_ip = text(&cluster_ip);
    sandbox::ip(&format!("address add {cluster_ip}/32 dev lo"));
    let address = SocketAddr::new(cluster_ip.parse().unwrap(), 80);
    Echo::start(lab.runtime.handle(), "cluster-ip", address, tls)
}

/// All else that depends on the rule's Service must still find it.
fn the_cluster_ip_is_dialled_in_the_services_name(lab: &Lab) {
    let _plain = service_at_cluster_ip(lab, "meshed", None);
    let annotations =
        "{service-upstream: 'true', default-backend: pages, custom-http-errors: '404'}";
    publish(lab, "meshed", "meshed", annotations);
    lab.expect("meshed.example.com", "cluster-ip");
    let page = lab.get("meshed.example.com/?status=404").json();
    assert_eq!(page["headers"]["x-service-name"], "meshed");

    let authority = Authority::new("backends");
    let identity = authority.issue(&["secure.default.svc"]);
    let _secure = service_at_cluster_ip(lab, "secure", Some(&identity));
    let roots = json!({"ca.crt": authority.pem()});
    lab.put(json!({"kind": "ConfigMap", "metadata": metadata("ca"), "data": roots}));
    let spec = "{targetRefs: [{kind: Ingress, name: secure}],
        backend: {protocol: HTTPS, tls: {caRef: {kind: ConfigMap, name: ca}}}}";
    lab.cluster.apply(&object("RoutePolicy", "secure", spec));
    publish(lab, "secure", "secure", "{service-upstream: 'true'}");
    let server_name = || lab.get("secure.example.com").json()["tlsServerName"].take();
    settles(server_name, "secure.default.svc");

    lab.annotate("Service", "secure", "konghq.com/plugins", "key-auth");
    lab.expect("secure.example.com", "503");

    lab.cluster.install(&[definition("Middleware")]);
    let spec = "{ipAllowList: {sourceRange: [198.51.100.0/24]}}";
    lab.cluster.apply(&object("Middleware", "office", spec));
    let name = "traefik.ingress.kubernetes.io/service.middlewares";
    lab.annotate("Service", "meshed", name, "default-office@kubernetescrd");
    lab.expect("meshed.example.com", "403");
    let from_office = request("GET meshed/", &["lab-visitor: 198.51.100.1"]);
    assert_eq!(lab.send(from_office).outcome(), "cluster-ip");
}
