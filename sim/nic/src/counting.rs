//! Counting events, and the commands that wait for them.

use std::collections::{BTreeMap, VecDeque};

use huygens_bus::BusAddress;
use huygens_cassini::bar::CountingDoorbell;
use huygens_cassini::command::{CountWriteBack, CountingEventCommand, ListCommand, TriggeredDma};
use huygens_cassini::csr::command_queues::{self as block, CountingEventInit};
use huygens_cassini::csr::errors;
use huygens_cassini::event::TriggeredShortEvent;
use huygens_cassini::{
    CommandQueueId, ContextId, CountingEventId, CountingEventOpcode as Opcode, EventSize,
    EventType, Layout, ReturnCode, TransmitQueueId,
};
use huygens_sim_fabric::{PutForm, Request};
use huygens_sim_host::Host;

use crate::Nic;
use crate::command_queues::Halt;
use crate::dma::Fault;
use crate::registers::Location;

/// Whether and how the end of an operation is counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Tally {
    id: CountingEventId,
    counts_bytes: bool,
}

impl Tally {
    pub(crate) const NONE: Self = Self { id: CountingEventId::ZERO, counts_bytes: false };

    #[inline]
    pub(crate) fn new(id: CountingEventId, is_wanted: bool, counts_bytes: bool) -> Self {
        if is_wanted { Self { id, counts_bytes } } else { Self::NONE }
    }

    /// A rendezvous counts as one operation, when its get has ended.
    #[inline]
    pub(crate) fn of_entry(entry: &ListCommand, is_wanted: bool, request: &Request) -> Self {
        let is_early = matches!(request.form, PutForm::Rendezvous { .. })
            && entry.ptl_list() == huygens_cassini::PortalList::PRIORITY
            && !entry.event_ct_bytes();
        Self::new(entry.ct(), is_wanted && !is_early, entry.event_ct_bytes())
    }
}

#[derive(Clone, Copy, Debug)]
struct Triggered {
    queue: TransmitQueueId,
    pool: usize,
    command: CountingEventCommand,
    dma: Option<TriggeredDma>,
}

#[derive(Debug, Default)]
pub(crate) struct Counting {
    /// By counting event, up to the highest one used.
    counts: Vec<CountWriteBack>,
    /// By counting event, threshold and order of arrival.
    waiting: BTreeMap<(CountingEventId, u64, u64), Triggered>,
    arrivals: u64,
    /// DMA commands whose time has come. Each is sent by the queue that it came from.
    fired: BTreeMap<TransmitQueueId, VecDeque<TriggeredDma>>,
    write_backs: Vec<CountingEventId>,
}

impl Counting {
    fn count(&mut self, id: CountingEventId) -> &mut CountWriteBack {
        self.counts.resize(self.counts.len().max(id.index() + 1), CountWriteBack::new());
        &mut self.counts[id.index()]
    }

    fn write_back(&mut self, id: CountingEventId) {
        if !self.write_backs.contains(&id) {
            self.write_backs.push(id);
        }
    }

    fn add(&mut self, id: CountingEventId, successes: u64, failures: u8) {
        let count = self.count(id);
        *count = count
            .with_ct_success(count.ct_success().wrapping_add(successes))
            .with_ct_failure(count.ct_failure().wrapping_add(failures));
        if failures > 0 {
            self.write_back(id);
        }
    }

    #[inline(always)]
    pub(crate) fn has_fired(&self) -> bool {
        !self.fired.is_empty()
    }

    pub(crate) fn next_fired(&self, queue: TransmitQueueId) -> Option<TriggeredDma> {
        self.fired.get(&queue)?.front().copied()
    }

    pub(crate) fn take_fired(&mut self, queue: TransmitQueueId) {
        if self
            .fired
            .get_mut(&queue)
            .is_some_and(|fired| fired.pop_front().is_some() && fired.is_empty())
        {
            self.fired.remove(&queue);
        }
    }

    pub(crate) fn discard_fired(&mut self, queue: TransmitQueueId) {
        self.fired.remove(&queue);
    }
}

impl Nic {
    #[inline(always)]
    pub(crate) fn tally(&mut self, tally: Tally, code: ReturnCode, bytes: u32) {
        if tally.id != CountingEventId::ZERO {
            self.add_to_count(tally, code, bytes);
        }
    }

    #[inline(never)]
    fn add_to_count(&mut self, tally: Tally, code: ReturnCode, bytes: u32) {
        if self.is_counting(tally.id) {
            let amount = if tally.counts_bytes { bytes.into() } else { 1 };
            let (successes, failures) = if code == ReturnCode::OK { (amount, 0) } else { (0, 1) };
            self.blocks.counting.add(tally.id, successes, failures);
            self.fire(tally.id);
        }
    }

    fn is_counting(&self, id: CountingEventId) -> bool {
        self.registers.get(block::COUNTING_EVENT_ENABLE.at(id)).ct_enable()
    }

    /// A store to a counting event's page.
    pub(crate) fn ring_counting_event(&mut self, id: CountingEventId, offset: u32, value: u64) {
        let Some(doorbell) = CountingDoorbell::at(offset).filter(|_| self.is_counting(id)) else {
            return;
        };
        let counting = &mut self.blocks.counting;
        let count = counting.count(id);
        match doorbell {
            CountingDoorbell::AddSuccesses => counting.add(id, value, 0),
            CountingDoorbell::AddFailures => counting.add(id, 0, value as u8),
            CountingDoorbell::ClearSuccesses => *count = count.with_ct_success(0),
            CountingDoorbell::ClearFailures => *count = count.with_ct_failure(0),
        }
        if matches!(doorbell, CountingDoorbell::ClearSuccesses | CountingDoorbell::ClearFailures) {
            counting.write_back(id);
        }
        self.fire(id);
    }

    pub(crate) fn init_counting_event(&mut self, _: Location, value: u64) {
        let init = CountingEventInit::from_words(&[value]);
        if init.init() {
            *self.blocks.counting.count(init.ct_handle()) = CountWriteBack::new();
        }
        if init.init() || init.cancel() {
            self.cancel_triggered(init.ct_handle());
        }
    }

    /// A triggered command waits in the ring while its pool has no entry for it.
    pub(crate) fn run_counting_command(
        &mut self,
        queue: TransmitQueueId,
        command: CountingEventCommand,
        dma: Option<TriggeredDma>,
    ) -> Result<(), Halt> {
        if !self.registers.get(block::TRANSMIT_CLASS.at(queue)).mem_q_trig() {
            return Err(ReturnCode::OP_VIOLATION.into());
        }
        let descriptor = self.registers.get(block::TRANSMIT_QUEUES.at(queue));
        let group = descriptor.mem_q_rgid();
        self.check_counting_event(group, command.ct())?;
        self.check_counting_event(group, command.trig_ct())?;
        self.check_event_queue(group, command.eq())?;
        if matches!(command.opcode(), Opcode::SET | Opcode::GET | Opcode::INC | Opcode::CANCEL) {
            self.apply_counting_command(&command);
            self.fire(command.ct());
            return Ok(());
        }
        let pool = usize::from(descriptor.mem_q_pfq() % 4);
        let in_use = self.registers.get(block::TRIGGERS_IN_USE.at(pool)).count();
        if in_use >= self.registers.get(block::TRIGGER_POOLS.at(pool)).max_alloc() {
            return Err(Halt::Wait);
        }
        self.change_triggers_in_use(pool, 1);
        let counting = &mut self.blocks.counting;
        counting.arrivals += 1;
        let key = (command.trig_ct(), command.threshold(), counting.arrivals);
        counting.waiting.insert(key, Triggered { queue, pool, command, dma });
        self.fire(command.trig_ct());
        Ok(())
    }

    fn apply_counting_command(&mut self, command: &CountingEventCommand) {
        let (id, counting) = (command.ct(), &mut self.blocks.counting);
        let successes = command.set_ct_success().then(|| command.ct_success());
        let failures = command.set_ct_failure().then(|| command.ct_failure());
        match command.opcode() {
            Opcode::SET | Opcode::TRIG_SET => {
                let count = counting.count(id);
                *count = count
                    .with_ct_success(successes.unwrap_or(count.ct_success()))
                    .with_ct_failure(failures.unwrap_or(count.ct_failure()));
                if failures.is_some() {
                    counting.write_back(id);
                }
            }
            Opcode::INC | Opcode::TRIG_INC => {
                counting.add(id, successes.unwrap_or(0), failures.unwrap_or(0));
            }
            Opcode::GET => counting.write_back(id),
            Opcode::CANCEL => self.cancel_triggered(id),
            _ => {
                counting.write_back(command.trig_ct());
                let event = TriggeredShortEvent::new()
                    .with_event_size(EventSize::BYTES_16)
                    .with_event_type(EventType::TRIGGERED_OP)
                    .with_return_code(ReturnCode::OK)
                    .with_ct_handle(command.trig_ct())
                    .with_threshold(command.threshold());
                self.post_event(command.eq(), &event);
            }
        }
    }

    /// Runs what a change of `id` has made due, and what that makes due in turn.
    fn fire(&mut self, id: CountingEventId) {
        if self.blocks.counting.waiting.is_empty() {
            return;
        }
        let mut changed = VecDeque::from([id]);
        while let Some(id) = changed.pop_front() {
            let count = *self.blocks.counting.count(id);
            let reached = count.ct_success() + u64::from(count.ct_failure());
            while let Some(Triggered { queue, command, dma, .. }) = self.take_waiting(id, reached) {
                if let Some(dma) = dma {
                    self.blocks.counting.fired.entry(queue).or_default().push_back(dma);
                } else {
                    self.apply_counting_command(&command);
                    changed.push_back(command.ct());
                }
            }
        }
    }

    fn cancel_triggered(&mut self, id: CountingEventId) {
        while self.take_waiting(id, u64::MAX).is_some() {}
    }

    fn take_waiting(&mut self, id: CountingEventId, reached: u64) -> Option<Triggered> {
        let waiting = &mut self.blocks.counting.waiting;
        let (&key, _) = waiting.range((id, 0, 0)..=(id, reached, u64::MAX)).next()?;
        let triggered = waiting.remove(&key)?;
        self.change_triggers_in_use(triggered.pool, -1);
        Some(triggered)
    }

    fn change_triggers_in_use(&mut self, pool: usize, change: i16) {
        self.registers.update(block::TRIGGERS_IN_USE.at(pool), |in_use| {
            in_use.with_count(in_use.count().saturating_add_signed(change))
        });
    }

    /// Wakes the queues that have fired commands to send.
    #[cold]
    pub(crate) fn wake_triggered_queues(&mut self) {
        for queue in self.blocks.counting.fired.keys().copied().collect::<Vec<_>>() {
            self.activate(CommandQueueId::Transmit(queue));
        }
    }

    #[inline]
    pub(crate) fn write_counts(&mut self, host: &mut impl Host) -> bool {
        !self.blocks.counting.write_backs.is_empty() && self.write_due_counts(host)
    }

    #[inline(never)]
    fn write_due_counts(&mut self, host: &mut impl Host) -> bool {
        let mut due = std::mem::take(&mut self.blocks.counting.write_backs);
        let before = due.len();
        due.retain(|&id| {
            let place = self.registers.get(block::COUNTING_EVENT_WRITE_BACK.at(id));
            let context = ContextId::wrapping(place.wb_mem_context().into());
            let count = self.blocks.counting.count(id).with_ct_writeback(true);
            let write = || host.write_words(BusAddress(place.wb_mem_addr() << 3), count.words());
            context != ContextId::ZERO
                && self.on_bus(context, errors::RING_ACCESS_FAILED, write) == Err(Fault::NotYet)
        });
        self.blocks.counting.write_backs = due;
        self.blocks.counting.write_backs.len() < before
    }
}
