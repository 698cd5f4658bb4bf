//! A network and a `/run` of its own for the calling thread, and for all that it starts.
//!
//! Nothing in it can reach another machine, and every test can use the usual ports.

use crate::process::output;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use std::net::IpAddr;
use std::path::Path;
use std::process::Command;

/// Every address of 192.0.2.0/24 is local in the sandbox.
pub const NODE_IP: &str = "192.0.2.10";
pub const NODE_IPV6: &str = "2001:db8::10";

/// An argument of `mount` that is left out.
const NONE: Option<&str> = None;

pub fn enter() {
    unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS)
        .expect("cannot make namespaces: use `make test`, which enters a user namespace");
    // Mounts that are made from here on stay in the sandbox.
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE).unwrap();
    ip("link set lo up");
    ip(&format!("address add {NODE_IP}/24 dev lo"));
    ip(&format!("address add {NODE_IPV6}/128 dev lo nodad"));
    mount_tmpfs(Path::new("/run"), None);
}

/// Runs iproute2's `ip`.
pub fn ip(arguments: &str) {
    let path = std::env::var("PATH").unwrap_or_default();
    let mut command = Command::new("ip");
    command
        .env("PATH", format!("{path}:/usr/sbin:/sbin"))
        .args(arguments.split(' '));
    output(&mut command);
}

/// After this, what is sent to the address gets no answer at all, until [`restore_power`].
pub fn cut_power(address: IpAddr) {
    ip("link add void up arp off type veth peer name void-peer");
    ip("link set void-peer up");
    ip(&format!("route add {address} dev void table local"));
}

pub fn restore_power() {
    ip("link delete void");
}

/// What a firewall or a dead uplink drops.
#[derive(Clone, Copy)]
pub enum Packets {
    All,
    Udp,
}

/// Drops those packets to and from the address in silence, until [`unblock`].
pub fn block(address: IpAddr, packets: Packets) {
    ip("link add void up arp off type veth peer name void-peer");
    ip("link set void-peer up");
    ip("route add default dev void table 100");
    let protocol = match packets {
        Packets::All => "",
        Packets::Udp => " ipproto udp",
    };
    ip(&format!("rule add pref 1 to {address}{protocol} table 100"));
    ip(&format!(
        "rule add pref 1 from {address}{protocol} table 100"
    ));
    // The table of local addresses comes first, unless it is moved.
    ip("rule add pref 2 table local");
    ip("rule delete pref 0");
}

pub fn unblock() {
    ip("rule add pref 0 table local");
    ip("rule delete pref 1");
    ip("rule delete pref 1");
    ip("rule delete pref 2");
    ip("link delete void");
}

/// Makes `path` a small file system, which a test can fill.
pub fn small_folder(path: &Path) {
    std::fs::create_dir_all(path).unwrap();
    mount_tmpfs(path, Some("size=2m"));
}

/// Shows `content` in place of a file of the machine's.
pub fn replace_file(path: &str, content: &str) {
    let copy = Path::new("/run").join(format!("replaced-{}", fastrand::u64(..)));
    std::fs::write(&copy, content).unwrap();
    mount(Some(&copy), path, NONE, MsFlags::MS_BIND, NONE).unwrap();
}

fn mount_tmpfs(path: &Path, options: Option<&str>) {
    mount(
        Some("tmpfs"),
        path,
        Some("tmpfs"),
        MsFlags::empty(),
        options,
    )
    .unwrap();
}
