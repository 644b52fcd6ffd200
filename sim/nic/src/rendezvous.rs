//! Rendezvous at the target: once a priority entry has matched, the NIC gets the rest of the
//! message from its sender.

use std::collections::VecDeque;

use huygens_cassini::command::{DmaAtomicCommand, ListCommand};
use huygens_cassini::csr::list_engine::{self as engine, Portal};
use huygens_cassini::csr::outbound_engine;
use huygens_cassini::rendezvous::{GetMatchBits, GetUserPointer};
use huygens_cassini::{
    ContextId, Destination, EventQueueId, EventType, FabricAddress, Layout, MatchId, ProcessId,
    ReturnCode,
};
use huygens_sim_fabric::{Cable, PutForm, Request, RequestKind};
use huygens_sim_host::Host;

use crate::Nic;
use crate::completion::Completion;
use crate::counting::Tally;
use crate::list_engine::Fit;
use crate::outbound::{Buffer, Sending, Transmission};
use crate::target_events::request_event;

/// The most packets that the gets send in a step.
const TURN: usize = 64;

/// The gets that the NIC has taken upon itself.
#[derive(Debug, Default)]
pub(crate) struct Gets {
    waiting: VecDeque<(Completion, Request, Option<Buffer>)>,
    /// Only while one is being sent.
    current: Option<Box<Transmission>>,
}

impl Nic {
    /// If `put` is a rendezvous, of which `delivered` bytes have come, asks for the rest of what
    /// fits the entry. With no room for the get or for its REPLY, that is left to software.
    pub(crate) fn continue_rendezvous(
        &mut self,
        portal: &Portal,
        (entry, context): (&ListCommand, ContextId),
        put: &Request,
        fit: &Fit,
        delivered: u32,
    ) {
        let PutForm::Rendezvous { id, .. } = put.form else { return };
        let settings = self.registers.get(engine::RENDEZVOUS_GET);
        let process = put.initiator.process(self.process_bits());
        let address = FabricAddress::new()
            .with_endpoint(
                (settings.get_index() | process.get() << settings.get_pid_shift()) & 0xfff,
            )
            .with_node(put.source);
        let (start, remote_offset) =
            (fit.start.offset(delivered.into()), put.remote_offset.wrapping_add(delivered.into()));
        let queue =
            if entry.event_comm_disable() { EventQueueId::ZERO } else { portal.eq_handle() };
        let is_issued = settings.get_en()
            && self.blocks.gets.waiting.len() < engine::RENDEZVOUS_GETS.info().entries
            && (queue == EventQueueId::ZERO || self.reserve_events(queue, 1));
        if !is_issued || !entry.event_success_disable() {
            let event = request_event(entry.ptlte_index(), put, ReturnCode::OK)
                .with_event_type(EventType::RENDEZVOUS)
                .with_buffer_id(entry.buffer_id())
                .with_initiator(MatchId(address.into_bits()))
                .with_get_issued(is_issued)
                .with_start(start)
                .with_remote_offset(remote_offset)
                .with_mlength(delivered);
            self.post_event(queue, &event);
        }
        if !is_issued {
            return;
        }
        let user_pointer = GetUserPointer::new()
            .with_src_nid(put.source)
            .with_src_pid(process)
            .with_ptlte_index(entry.ptlte_index())
            .with_rendezvous_id(id)
            .with_buffer_id(entry.buffer_id());
        let counts = entry.event_ct_comm() || entry.event_ct_overflow();
        let completion = Completion {
            queue: None,
            event_queue: queue,
            user_pointer: user_pointer.words()[0],
            kind: RequestKind::Get,
            reports_send: false,
            reports_success: !entry.event_success_disable(),
            is_high_rate: false,
            send_tally: Tally::NONE,
            answer_tally: Tally::new(entry.ct(), counts, entry.event_ct_bytes()),
            bytes: fit.taken - delivered,
        };
        let get = Request {
            source: self.registers.get(outbound_engine::SOURCE_NODE).nid(),
            destination: Destination { address, index_extension: settings.get_index_ext() },
            kind: RequestKind::Get,
            flush: false,
            source_error: false,
            form: PutForm::Plain,
            message_bytes: completion.bytes,
            message_offset: 0,
            packets: 1,
            payload_bytes: 0,
            remote_offset,
            initiator: MatchId::new(settings.dfa_nid(), ProcessId::ZERO, self.process_bits()),
            match_bits: GetMatchBits::of_put(put.match_bits, id, settings.transaction_type())
                .words()[0],
            function: DmaAtomicCommand::new().function(),
            ..*put
        };
        let sink = (completion.bytes > 0).then_some(Buffer { context, address: start });
        self.blocks.gets.waiting.push_back((completion, get, sink));
    }

    #[inline]
    pub(crate) fn run_gets(&mut self, host: &mut impl Host, cable: &mut impl Cable) -> bool {
        let gets = &self.blocks.gets;
        (gets.current.is_some() || !gets.waiting.is_empty()) && self.send_gets(host, cable)
    }

    #[inline(never)]
    fn send_gets(&mut self, host: &mut impl Host, cable: &mut impl Cable) -> bool {
        let mut current = self.blocks.gets.current.take().unwrap_or_default();
        let goes_on = |_: &usize| match self.send_packet(host, cable, &mut current) {
            Sending::Sent => true,
            Sending::Waiting => false,
            Sending::Idle => self.start_next_get(&mut current).is_some(),
        };
        let done = (0..TURN).take_while(goes_on).count();
        self.blocks.gets.current = current.is_under_way().then_some(current);
        cable.finish_sending();
        done > 0
    }

    fn start_next_get(&mut self, transmission: &mut Transmission) -> Option<()> {
        let &(completion, get, sink) = self.blocks.gets.waiting.front()?;
        let (slot, message) = self.open_message(completion)?;
        self.blocks.gets.waiting.pop_front();
        transmission.start(slot, Request { message, ..get }, None, sink);
        Some(())
    }
}
