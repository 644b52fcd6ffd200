//! The outbound engine: reads a message's data and cuts it into packets.

use huygens_bus::VolatileSlice;
use huygens_cassini::csr::telemetry;
use huygens_cassini::{
    ConnectionSlot, ContextId, MatchId, NicAddress, NodeId, PACKET_PAYLOAD_BYTES, ReturnCode,
};
use huygens_sim_fabric::{Cable, Departure, Filling, Request, RequestKind};
use huygens_sim_host::Host;
use rustc_hash::FxHashMap;

use crate::Nic;
use crate::dma::{Direction, Fault};
use crate::packet_tracking::{MessageSlot, Packet, SWEEPS_TO_TIME_OUT};
use crate::payload::Payload;

/// No atomic's operand is larger.
const MAX_OPERAND_BYTES: usize = 16;

/// A place in local memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Buffer {
    pub(crate) context: ContextId,
    pub(crate) address: NicAddress,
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
    /// The next packet, as far as it is known before its turn. It is finished in place.
    next: Packet,
    unsent_bytes: u32,
    flushes: bool,
}

impl Message {
    /// Makes `next` cover one packet or burst. A restricted packet is a message of its own.
    #[inline(always)]
    fn cut(&mut self, burst_packets: u8) -> u32 {
        const PACKET: u32 = PACKET_PAYLOAD_BYTES as u32;
        let request = &mut self.next.request;
        let may_burst =
            !request.restricted && matches!(request.kind, RequestKind::Put | RequestKind::Get);
        request.packets = if may_burst && self.unsent_bytes > PACKET {
            self.unsent_bytes.div_ceil(PACKET).min(burst_packets.into()) as u8
        } else {
            1
        };
        let bytes = self.unsent_bytes.min(u32::from(request.packets) * PACKET);
        request.flush = self.flushes && (request.restricted || bytes == self.unsent_bytes);
        if request.restricted {
            request.message_bytes = bytes;
        }
        bytes
    }

    fn advance(&mut self, bytes: u32) {
        let Packet { request, source, sink, .. } = &mut self.next;
        self.unsent_bytes -= bytes;
        if request.restricted {
            request.remote_offset += u64::from(bytes);
        } else {
            request.message_offset += bytes;
        }
        for buffer in [source, sink].into_iter().flatten() {
            buffer.address = buffer.address.offset(bytes.into());
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sending {
    Idle,
    Sent,
    Waiting,
}

impl Transmission {
    #[inline(always)]
    pub(crate) fn start(
        &mut self,
        slot: MessageSlot,
        mut request: Request,
        source: Option<Buffer>,
        sink: Option<Buffer>,
    ) {
        if request.restricted {
            (request.initiator, request.match_bits, request.header_data) =
                (MatchId::default(), 0, 0);
        }
        self.message = Some(Message {
            next: Packet { request, message: slot, connection: None, source, sink },
            unsent_bytes: request.message_bytes,
            flushes: request.flush && request.kind.writes(),
        });
    }

    #[inline]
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
    #[cold]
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
    #[inline(always)]
    pub(crate) fn send_packet(
        &mut self,
        host: &mut impl Host,
        cable: &mut impl Cable,
        transmission: &mut Transmission,
    ) -> Sending {
        let Some(message) = &transmission.message else { return Sending::Idle };
        let mut connection = None;
        let request = &message.next.request;
        if !request.restricted {
            let Some(found) = self.connection_for(request) else { return Sending::Waiting };
            if self.is_held_up(found) {
                self.set_aside(found, transmission);
                return Sending::Sent;
            }
            connection = Some(found);
        }
        self.send_on(host, cable, transmission, connection)
    }

    #[inline(always)]
    pub(crate) fn send_on(
        &mut self,
        host: &mut impl Host,
        cable: &mut impl Cable,
        transmission: &mut Transmission,
        connection: Option<ConnectionSlot>,
    ) -> Sending {
        let Some(message) = &mut transmission.message else { return Sending::Idle };
        let (slot, source) = (message.next.message, message.next.source);
        if self.blocks.tracking.is_cancelled(slot) {
            self.abandon(transmission);
            return Sending::Sent;
        }
        let Some(tag) = self.blocks.tracking.next_tag() else { return Sending::Waiting };
        let bytes = message.cut(cable.burst_packets());
        message.next.connection = connection;
        let (request, inline) = (&mut message.next.request, transmission.inline.as_slice());
        let node = request.destination.address.node();
        if let Some(connection) = connection {
            let Some(place) = self.next_place(connection) else { return Sending::Waiting };
            request.sequence = place.with_wants_result_stored(!cable.is_lossless(node));
        }
        request.tag = tag;
        let read_bytes = match (source, request.kind) {
            (None, _) => 0,
            (_, RequestKind::Put) => bytes as usize,
            _ => MAX_OPERAND_BYTES.min(bytes as usize),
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
        let by_order = if request.restricted {
            telemetry::UNORDERED_REQUESTS
        } else {
            telemetry::ORDERED_REQUESTS
        };
        self.count_packets(telemetry::PACKETS_SENT, request.packets);
        self.count_packets(by_order, request.packets);
        let tracked = self.blocks.tracking.track(&message.next);
        if fault.is_some() {
            (tracked.request, tracked.source) = (tracked.request.without_source(), None);
        } else if keeps_all {
            tracked.source = None;
        } else if !inline.is_empty() {
            self.blocks.tracking.keep(tag, inline);
        }
        if let Some(sweeps) = stranded_sweeps {
            self.blocks.tracking.note_stranded(tag, sweeps);
        }
        if bytes == message.unsent_bytes || fault.is_some() {
            transmission.message = None;
            self.finish_sending(slot, fault);
        } else {
            message.advance(bytes);
        }
        Sending::Sent
    }

    /// Offers a request to the cable. Also gives the reason if its source could not be read.
    #[inline(always)]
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
        let departure = cable.send(
            node,
            request,
            #[inline(always)]
            |payload| match self.fill_payload(host, source, inline, payload) {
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
            },
        );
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

    #[inline(always)]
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
            self.finish_sending(message.next.message, Some(code));
        }
    }
}
