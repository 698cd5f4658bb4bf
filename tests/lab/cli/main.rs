//! The lab from the command line: `make demo`, `make lab-up`, and the outside world of `make e2e`.

mod bench;
mod demo;
mod load;
mod soak;

use anyhow::{Context, bail};
use edgepod_lab::cloudflare::{StandIn, access::TEAM_DOMAIN};
use edgepod_lab::echo::Echo;
use edgepod_lab::{eventually, process, repository};
use nix::sys::signal::Signal;
use std::fs::{self, File};
use std::net::{Ipv4Addr, UdpSocket};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use tokio::runtime::Runtime;

const USAGE: &str = "usage: lab demo EDGEPOD [--once] | lab up EDGEPOD | lab down | lab bench EDGEPOD [ROW...] | lab soak EDGEPOD MINUTES SEED | lab stand-in FOLDER IP | lab echo ADDRESS | lab load EDGE HOST COUNT";

fn main() -> anyhow::Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let runtime = Runtime::new()?;
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["demo", edgepod] => demo::show(&runtime, edgepod, false),
        ["demo", edgepod, "--once"] => demo::show(&runtime, edgepod, true),
        ["up", edgepod] => up(edgepod),
        ["background", edgepod] => demo::stay_up(&runtime, edgepod),
        ["bench", edgepod, ref rows @ ..] => bench::run(edgepod, rows),
        ["soak", edgepod, minutes, seed] => soak::run(edgepod, minutes.parse()?, seed.parse()?),
        ["down"] => down(),
        ["stand-in", folder, ip] => {
            let ip: Ipv4Addr = ip.parse()?;
            let addresses = [8081, 7844, 8082].map(|port| (ip, port).into());
            let mut stand_in = StandIn::start(runtime.handle(), Path::new(folder), addresses);
            stand_in.open_team_domain();
            let dns = UdpSocket::bind((ip, 53))?;
            std::thread::spawn(move || answer_names(&dns, ip));
            demo::Stop::listen(&runtime)?.wait(&runtime)
        }
        ["echo", address] => {
            let _echo = Echo::start(runtime.handle(), "echo", address.parse()?, None);
            demo::Stop::listen(&runtime)?.wait(&runtime)
        }
        ["load", edge, host, at_least] => load::run(&runtime, edge.parse()?, host, at_least.parse()?),
        _ => bail!(USAGE),
    }
}

/// Only the team's domain exists. cloudflared looks up Cloudflare's edge even when told where it is, and waits for
/// seconds if no server answers.
fn answer_names(socket: &UdpSocket, team: Ipv4Addr) -> std::io::Result<()> {
    const HEAD: usize = 12;
    let labels = TEAM_DOMAIN.split('.').chain([""]);
    let name: Vec<_> = labels.flat_map(|label| [label.len() as u8].into_iter().chain(label.bytes())).collect();
    let mut query = [0; 512];
    loop {
        let (length, client) = socket.recv_from(&mut query)?;
        // The query itself, flagged as an authoritative answer of "no such name".
        let mut reply = [&query[..2], &[0x85, 0x83], &query[4..length.max(4)]].concat();
        if query[HEAD..].starts_with(&name) {
            let is_for_ipv4 = query[HEAD + name.len() + 1] == 1;
            let counts = [0, 1, 0, is_for_ipv4.into(), 0, 0, 0, 0];
            reply = [&query[..2], &[0x85, 0x80], &counts, &query[HEAD..HEAD + name.len() + 4]].concat();
            let record = [0xc0, HEAD as u8, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4].into_iter().chain(team.octets());
            reply.extend(record.filter(|_| is_for_ipv4));
        }
        socket.send_to(&reply, client).ok();
    }
}

/// `EDGEPOD_LAB_DIR` lets two labs run side by side.
fn folder() -> PathBuf {
    std::env::var_os("EDGEPOD_LAB_DIR").map_or_else(|| repository().join("target/lab"), PathBuf::from)
}

/// The lab that is up, if the recorded id is still that of a lab.
fn running() -> Option<i32> {
    let pid = fs::read_to_string(folder().join("pid")).ok()?.parse().ok()?;
    let is_lab = fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name.trim() == "lab");
    (is_lab && process::is_running(pid)).then_some(pid)
}

fn up(edgepod: &str) -> anyhow::Result<()> {
    let env = folder().join("env");
    if running().is_none() {
        fs::remove_file(&env).ok();
        let log_path = folder().with_extension("log");
        let log = File::create(&log_path)?;
        let mut command = Command::new(std::env::current_exe()?);
        let mut lab = command
            .args(["background", edgepod])
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .process_group(0)
            .spawn()?;
        while !env.exists() {
            if lab.try_wait()?.is_some() {
                bail!("the lab did not start:\n{}", fs::read_to_string(&log_path).context("no log")?);
            }
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
    }
    println!("The lab is up. To use it:  . {}", env.display());
    Ok(())
}

fn down() -> anyhow::Result<()> {
    if let Some(pid) = running() {
        process::signal(pid, Signal::SIGTERM);
        eventually("the lab stops", || (!process::is_running(pid)).then_some(()));
    }
    Ok(())
}
