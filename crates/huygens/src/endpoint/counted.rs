//! Operations that a counter counts, or sets off.

use huygens_cassini::command::{CountingEventCommand, TriggeredDma};
use huygens_driver::rings::RingKind;

use super::post::{Prepared, with_atomic};
use super::{Endpoint, OperationId};
use crate::counter::Trigger;
use crate::error::Lift;
use crate::operation::Work;
use crate::{Counter, Error, Operation};

/// A triggered command takes two slots, and the ring never has to wait for the counter.
const TRIGGERED_SLOTS: usize = 256;

/// The counters that the NIC may still touch for an operation.
#[derive(Debug)]
pub(super) struct Counters {
    _counter: Option<Counter>,
    trigger: Option<Trigger>,
}

impl Operation<'_> {
    #[inline]
    pub(super) fn has_counters(&self) -> bool {
        self.counter.is_some() || self.after.is_some()
    }

    /// For an operation that is not one command of the NIC's.
    pub(super) fn refuse_counters(&self) -> Result<(), Error> {
        let steps = if let Work::Chain(steps) = self.work { steps } else { &[] };
        if self.has_counters() || steps.iter().any(Self::has_counters) {
            return Err(Error::invalid(
                "only a put, get, inject or atomic by itself, and not until commit, can be counted or triggered",
            ));
        }
        Ok(())
    }
}

impl Endpoint {
    /// Posts an operation that has counters, in `slot`, which is free.
    #[inline(never)]
    pub(super) fn submit_counted(
        &mut self,
        operation: &Operation<'_>,
        slot: u16,
    ) -> Result<OperationId, Error> {
        if operation.verb().flushes() || operation.level == crate::Level::Commit {
            operation.refuse_counters()?;
        }
        let mut prepared = self.prepare(operation, slot)?;
        let counter =
            operation.counter.map(|counter| counter.for_use_in(&self.domain)).transpose()?;
        if let Some(counter) = &counter {
            let command = prepared.command.with_ct(counter.id());
            prepared.command = command.with_event_ct_ack(true).with_event_ct_reply(true);
        }
        let (id, span) = (prepared.pending.id, operation.span(prepared.pending.summary.length));
        if let Some((trigger, threshold)) = operation.after {
            let trigger =
                trigger.for_use_in(&self.domain)?.trigger(threshold, self.event_queue.id())?;
            self.launch_triggered(&prepared, &trigger)?;
            prepared.pending.counters =
                Some(Box::new(Counters { _counter: counter, trigger: Some(trigger) }));
            self.occupy(prepared.pending);
            self.unsynced.has_triggered_write |= operation.verb().writes();
        } else {
            prepared.pending.counters =
                Some(Box::new(Counters { _counter: counter, trigger: None }));
            self.launch(prepared)?;
        }
        self.posted += 1;
        self.unsynced.note(operation, span);
        Ok(id)
    }

    fn launch_triggered(&mut self, prepared: &Prepared, trigger: &Trigger) -> Result<(), Error> {
        let ring = match &mut self.triggered {
            Some(ring) => ring,
            none => none.insert(Box::new(
                (self.domain.0.nic)
                    .create_command_queue(
                        RingKind::Triggered,
                        TRIGGERED_SLOTS,
                        Some(&self.event_queue),
                    )
                    .lift()?,
            )),
        };
        let dma = match &prepared.atomic {
            Some(atomic) => TriggeredDma::Atomic(with_atomic(&prepared.command, atomic)),
            None => TriggeredDma::Dma(prepared.command),
        };
        let condition = CountingEventCommand::new()
            .with_trig_ct(trigger.counter.id())
            .with_threshold(trigger.threshold);
        // The answer comes to the endpoint's event queue, and so needs its room there.
        self.queues
            .submit(|_| ring.push_triggered(condition, dma))
            .map_err(|_| Error::QUEUE_FULL)?;
        ring.launch();
        Ok(())
    }

    /// Takes back the operations that still wait for a counter. They get no completion.
    pub(super) fn discard_triggered(&mut self) -> Result<(), Error> {
        let Some(ring) = self.triggered.take() else { return Ok(()) };
        let mut counters: Vec<_> =
            self.slots.iter().flatten().filter_map(|it| it.trigger_counter()).cloned().collect();
        counters.sort_by_key(Counter::id);
        counters.dedup_by_key(|counter| counter.id());
        // Before, so that none fires once the queue has gone; and after, for those still in the ring.
        counters.iter().try_for_each(Counter::cancel_triggered)?;
        drop(ring);
        counters.iter().try_for_each(Counter::cancel_triggered)?;
        self.collect()?;
        for (slot, pending) in self.slots.iter_mut().enumerate() {
            if pending.take_if(|it| it.trigger_counter().is_some()).is_some() {
                self.free_slots.push(slot as u16);
            }
        }
        Ok(())
    }
}

impl super::Pending {
    fn trigger_counter(&self) -> Option<&Counter> {
        Some(&self.counters.as_ref()?.trigger.as_ref()?.counter)
    }
}
