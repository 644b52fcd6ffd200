//! The outbound engine: reads a message's data and cuts it into packets.

use huygens_bus::VolatileSlice;
use huygens_cassini::command::MAX_INLINE_RESTRICTED;
use huygens_cassini::csr::telemetry;
use huygens_cassini::{
    ConnectionSlot, ContextId, MatchId, NicAddress, NodeId, PACKET_PAYLOAD_BYTES, ReturnCode,
};
use huygens_sim_fabric::{Cable, Departure, Filling, Request, RequestKind, Sequence};
use huygens_sim_host::Host;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::Nic;
use crate::dma::{Direction, Fault};
use crate::packet_tracking::{MessageSlot, Packet, SWEEPS_TO_TIME_OUT};

/// The bytes that a command carries itself. They never exceed the inline capacity.
pub(crate) type Payload = SmallVec<[u8; MAX_INLINE_RESTRICTED.next_power_of_two()]>;
/// No atomic's operand is larger.
const MAX_OPERAND_BYTES: usize = 16;

/// A place in local memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Buffer {
    pub(crate) context: ContextId,
    pub(crate) address: NicAddress,
}

impl Buffer {
    #[inline]
    fn offset(self, bytes: u32) -> Self {
        Self { address: self.address.offset(bytes.into()), ..self }
    }
}

/// One queue's message that is being sent, if any.
#[derive(Debug, Default)]
pub(crate) struct Transmission {
    message: Option<Message>,
    /// Follows whatever is read from memory in each packet.
    pub(crate) inline: Payload,
}

#[derive(Debug)]
struct Message {
    slot: MessageSlot,
    /// The header of the next packet. Its offsets are those of the whole message.
    next: Request,
    source: Option<Buffer>,
    sink: Option<Buffer>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sending {
    Idle,
    Sent,
    Waiting,
}

impl Transmission {
    #[inline]
    pub(crate) fn start(
        &mut self,
        slot: MessageSlot,
        first: Request,
        source: Option<Buffer>,
        sink: Option<Buffer>,
    ) {
        self.message = Some(Message { slot, next: first, source, sink });
    }

    pub(crate) fn is_under_way(&self) -> bool {
        self.message.is_some()
    }
}

/// The nodes towards which the cable has had no room: how far each had come then, and for how
/// many sweeps it has come no further.
#[derive(Debug, Default)]
pub(crate) struct Stalls(FxHashMap<NodeId, (u64, u8)>);

impl Stalls {
    /// Old entries go, so that nodes that have left are not remembered for ever.
    pub(crate) fn age(&mut self) {
        self.0.retain(|_, (_, sweeps)| {
            *sweeps += 1;
            *sweeps < u8::MAX
        });
    }

    /// Notes that there is no room towards `node`, and says whether it has taken nothing for a
    /// whole timeout.
    fn has_stalled(&mut self, node: NodeId, progress: u64) -> bool {
        let stall = self.0.entry(node).or_insert((progress, 0));
        if stall.0 != progress {
            *stall = (progress, 0);
        }
        stall.1 >= SWEEPS_TO_TIME_OUT
    }
}

impl Nic {
    /// Sends the next packet or burst of a queue's message, or sets the message aside.
    #[inline]
    pub(crate) fn send_packet(
        &mut self,
        host: &mut impl Host,
        cable: &mut impl Cable,
        transmission: &mut Transmission,
    ) -> Sending {
        let Some(message) = &transmission.message else { return Sending::Idle };
        let mut connection = None;
        if !message.next.restricted {
            let Some(found) = self.connection_for(&message.next) else { return Sending::Waiting };
            if self.is_held_up(found) {
                self.set_aside(found, transmission);
                return Sending::Sent;
            }
            connection = Some(found);
        }
        self.send_on(host, cable, transmission, connection)
    }

    #[inline]
    pub(crate) fn send_on(
        &mut self,
        host: &mut impl Host,
        cable: &mut impl Cable,
        transmission: &mut Transmission,
        connection: Option<ConnectionSlot>,
    ) -> Sending {
        let Some(message) = &mut transmission.message else { return Sending::Idle };
        if self.blocks.tracking.is_cancelled(message.slot) {
            self.abandon(transmission);
            return Sending::Sent;
        }
        let Some(tag) = self.blocks.tracking.next_tag() else { return Sending::Waiting };
        let (slot, offset) = (message.slot, message.next.message_offset);
        let source = message.source.map(|source| source.offset(offset));
        let sink = message.sink.map(|sink| sink.offset(offset));
        let mut packet = Packet { request: message.next, message: slot, connection, source, sink };
        let (request, inline) = (&mut packet.request, transmission.inline.as_slice());
        let node = request.destination.address.node();
        if let Some(connection) = connection {
            let Some(place) = self.next_place(connection) else { return Sending::Waiting };
            request.sequence = place.with_wants_result_stored(!cable.is_lossless(node));
        }
        request.tag = tag;
        cut_packets(request, cable.burst_packets());
        let read_bytes = match (source, request.kind) {
            (None, _) => 0,
            (_, RequestKind::Put) => request.covered_bytes(),
            _ => request.covered_bytes().min(MAX_OPERAND_BYTES),
        };
        request.payload_bytes = (read_bytes + inline.len()) as u16;
        let keeps_all = source.is_some() && self.blocks.tracking.frees_source_early(slot);
        let (departure, mut fault) = self.depart(host, cable, request, source, inline, keeps_all);
        // A packet that cannot leave is tracked as lost.
        let stranded_sweeps = match departure {
            Departure::Sent => None,
            Departure::Unroutable => Some(0),
            Departure::Blocked { progress } if self.blocks.stalls.has_stalled(node, progress) => {
                Some(SWEEPS_TO_TIME_OUT - 1)
            }
            Departure::Blocked { .. } | Departure::Withheld => return Sending::Waiting,
        };
        if keeps_all && stranded_sweeps.is_some() {
            match self.keep_unsent(host, request, source, inline) {
                Ok(()) => {}
                Err(Fault::NotYet) => return Sending::Waiting,
                Err(Fault::Failed(code)) => fault = Some(code),
            }
        }
        let is_last = request.covered_bytes() == message.next.remaining_bytes() || fault.is_some();
        message.next.message_offset += request.covered_bytes() as u32;
        let by_order = if request.restricted {
            telemetry::UNORDERED_REQUESTS
        } else {
            telemetry::ORDERED_REQUESTS
        };
        self.count_packets(telemetry::PACKETS_SENT, request.packets);
        self.count_packets(by_order, request.packets);
        if fault.is_some() {
            (packet.request, packet.source) = (packet.request.without_source(), None);
        } else if keeps_all {
            packet.source = None;
        } else if !inline.is_empty() {
            self.blocks.tracking.keep(tag, inline);
        }
        self.blocks.tracking.track(&packet);
        if let Some(sweeps) = stranded_sweeps {
            self.blocks.tracking.note_stranded(tag, sweeps);
        }
        if is_last {
            transmission.message = None;
            self.finish_sending(slot, fault);
        }
        Sending::Sent
    }

    /// Offers a request to the cable. Also gives the reason if its source could not be read.
    #[inline]
    pub(crate) fn depart(
        &mut self,
        host: &mut impl Host,
        cable: &mut impl Cable,
        request: &Request,
        source: Option<Buffer>,
        inline: &[u8],
        keeps_payload: bool,
    ) -> (Departure, Option<ReturnCode>) {
        let (node, mut fault) = (request.destination.address.node(), None);
        if self.is_cut_off_from(node) {
            return (Departure::Unroutable, None);
        }
        let departure = cable.send(node, request, |payload| {
            match self.fill_payload(host, source, inline, payload) {
                Ok(()) => {
                    if keeps_payload {
                        self.blocks.tracking.keep_all(request.tag, payload);
                    }
                    Filling::Done
                }
                Err(Fault::NotYet) => Filling::Later,
                Err(Fault::Failed(code)) => {
                    fault = Some(code);
                    Filling::Failed
                }
            }
        });
        (departure, fault)
    }

    #[cold]
    fn keep_unsent(
        &mut self,
        host: &mut impl Host,
        request: &Request,
        source: Option<Buffer>,
        inline: &[u8],
    ) -> Result<(), Fault> {
        let mut payload = vec![0; request.payload_bytes.into()];
        self.fill_payload(host, source, inline, payload.as_mut_slice().into())?;
        self.blocks.tracking.keep(request.tag, &payload);
        Ok(())
    }

    #[inline]
    fn fill_payload(
        &mut self,
        host: &mut impl Host,
        source: Option<Buffer>,
        inline: &[u8],
        payload: VolatileSlice<'_>,
    ) -> Result<(), Fault> {
        let mut from_memory = payload;
        if !inline.is_empty()
            && let Ok((head, tail)) = payload.split_at(payload.len() - inline.len())
        {
            tail.copy_from(inline);
            from_memory = head;
        }
        let Some(source) = source else { return Ok(()) };
        self.transfer(host, source.context, source.address, Direction::Read, from_memory)?;
        self.damage(from_memory);
        Ok(())
    }

    /// Gives up on the packets of a message that have not been sent.
    pub(crate) fn abandon(&mut self, transmission: &mut Transmission) {
        self.end_unsent(transmission, ReturnCode::CANCELED);
    }

    pub(crate) fn end_unsent(&mut self, transmission: &mut Transmission, code: ReturnCode) {
        if let Some(message) = transmission.message.take() {
            self.finish_sending(message.slot, Some(code));
        }
    }
}

/// Turns the header of what is left of a message into that of its next packet or burst. A
/// restricted packet is a message of its own.
#[inline]
fn cut_packets(request: &mut Request, burst_packets: u8) {
    request.flush &= request.kind.writes();
    if request.restricted {
        request.sequence = Sequence::NONE;
        request.remote_offset += u64::from(request.message_offset);
        (request.message_bytes, request.message_offset) = (request.covered_bytes() as u32, 0);
        (request.initiator, request.match_bits, request.header_data) = (MatchId::default(), 0, 0);
        return;
    }
    if matches!(request.kind, RequestKind::Put | RequestKind::Get) {
        let packets = request.remaining_bytes().div_ceil(PACKET_PAYLOAD_BYTES);
        request.packets = packets.clamp(1, burst_packets.into()) as u8;
    }
    request.flush &= request.is_last();
}
