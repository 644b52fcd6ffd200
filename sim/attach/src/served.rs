//! A NIC whose driver is in another process, cabled to this host's shared-memory fabric.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use huygens_bus::{BusError, RandomSource, Signal, Timestamp};
use huygens_cassini::mailbox::MacAddress;
use huygens_cassini::{Chip, NodeId};
use huygens_sim_fabric::shared_memory::{FabricId, SocketWatcher};
use huygens_sim_host::Host;
use huygens_sim_nic::Nic;
use nix::poll::{PollFd, PollFlags, poll};

use crate::faults::{Faults, Saboteur};
use crate::port::{LINGER, Port, TICK};

/// A NIC, its host and its cable, driven by one thread that also answers a client.
///
/// A server calls [`Self::turn`] in a loop. Between calls it answers the client if there is a
/// message, and delivers the interrupts that its host has collected.
#[derive(Debug)]
pub(crate) struct ServedNic<H> {
    /// The model.
    pub(crate) nic: Nic,
    /// The client's memory and interrupts.
    pub(crate) host: H,
    port: Port,
    watcher: SocketWatcher,
    saboteur: Option<Saboteur>,
    origin: Instant,
    next_tick: Timestamp,
    linger_until: Timestamp,
}

impl<H: Host> ServedNic<H> {
    /// Powers a NIC on and joins `fabric` as `node`, or else under any id that is free.
    ///
    /// # Errors
    /// If the address is taken, or the process is out of descriptors or memory.
    pub(crate) fn join(
        chip: Chip,
        fabric: FabricId,
        node: Option<NodeId>,
        host: H,
    ) -> Result<Self, BusError> {
        let (port, start) = (Port::join(fabric, node)?, Timestamp::after_origin(Duration::ZERO));
        let mut nic = Nic::new(chip).with_factory_address(MacAddress::of_node(port.node));
        nic.number_connections_after(RandomSource::new()?.draw() as u32);
        Ok(Self {
            nic,
            host,
            watcher: port.cable.watcher(),
            port,
            saboteur: None,
            origin: Instant::now(),
            next_tick: start,
            linger_until: start,
        })
    }

    /// Gives the NIC these faults. Their times count from now.
    pub(crate) fn set_faults(&mut self, faults: &Faults, seed: u64) {
        self.saboteur = Saboteur::if_needed(self.port.node, faults, seed, self.now());
    }

    fn now(&self) -> Timestamp {
        Timestamp::after_origin(self.origin.elapsed())
    }

    /// The NIC's address on the fabric.
    pub(crate) fn node_id(&self) -> NodeId {
        self.port.node
    }

    /// Steps the NIC once, and says whether `client` is readable or closed.
    ///
    /// If the NIC has had no work for a short while, it first sleeps until the client, a peer or
    /// a timeout needs it: at most a second. It never sleeps after a step that did something.
    pub(crate) fn turn(&mut self, client: BorrowedFd<'_>) -> bool {
        let now = self.now();
        if now >= self.next_tick {
            self.next_tick = now + TICK;
            self.port.tick(&mut self.nic, now);
        }
        let Self { nic, host, port: Port { cable, .. }, .. } = self;
        let worked = match &mut self.saboteur {
            Some(saboteur) => saboteur.step(nic, cable, now, |nic, cable| nic.step(host, cable)),
            None => nic.step(host, cable),
        };
        if worked {
            self.linger_until = now + LINGER;
        }
        if now < self.linger_until {
            return self.watch(client, Duration::ZERO);
        }
        let may_sleep = self.port.cable.prepare_to_sleep();
        let until = if may_sleep { self.port.next_deadline(&self.nic) } else { now };
        let mishap = self.saboteur.as_ref().and_then(Saboteur::next_deadline);
        let until = mishap.map_or(until, |mishap| mishap.min(until));
        let is_readable = self.watch(client, now.until(until));
        self.port.cable.stay_awake();
        is_readable
    }

    fn watch(&mut self, client: BorrowedFd<'_>, timeout: Duration) -> bool {
        let mut watched =
            [self.watcher.as_fd(), client].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        if poll(&mut watched, Signal::poll_timeout(timeout)).is_err() {
            return false;
        }
        let [has_socket_work, is_readable] = watched.map(|watched| watched.any() != Some(false));
        if has_socket_work {
            self.port.cable.serve_sockets();
        }
        is_readable
    }
}
