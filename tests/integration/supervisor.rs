use crate::support::*;
use edgepod_lab::process::{self, Process, is_running, signal};
use nix::sys::signal::Signal;
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

fn child(lab: &Lab, program: &str) -> i32 {
    eventually("there is one such child", || {
        <[i32; 1]>::try_from(lab.process().children(program)).ok()
    })[0]
}

#[test]
fn a_killed_or_frozen_child_is_replaced_and_the_other_left_alone() {
    let lab = running();
    let _app = lab.backend("app");
    lab.publish("app", "app.example.com", "app");
    for how in [Signal::SIGKILL, Signal::SIGSTOP] {
        for (victim, other) in [("envoy", "cloudflared"), ("cloudflared", "envoy")] {
            let before = child(&lab, victim);
            let bystander = child(&lab, other);
            signal(before, how);
            wait_until("it is replaced", || child(&lab, victim) != before);
            lab.expect("app.example.com", "app");
            lab.expect_ready();
            assert_eq!(child(&lab, other), bystander);
        }
    }
    assert_eq!(lab.metric("edgepod_child_restarts_total"), 4.0);
    lab.expect_log("Envoy was killed by SIGKILL");
    lab.expect_log("Envoy stopped answering");
}

#[test]
fn sigterm_leaves_the_edge_lets_a_request_finish_and_exits_at_once() {
    let mut lab = lab();
    lab.set("EDGEPOD_DRAIN_TIMEOUT", "3m").start_ready();
    let app = lab.backend("app");
    lab.publish("app", "app.example.com", "app");
    let before = app.requests();
    let envoy = child(&lab, "envoy");
    let slow = lab.runtime.spawn(edgepod_lab::http::fetch(
        lab.stand_in.visitors,
        edgepod_lab::http::get("app.example.com", "/?delay_ms=10000"),
    ));
    settles(|| app.requests(), before + 1);
    lab.process().signal(Signal::SIGTERM);
    settles(|| lab.cloudflare().live_connectors(), 0);
    assert_eq!(lab.health("/readyz").body, "draining\n");
    assert!(is_running(envoy) && !slow.is_finished());
    assert_eq!(lab.runtime.block_on(slow).unwrap().outcome(), "app");
    // The lab's patience is far shorter than the drain timeout.
    assert!(lab.edgepod.as_mut().unwrap().wait().success());
    assert!(!is_running(envoy));

    lab.set("EDGEPOD_DRAIN_TIMEOUT", "1s").start_ready();
    let endless = lab.runtime.spawn(edgepod_lab::http::fetch(
        lab.stand_in.visitors,
        edgepod_lab::http::get("app.example.com", "/?events=1000"),
    ));
    settles(|| app.requests(), before + 2);
    lab.stop();
    assert_eq!(
        lab.runtime.block_on(endless).unwrap().status,
        0,
        "a stream that outlasts the drain is closed"
    );
}

#[test]
fn a_pod_that_is_stopped_young_serves_until_its_last_connection_has_left() {
    let mut lab = running();
    let _app = lab.backend("app");
    lab.publish("app", "app.example.com", "app");
    lab.stop();
    settles(|| lab.cloudflare().live_connectors(), 0);

    // cloudflared opens a connection each second, and SIGTERM does not stop that.
    lab.start();
    lab.expect("app.example.com", "app");
    lab.process().signal(Signal::SIGTERM);
    let connector = child(&lab, "cloudflared");
    while is_running(connector) {
        // With no other pod, the edge answers 530 whenever it has no connection.
        let status = lab.get("app.example.com").status;
        assert!(matches!(status, 200 | 530), "{status}");
        sleep(Duration::from_millis(20));
    }
}

#[test]
fn it_is_a_correct_pid_1() {
    let mut lab = running();
    let children = [child(&lab, "envoy"), child(&lab, "cloudflared")];
    lab.process().signal(Signal::SIGKILL);
    settles(|| children.map(is_running), [false, false]);

    let mut unshare = Command::new("unshare");
    unshare.envs(&lab.env).args([
        "--pid",
        "--fork",
        "--kill-child",
        env!("CARGO_BIN_EXE_edgepod"),
        "run",
    ]);
    lab.start_as(unshare);
    lab.expect_ready();
    let init = child(&lab, "edgepod");
    let mut orphan = Command::new("nsenter");
    orphan.args([
        "--target",
        &init.to_string(),
        "--pid",
        "sh",
        "-c",
        "sleep 2 >/dev/null 2>&1 &",
    ]);
    process::output(&mut orphan);
    settles(|| process::children(init, "sleep").len(), 1);
    settles(|| process::children(init, "sleep").len(), 0);
    signal(init, Signal::SIGTERM);
    assert!(lab.edgepod.as_mut().unwrap().wait().success());
}

#[test]
fn secrets_stay_out_of_logs_children_and_statuses() {
    let mut lab = lab();
    lab.set("EDGEPOD_LOG_LEVEL", "debug").start_ready();
    let tunnel_token = lab.cloudflare().tunnel("edgepod-lab").unwrap().token();
    for program in ["envoy", "cloudflared"] {
        let read = |file: &str| {
            std::fs::read_to_string(format!("/proc/{}/{file}", child(&lab, program))).unwrap()
        };
        assert!(!read("environ").contains(TOKEN) && !read("cmdline").contains(&tunnel_token));
    }
    let objects = json!([
        lab.cluster.list("CloudflareTunnel"),
        lab.cluster.list("EdgePod"),
        lab.cluster.list("Event")
    ]);
    let log = lab.process().log();
    assert!(
        [TOKEN, &tunnel_token]
            .iter()
            .all(|secret| !log.contains(secret) && !objects.to_string().contains(secret))
    );

    let lines: Vec<Value> = log
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let first = |child: &str, part: &str| {
        lines
            .iter()
            .position(|line| line["child"] == child && text(&line["message"]).contains(part))
            .unwrap()
    };
    assert!(
        first("envoy", "starting workers") < first("cloudflared", ""),
        "cloudflared starts after Envoy serves"
    );

    let state = lab.path("state");
    assert_eq!(
        std::fs::metadata(&state).unwrap().permissions().mode() & 0o777,
        0o700
    );
    let mut stranger = std::os::unix::net::UnixStream::connect(state.join("xds.sock")).unwrap();
    stranger.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").ok();
    assert_eq!(
        stranger.read(&mut [0; 64]).unwrap_or(0),
        0,
        "xDS answers only this pod's Envoy"
    );
    lab.expect_log("refused an xDS client");

    assert!(
        lab.cli(&["probe", "live"]).status.success()
            && lab.cli(&["probe", "ready"]).status.success()
    );
    assert_eq!(lab.health("/healthz").status, 200);
    assert_eq!(lab.metric("edgepod_ready"), 1.0);
}

#[test]
fn the_startup_probe_passes_at_the_moment_that_the_pod_is_ready() {
    let mut lab = lab();
    lab.start();
    let probe = |check| lab.command(&["probe", check]).output().unwrap().status;
    wait_until("the process answers", || probe("live").success());
    assert!(probe("ready").success());
}

#[test]
fn a_taken_port_is_named() {
    let mut lab = lab();
    let squatter = std::net::TcpListener::bind("127.0.0.1:17600").unwrap();
    let output = lab.cli(&["run"]);
    assert_eq!(output.status.code(), Some(1));
    assert_contains(
        &String::from_utf8_lossy(&output.stderr),
        &["17600", "--health-address"],
    );
    drop(squatter);

    let squatter = std::net::TcpListener::bind("127.0.0.1:17610").unwrap();
    let _app = lab.backend("app");
    lab.put(ingress("app", "app.example.com", "app"));
    lab.start();
    assert_contains(
        &lab.cluster.expect(
            "CloudflareTunnel",
            DEFAULT_TUNNEL,
            "Ready",
            "False/ListenerFailed",
        ),
        &["127.0.0.1:17610", "--origin-ports"],
    );
    assert!(
        lab.process().children("cloudflared").is_empty(),
        "visitors must not reach whoever has the port"
    );
    drop(squatter);
    lab.expect("app.example.com", "app");
    lab.cluster
        .expect("CloudflareTunnel", DEFAULT_TUNNEL, "Ready", "True/Ready");

    let mut second = Process::start(
        lab.command(&["run", "--namespace", "other", "--state-dir"])
            .arg(lab.path("second")),
        &lab.path("second.log"),
    );
    assert!(!second.wait().success());
    assert_contains(&second.log(), &["17600", "another edgepod install"]);
}

#[test]
fn origins_can_move_to_unix_sockets() {
    let mut lab = running();
    let _app = lab.backend("app");
    lab.publish("app", "app.example.com", "app");
    lab.set("EDGEPOD_ORIGIN_SOCKETS", "true").start_ready();
    lab.expect("app.example.com", "app");
    assert!(std::net::TcpStream::connect("127.0.0.1:17610").is_err());
    settles(
        || {
            text(&lab.cloudflare().tunnel("edgepod-lab").unwrap().config["ingress"][0]["service"])
                .starts_with("unix:")
        },
        true,
    );
}

#[test]
fn a_connector_serves_before_cloudflare_has_sent_its_rules() {
    let mut lab = lab();
    lab.cloudflare().config_delay = Duration::from_secs(3600);
    lab.start_ready();
    let _app = lab.backend("app");
    lab.publish("app", "app.example.com", "app");
    assert_eq!(lab.cloudflare().connections[0].config_version, 0);
}
