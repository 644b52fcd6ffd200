//! The connection to the client that holds the NIC.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Instant;

use huygens_bus::descriptors::watch_process;
use huygens_bus::{BusError, Signal};
use huygens_vfio::user::protocol::{Command, Header, PATIENCE};
use huygens_vfio::user::{Channel, Message};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

/// How much may pile up while the client owes the reply to a DMA message.
const MAX_BACKLOG_BYTES: usize = 16 << 20;
const MAX_BACKLOG_DESCRIPTORS: usize = 256;

#[derive(Debug)]
pub(super) struct Client {
    pub(super) channel: Channel,
    /// The most data that it takes in one DMA message. It has none before it has said its version.
    pub(super) max_transfer_bytes: Option<usize>,
    /// Readable once it has died, even if a child of it keeps the socket open.
    process: Option<OwnedFd>,
    /// Commands that arrived while the NIC waited for a DMA.
    backlog: VecDeque<Message>,
    backlog_bytes: usize,
    backlog_descriptors: usize,
    /// Raised while there is a backlog or a failure, so that the server does not sleep on them.
    attention: Signal,
    failure: Option<Errno>,
    last_id: u16,
}

fn weight(message: &Message) -> usize {
    size_of::<Message>() + message.payload.len()
}

impl Client {
    pub(super) fn new(channel: Channel) -> Result<Self, BusError> {
        Ok(Self {
            process: watch_process(channel.peer()).ok(),
            channel,
            max_transfer_bytes: None,
            backlog: VecDeque::new(),
            backlog_bytes: 0,
            backlog_descriptors: 0,
            attention: Signal::new()?,
            failure: None,
            last_id: 0,
        })
    }

    /// One of these is readable whenever [`Self::next_command`] has something to say.
    pub(super) fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let process = self.process.as_ref().map(AsFd::as_fd);
        [self.channel.as_fd(), self.attention.as_fd()].into_iter().chain(process)
    }

    /// The next command if there is one, or else why there will be no more.
    pub(super) fn next_command(&mut self) -> Result<Option<Message>, Errno> {
        self.failure.map_or(Ok(()), Err)?;
        if let Some(message) = self.backlog.pop_front() {
            self.backlog_bytes -= weight(&message);
            self.backlog_descriptors -= message.descriptors.len();
            if self.backlog.is_empty() {
                self.attention.take();
            }
            return Ok(Some(message));
        }
        if !is_readable(self.channel.as_fd()) {
            let has_died =
                self.process.as_ref().is_some_and(|process| is_readable(process.as_fd()));
            return if has_died { Err(Errno::ECONNRESET) } else { Ok(None) };
        }
        let message = self.channel.receive(Instant::now() + PATIENCE)?;
        if message.header.is_reply() { Err(Errno::EPROTO) } else { Ok(Some(message)) }
    }

    /// Sends a DMA message, and gives its reply unless that is an error or never comes.
    ///
    /// It goes on receiving meanwhile, so a client that is busy sending never blocks on us.
    pub(super) fn call(&mut self, command: Command, parts: &[&[u8]]) -> Option<Message> {
        if self.failure.is_some() {
            return None;
        }
        let reply = self.exchange(command, parts).inspect_err(|&failure| {
            self.failure = Some(failure);
            self.attention.raise();
        });
        reply.ok().filter(|reply| reply.error().is_none())
    }

    fn exchange(&mut self, command: Command, parts: &[&[u8]]) -> Result<Message, Errno> {
        self.last_id = self.last_id.wrapping_add(1);
        let request = Header::command(self.last_id, command);
        self.channel.send(request, parts, None)?;
        let deadline = Instant::now() + PATIENCE;
        loop {
            let message = self.channel.receive(deadline)?;
            if message.header.is_reply() {
                return message.header.answers(request).then_some(message).ok_or(Errno::EPROTO);
            }
            self.backlog_bytes += weight(&message);
            self.backlog_descriptors += message.descriptors.len();
            if self.backlog_bytes > MAX_BACKLOG_BYTES
                || self.backlog_descriptors > MAX_BACKLOG_DESCRIPTORS
            {
                return Err(Errno::ENOBUFS);
            }
            self.backlog.push_back(message);
            self.attention.raise();
        }
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.channel.close();
    }
}

fn is_readable(descriptor: BorrowedFd<'_>) -> bool {
    poll(&mut [PollFd::new(descriptor, PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(1)
}
