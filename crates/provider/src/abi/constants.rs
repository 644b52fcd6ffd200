//! Flags and enumerations.

use std::ffi::{c_int, c_uint};

use nix::libc;

bitflags::bitflags! {
    /// Capabilities, and the flags of operations and completions. Some bits have a name for each use.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    #[repr(transparent)]
    pub(crate) struct Flags: u64 {
        const MSG = 1 << 1;
        const RMA = 1 << 2;
        const TAGGED = 1 << 3;
        const ATOMIC = 1 << 4;
        const COLLECTIVE = 1 << 6;
        const READ = 1 << 8;
        const WRITE = 1 << 9;
        const RECV = 1 << 10;
        const SEND = 1 << 11;
        const REMOTE_READ = 1 << 12;
        const REMOTE_WRITE = 1 << 13;
        const MULTI_RECV = 1 << 16;
        const REMOTE_CQ_DATA = 1 << 17;
        const MORE = 1 << 18;
        const PEEK = 1 << 19;
        const TRIGGER = 1 << 20;
        const FENCE = 1 << 21;
        const COMPLETION = 1 << 24;
        const INJECT = 1 << 25;
        const INJECT_COMPLETE = 1 << 26;
        const TRANSMIT_COMPLETE = 1 << 27;
        const DELIVERY_COMPLETE = 1 << 28;
        const AFFINITY = 1 << 29;
        const COMMIT_COMPLETE = 1 << 30;
        const MATCH_COMPLETE = 1 << 31;
        const HMEM = 1 << 47;
        const RMA_PMEM = 1 << 49;
        const LOCAL_COMM = 1 << 51;
        const REMOTE_COMM = 1 << 52;
        const RMA_EVENT = 1 << 56;
        const SOURCE = 1 << 57;
        const NAMED_RX_CTX = 1 << 58;
        const DIRECTED_RECV = 1 << 59;

        const DISCARD = 1 << 58;
        const CLAIM = 1 << 59;
        const SELECTIVE_COMPLETION = 1 << 59;
        const SYNC_ERR = 1 << 58;
        const UNIVERSE = 1 << 57;
        const SYMMETRIC = 1 << 59;
        const FETCH_ATOMIC = 1 << 58;
        const COMPARE_ATOMIC = 1 << 59;
    }

    /// Which operations stay in order: a read, write or send after another.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    #[repr(transparent)]
    pub(crate) struct Order: u64 {
        const RAR = 1;
        const RAW = 1 << 1;
        const WAR = 1 << 3;
        const WAW = 1 << 4;
        const SAS = 1 << 8;
        const RMA_RAR = 1 << 32;
        const RMA_RAW = 1 << 33;
        const RMA_WAR = 1 << 34;
        const RMA_WAW = 1 << 35;
        const ATOMIC_RAR = 1 << 36;
        const ATOMIC_RAW = 1 << 37;
        const ATOMIC_WAR = 1 << 38;
        const ATOMIC_WAW = 1 << 39;
    }

    /// What a program will put up with when it registers memory.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    #[repr(transparent)]
    pub(crate) struct RegistrationMode: c_uint {
        const BASIC = 1;
        const SCALABLE = 1 << 1;
        const VIRT_ADDR = 1 << 4;
        const ALLOCATED = 1 << 5;
        const PROV_KEY = 1 << 6;
    }
}

enumerations! {
    /// Functions return it negated.
    Code(c_int) = "FI_" {
        EIO = libc::EIO, EAGAIN = libc::EAGAIN, ENOMEM = libc::ENOMEM, EACCES = libc::EACCES,
        EBUSY = libc::EBUSY, ENODEV = libc::ENODEV,
        EINVAL = libc::EINVAL, ENOSPC = libc::ENOSPC, ENOSYS = libc::ENOSYS,
        ENOMSG = libc::ENOMSG, ENODATA = libc::ENODATA, EMSGSIZE = libc::EMSGSIZE,
        ENOPROTOOPT = libc::ENOPROTOOPT, EOPNOTSUPP = libc::EOPNOTSUPP, ETIMEDOUT = libc::ETIMEDOUT,
        EHOSTUNREACH = libc::EHOSTUNREACH, EREMOTEIO = libc::EREMOTEIO, ECANCELED = libc::ECANCELED,
        EKEYREJECTED = libc::EKEYREJECTED,
        EOTHER = 256, ETOOSMALL = 257, EOPBADSTATE = 258, EAVAIL = 259, EBADFLAGS = 260, ENOEQ = 261,
        EDOMAIN = 262, ENOCQ = 263, ECRC = 264, ETRUNC = 265, ENOKEY = 266, ENOAV = 267,
    }
    ObjectClass(usize) = "FI_CLASS_" {
        UNSPEC = 0,
        FABRIC = 1, DOMAIN = 2, EP = 3, AV = 11, MR = 12, EQ = 13, CQ = 14, CNTR = 15, MC = 19,
        NIC = 20, AV_SET = 21,
    }
    /// For `fi_control`.
    Command(c_int) = "FI_" {
        GETOPSFLAG = 2, SETOPSFLAG = 3, GETWAIT = 5, ENABLE = 6, DUP = 15, GETWAITOBJ = 16,
    }
    EndpointType(c_uint) = "FI_EP_" { UNSPEC = 0, MSG = 1, DGRAM = 2, RDM = 3 }
    EndpointOption(c_int) = "FI_OPT_" { MIN_MULTI_RECV = 0, CM_DATA_SIZE = 1 }
    Threading(c_uint) = "FI_THREAD_" { UNSPEC = 0, SAFE = 1, DOMAIN = 3 }
    Progress(c_uint) = "FI_PROGRESS_" { UNSPEC = 0, AUTO = 1, MANUAL = 2 }
    ResourceManagement(c_uint) = "FI_RM_" { UNSPEC = 0, DISABLED = 1, ENABLED = 2 }
    VectorType(c_uint) = "FI_AV_" { UNSPEC = 0, MAP = 1, TABLE = 2 }
    WaitObject(c_uint) = "FI_WAIT_" { NONE = 0, UNSPEC = 1, SET = 2, FD = 3, YIELD = 5 }
    EntryFormat(c_uint) = "FI_CQ_FORMAT_" { UNSPEC = 0, CONTEXT = 1, MSG = 2, DATA = 3, TAGGED = 4 }
    EventKind(u32) = "FI_" { NOTIFY = 0, JOIN_COMPLETE = 6 }
    BusType(c_uint) = "FI_BUS_" { UNSPEC = 0, PCI = 1 }
    LinkState(c_uint) = "FI_LINK_" { UNKNOWN = 0, DOWN = 1, UP = 2 }
    LogLevel(c_uint) = "FI_LOG_" { WARN = 0, TRACE = 1, INFO = 2 }
    ParameterType(c_uint) = "FI_PARAM_" { STRING = 0, INT = 1, BOOL = 2, SIZE_T = 3 }
    Datatype(c_uint) = "FI_" {
        INT8 = 0, UINT8 = 1, INT16 = 2, UINT16 = 3, INT32 = 4, UINT32 = 5, INT64 = 6, UINT64 = 7,
        FLOAT = 8, DOUBLE = 9, FLOAT_COMPLEX = 10, DOUBLE_COMPLEX = 11, LONG_DOUBLE = 12,
        LONG_DOUBLE_COMPLEX = 13, INT128 = 14, UINT128 = 15, VOID = 256,
    }
    CollectiveKind(c_uint) = "FI_" {
        BARRIER = 0, BROADCAST = 1, ALLTOALL = 2, ALLREDUCE = 3, ALLGATHER = 4, REDUCE_SCATTER = 5,
        REDUCE = 6, SCATTER = 7, GATHER = 8,
    }
    /// What an atomic or a reduction computes.
    Operator(c_uint) = "FI_" {
        MIN = 0, MAX = 1, SUM = 2, PROD = 3, LOR = 4, LAND = 5, BOR = 6, BAND = 7, LXOR = 8, BXOR = 9,
        ATOMIC_READ = 10, ATOMIC_WRITE = 11, CSWAP = 12, CSWAP_NE = 13, CSWAP_LE = 14, CSWAP_LT = 15,
        CSWAP_GE = 16, CSWAP_GT = 17, MSWAP = 18, NOOP = 256,
    }
}
