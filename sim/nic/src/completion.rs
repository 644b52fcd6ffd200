//! What the initiator's software learns of a message: its events, and its counts.

use huygens_cassini::csr::{command_queues, telemetry};
use huygens_cassini::event::{InitiatorLongEvent, InitiatorShortEvent};
use huygens_cassini::{
    EventQueueId, EventSize, EventType, Layout, PACKET_PAYLOAD_BYTES, PortalList, ReturnCode,
    TransmitQueueId,
};
use huygens_sim_fabric::RequestKind;

use crate::Nic;
use crate::counting::Tally;
use crate::event_engine::Side;

/// What a command asked to be told.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Completion {
    /// A get that the NIC issues by itself has none.
    pub(crate) queue: Option<TransmitQueueId>,
    pub(crate) event_queue: EventQueueId,
    pub(crate) user_pointer: u64,
    pub(crate) kind: RequestKind,
    pub(crate) reports_send: bool,
    pub(crate) reports_success: bool,
    /// A switch acknowledges it, so what its target makes of it is never heard.
    pub(crate) is_high_rate: bool,
    pub(crate) send_tally: Tally,
    pub(crate) answer_tally: Tally,
    /// The size of the message.
    pub(crate) bytes: u32,
}

impl Completion {
    /// That of no command.
    pub(crate) const NONE: Self = Self {
        queue: None,
        event_queue: EventQueueId::ZERO,
        user_pointer: 0,
        kind: RequestKind::Put,
        reports_send: false,
        reports_success: false,
        is_high_rate: false,
        send_tally: Tally::NONE,
        answer_tally: Tally::NONE,
        bytes: 0,
    };
}

/// What became of a message whose packets have all been answered.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Outcome {
    /// The first failure, and whether the target reported it.
    pub(crate) failure: Option<(ReturnCode, bool)>,
    pub(crate) accepted_bytes: u32,
    pub(crate) list: PortalList,
}

impl Nic {
    /// A message has begun.
    #[inline(always)]
    pub(crate) fn note_opened(&mut self, completion: &Completion) {
        self.add_to_unanswered(completion, 1);
    }

    /// No more of its packets will be sent, perhaps because of a local `failure`.
    #[inline(always)]
    pub(crate) fn report_sent(&mut self, completion: &Completion, failure: Option<ReturnCode>) {
        let code = failure.unwrap_or(ReturnCode::OK);
        self.tally(completion.send_tally, code, completion.bytes);
        if completion.reports_send {
            let event = InitiatorShortEvent::new().with_return_code(code);
            self.report(completion, EventType::SEND, event);
        }
    }

    #[inline(always)]
    pub(crate) fn report_answered(&mut self, completion: &Completion, mut outcome: Outcome) {
        self.add_to_unanswered(completion, -1);
        if completion.is_high_rate && outcome.failure.is_none_or(|(_, at_target)| at_target) {
            (outcome.failure, outcome.accepted_bytes) = (None, completion.bytes);
            for _ in 0..(completion.bytes as usize).div_ceil(PACKET_PAYLOAD_BYTES).max(1) {
                self.count(telemetry::HIGH_RATE_ACKNOWLEDGEMENTS);
            }
        }
        let (code, at_target) = outcome.failure.unwrap_or((ReturnCode::OK, false));
        self.tally(completion.answer_tally, code, outcome.accepted_bytes);
        let is_own_get = completion.queue.is_none();
        if is_own_get {
            self.blocks.events.release(completion.event_queue, 1);
        }
        if outcome.failure.is_some() || completion.reports_success {
            let event = InitiatorShortEvent::new()
                .with_return_code(code)
                .with_rendezvous(is_own_get)
                .with_tgt_error(at_target)
                .with_mlength(outcome.accepted_bytes)
                .with_ptl_list(outcome.list);
            let event_type =
                if completion.kind.fetches() { EventType::REPLY } else { EventType::ACK };
            self.report(completion, event_type, event);
        }
    }

    #[inline(always)]
    fn add_to_unanswered(&mut self, completion: &Completion, change: i16) {
        let Some(queue) = completion.queue else { return };
        self.registers.update(command_queues::TRANSMIT_UNANSWERED.at(queue), |count| {
            count.with_mem_q_ack_ctr(count.mem_q_ack_ctr().wrapping_add_signed(change))
        });
    }

    #[inline(always)]
    fn report(
        &mut self,
        completion: &Completion,
        event_type: EventType,
        event: InitiatorShortEvent,
    ) {
        let event = event.with_event_type(event_type).with_user_ptr(completion.user_pointer);
        if self.forces_long_events(completion.event_queue, Side::Initiator) {
            let long = InitiatorLongEvent::from_words(
                event.with_return_code(ReturnCode::NO_EVENT).words(),
            );
            let long =
                long.with_event_size(EventSize::BYTES_32).with_return_code(event.return_code());
            self.post_event(completion.event_queue, &long);
        } else {
            self.post_event(completion.event_queue, &event.with_event_size(EventSize::BYTES_16));
        }
    }
}
