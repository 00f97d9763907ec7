//! The sockets that senders connect to, and how many connections they may bring.

use crate::config::Config;
use anyhow::{Context, anyhow};
use listenfd::ListenFd;
use rustix::net::sockopt;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use socket2::{Domain, Socket, Type};
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener};
use std::time::{Duration, Instant};

/// The kernel caps this at `net.core.somaxconn`.
const BACKLOG: i32 = 65535;
/// A killed server's rings keep its port for a moment.
const PORT_PATIENCE: Duration = Duration::from_secs(1);
/// Kept from connections, for segments, the index and the admin API.
const MAX_RESERVED_DESCRIPTORS: u64 = 8192;

/// The sockets that systemd holds for us, if any. The config decides what each one serves, by its address.
pub struct Inherited {
    sockets: Vec<(SocketAddr, TcpListener)>,
}

impl Inherited {
    /// Changes the environment, so it must run before other threads do.
    pub fn take(config: &Config) -> anyhow::Result<Self> {
        let wanted = [&config.listen, config.tls_listen(), &config.admin.listen].concat();
        let mut passed = ListenFd::from_env();
        let mut sockets = Vec::new();
        for index in 0..passed.len() {
            let socket = passed.take_tcp_listener(index).ok().flatten();
            let socket = socket.filter(|socket| sockopt::socket_acceptconn(socket).unwrap_or(false));
            let socket = socket.context("a socket unit for hooklog takes only TCP `ListenStream=`, with Accept=no")?;
            sockopt::set_tcp_nodelay(&socket, true)?;
            let held = socket.local_addr()?;
            if !wanted.iter().any(|&address| serves(held, address)) {
                tracing::warn!(
                    "systemd holds {held}, which the config does not listen on, so nobody answers there: \
                     make the socket unit and the config agree"
                );
            }
            sockets.push((held, socket));
        }
        Ok(Self { sockets })
    }

    /// One listener for each address: systemd's where it holds that address, and otherwise a new one.
    pub fn or_bind(&self, addresses: &[SocketAddr]) -> anyhow::Result<Vec<TcpListener>> {
        let open = |&address: &SocketAddr| {
            let matching = self.sockets.iter().filter(|(held, _)| serves(*held, address));
            if let Some((_, socket)) = matching.max_by_key(|(held, _)| *held == address) {
                return socket.try_clone();
            }
            // `[::]` takes IPv4 as well, unless the config gives that its own address.
            let v6_only = addresses.iter().any(|other| other.is_ipv4() && other.port() == address.port());
            bind_patiently(address, v6_only)
        };
        let explained =
            |address| open(address).map_err(|error| anyhow!("cannot listen on {address}: {error}{}", remedy(&error)));
        addresses.iter().map(explained).collect()
    }
}

/// For a bare port, systemd listens on `[::]`, or on `0.0.0.0` where there is no IPv6. Either stands for the other.
fn serves(held: SocketAddr, wanted: SocketAddr) -> bool {
    held == wanted || (held.port() == wanted.port() && held.ip().is_unspecified() && wanted.ip().is_unspecified())
}

fn bind_patiently(address: SocketAddr, v6_only: bool) -> io::Result<TcpListener> {
    let started = Instant::now();
    loop {
        match bind(address, v6_only) {
            Err(error) if error.kind() == ErrorKind::AddrInUse && started.elapsed() < PORT_PATIENCE => {
                std::thread::sleep(Duration::from_millis(10));
            }
            result => return result,
        }
    }
}

fn bind(address: SocketAddr, v6_only: bool) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    // Connections inherit this.
    socket.set_tcp_nodelay(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(v6_only)?;
    }
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

fn remedy(error: &io::Error) -> &'static str {
    match error.kind() {
        ErrorKind::AddrInUse => "; another process has this port: stop it, or change `listen`",
        ErrorKind::PermissionDenied => {
            "; a port below 1024 needs CAP_NET_BIND_SERVICE, or a socket unit: `systemctl stop hooklog.socket \
             hooklog.service`, and then `systemctl enable --now hooklog-tls.socket hooklog.socket hooklog.service`"
        }
        ErrorKind::AddrNotAvailable => "; this host has no such address: change `listen`",
        _ => "",
    }
}

/// Raises the limit on descriptors as far as allowed, and returns how many connections fit under it.
pub fn max_connections(wanted: usize) -> usize {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let reserved = (descriptors / 8).clamp(64.min(descriptors * 3 / 4), MAX_RESERVED_DESCRIPTORS);
    wanted.min(usize::try_from(descriptors - reserved).unwrap_or(usize::MAX))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_held_socket_serves_its_own_address_and_a_wildcard_serves_the_other() {
        let serves = |held: &str, wanted: &str| super::serves(held.parse().unwrap(), wanted.parse().unwrap());
        assert!(serves("127.0.0.1:80", "127.0.0.1:80") && serves("[::]:443", "0.0.0.0:443"));
        assert!(!serves("[::]:443", "[::]:80") && !serves("[::]:9090", "127.0.0.1:9090"));
    }
}
