//! The real Traefik and edgepod serve the same Ingresses and Middlewares, and get the same requests.
//!
//! Traefik is asked as cloudflared would ask it, and trusts what that says of the visitor.

use crate::support::*;
use edgepod_lab::http::{Body, Reply, Server, dial, exchange, fetch, full, serve};
use edgepod_lab::process::{Process, tool};
use edgepod_lab::sandbox::NODE_IP;
use http::{Request, Response};
use hyper::body::Incoming;
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::process::Command;

const PREFIX: &str = "traefik.ingress.kubernetes.io/";
const TRAEFIK: &str = "127.0.0.1:8000";
const AUTH_SERVICE: &str = "192.0.2.90:9091";
/// The tests' own requests come from the node.
const VISITOR: &str = NODE_IP;

/// Traefik reads none of its kinds until all are installed.
const KINDS: [&str; 10] = [
    "Middleware",
    "MiddlewareTCP",
    "IngressRoute",
    "IngressRouteTCP",
    "IngressRouteUDP",
    "ServersTransport",
    "ServersTransportTCP",
    "TLSOption",
    "TLSStore",
    "TraefikService",
];

/// Each Ingress's host and path, and its Middlewares. One with no namespace is in `default`.
const INGRESSES: [(&str, &str); 23] = [
    ("password/", "password"),
    ("staff/", "shared-infra/staff-login"),
    ("login/", "clear-user login"),
    ("narrow/", "narrow-login"),
    ("dead/", "dead-login"),
    ("inside/", "inside"),
    ("outside/", "outside"),
    ("excluded/", "excluded"),
    ("vault/", ""),
    ("vault/admin", "both"),
    ("limited/", "twice-an-hour"),
    ("small/", "small"),
    ("secure/", "shared-infra/https password"),
    ("dav/", "dav"),
    ("strip/", "strip"),
    ("moved/app", "strip add"),
    ("version/", "strip-version"),
    ("replace/", "replace"),
    ("reorder/", "reorder"),
    ("headers/", "hardened inner"),
    ("cors/", "cors password"),
    ("compress/", "compress"),
    ("pages/", "pages outside"),
];

const ANN: &str = "authorization: Basic YW5uOnRlc3Q=";
const BOB: &str = "authorization: Basic Ym9iOnRlc3Q=";
const SESSION: &str = "cookie: session=good";
const PREFLIGHT: &str = "access-control-request-method: PUT";

/// A request, its headers, and the status or the backend that must answer it.
#[rustfmt::skip]
const ALIKE: &[(&str, &[&str], &str)] = &[
    ("GET password/", &[], "401"),
    ("GET password/", &[BOB], "401"),
    ("GET password/a?b=c", &[ANN], "web"),
    ("GET staff/", &[ANN], "401"),
    ("GET staff/", &[BOB, "x-user: root"], "web"),
    ("GET login/a?b=c", &[], "401"),
    ("POST login/a", &["accept: text/html", "x-user: root"], "302"),
    ("GET login/a", &["accept: text/relative"], "302"),
    ("GET login/a?b=c", &[SESSION, ANN, "x-user: root", "x-group-root: yes"], "web"),
    ("GET narrow/", &[], "302"),
    ("POST narrow/a", &[SESSION, ANN], "web"),
    ("GET narrow/a", &["cookie: session=relative"], "302"),
    ("GET inside/", &[], "web"),
    ("GET outside/", &[], "403"),
    ("GET excluded/", &[], "403"),
    ("GET vault/", &[], "web"),
    ("GET vault/admin", &[], "401"),
    ("GET vault/admin.php", &[], "401"),
    ("GET vault/admin/users", &[ANN], "web"),
    ("GET vault/api/7/keys/a", &[], "401"),
    ("GET vault/api/7/keys/a", &[ANN], "h2"),
    ("GET vault/api/x/keys/a", &[], "web"),
    ("GET limited/", &[], "web"),
    ("GET limited/", &[], "web"),
    ("GET limited/", &[], "429"),
    ("GET small/", &[], "web"),
    ("POST small/", &[], "413"),
    ("GET secure/", &[ANN], "web"),
    ("GET dav/.well-known/caldav?a=b", &[], "301"),
    ("PUT dav/.well-known/carddav/x", &[], "308"),
    ("GET dav/other", &[], "web"),
    ("GET strip/app", &[], "web"),
    ("GET strip/app/a%20b?c=d", &[], "web"),
    ("GET strip/v1/api/x", &[], "web"),
    ("GET strip/other/app", &[], "web"),
    ("GET moved/app/x", &[], "web"),
    ("GET version/other/v2/x", &[], "web"),
    ("GET replace/a/b?c=d", &[], "web"),
    ("GET reorder/user/ann/a/b?c=d", &[], "web"),
    ("GET headers/", &[ANN, "x-app: mine"], "web"),
    ("OPTIONS cors/", &["origin: https://a.example.com", PREFLIGHT], "200"),
    ("GET cors/", &["origin: https://b.example.org", ANN], "web"),
    ("GET pages/", &[], "pages"),
];

/// What docs/from-traefik.md lists as different: a request, the part of the answer, and what
/// Traefik and edgepod make of that.
#[rustfmt::skip]
const DIFFERENT: [(&str, &str, &str, &str); 5] = [
    ("GET dead/", "status", "500", "503"),
    ("GET strip/apple", "backend path", "/le", "/apple"),
    ("GET version/v2/x", "backend x-forwarded-prefix", "/v2/", ""),
    ("GET reorder/other", "backend x-replaced-path", "", "/other"),
    ("GET missing/", "status", "404", "503"),
];

const RESPONSE_HEADERS: [&str; 18] = [
    "access-control-allow-credentials",
    "access-control-allow-headers",
    "access-control-allow-methods",
    "access-control-allow-origin",
    "access-control-max-age",
    "content-encoding",
    "content-security-policy",
    "location",
    "permissions-policy",
    "referrer-policy",
    "set-cookie",
    "strict-transport-security",
    "www-authenticate",
    "x-content-type-options",
    "x-frame-options",
    "x-group-seen",
    "x-robots-tag",
    "x-xss-protection",
];
const BACKEND_HEADERS: [&str; 7] = [
    "authorization",
    "x-app",
    "x-forwarded-prefix",
    "x-group-root",
    "x-group-seen",
    "x-replaced-path",
    "x-user",
];
const AUTH_HEADERS: [&str; 8] = [
    "authorization",
    "cookie",
    "x-app",
    "x-forwarded-host",
    "x-forwarded-method",
    "x-forwarded-proto",
    "x-forwarded-uri",
    "x-user",
];

#[test]
fn middlewares_answer_as_in_traefik() {
    let mut lab = lab();
    lab.cluster.install(&KINDS.map(definition));
    lab.cluster.apply(include_str!("traefik.yml"));
    let _backends = [lab.backend("web"), lab.backend("pages"), lab.backend("h2")];
    for (name, value) in [
        ("serversscheme", "h2c"),
        ("middlewares", "default-add@kubernetescrd"),
    ] {
        let annotations =
            json!({"metadata": {"annotations": {format!("{PREFIX}service.{name}"): value}}});
        lab.cluster.patch("Service", "h2", annotations);
    }
    let _auth = Server::start(lab.runtime.handle(), address(AUTH_SERVICE), |stream| {
        serve(stream, judge)
    });
    for (url, middlewares) in INGRESSES.into_iter().chain([("missing/", "missing")]) {
        lab.put(guarded_ingress(url, middlewares));
    }
    lab.start_ready();
    let _traefik = start_traefik(&lab);

    for (url, _) in INGRESSES {
        let (host, _) = host_and_path(url);
        wait_until("a record is made", || {
            !lab.cloudflare().record(&host).is_null()
        });
    }
    lab.expect("password.example.com", "401");
    lab.expect("staff.example.com", "401");
    lab.expect("missing.example.com", "503");
    settles(|| ask_traefik(&lab, "GET staff/", &[]).status, 401);

    let mut differences = Vec::new();
    for (line, headers, expected) in ALIKE {
        let theirs = ask_traefik(&lab, line, headers);
        let ours = lab.send(request(line, headers));
        if theirs.outcome() != *expected {
            differences.push(format!("{line}: Traefik answers {}", theirs.outcome()));
        }
        let theirs = observe(&theirs);
        for (part, value) in observe(&ours) {
            if theirs[&part] != value {
                let theirs = &theirs[&part];
                differences.push(format!("{line}: {part} is {value:?}, not {theirs:?}"));
            }
        }
    }
    for (line, part, in_traefik, in_edgepod) in DIFFERENT {
        let theirs = &observe(&ask_traefik(&lab, line, &[]))[part];
        let ours = &observe(&lab.send(request(line, &[])))[part];
        if [theirs, ours] != [in_traefik, in_edgepod] {
            differences.push(format!(
                "{line}: {part} is {theirs:?} there, and {ours:?} here"
            ));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));

    plain_http_is_redirected(&lab);
    long_answers_are_compressed_alike(&lab);
}

fn plain_http_is_redirected(lab: &Lab) {
    let host = "secure.example.com";
    for (line, in_traefik) in [("GET /a?b=c", 301), ("DELETE /a?b=c", 308)] {
        let mut to_edgepod = dial(lab.stand_in.visitors);
        exchange(&mut to_edgepod, &format!("CONNECT {host}:80"), host);
        for (mut stream, status) in [(dial(address(TRAEFIK)), in_traefik), (to_edgepod, 308)] {
            let reply = exchange(&mut stream, line, host);
            assert_eq!(reply.status, status, "{line}");
            assert_eq!(reply.header("location"), "https://secure.example.com/a?b=c");
        }
    }
}

fn long_answers_are_compressed_alike(lab: &Lab) {
    let line = format!("GET compress/{}", "long".repeat(500));
    let theirs = ask_traefik(lab, &line, &["accept-encoding: gzip"]);
    // Cloudflare asks for encodings of its own choosing, so Envoy is asked directly.
    let ours = request(&line, &["accept-encoding: gzip"]);
    let ours = lab.runtime.block_on(fetch(envoy_address(), ours));
    assert_eq!(theirs.header("content-encoding"), "gzip");
    assert_eq!(ours.header("content-encoding"), "gzip");
}

#[test]
fn a_guard_follows_its_middleware_and_the_crd_as_they_come_and_go() {
    let lab = running();
    let _web = lab.backend("web");
    let allow = |range: &str| {
        let spec = json!({"ipAllowList": {"sourceRange": [range]}});
        lab.put(json!({"kind": "Middleware", "metadata": metadata("office"), "spec": spec}));
    };
    lab.put(guarded_ingress("app/", "office"));
    lab.expect("app.example.com", "503");
    let event = lab
        .cluster
        .expect_event("Ingress", "app", "GuardNotHonoured");
    assert_contains(
        &event,
        &["default/office does not exist", "list Middleware/office"],
    );

    for _ in 0..2 {
        lab.cluster.install(&[definition("Middleware")]);
        allow(VISITOR);
        lab.expect("app.example.com", "web");
        allow("198.51.100.0/24");
        lab.expect("app.example.com", "403");
        allow(VISITOR);
        lab.expect("app.example.com", "web");

        let name = "middlewares.traefik.io";
        lab.cluster.delete("CustomResourceDefinition", name);
        lab.expect("app.example.com", "503");
        lab.cluster.expect_gone("CustomResourceDefinition", name);
    }
    lab.annotate(
        "Ingress",
        "app",
        "cloudflare.unmango.dev/ignore",
        "Middleware/office",
    );
    lab.expect("app.example.com", "web");
}

/// A CRD that takes any object.
pub fn definition(kind: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    json!({
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.traefik.io")},
        "spec": {
            "group": "traefik.io",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [
                {"name": "v1alpha1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}},
            ],
        },
    })
}

fn guarded_ingress(url: &str, middlewares: &str) -> Value {
    let (host, prefix) = host_and_path(url);
    let name = url.trim_end_matches('/').replace('/', "-");
    let mut ingress = ingress_with(&name, &host, &[path("Prefix", prefix, "web")]);
    // Both edgepod and Traefik take an Ingress whose class is in the annotation.
    ingress["spec"]
        .as_object_mut()
        .unwrap()
        .remove("ingressClassName");
    let mut annotations = json!({"kubernetes.io/ingress.class": "cloudflare"});
    let names = middlewares.split_whitespace().map(|place| {
        let (namespace, name) = place.split_once('/').unwrap_or(("default", place));
        format!("{namespace}-{name}@kubernetescrd")
    });
    let names = names.collect::<Vec<_>>().join(",");
    if !names.is_empty() {
        annotations[format!("{PREFIX}router.middlewares")] = names.into();
    }
    annotated(ingress, annotations)
}

fn host_and_path(url: &str) -> (String, &str) {
    let (label, path) = url.split_at(url.find('/').unwrap());
    (format!("{label}.example.com"), path)
}

fn address(text: &str) -> SocketAddr {
    text.parse().unwrap()
}

fn start_traefik(lab: &Lab) -> Process {
    let mut command = Command::new(tool("traefik"));
    command
        .env_clear()
        .env("KUBECONFIG", lab.cluster.kubeconfig())
        .arg("--global.checkNewVersion=false")
        .arg("--providers.providersThrottleDuration=0s")
        .arg("--providers.kubernetescrd")
        .arg("--providers.kubernetesingress.ingressclass=cloudflare")
        .arg(format!("--entrypoints.web.address={TRAEFIK}"))
        .arg("--entrypoints.web.forwardedHeaders.insecure");
    Process::start(&mut command, &lab.path("traefik.log"))
}

/// `line` is a method and a URL, whose host is one label. A POST has a body.
fn request(line: &str, headers: &[&str]) -> Request<Body> {
    let (method, url) = line.split_once(' ').unwrap();
    let (host, path) = host_and_path(url);
    let mut request = Request::builder()
        .method(method)
        .uri(path)
        .header("host", host);
    for header in headers {
        let (name, value) = header.split_once(": ").unwrap();
        request = request.header(name, value);
    }
    let body = if method == "POST" { "a=body" } else { "" };
    request.body(full(body)).unwrap()
}

fn ask_traefik(lab: &Lab, line: &str, headers: &[&str]) -> Reply {
    let visitor = format!("x-forwarded-for: {VISITOR}");
    let headers = [headers, &[&visitor, "x-forwarded-proto: https"]].concat();
    lab.runtime
        .block_on(fetch(address(TRAEFIK), request(line, &headers)))
}

/// What the visitor and the backend saw. What the auth service saw is in `x-group-seen`.
fn observe(reply: &Reply) -> BTreeMap<String, String> {
    let mut parts = BTreeMap::from([("status".to_owned(), reply.status.to_string())]);
    for name in RESPONSE_HEADERS {
        let values = reply.headers.get_all(name).iter();
        let values: Vec<_> = values.map(|value| value.to_str().unwrap()).collect();
        parts.insert(name.into(), values.join(", "));
    }
    let echo = reply.json();
    for name in ["name", "method", "path", "protocol"] {
        parts.insert(format!("backend {name}"), text(&echo[name]).into());
    }
    // An error page's backend is not told the host of a request that a guard has refused.
    let host = if reply.status == 200 {
        text(&echo["host"])
    } else {
        ""
    };
    parts.insert("backend host".into(), host.into());
    for name in BACKEND_HEADERS {
        parts.insert(
            format!("backend {name}"),
            text(&echo["headers"][name]).into(),
        );
    }
    parts
}

/// The auth service. Each of its answers tells what it was asked.
async fn judge(question: Request<Incoming>) -> anyhow::Result<Response<Body>> {
    let header = |name: &str| match question.headers().get(name) {
        Some(value) => value.to_str().unwrap(),
        None => "",
    };
    let told = AUTH_HEADERS.map(header).join("|");
    let visitor = header("x-forwarded-for").split(',').next().unwrap();
    let (method, target) = (question.method(), question.uri());
    let seen = format!("{method} {target} {} {visitor} {told}", header("host"));

    let answer = Response::builder().header("x-group-seen", seen);
    let answer = match (header("cookie"), header("accept")) {
        ("session=good", _) => answer
            .header("x-user", "ann")
            .header("set-cookie", "renewed=yes")
            .header("set-cookie", "private=yes"),
        (_, "text/html") => answer
            .status(302)
            .header("location", "https://login.example.com/")
            .header("set-cookie", "state=new"),
        (_, "text/relative") | ("session=relative", _) => {
            answer.status(302).header("location", "/start")
        }
        _ => answer.status(401).header("www-authenticate", "Bearer"),
    };
    Ok(answer.body(full(""))?)
}
