//! Clients that open connections and then sit on them.

use super::traffic::Traffic;
use super::{Finding, LAN, Node};
use edgepod_lab::http::{dial, exchange, full};
use edgepod_lab::usage::socket_bytes;
use futures::future::join_all;
use http::{Request, Response};
use hyper::{body::Incoming, client::conn::http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use std::io::{ErrorKind, Write};
use std::net::{SocketAddr, TcpStream};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

const STALLED_DOWNLOADS: usize = 2000;
const STREAMS: usize = 100;
const LAN_CONNECTIONS: usize = 20_000;
/// A flood comes in so many bursts, a second apart, so that it meets every limit that moves.
const BURSTS: usize = 20;
const PATIENCE: Duration = Duration::from_secs(10);

pub fn all_hoard(node: &Node) -> Finding {
    let (host, _app) = node.publish("floods", 1);
    let vitals = watch(node, || {
        scope(|threads| {
            let on_lan = threads.spawn(|| flood_lan(&host));
            let edge = node.lab.stand_in.visitors;
            // Half of the downloads come all at once.
            let first = open(edge, STALLED_DOWNLOADS / 2, |_| download(&host));
            let rest = in_bursts(edge, STALLED_DOWNLOADS / 2, |_| download(&host));
            drop((on_lan.join(), first, rest));
        });
    });
    node.lab.expect(&host, "floods");
    vitals
}

pub fn lan_is_flooded(node: &Node) -> Finding {
    beside_tunnel_traffic(node, "lan-flood", |host| drop(flood_lan(host)))
}

/// Idle connections cost little, so the LAN is let have all that it may. Then each starts a download.
pub fn lan_turns_to_hoarding(node: &Node) -> Finding {
    beside_tunnel_traffic(node, "lan-hoards", |host| {
        let mut connections = in_bursts(LAN, LAN_CONNECTIONS / 4, |_| String::new());
        for connection in &mut connections {
            connection.write_all(download(host).as_bytes()).ok();
        }
        sleep(PATIENCE);
    })
}

/// Few connections ask for many downloads each, over HTTP/2.
pub fn lan_hoards_streams(node: &Node) -> Finding {
    beside_tunnel_traffic(node, "lan-streams", |host| {
        let runtime = &node.lab.runtime;
        let connections = (0..STALLED_DOWNLOADS / STREAMS).map(|_| stall_streams(host));
        let stalled = runtime.block_on(join_all(connections));
        let served = stalled
            .iter()
            .flatten()
            .filter(|answer| answer.status() == 200);
        assert!(served.count() > 0, "no download has begun");
        sleep(PATIENCE);
    })
}

async fn stall_streams(host: &str) -> Vec<Response<Incoming>> {
    let stream = TokioIo::new(tokio::net::TcpStream::connect(LAN).await.unwrap());
    let mut client = http2::Builder::new(TokioExecutor::new());
    client.initial_stream_window_size(16 << 10);
    let Ok((mut sender, connection)) = client.handshake(stream).await else {
        return Vec::new();
    };
    tokio::spawn(connection);
    let requests = (0..STREAMS).map(|_| {
        let request = Request::get(format!("http://{host}/?mebibytes=1024"));
        sender.send_request(request.body(full("")).unwrap())
    });
    join_all(requests).await.into_iter().flatten().collect()
}

fn beside_tunnel_traffic(node: &Node, name: &str, flood: impl FnOnce(&str) + Send) -> Finding {
    let (host, _app) = node.publish(name, 1);
    let traffic = Traffic::start(&node.lab, &host, PATIENCE);
    let vitals = watch(node, || flood(&host));
    let visits = traffic.finish(&node.lab);
    Finding {
        seen: format!("{visits}; {}", vitals.seen),
        holds: visits.percent_failed() == 0.0 && vitals.holds,
    }
}

fn download(host: &str) -> String {
    format!("GET /?mebibytes=1024 HTTP/1.1\r\nHost: {host}\r\n\r\n")
}

/// Half of the connections say nothing. The others never end their headers, and some send 100 KB.
fn flood_lan(host: &str) -> Vec<TcpStream> {
    in_bursts(LAN, LAN_CONNECTIONS, |number| {
        let padding = match number % 10 {
            0..5 => return String::new(),
            5 => 100_000,
            _ => 10,
        };
        format!(
            "GET / HTTP/1.1\r\nHost: {host}\r\nCookie: {}",
            "a".repeat(padding)
        )
    })
}

/// Returns the connections that are still open.
fn in_bursts(
    address: SocketAddr,
    count: usize,
    greeting: impl Fn(usize) -> String,
) -> Vec<TcpStream> {
    let mut connections = Vec::new();
    for _ in 0..BURSTS {
        connections.extend(open(address, count / BURSTS, &greeting));
        sleep(Duration::from_secs(1));
        connections.retain(is_open);
    }
    connections
}

fn open(address: SocketAddr, count: usize, greeting: impl Fn(usize) -> String) -> Vec<TcpStream> {
    let open_one = |number| {
        let mut connection = TcpStream::connect(address).unwrap();
        connection.set_nonblocking(true).unwrap();
        // A connection that was refused takes nothing.
        connection.write_all(greeting(number).as_bytes()).ok();
        connection
    };
    (0..count).map(open_one).collect()
}

fn is_open(connection: &TcpStream) -> bool {
    match connection.peek(&mut [0]) {
        Ok(length) => length > 0,
        Err(error) => error.kind() == ErrorKind::WouldBlock,
    }
}

/// Runs `flood`, and meanwhile keeps trying the rescue path and the kubelet's probe.
fn watch(node: &Node, flood: impl FnOnce() + Send) -> Finding {
    let lab = &node.lab;
    let limit = lab.memory_limit.as_ref().unwrap();
    let pod = lab.pod();
    let refusals = || {
        lab.metric("edgepod_envoy_refusals_total")
            + lab.metric("edgepod_envoy_responses_total{class=\"5xx\"")
    };
    let refusals_before = refusals();
    let (mut tries, mut failures) = (0, 0);
    let mut slowest = Duration::ZERO;
    let mut peak = 0;
    scope(|threads| {
        let flood = threads.spawn(flood);
        while !flood.is_finished() {
            let began = Instant::now();
            let rescued = exchange(&mut dial(node.rescue), "GET /", "node").outcome();
            let probe = lab.command(&["probe", "ready"]).output().unwrap();
            tries += 1;
            failures += usize::from(rescued != "sshd" || !probe.status.success());
            slowest = slowest.max(began.elapsed());
            peak = peak.max(limit.anonymous() + socket_bytes(&pod));
            sleep(Duration::from_millis(200));
        }
    });

    let killed = limit.kills();
    let refused = refusals() - refusals_before;
    let peak = peak >> 20;
    Finding {
        seen: format!(
            "{killed} killed, {failures} of {tries} rescues and probes failed, the slowest took \
             {:.1} s, {refused} refusals, {peak} MiB at most with sockets",
            slowest.as_secs_f64()
        ),
        // Version 1 of cgroups does not count sockets against the limit, so they are counted here.
        holds: killed == 0
            && lab.pod() == pod
            && failures == 0
            && refused > 0.0
            && peak < crate::soak::MEMORY_LIMIT_MIB,
    }
}
