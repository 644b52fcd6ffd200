//! Error flags. Each block has one or two words of them, with a clear register and an interrupt
//! mask. Only the flags that the driver or the model acts on have names here.

use core::fmt;

use super::{Block, CatalogIndex, RegisterInfo};
use crate::bar::BarOffset;
use crate::{Access, Chip, Field};

/// One error flag.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ErrorFlag {
    /// The word that holds it.
    pub word: BarOffset,
    /// Its bit in that word.
    pub bit: u8,
    /// The vendor's name for it, if it has one here.
    pub name: Option<&'static str>,
}

impl ErrorFlag {
    /// The flag that `chip` has at `bit` of `word`.
    pub fn at(chip: Chip, word: BarOffset, bit: u8) -> Self {
        let name = CatalogIndex::containing(chip, word).and_then(|register| {
            let register = register.info();
            let lsb = (word.0 - register.offset.0) * 8 + u32::from(bit);
            let field = register.layout.fields.iter().find(|field| u32::from(field.lsb) == lsb)?;
            Some(field.name)
        });
        Self { word, bit, name }
    }

    /// Whether the NIC could corrupt data if it went on.
    pub fn is_fatal(self) -> bool {
        const ALSO_FATAL: [&str; 3] = ["pbuf_rd_err", "credit_uflw", "llr_tx_dp_mbe"];
        self.name.is_some_and(|name| name.ends_with("_ucor") || ALSO_FATAL.contains(&name))
    }
}

impl fmt::Display for ErrorFlag {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (Block::containing(self.word), self.name) {
            (Some(block), Some(name)) => write!(formatter, "{block} {name}"),
            _ => write!(formatter, "bit {} of {:?}", self.bit, self.word),
        }
    }
}

impl fmt::Debug for ErrorFlag {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

/// One word of flags, and the words that go with it.
#[derive(Clone, Copy, Debug)]
pub struct ErrorWord {
    /// The flags. Storing a one here *sets* a flag.
    pub flags: BarOffset,
    /// Storing a one here clears a flag.
    pub clear: BarOffset,
    /// A one here keeps a flag from raising the block's first error interrupt.
    pub mask: BarOffset,
}

/// Every word of error flags on `chip`.
pub fn words(chip: Chip) -> impl Iterator<Item = ErrorWord> {
    let is_flags = move |register: &&RegisterInfo| {
        register.exists_on(chip) && register.name.ends_with("_err_flg")
    };
    REGISTERS.iter().filter(is_flags).flat_map(|register| {
        let width = register.layout.words;
        (0..width).map(move |word| {
            let flags = register.offset.word(word);
            ErrorWord { flags, clear: flags.word(3 * width), mask: flags.word(4 * width) }
        })
    })
}

/// Every register of flags, every clear register and every mask.
pub const CONTROLS: [CatalogIndex; REGISTERS.len()] = {
    let mut indices = [CatalogIndex::of(REGISTERS[0].name); REGISTERS.len()];
    let mut next = 1;
    while next < indices.len() {
        indices[next] = CatalogIndex::of(REGISTERS[next].name);
        next += 1;
    }
    indices
};

const fn flag(name: &'static str, lsb: u16) -> Field {
    Field { name, lsb, width: 1, access: Access::SetByOne, reset: 0, is_view: false }
}

const fn clear(name: &'static str, word: u16) -> Field {
    Field { width: 64, access: Access::Trigger, ..flag(name, 64 * word) }
}

const fn mask(name: &'static str, word: u16) -> Field {
    Field { access: Access::ReadWrite, reset: u64::MAX, ..clear(name, word) }
}

const CLEAR: &[Field] = &[clear("err_clr", 0)];
const MASK: &[Field] = &[mask("err_irq_msk", 0)];
const WIDE_FLAGS: &[Field] = &[flag("sw_diag", 0), flag("llr_tx_dp_mbe", 43)];
const WIDE_CLEAR: &[Field] = &[
    clear("err_clr_w0", 0),
    clear("err_clr_w1", 1),
    clear("err_clr_w2", 2),
    clear("err_clr_w3", 3),
];
const WIDE_MASK: &[Field] = &[
    mask("err_irq_msk_w0", 0),
    mask("err_irq_msk_w1", 1),
    mask("err_irq_msk_w2", 2),
    mask("err_irq_msk_w3", 3),
];

/// `"prefix" at OFFSET { FLAG = "name" BIT, }`. Where the chips share the clear register and the
/// mask but not the flags, each chip's flags follow their own prefix.
macro_rules! error_sets {
    ($(
        $prefix:literal at $offset:literal $($($chip_prefix:literal)? {
            $($(#[$doc:meta])* $name:ident = $field:literal $bit:literal,)*
        }),+;
    )*) => {
        $($($(
            $(#[$doc])*
            pub const $name: ErrorFlag =
                ErrorFlag { word: BarOffset($offset), bit: $bit, name: Some($field) };
        )*)+)*

        pub(super) const REGISTERS: &[RegisterInfo] = &[
            $(
                $(RegisterInfo::untyped(
                    first!($(concat!($chip_prefix, "_err_flg"),)? concat!($prefix, "_err_flg")),
                    $offset,
                    1,
                    &[flag("sw_diag", 0), $(flag($field, $bit)),*],
                ),)+
                RegisterInfo::untyped(concat!($prefix, "_err_clr"), $offset + 0x18, 1, CLEAR),
                RegisterInfo::untyped(concat!($prefix, "_err_irqa_msk"), $offset + 0x20, 1, MASK),
            )*
            // Cassini 2's port alone has four words of flags.
            RegisterInfo::untyped("ss2_port_pml_err_flg", 0x4180_0120, 4, WIDE_FLAGS),
            RegisterInfo::untyped("ss2_port_pml_err_clr", 0x4180_0180, 4, WIDE_CLEAR),
            RegisterInfo::untyped("ss2_port_pml_err_irqa_msk", 0x4180_01a0, 4, WIDE_MASK),
        ];
    };
}

error_sets! {
    "c_cq" at 0x4000_0108 {
        /// A store to a launch page fitted no doorbell.
        INVALID_LAUNCH_WRITE = "rarb_invld_wr_sw_err" 38,
        /// The NIC could not read a ring or write its status.
        RING_ACCESS_FAILED = "rarb_cmpltn_err" 35,
        /// A doorbell value lay outside its ring.
        BAD_WRITE_POINTER = "wr_ptr_updt_err" 43,
    };
    "c_cq_ext" at 0x4000_0148 {
        /// A table of the CQ block is corrupt.
        QUEUE_TABLE_CORRUPT = "tx_base_ucor" 42,
    };
    "c_pct" at 0x4080_0108 "c1_pct" {
        /// Cassini 1: a table of the PCT block is corrupt.
        PACKET_TABLE_CORRUPT_1 = "spt_tbl_ucor" 33,
    }, "c2_pct" {
        /// Cassini 2: a table of the PCT block is corrupt.
        PACKET_TABLE_CORRUPT_2 = "spt_tbl_ucor" 35,
    };
    "c_pct_ext" at 0x4080_0148 {
        /// Software answered a packet that was not waiting.
        RESPONSE_TO_UNUSED_SLOT = "ixe_rsp_spt_not_in_use" 39,
    };
    "c_hni" at 0x4100_0108 "c1_hni" {
        /// Cassini 1: a frame was corrupted on its way out.
        FRAME_CORRUPT_1 = "tx_flit_ucor" 25,
        /// Cassini 1: the network interface lost count of its credits.
        CREDIT_UNDERFLOW_1 = "credit_uflw" 36,
    }, "c2_hni" {
        /// Cassini 2: a frame was corrupted on its way out.
        FRAME_CORRUPT_2 = "tx_flit_ucor" 26,
        /// Cassini 2: the network interface lost count of its credits.
        CREDIT_UNDERFLOW_2 = "credit_uflw" 37,
    };
    "c2_hni_ext" at 0x4100_0148 {};
    "c1_hni_pml" at 0x4180_0108 {
        /// Cassini 1: the link's replay buffer is corrupt.
        LINK_BUFFER_CORRUPT_1 = "llr_tx_dp_mbe" 52,
    };
    "c_rmu" at 0x4200_0108 {
        /// A table of the RMU block is corrupt.
        LOOKUP_TABLE_CORRUPT = "ptl_idx_mem_ucor" 40,
        /// A request's destination was neither unicast nor multicast.
        INVALID_DESTINATION = "ptl_invld_dfa" 48,
        /// A request named a virtual network that this NIC is not in.
        UNKNOWN_VIRTUAL_NETWORK = "ptl_invld_vni" 49,
        /// A request named an endpoint with no portal.
        UNKNOWN_ENDPOINT = "ptl_no_ptlte" 50,
    };
    "c_ixe" at 0x4280_0108 {
        /// The host refused to read or write a message's data.
        DATA_ACCESS_FAILED = "pcie_unsuccess_cmpl" 35,
        /// A packet for another NIC arrived.
        WRONG_NODE = "port_dfa_mismatch" 37,
        /// The receive buffer is corrupt.
        PACKET_BUFFER_CORRUPT = "pbuf_rd_err" 48,
        /// An atomic's target was misaligned.
        ATOMIC_MISALIGNED = "amo_align_err" 50,
        /// An atomic's operation and type do not go together.
        ATOMIC_INVALID = "amo_op_err" 51,
        /// An atomic's length was not its type's.
        ATOMIC_BAD_LENGTH = "amo_length_err" 57,
    };
    "c_ixe_ext" at 0x4280_0148 {};
    "c_atu" at 0x4800_0108 {
        /// A page did not allow the access.
        PAGE_PERMISSION = "page_perm_err" 33,
        /// The host did not translate an address.
        HOST_TRANSLATION_FAILED = "ats_trans_err" 34,
        /// The host refused a request for a page.
        PAGE_REQUEST_REFUSED = "ats_page_req_err" 37,
        /// The host refused a read of a page table, or the write of a wait marker.
        TABLE_ACCESS_FAILED = "pcie_unsuccess_cmpl" 35,
        /// A page was not present.
        NO_TRANSLATION = "no_translation" 38,
        /// An address context was disabled.
        INVALID_CONTEXT = "invalid_ac" 39,
        /// A page-table entry held a misaligned address.
        MISALIGNED_PAGE = "nta_pte_align_err" 41,
        /// An address lay outside its context's window.
        ADDRESS_OUT_OF_RANGE = "addr_out_of_range" 43,
        /// Software answered a page request that was not outstanding.
        UNEXPECTED_PAGE_ANSWER = "odp_unexp_idx_err" 53,
    };
    "c_atu_ext" at 0x4800_0148 {
        /// A table of the ATU block is corrupt.
        CONTEXT_TABLE_CORRUPT = "ac_mem_ucor" 33,
    };
    "c_ee" at 0x4880_0108 {
        /// An event was lost because its queue was full.
        EVENT_QUEUE_OVERFLOW = "eq_ovflw_ordinary" 34,
        /// An event was lost because its queue was disabled.
        EVENT_QUEUE_DISABLED = "eq_dsabld_event" 35,
        /// An event was lost because its queue's memory could not be written.
        EVENT_WRITE_FAILED = "tarb_err" 42,
    };
    "c_ee_ext" at 0x4880_0148 {
        /// A table of the EE block is corrupt.
        EVENT_TABLE_CORRUPT = "eqd_mem_ucor" 34,
    };
    "c_parbs" at 0x4900_0108 {};
    "c_parbs_ext" at 0x4900_0208 {};
    "c_lpe" at 0x4980_0108 {
        /// A request matched no list entry.
        ENTRY_NOT_FOUND = "entry_not_found" 18,
        /// A request's list entry did not allow it.
        OPERATION_VIOLATION = "op_violation" 19,
        /// A request reached a disabled portal.
        PORTAL_DISABLED = "pt_disabled_dis" 22,
        /// A table of the LPE block is corrupt.
        PORTAL_TABLE_CORRUPT = "ptlte_mem_ucor" 50,
    };
    "c_mst" at 0x4a00_0108 {
        /// The message state table is corrupt.
        MESSAGE_TABLE_CORRUPT = "mst_table_ucor" 54,
    };
    "c_oxe" at 0x4a80_0108 {};
    "c_mb" at 0x5000_0108 {};
    "c_mb_ext" at 0x5000_0208 {};
    "c_pi" at 0x5080_0108 {
        /// A DMA used a context whose twin is disabled.
        BUS_CONTEXT_DISABLED = "pti_tarb_xlat_ac_en_error" 53,
        /// A DMA was attempted while bus mastering was off.
        BUS_MASTERING_OFF = "pti_tarb_xlat_cfg_bme_error" 57,
    };
    "c_pi_ext" at 0x5080_0208 {};
    "c_pi_ipd" at 0x5100_0108 {};
    "c_pi_ipd_ext" at 0x5100_0208 {};
}
