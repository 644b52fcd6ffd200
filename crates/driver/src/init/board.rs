//! Requests to the board's microcontroller. They must come before the error flags are unmasked,
//! since their monitor would take the flag that announces the response.

use std::time::Duration;

use huygens_bus::BusError;
use huygens_cassini::Layout;
use huygens_cassini::csr::{errors, network_interface};
use huygens_cassini::mailbox::{
    self, GET_MAC, KIND_REQUEST, KIND_SUCCESS, MacAddress, PING, RESPONSE_READY,
};

use crate::Error;
use crate::hardware::Hardware;

/// As long as the vendor's driver waits.
const RESPONSE_TIME: Duration = Duration::from_secs(20);

/// Takes the node id from the factory address, unless the seam has assigned one.
pub(super) fn find_node_id(hardware: &Hardware) -> Result<(), Error> {
    if hardware.node.get().is_some() {
        return Ok(());
    }
    let node = factory_address(hardware)?.node_id();
    if !node.is_unicast() {
        return Err(BusError::NodeIdNotUnicast(node).into());
    }
    hardware.node.get_or_init(|| node);
    Ok(())
}

pub(crate) fn factory_address(hardware: &Hardware) -> Result<MacAddress, Error> {
    let request = [GET_MAC, 2, KIND_REQUEST, mailbox::THIS_NIC];
    match exchange(hardware, "the microcontroller to tell the MAC address", request)? {
        [GET_MAC, (8..), KIND_SUCCESS, _, address @ .., _, _, _, _, _, _] => {
            Ok(MacAddress(address))
        }
        response => Err(Error::BoardRefused(response)),
    }
}

pub(crate) fn ping(hardware: &Hardware) -> Result<(), Error> {
    match exchange(hardware, "the microcontroller to answer a ping", [PING, 1, KIND_REQUEST, 0])? {
        [PING, _, KIND_SUCCESS, ..] => Ok(()),
        response => Err(Error::BoardRefused(response)),
    }
}

/// Sends a request, and gives the start of the response.
fn exchange(
    hardware: &Hardware,
    awaited: &'static str,
    request: [u8; 4],
) -> Result<[u8; 16], Error> {
    let bar = &hardware.bus.bar;
    let ready = 1 << RESPONSE_READY.bit;
    let is_ready = || bar.read(RESPONSE_READY.word) & ready != 0;
    let acknowledge = || {
        let words = errors::words(hardware.chip());
        for word in words.filter(|word| word.flags == RESPONSE_READY.word) {
            bar.write(word.clear, ready);
        }
    };
    let zeros: [_; mailbox::WORDS] = std::array::from_fn(|word| (mailbox::RESPONSE.word(word), 0));
    bar.write_all(&zeros);
    acknowledge();
    hardware.wait_for("the microcontroller's mailbox to be free", RESPONSE_TIME, || !is_ready())?;
    bar.write(mailbox::REQUEST, u32::from_le_bytes(request).into());
    let call = network_interface::MicrocontrollerCall::ZERO;
    let call = call.with_intr(mailbox::REQUEST_LINE).with_send_sbr_dis(true);
    hardware.registers.write(network_interface::MICROCONTROLLER_CALL, |_| call);
    hardware.wait_for(awaited, RESPONSE_TIME, is_ready)?;
    let [low, high] = [0, 1].map(|word| u128::from(bar.read(mailbox::RESPONSE.word(word))));
    acknowledge();
    hardware.check_reachable()?;
    Ok((high << 64 | low).to_le_bytes())
}
