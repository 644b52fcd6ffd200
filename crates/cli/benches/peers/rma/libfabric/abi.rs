//! The part of libfabric's binary interface that the bench uses, on 64-bit Linux.
//!
//! Offsets and values are those of the 1.17 headers, and 2.x keeps them. Structures that libfabric
//! allocates are declared only up to the last field used. Unused fields are opaque 8-byte slots.

use std::ffi::{c_char, c_int, c_void};
use std::mem::offset_of;

use nix::libc::iovec;

pub(super) const FI_RMA: u64 = 1 << 2;
pub(super) const FI_ATOMIC: u64 = 1 << 4;
pub(super) const FI_READ: u64 = 1 << 8;
pub(super) const FI_WRITE: u64 = 1 << 9;
pub(super) const FI_RECV: u64 = 1 << 10;
pub(super) const FI_TRANSMIT: u64 = 1 << 11;
pub(super) const FI_REMOTE_READ: u64 = 1 << 12;
pub(super) const FI_REMOTE_WRITE: u64 = 1 << 13;
pub(super) const FI_MORE: u64 = 1 << 18;
pub(super) const FI_COMPLETION: u64 = 1 << 24;
pub(super) const FI_DELIVERY_COMPLETE: u64 = 1 << 28;
pub(super) const FI_SOURCE: u64 = 1 << 57;

pub(super) const FI_MR_VIRT_ADDR: c_int = 1 << 4;
pub(super) const FI_MR_ALLOCATED: c_int = 1 << 5;
pub(super) const FI_MR_PROV_KEY: c_int = 1 << 6;
pub(super) const FI_EP_RDM: c_int = 3;
pub(super) const FI_THREAD_DOMAIN: c_int = 3;
pub(super) const FI_CQ_FORMAT_CONTEXT: c_int = 1;
pub(super) const FI_ENABLE: c_int = 6;
pub(super) const FI_UINT64: c_int = 7;
pub(super) const FI_SUM: c_int = 2;

pub(super) const FI_EAGAIN: isize = 11;
pub(super) const FI_EAVAIL: isize = 259;

type Unused<const SLOTS: usize> = [usize; SLOTS];
type Opaque = *mut c_void;

pub(super) type FiVersion = unsafe extern "C" fn() -> u32;
pub(super) type FiStrerror = unsafe extern "C" fn(c_int) -> *const c_char;
pub(super) type FiDupinfo = unsafe extern "C" fn(*const Info) -> *mut Info;
pub(super) type FiFabric = unsafe extern "C" fn(Opaque, *mut *mut Fabric, Opaque) -> c_int;
pub(super) type FiGetinfo = unsafe extern "C" fn(
    version: u32,
    node: *const c_char,
    service: *const c_char,
    flags: u64,
    hints: *const Info,
    found: *mut *mut Info,
) -> c_int;

/// `fi_info`
#[repr(C)]
pub(super) struct Info {
    _next: Unused<1>,
    pub(super) caps: u64,
    _mode_to_handle: Unused<7>,
    pub(super) tx_attr: *mut TxAttr,
    _rx_attr: Unused<1>,
    pub(super) ep_attr: *mut EpAttr,
    pub(super) domain_attr: *mut DomainAttr,
    pub(super) fabric_attr: Opaque,
}

/// `fi_tx_attr`
#[repr(C)]
pub(super) struct TxAttr {
    _caps_and_mode: Unused<2>,
    pub(super) op_flags: u64,
}

/// `fi_ep_attr`
#[repr(C)]
pub(super) struct EpAttr {
    pub(super) kind: c_int,
}

/// `fi_domain_attr`
#[repr(C)]
pub(super) struct DomainAttr {
    _domain_and_name: Unused<2>,
    pub(super) threading: c_int,
    _progress_to_av_type: [c_int; 4],
    pub(super) mr_mode: c_int,
}

/// `fi_av_attr`, whole. All zeroes leave every choice to the provider.
#[repr(C)]
#[derive(Default)]
pub(super) struct AvAttr(Unused<6>);

/// `fi_cq_attr`, whole. Zeroes ask for the default size and no wait object.
#[repr(C)]
#[derive(Default)]
pub(super) struct CqAttr {
    _size_and_flags: Unused<2>,
    format: c_int,
    _wait_obj_to_wait_cond: [c_int; 3],
    _wait_set: Unused<1>,
}

impl CqAttr {
    pub(super) fn with_format(format: c_int) -> Self {
        Self { format, ..Self::default() }
    }
}

/// `fi_cq_err_entry`, whole, with room for the source address that later versions append.
#[repr(C)]
#[derive(Default)]
pub(super) struct CqErrEntry {
    _context_to_olen: Unused<7>,
    pub(super) err: c_int,
    _prov_errno: c_int,
    _err_data_to_src_addr: Unused<3>,
}

/// `fid`, with which every object starts.
#[repr(C)]
pub(super) struct Fid {
    _class_and_context: Unused<2>,
    pub(super) ops: *const FidOps,
}

/// `fi_ops`
#[repr(C)]
pub(super) struct FidOps {
    _size: Unused<1>,
    pub(super) close: unsafe extern "C" fn(*mut Fid) -> c_int,
    pub(super) bind: unsafe extern "C" fn(*mut Fid, other: *mut Fid, flags: u64) -> c_int,
    pub(super) control: unsafe extern "C" fn(*mut Fid, command: c_int, argument: Opaque) -> c_int,
}

/// `fid_fabric`
#[repr(C)]
pub(super) struct Fabric {
    _fid: Fid,
    pub(super) ops: *const FabricOps,
}

/// `fi_ops_fabric`
#[repr(C)]
pub(super) struct FabricOps {
    _size: Unused<1>,
    pub(super) domain: Open<Fabric, Info, Domain>,
}

type Open<Parent, Attributes, Object> =
    unsafe extern "C" fn(*mut Parent, *mut Attributes, *mut *mut Object, context: Opaque) -> c_int;

/// `fid_domain`
#[repr(C)]
pub(super) struct Domain {
    _fid: Fid,
    pub(super) ops: *const DomainOps,
    pub(super) mr: *const MrOps,
}

/// `fi_ops_domain`
#[repr(C)]
pub(super) struct DomainOps {
    _size: Unused<1>,
    pub(super) av_open: Open<Domain, AvAttr, Av>,
    pub(super) cq_open: Open<Domain, CqAttr, Cq>,
    pub(super) endpoint: Open<Domain, Info, Ep>,
}

/// `fi_ops_mr`
#[repr(C)]
pub(super) struct MrOps {
    _size: Unused<1>,
    pub(super) reg: unsafe extern "C" fn(
        *mut Domain,
        start: *const c_void,
        bytes: usize,
        access: u64,
        offset: u64,
        key: u64,
        flags: u64,
        *mut *mut Mr,
        context: Opaque,
    ) -> c_int,
}

/// `fid_mr`
#[repr(C)]
pub(super) struct Mr {
    _fid: Fid,
    pub(super) mem_desc: Opaque,
    pub(super) key: u64,
}

/// `fid_av`
#[repr(C)]
pub(super) struct Av {
    _fid: Fid,
    pub(super) ops: *const AvOps,
}

/// `fi_ops_av`
#[repr(C)]
pub(super) struct AvOps {
    _size: Unused<1>,
    pub(super) insert: unsafe extern "C" fn(
        *mut Av,
        addresses: *const u8,
        count: usize,
        peers: *mut u64,
        flags: u64,
        context: Opaque,
    ) -> c_int,
}

/// `fid_cq`
#[repr(C)]
pub(super) struct Cq {
    _fid: Fid,
    pub(super) ops: *const CqOps,
}

/// `fi_ops_cq`. In the context format an entry is one pointer.
#[repr(C)]
pub(super) struct CqOps {
    _size: Unused<1>,
    pub(super) read: unsafe extern "C" fn(*mut Cq, entries: *mut Opaque, count: usize) -> isize,
    _readfrom: Unused<1>,
    pub(super) readerr: unsafe extern "C" fn(*mut Cq, *mut CqErrEntry, flags: u64) -> isize,
}

/// `fid_ep`
#[repr(C)]
pub(super) struct Ep {
    pub(super) fid: Fid,
    _ops: Unused<1>,
    pub(super) cm: *const CmOps,
    _msg: Unused<1>,
    pub(super) rma: *const RmaOps,
    _tagged: Unused<1>,
    pub(super) atomic: *const AtomicOps,
}

/// `fi_ops_cm`
#[repr(C)]
pub(super) struct CmOps {
    _size_and_setname: Unused<2>,
    pub(super) getname: unsafe extern "C" fn(*mut Ep, address: *mut u8, bytes: *mut usize) -> c_int,
}

/// `fi_ops_rma`
#[repr(C)]
pub(super) struct RmaOps {
    _size: Unused<1>,
    pub(super) read: Transfer,
    _readv_and_readmsg: Unused<2>,
    pub(super) write: Transfer,
    _writev: Unused<1>,
    pub(super) writemsg: unsafe extern "C" fn(*mut Ep, &RmaMessage<'_>, flags: u64) -> isize,
}

/// `fi_msg_rma`, whole, for one range on each side.
#[repr(C)]
pub(super) struct RmaMessage<'a> {
    pub(super) local: &'a iovec,
    pub(super) descriptor: &'a Opaque,
    pub(super) local_count: usize,
    pub(super) peer: u64,
    /// An address, a length and a key.
    pub(super) remote: &'a [u64; 3],
    pub(super) remote_count: usize,
    pub(super) context: Opaque,
    pub(super) data: u64,
}

pub(super) type Transfer = unsafe extern "C" fn(
    *mut Ep,
    local: Opaque,
    bytes: usize,
    descriptor: Opaque,
    peer: u64,
    remote: u64,
    key: u64,
    context: Opaque,
) -> isize;

/// `fi_ops_atomic`
#[repr(C)]
pub(super) struct AtomicOps {
    _size_to_inject: Unused<5>,
    pub(super) readwrite: unsafe extern "C" fn(
        *mut Ep,
        operands: *const u64,
        count: usize,
        operand_descriptor: Opaque,
        results: Opaque,
        result_descriptor: Opaque,
        peer: u64,
        remote: u64,
        key: u64,
        datatype: c_int,
        operation: c_int,
        context: Opaque,
    ) -> isize,
}

const _: () = {
    assert!(offset_of!(Info, tx_attr) == 72 && offset_of!(Info, fabric_attr) == 104);
    assert!(offset_of!(DomainAttr, mr_mode) == 36);
    assert!(offset_of!(CqErrEntry, err) == 56);
    assert!(offset_of!(Ep, atomic) == 64);
    assert!(size_of::<AvAttr>() == 48 && size_of::<CqAttr>() == 40);
};
