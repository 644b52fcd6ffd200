//! Every defined register in one table, ordered by offset and built at compile time.

use super::{
    RegisterInfo, command_queues, connection_tables, errors, event_engine, inbound_engine,
    list_engine, management, message_state, network_interface, outbound_engine, packet_tracking,
    portal_lookup, shared, telemetry, translation_unit,
};
use crate::Chip;
use crate::bar::BarOffset;

const MODULES: &[&[RegisterInfo]] = &[
    command_queues::REGISTERS,
    connection_tables::REGISTERS,
    errors::REGISTERS,
    event_engine::REGISTERS,
    inbound_engine::REGISTERS,
    list_engine::REGISTERS,
    management::REGISTERS,
    message_state::REGISTERS,
    network_interface::REGISTERS,
    outbound_engine::REGISTERS,
    packet_tracking::REGISTERS,
    portal_lookup::REGISTERS,
    shared::REGISTERS,
    shared::SHADOW_BUFFERS,
    telemetry::REGISTERS,
    translation_unit::REGISTERS,
];

const COUNT: usize = {
    let (mut count, mut module) = (0, 0);
    while module < MODULES.len() {
        count += MODULES[module].len();
        module += 1;
    }
    count
};

/// An insertion sort, since constants can use neither iterators nor `sort`.
static CATALOG: [RegisterInfo; COUNT] = {
    let mut sorted = [MODULES[0][0]; COUNT];
    let (mut filled, mut module) = (0, 0);
    while module < MODULES.len() {
        let mut rest = MODULES[module];
        while let [register, tail @ ..] = rest {
            let mut place = filled;
            while place > 0 && sorted[place - 1].offset.0 > register.offset.0 {
                sorted[place] = sorted[place - 1];
                place -= 1;
            }
            sorted[place] = *register;
            filled += 1;
            rest = tail;
        }
        module += 1;
    }
    sorted
};

/// A register's place in the catalog, for keeping per-register state in an array.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CatalogIndex(u16);

impl CatalogIndex {
    /// How many registers are defined.
    pub const COUNT: usize = COUNT;

    /// Every place, in order of offset.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..COUNT as u16).map(Self)
    }

    /// The register of `chip` that covers `offset`.
    pub fn containing(chip: Chip, offset: BarOffset) -> Option<Self> {
        let after = CATALOG.partition_point(|register| register.offset <= offset);
        let index = CATALOG[..after].iter().rposition(|register| register.exists_on(chip))?;
        let register = &CATALOG[index];
        (offset < register.entry_offset(register.entries)).then_some(Self(index as u16))
    }

    /// Fails the build if there is no such register.
    pub(super) const fn of(name: &str) -> Self {
        let mut index = 0;
        while !same_bytes(CATALOG[index].name.as_bytes(), name.as_bytes()) {
            index += 1;
        }
        Self(index as u16)
    }

    /// The number, below [`Self::COUNT`].
    #[inline]
    pub const fn get(self) -> usize {
        self.0 as usize
    }

    /// The register's description.
    #[inline]
    pub fn info(self) -> &'static RegisterInfo {
        &CATALOG[self.get()]
    }
}

/// Every defined register of both chips, in order of offset.
pub fn all() -> &'static [RegisterInfo] {
    &CATALOG
}

/// Finds a register by the vendor's name, in any letter case.
pub fn find(name: &str) -> Option<&'static RegisterInfo> {
    CATALOG.iter().find(|register| register.name.eq_ignore_ascii_case(name))
}

const fn same_bytes(left: &[u8], right: &[u8]) -> bool {
    match (left, right) {
        _ if left.len() != right.len() => false,
        ([left @ .., a], [right @ .., b]) => *a == *b && same_bytes(left, right),
        _ => true,
    }
}
