//! Clients that hold connections and memory. `make soak` has the floods, under a memory limit.

use crate::lan::{node, on_lan};
use crate::support::*;
use edgepod_lab::http::{dial, exchange, fetch, full, get, pipe};
use edgepod_lab::usage::Usage;
use nix::sys::resource::{Resource, setrlimit};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::process::CommandExt;

const HOST: &str = "app.example.com";

fn refusals(lab: &Lab, limit: &str) -> f64 {
    lab.metric(&format!("edgepod_envoy_refusals_total{{limit=\"{limit}\""))
}

/// Waits for the other side to close the connection.
fn is_closed(mut connection: &TcpStream) -> bool {
    connection
        .set_read_timeout(Some(Duration::from_secs(30)))
        .unwrap();
    match connection.read_to_end(&mut Vec::new()) {
        Ok(_) => true,
        Err(error) => error.kind() == std::io::ErrorKind::ConnectionReset,
    }
}

#[test]
fn stalled_downloads_cost_envoy_little() {
    let lab = running();
    let app = lab.backend("app");
    lab.publish("app", HOST, "app");
    let envoy = lab.process().children("envoy")[0];
    let before = (Usage::of(envoy).anonymous, app.requests());
    let stall = |_| {
        let mut visitor = dial(lab.stand_in.visitors);
        socket2::SockRef::from(&visitor)
            .set_recv_buffer_size(4096)
            .unwrap();
        write!(
            visitor,
            "GET /?mebibytes=100 HTTP/1.1\r\nHost: {HOST}\r\n\r\n"
        )
        .unwrap();
        visitor
    };
    let _visitors: Vec<_> = (0..200).map(stall).collect();
    settles(|| app.requests() - before.1, 200);
    sleep(Duration::from_secs(10));
    let growth = Usage::of(envoy).anonymous - before.0;
    println!("Envoy grew by {growth:.0} MiB");
    assert!((5.0..64.0).contains(&growth), "Envoy grew by {growth} MiB");
    assert_eq!(lab.get(HOST).outcome(), "app");
}

#[test]
fn the_lan_gets_its_share_of_connections_and_little_time_to_say_what_it_wants() {
    // The LAN may have a connection for every eight descriptors.
    const SHARE: usize = 100;
    let mut lab = lab();
    let mut edgepod = lab.set("EDGEPOD_LAN", true).command(&["run"]);
    let descriptors = 8 * SHARE as u64;
    // SAFETY: setrlimit is safe to call after fork.
    unsafe {
        edgepod.pre_exec(move || {
            Ok(setrlimit(
                Resource::RLIMIT_NOFILE,
                descriptors,
                descriptors,
            )?)
        })
    };
    lab.start_as(edgepod);
    let _app = lab.backend("app");
    lab.publish("app", HOST, "app");
    sleep(Duration::from_secs(2));

    // These two outlast the time that headers may take.
    let long_poll = lab
        .runtime
        .spawn(fetch(node(18080), get(HOST, "/?delay_ms=18000")));
    let (sender, body) = pipe();
    let upload = http::Request::post("/")
        .header("host", HOST)
        .body(body)
        .unwrap();
    let upload = lab.runtime.spawn(fetch(node(18080), upload));
    sleep(Duration::from_secs(1));

    let half_send = |_| {
        let mut client = dial(node(18080));
        client.write_all(b"GET / HTTP/1.1\r\nHost: a").ok();
        client
    };
    let flood: Vec<_> = (0..3 * SHARE).map(half_send).collect();
    // Each of Envoy's two workers checks the limit for itself.
    wait_until("most are refused", || {
        refusals(&lab, "lan_connections") >= 2.0 * SHARE as f64
    });
    assert_eq!(on_lan(&lab, HOST, &[]).status, 0);
    assert_eq!(lab.get(HOST).outcome(), "app");
    assert!(flood.iter().all(is_closed));
    assert!(refusals(&lab, "greeting_time") > 0.9 * SHARE as f64);
    drop(flood);
    settles(|| on_lan(&lab, HOST, &[]).outcome(), "app");

    assert_eq!(lab.runtime.block_on(long_poll).unwrap().status, 200);
    sender.blocking_send("late".into()).unwrap();
    drop(sender);
    assert_eq!(lab.runtime.block_on(upload).unwrap().json()["bodyBytes"], 4);

    let too_large = http::Request::get("/")
        .header("host", HOST)
        .header("cookie", "a".repeat(140 << 10));
    let reply = lab
        .runtime
        .block_on(fetch(node(18080), too_large.body(full("")).unwrap()));
    assert_eq!(reply.status, 431);
    assert!(refusals(&lab, "invalid_request") >= 1.0);
}

#[test]
fn a_flood_of_the_health_port_does_not_reach_the_kubelets_probe() {
    let lab = running();
    let port = "127.0.0.1:17600".parse().unwrap();
    let flood: Vec<_> = (0..100).map(|_| dial(port)).collect();
    assert_eq!(exchange(&mut dial(port), "GET /healthz", "pod").status, 0);
    stdout(&lab.command(&["probe", "ready"]).output().unwrap());
    drop(flood);
    wait_until("the refusals are counted", || {
        lab.metric("edgepod_health_refusals_total") >= 37.0
    });
}
