//! How NICs find each other, and the few messages that they exchange outside the rings.
//!
//! Each NIC listens on an abstract Unix socket named after its user, fabric and node id, and
//! memory is passed as sealed memfds. Neither has a name in any file system, so the kernel
//! removes all of it when a process dies.

use std::io::{self, IoSlice};
use std::num::NonZeroUsize;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use huygens_bus::descriptors;
use huygens_bus::{BusError, Memory, Route};
use huygens_cassini::NodeId;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::socket::{
    AddressFamily, Backlog, ControlMessage, MsgFlags, Shutdown, SockFlag, SockType, UnixAddr,
    accept4, bind, connect, getsockopt, listen, sendmsg, shutdown, socket, sockopt,
};
use nix::sys::stat::fstat;
use nix::unistd::geteuid;

/// Changes whenever the rings or the messages do. It is part of every socket's name, so NICs of
/// different versions are simply on different fabrics.
const PROTOCOL_VERSION: u32 = 1;
const SOCKET_FLAGS: SockFlag = SockFlag::SOCK_CLOEXEC.union(SockFlag::SOCK_NONBLOCK);

/// One of a user's fabrics on this host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FabricId(u64);

impl FabricId {
    /// The fabric with this name, which may be any bytes.
    pub fn named(name: &[u8]) -> Self {
        // FNV-1a: unlike the standard hasher, it is the same in every build.
        let bytes = PROTOCOL_VERSION.to_le_bytes().into_iter().chain(name.iter().copied());
        Self(bytes.fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
            (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
        }))
    }

    /// The route to any node on it.
    pub fn route(self) -> Route {
        Route::new(&self.to_bytes()).unwrap_or(Route::LOCAL)
    }

    pub(crate) fn to_bytes(self) -> [u8; 8] {
        self.0.to_le_bytes()
    }

    fn address_of(self, node: NodeId) -> nix::Result<UnixAddr> {
        UnixAddr::new_abstract(format!("huygens/{}/{:016x}/{node}", geteuid(), self.0).as_bytes())
    }
}

/// Holds a node id, and takes the links that peers open to it.
#[derive(Debug)]
pub(super) struct Listener(OwnedFd);

impl Listener {
    pub(super) fn claim(fabric: FabricId, node: NodeId) -> Result<Self, BusError> {
        let claim = || {
            let listener = socket(AddressFamily::Unix, SockType::SeqPacket, SOCKET_FLAGS, None)?;
            bind(listener.as_raw_fd(), &fabric.address_of(node)?)?;
            listen(&listener, Backlog::MAXCONN)?;
            Ok(Self(listener))
        };
        claim().map_err(|cause| match cause {
            Errno::EADDRINUSE => BusError::NodeIdInUse(node),
            _ => BusError::during("listen on the fabric's socket")(cause),
        })
    }

    pub(super) fn accept(&self) -> nix::Result<Connection> {
        Connection::checked(accept4(&self.0, SOCKET_FLAGS)?)
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        // Closing is not enough while a forked child holds a copy.
        let _ = shutdown(self.0.as_raw_fd(), Shutdown::Both);
    }
}

/// What a peer can say.
#[derive(Debug)]
pub(super) enum Message {
    /// From the end that opened the link: who it is, the rings, and its bell.
    Hello { node: NodeId, rings: OwnedFd, bell: OwnedFd },
    /// The answer: the other end's bell.
    Welcome { bell: OwnedFd },
    /// Look at the ring.
    Wake,
}

/// A socket to a process of the same user.
#[derive(Debug)]
pub(super) struct Connection {
    socket: OwnedFd,
    /// Tells of the peer's death even if its children keep its socket open. The kernel may not
    /// give one, as for a peer in another PID namespace.
    process: Option<OwnedFd>,
}

impl Connection {
    pub(super) fn open(fabric: FabricId, node: NodeId) -> nix::Result<Self> {
        let socket = socket(AddressFamily::Unix, SockType::SeqPacket, SOCKET_FLAGS, None)?;
        connect(socket.as_raw_fd(), &fabric.address_of(node)?)?;
        Self::checked(socket)
    }

    /// Abstract sockets have no permissions, so both ends check who the other is.
    fn checked(socket: OwnedFd) -> nix::Result<Self> {
        let peer = getsockopt(&socket, sockopt::PeerCredentials)?;
        if peer.uid() != geteuid().as_raw() {
            return Err(Errno::EACCES);
        }
        match descriptors::watch_process(peer.pid()) {
            Err(Errno::ESRCH) => Err(Errno::ECONNREFUSED),
            process => Ok(Self { socket, process: process.ok() }),
        }
    }

    pub(super) fn process(&self) -> Option<BorrowedFd<'_>> {
        self.process.as_ref().map(AsFd::as_fd)
    }

    pub(super) fn send_hello(
        &self,
        node: NodeId,
        rings: BorrowedFd<'_>,
        bell: BorrowedFd<'_>,
    ) -> nix::Result<()> {
        let descriptors = [rings.as_raw_fd(), bell.as_raw_fd()];
        self.send(&node.get().to_le_bytes(), &[ControlMessage::ScmRights(&descriptors)])
    }

    pub(super) fn send_welcome(&self, bell: BorrowedFd<'_>) -> nix::Result<()> {
        self.send(&[0], &[ControlMessage::ScmRights(&[bell.as_raw_fd()])])
    }

    pub(super) fn wake(&self) {
        // A full socket will wake the peer anyway, and a closed one is noticed elsewhere.
        let _ = self.send(&[0], &[]);
    }

    fn send(&self, bytes: &[u8], control: &[ControlMessage<'_>]) -> nix::Result<()> {
        let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
        sendmsg::<()>(self.socket.as_raw_fd(), &[IoSlice::new(bytes)], control, flags, None)
            .map(drop)
    }

    /// The next message, if one is waiting. An error means that the link is over.
    pub(super) fn receive(&self) -> io::Result<Option<Message>> {
        let mut bytes = [0; 8];
        let (length, mut descriptors) =
            match descriptors::receive_with_descriptors(self.socket.as_fd(), &mut bytes) {
                Err(Errno::EAGAIN | Errno::EINTR) => return Ok(None),
                received => received?,
            };
        let node = NodeId::wrapping(u64::from_le_bytes(bytes) as usize);
        match (length, descriptors.pop(), descriptors.pop()) {
            (0, ..) => Err(io::ErrorKind::UnexpectedEof.into()),
            (1, None, None) => Ok(Some(Message::Wake)),
            (1, Some(bell), None) => Ok(Some(Message::Welcome { bell })),
            (4, Some(bell), Some(rings)) => Ok(Some(Message::Hello { node, rings, bell })),
            _ => Err(io::ErrorKind::InvalidData.into()),
        }
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // Closing is not enough while a forked child holds a copy.
        let _ = shutdown(self.socket.as_raw_fd(), Shutdown::Both);
    }
}

/// Maps a peer's file, unless the peer could make it too short and so kill us.
pub(super) fn map_sealed(file: &OwnedFd, bytes: NonZeroUsize) -> io::Result<Memory> {
    let seals = SealFlag::from_bits_truncate(fcntl(file, FcntlArg::F_GET_SEALS)?);
    if !seals.contains(SealFlag::F_SEAL_SHRINK)
        || fstat(file)?.st_size.try_into() != Ok(bytes.get())
    {
        return Err(io::ErrorKind::InvalidData.into());
    }
    Memory::shared(file, bytes).map_err(io::Error::other)
}
