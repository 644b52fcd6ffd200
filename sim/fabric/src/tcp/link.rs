//! A session on a socket that never blocks.

use std::io;
use std::net::{Shutdown, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use huygens_cassini::NodeId;
use nix::errno::Errno;
use nix::sys::epoll::EpollFlags;
use socket2::{Domain, Socket, TcpKeepalive, Type};

use super::Breach;
use super::handshake::{Challenge, Identity};
use super::session::{Pause, Session};
use crate::Receiver;

/// A link whose bytes get no acknowledgement for this long is dropped, and the next packet dials
/// again. TCP's own back-off would leave it silent for minutes after a partition has healed.
const SILENCE_LIMIT: Duration = Duration::from_secs(3);
/// An idle link is probed this often, so that one whose other host has gone does not stay.
const PROBE_PERIOD: Duration = Duration::from_secs(30);

/// Why a link is over.
#[derive(Debug, thiserror::Error)]
pub(super) enum Ending {
    #[error(transparent)]
    Breach(#[from] Breach),
    #[error(transparent)]
    Socket(#[from] io::Error),
    #[error("its NIC has closed")]
    Farewell,
}

#[derive(Debug)]
#[expect(clippy::struct_excessive_bools, reason = "each is independent of the others")]
pub(super) struct Link {
    socket: Socket,
    pub(super) session: Session,
    /// The other end of the socket.
    pub(super) address: SocketAddr,
    /// The node that we dialled, if we did.
    pub(super) dialled: Option<NodeId>,
    pub(super) made_at: Instant,
    pause: Pause,
    /// Epoll reports edges, so these hold until the socket would block, or a read empties it.
    may_read: bool,
    may_write: bool,
    /// The stream's end is among what there is to read, and no further edge will tell of it.
    is_ending: bool,
    /// It is on the list of links that are served.
    pub(super) is_busy: bool,
    /// It has been served since the last sweep.
    pub(super) was_used: bool,
}

impl Link {
    pub(super) fn dial(node: NodeId, address: SocketAddr) -> io::Result<Self> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        let session = Session::dialling(node, challenge()?);
        let link = Self::new(socket, session, address, Some(node))?;
        match link.socket.connect(&address.into()) {
            Err(error) if error.raw_os_error() != Some(Errno::EINPROGRESS as i32) => Err(error),
            _ => Ok(link),
        }
    }

    pub(super) fn answer(socket: Socket, address: SocketAddr) -> io::Result<Self> {
        Self::new(socket, Session::answering(challenge()?), address, None)
    }

    fn new(
        socket: Socket,
        session: Session,
        address: SocketAddr,
        dialled: Option<NodeId>,
    ) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        socket.set_tcp_nodelay(true)?;
        socket.set_tcp_user_timeout(Some(SILENCE_LIMIT))?;
        let probes = TcpKeepalive::new().with_time(PROBE_PERIOD).with_interval(SILENCE_LIMIT);
        socket.set_tcp_keepalive(&probes)?;
        Ok(Self {
            socket,
            session,
            address,
            dialled,
            made_at: Instant::now(),
            pause: Pause::NeedsInput,
            may_read: false,
            may_write: false,
            is_ending: false,
            is_busy: false,
            was_used: true,
        })
    }

    /// Epoll has reported the socket.
    pub(super) fn note_ready(&mut self, events: EpollFlags) {
        (self.may_read, self.may_write) = (true, true);
        self.is_ending |=
            events.intersects(EpollFlags::EPOLLRDHUP | EpollFlags::EPOLLHUP | EpollFlags::EPOLLERR);
    }

    /// Reads once, if there is nothing left to deliver, and says whether the peer has just proved
    /// itself.
    pub(super) fn listen(&mut self, own: &Identity) -> Result<bool, Ending> {
        self.was_used = true;
        if self.pause == Pause::Farewell {
            return Err(Ending::Farewell);
        }
        if self.may_read && self.pause == Pause::NeedsInput {
            let most = self.session.read_bytes();
            match self.session.read_from(&self.socket) {
                Ok(0) => return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into()),
                Ok(length) => self.may_read = self.is_ending || length == most,
                outcome => self.may_read = !would_block(outcome.map(drop))?,
            }
        }
        let outcome = self.session.shake_hands(own);
        if outcome.is_err() {
            self.flush();
        }
        Ok(outcome?)
    }

    /// Delivers what has been read, sends what is waiting, and says whether a packet was taken.
    pub(super) fn deliver(&mut self, receiver: &mut impl Receiver) -> Result<bool, Ending> {
        let (took_any, pause) = self.session.deliver(receiver)?;
        self.pause = pause;
        self.flush();
        Ok(took_any)
    }

    /// A socket that cannot be written is left to the next read, which first takes what the peer
    /// wrote before it went. What was to be written is dropped, or that read would wait for it.
    pub(super) fn flush(&mut self) {
        if self.may_write {
            let outcome = would_block(self.session.write_to(Quiet(&self.socket)));
            self.may_write = matches!(outcome, Ok(false));
            if outcome.is_err() {
                let _ = self.socket.shutdown(Shutdown::Both);
                self.session.discard_output();
                (self.may_read, self.is_ending) = (true, true);
            }
        }
    }

    /// The node at the other end, unless that is a caller who has proved nothing.
    pub(super) fn node(&self) -> Option<NodeId> {
        self.dialled.or(self.session.caller().map(|caller| caller.node))
    }

    /// Whether it must be served again without waiting for its socket.
    pub(super) fn has_work(&self) -> bool {
        match self.pause {
            Pause::NeedsInput => self.may_read,
            Pause::NeedsOutput => self.may_write || !self.session.has_output(),
            Pause::Later | Pause::Farewell => true,
        }
    }
}

impl AsFd for Link {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        // Closing is not enough while a forked child holds a copy.
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}

/// Writes with no `SIGPIPE`, which would kill a C program that uses the library.
struct Quiet<'socket>(&'socket Socket);

impl io::Write for Quiet<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.send_with_flags(bytes, nix::libc::MSG_NOSIGNAL)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn would_block(outcome: io::Result<()>) -> io::Result<bool> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(true),
        other => other.map(|()| false),
    }
}

fn challenge() -> io::Result<Challenge> {
    let mut challenge = Challenge::default();
    getrandom::fill(&mut challenge)?;
    Ok(challenge)
}
