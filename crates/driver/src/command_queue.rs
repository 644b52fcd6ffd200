//! Creating and destroying command queues.

use std::sync::Arc;

use huygens_bus::{DmaAccess, DmaMapping, lock};
use huygens_cassini::CommandQueueId;
use huygens_cassini::bar::BarOffset;
use huygens_cassini::command::{FIRST_SLOT, MAX_SLOTS, MIN_SLOTS, SLOT_BYTES};
use huygens_cassini::csr::QueueRegisters;
use huygens_cassini::csr::command_queues::{self as queues, TargetQueue, TransmitQueue};
use huygens_cassini::translation::PAGE_SHIFT;
use huygens_cassini::{EventQueueId, Layout};

use crate::error::require;
use crate::hardware::{BRIEF, DRIVER_CONTEXT, Hardware};
use crate::rings::{CommandRing, Doorbell, RingKind};
use crate::{CommunicationProfile, Error, EventQueue, ResourceGroup};

/// Writes the read pointer back every 16 slots, and whenever the ring is empty.
const EAGER_POLICY: u8 = 1;
/// Writes it back every 256 slots only, which suits a ring with several times as many.
const LAZY_POLICY: u8 = 3;
const LAZY_FROM_SLOTS: u32 = 1024;

/// What a [`CommandRing`] keeps alive.
#[derive(Debug)]
struct Queue {
    id: CommandQueueId,
    kind: RingKind,
    ring: DmaMapping,
    profile: Option<CommunicationProfile>,
    errors: Option<EventQueue>,
    group: ResourceGroup,
}

impl ResourceGroup {
    /// Creates a transmit queue of at least `slots` 64-byte slots that sends under `profile`. A
    /// command that it cannot run is reported on `errors`.
    ///
    /// Dropping the ring discards what has not been sent, and waits for the rest to be answered.
    ///
    /// # Errors
    /// If `slots` is over 65536, an argument is another group's, or no queue or memory is left.
    pub fn create_transmit_queue(
        &self,
        slots: usize,
        profile: &CommunicationProfile,
        errors: Option<&EventQueue>,
    ) -> Result<CommandRing, Error> {
        self.check_owns(Some(profile.group()), "communication profile")?;
        self.create_command_queue(RingKind::Transmit, slots, Some(profile), errors)
    }

    /// Like [`Self::create_transmit_queue`], for commands on counting events and those that they
    /// trigger. Cancel the commands that still wait before dropping the ring.
    ///
    /// # Errors
    /// Also if `profile` is not the group's first.
    pub fn create_triggered_queue(
        &self,
        slots: usize,
        profile: &CommunicationProfile,
        errors: Option<&EventQueue>,
    ) -> Result<CommandRing, Error> {
        self.check_owns(Some(profile.group()), "communication profile")?;
        require(profile.local_id().get() == 0, || {
            "a triggered queue can send only under its group's first profile".into()
        })?;
        self.create_command_queue(RingKind::Triggered, slots, Some(profile), errors)
    }

    /// Creates a target queue of at least `slots` 64-byte slots. A command that it cannot run is
    /// reported on `errors`.
    ///
    /// # Errors
    /// If `slots` is over 65536, `errors` is another group's, or no queue or memory is left.
    pub fn create_target_queue(
        &self,
        slots: usize,
        errors: Option<&EventQueue>,
    ) -> Result<CommandRing, Error> {
        self.create_command_queue(RingKind::Target, slots, None, errors)
    }

    fn create_command_queue(
        &self,
        kind: RingKind,
        slots: usize,
        profile: Option<&CommunicationProfile>,
        errors: Option<&EventQueue>,
    ) -> Result<CommandRing, Error> {
        let hardware = self.hardware();
        hardware.check_usable()?;
        errors.map_or(Ok(()), |errors| self.check_owns(errors.group(), "event queue"))?;
        require(slots <= MAX_SLOTS as usize, || {
            format!("a command queue has at most {MAX_SLOTS} slots, not {slots}")
        })?;
        let slots = (slots as u32).max(MIN_SLOTS).next_power_of_two();
        let ring = hardware.dma.allocate(slots as usize * SLOT_BYTES, DmaAccess::ReadWrite)?;
        let id = match kind {
            RingKind::Target => CommandQueueId::Target(hardware.pools.target_queues.take()?),
            _ => CommandQueueId::Transmit(hardware.pools.transmit_queues.take()?),
        };
        let (profile, errors) = (profile.cloned(), errors.cloned());
        let queue = Arc::new(Queue { id, kind, ring, profile, errors, group: self.clone() });
        let doorbell = Doorbell::new(Arc::clone(&hardware.bus.bar), BarOffset::launch_page(id));
        let ring =
            CommandRing::new(queue.ring.memory().clone(), doorbell.keeping(queue.clone()), kind)?;
        queue.start(hardware, slots)?;
        Ok(ring)
    }
}

impl Queue {
    fn start(&self, hardware: &Hardware, slots: u32) -> Result<(), Error> {
        let (registers, own) = (&hardware.registers, QueueRegisters::of(self.id));
        let descriptor = TransmitQueue::new()
            .with_mem_q_eq(self.errors.as_ref().map_or(EventQueueId::ZERO, EventQueue::id))
            .with_mem_q_base(self.ring.address().0 >> PAGE_SHIFT)
            .with_mem_q_max_ptr((slots - 1) as u16)
            .with_mem_q_rgid(self.group.id())
            .with_mem_q_acid(DRIVER_CONTEXT)
            .with_mem_q_policy(if slots >= LAZY_FROM_SLOTS { LAZY_POLICY } else { EAGER_POLICY });
        registers.write(own.write_pointer, |pointer| pointer.with_mem_q_wr_ptr(FIRST_SLOT as u16));
        match self.id {
            CommandQueueId::Transmit(id) => {
                let profile =
                    self.profile.as_ref().map(CommunicationProfile::local_id).unwrap_or_default();
                registers.write(queues::TRANSMIT_CLASS.at(id), |class| {
                    class.with_mem_q_trig(self.kind == RingKind::Triggered)
                });
                registers.shadow_write(own.descriptor, |_| descriptor.with_mem_q_lcid(profile));
            }
            CommandQueueId::Target(id) => {
                let descriptor = TargetQueue::from_words(descriptor.words())
                    .with_mem_q_tc_reg((id.get() % 8) as u8);
                registers.shadow_write(queues::TARGET_QUEUES.at(id), |_| descriptor);
                registers.clear(queues::TARGET_THRESHOLD_CHOICE.at(id));
            }
        }
        {
            let _handshake = lock(&hardware.handshake);
            hardware.wait_for_register(own.init, BRIEF, |init| !init.pending())?;
            registers.write(own.init, |init| init.with_cq_handle(self.id.index() as u16));
            hardware.wait_for_register(own.init, BRIEF, |init| !init.pending())?;
        }
        registers.write(own.enable, |enable| enable.with_txq_enable(true));
        registers.flush();
        Ok(())
    }

    fn stop(&self, hardware: &Hardware) -> Result<(), Error> {
        let (registers, own) = (&hardware.registers, QueueRegisters::of(self.id));
        registers.write(own.enable, |enable| enable.with_drain(true));
        let read_pointer = || registers.read(own.read_pointer).mem_q_rd_ptr();
        hardware.wait_until_steady("a command queue to stop", read_pointer)?;
        hardware.wait_for("a command queue's last answers", hardware.packet_lifetime(), || {
            registers.read(own.unanswered).mem_q_ack_ctr() == 0
                && registers.read(own.prefetch_pointer).mem_q_pre_ptr() == read_pointer()
        })
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        let hardware = self.group.hardware();
        if !hardware.tear_down("a command queue", || self.stop(hardware)) {
            return self.ring.retire_addresses();
        }
        match self.id {
            CommandQueueId::Transmit(id) => hardware.pools.transmit_queues.give_back(id),
            CommandQueueId::Target(id) => hardware.pools.target_queues.give_back(id),
        }
    }
}
