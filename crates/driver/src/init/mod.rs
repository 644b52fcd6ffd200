//! Reset and initialisation, in the vendor's order. Which steps a card could do without is not
//! public, so each has a name and can be left out.

mod blocks;
mod factory_address;
mod reset;
mod traffic_class;

use crate::hardware::Hardware;
use crate::{DeviceOptions, Error, identity};

/// One step of initialisation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum InitStep {
    /// Pulses the warm reset, and waits for the blocks to come out of it.
    Reset,
    /// Writes all the RAM, which gives it valid check bits.
    TableFill,
    /// Lets the device do DMA.
    BusMastering,
    /// Sets the timeouts of the register bus.
    BusTimeouts,
    /// Clears and starts the telemetry counters.
    Telemetry,
    /// Sets the packet timeouts and the choice of connections.
    PacketTracking,
    /// Sets the timing of pause frames.
    NetworkInterface,
    /// Sets the command queues' policies.
    CommandQueues,
    /// Sets up the arbiter and the packet formats.
    OutboundEngine,
    /// Works around errata, and keeps atomics inside the NIC.
    InboundEngine,
    /// Sets the address format, and shares out the list entries.
    ListEngine,
    /// Gives the NIC a way to the driver's own memory.
    TranslationUnit,
    /// Sets how long events may be held back.
    EventEngine,
    /// Creates the best-effort traffic class, without which nothing is sent.
    TrafficClass,
    /// Where the seam assigns no node id, takes it from the factory address. Skipping it leaves 0.
    FactoryAddress,
    /// Clears and unmasks the error flags.
    ErrorFlags,
    /// Tells the NIC its address.
    NodeId,
}

type Action = fn(&Hardware, &DeviceOptions) -> Result<(), Error>;

/// For the steps that only store, and so cannot fail.
macro_rules! stores {
    ($step:path) => {
        |hardware, _| {
            $step(hardware);
            Ok(())
        }
    };
}

const STEPS: &[(InitStep, Action)] = &[
    (InitStep::Reset, |hardware, _| reset::warm_reset(hardware)),
    (InitStep::TableFill, stores!(reset::fill_tables)),
    (InitStep::BusMastering, |hardware, _| Ok(identity::enable_mastering(&hardware.bus)?)),
    (InitStep::BusTimeouts, stores!(blocks::bus_timeouts)),
    (InitStep::Telemetry, |hardware, _| blocks::telemetry(hardware)),
    (InitStep::PacketTracking, |hardware, options| {
        blocks::packet_tracking(hardware, options.packet_timeout);
        Ok(())
    }),
    (InitStep::NetworkInterface, stores!(blocks::network_interface)),
    (InitStep::CommandQueues, stores!(blocks::command_queues)),
    (InitStep::OutboundEngine, stores!(blocks::outbound_engine)),
    (InitStep::InboundEngine, stores!(blocks::inbound_engine)),
    (InitStep::ListEngine, stores!(blocks::list_engine)),
    (InitStep::TranslationUnit, stores!(blocks::translation_unit)),
    (InitStep::EventEngine, stores!(blocks::event_engine)),
    (InitStep::TrafficClass, stores!(traffic_class::create_best_effort)),
    (InitStep::FactoryAddress, |hardware, _| factory_address::find_node_id(hardware)),
    (InitStep::ErrorFlags, |hardware, _| Ok(hardware.errors.start()?)),
    (InitStep::NodeId, stores!(blocks::node_id)),
];

/// What the arbiter's buckets gain in one refill at 200 Gb/s. The link's real speed is known only
/// once it has been trained.
const LINE_RATE: u16 = 16;

pub(crate) fn run(hardware: &Hardware, options: &DeviceOptions) -> Result<(), Error> {
    for (step, action) in STEPS.iter().filter(|(step, _)| !options.skipped_steps.contains(step)) {
        tracing::debug!("initialising: {step:?}");
        action(hardware, options)?;
    }
    hardware.registers.flush();
    Ok(())
}
