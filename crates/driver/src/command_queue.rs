//! Creating and destroying command queues.

use std::sync::Arc;

use huygens_bus::{DmaAccess, DmaMapping, Memory, lock};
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

/// A ring of this size has several times the slots that the laziest policy holds back.
const LAZY_FROM_SLOTS: usize = 1024;

/// When the NIC writes a queue's read pointer back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteBackPolicy {
    /// On every advance.
    Always = 0,
    /// Every 16 slots, and whenever the ring is empty.
    OftenAndWhenEmpty = 1,
    /// Every 256 slots, and whenever the ring is empty.
    SeldomAndWhenEmpty = 2,
    /// Every 256 slots only.
    Seldom = 3,
}

/// How to make a command queue.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct CommandQueueOptions {
    /// What it is for.
    pub kind: RingKind,
    /// The least number of 64-byte slots that it has.
    pub slots: usize,
    /// When its read pointer is written back.
    pub policy: WriteBackPolicy,
}

impl CommandQueueOptions {
    /// A queue with the policy that suits its size.
    pub fn new(kind: RingKind, slots: usize) -> Self {
        let is_large = slots > LAZY_FROM_SLOTS / 2;
        let policy =
            if is_large { WriteBackPolicy::Seldom } else { WriteBackPolicy::OftenAndWhenEmpty };
        Self { kind, slots, policy }
    }
}

/// A command queue, for a caller that fills its ring by other means. It lasts as long as its clones
/// and its ring.
#[derive(Clone, Debug)]
pub struct CommandQueue(Arc<Queue>);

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
        let options = CommandQueueOptions::new(RingKind::Transmit, slots);
        Ok(self.create_command_queue(&options, Some(profile), errors)?.1)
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
        let options = CommandQueueOptions::new(RingKind::Triggered, slots);
        Ok(self.create_command_queue(&options, Some(profile), errors)?.1)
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
        let options = CommandQueueOptions::new(RingKind::Target, slots);
        Ok(self.create_command_queue(&options, None, errors)?.1)
    }

    /// Creates a command queue of any kind. All but a target queue need a profile.
    ///
    /// # Errors
    /// As for the function that creates that kind.
    pub fn create_command_queue(
        &self,
        &CommandQueueOptions { kind, slots, policy }: &CommandQueueOptions,
        profile: Option<&CommunicationProfile>,
        errors: Option<&EventQueue>,
    ) -> Result<(CommandQueue, CommandRing), Error> {
        let hardware = self.hardware();
        hardware.check_usable()?;
        require(profile.is_none() == (kind == RingKind::Target), || {
            "a queue that sends needs a communication profile, and a target queue takes none".into()
        })?;
        if let Some(profile) = profile {
            self.check_owns(Some(profile.group()), "communication profile")?;
            require(kind != RingKind::Triggered || profile.local_id().get() == 0, || {
                "a triggered queue can send only under its group's first profile".into()
            })?;
        }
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
        queue.start(hardware, slots, policy)?;
        Ok((CommandQueue(queue), ring))
    }
}

impl CommandQueue {
    /// Its number, which gives its [launch page](BarOffset::launch_page).
    pub fn id(&self) -> CommandQueueId {
        self.0.id
    }

    /// Its ring, which starts with its status.
    pub fn memory(&self) -> &Memory {
        self.0.ring.memory()
    }

    /// How many of its commands have been begun and not yet answered.
    ///
    /// # Errors
    /// If the device has gone or failed.
    pub fn unanswered(&self) -> Result<u32, Error> {
        let hardware = self.0.group.hardware();
        hardware.check_usable()?;
        Ok(hardware.registers.read(QueueRegisters::of(self.0.id).unanswered).mem_q_ack_ctr().into())
    }
}

impl Queue {
    fn start(&self, hardware: &Hardware, slots: u32, policy: WriteBackPolicy) -> Result<(), Error> {
        let (registers, own) = (&hardware.registers, QueueRegisters::of(self.id));
        let descriptor = TransmitQueue::new()
            .with_mem_q_eq(self.errors.as_ref().map_or(EventQueueId::ZERO, EventQueue::id))
            .with_mem_q_base(self.ring.address().0 >> PAGE_SHIFT)
            .with_mem_q_max_ptr((slots - 1) as u16)
            .with_mem_q_rgid(self.group.id())
            .with_mem_q_acid(DRIVER_CONTEXT)
            .with_mem_q_policy(policy as u8);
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
