//! There is no kubelet here, so tests start the pods' processes themselves. `make e2e` runs the whole hand-off.

use crate::guards::{basic, htpasswd, users};
use crate::support::*;
use base64::{Engine, prelude::BASE64_STANDARD};
use edgepod_lab::cloudflare::VISITOR_HEADER;
use edgepod_lab::process::{Process, output};
use nix::sys::signal::Signal;
use std::process::Command;

const CURL_TIMED_OUT: i32 = 28;

/// Starts another pod of the install, on the same node.
fn second_pod(lab: &Lab, command: &str, name: &str) -> Process {
    let mut command = lab.command(&[command, "--pod-name", name, "--state-dir"]);
    Process::start(
        command.arg(lab.path(name)),
        &lab.path(&format!("{name}.log")),
    )
}

fn leader(lab: &Lab) -> Value {
    lab.cluster.field("Lease", INSTALL, "/spec/holderIdentity")
}

#[test]
fn two_edge_pods_both_serve_and_only_the_leader_writes() {
    let mut lab = running_with_quick_resync();
    let _app = lab.backend("app");
    lab.publish("app", "app.example.com", "app");
    let load = Load::start(&lab, "app.example.com");
    lab.cloudflare().add_token("second", &Permission::ALL);
    lab.set("CLOUDFLARE_API_TOKEN", "second");
    let second = second_pod(&lab, "run", "second");
    settles(|| lab.cloudflare().live_connectors(), 2);
    let written_by = |lab: &Lab, host: &str| {
        lab.cloudflare()
            .log
            .iter()
            .find(|call| call.body.to_string().contains(host))
            .map(|call| call.token.clone())
    };
    lab.publish("one", "one.example.com", "app");
    assert_eq!(written_by(&lab, "one.example.com").unwrap(), TOKEN);

    // A leader that is paused past its deadline must write nothing when it wakes.
    lab.process().signal(Signal::SIGSTOP);
    lab.put(ingress("two", "two.example.com", "app"));
    settles(
        || written_by(&lab, "two.example.com"),
        Some("second".to_owned()),
    );
    let since = lab.cloudflare().log.len();
    lab.process().signal(Signal::SIGCONT);
    lab.expect_log("no longer leading");
    lab.publish("three", "three.example.com", "app");
    assert!(
        lab.cloudflare().log[since..]
            .iter()
            .all(|call| call.method == "GET" || call.token == "second")
    );

    // The two share their ports, as an old and a new pod do in an upgrade.
    second.signal(Signal::SIGTERM);
    settles(|| leader(&lab), "edgepod");
    settles(|| edgepod_lab::process::is_running(second.pid()), false);
    load.assert_lossless(&lab);
    assert_eq!(lab.cloudflare().tunnels.len(), 1);
}

fn account_token(lab: &Lab, account: &str, audience: &[&str]) -> String {
    eventually("the ServiceAccount exists", || {
        lab.cluster.get("ServiceAccount", account)
    });
    lab.cluster.service_account_token(account, audience)
}

/// Gives the control Service its endpoint. Returns the certificate that proxies trust.
pub fn publish_control(lab: &Lab) -> String {
    let encoded = eventually("there is a certificate", || {
        lab.cluster
            .field("Secret", "edgepod-system/edgepod-control", "/data/tls.crt")
            .as_str()
            .map(str::to_owned)
    });
    let certificate = String::from_utf8(BASE64_STANDARD.decode(encoded).unwrap()).unwrap();
    std::fs::write(lab.path("control.crt"), &certificate).unwrap();
    lab.endpoints(
        "edgepod-system/edgepod-control",
        &[("192.0.2.10:17601".parse().unwrap(), "ready")],
    );
    certificate
}

/// Starts a canary or a proxy, as a pod with this ServiceAccount.
pub fn start_client(lab: &Lab, certificate: &str, command: &str, account: &str) -> Process {
    std::fs::write(lab.path(command), account_token(lab, account, &["edgepod"])).unwrap();
    let mut run = lab.command(&[
        command,
        "--control-service",
        "127.0.0.1:17601",
        "--control-token-file",
    ]);
    run.arg(lab.path(command))
        .env("EDGEPOD_CONTROL_CERTIFICATE", certificate)
        .env_remove("CLOUDFLARE_API_TOKEN");
    run.env("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        .env("KUBERNETES_SERVICE_PORT", "6443");
    run.env("EDGEPOD_STATE_DIR", lab.path("proxy-state"))
        .env("EDGEPOD_HEALTH_ADDRESS", "127.0.0.1:17500");
    Process::start(&mut run, &lab.path(&format!("{command}.log")))
}

/// Asks for the default tunnel's model with this token. Returns the body, followed by the status.
fn fetch_model(lab: &Lab, token: &str) -> String {
    let mut curl = Command::new("curl");
    curl.args([
        "-s",
        "-w%{http_code}",
        "--noproxy",
        "*",
        "--resolve",
        "edgepod:17601:127.0.0.1",
        "--cacert",
    ])
    .arg(lab.path("control.crt"));
    output(curl.args([
        "-H",
        &format!("Authorization: Bearer {token}"),
        "-d",
        r#"{"tunnel": "edgepod-system/default"}"#,
        "https://edgepod:17601/v1/model",
    ]))
}

fn only_a_proxys_own_model_is_served(lab: &Lab, team_token: &str) {
    let default_token = lab.cloudflare().tunnel("edgepod-lab").unwrap().token();
    let model = fetch_model(
        lab,
        &account_token(lab, "team/edgepod-proxy-web", &["edgepod"]),
    );
    assert_contains(&model, &[team_token, "team.example.com", "192.0.2.102"]);
    assert!(
        ![default_token.as_str(), "app.example.com", "192.0.2.101"]
            .iter()
            .any(|other| model.contains(other)),
        "{model}"
    );
    lab.put(json!({"kind": "ServiceAccount", "metadata": metadata("team/edgepod-proxy-default")}));
    let refused = [
        "",
        "nonsense",
        &account_token(lab, "team/edgepod-proxy-web", &[]),
        &account_token(lab, "team/edgepod-proxy-default", &["edgepod"]),
        &account_token(lab, "edgepod-system/edgepod-canary", &["edgepod"]),
    ];
    assert_eq!(
        refused.map(|token| fetch_model(lab, token)),
        ["401", "401", "401", "403", "403"]
    );
}

fn token_reviews_are_limited_for_each_address(lab: &Lab) {
    let mut flood = Command::new("curl");
    flood.args([
        "-sk",
        "-w%{http_code} ",
        "--noproxy",
        "*",
        "--interface",
        "127.0.0.2",
        "--parallel",
        "--parallel-immediate",
    ]);
    flood.args([
        "-H",
        "Authorization: Bearer nonsense",
        "https://127.0.0.1:17601/v1/model?[1-50]",
    ]);
    wait_until("one address has had its share of reviews", || {
        output(&mut flood).contains("429")
    });
    assert_eq!(fetch_model(lab, "nonsense"), "401", "another has not");
}

fn connections_are_limited(lab: &Lab) {
    for pid in [std::process::id() as i32, lab.process().pid()] {
        output(Command::new("prlimit").args([&format!("--pid={pid}"), "--nofile=4096:"]));
    }
    wait_until("a connection past the limit waits", || {
        let connect = |_| {
            sleep(Duration::from_millis(1));
            edgepod_lab::http::dial(([127, 0, 0, 1], 17601).into())
        };
        let _crowd: Vec<_> = (0..1024).map(connect).collect();
        let late = Command::new("curl")
            .args(["-sk", "-m1", "--noproxy", "*", "https://127.0.0.1:17601/"])
            .status();
        late.unwrap().code() == Some(CURL_TIMED_OUT)
    });
    assert_eq!(fetch_model(lab, "nonsense"), "401");
}

/// The team's app is its own auth service, and lets everyone in.
fn guard_a_path(lab: &Lab) {
    lab.put(users("team/users", &htpasswd("-B", "ann", "right")));
    let spec = "{targetRefs: [{kind: Ingress, name: web}], paths: [/private],
        addresses: {deny: [203.0.113.0/24]},
        basicAuth: {secretRef: {name: users}},
        forwardAuth: {url: 'http://theirs.team.svc/', responseHeaders: [Content-Type]}}";
    lab.cluster.apply(&object("RoutePolicy", "team/web", spec));
    lab.expect("team.example.com/private", "401");
}

fn the_path_is_guarded(lab: &Lab) {
    let visit = |address, password| {
        let credentials = basic("ann", password);
        let headers = [(VISITOR_HEADER, address), ("authorization", &*credentials)];
        lab.get_with("team.example.com", "/private", &headers)
    };
    assert_eq!(visit("203.0.113.1", "right").status, 403);
    assert_eq!(visit("198.51.100.1", "wrong").status, 401);
    let seen = visit("198.51.100.1", "right").json();
    assert_eq!(seen["headers"]["content-type"], "application/json");
}

#[test]
fn a_proxy_gets_its_own_tunnel_and_nothing_else() {
    let mut lab = lab();
    lab.set("EDGEPOD_HANDOFF", "Auto")
        .set("EDGEPOD_HANDOFF_SETTLE", "0s")
        .start_ready();
    lab.namespace("team");
    let _backends = ["app", "team/theirs"].map(|place| lab.backend(place));
    lab.publish("app", "app.example.com", "app");
    lab.put(annotated(
        ingress("team/web", "team.example.com", "theirs"),
        json!({"ingress.cloudflare.unmango.dev/name": "team"}),
    ));
    lab.expect("team.example.com", "theirs");
    guard_a_path(&lab);
    let handoff = |field: &str| {
        lab.cluster
            .field("EdgePod", INSTALL, &format!("/status/handoff/{field}"))
    };
    settles(|| handoff("phase"), "WaitingForNetwork");

    let certificate = publish_control(&lab);
    let client = |command, account| start_client(&lab, &certificate, command, account);
    let _canary = client("canary", "edgepod-system/edgepod-canary");
    settles(|| items(&handoff("tunnels")).len(), 2);
    settles(
        || text(&handoff("waitingFor")).contains("to run and connect; see Deployment"),
        true,
    );
    assert_eq!(
        lab.get("app.example.com").outcome(),
        "app",
        "while the proxies are not ready, the edge pod serves"
    );

    let team_token = lab.cloudflare().tunnel("team").unwrap().token();
    only_a_proxys_own_model_is_served(&lab, &team_token);
    token_reviews_are_limited_for_each_address(&lab);
    connections_are_limited(&lab);
    let pod = lab
        .cluster
        .field("Deployment", "team/edgepod-proxy-web", "/spec/template")
        .to_string();
    assert!(
        !pod.contains("TOKEN_FILE\",\"value\":\"/etc")
            && !pod.contains("\"secret\"")
            && !pod.contains(&team_token),
        "{pod}"
    );

    // A proxy that has lost every controller keeps serving, also after its container restarts.
    let proxy = client("proxy", "team/edgepod-proxy-web");
    settles(|| lab.cloudflare().live_connectors(), 3);
    eventually("its model is saved", || {
        std::fs::read_to_string(lab.path("proxy-state/model.json"))
            .ok()
            .filter(|saved| saved.contains(&team_token))
    });
    lab.process().signal(Signal::SIGKILL);
    settles(|| lab.cloudflare().live_connectors(), 1);
    wait_until("it notices", || {
        proxy
            .log()
            .contains("cannot reach any edge or controller pod")
    });
    assert_eq!(lab.get("team.example.com").outcome(), "theirs");
    drop(proxy);
    settles(|| lab.cloudflare().live_connectors(), 0);
    let _proxy = client("proxy", "team/edgepod-proxy-web");
    lab.expect("team.example.com", "theirs");
    the_path_is_guarded(&lab);
}
