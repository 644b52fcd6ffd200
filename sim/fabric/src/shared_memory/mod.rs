//! The cable between NICs in different processes of one user on one host.
//!
//! The first request to a node opens a link to it. Links that carry traffic are *hot*, and are
//! polled. Idle ones are parked: their writer then rings the reader's bell, which is one word for
//! all links, and makes a system call only if the reader has gone to sleep.

mod bell;
mod link;
mod ring;
mod socket;

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use bell::{BELL_BYTES, Bell};
use huygens_bus::{BusError, Memory, Signal, VolatileSlice, sealed_file};
use huygens_cassini::NodeId;
use link::Link;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use ring::Watch;
use rustc_hash::FxHashMap;
use slab::Slab;
pub use socket::FabricId;
use socket::{Connection, Listener};

use crate::{Cable, Departure, Filling, MAX_BURST_PACKETS, Receiver, Request};

/// An epoll token is a link's index, with this bit set for its peer's exit.
const PEER_EXITED: u64 = 1 << 32;
const LISTENER: u64 = u64::MAX;
/// Another cable's descriptor, which is watched only to end a sleep.
const OTHER_CABLE: u64 = u64::MAX - 1;

/// One NIC's connection to a fabric of shared memory.
#[derive(Debug)]
pub struct SharedMemoryCable {
    fabric: FabricId,
    node: NodeId,
    listener: Listener,
    sockets: Arc<Epoll>,
    bell: Bell,
    bell_file: OwnedFd,
    links: Slab<Link>,
    links_made: u64,
    /// The link that carries requests to each node.
    routes: FxHashMap<NodeId, usize>,
    /// The route last looked up.
    recent_route: Option<(NodeId, usize)>,
    hot: Vec<(usize, Watch)>,
    /// The link last sent on, if its peer has yet to be told.
    unannounced: Option<usize>,
}

/// Waits for a cable's sockets without holding the cable.
#[derive(Debug)]
pub struct SocketWatcher(Arc<Epoll>);

impl SocketWatcher {
    /// Sleeps until a socket needs [`SharedMemoryCable::serve_sockets`], which makes it return
    /// true, or until `signal` is raised or `timeout` passes. It lowers the signal.
    pub fn wait(&self, signal: &Signal, timeout: Duration) -> bool {
        let mut watched =
            [self.0.0.as_fd(), signal.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        if poll(&mut watched, Signal::poll_timeout(timeout)).is_err() {
            return false;
        }
        let [has_socket_work, is_raised] = watched.map(|watched| watched.any() == Some(true));
        if is_raised {
            signal.take();
        }
        has_socket_work
    }
}

/// Readable when a socket needs [`SharedMemoryCable::serve_sockets`].
impl AsFd for SocketWatcher {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.0.as_fd()
    }
}

impl SharedMemoryCable {
    /// Joins `fabric` as `node`.
    ///
    /// # Errors
    /// [`BusError::NodeIdInUse`], or a lack of descriptors or memory.
    pub fn join(fabric: FabricId, node: NodeId) -> Result<Self, BusError> {
        let listener = Listener::claim(fabric, node)?;
        let watch = || {
            let sockets = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
            // Edge-triggered, so that a link that cannot be accepted does not cause a spin.
            let flags = EpollFlags::EPOLLIN | EpollFlags::EPOLLET;
            sockets.add(&listener, EpollEvent::new(flags, LISTENER)).map(|()| sockets)
        };
        let sockets = Arc::new(watch().map_err(BusError::during("watch the fabric's socket"))?);
        let bell_file = sealed_file(BELL_BYTES).map_err(BusError::during("create a memfd"))?;
        Ok(Self {
            fabric,
            node,
            listener,
            sockets,
            bell: Bell(Memory::shared(&bell_file, BELL_BYTES)?.into()),
            bell_file,
            links: Slab::new(),
            links_made: 0,
            routes: FxHashMap::default(),
            recent_route: None,
            hot: Vec::new(),
            unannounced: None,
        })
    }

    /// A way to wait for [`Self::serve_sockets`] to have work.
    pub fn watcher(&self) -> SocketWatcher {
        SocketWatcher(Arc::clone(&self.sockets))
    }

    /// Accepts new links, and notices wake-ups and departed peers. It never blocks.
    pub fn serve_sockets(&mut self) {
        let mut events = [EpollEvent::empty(); 32];
        let count = self.sockets.wait(&mut events, EpollTimeout::ZERO).unwrap_or(0);
        for token in events[..count].iter().map(EpollEvent::data) {
            if token == LISTENER {
                self.accept_all();
            } else if token != OTHER_CABLE {
                self.serve_link((token & !PEER_EXITED) as usize, token & PEER_EXITED != 0);
            }
        }
    }

    /// Stops polling the links that have carried nothing since the last call.
    pub fn park_idle_links(&mut self) {
        self.park_if(|link| !std::mem::take(&mut link.was_used));
    }

    /// Looks at every link and at the listener, in case a hint was lost or trampled on.
    pub fn sweep(&mut self) {
        self.accept_all();
        self.heat_where(|_, link| link.has_packet());
    }

    /// Asks peers to wake us through the sockets. Returns false if there is work to do first.
    pub fn prepare_to_sleep(&mut self) -> bool {
        self.park_if(|_| true);
        self.bell.set_asleep(true);
        self.answer_bell();
        self.hot.is_empty()
    }

    /// Has `descriptor` wake the watcher the next time that it is readable, and says if it will.
    pub(crate) fn wake_once_for(&self, descriptor: BorrowedFd<'_>) -> bool {
        let mut event =
            EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLONESHOT, OTHER_CABLE);
        let rearmed = self.sockets.modify(descriptor, &mut event);
        rearmed.or_else(|_| self.sockets.add(descriptor, event)).is_ok()
    }

    /// Tells peers that someone is polling again.
    pub fn stay_awake(&self) {
        self.bell.set_asleep(false);
    }

    fn accept_all(&mut self) {
        loop {
            match self.listener.accept() {
                Ok(connection) => match self.add(Link::accepted(connection)) {
                    Ok(index) => self.serve_link(index, false),
                    Err(error) => tracing::warn!("cannot watch a new link: {error}"),
                },
                Err(Errno::EACCES) => tracing::debug!("refused a link from another user"),
                Err(Errno::ECONNABORTED | Errno::ECONNREFUSED | Errno::EINTR) => {}
                Err(Errno::EAGAIN) => return,
                Err(error) => return tracing::warn!("cannot accept a link: {error}"),
            }
        }
    }

    fn serve_link(&mut self, index: usize, has_exited: bool) {
        let Some(link) = self.links.get_mut(index).filter(|link| !link.is_closing) else { return };
        let outcome = link.read_socket(self.bell_file.as_fd());
        if outcome.is_err() || has_exited {
            tracing::debug!("a link is closing: {outcome:?}");
            self.start_closing(index);
        }
        self.heat(index);
    }

    fn add(&mut self, mut link: Link) -> nix::Result<usize> {
        let entry = self.links.vacant_entry();
        let index = entry.key();
        let watch = |descriptor: BorrowedFd<'_>, token| {
            self.sockets.add(descriptor, EpollEvent::new(EpollFlags::EPOLLIN, token))
        };
        watch(link.connection.as_fd(), index as u64)?;
        if let Some(process) = link.connection.process() {
            // Without it, the socket's closing and the NIC's timeouts still tell.
            let _ = watch(process, index as u64 | PEER_EXITED);
        }
        self.links_made += 1;
        link.serial = self.links_made;
        entry.insert(link);
        Ok(index)
    }

    fn start_closing(&mut self, index: usize) {
        let link = &mut self.links[index];
        link.is_closing = true;
        // A forked child's copies would keep them in the set after we close ours.
        for descriptor in link.connection.process().into_iter().chain([link.connection.as_fd()]) {
            let _ = self.sockets.delete(descriptor);
        }
        self.routes.retain(|_, route| *route != index);
        self.recent_route = None;
        if let Some((_, watch)) = self.hot.iter_mut().find(|(hot, _)| *hot == index) {
            *watch = Watch::default();
        }
    }

    #[inline(never)]
    fn route_to(&mut self, node: NodeId) -> Result<usize, Departure> {
        let index = self.routes.get(&node).copied().map_or_else(|| self.open_link(node), Ok)?;
        self.recent_route = Some((node, index));
        Ok(index)
    }

    #[cold]
    fn remove_hot(&mut self, position: usize, holds_garbage: bool) {
        if holds_garbage {
            tracing::warn!("dropping a link whose ring holds garbage");
        }
        let (index, _) = self.hot.swap_remove(position);
        self.start_closing(index);
        self.links.remove(index);
    }

    #[cold]
    fn open_link(&mut self, node: NodeId) -> Result<usize, Departure> {
        let mut open = || -> io::Result<usize> {
            let connection = Connection::open(self.fabric, node)?;
            let link = Link::open(connection, self.node, self.bell_file.as_fd(), node)?;
            Ok(self.add(link)?)
        };
        let index = open().map_err(|error| match error.kind() {
            io::ErrorKind::WouldBlock => Departure::Blocked { progress: 0 },
            io::ErrorKind::ConnectionRefused | io::ErrorKind::BrokenPipe => Departure::Unroutable,
            _ => {
                tracing::warn!("cannot open a link to node {node}: {error}");
                Departure::Unroutable
            }
        })?;
        self.routes.insert(node, index);
        Ok(index)
    }

    #[inline(always)]
    fn heat(&mut self, index: usize) {
        let link = &mut self.links[index];
        if !link.is_hot {
            link.is_hot = true;
            link.unpark();
            self.hot.push((index, Watch::default()));
        }
    }

    #[cold]
    fn heat_where(&mut self, is_wanted: impl Fn(usize, &Link) -> bool) {
        for index in 0..self.links.capacity() {
            if self.links.get(index).is_some_and(|link| is_wanted(index, link)) {
                self.heat(index);
            }
        }
    }

    #[inline(always)]
    fn answer_bell(&mut self) {
        let rung = self.bell.take();
        if rung != 0 {
            self.heat_where(|index, link| rung & Bell::bit_of(index) != 0 && link.has_packet());
        }
    }

    fn park_if(&mut self, mut is_idle: impl FnMut(&mut Link) -> bool) {
        self.hot.retain(|&(index, _)| {
            let link = &mut self.links[index];
            link.is_hot = link.is_closing || !(is_idle(link) && link.park(Bell::bit_of(index)));
            link.is_hot
        });
    }
}

impl Cable for SharedMemoryCable {
    /// Between cores that share no cache, long copies run several times as fast as short ones.
    #[inline]
    fn burst_packets(&self) -> u8 {
        MAX_BURST_PACKETS
    }

    #[inline]
    fn is_lossless(&self, _: NodeId) -> bool {
        true
    }

    #[inline(always)]
    fn send(
        &mut self,
        node: NodeId,
        request: &Request,
        fill: impl FnOnce(VolatileSlice<'_>) -> Filling,
    ) -> Departure {
        let index = match self.recent_route {
            Some((recent, index)) if recent == node => index,
            _ => match self.route_to(node) {
                Ok(index) => index,
                Err(departure) => return departure,
            },
        };
        self.heat(index);
        let continues_a_run = self.unannounced == Some(index);
        let departure = self.links[index].send(request, continues_a_run, fill);
        if departure == Departure::Sent && !continues_a_run {
            self.finish_sending();
            self.unannounced = Some(index);
        }
        departure
    }

    #[inline]
    fn finish_sending(&mut self) {
        if let Some(link) = self.unannounced.take().and_then(|index| self.links.get_mut(index)) {
            link.announce();
        }
    }

    #[inline(always)]
    fn receive(&mut self, receiver: &mut impl Receiver) -> bool {
        self.answer_bell();
        let mut took_any = false;
        let mut position = 0;
        while let Some(idle) = self.hot[position..].iter().position(|(_, watch)| !watch.is_idle()) {
            position += idle;
            let (index, watch) = &mut self.hot[position];
            let link = &mut self.links[*index];
            let outcome = if link.has_packet() { link.receive(receiver) } else { Ok(false) };
            took_any |= outcome == Ok(true);
            if outcome.is_err() || link.is_closing && !link.has_packet() {
                self.remove_hot(position, outcome.is_err());
            } else {
                link.aim(watch);
                position += 1;
            }
        }
        took_any
    }
}

#[cfg(test)]
mod tests;
