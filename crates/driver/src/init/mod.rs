//! Reset and initialisation, in the vendor's order. Which steps a card could do without is not
//! public, so each has a name and can be left out.

mod blocks;
pub(crate) mod board;
mod reset;
mod traffic_class;

use crate::hardware::Hardware;
use crate::{DeviceOptions, Error, identity};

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

macro_rules! steps {
    ($($(#[$doc:meta])* $step:ident = $name:literal: $action:expr,)*) => {
        /// One step of initialisation.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum InitStep {
            $($(#[$doc])* $step,)*
        }

        impl InitStep {
            /// Every step, in the order in which they run.
            pub const ALL: &[Self] = &[$(Self::$step,)*];

            /// Its name in files and messages.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$step => $name,)*
                }
            }

            fn action(self) -> Action {
                match self {
                    $(Self::$step => $action,)*
                }
            }
        }
    };
}

steps! {
    /// Pulses the warm reset, and waits for the blocks to come out of it.
    Reset = "reset": |hardware, _| reset::warm_reset(hardware),
    /// Writes all the RAM, which gives it valid check bits.
    TableFill = "table-fill": stores!(reset::fill_tables),
    /// Lets the device do DMA.
    BusMastering = "bus-mastering": |hardware, _| Ok(identity::enable_mastering(&hardware.bus)?),
    /// Sets the timeouts of the register bus.
    BusTimeouts = "bus-timeouts": stores!(blocks::bus_timeouts),
    /// Clears and starts the telemetry counters.
    Telemetry = "telemetry": |hardware, _| blocks::telemetry(hardware),
    /// Sets the packet timeouts and the choice of connections.
    PacketTracking = "packet-tracking": stores!(blocks::packet_tracking),
    /// Sets the timing of pause frames.
    NetworkInterface = "network-interface": stores!(blocks::network_interface),
    /// Sets the command queues' policies.
    CommandQueues = "command-queues": stores!(blocks::command_queues),
    /// Sets up the arbiter and the packet formats.
    OutboundEngine = "outbound-engine": stores!(blocks::outbound_engine),
    /// Works around errata, and keeps atomics inside the NIC.
    InboundEngine = "inbound-engine": stores!(blocks::inbound_engine),
    /// Sets the address format, and shares out the list entries.
    ListEngine = "list-engine": stores!(blocks::list_engine),
    /// Gives the NIC a way to the driver's own memory.
    TranslationUnit = "translation-unit": stores!(blocks::translation_unit),
    /// Sets how long events may be held back.
    EventEngine = "event-engine": stores!(blocks::event_engine),
    /// Creates the best-effort traffic class, without which nothing is sent.
    TrafficClass = "traffic-class": stores!(traffic_class::create_best_effort),
    /// Where the seam assigns no node id, takes it from the factory address. Skipping it leaves 0.
    FactoryAddress = "factory-address": |hardware, _| board::find_node_id(hardware),
    /// Clears and unmasks the error flags.
    ErrorFlags = "error-flags": |hardware, _| Ok(hardware.errors.start()?),
    /// Tells the NIC its address.
    NodeId = "node-id": stores!(blocks::node_id),
}

/// What the arbiter's buckets gain in one refill at 200 Gb/s. The link's real speed is known only
/// once it has been trained.
const LINE_RATE: u16 = 16;

pub(crate) fn run(
    hardware: &Hardware,
    options: &DeviceOptions,
    step: InitStep,
) -> Result<(), Error> {
    if options.skipped_steps.contains(&step) {
        return Ok(());
    }
    tracing::debug!("initialising: {}", step.name());
    step.action()(hardware, options)
}
