//! The values of enumerated fields.

open_enums! {
    /// The family that a command belongs to.
    pub enum CommandType {
        IDC = 0,
        DMA = 1,
        CT = 2,
        CQ = 3,
    }

    /// The space that a command takes in its ring, which is also its alignment.
    pub enum CommandSize {
        BYTES_32 = 0,
        BYTES_64 = 1,
        BYTES_128 = 2,
        BYTES_256 = 3,
    }

    /// The opcodes of inline and DMA commands, and of request packets.
    pub enum DmaOpcode {
        NOOP = 0,
        PUT = 1,
        GET = 2,
        RENDEZVOUS_PUT = 3,
        ATOMIC = 4,
        FETCHING_ATOMIC = 5,
        ETHERNET_TX = 6,
        SMALL_MESSAGE = 7,
        NOMATCH_PUT = 8,
        NOMATCH_GET = 9,
        CSTATE = 10,
        CLOSE = 11,
        CLEAR = 12,
        REDUCTION = 13,
    }

    /// The opcodes of commands on counting events.
    pub enum CountingEventOpcode {
        NOOP = 0,
        SET = 1,
        GET = 2,
        INC = 3,
        CANCEL = 4,
        TRIG_DMA = 5,
        TRIG_SET = 6,
        TRIG_INC = 7,
        TRIG_EVENT = 8,
    }

    /// The opcodes of commands on a transmit queue itself.
    pub enum QueueOpcode {
        NOOP = 0,
        FENCE = 1,
        LCID = 2,
    }

    /// The opcodes of a target queue.
    pub enum TargetOpcode {
        APPEND = 8,
        SEARCH = 9,
        SEARCH_AND_DELETE = 10,
        UNLINK = 11,
        SETSTATE = 12,
    }

    /// One of a portal's lists.
    pub enum PortalList {
        PRIORITY = 0,
        OVERFLOW = 1,
        REQUEST = 2,
        UNEXPECTED = 3,
    }

    /// Whether and how a portal takes requests.
    pub enum PortalState {
        RESET = 0,
        DISABLED = 1,
        ENABLED = 2,
        SOFTWARE_MANAGED = 3,
        ETHERNET = 4,
    }

    /// Why the NIC changed a portal's state by itself.
    pub enum StateChangeReason {
        FC_EQ_FULL = 0,
        FC_NO_MATCH = 1,
        FC_UNEXPECTED_FAIL = 2,
        FC_REQUEST_FULL = 3,
        SM_UNEXPECTED_FAIL = 4,
        SM_APPEND_FAIL = 5,
        DIS_UNCOR = 6,
    }

    /// What an atomic does.
    pub enum AtomicOperation {
        MIN = 0,
        MAX = 1,
        SUM = 2,
        LOR = 4,
        LAND = 5,
        BOR = 6,
        BAND = 7,
        LXOR = 8,
        BXOR = 9,
        SWAP = 10,
        CSWAP = 11,
        AXOR = 12,
    }

    /// The condition of a compare-and-swap.
    pub enum Comparison {
        EQ = 0,
        NE = 1,
        LE = 2,
        LT = 3,
        GE = 4,
        GT = 5,
    }

    /// The type of an atomic's target and operands.
    pub enum AtomicType {
        INT8 = 0,
        UINT8 = 1,
        INT16 = 2,
        UINT16 = 3,
        INT32 = 4,
        UINT32 = 5,
        INT64 = 6,
        UINT64 = 7,
        FLOAT = 8,
        FLOAT_COMPLEX = 9,
        DOUBLE = 10,
        DOUBLE_COMPLEX = 11,
        UINT128 = 12,
    }

    /// The length of an event.
    pub enum EventSize {
        NO_EVENT = 0,
        BYTES_16 = 1,
        BYTES_32 = 2,
        BYTES_64 = 3,
    }

    /// What an event reports.
    pub enum EventType {
        PUT = 0,
        GET = 1,
        ATOMIC = 2,
        FETCH_ATOMIC = 3,
        PUT_OVERFLOW = 4,
        GET_OVERFLOW = 5,
        ATOMIC_OVERFLOW = 6,
        FETCH_ATOMIC_OVERFLOW = 7,
        SEND = 8,
        ACK = 9,
        REPLY = 10,
        LINK = 11,
        SEARCH = 12,
        STATE_CHANGE = 13,
        UNLINK = 14,
        RENDEZVOUS = 15,
        ETHERNET = 16,
        COMMAND_FAILURE = 17,
        TRIGGERED_OP = 18,
        ETHERNET_FGFC = 19,
        PCT = 20,
        MATCH = 21,
        ERROR = 28,
        TIMESTAMP = 29,
        EQ_SWITCH = 30,
        NULL_EVENT = 31,
    }

    /// What a packet-tracking event reports.
    pub enum PacketEventType {
        REQUEST_NACK = 0,
        REQUEST_TIMEOUT = 1,
        SCT_TIMEOUT = 2,
        TCT_TIMEOUT = 3,
        ACCEL_CLOSE_COMPLETE = 4,
        RETRY_COMPLETE = 5,
    }

    /// What has become of a tracked packet.
    pub enum ResponseStatus {
        PEND = 0,
        NACK_RCVD = 1,
        GET_ACK_RCVD = 2,
        OP_COMP = 3,
    }

    /// The result in an event. Success is 1: zero marks an event that is not yet written.
    pub enum ReturnCode {
        NO_EVENT = 0,
        OK = 1,
        UNDELIVERABLE = 2,
        PT_DISABLED = 3,
        DROPPED = 4,
        PERM_VIOLATION = 5,
        OP_VIOLATION = 6,
        NO_MATCH = 8,
        UNCOR = 9,
        UNCOR_TRNSNT = 10,
        NO_SPACE = 16,
        ENTRY_NOT_FOUND = 18,
        NO_TARGET_CONN = 19,
        NO_TARGET_MST = 20,
        NO_TARGET_TRS = 21,
        SEQUENCE_ERROR = 22,
        NO_MATCHING_CONN = 23,
        INVALID_DFA_FORMAT = 24,
        VNI_NOT_FOUND = 25,
        PTLTE_NOT_FOUND = 26,
        PTLTE_SW_MANAGED = 27,
        SRC_ERROR = 28,
        MST_CANCELLED = 29,
        HRP_CONFIG_ERROR = 30,
        HRP_RSP_ERROR = 31,
        HRP_RSP_DISCARD = 32,
        INVALID_AC = 33,
        PAGE_PERM_ERROR = 34,
        ATS_ERROR = 35,
        NO_TRANSLATION = 36,
        PAGE_REQ_ERROR = 37,
        PCIE_ERROR_POISONED = 38,
        PCIE_UNSUCCESS_CMPL = 39,
        AMO_INVAL_OP_ERROR = 40,
        AMO_ALIGN_ERROR = 41,
        AMO_FP_INVALID = 42,
        AMO_FP_UNDERFLOW = 43,
        AMO_FP_OVERFLOW = 44,
        AMO_FP_INEXACT = 45,
        ILLEGAL_OP = 46,
        INVALID_ENDPOINT = 47,
        RESTRICTED_UNICAST = 48,
        CMD_ALIGN_ERROR = 49,
        CMD_INVALID_ARG = 50,
        INVALID_EVENT = 51,
        ADDR_OUT_OF_RANGE = 52,
        CONN_CLOSED = 53,
        CANCELED = 54,
        NO_MATCHING_TRS = 55,
        NO_MATCHING_MST = 56,
        DELAYED = 57,
        AMO_LENGTH_ERROR = 58,
        PKTBUF_ERROR = 59,
        RESOURCE_BUSY = 60,
        FLUSH_TRANSLATION = 61,
        TRS_PEND_RSP = 62,
    }

    /// How an address context turns its addresses into bus addresses.
    pub enum TranslationMode {
        ATS = 0,
        NTA = 1,
        ATS_DYNAMIC = 2,
        PASSTHROUGH = 3,
    }

    /// The commands of the translation unit's own queue.
    pub enum TranslationOpcode {
        NOP = 0,
        INVALIDATE_PAGES = 1,
        COMPLETION_WAIT = 2,
        RESERVED = 3,
    }
}

impl ReturnCode {
    /// Whether it is a NACK: the target has not run the packet, and may if it comes again.
    #[inline]
    pub const fn is_nack(self) -> bool {
        matches!(
            self,
            Self::NO_TARGET_CONN
                | Self::NO_TARGET_MST
                | Self::NO_TARGET_TRS
                | Self::SEQUENCE_ERROR
                | Self::NO_MATCHING_CONN
                | Self::RESOURCE_BUSY
                | Self::TRS_PEND_RSP
        )
    }
}

impl CommandSize {
    /// The size in bytes.
    #[inline]
    pub const fn bytes(self) -> usize {
        32 << (self.0 & 3)
    }

    /// The smallest size that holds `bytes`, if any does.
    pub fn holding(bytes: usize) -> Option<Self> {
        Self::ALL.iter().copied().find(|size| size.bytes() >= bytes)
    }
}

impl EventSize {
    /// The size in 64-bit words: zero where there is no event.
    #[inline]
    pub const fn words(self) -> usize {
        if self.0 == Self::NO_EVENT.0 { 0 } else { 1 << (self.0 & 3) }
    }
}
