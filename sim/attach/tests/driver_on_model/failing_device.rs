//! Devices that are something else, have gone away, or report errors.

use std::sync::Arc;

use huygens_bus::{Bus, BusError, ConfigSpace, InterruptTarget, Signal};
use huygens_cassini::csr::errors::{self, ErrorFlag, ErrorWord};
use huygens_cassini::csr::{Block, management, telemetry};
use huygens_cassini::pci::{self, ConfigOffset};
use huygens_cassini::{Chip, ReturnCode};
use huygens_driver::{Device, DeviceOptions, Error, EventQueueOptions};
use huygens_sim_attach::VirtualFabric;

use crate::rig::{Node, Pair, SETTLE, TARGET};
use crate::taps::{Ledger, StoreLog, changing_loads};

/// A configuration space whose every word is the same.
#[derive(Debug)]
struct Uniform(u16);

impl ConfigSpace for Uniform {
    fn read_config(&self, _: ConfigOffset) -> Result<u16, BusError> {
        Ok(self.0)
    }

    fn write_config(&self, offset: ConfigOffset, _: u16) -> Result<(), BusError> {
        panic!("stored to {offset:?} of a device that is not ours")
    }
}

/// Why opening fails, having checked that nothing was stored to the device.
fn refusal_of(wrap: impl FnOnce(Bus) -> Bus) -> Error {
    let bus = VirtualFabric::new(1).attach(Chip::Cassini1, TARGET).unwrap();
    let (bus, log) = StoreLog::watching(wrap(bus), |_| true);
    let error = Device::open(bus, &DeviceOptions::default()).unwrap_err();
    assert_eq!(log.take(), []);
    error
}

#[test]
fn a_device_with_other_ids_is_refused_untouched() {
    let error = refusal_of(|bus| Bus { config: Arc::new(Uniform(0x8086)), ..bus });
    assert!(matches!(error, Error::NotCassini(id) if id.to_string() == "8086:8086"), "{error}");
    let (unknown_stepping, fpga, other_chip) =
        (0x17db_0501_0003, 3 << 60 | 0x17db_0501_0002, 0x1590_0371_0001);
    for revision in [unknown_stepping, fpga, other_chip] {
        let error = refusal_of(|bus| changing_loads(bus, move |_, _| revision));
        assert!(matches!(error, Error::Unsupported(word) if word == revision), "{error}");
    }
}

#[test]
fn a_device_that_reads_all_ones_is_gone() {
    let error = refusal_of(|bus| changing_loads(bus, |_, _| u64::MAX));
    assert!(matches!(error, Error::DeviceGone), "{error}");
    let error = refusal_of(|bus| Bus { config: Arc::new(Uniform(u16::MAX)), ..bus });
    assert!(matches!(error, Error::DeviceGone), "{error}");
}

#[test]
fn a_device_that_vanishes_in_use_says_so_and_is_torn_down_without_waiting() {
    let (pair, ledger) = Pair::wrapping(TARGET, Ledger::watching);
    let (fabric, device) = (pair.fabric.clone(), &pair.target.device);
    let mappings = [1; 10].map(|bytes| pair.target.map(bytes));
    device.bus().config.write_config(pci::COMMAND, 0).unwrap();
    let start = fabric.now();
    for outcome in [
        device.create_group().map(drop),
        pair.target.group.create_event_queue(&EventQueueOptions::with_blocks(1)).map(drop),
        device.counter(telemetry::EVENTS).map(drop),
        device.take_error_flags().map(drop),
        Err(device.explain_timeout("anything", SETTLE)),
    ] {
        assert!(matches!(outcome, Err(Error::DeviceGone)), "{outcome:?}");
    }
    drop((mappings, pair));
    assert!(start.until(fabric.now()) < SETTLE, "{:?}", start.until(fabric.now()));
    assert_eq!(ledger.mapped().len(), 0);
}

#[test]
fn a_device_that_vanishes_while_it_is_being_opened_is_not_waited_for() {
    let fabric = VirtualFabric::new(1);
    let bus = fabric.attach(Chip::Cassini1, TARGET).unwrap();
    let config = Arc::clone(&bus.config);
    let bus = changing_loads(bus, move |offset, value| {
        if offset == management::RESET.offset() {
            config.write_config(pci::COMMAND, 0).unwrap();
        }
        value
    });
    assert!(matches!(Device::open(bus, &DeviceOptions::default()), Err(Error::DeviceGone)));
    assert!(fabric.now().since_origin() < SETTLE);
}

#[test]
fn every_word_of_error_flags_interrupts_unless_masked_and_is_collected_once() {
    for chip in Chip::ALL {
        let node = Node::attach(&VirtualFabric::new(1), chip, TARGET);
        let (bus, signal) = (node.device.bus(), Arc::new(Signal::new().unwrap()));
        // The words of Cassini 2's port after its first have no test bit.
        let test_bit = |word: &ErrorWord| ErrorFlag::at(chip, word.flags, 0);
        for word in errors::words(chip).filter(|word| test_bit(word).name.is_some()) {
            let block = Block::containing(word.flags).unwrap();
            let target = InterruptTarget::Raise(Arc::clone(&signal));
            bus.interrupts.route(block.error_vector(), target).unwrap();
            for (store, interrupts) in
                [((word.mask, 1), false), ((word.flags, 1), false), ((word.mask, 0), true)]
            {
                bus.bar.write(store.0, store.1);
                node.fabric.run_for(SETTLE);
                assert_eq!(signal.take(), interrupts, "{block}");
            }
            assert_eq!(node.take_flags(), [test_bit(&word)]);
            assert_eq!(node.take_flags(), []);
            bus.interrupts.route(block.error_vector(), InterruptTarget::Ignore).unwrap();
        }
    }
}

#[test]
fn a_flags_interrupt_makes_the_driver_clear_it_and_keep_it_for_the_application() {
    let mut pair = Pair::with_window(Chip::Cassini1);
    let event = pair.initiator.run(pair.put(8).with_index_ext(0));
    assert_eq!(event.return_code(), ReturnCode::PTLTE_NOT_FOUND);
    assert_eq!(pair.target.device.bus().bar.read(errors::UNKNOWN_ENDPOINT.word), 0);
    assert_eq!(pair.target.take_flags(), [errors::UNKNOWN_ENDPOINT]);
}

#[test]
fn a_fatal_flag_stops_dma_unasked_and_fails_every_later_call() {
    let pair = Pair::with_window(Chip::Cassini1);
    let (bus, flag) = (pair.target.device.bus(), errors::PACKET_BUFFER_CORRUPT);
    bus.bar.write(flag.word, 1 << flag.bit);
    pair.fabric.run_for(SETTLE);
    assert_eq!(bus.config.read_config(pci::COMMAND).unwrap() & pci::COMMAND_BUS_MASTER, 0);
    let outcome = pair.target.device.create_group().map(drop);
    assert!(matches!(&outcome, Err(Error::DeviceFailed(flags)) if flags == &[flag]), "{outcome:?}");
    let (fabric, start) = (pair.fabric.clone(), pair.fabric.now());
    drop(pair);
    assert!(start.until(fabric.now()) < SETTLE);
}
