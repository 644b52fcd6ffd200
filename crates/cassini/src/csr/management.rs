//! The management block (MB) and the PCIe interface (PI): identity, reset and bus requests.

use crate::NicAddress;

registers! {
    /// Holds the other blocks in reset. The `cold_rst` fields must be left alone.
    RESET: Reset = "c_mb_cfg_misc" at 0x5000_4000;
    /// Which chip this is. Reading it also flushes earlier stores.
    REVISION: Revision = "c_mb_sts_rev" at 0x5000_4008;
    /// Words with no meaning to the hardware.
    SCRATCH: Scratch = "c_mb_dbg_scratch" at 0x5000_4020 [8 * 8];
    /// The timeouts of the three rings that carry register accesses.
    RING_TIMEOUTS: RingTimeout = "c_mb_cfg_crmc" at 0x5000_d000 [3 * 8];
    /// The engine that copies registers to host memory.
    COPY_ENGINE: CopyEngine = "c_pi_cfg_dmac" at 0x5080_2008;
    /// Each address context's twin, which enables and shapes its PCIe requests.
    BUS_CONTEXTS: BusContext = "c_pi_cfg_acxt" at 0x5082_0000 [1024 * 8];
    /// The message of each interrupt vector. Under VFIO it belongs to the kernel.
    MSIX_TABLE: MsixEntry = "c_pi_ipd_cfg_msix_table" at 0x5101_0000 [4096 * 16];
    /// A bit for each vector that was raised while masked.
    MSIX_PENDING: MsixPending = "c_pi_ipd_cfg_msix_pba" at 0x5102_0000 [128 * 8];
    /// The copy engine's descriptors. The last 32 are the [mailbox](crate::mailbox) instead.
    COPY_DESCRIPTORS: CopyDescriptor = "c_pi_cfg_dmac_desc" at 0x5083_0000 [1024 * 16];
}

layouts! {
    /// The fields of [`RESET`].
    pub struct Reset[1] {
        word 0 {
            nic_warm_rst0: bool[1] = 1,
            nic_warm_rst1: bool[1] = 1,
            nic_warm_rst2: bool[1] = 1,
            nic_warm_rst3: bool[1] = 1,
            nic_warm_rst4: bool[1] = 1,
            nic_warm_rst5: bool[1] = 1,
            nic_warm_rst6: bool[1] = 1,
            nic_warm_rst7: bool[1] = 1,
            nic_warm_rst8: bool[1] = 1,
            nic_warm_rst9: bool[1] = 1, _: 6,
            nic_warm_rst_mask: u16[10],
            mb_warm_rst_mask: bool[1],
            pi_warm_rst_mask: bool[1], _: 3,
            halt_clock_en: bool[1],
            cold_rst_enable: u16[16],
            cold_rst: bool[1],
            mb_cold_rst_enable: bool[1],
            cold_rst_on_perst: bool[1],
            cold_rst_on_hot_rst: bool[1],
            skip_rom_load_on_forced_cold_rst: bool[1],
            ignore_link_req_rst: bool[1],
            ignore_gpout_all_done: bool[1],
            ignore_gpout_efuse_done: bool[1],
            ignore_gpout_temp_pushed: bool[1],
            ignore_ancil_osc_clk_rdy: bool[1], _: 6,
        }
    }

    /// The fields of [`REVISION`].
    pub struct Revision[1] {
        word 0 {
            rev: u16[16] ReadOnly = 2,
            device_id: u16[16] ReadOnly = 0x501,
            vendor_id: u16[16] ReadOnly = 0x17db,
            proto: u16[12] ReadOnly,
            platform: u8[4] ReadOnly,
        }
    }

    /// The fields of [`SCRATCH`].
    pub struct Scratch[1] {
        word 0 { scratch: u64[64], }
    }

    /// The fields of [`RING_TIMEOUTS`].
    pub struct RingTimeout[1] {
        word 0 {
            ring_timeout: u8[8] = 0xff,
            rready_timeout_disable: bool[1],
            bready_timeout_disable: bool[1],
            rd_addr_invalid_decerr_disable: bool[1], _: 53,
        }
    }

    /// The fields of [`COPY_ENGINE`].
    pub struct CopyEngine[1] {
        word 0 {
            desc_index: u16[10], _: 2,
            enable: bool[1],
            start: NicAddress[1],
            done: bool[1] ReadOnly,
            cpl_event_enable: bool[1],
            status: u8[2] ReadOnly,
            irq_on_done: bool[1],
            irq_on_error: bool[1], _: 44,
        }
    }

    /// The fields of [`COPY_DESCRIPTORS`].
    pub struct CopyDescriptor[2] {
        word 0 { reserved0: u8[3], dst_addr: u64[61], }
        word 1 {
            reserved1: u8[3],
            src_addr: u32[27],
            reserved2: u8[2],
            length: u32[20],
            cont: bool[1],
            reserved3: u16[11],
        }
    }

    /// The fields of [`BUS_CONTEXTS`].
    pub struct BusContext[1] {
        word 0 {
            ac_en: bool[1],
            vf_en: bool[1],
            vf_num: u8[6],
            steering_tag: u8[8],
            ph_en: bool[1],
            phints: u8[2],
            no_snoop: bool[1],
            mem_rd_ro: bool[1],
            flush_req_ro: bool[1],
            translation_req_ro: bool[1],
            fetching_amo_ro: bool[1],
            ido: bool[1],
            at1: bool[1],
            pasid_en: bool[1],
            pasid: u32[20],
            pasid_rsvd: u8[2],
            pasid_er: bool[1],
            pasid_pmr: bool[1],
            reserved: u16[13],
        }
    }

    /// The fields of [`MSIX_TABLE`].
    pub struct MsixEntry[2] {
        word 0 { msg_addr: u64[64], }
        word 1 {
            msg_data: u32[32],
            vector_ctl_mask: bool[1] = 1,
            vector_ctl_rsvd: u32[31],
        }
    }

    /// The fields of [`MSIX_PENDING`].
    pub struct MsixPending[1] {
        word 0 { pending: u64[64] ClearByOne, }
    }
}

impl Reset {
    const WARM_LINES: u64 = 0x3ff;

    /// Whether any of the ten warm-reset lines is held.
    pub fn holds_warm_reset(&self) -> bool {
        self.0[0] & Self::WARM_LINES != 0
    }

    /// Holds or releases all ten warm-reset lines. The result never starts a cold reset, and keeps
    /// nothing of a read that failed and gave all ones.
    #[must_use]
    pub fn with_warm_reset(self, is_held: bool) -> Self {
        let kept = if self.0[0] == u64::MAX { Self([0]) } else { self };
        let kept = kept.with_cold_rst(false).with_cold_rst_enable(0);
        Self([kept.0[0] & !Self::WARM_LINES | if is_held { Self::WARM_LINES } else { 0 }])
    }

    /// Whether storing it could start a cold reset, now or at a later reset, or halt the clock.
    pub fn risks_cold_reset(self) -> bool {
        let later = self.cold_rst_on_perst() || self.cold_rst_on_hot_rst();
        let enabled = self.cold_rst_enable() != 0 || self.mb_cold_rst_enable();
        self.cold_rst() || enabled || later || self.halt_clock_en()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_warm_reset_never_stores_a_cold_one() {
        assert_eq!(Reset([u64::MAX]).with_warm_reset(true).0, [0x3ff]);
        let armed =
            Reset([0]).with_cold_rst(true).with_cold_rst_enable(1).with_pi_warm_rst_mask(true);
        assert_eq!(armed.with_warm_reset(false).0, [1 << 27]);
    }
}
