//! The address translation unit (ATU): contexts, invalidation, waits and paging.

use crate::translation::PAGE_SHIFT;
use crate::{ContextId, InterruptVector, NicAddress, TranslationMode, TranslationOpcode};

registers! {
    /// The context under which page tables are read.
    TABLE_WALK: TableWalk = "c_atu_cfg_nta" at 0x4800_0400;
    /// Tuning of PCIe address translation services.
    ATS_TUNING: AtsTuning = "c_atu_cfg_ats" at 0x4800_0408;
    /// A store runs the entries of [`COMMANDS`] from `rd_ptr` up to `wr_ptr`.
    COMMAND_RUN: CommandRun = "c_atu_cfg_cmdproc" at 0x4800_0410;
    /// The value that the NIC stores in host memory when a wait ends.
    WAIT_MARKER: WaitMarker = "c_atu_cfg_wb_data" at 0x4800_0418;
    /// The context and the interrupts of the two kinds of wait.
    WAIT_SETUP: WaitSetup = "c_atu_cfg_cmds" at 0x4800_0430;
    /// A store answers a page request.
    PAGE_ANSWER: PageAnswer = "c_atu_cfg_odpq" at 0x4800_0438;
    /// On-demand paging: its switch, its interrupt, and the context in which the ring is written.
    PAGING: Paging = "c_atu_cfg_odp" at 0x4800_0440;
    /// Where the NIC writes its page requests.
    PAGE_REQUEST_RING: PageRequestRing = "c_atu_cfg_pri" at 0x4800_0448;
    /// Cassini 1: keeps faulted writes from blocking a wait.
    PAGING_DECOUPLE: PagingDecouple = "c1_atu_cfg_odp_decouple" at 0x4800_0478;
    /// A store waits for the inbound work that is already inside the NIC.
    INBOUND_WAIT: InboundWait = "c_atu_cfg_inbound_wait" at 0x4800_0480;
    /// Whether the block has left reset.
    INIT_DONE: InitDone = "c_atu_sts_init_done" at 0x4800_0800;
    /// Whether another run or inbound wait may start.
    COMMAND_STATUS: CommandStatus = "c_atu_sts_cmdproc" at 0x4800_0808;
    /// How many more stores [`PAGE_ANSWER`] can take.
    PAGE_ANSWER_ROOM: PageAnswerRoom = "c_atu_sts_odpq" at 0x4800_0848;
    /// The address contexts: a window of addresses each, and how to translate it.
    CONTEXTS: AddressContext = "c_atu_cfg_ac_table" at 0x4801_0000 [1024 * 32];
    /// Invalidations and completion waits to be run.
    COMMANDS: TranslationCommand = "c_atu_cfg_cq_table" at 0x4801_a000 [32 * 8];
    /// The page requests that await an answer, by their index.
    PAGE_REQUESTS: PageRequestState = "c_atu_sts_prb_table" at 0x4802_0000 [512 * 8];
}

layouts! {
    /// The fields of [`TABLE_WALK`].
    pub struct TableWalk[1] {
        word 0 { acid: ContextId[10], _: 54, }
    }

    /// The fields of [`ATS_TUNING`].
    pub struct AtsTuning[1] {
        word 0 {
            inval_batch_mode: bool[1] = 1, _: 3,
            num_xlations_req: u8[2] = 3, _: 2,
            inval_process_interval: u8[5] = 0x1a, _: 3,
            truncate_gt_stu_rsp: bool[1], _: 47,
        }
    }

    /// The fields of [`COMMAND_RUN`].
    pub struct CommandRun[1] {
        word 0 { _: 4, rd_ptr: u8[5], _: 11, wr_ptr: u8[5], _: 39, }
    }

    /// The fields of [`WAIT_MARKER`].
    pub struct WaitMarker[1] {
        word 0 { data: u64[64], }
    }

    /// The fields of [`WAIT_SETUP`].
    pub struct WaitSetup[1] {
        word 0 {
            writeback_acid: ContextId[10], _: 6,
            ib_wait_int_idx: InterruptVector[11], _: 1,
            ib_wait_int_enable: bool[1], _: 3,
            cmpl_wait_int_idx: InterruptVector[11], _: 1,
            cmpl_wait_int_enable: bool[1], _: 19,
        }
    }

    /// The fields of [`PAGE_ANSWER`]. A `status` of one refuses the page.
    pub struct PageAnswer[1] {
        word 0 { prb_index: u16[9], _: 7, status: bool[1], _: 47, }
    }

    /// The fields of [`PAGING`].
    pub struct Paging[1] {
        word 0 {
            acid: ContextId[10], _: 6,
            int_idx: InterruptVector[11], _: 1,
            int_enable: bool[1], _: 31,
            odp_en: bool[1], _: 3,
        }
    }

    /// The fields of [`PAGE_REQUEST_RING`].
    pub struct PageRequestRing[1] {
        word 0 { _: 12, base_addr: u64[45], _: 3, relaxed_ordering_en: bool[1], _: 3, }
    }

    /// The fields of [`PAGE_ANSWER_ROOM`].
    pub struct PageAnswerRoom[1] {
        word 0 { odpq_space: u8[4] ReadOnly = 8, _: 60, }
    }

    /// The fields of [`PAGE_REQUESTS`].
    pub struct PageRequestState[1] {
        word 0 {
            acid: ContextId[10],
            client: u8[2],
            addr: u64[45],
            w: bool[1],
            r: bool[1],
            ta_mode: TranslationMode[2],
            odp_mode: bool[1] ReadOnly,
            expired: bool[1] ReadOnly,
            valid: bool[1] ReadOnly,
        }
    }

    /// The fields of [`PAGING_DECOUPLE`].
    pub struct PagingDecouple[1] {
        word 0 { flush_req_delay: u16[10] = 0x80, _: 2, enable: bool[1] = 1, _: 51, }
    }

    /// The fields of [`INBOUND_WAIT`].
    pub struct InboundWait[1] {
        word 0 { _: 3, rsp_addr: u64[54], rsp_en: bool[1], _: 6, }
    }

    /// The fields of [`INIT_DONE`].
    pub struct InitDone[1] {
        word 0 {
            tag_init_done: bool[1] ReadOnly,
            anchor_init_done: bool[1] ReadOnly,
            prb_init_done: bool[1] ReadOnly, _: 61,
        }
    }

    /// The fields of [`COMMAND_STATUS`].
    pub struct CommandStatus[1] {
        word 0 {
            atucq_cmd_count: u16[16] ReadOnly, _: 8,
            atucq_cmd: u8[2] ReadOnly, _: 2,
            atucq_running: bool[1] ReadOnly,
            atucq_idle: bool[1] ReadOnly = 1,
            atucq_waiting_arb: bool[1] ReadOnly,
            inbound_wait_idle: bool[1] ReadOnly = 1, _: 32,
        }
    }

    /// The fields of [`CONTEXTS`].
    pub struct AddressContext[4] {
        word 0 { _: 12, ta_mode_opts: u64[46], _: 6, }
        ats 0 {
            _: 12,
            ats_vf_num: u8[6],
            ats_vf_en: bool[1],
            ats_no_write: bool[1],
            ats_pasid: u32[20],
            ats_pasid_er: bool[1],
            ats_pasid_pmr: bool[1],
            ats_pasid_en: bool[1],
            ats_filter_optimistic: bool[1], _: 20,
        }
        nta 0 { _: 12, nta_root_ptr: u64[45], nta_use_req_acid: bool[1], _: 6, }
        word 1 { _: 12, mem_size: u64[45], _: 7, }
        word 2 { _: 15, mem_base: u64[42], _: 7, }
        word 3 {
            _: 32,
            idx_salt: u8[8],
            ptn_salt: u8[2],
            cntr_pool_id: u8[2],
            odp_mode: bool[1],
            odp_en: bool[1],
            do_not_filter: bool[1], _: 1,
            ptg_mode: u8[3], _: 1,
            pg_table_size: u8[4],
            base_pg_size: u8[4],
            do_not_cache: bool[1],
            ta_mode: TranslationMode[2],
            context_en: bool[1],
        }
    }

    /// The fields of [`COMMANDS`].
    pub struct TranslationCommand[1] {
        word 0 { cmd_args: u64[62], cmd: TranslationOpcode[2], }
        invalidate 0 {
            inval_acid: ContextId[10], _: 1,
            inval_size: bool[1],
            inval_addr: u64[45], _: 7,
        }
        wait 0 { _: 3, comp_wait_rsp_addr: u64[54], comp_wait_rsp_en: bool[1], _: 6, }
    }
}

impl TranslationCommand {
    /// Forgets the cached translations of `bytes` at `address`. The size must be a power of two
    /// of at least a page, and the address a multiple of it.
    pub fn invalidate(context: ContextId, address: NicAddress, bytes: u64) -> Self {
        // The size is written as a run of ones that starts just below the page number.
        let encoded = (address.0 | (bytes - 1) >> 1 & !0x7ff) >> (PAGE_SHIFT - 1);
        Self::new()
            .with_cmd(TranslationOpcode::INVALIDATE_PAGES)
            .with_inval_acid(context)
            .with_inval_size(encoded & 1 != 0)
            .with_inval_addr(encoded >> 1)
    }

    /// The address and size that an invalidation covers.
    pub fn invalidated_range(&self) -> (NicAddress, u64) {
        let encoded = self.inval_addr() << 1 | u64::from(self.inval_size());
        let bytes = 1_u64 << (PAGE_SHIFT + encoded.trailing_ones());
        (NicAddress(self.inval_addr() << PAGE_SHIFT & !(bytes - 1)), bytes)
    }

    /// Stores [`WAIT_MARKER`] at `bus_address` once no earlier translation is still in use.
    pub fn completion_wait(bus_address: u64) -> Self {
        Self::new()
            .with_cmd(TranslationOpcode::COMPLETION_WAIT)
            .with_comp_wait_rsp_en(true)
            .with_comp_wait_rsp_addr(bus_address >> 3)
    }
}
