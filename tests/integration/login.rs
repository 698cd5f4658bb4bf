//! Logins in Chromium at a real OpenID provider: through oauth2-proxy, and by edgepod itself.

use crate::handoff::{publish_control, start_client};
use crate::lan::node;
use crate::support::*;
use edgepod_lab::browser::Browser;
use edgepod_lab::http::{Server, respond, serve};
use edgepod_lab::pki::Authority;
use edgepod_lab::process::{Process, tool};
use edgepod_lab::provider::{self, ISSUER, Provider, log_in};
use nix::sys::signal::Signal;
use std::net::SocketAddr;
use std::process::Command;
use std::sync::{Arc, Mutex};

const APP: &str = "https://app.example.com";
const APP_ON_LAN: &str = "https://app.example.com:18443";
const PLAIN_ON_LAN: &str = "http://app.example.com:18080";
const CLIENT_SECRET: &str = "a secret: with+odd%characters";

fn client(origins: &[&str]) -> Value {
    let callback = |origin| format!("{origin}/oauth2/callback");
    let callbacks = Vec::from_iter(origins.iter().map(callback));
    json!({"client_id": "app", "client_secret": CLIENT_SECRET, "redirect_uris": callbacks})
}

/// It reaches port 443 through the tunnel, and the others on the LAN.
fn browser(lab: &Lab) -> Browser {
    let places = [
        (provider::HOST, provider::ADDRESS),
        ("*.example.com:443", lab.stand_in.visitors),
        ("*.example.com:18443", node(18443)),
        ("*.example.com:18080", node(18080)),
    ];
    Browser::start(lab, &places)
}

/// The headers that the app sees when the page's script asks with forged ones.
fn seen_despite(browser: &Browser, forged: &[&str]) -> Value {
    let headers = Value::from_iter(forged.iter().map(|name| (*name, "forged")));
    let script = format!("return fetch(location, {{headers: {headers}}}).then(r => r.json())");
    let seen = browser.run(&script)["headers"].take();
    assert!(!seen.to_string().contains("forged"), "{seen}");
    seen
}

fn start_oauth2_proxy(lab: &Lab, provider: &Provider, address: SocketAddr) -> Process {
    let ca_file = lab.path("provider-ca.crt");
    std::fs::write(&ca_file, provider.authority.pem()).unwrap();
    let mut command = Command::new(tool("oauth2-proxy"));
    command
        .args(["--provider=oidc", "--oidc-issuer-url", ISSUER])
        .args(["--client-id=app", "--client-secret", CLIENT_SECRET])
        .args(["--cookie-secret", &"k".repeat(32)])
        .args(["--http-address", &address.to_string()])
        .args(["--email-domain=example.com", "--code-challenge-method=S256"])
        .args(["--reverse-proxy", "--set-xauthrequest"])
        .arg("--provider-ca-file")
        .arg(ca_file);
    Process::start(&mut command, &lab.path("oauth2-proxy.log"))
}

#[test]
fn oauth2_proxy_guards_an_ingress_by_the_annotations_of_ingress_nginx() {
    let mut lab = lab();
    let provider = Provider::start(&lab, &json!([client(&[APP])]));
    let address = SocketAddr::from(([192, 0, 2, 51], 4180));
    let proxy = start_oauth2_proxy(&lab, &provider, address);
    lab.service("oauth2-proxy", address);
    let app = lab.backend("app");
    let annotations = json!({
        "nginx.ingress.kubernetes.io/auth-url": "https://$host/oauth2/auth",
        "nginx.ingress.kubernetes.io/auth-signin": "https://$host/oauth2/start?rd=$escaped_request_uri",
        "nginx.ingress.kubernetes.io/auth-response-headers": "X-Auth-Request-User, X-Auth-Request-Email",
    });
    lab.put(annotated(
        ingress("app", "app.example.com", "app"),
        annotations,
    ));
    let paths = [path("Prefix", "/oauth2", "oauth2-proxy")];
    lab.put(ingress_with("oauth2-proxy", "app.example.com", &paths));
    lab.start_ready();
    lab.expect("app.example.com/oauth2/auth", "401");
    lab.expect("app.example.com", "302");

    let browser = browser(&lab);
    let page = format!("{APP}/reports?year=2026&q=a%26b");
    browser.open(&page);
    assert!(browser.url().starts_with(ISSUER), "{}", proxy.log());
    assert_eq!(app.requests(), 0);
    log_in(&browser, "ann");
    assert_eq!(browser.url(), page, "{}", proxy.log());
    assert_eq!(browser.json()["name"], "app");
    let seen = seen_despite(&browser, &["X-Auth-Request-Email", "X_Auth_Request_User"]);
    assert_eq!(seen["x-auth-request-email"], "ann@example.com");
    assert_eq!(seen["x-auth-request-user"], "ann");

    drop(proxy);
    let status = browser.run("return fetch(location).then(r => r.status)");
    assert!(status.as_u64().unwrap() >= 500, "{status}");
}

/// A policy for the Ingress `app` that trusts the provider's CA. `guard` is `oidc` or `jwt`.
fn policy(lab: &Lab, path: &str, guard: &str, mut settings: Value) {
    settings["issuer"] = ISSUER.into();
    if guard == "oidc" || text(&settings["jwksUrl"]).starts_with(ISSUER) {
        settings["caRef"] = json!({"kind": "ConfigMap", "name": "ca"});
    }
    let targets = json!([{"kind": "Ingress", "name": "app"}]);
    let spec = json!({"targetRefs": targets, "paths": [path], guard: settings});
    let name = path.trim_start_matches('/').replace('/', "-");
    lab.put(json!({"kind": "RoutePolicy", "metadata": metadata(&name), "spec": spec}));
}

/// No rule of the Ingress matches the callback, and no policy's paths have it.
fn publish_with_logins(lab: &Lab, provider: &Provider) {
    let ca = json!({"ca.crt": provider.authority.pem()});
    lab.put(json!({"kind": "ConfigMap", "metadata": metadata("ca"), "data": ca}));
    let secret = json!({"client-secret": format!("{CLIENT_SECRET}\n")});
    lab.put(json!({"kind": "Secret", "metadata": metadata("oidc"), "stringData": secret}));
    let identity = Authority::new("home").issue(&["app.example.com"]);
    lab.put(identity.secret("default/tls"));

    for (path, claims) in [
        ("/app/staff", json!({"groups": ["staff"]})),
        ("/app/ann", json!({"email": ["ann@example.com"]})),
    ] {
        let settings = json!({
            "clientId": "app",
            "clientSecretRef": {"name": "oidc"},
            "logoutPath": "/logout",
            "claims": claims,
            "claimHeaders": {"X-Email": "email", "X-Groups": "groups", "X-Phone": "phone_number"},
        });
        policy(lab, path, "oidc", settings);
    }
    let mut app = ingress_with("app", "app.example.com", &[path("Prefix", "/app", "app")]);
    app["spec"]["tls"] = json!([{"hosts": ["app.example.com"], "secretName": "tls"}]);
    lab.put(app);
}

#[test]
fn a_route_policy_logs_visitors_in_and_checks_tokens() {
    let mut lab = lab();
    let api_client = json!({
        "client_id": "api",
        "token_endpoint_auth_method": "none",
        "grant_types": ["implicit"],
        "response_types": ["id_token"],
        "redirect_uris": [format!("{APP}/app")],
    });
    let clients = json!([client(&[APP, APP_ON_LAN, PLAIN_ON_LAN]), api_client]);
    let provider = Provider::start(&lab, &clients);
    let _app = lab.backend("app");
    publish_with_logins(&lab, &provider);
    lab.set("EDGEPOD_LAN", true).start_ready();
    lab.expect("app.example.com/app", "app");
    lab.expect("app.example.com/app/staff", "401");
    let html = [("accept", "text/html")];
    let navigate = || lab.get_with("app.example.com", "/app/staff", &html);
    settles(|| navigate().status, 302);
    let start = format!("{ISSUER}/auth?response_type=code&client_id=app&");
    assert_contains(navigate().header("location"), &[&start]);
    let refusal = lab.get("app.example.com/app/staff");
    assert_eq!(refusal.body, "Log in first, with a browser.\n");
    for name in ["app-staff", "app-ann"] {
        let cluster = &lab.cluster;
        cluster.expect("RoutePolicy", name, "Ready", "True/Ready");
    }

    let browser = browser(&lab);
    logs_in_through_the_tunnel(&lab, &browser);
    tokens_are_checked(&lab, &browser);
    others_log_in_on_the_lan(&lab);

    // The session needs neither the process that made it nor the provider.
    drop(provider);
    lab.stop();
    lab.start_ready();
    lab.expect("app.example.com/app/staff", "401");
    browser.open(&format!("{APP}/app/staff"));
    assert_eq!(browser.json()["headers"]["x-email"], "ann@example.com");
    browser.open(&format!("{APP}/logout"));
    assert_contains(&browser.text(), &["You are logged out"]);
    browser.open(&format!("{APP}/app/staff"));
    assert_contains(&browser.text(), &["the provider cannot be reached"]);
    assert!(!lab.process().log().contains(CLIENT_SECRET));
}

fn logs_in_through_the_tunnel(lab: &Lab, browser: &Browser) {
    browser.open(&format!("{APP}/app/staff"));
    provider::cancel(browser);
    assert_contains(&browser.text(), &["did not log you in", "access_denied"]);

    // The login in the first tab goes on after a second tab has begun another.
    let page = format!("{APP}/app/staff/reports?year=2026&q=a%26b");
    browser.open(&page);
    let first_tab = browser.new_tab();
    browser.open(&format!("{APP}/app/ann"));
    assert!(browser.has("[name=password]"));
    browser.turn_to(&first_tab);
    log_in(browser, "ann");
    assert_eq!(browser.url(), page, "{}", browser.text());

    browser.run("document.cookie = 'theme=dark; path=/'");
    let seen = seen_despite(browser, &["X-Email", "X_Groups", "X-Phone", "x.phone"]);
    assert_eq!(seen["x-email"], "ann@example.com");
    assert_eq!(seen["x-groups"], "staff,admin");
    assert_eq!(seen["cookie"], "theme=dark");

    let cookies = browser.cookies();
    let is_session = |cookie: &&Value| text(&cookie["name"]).starts_with("__Host-edgepod-session");
    let session = items(&cookies).iter().find(is_session).unwrap();
    let attributes = ["httpOnly", "secure", "sameSite"].map(|name| session[name].clone());
    assert_eq!(attributes, [json!(true), json!(true), json!("Lax")]);
    let cookie = format!("{}={}", text(&session["name"]), text(&session["value"]));
    let reply = lab.get_with("app.example.com", "/app/ann", &[("cookie", &cookie)]);
    assert_eq!(reply.outcome(), "app");
    assert_eq!(reply.json()["headers"]["cookie"], Value::Null);
}

fn others_log_in_on_the_lan(lab: &Lab) {
    let bobs = browser(lab);
    bobs.open(&format!("{APP_ON_LAN}/app/staff"));
    log_in(&bobs, "bob");
    assert_eq!(bobs.url(), format!("{APP_ON_LAN}/app/staff"));
    assert_eq!(bobs.json()["headers"]["x-email"], "bob@example.com");
    bobs.open(&format!("{APP_ON_LAN}/app/ann"));
    assert_contains(&bobs.text(), &["does not let you in"]);
    // Plain HTTP has a session of its own, which the provider grants without asking again.
    bobs.open(&format!("{PLAIN_ON_LAN}/app/staff"));
    assert_eq!(bobs.url(), format!("{PLAIN_ON_LAN}/app/staff"));
    assert_eq!(bobs.json()["headers"]["x-email"], "bob@example.com");
    drop(bobs);

    let eves = browser(lab);
    eves.open(&format!("{PLAIN_ON_LAN}/app/ann"));
    log_in(&eves, "eve");
    assert_contains(&eves.text(), &["\"email\" does not let you in"]);
}

/// Has the provider issue ann a token for the audience `api`.
fn token_from_provider(browser: &Browser) -> String {
    browser.open(&format!(
        "{ISSUER}/auth?client_id=api&response_type=id_token&scope=openid+profile&nonce=1\
         &redirect_uri={APP}/app"
    ));
    browser.click("[value=consent] + button");
    eventually("the token is in the URL", || {
        let url = browser.url();
        let (_, after) = url.split_once("id_token=")?;
        after.split('&').next().map(str::to_owned)
    })
}

/// Serves whatever `keys` holds, behind the Service `keys`.
fn serve_keys(lab: &Lab, keys: Arc<Mutex<String>>) -> Server {
    let address = SocketAddr::from(([192, 0, 2, 52], 8080));
    lab.service("keys", address);
    Server::start(lab.runtime.handle(), address, move |stream| {
        let keys = keys.clone();
        serve(stream, move |_| {
            std::future::ready(Ok(respond(200, keys.lock().unwrap().clone())))
        })
    })
}

fn tokens_are_checked(lab: &Lab, browser: &Browser) {
    let token = token_from_provider(browser);
    let url = format!("{ISSUER}/jwks");
    browser.open(&format!("{ISSUER}/.well-known/openid-configuration"));
    let keys = browser.run("return fetch('/jwks').then(r => r.text())");
    let keys = text(&keys);
    let served = Arc::new(Mutex::new(keys.replace(r#""kid":""#, r#""kid":"old-"#)));
    let _server = serve_keys(lab, served.clone());

    let fetched = json!({"jwksUrl": url, "audiences": ["api"], "claimHeaders": {"X-User": "sub"}});
    let cases = [
        ("/app/fetched", fetched, "app"),
        (
            "/app/inline",
            json!({"jwks": keys, "claims": {"groups": ["admin"]}}),
            "app",
        ),
        (
            "/app/group",
            json!({"jwks": keys, "claims": {"groups": ["root"]}}),
            "403",
        ),
        (
            "/app/audience",
            json!({"jwks": keys, "audiences": ["other"]}),
            "401",
        ),
        (
            "/app/keyless",
            json!({"jwksUrl": format!("{ISSUER}/none")}),
            "503",
        ),
        (
            "/app/rotated",
            json!({"jwksUrl": "http://keys.default.svc/"}),
            "401",
        ),
    ];
    let bearer = format!("Bearer {token}");
    let ask = |path: &str| {
        let headers = [("authorization", &*bearer), ("x_user", "forged")];
        lab.get_with("app.example.com", path, &headers)
    };
    for (path, settings, _) in &cases {
        policy(lab, path, "jwt", settings.clone());
    }
    for (path, _, outcome) in cases {
        lab.expect(&format!("app.example.com{path}"), "401");
        settles(|| (path, ask(path).outcome()), (path, outcome.to_owned()));
    }
    let seen = ask("/app/fetched").json()["headers"].take();
    assert_eq!(seen["x-user"], "ann");
    assert_eq!(seen["x_user"], Value::Null);
    let refusal = ask("/app/audience");
    assert_contains(refusal.header("www-authenticate"), &["another audience"]);

    let shared_secret = r#"{"keys": [{"kty": "oct", "k": "c2VjcmV0"}]}"#;
    policy(lab, "/app/shared", "jwt", json!({"jwks": shared_secret}));
    lab.expect("app.example.com/app/shared", "503");
    let cluster = &lab.cluster;
    let message = cluster.expect(
        "RoutePolicy",
        "app-shared",
        "Ready",
        "False/GuardNotHonoured",
    );
    assert_contains(&message, &["a public key for signing"]);

    *served.lock().unwrap() = keys.into();
    settles(|| ask("/app/rotated").outcome(), "app");
}

#[test]
fn a_proxy_takes_over_sessions_and_logs_visitors_in() {
    let mut lab = lab();
    let provider = Provider::start(&lab, &json!([client(&[APP])]));
    let app = lab.backend("app");
    publish_with_logins(&lab, &provider);
    lab.set("EDGEPOD_HANDOFF", "Auto")
        .set("EDGEPOD_HANDOFF_SETTLE", "0s")
        .start_ready();
    let html = [("accept", "text/html")];
    let navigate = || lab.get_with("app.example.com", "/app/staff", &html);
    settles(|| navigate().status, 302);

    // At the edge pod, ann logs in and bob gets as far as the provider's form.
    let page = format!("{APP}/app/staff/reports?year=2026");
    let anns = browser(&lab);
    anns.open(&page);
    log_in(&anns, "ann");
    assert_eq!(anns.json()["headers"]["x-email"], "ann@example.com");
    let bobs = browser(&lab);
    bobs.open(&page);
    assert!(bobs.has("[name=password]"));

    let _proxy = leave_the_tunnel_to_a_proxy(&lab);

    // A script's request is never sent to the provider, so only the old cookie can let it in.
    let seen = seen_despite(&anns, &["X-Email", "X_Groups"]);
    assert_eq!(seen["x-email"], "ann@example.com");
    assert_eq!(seen["x-groups"], "staff,admin");
    assert_eq!(seen["cookie"], Value::Null);

    log_in(&bobs, "bob");
    assert_eq!(bobs.url(), page, "{}", bobs.text());
    assert_eq!(bobs.json()["headers"]["x-email"], "bob@example.com");

    let served = app.requests();
    bobs.open(&format!("{APP}/app/ann"));
    assert_contains(&bobs.text(), &["does not let you in"]);
    assert_eq!(lab.get("app.example.com/app/staff").status, 401);
    anns.open(&format!("{APP}/logout"));
    assert_contains(&anns.text(), &["You are logged out"]);
    let status = anns.run("return fetch('/app/staff').then(r => r.status)");
    assert_eq!(status, 401);
    assert_eq!(app.requests(), served);

    // The provider still knows ann, so this login runs from start to end with no form.
    anns.open(&page);
    assert_eq!(anns.url(), page, "{}", anns.text());
    assert_eq!(anns.json()["headers"]["x-email"], "ann@example.com");
}

/// Starts the default tunnel's proxy and kills the edge pod, so that only the proxy can answer.
fn leave_the_tunnel_to_a_proxy(lab: &Lab) -> Process {
    let certificate = publish_control(lab);
    let start = |command, account| start_client(lab, &certificate, command, account);
    let _canary = start("canary", "edgepod-system/edgepod-canary");
    let proxy = start("proxy", "edgepod-system/edgepod-proxy-default");
    settles(|| lab.cloudflare().live_connectors(), 2);
    lab.process().signal(Signal::SIGKILL);
    settles(|| lab.cloudflare().live_connectors(), 1);
    proxy
}
