//! What a process holds, and what it has used.

use crate::process::output;
use nix::{time::ClockId, unistd::Pid};
use std::{fs, net::SocketAddr, process::Command, time::Duration};

/// Amounts of memory are in MiB.
#[derive(Debug)]
pub struct Usage {
    pub program: String,
    pub pss: f64,
    /// The memory that is no file's, and that the kernel therefore cannot drop.
    pub anonymous: f64,
    /// The highest RSS so far.
    pub peak: f64,
    pub descriptors: usize,
}

impl Usage {
    pub fn of(pid: i32) -> Self {
        let memory = read_proc(pid, "smaps_rollup");
        Self {
            program: program(pid),
            pss: mebibytes(&memory, "Pss:"),
            anonymous: mebibytes(&memory, "Anonymous:"),
            peak: mebibytes(&read_proc(pid, "status"), "VmHWM:"),
            descriptors: fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count(),
        }
    }
}

pub fn program(pid: i32) -> String {
    read_proc(pid, "comm").trim().into()
}

/// How many connections are established to each of the IPv4 `peers`, in the network namespace of
/// `pid`.
pub fn connections(pid: i32, peers: impl Iterator<Item = SocketAddr>) -> Vec<usize> {
    let table = read_proc(pid, "net/tcp");
    peers
        .map(|peer| table.matches(&established_to(peer)).count())
        .collect()
}

/// How `/proc/net/tcp` writes a connection's remote address, and the state "established".
fn established_to(peer: SocketAddr) -> String {
    let SocketAddr::V4(peer) = peer else {
        panic!("{peer} is not IPv4")
    };
    let address = u32::from_ne_bytes(peer.ip().octets());
    format!(" {address:08X}:{:04X} 01 ", peer.port())
}

/// What the kernel holds in the buffers of these processes' TCP sockets.
pub fn socket_bytes(pids: &[i32]) -> u64 {
    let owners: Vec<String> = pids.iter().map(|pid| format!("pid={pid},")).collect();
    let sockets = output(Command::new("ss").args([
        "--tcp",
        "--numeric",
        "--memory",
        "--processes",
        "--oneline",
    ]));
    let owned = sockets
        .lines()
        .filter(|line| owners.iter().any(|owner| line.contains(owner)));
    let figures = owned
        .filter_map(|line| line.split_once("skmem:("))
        .flat_map(|(_, figures)| figures.split(','));
    // `r` is what has been received, and `w` what waits to be sent.
    figures
        .filter_map(|figure| figure.strip_prefix(['r', 'w'])?.parse::<u64>().ok())
        .sum()
}

/// The time that a process has used so far, in user and kernel mode.
pub fn cpu_time(pid: i32) -> Duration {
    let clock = ClockId::pid_cpu_clock_id(Pid::from_raw(pid)).unwrap();
    clock.now().unwrap().into()
}

fn read_proc(pid: i32, file: &str) -> String {
    fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap()
}

/// Reads a line such as `Pss:  1024 kB`.
fn mebibytes(figures: &str, label: &str) -> f64 {
    let amount = figures
        .lines()
        .find_map(|line| line.strip_prefix(label))
        .unwrap();
    let kibibytes: f64 = amount.trim_end_matches("kB").trim().parse().unwrap();
    kibibytes / 1024.0
}
