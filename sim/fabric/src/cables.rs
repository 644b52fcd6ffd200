//! All the cables of a NIC that runs in real time.

use std::os::fd::AsFd;

use huygens_bus::{BusError, Route, VolatileSlice};
use huygens_cassini::NodeId;

use crate::shared_memory::{FabricId, SharedMemoryCable, SocketWatcher};
use crate::tcp::{self, Place, TcpCable};
use crate::{Cable, Departure, Filling, Receiver, Request};

/// A NIC's shared-memory cable, and its TCP cable if it has one. A node's route decides which
/// carries its packets. One with no route is looked for on this host.
#[derive(Debug)]
pub struct Cables {
    fabric: FabricId,
    node: NodeId,
    local: SharedMemoryCable,
    remote: Option<Box<TcpCable>>,
}

impl Cables {
    /// Joins `fabric` on this host as `node`.
    ///
    /// # Errors
    /// [`BusError::NodeIdInUse`], or a lack of descriptors or memory.
    pub fn join(fabric: FabricId, node: NodeId) -> Result<Self, BusError> {
        Ok(Self { fabric, node, local: SharedMemoryCable::join(fabric, node)?, remote: None })
    }

    /// Adds the TCP cable.
    ///
    /// # Errors
    /// If the address needs a secret or is not this host's, or no port is free.
    pub fn listen(&mut self, settings: &tcp::Settings) -> Result<(), BusError> {
        self.remote = Some(Box::new(TcpCable::listen(self.fabric, self.node, settings)?));
        Ok(())
    }

    /// What a peer needs in order to reach this NIC.
    pub fn route(&self) -> Route {
        self.remote.as_ref().map_or(self.fabric.route(), |remote| remote.route())
    }

    /// Makes `node` routable. It sends nothing.
    ///
    /// # Errors
    /// If `route` leads where these cables do not, or another host has the same node id.
    pub fn connect(&mut self, node: NodeId, route: &Route) -> Result<(), BusError> {
        match (Place::from_route(route), &mut self.remote) {
            (Some(place), Some(remote)) => remote.connect(node, place),
            (Some(_), None) => Err(BusError::NoRoute {
                node,
                problem: "it has a TCP cable, and this NIC has none; give both the same HUYGENS_CABLE and HUYGENS_LISTEN",
            }),
            (None, _) if [Route::LOCAL, self.fabric.route()].contains(route) => Ok(()),
            (None, _) => Err(BusError::OtherFabric(node)),
        }
    }

    /// A way to wait for [`Self::serve_sockets`] to have work.
    pub fn watcher(&self) -> SocketWatcher {
        self.local.watcher()
    }

    /// Accepts new links, and notices wake-ups and departed peers. It never blocks.
    pub fn serve_sockets(&mut self) {
        self.local.serve_sockets();
        self.with_remote(TcpCable::serve_sockets);
    }

    /// Stops polling what has carried nothing since the last call.
    pub fn park_idle_links(&mut self) {
        self.local.park_idle_links();
        self.with_remote(TcpCable::tick);
    }

    /// Looks at every link, in case a hint was lost or a deadline has passed.
    pub fn sweep(&mut self) {
        self.local.sweep();
        self.with_remote(TcpCable::sweep);
    }

    /// Has any packet wake the [watcher](Self::watcher). Returns false if there is work to do first.
    pub fn prepare_to_sleep(&mut self) -> bool {
        // Only a sleeper watches the TCP sockets, or each packet would wake the standby thread.
        let is_watched =
            |remote: &TcpCable| remote.is_idle() && self.local.wake_once_for(remote.as_fd());
        self.remote.as_deref().is_none_or(is_watched) && self.local.prepare_to_sleep()
    }

    /// Tells peers that someone is polling again.
    pub fn stay_awake(&self) {
        self.local.stay_awake();
    }

    #[inline]
    fn with_remote(&mut self, action: impl FnOnce(&mut TcpCable)) {
        if let Some(remote) = &mut self.remote {
            action(remote);
        }
    }
}

impl Cable for Cables {
    #[inline]
    fn burst_packets(&self) -> u8 {
        self.local.burst_packets()
    }

    #[inline]
    fn is_lossless(&self, node: NodeId) -> bool {
        self.remote.as_ref().is_none_or(|remote| !remote.reaches(node))
    }

    #[inline(always)]
    fn send(
        &mut self,
        node: NodeId,
        request: &Request,
        fill: impl FnOnce(VolatileSlice<'_>) -> Filling,
    ) -> Departure {
        match &mut self.remote {
            Some(remote) if remote.reaches(node) => remote.send(node, request, fill),
            _ => self.local.send(node, request, fill),
        }
    }

    #[inline]
    fn finish_sending(&mut self) {
        self.local.finish_sending();
        self.with_remote(TcpCable::finish_sending);
    }

    #[inline(always)]
    fn receive(&mut self, receiver: &mut impl Receiver) -> bool {
        self.local.receive(receiver)
            | self.remote.as_mut().is_some_and(|remote| remote.receive(receiver))
    }
}
