//! The microcontroller's mailbox, and the node id that comes from it.

use std::sync::Arc;

use huygens_bus::{Bus, BusError, Network, Route};
use huygens_cassini::csr::network_interface::MICROCONTROLLER_CALL;
use huygens_cassini::{Chip, NodeId, mailbox};
use huygens_driver::{Device, DeviceOptions, Error};
use huygens_sim_attach::VirtualFabric;

use crate::taps::{changing_loads, changing_stores};

const NODE: NodeId = NodeId::wrapping(0x5_1234);

#[derive(Debug)]
struct Unassigned;

impl Network for Unassigned {
    fn node_id(&self) -> Option<NodeId> {
        None
    }

    fn route(&self) -> Route {
        Route::LOCAL
    }

    fn connect(&self, _: NodeId, _: &Route) -> Result<(), BusError> {
        Ok(())
    }
}

fn open(chip: Chip, wrap: impl FnOnce(Bus) -> Bus) -> Result<Device, Error> {
    let bus = VirtualFabric::new(1).attach(chip, NODE).unwrap();
    Device::open(wrap(Bus { network: Arc::new(Unassigned), ..bus }), &DeviceOptions::default())
}

#[test]
fn a_nic_with_no_assigned_id_takes_its_factory_address() {
    for chip in Chip::ALL {
        let device = open(chip, |bus| bus).unwrap();
        assert_eq!(device.node_id(), NODE);
        assert_eq!(device.take_error_flags().unwrap(), []);
    }
}

#[test]
fn a_silent_or_refusing_microcontroller_fails_the_open() {
    let call = MICROCONTROLLER_CALL.offset();
    let silent = open(Chip::Cassini1, |bus| {
        changing_stores(bus, move |offset, value| (offset != call).then_some(value))
    });
    assert!(matches!(silent, Err(Error::Timeout { awaited, .. }) if awaited.contains("MAC")));
    let refusing = open(Chip::Cassini1, |bus| {
        changing_loads(bus, |at, value| if at == mailbox::RESPONSE { 0x02_01_1d } else { value })
    });
    assert!(matches!(refusing, Err(Error::BoardRefused(_))));
}

#[test]
fn a_ping_succeeds_and_an_unknown_command_does_not() {
    let device = open(Chip::Cassini1, |bus| bus).unwrap();
    let bar = &device.bus().bar;
    for (request, response) in [(0x00_01_00, 0x01_01_00), (0x00_01_c8, 0x02_01_c8)] {
        bar.write_all(&[(mailbox::REQUEST, request), (MICROCONTROLLER_CALL.offset(), 0x201)]);
        assert_eq!(bar.read(mailbox::RESPONSE), response);
    }
}
