//! Where a TCP cable listens, and what it asks of its peers.

use std::fmt;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;

use huygens_bus::BusError;
use socket2::{Domain, Socket, Type};

/// The settings of a TCP cable.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// The address to listen on, which peers will dial. The default is loopback.
    pub address: IpAddr,
    /// It takes the first of these that is free. The default, port 0, lets the kernel pick.
    pub ports: RangeInclusive<u16>,
    /// What peers must know. Any address but loopback needs one.
    pub secret: Option<Secret>,
    /// Whether this user's NICs on this host are still reached by shared memory.
    pub shares_memory: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            address: Ipv4Addr::LOCALHOST.into(),
            ports: 0..=0,
            secret: None,
            shares_memory: false,
        }
    }
}

/// Bytes that all NICs of a fabric know. They are never sent, and never printed.
#[derive(Clone)]
pub struct Secret(Box<[u8]>);

impl Secret {
    /// How long one may be. Whoever records a handshake can try guesses at leisure.
    pub const LENGTHS: RangeInclusive<usize> = 16..=4096;

    /// Returns `None` if the length is not one of [`Self::LENGTHS`].
    pub fn new(bytes: &[u8]) -> Option<Self> {
        Self::LENGTHS.contains(&bytes.len()).then(|| Self(bytes.into()))
    }

    pub(super) fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Secret(..)")
    }
}

impl Settings {
    /// A listening socket that never blocks, and its address.
    pub(super) fn listen(&self) -> Result<(Socket, SocketAddr), BusError> {
        let host = self.address.to_canonical();
        let refuse = |problem: String| BusError::Listen { address: host, problem };
        if host.is_unspecified() || host.is_multicast() {
            let problem = "peers could not dial it; name one address, interface or subnet";
            return Err(refuse(problem.into()));
        }
        if !host.is_loopback() && self.secret.is_none() {
            return Err(refuse(
                "beyond loopback it takes a shared secret; set HUYGENS_SECRET_FILE or HUYGENS_SECRET, or secret_file in the simulator's file".into(),
            ));
        }
        for port in self.ports.clone() {
            match listen_at(SocketAddr::new(host, port)) {
                Ok(listener) => return Ok(listener),
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
                Err(error) => return Err(refuse(error.to_string())),
            }
        }
        let (first, last) = (self.ports.start(), self.ports.end());
        Err(refuse(format!("ports {first} to {last} are all in use; allow one for each NIC")))
    }
}

fn listen_at(address: SocketAddr) -> io::Result<(Socket, SocketAddr)> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_nonblocking(true)?;
    // So that a restart can have its port back while the old links are in TIME-WAIT.
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    socket.listen(nix::libc::SOMAXCONN)?;
    let address = socket.local_addr()?.as_socket().unwrap_or(address);
    Ok((socket, address))
}
