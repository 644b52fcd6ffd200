//! Whole messages over a Unix stream socket, from a side that is not trusted.

use std::io::IoSlice;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::Mutex;
use std::time::Instant;

use huygens_bus::descriptors::receive_with_descriptors;
use huygens_bus::{Signal, lock};
use nix::errno::Errno;
use nix::libc::pid_t;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::socket::{
    AddressFamily, ControlMessage, MsgFlags, Shutdown, SockFlag, SockType, UnixAddr, connect,
    getsockopt, sendmsg, shutdown, socket, sockopt,
};
use nix::unistd::geteuid;
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::protocol::{Header, MAX_DESCRIPTORS, MAX_PAYLOAD_BYTES, PATIENCE};

/// A command or a reply.
#[derive(Debug)]
pub struct Message {
    /// Its size has been checked, and its type is a command's or a reply's.
    pub header: Header,
    /// What follows the header.
    pub payload: Vec<u8>,
    /// The descriptors that came with it.
    pub descriptors: Vec<OwnedFd>,
}

impl Message {
    /// The `T` that the payload starts with, and the bytes after it.
    ///
    /// # Errors
    /// `EINVAL` if the payload is too short.
    pub fn parse<T: FromBytes>(&self) -> Result<(T, &[u8]), Errno> {
        T::read_from_prefix(&self.payload).map_err(|_| Errno::EINVAL)
    }

    /// The error that a reply carries, if it does.
    pub fn error(&self) -> Option<Errno> {
        let number = self.header.error.cast_signed();
        (self.header.flags & Header::ERROR != 0)
            .then(|| if number == 0 { Errno::EIO } else { Errno::from_raw(number) })
    }
}

/// A connection to a process of the same user. Any thread may send, and one may receive.
///
/// A failure leaves the stream in the middle of a message, so it closes the connection.
#[derive(Debug)]
pub struct Channel {
    socket: OwnedFd,
    peer: pid_t,
    sending: Mutex<()>,
}

impl Channel {
    /// Takes over a connected socket.
    ///
    /// # Errors
    /// `EACCES` if the other side is another user.
    pub fn new(socket: OwnedFd) -> Result<Self, Errno> {
        let peer = getsockopt(&socket, sockopt::PeerCredentials)?;
        if peer.uid() != geteuid().as_raw() {
            return Err(Errno::EACCES);
        }
        Ok(Self { socket, peer: peer.pid(), sending: Mutex::new(()) })
    }

    /// Connects to a server, without blocking.
    ///
    /// # Errors
    /// Those of `connect`, and `EACCES` if the server is another user's.
    pub fn connect(path: &Path) -> Result<Self, Errno> {
        let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
        let socket = socket(AddressFamily::Unix, SockType::Stream, flags, None)?;
        connect(socket.as_raw_fd(), &UnixAddr::new(path)?)?;
        Self::new(socket)
    }

    /// The process at the other side.
    pub fn peer(&self) -> pid_t {
        self.peer
    }

    /// Ends the connection for both sides, even if a forked child has a copy of the socket.
    pub fn close(&self) {
        let _ = shutdown(self.socket.as_raw_fd(), Shutdown::Both);
    }

    /// Sends `header`, with its size filled in, and then each of `parts`.
    ///
    /// # Errors
    /// If the connection has ended, or the other side does not take the message in time.
    pub fn send(
        &self,
        header: Header,
        parts: &[&[u8]],
        descriptor: Option<BorrowedFd<'_>>,
    ) -> Result<(), Errno> {
        let size = size_of::<Header>() + parts.iter().map(|part| part.len()).sum::<usize>();
        let header = Header { size: size as u32, ..header };
        let parts = [header.as_bytes()].into_iter().chain(parts.iter().copied());
        let mut slices: Vec<_> = parts.map(IoSlice::new).collect();
        self.send_all(&mut slices, descriptor).inspect_err(|_| self.close())
    }

    /// Answers `request` with a payload or an error, unless it asked for no reply.
    ///
    /// # Errors
    /// As for [`Self::send`].
    pub fn reply(&self, request: Header, outcome: Result<Vec<u8>, Errno>) -> Result<(), Errno> {
        let header = Header { flags: Header::TYPE_REPLY, error: 0, ..request };
        match outcome {
            _ if request.flags & Header::NO_REPLY != 0 => Ok(()),
            Ok(payload) => self.send(header, &[&payload], None),
            Err(error) => {
                let flags = header.flags | Header::ERROR;
                self.send(Header { flags, error: error as u32, ..header }, &[], None)
            }
        }
    }

    /// Takes the next message, which must have arrived whole by `deadline`.
    ///
    /// # Errors
    /// `ECONNRESET` at the end of the connection, `ETIMEDOUT`, `EMSGSIZE` for a message beyond the
    /// limits, and `EPROTO` for one that is neither command nor reply.
    pub fn receive(&self, deadline: Instant) -> Result<Message, Errno> {
        self.receive_checked(deadline).inspect_err(|_| self.close())
    }

    /// Sleeps until a message starts, the connection ends or `deadline` comes.
    pub(super) fn is_readable_by(&self, deadline: Instant) -> bool {
        self.wait(PollFlags::POLLIN, deadline) != Err(Errno::ETIMEDOUT)
    }

    fn send_all(
        &self,
        mut slices: &mut [IoSlice<'_>],
        descriptor: Option<BorrowedFd<'_>>,
    ) -> Result<(), Errno> {
        let _sending = lock(&self.sending);
        let deadline = Instant::now() + PATIENCE;
        let descriptor = descriptor.map(|descriptor| [descriptor.as_raw_fd()]);
        let mut control = descriptor.as_ref().map(|raw| ControlMessage::ScmRights(raw));
        let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
        while !slices.is_empty() {
            match sendmsg::<()>(self.socket.as_raw_fd(), slices, control.as_slice(), flags, None) {
                Ok(sent) => {
                    IoSlice::advance_slices(&mut slices, sent);
                    control = None;
                }
                Err(Errno::EAGAIN | Errno::EINTR) => self.wait(PollFlags::POLLOUT, deadline)?,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn receive_checked(&self, deadline: Instant) -> Result<Message, Errno> {
        let (mut header, mut descriptors) = (Header::new_zeroed(), Vec::new());
        self.fill(header.as_mut_bytes(), &mut descriptors, deadline)?;
        if header.flags & Header::TYPE_MASK > Header::TYPE_REPLY {
            return Err(Errno::EPROTO);
        }
        let length = (header.size as usize).checked_sub(size_of::<Header>());
        let length = length.filter(|&length| length <= MAX_PAYLOAD_BYTES);
        let mut payload = vec![0; length.ok_or(Errno::EMSGSIZE)?];
        self.fill(&mut payload, &mut descriptors, deadline)?;
        Ok(Message { header, payload, descriptors })
    }

    /// Never reads ahead, so that descriptors stay with their own message.
    fn fill(
        &self,
        mut into: &mut [u8],
        descriptors: &mut Vec<OwnedFd>,
        deadline: Instant,
    ) -> Result<(), Errno> {
        while !into.is_empty() {
            match receive_with_descriptors(self.socket.as_fd(), into) {
                Ok((0, _)) => return Err(Errno::ECONNRESET),
                Ok((length, received)) => {
                    into = &mut into[length..];
                    descriptors.extend(received);
                }
                Err(Errno::EAGAIN | Errno::EINTR) => self.wait(PollFlags::POLLIN, deadline)?,
                Err(error) => return Err(error),
            }
            if descriptors.len() > MAX_DESCRIPTORS {
                return Err(Errno::EMSGSIZE);
            }
        }
        Ok(())
    }

    fn wait(&self, event: PollFlags, deadline: Instant) -> Result<(), Errno> {
        loop {
            let timeout = Signal::poll_timeout(deadline.saturating_duration_since(Instant::now()));
            match poll(&mut [PollFd::new(self.socket.as_fd(), event)], timeout) {
                Ok(0) => return Err(Errno::ETIMEDOUT),
                Err(Errno::EINTR) => {}
                outcome => return outcome.map(drop),
            }
        }
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
