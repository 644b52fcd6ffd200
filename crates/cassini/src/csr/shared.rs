//! Registers that several blocks have alike: bus timeouts, shadow buffers and telemetry switches.

use super::{Block, CatalogIndex, Register, RegisterInfo};
use crate::bar::BarOffset;

registers! {
    /// The CQ block's place on the register bus.
    COMMAND_QUEUES_NODE: BusNode = "c_cq_cfg_crnc" at 0x4000_0000;
    /// The PCT block's place on the register bus.
    PACKET_TRACKING_NODE: BusNode = "c_pct_cfg_crnc" at 0x4080_0000;
    /// The HNI block's place on the register bus.
    NETWORK_INTERFACE_NODE: BusNode = "c_hni_cfg_crnc" at 0x4100_0000;
    /// The port's place on the register bus.
    PORT_NODE: BusNode = "c_hni_pml_cfg_crnc" at 0x4180_0000;
    /// The RMU block's place on the register bus.
    PORTAL_LOOKUP_NODE: BusNode = "c_rmu_cfg_crnc" at 0x4200_0000;
    /// The IXE block's place on the register bus.
    INBOUND_ENGINE_NODE: BusNode = "c_ixe_cfg_crnc" at 0x4280_0000;
    /// The ATU block's place on the register bus.
    TRANSLATION_UNIT_NODE: BusNode = "c_atu_cfg_crnc" at 0x4800_0000;
    /// The EE block's place on the register bus.
    EVENT_ENGINE_NODE: BusNode = "c_ee_cfg_crnc" at 0x4880_0000;
    /// The arbiters' place on the register bus.
    ARBITERS_NODE: BusNode = "c_parbs_cfg_crnc" at 0x4900_0000;
    /// The LPE block's place on the register bus.
    LIST_ENGINE_NODE: BusNode = "c_lpe_cfg_crnc" at 0x4980_0000;
    /// The MST block's place on the register bus.
    MESSAGE_STATE_NODE: BusNode = "c_mst_cfg_crnc" at 0x4a00_0000;
    /// The OXE block's place on the register bus.
    OUTBOUND_ENGINE_NODE: BusNode = "c_oxe_cfg_crnc" at 0x4a80_0000;
    /// The MB block's place on the register bus.
    MANAGEMENT_NODE: BusNode = "c_mb_cfg_crnc" at 0x5000_0000;
    /// The PI block's place on the register bus.
    PCIE_INTERFACE_NODE: BusNode = "c_pi_cfg_crnc" at 0x5080_0000;
    /// The PCIe core's place on the register bus.
    PCIE_CORE_NODE: BusNode = "c_pi_ipd_cfg_crnc" at 0x5100_0000;

    /// Moves the CQ block's shadow buffer to or from an entry.
    COMMAND_QUEUES_SHADOW: ShadowAction = "c_cq_msc_shadow_action" at 0x4000_0038;
    /// Moves the PCT block's shadow buffer to or from an entry.
    PACKET_TRACKING_SHADOW: ShadowAction = "c_pct_msc_shadow_action" at 0x4080_0038;
    /// Moves the RMU block's shadow buffer to or from an entry.
    PORTAL_LOOKUP_SHADOW: ShadowAction = "c_rmu_msc_shadow_action" at 0x4200_0038;
    /// Moves the ATU block's shadow buffer to or from an entry.
    TRANSLATION_UNIT_SHADOW: ShadowAction = "c_atu_msc_shadow_action" at 0x4800_0038;
    /// Moves the EE block's shadow buffer to or from an entry.
    EVENT_ENGINE_SHADOW: ShadowAction = "c_ee_msc_shadow_action" at 0x4880_0038;
    /// Moves the LPE block's shadow buffer to or from an entry.
    LIST_ENGINE_SHADOW: ShadowAction = "c_lpe_msc_shadow_action" at 0x4980_0038;
    /// Moves the MST block's shadow buffer to or from an entry.
    MESSAGE_STATE_SHADOW: ShadowAction = "c_mst_msc_shadow_action" at 0x4a00_0038;

    /// Starts the counters that lie in the CQ block.
    COMMAND_QUEUES_COUNTING: Counting = "c_cq_cfg_event_cnts" at 0x4000_0540;
    /// Starts the counters that lie in the HNI block.
    NETWORK_INTERFACE_COUNTING: Counting = "c_hni_cfg_event_cnts" at 0x4100_04b8;
    /// Starts the counters that lie in the LPE block.
    LIST_ENGINE_COUNTING: Counting = "c_lpe_cfg_event_cnts" at 0x4980_0448;
    /// Starts the counters that lie in the MB block.
    MANAGEMENT_COUNTING: HostSideCounting = "c_mb_cfg_event_cnts" at 0x5000_4010;
    /// Starts the counters that lie in the PCIe core.
    PCIE_CORE_COUNTING: HostSideCounting = "c_pi_ipd_cfg_event_cnts" at 0x5100_5000;
}

layouts! {
    /// The first word of every block.
    pub struct BusNode[1] {
        word 0 {
            csr_timeout: u8[8],
            mcast_id: u16[10], _: 1,
            mcast_enable: bool[1],
            mcast_mask: u16[10], _: 34,
        }
    }

    /// Reads or writes a multi-word entry in one step, through the block's shadow buffer.
    pub struct ShadowAction[1] {
        word 0 { addr_offset: u32[23] Trigger, _: 8, write: bool[1] Trigger, _: 32, }
    }

    /// Clears and starts a block's telemetry counters.
    pub struct Counting[1] {
        word 0 {
            enable: bool[1],
            init: bool[1] WriteOnly,
            init_done: bool[1] ReadOnly, _: 1,
            ovf_cnt: u16[16], _: 44,
        }
    }

    /// [`Counting`] in a block that a warm reset does not clear.
    pub struct HostSideCounting[1] {
        word 0 {
            enable: bool[1],
            init: bool[1] WriteOnly,
            init_done: bool[1] ReadOnly,
            warm_rst_disable: bool[1] WriteOnly,
            ovf_cnt: u16[16], _: 44,
        }
    }
}

pub(super) const SHADOW_BUFFERS: &[RegisterInfo] = &[
    RegisterInfo::untyped("c_cq_msc_shadow", 0x4000_0040, 17, &[]),
    RegisterInfo::untyped("c_pct_msc_shadow", 0x4080_0040, 16, &[]),
    RegisterInfo::untyped("c_rmu_msc_shadow", 0x4200_0040, 4, &[]),
    RegisterInfo::untyped("c_atu_msc_shadow", 0x4800_0040, 4, &[]),
    RegisterInfo::untyped("c_ee_msc_shadow", 0x4880_0040, 8, &[]),
    RegisterInfo::untyped("c_lpe_msc_shadow", 0x4980_0040, 8, &[]),
    RegisterInfo::untyped("c_mst_msc_shadow", 0x4a00_0040, 8, &[]),
];

/// The first word of each block.
pub const BUS_NODES: [Register<BusNode>; Block::ALL.len()] = [
    PCIE_CORE_NODE,
    PCIE_INTERFACE_NODE,
    MANAGEMENT_NODE,
    COMMAND_QUEUES_NODE,
    PACKET_TRACKING_NODE,
    NETWORK_INTERFACE_NODE,
    PORT_NODE,
    PORTAL_LOOKUP_NODE,
    INBOUND_ENGINE_NODE,
    TRANSLATION_UNIT_NODE,
    EVENT_ENGINE_NODE,
    ARBITERS_NODE,
    LIST_ENGINE_NODE,
    MESSAGE_STATE_NODE,
    OUTBOUND_ENGINE_NODE,
];

/// Every switch for telemetry counters. Each governs the counters that lie in its own block.
pub const COUNTING: [Register<Counting>; 5] = [
    MANAGEMENT_COUNTING.viewed_as(),
    PCIE_CORE_COUNTING.viewed_as(),
    COMMAND_QUEUES_COUNTING,
    LIST_ENGINE_COUNTING,
    NETWORK_INTERFACE_COUNTING,
];

const WITHIN_BLOCK: u32 = (1 << 23) - 1;

/// The shadow action register of the block that holds `entry`.
#[inline]
pub const fn shadow_action_for(entry: BarOffset) -> BarOffset {
    BarOffset(entry.0 & !WITHIN_BLOCK | 0x38)
}

/// The buffer of the shadow action register at `action`.
#[inline]
pub fn shadow_buffer(action: BarOffset) -> Option<CatalogIndex> {
    const BY_ACTION: [(BarOffset, CatalogIndex); SHADOW_BUFFERS.len()] = {
        let mut pairs =
            [(BarOffset(0), CatalogIndex::of(SHADOW_BUFFERS[0].name)); SHADOW_BUFFERS.len()];
        let mut next = 0;
        while next < pairs.len() {
            let buffer = &SHADOW_BUFFERS[next];
            pairs[next] = (shadow_action_for(buffer.offset), CatalogIndex::of(buffer.name));
            next += 1;
        }
        pairs
    };
    BY_ACTION.iter().find(|(offset, _)| *offset == action).map(|&(_, buffer)| buffer)
}

impl ShadowAction {
    /// Reads `entry` into the buffer.
    #[inline]
    pub fn reading(entry: BarOffset) -> Self {
        Self::new().with_addr_offset(entry.0 & WITHIN_BLOCK)
    }

    /// Writes the buffer to `entry`.
    #[inline]
    pub fn writing(entry: BarOffset) -> Self {
        Self::reading(entry).with_write(true)
    }

    /// The entry meant, given where the action was stored.
    #[inline]
    pub fn entry(&self, stored_at: BarOffset) -> BarOffset {
        BarOffset(stored_at.0 & !WITHIN_BLOCK | self.addr_offset())
    }
}
