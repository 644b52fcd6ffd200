//! What a NIC is plugged into.

use huygens_bus::VolatileSlice;
use huygens_cassini::NodeId;

use crate::{Request, Response};

/// Carries requests and their responses. Between two NICs, each kind stays in order.
///
/// Payloads are lent in place, so that a NIC can move them by DMA with no copy in between.
pub trait Cable {
    /// The most packets that it carries as one burst.
    fn burst_packets(&self) -> u8;

    /// Whether every response from `node` arrives, and in order, for as long as both NICs live.
    /// If so, the target is spared storing its results.
    fn is_lossless(&self, _node: NodeId) -> bool {
        false
    }

    /// Sends `request` to `node`. If there is room, `fill` gets the space for the payload.
    fn send(
        &mut self,
        node: NodeId,
        request: &Request,
        fill: impl FnOnce(VolatileSlice<'_>) -> Filling,
    ) -> Departure;

    /// Makes sure that the requests sent so far get noticed. Until then, they may be held back.
    fn finish_sending(&mut self);

    /// Offers `receiver` a bounded batch of what has arrived, and says whether it took any.
    fn receive(&mut self, receiver: &mut impl Receiver) -> bool;
}

/// How the filling of a payload went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filling {
    /// It is in place.
    Done,
    /// It cannot be read. Send the request [without it](Request::without_source).
    Failed,
    /// It cannot be read yet. Send nothing.
    Later,
}

/// What became of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Departure {
    /// It is on its way.
    Sent,
    /// Its payload could not be read yet.
    Withheld,
    /// There is no room yet.
    Blocked {
        /// Changes whenever that node takes a packet, which tells a busy node from a stopped one.
        progress: u64,
    },
    /// No such node is there.
    Unroutable,
}

/// The NIC at the end of a cable.
pub trait Receiver {
    /// Handles a request. `reply` is room for [`Request::reply_bytes`]. The cable has checked that
    /// the request comes from its `source`, and nothing else.
    fn request(
        &mut self,
        request: &Request,
        payload: VolatileSlice<'_>,
        reply: VolatileSlice<'_>,
    ) -> Reception<Option<Response>>;

    /// Handles a response from `node`.
    fn response(
        &mut self,
        node: NodeId,
        response: &Response,
        payload: VolatileSlice<'_>,
    ) -> Reception<()>;
}

/// Whether a receiver is done with a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reception<Answer> {
    /// It is. A request that gets no response was discarded.
    Done(Answer),
    /// Offer the same packet again later, and hold back those behind it.
    Later,
}
