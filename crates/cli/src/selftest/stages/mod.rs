//! The stages, each of which needs a little more of the NIC than the one before.

mod control;
mod objects;
mod traffic;

use clap::ValueEnum;
use huygens_cassini::Chip;
use huygens_cassini::csr::{
    RegisterInfo, command_queues, event_engine, inbound_engine, list_engine, management,
    network_interface, outbound_engine, packet_tracking, portal_lookup, translation_unit,
};
use huygens_driver::{InitStep, LinkState};

use super::rig::Rig;
use super::verdict::Verdict;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub(super) enum Stage {
    /// Configuration space has the capabilities that the driver needs. It only reads
    Record,
    /// The chip says what it is. It only reads
    Identify,
    /// The blocks leave reset, and registers hold what is written
    Reset,
    /// The NIC writes to memory, and interrupts
    FirstDma,
    /// The board's microcontroller answers
    Board,
    /// Commands are fetched and answered, and objects can be made again
    Queues,
    /// The NIC walks page tables, and forgets what is invalidated
    Nta,
    /// The link is up and clean
    Link,
    /// The NIC puts to and gets from itself
    Loopback,
    /// Puts go to and come from another NIC
    TwoNodes,
    /// Several NICs load this one at once, and one of them goes away
    Stress,
}

impl Stage {
    pub(super) fn all() -> impl Iterator<Item = Self> {
        Self::value_variants().iter().copied()
    }

    pub(super) fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }

    /// The steps of initialisation that come just before its check.
    pub(super) fn steps(self) -> impl Iterator<Item = InitStep> {
        let stages = InitStep::ALL.iter().scan(Self::Reset, |stage, &step| {
            *stage = match step {
                InitStep::PacketTracking => Self::FirstDma,
                InitStep::FactoryAddress => Self::Board,
                InitStep::ErrorFlags => Self::Queues,
                _ => *stage,
            };
            Some((step, *stage))
        });
        stages.filter(move |&(_, stage)| stage == self).map(|(step, _)| step)
    }

    pub(super) fn check(self, rig: &mut Rig<'_>) -> anyhow::Result<Verdict> {
        match self {
            Self::Record => control::record(rig),
            Self::Identify => control::identify(rig),
            Self::Reset => control::reset(rig),
            Self::FirstDma => control::first_dma(rig),
            Self::Board => control::board(rig),
            Self::Queues => objects::queues(rig),
            Self::Nta => objects::page_tables(rig),
            Self::Link => traffic::link(rig),
            _ if LinkState::read(&rig.bus, rig.chip) == LinkState::Down => {
                Ok(Verdict::skip("the link is down, and even a put to itself needs it"))
            }
            Self::Loopback => traffic::loopback(rig),
            Self::TwoNodes => traffic::two_nodes(rig),
            Self::Stress => traffic::stress(rig),
        }
    }

    /// Before this, the counters' RAM may not have been written.
    pub(super) fn has_counters(self) -> bool {
        self >= Self::FirstDma
    }

    /// The registers to show when it fails.
    pub(super) fn telling_registers(self, chip: Chip) -> Vec<&'static RegisterInfo> {
        match self {
            Self::Record => vec![],
            Self::Identify => vec![management::REVISION.info(), management::RESET.info()],
            Self::Reset => vec![
                management::RESET.info(),
                translation_unit::INIT_DONE.info(),
                command_queues::INIT_DONE.info(),
                list_engine::INIT_DONE.info(),
                outbound_engine::INIT_DONE.info(),
                portal_lookup::INIT_DONE.info(),
                event_engine::INIT_DONE.info(),
            ],
            Self::FirstDma => vec![
                translation_unit::COMMAND_STATUS.info(),
                translation_unit::WAIT_SETUP.info(),
                translation_unit::WAIT_MARKER.info(),
            ],
            Self::Board => vec![network_interface::MICROCONTROLLER_CALL.info()],
            Self::Queues => vec![
                command_queues::TARGET_INIT.info(),
                command_queues::TARGET_WRITE_POINTER.info(),
                command_queues::TARGET_READ_POINTER.info(),
                command_queues::TRANSMIT_WRITE_POINTER.info(),
                command_queues::TRANSMIT_READ_POINTER.info(),
                event_engine::QUEUE_INIT.info(),
            ],
            Self::Nta => {
                vec![translation_unit::COMMAND_STATUS.info(), translation_unit::TABLE_WALK.info()]
            }
            Self::Link => vec![LinkState::register(chip)],
            Self::Loopback | Self::TwoNodes | Self::Stress => vec![
                LinkState::register(chip),
                outbound_engine::SOURCE_NODE.info(),
                inbound_engine::NODE_CHECK.info(),
                packet_tracking::TIMING.info(),
            ],
        }
    }
}
