//! Stores that could leave a card unable to boot, and that no command therefore makes.

use std::ops::Range;

use huygens_cassini::Layout;
use huygens_cassini::bar::BarOffset;
use huygens_cassini::csr::management::{RESET, Reset};

/// By address, so that no name in a `--defs` file gets around them.
const RANGES: [(Range<u32>, &str); 6] = [
    (0x4100_0a08..0x4100_0a18, "loads the SerDes firmware"),
    (0x4100_4310..0x4100_4318, "commands the microcontroller, which can update firmware"),
    (0x5000_0038..0x5000_0040, "can reach the flash through a shadow write"),
    (0x5000_4800..0x5000_5010, "controls the flash"),
    (0x5000_e000..0x5000_e008, "loads the SerDes firmware"),
    (0x5040_0000..0x5080_0000, "is a window on the flash"),
];

/// Why `value` must not be stored at `offset`, if it must not.
pub(super) fn objection(offset: BarOffset, value: u64) -> Option<&'static str> {
    let range = RANGES.iter().find(|(range, _)| range.contains(&offset.0));
    objection_to_value(offset, value).or(range.map(|&(_, reason)| reason))
}

/// The same, for a register that the driver itself reads, changes and stores.
pub(super) fn objection_to_value(offset: BarOffset, value: u64) -> Option<&'static str> {
    (offset == RESET.info().offset && Reset::from_words(&[value]).risks_cold_reset())
        .then_some("would start a cold reset, allow one, or halt the clock with these fields")
}
