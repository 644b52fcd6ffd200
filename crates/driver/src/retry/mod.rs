//! The host's part in recovering from lost packets.
//!
//! The NIC never resends or gives up by itself: it reports a packet that timed out or was
//! refused, and waits. Events only say which packet to look at. Its registers say how it stands,
//! so an event that is stale does no harm, and one that is lost is made up for by looking at all.

mod flow;
mod tracker;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, Weak};

use flow::{Decision, Flow, FlowId};
use huygens_bus::{Chore, InterruptTarget, Job, Timestamp, Worker, lock, try_lock};
use huygens_cassini::csr::packet_tracking as tracking;
use huygens_cassini::event::Event;
use huygens_cassini::{PacketEventType, PacketSlot};
use tracker::{Standing, Tracker};

pub(crate) use self::flow::Timeouts;
use crate::hardware::Hardware;
use crate::rings::EventRing;
use crate::{Error, EventQueue, EventQueueOptions};

/// Keeps the handler running.
#[derive(Debug)]
pub(crate) struct RetryHandler(Arc<Handler>);

#[derive(Debug)]
struct Handler {
    alarm: Mutex<Option<Box<dyn Worker>>>,
    state: Mutex<State>,
    /// The interrupt and the alarm may come on different threads, and neither may wait for the
    /// other. Whoever finds `state` taken leaves this for its holder.
    is_wanted: AtomicBool,
    hardware: Arc<Hardware>,
}

#[derive(Debug)]
struct State {
    events: EventRing,
    recovery: Recovery,
}

#[derive(Debug, Default)]
struct Recovery {
    flows: BTreeMap<FlowId, Flow>,
    flow_of: BTreeMap<PacketSlot, FlowId>,
    /// Slots whose packets have ended, and which we still hold.
    ended: BTreeSet<PacketSlot>,
}

impl RetryHandler {
    pub(crate) fn start(hardware: &Arc<Hardware>) -> Result<Arc<Self>, Error> {
        // A slot has one report outstanding and one of its end, and is not reused before those
        // have been read. Several events share a block if they come together.
        let options = EventQueueOptions::with_blocks(2 * PacketSlot::COUNT);
        let (queue, events) = EventQueue::create(hardware, None, None, &options)?;
        let handler = Arc::new_cyclic(|handler: &Weak<Handler>| Handler {
            alarm: Mutex::new(Some(hardware.bus.persistence.worker(handler.clone()))),
            state: Mutex::new(State { events, recovery: Recovery::default() }),
            is_wanted: AtomicBool::new(false),
            hardware: Arc::clone(hardware),
        });
        let chore = Arc::downgrade(&handler);
        queue.set_interrupt(InterruptTarget::Run(chore))?;
        for route in [tracking::RETRY_QUEUE, tracking::TARGET_QUEUE, tracking::CONNECTION_QUEUE] {
            hardware.registers.write(route, |route| route.with_eq_handle(queue.id()));
        }
        hardware.registers.write(tracking::REPLAY_CONTROL, |control| control.with_pause_mode(true));
        hardware.note_started();
        Ok(Arc::new(Self(handler)))
    }
}

/// Waits for a run that the alarm has begun, which would otherwise keep the device open.
impl Drop for RetryHandler {
    fn drop(&mut self) {
        if !self.0.hardware.bus.fork_guard.is_inherited() {
            let alarm = lock(&self.0.alarm).take();
            drop(alarm);
        }
    }
}

impl Handler {
    fn serve(&self, State { events, recovery }: &mut State) -> Result<(), Error> {
        let (hardware, mut named) = (&*self.hardware, Vec::new());
        events.drain(|event| match event {
            Ok(Event::Packet(event)) if names_a_packet(event.pct_event_type()) => {
                named.push(event.spt_idx());
            }
            other => tracing::debug!("no action for {other:?}"),
        });
        if events.take_loss() {
            named = (0..PacketSlot::COUNT).map(PacketSlot::wrapping).collect();
        }
        if hardware.check_usable().is_err() {
            // Whoever uses the device is told. There is nothing left to recover.
            *recovery = Recovery::default();
            return Ok(());
        }
        let now = hardware.bus.scheduler.now();
        let outcome = recovery.advance(hardware, &named, now);
        let retry = now + hardware.timeouts.packet;
        let due = if outcome.is_ok() { recovery.next_due(retry) } else { Some(retry) };
        if let (Some(due), Some(alarm)) = (due, &*lock(&self.alarm)) {
            alarm.wake(now.until(due))?;
        }
        outcome
    }
}

fn names_a_packet(event: PacketEventType) -> bool {
    use PacketEventType as Type;
    matches!(event, Type::REQUEST_TIMEOUT | Type::REQUEST_NACK | Type::RETRY_COMPLETE)
}

impl Recovery {
    fn advance(
        &mut self,
        hardware: &Hardware,
        named: &[PacketSlot],
        now: Timestamp,
    ) -> Result<(), Error> {
        let (tracker, timeouts) = (Tracker(hardware), &hardware.timeouts);
        // On the card, a packet that was never resent ends without an event.
        let is_due = |flow: &&Flow| flow.due() <= now;
        let due: Vec<_> = self.flows.values().filter(is_due).flat_map(Flow::slots).collect();
        for &slot in named.iter().chain(&due) {
            self.look_at(slot, hardware, now);
        }
        self.flows.retain(|_, flow| !flow.is_empty());
        for (&id, flow) in &mut self.flows {
            let unanswered = || id.connection().map_or(1, |it| tracker.unanswered_on(it));
            let chance = || hardware.bus.scheduler.random();
            match flow.decide(now, timeouts, unanswered, chance) {
                Decision::Wait => {}
                Decision::Resend(packets) => tracker.resend(&packets)?,
                Decision::GiveUp(code) => {
                    tracing::debug!("giving up on {id:?} with {code}");
                    // After an error the rest stay in the flow, for the next time.
                    while let Some(packet) = flow.take_first() {
                        self.flow_of.remove(&packet.slot);
                        self.ended.insert(packet.slot);
                        tracker.cancel(&packet, code)?;
                    }
                }
            }
        }
        self.flows.retain(|_, flow| !flow.is_empty());
        self.ended.retain(|&slot| !tracker.release(slot));
        Ok(())
    }

    fn look_at(&mut self, slot: PacketSlot, hardware: &Hardware, now: Timestamp) {
        let tracker = Tracker(hardware);
        let flow = self.flow_of.get(&slot).and_then(|id| self.flows.get_mut(id));
        match (tracker.standing(slot), flow) {
            (Standing::UnderWay, _) => {}
            (Standing::Ended, flow) => {
                if let Some(flow) = flow {
                    flow.note_ended(slot, now, &hardware.timeouts);
                    self.flow_of.remove(&slot);
                }
                self.ended.insert(slot);
            }
            (Standing::Halted(halt), Some(flow)) => flow.note_halted(slot, halt),
            (Standing::Halted(halt), None) => {
                let packet = tracker.hold(slot, halt);
                let id = FlowId::of(&packet);
                self.ended.remove(&slot);
                self.flow_of.insert(slot, id);
                let flow = self.flows.entry(id);
                flow.or_insert_with(|| Flow::new(now, &hardware.timeouts)).add(packet);
            }
        }
    }

    /// When to look again. A slot that the NIC has yet to let go of is looked at at `retry`.
    fn next_due(&self, retry: Timestamp) -> Option<Timestamp> {
        self.flows.values().map(Flow::due).chain(self.ended.first().map(|_| retry)).min()
    }
}

impl Chore for Handler {
    fn run(&self) {
        self.is_wanted.store(true, SeqCst);
        while self.is_wanted.load(SeqCst)
            && let Some(mut state) = try_lock(&self.state)
        {
            self.is_wanted.store(false, SeqCst);
            if let Err(error) = self.serve(&mut state) {
                tracing::error!("cannot recover a lost packet: {error}");
            }
        }
    }
}

impl Job for Handler {
    fn step(&self) -> bool {
        self.run();
        self.hardware.bus.scheduler.hand_over();
        false
    }
}
