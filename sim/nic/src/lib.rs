//! A model of the Cassini NIC, with a module per hardware block.
//!
//! It is a state machine with no thread, clock or socket. It learns everything from register
//! stores, DMA and packets, as the card does, and acts only when [stepped](Nic::step). Registers
//! are the truth: blocks read their configuration from them at the moment of use.
//! `docs/fidelity.md` says which behaviours are documented and which are inferred.
//!
//! This is an inner part of Huygens, whose interface may change in any release.

#![forbid(unsafe_code)]

mod atomics;
mod ats;
mod bar;
mod command_check;
mod command_queues;
mod completion;
mod config_space;
mod counting;
mod defects;
mod dma;
mod error_flags;
mod event_engine;
mod inbound;
mod link;
mod list_commands;
mod list_engine;
mod lists;
mod message_state;
mod microcontroller;
mod milestones;
mod msix;
mod outbound;
mod packet_tracking;
mod paging;
mod payload;
mod portal_lookup;
mod readiness;
mod registers;
mod rendezvous;
mod reset;
mod target_events;
mod telemetry;
mod translation;
mod translation_cache;
mod unexpected;
mod wire_header;

pub use defects::{Defect, Defects};
use huygens_bus::{Milestone, Timestamp, VolatileSlice};
use huygens_cassini::mailbox::MacAddress;
use huygens_cassini::{Chip, InterruptVector, NodeId};
use huygens_sim_fabric::{Cable, Receiver, Reception, Request, Response};
use huygens_sim_host::Host;
pub use msix::MsixMessage;

/// One simulated NIC.
#[derive(Debug)]
pub struct Nic {
    chip: Chip,
    factory_address: MacAddress,
    defects: Defects,
    config: config_space::ConfigSpace,
    registers: registers::RegisterFile,
    /// What the configuration allows. Any store by software makes it stale.
    readiness: Option<readiness::Readiness>,
    /// Raised, and waiting for a step to send them.
    interrupts: Vec<InterruptVector>,
    /// The host waits for these whatever happens, so they outlast a reset.
    owed_completions: ats::OwedCompletions,
    milestones: Option<Vec<Milestone>>,
    /// Outlasts a reset too, so that no name of a connection is used twice.
    last_connection: u32,
    blocks: Blocks,
}

/// The state that a warm reset clears, apart from registers.
#[derive(Debug, Default)]
struct Blocks {
    commands: command_queues::CommandQueues,
    counting: counting::Counting,
    events: event_engine::EventEngine,
    gets: rendezvous::Gets,
    lists: lists::Lists,
    lookup: portal_lookup::PortalLookup,
    messages: message_state::MessageTable,
    paging: paging::Paging,
    stalls: outbound::Stalls,
    tracking: packet_tracking::PacketTracking,
    translation: translation::TranslationUnit,
}

impl Nic {
    /// How many MSI-X vectors it has.
    pub const VECTOR_COUNT: usize = 512;

    /// A NIC as it is at power-on: held in reset, with its RAM unwritten.
    pub fn new(chip: Chip) -> Self {
        let mut nic = Self {
            chip,
            factory_address: MacAddress::default(),
            defects: Defects::default(),
            config: config_space::ConfigSpace::new(chip, None),
            registers: registers::RegisterFile::new(chip),
            readiness: None,
            interrupts: Vec::new(),
            owed_completions: ats::OwedCompletions::default(),
            milestones: None,
            last_connection: 0,
            blocks: Blocks::default(),
        };
        nic.identify_itself();
        nic
    }

    /// Does a bounded amount of the work that is ready, and says whether there was any.
    ///
    /// Work that waits for the host or the cable stays pending, and does not count.
    pub fn step(&mut self, host: &mut impl Host, cable: &mut impl Cable) -> bool {
        let mut worked =
            host.translation_agent().is_some_and(|agent| self.serve_invalidations(agent));
        worked |= cable.receive(&mut Inbound { nic: self, host });
        worked |= self.run_translation_commands(host);
        if self.blocks.counting.has_fired() {
            self.wake_triggered_queues();
        }
        worked |= self.catch_up(host, cable);
        worked |= self.run_command_queues(host, cable);
        worked |= self.run_gets(host, cable);
        worked |= self.write_counts(host);
        worked |= self.write_events(host);
        if !self.interrupts.is_empty() {
            self.send_interrupts(host);
            worked = true;
        }
        worked
    }

    /// Tells the NIC the time. Call it now and then, and by [`Self::next_deadline`].
    pub fn set_time(&mut self, now: Timestamp) {
        self.age_packets(now);
        self.age_messages(now);
    }

    /// When the passing of time next matters, if it does.
    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.packet_deadline().into_iter().chain(self.blocks.messages.deadline()).min()
    }

    fn interrupt(&mut self, vector: InterruptVector) {
        if vector.index() < Self::VECTOR_COUNT && !self.interrupts.contains(&vector) {
            self.interrupts.push(vector);
        }
    }
}

/// The NIC and its host, as the cable sees them.
struct Inbound<'step, H> {
    nic: &'step mut Nic,
    host: &'step mut H,
}

impl<H: Host> Receiver for Inbound<'_, H> {
    #[inline(always)]
    fn request(
        &mut self,
        request: &Request,
        payload: VolatileSlice<'_>,
        reply: VolatileSlice<'_>,
    ) -> Reception<Option<Response>> {
        self.nic.receive_request(self.host, request, payload, reply)
    }

    #[inline(always)]
    fn response(
        &mut self,
        node: NodeId,
        response: &Response,
        payload: VolatileSlice<'_>,
    ) -> Reception<()> {
        self.nic.take_response(self.host, node, response, payload)
    }
}
