//! A NIC served to another process by the vfio-user protocol.

mod client;
mod commands;
mod host;
mod listener;

use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use client::Client;
use host::ClientHost;
use huygens_bus::{BusError, RandomSource};
use huygens_cassini::NodeId;
use listener::Listener;
use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};

use crate::InProcess;
use crate::served::ServedNic;

const STOP: u64 = 0;
const LISTENER: u64 = 1;
const CLIENT: u64 = 2;
/// The stop, the listener, and the client's three.
const MAX_WATCHED: usize = 5;

/// Serves one NIC to one client at a time. The socket's file is removed when this is dropped.
#[derive(Debug)]
pub struct VfioUserServer {
    served: ServedNic<ClientHost>,
    listener: Listener,
    epoll: Epoll,
}

impl VfioUserServer {
    /// Powers a Cassini 1 on, cables it to the fabric of this name, and listens at `socket`.
    ///
    /// # Errors
    /// If `socket` is in use or is not a socket, or the process is out of descriptors.
    pub fn bind(socket: &Path, fabric: &[u8]) -> Result<Self, BusError> {
        Self::bind_as(socket, &InProcess::on_fabric(fabric))
    }

    /// Like [`Self::bind`], with the chip, fabric, node id, defects and faults of `nic`. A served
    /// NIC has no strict mode and no TCP cable.
    ///
    /// # Errors
    /// As [`Self::bind`], or if the node id is taken.
    pub fn bind_as(socket: &Path, nic: &InProcess) -> Result<Self, BusError> {
        let mut served = ServedNic::join(nic.chip, nic.fabric, nic.node, ClientHost::new(None))?;
        served.nic.plant(nic.defects);
        served.set_faults(&nic.faults, nic.seed.unwrap_or(RandomSource::new()?.draw()));
        let this = Self {
            served,
            listener: Listener::bind(socket)?,
            epoll: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)
                .map_err(BusError::during("create an epoll instance"))?,
        };
        this.watch(this.listener.as_fd(), LISTENER)?;
        Ok(this)
    }

    /// The NIC's address on the fabric, which its factory address gives to each client.
    pub fn node_id(&self) -> NodeId {
        self.served.node_id()
    }

    /// Serves clients until `stop` is readable. Nothing that a client does ends it.
    ///
    /// # Errors
    /// If the process is out of descriptors.
    pub fn run(mut self, stop: BorrowedFd<'_>) -> Result<(), BusError> {
        self.watch(stop, STOP)?;
        let mut events = [EpollEvent::empty(); MAX_WATCHED];
        loop {
            if !self.served.turn(self.epoll.0.as_fd()) {
                continue;
            }
            let count = self.epoll.wait(&mut events, EpollTimeout::ZERO).unwrap_or(0);
            let is_ready = |token| events[..count].iter().any(|event| event.data() == token);
            if is_ready(STOP) {
                return Ok(());
            }
            if is_ready(CLIENT)
                && let Err(cause) = self.answer()
            {
                self.dismiss(cause);
            }
            // A client that has left may still have messages to be read before that shows.
            if is_ready(LISTENER) && !is_ready(CLIENT) {
                self.admit()?;
            }
        }
    }

    fn watch(&self, descriptor: BorrowedFd<'_>, token: u64) -> Result<(), BusError> {
        let event = EpollEvent::new(EpollFlags::EPOLLIN, token);
        self.epoll.add(descriptor, event).map_err(BusError::during("watch a socket"))
    }

    fn admit(&mut self) -> Result<(), BusError> {
        let Some(channel) = self.listener.accept()? else { return Ok(()) };
        let process = channel.peer();
        if let Some(holder) = self.served.host.client.as_ref().map(|client| client.channel.peer()) {
            tracing::debug!("turned process {process} away, since {holder} holds the NIC");
            channel.close();
            return Ok(());
        }
        let client = Client::new(channel)?;
        client.descriptors().try_for_each(|descriptor| self.watch(descriptor, CLIENT))?;
        self.served.host = ClientHost::new(Some(client));
        tracing::debug!("process {process} holds the NIC");
        Ok(())
    }

    fn answer(&mut self) -> Result<(), Errno> {
        let ServedNic { nic, host, .. } = &mut self.served;
        let Some(message) = host.client.as_mut().map_or(Ok(None), Client::next_command)? else {
            return Ok(());
        };
        let header = message.header;
        let outcome = commands::carry_out(nic, host, message);
        if let Err(cause) = outcome {
            tracing::debug!("refused {:?}: {cause}", header.command);
        }
        host.client.as_ref().map_or(Ok(()), |client| client.channel.reply(header, outcome))
    }

    /// Forgets the client's memory and eventfds, and resets the NIC for the next one.
    fn dismiss(&mut self, cause: Errno) {
        let host = std::mem::replace(&mut self.served.host, ClientHost::new(None));
        for descriptor in host.client.iter().flat_map(Client::descriptors) {
            let _ = self.epoll.delete(descriptor);
        }
        self.served.nic.reset_function();
        match cause {
            Errno::ECONNRESET | Errno::EPIPE => tracing::debug!("the client has left"),
            _ => tracing::warn!("dropped a client that broke the protocol: {}", cause.desc()),
        }
    }
}
