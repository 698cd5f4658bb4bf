//! The world outside a cluster of the end-to-end runs: the stand-in, and a name server.

use crate::stop::Stop;
use edgepod_lab::cloudflare::state::State;
use edgepod_lab::cloudflare::{Cloudflare, StandIn, access::TEAM_DOMAIN};
use edgepod_lab::http::{Server, respond, serve};
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::path::Path;
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};

const API_PORT: u16 = 8081;
const EDGE_PORT: u16 = 7844;
const VISITORS_PORT: u16 = 8082;
/// At this port a test can read each call to the API that was not a read, and who made it.
const WRITES_PORT: u16 = 8083;
/// At this port it can read every call, reads included.
const CALLS_PORT: u16 = 8084;
/// At this port it can read how many live connections there are of each protocol.
const CONNECTIONS_PORT: u16 = 8085;

/// The length of a DNS message's header, after which comes its question.
const HEADER: usize = 12;
/// The flags of an authoritative answer.
const FOUND: [u8; 2] = [0x85, 0x80];
/// The flags of an authoritative "no such name".
const NO_SUCH_NAME: [u8; 2] = [0x85, 0x83];
const TYPE_A: u8 = 1;
const TYPE_AAAA: u8 = 28;

/// Goes on until SIGTERM. SIGUSR1 makes the Access team sign with a new key.
pub fn run(runtime: &Runtime, folder: &Path, ip: IpAddr) -> anyhow::Result<()> {
    let at_port = |port| SocketAddr::new(ip, port);
    let addresses = [API_PORT, EDGE_PORT, VISITORS_PORT].map(at_port);
    let mut stand_in = StandIn::start(runtime.handle(), folder, addresses);
    stand_in.open_team_domain();
    let cloudflare = &stand_in.cloudflare;
    // The last release, from which one run upgrades, sends no User-Agent.
    cloudflare.state().access.admits_nameless_clients = true;
    rotate_keys_on_signal(runtime, cloudflare.clone())?;
    let _writes = serve_lines(runtime, at_port(WRITES_PORT), cloudflare, writes);
    let _calls = serve_lines(runtime, at_port(CALLS_PORT), cloudflare, calls);
    let _connections = serve_lines(runtime, at_port(CONNECTIONS_PORT), cloudflare, connections);
    let dns = UdpSocket::bind(at_port(53))?;
    std::thread::spawn(move || serve_names(&dns, ip));
    Stop::listen(runtime)?.wait(runtime);
    Ok(())
}

fn rotate_keys_on_signal(runtime: &Runtime, cloudflare: Cloudflare) -> std::io::Result<()> {
    let _inside = runtime.enter();
    let mut signals = signal(SignalKind::user_defined1())?;
    runtime.spawn(async move {
        while signals.recv().await.is_some() {
            cloudflare.state().access.rotate_key();
        }
    });
    Ok(())
}

fn writes(state: &State) -> Vec<String> {
    let writes = state.log.iter().filter(|call| call.method != "GET");
    writes
        .map(|call| format!("{} {} {}", call.method, call.path, call.user_agent))
        .collect()
}

fn calls(state: &State) -> Vec<String> {
    let log = state.log.iter();
    log.map(|call| format!("{} {}", call.method, call.path))
        .collect()
}

fn connections(state: &State) -> Vec<String> {
    let (quic, http2) = state.connections_by_protocol();
    vec![format!("{quic} over QUIC, {http2} over HTTP/2")]
}

fn serve_lines(
    runtime: &Runtime,
    address: SocketAddr,
    cloudflare: &Cloudflare,
    lines_of: fn(&State) -> Vec<String>,
) -> Server {
    let cloudflare = cloudflare.clone();
    Server::start(runtime.handle(), address, move |stream| {
        let lines = lines_of(&cloudflare.state());
        let listing: String = lines.into_iter().map(|line| line + "\n").collect();
        serve(stream, move |_| {
            std::future::ready(Ok(respond(200, listing.clone())))
        })
    })
}

/// Only the team's domain exists. The other names are answered because cloudflared looks up
/// Cloudflare's edge even when told where it is, and waits for seconds if no server answers.
fn serve_names(socket: &UdpSocket, team: IpAddr) -> std::io::Result<()> {
    let team_name = encode_name(TEAM_DOMAIN);
    let mut buffer = [0; 512];
    loop {
        let (length, client) = socket.recv_from(&mut buffer)?;
        let reply = if buffer[HEADER..].starts_with(&team_name) {
            // A question is a name, and then two bytes each of type and class.
            answer(&buffer[..HEADER + team_name.len() + 4], team)
        } else {
            // The reply is the query itself, with other flags.
            [&buffer[..2], &NO_SUCH_NAME, &buffer[4..length.max(4)]].concat()
        };
        socket.send_to(&reply, client).ok();
    }
}

/// Each label follows its length, and an empty label ends the name.
fn encode_name(name: &str) -> Vec<u8> {
    let mut encoded = Vec::new();
    for label in name.split('.') {
        encoded.push(label.len() as u8);
        encoded.extend(label.bytes());
    }
    encoded.push(0);
    encoded
}

/// `query` is a header and one question. The answer is empty unless it asks for `ip`'s family.
fn answer(query: &[u8], ip: IpAddr) -> Vec<u8> {
    let (record_type, address) = match ip {
        IpAddr::V4(ip) => (TYPE_A, ip.octets().to_vec()),
        IpAddr::V6(ip) => (TYPE_AAAA, ip.octets().to_vec()),
    };
    let id = &query[..2];
    let question = &query[HEADER..];
    let asked_type = question[question.len() - 3];
    let has_record = asked_type == record_type;
    // These count the questions, the answers, and two further sections that stay empty.
    let counts = [0, 1, 0, has_record.into(), 0, 0, 0, 0];

    let mut reply = [id, &FOUND, &counts, question].concat();
    if has_record {
        let name_as_in_question = [0xc0, HEADER as u8];
        let class_internet = [0, 1];
        let seconds_to_live = 60_u32.to_be_bytes();
        reply.extend(name_as_in_question);
        reply.extend([0, record_type]);
        reply.extend(class_internet);
        reply.extend(seconds_to_live);
        reply.extend([0, address.len() as u8]);
        reply.extend(address);
    }
    reply
}
