//! The host's part in recovering from lost packets.
//!
//! The NIC never resends or gives up by itself: it reports a packet that timed out or was
//! refused, and waits. This handler cancels each one, which fails its operation. It does not
//! resend.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use huygens_bus::{Chore, InterruptTarget, lock};
use huygens_cassini::csr::packet_tracking::{self as tracking, SimulatedResponse};
use huygens_cassini::event::Event;
use huygens_cassini::{DmaOpcode, Layout, PacketEventType, PacketSlot, ReturnCode};

use crate::hardware::Hardware;
use crate::rings::EventRing;
use crate::{Error, EventQueue, EventQueueOptions};

const RESPONSE_TAKEN: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(crate) struct RetryHandler {
    events: Mutex<EventRing>,
    hardware: Arc<Hardware>,
}

impl RetryHandler {
    pub(crate) fn start(hardware: &Arc<Hardware>) -> Result<Arc<Self>, Error> {
        // A slot has at most one event outstanding, and is not reused before that has been read.
        // Twice that covers the events that are read but not yet acknowledged.
        let options = EventQueueOptions::with_blocks(2 * PacketSlot::COUNT);
        let (queue, events) = EventQueue::create(hardware, None, None, &options)?;
        let handler = Arc::new(Self { events: Mutex::new(events), hardware: Arc::clone(hardware) });
        let chore = Arc::downgrade(&handler);
        queue.set_interrupt(InterruptTarget::Run(chore))?;
        for route in [tracking::RETRY_QUEUE, tracking::TARGET_QUEUE, tracking::CONNECTION_QUEUE] {
            hardware.registers.write(route, |route| route.with_eq_handle(queue.id()));
        }
        hardware.registers.write(tracking::REPLAY_CONTROL, |control| control.with_pause_mode(true));
        hardware.registers.flush();
        Ok(handler)
    }

    fn handle(&self, event: &Event) -> Result<(), Error> {
        match event {
            Event::Packet(event)
                if matches!(
                    event.pct_event_type(),
                    PacketEventType::REQUEST_TIMEOUT | PacketEventType::REQUEST_NACK
                ) =>
            {
                tracing::debug!("cancelling a packet to node {}", event.dfa().node());
                self.cancel(event.spt_idx())
            }
            _ => {
                tracing::debug!("no action for {event:?}");
                Ok(())
            }
        }
    }

    fn cancel(&self, slot: PacketSlot) -> Result<(), Error> {
        let registers = &self.hardware.registers;
        let entry = tracking::PACKETS.at(slot);
        let packet = registers.shadow_read(entry);
        // Holding the slot keeps it from a new packet until we are done with it.
        let set_held = |is_held| {
            registers.write(entry.viewed_as(), |_| packet.with_sw_recycle(is_held).words()[0]);
        };
        set_held(true);
        // A response to the old try no longer counts.
        registers.modify(tracking::packet_status(self.hardware.chip()).at(slot), |status| {
            status.with_req_try(status.req_try() + 1)
        });
        let response = SimulatedResponse::new()
            .with_spt_sct_idx(slot.get())
            .with_return_code(ReturnCode::UNDELIVERABLE)
            .with_opcode(if packet.get_vld() { DmaOpcode::GET } else { DmaOpcode::PUT });
        self.simulate(response.with_rsp_not_gcomp(true))?;
        if packet.get_vld() {
            // A get also waits for its data to be written.
            self.simulate(response)?;
        }
        set_held(false);
        registers.write(tracking::RECYCLE_PACKET, |recycle| {
            recycle.with_spt_idx(slot).with_bc(packet.bc())
        });
        Ok(())
    }

    fn simulate(&self, response: SimulatedResponse) -> Result<(), Error> {
        let register = tracking::SIMULATED_RESPONSE;
        self.hardware.registers.write(register, |_| response.with_loaded(true));
        self.hardware.wait_for_register(register, RESPONSE_TAKEN, |response| !response.loaded())
    }
}

impl Chore for RetryHandler {
    fn run(&self) {
        lock(&self.events).drain(|event| {
            if let Err(error) = event.and_then(|event| self.handle(&event)) {
                tracing::error!("cannot cancel a lost packet: {error}");
            }
        });
    }
}
