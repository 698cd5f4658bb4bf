//! ingress-nginx's annotations. The same requests go to edgepod, and to Debian's nginx with what
//! ingress-nginx would make of the same Ingresses.

mod backends;

use crate::support::*;
use edgepod_lab::echo::Echo;
use edgepod_lab::http::{Body, Reply, dial, fetch, full};
use edgepod_lab::pki::Authority;
use edgepod_lab::process::{Process, output, tool};
use itertools::Itertools;
use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

const NGINX: &str = "192.0.2.99:8090";
const AUTH_SERVICE: &str = "192.0.2.10:9000";
const USERS: &str = "ann:$apr1$edgepod1$vY/bRnVL33K5EbZT65gJ31\n";
const ANN: &str = "authorization: Basic YW5uOndvbmRlcmxhbmQ=";
const WRONG: &str = "authorization: Basic YW5uOndyb25n";

const RESPONSE_HEADERS: [&str; 9] = [
    "location",
    "www-authenticate",
    "set-cookie",
    "x-served",
    "x-frame-options",
    "access-control-allow-origin",
    "access-control-allow-credentials",
    "access-control-allow-methods",
    "access-control-max-age",
];
const REQUEST_HEADERS: [&str; 5] = [
    "authorization",
    "x-user",
    "x-groups",
    "x-asked",
    "x-forwarded-prefix",
];

/// Each is the label of the host, the path, the backend, and the annotations.
#[rustfmt::skip]
const INGRESSES: &[(&str, &str, &str, &str)] = &[
    ("basic", "/", "app", "{auth-type: basic, auth-secret: users, auth-realm: Staff only, server-alias: alias.example.com}"),
    ("basic", "/public", "other", "{}"),
    ("addresses", "/", "other", "{}"),
    ("addresses", "/allowed", "app", "{whitelist-source-range: 192.0.2.0/24}"),
    ("addresses", "/elsewhere", "app", "{allowlist-source-range: '10.0.0.0/8, 2001:db8::/32'}"),
    ("addresses", "/denied", "app", "{allowlist-source-range: 192.0.2.0/24, denylist-source-range: 192.0.2.0/25}"),
    ("addresses", "/any-here", "app", "{satisfy: any, allowlist-source-range: 192.0.2.0/24, auth-type: basic, auth-secret: users}"),
    ("addresses", "/any-away", "app", "{satisfy: any, allowlist-source-range: 10.0.0.0/8, auth-type: basic, auth-secret: users}"),
    ("addresses", "/any-denylist", "app", "{satisfy: any, denylist-source-range: 10.0.0.0/8, auth-type: basic, auth-secret: users}"),
    ("addresses", "/all-away", "app", "{allowlist-source-range: 10.0.0.0/8, auth-type: basic, auth-secret: users}"),
    ("forward", "/", "app", "{auth-url: 'https://$host/oauth2/auth', auth-signin: 'https://$host/oauth2/start?rd=$escaped_request_uri', auth-response-headers: 'X-User, X-Groups, X-Asked', auth-snippet: 'proxy_set_header X-Forwarded-Host $http_host;'}"),
    ("forward", "/oauth2", "outpost", "{}"),
    ("regex", "/(.*)", "other", "{rewrite-target: /rest/$1}"),
    ("regex", "/something(/|$)(.*)", "app", "{use-regex: 'true', rewrite-target: /$2, x-forwarded-prefix: /something}"),
    ("regex", "/api/v[0-9]+/x", "other", "{}"),
    ("regex", "/api/admin", "app", "{allowlist-source-range: 10.0.0.0/8}"),
    ("regex", "/moved(.*)", "app", "{rewrite-target: 'https://example.org/new$1'}"),
    ("regex", "/docs", "app", "{}"),
    ("redirects", "/", "app", "{app-root: /app, from-to-www-redirect: 'true'}"),
    ("redirects", "/permanent", "app", "{permanent-redirect: 'https://example.org$request_uri', permanent-redirect-code: '308'}"),
    ("redirects", "/temporal", "app", "{temporal-redirect: 'https://example.org/'}"),
    ("redirects", "/both", "app", "{permanent-redirect: 'https://example.org/', auth-type: basic, auth-secret: users}"),
    ("snippets", "/", "app", r#"{upstream-vhost: app.internal, server-snippet: 'location ~* ^/metrics { deny all; } location /hidden { return 404; } location = /robots.txt { return 200 "Disallow: /"; }', configuration-snippet: 'more_set_headers "X-Served: $http_host 100%"; add_header X-Frame-Options DENY; proxy_set_header X-User $arg_user; proxy_set_header X-Groups ""; rewrite ^/old/(.*) /new/$1 break;'}"#),
    ("snippets", "/dashboard", "app", "{configuration-snippet: 'add_header X-Served $host,$http_host; rewrite ^(/dashboard)$ $1/ redirect;'}"),
    ("limits", "/small", "app", "{proxy-body-size: 1k}"),
    ("limits", "/slow", "app", "{limit-rpm: '1', limit-burst-multiplier: '2'}"),
    ("limits", "/silent", "app", "{proxy-read-timeout: '1'}"),
    ("cors", "/", "app", "{enable-cors: 'true', cors-allow-origin: 'https://*.example.org'}"),
];

/// Each is a request, its headers, and the status that nginx answers. A POST has as many bytes as
/// its query says.
#[rustfmt::skip]
const REQUESTS: &[(&str, &[&str], u16)] = &[
    ("GET basic/", &[], 401),
    ("GET basic/", &[WRONG], 401),
    ("GET basic/a?b", &[ANN], 200),
    ("GET basic/public/a", &[], 200),
    ("GET basic/publicity", &[], 401),
    ("GET basic/public/../a", &[], 401),
    ("GET alias/", &[], 401),
    ("GET alias/", &[ANN], 200),
    ("GET alias/public", &[], 200),
    ("GET addresses/allowed", &[], 200),
    ("GET addresses/elsewhere", &[], 403),
    ("GET addresses/elsewhere", &["x-forwarded-for: 10.0.0.1"], 403),
    ("GET addresses/elsewhere.php", &[], 403),
    ("GET addresses/%65lsewhere", &[], 403),
    ("GET addresses/denied", &[], 403),
    ("GET addresses/any-here", &[], 200),
    ("GET addresses/any-away", &[], 401),
    ("GET addresses/any-away", &[ANN], 200),
    ("GET addresses/any-denylist", &[], 401),
    ("GET addresses/all-away", &[ANN], 403),
    ("GET forward/", &[], 302),
    ("GET forward/", &["x-user: root"], 302),
    ("GET forward/a?b", &["cookie: session=good"], 200),
    ("GET forward/", &["cookie: session=good", "x-user: root", "x-groups: admin"], 200),
    ("POST forward/?10", &["cookie: session=good"], 200),
    ("GET forward/", &["cookie: session=banned"], 403),
    ("GET forward/", &["cookie: session=broken"], 500),
    ("GET regex/something", &[], 200),
    ("GET regex/something/", &[], 200),
    ("GET regex/SomeThing/a/b?c=d", &[], 200),
    ("GET regex/something/a%20b", &[], 200),
    ("GET regex/somethingelse", &[], 200),
    ("GET regex/api/v12/xyz", &[], 200),
    ("GET regex/api/vx", &[], 200),
    ("GET regex/api/admin/users", &[], 403),
    ("GET regex/API/Admin", &[], 403),
    ("GET regex/moved/a?b=c", &[], 302),
    ("GET regex/docs/a", &[], 200),
    ("GET regex/", &[], 200),
    ("GET redirects/", &[], 302),
    ("GET redirects/?a", &[], 302),
    ("GET redirects/app", &[], 200),
    ("GET redirects/permanent/a?b", &[], 308),
    ("POST redirects/temporal?0", &[], 302),
    ("GET redirects/both", &[ANN], 301),
    ("GET www.redirects/a?b", &[], 308),
    ("GET snippets/?user=ann", &["x-groups: admin"], 200),
    ("GET snippets/", &["x-user: root"], 200),
    ("GET snippets/dashboard?a", &[], 302),
    ("GET snippets/old/a?b", &[], 200),
    ("GET snippets/Metrics/a", &[], 403),
    ("GET snippets/hidden/a", &[], 404),
    ("GET snippets/robots.txt", &[], 200),
    ("POST limits/small?1024", &[], 200),
    ("POST limits/small?1025", &[], 413),
    ("GET limits/slow", &[], 200),
    ("GET limits/slow", &[], 200),
    ("GET limits/slow", &[], 200),
    ("GET limits/silent?delay_ms=5000", &[], 504),
    ("GET cors/", &["origin: https://a.example.org"], 200),
    ("GET cors/", &["origin: https://a.b.example.org"], 200),
];

/// What docs/from-ingress-nginx.md lists. Each has nginx's status, and then edgepod's.
#[rustfmt::skip]
const DIFFERENCES: &[(&str, &[&str], u16, u16)] = &[
    ("GET limits/slow", &[], 503, 429),
    ("GET redirects/both", &[], 301, 401),
    ("OPTIONS cors/", &["origin: https://a.example.org", "access-control-request-method: PUT"], 204, 200),
];

/// An Ingress of one path, whose annotations are in YAML and have no prefix.
fn with(name: &str, label: &str, text: &str, backend: &str, annotations: &str) -> Value {
    let path_type = match text {
        "/public" | "/api/admin" | "/docs" => "Prefix",
        _ => "ImplementationSpecific",
    };
    let host = format!("{label}.example.com");
    let mut object = ingress_with(name, &host, &[path(path_type, text, backend)]);
    let annotations: Value = serde_saphyr::from_str(annotations).unwrap();
    for (name, value) in annotations.as_object().unwrap() {
        let name = format!("nginx.ingress.kubernetes.io/{name}");
        object["metadata"]["annotations"][name] = value.clone();
    }
    object
}

fn request(line: &str, headers: &[&str]) -> http::Request<Body> {
    let (method, url) = line.split_once(' ').unwrap();
    let (label, target) = url.split_at(url.find('/').unwrap());
    let mut request = http::Request::builder().method(method).uri(target);
    request = request.header("host", format!("{label}.example.com"));
    for header in headers {
        let (name, value) = header.split_once(": ").unwrap();
        request = request.header(name, value);
    }
    let bytes = match (method, target.split_once('?')) {
        ("POST", Some((_, bytes))) => bytes.parse().unwrap(),
        _ => 0,
    };
    request.body(full(vec![b'x'; bytes])).unwrap()
}

/// All that the visitor and the backend see, but for the status and the text of an error page.
fn seen(reply: &Reply) -> String {
    let mut parts = Vec::new();
    for name in RESPONSE_HEADERS {
        let values = reply.headers.get_all(name).into_iter();
        parts.extend(values.map(|value| format!("{name}: {}", value.to_str().unwrap())));
    }
    let echoed = reply.json();
    if echoed.is_object() {
        let fields = ["name", "method", "host", "path", "bodyBytes"];
        parts.extend(fields.map(|field| echoed[field].to_string()));
        parts.extend(REQUEST_HEADERS.map(|name| echoed["headers"][name].to_string()));
    } else if reply.status == 200 && !reply.body.is_empty() {
        parts.push(reply.body.clone());
    }
    parts.join(" | ")
}

fn start_nginx(lab: &Lab, app: &Echo, other: &Echo) -> Process {
    let folder = lab.path("nginx");
    let module = tool("nginx-headers-more.so");
    let configuration = include_str!("nginx.conf")
        .replace("MODULE", &module.to_string_lossy())
        .replace("VISITORS", NGINX)
        .replace("AUTH", AUTH_SERVICE)
        .replace("APP", &app.server.address.to_string())
        .replace("OTHER", &other.server.address.to_string());
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("nginx.conf"), configuration).unwrap();
    fs::write(folder.join("users"), USERS).unwrap();

    let mut command = Command::new(tool("nginx"));
    command.arg("-p").arg(&folder);
    command.args(["-e", "stderr", "-c", "nginx.conf"]);
    let nginx = Process::start(&mut command, &folder.join("log"));
    dial(NGINX.parse().unwrap());
    nginx
}

fn put_users(lab: &Lab, name: &str) {
    lab.put(json!({"kind": "Secret", "metadata": {"name": name}, "stringData": {"auth": USERS}}));
}

#[test]
fn nginx_and_edgepod_give_the_same_answers() {
    let lab = running();
    let app = lab.backend("app");
    let other = lab.backend("other");
    let _nginx = start_nginx(&lab, &app, &other);
    lab.namespace("auth");
    lab.service("auth/outpost", AUTH_SERVICE.parse().unwrap());
    let alias = "{type: ExternalName, externalName: outpost.auth.svc.cluster.local}";
    lab.cluster.apply(&object("Service", "outpost", alias));
    put_users(&lab, "users");
    for (number, (label, path, backend, annotations)) in INGRESSES.iter().enumerate() {
        let name = format!("ingress-{number}");
        lab.put(with(&name, label, path, backend, annotations));
    }
    // This one is made last, so once it answers, all are served.
    lab.expect("cors.example.com", "app");
    lab.expect("basic.example.com", "401");
    let labels = INGRESSES.iter().map(|(label, ..)| *label);
    for label in labels.chain(["alias", "www.redirects"]).unique() {
        let host = format!("{label}.example.com");
        wait_until(&host, || lab.get(&host).status != 530);
    }

    let same = REQUESTS.iter();
    let same = same.map(|&(line, headers, status)| (line, headers, status, status));
    let mut mismatches = Vec::new();
    for (line, headers, nginx_status, our_status) in same.chain(DIFFERENCES.iter().copied()) {
        let asked = fetch(NGINX.parse().unwrap(), request(line, headers));
        let theirs = lab.runtime.block_on(asked);
        let ours = lab.send(request(line, headers));
        let is_alike = seen(&theirs) == seen(&ours) || our_status == 401 && nginx_status != 401;
        if (theirs.status, ours.status) != (nginx_status, our_status) || !is_alike {
            let [theirs, ours] = [theirs, ours].map(|reply| (reply.status, seen(&reply)));
            mismatches.push(format!(
                "{line} {headers:?}\n  nginx {theirs:?}\n  ours  {ours:?}"
            ));
        }
    }
    assert!(mismatches.is_empty(), "{}", mismatches.join("\n"));

    a_canary_has_nginxs_precedence_and_its_mains_guards(&lab);
    a_backend_is_spoken_to_as_asked(&lab);
    a_guard_that_is_not_honoured_closes(&lab);
    check_shows_what_leftovers_would_do(&lab);
}

/// ingress-nginx does this in Lua, so there is nothing to compare with.
fn a_canary_has_nginxs_precedence_and_its_mains_guards(lab: &Lab) {
    let of_main = "{auth-type: basic, auth-secret: users, affinity: cookie}";
    let of_canary =
        "{canary: 'true', canary-by-header: X-Try, canary-by-cookie: try, canary-weight: '50'}";
    lab.put(with("main", "canary", "/", "app", of_main));
    lab.put(with("canary", "canary", "/", "other", of_canary));
    let ask = |headers: &[&str]| lab.send(request("GET canary/", headers));
    let outcomes = |headers: &[&str]| -> BTreeSet<String> {
        (0..30).map(|_| ask(headers).outcome()).collect()
    };
    settles(|| ask(&[ANN, "x-try: always"]).outcome(), "other");

    let cases: [(&[&str], &str); 6] = [
        (&["x-try: always"], "401"),
        (&[ANN, "x-try: always", "cookie: try=never"], "other"),
        (&[ANN, "x-try: never", "cookie: try=always"], "app"),
        (&[ANN, "x-try: maybe", "cookie: a=b; try=always"], "other"),
        (&[ANN, "cookie: try=never"], "app"),
        (&[ANN, "cookie: retry=always"], "app other"),
    ];
    for (headers, expected) in cases {
        assert_eq!(outcomes(headers).iter().join(" "), expected, "{headers:?}");
    }

    let first = ask(&[ANN]);
    let cookies = first.headers.get_all("set-cookie").into_iter();
    let mut cookies = cookies.filter_map(|cookie| cookie.to_str().unwrap().split(';').next());
    let session = format!("cookie: {}", cookies.join("; "));
    assert_eq!(outcomes(&[ANN, &session]), [first.outcome()].into());
}

fn a_backend_is_spoken_to_as_asked(lab: &Lab) {
    let authority = Authority::new("backends");
    let _secure = lab.backend_with("secure", Some(&authority.issue(&["secure.internal"])));
    let roots = json!({"ca.crt": authority.pem()});
    lab.put(json!({"kind": "Secret", "metadata": {"name": "ca"}, "stringData": roots}));
    let verified = "backend-protocol: HTTPS, proxy-ssl-verify: 'on', proxy-ssl-secret: default/ca";
    let cases = [
        ("https", "backend-protocol: HTTPS".to_owned(), "secure"),
        ("auto", "backend-protocol: AUTO_HTTP".to_owned(), "secure"),
        (
            "right",
            format!("{verified}, proxy-ssl-name: secure.internal"),
            "secure",
        ),
        (
            "wrong",
            format!("{verified}, proxy-ssl-name: other.internal"),
            "503",
        ),
    ];
    for (label, annotations, outcome) in cases {
        lab.put(with(
            label,
            label,
            "/",
            "secure",
            &format!("{{{annotations}}}"),
        ));
        lab.expect(&format!("{label}.example.com"), outcome);
    }

    let plain = "{backend-protocol: AUTO_HTTP}";
    lab.put(with("plain", "plain", "/", "app", plain));
    settles(|| lab.get_plain("plain.example.com", "/").outcome(), "app");
    let grpc = "{backend-protocol: GRPC, force-ssl-redirect: 'true'}";
    lab.put(with("grpc", "grpc", "/", "app", grpc));
    settles(
        || lab.get("grpc.example.com").json()["protocol"].clone(),
        "HTTP/2.0",
    );
    let redirect = lab.get_plain("grpc.example.com", "/a");
    assert_eq!(redirect.status, 308);
    assert_eq!(redirect.header("location"), "https://grpc.example.com/a");

    let nowhere = "192.0.2.10:9".parse().unwrap();
    lab.service("down", nowhere);
    lab.endpoints("down", &[(nowhere, "unready")]);
    lab.put(with(
        "down",
        "down",
        "/",
        "down",
        "{default-backend: other}",
    ));
    lab.expect("down.example.com", "other");
}

fn a_guard_that_is_not_honoured_closes(lab: &Lab) {
    let annotations = "{auth-type: basic, auth-secret: later}";
    lab.put(with("later", "later", "/", "app", annotations));
    let event = lab
        .cluster
        .expect_event("Ingress", "later", "GuardNotHonoured");
    assert_contains(&event, &["Secret default/later does not exist"]);
    lab.expect("later.example.com", "503");
    put_users(lab, "later");
    lab.expect("later.example.com", "401");

    let annotations = "{server-snippet: 'if ($http_x_key != a) { return 403; }'}";
    lab.put(with("snippet", "later", "/a", "app", annotations));
    lab.expect("later.example.com", "503");
    lab.annotate(
        "Ingress",
        "snippet",
        "cloudflare.unmango.dev/ignore",
        "server-snippet",
    );
    lab.expect("later.example.com/a", "app");
}

/// This is what the upgrade notes in docs/upgrade.md say to do.
fn check_shows_what_leftovers_would_do(lab: &Lab) {
    lab.put(with("digest", "digest", "/", "app", "{auth-type: digest}"));
    let mut kubectl = Command::new(tool("kubectl"));
    kubectl
        .env("KUBECONFIG", lab.cluster.kubeconfig())
        .env("HOME", lab.path("home"))
        .args(["get", "-A", "-o", "yaml"])
        .arg("ingressclasses,ingresses,services,secrets,configmaps");
    let dump = lab.path("cluster.yaml");
    fs::write(&dump, output(&mut kubectl)).unwrap();

    let checked = lab.cli(&["check", "-f", &dump.to_string_lossy()]);
    let report = String::from_utf8_lossy(&checked.stdout);
    let refusals = String::from_utf8_lossy(&checked.stderr);
    assert_contains(
        &refusals,
        &["1 refused", "default/digest: GuardNotHonoured"],
    );
    assert_contains(&report, &["alias.example.com", "www.redirects.example.com"]);
    assert!(!report.contains("$apr1$"));
}
