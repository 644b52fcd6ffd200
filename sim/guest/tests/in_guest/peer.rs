//! DMA to and from another device's BAR. The host judges what that device's memory then holds.

use std::fs::File;
use std::num::NonZeroUsize;
use std::os::fd::AsFd;

use huygens::{Access, ErrorKind, PeerMemory};
use huygens_bus::Memory;
use huygens_sim_guest::{PEER_BAR_VARIABLE, peer};

use crate::card::{CARD, variable};

#[test]
#[ignore = "needs the guest"]
#[expect(unsafe_code, reason = "registers a mapped BAR")]
fn the_nic_copies_within_a_peer_devices_bar_until_it_is_revoked() {
    let (domain, path) = (&CARD.domain, variable(PEER_BAR_VARIABLE));
    let file = File::options().read(true).write(true).open(path).unwrap();
    let by_descriptor =
        PeerMemory::from_descriptor(file.as_fd(), peer::ORIGINAL as u64, peer::BYTES);
    let (original, _) = domain.register_peer(by_descriptor.unwrap(), Access::REMOTE_READ).unwrap();
    let bar = Memory::shared(&file, NonZeroUsize::new(peer::BAR_BYTES).unwrap()).unwrap();
    let start = bar.part(peer::COPY, peer::BYTES).unwrap().as_ptr();
    // SAFETY: `bar` keeps the range mapped until after the revocation.
    let mapped = unsafe { PeerMemory::from_mapped_bar(start, peer::BYTES) };
    let (copy, revoker) = domain.register_peer(mapped, Access::VOLATILE).unwrap();

    let (remote, mut endpoint) =
        (domain.connect(&copy.descriptor()).unwrap(), domain.endpoint().unwrap());
    let place = remote.at_address(start.addr().get() as u64).unwrap();
    endpoint.put(&original, place).unwrap();
    let (sink, mut bytes) =
        (domain.allocate(peer::BYTES, Access::NONE).unwrap(), vec![0; peer::BYTES]);
    endpoint.get(&sink, place).unwrap();
    sink.read(0, &mut bytes).unwrap();
    assert!(bytes == peer::contents(&[0])[..peer::BYTES], "other bytes came back");

    revoker.revoke().unwrap();
    assert_eq!(endpoint.inject(&[0; 8], place).unwrap_err().kind(), ErrorKind::UnknownKey);
}
