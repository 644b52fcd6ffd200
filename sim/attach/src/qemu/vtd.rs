//! Intel VT-d in legacy mode, as the guest has set it up: DMA translation and interrupt remapping.
//!
//! No invalidation reaches the NIC, so every access reads the tables afresh.

use huygens_bus::{BusAddress, DmaAccess};
use huygens_sim_nic::MsixMessage;

use super::ram::GuestRam;

/// Holds the address of the root table.
pub(super) const ROOT_TABLE_REGISTER: u64 = 0xfed9_0020;
/// Holds the address and size of the interrupt remapping table.
pub(super) const INTERRUPT_TABLE_REGISTER: u64 = 0xfed9_00b8;

const ADDRESS_BITS: u64 = 0x000f_ffff_ffff_f000;
const PRESENT: u64 = 1;
const READABLE: u64 = 1;
const WRITABLE: u64 = 1 << 1;
const LARGE_PAGE: u64 = 1 << 7;
const PASS_THROUGH: u64 = 2;
const MESSAGE_WINDOW: u64 = 0xfee0_0000;
const REMAPPABLE: u64 = 1 << 4;
const HAS_SUBHANDLE: u64 = 1 << 3;

/// The guest-physical address of `address` for function 0 of `slot` on bus 0, if it is allowed.
pub(super) fn translate(
    ram: &GuestRam,
    root_register: u64,
    slot: u8,
    address: BusAddress,
    access: DmaAccess,
) -> Option<u64> {
    let present = |at| ram.load(at).filter(|entry| entry & PRESENT != 0);
    let context_at =
        (present(root_register & ADDRESS_BITS)? & ADDRESS_BITS) + 128 * u64::from(slot);
    let mut entry = present(context_at)?;
    if entry >> 2 & 0b11 == PASS_THROUGH {
        return Some(address.0);
    }
    let levels = (ram.load(context_at + 8)? & 0b111) as u32 + 2;
    if address.0.checked_shr(12 + 9 * levels)? != 0 {
        return None;
    }
    let right = if access == DmaAccess::Read { READABLE } else { WRITABLE };
    for shift in (0..levels).rev().map(|level| 12 + 9 * level) {
        entry = ram.load((entry & ADDRESS_BITS) + 8 * (address.0 >> shift & 511))?;
        if entry & right == 0 {
            break;
        }
        if shift == 12 || entry & LARGE_PAGE != 0 {
            let within = (1 << shift) - 1;
            return Some(entry & ADDRESS_BITS & !within | address.0 & within);
        }
    }
    None
}

/// The message for a CPU's local xAPIC that `message` stands for, if the guest allows it.
pub(super) fn remap(
    ram: &GuestRam,
    table_register: u64,
    message: MsixMessage,
) -> Option<MsixMessage> {
    let MsixMessage { address, data } = message;
    if address & !0xf_ffff != MESSAGE_WINDOW || address & REMAPPABLE == 0 {
        return None;
    }
    let subhandle = if address & HAS_SUBHANDLE == 0 { 0 } else { u64::from(data & 0xffff) };
    let index = (address >> 5 & 0x7fff | (address >> 2 & 1) << 15) + subhandle;
    let entry = ram.load((table_register & ADDRESS_BITS) + 16 * index)?;
    let (destination, mode_and_hint) = (entry >> 40 & 0xff, entry & 0b1100);
    let (vector, delivery) = (entry >> 16 & 0xff, entry >> 5 & 0b111);
    (index < 2 << (table_register & 0xf) && entry & PRESENT != 0).then_some(MsixMessage {
        address: MESSAGE_WINDOW | destination << 12 | mode_and_hint,
        data: (delivery << 8 | vector) as u32,
    })
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::Ordering::Relaxed;

    use huygens_bus::Memory;

    use super::*;

    fn ram_with(words: &[(u64, u64)]) -> GuestRam {
        let ram = GuestRam(vec![(0, Memory::zeroed(0x8000).unwrap())]);
        for &(address, value) in words {
            ram.word(address).unwrap().store(value, Relaxed);
        }
        ram
    }

    #[test]
    fn a_walk_honours_rights_large_pages_and_the_address_width() {
        let context = [(0x1000, 0x2001), (0x2200, 0x3001), (0x2208, 1)];
        let tables = [(0x3000, 0x4003), (0x4000, 0x5003), (0x4008, 0x60_0083), (0x5008, 0x9001)];
        let ram = ram_with(&[context.as_slice(), &tables].concat());
        let walk =
            |slot, address, access| translate(&ram, 0x1000, slot, BusAddress(address), access);
        assert_eq!(walk(4, 0x1234, DmaAccess::Read), Some(0x9234));
        assert_eq!(walk(4, 0x21_2345, DmaAccess::ReadWrite), Some(0x61_2345));
        assert_eq!(walk(4, 0x1234, DmaAccess::ReadWrite), None, "read-only");
        assert_eq!(walk(4, 0x2234, DmaAccess::Read), None, "not mapped");
        assert_eq!(walk(4, 1 << 39 | 0x1234, DmaAccess::Read), None, "too wide");
        assert_eq!(walk(5, 0x1234, DmaAccess::Read), None, "another device");
    }

    #[test]
    fn only_a_present_entry_remaps_an_interrupt() {
        let ram = ram_with(&[(0x1030, 0x0200_0041_000d)]);
        let send = |data| remap(&ram, 0x1007, MsixMessage { address: 0xfee0_0058, data });
        assert_eq!(send(1), Some(MsixMessage { address: 0xfee0_200c, data: 0x41 }));
        assert_eq!(send(0), None);
    }
}
