//! The board's microcontroller, as far as its mailbox. It answers at once.

use huygens_cassini::Layout;
use huygens_cassini::csr::network_interface::{MICROCONTROLLER_CALL, MicrocontrollerCall};
use huygens_cassini::mailbox::{
    self, GET_MAC, KIND_ERROR, KIND_REQUEST, KIND_SUCCESS, MacAddress, PING, THIS_NIC,
};

use crate::registers::Location;
use crate::{Defect, Nic};

impl Nic {
    /// The same NIC on a board with this factory address.
    #[must_use]
    pub fn with_factory_address(self, factory_address: MacAddress) -> Self {
        Self { factory_address, ..self }
    }

    pub(crate) fn answer_mailbox(&mut self, _: Location, value: u64) {
        self.registers.update(MICROCONTROLLER_CALL, |call| call.with_intr(0));
        let is_called = MicrocontrollerCall::from_words(&[value]).intr() & mailbox::REQUEST_LINE;
        if is_called == 0 || self.is_in_reset() || self.defects.has(Defect::SilentBoard) {
            return;
        }
        let request =
            self.registers.locate(mailbox::REQUEST).map_or(0, |at| self.registers.word(at));
        let mut response = [0; 16];
        match request.to_le_bytes() {
            [PING, 1, KIND_REQUEST, ..] => response[..3].copy_from_slice(&[PING, 1, KIND_SUCCESS]),
            [GET_MAC, 2, KIND_REQUEST, 0 | THIS_NIC, ..] => {
                response[..4].copy_from_slice(&[GET_MAC, 8, KIND_SUCCESS, 0]);
                response[4..10].copy_from_slice(&self.factory_address.0);
            }
            [command, ..] => response[..3].copy_from_slice(&[command, 1, KIND_ERROR]),
        }
        for (word, &bytes) in response.as_chunks().0.iter().enumerate() {
            if let Some(at) = self.registers.locate(mailbox::RESPONSE.word(word)) {
                self.registers.set_word(at, u64::from_le_bytes(bytes));
            }
        }
        self.raise(mailbox::RESPONSE_READY);
    }
}
