//! The function as a host's PCI code sees it.

use huygens_cassini::Chip;
use huygens_cassini::bar::BarOffset;
use huygens_cassini::pci::{self, ConfigOffset};
use huygens_sim_nic::Nic;

fn read(nic: &Nic, offset: u16) -> u32 {
    let mut bytes = [0; 4];
    nic.read_config_bytes(ConfigOffset(offset), &mut bytes);
    u32::from_le_bytes(bytes)
}

#[test]
fn sizing_finds_one_64_bit_bar_of_2_gib_and_changes_no_id() {
    let mut nic = Nic::new(Chip::Cassini2);
    nic.write_config_bytes(ConfigOffset(0), &[0xff; 0x28]);
    assert_eq!([0x10, 0x14, 0x18].map(|offset| read(&nic, offset)), [0x8000_000c, u32::MAX, 0]);
    assert_eq!([0, 8].map(|offset| read(&nic, offset)), [0x0371_1590, 0x0200_0001]);
}

#[test]
fn a_function_reset_clears_all_but_a_fixed_bar() {
    let (mut nic, scratch) = (Nic::new(Chip::Cassini1), BarOffset(0x5000_4020));
    nic.fix_bar_at(0x2000_0000);
    nic.write_config(pci::COMMAND, pci::COMMAND_MEMORY_SPACE | pci::COMMAND_BUS_MASTER);
    nic.write(scratch, 5);
    assert_eq!(nic.read(scratch), 5);

    nic.write_config_bytes(ConfigOffset(0x79), &[0x80]);
    assert_eq!((nic.read(scratch), nic.read_config(pci::COMMAND)), (0, pci::COMMAND_MEMORY_SPACE));
    assert_eq!(read(&nic, 0xb0), 0x01ff_c011);
    assert_eq!([0x10, 0xc8, 0xcc].map(|offset| read(&nic, offset)), [0, 0x2000_0002, 0x7fff_fffc]);
}
