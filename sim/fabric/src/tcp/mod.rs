//! The cable between NICs on different hosts.
//!
//! Each NIC listens on a port of its own, and its route says where. The first request to a node
//! dials it. No packet is sent or accepted before both ends have proved that they know the
//! secret. Nothing is encrypted.
//!
//! A link that breaks is simply dropped, and its packets are lost. Resending them is the driver's
//! business, as on the card, and the next one dials again.

mod buffer;
mod frame;
mod handshake;
mod link;
mod peers;
mod place;
mod session;
mod settings;

use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant, SystemTime};

pub use frame::MAX_FRAME_BYTES;
pub use handshake::{Challenge, Identity};
use huygens_bus::{BusError, Route, VolatileSlice};
use huygens_cassini::NodeId;
use link::{Ending, Link};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::unistd::geteuid;
use peers::Peers;
pub(crate) use place::Place;
pub use session::{Pause, Session};
pub use settings::{Secret, Settings};
use slab::Slab;
use socket2::Socket;

use crate::shared_memory::FabricId;
use crate::{Cable, Departure, Filling, MAX_BURST_PACKETS, Receiver, Request};

/// Any other epoll token is a link's index.
const LISTENER: u64 = u64::MAX;
/// How long the other end has to prove itself.
const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);
/// With this many callers unproved, the oldest makes way. So strangers cannot use up descriptors.
const MAX_UNPROVED: usize = 256;
/// The least time between two calls to one node.
const REDIAL_DELAY: Duration = Duration::from_millis(20);
/// While the sockets are quiet, one poll in this many pays for a system call to look at them.
const QUIET_POLLS: u32 = 32;
/// The sockets that one look learns of. The next look gets the rest.
const EVENTS_PER_LOOK: usize = 16;

/// What a peer did that ends its link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Breach {
    /// It did not begin as this version's cables do.
    #[error("it is not a NIC of this version of Huygens")]
    OtherProtocol,
    /// Its proof was wrong.
    #[error("it has another secret; give every host the same")]
    OtherSecret,
    /// It wanted another node, or another fabric.
    #[error("it wanted another NIC, perhaps an earlier one on this port")]
    OtherNode,
    /// A checksum was wrong, or a response answered nothing.
    #[error("it sent garbage")]
    Garbage,
    /// A frame was over the limit, or not of the size that its header gives.
    #[error("it sent a frame of the wrong size; the limit is {MAX_FRAME_BYTES} bytes")]
    FrameSize,
}

/// One NIC's connection to a fabric of TCP links.
#[derive(Debug)]
pub(crate) struct TcpCable {
    own: Identity,
    listener: Socket,
    sockets: Epoll,
    peers: Peers,
    links: Slab<Link>,
    /// The links that have something to read, deliver or write.
    busy: Vec<usize>,
    /// A socket has been ready since the last tick.
    is_lively: bool,
    has_just_delivered: bool,
    polls: u32,
}

impl TcpCable {
    pub(crate) fn listen(
        fabric: FabricId,
        node: NodeId,
        settings: &Settings,
    ) -> Result<Self, BusError> {
        let (listener, address) = settings.listen()?;
        let watch = || {
            let sockets = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
            let event = EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, LISTENER);
            sockets.add(&listener, event).map(|()| sockets)
        };
        let place = Place {
            fabric: fabric.to_bytes(),
            address,
            opened_at: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64,
            user: geteuid().as_raw(),
            has_secret: settings.secret.is_some(),
            shares_memory: settings.shares_memory,
        };
        Ok(Self {
            sockets: watch().map_err(BusError::during("watch the TCP cable's socket"))?,
            own: Identity { node, place, secret: settings.secret.clone() },
            listener,
            peers: Peers::default(),
            links: Slab::new(),
            busy: Vec::new(),
            is_lively: false,
            has_just_delivered: false,
            polls: 0,
        })
    }

    pub(crate) fn route(&self) -> Route {
        self.own.place.route()
    }

    /// Notes where `node` is. It dials nothing.
    pub(crate) fn connect(&mut self, node: NodeId, place: Place) -> Result<(), BusError> {
        for outdated in self.peers.learn(&self.own, node, place)?.into_iter().flatten() {
            self.remove(outdated);
        }
        Ok(())
    }

    /// Whether packets for `node` go over this cable.
    #[inline]
    pub(crate) fn reaches(&self, node: NodeId) -> bool {
        self.peers.get(node).is_some_and(|peer| !peer.is_beside_us)
    }

    /// Accepts new links, and notes which have work for [`Cable::receive`]. It never blocks.
    pub(crate) fn serve_sockets(&mut self) {
        let mut events = [EpollEvent::empty(); EVENTS_PER_LOOK];
        let count = self.sockets.wait(&mut events, EpollTimeout::ZERO).unwrap_or(0);
        self.is_lively |= count > 0;
        for event in &events[..count] {
            let token = event.data();
            if token == LISTENER {
                self.accept_some();
            } else if let Some(link) = self.links.get_mut(token as usize) {
                link.note_ready(event.events());
                self.mark_busy(token as usize);
            }
        }
    }

    pub(crate) fn tick(&mut self) {
        self.is_lively = false;
        self.serve_sockets();
    }

    /// Drops the links that have not proved themselves in time, and slims the idle ones.
    pub(crate) fn sweep(&mut self) {
        self.accept_some();
        let mut overdue = Vec::new();
        for (index, link) in &mut self.links {
            if link.session.caller().is_none() && link.made_at.elapsed() > HANDSHAKE_LIMIT {
                overdue.push(index);
            } else if !std::mem::take(&mut link.was_used) {
                link.session.release_memory();
            }
        }
        for index in overdue {
            self.end(index, &io::Error::from(io::ErrorKind::TimedOut).into());
        }
    }

    /// Whether nothing will happen until its descriptor is readable.
    pub(crate) fn is_idle(&self) -> bool {
        self.busy.is_empty()
    }

    /// A flood of callers cannot keep the NIC here: the rest wait for the next caller or sweep.
    fn accept_some(&mut self) {
        for _ in 0..MAX_UNPROVED {
            let link = self.listener.accept().and_then(|(socket, address)| {
                Link::answer(socket, address.as_socket().unwrap_or(self.own.place.address))
            });
            match link.and_then(|link| self.add(link)) {
                Ok(_) => self.limit_unproved(),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => return tracing::warn!("cannot accept a TCP link: {error}"),
            }
        }
    }

    fn limit_unproved(&mut self) {
        let unproved = || self.links.iter().filter(|(_, link)| link.node().is_none());
        if unproved().count() > MAX_UNPROVED
            && let Some((oldest, _)) = unproved().min_by_key(|(_, link)| link.made_at)
        {
            self.remove(oldest);
        }
    }

    fn add(&mut self, link: Link) -> io::Result<usize> {
        let edges = EpollFlags::EPOLLIN
            | EpollFlags::EPOLLOUT
            | EpollFlags::EPOLLRDHUP
            | EpollFlags::EPOLLET;
        self.sockets.add(&link, EpollEvent::new(edges, self.links.vacant_key() as u64))?;
        Ok(self.links.insert(link))
    }

    fn mark_busy(&mut self, index: usize) {
        if !std::mem::replace(&mut self.links[index].is_busy, true) {
            self.busy.push(index);
        }
    }

    fn remove(&mut self, index: usize) {
        let link = self.links.remove(index);
        // A forked child's copy would keep it in the set after we close ours.
        let _ = self.sockets.delete(&link);
        self.busy.retain(|&busy| busy != index);
        if let Some(node) = link.node() {
            self.peers.forget_link(node, index);
        }
    }

    fn end(&mut self, index: usize, ending: &Ending) {
        let link = &self.links[index];
        let mut is_news = false;
        if let Some(peer) = link.node().and_then(|node| self.peers.get_mut(node)) {
            peer.has_left |= matches!(ending, Ending::Farewell);
            // A peer with the wrong secret is dialled again and again, and once is enough to say so.
            is_news = matches!(ending, Ending::Breach(_))
                && !std::mem::replace(&mut peer.was_reported, true);
        }
        if is_news {
            tracing::warn!("dropping the link with {}: {ending}", link.address);
        } else {
            tracing::debug!("the link with {} has ended: {ending}", link.address);
        }
        self.remove(index);
    }

    /// The link that carries requests to `node`, dialled if need be.
    fn link_to(&mut self, node: NodeId) -> Option<usize> {
        let peer = self.peers.get_mut(node)?;
        if peer.outgoing.is_some() || peer.redial_at.is_some_and(|time| Instant::now() < time) {
            return peer.outgoing;
        }
        peer.redial_at = Some(Instant::now() + REDIAL_DELAY);
        let address = peer.place.address;
        let index = Link::dial(node, address).and_then(|link| self.add(link));
        let index = index.inspect_err(|error| tracing::debug!("cannot dial {address}: {error}"));
        self.peers.get_mut(node)?.outgoing = index.as_ref().ok().copied();
        index.ok()
    }

    /// A caller has proved itself. Its route is noted, so that we can send to it unasked. Its older
    /// link goes, since a packet still in that would come after newer ones.
    fn admit(&mut self, index: usize) -> io::Result<()> {
        let link = &self.links[index];
        let (caller, made_at) = (link.session.caller(), link.made_at);
        let Some((node, place)) = caller.and_then(|caller| Some((caller.node, caller.place?)))
        else {
            return Ok(());
        };
        let connected = self.connect(node, place);
        connected.inspect_err(|error| tracing::warn!("{error}")).map_err(io::Error::other)?;
        let outdated = || io::Error::other("a later link has replaced it");
        let peer = self.peers.get_mut(node).filter(|peer| peer.place == place);
        let peer = peer.ok_or_else(outdated)?;
        if peer.incoming.is_some_and(|other| self.links[other].made_at > made_at) {
            return Err(outdated());
        }
        if let Some(older) = peer.incoming.replace(index) {
            self.remove(older);
        }
        Ok(())
    }

    fn serve_link(&mut self, index: usize, receiver: &mut impl Receiver) -> Result<bool, Ending> {
        let has_just_opened = self.links[index].listen(&self.own)?;
        if has_just_opened {
            self.admit(index)?;
        }
        Ok(self.links[index].deliver(receiver)? || has_just_opened)
    }
}

/// Readable when a socket needs [`TcpCable::serve_sockets`].
impl AsFd for TcpCable {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.sockets.0.as_fd()
    }
}

impl Drop for TcpCable {
    fn drop(&mut self) {
        for (_, link) in &mut self.links {
            link.session.say_farewell();
            link.flush();
        }
        // Closing is not enough while a forked child holds a copy.
        let _ = self.listener.shutdown(Shutdown::Both);
    }
}

impl Cable for TcpCable {
    fn burst_packets(&self) -> u8 {
        MAX_BURST_PACKETS
    }

    fn send(
        &mut self,
        node: NodeId,
        request: &Request,
        fill: impl FnOnce(VolatileSlice<'_>) -> Filling,
    ) -> Departure {
        let Some(index) = self.link_to(node) else { return Departure::Unroutable };
        self.is_lively = true;
        let departure = self.links[index].session.send(request, fill);
        if departure == Departure::Sent {
            self.mark_busy(index);
        }
        departure
    }

    fn finish_sending(&mut self) {
        for &index in &self.busy {
            self.links[index].flush();
        }
    }

    fn receive(&mut self, receiver: &mut impl Receiver) -> bool {
        self.polls = self.polls.wrapping_add(1);
        // What follows a packet is often the step that sends the next, which a look would delay.
        if self.is_lively && !self.has_just_delivered || self.polls.is_multiple_of(QUIET_POLLS) {
            self.serve_sockets();
        }
        let (mut took_any, mut position) = (false, 0);
        // Serving one link can remove another. Then a third may be passed over, until next time.
        while let Some(&index) = self.busy.get(position) {
            match self.serve_link(index, receiver) {
                Ok(took_some) => took_any |= took_some,
                Err(ending) => self.end(index, &ending),
            }
            position += usize::from(self.links.contains(index));
        }
        self.busy.retain(|&index| {
            let link = &mut self.links[index];
            link.is_busy = link.has_work();
            link.is_busy
        });
        self.has_just_delivered = took_any;
        took_any
    }
}

#[cfg(test)]
mod tests;
