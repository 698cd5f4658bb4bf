//! edgepod's own listening ports and sockets.

use anyhow::Context;
use socket2::SockRef;
use std::fs;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;
use tokio::net::{TcpListener, TcpSocket, UnixListener, UnixStream};
use tokio_stream::wrappers::UnixListenerStream;
use tokio_stream::{Stream, StreamExt};

const BACKLOG: u32 = 128;

/// A kernel that was started with `ipv6.disable=1` has no IPv6.
pub fn kernel_has_ipv6() -> bool {
    TcpSocket::new_v6().is_ok()
}

/// Listens on a port that this install's next pod can open too. `[::]` stands for every address of
/// both families.
pub fn listen_shared(mut address: SocketAddr) -> io::Result<TcpListener> {
    if address.ip() == Ipv6Addr::UNSPECIFIED && !kernel_has_ipv6() {
        address.set_ip(Ipv4Addr::UNSPECIFIED.into());
    }
    let socket = match address {
        SocketAddr::V4(_) => TcpSocket::new_v4()?,
        SocketAddr::V6(_) => dual_stack_socket()?,
    };
    socket.set_reuseaddr(true)?;
    socket.set_reuseport(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

fn dual_stack_socket() -> io::Result<TcpSocket> {
    let socket = TcpSocket::new_v6()?;
    SockRef::from(&socket).set_only_v6(false)?;
    Ok(socket)
}

/// Listens on a socket in the state folder, in the place of any that an earlier process left.
pub fn listen_at_path(path: &Path) -> anyhow::Result<UnixListener> {
    fs::remove_file(path).ok();
    UnixListener::bind(path).with_context(|| {
        let path = path.display();
        format!("cannot listen on {path}; use a shorter --state-dir")
    })
}

/// The connections of the processes that `admits` accepts, by the id that the kernel reports for
/// them. The log calls any other process `who`.
pub fn connections_from(
    socket: UnixListener,
    who: &'static str,
    admits: impl Fn(i32) -> bool,
) -> impl Stream<Item = io::Result<UnixStream>> {
    UnixListenerStream::new(socket).filter(move |connection| {
        let pid = connection.as_ref().ok().and_then(peer_pid);
        let is_admitted = pid.is_some_and(&admits);
        if !is_admitted {
            tracing::warn!(pid, "refused {who} that is not this pod's Envoy");
        }
        is_admitted
    })
}

fn peer_pid(connection: &UnixStream) -> Option<i32> {
    connection.peer_cred().ok()?.pid()
}
