//! What the real Envoy makes of each part of a policy, whichever spelling it came from. These tests
//! build the model themselves, and need no cluster.

use crate::support::*;
use edgepod::envoy::{Config, Machine, json::render};
use edgepod::model::chain::{Chain, ServerTls};
use edgepod::model::matcher::PathMatch;
use edgepod::model::policy::Variable::{self, Capture};
use edgepod::model::policy::{
    Affinity, Answer, Compression, CookieAffinity, ErrorPages, Piece, Policy, RateLimit, Retries,
    Rewrite, Template,
};
use edgepod::model::route::{Action, Forward, PathEdit, Route, Rule};
use edgepod::model::upstream::{ServicePort, Transport, Upstream};
use edgepod::model::{Key, Kind, Listener, Model, Origin};
use edgepod_lab::cluster::free_port;
use edgepod_lab::echo::Echo;
use edgepod_lab::http::{Reply, dial, fetch, full};
use edgepod_lab::process::{Process, tool};
use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::SocketAddr;
use std::process::Command;
use std::sync::Arc;
use tempfile::TempDir;
use tokio::runtime::Runtime;

const LISTENER: &str = "tunnel";

/// A model with one tunnel, and the backends and the Envoy that serve it.
struct Bench {
    model: Model,
    address: SocketAddr,
    backends: Vec<Echo>,
    envoy: Option<Process>,
    folder: TempDir,
    runtime: Runtime,
}

impl Bench {
    fn new() -> Self {
        let port = free_port();
        let tunnel = Key::new("shop", "main").of(Kind::CloudflareTunnel);
        let listener = Listener::new(tunnel, Origin::Loopback(port));
        let mut model = Model::default();
        model.listeners.insert(LISTENER.into(), listener);
        model.logs_requests = true;
        Self {
            model,
            address: ([127, 0, 0, 1], port).into(),
            backends: Vec::new(),
            envoy: None,
            folder: tempfile::tempdir().unwrap(),
            runtime: Runtime::new().unwrap(),
        }
    }

    /// A backend with an endpoint of each of these names.
    fn backend(&mut self, service: &str, endpoints: &[&str]) -> Upstream {
        let upstream = upstream(service);
        let addresses = self.model.endpoints.entry(upstream.target.clone());
        let addresses = addresses.or_default();
        for name in endpoints {
            let any_port = ([127, 0, 0, 1], 0).into();
            let echo = Echo::start(self.runtime.handle(), name, any_port, None);
            addresses.push(echo.server.address);
            self.backends.push(echo);
        }
        upstream
    }

    /// Adds a rule for the host `name`, and returns it to be filled in.
    fn rule(&mut self, name: &str, upstream: &Upstream) -> &mut Rule {
        let routes = &mut self.model.listeners.get_mut(LISTENER).unwrap().routes;
        Arc::make_mut(&mut routes.push_mut(route_to(name, upstream)).rule)
    }

    fn policy(&mut self, name: &str, upstream: &Upstream) -> &mut Policy {
        self.rule(name, upstream).policy_mut()
    }

    /// Starts a new Envoy, which remembers nothing of the one before.
    fn start(&mut self) {
        self.envoy = None;
        let bootstrap = edgepod_lab::envoy::bootstrap(&encoded(&self.model));
        let path = self.folder.path().join("envoy.json");
        std::fs::write(&path, bootstrap.to_string()).unwrap();
        let mut envoy = Command::new(tool("envoy"));
        envoy
            .args(["--disable-hot-restart", "--concurrency", "2"])
            .args(["--log-level", "error", "--file-flush-interval-msec", "100"])
            .arg("--config-path")
            .arg(path);
        let mut envoy = Process::start(&mut envoy, &self.folder.path().join("envoy.log"));
        wait_until("Envoy answers", || {
            assert_eq!(envoy.status(), None, "{}", envoy.log());
            self.get("unknown", "/", &[]).status == 404
        });
        self.envoy = Some(envoy);
    }

    fn log(&self) -> String {
        self.envoy.as_ref().unwrap().log()
    }

    fn get(&self, name: &str, target: &str, headers: &[(&str, &str)]) -> Reply {
        self.send("GET", name, target, headers)
    }

    fn send(&self, method: &str, name: &str, target: &str, headers: &[(&str, &str)]) -> Reply {
        let request = http::Request::builder().method(method).uri(target);
        let mut request = request.header("host", format!("{name}.test:8080"));
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        let request = request.body(full("")).unwrap();
        self.runtime.block_on(fetch(self.address, request))
    }

    /// Who answers twenty such requests.
    fn outcomes(&self, name: &str, target: &str, headers: &[(&str, &str)]) -> BTreeSet<String> {
        let replies = (0..20).map(|_| self.get(name, target, headers));
        replies.map(|reply| reply.outcome()).collect()
    }

    fn requests(&self) -> usize {
        self.backends.iter().map(Echo::requests).sum()
    }

    #[track_caller]
    fn assert_script_never_failed(&self) {
        assert!(!self.log().contains("[lua]"), "{}", self.log());
    }
}

fn upstream(service: &str) -> Upstream {
    Upstream {
        target: ServicePort::try_from(format!("shop/{service}:80")).unwrap(),
        transport: Transport::default(),
    }
}

fn route_to(name: &str, upstream: &Upstream) -> Route {
    let rule = json!({
        "source": Key::new("shop", name).of(Kind::Ingress),
        "created": 0,
        "position": 0,
        "matcher": {},
        "edits": {"request": [], "response": []},
        "action": Action::Forward(Forward::to(upstream.clone())),
    });
    let host = format!("{name}.test");
    let route = json!({"host": host, "specificity": 0, "one_label": false, "rule": rule});
    serde_json::from_value(route).unwrap()
}

fn encoded(model: &Model) -> Value {
    render(&Config::build(
        model,
        &Config::default(),
        &Machine::default(),
    ))
}

fn forward(rule: &mut Rule) -> &mut Forward {
    let Action::Forward(forward) = &mut rule.action else {
        panic!("the rule does not forward");
    };
    forward
}

/// `$` and a digit stand for a capture.
fn template(written: &str) -> Template {
    let mut parts = written.split('$');
    let mut pieces = vec![Piece::Text(parts.next().unwrap().into())];
    for part in parts {
        let (digit, text) = part.split_at(1);
        pieces.push(Piece::Variable(Capture(digit.parse().unwrap())));
        pieces.push(Piece::Text(text.into()));
    }
    Template(pieces)
}

fn only(variable: Variable) -> Template {
    Template(vec![Piece::Variable(variable)])
}

fn rewrites(steps: &[(&str, &str)]) -> Vec<Rewrite> {
    let rewrite = |(pattern, replacement): &(&str, &str)| Rewrite {
        pattern: (*pattern).into(),
        replacement: template(replacement),
    };
    steps.iter().map(rewrite).collect()
}

/// The path that the backend was sent, or else the status.
fn path_sent(reply: &Reply) -> String {
    let path = reply.json()["path"].as_str().map(String::from);
    path.unwrap_or_else(|| reply.status.to_string())
}

#[test]
fn paths_are_rewritten_and_never_routed_again() {
    let long = format!("/{}", "a".repeat(8190));
    let strip = ("^/api", "");
    let prefix = ("^/", "/in/");
    let cases: [(&[_], &str, &str); 17] = [
        (&[strip], "/api/x?q=1", "/x?q=1"),
        (&[strip], "/api", "/"),
        (&[strip], "/apiary", "/ary"),
        (&[strip], "/other?api", "/other?api"),
        (&[("^/a(/|$)(.*)", "/$2")], "/a//b", "/b"),
        (&[("^/(.*)", "/$1/$2$9")], "/a", "/a/"),
        (&[strip, prefix], "/api", "/in/"),
        (&[strip, prefix, ("x", "y")], "/apix/x?x", "/in/y/y?x"),
        (&[("^/(.*)", "/i.php?p=$1")], "/a?q=1", "/i.php?p=a&q=1"),
        (&[("^/(.*)", "/i.php?p=$1?")], "/a?q=1", "/i.php?p=a"),
        (&[("^/(.*)", "/$1?")], "/a?q=1", "/a"),
        (&[("a", r"\1 #%REQ(x)%")], "/a", "/%5C1%20%23%REQ(x)%"),
        (&[("^/pub(.*)", "/static/$1")], "/pub../key", "400"),
        (&[("^/pub(.*)", "/static/$1")], "/pub%2e%2E%2fkey", "400"),
        (&[prefix], &long, "414"),
        (&[prefix, strip], &long, "414"),
        (&[("^/open", "/closed")], "/open", "/closed"),
    ];
    let mut bench = Bench::new();
    let app = bench.backend("app", &["app"]);
    for (number, (steps, ..)) in cases.iter().enumerate() {
        let name = format!("case{number}");
        bench.policy(&name, &app).rewrites = rewrites(steps);
        let closed = bench.rule(&name, &app);
        closed.matcher.path = PathMatch::segments("/closed");
        closed.action = Action::Respond(403);
    }
    let both = bench.rule("both", &app);
    both.matcher.path = PathMatch::segments("/old");
    forward(both).path = Some(PathEdit::Prefix("/api/v2".into()));
    both.policy_mut().rewrites = rewrites(&[strip]);
    bench.start();

    for (number, (steps, target, expected)) in cases.iter().enumerate() {
        let forged = [("x-edgepod-path", "/forged")];
        let reply = bench.get(&format!("case{number}"), target, &forged);
        assert_eq!(path_sent(&reply), *expected, "{steps:?}");
        assert!(!reply.body.contains("x-edgepod"), "{}", reply.body);
    }
    assert_eq!(path_sent(&bench.get("both", "/old/x", &[])), "/v2/x");
    bench.assert_script_never_failed();
}

#[test]
fn templates_are_filled_from_the_request_as_it_came() {
    let cases = [
        (Variable::Scheme, "https"),
        (Variable::Method, "GET"),
        (Variable::Host, "app.test"),
        (Variable::Authority, "app.test:8080"),
        (Variable::Path, "/a/b%20c"),
        (Variable::Query, "x=1&id=7%0A"),
        (Variable::QueryMark, "?"),
        (Variable::Target, "/a/b%20c?x=1&id=7%0A"),
        (
            Variable::EscapedTarget,
            "%2Fa%2Fb%2520c%3Fx%3D1%26id%3D7%250A",
        ),
        (Variable::Address, "2001:db8::7"),
        (Variable::Header("X-Sent".into()), "%REQ(cookie)%"),
        (Variable::Header("absent)%".into()), ""),
        (Variable::Cookie("b".into()), "2"),
        (Variable::QueryParameter("id".into()), "7%0A"),
        (Capture(1), "b%20c"),
        (Capture(2), ""),
    ];
    let mut bench = Bench::new();
    let app = bench.backend("app", &["app"]);
    let rule = bench.rule("app", &app);
    rule.matcher.path = PathMatch::Regex("/a/(.*)".into());
    let policy = rule.policy_mut();
    for (number, (variable, _)) in cases.iter().enumerate() {
        let header = (format!("x-{number}"), only(variable.clone()));
        policy.request_headers.push(header.clone());
        policy.response_headers.push(header);
    }
    let id = ("x-id".into(), only(Variable::RequestId));
    policy.request_headers.push(id);
    policy.host = Some(template("$2inner.test"));
    policy.rewrites = rewrites(&[("^/a", "/z")]);

    let rule = bench.rule("moved", &app);
    rule.matcher.path = PathMatch::Regex("(?i)/old/([^/]*)/?(.*)".into());
    rule.policy_mut().answer = Some(Answer {
        status: 301,
        location: Some(template("https://new.test/100%25/$2/$1")),
        body: None,
    });
    let page = "100% ".repeat(2000);
    bench.policy("page", &app).answer = Some(Answer {
        status: 300,
        location: None,
        body: Some(page.clone()),
    });
    bench.start();

    let headers = [
        ("x-forwarded-proto", "https"),
        ("cf-connecting-ip", "2001:db8::7"),
        ("x-sent", "%REQ(cookie)%"),
        ("cookie", "ab=1; b=2"),
        ("x-11", "forged"),
    ];
    let reply = bench.get("app", "/a/b%20c?x=1&id=7%0A", &headers);
    let sent = &reply.json()["headers"];
    for (number, (variable, expected)) in cases.iter().enumerate() {
        let name = format!("x-{number}");
        assert_eq!(text(&sent[&name]), *expected, "{variable:?}");
        assert_eq!(reply.header(&name), *expected, "{variable:?}");
    }
    assert_eq!(text(&sent["x-id"]).len(), 36);
    assert_eq!(sent["host"], "inner.test");
    assert_eq!(sent["x-forwarded-host"], "app.test:8080");

    let moved = bench.get("moved", "/OLD/a/b?q", &[]);
    assert_eq!(moved.status, 301);
    assert_eq!(moved.header("location"), "https://new.test/100%25/b/a");
    let answer = bench.get("page", "/", &[]);
    assert_eq!((answer.status, answer.header("location")), (300, ""));
    assert_eq!(answer.body, page);
    bench.assert_script_never_failed();
}

#[test]
fn limits_retries_pages_and_the_log_follow_the_policy() {
    let mut bench = Bench::new();
    let app = bench.backend("app", &["one", "two"]);
    let empty = bench.backend("empty", &[]);
    let pages = bench.backend("pages", &["pages"]);
    let hourly = |burst| RateLimit {
        requests: 1,
        period: Duration::from_secs(3600),
        burst,
    };
    bench.policy("both", &app).rate_limits = vec![hourly(5), hourly(2)];
    bench.policy("other", &app).rate_limits = vec![hourly(2)];
    for (name, repeats_any_method) in [("safe", false), ("any", true)] {
        bench.policy(name, &app).retries = Some(Retries {
            count: 3,
            statuses: vec![502],
            repeats_any_method,
        });
    }
    for (name, backend, source) in [
        ("paged", &app, &pages),
        ("empty", &empty, &pages),
        ("pageless", &app, &empty),
    ] {
        let policy = bench.policy(name, backend);
        policy.idle_timeout = Some(Duration::from_secs(2));
        policy.compression = Some(Compression::default());
        policy.error_pages = vec![ErrorPages {
            statuses: vec![404..=404, 500..=599],
            upstream: source.clone(),
            path: "{status} .html".into(),
        }];
    }
    let quiet = bench.policy("quiet", &app);
    quiet.is_unlogged = true;
    quiet.https_redirect = Some(308);
    quiet.rate_limits = vec![hourly(1)];
    bench.start();

    let status = |name, visitor| {
        let headers = [
            ("cf-connecting-ip", visitor),
            ("x-forwarded-proto", "https"),
        ];
        bench.get(name, "/", &headers).status
    };
    assert_eq!(
        ["192.0.2.1"; 3].map(|visitor| status("both", visitor)),
        [200, 200, 429]
    );
    assert_eq!(status("both", "2001:db8::1"), 200);
    assert_eq!(status("other", "192.0.2.1"), 200);
    assert_eq!(
        ["192.0.2.1"; 2].map(|visitor| status("quiet", visitor)),
        [200, 429]
    );
    assert_eq!(bench.get("quiet", "/", &[]).status, 308);

    for (name, method, target, tries) in [
        ("safe", "GET", "/?status=502", 4),
        ("safe", "GET", "/?status=500", 1),
        ("safe", "POST", "/?status=502", 1),
        ("any", "POST", "/?status=502", 4),
    ] {
        let before = bench.requests();
        let reply = bench.send(method, name, target, &[("x-envoy-retry-on", "5xx")]);
        assert_eq!(bench.requests() - before, tries, "{name} {method} {target}");
        assert!(!reply.body.contains("x-envoy"), "{}", reply.body);
    }

    pages_replace_errors_and_are_compressed(&bench);

    bench.get("safe", "/last", &[]);
    wait_until("the log is written", || bench.log().contains("/last"));
    assert!(!bench.log().contains("quiet.test"), "{}", bench.log());
    bench.assert_script_never_failed();
}

fn pages_replace_errors_and_are_compressed(bench: &Bench) {
    for (name, target, status) in [
        ("paged", "/a?status=404", 404),
        ("paged", "/a?delay_ms=9000", 504),
        ("empty", "/a", 503),
    ] {
        let reply = bench.send(
            "POST",
            name,
            target,
            &[("accept", "text/html"), ("cookie", "a=b")],
        );
        assert_eq!((reply.status, reply.outcome()), (status, "pages".into()));
        assert_eq!(path_sent(&reply), format!("/{status}%20.html"));
        let sent = &reply.json()["headers"];
        assert_eq!(sent["x-code"], status.to_string());
        assert_eq!(sent["x-original-uri"], target);
        assert_eq!(sent["x-format"], "text/html");
        assert_eq!(sent["cookie"], Value::Null);
    }
    assert_ne!(bench.get("paged", "/?status=403", &[]).outcome(), "pages");
    let kept = bench.get("pageless", "/?status=503", &[]);
    assert_eq!(
        (kept.status, path_sent(&kept)),
        (503, "/?status=503".into())
    );

    for (target, accepted, expected) in [
        ("/", "gzip, br", "br"),
        ("/?status=404", "gzip", "gzip"),
        ("/", "identity", ""),
        ("/?events=1", "gzip, br", ""),
    ] {
        let reply = bench.get("paged", target, &[("accept-encoding", accepted)]);
        assert_eq!(
            reply.header("content-encoding"),
            expected,
            "{target} {accepted}"
        );
        assert!(expected.is_empty() || reply.header("vary") == "Accept-Encoding");
    }
}

/// The `name=value` of the cookie that the reply sets.
fn cookie_set(reply: &Reply) -> String {
    let mut parts = reply.header("set-cookie").split(';');
    parts.next().unwrap().into()
}

#[test]
fn affinity_holds_within_a_split_and_in_another_envoy() {
    let mut bench = Bench::new();
    let stable = bench.backend("stable", &["stable-1", "stable-2"]);
    let canary = bench.backend("canary", &["canary-1", "canary-2"]);
    let api = bench.backend("api", &["api-1", "api-2"]);
    let cookie = Affinity::Cookie(CookieAffinity {
        name: "route".into(),
        ..CookieAffinity::default()
    });
    let loose = Affinity::Cookie(CookieAffinity {
        name: "route".into(),
        ignores_split: true,
        ..CookieAffinity::default()
    });
    for (name, affinity) in [
        ("cookie", cookie.clone()),
        ("loose", loose),
        ("header", Affinity::Header("X-Session".into())),
        (
            "hash",
            Affinity::Hash(only(Variable::QueryParameter("user".into()))),
        ),
    ] {
        let rule = bench.rule(name, &stable);
        rule.policy_mut().affinity = Some(affinity);
        rule.policy_mut().max_body = Some(10);
        let second = Forward::to(canary.clone()).destinations;
        forward(rule).destinations.extend(second);
    }
    let rule = bench.rule("cookie", &api);
    rule.matcher.path = PathMatch::segments("/api");
    rule.policy_mut().affinity = Some(cookie);
    bench.start();

    // Each is a host, a target, a header, and the endpoint that these lead to.
    let mut sessions = Vec::new();
    for user in 0..12 {
        let first = bench.get("cookie", "/", &[]);
        let second = bench.get("cookie", "/api", &[("cookie", &cookie_set(&first))]);
        let header = ("cookie", format!("a=b; {}", cookie_set(&second)));
        sessions.push(("cookie", "/".into(), header.clone(), first.outcome()));
        sessions.push(("cookie", "/api".into(), header, second.outcome()));

        let reply = bench.get("header", "/", &[]);
        assert_eq!(reply.header("x-edgepod-endpoint"), "");
        let header = ("x-session", reply.header("x-session").into());
        sessions.push(("header", "/".into(), header, reply.outcome()));

        let target = format!("/?user={user}");
        let endpoint = bench.get("hash", &target, &[]).outcome();
        sessions.push(("hash", target, ("accept", "*/*".into()), endpoint));
    }
    bench.start();
    for (name, target, (header, value), endpoint) in &sessions {
        let outcomes = bench.outcomes(name, target, &[(header, value)]);
        assert_eq!(outcomes, [endpoint.clone()].into(), "{name} {value}");
    }
    let by_hash = (0..100).map(|user| bench.get("hash", &format!("/?user={user}"), &[]).outcome());
    assert_eq!(BTreeSet::from_iter(by_hash).len(), 4);

    let session = cookie_set(&bench.get("loose", "/", &[]));
    wait_until("a loose session meets both sides", || {
        let outcomes = bench.outcomes("loose", "/", &[("cookie", &session)]);
        outcomes.len() == 3
    });

    // A session for one backend, given another backend's tag, or mangled, is only replaced.
    let of_api = cookie_set(&bench.get("cookie", "/api", &[]));
    let of_split = cookie_set(&bench.get("cookie", "/", &[]));
    let (tag, address) = of_api.split_at("route=".len() + 8);
    let foreign = format!("{tag}{}", &of_split[tag.len()..]);
    for forged in [
        &foreign,
        tag,
        &format!("{tag}{}", &address[1..]),
        "route=\"%",
    ] {
        let reply = bench.get("cookie", "/api", &[("cookie", forged)]);
        assert!(reply.outcome().starts_with("api-"), "{forged}");
        assert!(cookie_set(&reply).starts_with(tag), "{forged}");
    }

    // A session leaves a side of the split that has no endpoint.
    let on_canary = eventually("a visitor is sent to the canary", || {
        let reply = bench.get("cookie", "/", &[]);
        reply
            .outcome()
            .starts_with("canary")
            .then(|| cookie_set(&reply))
    });
    bench.model.endpoints.remove(&canary.target);
    bench.start();
    let reply = bench.get("cookie", "/", &[("cookie", &on_canary)]);
    assert_eq!((reply.status, cookie_set(&reply)), (503, "route=".into()));
    bench.assert_script_never_failed();
}

#[test]
fn a_request_that_only_claims_to_be_a_websocket_brings_no_body() {
    let mut bench = Bench::new();
    let app = bench.backend("app", &["app"]);
    bench.policy("app", &app).max_body = Some(10);
    bench.start();
    for connection in ["keep-alive", "upgrade"] {
        let mut stream = dial(bench.address);
        let request = format!(
            "POST / HTTP/1.1\r\nHost: app.test\r\nConnection: {connection}\r\nUpgrade: websocket\r\n\
             Transfer-Encoding: chunked\r\n\r\n14\r\n{:20}\r\n0\r\n\r\n",
            ""
        );
        stream.write_all(request.as_bytes()).unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).unwrap();
        let is_refused = answer.starts_with("HTTP/1.1 413");
        assert_eq!(is_refused, connection == "keep-alive", "{answer}");
        assert!(!answer.contains(r#""bodyBytes": 20"#), "{answer}");
    }
}

#[test]
fn a_gateways_service_redirects_to_its_own_https_port() {
    let gateway = Key::new("shop", "web").of(Kind::Gateway);
    let tls = ServerTls::default();
    let mut route = route_to("app", &upstream("app"));
    Arc::make_mut(&mut route.rule).policy_mut().https_redirect = Some(308);
    let chain = Chain::https(route.host.clone(), tls);

    for (http, https, expected) in [
        (80, &[8443, 443][..], Value::Null),
        (80, &[9443, 8443], json!(8443)),
        (8080, &[443], json!(443)),
        (80, &[], Value::Null),
    ] {
        let mut model = Model::default();
        for (position, port) in (0..).zip([http].iter().chain(https)) {
            let mut listener = Listener::new(gateway.clone(), Origin::Pod(22_000 + position));
            listener.port = Some(*port);
            listener.routes.push(route.clone());
            if position > 0 {
                listener.chains.push(chain.clone());
            }
            model.listeners.insert(position.to_string(), listener);
        }
        let tables = encoded(&model)["routes"].take();
        let redirect = &tables[0]["virtual_hosts"][0]["routes"][0]["redirect"];
        assert_eq!(redirect["scheme_redirect"], "https");
        assert_eq!(redirect["port_redirect"], expected, "{http} {https:?}");
    }
}
