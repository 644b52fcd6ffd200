//! What a trace shows of a packet. The simulator's own headers stay out of sight, so they can change.

use std::time::Duration;

use huygens::{NodeId, ReturnCode};
use huygens_sim_fabric::switch::{Crossing, Header};
use huygens_sim_fabric::{Request, RequestKind};

/// One packet of a [trace](crate::Cluster::take_trace). Two are equal only if all their bits and
/// their times are.
///
/// ```
/// use huygens::Access;
/// use huygens_sim_testkit::{Cluster, PacketKind};
///
/// let mut cluster = Cluster::new(1);
/// let (initiator, target) = (cluster.add_node()?, cluster.add_node()?);
/// let region = target.allocate(8, Access::REMOTE_WRITE)?;
/// let remote = initiator.connect(&region.descriptor())?;
///
/// cluster.start_trace();
/// initiator.endpoint()?.inject(b"hello", remote.at(0))?;
/// let [put, answer] = &cluster.take_trace()[..] else { panic!("that is one round trip") };
/// assert_eq!((put.kind(), put.payload()), (PacketKind::Put, &b"hello"[..]));
/// assert_eq!((answer.kind(), answer.receiver()), (PacketKind::Response, put.sender()));
/// # Ok::<(), Box<dyn std::error::Error + Send + Sync>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Packet(pub(crate) Crossing);

/// What a [`Packet`] asks for, or that it answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PacketKind {
    /// To write its payload. Messages and requests to an agent are puts too.
    Put,
    /// To read.
    Get,
    /// To combine its payload with the target's memory.
    Atomic,
    /// The same, and to answer with the old value.
    FetchingAtomic,
    /// The answer to any of those.
    Response,
}

impl Packet {
    /// What it is.
    pub fn kind(&self) -> PacketKind {
        self.request().map_or(PacketKind::Response, |request| match request.kind {
            RequestKind::Put => PacketKind::Put,
            RequestKind::Get => PacketKind::Get,
            RequestKind::Atomic => PacketKind::Atomic,
            RequestKind::FetchingAtomic => PacketKind::FetchingAtomic,
        })
    }

    /// The node that sent it.
    pub fn sender(&self) -> NodeId {
        self.0.from
    }

    /// The node that it goes to.
    pub fn receiver(&self) -> NodeId {
        self.0.to
    }

    /// When it gets there, on [the cluster's clock](crate::Cluster::elapsed).
    pub fn arrival(&self) -> Duration {
        self.0.arrival.since_origin()
    }

    /// The data that it carries.
    pub fn payload(&self) -> &[u8] {
        &self.0.payload
    }

    /// Whether it asks the target's NIC to make its writes visible before answering.
    pub fn flushes(&self) -> bool {
        self.request().is_some_and(|request| request.flush)
    }

    /// Whether it is a request with no key and no place in an order.
    pub fn is_restricted(&self) -> bool {
        self.request().is_some_and(|request| request.restricted)
    }

    /// Whether it is a request on a group's tree in the switch.
    pub fn is_multicast(&self) -> bool {
        self.request().is_some_and(|request| request.destination.address.as_multicast().is_some())
    }

    /// How its request went, if it is a response.
    pub fn return_code(&self) -> Option<ReturnCode> {
        match &self.0.header {
            Header::Request(_) => None,
            Header::Response(response) => Some(response.code),
        }
    }

    fn request(&self) -> Option<&Request> {
        match &self.0.header {
            Header::Request(request) => Some(request),
            Header::Response(_) => None,
        }
    }
}
