//! The client's side of a connection.
//!
//! One thread does all the receiving. It passes replies on to whoever waits for one, and answers
//! DMA messages itself, so a server may wait for a DMA while we wait for a register.

use std::os::fd::BorrowedFd;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use huygens_bus::{BackgroundThread, BusError, ForkGuard, lock};
use nix::errno::Errno;

use super::channel::{Channel, Message};
use super::lent_memory::LentMemory;
use super::protocol::{Command, Header, PATIENCE};

/// The server may itself be waiting, for as long as it is patient.
const REPLY_TIME: Duration = PATIENCE.saturating_mul(3);

/// Why a call has no reply to show.
#[derive(Clone, Copy, Debug)]
pub(super) enum Failure {
    /// The server answered with an error.
    Refused(Errno),
    /// The connection has ended, or was ended because the server broke the protocol.
    Lost,
    /// This is a forked child, which must not use the socket.
    Inherited,
}

#[derive(Debug)]
pub(super) struct Connection {
    channel: Arc<Channel>,
    /// Held while a DMA message is carried out, and never while waiting.
    pub(super) lent: Arc<Mutex<LentMemory>>,
    /// Held for the whole of a call, so that there is one at a time.
    calls: Mutex<Calls>,
    receiver: BackgroundThread,
    pub(super) fork_guard: ForkGuard,
}

#[derive(Debug)]
struct Calls {
    last_id: u16,
    replies: Receiver<Message>,
}

impl Connection {
    pub(super) fn start(channel: Channel, fork_guard: &ForkGuard) -> Result<Self, BusError> {
        let (channel, lent) = (Arc::new(channel), Arc::default());
        let (sender, replies) = sync_channel(1);
        let shared = (Arc::clone(&channel), Arc::clone(&lent));
        let receiver = BackgroundThread::spawn("huygens-socket", fork_guard, move || {
            let (channel, lent) = shared;
            if let Err(cause) = receive_all(&channel, &lent, &sender) {
                tracing::debug!("the connection to the vfio-user server has ended: {cause}");
            }
            channel.close();
        })?;
        let calls = Mutex::new(Calls { last_id: 0, replies });
        Ok(Self { channel, lent, calls, receiver, fork_guard: fork_guard.clone() })
    }

    /// Sends a command that gets no reply. If it is lost, the next call shows that.
    pub(super) fn post(&self, command: Command, parts: &[&[u8]]) {
        if !self.fork_guard.is_inherited() {
            let _ = self.channel.send(Header::command(0, command).posted(), parts, None);
        }
    }

    /// Sends a command, and gives what `read` makes of its reply. A reply that it makes nothing
    /// of ends the connection.
    pub(super) fn call<T>(
        &self,
        command: Command,
        parts: &[&[u8]],
        descriptor: Option<BorrowedFd<'_>>,
        read: impl FnOnce(&Message) -> Option<T>,
    ) -> Result<T, Failure> {
        if self.fork_guard.is_inherited() {
            return Err(Failure::Inherited);
        }
        let mut calls = lock(&self.calls);
        calls.last_id = calls.last_id.wrapping_add(1);
        let request = Header::command(calls.last_id, command);
        self.channel.send(request, parts, descriptor).map_err(|_| Failure::Lost)?;
        let reply = calls.replies.recv_timeout(REPLY_TIME).ok();
        let reply = reply.filter(|reply| reply.header.answers(request));
        if let Some(error) = reply.as_ref().and_then(Message::error) {
            return Err(Failure::Refused(error));
        }
        reply.as_ref().and_then(read).ok_or_else(|| {
            self.channel.close();
            Failure::Lost
        })
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.receiver.stop(|| self.channel.close());
    }
}

fn receive_all(
    channel: &Channel,
    lent: &Mutex<LentMemory>,
    replies: &SyncSender<Message>,
) -> Result<(), Errno> {
    loop {
        if !channel.is_readable_by(Instant::now() + PATIENCE) {
            continue;
        }
        let message = channel.receive(Instant::now() + PATIENCE)?;
        if message.header.is_reply() {
            replies.try_send(message).map_err(|_| Errno::EPROTO)?;
        } else {
            let outcome = lock(lent).serve(&message);
            channel.reply(message.header, outcome)?;
        }
    }
}
