//! Asks the board's microcontroller for the factory address, where the seam assigns no node id.

use std::time::Duration;

use huygens_bus::BusError;
use huygens_cassini::Layout;
use huygens_cassini::csr::{errors, network_interface};
use huygens_cassini::mailbox::{self, GET_MAC, KIND_SUCCESS, MacAddress, RESPONSE_READY};

use crate::Error;
use crate::hardware::Hardware;

/// As long as the vendor's driver waits.
const RESPONSE_TIME: Duration = Duration::from_secs(20);

/// Must run before the error flags are unmasked, since their monitor would take the response's.
pub(super) fn find_node_id(hardware: &Hardware) -> Result<(), Error> {
    if hardware.node.get().is_some() {
        return Ok(());
    }
    let response = exchange(hardware, [GET_MAC, 2, mailbox::KIND_REQUEST, mailbox::THIS_NIC])?;
    let [GET_MAC, (8..), KIND_SUCCESS, _, address @ .., _, _, _, _, _, _] = response else {
        return Err(Error::NoFactoryAddress(response));
    };
    let node = MacAddress(address).node_id();
    if !node.is_unicast() {
        return Err(BusError::NodeIdNotUnicast(node).into());
    }
    hardware.node.get_or_init(|| node);
    Ok(())
}

/// Sends a request, and gives the start of the response.
fn exchange(hardware: &Hardware, request: [u8; 4]) -> Result<[u8; 16], Error> {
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
    hardware.wait_for("the microcontroller to tell the MAC address", RESPONSE_TIME, is_ready)?;
    let [low, high] = [0, 1].map(|word| u128::from(bar.read(mailbox::RESPONSE.word(word))));
    acknowledge();
    hardware.check_reachable()?;
    Ok((high << 64 | low).to_le_bytes())
}
