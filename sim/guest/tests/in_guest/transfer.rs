//! Traffic between the guest and a process on the host.

use std::fs;

use huygens::Access;
use huygens_sim_guest::{HOST_INBOX_VARIABLE, TRAVELLING_FILE, inbox, receive_file};

use crate::card::{CARD, PATIENCE, variable};

#[test]
#[ignore = "needs the guest"]
fn a_file_goes_to_a_host_process_and_back_intact() {
    let (domain, file) = (&CARD.domain, fs::read(TRAVELLING_FILE).unwrap());
    let host = domain.connect(&variable(HOST_INBOX_VARIABLE).parse().unwrap()).unwrap();
    let own_inbox = domain.allocate(inbox::FILE + file.len(), Access::REMOTE_WRITE).unwrap();
    let descriptor = own_inbox.descriptor().to_bytes();

    let mut endpoint = domain.endpoint().unwrap();
    for (bytes, offset) in [(&file, inbox::FILE), (&descriptor, inbox::RETURN_DESCRIPTOR)] {
        let source = domain.register(bytes.clone(), Access::NONE).unwrap();
        endpoint.put(&source, host.at(offset as u64)).unwrap();
    }
    endpoint.atomic_write(descriptor.len() as u64, host.at(inbox::ARRIVED as u64)).unwrap();

    let (returned, _) = receive_file(&own_inbox, PATIENCE).unwrap();
    assert!(returned == file, "the file came back damaged");
}
