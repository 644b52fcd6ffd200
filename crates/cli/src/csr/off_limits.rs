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
    let reset = Reset::from_words(&[value]);
    if offset == RESET.info().offset && (reset.cold_rst() || reset.cold_rst_enable() != 0) {
        return Some("would start a cold reset with these cold_rst fields");
    }
    RANGES.iter().find(|(range, _)| range.contains(&offset.0)).map(|&(_, reason)| reason)
}
