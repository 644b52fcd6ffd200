//! Encodings that are computed, checked against values from HPE's accessors and worked examples.

use huygens_cassini::csr::translation_unit::TranslationCommand;
use huygens_cassini::csr::{self, CatalogIndex};
use huygens_cassini::{
    Chip, ContextId, Destination, Layout, MatchId, MulticastAddress, NicAddress, NodeId,
    PortalIndex, ProcessBits, ProcessId,
};
use serde_json::Value;

#[test]
fn addresses_match_the_vectors() {
    let vectors: Value =
        serde_json::from_str(include_str!("../../../fixtures/vectors.json")).unwrap();
    let cases = vectors["addresses"].as_array().unwrap();
    assert_eq!(cases.len(), 7);
    for case in cases {
        let number = |name: &str| match &case[name] {
            Value::String(hex) => usize::from_str_radix(&hex[2..], 16).unwrap(),
            other => other.as_u64().unwrap() as usize,
        };
        let index = PortalIndex::wrapping(number("index"));
        let destination = if case["kind"] == "unicast" {
            let (node, process) =
                (NodeId::wrapping(number("nid")), ProcessId::wrapping(number("pid")));
            let bits = ProcessBits::new(number("pid_bits") as u8).unwrap();
            assert!(bits.can_address(process, index));
            assert_eq!(MatchId::new(node, process, bits).0 as usize, number("match_id"));
            Destination::unicast(node, process, index, bits)
        } else {
            let tree = MulticastAddress::new()
                .with_multicast_id(number("multicast_id") as u16)
                .with_reduction_id(number("reduction_id") as u8);
            Destination::multicast(tree, index)
        };
        assert_eq!(destination.address.into_bits() as usize, number("dfa"), "{case}");
        assert_eq!(usize::from(destination.index_extension), number("index_ext"));
        assert_eq!(destination.address.node().is_unicast(), case["kind"] == "unicast");
    }
}

#[test]
fn invalidations_encode_their_size_as_a_run_of_ones() {
    for (address, bytes, word) in [
        (0x40_1234_5000, 4096, 0x4000_0040_1234_5005),
        (0x40_1220_0000, 2 << 20, 0x4000_0040_122f_f805),
        (0, 1 << 57, 0x40ff_ffff_ffff_f805),
    ] {
        let command =
            TranslationCommand::invalidate(ContextId::wrapping(5), NicAddress(address), bytes);
        assert_eq!(command.words(), [word]);
        assert_eq!(command.invalidated_range(), (NicAddress(address), bytes));
    }
}

#[test]
fn each_half_of_a_match_id_has_its_own_wildcard() {
    let id = |node, process| {
        MatchId::new(NodeId::wrapping(node), ProcessId::wrapping(process), ProcessBits::STANDARD)
    };
    let accepts = |entry: MatchId| entry.accepts(id(0x123, 5), ProcessBits::STANDARD, false);
    assert!([MatchId::ANY, id(0x123, 5), id(0xfffff, 5), id(0x123, 511)].into_iter().all(accepts));
    assert!(![id(0x124, 5), id(0x123, 6), id(0xfffff, 6), id(0x124, 511)].into_iter().any(accepts));
}

#[test]
fn no_two_registers_of_a_chip_overlap() {
    for chip in Chip::ALL {
        for register in csr::all().iter().filter(|register| register.exists_on(chip)) {
            for offset in [register.offset, register.entry_offset(register.entries - 1)] {
                let found = CatalogIndex::containing(chip, offset).map(|index| index.info().name);
                assert_eq!(found, Some(register.name));
            }
        }
    }
}
